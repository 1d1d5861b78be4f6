"""Mercer's condition, checked on a sample."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsvm.kernels.base import Kernel


def _gram_matrix(kernel: Kernel, X: ArrayLike) -> Array:
    return jnp.asarray(X) if kernel.is_precomputed else kernel(X, X)


def smallest_eigenvalue(kernel: Kernel, X: ArrayLike) -> Array:
    """The smallest eigenvalue of the Gram matrix of X. It forms that matrix, so pass a sample."""
    return jnp.linalg.eigvalsh(_gram_matrix(kernel, X))[0]


def is_positive_semidefinite(kernel: Kernel, X: ArrayLike) -> Array:
    """Whether the Gram matrix of X is symmetric with no eigenvalue below zero, rounding aside.

    False proves that the function is no kernel. True speaks only for these rows.
    """
    K = _gram_matrix(kernel, X)
    eigenvalues = jnp.linalg.eigvalsh(K)
    # Two thirds of the digits: kernel values carry more rounding than one operation's.
    rounding = jnp.finfo(K.dtype).eps ** (2 / 3)
    symmetric = jnp.abs(K - K.T).max() <= rounding * jnp.abs(K).max()
    return symmetric & (eigenvalues[0] >= -rounding * jnp.abs(K).max() * len(K) ** 0.5)
