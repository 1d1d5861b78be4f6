"""The kernel matrix K(X, Z) as an operator, which need never be held whole.

`kernel_matrix` returns one of three implementations. Each has the methods `block`, `times` and
`times_by_class`, which `ScannedMatrix` describes.

- `HostMatrix` is for NumPy's arrays. Python walks the tiles, so no size needs compiling.
- `ScannedMatrix` is for JAX's arrays, which are traced or on a GPU. XLA walks the tiles.
- `PrecomputedMatrix` is for values that the caller has computed already.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.gram import host_slopes, scan_tiles
from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.linear import linear_product
from jaxsvm.gram.prepared import centre_for, in_precision_of, prepare
from jaxsvm.gram.scan_tiles import ScannedMatrix
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix, Table, as_matrix, centre_of, dense
from jaxsvm.runtime.arrays import Array, in_library_of, in_numpy, namespace


class PrecomputedMatrix(NamedTuple):
    """The operator of a precomputed kernel, whose input is the matrix itself."""

    values: Array

    def block(self, rows: Array, columns: Array) -> Array:
        return self.values[rows[:, None], columns[None, :]]

    def times(self, coef: Array, columns: Array, rows: Array) -> Array:
        return self.values @ coef

    def times_by_class(self, coef: Array, labels: Array, n_classes: int) -> Array:
        K = self.values
        if isinstance(K, np.ndarray):
            return np.stack([K[:, labels == c] @ coef[labels == c] for c in range(n_classes)])
        classes = jnp.arange(n_classes, dtype=labels.dtype)
        return lax.map(lambda c: K @ jnp.where((labels == c)[:, None], coef, 0), classes)


def kernel_matrix(
    kernel: Kernel, X: Matrix, Z: Matrix
) -> HostMatrix | ScannedMatrix | PrecomputedMatrix:
    """Return the operator K(X, Z), which works in the library and the precision of the rows."""
    if kernel.is_precomputed:
        return PrecomputedMatrix(dense(X))
    if namespace(X, Z) is np:
        kernel = in_precision_of(X, kernel)
        (rows, _), (columns, _) = prepare(kernel, centre_for(kernel, Z), X, Z)
        return HostMatrix(kernel, rows, columns)
    kernel, centre = kernel.astype(X.dtype), centre_of(Z)
    return ScannedMatrix(kernel, kernel.prepare(X, centre), kernel.prepare(Z, centre))


@np.errstate(all="ignore")
def kernel_values(kernel: Kernel, X: Table, Z: Table) -> np.ndarray:
    """Return the whole of K(X, Z) for NumPy or SciPy matrices. An overflow is left in it."""
    kernel.check(np.shape(Z)[1])
    columns = as_matrix(Z, "Z")
    K = kernel_matrix(*in_numpy((kernel, as_matrix(X, "X", like=columns), columns)))
    return np.asarray(K.block(np.arange(X.shape[0]), np.arange(Z.shape[0])))


def kernel_expansion(kernel: Kernel, X: Matrix, Z: Matrix, coef: Array, support: Array) -> Array:
    """Return Σⱼ coef[j] k(x, Z[j]) over the mask `support`, for every row x of X."""
    every_row = namespace(X, Z).ones(X.shape[0], bool)
    if kernel.is_linear:
        return linear_product(X, Z, coef, support, every_row)
    return kernel_matrix(kernel, X, Z).times(coef, support, every_row)


def kernel_slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """Return the gradient of Σ leftᵀ K right in the kernel's parameters.

    The sum is over tasks and splits. `rows` is tasks × rows, and a task's K is the Gram matrix of
    those rows of X. `left` and `right` are tasks × splits × rows. The splits of a task share its
    tiles, so that each kernel value is differentiated only once.
    """
    slope = host_slopes.slope if namespace(X, left) is np else scan_tiles.slope
    return in_library_of(left, slope(kernel, X, rows, left, right))
