"""Semismooth Newton steps, as in Keerthi and DeCoste (2005), inside an augmented Lagrangian.

    while the duality gap is over tol:
        take a Newton step on the smoothed objective, as far as its slope falls
        once that gains less than the smoothing costs, move its anchors, and perhaps narrow it

A squared loss with the L2 penalty needs no smoothing, which leaves Newton's method alone.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxsvm.primal.features import Features
from jaxsvm.primal.hessian import Hessian, blank_preconditioner
from jaxsvm.primal.pair_loss import PairLoss
from jaxsvm.primal.scale import Scale, scale_of
from jaxsvm.primal.terms import L1, L2, CrammerSinger, Penalty, TubeLoss
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import switch, while_loop
from jaxsvm.runtime.deadline import OutOfTimeError
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Status, first_status
from jaxsvm.solvers.settings import Settings, StoppingRule

# How far conjugate gradients reduce their residual, and the line search its slope.
STEP_REDUCTION, SLOPE_REDUCTION = 0.2, 0.1
MAX_TRIALS = 60
# A smooth problem reaches a `tol` under the first sooner with steps that reduce it by the second.
CLOSE_TOL, CLOSE_REDUCTION = 1e-6, 0.05
# A preconditioner of many features is kept while it leaves conjugate gradients few products.
MANY_FEATURES, FEW_PRODUCTS = 256, 4
# The smoothing starts wide enough to bend at w = 0. Narrower, the anchors settle in fewer moves and
# each takes more steps, so it is narrowed only after a move that took few.
FIRST_WIDTH, WARM_WIDTH, NARROWING, FEW_STEPS = 2.0, 0.3, 0.4, 3
# The anchors move once a step promises less than this share of the smoothing's gap.
SETTLED = 0.1
# A promise is too low while steps are cut short at kinks, or the whole gap is many times that one.
NEARLY_WHOLE, MOST_GAP = 0.7, 3
# Steps in a row that gain nothing, after which a solve is given up.
MAX_STALLS = 20
# The relative gap at which it is settled which rows are at a kink.
SETTLED_GAP = 1e-12

Loss = TubeLoss | CrammerSinger | PairLoss


class PrimalProblem(NamedTuple):
    features: Features
    loss: Loss
    penalty: Penalty


class Start(NamedTuple):
    w: Array
    multipliers: Array | None = None  # of a loss with a kink, from a problem much like this one
    steps: Array | int = 0  # that it took to find


class Smoothing(NamedTuple):
    loss_anchor: Array
    penalty_anchor: Array
    width: Array
    since: Array  # the step at which the anchors last moved


class PrimalPoint(NamedTuple):
    w: Array
    scores: Array
    multipliers: Any
    slope: Array  # of the penalty
    gradient: Array
    answer: Array  # w, with exact zeros where L1 has them
    gap: Array  # from the objective of `answer` to the dual objective
    smoothing_gap: Array  # the part that no Newton step can close
    scale: Scale


class NewtonState(NamedTuple):
    point: PrimalPoint
    smoothing: Smoothing
    preconditioner: Array
    is_stale: Array  # whether the preconditioner is
    least_gap: Array
    steps: Array
    stalls: Array
    status: Array


def solve(
    problem: PrimalProblem, start: Start, rule: StoppingRule, settings: Settings
) -> tuple[PrimalPoint, Report]:
    monitor = Monitor(settings, rule.tol, 1, "duality gap")
    if namespace(problem) is np:
        problem = problem._replace(features=problem.features.until(settings.deadline))

    def going(state: NewtonState) -> Array | bool:
        return monitor(_relative_gap(state.point)) and state.status == Status.RUNNING.code

    def step(state: NewtonState) -> NewtonState:
        try:
            return _step(problem, rule, state)
        except OutOfTimeError:
            return state

    try:
        state = _begin(problem, start, rule)
    except OutOfTimeError:
        return _unstarted(start.w)
    state = while_loop(going, step, state)
    return state.point, _last_report(state)


def _unstarted(w: Array) -> tuple[PrimalPoint, Report]:
    """If there is no time even for one pass over the rows."""
    unknown: Any = np.float64(np.nan)
    point = PrimalPoint(*[unknown] * len(PrimalPoint._fields))._replace(w=w, answer=w)
    return point, _report(
        np.asarray(Status.TIME_LIMIT.code), np.zeros((), np.int32), unknown, unknown
    )


def _slopes(problem: PrimalProblem, smoothing: Smoothing, w: Array, z: Array) -> tuple[Any, Array]:
    (_, loss, penalty), (loss_anchor, penalty_anchor, width, _) = problem, smoothing
    multipliers = loss.multipliers(z, loss_anchor, width * loss.unit)
    return multipliers, penalty.slope(w, penalty_anchor, width)


def hessian_at(problem: PrimalProblem, multipliers: Any, slope: Array, width: Array) -> Hessian:
    features, loss, penalty = problem
    of_loss = loss.curvature(multipliers, width * loss.unit)
    return Hessian(features, of_loss, penalty.curvature(slope, width))


def _certified(problem: PrimalProblem, smoothing: Smoothing, w: Array, z: Array) -> PrimalPoint:
    """The multipliers are feasible for the dual, so its objective there bounds the optimum."""
    xp = namespace(w)
    features, loss, penalty = problem
    multipliers, slope = _slopes(problem, smoothing, w, z)
    pull = features.transposed_times(coef := loss.coefficients(multipliers))
    answer, objective = w, penalty.value(w) + loss.value(z, multipliers)
    if isinstance(penalty, L1):
        answer, smooth = xp.where(xp.abs(slope) < 1, 0, w), objective
        scores, feasible = features.times(answer), 1 / xp.maximum(xp.abs(pull).max(), 1)
        objective = penalty.value(answer) + loss.value(scores, multipliers)
        gap = loss.gap(scores, feasible * multipliers) + penalty.gap(answer, feasible * pull)
        smoothing_gap = penalty.gap(w, slope) + xp.abs(objective - smooth)
    else:
        smoothing_gap = loss.gap(z, multipliers)
        gap = smoothing_gap + penalty.gap(w, pull)
    # Crammer and Singer's kinks lie between the classes' scores plus 1, which rounds them.
    scale = scale_of(objective, coef, z, offset=float(isinstance(loss, CrammerSinger)))
    return PrimalPoint(w, z, multipliers, slope, slope - pull, answer, gap, smoothing_gap, scale)


def _relative_gap(point: PrimalPoint) -> Array:
    return point.scale.relative(point.gap)


def _aim(rule: StoppingRule) -> Array:
    xp = namespace(rule)
    return xp.where(rule.settles, xp.minimum(rule.tol, SETTLED_GAP), rule.tol)


def _judged(rule: StoppingRule, state: NewtonState) -> NewtonState:
    xp = namespace(state.status)
    gap, eps = _relative_gap(state.point), xp.finfo(state.point.w.dtype).eps
    stalled, spent = state.stalls >= MAX_STALLS, state.steps >= rule.max_iter
    verdicts = {
        Status.INVALID_INPUT: ~rule.valid_input,
        Status.OVERFLOW: ~xp.isfinite(state.point.gap + state.point.scale.stake),
        Status.SOLVED: gap <= xp.where(stalled | spent, rule.tol, _aim(rule)),
        Status.PRECISION_LIMIT: stalled & (gap <= eps**0.5),
        Status.STALLED: stalled,
        Status.ITERATION_LIMIT: spent,
    }
    return state._replace(status=first_status(verdicts))


@compiled_unless_numpy
def _begin(problem: PrimalProblem, start: Start, rule: StoppingRule) -> NewtonState:
    xp = namespace(start)
    (w, anchor, steps), zero = start, xp.int32(0)
    z, width = problem.features.times(w), FIRST_WIDTH if anchor is None else WARM_WIDTH
    anchor = xp.zeros_like(z) if anchor is None else anchor
    smoothing = Smoothing(anchor, xp.zeros_like(w), xp.asarray(width, w.dtype), zero + steps)
    point = _certified(problem, smoothing, w, z)
    blank = blank_preconditioner(problem.features, w)
    counts = (xp.asarray(steps, xp.int32), zero, zero)
    return _judged(rule, NewtonState(point, smoothing, blank, xp.array(True), point.gap, *counts))


@compiled_unless_numpy
def _step(problem: PrimalProblem, rule: StoppingRule, state: NewtonState) -> NewtonState:
    xp, last, smoothing = namespace(state.status), state.point, state.smoothing
    hessian = hessian_at(problem, last.multipliers, last.slope, smoothing.width).lighter()
    preconditioner = switch(state.is_stale, [lambda: state.preconditioner, hessian.preconditioner])
    is_smooth = isinstance(problem.penalty, L2) and getattr(problem.loss, "is_squared", False)
    reduction = xp.where(
        is_smooth & (rule.tol < CLOSE_TOL), CLOSE_REDUCTION, STEP_REDUCTION
    ).astype(rule.tol.dtype)
    direction, n_products = hessian.solve(-last.gradient, preconditioner, reduction)
    change, promise = problem.features.times(direction), -(last.gradient * direction).sum()
    length = _line_search(problem, smoothing, last, direction, change, promise)
    w, z = last.w + length * direction, last.scores + length * change

    def moved_anchors() -> Smoothing:
        # Scores that hardly differ need a width to match, or the anchors would only creep.
        eps = float(xp.finfo(w.dtype).eps)
        narrowest = xp.clip(0.1 * last.scale.spread / problem.loss.unit, eps**0.7, eps**0.4)
        width = xp.maximum(NARROWING * smoothing.width, narrowest)
        width = xp.where(state.steps - smoothing.since <= FEW_STEPS, width, smoothing.width)
        multipliers, slope = _slopes(problem, smoothing, w, z)
        return Smoothing(problem.loss.anchor(multipliers), slope, width, state.steps)

    is_settled = (promise <= SETTLED * last.smoothing_gap) & (length >= NEARLY_WHOLE)
    is_real = length * promise > float(xp.finfo(w.dtype).eps) ** 0.8 * last.scale.stake
    is_settled = (is_settled & (last.gap <= MOST_GAP * last.smoothing_gap)) | ~is_real
    is_too_smooth = last.scale.relative(last.smoothing_gap / 0.3) > _aim(rule)
    smoothing = switch(is_settled & is_too_smooth, [lambda: smoothing, moved_anchors])
    point = _certified(problem, smoothing, w, z)
    stalls = xp.where(is_real | (point.gap < 0.9 * state.least_gap), 0, state.stalls + 1)
    least_gap = xp.minimum(state.least_gap, point.gap)
    counts = (state.steps + 1, stalls, state.status)
    is_stale = (n_products > FEW_PRODUCTS) | (len(w) < MANY_FEATURES)
    return _judged(
        rule, NewtonState(point, smoothing, preconditioner, is_stale, least_gap, *counts)
    )


def _line_search(
    problem: PrimalProblem,
    smoothing: Smoothing,
    at: PrimalPoint,
    direction: Array,
    change: Array,
    fall: Array,
) -> Array:
    """Where the slope along `direction`, which starts at −`fall`, is nearly zero.

    The slope is piecewise linear, so Newton's method soon finds it. No trial multiplies by Φ.
    """

    xp = namespace(direction)

    def trial(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, high, _, count = carry
        moved = (at.w + length * direction, at.scores + length * change)
        multipliers, of_penalty = _slopes(problem, smoothing, *moved)
        slope = (of_penalty * direction).sum()
        slope -= (problem.loss.coefficients(multipliers) * change).sum()
        is_found = xp.abs(slope) <= SLOPE_REDUCTION * fall
        low, high = xp.where(slope < 0, length, low), xp.where(slope < 0, high, length)

        def following() -> Array:
            hessian = hessian_at(problem, multipliers, of_penalty, smoothing.width)
            bend = (change * hessian.of_loss.times(change)).sum()
            guess = length - slope / (bend + (hessian.of_penalty * direction**2).sum())
            return xp.where(
                (low < guess) & (guess < high),
                guess,
                xp.where(low > 0, xp.minimum((low + high) / 2, 4 * length), high / 8),
            )

        return switch(is_found, [following, lambda: length]), low, high, is_found, count + 1

    one = xp.ones_like(fall)
    start: tuple[Array, ...] = (one, 0 * one, xp.inf * one, ~(fall > 0), xp.int32(0))
    length, low, _, is_found, _ = while_loop(lambda c: ~c[3] & (c[4] < MAX_TRIALS), trial, start)
    return xp.where(is_found & (fall > 0), length, low)


@compiled_unless_numpy
def _last_report(state: NewtonState) -> Report:
    xp = namespace(state.status)
    status = xp.where(state.status == Status.RUNNING.code, Status.TIME_LIMIT.code, state.status)
    violation = xp.abs(state.point.gradient).max()
    return _report(status, state.steps, violation, _relative_gap(state.point))


def _report(status: Array, steps: Array, violation: Array, gap: Array) -> Report:
    solver = Name(namespace(steps).int32(SOLVER_NAMES.index("newton")), SOLVER_NAMES)
    return Report(Name(status, STATUS_NAMES), solver, steps, violation, gap)
