"""The kernel operator for known values: the host walks the tiles, on a few threads.

NumPy gathers each tile's rows, and JAX's default device computes it. The tiles have a few fixed
shapes, so a kernel, width and precision is compiled once for every fit and prediction. Rows that
are on a card are gathered there, for the blocks of values that the host needs.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.gram.prepared import gather, in_precision_of, prepare_in_pieces, unguarded
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.standard import Linear
from jaxsvm.rows.matrix import (
    Matrix,
    centre_of,
    count_of,
    dense,
    has_many_sparse_columns,
    lengths_of,
    map_rows,
    shareable,
    take,
    width_of,
)
from jaxsvm.rows.points import like_sparse, may_cancel
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.deadline import Deadline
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
T = TypeVar("T")


def dtype_of(rows: Prepared) -> np.dtype:
    return next(leaf.dtype for leaf in jax.tree.leaves(rows) if leaf.dtype.kind == "f")


def between(kernel: Kernel, X: Prepared, Z: Prepared) -> Array:
    return kernel.between(X, Z)


# XLA shares a large tile among its own threads.
_tile, _large_tile = compiled(is_tile=True)(between), compiled()(between)


class Columns(NamedTuple):
    """Some rows, gathered once to meet many others."""

    tiles: list[Prepared]
    size: int

    @staticmethod
    def of(Z: Prepared, indices: Array) -> "Columns":
        starts = range(0, len(indices), SIDE)
        return Columns([gather(Z, indices[at : at + SIDE], SIDE) for at in starts], len(indices))


class HostMatrix(NamedTuple):
    """It has `ScannedMatrix`'s methods, and a few for the host's own algorithms."""

    kernel: Kernel
    rows: Prepared
    columns: Prepared
    deadline: Deadline | None = None  # at which the work is given up

    def block(self, rows: Array, columns: Array) -> np.ndarray:
        if self.rows is self.columns and rows is columns:
            return self.square(rows, len(rows))
        values = shareable((len(rows), len(columns)), dtype_of(self.rows))
        self.write_block(rows, Columns.of(self.columns, columns), values)
        return values

    def write_block(self, rows: Array, columns: Columns, out: np.ndarray) -> None:
        self._walk(rows, columns, lambda down, across, tile: out.__setitem__((down, across), tile))

    def square(self, rows: Array, size: int) -> np.ndarray:
        """The Gram matrix of the indices `rows`, with zeros around it up to `size`."""
        X, is_mirrored = self.rows, width_of(self.rows) >= MIRRORED_WIDTH
        # A working set recurs, and as one tile it needs no copy.
        is_one_tile = len(rows) == size == backends.current().host.working_set(count_of(X), False)
        if size == SIDE or (is_one_tile and size < count_of(X) and size % SIDE == 0):
            x = gather(X, rows, size)
            return np.asarray((_tile if size == SIDE else _large_tile)(self.kernel, x, x))
        out = shareable((size, size), dtype_of(X), np.empty if size == len(rows) else np.zeros)

        def write(down: slice, across: slice, tile: np.ndarray) -> None:
            out[down, across] = tile
            if is_mirrored and across.start >= down.stop:
                out[across, down] = tile.T

        self._walk(rows, Columns.of(X, rows), write, upper_half=is_mirrored)
        return out

    def times(self, coef: Array, columns: Array, rows: Array, quick: bool = False) -> np.ndarray:
        X, Z = self.rows, self.columns
        is_small = count_of(X) <= np.clip(SMALL_PRODUCT // count_of(Z), SIDE, FEW_ROWS)
        if type(self.kernel) is not Linear and (not is_small or has_many_sparse_columns(X)):
            return self.times_two(np.stack([coef, np.zeros_like(coef)]), columns, rows)[0]
        listed, used, sums = (
            self._listed(rows),
            np.flatnonzero(columns),
            np.zeros_like(rows, coef.dtype),
        )
        coef = coef[used]
        if type(self.kernel) is Linear:
            sums[listed] = _through_the_normal(X.values, listed, Z.values, used, coef)
            return sums

        def of_tile(down: slice, across: slice, tile: np.ndarray) -> tuple[slice, np.ndarray]:
            return down, np.einsum("ij,j->i", tile, coef[across])

        for down, part in self._walk(listed, Columns.of(Z, used), of_tile):
            own: np.ndarray = listed[down]
            sums[own] += part
        return sums

    def times_two(self, pair: np.ndarray, columns: Array, rows: Array) -> np.ndarray:
        """`times` for both rows of `pair`, which is no slower than for one."""
        X, listed, used = self.rows, self._listed(rows), np.flatnonzero(columns)
        sums = np.zeros((2, len(rows)), pair.dtype)
        tile_rows, tile_columns = _tile_shape(X)
        if not len(listed) or not len(used):
            return sums
        most_rows = min(CHUNK_ROWS, CHUNK_NUMBERS // width_of(X))
        capacity = tile_rows * max(most_rows // tile_rows, 1)

        def chunk_of(rows: Prepared, indices: Array, tile: int) -> tuple[Prepared, np.int32]:
            n_tiles = -(-len(indices) // tile)
            return gather(rows, indices, capacity, n_tiles * tile), np.int32(n_tiles)

        column_chunks = []
        for start in range(0, len(used), capacity):
            some, weights = used[start : start + capacity], shareable((2, capacity), pair.dtype)
            weights[:, : len(some)], weights[:, len(some) :][:, :tile_columns] = pair[:, some], 0
            column_chunks.append((*chunk_of(self.columns, some, tile_columns), weights))

        def add_rows(indices: np.ndarray) -> None:
            x = chunk_of(X, indices, tile_rows)
            parts = (
                self._in_time(_chunk_product, *x, *z)[:, : len(indices)] for z in column_chunks
            )
            sums[:, indices] = functools.reduce(np.add, parts)

        # Whole tiles, in as many chunks for each thread.
        n_chunks = n_threads() * -(-len(listed) // (capacity * n_threads()))
        step = tile_rows * -(-len(listed) // (n_chunks * tile_rows))
        side_by_side(add_rows, [listed[at : at + step] for at in range(0, len(listed), step)])
        return sums

    def times_by_class(self, coef: Array, order: Array, counts: Array) -> np.ndarray:
        ends, n_rows = counts.cumsum(), count_of(self.rows)
        starts, used = ends - counts, order[: ends[-1]]
        shares, coef = np.zeros((len(counts), n_rows, coef.shape[1]), coef.dtype), coef[used]

        def add(down: slice, across: slice, tile: np.ndarray) -> None:
            for label in np.flatnonzero((starts < across.stop) & (ends > across.start)):
                first, end = max(starts[label], across.start), min(ends[label], across.stop)
                own = tile[:, first - across.start : end - across.start]
                shares[label, down] += own @ coef[first:end]

        with serial_lapack():
            self._walk(np.arange(n_rows), Columns.of(self.columns, used), add, whole_bands=True)
        return shares

    def _listed(self, mask: Array) -> np.ndarray:
        """Sparse rows by length, so that a tile of short ones does not wait for a long one."""
        indices, lengths = np.flatnonzero(mask), lengths_of(self.rows)
        return indices if lengths is None else indices[np.argsort(lengths[indices], kind="stable")]

    def _in_time(self, tile: Callable[..., Array], *arguments: object) -> np.ndarray:
        if self.deadline is not None:
            self.deadline.check()
        return np.asarray(tile(self.kernel, *arguments))

    def _walk(
        self,
        rows: Array,
        columns: Columns,
        visit: Callable[[slice, slice, np.ndarray], T],
        upper_half: bool = False,
        whole_bands: bool = False,
    ) -> list[T]:
        """`visit(its rows, its columns, its values)` of each tile.

        With `whole_bands`, one thread takes all the tiles of the same rows, in order.
        """
        X, tall = self.rows, len(rows) - len(rows) % SIDE
        # A few rows that are left over go in short tiles, unless that shape is not worth compiling.
        is_short = len(rows) - tall <= SIDE // 2 and (not tall or width_of(X) >= sizes.WIDE_ROW)
        bands = [(top, SIDE) for top in range(0, tall if is_short else len(rows), SIDE)]
        bands += [(top, SHORT) for top in range(tall, len(rows) * is_short, SHORT)]

        def of_band(band: tuple[int, int, range]) -> list[T]:
            top, height, numbers = band
            down, found = slice(top, min(top + height, len(rows))), []
            x = gather(X, rows[down], height)
            for number in numbers:
                across = slice(number * SIDE, min((number + 1) * SIDE, columns.size))
                values = self._in_time(_tile, x, columns.tiles[number])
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


def _through_the_normal(X: Matrix, rows: Array, Z: Matrix, columns: Array, coef: Array) -> Array:
    if isinstance(X, SparseRows):
        return take(X, rows).in_use() @ (coef @ like_sparse(take(Z, columns)).in_use())
    # Not by `@`, whose threads spin against XLA's.
    return np.einsum("ij,j->i", X, np.einsum("i,ij->j", coef, dense(Z)[columns]))[rows]


def _runs(numbers: range, count: int) -> list[range]:
    step = max(-(-len(numbers) // count), 1)
    return [numbers[start : start + step] for start in range(0, len(numbers), step)]


def most_additions(X: Prepared, n_columns: int) -> int:
    """That a term of `times_two` goes through: within its tile, and then across the tiles."""
    tile_columns = _tile_shape(X)[1]
    return tile_columns + n_columns // tile_columns + 2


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


def slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """`kernel_slope`."""
    kernel, centre = in_precision_of(X, kernel), centre_of(X)
    prepared, _ = prepare_in_pieces(kernel, X, centre, keeps_given=False)
    is_guarded = may_cancel(prepared, prepared)
    side = SIDE if rows.shape[1] > SIDE else SIDE // 2
    height, width = SPARSE_TILE if has_many_sparse_columns(X) else (side, side)

    def tiles(task: int, coef: Array, size: int) -> list[tuple[Matrix, np.ndarray]]:
        """Of the rows that have a coefficient in any split."""
        used, found = np.flatnonzero(coef[task].any(axis=0)), []
        for start in range(0, len(used), size):
            some, padded = used[start : start + size], np.zeros((coef.shape[1], size), X.dtype)
            padded[:, : len(some)] = coef[task][:, some]
            found.append((gather(X, rows[task][some], size), padded))
        return found

    def of_task(task: int) -> Kernel:
        def of_tile(sides: tuple[tuple[Matrix, np.ndarray], ...]) -> Kernel:
            (x, own), (z, other) = sides
            weights = np.matmul(own.T, other, out=shareable((height, width), X.dtype))
            return in_numpy(_tile_slope(kernel, x, z, centre, weights, is_guarded))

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
        return kernel.between(*(prepared if is_guarded else unguarded(prepared)))

    return jax.vjp(values, kernel)[1](weights)[0]
