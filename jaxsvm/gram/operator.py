"""K(X, Z) as an operator. All kernel work is a block, a product or a product's slope.

There are two schedulers, which have the same methods. For NumPy's arrays the host walks the tiles,
and nothing is compiled for a number of rows. For JAX's, which are traced or on a card, XLA walks
them.
"""

import jax.numpy as jnp
import numpy as np

from jaxsvm.gram import host_slopes, scan_tiles
from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.prepared import centre_for, in_precision_of, prepare
from jaxsvm.gram.scan_tiles import ScannedMatrix
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix, Table, as_matrix, centre_of, dense, tidy
from jaxsvm.rows.points import like_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, in_library_of, in_numpy, namespace

KernelMatrix = HostMatrix | ScannedMatrix


def kernel_matrix(kernel: Kernel, X: Matrix, Z: Matrix) -> KernelMatrix:
    if namespace(X, Z) is np:
        kernel = in_precision_of(X, kernel)
        (rows, _), (columns, _) = prepare(kernel, centre_for(kernel, Z), X, Z)
        return HostMatrix(kernel, rows, columns)
    kernel, centre = kernel.astype(X.dtype), centre_of(Z)
    return ScannedMatrix(kernel, kernel.prepare(X, centre), kernel.prepare(Z, centre))


@np.errstate(all="ignore")
def kernel_values(kernel: Kernel, X: Table, Z: Table) -> np.ndarray:
    """K(X, Z) of a caller's known rows, held whole."""
    if kernel.is_precomputed:
        return tidy(X, dense=True)
    kernel.check(np.shape(Z)[1])
    columns = as_matrix(Z, "Z")
    K = kernel_matrix(*in_numpy((kernel, as_matrix(X, "X", like=columns), columns)))
    return np.asarray(K.block(np.arange(X.shape[0]), np.arange(Z.shape[0])))


def kernel_expansion(kernel: Kernel, X: Matrix, Z: Matrix, coef: Array, support: Array) -> Array:
    """Σⱼ coef[j] k(x, Z[j]) over the mask `support`, for every row x of X."""
    if kernel.is_precomputed:
        return dense(X) @ coef
    xp = namespace(X, Z)
    if kernel.is_linear and isinstance(X, SparseRows) and xp is jnp:
        return X.inner_times(like_sparse(Z), jnp.where(support, coef, 0))
    return kernel_matrix(kernel, X, Z).times(coef, support, xp.ones(X.shape[0], bool))


def kernel_slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """The gradient in the kernel's parameters of Σ left · K right, over tasks × splits × rows.

    Each task's K is the Gram matrix of its `rows` of X. Its splits take the same tiles, so that
    each kernel value is differentiated once.
    """
    scheduler = host_slopes if namespace(X, left) is np else scan_tiles
    return in_library_of(left, scheduler.slope(kernel, X, rows, left, right))
