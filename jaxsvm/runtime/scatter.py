"""Sums into given places, which repeat exactly from one run to the next.

A GPU's own scatter adds in whatever order its threads arrive, and rounding follows the order.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsvm.runtime import backends


def add_at(
    total: ArrayLike, places: ArrayLike, values: ArrayLike, is_sorted: bool = False
) -> Array:
    """Add each of `values` to `total` at its place. Places past the end are ignored."""
    total, places, values = map(jnp.asarray, (total, places, values))
    if not backends.current().is_cpu:
        # Each place is left with one value that is not zero, so the order no longer matters.
        if not is_sorted:
            order = jnp.argsort(places, stable=True)
            places, values, is_sorted = places[order], values[order], True
        values = _sums_of_runs(places, values)
    return total.at[places].add(values, mode="drop", indices_are_sorted=is_sorted)


def _sums_of_runs(places: Array, values: Array) -> Array:
    """Give the last of each run of equal places the run's sum, and the others 0.

    This is a segmented prefix sum, in which each level doubles the span that an entry has summed.
    """
    position = jnp.arange(len(places), dtype=jnp.int32)

    def where(mask: Array, values: Array) -> Array:
        return jnp.where(mask.reshape(-1, *[1] * (values.ndim - 1)), values, 0)

    def double_reach(sums: Array, level: Array) -> tuple[Array, None]:
        reach = jnp.int32(1) << level
        in_run = (position >= reach) & (jnp.roll(places, reach) == places)
        return sums + where(in_run, jnp.roll(sums, reach, axis=0)), None

    levels = jnp.arange((len(places) - 1).bit_length(), dtype=jnp.int32)
    sums, _ = lax.scan(double_reach, values, levels)
    return where((position == len(places) - 1) | (jnp.roll(places, -1) != places), sums)
