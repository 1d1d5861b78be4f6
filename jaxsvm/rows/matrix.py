"""Matrices of rows, dense or sparse: converting them, centring them, and selecting from them.

Rows come in three forms. `MatrixLike` is whatever a caller gives. A `Table` is a NumPy or SciPy
matrix that an estimator has validated. A `Matrix` is what kernels take: a dense array of either
library, or `SparseRows`.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxsvm.rows.sparse import Segments, SparseRows
from jaxsvm.runtime.arrays import Array, T, is_traced, namespace, pick, stop_gradient
from jaxsvm.runtime.sizes import WIDE_ROW
from jaxsvm.runtime.threads import map_row_slices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix = Array | SparseRows
MatrixLike: TypeAlias = "ArrayLike | csr_array | SparseRows"
Table: TypeAlias = "np.ndarray | csr_array"

# Dense products are some 50 times faster per cell, so sparse data is made dense while that is
# cheap: when it is narrow and under 1 GiB, or when the zeros add little to its memory.
NARROW_FEATURES, NARROW_CELLS, DENSE_ENOUGH = 512, 2**27, 0.125
# On a CPU, XLA copies any array whose address is not a multiple of this.
ALIGNMENT = 64
# A few rows show where the values of a column lie. Fewer still show that no centre is needed.
GLANCE_ROWS, ORIGIN_SAMPLE = 31, 8
# An offset of fewer interquartile ranges than this costs an inner product under two digits.
FAR_OFFSET = 4


def is_scipy_sparse(X: object) -> "TypeGuard[csr_array]":
    """Return whether X is one of SciPy's sparse matrices, without the wait of importing SciPy."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def suits_dense(X: "csr_array") -> bool:
    """Return whether a SciPy sparse matrix is better handled as a dense one."""
    cells = X.shape[0] * X.shape[1]
    is_narrow = X.shape[1] <= NARROW_FEATURES and cells <= NARROW_CELLS
    return bool(is_narrow or X.nnz >= DENSE_ENOUGH * cells)


def is_wide_sparse(X: object) -> bool:
    """Return whether X is a SciPy sparse matrix that should never be made dense."""
    return is_scipy_sparse(X) and not suits_dense(X)


def count_rows(X: Any) -> int:
    """Return the number of rows of an array, a frame, a sparse matrix or a list."""
    if getattr(X, "shape", None):
        return X.shape[0]
    return len(X if hasattr(X, "__len__") else np.asarray(X))


def csr_of(X: MatrixLike) -> "csr_array":
    """Return X as CSR with sorted indices and no repeats. The caller's matrix is left as it is."""
    from scipy import sparse

    if is_scipy_sparse(X):
        rows = X.tocsr()
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return rows
    # This takes a quarter of the time of `csr_array(X)`.
    X = np.asarray(X)
    (n_rows, width), places = X.shape, np.flatnonzero(X != 0)
    starts = np.searchsorted(places, width * np.arange(n_rows + 1))
    return sparse.csr_array((X.ravel()[places], places % width, starts), X.shape)


def tidy(X: Table, dense: bool = False) -> Table:
    """Return a sparse matrix as canonical CSR or, if asked, dense. Others are left as they are."""
    if not is_scipy_sparse(X):
        return X
    return X.toarray() if dense else csr_of(X)


def widened(X: Table, width: int) -> Table:
    """Return X with columns of zeros added, up to this width."""
    if is_scipy_sparse(X):
        return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
    return np.pad(X, ((0, 0), (0, width - X.shape[1])))


def stacked_rows(matrices: Sequence[Table]) -> Table:
    """Return NumPy or SciPy matrices one under another, as CSR if any of them is sparse."""
    if not any(map(is_scipy_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack(list(map(csr_of, matrices)), "csr")


def as_array(X: Any) -> Any:
    """Return a caller's rows as a dense or a sparse array, of any shape and type."""
    if isinstance(X, jax.Array | SparseRows) or is_scipy_sparse(X):
        return X
    return jnp.asarray(X) if is_traced(X) else np.asarray(X)


def as_matrix(X: MatrixLike, name: str, like: Matrix | None = None) -> Matrix:
    """Check a caller's rows, and return them as a `Matrix` of float32 or float64.

    The result is dense or sparse as `like` is, or else as `suits_dense` says. Integers take JAX's
    default precision. Known rows stay in NumPy even under `jit`, so that they can still be checked.
    `name` is what an error message calls X.
    """
    X = as_array(X)
    if isinstance(X, SparseRows):
        return X
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"{name} must be a matrix of rows × features, got shape {X.shape}.")
    is_float = jnp.issubdtype(X.dtype, jnp.floating)
    if not is_float and X.dtype.kind not in "iub":
        raise ValueError(f"{name} must hold real numbers, got {X.dtype}.")
    is_single = is_float and X.dtype.itemsize <= 4
    dtype = jax.dtypes.canonicalize_dtype(np.float32 if is_single else np.float64)

    if isinstance(like, SparseRows):
        if is_traced(X):
            raise TypeError("A model of wide sparse data takes rows that are known, not traced.")
        return SparseRows.from_scipy(csr_of(X).astype(dtype), like)
    if like is None and is_wide_sparse(X):
        return SparseRows.from_scipy(csr_of(X).astype(dtype))
    X = tidy(X, dense=True)
    return X if X.dtype == dtype else X.astype(dtype)


def in_common_precision(X: Matrix, Z: Matrix) -> tuple[Matrix, Matrix]:
    """Return two sets of rows in the higher of their precisions, as far as JAX allows it."""
    dtype = jax.dtypes.canonicalize_dtype(np.promote_types(X.dtype, Z.dtype))
    X, Z = (rows if rows.dtype == dtype else rows.astype(dtype) for rows in (X, Z))
    return X, Z


def dense(X: Matrix) -> Array:
    """Return rows that must be dense. Only a precomputed matrix can fail to be."""
    if isinstance(X, SparseRows):
        raise TypeError("A precomputed kernel matrix must be dense.")
    return X


def stored_values(X: Matrix) -> Array:
    """Return the numbers that X holds: all of a dense matrix, or the non-zeros of a sparse one."""
    return X.segments.values if isinstance(X, SparseRows) else X


def shareable(
    shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., np.ndarray] = np.empty
) -> np.ndarray:
    """Return a new array that is aligned, so that XLA on a CPU reads it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = make(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def shared_copy(array: Array, dtype: DTypeLike) -> np.ndarray:
    """Return a `shareable` copy of an array, in this type."""
    copy = shareable(array.shape, dtype)
    copy[...] = array
    return copy


def aligned(array: np.ndarray) -> np.ndarray:
    """Return the array itself if XLA can read it in place, and otherwise a `shareable` copy."""
    is_aligned = array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0
    return array if is_aligned else shared_copy(array, array.dtype)


def gathered(X: Table, indices: np.ndarray) -> Table:
    """Return `X[indices]` for indices that are in range, on several threads if it is large."""
    if not isinstance(X, np.ndarray) or not X.flags.c_contiguous:
        return X[indices]
    rows = shareable((len(indices), *X.shape[1:]), X.dtype)
    map_row_slices(
        lambda some: X.take(indices[some], 0, rows[some], "clip"), len(rows), rows.nbytes
    )
    return rows


def of_each_row(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
    """Return `function(X)`, which has a number for each row, on several threads if X is large."""
    return np.concatenate(map_row_slices(lambda some: function(X[some]), len(X), X.nbytes))


def spaced_rows(X: Any, most: int = GLANCE_ROWS) -> Any:
    """Return up to `most` evenly spaced rows of a dense or a SciPy matrix."""
    return X[:: math.ceil(X.shape[0] / most)]


def _quartiles(X: Array) -> list[Array]:
    """Return each feature's quartiles in a sample. No kernel value depends on them."""
    ordered = namespace(X).sort(stop_gradient(spaced_rows(X)), axis=0)
    return [ordered[len(ordered) * k // 4] for k in (1, 2, 3)]


def is_near_origin(X: Matrix) -> bool:
    """Return whether known wide rows would gain too few digits from centring to repay a copy."""
    if type(X) is not np.ndarray or X.shape[1] < WIDE_ROW or len(X) < 2:
        return False
    sample = spaced_rows(X, ORIGIN_SAMPLE)
    steps = sample[1:] - sample[:-1]
    # Compare the median squared norm with the median squared distance between rows.
    norms, distances = (np.sort(np.einsum("ij,ij->i", rows, rows)) for rows in (sample, steps))
    return bool(norms[len(norms) // 2] < FAR_OFFSET * distances[len(distances) // 2] < np.inf)


def centre_of(X: Matrix) -> Array:
    """Return a point amid the rows. It is their median, since one far value would drag the mean.

    Sparse rows get a scalar zero, since centring would fill in their zeros.
    """
    return namespace(X).zeros((), X.dtype) if isinstance(X, SparseRows) else _quartiles(X)[1]


def offset_of(X: Array) -> Array:
    """Return the centre of each feature that is far from 0 for its spread, and 0 for the others."""
    if is_near_origin(X):
        return np.zeros(X.shape[1], X.dtype)
    xp, (low, centre, high) = namespace(X), _quartiles(X)
    return xp.where(xp.abs(centre) > FAR_OFFSET * (high - low), centre, 0)


# The functions below take a `Matrix`, or any pytree of them such as `Kernel.prepare` returns.


def map_rows(function: Callable[[Array], Array], rows: T) -> T:
    """Apply a function to each array that has an entry for each row."""

    def is_shared(node: object) -> bool:
        return isinstance(node, Segments)

    return jax.tree.map(
        lambda node: node if is_shared(node) else function(node), rows, is_leaf=is_shared
    )


def take(rows: T, indices: Array) -> T:
    """Return the rows at these indices, which must be in range."""
    return map_rows(lambda array: pick(array, indices), rows)


def _matrices(rows: object) -> list[Matrix]:
    return jax.tree.leaves(rows, is_leaf=lambda node: isinstance(node, SparseRows))


def count_of(rows: object) -> int:
    """Return the number of rows."""
    return _matrices(rows)[0].shape[0]


def lengths_of(rows: object) -> Array | None:
    """Return the number of segments in each sparse row, or None if the rows are dense."""
    return next((part.count for part in _matrices(rows) if isinstance(part, SparseRows)), None)


def has_many_sparse_columns(rows: object) -> bool:
    """Return whether the rows are sparse, and use too many columns to be multiplied as dense."""
    return any(isinstance(part, SparseRows) and not part.is_narrow for part in _matrices(rows))


def width_of(rows: object) -> int:
    """Return how many numbers each row takes up in a tile."""
    return sum(
        part.tile_width if isinstance(part, SparseRows) else math.prod(part.shape[1:])
        for part in _matrices(rows)
    )
