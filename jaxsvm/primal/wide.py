"""A start for a linear kernel's QP from its primal, which is much quicker for many wide rows.

The primal solver's multipliers are the QP's β. They are only a start, which the QP's own solver
finishes and certifies, so the model is the same.
"""

import math
from typing import Any

import numpy as np

from jaxsvm.gram.matrices import Gram
from jaxsvm.kernels import Kernel
from jaxsvm.primal.features import Features
from jaxsvm.primal.linear import solve_primal, tube_loss
from jaxsvm.primal.newton import PrimalPoint, Start
from jaxsvm.primal.terms import TubeLoss
from jaxsvm.problem.formulations import CSVC, EpsilonSVR, Expansion, Formulation
from jaxsvm.rows.matrix import Matrix, MatrixLike, is_wide_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy, namespace
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings, StoppingRule

# With fewer rows, the kernel matrix costs less than the primal's hundreds of passes over them.
MANY_SPARSE_ROWS, MANY_DENSE_ROWS = 1024, 32_768
# The intercept's feature, in typical lengths of a row. So large a one is hardly penalised.
INTERCEPT_SCALING = 10
# The QP's own solver finishes whatever so many Newton steps leave.
MAX_STEPS = 200


def suits_primal(kernel: Kernel, X: MatrixLike, n_rows: int, settings: Settings) -> bool:
    """Say whether a fit to so many of the known rows X should go through the primal.

    Narrow rows should not, since they have the QP's low-rank solver.
    """
    if isinstance(X, SparseRows) or is_wide_sparse(X):
        is_large = n_rows > MANY_SPARSE_ROWS
    else:
        is_large = n_rows > MANY_DENSE_ROWS and np.shape(X)[1] > sizes.LOW_RANK_LIMIT
    is_allowed = settings.solver == "auto" and settings.max_iter is None and settings.mesh is None
    return kernel.is_linear and is_large and is_allowed


def features_of(X: Matrix) -> Features:
    """Return Φ, with an intercept that is hardly penalised."""
    # Sparse rows go to SciPy, even from a card, since XLA's products need a matrix of their own.
    rows: Any = X.in_use() if isinstance(X, SparseRows) else X
    values = rows.data if isinstance(X, SparseRows) else rows.ravel()
    length = np.sqrt(np.asarray(values @ values) / rows.shape[0])
    return Features(rows, INTERCEPT_SCALING * (length if length > 0 else length + 1))


def loss_of(formulation: Formulation, y: Array, weights: Array) -> TubeLoss | None:
    """Return the formulation's primal loss, or None if the primal solver has no such loss."""
    if not isinstance(formulation, CSVC | EpsilonSVR) or math.isinf(formulation.C):
        return None
    if isinstance(formulation, CSVC):
        prices = formulation.C * formulation.slack_weights(y, weights)
        return tube_loss(formulation.loss, y, prices, formulation.C * 0)
    if formulation.quantile != 0.5:
        return None
    return tube_loss("epsilon_insensitive", y, formulation.C * weights, formulation.epsilon)


def solve(
    features: Features,
    loss: TubeLoss,
    unit: Array,
    previous: Expansion | None,
    rule: StoppingRule,
    settings: Settings,
) -> tuple[PrimalPoint, Report]:
    """Solve the primal from any `previous` solution, and return the result in NumPy.

    `unit` is this problem's `coef_unit`. That of `previous` differs if it had another C.
    """
    start = None
    if previous is not None and previous.coef.any():
        w = np.array(features.transposed_times(previous.coef))
        w[-1] = previous.bias / features.constant
        prices: Array = np.where(loss.prices > 0, loss.prices * previous.coef_unit / unit, np.inf)
        start = Start(w, np.clip(previous.coef / prices, -1, 1))
    rule = rule._replace(max_iter=np.array(MAX_STEPS, np.int32))
    loss = loss if namespace(features) is np else in_jax(loss)
    return in_numpy(solve_primal(features, loss, "l2", rule, settings.quiet(), start)[1:])


def start_for(
    formulation: Formulation,
    gram: Gram,
    y: Array,
    weights: Array,
    previous: Expansion | None,
    rule: StoppingRule,
    settings: Settings,
) -> Expansion | None:
    """Return the primal's solution as a start for a solve in NumPy, or else `previous`."""
    if (source := gram.source) is None or not source.kernel.is_linear:
        return previous
    X = source.rows.values
    is_suited = suits_primal(source.kernel, X, len(y), settings)
    if not is_suited or (loss := loss_of(formulation, y, weights)) is None:
        return previous
    # The KKT violation goes as the root of the duality gap.
    rule = rule._replace(tol=np.maximum(rule.tol**2, np.finfo(y.dtype).eps ** 0.6))
    unit = formulation.coef_unit(formulation.qp(gram, y, weights))
    point, _ = solve(features_of(X), loss, unit, previous, rule, settings)
    coef = loss.coefficients(point.multipliers)
    return Expansion(coef, 0 * coef[0], unit)
