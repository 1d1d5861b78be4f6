"""The kernel operator for known values: the host walks the tiles, on a few threads.

NumPy computes a built-in kernel's tiles, so that small work compiles nothing. XLA computes those
of a user's kernel and of rows that are on a card, in a few fixed shapes. It also takes the large
products of narrow rows, which repay their compilation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.gram import chunks
from jaxsvm.gram.prepared import gather
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import (
    Matrix,
    count_of,
    dense,
    has_many_sparse_columns,
    lengths_of,
    map_rows,
    shareable,
    take,
    width_of,
)
from jaxsvm.rows.points import Points, guards_of, like_sparse, ready_as_columns
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.threads import THREADED_WORK, n_threads, serial_blas, side_by_side

# The side of a tile of XLA's.
SIDE = 512
# The parts into which a Gram matrix's side is cut at the least.
FEWEST_PARTS = 3
# Jobs for each thread, from which their sizes hardly matter.
EVEN_SHARE = 4
# Up to so many values, a product takes the tiles of a block, and compiles nothing of its own.
SMALL_PRODUCT = 2**24


class Tiling(NamedTuple):
    """The shape of a matrix's tiles. XLA's are padded to it."""

    height: int
    width: int
    is_numpy: bool = True


# A narrow tile fits a core's L2 cache. The sides are no powers of 2, which are slow to transpose.
NARROW, WIDE, SPARSE = Tiling(360, 360), Tiling(240, 480), Tiling(480, 960)
IN_XLA = Tiling(SIDE, SIDE, is_numpy=False)


def dtype_of(rows: Prepared) -> np.dtype:
    return next(leaf.dtype for leaf in jax.tree.leaves(rows) if leaf.dtype.kind == "f")


def between(kernel: Kernel, X: Prepared, Z: Prepared) -> Array:
    return kernel.between(X, Z)


# XLA shares a large tile among its own threads.
_tile, _large_tile = compiled(is_tile=True)(between), compiled()(between)


def tiling_for(kernel: Kernel, rows: Prepared) -> Tiling:
    """Choose between NumPy and XLA for the kernel values of these prepared rows."""
    if not kernel.has_numpy_form or namespace(rows) is not np:
        return IN_XLA
    parts = jax.tree.leaves(rows, lambda node: isinstance(node, Points | SparseRows))
    has_differences = not all(isinstance(part, Points) for part in parts) or guards_of(rows)
    # Only dense rows have direct differences outside XLA, and those are the native ones.
    if lengths_of(rows) is not None:
        return IN_XLA if has_differences else SPARSE
    if has_differences and not backends.current().host.is_native:
        return IN_XLA
    return NARROW if width_of(rows) < sizes.WIDE_ROW else WIDE


class Columns(NamedTuple):
    """Some rows, gathered once to meet many others."""

    tiles: list[Prepared]
    size: int
    tiling: Tiling


class HostMatrix(NamedTuple):
    """It has `ScannedMatrix`'s methods, and a few for the host's own algorithms."""

    kernel: Kernel
    rows: Prepared
    columns: Prepared
    deadline: Deadline | None = None  # at which the work is given up

    def gathered_columns(self, indices: Array, n_parts: int = 1) -> Columns:
        tiling, Z = tiling_for(self.kernel, self.columns), self.columns
        if tiling == NARROW and len(indices):
            # The tiles are of one size, and there are enough that a Gram matrix mirrors many.
            side = -(-len(indices) // max(-(-len(indices) // NARROW.width), n_parts))
            tiling = Tiling(side, side)
        parts = [indices[at : at + tiling.width] for at in range(0, len(indices), tiling.width)]
        if tiling.is_numpy:
            return Columns([ready_as_columns(_part(Z, own)) for own in parts], len(indices), tiling)
        return Columns([gather(Z, own, SIDE) for own in parts], len(indices), tiling)

    def block(self, rows: Array, columns: Array) -> np.ndarray:
        """The values at these indices."""
        if self.rows is self.columns and rows is columns:
            return self.square(rows, len(rows))
        values = shareable((len(rows), len(columns)), dtype_of(self.rows))
        self.write_block(rows, self.gathered_columns(columns), values)
        return values

    def write_block(self, rows: Array, columns: Columns, out: np.ndarray) -> None:
        self._walk(rows, columns, lambda down, across, tile: out.__setitem__((down, across), tile))

    def square(self, rows: Array, size: int) -> np.ndarray:
        """The Gram matrix of the indices `rows`, with zeros around it up to `size`."""
        X = self.rows
        tiling = tiling_for(self.kernel, X)
        is_whole = len(rows) == size
        if tiling.is_numpy and len(rows) <= min(tiling.width, WIDE.width):
            x = _part(X, rows)
            with serial_blas:
                tile = self.kernel.between(x, x)
            return tile if is_whole else np.pad(tile, (0, size - len(rows)))
        # A large problem's working set recurs, and as one tile of XLA's it needs no copy.
        is_set = is_whole and size == backends.current().host.working_set(count_of(X), False)
        if is_set and size < count_of(X) and self._suits_chunks:
            x = gather(X, rows, size)
            return np.asarray(_large_tile(self.kernel, x, x))
        out = shareable((size, size), dtype_of(X), np.empty if is_whole else np.zeros)

        def write(down: slice, across: slice, tile: np.ndarray) -> None:
            out[down, across] = tile
            if across.start >= down.stop:
                out[across, down] = tile.T

        self._walk(rows, self.gathered_columns(rows, FEWEST_PARTS), write, upper_half=True)
        return out

    def times(self, coef: Array, columns: Array, rows: Array, quick: bool = False) -> np.ndarray:
        """K @ coef on the mask `rows`, for a coef that is 0 off the mask `columns`."""
        if not self.kernel.is_linear:
            return self.times_each(np.asarray(coef)[None], columns, rows)[0]
        listed, used = self._listed(rows), np.flatnonzero(columns)
        sums, X, Z = np.zeros_like(rows, coef.dtype), self.rows.values, self.columns.values
        sums[listed] = _through_the_normal(X, listed, Z, used, coef[used])
        return sums

    def times_each(self, coefs: np.ndarray, columns: Array, rows: Array) -> np.ndarray:
        """`times` for each of one or two `coefs`. Two take no longer than one."""
        listed, used = self._listed(rows), np.flatnonzero(columns)
        sums, coefs = np.zeros((len(coefs), len(rows)), coefs.dtype), coefs[:, used]
        if not len(listed) or not len(used):
            return sums
        if self._suits_chunks:
            sides = (self.rows, listed, self.columns, used)
            sums[:, listed] = chunks.products(self.kernel, *sides, coefs, self._check_time)
            return sums

        def add(down: slice, across: slice, tile: np.ndarray) -> None:
            found[down] += tile @ coefs[:, across].T

        found = np.zeros((len(listed), len(coefs)), coefs.dtype)
        self._walk(listed, self.gathered_columns(used), add, whole_bands=True)
        sums[:, listed] = found.T
        return sums

    @property
    def _suits_chunks(self) -> bool:
        """Whether XLA's fused products are the quicker. BLAS is as quick for wide rows."""
        tiling, X = tiling_for(self.kernel, self.columns), self.rows
        if has_many_sparse_columns(X):
            return not tiling.is_numpy
        return tiling != WIDE and count_of(X) * count_of(self.columns) > SMALL_PRODUCT

    def most_additions(self, n_columns: int) -> int:
        """That a term of `times_each` goes through: within its tile, and then across the tiles."""
        width = chunks.TILE[1] if self._suits_chunks else tiling_for(self.kernel, self.rows).width
        return width + n_columns // width + 2

    def times_by_class(self, coef: Array, order: Array, counts: Array) -> np.ndarray:
        """Classes × rows × coef's columns: K @ coef over each class's own columns."""
        ends, n_rows = counts.cumsum(), count_of(self.rows)
        starts, used = ends - counts, order[: ends[-1]]
        shares, coef = np.zeros((len(counts), n_rows, coef.shape[1]), coef.dtype), coef[used]

        def add(down: slice, across: slice, tile: np.ndarray) -> None:
            for label in np.flatnonzero((starts < across.stop) & (ends > across.start)):
                first, end = max(starts[label], across.start), min(ends[label], across.stop)
                own = tile[:, first - across.start : end - across.start]
                shares[label, down] += own @ coef[first:end]

        self._walk(np.arange(n_rows), self.gathered_columns(used), add, whole_bands=True)
        return shares

    def _listed(self, mask: Array) -> np.ndarray:
        """Sparse rows by length, so that a tile of short ones does not wait for a long one."""
        indices, lengths = np.flatnonzero(mask), lengths_of(self.rows)
        return indices if lengths is None else indices[np.argsort(lengths[indices], kind="stable")]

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
        """Call `visit(its rows, its columns, its values)` for each tile.

        With `whole_bands`, one thread takes all the tiles of the same rows, in order.
        """
        X, (height, width, is_numpy) = self.rows, columns.tiling
        if is_numpy and not upper_half:
            # Against few columns a band is taller, so that each call has enough to do.
            height *= max(NARROW.width**2 // (height * width), 1)
        bands, compute = range(0, len(rows), height), between if is_numpy else _tile

        def of_band(band: tuple[int, range]) -> None:
            top, numbers = band
            down = slice(top, min(top + height, len(rows)))
            x = _part(X, rows[down]) if is_numpy else gather(X, rows[down], height)
            for number in numbers:
                self._check_time()
                across = slice(number * width, min((number + 1) * width, columns.size))
                values = np.asarray(compute(self.kernel, x, columns.tiles[number]))
                visit(down, across, values[: down.stop - top, : across.stop - across.start])

        # A band is gathered once, unless there are too few to share evenly among the threads.
        n_parts = 1 if whole_bands or len(bands) >= EVEN_SHARE * n_threads() else n_threads()
        jobs = [
            (top, part)
            for top in bands
            for part in _runs(range(top // width * upper_half, len(columns.tiles)), n_parts)
        ]
        work = len(rows) * columns.size * (width_of(X) + sizes.VALUE_COST)
        with serial_blas:
            side_by_side(of_band, jobs, len(jobs) if work >= THREADED_WORK else 1)


def _part(rows: Prepared, indices: Array) -> Prepared:
    """These rows, with no copy if they follow one another."""
    if indices[-1] - indices[0] == len(indices) - 1 and (indices[1:] > indices[:-1]).all():
        return map_rows(lambda array: array[indices[0] : indices[-1] + 1], rows)
    return map_rows(lambda array: array.take(indices, axis=0), rows)


def _through_the_normal(X: Matrix, rows: Array, Z: Matrix, columns: Array, coef: Array) -> Array:
    if isinstance(X, SparseRows):
        return take(X, rows).in_use() @ (coef @ like_sparse(take(Z, columns)).in_use())
    with serial_blas:
        return (X @ (coef @ dense(Z)[columns]))[rows]


def _runs(numbers: range, count: int) -> list[range]:
    step = max(-(-len(numbers) // count), 1)
    return [numbers[start : start + step] for start in range(0, len(numbers), step)]
