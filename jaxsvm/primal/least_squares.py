"""A start for a squared loss, by Keerthi and DeCoste's finite Newton method in NumPy.

    while the set of rows that have a loss changes:
        fit those rows by ridge regression
        go towards that fit while the objective falls

It ends at the exact solution, at little cost for each step. `newton` then only has to certify it.
"""

import numpy as np
from scipy.linalg import lapack

from jaxsvm.primal.features import Features
from jaxsvm.primal.terms import TubeLoss
from jaxsvm.rows.matrix import Table, is_scipy_sparse, tidy
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.solvers.conjugate_gradients import conjugate_gradients

# Past so many multiplications in a dense step, `newton`'s inexact steps are the cheaper.
MOST_WORK, MOST_SPARSE_WORK = 2**29, 2**24
MOST_STEPS, MOST_HALVINGS = 40, 12
# How far a sparse step reduces its residual, in how many products, and the change at which it ends.
REDUCTION, MOST_PRODUCTS, LEAST_CHANGE = 0.03, 60, 1e-4


class _Dense:
    """Ridge regression by a Cholesky factor. A point is w."""

    def __init__(self, features: Features, prices: np.ndarray) -> None:
        self.rows = np.empty((len(prices), features.width))
        self.rows[:, :-1], self.rows[:, -1] = tidy(features.X, dense=True), features.constant
        self.roots, self.start = np.sqrt(2 * prices), np.zeros(features.width)

    def fit(
        self, has_loss: np.ndarray, targets: np.ndarray, w: np.ndarray, _: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """The new point, its scores, and whether it is exact for these rows."""
        roots = self.roots[has_loss]
        scaled = self.rows[has_loss] * roots[:, None]
        system = scaled.T @ scaled
        system.flat[:: len(w) + 1] += 1
        _, fitted, has_failed = lapack.dposv(system, (roots * targets[has_loss]) @ scaled)
        fitted = w if has_failed else fitted
        return fitted, self.rows @ fitted, True

    def squared_norm(self, w: np.ndarray, _: np.ndarray) -> float:
        return float(w @ w)

    def weights(self, w: np.ndarray) -> np.ndarray:
        return w


class _WideSparse:
    """Ridge regression by conjugate gradients on rows × rows. A point is β, with w = Φᵀβ."""

    def __init__(self, features: Features, prices: np.ndarray) -> None:
        X, self.features, self.reduction = features.X, features, REDUCTION
        self.ridge, self.start = 0.5 / np.where(prices > 0, prices, 1), np.zeros(len(prices))
        # A column that only one row has, as most of a text's are, adds only to the diagonal.
        is_shared = np.bincount(X.indices, minlength=X.shape[1]) > 1
        self.shared = X[:, is_shared]
        self.transposed, squares = self.shared.T, type(X)((X.data**2, X.indices, X.indptr), X.shape)
        self.own, self.diagonal = squares @ ~is_shared, squares @ np.ones(X.shape[1]) + self.ridge

    def _scores(self, beta: np.ndarray) -> np.ndarray:
        shared = self.shared @ (self.transposed @ beta)
        return np.asarray(shared + self.own * beta + self.features.constant**2 * beta.sum())

    def fit(
        self, has_loss: np.ndarray, targets: np.ndarray, beta: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        if (beta * ~has_loss).any():
            scores = self._scores(beta := beta * has_loss)
        inverse = has_loss / self.diagonal
        step, _ = conjugate_gradients(
            lambda step: (self._scores(step) + self.ridge * step) * has_loss,
            lambda residual: inverse * residual,
            (targets - scores - self.ridge * beta) * has_loss,
            self.reduction,
            MOST_PRODUCTS,
        )
        fitted = beta + step
        return fitted, self._scores(fitted), step @ step <= LEAST_CHANGE**2 * (fitted @ fitted)

    def squared_norm(self, beta: np.ndarray, scores: np.ndarray) -> float:
        return float(beta @ scores)

    def weights(self, beta: np.ndarray) -> np.ndarray:
        return np.asarray(self.features.transposed_times(beta))


def suits(features: Features) -> bool:
    """Whether these known rows are few enough, or else wide and sparse."""
    X = features.X
    if not (type(X) is np.ndarray or is_scipy_sparse(X)) or X.dtype != np.float64:
        return False
    return _is_small(X) or (is_scipy_sparse(X) and X.shape[0] < X.shape[1])


def _is_small(X: Table) -> bool:
    most = MOST_WORK if type(X) is np.ndarray else MOST_SPARSE_WORK
    return bool(max(X.shape) * X.shape[1] ** 2 <= most)


def solve(
    features: Features, loss: TubeLoss, most_steps: int, deadline: Deadline
) -> tuple[np.ndarray, int]:
    """The w that minimises ½‖w‖² + the squared loss, or one near it, and the steps taken."""
    prices = np.asarray(loss.prices)
    ridge = (_Dense if _is_small(features.X) else _WideSparse)(features, prices)
    # A row has no loss while its score is between these.
    lowest = np.where((loss.upper > 0) & (prices > 0), loss.y - loss.epsilon, -np.inf)
    highest = np.where((loss.lower < 0) & (prices > 0), loss.y + loss.epsilon, np.inf)

    def objective_at(point: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
        slack = (targets := scores.clip(lowest, highest)) - scores
        return 0.5 * ridge.squared_norm(point, scores) + (prices * slack) @ slack, targets

    point, scores, steps = ridge.start, np.zeros(len(prices)), 0
    objective, targets = objective_at(point, scores)
    while steps < min(most_steps, MOST_STEPS) and deadline.in_time:
        has_loss, steps = targets != scores, steps + 1
        tried, tried_scores, is_exact = ridge.fit(has_loss, targets, point, scores)
        for _ in range(MOST_HALVINGS):
            value, new_targets = objective_at(tried, tried_scores)
            if value < objective:
                break
            tried, tried_scores, is_exact = (point + tried) / 2, (scores + tried_scores) / 2, False
        else:
            # A rough fit need not lead downhill, so the same rows are fitted more closely.
            if isinstance(ridge, _Dense) or ridge.reduction < REDUCTION**3:
                break
            ridge.reduction *= REDUCTION
            continue
        is_settled = is_exact and (new_targets == np.where(has_loss, targets, tried_scores)).all()
        point, scores, objective, targets = tried, tried_scores, value, new_targets
        if is_settled:
            break
    return ridge.weights(point), steps
