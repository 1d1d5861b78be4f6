"""The choice of variables for a working set or a block, in arrays of a fixed size.

XLA needs to know every shape in advance. So a list of indices is padded with the length of the
vector, which `QP.block` and `put` both take to mean an empty place.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.native.argmax import NO_KEY, index_mask, keys
from jaxsvm.runtime.arrays import Array, pick, put

# The number of candidates that enter XLA's exact top-k, which is slow on long vectors.
SHORTLIST = 4096


def every(eligible: Array, count: int) -> Array:
    """Return the indices of the first `count` eligible variables."""
    if isinstance(eligible, np.ndarray):
        first = np.flatnonzero(eligible)[:count]
        return np.append(first, np.full(count - len(first), len(eligible))).astype(np.int32)
    return jnp.flatnonzero(eligible, size=count, fill_value=len(eligible)).astype(jnp.int32)


def several(scores: Array, eligible: Array, count: int) -> Array:
    """Return the indices of `count` eligible variables with large scores, the largest first.

    NumPy finds exactly the largest. XLA folds the vector into a table and takes the best of each
    column, so it finds the very largest, but may miss a few of the others.
    """
    if isinstance(scores, np.ndarray):
        candidates = np.flatnonzero(eligible).astype(np.int32)
        if len(candidates) <= count:
            return every(eligible, count)
        best = candidates[np.argpartition(scores[candidates], -count)[-count:]]
        return best[np.argsort(-scores[best], kind="stable")]

    size = len(scores)
    width = min(size, max(SHORTLIST, 4 * count))
    depth = -(-size // width)

    def as_table(vector: Array) -> Array:
        return jnp.pad(vector, (0, depth * width - size)).reshape(depth, width)

    layers, mask = jnp.arange(depth, dtype=jnp.int32)[:, None], index_mask(depth)
    shortlist = keys(as_table(scores), as_table(eligible), layers, mask).max(axis=0)
    columns = lax.top_k(shortlist.astype(jnp.float32), count)[1]  # which is quick only on floats
    chosen = pick(shortlist, columns)
    return jnp.where(chosen != NO_KEY, (chosen & mask) * width + columns, size)


def top(scores: Array, count: Array, capacity: int) -> Array:
    """Return the mask of the `count` largest scores, for a count of at most `capacity`.

    In NumPy the scores may be those of a batch, with a count for each problem.
    """
    if not isinstance(scores, np.ndarray):
        indices = lax.top_k(scores.astype(jnp.float32), capacity)[1]
        is_taken = jnp.arange(capacity, dtype=jnp.int32) < count
        return put(jnp.zeros(len(scores), bool), indices, is_taken)
    # Ties make a selection slow, so each score becomes an integer that sorts as it does, with a
    # hash of its index in the low bits. Equal scores are then taken from all over the vector.
    bits = scores.T.astype(np.float32).view(np.int32)
    ranks = (bits ^ (bits >> 31 & ~NO_KEY)).astype(np.int64) << 32
    ranks |= np.arange(len(scores)) * 2_654_435_761 % 2**32
    leading = np.sort(np.partition(ranks, -capacity)[..., -capacity:])
    least = np.take_along_axis(leading, -np.clip(count, 1, capacity)[..., None], -1)
    return (ranks >= least).T & (count > 0)
