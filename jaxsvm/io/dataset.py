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
from jaxsvm.preprocessing.remarks import Remedy
from jaxsvm.preprocessing.schema import TableSchema

# A file's messages name the command line's flags, which are also the keywords of `read_data`.
FLAGS = {
    Remedy.CATEGORICAL: "read the column as categories with --text",
    Remedy.DATE_ORDER: "give --day-first or --no-day-first",
    Remedy.DECIMAL_MARK: "give --decimal ',' or --decimal '.'",
    Remedy.DROP_COLUMN: "leave it out with --drop",
    Remedy.DROP_ROW: "use --skip-lines",
    Remedy.EXACT_TEXT: "--exact-text keeps them apart",
    Remedy.NEW_DATE_ORDER: "give --day-first or --no-day-first",
}


@dataclass(frozen=True)
class FileSchema(TableSchema):
    """A table's schema, with the file's own columns, label, header and separator."""

    file_names: list[str]  # of every column, in the file's order
    label: Label | None
    query: str | None  # the name of the column of queries or groups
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
    """The user's choices; `read_data` describes them."""

    label: str | int | None
    drop: Sequence[str | int]
    text: Sequence[str | int]
    header: bool | None
    separator: str | None
    decimal: str | None
    exact_text: bool
    query: str | int | None
    day_first: bool | None
    group: str | int | None = None
    keep: Sequence[str | int] = ()

    @property
    def names_columns(self) -> bool:
        """Whether any option names a column, as only those of a table can be."""
        single = (self.label, self.query, self.group)
        names_one = any(not isinstance(column, bool | None) for column in single)
        return names_one or bool(self.drop or self.text or self.keep)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file.

    Attributes:
        features: a CSR matrix, or a frame of floats, categories, dates, durations and free text.
        labels: each row's label, or None if the file has none.
        schema: how the file was read. Give it as `like` to read another file in the same way.
        notes: what was decided, such as which column is the label.
        warnings: what may have been read otherwise than the file's author meant.
        queries: each row's `qid`, or its cell of the column `query` or `group`.
        kept: the columns that `keep` or `drop` names, as text.
    """

    features: pd.DataFrame | sparse.csr_matrix
    labels: np.ndarray | None
    schema: Schema
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    queries: np.ndarray | None = None
    kept: pd.DataFrame | None = None

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """Return a dataset of the rows at these positions, or under this mask."""
        positions = np.arange(self.features.shape[0])[rows]
        if sparse.issparse(self.features):
            features = self.features[positions]
        else:
            features = self.features.iloc[positions].reset_index(drop=True)
        labels, queries = (None if a is None else a[positions] for a in (self.labels, self.queries))
        kept = None if self.kept is None else self.kept.iloc[positions].reset_index(drop=True)
        return replace(self, features=features, labels=labels, queries=queries, kept=kept)
