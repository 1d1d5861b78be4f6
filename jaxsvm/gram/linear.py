"""Products with the matrix of a linear kernel, which need no kernel values.

K coef = X (Zᵀ coef), so one pass over Z gives the normal w, and one pass over X gives the product.
"""

import jax.numpy as jnp
import numpy as np

from jaxsvm.rows.matrix import Matrix, dense, take
from jaxsvm.rows.points import like_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import serial_blas


def linear_product(X: Matrix, Z: Matrix, coef: Array, columns: Array, rows: Array) -> Array:
    """Return X Zᵀ coef, right at least on the mask `rows`, for a coef that is 0 off `columns`.

    In JAX, sparse rows must be whole matrices, and not selections that `take` has made.
    """
    if namespace(X, Z, coef) is not np:
        return _linear_product(X, Z, coef, columns)
    used = np.flatnonzero(columns)
    if not isinstance(X, SparseRows):
        with serial_blas:
            return X @ (coef[used] @ dense(Z)[used])
    normal, sums = coef[used] @ like_sparse(take(Z, used)).in_use(), np.zeros(len(rows), coef.dtype)
    sums[rows] = take(X, np.flatnonzero(rows)).in_use() @ normal
    return sums


@compiled()
def _linear_product(X: Matrix, Z: Matrix, coef: Array, columns: Array) -> Array:
    """Compute `linear_product` in XLA, for every row."""
    coef = jnp.where(columns, coef, 0)
    if isinstance(X, SparseRows):
        return X.inner_times(like_sparse(Z), coef)
    # Over many rows in float32, XLA's sum is as quick as its matrix product and rounds less.
    return X @ (coef[:, None] * dense(Z)).sum(axis=0)
