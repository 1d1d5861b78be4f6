"""The judge of every solver's work.

A solver may round, shrink or approximate as it likes, and hands over only a point. Its residual is
computed here in the problem's own precision, or else bounded (`clearing`), for every row. The
status follows from that.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.qp import QP, dot, norm
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.solvers import clearing
from jaxsvm.solvers.report import Status, first_status
from jaxsvm.solvers.settings import StoppingRule

# Rounds in a row without progress after which a solve is given up.
MAX_STALLS = 6
# A stall this close to the estimated rounding error is blamed on precision.
ROUNDING_MARGIN = 1000
# The true error can be several times the estimate, and then noise passes for a gain. So within that
# margin, gains count for only this many rounds after the violation last fell.
MAX_LEVEL_ROUNDS = 30
# Settling aims at this `tol`, or at so many times the rounding error, and ends after fewer stalls.
SETTLED_TOL, SETTLED_ROUNDINGS, MAX_SETTLING_STALLS = 1e-9, 4, 2
# A problem this small, such as one worked by hand, is settled, which costs it nothing.
FEW_ROWS = 32
# Free variables, and others, from which each group's bias is estimated if there is no time for all.
BIAS_SAMPLE = 128


class Proposal(NamedTuple):
    """A point from one round of a solver. It may be a little off the feasible set."""

    beta: Array
    steps: Array
    # The residual as the solver believes it, where it tracked one. Elsewhere it is infinite, since
    # a NaN would stop a program under `jax_debug_nans`.
    residual: Array

    @staticmethod
    def of(beta: Array, steps: Array | int) -> "Proposal":
        xp = namespace(beta)
        return Proposal(beta, xp.asarray(steps, xp.int32), xp.full_like(beta, xp.inf))


class State(NamedTuple):
    """A feasible point with its residual."""

    beta: Array
    residual: Array
    bias: Array
    violation: Array
    target: Array  # the violation to reach: `tol`, or the rounding error if that is larger
    status: Array
    iterations: Array
    rounds: Array
    stalls: Array
    level_rounds: Array
    least_violation: Array
    drift: Array  # rounding that updates have left in the residual
    single_suffices: Array  # whether float32 tiles have been accurate enough so far
    is_bound: Array | None = None  # the mask on which the residual is only a bound, if there is one


def blank_state(qp: QP) -> State:
    """The state at β = 0, which is not yet known to be feasible."""
    xp = namespace(qp.linear)
    zero = xp.zeros_like(qp.linear[0])
    count = zero.astype(xp.int32)
    return State(
        beta=xp.zeros_like(qp.linear),
        residual=qp.linear,
        bias=xp.zeros_like(qp.constraints.totals),
        violation=zero + xp.inf,
        target=zero,
        status=count + Status.RUNNING.code,
        iterations=count,
        rounds=count,
        stalls=count,
        level_rounds=count,
        least_violation=zero + xp.inf,
        drift=zero,
        single_suffices=count == 0,
    )


def _move_to(
    qp: QP, rounded: Gram | None, state: State, beta: Array
) -> tuple[Array, Array, Array | None]:
    """The residual at β, its drift, and where it is a bound.

    It comes from only the variables that moved, if they are few and rounding allows.
    """
    xp = namespace(qp.linear)
    # A start is seldom so near the solution that its rows are clear.
    if rounded is not None and qp.engine.on_host and state.rounds > 0:
        is_far = 2 * np.count_nonzero(beta - state.beta) > np.count_nonzero(beta)
        if is_far and (bounded := clearing.bounded_residual(qp, rounded, beta, state.bias)):
            return bounded[0], qp.rounding(beta), bounded[1]
    drift = xp.hypot(state.drift, qp.rounding(beta - state.beta))
    afresh = drift > 0.05 * state.target
    step = xp.where(afresh, beta, beta - state.beta)
    known = xp.where(afresh, qp.linear, state.residual)
    residual = known - qp.quick_product(step, qp.constraints.movable)
    is_bound = None if state.is_bound is None or afresh else state.is_bound
    return residual, xp.where(afresh, qp.rounding(beta), drift), is_bound


class Tolerances(NamedTuple):
    """The violations that a point is held to. Each follows the size of the problem."""

    tol: Array  # what the caller asked for
    aim: Array  # lower than that if the solve settles
    loosest: Array  # the most that counts as solved, if rounding forbids `tol`
    rounding: Array  # the error to expect in the residual

    @staticmethod
    def at(qp: QP, rule: StoppingRule, beta: Array, residual: Array, bias: Array) -> "Tolerances":
        xp = namespace(beta)
        tol, loosest = qp.tolerances(rule.tol, residual, bias)
        rounding = qp.rounding(beta) + _rounding_of(qp.linear)
        aim = xp.where(_settles(qp, rule), _settled_tol(tol / rule.tol, tol, rounding), tol)
        return Tolerances(tol, aim, loosest, rounding)

    @property
    def target(self) -> Array:
        return namespace(self.aim).maximum(self.aim, self.rounding)

    def reached(self, tol: Array, violation: Array, drift: Array) -> Array:
        """Whether the violation is under `tol`. A residual with much drift does not show that."""
        xp, rounding = namespace(tol), self.rounding
        return (violation <= xp.maximum(tol, rounding)) & (drift <= xp.maximum(0.1 * tol, rounding))

    def count_as_solved(self, violation: Array, drift: Array) -> Array:
        xp = namespace(self.tol)
        return xp.maximum(violation, xp.maximum(self.rounding, drift)) <= self.loosest


class _Step(NamedTuple):
    """Where a proposal leads, and what it gained."""

    beta: Array
    residual: Array
    drift: Array
    is_bound: Array | None
    has_gained: Array  # whether the objective fell by more than its rounding
    was_sound: Array  # whether the point was no worse, and the solver's own residual was right


def _accept_step(qp: QP, state: State, proposal: Proposal, rounded: Gram | None) -> _Step:
    """Move to the proposed point, unless it is worse than the last."""
    xp, constraints = namespace(qp.linear), qp.constraints
    beta = constraints.project(proposal.beta)
    residual, drift, is_bound = _move_to(qp, rounded, state, beta)
    is_tracked = xp.isfinite(proposal.residual)
    for mask in (state.is_bound, is_bound):
        is_tracked &= True if mask is None else ~mask
    if is_bound is not None:
        residual, is_bound = clearing.resolved(qp, beta, residual, is_bound)
    believed = xp.where(is_tracked, proposal.residual, residual)
    misled = xp.abs(believed - residual) > 0.1 * state.violation

    step = beta - state.beta
    gain = dot(step, 0.5 * (state.residual + residual) - constraints.spread(state.bias))
    uncertainty = (drift + state.drift) * norm(step)
    accepted = (state.rounds == 0) | (gain >= -uncertainty)
    if is_bound is not None or state.is_bound is not None:
        is_bound = is_bound if accepted else state.is_bound
    return _Step(
        beta=xp.where(accepted, beta, state.beta),
        residual=xp.where(accepted, residual, state.residual),
        drift=xp.where(accepted, drift, state.drift),
        is_bound=is_bound,
        has_gained=gain > uncertainty,
        was_sound=accepted & ~misled.any(axis=0),
    )


def certify(
    qp: QP, rule: StoppingRule, state: State, proposal: Proposal, rounded: Gram | None = None
) -> State:
    """Move to the proposed point unless it is worse, and decide whether the solve is over.

    A float32 `rounded` matrix may clear the rows that are far from their margin.
    """
    xp, constraints = namespace(qp.linear), qp.constraints
    step = _accept_step(qp, state, proposal, rounded)
    beta, residual, drift, unbounded = _stretch(qp, step.beta, step.residual, step.drift)
    bias, violation = constraints.bias(beta, residual), constraints.violation(beta, residual)
    tolerances = Tolerances.at(qp, rule, beta, residual, bias)
    tol, aim, _, rounding = tolerances

    near_rounding = violation <= ROUNDING_MARGIN * rounding
    # With `tol` out of reach, small gains in the last digits could go on for the whole budget.
    futile = near_rounding & ((tol < rounding) | (state.level_rounds >= MAX_LEVEL_ROUNDS))
    has_fallen = violation < 0.9 * state.least_violation
    progress = (step.has_gained & ~futile) | has_fallen
    stalls = xp.where(progress, 0, state.stalls + 1)
    iterations = state.iterations + proposal.steps

    stalled, spent = stalls >= MAX_STALLS, iterations >= rule.max_iter
    # Past `tol` the point is solved already, so settling is given up sooner.
    gives_up = tolerances.reached(tol, violation, drift) & (spent | (stalls >= MAX_SETTLING_STALLS))
    ended = tolerances.reached(aim, violation, drift) | gives_up | (stalled & near_rounding)
    verdicts = {
        Status.OVERFLOW: ~xp.isfinite(xp.where(constraints.movable, residual, 0)).all(axis=0),
        Status.NOT_SEPARABLE: unbounded,
        Status.SOLVED: ended & tolerances.count_as_solved(violation, drift),
        Status.PRECISION_LIMIT: ended,
        Status.STALLED: stalled,
        Status.ITERATION_LIMIT: spent,
    }
    return State(
        beta=beta,
        residual=residual,
        bias=bias,
        violation=violation,
        target=tolerances.target,
        status=first_status(verdicts),
        iterations=iterations,
        rounds=state.rounds + 1,
        stalls=stalls,
        level_rounds=xp.where(has_fallen | ~near_rounding, 0, state.level_rounds + 1),
        least_violation=xp.minimum(state.least_violation, violation),
        drift=drift,
        single_suffices=state.single_suffices & step.was_sound & progress,
        is_bound=step.is_bound,
    )


def _settles(qp: QP, rule: StoppingRule) -> Array:
    is_small = qp.rows_in(qp.constraints.movable).sum(axis=0) <= FEW_ROWS
    return rule.settles | (is_small & rule.settles_if_small)


def _settled_tol(unit: Array, tol: Array, rounding: Array) -> Array:
    xp = namespace(unit)
    return xp.minimum(tol, xp.maximum(SETTLED_TOL * unit, SETTLED_ROUNDINGS * rounding))


def uncertified(qp: QP, state: State, proposal: Proposal) -> State:
    """The last state of a solve in NumPy that has no time for `certify`."""
    out_of_time = state._replace(status=np.asarray(Status.TIME_LIMIT.code))
    # Only SMO, which tracks its residual, is sure to have improved on the last point.
    if state.rounds > 0 and (proposal.residual == np.inf).all():
        return out_of_time
    constraints = qp.constraints
    beta, sampled = constraints.project(proposal.beta), np.zeros(qp.size, bool)
    for group, kind in product(
        np.asarray(constraints.groups), (constraints.free(beta), constraints.movable)
    ):
        members = np.flatnonzero(group & kind)
        sampled[members[:: len(members) // BIAS_SAMPLE + 1]] = True
    residual = qp.linear - qp.quick_product(beta, sampled)
    bias = constraints._replace(groups=constraints.groups & sampled).bias(beta, residual)
    return out_of_time._replace(
        beta=beta,
        residual=np.where(sampled, residual, constraints.spread(bias)),
        bias=bias,
        violation=np.full_like(state.violation, np.nan),
        iterations=state.iterations + proposal.steps,
    )


def _rounding_of(values: Array) -> Array:
    xp = namespace(values)
    return xp.finfo(values.dtype).eps * xp.abs(values).max(axis=0)


def _stretch(qp: QP, beta: Array, residual: Array, drift: Array) -> tuple[Array, ...]:
    """Minimise along the ray through β if that at least doubles it; say if the ray has no end.

    Under a hard margin, Σα / 2 times the distance between two points of the classes' convex hulls
    is ‖w‖. So βᵀQβ = ‖w‖² vanishing beside (Σα)² shows that the hulls touch. Stretching makes β
    grow geometrically towards that proof, where single steps would only add to it.
    """
    xp = namespace(qp.linear)
    constraints = qp.constraints
    slope, curvature = dot(qp.linear, beta), dot(beta, qp.linear - residual)
    bound = xp.where(beta > 0, constraints.upper, constraints.lower)
    longest = xp.where(beta != 0, bound / beta, xp.inf).min(axis=0)
    on_ray = (constraints.totals == 0).all(axis=0) & (slope > 0) & (longest > 2)
    if qp.engine.on_host and not on_ray.any():
        return beta, residual, drift, on_ray

    scale = xp.where(beta != 0, qp.per_variable(xp.abs(qp.gram.diagonal)), 0).max(axis=0)
    flat = curvature <= xp.finfo(beta.dtype).eps * scale * xp.abs(beta).sum(axis=0) ** 2
    unbounded = on_ray & flat & xp.isinf(longest) & (qp.ridge == 0).all(axis=0)

    factor = xp.minimum(slope / curvature, longest)
    stretched = on_ray & ~flat & (factor > 2)
    return (
        xp.where(stretched, xp.clip(factor * beta, constraints.lower, constraints.upper), beta),
        xp.where(stretched, qp.linear - factor * (qp.linear - residual), residual),
        xp.where(stretched, factor * drift, drift),
        unbounded,
    )
