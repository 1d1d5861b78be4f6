"""A start for a squared loss, by Keerthi and DeCoste's finite Newton method in NumPy.

    while the set of rows that have a loss changes:
        fit those rows by ridge regression
        go towards that fit while the objective falls

It ends at the exact solution, and on small problems each step costs a fraction of one of
`newton.py`'s, which then only has to certify the result.
"""

import numpy as np
from scipy.linalg import lapack

from jaxsvm.primal.features import Features
from jaxsvm.primal.newton import Start
from jaxsvm.primal.terms import TubeLoss
from jaxsvm.rows.matrix import is_scipy_sparse, tidy
from jaxsvm.runtime.deadline import Deadline

# Past so many multiplications in a step, for dense rows and for sparse ones, inexact steps are
# the cheaper.
MOST_WORK, MOST_SPARSE_WORK = 2**29, 2**24
# A problem that needs more steps than this, or more halvings of one, is left to `newton.py`.
MOST_STEPS, MOST_HALVINGS = 40, 12


def suits(features: Features) -> bool:
    """Say whether the rows are known, in float64, and few enough for direct solves."""
    X = features.X
    if not (type(X) is np.ndarray or is_scipy_sparse(X)) or X.dtype != np.float64:
        return False
    most = MOST_WORK if type(X) is np.ndarray else MOST_SPARSE_WORK
    return bool(max(X.shape) * X.shape[1] ** 2 <= most)


def solve(features: Features, loss: TubeLoss, most_steps: int, deadline: Deadline) -> Start:
    """Return the w that minimises ½‖w‖² + the squared loss, or one near it."""
    prices, rows = np.asarray(loss.prices), np.empty((len(loss.y), features.width))
    rows[:, :-1], rows[:, -1] = tidy(features.X, dense=True), features.constant
    roots = np.sqrt(2 * prices)
    # A row has no loss while its score is between these.
    lowest = np.where((loss.upper > 0) & (prices > 0), loss.y - loss.epsilon, -np.inf)
    highest = np.where((loss.lower < 0) & (prices > 0), loss.y + loss.epsilon, np.inf)

    def objective_at(w: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective, and the nearest scores that have no loss."""
        targets = scores.clip(lowest, highest)
        return 0.5 * (w @ w) + prices @ (targets - scores) ** 2, targets

    w, scores, steps, is_exact = np.zeros(features.width), np.zeros(len(prices)), 0, False
    objective, targets = objective_at(w, scores)
    while not is_exact and steps < min(most_steps, MOST_STEPS) and deadline.in_time:
        has_loss, steps = targets != scores, steps + 1
        tried = _ridge_fit(rows[has_loss], targets[has_loss], roots[has_loss])
        tried_scores = rows @ tried
        for halvings in range(MOST_HALVINGS):  # noqa: B007
            value, new_targets = objective_at(tried, tried_scores)
            if value < objective:
                break
            tried, tried_scores = (w + tried) / 2, (scores + tried_scores) / 2
        else:
            break
        # A whole step that leaves each row on its side of the tube has reached the solution.
        is_exact = not halvings and (new_targets == np.where(has_loss, targets, tried_scores)).all()
        w, scores, objective, targets = tried, tried_scores, value, new_targets
    return Start(w, None, steps)


def _ridge_fit(rows: np.ndarray, targets: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Return the w that minimises ‖w‖² + ‖roots · (rows @ w − targets)‖², and overwrite `rows`."""
    rows *= roots[:, None]
    system = rows.T @ rows
    system.flat[:: len(system) + 1] += 1
    _, w, has_failed = lapack.dposv(system, (roots * targets) @ rows)
    return np.full_like(w, np.nan) if has_failed else w
