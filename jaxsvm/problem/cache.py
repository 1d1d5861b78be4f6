"""Columns of the Gram matrix, kept once they have been computed.

Where a kernel value is costly, as for images or text, a solve then computes little more than the
support vectors' columns, once. The oldest column makes way when the cache is full.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm import backends, sizes
from jaxsvm.control import compiled
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.gram import Gram, KernelGram, combine_stored
from jaxsvm.problem.tiles import Subset
from jaxsvm.rows.matrix import take

# Columns and rows of a piece that is computed at once.
CHUNK, STRIP = 32, 512


class Columns(NamedTuple):
    values: Array  # slots × rows
    owner: Array  # the row whose column each slot holds
    slot_of: Array  # where each row's column was put last
    next: Array
    extent: Array  # the rows from here on are padding, and are not computed

    def holds(self, indices: Array) -> Array:
        return self.owner[self.slot_of[indices]] == indices

    def tile(self, indices: Array) -> Array:
        """K[indices][:, indices], right on those that are held."""
        return self.values[self.slot_of[indices][:, None], indices[None, :]]

    def combine(self, columns: Subset, coef: Array) -> Array:
        """K[:, columns] @ coef, for columns that are held."""
        return combine_stored(
            self.values, columns._replace(indices=self.slot_of[columns.indices]), coef
        )

    def fetch(self, gram: Gram, indices: Array, valid: Array, spare: Array) -> "Columns":
        """The cache with the valid `indices` in it. `spare` rows fill up the last chunk."""
        assert isinstance(gram, KernelGram), "no other is cached"
        reach = len(indices) + CHUNK
        first = jnp.where(self.next + reach > len(self.owner), 0, self.next)
        ahead = self.slot_of[indices] - first
        # A column that this very call might overwrite counts as missing.
        missing = Subset.where(valid & (~self.holds(indices) | ((ahead >= 0) & (ahead < reach))))
        wanted = jnp.pad(indices[missing.indices], (0, CHUNK))
        wanted = lax.dynamic_update_slice_in_dim(wanted, spare, missing.count, axis=0)
        n_rows, n_chunks = len(self.slot_of), -(-missing.count // CHUNK)
        strip = min(STRIP, n_rows)

        def add_chunk(k: Array, cache: Columns) -> Columns:
            chunk, slot = lax.dynamic_slice_in_dim(wanted, k * CHUNK, CHUNK), first + k * CHUNK
            z = take(gram.rows, chunk)

            def add_strip(s: Array, values: Array) -> Array:
                start = jnp.minimum(s * strip, n_rows - strip)
                x = take(gram.rows, start + jnp.arange(strip, dtype=jnp.int32))
                return lax.dynamic_update_slice(values, gram.kernel.between(x, z).T, (slot, start))

            values = lax.fori_loop(jnp.int32(0), -(-self.extent // strip), add_strip, cache.values)
            owner = lax.dynamic_update_slice_in_dim(cache.owner, chunk, slot, axis=0)
            return cache._replace(values=values, owner=owner)

        cache = lax.fori_loop(jnp.int32(0), n_chunks, add_chunk, self)
        slots, end = first + jnp.arange(reach, dtype=jnp.int32), first + n_chunks * CHUNK
        placed = jnp.where(slots < end, wanted, n_rows)
        slot_of = self.slot_of.at[placed].set(slots, mode="drop")
        return cache._replace(slot_of=slot_of, next=end)


def slots_for(gram: Gram, megabytes: float) -> int:
    """How many columns to keep; none where they are cheap, or too few would fit."""
    n_rows = len(gram.diagonal)
    # XLA fills a new array, so slots cost time even if they stay empty.
    slots = max(n_rows // sizes.ROWS_PER_SLOT, sizes.FEWEST_SLOTS)
    pays = (
        backends.current().frugal
        and isinstance(gram, KernelGram)
        and gram.mesh is None
        and gram.features() is None
        and gram.numbers_per_row >= sizes.CACHED_FEATURES
        and slots <= n_rows
        and slots * n_rows * gram.diagonal.dtype.itemsize <= megabytes * 2**20
    )
    return slots if pays else 0


class Cache:
    """What a solve keeps between rounds. Each SMO sweep consumes and replaces `columns`."""

    def __init__(self, gram: Gram, constraints: Constraints, slots: int) -> None:
        self.gram, self.constraints, self.slots = gram, constraints, slots
        self.rough = gram.single_precision()
        self.columns: Columns | None = None

    def select(self, rough: bool) -> Gram:
        """The Gram matrix in float32 or as it is, with `columns` in the same precision."""
        gram = self.rough if rough and self.rough is not None else self.gram
        dtype = gram.diagonal.dtype
        if self.slots and (self.columns is None or self.columns.values.dtype != dtype):
            self.columns = None  # let go of the old before making the new
            self.columns = _empty(gram.diagonal, self.constraints, self.slots)
        return gram


@compiled("slots")
def _empty(diagonal: Array, constraints: Constraints, slots: int) -> Columns:
    row = jnp.arange(len(constraints.lower), dtype=jnp.int32) % len(diagonal)
    return Columns(
        values=jnp.zeros((slots, len(diagonal)), diagonal.dtype),
        owner=jnp.full(slots, -1, jnp.int32),
        slot_of=jnp.zeros(len(diagonal), jnp.int32),
        next=jnp.int32(0),
        extent=jnp.where(constraints.movable, row, 0).max() + 1,
    )
