"""Checking Mercer's condition on a sample of rows."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsvm.kernels.base import Kernel


def _gram_matrix(kernel: Kernel, X: ArrayLike) -> Array:
    return jnp.asarray(X) if kernel.is_precomputed else kernel(X, X)


def smallest_eigenvalue(kernel: Kernel, X: ArrayLike) -> Array:
    """Compute the smallest eigenvalue of the Gram matrix of some rows.

    Parameters
    ----------
    kernel : Kernel
        The kernel to test.
    X : array of shape (n_rows, n_features)
        The rows, or a precomputed kernel's matrix. The whole matrix is formed, so pass a sample.

    Returns
    -------
    scalar
        The eigenvalue. If it is clearly below zero, the kernel fails Mercer's condition.
    """
    return jnp.linalg.eigvalsh(_gram_matrix(kernel, X))[0]


def is_positive_semidefinite(kernel: Kernel, X: ArrayLike) -> Array:
    """Test whether a Gram matrix is symmetric and has no eigenvalue below zero, rounding aside.

    Parameters
    ----------
    kernel : Kernel
        The kernel to test.
    X : array of shape (n_rows, n_features)
        The rows, or a precomputed kernel's matrix. The whole matrix is formed, so pass a sample.

    Returns
    -------
    boolean scalar
        False proves that the function is no kernel. True speaks only for these rows.
    """
    K = _gram_matrix(kernel, X)
    # Only two thirds of the digits count, since a kernel value has been rounded many times.
    rounding = jnp.finfo(K.dtype).eps ** (2 / 3) * jnp.abs(K).max()
    is_symmetric = jnp.abs(K - K.T).max() <= rounding
    return is_symmetric & (jnp.linalg.eigvalsh(K)[0] >= -rounding * len(K) ** 0.5)
