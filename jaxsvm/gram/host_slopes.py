"""The gradient of a kernel product in the kernel's parameters, for known rows.

The host walks tiles of a fixed shape, and XLA differentiates each of them.
"""

import itertools

import jax
import numpy as np

from jaxsvm.gram.chunks import SPARSE_TILE
from jaxsvm.gram.host_tiles import XLA_SIDE
from jaxsvm.gram.prepared import gather, in_precision_of, prepare_guarded
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix, centre_of, has_many_sparse_columns, shareable
from jaxsvm.rows.points import may_cancel, unguarded
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import parallel_map, serial_blas

# The rows along one side of a tile, and their coefficients as splits × rows.
Side = tuple[Matrix, np.ndarray]


def slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """Compute `operator.kernel_slope` for NumPy's arrays."""
    kernel, centre = in_precision_of(X, kernel), centre_of(X)
    prepared = prepare_guarded(kernel, X, centre).rows
    is_guarded = may_cancel(prepared, prepared)
    side = XLA_SIDE if rows.shape[1] > XLA_SIDE else XLA_SIDE // 2
    height, width = SPARSE_TILE if has_many_sparse_columns(X) else (side, side)

    def total(slopes: list[Kernel]) -> Kernel:
        return jax.tree.map(lambda own, *terms: sum(terms, np.zeros_like(own)), kernel, *slopes)

    def of_tile(sides: tuple[Side, ...]) -> Kernel:
        (x, of_rows), (z, of_columns) = sides
        weights = np.matmul(of_rows.T, of_columns, out=shareable((height, width), X.dtype))
        return in_numpy(_tile_slope(kernel, x, z, centre, weights, is_guarded))

    def of_task(task: int) -> Kernel:
        down = _sides(X, rows[task], left[task], height)
        across = _sides(X, rows[task], right[task], width)
        return total(parallel_map(of_tile, list(itertools.product(down, across))))

    with serial_blas:
        return total(parallel_map(of_task, range(len(rows))))


def _sides(X: Matrix, rows: Array, coef: Array, size: int) -> list[Side]:
    """Cut those `rows` of X that have a coefficient in any split into parts of one `size`."""
    used, sides = np.flatnonzero(coef.any(axis=0)), []
    for start in range(0, len(used), size):
        some, padded = used[start : start + size], np.zeros((len(coef), size), X.dtype)
        padded[:, : len(some)] = coef[:, some]
        sides.append((gather(X, rows[some], size), padded))
    return sides


@compiled("is_guarded", is_tile=True)
def _tile_slope(
    kernel: Kernel, X: Matrix, Z: Matrix, centre: Array, weights: Array, is_guarded: bool
) -> Kernel:
    """Return the gradient of Σᵢⱼ weights[i, j] k(X[i], Z[j]) in the kernel's parameters."""

    def values(kernel: Kernel) -> Array:
        prepared = (kernel.prepare(X, centre), kernel.prepare(Z, centre))
        return kernel.between(*(prepared if is_guarded else unguarded(prepared)))

    _, pull_back = jax.vjp(values, kernel)
    return pull_back(weights)[0]
