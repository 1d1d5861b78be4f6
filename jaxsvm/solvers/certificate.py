"""The check of every solver's work, which alone decides the status of a solve.

A solver may round, shrink or approximate as it likes, since it hands over only a point. `certify`
makes that point feasible, and computes its residual on every row in the problem's own precision.
(For rows that are far from their margin, `clearing` may supply a bound in its place.)
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.qp import QP, dot, norm
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.sizes import SAMPLE_ROWS
from jaxsvm.solvers import clearing
from jaxsvm.solvers.report import Status, first_status
from jaxsvm.solvers.settings import StoppingRule
from jaxsvm.solvers.tolerances import Tolerances

# A solve is given up after this many rounds in a row without progress. One that has reached `tol`
# and is only settling is given up after the second number.
MAX_STALLS, MAX_SETTLING_STALLS = 6, 2
# A violation within this factor of the estimated rounding error may be all rounding.
ROUNDING_MARGIN = 1000
# The true error can be several times the estimate, and then noise passes for a gain. So within that
# margin, gains count for only this many rounds after the violation last fell.
MAX_LEVEL_ROUNDS = 30


class Proposal(NamedTuple):
    """A point from one round of a solver. It may be a little off the feasible set."""

    beta: Array
    steps: Array
    # The residual as the solver believes it to be. It is infinite where the solver did not track
    # it, since a NaN would stop a program under `jax_debug_nans`.
    residual: Array

    @staticmethod
    def of(beta: Array, steps: Array | int) -> "Proposal":
        """Make the proposal of a solver that does not report its residual."""
        xp = namespace(beta)
        return Proposal(beta, xp.asarray(steps, xp.int32), xp.full_like(beta, xp.inf))


class State(NamedTuple):
    """The last certified point, and the history of the solve so far."""

    beta: Array
    residual: Array
    drift: Array  # the rounding error that updates have left in the residual
    is_bound: Array  # where `clearing` has left only a bound on the residual, or just False
    bias: Array
    violation: Array
    target: Array  # the violation to reach
    status: Array
    iterations: Array
    rounds: Array
    stalls: Array  # the rounds in a row that made no progress
    level_rounds: Array  # the rounds in a row whose violation stayed near the rounding error
    least_violation: Array
    single_suffices: Array  # whether float32 kernel values have been accurate enough for SMO


def initial_state(qp: QP, rule: StoppingRule) -> State:
    """Return the state at β = 0, which need not be feasible. Bad input has ended it already."""
    xp = namespace(qp.linear)
    zero = xp.zeros_like(qp.linear[0])
    count = zero.astype(xp.int32)
    faults = {
        Status.INVALID_INPUT: ~rule.valid_input,
        Status.OVERFLOW: ~xp.isfinite(qp.gram.diagonal).all(axis=0),
    }
    return State(
        beta=xp.zeros_like(qp.linear),
        residual=qp.linear,
        drift=zero,
        is_bound=xp.zeros_like(count, bool),
        bias=xp.zeros_like(qp.constraints.totals),
        violation=zero + xp.inf,
        target=zero,
        status=count + first_status(faults),
        iterations=count,
        rounds=count,
        stalls=count,
        level_rounds=count,
        least_violation=zero + xp.inf,
        single_suffices=xp.ones_like(count, bool),
    )


def certify(
    qp: QP, rule: StoppingRule, state: State, proposal: Proposal, rounded: Gram | None = None
) -> State:
    """Move to the proposed point unless it is worse, and decide whether the solve is over.

    `rounded` is the Gram matrix in float32, with which `clearing` may save time on the host.
    """
    state, has_gained = accept_step(qp, state, proposal, rounded)
    state, is_unbounded = stretch(qp, state)
    bias = qp.constraints.bias(state.beta, state.residual)
    violation = qp.constraints.violation(state.beta, state.residual)
    tolerances = Tolerances.at(qp, rule, state.beta, state.residual, bias)
    state = state._replace(bias=bias, violation=violation, target=tolerances.target)
    state = track_progress(state, has_gained, tolerances)
    return state._replace(status=status_of(qp, rule, state, tolerances, is_unbounded))


def accept_step(
    qp: QP, state: State, proposal: Proposal, rounded: Gram | None
) -> tuple[State, Array]:
    """Move to the proposed point, unless its objective is higher than the last one's.

    The second result says whether the objective fell by more than its rounding error.
    """
    xp = namespace(qp.linear)
    beta = qp.constraints.project(proposal.beta)
    residual, drift, is_bound = _residual_at(qp, state, beta, rounded)
    is_comparable = xp.isfinite(proposal.residual) & ~(state.is_bound | is_bound)
    if rounded is not None and is_bound.any():
        residual, is_bound = clearing.resolve(qp, beta, residual, is_bound)
    solvers_error = xp.where(is_comparable, xp.abs(proposal.residual - residual), 0)
    was_misled = (solvers_error > 0.1 * state.violation).any(axis=0)

    # For a quadratic, the fall of the objective is the step times the mean of the two residuals.
    step = beta - state.beta
    gain = dot(step, 0.5 * (state.residual + residual) - qp.constraints.spread(state.bias))
    uncertainty = (drift + state.drift) * norm(step)
    is_accepted = (state.rounds == 0) | (gain >= -uncertainty)
    moved = state._replace(
        beta=xp.where(is_accepted, beta, state.beta),
        residual=xp.where(is_accepted, residual, state.residual),
        drift=xp.where(is_accepted, drift, state.drift),
        is_bound=xp.where(is_accepted, is_bound, state.is_bound),
        iterations=state.iterations + proposal.steps,
        rounds=state.rounds + 1,
        single_suffices=state.single_suffices & is_accepted & ~was_misled,
    )
    return moved, gain > uncertainty


def _residual_at(
    qp: QP, state: State, beta: Array, rounded: Gram | None
) -> tuple[Array, Array, Array]:
    """Return the residual at β, its drift, and the mask on which it is only a bound.

    An update from the last point needs the kernel values of only the variables that moved. But the
    rounding errors of updates add up, so the residual is computed afresh once they could matter.
    """
    xp, step = namespace(qp.linear), beta - state.beta
    # A start is seldom so near the solution that its rows can be cleared.
    if rounded is not None and state.rounds > 0:
        most_have_moved = 2 * np.count_nonzero(step) > np.count_nonzero(beta)
        if most_have_moved and (found := clearing.bounded_residual(qp, rounded, beta, state.bias)):
            return found[0], qp.rounding(beta), found[1]
    drift = xp.hypot(state.drift, qp.rounding(step))
    afresh = drift > 0.05 * state.target
    change = qp.quick_product(xp.where(afresh, beta, step), qp.constraints.movable)
    residual = xp.where(afresh, qp.linear, state.residual) - change
    return residual, xp.where(afresh, qp.rounding(beta), drift), state.is_bound & ~afresh


def stretch(qp: QP, state: State) -> tuple[State, Array]:
    """Minimise along the ray from 0 through β, if that would at least double β.

    The second result says whether the objective falls without end along the ray, which proves that
    no hard margin exists. For ‖w‖ = √(βᵀQβ) is Σα / 2 times the distance between two points of the
    classes' convex hulls, so the hulls touch if βᵀQβ vanishes beside (Σα)². Stretching makes β grow
    geometrically towards that proof, where SMO's steps would only add to it.
    """
    xp, beta, (lower, upper, _, totals) = namespace(qp.linear), state.beta, qp.constraints
    Q_beta = qp.linear - state.residual
    slope, curvature = dot(qp.linear, beta), dot(beta, Q_beta)
    longest = xp.where(beta != 0, xp.where(beta > 0, upper, lower) / beta, xp.inf).min(axis=0)
    has_room = (totals == 0).all(axis=0) & (slope > 0) & (longest > 2)
    if qp.engine.on_host and not has_room.any():
        return state, has_room

    scale = xp.where(beta != 0, qp.per_variable(xp.abs(qp.gram.diagonal)), 0).max(axis=0)
    is_flat = curvature <= xp.finfo(beta.dtype).eps * scale * xp.abs(beta).sum(axis=0) ** 2
    factor = xp.minimum(slope / curvature, longest)
    stretches = has_room & ~is_flat & (factor > 2)
    stretched = state._replace(
        beta=xp.where(stretches, xp.clip(factor * beta, lower, upper), beta),
        residual=xp.where(stretches, qp.linear - factor * Q_beta, state.residual),
        drift=xp.where(stretches, factor * state.drift, state.drift),
    )
    return stretched, has_room & is_flat & xp.isinf(longest) & (qp.ridge == 0).all(axis=0)


def track_progress(state: State, has_gained: Array, tolerances: Tolerances) -> State:
    """Count the rounds in a row in which neither the objective nor the violation has fallen."""
    xp, rounding = namespace(state.beta), tolerances.rounding
    is_near_rounding = state.violation <= ROUNDING_MARGIN * rounding
    # With `tol` out of reach, small gains in the last digits could go on for the whole budget.
    is_out_of_reach = (tolerances.tol < rounding) | (state.level_rounds >= MAX_LEVEL_ROUNDS)
    has_fallen = state.violation < 0.9 * state.least_violation
    has_progressed = has_fallen | (has_gained & ~(is_near_rounding & is_out_of_reach))
    return state._replace(
        stalls=xp.where(has_progressed, 0, state.stalls + 1),
        level_rounds=xp.where(has_fallen | ~is_near_rounding, 0, state.level_rounds + 1),
        least_violation=xp.minimum(state.least_violation, state.violation),
        single_suffices=state.single_suffices & has_progressed,
    )


def status_of(
    qp: QP, rule: StoppingRule, state: State, tolerances: Tolerances, is_unbounded: Array
) -> Array:
    """Return the code of the status, which is RUNNING unless there is a reason to end."""
    xp, violation, drift = namespace(state.beta), state.violation, state.drift
    is_stalled, is_spent = state.stalls >= MAX_STALLS, state.iterations >= rule.max_iter
    stops_settling = is_spent | (state.stalls >= MAX_SETTLING_STALLS)
    is_as_near_as_it_gets = (
        tolerances.reached(tolerances.target, violation, drift)
        | (tolerances.reached(tolerances.tol, violation, drift) & stops_settling)
        | (is_stalled & (violation <= ROUNDING_MARGIN * tolerances.rounding))
    )
    return first_status(
        {
            Status.OVERFLOW: (qp.constraints.movable & ~xp.isfinite(state.residual)).any(axis=0),
            Status.NOT_SEPARABLE: is_unbounded,
            Status.SOLVED: is_as_near_as_it_gets & tolerances.count_as_solved(violation, drift),
            Status.PRECISION_LIMIT: is_as_near_as_it_gets,
            Status.STALLED: is_stalled,
            Status.ITERATION_LIMIT: is_spent,
        }
    )


def uncertified(qp: QP, state: State, proposal: Proposal) -> State:
    """Return the last state of a solve on the host that has no time left for `certify`.

    Each group's bias comes from a sample of its free variables, and another of all its variables.
    The violation is NaN.
    """
    state = state._replace(status=np.asarray(Status.TIME_LIMIT.code))
    # Only SMO, which tracks its residual, is sure to have improved on the last point.
    if state.rounds > 0 and (proposal.residual == np.inf).all():
        return state
    constraints = qp.constraints
    beta, sampled = constraints.project(proposal.beta), np.zeros(qp.size, bool)
    kinds = (constraints.free(beta), constraints.movable)
    for group, kind in product(np.asarray(constraints.groups), kinds):
        members = np.flatnonzero(group & kind)
        sampled[members[:: len(members) // SAMPLE_ROWS + 1]] = True
    residual = qp.residual(beta, sampled)
    bias = constraints._replace(groups=constraints.groups & sampled).bias(beta, residual)
    return state._replace(
        beta=beta,
        residual=np.where(sampled, residual, constraints.spread(bias)),
        bias=bias,
        violation=np.full_like(state.violation, np.nan),
        iterations=state.iterations + proposal.steps,
    )
