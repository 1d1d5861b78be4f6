"""Named arrays in MATLAB's .mat files and NumPy's .npz files."""

import io
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque

from jaxsvm.io.cells import MAX_MAGNITUDE, OUT_OF_RANGE, as_labels
from jaxsvm.io.columns import choose_columns, to_dataset
from jaxsvm.io.compression import TooLargeError, check_unpacked_size
from jaxsvm.io.dataset import Dataset, Options, Schema, SparseSchema, TableSchema
from jaxsvm.io.layout import MAX_COLUMNS
from jaxsvm.io.libsvm_data import MAX_INDEX, sparse_dataset
from jaxsvm.io.wording import listing, quote

FEATURE_NAMES = ("x", "data", "features")
LABEL_NAMES = ("y", "label", "labels", "target")


def load_mat(content: bytes) -> dict[str, Any]:
    try:
        # SciPy warns that its sparse return type will change; either type will do.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            arrays = loadmat(io.BytesIO(content))
    except NotImplementedError:
        raise ValueError("MATLAB's v7.3 format is not supported; save it with -v7") from None
    except Exception as error:  # damage surfaces as almost any type
        raise ValueError(f"this is not a readable .mat file ({quote(error)})") from error
    return {name: _uncell(array) for name, array in arrays.items() if not name.startswith("__")}


def _uncell(array: Any) -> Any:
    """A cell array whose cells each hold text, one number or nothing, as a plain array."""
    if not isinstance(array, np.ndarray) or array.dtype != object:
        return array
    cells = [np.asarray(cell) for cell in array.flat]
    has_text = any(cell.dtype.kind == "U" for cell in cells)
    if not all(cell.dtype.kind in "biufU" and cell.size <= 1 for cell in cells):
        return array
    values = [cell.item() if cell.size else "" if has_text else np.nan for cell in cells]
    return np.array(values, str if has_text else float).reshape(array.shape)


def load_npz(content: bytes) -> dict[str, Any]:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            assert archive.zip is not None
            packed = [entry for entry in archive.zip.infolist() if entry.compress_type]
            check_unpacked_size(sum(entry.file_size for entry in packed))
            if "format" in archive and "shape" in archive:
                return {"X": sparse.load_npz(io.BytesIO(content))}
            return {name: np.asarray(archive[name]) for name in archive}
    except TooLargeError:
        raise
    except Exception as error:  # damage surfaces as almost any type
        raise ValueError(f"this is not a readable .npz file ({quote(error)})") from error


def read_arrays(arrays: dict[str, Any], options: Options, like: Schema | None) -> Dataset:
    others = {name: array for name, array in arrays.items() if array.dtype.kind not in "biufUS"}
    arrays = {name: array for name, array in arrays.items() if name not in others}
    if "classA" in arrays and "classB" in arrays:
        X, y = _stack_classes(arrays["classA"], arrays["classB"])
        note = "Read 'classA' as class 1 and 'classB' as class -1."
    else:
        X, y, note = _find_arrays(arrays, options.label)
        if y is None and options.label is None and like is None:
            _refuse_unread_labels(others, X)
        if options.label in arrays:
            options = replace(options, label=None)
    if 0 in X.shape:
        raise ValueError("there are no data rows")
    if like is None:
        dataset = (
            _from_sparse(X, y, options, None)
            if sparse.issparse(X)
            else _from_dense(X, y, options, None)
        )
    elif like["kind"] == "sparse":
        dataset = _from_sparse(X, y, options, like)
    else:
        dataset = _from_dense(X, y, options, like)
    # Labels from their own array have no column that the user would recognise.
    notes = (
        dataset.notes[1:] if y is not None and options.label is None and not like else dataset.notes
    )
    return replace(dataset, notes=(note, *notes))


def _refuse_unread_labels(others: dict[str, Any], X: Any) -> None:
    """Else the last feature would be taken for the label."""
    for name, array in others.items():
        is_object = isinstance(array, MatlabOpaque)  # such as a categorical or a string array
        if is_object or name.lower() in LABEL_NAMES or 1 < array.size == X.shape[0]:
            what = "a MATLAB object" if is_object else quote(name)
            raise ValueError(
                f"{what} may hold the labels, but not as one number or word a row; save them with "
                "double() or cellstr(), or name a column of the matrix with --label"
            )


def _stack_classes(positive: Any, negative: Any) -> tuple[np.ndarray, np.ndarray]:
    if not all(isinstance(array, np.ndarray) and array.ndim == 2 for array in (positive, negative)):
        raise ValueError("'classA' and 'classB' must be dense matrices")
    # Points may be rows or columns. If the shapes allow both, points outnumber dimensions.
    same_height, same_width = np.equal(positive.shape, negative.shape)
    if same_height and (not same_width or positive.shape[0] < positive.shape[1]):
        positive, negative = positive.T, negative.T
    elif not same_width:
        raise ValueError(f"'classA' is {positive.shape} but 'classB' is {negative.shape}")
    return np.vstack([positive, negative]), np.repeat([1, -1], [len(positive), len(negative)])


def _find_arrays(arrays: dict[str, Any], label: str | int | None) -> tuple[Any, Any, str]:
    def pick(usual: tuple[str, ...], candidates: list[str]) -> str | None:
        named = [name for name in arrays if name.lower() in usual] or candidates
        return named[0] if len(named) == 1 else None

    matrices = [name for name, array in arrays.items() if array.ndim == 2 and min(array.shape) > 1]
    x_name = pick(FEATURE_NAMES, matrices if len(arrays) > 1 else list(arrays))
    if x_name is None or arrays[x_name].ndim not in (1, 2):
        raise ValueError(
            "expected a matrix 'X' and labels 'y', 'classA' and 'classB', or a single matrix; "
            f"the arrays of numbers or text are: {listing(list(arrays)) or 'none'}"
        )
    X = arrays[x_name] if arrays[x_name].ndim == 2 else arrays[x_name].reshape(-1, 1)
    vectors = [
        name
        for name, array in arrays.items()
        if name != x_name and np.prod(array.shape) == max(array.shape, default=0) in X.shape
    ]
    y_name = str(label) if label in arrays else pick(LABEL_NAMES, vectors)
    if y_name is None and vectors and label is None:
        raise ValueError(f"the labels could be any of {listing(vectors)}; choose with --label")
    if y_name is None:
        return X, None, f"Read the array {quote(x_name)} as a table."
    y = arrays[y_name]
    if y_name not in vectors:
        raise ValueError(
            f"{quote(y_name)} has shape {y.shape}, but {quote(x_name)} of shape {X.shape} "
            "needs one label a row"
        )
    y = (y.toarray() if sparse.issparse(y) else y).ravel()
    note = f"Read features from {quote(x_name)} and labels from {quote(y_name)}."
    return (X if X.shape[0] == len(y) else X.T), y, note


def _plain(array: np.ndarray) -> np.ndarray:
    return array.astype(str if array.dtype.kind in "US" else np.float64)


def _from_dense(X: Any, y: Any, options: Options, like: TableSchema | None) -> Dataset:
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"there are {X.shape[1]:,} columns and the limit is {MAX_COLUMNS:,}")
    values = list(_plain(X.toarray() if sparse.issparse(X) else X).T)
    roles = [column["role"] for column in like["columns"]] if like else ["label"]
    if y is not None and options.label is not False and "label" in roles:
        if like and len(values) != len(roles) - 1:
            raise ValueError(f"found {len(values)} features, but training had {len(roles) - 1}")
        values.insert(roles.index("label") if like else len(values), _plain(y))
    frame = pd.DataFrame(dict(enumerate(values)), pd.RangeIndex(1, X.shape[0] + 1, name="row"))
    columns = choose_columns(None, len(values), options, like)
    return to_dataset(frame, columns, False, options, like)


def _from_sparse(X: Any, y: Any, options: Options, like: SparseSchema | None) -> Dataset:
    if y is None and not like:
        raise ValueError("a sparse matrix needs an array of labels beside it")
    if not like and options.names_columns:
        raise ValueError("--label, --drop and --text cannot name columns of a sparse matrix")
    if any(array is not None and array.dtype.kind in "US" for array in (X, y)):
        raise ValueError("sparse data takes only numbers, as features and as labels")
    if X.shape[1] > MAX_INDEX:
        raise ValueError(f"there are {X.shape[1]:,} columns and the limit is {MAX_INDEX:,}")
    if like and X.shape[1] != like["width"]:
        raise ValueError(f"found {X.shape[1]} features, but training had {like['width']}")
    X = sparse.coo_matrix(X, dtype=np.float64)
    if (wrong := ~(np.abs(X.data) <= MAX_MAGNITUDE)).any():
        raise ValueError(f"row {X.row[wrong].min() + 1}: a value is missing or {OUT_OF_RANGE}")
    if y is not None:
        if (wrong := ~(np.abs(_plain(y)) <= MAX_MAGNITUDE)).any():
            raise ValueError(f"row {wrong.argmax() + 1}: the label is missing or {OUT_OF_RANGE}")
        y = as_labels(_plain(y))
    schema = like or SparseSchema(kind="sparse", first_index=1, width=int(X.shape[1]))
    return sparse_dataset(X.shape[0], X.row, X.col + schema["first_index"], X.data, y, schema)
