"""The primal active-set method, which turns a nearly optimal point into an exact one.

Solve the optimality conditions on the free variables. If a bound is in the way, go as far as it and
leave that variable there. If not, free the variables that their bounds no longer hold.
"""

import jax.numpy as jnp
from jax import lax, named_scope

from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import Block
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.solvers.bordered import solve_bordered


def snap(constraints: Constraints, beta: Array, at_lower: Array, at_upper: Array) -> Array:
    """A feasible point with the given variables exactly on their bounds."""
    xp = namespace(beta)
    beta = xp.where(at_lower, constraints.lower, xp.where(at_upper, constraints.upper, beta))
    return constraints.project(beta)


@named_scope("active_set")
def finish(block: Block, beta: Array, target: Array, max_steps: Array | int) -> Array:
    """Improve a feasible β until its violation is under `target`, or the steps run out."""
    constraints, Q = block.constraints, block.matrix()

    def residual_at(beta: Array) -> Array:
        return block.residual - Q @ (beta - block.beta)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, residual, free, count = carry
        members = constraints.groups & free[None]
        direction = solve_bordered(Q, members, residual)
        bound = jnp.where(direction > 0, constraints.upper, constraints.lower)
        reach = jnp.where(direction != 0, (bound - beta) / direction, jnp.inf)
        length = jnp.minimum(reach.min(), 1)
        blocked = reach <= length
        beta = constraints.rebalance(jnp.where(blocked, bound, beta + length * direction))

        residual = residual_at(beta)
        excess = residual - constraints.spread(constraints.bias(beta, residual))
        released = constraints.free(beta) | (
            constraints.own_violations(beta, excess) > 0.25 * target
        )
        return beta, residual, jnp.where(blocked.any(), free & ~blocked, released), count + 1

    def going(carry: tuple[Array, ...]) -> Array:
        beta, residual, _, count = carry
        return (constraints.violation(beta, residual) > target) & (count < max_steps)

    start: tuple[Array, ...] = (beta, residual_at(beta), constraints.free(beta), jnp.int32(0))
    return lax.while_loop(going, step, start)[0]
