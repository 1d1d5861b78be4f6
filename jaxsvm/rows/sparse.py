"""Wide sparse rows, in a form that XLA can work on with fixed shapes.

Each row is cut into segments of equal length, so that the work follows the number of non-zeros
however uneven the rows are. The columns in use are renumbered from 0, so that nothing is as large
as the matrix is wide. Products of two such matrices are in `sparse_products` and `sparse_tiles`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxsvm.runtime.arrays import Array, is_traced, namespace, put
from jaxsvm.runtime.scatter import add_at
from jaxsvm.runtime.sizes import bucket

# A segment is long enough to repay looking up its row, and adds little padding to a short row.
SEGMENT_LENGTH = 16
# This many segments are handled at once: a tile of short documents, which stays in cache.
CHUNK = 1024
# The most columns that a chunk can use. A dense table of them has a slot for each.
MOST_SLOTS = CHUNK * SEGMENT_LENGTH
# With at most this many columns in use, one side of a product is made dense.
FEW_COLUMNS = 1024


class Segments(eqx.Module):
    """The non-zeros of a whole matrix, which every selection of its rows shares.

    Attributes
    ----------
    values : array of shape (n_segments, SEGMENT_LENGTH)
        The non-zeros, padded with zeros.
    columns : array of the same shape
        Their positions in `vocabulary`. Its length stands for any other column.
    vocabulary : array
        The original indices of the columns in use, in ascending order.
    originals : array of the shape of `values`, or None
        Each value's original column. Only new rows have it, since they may use other columns.
    """

    values: Array
    columns: Array
    vocabulary: Array
    originals: Array | None = None


class Chunk(NamedTuple):
    """`CHUNK` segments, with the row that owns each. Any past the last segment hold zeros."""

    owners: Array
    values: Array
    columns: Array


class SparseRows(eqx.Module):
    """A sparse matrix whose row i is the `count[i]` segments from `first[i]` on.

    Selecting rows changes only `first` and `count`. A matrix is *whole* if no selection was made.
    """

    first: Array
    count: Array
    segments: Segments
    n_features: int = eqx.field(static=True)

    @staticmethod
    def from_scipy(X: Any, like: "SparseRows | None" = None) -> "SparseRows":
        """Convert a canonical CSR matrix. To multiply it with another, make it `like` that one."""
        index_type = _index_type(X.shape[1])
        vocabulary = _vocabulary_of(X, index_type) if like is None else like.segments.vocabulary
        # A model that was fitted under `jit` has a traced vocabulary.
        xp = jnp if is_traced(vocabulary) else np
        vocabulary = xp.asarray(vocabulary)

        lengths = np.diff(X.indptr)
        count = (lengths + SEGMENT_LENGTH - 1) // SEGMENT_LENGTH
        first = np.cumsum(count) - count
        shape = (bucket(int(count.sum())), SEGMENT_LENGTH)
        places = np.arange(X.nnz) + np.repeat(first * SEGMENT_LENGTH - X.indptr[:-1], lengths)

        values, absent = np.zeros(shape, X.dtype), np.int32(len(vocabulary))
        values.ravel()[places] = X.data
        columns = put(xp.full(values.size, absent), places, _positions_in(vocabulary, X))
        originals = None if like is None else np.zeros(shape, index_type)
        if originals is not None:
            originals.ravel()[places] = X.indices
        segments = Segments(values, columns.reshape(shape), vocabulary, originals)
        return SparseRows(first.astype(np.int32), count.astype(np.int32), segments, X.shape[1])

    def in_use(self) -> Any:
        """Return known rows as CSR, with the vocabulary's columns and a last one for all others."""
        from scipy import sparse

        (own, ends), segments = self._own_segments(), self.segments
        values, columns = np.asarray(segments.values), np.asarray(segments.columns)
        starts = SEGMENT_LENGTH * np.append(0, ends)
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        parts = (values[own].ravel(), columns[own].ravel(), starts)
        X = sparse.csr_array(parts, (len(ends), len(segments.vocabulary) + 1))
        X.eliminate_zeros()
        return X

    def to_scipy(self) -> Any:
        """Return known rows as CSR with their original columns, if the vocabulary is their own."""
        X, vocabulary = self.in_use(), np.asarray(self.segments.vocabulary)
        return type(X)((X.data, vocabulary[X.indices], X.indptr), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.first), self.n_features

    @property
    def dtype(self) -> np.dtype:
        return self.segments.values.dtype

    @property
    def is_narrow(self) -> bool:
        """Whether so few columns are in use that one side of a product can be made dense."""
        return len(self.segments.vocabulary) <= FEW_COLUMNS

    @property
    def tile_width(self) -> int:
        """The dense features that a row counts as, when the height of a tile is chosen.

        Narrow rows add to the whole tile for each segment, so their tile must stay in cache.
        """
        return 512 if self.is_narrow else SEGMENT_LENGTH

    def astype(self, dtype: DTypeLike) -> "SparseRows":
        """Return the rows in this type."""
        return (
            self if dtype == self.dtype else self._with_values(self.segments.values.astype(dtype))
        )

    def squared(self) -> "SparseRows":
        """Return the rows with each value squared."""
        return self._with_values(self.segments.values**2)

    def scale_columns(self, factors: Array) -> "SparseRows":
        """Return the rows with each of the original columns multiplied by its factor."""
        xp, segments, originals = namespace(self, factors), self.segments, self.segments.originals
        if originals is None:
            originals = xp.take(segments.vocabulary, segments.columns, mode="clip")
        return self._with_values(segments.values * xp.take(factors, originals, mode="clip"))

    def _with_values(self, values: Array) -> "SparseRows":
        return dataclasses.replace(self, segments=dataclasses.replace(self.segments, values=values))

    def squared_norms(self) -> Array:
        """Return ‖x‖² for each row."""
        if namespace(self) is np:
            values = self.segments.values[self._own_segments()[0]]
            owners = np.repeat(np.arange(self.shape[0]), self.count)
            squares = np.einsum("ij,ij->i", values, values)
            return np.bincount(owners, squares, self.shape[0]).astype(self.dtype)

        def add(total: Array, chunk: Chunk) -> Array:
            return add_at(total, chunk.owners, jnp.square(chunk.values).sum(axis=1), is_sorted=True)

        return self.fold_chunks(add, jnp.zeros(len(self.first), self.dtype))

    def times(self, w: Array) -> Array:
        """Return X @ w for a whole matrix."""
        return self._times_in_use(_take_or_zero(w, self.segments.vocabulary))

    def combine_rows(self, coef: Array) -> Array:
        """Return coef @ X for a whole matrix."""
        zeros = jnp.zeros(self.n_features, self.dtype)
        return zeros.at[self.segments.vocabulary].add(self._combine_in_use(coef), mode="drop")

    def inner_times(self, other: "SparseRows", coef: Array) -> Array:
        """Return X Zᵀ coef for two whole matrices, by way of the normal Zᵀ coef."""
        return self._times_in_use(other._combine_in_use(coef))

    def _times_in_use(self, w: Array) -> Array:
        """Return X @ w, for a w that has an entry for each column of the vocabulary."""
        sums = (self.segments.values * _take_or_zero(w, self.segments.columns)).sum(axis=1)
        return add_at(jnp.zeros(len(self.first), self.dtype), self._owners(), sums, is_sorted=True)

    def _combine_in_use(self, coef: Array) -> Array:
        """Return coef @ X, with an entry for each column of the vocabulary."""
        weighted = self.segments.values * _take_or_zero(coef, self._owners())[:, None]
        zeros = jnp.zeros(len(self.segments.vocabulary), self.dtype)
        return add_at(zeros, self.segments.columns.ravel(), weighted.ravel())

    def _owners(self) -> Array:
        """Return the row of each segment of a whole matrix."""
        ends = self.first + self.count
        numbers = jnp.arange(len(self.segments.values), dtype=ends.dtype)
        return jnp.searchsorted(ends, numbers, side="right")

    def _own_segments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the segments of known rows in order, and where each row's end in that list."""
        first, count = np.asarray(self.first), np.asarray(self.count)
        ends = np.cumsum(count)
        return np.arange(count.sum()) + np.repeat(first + count - ends, count), ends

    def fold_chunks(self, add: Callable[[Array, Chunk], Array], total: Array) -> Array:
        """Update `total = add(total, chunk)` for each chunk of these rows' segments, in XLA."""
        ends = jnp.cumsum(self.count, dtype=jnp.int32)

        def add_next(number: Array, total: Array) -> Array:
            serial = number * CHUNK + jnp.arange(CHUNK, dtype=jnp.int32)
            owners = jnp.searchsorted(ends, serial, side="right").clip(max=len(ends) - 1)
            index = (self.first + self.count - ends)[owners] + serial
            values = jnp.where((serial < ends[-1])[:, None], self.segments.values[index], 0)
            return add(total, Chunk(owners, values, self.segments.columns[index]))

        return lax.fori_loop(jnp.int32(0), (ends[-1] + CHUNK - 1) // CHUNK, add_next, total)


def _take_or_zero(vector: Array, indices: Array) -> Array:
    """Return `vector[indices]`, with 0 for an index past the end."""
    return jnp.asarray(vector).at[indices].get(mode="fill", fill_value=0)


def _index_type(width: int) -> np.dtype:
    """Return the type of integer that holds the index of any column."""
    index_type = jax.dtypes.canonicalize_dtype(np.int32 if width < 2**31 else np.int64)
    if width > np.iinfo(index_type).max:
        raise ValueError(
            f"X has {width} columns, which need 64-bit indices. Use an estimator such as "
            "jaxsvm.SVC, or turn on JAX's 64 bits with jax.enable_x64(True)."
        )
    return index_type


def _is_compact(X: Any) -> bool:
    """Return whether a table of all the columns costs less than a search for each non-zero."""
    return bool(X.shape[1] <= 16 * X.nnz)


def _vocabulary_of(X: Any, index_type: np.dtype) -> np.ndarray:
    """Return the columns that a CSR matrix uses, padded to a common length with its width."""
    used = np.flatnonzero(np.bincount(X.indices)) if _is_compact(X) else np.unique(X.indices)
    padding = np.full(bucket(len(used)) - len(used), X.shape[1])
    return np.concatenate([used, padding]).astype(index_type)


def _positions_in(vocabulary: Array, X: Any) -> Array:
    """Return each non-zero's position in the vocabulary, or else the vocabulary's length."""
    xp, absent = namespace(vocabulary), np.int32(len(vocabulary))
    if xp is np and _is_compact(X):
        table = np.full(X.shape[1] + 1, absent)
        table[vocabulary] = np.arange(absent)
        return table[X.indices]
    columns = X.indices.astype(vocabulary.dtype, copy=False)
    positions = xp.searchsorted(vocabulary, columns).astype(np.int32)
    return xp.where(vocabulary[positions.clip(max=absent - 1)] == columns, positions, absent)
