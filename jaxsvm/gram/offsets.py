"""Moving the rows of a linear kernel to the origin, and correcting the bias for it.

A large offset in a feature would take the digits of the inner products. In every formulation but
one class the coefficients sum to 0, so moving the rows by c changes only the bias, by ⟨w, c⟩.
"""

import numpy as np

from jaxsvm.kernels import Kernel
from jaxsvm.rows.matrix import Matrix, dense, offset_of
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, namespace, sums_at
from jaxsvm.runtime.compiling import compiled_unless_numpy


def _is_movable(kernel: Kernel, X: Matrix) -> bool:
    """Return whether the rows can be moved. Moving sparse rows would fill in their zeros."""
    return kernel.is_linear and not isinstance(X, SparseRows)


def without_offset(kernel: Kernel, X: Matrix) -> Matrix:
    """Return a linear kernel's rows less any large offset, and other rows as they are."""
    return _moved(dense(X)) if _is_movable(kernel, X) else X


def bias_with_offset(
    kernel: Kernel, X: Matrix, coef: Array, bias: Array, pairs: Array | None = None
) -> Array:
    """Return the bias for the rows X, given that of a fit to `without_offset(kernel, X)`.

    With several pairs of classes, `pairs` has the number of the pair of each entry of `coef`.
    """
    if not _is_movable(kernel, X):
        return bias
    shares = _bias_shares(coef, dense(X))
    if pairs is None:
        return bias - shares.sum()
    return bias - sums_at(pairs.ravel(), shares.ravel(), len(bias))


@compiled_unless_numpy
def _moved(X: Array) -> Array:
    offset = offset_of(X)
    return X if isinstance(X, np.ndarray) and not offset.any() else X - offset[None]


@compiled_unless_numpy
def _bias_shares(coef: Array, X: Array) -> Array:
    """Return each coefficient's share of ⟨w, c⟩, by which the moved fit's bias is too high."""
    xp, offset = namespace(X), offset_of(X)
    if xp is np and not offset.any():
        return xp.zeros_like(coef)
    along_offset = xp.einsum("ij,j->i", X - offset[None], offset)
    return coef * xp.broadcast_to(along_offset, coef.shape)
