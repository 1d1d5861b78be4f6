"""The options that every reader takes, and the rows and schema that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.io.labels import Label
from jaxsvm.preprocessing.category import Category
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.schema import TableSchema


@dataclass(frozen=True)
class FileSchema(TableSchema):
    """A table's schema, with the file's own columns, label, header and separator."""

    file_names: list[str]  # These are of all the columns, in the file's order.
    label: Label | None
    query: str | None  # It names the column of queries or groups.
    has_header: bool
    separator: str | None

    def for_novelty(self, X: object, time: str | None = None) -> Self:
        """Return the schema for a one-class model, which keeps only the name of the label."""
        label = self.label and Label(Category(self.label.column.name), {})
        return replace(super().for_novelty(X, time), label=label)

    @property
    def layouts(self) -> dict[int, list[str]]:
        """The names of the columns that a file without a header may have, by their number."""
        label = self.label.column.name if self.label else None
        unlabelled = [name for name in self.file_names if name != label]
        used = [column.name for column in self.columns]
        return {
            len(names): names for names in (used, self.input_names, unlabelled, self.file_names)
        }


Schema = FileSchema | MatrixSchema


@dataclass(frozen=True)
class Options:
    """The user's choices, which `read_data` describes."""

    label: str | int | None
    drop: Sequence[str | int]
    text: Sequence[str | int]
    header: bool | None
    separator: str | None
    decimal: str | None
    exact_text: bool
    query: str | int | None
    day_first: bool | None
    group: str | int | None
    keep: Sequence[str | int]

    @property
    def query_noun(self) -> str:
        """What the user calls a value of the column that is read into `queries`."""
        return "query" if self.group is None else "group"

    @property
    def names_columns(self) -> bool:
        """Whether any option names a column, which only a table has."""
        single = (self.label, self.query, self.group)
        names_one = any(not isinstance(column, bool | None) for column in single)
        return names_one or bool(self.drop or self.text or self.keep)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file, as `read_data` returns them.

    Attributes
    ----------
    features : DataFrame or csr_matrix
        A table gives a frame of floats, categories, dates, durations and free text. A LIBSVM file
        or a sparse array gives a matrix.
    labels : ndarray or None
        Each row's label, if the file has labels.
    schema : FileSchema or MatrixSchema
        How the file was read. Give it as `like` to read another file in the same way.
    notes : tuple of str
        What was decided, such as which column is the label.
    warnings : tuple of str
        What may have been read otherwise than the file's author meant.
    queries : ndarray or None
        Each row's `qid`, or its cell of the column `query` or `group`.
    kept : DataFrame or None
        The columns that `keep` or `drop` names, as text.
    """

    features: pd.DataFrame | sparse.csr_matrix
    labels: np.ndarray | None
    schema: Schema
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    queries: np.ndarray | None = None
    kept: pd.DataFrame | None = None

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """Return a dataset of some of the rows.

        Parameters
        ----------
        rows : array-like or slice
            The positions of the rows, or a mask of them.

        Returns
        -------
        Dataset
            Those rows, with the same schema, notes and warnings.
        """
        positions = np.arange(self.features.shape[0])[rows]
        parts = {}
        for name in ("features", "labels", "queries", "kept"):
            part = getattr(self, name)
            if isinstance(part, pd.DataFrame):
                parts[name] = part.iloc[positions].reset_index(drop=True)
            elif part is not None:
                parts[name] = part[positions]
        return replace(self, **parts)
