"""Interior-point solves, on a block of rows or, for a narrow linear kernel, on all of them.

A block holds the free support vectors, the rows that violate, and then the rows nearest the margin.
When those cover every row that must still move, one block finishes the problem.
"""

from functools import partial

from jaxsvm.problem.qp import QP, Block
from jaxsvm.runtime.arrays import Array, namespace, top
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.solvers import active_set, blocks
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.interior_point import Dense, LowRank, minimise

# The interior point leaves at most a few variables undecided.
FINISHING_STEPS = 4
# Places in a block for each row that is free or violating, as the margin moves during a solve.
HEADROOM = 1.2


def _own_violations(qp: QP, state: State) -> Array:
    return qp.constraints.own_violations(
        state.beta, state.residual - qp.constraints.spread(state.bias)
    )


def size_needed(qp: QP, state: State) -> Array:
    """The index of the smallest block with room for the unsettled rows."""
    xp = namespace(qp.linear)
    dtype = state.beta.dtype
    unsettled = (_own_violations(qp, state) >= 0).sum(axis=0, dtype=dtype)
    wanted = xp.minimum(HEADROOM * unsettled, qp.constraints.movable.sum(axis=0, dtype=dtype))
    sizes = xp.array(qp.engine.block_sizes(qp.size)[:-1], dtype)
    return (sizes < xp.expand_dims(wanted, -1)).sum(axis=-1, dtype=xp.int32)


@partial(compiled_unless_numpy, static="capacity")
def propose_block(qp: QP, state: State, size: Array, max_steps: Array, capacity: int) -> Proposal:
    """Solve for the `size` rows that matter most, with the others held where they are."""
    xp = namespace(qp.linear)
    urgency, free = _own_violations(qp, state) / state.violation, qp.constraints.free(state.beta)
    # Free rows go first if they leave room for others. No variable violates by more than 1 here.
    priority = urgency + 2 * (free & (10 * free.sum(axis=0, dtype=xp.int32) < 9 * size)).astype(
        urgency.dtype
    )
    chosen = top(priority, size, capacity)
    limits = (state.target * 0.9, max_steps, xp.array(False))
    return Proposal.of(
        *blocks.solve_part(_minimise, qp, chosen, capacity, state.beta, state.residual, *limits)
    )


@blocks.native_on_cpu("interior_point")
def _minimise(block: Block, target: Array, max_steps: Array, _: Array) -> tuple[Array, Array]:
    problem = (Dense(block.matrix()), block.constraints, block.beta, block.residual)
    beta, steps = minimise(*problem, target, max_steps)
    return active_set.finish(block, beta, target, FINISHING_STEPS), steps


@compiled_unless_numpy
def propose_low_rank(qp: QP, features: Array, state: State, max_steps: Array) -> Proposal:
    """Solve the whole problem in time linear in its rows."""
    Q, limits = LowRank(qp.per_variable(features).T, qp.ridge), (state.target, max_steps)
    return Proposal.of(*minimise(Q, qp.constraints, state.beta, state.residual, *limits))
