"""What every reader takes and returns."""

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
    """A table's schema, with what else its file showed."""

    file_names: list[str]  # of every column, in the file's order
    label: Label | None
    query: str | None
    has_header: bool
    separator: str | None

    def for_novelty(self, X: object, time: str | None = None) -> Self:
        """A one-class model predicts no label, so it keeps only the name of that column."""
        label = self.label and Label(Category(self.label.column.name), {})
        return replace(super().for_novelty(X, time), label=label)

    @property
    def layouts(self) -> dict[int, list[str]]:
        """The columns of a file without a header, by their number."""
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
        named = (
            column
            for column in (self.label, self.query, self.group)
            if not isinstance(column, bool)
        )
        return any(column is not None for column in named) or bool(
            self.drop or self.text or self.keep
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file.

    `features` is a CSR matrix, or a frame of floats, categories, dates, durations and free text.
    With `schema`, another file is read as this one was.
    """

    features: pd.DataFrame | sparse.csr_matrix
    labels: np.ndarray | None
    schema: Schema
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    queries: np.ndarray | None = None  # each row's `qid`, or its cell of `query` or `group`
    kept: pd.DataFrame | None = None  # as text, the columns that `keep` or `drop` names

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """The rows at these positions, or under this mask."""
        positions = np.arange(self.features.shape[0])[rows]
        if sparse.issparse(self.features):
            features = self.features[positions]
        else:
            features = self.features.iloc[positions].reset_index(drop=True)
        labels, queries = (None if a is None else a[positions] for a in (self.labels, self.queries))
        kept = None if self.kept is None else self.kept.iloc[positions].reset_index(drop=True)
        return replace(self, features=features, labels=labels, queries=queries, kept=kept)
