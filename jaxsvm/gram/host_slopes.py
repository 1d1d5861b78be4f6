"""The slope of a kernel product in the kernel's parameters, for known values."""

import itertools

import jax
import numpy as np

from jaxsvm.gram.chunks import SPARSE_TILE
from jaxsvm.gram.host_tiles import SIDE
from jaxsvm.gram.prepared import gather, in_precision_of, prepare_in_pieces, unguarded
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix, centre_of, has_many_sparse_columns, shareable
from jaxsvm.rows.points import may_cancel
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import serial_blas, side_by_side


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
    with serial_blas:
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
