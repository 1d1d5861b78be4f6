"""The one path from a formulation to its solution, under every fit and estimator."""

from functools import partial

from jaxsvm import implicit
from jaxsvm.gram.matrices import Gram, in_xla
from jaxsvm.primal import wide
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, namespace, stop_gradient
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.engines import Engine
from jaxsvm.solvers import driver
from jaxsvm.solvers.report import STATUS_NAMES, Name, Report, Solution, Status
from jaxsvm.solvers.settings import Settings, StoppingRule


def solve_formulation(
    formulation: Formulation,
    gram: Gram,
    y: Array,
    weights: Array,
    previous: Expansion | None,
    rule: StoppingRule,
    settings: Settings,
) -> tuple[Expansion, Report, Array]:
    """Reduce to the QP, solve it, and read the answer back.

    The last result is f on each row, from the certificate's residual. It has no derivative.
    """
    engine = settings.engine(formulation, gram.diagonal, y, weights, previous, rule)
    if engine.on_host:
        previous = wide.start_for(formulation, gram, y, weights, previous, rule, settings)
    else:
        gram = in_xla(gram)
    qp, start = pose(formulation, gram, y, weights, previous, engine)
    solve = partial(driver.solve, settings=settings)
    solution = implicit.differentiable(solve, settings.stores(gram), qp, start, rule, weights)
    return read(formulation, qp, solution)


def pose(
    formulation: Formulation,
    gram: Gram,
    y: Array,
    weights: Array,
    previous: Expansion | None,
    engine: Engine,
) -> tuple[QP, Array]:
    """The QP, and the β to start from."""
    qp, start = _pose(formulation, gram, y, weights, previous)
    # A compiled function would copy the matrix to return it.
    return qp._replace(gram=gram, engine=engine), start


@compiled_unless_numpy
def _pose(
    formulation: Formulation, gram: Gram, y: Array, weights: Array, previous: Expansion | None
) -> tuple[QP, Array]:
    xp = namespace(y)
    qp = formulation.qp(gram, y, weights)
    start = xp.zeros_like(qp.linear) if previous is None else formulation.start(qp, previous)
    return qp.without_gram(), stop_gradient(start.astype(y.dtype))


@compiled_unless_numpy
def read(formulation: Formulation, qp: QP, solution: Solution) -> tuple[Expansion, Report, Array]:
    xp = namespace(qp.linear)
    beta, bias, residual, report = solution
    expansion = formulation.expansion(qp, beta, bias, residual)
    ended = report.converged | (report.status == "precision limit") | (report.status == "stalled")
    degenerate = ended & formulation.degenerate(*stop_gradient((qp, beta, bias)))
    status = xp.where(degenerate, Status.ZERO_MARGIN.code, report.status.code)
    # A fit that has no usable solution must give NaN scores.
    spoiled = xp.where(status >= Status.NOT_SEPARABLE.code, xp.nan, 1).astype(beta.dtype)
    unit = expansion.coef_unit + xp.zeros_like(spoiled)
    expansion = Expansion(expansion.coef, spoiled * expansion.bias, unit)
    sums = (qp.linear - residual - qp.ridge * beta)[: qp.n_rows] / formulation.margin(qp, bias)
    report = report._replace(status=Name(status, STATUS_NAMES))
    return expansion, report, stop_gradient(sums + expansion.bias)
