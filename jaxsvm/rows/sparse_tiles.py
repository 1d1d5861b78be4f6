"""Sums over the features of all pairs of sparse rows, in XLA.

One side, Z, is written into a dense table of columns × rows. Each non-zero of the other side, X,
then looks up its column there. If there are too many columns for one table, a table has slots only
for the columns of one chunk of segments.
"""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from jaxsvm.rows.sparse import MOST_SLOTS, SEGMENT_LENGTH, Chunk, SparseRows
from jaxsvm.runtime.arrays import Array, pick
from jaxsvm.runtime.scatter import add_at

Term = Callable[[Array, Array], Array]


def pair_sums(X: SparseRows, Z: SparseRows, term: Term) -> Array:
    """Return the matrix of Σₖ term(X[i, k], Z[j, k]), for a term that is 0 where X[i, k] is."""
    zeros = jnp.zeros((X.shape[0], Z.shape[0]), X.dtype)
    if X.is_narrow:
        return _narrow_sums(X, Z, term, zeros)

    def add_chunk(total: Array, chunk: Chunk) -> Array:
        # A term need not be 0 where Z is, so each value of X must meet all of Z at once.
        slot_of = _slots_for(X, chunk)
        table = Z.fold_chunks(functools.partial(_write, slot_of), _blank_table(Z))
        return _add_terms(term, slot_of, table, total, chunk)

    return X.fold_chunks(add_chunk, zeros)


def inner_products(X: SparseRows, Z: SparseRows) -> Array:
    """Return X Zᵀ. Products add up over Z's chunks too, so those get the tables: they are fewer."""
    if len(X.segments.vocabulary) <= MOST_SLOTS:
        return pair_sums(X, Z, operator.mul)

    def add_chunk_of_z(total: Array, chunk: Chunk) -> Array:
        slot_of = _slots_for(X, chunk)
        table = _write(slot_of, _blank_table(Z), chunk)
        return X.fold_chunks(functools.partial(_add_terms, operator.mul, slot_of, table), total)

    return Z.fold_chunks(add_chunk_of_z, jnp.zeros((X.shape[0], Z.shape[0]), X.dtype))


def _blank_table(Z: SparseRows) -> Array:
    """Return a table of slots × rows. Its last slot stays 0, for every column that has no other.

    Clearing a table is much of the work, so it has no more slots than there are columns.
    """
    n_slots = min(len(Z.segments.vocabulary), MOST_SLOTS)
    return jnp.zeros((n_slots + 1, Z.shape[0]), Z.dtype)


def _slots_for(X: SparseRows, chunk: Chunk) -> Array:
    """Return the slot of each of X's columns, in a table that has room for those of a chunk."""
    n_columns = len(X.segments.vocabulary)
    if n_columns <= MOST_SLOTS:
        return jnp.arange(n_columns + 1, dtype=jnp.int32)
    slots = jnp.arange(MOST_SLOTS, dtype=jnp.int32).reshape(chunk.columns.shape)
    slot_of = jnp.full(n_columns + 1, MOST_SLOTS, jnp.int32).at[chunk.columns].set(slots)
    return slot_of.at[n_columns].set(MOST_SLOTS)


def _write(slot_of: Array, table: Array, chunk: Chunk) -> Array:
    """Return the table with those values of a chunk written in that have a slot."""
    slots = slot_of[chunk.columns]
    values = jnp.where(slots < len(table) - 1, chunk.values, 0)
    return jnp.asarray(table).at[slots, chunk.owners[:, None]].add(values)


def _add_terms(term: Term, slot_of: Array, table: Array, total: Array, chunk: Chunk) -> Array:
    """Return the total with a chunk's terms against the table added to the rows that own them."""
    sums = _sum_terms(term, chunk.values, slot_of[chunk.columns], table)
    return add_at(total, chunk.owners, sums, is_sorted=True)


def _sum_terms(term: Term, values: Array, slots: Array, table: Array) -> Array:
    """Return Σₖ term(values[k], table[slots[k]]) for each segment and each row of Z."""
    terms = [term(values[:, k, None], pick(table, slots[:, k])) for k in range(SEGMENT_LENGTH)]
    return functools.reduce(operator.add, terms)


def _narrow_sums(X: SparseRows, Z: SparseRows, term: Term, zeros: Array) -> Array:
    """Compute `pair_sums` with one table, and a segment of every row of X at a time."""
    n_columns, owners = len(X.segments.vocabulary), jnp.arange(Z.shape[0])[:, None]

    def write(table: Array, values: Array, columns: Array) -> Array:
        known = jnp.where(columns < n_columns, values, 0)
        return jnp.asarray(table).at[columns, owners].add(known, wrap_negative_indices=False)

    def add(total: Array, values: Array, columns: Array) -> Array:
        return total + _sum_terms(term, values, columns, table)

    table = _fold_rows(Z, write, _blank_table(Z))
    return _fold_rows(X, add, zeros)


def _fold_rows(X: SparseRows, add: Callable[..., Array], total: Array) -> Array:
    """Update `total = add(total, values, columns)` with each row's first segment, second, etc."""

    def add_next(k: Array, total: Array) -> Array:
        exists = k < X.count
        index = jnp.where(exists, X.first + k, 0)
        values = jnp.where(exists[:, None], pick(X.segments.values, index), 0)
        # Without the barrier, XLA would look these up again for each entry of the total.
        return add(total, *lax.optimization_barrier((values, pick(X.segments.columns, index))))

    return lax.fori_loop(jnp.int32(0), X.count.max(), add_next, total)
