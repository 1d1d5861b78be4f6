"""Large kernel products of an eager call on a CPU, as a Python loop over chunks of one shape.

NumPy gathers the rows and a few threads take the chunks. So each kernel, width and precision is
compiled once, for every fit and prediction whatever their sizes. Call these from `bookkeeping`.
"""

import contextlib
import functools
import math
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.standard import Linear
from jaxsvm.rows.matrix import Matrix, has_many_sparse_columns, map_rows, shareable, take, width_of
from jaxsvm.rows.points import map_guards, may_cancel
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import sizes
from jaxsvm.runtime.control import compiled, in_numpy
from jaxsvm.runtime.threads import n_threads, side_by_side

# The most rows of a chunk, and numbers in it. Only the part that is used costs time or memory.
CHUNK_ROWS, CHUNK_NUMBERS = 16_384, 2**22
# Rows and columns of the kernel values that are computed at once, in a core's L2 cache. Where they
# cost more, a smaller tile wastes less on padding. Wide sparse rows make a table for each tile.
TILE, COSTLY_TILE, WIDE_SPARSE_TILE = (1024, 256), (512, 128), (2048, 128)
# Rows that are prepared in one call, and the side of a square of a whole matrix.
PREPARED_ROWS, SQUARE = 1024, 512
# The heights of a rectangle's tiles. Each is compiled, and each call reads all its columns.
HEIGHTS = (32, 64, 96, 128, 160, 192, 256)
# Their possible widths. A call's fixed cost is that of reading so many numbers of its columns.
WIDTHS, CALL_COST = range(128, 1537, 32), 30_000


class PreparedRows(NamedTuple):
    kernel: Kernel  # in the rows' precision
    rows: Prepared
    diagonal: Array


class OutOfTimeError(Exception):
    """A product was given up."""


_thread = threading.local()


@contextlib.contextmanager
def until(deadline: float) -> Iterator[None]:
    """Make this thread's products give up at this time of `time.monotonic`."""
    _thread.deadline = deadline
    try:
        yield
    finally:
        del _thread.deadline


def check_time() -> None:
    """For other long work in NumPy that `until` should end."""
    if in_numpy() and time.monotonic() > getattr(_thread, "deadline", math.inf):
        raise OutOfTimeError


def prepare(
    kernel: Kernel, centre: Array, *matrices: Matrix, in_pieces: bool = True
) -> list[PreparedRows]:
    """One or two sets of rows. They keep a guard against cancellation only if they need it."""
    method = _prepare_in_pieces if in_pieces else prepare_whole
    lean = [method(kernel, X, centre, keeps_given=False) for X in matrices]
    if may_cancel(lean[0].rows, lean[-1].rows):
        return [method(kernel, X, centre, keeps_given=True) for X in matrices]
    return [part._replace(rows=map_guards(lambda _: None, part.rows)) for part in lean]


def _prepare_in_pieces(kernel: Kernel, X: Matrix, centre: Array, keeps_given: bool) -> PreparedRows:
    if isinstance(X, SparseRows):
        return prepare_whole(kernel, X, centre, keeps_given=keeps_given)
    whole: Any = None
    for start in range(0, len(X), PREPARED_ROWS):
        part: Any = X[start : start + PREPARED_ROWS]
        if len(part) < PREPARED_ROWS:
            part = np.resize(part, (PREPARED_ROWS, X.shape[1]))
        rounded, *piece = prepare_whole(kernel, part, centre, keeps_given=keeps_given)
        whole = whole or jax.tree.map(lambda a: shareable((len(X), *a.shape[1:]), a.dtype), piece)
        for into, values in zip(*map(jax.tree.leaves, (whole, piece)), strict=True):
            into[start : start + PREPARED_ROWS] = values[: len(X) - start]
    return PreparedRows(rounded, *whole)


@compiled("keeps_given")
def prepare_whole(kernel: Kernel, X: Matrix, centre: Array, keeps_given: bool) -> PreparedRows:
    kernel = kernel.astype(X.dtype)
    rows = kernel.prepare(X, centre)
    kept = rows if keeps_given else map_guards(lambda guard: guard._replace(given=None), rows)
    return PreparedRows(kernel, kept, kernel.diagonal(rows))


def product(kernel: Kernel, X: Prepared, rows: Any, Z: Prepared, columns: Any, coef: Any) -> Any:
    """Σⱼ coef[j] k(X[i], Z[columns[j]]) for each i of the indices `rows`."""
    if not len(rows) or not len(columns):
        return np.zeros(len(rows), coef.dtype)
    if type(kernel) is Linear and isinstance(X.values, SparseRows):  # through the normal
        return take(X.values, rows).in_use() @ (coef @ take(Z.values, columns).in_use())
    tile_rows, tile_columns = _tile_shape(X)
    capacity = tile_rows * max(min(CHUNK_ROWS, CHUNK_NUMBERS // width_of(X)) // tile_rows, 1)
    column_chunks: list[tuple[Prepared, Any, Any]] = []
    for start in range(0, len(columns), capacity):
        part, weights = slice(start, start + capacity), shareable((capacity,), coef.dtype)
        count = len(columns[part])
        weights[:count], weights[count : count + tile_columns] = coef[part], 0
        column_chunks.append((*_gather(Z, columns[part], capacity, tile_columns), weights))

    deadline = getattr(_thread, "deadline", math.inf)

    def in_time(x: Any, z: Any) -> np.ndarray:
        if time.monotonic() > deadline:
            raise OutOfTimeError
        return np.asarray(_chunk_product(kernel, *x, *z))

    def of_chunk(indices: np.ndarray) -> np.ndarray:
        x = _gather(X, indices, capacity, tile_rows)
        return functools.reduce(np.add, (in_time(x, z)[: len(indices)] for z in column_chunks))

    # Whole tiles, in as many chunks for each thread.
    n_chunks = n_threads() * -(-len(rows) // (capacity * n_threads()))
    step = tile_rows * -(-len(rows) // (n_chunks * tile_rows))
    chunks = [rows[start : start + step] for start in range(0, len(rows), step)]
    return np.concatenate(side_by_side(of_chunk, chunks))


def matrix(kernel: Kernel, X: Prepared, rows: Any, out: np.ndarray) -> None:
    """Write the Gram matrix of the indices `rows` into a corner of `out`, using its symmetry."""

    def fill(corner: tuple[int, int]) -> None:
        across, down = (slice(start, min(start + SQUARE, len(rows))) for start in corner)
        x, z = (_gather(X, rows[side], SQUARE, SQUARE)[0] for side in (across, down))
        square = np.asarray(between(kernel, x, z))[: len(rows[across]), : len(rows[down])]
        out[across, down] = square
        if across != down:
            out[down, across] = square.T

    side_by_side(fill, list(combinations_with_replacement(range(0, len(rows), SQUARE), 2)))


def width_for(Z: Prepared, counts: list[int]) -> int:
    """The one width of tile that covers these numbers of columns at the least cost."""
    call = CALL_COST / (width_of(Z) + HEIGHTS[1])
    return min(WIDTHS, key=lambda width: sum(-(-n // width) * (width + call) for n in counts))


def as_columns(Z: Prepared, indices: Any, width: int) -> list[Prepared]:
    """Some rows, in the form that `rectangle` takes its columns in."""
    starts = range(0, len(indices), width)
    return [_gather(Z, indices[start : start + width], width, width)[0] for start in starts]


def rectangle(kernel: Kernel, X: Prepared, rows: Any, columns: list[Prepared], out: Any) -> None:
    """Write the kernel values of the indices `rows` against `columns` into `out`."""
    for top in range(0, len(rows), HEIGHTS[-1]):
        some = rows[top : top + HEIGHTS[-1]]
        height = HEIGHTS[bisect_left(HEIGHTS, len(some))]
        x, left = _gather(X, some, height, height)[0], 0
        for z in columns:
            tile = np.asarray(between(kernel, x, z))
            part = out[top : top + height, left : left + tile.shape[1]]
            part[...], left = tile[: len(part), : part.shape[1]], left + tile.shape[1]


def _tile_of(rows: Any, k: Array, size: int) -> Any:
    def cut(array: Array) -> Array:
        return lax.dynamic_slice_in_dim(array, k * size, size, allow_negative_indices=False)

    return map_rows(cut, rows)


@compiled()
def between(kernel: Kernel, X: Prepared, Z: Prepared) -> Array:
    return kernel.between(X, Z)


def _tile_shape(rows: Prepared) -> tuple[int, int]:
    if has_many_sparse_columns(rows):
        return WIDE_SPARSE_TILE
    return TILE if width_of(rows) < sizes.WIDE_ROW else COSTLY_TILE


def _gather(rows: Prepared, indices: Any, capacity: int, tile: int) -> tuple[Prepared, Any]:
    """A chunk that begins with these rows, and how many tiles they fill. The rest is never read."""
    n_tiles = -(-len(indices) // tile)
    indices = np.resize(indices, n_tiles * tile)

    def of_array(array: Any) -> Any:
        chunk = shareable((capacity, *array.shape[1:]), array.dtype)
        array.take(indices, 0, chunk[: len(indices)], mode="clip")
        return chunk

    return map_rows(of_array, rows), np.int32(n_tiles)


@compiled()
def _chunk_product(
    kernel: Kernel, X: Prepared, row_tiles: Array, Z: Prepared, column_tiles: Array, coef: Array
) -> Array:
    tile_rows, tile_columns = _tile_shape(X)

    def add_row_tile(r: Array, sums: Array) -> Array:
        x = _tile_of(X, r, tile_rows)

        def add_column_tile(c: Array, total: Array) -> Array:
            return total + kernel.apply(x, *_tile_of((Z, coef), c, tile_columns))

        zeros = jnp.zeros(tile_rows, coef.dtype)
        total = lax.fori_loop(jnp.int32(0), column_tiles, add_column_tile, zeros)
        at = r * tile_rows
        return lax.dynamic_update_slice_in_dim(sums, total, at, 0, allow_negative_indices=False)

    return lax.fori_loop(jnp.int32(0), row_tiles, add_row_tile, jnp.zeros_like(coef))
