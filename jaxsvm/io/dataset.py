"""What every reader takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse


class Column(TypedDict):
    name: str
    role: Literal["feature", "label", "query", "dropped"]
    # Only a column of strings has values, and they are listed only if it has no kind.
    values: NotRequired[list[str]]
    kind: NotRequired[Literal["date", "text"]]


class TableSchema(TypedDict):
    kind: Literal["table"]
    columns: list[Column]
    header: bool
    exact_text: bool


class SparseSchema(TypedDict):
    kind: Literal["sparse"]
    first_index: int
    width: int


Schema = TableSchema | SparseSchema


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
    query: str | int | None = None

    @property
    def names_columns(self) -> bool:
        named = (column for column in (self.label, self.query) if not isinstance(column, bool))
        return any(column is not None for column in named) or bool(self.drop or self.text)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file.

    `features` is a CSR matrix, or a frame of float64 and categorical columns with NaN for missing
    cells. `schema` is a JSON-able dictionary with which another file can be read like this one.
    """

    features: pd.DataFrame | sparse.csr_matrix
    labels: np.ndarray | None
    schema: Schema
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    queries: np.ndarray | None = None  # for ranking: each row's `qid`, or its cell of a column

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """The rows at these positions, or under this mask."""
        positions = np.arange(self.features.shape[0])[rows]
        if sparse.issparse(self.features):
            features = self.features[positions]
        else:
            features = self.features.iloc[positions].reset_index(drop=True)
        labels, queries = (None if a is None else a[positions] for a in (self.labels, self.queries))
        return replace(self, features=features, labels=labels, queries=queries)
