"""The two ways from checked rows to coefficients: one problem, or one for each pair of classes.

The fitting functions and the estimators both end here.
"""

import jax

from jaxsvm.batch.one_vs_one import fit_pairs
from jaxsvm.batch.runner import Runner
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.matrices import stored
from jaxsvm.gram.offsets import bias_with_offset, without_offset
from jaxsvm.kernels import Kernel
from jaxsvm.models.pairs import pair_of_each
from jaxsvm.problem.formulations import Expansion, Formulation, OneClass
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array
from jaxsvm.solve import solve_formulation
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings, StoppingRule


def solve_single(
    formulation: Formulation,
    kernel: Kernel,
    X: Matrix,
    y: Array,
    weights: Array,
    start: Expansion | None,
    rule: StoppingRule,
    settings: Settings,
    stores_matrix: bool = False,
) -> tuple[Expansion, Report]:
    """Solve one problem on all the rows.

    The solver stores a small Gram matrix once it needs it. `stores_matrix` stores a larger one too.
    """
    # The coefficients of one class do not sum to 0, so its solution depends on the origin.
    moved = X if isinstance(formulation, OneClass) else without_offset(kernel, X)
    gram = settings.gram_of(kernel, moved)
    gram = stored(gram) if stores_matrix and not settings.stores(gram) else gram
    found, report, _ = solve_formulation(formulation, gram, y, weights, start, rule, settings)
    if moved is not X:
        found = found._replace(bias=bias_with_offset(kernel, X, found.coef, found.bias))
    return found, report


def solve_pairs(
    formulation: Formulation,
    kernel: Kernel,
    X: Matrix,
    labels: Array,
    weights: Array,
    n_classes: int,
    start: Expansion | None,
    rule: StoppingRule,
    settings: Settings,
) -> tuple[Expansion, Report]:
    """Solve a problem for each pair of classes, and return them in a `MulticlassModel`'s layout."""
    runner = Runner(without_offset(kernel, X), Tasks.of(labels, weights[None], n_classes), settings)
    path = jax.tree.map(lambda leaf: leaf[None], formulation)
    fits = fit_pairs(runner, [kernel], path, rule, start)
    (coef, bias, unit), reports = jax.tree.map(lambda leaf: leaf[0, 0, 0], fits)
    if runner.X is not X:
        bias = bias_with_offset(kernel, X, coef, bias, pair_of_each(labels, n_classes))
    return Expansion(coef, bias, unit), reports
