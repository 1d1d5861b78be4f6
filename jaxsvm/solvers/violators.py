"""The largest few scores, to the precision of `native.argmax`."""

import jax.numpy as jnp
import numpy as np

from jaxsvm.native.argmax import NO_KEY, index_mask, keys
from jaxsvm.runtime.arrays import Array, largest, pick

# Candidates that enter the exact top-k, which is slow on long vectors.
SHORTLIST = 4096


def several(scores: Array, eligible: Array, count: int) -> Array:
    """The index of the largest eligible score, and of nearly the next `count` − 1.

    The vector's length marks a place for which nothing was eligible.
    """
    size = len(scores)
    if isinstance(scores, np.ndarray):
        candidates = np.flatnonzero(eligible).astype(np.int32)
        if len(candidates) > count:
            return candidates[largest(scores[candidates], count)]
        return np.append(candidates, np.full(count - len(candidates), size, np.int32))
    width = min(size, max(SHORTLIST, 4 * count))
    depth = -(-size // width)
    scores, eligible = (
        jnp.pad(part, (0, depth * width - size)).reshape(depth, width)
        for part in (scores, eligible)
    )
    layers = jnp.arange(depth, dtype=jnp.int32)[:, None]
    shortlist = keys(scores, eligible, layers, index_mask(depth)).max(axis=0)
    columns = largest(shortlist, count)
    chosen = pick(shortlist, columns)
    return jnp.where(chosen != NO_KEY, (chosen & index_mask(depth)) * width + columns, size)


def every(eligible: Array, count: int) -> Array:
    """The first `count` that are eligible, of which `several` could miss a few."""
    if isinstance(eligible, np.ndarray):
        first = np.flatnonzero(eligible)[:count]
        return np.append(first, np.full(count - len(first), len(eligible))).astype(np.int32)
    return jnp.flatnonzero(eligible, size=count, fill_value=len(eligible)).astype(jnp.int32)
