"""What training decided about a table's columns, and the features that follow from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.category import Category
from jaxsvm.preprocessing.column import Column, Group, Quantity, Submatrix, Values
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.duration import Duration
from jaxsvm.preprocessing.frames import Frame, find_columns
from jaxsvm.preprocessing.matrix import STANDARDISED, Matrix, stays_sparse
from jaxsvm.preprocessing.remarks import Remarks, TableError, counted, listing
from jaxsvm.preprocessing.text import Text

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

# A matrix is filled a column at a time, which is three times as quick in rows that fit the cache.
TILE_ROWS = 2**13
# A test on the last quarter of the rows goes this share of training's span past its end.
CLOCK_REACH = 1 / 3


@dataclass(frozen=True)
class TableSchema:
    input_names: list[str]
    columns: list[Column]  # once it is fitted, only those that give features
    is_sparse: bool

    def for_novelty(self, X: object, time: str | None = None) -> Self:
        """The schema to fit for a one-class model, whose normal rows must stay normal later.

        Dates keep only their cycles, other clocks are left out, and unseen categories and words
        get features. X has the rows in their own order, and `time` names a known clock.
        """
        read = self._read(Frame(X), Remarks())
        columns = [column.for_novelty(values, column.name == time) for column, values in read]
        return replace(self, columns=columns)

    def fit(self, X: object, scale: bool, remarks: Remarks) -> Self:
        values = {column.name: read for column, read in self._read(Frame(X), Remarks())}
        fitted = (column.fit(values[column.name], scale) for column in self.columns)
        schema = replace(self, columns=[c for c in fitted if c and c.feature_names])
        left_out = list(_left_out(self.columns, schema.columns, values))
        if not schema.columns:
            raise TableError(" ".join(["no feature has a value to learn from.", *left_out]))
        remarks.notes += [*left_out, *_notes(schema, values, scale)]
        height, width = len(values[schema.columns[0].name]), len(schema.sources)
        return replace(schema, is_sparse=stays_sparse(height, width, height * len(values)))

    def with_ceilings(self, X: object, reach: float = CLOCK_REACH, time: str | None = None) -> Self:
        """The fitted schema, with dates and other clocks stopped soon after its training rows X.

        Much later rows then stay within the reach of a kernel that fades with distance. `reach` is
        how far they go on, as a share of their span in X, and `time` names a known clock.
        """
        read = self._read(Frame(X), Remarks())
        columns = [own.with_ceiling(values, reach, own.name == time) for own, values in read]
        return replace(self, columns=columns)

    def _read(self, frame: Frame, remarks: Remarks) -> Iterator[tuple[Column, Values]]:
        positions = self._positions(frame)
        for column in self.columns:
            yield column, column.read(frame.cells(positions[column.name], column.name), remarks)

    @property
    def _has_names(self) -> bool:
        """Otherwise they are an array's 0, 1, … or a bare file's "column 1", "column 2", …"""
        numbered = self.input_names == list(map(str, range(len(self.input_names))))
        return not numbered and not all(name.startswith("column ") for name in self.input_names)

    def _positions(self, frame: Frame) -> dict[str, int]:
        """By name in any order, or by position if the frame's or training's columns have none."""
        used = [column.name for column in self.columns]
        if frame.has_names or not frame.is_array:
            positions = find_columns(used, frame.names, self.input_names)
            if not (absent := [name for name in used if name not in positions]):
                return positions
            if frame.has_names and self._has_names:
                raise TableError(f"X has no column {listing(absent)}.")
        for names in (self.input_names, used):
            if len(names) == len(frame.names):
                return {name: position for position, name in enumerate(names)}
        raise TableError(
            f"X has {len(frame.names)} columns, but the model has {len(self.input_names)}."
        )

    @cached_property
    def _layout(self) -> dict[tuple[Group, str], slice]:
        """Where each block of features lies, by its group and its column, in order."""
        layout, end = {}, 0
        for group in Group:
            for column in self.columns:
                if width := len(column.feature_names.get(group, ())):
                    layout[group, column.name] = slice(end, end := end + width)
        return layout

    @property
    def feature_names(self) -> list[str]:
        """Such as `age`, `colour=red` and `age is missing`."""
        names = {column.name: column.feature_names for column in self.columns}
        return [feature for group, name in self._layout for feature in names[name][group]]

    @property
    def sources(self) -> list[str]:
        """The column that each feature comes from."""
        return [name for (_, name), at in self._layout.items() for _ in range(at.start, at.stop)]

    def transform(self, X: object, remarks: Remarks) -> Matrix:
        read = list(self._read(frame := Frame(X), remarks))

        def blocks(rows: slice) -> Iterator[tuple[slice, Submatrix]]:
            for column, values in read:
                by_group = column.transform(values[rows])
                for group in column.feature_names:
                    yield self._layout[group, column.name], by_group[group]

        if self.is_sparse:
            ordered = sorted(blocks(slice(None)), key=lambda pair: pair[0].start)
            return sparse.hstack([sparse.coo_matrix(b, dtype=float) for _, b in ordered], "csr")
        matrix = np.zeros((len(frame.rows), next(reversed(self._layout.values())).stop))
        for start in range(0, len(matrix), TILE_ROWS):
            tile = matrix[rows := slice(start, start + TILE_ROWS)]
            for place, block in blocks(rows):
                if isinstance(block, np.ndarray):
                    tile[:, place] = block
                else:
                    tile[block.row, block.col + place.start] = block.data
        return matrix

    def to_onnx(self, graph: "Graph") -> "Value":
        blocks = {column.name: column.to_onnx(graph) for column in self.columns}
        return graph.node("Concat", *(blocks[name][group] for group, name in self._layout), axis=1)


def _named(columns: Sequence[Column]) -> str:
    return listing([column.name for column in columns])


def _left_out(
    given: list[Column], used: list[Column], values: Mapping[str, Values]
) -> Iterator[str]:
    """Notes on the columns that give no feature, and on the clocks that give only their cycles."""
    names = {column.name for column in used}
    empty = {c.name: c for c in given if pd.isna(values[c.name]).all()}
    unused = [c for c in given if c.name not in names and c.name not in empty]
    if empty:
        yield f"Left out {listing(list(empty))}: no training row has a value."
    if texts := [column for column in unused if isinstance(column, Text)]:
        yield f"Left out {_named(texts)}: no two training rows share a word."
    if clocks := [column for column in unused if isinstance(column, Quantity)]:
        yield f"Left out {_named(clocks)}: a clock or counter would make every later row unusual."
    if cyclic := [column for column in used if isinstance(column, Date) and column.is_clock]:
        yield f"Kept only the cycles of {_named(cyclic)}, so that later rows are not unusual."


def _notes(schema: TableSchema, values: Mapping[str, Values], scale: bool) -> Iterator[str]:
    """A model keeps these, so they quote no cell."""
    quantities = [c for c in schema.columns if isinstance(c, Quantity) and not c.is_clock]
    if gaps := [column for column in quantities if column.has_gaps]:
        count = counted(sum(pd.isna(values[column.name]).sum() for column in gaps), "missing cell")
        yield f"Marked {count} of {_named(gaps)}, and filled in the training rows' median."
    for kind, action in ((Category, "One-hot encoded"), (Text, "Took TF-IDF of the words in")):
        if columns := [column for column in schema.columns if isinstance(column, kind)]:
            width = sum(len(column.feature_names[Group.WORDS]) for column in columns)
            yield f"{action} {_named(columns)} as {counted(width, 'column')}."
    if pooled := [c for c in schema.columns if isinstance(c, Category) and c.rare_share]:
        yield f"Pooled the rare values of {_named(pooled)}."
    for quantity, noun in ((Date, "dates"), (Duration, "durations")):
        if timed := [column for column in quantities if isinstance(column, quantity)]:
            yield f"Read {_named(timed)} as {noun}."
    if heavy := [column for column in quantities if column.tail]:
        yield f"Took logarithms of the heavy tails of {_named(heavy)}."
    if skewed := [column for column in quantities if column.knots]:
        yield f"Averaged the skewed values of {_named(skewed)} with their ranks."
    if scale and quantities:
        yield STANDARDISED
