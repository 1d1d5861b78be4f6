"""Checks on a user's kernel, or on a matrix of its values."""

import math
import warnings

import numpy as np
from scipy import linalg

from jaxsvm import kernels
from jaxsvm.gram.operator import kernel_values
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Table, is_scipy_sparse, tidy
from jaxsvm.runtime.threads import serial_blas

# The rows on which a kernel is checked for Mercer's condition, which takes about a millisecond.
MERCER_SAMPLE = 256
# The relative error of a kernel value. It forgives a matrix that was computed in float32.
ROUNDING = 2.4e-5


def symmetric(K: np.ndarray) -> np.ndarray:
    """Return (K + Kᵀ) / 2, which is all of a user's matrix that the SVM's objective depends on."""
    if linalg.issymmetric(K):
        return K
    mean = 0.5 * (K + K.T)
    # A matrix that was computed in float32 may differ from its transpose by rounding alone.
    if np.abs(K - mean).max() > 1e-4 * np.abs(mean).max():
        warnings.warn("The kernel matrix is not symmetric; (K + Kᵀ) / 2 is used.", stacklevel=2)
    return mean


def is_definite(kernel: Kernel, X: Table, n_rows: int) -> bool:
    """Return whether Mercer's condition holds on a sample of the first `n_rows` rows."""
    if _always_definite(kernel):
        return True
    sample = np.linspace(0, n_rows - 1, min(MERCER_SAMPLE, n_rows)).astype(int)
    rows = X[sample]
    K = rows[:, sample] if kernel.is_precomputed else kernel_values(kernel, rows, rows)
    if not 0 < (largest := max(K.max(), -K.min())) < math.inf:
        return True
    if not kernel.is_precomputed and np.abs(K - K.T).max() > ROUNDING * largest:
        return False
    # A Cholesky factor exists just if no eigenvalue is below minus this ridge.
    K = (K / largest).astype(np.float32)
    K.flat[:: len(K) + 1] += ROUNDING * len(K) ** 0.5
    with serial_blas:
        return not linalg.lapack.spotrf(K.T, clean=False, overwrite_a=True)[1]


def check_mercer(kernel: Kernel, X: Table, n_rows: int, solver: str) -> None:
    """Warn of an indefinite kernel, or refuse it for a solver that needs a convex problem."""
    if is_definite(kernel, X, n_rows):
        return
    cause = "The kernel is not positive semidefinite on this data"
    if solver in ("newton", "osqp"):
        raise ValueError(f"{cause}, which solver={solver!r} needs. Use solver='smo'.")
    warnings.warn(
        f"{cause}, so the fit is one of several KKT points and may be poor. "
        "An RBF kernel has no such trouble.",
        stacklevel=2,
    )


def _always_definite(kernel: Kernel) -> bool:
    """Return whether the kernel is a built-in one that is positive semidefinite on any rows."""
    if type(kernel) is kernels.Polynomial:
        return bool(np.asarray(kernel.coef0) >= 0)
    rough = (kernels.Exponential, kernels.Laplacian, kernels.Matern)
    smooth = (kernels.Linear, kernels.RBF, kernels.RationalQuadratic, kernels.Tanimoto)
    return type(kernel) in (*smooth, *rough)


def refuse_serial_numbers(K: Table) -> None:
    """Refuse kernel values that still have the column of row numbers of LIBSVM's data files.

    A LIBSVM model does not say how wide K is, so the extra column would otherwise pass unnoticed.
    """
    is_from_file = is_scipy_sparse(K)
    first, values = tidy(K[:, [0]], dense=True).ravel(), np.asarray(K.data if is_from_file else K)
    counts_rows = (
        len(first) > (1 if is_from_file else 2) and (first == np.arange(len(first)) + 1).all()
    )
    is_only_whole_column = not (first % 1).any() and (values % 1).any()
    if counts_rows or (is_from_file and is_only_whole_column):
        raise ValueError(
            "The first column of X looks like the serial numbers at index 0 of a LIBSVM file. "
            "Give the kernel values alone, as X[:, 1:].toarray()."
        )
