"""The primal problem of a linear model, with LIBLINEAR's losses and penalties, and its start."""

import dataclasses

import jax
import numpy as np

from jaxsvm.primal import least_squares, newton
from jaxsvm.primal.derivative import Solved
from jaxsvm.primal.features import ROWS_PER_LANDMARK, Features
from jaxsvm.primal.landmarks import Landmarks
from jaxsvm.primal.newton import Loss, PrimalProblem, Start
from jaxsvm.primal.terms import L1, L2, TubeLoss
from jaxsvm.primal.wide_rows import MergedColumns, RowProducts
from jaxsvm.problem.inputs import one_of
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.threads import serial_blas
from jaxsvm.solvers.settings import Settings, StoppingRule

CLASS_LOSSES = ("squared_hinge", "hinge")
REGRESSION_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")
# On landmarks, so many Newton steps on a sample give the start, if the rows are that many times
# more than the sample. Those steps then cost at most one pass over all the rows.
SAMPLE_STEPS = 4


def tube_loss(name: str, y: Array, prices: Array, epsilon: Array) -> TubeLoss:
    """Return the loss of this name. A row's price is C times its weight."""
    xp, is_squared = namespace((y, prices)), name.startswith("squared")
    if name in CLASS_LOSSES:
        lower, upper = xp.minimum(y, 0), xp.maximum(y, 0)
        return TubeLoss(y, prices, epsilon, lower, upper, np.ones((), y.dtype), is_squared)
    # The unit is the targets' geometric mean, which a far one hardly moves.
    counts, logs = xp.where(y != 0, prices, 0), xp.log(xp.where(y != 0, abs(y), 1))
    unit = xp.exp((counts * logs).sum() / xp.where(counts.any(), counts.sum(), 1))
    return TubeLoss(y, prices, epsilon, -xp.ones_like(y), xp.ones_like(y), unit, is_squared)


def solve_primal(
    features: Features,
    loss: Loss,
    penalty: str,
    rule: StoppingRule,
    settings: Settings,
    start: Start | None = None,
) -> Solved:
    """Minimise the loss plus the penalty "l2" or "l1", in the library that holds the features.

    Return the penalty's term, the last point, and the report on it.
    """
    one_of("penalty", penalty, ("l2", "l1"))
    if penalty == "l1" and not (isinstance(loss, TubeLoss) and loss.is_squared):
        raise ValueError("penalty='l1' is not supported unless the loss is a squared one.")
    problem = PrimalProblem(features, loss, _l1(features, loss) if penalty == "l1" else L2())
    if namespace(problem) is not np:
        return problem.penalty, *newton.solve(problem, start or _zero(problem), rule, settings)
    with serial_blas:
        if (exact := _exact_start(problem, rule, settings)) is not None:
            point, report = newton.solve(problem, exact, rule, settings)
            # So near a kink, the smoothed steps can stall where those from further off do not.
            if report.status not in ("stalled", "precision limit"):
                return problem.penalty, point, report
        start = start or _rough_start(problem, rule, settings)
        return problem.penalty, *newton.solve(problem, start, rule, settings)


@compiled_unless_numpy
def _l1(features: Features, loss: Loss) -> L1:
    """Return the L1 penalty. A weight's unit is the change that moves the scores by the loss's."""
    assert isinstance(loss, TubeLoss)
    squares = features.gram_diagonal(loss.prices) / loss.prices.sum()
    return L1(loss.unit * namespace(squares).where(squares > 0, squares, 1) ** -0.5)


def _zero(problem: PrimalProblem) -> Start:
    """Return w = 0, with a column for each class if the loss has them."""
    features, loss, _ = problem
    classes = loss.y.shape[1:] if hasattr(loss, "y") else ()
    return Start(np.zeros((features.width, *classes), features.dtype))


def _exact_start(problem: PrimalProblem, rule: StoppingRule, settings: Settings) -> Start | None:
    """Return the solution by a quicker method, if these known rows have one.

    Newton's method certifies it afterwards, and goes on from it if it falls short.
    """
    features, loss, penalty = problem
    if not (isinstance(penalty, L2) and isinstance(loss, TubeLoss)):
        return None
    reduced = features.reduced
    if isinstance(reduced, RowProducts) and settings.deadline.in_time:
        beta, passes = reduced.solve(loss, int(rule.max_iter), settings)
        return Start(features.transposed_times(beta), loss.multipliers_of(beta), passes)
    if isinstance(reduced, MergedColumns) and loss.is_squared:
        # The weights' error goes as the root of the gap, which a smooth loss lowers at little cost.
        tight = rule._replace(tol=np.clip(rule.tol**2, newton.SETTLED_GAP, rule.tol))
        merged = Features(reduced.rows, features.constant)
        _, point, report = solve_primal(merged, loss, "l2", tight, settings.quiet())
        w = np.append(reduced.basis @ point.w[:-1], point.w[-1])
        return Start(w, point.multipliers, report.iterations) if np.isfinite(point.gap) else None
    if loss.is_squared and least_squares.suits(features):
        return least_squares.solve(features, loss, int(rule.max_iter), settings.deadline)
    return None


def _rough_start(problem: PrimalProblem, rule: StoppingRule, settings: Settings) -> Start:
    """Return zero or, if a pass over the rows computes kernel values, a brief fit to a sample."""
    features, loss, penalty = problem
    stride = features.X.shape[0] // (ROWS_PER_LANDMARK * features.width)
    is_costly = isinstance(features.X, Landmarks) and stride >= SAMPLE_STEPS
    if not (is_costly and isinstance(loss, TubeLoss)):
        return _zero(problem)
    rows = np.arange(0, len(loss.y), stride)
    loss = jax.tree.map(lambda leaf: leaf[rows] if np.ndim(leaf) else leaf, loss)
    # At the whole problem's total price, a sample would overfit.
    loss = dataclasses.replace(loss, prices=loss.prices * stride**0.5)
    sample = PrimalProblem(features._replace(X=features.X[rows]), loss, penalty)
    brief = rule._replace(max_iter=np.array(SAMPLE_STEPS, np.int32))
    return Start(newton.solve(sample, _zero(problem), brief, settings.quiet())[0].w)
