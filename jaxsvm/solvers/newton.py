"""Interior-point solves, on a block of rows or, for a narrow linear kernel, on all of them.

A block holds the free support vectors, the rows that violate, and then the rows nearest the margin.
When those cover every row that must still move, one block finishes the problem.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm import sizes
from jaxsvm.control import compiled, xp
from jaxsvm.problem.qp import QP
from jaxsvm.solvers import active_set
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.interior_point import Dense, LowRank, minimise

# The interior point leaves at most a few variables undecided.
FINISHING_STEPS = 4
# Places in a block for each row that is free or violating, as the margin moves during a solve.
HEADROOM = 1.2


def _pull(qp: QP, state: State) -> Array:
    return qp.constraints.pull(state.beta, state.gradient - qp.constraints.spread(state.bias))


def rung_needed(qp: QP, state: State) -> Array:
    """The index in `sizes.ladder` of the smallest block with room for the unsettled rows."""
    unsettled = (_pull(qp, state) >= 0).sum()
    wanted = xp.minimum(HEADROOM * unsettled, qp.constraints.movable.sum())
    return (xp.array(sizes.ladder(qp.size)[:-1]) < wanted).sum(dtype=xp.int32)


@compiled("size")
def propose_block(qp: QP, state: State, size: int) -> Proposal:
    """Solve for the `size` rows that matter most, with the others held where they are."""
    pull, free = _pull(qp, state) / state.violation, qp.constraints.free(state.beta)
    # Free rows go first if they leave room for others. No pull is above the violation.
    priority = pull + jnp.where(free & (free.sum() < 0.9 * size), 2, 0)
    indices = lax.top_k(priority.astype(jnp.float32), size)[1]
    block = qp.block(indices, qp.constraints.movable[indices], state.beta, state.gradient)
    target = 0.9 * state.target
    beta, steps = minimise(Dense(block.Q), block.constraints, block.beta, block.gradient, target)
    beta = active_set.finish(block, beta, target, FINISHING_STEPS)
    return Proposal.of(state.beta.at[indices].set(beta), steps)


@compiled(hot=True)
def propose_low_rank(qp: QP, features: Array, state: State) -> Proposal:
    """Solve the whole problem in time linear in its rows."""
    Q = LowRank(qp.per_variable(features).T, qp.ridge)
    return Proposal.of(*minimise(Q, qp.constraints, state.beta, state.gradient, state.target))
