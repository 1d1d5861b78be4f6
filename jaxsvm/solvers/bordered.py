"""The optimality conditions on the free variables, as one linear system.

    [ Q  Eᵀ ] [ x ]   [ r ]
    [ E  0  ] [ b ] = [ 0 ]        E marks each group's members

Duplicate rows and low-rank kernels make it singular. It is solved with a small ridge, whose error
iterative refinement then removes. The result is a solution wherever one exists, and is finite
elsewhere.
"""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxsvm.problem.qp import Block
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.control import one_at_a_time
from jaxsvm.solvers.blocks import native_on_cpu

# Each refinement gains the digits between the ridge and the least eigenvalue, as in `dense.cc`.
REFINEMENTS = 3


def rounding_ridge(diagonal: Array) -> Array:
    """Return a ridge just above the rounding in the eigenvalues of a matrix with this diagonal."""
    xp = namespace(diagonal)
    eps, diagonal = xp.finfo(diagonal.dtype).eps, xp.abs(diagonal)
    scale = xp.where(diagonal.max() > 0, diagonal.max(), 1)
    return 4 * eps * len(diagonal) ** 0.5 * xp.maximum(diagonal, eps**0.5 * scale)


def solve_small(matrix: Array, vector: Array) -> Array:
    """Solve for one or two unknowns by Cramer's rule, since a factorisation is slow to compile."""
    if len(vector) == 1:
        return vector / matrix[0]
    ((a, b), (c, d)), (u, v) = matrix, vector
    return namespace(matrix).stack([d * u - b * v, a * v - c * u]) / (a * d - b * c)[None]


@native_on_cpu("newton_step")
def newton_step(block: Block, *_: Array) -> tuple[Array, Array]:
    """Return x for r = the block's residual, on its movable variables, and a count of one step."""
    members = block.constraints.groups & block.constraints.movable[None]
    return solve_bordered(block.matrix(), members, block.residual), jnp.int32(1)


def solve_bordered(Q: Array, members: Array, r: Array) -> Array:
    """Return x, for the groups × variables mask E = `members`. It is 0 for the other variables."""
    free, occupied = members.any(axis=0), members.any(axis=1)
    Q, E = jnp.where(free[:, None] & free[None, :], Q, 0), members.astype(Q.dtype)
    system = jnp.block([[Q, E.T], [E, jnp.zeros((len(E), len(E)), Q.dtype)]])
    # An unused variable or group gets a 1 on the diagonal, which holds its unknown at 0.
    empty = (~occupied).astype(Q.dtype)
    ridge = jnp.concatenate([jnp.where(free, rounding_ridge(jnp.diagonal(Q)), 1), empty])
    # Cholesky would fail, because the border and some kernels are indefinite. Under `vmap` the
    # systems are taken in turn, because a GPU's batched LU is meant for small matrices.
    factors = one_at_a_time(lambda matrix: lu_factor(matrix), system + jnp.diag(ridge))
    right = jnp.concatenate([jnp.where(free, r, 0), jnp.zeros_like(empty)])

    def refine(_: Array, solution: Array) -> Array:
        return solution + lu_solve(factors, right - system @ solution)

    return lax.fori_loop(0, REFINEMENTS + 1, refine, jnp.zeros_like(right))[: len(Q)]
