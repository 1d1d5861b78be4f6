"""The primal problem of a linear model, with LIBLINEAR's losses and penalties."""

import dataclasses

import jax
import numpy as np

from jaxsvm.primal import least_squares, newton
from jaxsvm.primal.derivative import Solved
from jaxsvm.primal.features import ROWS_PER_LANDMARK, Features
from jaxsvm.primal.landmarks import Landmarks
from jaxsvm.primal.terms import L1, L2, TubeLoss
from jaxsvm.primal.wide_rows import MergedColumns, RowProducts
from jaxsvm.problem.inputs import one_of
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.threads import serial_blas
from jaxsvm.solvers.settings import Settings, StoppingRule

CLASS_LOSSES = ("squared_hinge", "hinge")
REGRESSION_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")
# A sample gives the start if the rows are this many times more, and takes so many Newton steps.
LEAST_THINNING, SAMPLE_STEPS = 4, 4


def tube_loss(name: str, y: Array, prices: Array, epsilon: Array) -> TubeLoss:
    xp, is_squared = namespace((y, prices)), name.startswith("squared")
    if name in CLASS_LOSSES:
        sides = (xp.minimum(y, 0), xp.maximum(y, 0))
        return TubeLoss(y, prices, epsilon, *sides, np.ones((), y.dtype), is_squared)
    # The targets' geometric mean, which a far one hardly moves.
    counts, logs = prices * (y != 0), xp.log(xp.where(y != 0, abs(y), 1))
    unit = xp.exp((counts * logs).sum() / xp.where(counts.any(), counts.sum(), 1))
    ones = xp.ones_like(y)
    return TubeLoss(y, prices, epsilon, -ones, ones, unit, is_squared)


def solve_primal(
    features: Features,
    loss: newton.Loss,
    penalty: str,
    rule: StoppingRule,
    settings: Settings,
    start: newton.Start | None = None,
) -> Solved:
    """In the library of `features`. The first result is the penalty's term."""
    one_of("penalty", penalty, ("l2", "l1"))
    if penalty == "l1" and not (isinstance(loss, TubeLoss) and loss.is_squared):
        raise ValueError("penalty='l1' is not supported unless the loss is a squared one.")
    regulariser = _l1(features, loss) if isinstance(loss, TubeLoss) and penalty == "l1" else L2()
    problem = newton.PrimalProblem(features, loss, regulariser)
    if namespace(problem) is not np:
        return regulariser, *newton.solve(problem, start or _zero(problem), rule, settings)
    with serial_blas:
        if (exact := _exact_start(problem, rule, settings)) is not None:
            point, report = newton.solve(problem, exact, rule, settings)
            # So near a kink, the smoothed steps can stall where those from further off do not.
            if report.status not in ("stalled", "precision limit"):
                return regulariser, point, report
        start = start or _first(problem, rule, settings)
        return regulariser, *newton.solve(problem, start, rule, settings)


def _exact_start(
    problem: newton.PrimalProblem, rule: StoppingRule, settings: Settings
) -> newton.Start | None:
    """The solution by a shorter way, where known rows have one. It is certified afterwards."""
    features, loss, regulariser = problem
    if not (isinstance(regulariser, L2) and isinstance(loss, TubeLoss)):
        return None
    shorter = features.shorter
    if isinstance(shorter, RowProducts) and settings.deadline.in_time:
        beta, passes = shorter.solve(loss, int(rule.max_iter), settings)
        multipliers = beta / np.where(loss.prices > 0, loss.prices, 1)
        return newton.Start(features.transposed_times(beta), multipliers, passes)
    if isinstance(shorter, MergedColumns) and loss.is_squared:
        # The weights' error goes as the root of the gap, which a smooth loss lowers at little cost.
        tol = np.clip(rule.tol**2, newton.SETTLED_GAP, rule.tol)
        merged = Features(shorter.rows, features.constant)
        _, point, report = solve_primal(
            merged, loss, "l2", rule._replace(tol=tol), settings.quiet()
        )
        w = np.append(shorter.basis @ point.w[:-1], point.w[-1])
        return (
            newton.Start(w, point.multipliers, report.iterations)
            if np.isfinite(point.gap)
            else None
        )
    if loss.is_squared and least_squares.suits(features):
        w, steps = least_squares.solve(features, loss, int(rule.max_iter), settings.deadline)
        return newton.Start(w, None, steps)
    return None


def _zero(problem: newton.PrimalProblem) -> newton.Start:
    features, loss, _ = problem
    shape = (features.width, *np.shape(getattr(loss, "y", ()))[1:])
    return newton.Start(np.zeros(shape, features.dtype))


def _first(problem: newton.PrimalProblem, rule: StoppingRule, settings: Settings) -> newton.Start:
    """Zero, or where a pass is costly, some steps from there on a sample of the rows."""
    (features, loss, regulariser), zero = problem, _zero(problem)
    if not (isinstance(features.X, Landmarks) and isinstance(loss, TubeLoss)):
        return zero
    if (step := len(loss.y) // (ROWS_PER_LANDMARK * features.width)) < LEAST_THINNING:
        return zero
    rows = np.arange(0, len(loss.y), step)
    some = jax.tree.map(lambda leaf: leaf[rows] if np.ndim(leaf) else leaf, loss)
    # At the whole problem's total price, a sample would overfit.
    some = dataclasses.replace(some, prices=some.prices * step**0.5)
    sample = newton.PrimalProblem(features._replace(X=features.X[rows]), some, regulariser)
    brief = rule._replace(max_iter=np.array(SAMPLE_STEPS, np.int32))
    return newton.Start(newton.solve(sample, zero, brief, settings.quiet())[0].w)


@compiled_unless_numpy
def _l1(features: Features, loss: TubeLoss) -> L1:
    squares = features.gram_diagonal(loss.prices) / loss.prices.sum()
    return L1(loss.unit * namespace(squares).where(squares > 0, squares, 1) ** -0.5)
