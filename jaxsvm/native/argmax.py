"""A quick argmax that compares three or four digits, which is all that SMO's choice needs.

A score becomes an integer that sorts as it does, with its index in place of its last bits. One
plain maximum then gives both, in a fifth of the time of `jnp.argmax`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# The key of a score that is not eligible, which is lower than any other.
NO_KEY = np.iinfo(np.int32).min


def sortable(scores: Array) -> Array:
    """Return integers that sort as the scores do in float32.

    The bits of positive floats already do. Those of negative ones sort in reverse, so are flipped.
    """
    bits = lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.int32)
    return bits ^ (bits >> 31 & ~NO_KEY)


def keys(scores: Array, eligible: Array, index: Array, mask: int) -> Array:
    """Return each eligible score as a `sortable` integer, with its index in the bits of `mask`."""
    return jnp.where(eligible, sortable(scores) & ~mask | index, NO_KEY)


def index_mask(count: int) -> int:
    """Return the mask of the low bits that can hold any of `count` indices."""
    return (1 << (count - 1).bit_length()) - 1


def best(scores: Array, eligible: Array) -> tuple[Array, Array]:
    """Return the index of the largest eligible score, and whether there is one."""
    size, mask = len(scores), index_mask(len(scores))
    key = keys(scores, eligible, jnp.arange(size, dtype=jnp.int32), mask).max()
    return key & mask, key != NO_KEY
