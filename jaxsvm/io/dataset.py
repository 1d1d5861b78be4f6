"""What every reader takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse


class Column(TypedDict):
    name: str
    role: Literal["feature", "label", "dropped"]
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

    @property
    def names_columns(self) -> bool:
        return (self.label is not None and self.label is not False) or bool(self.drop or self.text)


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

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Dataset":
        """The rows at these positions, or under this mask."""
        positions = np.arange(self.features.shape[0])[rows]
        if sparse.issparse(self.features):
            features = self.features[positions]
        else:
            features = self.features.iloc[positions].reset_index(drop=True)
        labels = None if self.labels is None else self.labels[positions]
        return replace(self, features=features, labels=labels)
