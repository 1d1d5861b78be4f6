"""Take a pandas, polars or Arrow table apart into columns, and find columns by their names."""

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

# A frame that was read with `exact_text` says so under this key of `DataFrame.attrs`.
EXACT_TEXT = "jaxsvm.exact_text"


class Frame:
    """A table of any library, or an array, whose columns are converted only when they are used.

    Attributes
    ----------
    names : list of str
        The columns' labels as text. Those of an array are "0", "1" and so on.
    has_names : bool
        Whether any label was given as text.
    is_array : bool
        Whether the table was given as an array or as lists.
    is_exact : bool
        Whether the table says that two spellings of a word are two categories.
    """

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
        """Return the cells of the column at a position, under the name that messages will use."""
        if (label := self.names[position]) in self.repeated:
            raise TableError(f"X has two columns called {label!r}.")
        if isinstance(self.table, pd.DataFrame):
            values = _without_arrow(self.table[self.table.columns[position]])
        else:
            values = _as_pandas(self.table.get_column(label))
        return Cells(name, values, self.rows)


def _without_arrow(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    """Return the values of a pandas column, converted if they are in one of Arrow's types."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return _as_pandas(nw.from_native(column.array.__arrow_array__(), series_only=True))
    return column.array


def _as_pandas(column: nw.Series) -> pd.api.extensions.ExtensionArray:
    """Return the values of a polars or Arrow column in one of pandas' own types.

    They go through NumPy, since `to_pandas` would make polars need pyarrow.
    """
    kind = column.dtype
    if kind == nw.Categorical or kind == nw.Enum:
        return pd.Categorical(column.cast(nw.String).to_numpy())
    # NumPy would turn integers with nulls into floats, and lose the last digits of long codes.
    if kind.is_integer() and kind not in (nw.Int128, nw.UInt128):
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if isinstance(kind, nw.Datetime) and kind.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if kind.is_float() or kind in (nw.Date, nw.Datetime, nw.Duration):
        return pd.Series(column.to_numpy()).array
    return pd.arrays.NumpyExtensionArray(np.fromiter(column.to_list(), object))


def frame_of(columns: Mapping[str, Values]) -> pd.DataFrame:
    """Return a frame of parsed columns. It copies nothing, and leaves text as Python's strings."""
    texts = {name: pd.Series(v, dtype=object) for name, v in columns.items() if v.dtype == object}
    return pd.DataFrame({**columns, **texts}, copy=False)


def name_key(name: str) -> str:
    """Return a key for a column's name that ignores letter case, spaces and underscores.

    pandas calls a first column with no heading "Unnamed: 0", and our readers call it "column 1".
    """
    unnamed = re.fullmatch(r"Unnamed: (\d+)", name)
    return f"column {int(unnamed[1]) + 1}" if unnamed else fold(tidy(name.replace("_", " ")))


def find_columns(
    wanted: Iterable[str], names: Sequence[str], trained: Sequence[str]
) -> dict[str, int]:
    """Return the position in `names` of each wanted column that is there.

    A name is matched exactly, or else by `name_key`. A column whose name is exactly one of
    `trained` is never taken for another.
    """
    exact, taken = {name: position for position, name in enumerate(names)}, set(trained)
    by_key = {name_key(name): position for name, position in exact.items() if name not in taken}
    found = {
        name: exact[name] if name in exact else by_key.pop(name_key(name), -1) for name in wanted
    }
    return {name: position for name, position in found.items() if position >= 0}
