"""The one path from a formulation to its solution, under every fit and estimator."""

from functools import partial

from jax import Array

from jaxsvm import implicit
from jaxsvm.control import bookkeeping, constant, xp
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram
from jaxsvm.problem.qp import QP
from jaxsvm.solvers import driver
from jaxsvm.solvers.report import STATUS_NAMES, Name, Report, Solution, Status
from jaxsvm.solvers.settings import Goal, Settings


def solve_formulation(
    formulation: Formulation,
    gram: Gram,
    y: Array,
    weights: Array,
    previous: Expansion | None,
    goal: Goal,
    settings: Settings,
) -> tuple[Expansion, Report]:
    """Reduce to the QP, solve it, and read the answer back."""
    qp, start = pose(formulation, gram, y, weights, previous)
    solve = partial(driver.solve, settings=settings)
    return read(formulation, qp, implicit.differentiable(solve, qp, start, goal))


def restore(
    formulation: Formulation, gram: Gram, y: Array, weights: Array, solved: Expansion
) -> Expansion:
    """An earlier solution of this very problem, with its derivative and no new solve."""
    qp, beta = pose(formulation, gram, y, weights, solved)
    return read(formulation, qp, implicit.differentiable(driver.accept, qp, beta))[0]


def pose(
    formulation: Formulation, gram: Gram, y: Array, weights: Array, previous: Expansion | None
) -> tuple[QP, Array]:
    """The QP, and the β to start from."""
    qp, start = _pose(formulation, gram, y, weights, previous)
    # A compiled function would copy the matrix to return it.
    return qp._replace(gram=gram), start


@bookkeeping()
def _pose(
    formulation: Formulation, gram: Gram, y: Array, weights: Array, previous: Expansion | None
) -> tuple[QP, Array]:
    qp = formulation.qp(gram, y, weights)
    start = xp.zeros_like(qp.linear) if previous is None else formulation.start(qp, previous)
    return qp._replace(gram=None), constant(start.astype(y.dtype))  # type: ignore[arg-type]


@bookkeeping()
def read(formulation: Formulation, qp: QP, solution: Solution) -> tuple[Expansion, Report]:
    beta, bias, gradient, report = solution
    expansion = formulation.expansion(qp, beta, bias, gradient)
    ended = report.converged | (report.status == "precision limit") | (report.status == "stalled")
    degenerate = ended & formulation.degenerate(*constant((qp, beta, bias)))
    status = xp.where(degenerate, Status.ZERO_MARGIN.code, report.status.code)
    # With no best effort to return, the scores must not look like one.
    spoiled = xp.where(status >= Status.NOT_SEPARABLE.code, xp.nan, 1).astype(beta.dtype)
    return (
        expansion._replace(bias=spoiled * expansion.bias),
        report._replace(status=Name(status, STATUS_NAMES)),
    )
