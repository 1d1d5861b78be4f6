"""Sequential minimal optimisation (SMO) by decomposition, as in SVMlight and ThunderSVM.

It solves the QP of `problem/qp.py`: minimise ½ βᵀQβ − pᵀβ over a box, with each group's sum fixed.

    while some variable violates the optimality conditions:
        set aside the variables that are far from violating (shrinking)
        choose a working set: the newer half of the last one, and the worst violators
        improve it two variables at a time, on its own dense block of Q (`smo_steps`)
        update the residual of the other variables, from those that moved

A small problem with a stored matrix is its own working set. Variables that were set aside come
back in the next round, once the certificate has brought their residuals up to date.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jax import named_scope

from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, in_jax, in_library_of, namespace, pick, put
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import switch, while_loop_ahead
from jaxsvm.solvers import smo_steps, violators
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.settings import StoppingRule
from jaxsvm.solvers.tolerances import AIM

# A working set is left once its violation has fallen by this factor, since the next set would undo
# a more exact solution. It is also left after so many steps for each of its variables.
INNER_REDUCTION, STEPS_PER_VARIABLE = 0.2, 4
# A problem that is solved whole comes back to Python, for Ctrl-C and the clock, after so many steps
# for each of its variables, or after so many steps × variables.
WHOLE_STEPS_PER_VARIABLE, WHOLE_WORK = 128, 2**29
# The largest working set of wide sparse rows, whose tile needs a large dense table.
SPARSE_SET = 512
# A variable is set aside once its own violation is below −SHRINK_MARGIN × the largest. At 0.4, too
# many come to matter again, and cost more rounds.
SHRINK_MARGIN = 0.7
# A round ends once it has cost this many certificates, in case a variable that was set aside has
# come to matter.
ROUND_LENGTH = 10


class SmoState(NamedTuple):
    """The point between two working sets."""

    beta: Array
    residual: Array  # kept up to date on the active variables only
    active: Array  # the mask of the variables that have not been set aside
    newest: Array  # the indices that last joined the working set, padded as in `violators`
    bias: Array  # an estimate for each group
    violation: Array  # among the active variables
    steps: Array
    work: Array  # the kernel values that this round has used
    going: Array


def propose(
    qp: QP,
    rule: StoppingRule,
    state: State,
    max_steps: Array,
    monitor: Callable[[Array], bool],
    rounded: Gram | None = None,
) -> Proposal:
    """Run one round. It uses the float32 matrix `rounded` while that is accurate enough."""

    def using(gram: Gram) -> Proposal:
        return _decompose(qp._replace(gram=gram), rule, state, max_steps, monitor)

    if rounded is None:
        return using(qp.gram)
    return switch(state.single_suffices, [partial(using, qp.gram), partial(using, rounded)])


def whole_budget(size: int) -> Array:
    """Return the most steps to take at a time on a problem that is solved whole."""
    return np.array(min(WHOLE_STEPS_PER_VARIABLE * size, WHOLE_WORK // size), np.int32)


def _decompose(
    qp: QP, rule: StoppingRule, state: State, max_steps: Array, monitor: Callable[[Array], bool]
) -> Proposal:
    """Improve one working set after another, until the round should end."""
    set_size = qp.engine.working_set(qp.size, qp.gram.is_stored)
    set_size = min(set_size, SPARSE_SET) if qp.gram.is_costly else set_size
    if set_size == qp.size:
        return _improve_whole(qp, rule, state, max_steps)

    start = _start(qp, state.beta, state.residual, set_size=set_size)
    fixed = (rule.shrinking, start.beta, state.target * AIM, max_steps)
    # These go to a GPU once, and not again for each working set.
    step = partial(_improve_set, qp, *(fixed if namespace(start) is np else in_jax(fixed)))
    with named_scope("working_sets"):
        end = while_loop_ahead(lambda last: monitor(last.violation) and last.going, step, start)
    results = (end.beta, end.steps, end.active, end.residual)
    beta, steps, active, residual = in_library_of(state.beta, results)
    return Proposal(beta, steps, namespace(beta).where(active, residual, np.inf))


@compiled_unless_numpy
def _improve_whole(qp: QP, rule: StoppingRule, state: State, max_steps: Array) -> Proposal:
    block = qp.whole_block(state.beta, state.residual)
    budget = namespace(qp.linear).minimum(max_steps, whole_budget(qp.size))
    return Proposal.of(*smo_steps.improve(block, state.target * AIM, budget, rule.shrinking))


@partial(compiled_unless_numpy, static="set_size")
def _start(qp: QP, beta: Array, residual: Array, set_size: int) -> SmoState:
    """Return the state before the first working set, in which every variable is active."""
    xp, active = namespace(qp.linear), qp.constraints.movable
    newest = xp.full(set_size // 2, qp.size, xp.int32)
    bias, violation = _bias_and_violation(qp, beta, residual, active)
    steps, work = xp.int32(0), xp.zeros((), beta.dtype)
    return SmoState(beta, residual, active, newest, bias, violation, steps, work, xp.array(True))


@compiled_unless_numpy
def _improve_set(
    qp: QP, shrinking: Array, origin: Array, goal: Array, max_steps: Array, last: SmoState
) -> SmoState:
    """Take one turn of a round that began at `origin`, and aims at the violation `goal`."""
    xp = namespace(qp.linear)
    violations = qp.constraints.variable_violations(last.beta, last.residual, last.bias)
    urgency = violations / last.violation
    active = last.active & ((urgency >= -SHRINK_MARGIN) | ~shrinking)

    newest = _worst_violators(qp, last, urgency, put(active, last.newest, False))
    chosen, target, most_steps = _subproblem(goal, last, newest, active)
    block = qp.block(chosen, last.beta, last.residual)
    # A GPU is given one turn ahead, which must do nothing if the round has ended.
    budget = xp.minimum(max_steps - last.steps, most_steps) * last.going.astype(xp.int32)
    improved, steps = smo_steps.improve(block, target, budget, shrinking)

    beta = put(last.beta, chosen, improved)
    residual = last.residual - _product_of_move(qp, beta - last.beta, chosen, active)
    bias, violation = _bias_and_violation(qp, beta, residual, active)

    n_updated = active.sum().astype(beta.dtype) * (improved != block.beta).sum().astype(beta.dtype)
    work, total = last.work + n_updated + steps.astype(beta.dtype) * len(chosen), last.steps + steps
    going = (violation > goal) & (steps > 0) & (total < max_steps)
    going &= ~_certificate_is_due(qp, beta - origin, work, violation)
    return SmoState(beta, residual, active, newest, bias, violation, total, work, going)


def _worst_violators(qp: QP, last: SmoState, urgency: Array, available: Array) -> Array:
    """Choose as many variables that would rise as would fall, since a step needs one of each."""
    is_above_bias = last.residual > qp.constraints.spread(last.bias)
    rises, count = (urgency > 0) == is_above_bias, len(last.newest) // 2
    halves = [violators.several(urgency, available & side, count) for side in (rises, ~rises)]
    return namespace(urgency).concatenate(halves)


def _subproblem(
    goal: Array, last: SmoState, newest: Array, active: Array
) -> tuple[Array, Array, Array]:
    """Return the working set, the violation to reach on it, and the most steps to take.

    Once all the active variables fit in one set, they are solved to the end.
    """
    xp, size = namespace(newest), 2 * len(newest)
    all_fit = active.sum() <= size
    return (
        xp.where(all_fit, violators.every(active, size), xp.concatenate([last.newest, newest])),
        xp.where(all_fit, goal, xp.maximum(goal, INNER_REDUCTION * last.violation)),
        xp.where(all_fit, whole_budget(size), xp.int32(STEPS_PER_VARIABLE * size)),
    )


def _product_of_move(qp: QP, move: Array, chosen: Array, active: Array) -> Array:
    """Return Q · move on the active variables, for a move of the working set `chosen`."""
    gram = qp.gram.source
    if gram is None or gram.is_costly or gram.work_of(len(chosen)) > qp.engine.whole_product:
        return qp.quick_product(move, active)
    # A GPU computes all of these columns sooner than it could list the values that are needed.
    is_real = chosen < qp.size
    members = chosen * is_real
    coef = namespace(move).where(is_real, pick(move, members), 0)
    return qp.per_variable(gram.times_columns(qp.row_of(members), coef)) + qp.ridge * move


def _bias_and_violation(qp: QP, beta: Array, residual: Array, active: Array) -> tuple[Array, Array]:
    """Estimate each group's bias, and measure the violation, among the active variables.

    The bias is midway between the highest floor and the lowest ceiling, or is the one that exists.
    """
    xp = namespace(qp.linear)
    constraints = qp.constraints._replace(groups=qp.constraints.groups & active[None])
    floors, ceilings = constraints.bias_bounds(beta, residual)
    floor, ceiling = floors.max(axis=1), ceilings.min(axis=1)
    ends = xp.stack([floor, ceiling])
    n_finite = xp.maximum(xp.isfinite(ends).sum(axis=0), 1).astype(ends.dtype)
    bias = xp.where(xp.isfinite(ends), ends, 0).sum(axis=0) / n_finite
    return bias, (floor - ceiling).max(axis=0)


def _certificate_is_due(qp: QP, move: Array, work: Array, violation: Array) -> Array:
    """Say whether the round's rounding, or the variables that it has set aside, may now matter."""
    xp = namespace(qp.linear)
    certificate_cost = qp.n_rows * (move != 0).sum().astype(move.dtype)
    # The kernel values may be in float32 while β is in float64.
    coarseness = float(xp.finfo(qp.gram.diagonal.dtype).eps / xp.finfo(move.dtype).eps)
    return (work > ROUND_LENGTH * certificate_cost) | (coarseness * qp.rounding(move) > violation)
