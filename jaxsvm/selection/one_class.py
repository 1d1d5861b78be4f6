"""A one-class model's width, chosen with no labels, and the threshold that new rows call for.

A good model scores held-out rows above decoys. Those are the same rows with each column shuffled on
its own, which keeps every column's values and breaks what ties the columns together.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, clone

from jaxsvm.fitting.kernel_choice import gamma_value
from jaxsvm.rows.matrix import Table, is_scipy_sparse, stacked_rows
from jaxsvm.rows.moments import moments_of
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.runtime.threads import parallel_map
from jaxsvm.selection.folds import Pairs
from jaxsvm.selection.grid import Point, try_points
from jaxsvm.selection.thresholds import with_threshold
from jaxsvm.solvers.settings import Settings

# The multiples of gamma="scale" that are tried. The usual width is first, in case time runs out.
GAMMAS = (1, 0.5, 2, 0.25, 4, 8, 16, 32, 64, 128)
# A width is judged on this many splits, cut to these sizes, which give an AUC to about 0.005.
N_SPLITS, TRAINING_ROWS, HELD_ROWS = 3, 2000, 1000
# The widest kernel wins if its AUC is within TIE of the best. Under LEAST_AUC, decoys tell nothing.
TIE, LEAST_AUC = 0.002, 0.55
# Under this share of the offset, rounding hides which of two scores is lower.
LEAST_SCORE = 1e-12


def decoys_of(X: Table, generator: np.random.Generator) -> Table:
    """Roll each column of some shuffled rows by its own amount, which keeps sparse rows sparse."""
    entries = sparse.coo_array(X, copy=True)
    entries.eliminate_zeros()
    used, column = np.unique(entries.col, return_inverse=True)
    rows = (entries.row + generator.integers(X.shape[0], size=len(used))[column]) % X.shape[0]
    decoys = sparse.csr_array((entries.data, (rows, entries.col)), X.shape)
    return decoys if is_scipy_sparse(X) else decoys.toarray()


def search_width(
    svm: BaseEstimator, X: Table, weights: np.ndarray, splits: Pairs, seed: Seed, settings: Settings
) -> tuple[list[Point], Point]:
    """Return a record of each γ that was tried, whose loss is 1 − AUC, and the chosen record.

    `svm` is a `OneClassSVM` with the other arguments.
    """
    generator, unusable = np.random.default_rng(seed_of(seed)), []
    splits = [
        (generator.permutation(train)[:TRAINING_ROWS], generator.permutation(held)[:HELD_ROWS])
        for train, held in splits[:N_SPLITS]
    ]
    trials = [(train, X[held], decoys_of(X[held], generator)) for train, held in splits]

    def judge(gamma: float, trial: tuple[np.ndarray, Table, Table]) -> tuple[float, float]:
        """Return the AUC, and the share of real rows that are too far from all others to rank."""
        (train, real, decoys), count = trial, trial[1].shape[0]
        model = clone(svm).set_params(gamma=gamma, verbose=False)
        scores = model.fit(X[train], None, weights[train]).score_samples(
            stacked_rows([real, decoys])
        )
        area = (rankdata(scores)[:count].mean() - (count + 1) / 2) / count
        return area, (scores[:count] < LEAST_SCORE * model.offset_[0]).mean()

    def loss_of(point: Point) -> float:
        area, unranked = np.mean(parallel_map(partial(judge, point["gamma"]), trials), axis=0)
        if unranked >= svm.nu:
            unusable.append(point["gamma"])
        return 1 - float(area)

    usual = float(gamma_value(svm.kernel, "scale", X.shape[1], partial(moments_of, X, weights)))
    history = try_points([{"gamma": usual * m, "stage": 0} for m in GAMMAS], loss_of, settings)
    usable = [record for record in history if record["gamma"] not in unusable] or history
    least = min(record["loss"] for record in usable)
    tied = [record for record in usable if record["loss"] <= least + TIE]
    widest = min(tied, key=lambda record: record["gamma"])
    return history, widest if least < 1 - LEAST_AUC else history[0]


def fitted_for_new_rows(
    svm: BaseEstimator, X: Table, weights: np.ndarray, splits: Pairs
) -> BaseEstimator:
    """Fit `svm` on all the rows, and lower its threshold until ν of held-out rows fall under it.

    A training row's score holds its own term, α k(x, x), which a new row lacks. Under a narrow
    kernel, far more than ν of new rows would therefore be outliers.
    """
    n_held = np.cumsum([len(held) for _, held in splits])
    splits = splits[: np.searchsorted(n_held, HELD_ROWS) + 1]

    def relative_scores(split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Their unit is the offset ρ, so that they carry over from a fold to all the rows."""
        train, held = split
        model = clone(svm).set_params(verbose=False).fit(X[train], None, weights[train])
        return model.decision_function(X[held]) / max(model.offset_[0], np.finfo(float).eps)

    scores = np.concatenate(parallel_map(relative_scores, splits))
    held_weights = np.concatenate([weights[held] for _, held in splits])
    cut = np.quantile(scores, svm.nu, weights=held_weights, method="inverted_cdf")
    svm.fit(X, None, weights)
    return with_threshold(svm, float(np.clip(cut, LEAST_SCORE - 1, 0) * svm.offset_[0]))
