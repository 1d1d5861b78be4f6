"""The schema of a table: what training decided about its columns, and the features they give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from jaxsvm.preprocessing.column import Column, Group, Submatrix, Values
from jaxsvm.preprocessing.frames import Frame, find_columns
from jaxsvm.preprocessing.matrix import Matrix, stays_sparse
from jaxsvm.preprocessing.notes import notes_on_encodings, notes_on_omissions
from jaxsvm.preprocessing.remarks import Remarks, TableError, listing

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

# Dense features are made this many rows at a time, so that their blocks stay in the cache.
TILE_ROWS = 2**13
# A test on the last quarter of the rows goes this share of training's span past its end.
CLOCK_REACH = 1 / 3


@dataclass(frozen=True)
class TableSchema:
    """The columns of a table. Each method takes the table as a frame of any library or an array."""

    input_names: list[str]
    columns: list[Column]  # Once the schema is fitted, these are only those that give features.
    is_sparse: bool

    def for_novelty(self, X: object, time: str | None = None) -> Self:
        """Return the schema to fit for a one-class model, whose normal rows must stay normal later.

        Dates keep only their cycles, other clocks are left out, and unseen categories and words
        get features. X has the rows in their own order, and `time` names a known clock.
        """
        values = self._read(X, Remarks())
        columns = [c.for_novelty(values[c.name], c.name == time) for c in self.columns]
        return replace(self, columns=columns)

    def fit(self, X: object, scale: bool, remarks: Remarks) -> Self:
        """Return the schema fitted to the training rows X, and add notes on it to `remarks`."""
        values = self._read(X, Remarks())
        fitted = (column.fit(values[column.name], scale) for column in self.columns)
        used = [column for column in fitted if column and column.feature_names]
        omissions = notes_on_omissions(self.columns, used, values)
        if not used:
            raise TableError(" ".join(["no feature has a value to learn from.", *omissions]))
        remarks.notes += omissions + notes_on_encodings(used, values, scale)
        schema, height = replace(self, columns=used), len(values[used[0].name])
        # Most columns give one non-zero feature in each row.
        is_sparse = stays_sparse(height, len(schema.sources), stored=height * len(values))
        return replace(schema, is_sparse=is_sparse)

    def with_ceilings(self, X: object, reach: float = CLOCK_REACH, time: str | None = None) -> Self:
        """Return the fitted schema, with dates and other clocks capped soon after training's X.

        Much later rows then stay within the reach of a kernel that fades with distance. `reach` is
        how far the clocks go on, as a share of their span in X, and `time` names a known clock.
        """
        values = self._read(X, Remarks())
        columns = [c.with_ceiling(values[c.name], reach, c.name == time) for c in self.columns]
        return replace(self, columns=columns)

    def _read(self, X: object, remarks: Remarks) -> dict[str, Values]:
        """Return the parsed values of each column, by its name."""
        frame = Frame(X)
        positions = self._positions(frame)
        return {
            c.name: c.read(frame.cells(positions[c.name], c.name), remarks) for c in self.columns
        }

    @property
    def _has_names(self) -> bool:
        """Whether training's columns had names, not just 0, 1, … or "column 1", "column 2", …"""
        numbered = self.input_names == list(map(str, range(len(self.input_names))))
        return not numbered and not all(name.startswith("column ") for name in self.input_names)

    def _positions(self, frame: Frame) -> dict[str, int]:
        """Return each column's position in a frame.

        Columns are matched by name, in any order. If either side has no names, the frame must have
        all of training's columns or all those in use, in their order.
        """
        used = [column.name for column in self.columns]
        if not frame.is_array or frame.has_names:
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
    def _blocks(self) -> list[tuple[str, Group, list[str]]]:
        """The column, the group and the feature names of each block, in the features' order."""
        return [
            (column.name, group, column.feature_names[group])
            for group in Group
            for column in self.columns
            if group in column.feature_names
        ]

    @property
    def feature_names(self) -> list[str]:
        """The name of each feature, such as `age`, `colour=red` or `age is missing`."""
        return [feature for _, _, features in self._blocks for feature in features]

    @property
    def sources(self) -> list[str]:
        """The name of the column that each feature comes from."""
        return [name for name, _, features in self._blocks for _ in features]

    def transform(self, X: object, remarks: Remarks) -> Matrix:
        """Return the features of X, and add a warning to `remarks` if it is unlike training."""
        values = self._read(X, remarks)
        if self.is_sparse:
            blocks = self._encode(values, slice(None))
            return sparse.hstack([sparse.coo_matrix(block, dtype=float) for block in blocks], "csr")
        matrix = np.empty((len(values[self.columns[0].name]), len(self.sources)))
        for start in range(0, len(matrix), TILE_ROWS):
            rows = slice(start, start + TILE_ROWS)
            blocks = self._encode(values, rows)
            dense = [
                block if isinstance(block, np.ndarray) else block.toarray() for block in blocks
            ]
            np.concatenate(dense, axis=1, out=matrix[rows])
        return matrix

    def _encode(self, values: Mapping[str, Values], rows: slice) -> list[Submatrix]:
        """Return the blocks of features of some rows, in order."""
        encoded = {
            column.name: column.transform(values[column.name][rows]) for column in self.columns
        }
        return [encoded[name][group] for name, group, _ in self._blocks]

    def to_onnx(self, graph: "Graph") -> "Value":
        """Add an input for each column to the graph, and return the matrix of features."""
        encoded = {column.name: column.to_onnx(graph) for column in self.columns}
        blocks = [encoded[name][group] for name, group, _ in self._blocks]
        return graph.node("Concat", *blocks, axis=1)
