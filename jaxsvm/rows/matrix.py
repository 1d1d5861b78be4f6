"""A matrix of rows in either form: making one, and picking from it."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxsvm.rows.sparse import FEW_COLUMNS, Segments, SparseRows
from jaxsvm.runtime.arrays import Array, constant, is_traced, namespace, pick
from jaxsvm.runtime.sizes import WIDE_ROW
from jaxsvm.runtime.threads import in_stripes

if TYPE_CHECKING:
    from scipy.sparse import csr_array

T = TypeVar("T")
Matrix = Array | SparseRows
# Rows as a caller gives them, and known ones as scikit-learn has checked them.
MatrixLike: TypeAlias = "ArrayLike | csr_array | SparseRows"
Table: TypeAlias = "np.ndarray | csr_array"

# Dense products are some 50 times faster per cell, so sparse data is made dense while that is
# cheap: when it is narrow and under 1 GiB, or when the zeros add little to its memory.
NARROW_FEATURES, NARROW_CELLS, DENSE_ENOUGH = 512, 2**27, 0.125
ALIGNMENT = 64
# A centre need only be near most rows, so a few of them will do.
CENTRE_SAMPLE, ORIGIN_SAMPLE = 31, 8
# In interquartile ranges. A nearer offset costs an inner product under two digits.
FAR_OFFSET = 4


def is_scipy_sparse(X: object) -> "TypeGuard[csr_array]":
    # Whoever holds a sparse matrix has imported SciPy, and nobody else need wait for it.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def count_rows(X: Any) -> int:
    """The number of rows of an array, a frame, a sparse matrix or a list."""
    return (
        X.shape[0]
        if getattr(X, "shape", None)
        else len(X if hasattr(X, "__len__") else np.asarray(X))
    )


def canonical_csr(X: "csr_array") -> "csr_array":
    """A CSR form with sorted indices and no repeats, leaving the caller's matrix as it is."""
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def csr_of(X: MatrixLike) -> "csr_array":
    """X as a canonical CSR matrix. Dense rows take a quarter of the time of `csr_array(X)`."""
    from scipy import sparse

    if sparse.issparse(X):
        return canonical_csr(X)
    X = np.asarray(X)
    (n_rows, width), places = X.shape, np.flatnonzero(X != 0)
    starts = np.searchsorted(places, width * np.arange(n_rows + 1))
    return sparse.csr_array((X.ravel()[places], places % width, starts), X.shape)


def tidy(X: Table, dense: bool = False) -> Table:
    """A validated matrix, with a sparse one made canonical or, if asked, dense."""
    if not is_scipy_sparse(X):
        return X
    return X.toarray() if dense else canonical_csr(X)


def widened(X: Table, width: int) -> Table:
    """With columns of zeros added."""
    if is_scipy_sparse(X):
        return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
    return np.pad(X, ((0, 0), (0, width - X.shape[1])))


def shareable(
    shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., np.ndarray] = np.empty
) -> np.ndarray:
    """A new array that XLA reads in place on a CPU. It copies one that is not so aligned."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = make(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def shared_copy(array: Array, dtype: DTypeLike) -> np.ndarray:
    copy = shareable(array.shape, dtype)
    copy[...] = array
    return copy


def aligned(array: np.ndarray) -> np.ndarray:
    is_aligned = array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0
    return array if is_aligned else shared_copy(array, array.dtype)


def gathered(X: Table, indices: np.ndarray) -> Table:
    """`X[indices]` of a NumPy or SciPy matrix, for indices that are in range."""
    if not isinstance(X, np.ndarray) or not X.flags.c_contiguous:
        return X[indices]
    rows = shareable((len(indices), *X.shape[1:]), X.dtype)
    in_stripes(lambda some: X.take(indices[some], 0, rows[some], "clip"), len(rows), rows.nbytes)
    return rows


def of_each_row(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
    """`function(X)`, which has a number for each row, on several threads if X is large."""
    return np.concatenate(in_stripes(lambda some: function(X[some]), len(X), X.nbytes))


def stacked_rows(matrices: Sequence[Table]) -> Table:
    """NumPy or SciPy matrices, one under another; as CSR if any is sparse."""
    if not any(map(is_scipy_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack(list(map(csr_of, matrices)), "csr")


def suits_dense(X: "csr_array") -> bool:
    """Whether a SciPy sparse matrix is better handled as a dense one."""
    cells = X.shape[0] * X.shape[1]
    narrow = X.shape[1] <= NARROW_FEATURES and cells <= NARROW_CELLS
    return bool(narrow or X.nnz >= DENSE_ENOUGH * cells)


def as_matrix(X: MatrixLike, name: str, like: Matrix | None = None) -> Matrix:
    """X in float32 or float64, in the form of `like`. Integers take JAX's default precision."""
    if isinstance(X, SparseRows):
        return X
    if not is_scipy_sparse(X) and not isinstance(X, jax.Array):
        X = jnp.asarray(X) if is_traced(X) else np.asarray(X)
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
    if is_scipy_sparse(X):
        if like is None and not suits_dense(X):
            return SparseRows.from_scipy(canonical_csr(X).astype(dtype))
        X = X.toarray()
    # Known data stays known under `jit`, so that it can still be checked.
    return X if X.dtype == dtype else X.astype(dtype)


def dense(X: Matrix) -> Array:
    """Rows that are known not to be sparse, or a precomputed matrix."""
    if isinstance(X, SparseRows):
        raise TypeError("A precomputed kernel matrix must be dense.")
    return X


def stored_values(X: Matrix) -> Array:
    return X.segments.values if isinstance(X, SparseRows) else X


def _quartiles(X: Array) -> list[Array]:
    """Of each feature in a few rows. They change no kernel value, so they have no derivative."""
    xp = namespace(X)
    sample = xp.sort(constant(X[:: -(-len(X) // CENTRE_SAMPLE)]), axis=0)
    return [sample[len(sample) * k // 4] for k in (1, 2, 3)]


def is_near_origin(X: Matrix) -> bool:
    """Whether known wide rows would gain too few digits from centring to repay a copy of them."""
    if type(X) is not np.ndarray or X.shape[1] < WIDE_ROW or len(X) < 2:
        return False
    sample = X[:: -(-len(X) // ORIGIN_SAMPLE)]
    steps = sample[1:] - sample[:-1]
    sizes, distances = (np.sort(np.einsum("ij,ij->i", rows, rows)) for rows in (sample, steps))
    return bool(sizes[len(sizes) // 2] < FAR_OFFSET * distances[len(distances) // 2] < np.inf)


def centre_of(X: Matrix) -> Array:
    """A point amid the rows: their median, since one far value would drag the mean with it."""
    if isinstance(X, SparseRows):
        return namespace(X).zeros((), X.dtype)  # centring would fill in the zeros
    return _quartiles(X)[1]


def offset_of(X: Array) -> Array:
    """The centre of each feature that is far from 0 for its spread, and 0 for the others."""
    if is_near_origin(X):
        return np.zeros(X.shape[1], X.dtype)
    xp, (low, centre, high) = namespace(X), _quartiles(X)
    return xp.where(xp.abs(centre) > FAR_OFFSET * (high - low), centre, 0)


def combine_rows(coef: Array, X: Matrix) -> Array:
    """coef @ X."""
    return X.combine_rows(coef) if isinstance(X, SparseRows) else coef @ X


def map_rows(function: Callable[[Array], Array], rows: T) -> T:
    """`function` of each array of a pytree that has an entry per row."""
    return jax.tree.map(
        lambda node: node if _is_shared(node) else function(node), rows, is_leaf=_is_shared
    )


def _is_shared(node: object) -> bool:
    return isinstance(node, Segments)


def _matrices(rows: object) -> list[Matrix]:
    return jax.tree.leaves(rows, is_leaf=lambda node: isinstance(node, SparseRows))


def count_of(rows: object) -> int:
    return _matrices(rows)[0].shape[0]


def lengths_of(rows: object) -> Array | None:
    """The length of each row in a pytree, if they differ."""
    return next((part.count for part in _matrices(rows) if isinstance(part, SparseRows)), None)


def has_many_sparse_columns(rows: object) -> bool:
    return any(
        isinstance(part, SparseRows) and len(part.segments.vocabulary) > FEW_COLUMNS
        for part in _matrices(rows)
    )


def width_of(rows: object) -> int:
    """The numbers that each row of a pytree takes up in a tile."""
    return sum(
        part.tile_width if isinstance(part, SparseRows) else math.prod(part.shape[1:])
        for part in _matrices(rows)
    )


def take(rows: T, indices: Array) -> T:
    """The given rows of every array in a pytree."""
    return map_rows(lambda array: pick(array, indices), rows)
