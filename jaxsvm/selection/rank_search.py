"""A ranking's C, and its kernel's γ, by pairwise accuracy on whole queries that are held out."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from jaxsvm.fitting import kernel_choice
from jaxsvm.fitting.kernel_choice import Gamma
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.rows.matrix import Table
from jaxsvm.rows.moments import moments_of
from jaxsvm.runtime import threads
from jaxsvm.selection.grid import Point, try_points
from jaxsvm.solvers.settings import Settings

# The search takes whole queries up to about this many rows; fewer for a kernel, which costs more.
LINEAR_ROWS, KERNEL_ROWS, SEARCH_LANDMARKS = 20_000, 4000, 250
# C, in units that give a row's pairs about a classifier's C = 1; and multiples of gamma="scale".
PRICES, GAMMAS = 10.0 ** np.arange(-3, 4), (1.0, 0.2, 5.0)
# A larger C is not tried after so many that gained under this much accuracy.
PATIENCE, LEAST_GAIN = 2, 1e-4


def search_ranking(
    svm: BaseEstimator,
    X: Table,
    y: np.ndarray,
    queries: np.ndarray,
    n_folds: int,
    settings: Settings,
) -> list[Point]:
    """Each point tried, with its loss. `svm` is a `RankSVM` with the other arguments."""
    rows, queries = _sample(svm, y, queries, n_folds)
    X, y = X[rows], y[rows]
    gammas, unit = _scales(svm, X, queries)
    points = [{"C": float(C), "gamma": gamma} for gamma in gammas for C in unit * PRICES]

    def loss_of(point: Point) -> float:
        return 1 - _accuracy(clone(svm).set_params(**point), X, y, queries, n_folds)

    return try_points(points, loss_of, settings, _has_stalled)


def _has_stalled(point: Point, history: list[Point]) -> bool:
    losses = [record["loss"] for record in history if record["gamma"] == point["gamma"]]
    return len(losses) > PATIENCE and min(losses) > min(losses[:-PATIENCE]) - LEAST_GAIN


def _sample(
    svm: BaseEstimator, y: np.ndarray, queries: np.ndarray, n_folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of some queries that have pairs, and those queries' numbers."""
    by_query = pd.Series(y).groupby(queries)
    useful = np.flatnonzero(by_query.nunique() > 1)
    if len(useful) < 2:
        raise ValueError("Tuning needs two queries whose labels differ.")
    useful = np.random.default_rng(svm.random_state or 0).permutation(useful)
    most = LINEAR_ROWS if svm.kernel == "linear" else KERNEL_ROWS
    count = np.searchsorted(by_query.size().to_numpy()[useful].cumsum(), most) + 1
    numbers = pd.Index(useful[: max(count, n_folds)]).get_indexer(queries)
    return np.flatnonzero(numbers >= 0), numbers[numbers >= 0]


def _scales(svm: BaseEstimator, X: Table, queries: np.ndarray) -> tuple[list[Gamma | str], float]:
    """The values of γ to try, and the unit of C."""
    kernel, moments = svm.kernel, moments_of(X, np.ones(len(queries)))
    pairs_per_row = np.bincount(queries)[queries].mean() / 2
    if kernel == "linear":
        return ["scale"], 1 / ((moments.variance * X.shape[1] or 1) * pairs_per_row)
    gamma = kernel_choice.gamma_value(kernel, "scale", X.shape[1], lambda: moments)
    return [gamma * multiple for multiple in GAMMAS], 10 / pairs_per_row


def _accuracy(
    svm: BaseEstimator, X: Table, y: np.ndarray, queries: np.ndarray, n_folds: int
) -> float:
    folds, scores = queries % n_folds, np.zeros(len(y))
    # Looser than a final fit needs, since only the order of the scores matters.
    svm.set_params(tol=max(svm.tol, 1e-2), n_jobs=1)
    svm.set_params(n_landmarks=min(svm.n_landmarks, SEARCH_LANDMARKS))

    def score(fold: int) -> None:
        train, held = folds != fold, folds == fold
        scores[held] = clone(svm).fit(X[train], y[train], queries[train]).predict(X[held])

    threads.parallel_map(score, np.unique(folds).tolist())
    return pairwise_accuracy(y, scores, queries)
