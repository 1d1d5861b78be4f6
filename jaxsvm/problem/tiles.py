"""Products with a kernel matrix that is computed tile by tile and never stored."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm import sizes
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import join_rows, split_rows, take


class Subset(NamedTuple):
    """The first `count` of `indices`: a set whose size is known only at run time."""

    indices: Array
    count: Array  # type: ignore[assignment]  # hides tuple.count, which nothing uses

    @staticmethod
    def where(mask: Array) -> "Subset":
        size = len(mask)
        position = jnp.arange(size, dtype=jnp.int32)
        members_first = lax.sort(jnp.where(mask, position, position + size), is_stable=False)
        return Subset(members_first % size, mask.sum(dtype=jnp.int32))

    @property
    def valid(self) -> Array:
        return jnp.arange(len(self.indices), dtype=jnp.int32) < self.count

    def keep(self, values: Array) -> Array:
        """`values`, which go with `indices`, with zeros past the count."""
        return jnp.where(self.valid.reshape(-1, *[1] * (values.ndim - 1)), values, 0)


def in_tiles(array: Array, tile_size: int) -> Array:
    """The array padded with zeros and cut, along its first axis, into a stack of tiles."""
    n_tiles = -(-len(array) // tile_size)
    tile_size = -(-len(array) // n_tiles)
    padding = [(0, n_tiles * tile_size - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(n_tiles, tile_size, *array.shape[1:])


def kernel_product(
    kernel: Kernel, X: Prepared, rows: Subset, Z: Prepared, columns: Subset, coef: Array
) -> Array:
    """Σⱼ coef[j] k(X[i], Z[columns[j]]) for each i in `rows`, and 0 for the other rows of X.

    The cost follows the subsets' counts, since tiles past them are skipped. The loops have fixed
    lengths so that reverse mode works, and it recomputes each tile rather than store it.
    """
    Z_tiles, Z_shared = split_rows(take(Z, in_tiles(columns.indices, sizes.TILE_COLUMNS)))
    column_tiles = (
        Z_tiles,
        in_tiles(columns.keep(coef), sizes.TILE_COLUMNS),
        in_tiles(columns.valid, sizes.TILE_COLUMNS)[:, 0],
    )
    row_tiles = in_tiles(rows.indices, sizes.TILE_ROWS)
    zeros = jnp.zeros((row_tiles.shape[1], *coef.shape[1:]), coef.dtype)

    def over_columns(indices: Array) -> Array:
        x = take(X, indices)

        @jax.checkpoint
        def add_tile(total: Array, tile: tuple[Prepared, Array, Array]) -> tuple[Array, None]:
            z, weights, needed = tile
            z = join_rows(z, Z_shared)
            return lax.cond(
                needed, lambda: total + kernel.apply(x, z, weights), lambda: total
            ), None

        return lax.scan(add_tile, zeros, column_tiles)[0]

    @jax.checkpoint
    def row_tile(tile: tuple[Array, Array]) -> Array:
        indices, needed = tile
        return lax.cond(needed, over_columns, lambda _: zeros, indices)

    sums = lax.map(row_tile, (row_tiles, in_tiles(rows.valid, sizes.TILE_ROWS)[:, 0]))
    sums = rows.keep(sums.reshape(-1, *coef.shape[1:])[: len(rows.indices)])
    return jnp.zeros_like(sums).at[rows.indices].set(sums, unique_indices=True)
