"""Running `Kernel.prepare`, the work that a kernel does on each row by itself.

A built-in kernel prepares known rows in NumPy. A user's kernel runs in XLA, and is given the rows
in pieces of one size, so that a new number of rows needs no new compilation.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.mapped import Mapped, features
from jaxsvm.rows.matrix import Matrix, centre_of, is_near_origin, map_rows, shareable
from jaxsvm.rows.points import may_cancel, unguarded
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, T, in_library_of, in_numpy, namespace, pick
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import parallel_map

# The fewest rows of a piece repay a call to XLA, and the most keep a small table from much padding.
PIECE_ROWS = (256, 4096)


class PreparedRows(NamedTuple):
    """The result of `Kernel.prepare`, and k(x, x) for each of its rows."""

    rows: Prepared
    diagonal: Array


def centre_for(kernel: Kernel, X: Matrix) -> Array:
    """Return the point for `prepare` to subtract. A scalar tells a built-in kernel not to."""
    return np.zeros((), X.dtype) if kernel.has_numpy_form and is_near_origin(X) else centre_of(X)


@np.errstate(over="ignore")
def in_precision_of(X: Matrix, kernel: Kernel) -> Kernel:
    """Return `kernel.astype(X.dtype)` with NumPy's arrays, which needs no compilation."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, X.dtype), kernel)


def prepare(kernel: Kernel, centre: Array, *matrices: Matrix) -> list[PreparedRows]:
    """Prepare the known rows of K(X, X) or K(X, Z).

    They keep their guards against cancellation only if they need them, since a guard slows every
    tile.
    """
    sides = [prepare_guarded(kernel, X, centre) for X in matrices]
    return sides if may_cancel(sides[0].rows, sides[-1].rows) else unguarded(sides)


def prepare_guarded(kernel: Kernel, X: Matrix, centre: Array) -> PreparedRows:
    """Prepare known rows, and leave them any guards that the kernel gives them."""
    if kernel.has_numpy_form and namespace(X) is np:
        rows = kernel.prepare(np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X, centre)
        return PreparedRows(rows, kernel.diagonal(rows))
    return _in_pieces(partial(prepare_whole, kernel, centre=centre), X)


@compiled()
def prepare_whole(kernel: Kernel, X: Matrix, centre: Array) -> PreparedRows:
    """Prepare all the rows in one compiled call."""
    rows = kernel.prepare(X, centre)
    return PreparedRows(rows, kernel.diagonal(rows))


def mapped_rows(kernel: Mapped, X: Matrix) -> Array:
    """Return the features that the inner kernel of a `Mapped` one sees for the known rows X."""
    # A prediction pads a few rows to this number, and a whole piece would be many times larger.
    if X.shape[0] == sizes.FEWEST_PREDICTED:
        return in_library_of(X, _features(kernel, X))
    return _in_pieces(partial(_features, kernel), X)


@compiled()
def _features(kernel: Mapped, X: Matrix) -> Array:
    return features(kernel.astype(X.dtype), X)


def _in_pieces(function: Callable[[Matrix], T], X: Matrix) -> T:
    """Return `function(X)` in X's library. Each array of the result has an entry for each row."""
    if not isinstance(X, np.ndarray):
        return in_library_of(X, function(X))
    # A piece and its result stay in a core's cache together.
    size = int(np.clip(sizes.CACHE_NUMBERS // (2 * X.shape[1]), *PIECE_ROWS))

    def of_piece(start: int) -> T:
        return in_numpy(function(gather(X, np.arange(start, min(start + size, len(X))), size)))

    def write(start: int, piece: T) -> None:
        for array, part in zip(jax.tree.leaves(whole), jax.tree.leaves(piece), strict=True):
            array[start : start + size] = part[: len(X) - start]

    # The first piece compiles the function, and shows the shapes of the result.
    first = of_piece(0)
    whole = jax.tree.map(lambda leaf: shareable((len(X), *leaf.shape[1:]), leaf.dtype), first)
    write(0, first)
    parallel_map(lambda start: write(start, of_piece(start)), range(size, len(X), size))
    return whole


@compiled()
def _picked(array: Array, indices: Array) -> Array:
    return pick(array, indices)


def gather(rows: Prepared, indices: Array, capacity: int, used: int | None = None) -> Prepared:
    """Copy some rows into arrays of the fixed length `capacity`, for compiled code to read.

    The rows are repeated to fill the first `used` places, or by default all of them. Any further
    places hold arbitrary values.
    """
    count = used or capacity
    indices = indices if len(indices) == count else indices.take(np.arange(count), mode="wrap")
    if namespace(rows) is not np:
        return map_rows(partial(_picked, indices=jax.device_put(indices.astype(np.int32))), rows)

    def of_array(array: Array) -> Array:
        chunk = shareable((capacity, *array.shape[1:]), array.dtype)
        np.take(array, indices, 0, chunk[:count], mode="clip")
        return chunk

    return map_rows(of_array, rows)
