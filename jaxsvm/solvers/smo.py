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
from jaxsvm.runtime.arrays import Array, namespace, put
from jaxsvm.runtime.control import choose, repeat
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
# A variable is shrunk once its own violation is below −SHRINK_MARGIN × the largest.
SHRINK_MARGIN = 1.0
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

        step = partial(_improve_set, own, rule, state, max_steps)
        start = _start(qp, state, set_size=set_size)
        with named_scope("working_sets"):
            last = repeat(going, step, start)
        tracked = namespace(qp.linear).where(last.active, last.residual, np.inf)
        return Proposal(last.beta, last.steps, tracked)

    if rounded is None:
        return on(qp.gram)
    return choose(state.single_suffices, [partial(on, qp.gram), partial(on, rounded)])


def _set_size(qp: QP) -> int:
    size = qp.engine.working_set(qp.size, is_stored=not isinstance(qp.gram, KernelGram))
    return min(size, SPARSE_SET) if qp.gram.is_costly else size


def whole_budget(size: int) -> Array:
    return np.array(min(WHOLE_STEPS_PER_VARIABLE * size, WHOLE_WORK // size), np.int32)


def _improve_whole(qp: QP, rule: StoppingRule, state: State, max_steps: Array) -> Proposal:
    xp = namespace(qp.linear)
    limits = (state.target * AIM, xp.minimum(max_steps, whole_budget(qp.size)), rule.shrinking)
    return Proposal.of(*smo_steps.improve(qp.whole_block(state.beta, state.residual), *limits))


def _start(qp: QP, state: State, set_size: int) -> SmoState:
    xp = namespace(qp.linear)
    active, zero = qp.constraints.movable, xp.int32(0)
    nobody = xp.full(set_size // 2, qp.size, xp.int32)
    extremes = _extremes(qp, state.beta, state.residual, active)
    no_work, going = xp.zeros_like(state.violation), xp.array(True)
    return SmoState(state.beta, state.residual, active, nobody, *extremes, zero, no_work, going)


def _improve_set(
    qp: QP, rule: StoppingRule, state: State, max_steps: Array, last: SmoState
) -> SmoState:
    """One turn of the outer loop. `qp.gram` may be float32."""
    xp = namespace(qp.linear)
    excess = last.residual - qp.constraints.spread(last.middle)
    urgency = qp.constraints.own_violations(last.beta, excess) / last.violation
    active = last.active & ((urgency >= -SHRINK_MARGIN) | ~rule.shrinking)

    newest = _worst_violators(last, urgency, excess, put(active, last.newest, False))
    chosen, target, most_steps = _subproblem(state, last, newest, active)
    valid = chosen < qp.size
    block = qp.block(xp.where(valid, chosen, 0), valid, last.beta, last.residual)
    budget = xp.minimum(max_steps - last.steps, most_steps)
    improved, steps = smo_steps.improve(block, target, budget, rule.shrinking)

    beta = put(last.beta, chosen, improved)
    residual = last.residual - qp.quick_product(beta - last.beta, active)
    middle, violation = _extremes(qp, beta, residual, active)

    n_moved, n_active = (mask.sum().astype(beta.dtype) for mask in (improved != block.beta, active))
    work = last.work + n_active * n_moved + steps.astype(beta.dtype) * len(chosen)
    total = last.steps + steps
    going = (violation > AIM * state.target) & (steps > 0) & (total < max_steps)
    going &= ~_certificate_is_due(qp, beta - state.beta, work, violation)
    return SmoState(beta, residual, active, newest, middle, violation, total, work, going)


def _subproblem(
    state: State, last: SmoState, newest: Array, active: Array
) -> tuple[Array, Array, Array]:
    """The working set, the violation to reach on it, and the most steps to take."""
    xp = namespace(newest)
    size, final = 2 * len(newest), state.target * AIM

    def not_the_last() -> tuple[Array, Array, Array]:
        target = xp.maximum(final, INNER_REDUCTION * last.violation)
        return xp.concatenate([last.newest, newest]), target, xp.int32(STEPS_PER_VARIABLE * size)

    def the_last() -> tuple[Array, Array, Array]:
        """All the active variables, solved to the end."""
        return violators.every(active, size), final, whole_budget(size)

    return choose(active.sum() <= size, [not_the_last, the_last])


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
