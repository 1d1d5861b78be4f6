"""The primal active-set method, which turns a nearly optimal point into an exact one.

    while some variable violates the optimality conditions:
        solve those conditions on the free variables, which gives a direction
        if a bound is in the way, go as far as it, and hold that variable there
        otherwise go the whole way, and free the variables that their bounds no longer hold

Each step factorises a matrix, so the method suits only a point that has few variables misplaced.
"""

import jax.numpy as jnp
from jax import lax, named_scope

from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import Block
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.solvers.bordered import solve_bordered


def snap(constraints: Constraints, beta: Array, at_lower: Array, at_upper: Array) -> Array:
    """Return a feasible point near β, with the given variables exactly on their bounds."""
    xp = namespace(beta)
    beta = xp.where(at_upper, constraints.upper, beta)
    return constraints.project(xp.where(at_lower, constraints.lower, beta))


@named_scope("active_set")
def finish(block: Block, beta: Array, target: Array, max_steps: Array | int) -> Array:
    """Improve a feasible β until its violation is under `target`, or the steps run out."""
    constraints, Q = block.constraints, block.matrix()

    def residual_at(beta: Array) -> Array:
        return block.residual - Q @ (beta - block.beta)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """Take one step. The carry is β, its residual, the mask that may move, and a count."""
        beta, residual, free, count = carry
        direction = solve_bordered(Q, constraints.groups & free[None], residual)
        bound = jnp.where(direction > 0, constraints.upper, constraints.lower)
        length_to_bound = jnp.where(direction != 0, (bound - beta) / direction, jnp.inf)
        length = jnp.minimum(length_to_bound.min(), 1)
        blocked = length_to_bound <= length
        beta = constraints.rebalance(jnp.where(blocked, bound, beta + length * direction))

        residual = residual_at(beta)
        bias = constraints.bias(beta, residual)
        violates = constraints.variable_violations(beta, residual, bias) > 0.25 * target
        free = jnp.where(blocked.any(), free & ~blocked, constraints.free(beta) | violates)
        return beta, residual, free, count + 1

    def going(carry: tuple[Array, ...]) -> Array:
        beta, residual, _, count = carry
        return (constraints.violation(beta, residual) > target) & (count < max_steps)

    start: tuple[Array, ...] = (beta, residual_at(beta), constraints.free(beta), jnp.int32(0))
    return lax.while_loop(going, step, start)[0]
