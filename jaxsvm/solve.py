"""The one path from a formulation to its solution, which every exact kernel fit takes."""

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
    """Build the formulation's QP, solve it, and read the answer back.

    The solve starts from the `previous` fit, if there is one. The results are the fitted function
    f, the solver's report, and the value of f on each row. Only the first has a derivative.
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
    """Return the QP, and a finite β to start from."""
    qp, start = _pose(formulation, gram, y, weights, previous)
    # The matrix is put back here, since a compiled function would copy it to return it.
    return qp._replace(gram=gram, engine=engine), start


@compiled_unless_numpy
def _pose(
    formulation: Formulation, gram: Gram, y: Array, weights: Array, previous: Expansion | None
) -> tuple[QP, Array]:
    xp = namespace(y)
    qp = formulation.qp(gram, y, weights)
    if previous is None:
        return qp.without_gram(), xp.zeros_like(qp.linear, y.dtype)
    start = stop_gradient(formulation.start(qp, previous)).astype(y.dtype)
    # A previous fit that failed may have left values that are not finite.
    return qp.without_gram(), xp.where(xp.isfinite(start), start, 0)


@compiled_unless_numpy
def read(formulation: Formulation, qp: QP, solution: Solution) -> tuple[Expansion, Report, Array]:
    """Turn the QP's solution into the three results of `solve_formulation`."""
    xp = namespace(qp.linear)
    beta, bias, residual, report = solution
    has_ended = report.usable | (report.status == "stalled")
    has_no_margin = has_ended & formulation.has_no_margin(*stop_gradient((qp, beta, bias)))
    status = xp.where(has_no_margin, Status.ZERO_MARGIN.code, report.status.code)

    coef, intercept, coef_unit = formulation.expansion(qp, beta, bias, residual)
    # A fit that has no usable solution must give NaN scores.
    one_or_nan = xp.where(status >= Status.NOT_SEPARABLE.code, xp.nan, 1).astype(beta.dtype)
    # The sum gives each problem of a batch a unit of its own.
    expansion = Expansion(coef, one_or_nan * intercept, coef_unit + xp.zeros_like(one_or_nan))
    # The residual is p − Kβ − ridge · β, so the scores need no further kernel values.
    sums = (qp.linear - residual - qp.ridge * beta)[: qp.n_rows] / formulation.margin(qp, bias)
    scores = stop_gradient(sums + expansion.bias)
    return expansion, report._replace(status=Name(status, STATUS_NAMES)), scores
