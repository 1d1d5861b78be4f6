"""Any library's table as the cells of its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import Cells, fold, tidy
from jaxsvm.preprocessing.column import Values
from jaxsvm.preprocessing.remarks import TableError

# The key in `DataFrame.attrs` which says that two spellings are two values.
EXACT_TEXT = "jaxsvm.exact_text"


class Frame:
    """A column is converted only when it is asked for."""

    def __init__(self, X: object) -> None:
        if sparse.issparse(X):
            raise TypeError("X must be a table, not a sparse matrix.")
        table = X if isinstance(X, pd.DataFrame) else nw.from_native(X, pass_through=True)
        if isinstance(table, nw.LazyFrame):
            table = table.collect()
        self.is_array = not isinstance(table, nw.DataFrame | pd.DataFrame)
        self.table = pd.DataFrame(X) if self.is_array else table
        if 0 in self.table.shape:
            raise ValueError(f"X must have rows and columns, got shape {self.table.shape}.")
        self.names = [str(name) for name in self.table.columns]
        self.repeated = {name for name, count in Counter(self.names).items() if count > 1}
        self.has_names = any(isinstance(name, str) for name in self.table.columns)
        self.is_exact, self.rows = False, pd.RangeIndex(len(self.table), name="row")
        if isinstance(X, pd.DataFrame):
            self.is_exact = bool(X.attrs.get(EXACT_TEXT))
            self.rows = X.index.to_flat_index().rename("row")

    def cells(self, position: int, name: str) -> Cells:
        if (label := self.names[position]) in self.repeated:
            raise TableError(f"X has two columns called {label!r}.")
        if isinstance(self.table, pd.DataFrame):
            values = _without_arrow(self.table[self.table.columns[position]])
        else:
            values = _as_pandas(self.table.get_column(label))
        return Cells(name, values, self.rows)


def _without_arrow(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    if isinstance(column.dtype, pd.ArrowDtype):
        return _as_pandas(nw.from_native(column.array.__arrow_array__(), series_only=True))
    return column.array


def _as_pandas(column: nw.Series) -> pd.api.extensions.ExtensionArray:
    """Through NumPy, since `to_pandas` would make polars need pyarrow."""
    kind = column.dtype
    if kind == nw.Categorical or kind == nw.Enum:
        return pd.Categorical(column.cast(nw.String).to_numpy())
    # With nulls, NumPy would get floats.
    if kind.is_integer() and kind not in (nw.Int128, nw.UInt128):
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if isinstance(kind, nw.Datetime) and kind.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if kind.is_float() or kind in (nw.Date, nw.Datetime, nw.Duration):
        return pd.Series(column.to_numpy()).array
    return pd.arrays.NumpyExtensionArray(np.fromiter(column.to_list(), object))


def frame_of(columns: Mapping[str, Values]) -> pd.DataFrame:
    """With no copy, and with text left as Python's strings."""
    texts = {name: pd.Series(v, dtype=object) for name, v in columns.items() if v.dtype == object}
    return pd.DataFrame({**columns, **texts}, copy=False)


def name_key(name: str) -> str:
    """Letter case, spaces and underscores aside. A column with no heading goes by its number."""
    unnamed = re.fullmatch(r"Unnamed: (\d+)", name)
    return f"column {int(unnamed[1]) + 1}" if unnamed else fold(tidy(name.replace("_", " ")))


def find_columns(
    wanted: Iterable[str], names: Sequence[str], trained: Sequence[str]
) -> dict[str, int]:
    """The position of each that is among `names`, as it is or else by `name_key`.

    A column that has the very name of one in `trained` stands for no other.
    """
    exact, taken = {name: position for position, name in enumerate(names)}, set(trained)
    by_key = {name_key(name): position for name, position in exact.items() if name not in taken}
    found = {
        name: exact[name] if name in exact else by_key.pop(name_key(name), -1) for name in wanted
    }
    return {name: position for name, position in found.items() if position >= 0}
