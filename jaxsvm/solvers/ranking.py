"""The largest scores, found quickly and to three or four digits, which is all that a choice needs.

A score becomes an integer that sorts as it does, with its index in place of its last bits. One
plain maximum then gives both, in a fifth of the time of `jnp.argmax`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.runtime.control import in_numpy, largest, pick, xp

# Candidates that enter the exact top-k, which is slow on long vectors.
SHORTLIST = 4096
_NONE = np.iinfo(np.int32).min


def _keys(scores: Array, eligible: Array, index: Array, mask: int) -> Array:
    bits = lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.int32)
    ordered = jnp.where(bits < 0, bits ^ ~_NONE, bits)
    return jnp.where(eligible, ordered & ~mask | index, _NONE)


def _mask(count: int) -> int:
    return (1 << (count - 1).bit_length()) - 1


def best(scores: Array, eligible: Array) -> tuple[Array, Array]:
    """The index of the largest eligible score, and whether there is one."""
    size, mask = len(scores), _mask(len(scores))
    key = _keys(scores, eligible, jnp.arange(size, dtype=jnp.int32), mask).max()
    return key & mask, key != _NONE


def several(scores: Array, eligible: Array, count: int) -> Array:
    """The index of the largest eligible score, and of nearly the next `count` − 1.

    The vector's length marks a place for which nothing was eligible.
    """
    size = len(scores)
    if in_numpy():
        candidates = xp.flatnonzero(eligible).astype(np.int32)
        if len(candidates) > count:
            return candidates[largest(scores[candidates], count)]
        return xp.append(candidates, xp.full(count - len(candidates), size, np.int32))
    width = min(size, max(SHORTLIST, 4 * count))
    depth = -(-size // width)
    scores, eligible = (
        jnp.pad(part, (0, depth * width - size)).reshape(depth, width)
        for part in (scores, eligible)
    )
    layers = jnp.arange(depth, dtype=jnp.int32)[:, None]
    shortlist = _keys(scores, eligible, layers, _mask(depth)).max(axis=0)
    columns = largest(shortlist, count)
    chosen = pick(shortlist, columns)
    return jnp.where(chosen != _NONE, (chosen & _mask(depth)) * width + columns, size)
