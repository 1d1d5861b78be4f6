"""The work that a kernel does on each row by itself.

A built-in kernel does it in NumPy on known rows. For a user's kernel they go in pieces of one
size, so nothing is compiled for their number.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.mapped import Mapped, features
from jaxsvm.rows.matrix import Matrix, centre_of, is_near_origin, map_rows, shareable
from jaxsvm.rows.points import guards_of, map_guards, may_cancel
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, in_library_of, in_numpy, namespace, pick
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import side_by_side

# A piece has about so many numbers, with the fewest and the most rows.
PIECE_NUMBERS, PIECE_ROWS = 2**16, (256, 4096)
T = TypeVar("T")


class PreparedRows(NamedTuple):
    rows: Prepared
    diagonal: Array


def centre_for(kernel: Kernel, X: Matrix) -> Array:
    """The point for `prepare` to subtract. A built-in kernel takes a scalar for none."""
    return np.zeros((), X.dtype) if kernel.has_numpy_form and is_near_origin(X) else centre_of(X)


def prepare(kernel: Kernel, centre: Array, *matrices: Matrix) -> list[PreparedRows]:
    """One or two sets of rows. They keep a guard against cancellation only if they need it."""
    lean = [prepare_in_pieces(kernel, X, centre, keeps_given=False) for X in matrices]
    if not guards_of(lean[0].rows):
        return lean
    if may_cancel(lean[0].rows, lean[-1].rows):
        return [prepare_in_pieces(kernel, X, centre, keeps_given=True) for X in matrices]
    return [PreparedRows(unguarded(rows), diagonal) for rows, diagonal in lean]


def unguarded(rows: Prepared) -> Prepared:
    return map_guards(lambda _: None, rows)


def prepare_in_pieces(kernel: Kernel, X: Matrix, centre: Array, keeps_given: bool) -> PreparedRows:
    if kernel.has_numpy_form and namespace(X) is np:
        rows = kernel.prepare(np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X, centre)
        return PreparedRows(rows, kernel.diagonal(rows))
    return _in_pieces(partial(prepare_whole, kernel, centre=centre, keeps_given=keeps_given), X)


@compiled("keeps_given")
def prepare_whole(kernel: Kernel, X: Matrix, centre: Array, keeps_given: bool) -> PreparedRows:
    rows = kernel.prepare(X, centre)
    kept = rows if keeps_given else map_guards(lambda guard: guard._replace(given=None), rows)
    return PreparedRows(kept, kernel.diagonal(rows))


@np.errstate(over="ignore")
def in_precision_of(X: Matrix, kernel: Kernel) -> Kernel:
    """`kernel.astype` in NumPy, which compiles nothing."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, X.dtype), kernel)


def mapped_rows(kernel: Mapped, X: Matrix) -> Array:
    """What its inner kernel sees of X."""
    # A prediction pads a few rows to this size, which a piece would make many times larger.
    if X.shape[0] == sizes.FEWEST_PREDICTED:
        return in_library_of(X, _features(kernel, X))
    return _in_pieces(partial(_features, kernel), X)


@compiled()
def _features(kernel: Mapped, X: Matrix) -> Array:
    return features(kernel.astype(X.dtype), X)


def _in_pieces(function: Callable[[Matrix], T], X: Matrix) -> T:
    """`function(X)` in X's library. Each array of its result has an entry for each row."""
    if namespace(X) is not np:
        return function(X)
    if isinstance(X, SparseRows):
        return in_numpy(function(X))
    size = int(np.clip(PIECE_NUMBERS // X.shape[1], *PIECE_ROWS))

    def piece(start: int) -> T:
        if (count := len(part := X[start : start + size])) < size:
            part = gather(part, np.arange(count), size)
        return function(part)

    def write(start: int, found: T) -> None:
        for whole, leaf in zip(wholes, jax.tree.leaves(found), strict=True):
            whole[start : start + size] = np.asarray(leaf)[: len(X) - start]

    first = in_numpy(piece(0))
    leaves, structure = jax.tree.flatten(first)
    if len(X) <= size:
        wholes = [leaf[: len(X)] for leaf in leaves]
    else:
        wholes = [shareable((len(X), *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        write(0, first)
        side_by_side(lambda start: write(start, piece(start)), range(size, len(X), size))
    return jax.tree.unflatten(structure, wholes)


@compiled()
def _picked(array: Array, indices: Array) -> Array:
    return pick(array, indices)


def gather(rows: Prepared, indices: Array, capacity: int, used: int | None = None) -> Prepared:
    """These rows, repeated to fill the `used` places of `capacity`. The rest are never read."""
    count = used or capacity
    indices = indices if len(indices) == count else indices.take(np.arange(count), mode="wrap")
    if namespace(rows) is not np:
        return map_rows(partial(_picked, indices=jax.device_put(indices.astype(np.int32))), rows)

    def of_array(array: Array) -> Array:
        chunk = shareable((capacity, *array.shape[1:]), array.dtype)
        np.take(array, indices, 0, chunk[:count], mode="clip")
        return chunk

    return map_rows(of_array, rows)
