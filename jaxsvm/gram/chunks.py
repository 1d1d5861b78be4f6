"""Large kernel products of known rows, in which XLA fuses each tile's values with their sums.

The host cuts both sides of the matrix into chunks of one shape, and XLA loops over the tiles that
a pair of chunks fills. So each kernel, number of features and precision is compiled only once.
"""

import math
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
from jaxsvm.runtime.threads import n_threads, parallel_map

# The most numbers in a chunk, which keep a call short enough for Ctrl-C to be heard. Only the part
# that is filled costs time or memory.
CHUNK_NUMBERS = 2**22
# Rows × columns of a tile, which fits a core's L2 cache. Sparse rows do some work for each tile's
# columns, which more rows repay.
TILE, SPARSE_TILE = (256, 128), (2048, 128)


def products(
    kernel: Kernel,
    X: Prepared,
    rows: np.ndarray,
    Z: Prepared,
    columns: np.ndarray,
    coefs: np.ndarray,
    check_time: Callable[[], None],
) -> np.ndarray:
    """Return K(X[rows], Z[columns]) times each of one or two rows of `coefs`."""
    height, width = _tile_shape(X)
    most_tiles = max(min(sizes.CALL_ROWS, CHUNK_NUMBERS // width_of(X)) // height, 1)
    capacity = height * most_tiles

    def chunk_of(side: Prepared, indices: Array, tile_size: int) -> tuple[Prepared, np.int32]:
        n_tiles = math.ceil(len(indices) / tile_size)
        return gather(side, indices, capacity, n_tiles * tile_size), np.int32(n_tiles)

    column_chunks = []
    for start in range(0, len(columns), capacity):
        some = slice(start, start + capacity)
        # There are always two vectors, since XLA multiplies a tile by two sooner than by one.
        pair = shareable((2, capacity), coefs.dtype, np.zeros)
        pair[: len(coefs), : len(columns[some])] = coefs[:, some]
        column_chunks.append((*chunk_of(Z, columns[some], width), pair))

    def of_rows(indices: np.ndarray) -> np.ndarray:
        x, sums = chunk_of(X, indices, height), np.zeros((len(coefs), len(indices)), coefs.dtype)
        for z in column_chunks:
            check_time()
            sums += np.asarray(_chunk_product(kernel, *x, *z))[: len(coefs), : len(indices)]
        return sums

    step = height * sizes.even_size(math.ceil(len(rows) / height), most_tiles, n_threads())
    parts = parallel_map(of_rows, [rows[at : at + step] for at in range(0, len(rows), step)])
    return np.concatenate(parts, axis=1)


def _tile_shape(rows: Prepared) -> tuple[int, int]:
    return SPARSE_TILE if has_many_sparse_columns(rows) else TILE


def _slice(array: Array, number: Array, size: int, axis: int = 0) -> Array:
    """Return the part with this `number`, of an array that is cut into parts of `size`."""
    return lax.dynamic_slice_in_dim(array, number * size, size, axis, allow_negative_indices=False)


@compiled(is_tile=True)
def _chunk_product(
    kernel: Kernel, X: Prepared, row_tiles: Array, Z: Prepared, column_tiles: Array, pair: Array
) -> Array:
    """Return K(X, Z) times each row of `pair`, over the first so many tiles of each chunk."""
    height, width = _tile_shape(X)

    def add_band(r: Array, sums: Array) -> Array:
        x = map_rows(lambda array: _slice(array, r, height), X)

        def add_tile(c: Array, total: Array) -> Array:
            z = map_rows(lambda array: _slice(array, c, width), Z)
            return total + kernel.apply_each(x, z, _slice(pair, c, width, axis=1))

        band = lax.fori_loop(
            jnp.int32(0), column_tiles, add_tile, jnp.zeros((2, height), pair.dtype)
        )
        top = r * height
        return lax.dynamic_update_slice_in_dim(sums, band, top, 1, allow_negative_indices=False)

    return lax.fori_loop(jnp.int32(0), row_tiles, add_band, jnp.zeros_like(pair))
