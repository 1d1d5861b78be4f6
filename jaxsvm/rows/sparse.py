"""Wide sparse rows, in a form whose products XLA can run with fixed shapes.

Each row is cut into segments of equal length, so that work follows the number of non-zeros however
uneven the rows are. Columns are renumbered to those in use.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxsvm.runtime.arrays import Array, is_traced, namespace, pick, put
from jaxsvm.runtime.scatter import add_at
from jaxsvm.runtime.sizes import bucket

T = TypeVar("T")

SEGMENT_LENGTH = 16
# Segments handled at once: enough for a tile of short documents, few enough to stay in cache.
CHUNK = 1024
# The most columns that a chunk can use. A dense table of them has a slot for each.
MOST_SLOTS = CHUNK * SEGMENT_LENGTH
# With at most this many columns in use, one side of a product is made dense.
FEW_COLUMNS = 1024


class Segments(eqx.Module):
    """The non-zeros of a whole matrix, shared by every selection of its rows."""

    values: Array  # segments × SEGMENT_LENGTH, padded with zeros
    columns: Array  # positions in `vocabulary`; its length stands for any other column
    vocabulary: Array  # the original indices of the columns in use, ascending
    # Each value's original column, for new rows, which may use columns outside `vocabulary`.
    originals: Array | None = None


class SparseRows(eqx.Module):
    """Row i is the `count[i]` segments from `first[i]` on."""

    first: Array
    count: Array
    segments: Segments
    n_features: int = eqx.field(static=True)

    @staticmethod
    def from_scipy(X: Any, like: "SparseRows | None" = None) -> "SparseRows":
        """From a canonical CSR matrix. Only rows made `like` another can be multiplied with it."""
        index_type = _index_type(X.shape[1])
        if like is None:
            used = (
                np.flatnonzero(np.bincount(X.indices)) if _is_compact(X) else np.unique(X.indices)
            )
            unused = np.full(bucket(len(used)) - len(used), X.shape[1])
            vocabulary = np.concatenate([used, unused]).astype(index_type)
        else:
            vocabulary = like.segments.vocabulary
        # A model that was fitted under `jit` has a traced one.
        xp = jnp if is_traced(vocabulary) else np
        vocabulary = xp.asarray(vocabulary)
        if xp is np and _is_compact(X):
            table = np.zeros(X.shape[1] + 1, np.int32)
            table[vocabulary] = np.arange(len(vocabulary))
            position = table[X.indices]
        else:
            position = xp.searchsorted(vocabulary, X.indices).astype(np.int32)
        known = vocabulary[position.clip(max=len(vocabulary) - 1)] == X.indices

        lengths = np.diff(X.indptr)
        count = -(-lengths // SEGMENT_LENGTH)
        first = np.cumsum(count) - count
        places = np.arange(X.nnz) + np.repeat(first * SEGMENT_LENGTH - X.indptr[:-1], lengths)
        shape = (bucket(int(count.sum())), SEGMENT_LENGTH)
        values, others = np.zeros(shape, X.dtype), np.int32(len(vocabulary))
        values.ravel()[places] = X.data
        position = xp.where(known, position, others)
        columns = put(xp.full(values.size, others), places, position).reshape(shape)
        originals = None if like is None else np.zeros(shape, index_type)
        if originals is not None:
            originals.ravel()[places] = X.indices
        segments = Segments(values, columns, vocabulary, originals)
        return SparseRows(first.astype(np.int32), count.astype(np.int32), segments, X.shape[1])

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
        """Narrow rows sum into a whole tile once a segment, so theirs must stay in cache."""
        return 512 if self.is_narrow else SEGMENT_LENGTH

    def astype(self, dtype: DTypeLike) -> "SparseRows":
        if dtype == self.dtype:
            return self
        return self._with_values(self.segments.values.astype(dtype))

    def scale_columns(self, factors: Array) -> "SparseRows":
        segments = self.segments
        xp, originals = namespace(self, factors), segments.originals
        if originals is None:
            originals = xp.take(segments.vocabulary, segments.columns, mode="clip")
        return self._with_values(segments.values * xp.take(factors, originals, mode="clip"))

    def _with_values(self, values: Array) -> "SparseRows":
        return dataclasses.replace(self, segments=dataclasses.replace(self.segments, values=values))

    def _owners(self) -> Array:
        """Each segment's row, for a matrix that is whole and in its first order."""
        ends = self.first + self.count
        return jnp.searchsorted(ends, jnp.arange(len(self.segments.values)), side="right")

    def _own_segments(self) -> tuple[np.ndarray, np.ndarray]:
        """The segments of known rows in order, and where each row's segments end."""
        first, count = np.asarray(self.first), np.asarray(self.count)
        ends = np.cumsum(count)
        return np.arange(count.sum()) + np.repeat(first + count - ends, count), ends

    def squared_norms(self) -> Array:
        if namespace(self) is np:
            values = self.segments.values[self._own_segments()[0]]
            owners = np.repeat(np.arange(self.shape[0]), self.count)
            squares = np.einsum("ij,ij->i", values, values)
            return np.bincount(owners, squares, self.shape[0]).astype(self.dtype)

        def add(total: Array, owners: Array, values: Array, _: Array) -> Array:
            return add_at(total, owners, (values * values).sum(axis=1), is_sorted=True)

        return self._fold(add, jnp.zeros(len(self.first), self.dtype))

    def times(self, w: Array) -> Array:
        """X @ w of a whole matrix."""
        return self._times_in_use(
            jnp.asarray(w).at[self.segments.vocabulary].get(mode="fill", fill_value=0)
        )

    def _times_in_use(self, w: Array) -> Array:
        factors = jnp.asarray(w).at[self.segments.columns].get(mode="fill", fill_value=0)
        sums = (self.segments.values * factors).sum(axis=1)
        return add_at(jnp.zeros(len(self.first), self.dtype), self._owners(), sums, is_sorted=True)

    def squared(self) -> "SparseRows":
        return self._with_values(self.segments.values**2)

    def in_use(self) -> Any:
        """Known values as CSR, with a column for each of the vocabulary and a last for the rest."""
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
        """Known values with a vocabulary of their own, as CSR."""
        X, vocabulary = self.in_use(), np.asarray(self.segments.vocabulary)
        return type(X)((X.data, vocabulary[X.indices], X.indptr), self.shape)

    def combine_rows(self, coef: Array) -> Array:
        """coef @ X of a whole matrix."""
        zeros = jnp.zeros(self.n_features, self.dtype)
        return zeros.at[self.segments.vocabulary].add(self._combine_in_use(coef), mode="drop")

    def _combine_in_use(self, coef: Array) -> Array:
        segments = self.segments
        weighted = (
            segments.values
            * jnp.asarray(coef).at[self._owners()].get(mode="fill", fill_value=0)[:, None]
        )
        zeros = jnp.zeros(len(segments.vocabulary), self.dtype)
        return add_at(zeros, segments.columns.ravel(), weighted.ravel())

    def inner_times(self, other: "SparseRows", coef: Array) -> Array:
        """X Zᵀ coef of whole matrices, through the normal Zᵀ coef."""
        return self._times_in_use(other._combine_in_use(coef))

    def sums(self, other: "SparseRows", term: Callable[[Array, Array], Array]) -> Array:
        """Σₖ term(X[i, k], Z[j, k]), for a term that is 0 where X[i, k] is."""
        if self.is_narrow:
            return self._narrow_sums(other, term)

        def add_chunk(total: Array, owners: Array, values: Array, columns: Array) -> Array:
            # A term need not be 0 where Z is, so each value of X must meet all of Z at once.
            slot_of = self._slots_for(columns)
            table = other._fold(functools.partial(_write, slot_of), other._blank_table())
            return _add_terms(term, slot_of, table, total, owners, values, columns)

        return self._fold(add_chunk, jnp.zeros((self.shape[0], other.shape[0]), self.dtype))

    def inner(self, other: "SparseRows") -> Array:
        """X Zᵀ. Products add up over Z's chunks, so those get the tables: they are fewer."""
        if len(self.segments.vocabulary) <= MOST_SLOTS:
            return self.sums(other, operator.mul)

        def add_chunk_of_other(total: Array, owners: Array, values: Array, columns: Array) -> Array:
            slot_of = self._slots_for(columns)
            table = _write(slot_of, other._blank_table(), owners, values, columns)
            return self._fold(functools.partial(_add_terms, operator.mul, slot_of, table), total)

        zeros = jnp.zeros((self.shape[0], other.shape[0]), self.dtype)
        return other._fold(add_chunk_of_other, zeros)

    def _blank_table(self) -> Array:
        """Slots × rows. Its last slot stays 0, for every column that has no other.

        Clearing it is much of the work, so it has no more slots than there are columns.
        """
        n_slots = min(len(self.segments.vocabulary), MOST_SLOTS)
        return jnp.zeros((n_slots + 1, self.shape[0]), self.dtype)

    def _slots_for(self, columns: Array) -> Array:
        """Each column's slot in a table that has room for a chunk's `columns`."""
        n_columns = len(self.segments.vocabulary)
        if n_columns <= MOST_SLOTS:
            return jnp.arange(n_columns + 1, dtype=jnp.int32)
        slots = jnp.arange(MOST_SLOTS, dtype=jnp.int32).reshape(columns.shape)
        slot_of = jnp.full(n_columns + 1, MOST_SLOTS, jnp.int32).at[columns].set(slots)
        return slot_of.at[n_columns].set(MOST_SLOTS)

    def _narrow_sums(self, other: "SparseRows", term: Callable[[Array, Array], Array]) -> Array:
        n_columns, owners = len(self.segments.vocabulary), jnp.arange(other.shape[0])[:, None]

        def add_to_table(table: Array, values: Array, columns: Array) -> Array:
            known = jnp.where(columns < n_columns, values, 0)
            return jnp.asarray(table).at[columns, owners].add(known, wrap_negative_indices=False)

        table = other._fold_rows(add_to_table, jnp.zeros((n_columns + 1, len(owners)), self.dtype))
        return self._fold_rows(
            lambda total, values, columns: total + _sum_terms(term, values, columns, table),
            jnp.zeros((self.shape[0], other.shape[0]), self.dtype),
        )

    def _fold_rows(self, add: Callable[[Array, Array, Array], Array], initial: Array) -> Array:
        """Fold `add(total, values, columns)` over every row's first segment, second, and so on."""

        def add_next(k: Array, total: Array) -> Array:
            exists = k < self.count
            index = jnp.where(exists, self.first + k, 0)
            values = jnp.where(exists[:, None], pick(self.segments.values, index), 0)
            # Otherwise XLA would look these up again for each entry of the total.
            segment = lax.optimization_barrier((values, pick(self.segments.columns, index)))
            return add(total, *segment)

        return lax.fori_loop(jnp.int32(0), self.count.max(), add_next, initial)

    def _fold(self, add: Callable[[T, Array, Array, Array], T], initial: T) -> T:
        """Fold `add(total, owning rows, values, columns)` over these rows' segments, in chunks."""
        ends = jnp.cumsum(self.count, dtype=jnp.int32)

        def add_next(chunk: Array, total: T) -> T:
            serial = chunk * CHUNK + jnp.arange(CHUNK, dtype=jnp.int32)
            owners = jnp.searchsorted(ends, serial, side="right").clip(max=len(ends) - 1)
            index = (self.first + self.count - ends)[owners] + serial
            exists = (serial < ends[-1])[:, None]
            values = jnp.where(exists, self.segments.values[index], 0)
            return add(total, owners, values, self.segments.columns[index])

        return lax.fori_loop(jnp.int32(0), -(-ends[-1] // CHUNK), add_next, initial)


def _index_type(width: int) -> np.dtype:
    """The integers that hold the index of any column."""
    index_type = jax.dtypes.canonicalize_dtype(np.int32 if width < 2**31 else np.int64)
    if width > np.iinfo(index_type).max:
        raise ValueError(
            f"X has {width} columns, which need 64-bit indices. Use an estimator such as "
            "jaxsvm.SVC, or turn on JAX's 64 bits with jax.enable_x64(True)."
        )
    return index_type


def _is_compact(X: Any) -> bool:
    """Whether a table of all the columns costs less than a search for each non-zero."""
    return bool(X.shape[1] <= 16 * X.nnz)


def _write(slot_of: Array, table: Array, owners: Array, values: Array, columns: Array) -> Array:
    """The table with those values of a chunk that have a slot."""
    slots = slot_of[columns]
    return (
        jnp.asarray(table)
        .at[slots, owners[:, None]]
        .add(jnp.where(slots < len(table) - 1, values, 0))
    )


def _add_terms(
    term: Callable[[Array, Array], Array],
    slot_of: Array,
    table: Array,
    total: Array,
    owners: Array,
    values: Array,
    columns: Array,
) -> Array:
    """The total with a chunk's terms against the table."""
    return add_at(total, owners, _sum_terms(term, values, slot_of[columns], table), is_sorted=True)


def _sum_terms(
    term: Callable[[Array, Array], Array], values: Array, places: Array, table: Array
) -> Array:
    """For each segment and each column of the table, Σₖ term(values[k], table[places[k]])."""
    terms = [term(values[:, k, None], pick(table, places[:, k])) for k in range(SEGMENT_LENGTH)]
    return functools.reduce(operator.add, terms)
