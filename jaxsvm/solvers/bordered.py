"""The optimality conditions on the free variables, as one linear system.

    [ Q  Eᵀ ] [ x ]   [ r ]
    [ E  0  ] [ b ] = [ s ]        E marks each group's members

Duplicate rows and low-rank kernels make it singular. It is solved with a small ridge, whose error
refinement removes, so it gives a solution wherever one exists and a finite value elsewhere.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

REFINEMENTS = 3


def rounding_ridge(diagonal: Array) -> Array:
    """A ridge just above the rounding in the eigenvalues of a matrix with this diagonal."""
    eps, diagonal = jnp.finfo(diagonal.dtype).eps, jnp.abs(diagonal)
    scale = jnp.where(diagonal.max() > 0, diagonal.max(), 1)
    return 4 * eps * len(diagonal) ** 0.5 * jnp.maximum(diagonal, eps**0.5 * scale)


def solve_bordered(Q: Array, members: Array, r: Array, s: Array) -> tuple[Array, Array]:
    """x and b. Variables that are no group's members get x = 0, and empty groups b = 0."""
    free, occupied = members.any(axis=0), members.any(axis=1)
    Q, E = jnp.where(free[:, None] & free[None, :], Q, 0), members.astype(Q.dtype)
    system = jnp.block([[Q, E.T], [E, jnp.zeros((len(E), len(E)), Q.dtype)]])
    empty = (~occupied).astype(Q.dtype)
    ridge = jnp.concatenate([jnp.where(free, rounding_ridge(jnp.diagonal(Q)), 1), empty])
    # LU rather than Cholesky, because the border and some kernels are indefinite.
    factors = lu_factor(system + jnp.diag(ridge))
    right = jnp.concatenate([jnp.where(free, r, 0), jnp.where(occupied, s, 0)])

    def refine(_: Array, solution: Array) -> Array:
        return solution + lu_solve(factors, right - system @ solution)

    solution = lax.fori_loop(0, REFINEMENTS + 1, refine, jnp.zeros_like(right))
    return solution[: len(Q)], solution[len(Q) :]
