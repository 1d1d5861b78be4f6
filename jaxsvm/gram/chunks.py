"""Large kernel products of known rows, in which XLA fuses each tile's values with their sums.

The rows go in chunks of one shape, so a kernel, width and precision is compiled once.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.gram.prepared import gather
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import has_many_sparse_columns, map_rows, shareable, width_of
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import n_threads, side_by_side

# The most rows of a chunk, and numbers in it. Only the part that is used costs time or memory.
CHUNK_ROWS, CHUNK_NUMBERS = 16_384, 2**22
# A chunk's tiles fit a core's L2 cache, and are too small for XLA to share among its own threads.
# Wide and sparse rows do work for each tile's columns, which more rows repay.
TILE, WIDE_TILE, SPARSE_TILE = (256, 128), (512, 128), (2048, 128)


def products(
    kernel: Kernel,
    X: Prepared,
    rows: np.ndarray,
    Z: Prepared,
    columns: np.ndarray,
    coefs: np.ndarray,
    check_time: Callable[[], None],
) -> np.ndarray:
    """K[rows, columns] times each of one or two `coefs`, which have an entry for each column."""
    tile_rows, tile_columns = _tile_shape(X)
    most_rows = min(CHUNK_ROWS, CHUNK_NUMBERS // width_of(X))
    capacity = tile_rows * max(most_rows // tile_rows, 1)

    def chunk_of(rows: Prepared, indices: Array, tile: int) -> tuple[Prepared, np.int32]:
        n_tiles = -(-len(indices) // tile)
        return gather(rows, indices, capacity, n_tiles * tile), np.int32(n_tiles)

    column_chunks = []
    for start in range(0, len(columns), capacity):
        some = slice(start, start + capacity)
        # XLA multiplies a tile by two vectors sooner than by one.
        pair = shareable((2, capacity), coefs.dtype, np.zeros)
        pair[: len(coefs), : len(columns[some])] = coefs[:, some]
        column_chunks.append((*chunk_of(Z, columns[some], tile_columns), pair))

    def of_rows(indices: np.ndarray) -> np.ndarray:
        x = chunk_of(X, indices, tile_rows)

        def of_columns(z: tuple[Prepared, np.int32, np.ndarray]) -> np.ndarray:
            check_time()
            return np.asarray(_chunk_product(kernel, *x, *z))[: len(coefs), : len(indices)]

        return functools.reduce(np.add, map(of_columns, column_chunks))

    # Each thread takes as many chunks, of whole tiles.
    n_chunks = n_threads() * -(-len(rows) // (capacity * n_threads()))
    step = tile_rows * -(-len(rows) // (n_chunks * tile_rows))
    parts = side_by_side(of_rows, [rows[at : at + step] for at in range(0, len(rows), step)])
    return np.concatenate(parts, axis=1)


def _tile_shape(rows: Prepared) -> tuple[int, int]:
    if has_many_sparse_columns(rows):
        return SPARSE_TILE
    return TILE if width_of(rows) < sizes.WIDE_ROW else WIDE_TILE


@compiled(is_tile=True)
def _chunk_product(
    kernel: Kernel, X: Prepared, row_tiles: Array, Z: Prepared, column_tiles: Array, pair: Array
) -> Array:
    tile_rows, tile_columns = _tile_shape(X)

    def tile_of(rows: Prepared, k: Array, size: int) -> Prepared:
        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, k * size, size, allow_negative_indices=False)

        return map_rows(cut, rows)

    def add_row_tile(r: Array, sums: Array) -> Array:
        x = tile_of(X, r, tile_rows)

        def add_column_tile(c: Array, total: Array) -> Array:
            own = lax.dynamic_slice_in_dim(
                pair, c * tile_columns, tile_columns, 1, allow_negative_indices=False
            )
            return total + kernel.apply_each(x, tile_of(Z, c, tile_columns), own)

        zeros = jnp.zeros((2, tile_rows), pair.dtype)
        total = lax.fori_loop(jnp.int32(0), column_tiles, add_column_tile, zeros)
        at = r * tile_rows
        return lax.dynamic_update_slice_in_dim(sums, total, at, 1, allow_negative_indices=False)

    return lax.fori_loop(jnp.int32(0), row_tiles, add_row_tile, jnp.zeros_like(pair))
