"""Semismooth Newton steps, as in Keerthi and DeCoste (2005), inside an augmented Lagrangian.

    while the duality gap is over tol:
        take a Newton step on the smoothed objective, as far as its slope falls
        once that gains less than the smoothing costs, move its anchors, and perhaps narrow it

`terms.py` explains the smoothing. A squared loss with the L2 penalty needs none, which leaves
Newton's method alone. Throughout, z = Φw are the scores.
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
from jaxsvm.solvers.report import SOLVER_NAMES, Report, Status, first_status
from jaxsvm.solvers.settings import Settings, StoppingRule

# Conjugate gradients reduce their residual by the first factor. A smooth problem whose `tol` is
# under the second ends sooner with steps that reduce it by the third.
STEP_REDUCTION, CLOSE_TOL, CLOSE_REDUCTION = 0.2, 1e-6, 0.05
# The line search ends once its slope has fallen by this factor, as is usual for Newton's method.
SLOPE_REDUCTION = 0.1
# By this many trials, bisection has used up the digits of a float.
MAX_TRIALS = 60
# From so many features a preconditioner is costly, and is kept while a step takes so few products.
MANY_FEATURES, FEW_PRODUCTS = 256, 4
# The smoothing starts wide enough to bend at w = 0, or narrower if there are multipliers to go on.
FIRST_WIDTH, WARM_WIDTH = 2.0, 0.3
# With a narrower smoothing the anchors settle in fewer moves, and each move takes more steps. So
# the width falls by this factor only after a move that took so few.
NARROWING, FEW_STEPS = 0.4, 3
# The anchors move once a step promises less than this share of the smoothing's gap.
SMALL_PROMISE = 0.1
# A step promises too little to go by if a kink cuts it under this length, or if the whole gap is
# so many times the smoothing's.
NEARLY_WHOLE, MOST_GAP = 0.7, 3
# A solve is given up after this many steps in a row that gain nothing.
MAX_STALLS = 20
# At this relative gap it is settled which rows are at a kink, as a derivative needs.
SETTLED_GAP = 1e-12

NEWTON = np.int32(SOLVER_NAMES.index("newton"))
Loss = TubeLoss | CrammerSinger | PairLoss


class PrimalProblem(NamedTuple):
    """The problem of minimising penalty(w) + loss(Φw)."""

    features: Features
    loss: Loss
    penalty: Penalty


class Start(NamedTuple):
    """The point at which a solve begins."""

    w: Array
    multipliers: Array | None = None  # A loss with a kink takes them as its first anchor.
    steps: Array | int = 0  # The steps that it took to find, which count against `max_iter`.


class Smoothing(NamedTuple):
    """The anchors about which the kinks are smoothed, and the width over which they are."""

    loss_anchor: Array
    penalty_anchor: Array
    width: Array
    since: Array  # The step at which the anchors last moved.


class PrimalPoint(NamedTuple):
    """The weights w, with the smoothed problem's slopes there and the exact one's duality gap."""

    w: Array
    scores: Array
    multipliers: Any  # Minus the loss's slope in the scores, for a price of 1.
    slope: Array  # The penalty's slope.
    gradient: Array
    answer: Array  # The same weights, with exact zeros where L1 has them.
    gap: Array  # The objective of `answer` less the dual objective.
    smoothing_gap: Array  # The part of the gap that no Newton step can close.
    scale: Scale

    @property
    def relative_gap(self) -> Array:
        """The gap that `tol` bounds."""
        return self.scale.relative(self.gap)


class _NewtonState(NamedTuple):
    point: PrimalPoint
    smoothing: Smoothing
    preconditioner: Array
    needs_preconditioner: Array
    least_gap: Array
    steps: Array
    stalls: Array
    status: Array


def solve(
    problem: PrimalProblem, start: Start, rule: StoppingRule, settings: Settings
) -> tuple[PrimalPoint, Report]:
    """Take Newton steps from `start`, and return the last point with the report on it."""
    monitor = Monitor(settings, rule.tol, 1, "duality gap")
    if namespace(problem) is np:
        problem = problem._replace(features=problem.features.until(settings.deadline))

    def is_unfinished(state: _NewtonState) -> Array | bool:
        return monitor(state.point.relative_gap) and state.status == Status.RUNNING.code

    def step(state: _NewtonState) -> _NewtonState:
        try:
            return _step(problem, rule, state)
        except OutOfTimeError:
            return state

    try:
        state = _begin(problem, start, rule)
    except OutOfTimeError:  # There was no time even for one pass over the rows.
        unknown: Any = np.float64(np.nan)
        point = PrimalPoint(*[unknown] * len(PrimalPoint._fields))
        report = Report.of(Status.TIME_LIMIT.code, NEWTON, np.int32(0), unknown, unknown)
        return point._replace(w=start.w, answer=start.w), report
    state = while_loop(is_unfinished, step, state)
    return state.point, _report(state)


@compiled_unless_numpy
def _begin(problem: PrimalProblem, start: Start, rule: StoppingRule) -> _NewtonState:
    """Return the state at the start, which may be a solution already."""
    xp, (w, anchor, steps) = namespace(start), start
    z, width = problem.features.times(w), FIRST_WIDTH if anchor is None else WARM_WIDTH
    anchor = xp.zeros_like(z) if anchor is None else anchor
    steps, zero = xp.asarray(steps, xp.int32), xp.int32(0)
    smoothing = Smoothing(anchor, xp.zeros_like(w), xp.asarray(width, w.dtype), steps)
    point, blank = _certified(problem, smoothing, w, z), blank_preconditioner(problem.features, w)
    return _judged(
        rule, _NewtonState(point, smoothing, blank, xp.array(True), point.gap, steps, zero, zero)
    )


@compiled_unless_numpy
def _step(problem: PrimalProblem, rule: StoppingRule, state: _NewtonState) -> _NewtonState:
    """Take one Newton step, and move the anchors if the smoothed problem is then nearly solved."""
    xp, last = namespace(state.status), state.point
    direction, preconditioner, n_products = _newton_direction(problem, rule, state)
    change, promise = problem.features.times(direction), -(last.gradient * direction).sum()
    length = _line_search(problem, state, direction, change, promise)
    w, z = last.w + length * direction, last.scores + length * change

    has_gained = length * promise > float(xp.finfo(w.dtype).eps) ** 0.8 * last.scale.gap_scale
    is_trusted = (length >= NEARLY_WHOLE) & (last.gap <= MOST_GAP * last.smoothing_gap)
    is_settled = (is_trusted & (promise <= SMALL_PROMISE * last.smoothing_gap)) | ~has_gained
    # The smoothing may keep under a third of the gap that is allowed.
    is_too_smooth = last.scale.relative(last.smoothing_gap / 0.3) > _aim(rule)
    smoothing = switch(
        is_settled & is_too_smooth,
        [lambda: state.smoothing, lambda: _moved_anchors(problem, state, w, z)],
    )
    point = _certified(problem, smoothing, w, z)
    following = state._replace(
        point=point,
        smoothing=smoothing,
        preconditioner=preconditioner,
        needs_preconditioner=(n_products > FEW_PRODUCTS) | (len(w) < MANY_FEATURES),
        least_gap=xp.minimum(state.least_gap, point.gap),
        steps=state.steps + 1,
        stalls=xp.where(has_gained | (point.gap < 0.9 * state.least_gap), 0, state.stalls + 1),
    )
    return _judged(rule, following)


def _newton_direction(
    problem: PrimalProblem, rule: StoppingRule, state: _NewtonState
) -> tuple[Array, Array, Array]:
    """Return the direction, the preconditioner that was used, and the products that it took."""
    xp, point = namespace(state.status), state.point
    hessian = hessian_at(problem, point.multipliers, point.slope, state.smoothing.width)
    hessian = hessian.on_fewer_rows()
    inverse = switch(
        state.needs_preconditioner, [lambda: state.preconditioner, hessian.preconditioner]
    )
    is_smooth = isinstance(problem.penalty, L2) and problem.loss.is_squared
    reduction = xp.where(is_smooth & (rule.tol < CLOSE_TOL), CLOSE_REDUCTION, STEP_REDUCTION)
    direction, n_products = hessian.solve(
        -point.gradient, inverse, reduction.astype(rule.tol.dtype)
    )
    return direction, inverse, n_products


def hessian_at(problem: PrimalProblem, multipliers: Any, slope: Array, width: Array) -> Hessian:
    """Return the Hessian with a smoothing of this width, where the terms have these slopes."""
    features, loss, penalty = problem
    of_loss = loss.curvature(multipliers, width * loss.unit)
    return Hessian(features, of_loss, penalty.curvature(slope, width))


def _slopes(problem: PrimalProblem, smoothing: Smoothing, w: Array, z: Array) -> tuple[Any, Array]:
    """Return the smoothed loss's multipliers and the smoothed penalty's slope."""
    loss, width = problem.loss, smoothing.width
    multipliers = loss.multipliers(z, smoothing.loss_anchor, width * loss.unit)
    return multipliers, problem.penalty.slope(w, smoothing.penalty_anchor, width)


def _line_search(
    problem: PrimalProblem, state: _NewtonState, direction: Array, change: Array, fall: Array
) -> Array:
    """Return a length at which the slope along `direction`, at first −`fall`, is nearly zero.

    The slope is piecewise linear, so Newton's method soon finds it, within a bracket from `low` to
    `high`. `change` is Φ times the direction, so no trial multiplies by Φ.
    """
    xp, at, smoothing = namespace(direction), state.point, state.smoothing

    def trial(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, high, _, count = carry
        w, z = at.w + length * direction, at.scores + length * change
        multipliers, of_penalty = _slopes(problem, smoothing, w, z)
        coef = problem.loss.coefficients(multipliers)
        slope = (of_penalty * direction).sum() - (coef * change).sum()
        is_found = xp.abs(slope) <= SLOPE_REDUCTION * fall
        low, high = xp.where(slope < 0, length, low), xp.where(slope < 0, high, length)

        def next_length() -> Array:
            hessian = hessian_at(problem, multipliers, of_penalty, smoothing.width)
            of_loss = (change * hessian.of_loss.times(change)).sum()
            guess = length - slope / (of_loss + (hessian.of_penalty * direction**2).sum())
            fallback = xp.where(low > 0, xp.minimum((low + high) / 2, 4 * length), high / 8)
            return xp.where((low < guess) & (guess < high), guess, fallback)

        return switch(is_found, [next_length, lambda: length]), low, high, is_found, count + 1

    def is_unfinished(carry: tuple[Array, ...]) -> Array:
        *_, is_found, count = carry
        return ~is_found & (count < MAX_TRIALS)

    one = xp.ones_like(fall)
    start: tuple[Array, ...] = (one, 0 * one, xp.inf * one, ~(fall > 0), xp.int32(0))
    length, low, _, is_found, _ = while_loop(is_unfinished, trial, start)
    return xp.where(is_found & (fall > 0), length, low)


def _moved_anchors(problem: PrimalProblem, state: _NewtonState, w: Array, z: Array) -> Smoothing:
    """Return the smoothing about the slopes at w, which is narrower if the last move was easy."""
    xp, smoothing = namespace(w), state.smoothing
    # Scores that hardly differ need a width to match, or the anchors would only creep.
    eps = float(xp.finfo(w.dtype).eps)
    narrowest = xp.clip(0.1 * state.point.scale.spread / problem.loss.unit, eps**0.7, eps**0.4)
    narrower = xp.maximum(NARROWING * smoothing.width, narrowest)
    width = xp.where(state.steps - smoothing.since <= FEW_STEPS, narrower, smoothing.width)
    multipliers, slope = _slopes(problem, smoothing, w, z)
    return Smoothing(problem.loss.anchor(multipliers), slope, width, state.steps)


def _certified(problem: PrimalProblem, smoothing: Smoothing, w: Array, z: Array) -> PrimalPoint:
    """Return the point w with its duality gap.

    The smoothed loss's multipliers are feasible for the exact problem's dual, so the dual objective
    there is a lower bound on the optimum.
    """
    xp, (features, loss, penalty) = namespace(w), problem
    multipliers, slope = _slopes(problem, smoothing, w, z)
    coef = loss.coefficients(multipliers)
    dual_w = features.transposed_times(coef)
    answer, objective = w, penalty.value(w) + loss.value(z, multipliers)
    if isinstance(penalty, L1):
        answer, unrounded = xp.where(xp.abs(slope) < 1, 0, w), objective
        # L1's dual also needs |Φᵀβ| ≤ 1, so β is scaled down until that holds.
        scores, factor = features.times(answer), 1 / xp.maximum(xp.abs(dual_w).max(), 1)
        objective = penalty.value(answer) + loss.value(scores, multipliers)
        gap = loss.gap(scores, factor * multipliers) + penalty.gap(answer, factor * dual_w)
        smoothing_gap = penalty.gap(w, slope) + xp.abs(objective - unrounded)
    else:
        smoothing_gap = loss.gap(z, multipliers)
        gap = smoothing_gap + penalty.gap(w, dual_w)
    # Crammer and Singer's kinks lie between the classes' scores plus 1, which rounds them.
    scale = scale_of(objective, coef, z, offset=float(isinstance(loss, CrammerSinger)))
    return PrimalPoint(w, z, multipliers, slope, slope - dual_w, answer, gap, smoothing_gap, scale)


def _aim(rule: StoppingRule) -> Array:
    """Return the relative gap to reach, which is under `tol` for a fit that is differentiated."""
    xp = namespace(rule)
    return xp.where(rule.settles, xp.minimum(rule.tol, SETTLED_GAP), rule.tol)


def _judged(rule: StoppingRule, state: _NewtonState) -> _NewtonState:
    """Return the state with its status."""
    xp, point = namespace(state.status), state.point
    gap, eps = point.relative_gap, xp.finfo(point.w.dtype).eps
    stalled, spent = state.stalls >= MAX_STALLS, state.steps >= rule.max_iter
    verdicts = {
        Status.INVALID_INPUT: ~rule.valid_input,
        Status.OVERFLOW: ~xp.isfinite(point.gap + point.scale.gap_scale),
        Status.SOLVED: gap <= xp.where(stalled | spent, rule.tol, _aim(rule)),
        Status.PRECISION_LIMIT: stalled & (gap <= eps**0.5),
        Status.STALLED: stalled,
        Status.ITERATION_LIMIT: spent,
    }
    return state._replace(status=first_status(verdicts))


@compiled_unless_numpy
def _report(state: _NewtonState) -> Report:
    """Report on the last state. If that is still running, the clock ended the solve."""
    xp, point = namespace(state.status), state.point
    status = xp.where(state.status == Status.RUNNING.code, Status.TIME_LIMIT.code, state.status)
    return Report.of(status, NEWTON, state.steps, xp.abs(point.gradient).max(), point.relative_gap)
