"""A ranking's C, and its kernel's γ, chosen by pairwise accuracy on whole held-out queries."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from jaxsvm.fitting.kernel_choice import gamma_value
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.rows.matrix import Table
from jaxsvm.rows.moments import moments_of
from jaxsvm.runtime.threads import parallel_map
from jaxsvm.selection.grid import Point, try_points
from jaxsvm.solvers.settings import Settings

# The search takes whole queries up to about this many rows. A kernel costs more, so it gets fewer
# rows, and fewer landmarks than the final fit.
LINEAR_ROWS, KERNEL_ROWS, SEARCH_LANDMARKS = 20_000, 4000, 250
# The grid: multiples of the C at which a row's pairs weigh what a row does in a classifier, and
# multiples of gamma="scale".
C_MULTIPLES, GAMMA_MULTIPLES = 10.0 ** np.arange(-3, 4), (1.0, 0.2, 5.0)
# A larger C is slower, so it is not tried after PATIENCE values that gained under this accuracy.
PATIENCE, LEAST_GAIN = 2, 1e-4


def search_ranking(
    svm: BaseEstimator,
    X: Table,
    y: np.ndarray,
    queries: np.ndarray,
    n_folds: int,
    settings: Settings,
) -> list[Point]:
    """Return each point that was tried, whose loss is the share of pairs in the wrong order.

    `svm` is a `RankSVM` with the other arguments.
    """
    rows, queries = _sample(svm, y, queries, n_folds)
    X, y, folds = X[rows], y[rows], queries % n_folds
    # The tolerance is looser than a final fit's, since only the order of the scores matters.
    rough = {"tol": max(svm.tol, 1e-2), "n_landmarks": min(svm.n_landmarks, SEARCH_LANDMARKS)}

    def loss_of(point: Point) -> float:
        scores = np.zeros(len(y))

        def score(fold: int) -> None:
            model, train = clone(svm).set_params(**point, **rough, n_jobs=1), folds != fold
            scores[~train] = model.fit(X[train], y[train], queries[train]).predict(X[~train])

        parallel_map(score, np.unique(folds).tolist())
        return 1 - pairwise_accuracy(y, scores, queries)

    return try_points(_grid(svm.kernel, X, queries), loss_of, settings, _has_stalled)


def _sample(
    svm: BaseEstimator, y: np.ndarray, queries: np.ndarray, n_folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of some queries that have pairs, and those rows' queries, numbered anew."""
    by_query = pd.Series(y).groupby(queries)
    useful = np.flatnonzero(by_query.nunique() > 1)
    if len(useful) < 2:
        raise ValueError("Tuning needs two queries whose labels differ.")
    useful = np.random.default_rng(svm.random_state or 0).permutation(useful)
    most = LINEAR_ROWS if svm.kernel == "linear" else KERNEL_ROWS
    count = np.searchsorted(by_query.size().to_numpy()[useful].cumsum(), most) + 1
    numbers = pd.Index(useful[: max(count, n_folds)]).get_indexer(queries)
    return np.flatnonzero(numbers >= 0), numbers[numbers >= 0]


def _grid(kernel: str, X: Table, queries: np.ndarray) -> list[Point]:
    """Return the points to try, at the data's own scale, with C rising for each γ."""
    moments, width = moments_of(X, np.ones(len(queries))), X.shape[1]
    pairs_per_row = np.bincount(queries)[queries].mean() / 2
    if kernel == "linear":
        unit = 1 / ((moments.variance * width or 1) * pairs_per_row)
        return [{"C": float(C), "gamma": "scale"} for C in unit * C_MULTIPLES]
    gamma, unit = gamma_value(kernel, "scale", width, lambda: moments), 10 / pairs_per_row
    return [
        {"C": float(C), "gamma": gamma * m} for m in GAMMA_MULTIPLES for C in unit * C_MULTIPLES
    ]


def _has_stalled(point: Point, history: list[Point]) -> bool:
    """Say whether the last values of C have stopped gaining at this point's γ."""
    losses = [record["loss"] for record in history if record["gamma"] == point["gamma"]]
    return len(losses) > PATIENCE and min(losses) > min(losses[:-PATIENCE]) - LEAST_GAIN
