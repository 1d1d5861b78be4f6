"""An approximate inverse of a large kernel matrix, as a preconditioner for conjugate gradients.

Take the matrix for the covariance of some variables. An inverse Cholesky factor regresses each
variable on all the earlier ones. Vecchia's approximation regresses it only on a few pivots, which
carry the smooth part of the kernel, and on its nearest earlier neighbours, which carry the rough
part. Its cost grows as the square of the rows, where a whole factor's grows as the cube.
"""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxsvm.runtime.arrays import Array
from jaxsvm.solvers.conjugate_gradients import LinearMap

# With these, an exponential kernel of 8,000 rows gains a digit every three steps. Half the pivots
# take half as many steps again, and twice the neighbours take none fewer.
N_PIVOTS, N_NEIGHBOURS = 1024, 16
# The regressions are done in batches, whose rows of the matrix stay in a core's cache.
BATCH_SIZE = 32


def approximate_inverse(K: Array, ridge: Array, is_valid: Array) -> LinearMap:
    """Return a function that multiplies by about (K + diag(ridge))⁻¹, among the valid rows.

    The first rows are the pivots, so the order should be random. The function gives NaN if the
    matrix turns out to be indefinite.
    """
    n_pivots = min(N_PIVOTS, len(K) // 2)
    numbers = jnp.arange(len(K), dtype=jnp.int32)

    def covariance(rows: Array, is_used: Array, explained: Array | float = 0) -> Array:
        """Return the block of these rows less `explained`, with the identity for unused rows."""
        values = K[rows[:, None], rows[None, :]] + jnp.diag(ridge[rows]) - explained
        identity = jnp.eye(len(rows), dtype=K.dtype)
        return jnp.where(is_used[:, None] & is_used[None, :], values, identity)

    factor = jnp.linalg.cholesky(covariance(numbers[:n_pivots], is_valid[:n_pivots]))
    whitening = solve_triangular(factor, jnp.diag(is_valid[:n_pivots].astype(K.dtype)), lower=True)
    loadings = K[:, :n_pivots] @ whitening.T

    def regress(row: Array) -> tuple[Array, Array]:
        """Return the row and its neighbours, and the weights that give its standardised error."""
        is_earlier = is_valid & (numbers >= n_pivots) & (numbers < row)
        closeness = jnp.where(is_earlier, K[row], -jnp.inf)
        _, neighbours = lax.top_k(closeness, min(N_NEIGHBOURS, n_pivots))
        rows, is_used = jnp.append(row, neighbours), jnp.append(True, is_earlier[neighbours])
        given_pivots = covariance(rows, is_used, loadings[rows] @ loadings[rows].T)
        weights = jnp.linalg.solve(given_pivots, jnp.eye(len(rows), dtype=K.dtype)[0])
        return rows, jnp.where(is_valid[row], weights / jnp.sqrt(weights[0]), 0)

    rows, weights = lax.map(regress, numbers[n_pivots:], batch_size=BATCH_SIZE)

    def inverse(values: Array) -> Array:
        of_pivots = matrix_times(whitening, values[:n_pivots])
        unexplained = values - matrix_times(loadings, of_pivots)
        errors = (weights * unexplained[rows]).sum(axis=1, keepdims=True)
        result = jnp.zeros_like(values).at[rows].add(weights * errors)
        of_pivots -= _transpose_times(loadings, result)
        return result.at[:n_pivots].set(_transpose_times(whitening, of_pivots))

    return inverse


def matrix_times(matrix: Array, vector: Array) -> Array:
    """Return `matrix @ vector` as a sum. On a CPU, XLA's own product can be ten times slower."""
    return (matrix * vector[None, :]).sum(axis=1)


def _transpose_times(matrix: Array, vector: Array) -> Array:
    """Return `matrix.T @ vector`, without the copy that XLA makes of a transposed matrix."""
    return (matrix * vector[:, None]).sum(axis=0)
