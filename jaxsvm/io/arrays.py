"""Read the named arrays in MATLAB's .mat files and NumPy's .npz files."""

import io
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque

from jaxsvm.io.archives import open_arrays
from jaxsvm.io.columns import to_dataset
from jaxsvm.io.compression import reading
from jaxsvm.io.dataset import Dataset, FileSchema, Options, Schema
from jaxsvm.io.labels import as_labels
from jaxsvm.io.libsvm_data import MAX_INDEX
from jaxsvm.io.matlab import verify_mat
from jaxsvm.io.roles import check_width, choose_roles
from jaxsvm.preprocessing.column import MAX_MAGNITUDE, OUT_OF_RANGE
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.remarks import Remarks, listing, quote

Array: TypeAlias = np.ndarray | sparse.spmatrix | sparse.sparray

# An array of one of these names, in any letter case, is taken before any other.
FEATURE_NAMES = ("x", "data", "features")
LABEL_NAMES = ("y", "label", "labels", "target")


def load_mat(content: bytes) -> dict[str, Array]:
    """Return the arrays of a .mat file by name, given its bytes."""
    if content.startswith(b"MATLAB 7.3"):
        raise ValueError("MATLAB's v7.3 format is not supported; save it with -v7")
    with reading(".mat"):
        verify_mat(memoryview(content))
        arrays = loadmat(io.BytesIO(content))
        for matrix in filter(sparse.issparse, arrays.values()):
            matrix.asformat("csc").check_format()  # SciPy's loops trust the indices.
    return {
        name: _from_cell_array(array) for name, array in arrays.items() if not name.startswith("__")
    }


def _from_cell_array(array: Array) -> Array:
    """Make a cell array plain if each cell holds text, one number or nothing; else leave it."""
    if not isinstance(array, np.ndarray) or array.dtype != object:
        return array
    cells = [np.asarray(cell) for cell in array.flat]
    has_text = any(cell.dtype.kind == "U" for cell in cells)
    if not all(cell.dtype.kind in "biufU" and cell.size <= 1 for cell in cells):
        return array
    dtype, missing = (str, "") if has_text else (float, np.nan)
    values = [cell.item() if cell.size else missing for cell in cells]
    return np.array(values, dtype).reshape(array.shape)


def load_npz(content: bytes) -> dict[str, Array]:
    """Return the arrays of an .npz file by name. SciPy's file of a sparse matrix gives "X"."""
    with reading(".npz"), open_arrays(io.BytesIO(content)) as archive:
        if "format" in archive and "shape" in archive:
            return {"X": sparse.load_npz(io.BytesIO(content))}
        return {name: np.asarray(archive[name]) for name in archive}


ARRAY_LOADERS = {".mat": load_mat, ".npz": load_npz}


def read_arrays(
    arrays: dict[str, Array], options: Options, like: Schema | None, remarks: Remarks
) -> Dataset:
    """Return the features and labels among named arrays, and note which were taken."""
    others = {name: array for name, array in arrays.items() if array.dtype.kind not in "biufUS"}
    arrays = {name: array for name, array in arrays.items() if name not in others}
    y: np.ndarray | None
    if "classA" in arrays and "classB" in arrays:
        X, y = _stack_classes(arrays["classA"], arrays["classB"])
        remarks.notes.append("Read 'classA' as class 1 and 'classB' as class -1.")
    else:
        X, y = _find_arrays(arrays, options.label, remarks)
        if y is None and options.label is None and like is None:
            _refuse_unread_labels(others, X.shape[0])
        if options.label in arrays:
            options = replace(options, label=None)
    if 0 in X.shape:
        raise ValueError("there are no data rows")
    if isinstance(like, FileSchema) or (like is None and not sparse.issparse(X)):
        return _from_dense(X, y, options, like, remarks)
    return _from_sparse(X, y, options, like)


def _refuse_unread_labels(others: dict[str, Array], height: int) -> None:
    """Refuse labels in an array that cannot be read, or the last feature would pass for them."""
    for name, array in others.items():
        is_object = isinstance(array, MatlabOpaque)  # An example is a categorical array.
        if is_object or name.lower() in LABEL_NAMES or 1 < array.size == height:
            what = "a MATLAB object" if is_object else quote(name)
            raise ValueError(
                f"{what} may hold the labels, but not as one number or word a row; save them with "
                "double() or cellstr(), or name a column of the matrix with --label"
            )


def _stack_classes(positive: Array, negative: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of both classes as rows, and their labels of 1 and -1."""
    if not all(isinstance(array, np.ndarray) and array.ndim == 2 for array in (positive, negative)):
        raise ValueError("'classA' and 'classB' must be dense matrices")
    # Points may be rows or columns. If the shapes allow both, points outnumber dimensions.
    same_height, same_width = np.equal(positive.shape, negative.shape)
    if same_height and (not same_width or positive.shape[0] < positive.shape[1]):
        positive, negative = positive.T, negative.T
    elif not same_width:
        raise ValueError(f"'classA' is {positive.shape} but 'classB' is {negative.shape}")
    return np.vstack([positive, negative]), np.repeat([1, -1], [len(positive), len(negative)])


def _find_arrays(
    arrays: dict[str, Array], label: str | int | None, remarks: Remarks
) -> tuple[Array, np.ndarray | None]:
    """Return the features as rows, and any labels. `label` may name the array of labels."""

    def pick(usual: tuple[str, ...], candidates: list[str]) -> str | None:
        """Return the only array with a usual name, or else the only candidate."""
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
        remarks.notes.append(f"Read the array {quote(x_name)} as a table.")
        return X, None
    if y_name not in vectors:
        raise ValueError(
            f"{quote(y_name)} has shape {arrays[y_name].shape}, but {quote(x_name)} of shape "
            f"{X.shape} needs one label a row"
        )
    y = _as_cells(arrays[y_name]).ravel()
    remarks.notes.append(f"Read features from {quote(x_name)} and labels from {quote(y_name)}.")
    return (X if X.shape[0] == len(y) else X.T), y


def _as_cells(array: Array) -> np.ndarray:
    """Return an array as dense text or floats. Long integers stay, since they may be codes."""
    dense = array if isinstance(array, np.ndarray) else array.toarray()
    is_long = dense.dtype.kind in "iu" and dense.dtype.itemsize == 8
    numbers = dense.dtype.name if is_long else float
    return dense.astype(str if dense.dtype.kind in "US" else numbers)


def _from_dense(
    X: Array, y: np.ndarray | None, options: Options, like: FileSchema | None, remarks: Remarks
) -> Dataset:
    """Read a matrix as a table without a header, with any labels as one more column."""
    check_width(X.shape[1])
    values = list(_as_cells(X).T)
    if y is not None and options.label is not False:
        if not like:
            values.append(y)
        elif like.label:
            if len(values) != (width := len(like.file_names) - 1):
                raise ValueError(f"found {len(values)} features, but training had {width}")
            values.insert(like.file_names.index(like.label.column.name), y)
    roles = choose_roles(None, len(values), options, like, remarks)
    if y is not None and options.label is None:  # The user would not know the label by its column.
        remarks.notes[:] = [note for note in remarks.notes if not note.startswith("The label is")]
    frame = pd.DataFrame(dict(enumerate(values)), pd.RangeIndex(1, X.shape[0] + 1, name="row"))
    return to_dataset(frame, roles, options, like, remarks)


def _from_sparse(
    X: Array, y: np.ndarray | None, options: Options, like: MatrixSchema | None
) -> Dataset:
    """Read a matrix as a LIBSVM file is read: it stays sparse, and its columns have no names."""
    if y is None and not like:
        raise ValueError("a sparse matrix needs an array of labels beside it")
    if not like and options.names_columns:
        raise ValueError("--label, --drop and --text cannot name columns of a sparse matrix")
    if any(array is not None and array.dtype.kind in "US" for array in (X, y)):
        raise ValueError("sparse data takes only numbers, as features and as labels")
    if X.shape[1] > MAX_INDEX:
        raise ValueError(f"there are {X.shape[1]:,} columns and the limit is {MAX_INDEX:,}")
    if like and X.shape[1] != like.width:
        raise ValueError(f"found {X.shape[1]} features, but training had {like.width}")
    entries = sparse.coo_matrix(X, dtype=np.float64)
    if (wrong := ~(np.abs(entries.data) <= MAX_MAGNITUDE)).any():
        row = entries.row[wrong].min() + 1
        raise ValueError(f"row {row}: a value is missing or {OUT_OF_RANGE}")
    if y is not None:
        if (wrong := ~(np.abs(y) <= MAX_MAGNITUDE)).any():
            raise ValueError(f"row {wrong.argmax() + 1}: the label is missing or {OUT_OF_RANGE}")
        y = as_labels(y)
    features = entries.tocsr()
    features.eliminate_zeros()
    return Dataset(features, y, like or MatrixSchema(first_index=1, width=int(X.shape[1])))
