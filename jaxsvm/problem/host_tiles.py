"""The kernel operator for known values: the host walks the tiles, on a few threads.

NumPy gathers each tile's rows, and JAX's default device computes it. The tiles have a few fixed
shapes, so a kernel, width and precision is compiled once for every fit and prediction.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.standard import Linear
from jaxsvm.rows.matrix import (
    Matrix,
    centre_of,
    count_of,
    has_many_sparse_columns,
    map_rows,
    shareable,
    take,
    width_of,
)
from jaxsvm.rows.points import map_guards, may_cancel
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, deadline, sizes
from jaxsvm.runtime.control import compiled
from jaxsvm.runtime.threads import n_threads, serial_lapack, side_by_side

# The side of a tile whose values come back to the host, and the height of one for fewer rows.
SIDE, SHORT = 512, 128
# Jobs for each thread, from which their sizes hardly matter.
EVEN_SHARE = 4
# Up to so many values and rows, a product takes those same tiles, and compiles nothing of its own.
SMALL_PRODUCT, FEW_ROWS = 2**22, 4096
# A larger product keeps its tiles on the device, a chunk of them at a time. These are the most rows
# of a chunk, and numbers in it. Only the part that is used costs time or memory.
CHUNK_ROWS, CHUNK_NUMBERS = 16_384, 2**22
# A chunk's tiles fit a core's L2 cache, and are too small for XLA to share among its own threads.
# Wide and sparse rows do work for each tile's columns, which more rows repay.
TILE, WIDE_TILE, SPARSE_TILE = (256, 128), (512, 128), (2048, 128)
# From this width on, computing a tile costs more than copying its mirror image.
MIRRORED_WIDTH = 48
# Rows are prepared in pieces of about so many numbers, with the fewest and the most rows.
PIECE_NUMBERS, PIECE_ROWS = 2**16, (256, 4096)
Indices = Any
T = TypeVar("T")


class PreparedRows(NamedTuple):
    kernel: Kernel  # in the rows' precision
    rows: Prepared
    diagonal: Array


def prepare(kernel: Kernel, centre: Array, *matrices: Matrix) -> list[PreparedRows]:
    """One or two sets of rows. They keep a guard against cancellation only if they need it."""
    lean = [_prepare_in_pieces(kernel, X, centre, keeps_given=False) for X in matrices]
    if may_cancel(lean[0].rows, lean[-1].rows):
        return [_prepare_in_pieces(kernel, X, centre, keeps_given=True) for X in matrices]
    return [part._replace(rows=_unguarded(part.rows)) for part in lean]


def _unguarded(rows: Prepared) -> Prepared:
    return map_guards(lambda _: None, rows)


def _prepare_in_pieces(kernel: Kernel, X: Matrix, centre: Array, keeps_given: bool) -> PreparedRows:
    if isinstance(X, SparseRows):
        return prepare_whole(kernel, X, centre, keeps_given=keeps_given)
    size, wholes = int(np.clip(PIECE_NUMBERS // X.shape[1], *PIECE_ROWS)), []
    for start in range(0, len(X), size):
        part: Any = X[start : start + size]
        count = len(part)
        if count < size:
            part = _gather(part, np.arange(count), size)
        rounded, *piece = prepare_whole(kernel, part, centre, keeps_given=keeps_given)
        leaves, structure = jax.tree.flatten(piece)
        if len(X) <= size:
            wholes = [leaf[:count] for leaf in leaves]
            break
        wholes = wholes or [shareable((len(X), *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        for whole, leaf in zip(wholes, leaves, strict=True):
            whole[start : start + count] = leaf[:count]
    return PreparedRows(rounded, *jax.tree.unflatten(structure, wholes))


@compiled("keeps_given")
def prepare_whole(kernel: Kernel, X: Matrix, centre: Array, keeps_given: bool) -> PreparedRows:
    kernel = kernel.astype(X.dtype)
    rows = kernel.prepare(X, centre)
    kept = rows if keeps_given else map_guards(lambda guard: guard._replace(given=None), rows)
    return PreparedRows(kernel, kept, kernel.diagonal(rows))


def dtype_of(rows: Prepared) -> np.dtype:
    return next(leaf.dtype for leaf in jax.tree.leaves(rows) if leaf.dtype.kind == "f")


def _gather(rows: Prepared, indices: Indices, capacity: int, used: int | None = None) -> Prepared:
    """These rows, repeated to fill the `used` places of `capacity`. The rest are never read."""
    count = used or capacity
    indices = indices if len(indices) == count else indices.take(np.arange(count), mode="wrap")

    def of_array(array: Any) -> Any:
        chunk = shareable((capacity, *array.shape[1:]), array.dtype)
        array.take(indices, 0, chunk[:count], mode="clip")
        return chunk

    return map_rows(of_array, rows)


@compiled(is_tile=True)
def between(kernel: Kernel, X: Prepared, Z: Prepared) -> Array:
    return kernel.between(X, Z)


# One large tile, which XLA shares among its own threads.
_at_once = compiled()(between.__wrapped__)  # type: ignore[attr-defined]


class Columns(NamedTuple):
    """Some rows, gathered once to meet many others."""

    tiles: list[Prepared]
    size: int

    @staticmethod
    def of(Z: Prepared, indices: Indices) -> "Columns":
        starts = range(0, len(indices), SIDE)
        return Columns([_gather(Z, indices[at : at + SIDE], SIDE) for at in starts], len(indices))


def _walk(
    kernel: Kernel,
    X: Prepared,
    rows: Indices,
    columns: Columns,
    visit: Callable[[slice, slice, np.ndarray], T],
    upper_half: bool = False,
    whole_bands: bool = False,
) -> list[T]:
    """`visit(its rows, its columns, its values)` of each tile.

    With `whole_bands`, one thread takes all the tiles of the same rows, in order.
    """
    limit, tall = deadline.current(), len(rows) - len(rows) % SIDE
    # A few rows that are left over go in short tiles, unless that shape is not worth compiling.
    is_short = len(rows) - tall <= SIDE // 2 and (not tall or width_of(X) >= sizes.WIDE_ROW)
    bands = [(top, SIDE) for top in range(0, tall if is_short else len(rows), SIDE)]
    bands += [(top, SHORT) for top in range(tall, len(rows) * is_short, SHORT)]

    def of_band(band: tuple[int, int, range]) -> list[T]:
        top, height, numbers = band
        down, found = slice(top, min(top + height, len(rows))), []
        x = _gather(X, rows[down], height)
        for number in numbers:
            deadline.check(limit)
            across = slice(number * SIDE, min((number + 1) * SIDE, columns.size))
            values = np.asarray(between(kernel, x, columns.tiles[number]))
            found.append(
                visit(down, across, values[: down.stop - top, : across.stop - across.start])
            )
        return found

    # A band is gathered once, unless there are too few to share evenly among the threads.
    n_parts = 1 if whole_bands or len(bands) >= EVEN_SHARE * n_threads() else n_threads()
    jobs = [
        (top, height, part)
        for top, height in bands
        for part in _runs(range(top // SIDE * upper_half, len(columns.tiles)), n_parts)
    ]
    return [result for results in side_by_side(of_band, jobs) for result in results]


def _runs(numbers: range, count: int) -> list[range]:
    step = max(-(-len(numbers) // count), 1)
    return [numbers[start : start + step] for start in range(0, len(numbers), step)]


def block(kernel: Kernel, X: Prepared, rows: Indices, columns: Columns, out: np.ndarray) -> None:
    """Write the kernel values of the indices `rows` against `columns` into `out`."""
    _walk(
        kernel, X, rows, columns, lambda down, across, tile: out.__setitem__((down, across), tile)
    )


def square(kernel: Kernel, X: Prepared, rows: Indices, size: int | None = None) -> Any:
    """The Gram matrix of the indices `rows`, with zeros around it up to any `size`."""
    size = size or len(rows)
    is_mirrored = width_of(X) >= MIRRORED_WIDTH
    # A working set recurs, and as one tile it needs no copy.
    is_one_tile = len(rows) == size == backends.current().working_set(count_of(X), is_stored=False)
    if size == SIDE or (is_one_tile and size < count_of(X) and size % SIDE == 0):
        x = _gather(X, rows, size)
        return np.asarray((between if size == SIDE else _at_once)(kernel, x, x))
    out = shareable((size, size), dtype_of(X), np.empty if size == len(rows) else np.zeros)

    def write(down: slice, across: slice, tile: np.ndarray) -> None:
        out[down, across] = tile
        if is_mirrored and across.start >= down.stop:
            out[across, down] = tile.T

    _walk(kernel, X, rows, Columns.of(X, rows), write, upper_half=is_mirrored)
    return out


def by_class(kernel: Kernel, X: Prepared, Z: Prepared, coef: Any, order: Any, counts: Any) -> Any:
    """`KernelMatrix.times_by_class`."""
    ends, n_rows = np.cumsum(counts), count_of(X)
    starts, used = ends - counts, order[: ends[-1]]
    shares, coef = np.zeros((len(counts), n_rows, coef.shape[1]), coef.dtype), coef[used]

    def add(down: slice, across: slice, tile: np.ndarray) -> None:
        for label in np.flatnonzero((starts < across.stop) & (ends > across.start)):
            first, end = max(starts[label], across.start), min(ends[label], across.stop)
            own = tile[:, first - across.start : end - across.start]
            shares[label, down] += own @ coef[first:end]

    with serial_lapack():
        _walk(kernel, X, np.arange(n_rows), Columns.of(Z, used), add, whole_bands=True)
    return shares


def product_for(kernel: Kernel, X: Prepared, Z: Prepared) -> Callable[..., np.ndarray]:
    """What gives Σⱼ coef[j] k(X[i], Z[columns[j]]) for each i of the indices `rows`."""
    if type(kernel) is Linear:
        return _through_the_normal
    is_small = count_of(X) <= np.clip(SMALL_PRODUCT // count_of(Z), SIDE, FEW_ROWS)
    return _by_blocks if is_small and not has_many_sparse_columns(X) else _by_chunks


def _through_the_normal(_: Kernel, X: Any, rows: Any, Z: Any, columns: Any, coef: Any) -> Any:
    if isinstance(X.values, SparseRows):
        return take(X.values, rows).in_use() @ (coef @ take(Z.values, columns).in_use())
    # Not by `@`, whose threads spin against XLA's.
    return np.einsum("ij,j->i", X.values, np.einsum("i,ij->j", coef, Z.values[columns]))[rows]


def _by_blocks(kernel: Kernel, X: Prepared, rows: Any, Z: Prepared, columns: Any, coef: Any) -> Any:
    sums = np.zeros(len(rows), coef.dtype)

    def of_tile(down: slice, across: slice, tile: np.ndarray) -> tuple[slice, np.ndarray]:
        return down, np.einsum("ij,j->i", tile, coef[across])

    for down, part in _walk(kernel, X, rows, Columns.of(Z, columns), of_tile):
        sums[down] += part
    return sums


def _by_chunks(kernel: Kernel, X: Prepared, rows: Any, Z: Prepared, columns: Any, coef: Any) -> Any:
    return two_products(kernel, X, rows, Z, columns, np.stack([coef, np.zeros_like(coef)]))[0]


def two_products(
    kernel: Kernel, X: Prepared, rows: Indices, Z: Prepared, columns: Indices, pair: np.ndarray
) -> np.ndarray:
    """With each row of `pair`. A tile times two vectors is no slower than times one."""
    if not len(rows) or not len(columns):
        return np.zeros((2, len(rows)), pair.dtype)
    (tile_rows, tile_columns), limit = _tile_shape(X), deadline.current()
    capacity = tile_rows * max(min(CHUNK_ROWS, CHUNK_NUMBERS // width_of(X)) // tile_rows, 1)

    def chunk_of(rows: Prepared, indices: Indices, tile: int) -> tuple[Prepared, np.int32]:
        n_tiles = -(-len(indices) // tile)
        return _gather(rows, indices, capacity, n_tiles * tile), np.int32(n_tiles)

    column_chunks: list[tuple[Prepared, Any, Any]] = []
    for start in range(0, len(columns), capacity):
        part, weights = slice(start, start + capacity), shareable((2, capacity), pair.dtype)
        count = len(columns[part])
        weights[:, :count], weights[:, count : count + tile_columns] = pair[:, part], 0
        column_chunks.append((*chunk_of(Z, columns[part], tile_columns), weights))

    def in_time(x: Any, z: Any) -> np.ndarray:
        deadline.check(limit)
        return np.asarray(_chunk_product(kernel, *x, *z))

    def of_rows(indices: Indices) -> np.ndarray:
        x = chunk_of(X, indices, tile_rows)
        return functools.reduce(np.add, (in_time(x, z)[:, : len(indices)] for z in column_chunks))

    # Whole tiles, in as many chunks for each thread.
    n_chunks = n_threads() * -(-len(rows) // (capacity * n_threads()))
    step = tile_rows * -(-len(rows) // (n_chunks * tile_rows))
    chunks = [rows[start : start + step] for start in range(0, len(rows), step)]
    return np.concatenate(side_by_side(of_rows, chunks), axis=1)


def most_additions(X: Prepared, n_columns: int) -> int:
    """That a term of `two_products` goes through: within its tile, and then across the tiles."""
    tile_columns = _tile_shape(X)[1]
    return tile_columns + n_columns // tile_columns + 2


def _tile_shape(rows: Prepared) -> tuple[int, int]:
    if has_many_sparse_columns(rows):
        return SPARSE_TILE
    usual = TILE if width_of(rows) < sizes.WIDE_ROW else WIDE_TILE
    return backends.current().chunk_tile or usual


@compiled(is_tile=True)
def _chunk_product(
    kernel: Kernel, X: Prepared, row_tiles: Array, Z: Prepared, column_tiles: Array, pair: Array
) -> Array:
    tile_rows, tile_columns = _tile_shape(X)

    def tile_of(rows: Any, k: Array, size: int) -> Any:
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


def slope(kernel: Kernel, X: Matrix, rows: Any, left: Any, right: Any) -> Kernel:
    """`kernel_slope`."""
    centre = centre_of(X)
    kernel, prepared, _ = _prepare_in_pieces(kernel, X, centre, keeps_given=False)
    is_guarded = may_cancel(prepared, prepared)
    side = SIDE if rows.shape[1] > SIDE else SIDE // 2
    height, width = SPARSE_TILE if has_many_sparse_columns(X) else (side, side)

    def tiles(task: int, coef: np.ndarray, size: int) -> list[tuple[Matrix, np.ndarray]]:
        """Of the rows that have a coefficient in any cell."""
        used, found = np.flatnonzero(coef[task].any(axis=0)), []
        for start in range(0, len(used), size):
            some, padded = used[start : start + size], np.zeros((coef.shape[1], size), X.dtype)
            padded[:, : len(some)] = coef[task][:, some]
            found.append((_gather(X, rows[task][some], size), padded))
        return found

    def of_task(task: int) -> Kernel:
        def of_tile(sides: tuple[tuple[Matrix, np.ndarray], ...]) -> Kernel:
            (x, own), (z, other) = sides
            weights: Any = np.matmul(own.T, other, out=shareable((height, width), X.dtype))
            found = _tile_slope(kernel, x, z, centre, weights, is_guarded=is_guarded)
            return jax.tree.map(np.asarray, found)

        sides = tiles(task, left, height), tiles(task, right, width)
        slopes = side_by_side(of_tile, list(itertools.product(*sides)))
        return jax.tree.map(lambda *leaves: sum(leaves), zero, *slopes)

    zero = jax.tree.map(np.zeros_like, kernel)
    with serial_lapack():
        parts = side_by_side(of_task, range(len(rows)))
    return jax.tree.map(lambda *leaves: sum(leaves), zero, *parts)


@compiled("is_guarded", is_tile=True)
def _tile_slope(
    kernel: Kernel, X: Matrix, Z: Matrix, centre: Array, weights: Array, is_guarded: bool
) -> Kernel:
    def values(kernel: Kernel) -> Array:
        prepared = (kernel.prepare(X, centre), kernel.prepare(Z, centre))
        return kernel.between(*(prepared if is_guarded else _unguarded(prepared)))

    return jax.vjp(values, kernel)[1](weights)[0]
