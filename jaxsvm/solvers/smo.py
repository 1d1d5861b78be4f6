"""Sequential minimal optimisation by decomposition, as in SVMlight and ThunderSVM.

    while some variable violates the optimality conditions:
        set aside the variables that are far from violating (shrinking)
        choose a working set: the newer half of the last one, and the worst violators
        improve it in pairs, on its own dense block of Q (`smo_steps`, the inner loop)
        update the residual of the other variables, from those that moved

A small problem is its own working set.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jax import named_scope

from jaxsvm.gram.matrices import Gram, KernelGram
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, in_jax, in_library_of, namespace, pick, put
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import repeat_ahead, switch
from jaxsvm.solvers import smo_steps, violators
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.settings import StoppingRule

# A round aims under its target, to leave room for the rounding that the certificate will reveal.
AIM = 0.9
# A working set is left once its violation falls by this factor: more would be undone by the next.
INNER_REDUCTION = 0.2
# Or after this many steps for each of its variables.
STEPS_PER_VARIABLE = 4
# A whole problem comes back to Python, for Ctrl-C and the clock, after so many steps for each of
# its variables, or so many steps × variables.
WHOLE_STEPS_PER_VARIABLE, WHOLE_WORK = 128, 2**29
# The largest working set of wide sparse rows, since their tile needs a large dense table.
SPARSE_SET = 512
# A variable is shrunk once its own violation is below −SHRINK_MARGIN × the largest. At 0.4, too
# many come to matter again, and cost more rounds.
SHRINK_MARGIN = 0.7
# A round ends once it has cost this many certificates, in case a shrunk row has come to matter.
ROUND_LENGTH = 10


class SmoState(NamedTuple):
    beta: Array
    residual: Array  # kept up to date on the active variables only
    active: Array
    newest: Array  # the variables that last joined the working set; `size` marks an empty place
    middle: Array  # of each group's highest floor and lowest ceiling, as far as it has them
    violation: Array
    steps: Array
    work: Array  # in kernel entries
    going: Array


def propose(
    qp: QP,
    rounded: Gram | None,
    rule: StoppingRule,
    state: State,
    max_steps: Array,
    monitor: Callable[[Array], bool],
) -> Proposal:
    """One round. It takes its kernel values from the float32 `rounded` while those will do."""

    def going(last: SmoState) -> Array | bool:
        return monitor(last.violation) and last.going

    def on(gram: Gram) -> Proposal:
        own = qp._replace(gram=gram)
        set_size = _set_size(own)
        if set_size == qp.size:
            return _improve_whole(own, rule, state, max_steps)

        start = _start(qp, state.beta, state.residual, set_size=set_size)
        fixed = (rule.shrinking, start.beta, state.target, max_steps)
        step = partial(_improve_set, own, *(fixed if namespace(start) is np else in_jax(fixed)))
        with named_scope("working_sets"):
            last = repeat_ahead(going, step, start)
        beta, steps, active, residual = in_library_of(
            state.beta, (last.beta, last.steps, last.active, last.residual)
        )
        return Proposal(beta, steps, namespace(beta).where(active, residual, np.inf))

    if rounded is None:
        return on(qp.gram)
    return switch(state.single_suffices, [partial(on, qp.gram), partial(on, rounded)])


def _set_size(qp: QP) -> int:
    size = qp.engine.working_set(qp.size, is_stored=not isinstance(qp.gram, KernelGram))
    return min(size, SPARSE_SET) if qp.gram.is_costly else size


def whole_budget(size: int) -> Array:
    return np.array(min(WHOLE_STEPS_PER_VARIABLE * size, WHOLE_WORK // size), np.int32)


@compiled_unless_numpy
def _improve_whole(qp: QP, rule: StoppingRule, state: State, max_steps: Array) -> Proposal:
    xp = namespace(qp.linear)
    limits = (state.target * AIM, xp.minimum(max_steps, whole_budget(qp.size)), rule.shrinking)
    return Proposal.of(*smo_steps.improve(qp.whole_block(state.beta, state.residual), *limits))


@partial(compiled_unless_numpy, static="set_size")
def _start(qp: QP, beta: Array, residual: Array, set_size: int) -> SmoState:
    xp = namespace(qp.linear)
    active, zero = qp.constraints.movable, xp.int32(0)
    nobody = xp.full(set_size // 2, qp.size, xp.int32)
    extremes = _extremes(qp, beta, residual, active)
    no_work, going = xp.zeros((), beta.dtype), xp.array(True)
    return SmoState(beta, residual, active, nobody, *extremes, zero, no_work, going)


@compiled_unless_numpy
def _improve_set(
    qp: QP, shrinking: Array, origin: Array, goal: Array, max_steps: Array, last: SmoState
) -> SmoState:
    """One turn of a round that began at `origin`, and is to bring the violation under `goal`.

    `qp.gram` may be float32.
    """
    xp = namespace(qp.linear)
    excess = last.residual - qp.constraints.spread(last.middle)
    urgency = qp.constraints.own_violations(last.beta, excess) / last.violation
    active = last.active & ((urgency >= -SHRINK_MARGIN) | ~shrinking)

    newest = _worst_violators(last, urgency, excess, put(active, last.newest, False))
    chosen, target, most_steps = _subproblem(goal, last, newest, active)
    valid = chosen < qp.size
    block = qp.block(xp.where(valid, chosen, 0), valid, last.beta, last.residual)
    budget = xp.minimum(max_steps - last.steps, most_steps) * last.going.astype(xp.int32)
    improved, steps = smo_steps.improve(block, target, budget, shrinking)

    beta = put(last.beta, chosen, improved)
    residual = last.residual - _fall(qp, beta - last.beta, chosen, active)
    middle, violation = _extremes(qp, beta, residual, active)

    n_moved, n_active = (mask.sum().astype(beta.dtype) for mask in (improved != block.beta, active))
    work = last.work + n_active * n_moved + steps.astype(beta.dtype) * len(chosen)
    total = last.steps + steps
    going = (violation > AIM * goal) & (steps > 0) & (total < max_steps)
    going &= ~_certificate_is_due(qp, beta - origin, work, violation)
    return SmoState(beta, residual, active, newest, middle, violation, total, work, going)


def _subproblem(
    goal: Array, last: SmoState, newest: Array, active: Array
) -> tuple[Array, Array, Array]:
    """The working set, the violation to reach on it, and the most steps to take."""
    xp = namespace(newest)
    size, final = 2 * len(newest), goal * AIM
    # Once all the active variables fit, they are solved to the end.
    is_last, usual = active.sum() <= size, xp.concatenate([last.newest, newest])
    return (
        xp.where(is_last, violators.every(active, size), usual),
        xp.where(is_last, final, xp.maximum(final, INNER_REDUCTION * last.violation)),
        xp.where(is_last, whole_budget(size), xp.int32(STEPS_PER_VARIABLE * size)),
    )


def _fall(qp: QP, move: Array, chosen: Array, active: Array) -> Array:
    """Of the residual on the active variables, after a move of the working set `chosen`."""
    gram, valid = qp.gram, chosen < qp.size
    if (
        not isinstance(gram, KernelGram)
        or gram.is_costly
        or gram.work_of(len(chosen)) > qp.engine.whole_product
    ):
        return qp.quick_product(move, active)
    # A card computes all these values sooner than it could list those that are needed.
    xp, members = namespace(move), chosen * valid
    sums = gram.times_columns(qp.row_of(members), xp.where(valid, pick(move, members), 0))
    return qp.per_variable(sums) + qp.ridge * move


def _worst_violators(last: SmoState, urgency: Array, excess: Array, available: Array) -> Array:
    """As many that would rise as would fall, since a step needs one of each."""
    xp = namespace(urgency)
    rises, count = (urgency > 0) == (excess > 0), len(last.newest) // 2
    sides = (available & rises, available & ~rises)
    return xp.concatenate([violators.several(urgency, side, count) for side in sides])


def _extremes(qp: QP, beta: Array, residual: Array, active: Array) -> tuple[Array, Array]:
    """`middle` and `violation`, among the active variables."""
    xp = namespace(qp.linear)
    constraints = qp.constraints._replace(groups=qp.constraints.groups & active[None])
    floors, ceilings = constraints.bias_bounds(beta, residual)
    floor, ceiling = floors.max(axis=1), ceilings.min(axis=1)
    ends = xp.stack([floor, ceiling])
    n_finite = xp.maximum(xp.isfinite(ends).sum(axis=0), 1).astype(ends.dtype)
    middle = xp.where(xp.isfinite(ends), ends, 0).sum(axis=0) / n_finite
    return middle, (floor - ceiling).max(axis=0)


def _certificate_is_due(qp: QP, move: Array, work: Array, violation: Array) -> Array:
    """Whether the round's rounding, or the rows that it ignores, may have come to matter."""
    xp = namespace(qp.linear)
    certificate_cost = qp.n_rows * (move != 0).sum().astype(move.dtype)
    coarseness = float(xp.finfo(qp.gram.diagonal.dtype).eps / xp.finfo(move.dtype).eps)
    return (work > ROUND_LENGTH * certificate_cost) | (coarseness * qp.rounding(move) > violation)
