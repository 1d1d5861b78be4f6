"""The kernel operator for known rows: Python walks the tiles, on a few threads.

NumPy computes the tiles of a built-in kernel, so that small work compiles nothing. XLA computes
those of a user's kernel and of rows on a GPU, in one fixed shape. Large products of narrow rows
go to `chunks`, since they repay its compilation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.gram import chunks
from jaxsvm.gram.prepared import gather
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import (
    count_of,
    has_many_sparse_columns,
    lengths_of,
    map_rows,
    shareable,
    width_of,
)
from jaxsvm.rows.points import needs_differences, ready_as_columns
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.sizes import even_size
from jaxsvm.runtime.threads import THREADED_WORK, n_threads, parallel_map, serial_blas

# The side of XLA's tiles, which is large enough to hide the cost of a call.
XLA_SIDE = 512
# A Gram matrix is cut into at least 3 × 3 tiles, so that a third of them can be mirrored.
FEWEST_PARTS = 3
# A product of up to this many kernel values does not repay a compilation of its own.
SMALL_PRODUCT = 2**24


class Tiling(NamedTuple):
    """The shape of a matrix's tiles, and whether NumPy computes them. XLA's are padded to it."""

    height: int
    width: int
    is_numpy: bool = True


# A narrow tile fits a core's L2 cache. The sides are no powers of 2, which are slow to transpose.
NARROW, WIDE, SPARSE = Tiling(360, 360), Tiling(240, 480), Tiling(480, 960)
IN_XLA = Tiling(XLA_SIDE, XLA_SIDE, is_numpy=False)


def tiling_for(kernel: Kernel, rows: Prepared) -> Tiling:
    """Choose the tiles for the kernel values of these prepared rows."""
    if not kernel.has_numpy_form or namespace(rows) is not np:
        return IN_XLA
    is_sparse = lengths_of(rows) is not None
    # Outside XLA, only the native extension takes direct differences, and only of dense rows.
    if needs_differences(rows) and (is_sparse or not backends.current().host.is_native):
        return IN_XLA
    if is_sparse:
        return SPARSE
    return NARROW if width_of(rows) < sizes.WIDE_ROW else WIDE


def between(kernel: Kernel, X: Prepared, Z: Prepared) -> Array:
    """Return one tile of kernel values. This is the function that XLA compiles for a tile."""
    return kernel.between(X, Z)


# A small tile runs on the thread that asks for it. XLA shares a large one among its own threads.
_small_tile, large_tile = compiled(is_tile=True)(between), compiled()(between)


class Columns(NamedTuple):
    """Some columns of a matrix, gathered into tiles once so that many rows can meet them."""

    tiles: list[Prepared]
    size: int
    tiling: Tiling


class HostMatrix(NamedTuple):
    """K(rows, columns) for known rows. `ScannedMatrix` describes the methods that they share.

    Its work raises `OutOfTimeError` once the `deadline` has passed.
    """

    kernel: Kernel
    rows: Prepared
    columns: Prepared
    deadline: Deadline | None = None

    def gathered_columns(self, indices: Array, n_parts: int = 1) -> Columns:
        """Gather these columns into tiles. Narrow rows make at least `n_parts` tiles."""
        tiling, Z = tiling_for(self.kernel, self.columns), self.columns
        if tiling == NARROW and len(indices):
            side = min(even_size(len(indices), NARROW.width), math.ceil(len(indices) / n_parts))
            tiling = Tiling(side, side)
        parts = [indices[at : at + tiling.width] for at in range(0, len(indices), tiling.width)]
        if tiling.is_numpy:
            return Columns([ready_as_columns(_part(Z, own)) for own in parts], len(indices), tiling)
        return Columns([gather(Z, own, XLA_SIDE) for own in parts], len(indices), tiling)

    def block(self, rows: Array, columns: Array) -> np.ndarray:
        if self.rows is self.columns and rows is columns:
            return self.square(rows, len(rows))
        values = shareable((len(rows), len(columns)), _dtype_of(self.rows))
        self.write_block(rows, self.gathered_columns(columns), values)
        return values

    def write_block(self, rows: Array, columns: Columns, out: np.ndarray) -> None:
        """Write the values of these rows against gathered columns into `out`."""

        def write(down: slice, across: slice, tile: np.ndarray) -> None:
            out[down, across] = tile

        self._walk(rows, columns, write)

    def square(self, rows: Array, size: int) -> np.ndarray:
        """Return the Gram matrix of the indices `rows`, padded with zeros to `size` × `size`."""
        X, is_whole = self.rows, len(rows) == size
        tiling = tiling_for(self.kernel, X)
        if tiling.is_numpy and len(rows) <= min(tiling.width, WIDE.width):
            x = _part(X, rows)
            with serial_blas:
                tile = self.kernel.between(x, x)
            return tile if is_whole else np.pad(tile, (0, size - len(rows)))
        if is_whole and self._is_working_set(size):
            x = gather(X, rows, size)
            return np.asarray(large_tile(self.kernel, x, x))
        out = shareable((size, size), _dtype_of(X), np.empty if is_whole else np.zeros)

        def write_and_mirror(down: slice, across: slice, tile: np.ndarray) -> None:
            out[down, across] = tile
            if across.start >= down.stop:
                out[across, down] = tile.T

        columns = self.gathered_columns(rows, FEWEST_PARTS)
        self._walk(rows, columns, write_and_mirror, upper_half=True)
        return out

    def _is_working_set(self, size: int) -> bool:
        """Say whether a large fit asks for this size at every turn, which repays compiling it."""
        n_rows = count_of(self.rows)
        recurs = size < n_rows and size == backends.current().host.working_set(n_rows, False)
        return recurs and self._suits_chunks

    def times(self, coef: Array, columns: Array, rows: Array, quick: bool = False) -> np.ndarray:
        return self.times_each(np.asarray(coef)[None], columns, rows)[0]

    def times_each(self, coefs: np.ndarray, columns: Array, rows: Array) -> np.ndarray:
        """Return `times` for each of one or two rows of `coefs`. Two take no longer than one."""
        wanted, used = np.flatnonzero(rows), np.flatnonzero(columns)
        if (lengths := lengths_of(self.rows)) is not None:
            # Sparse rows go by length, so that a tile of short ones does not wait for a long one.
            wanted = wanted[np.argsort(lengths[wanted], kind="stable")]
        sums, coefs = np.zeros((len(coefs), len(rows)), coefs.dtype), coefs[:, used]
        if not len(wanted) or not len(used):
            return sums
        if self._suits_chunks:
            sides = (self.rows, wanted, self.columns, used)
            sums[:, wanted] = chunks.products(self.kernel, *sides, coefs, self._check_time)
            return sums

        def add(down: slice, across: slice, tile: np.ndarray) -> None:
            sums[:, wanted[down]] += coefs[:, across] @ tile.T

        self._walk(wanted, self.gathered_columns(used), add, whole_bands=True)
        return sums

    @property
    def _suits_chunks(self) -> bool:
        """Whether XLA's fused products are quicker than tiles. For wide rows, BLAS is as quick."""
        tiling, X = tiling_for(self.kernel, self.columns), self.rows
        if has_many_sparse_columns(X):
            return not tiling.is_numpy
        return tiling != WIDE and count_of(X) * count_of(self.columns) > SMALL_PRODUCT

    def most_additions(self, n_columns: int) -> int:
        """Return the most additions that a term of `times_each` goes through, to bound rounding.

        A term is summed within its tile, and then across the tiles.
        """
        width = chunks.TILE[1] if self._suits_chunks else tiling_for(self.kernel, self.rows).width
        return width + n_columns // width + 2

    def times_by_class(self, coef: Array, labels: Array, n_classes: int) -> np.ndarray:
        order, n_rows = np.asarray(labels).argsort(kind="stable"), count_of(self.rows)
        bounds = np.searchsorted(labels[order], np.arange(n_classes + 1))
        starts, ends, used = bounds[:-1], bounds[1:], order[: bounds[-1]]
        shares, coef = np.zeros((n_classes, n_rows, coef.shape[1]), coef.dtype), coef[used]

        def add(down: slice, across: slice, tile: np.ndarray) -> None:
            for label in np.flatnonzero((starts < across.stop) & (ends > across.start)):
                first, end = max(starts[label], across.start), min(ends[label], across.stop)
                own = tile[:, first - across.start : end - across.start]
                shares[label, down] += own @ coef[first:end]

        self._walk(np.arange(n_rows), self.gathered_columns(used), add, whole_bands=True)
        return shares

    def _check_time(self) -> None:
        if self.deadline is not None:
            self.deadline.check()

    def _walk(
        self,
        rows: Array,
        columns: Columns,
        visit: Callable[[slice, slice, np.ndarray], None],
        upper_half: bool = False,
        whole_bands: bool = False,
    ) -> None:
        """Compute each tile, and call `visit` with its rows, its columns and its values.

        A band is all the tiles of the same rows. With `whole_bands`, one thread takes a band's
        tiles in order, so that `visit` may add them up. With `upper_half`, the tiles below the
        diagonal are skipped.
        """
        X, (height, width, is_numpy) = self.rows, columns.tiling
        if is_numpy and not upper_half:
            # Against few columns a band is taller, so that each call has enough to do.
            height *= max(NARROW.width**2 // (height * width), 1)
        tops, compute = range(0, len(rows), height), between if is_numpy else _small_tile

        def run(job: tuple[int, range]) -> None:
            top, tile_numbers = job
            down = slice(top, min(top + height, len(rows)))
            x = _part(X, rows[down]) if is_numpy else gather(X, rows[down], height)
            for number in tile_numbers:
                self._check_time()
                across = slice(number * width, min((number + 1) * width, columns.size))
                values = np.asarray(compute(self.kernel, x, columns.tiles[number]))
                visit(down, across, values[: down.stop - top, : across.stop - across.start])

        # The threads share each band if they may, since bands can be few and unequal.
        n_parts = 1 if whole_bands else n_threads()
        jobs = []
        for top in tops:
            numbers = range(top // width if upper_half else 0, len(columns.tiles))
            jobs += [(top, numbers[part::n_parts]) for part in range(min(n_parts, len(numbers)))]
        work = len(rows) * columns.size * (width_of(X) + sizes.VALUE_COST)
        with serial_blas:
            parallel_map(run, jobs, len(jobs) if work >= THREADED_WORK else 1)


def _dtype_of(rows: Prepared) -> np.dtype:
    return next(leaf.dtype for leaf in jax.tree.leaves(rows) if leaf.dtype.kind == "f")


def _part(rows: Prepared, indices: Array) -> Prepared:
    """Select some rows, without a copy if they follow one another."""
    if indices[-1] - indices[0] == len(indices) - 1 and (indices[1:] > indices[:-1]).all():
        return map_rows(lambda array: array[indices[0] : indices[-1] + 1], rows)
    return map_rows(lambda array: array.take(indices, axis=0), rows)
