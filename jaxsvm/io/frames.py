"""A DataFrame, read as the same table in a file would be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from jaxsvm.io.columns import to_dataset
from jaxsvm.io.dataset import Column, Dataset, Options, TableSchema


def read_frame(X: Any, categorical: Sequence[Any] = (), exact_text: bool = False) -> Dataset:
    """Every column is a feature."""
    frame = _as_frame(X)
    names, forced = [str(name) for name in frame.columns], {str(name) for name in categorical}
    if absent := forced - set(names):
        raise ValueError(f"X has no column {min(absent)!r}.")
    columns = {k: Column(name=name, role="feature") for k, name in enumerate(names)}
    for k, dtype in enumerate(frame.dtypes):
        if names[k] in forced or isinstance(dtype, pd.CategoricalDtype):
            columns[k]["values"] = []
    return _read(frame, columns, exact_text, None)


def read_frame_like(X: Any, like: TableSchema) -> Dataset:
    """Columns are matched by name in any order, or by position if they have no names."""
    frame, columns = _as_frame(X), [c for c in like["columns"] if c["role"] == "feature"]
    places = {str(name): k for k, name in enumerate(frame.columns)}
    if not (absent := [column["name"] for column in columns if column["name"] not in places]):
        frame = frame.iloc[:, [places[column["name"]] for column in columns]]
    elif all(isinstance(name, str) for name in frame.columns):
        raise ValueError(f"X has no column {absent[0]!r}.")
    if frame.shape[1] != len(columns):
        raise ValueError(f"X has {frame.shape[1]} columns, but the model has {len(columns)}.")
    return _read(frame, dict(enumerate(columns)), like["exact_text"], like)


def _as_frame(X: Any) -> pd.DataFrame:
    if sparse.issparse(X):
        raise TypeError("X must be a table, not a sparse matrix.")
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    if 0 in frame.shape:
        raise ValueError(f"X must have rows and columns, got shape {frame.shape}.")
    if (repeated := frame.columns.astype(str).duplicated()).any():
        raise ValueError(f"X has two columns called {str(frame.columns[repeated][0])!r}.")
    return frame


def _read(frame: pd.DataFrame, columns: Any, exact_text: bool, like: Any) -> Dataset:
    index = pd.Index(frame.index.to_flat_index(), name="row")
    arrays = {k: _cells(values) for k, (_, values) in enumerate(frame.items())}
    cells = pd.DataFrame({k: pd.Series(a, index, a.dtype) for k, a in arrays.items()}, copy=False)
    return to_dataset(
        cells, columns, True, Options(None, (), (), True, None, None, exact_text), like
    )


def _cells(values: pd.Series) -> np.ndarray:
    """Floats, or strings, with NaN for a missing cell."""
    if types.is_timedelta64_dtype(values):
        values = values.dt.total_seconds()
    if values.dtype.kind in "iuf":
        return values.to_numpy(np.float64, na_value=np.nan)
    codes, distinct = pd.factorize(values)
    words = [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v) for v in distinct]
    return np.array([*words, np.nan], object)[codes]
