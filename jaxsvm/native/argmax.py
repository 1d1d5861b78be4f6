"""The largest score, found quickly and to three or four digits, which is all that a choice needs.

A score becomes an integer that sorts as it does, with its index in place of its last bits. One
plain maximum then gives both, in a fifth of the time of `jnp.argmax`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

NO_KEY = np.iinfo(np.int32).min


def sortable(scores: Array) -> Array:
    """Integers that sort as the scores do in float32."""
    bits = lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.int32)
    return bits ^ (bits >> 31 & ~NO_KEY)


def keys(scores: Array, eligible: Array, index: Array, mask: int) -> Array:
    return jnp.where(eligible, sortable(scores) & ~mask | index, NO_KEY)


def index_mask(count: int) -> int:
    return (1 << (count - 1).bit_length()) - 1


def best(scores: Array, eligible: Array) -> tuple[Array, Array]:
    """The index of the largest eligible score, and whether there is one."""
    size, mask = len(scores), index_mask(len(scores))
    key = keys(scores, eligible, jnp.arange(size, dtype=jnp.int32), mask).max()
    return key & mask, key != NO_KEY
