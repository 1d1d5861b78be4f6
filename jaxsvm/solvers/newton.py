"""Newton's method for the QP, by an interior point on the variables that are not yet settled.

A dense factorisation is too costly for all the variables of a large problem, so it is used on a
block of them. The block holds the free support vectors, the variables that violate the optimality
conditions, and then those nearest the margin. If that covers every variable that must still move,
one block finishes the problem.

A linear kernel on few features needs no block, since its Q has low rank.
"""

from functools import partial

from jaxsvm.problem.qp import QP, Block
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.solvers import active_set, blocks, violators
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.interior_point import Dense, LowRank, minimise
from jaxsvm.solvers.tolerances import AIM

# The steps of the active-set method after the interior point, which leaves few variables undecided.
FINISHING_STEPS = 4
# The places in a block for each variable that is free or violating, since the margin will move.
HEADROOM = 1.2


def size_needed(qp: QP, state: State) -> Array:
    """Return the index of the smallest block size that has room for the unsettled variables."""
    xp, dtype = namespace(qp.linear), state.beta.dtype
    violations = qp.constraints.variable_violations(state.beta, state.residual, state.bias)
    n_unsettled = (violations >= 0).sum(axis=0, dtype=dtype)
    wanted = xp.minimum(HEADROOM * n_unsettled, qp.constraints.movable.sum(axis=0, dtype=dtype))
    sizes = xp.array(qp.engine.block_sizes(qp.size)[:-1], dtype)
    return (sizes < xp.expand_dims(wanted, -1)).sum(axis=-1, dtype=xp.int32)


@partial(compiled_unless_numpy, static="capacity")
def propose_block(qp: QP, state: State, size: Array, max_steps: Array, capacity: int) -> Proposal:
    """Solve for the `size` variables that matter most, with the others held where they are."""
    xp, point = namespace(qp.linear), (state.beta, state.residual)
    urgency = qp.constraints.variable_violations(*point, state.bias) / state.violation
    # No urgency is over 1, so adding 2 puts the free variables first, unless they would fill the
    # block and leave no room for violators.
    free = qp.constraints.free(state.beta)
    goes_first = free & (10 * free.sum(axis=0, dtype=xp.int32) < 9 * size)
    chosen = violators.top(urgency + 2 * goes_first.astype(urgency.dtype), size, capacity)
    limits = (state.target * AIM, max_steps, xp.array(False))
    return Proposal.of(*blocks.solve_part(_minimise, qp, chosen, capacity, *point, *limits))


@blocks.native_on_cpu("interior_point")
def _minimise(block: Block, target: Array, max_steps: Array, _: Array) -> tuple[Array, Array]:
    """Solve a block by the interior point, and then make its answer exact."""
    Q = Dense(block.matrix())
    beta, steps = minimise(Q, block.constraints, block.beta, block.residual, target, max_steps)
    return active_set.finish(block, beta, target, FINISHING_STEPS), steps


@compiled_unless_numpy
def propose_low_rank(qp: QP, state: State, max_steps: Array) -> Proposal:
    """Solve the whole problem through its features, in a time that is linear in its rows."""
    assert qp.features is not None
    Q, limits = LowRank(qp.per_variable(qp.features).T, qp.ridge), (state.target, max_steps)
    return Proposal.of(*minimise(Q, qp.constraints, state.beta, state.residual, *limits))
