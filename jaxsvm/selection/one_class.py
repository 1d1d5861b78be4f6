"""A one-class model's width, chosen with no labels, and the threshold that new rows call for.

A good model scores held-out rows above decoys: the same rows with each column shuffled on its own,
which keeps every column's values and breaks what ties the columns together.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from jaxsvm.rows.matrix import Table, is_scipy_sparse, stacked_rows
from jaxsvm.runtime.threads import side_by_side
from jaxsvm.selection.grid import Point, try_points
from jaxsvm.solvers.settings import Settings

# Multiples of gamma="scale", from wide to narrow.
GAMMAS = 2.0 ** np.arange(-2, 8)
# The width is chosen on so many splits, each cut to so many rows on its two sides.
N_SPLITS, TRAINING_ROWS = 3, 2000
# The threshold too needs no more held-out rows than these.
HELD_ROWS = 1000
# The widest kernel wins if its AUC is this near the best. Under the second, decoys tell nothing.
TIE, LEAST_AUC = 0.002, 0.55
# Under this share of the offset, rounding hides which of two scores is lower.
LEAST_SCORE = 1e-12

# From γ and the indices of some rows to their model.
Fit = Callable[[float, np.ndarray], BaseEstimator]
Pairs = list[tuple[np.ndarray, np.ndarray]]


def decoys_of(X: Table, generator: np.random.Generator) -> Table:
    """Rows in a random order, with each column rolled by its own amount, which keeps it sparse."""
    entries = sparse.coo_array(X, copy=True)
    entries.eliminate_zeros()
    used, column = np.unique(entries.col, return_inverse=True)
    rows = (entries.row + generator.integers(X.shape[0], size=len(used))[column]) % X.shape[0]
    decoys = sparse.csr_array((entries.data, (rows, entries.col)), X.shape)
    return decoys if is_scipy_sparse(X) else decoys.toarray()


def search_width(
    fit: Fit, X: Table, splits: Pairs, nu: float, usual: float, seed: int, settings: Settings
) -> tuple[list[dict[str, float]], int]:
    """A record of each γ that was tried, and the index of the chosen one. `usual` is "scale"."""
    generator = np.random.default_rng(seed)
    splits = [
        (generator.permutation(train)[:TRAINING_ROWS], generator.permutation(held)[:HELD_ROWS])
        for train, held in splits[:N_SPLITS]
    ]
    decoys = [decoys_of(X[held], generator) for _, held in splits]

    def auc(gamma: float, split: int) -> tuple[float, float]:
        """With the share of held-out rows that are too far from all others to be ranked."""
        train, held = splits[split]
        model = fit(gamma, train)
        scores = model.score_samples(stacked_rows([X[held], decoys[split]]))
        area = (rankdata(scores)[: len(held)].mean() - (len(held) + 1) / 2) / len(held)
        return area, (scores[: len(held)] < LEAST_SCORE * model.offset_[0]).mean()

    def loss_of(point: Point) -> float:
        found = side_by_side(partial(auc, point["gamma"]), range(len(splits)))
        area, unranked = np.array(found).mean(axis=0)
        usable.append(unranked < nu)
        return 1 - float(area)

    usable: list[bool] = []
    # The usual width comes first, in case time runs out.
    gammas = usual * GAMMAS[np.argsort(abs(np.log(GAMMAS)), kind="stable")]
    history = try_points([{"gamma": g, "stage": 0} for g in gammas.tolist()], loss_of, settings)
    losses = {k: record["loss"] for k, record in enumerate(history) if usable[k] or not any(usable)}
    least = min(losses.values())
    near = [k for k, loss in losses.items() if loss <= least + TIE]
    return history, min(near, key=lambda k: history[k]["gamma"]) if least < 1 - LEAST_AUC else 0


def threshold_for_new_rows(
    fit: Fit, gamma: float, X: Table, weights: np.ndarray, splits: Pairs, nu: float
) -> float:
    """The score under which a share ν of held-out rows fall, if that is under 0.

    Its unit is the offset ρ, so that it carries over from a fold to all the rows.
    A training row's score holds its own term, α k(x, x), which a new row lacks. Under a narrow
    kernel, far more than ν of new rows would therefore be outliers.
    """
    counts = np.cumsum([len(held) for _, held in splits])
    splits = splits[: np.searchsorted(counts, HELD_ROWS) + 1]

    def shares(split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        model = fit(gamma, split[0])
        return model.decision_function(X[split[1]]) / max(model.offset_[0], np.finfo(float).eps)

    own = np.concatenate([weights[held] for _, held in splits])
    scores = np.concatenate(side_by_side(shares, splits))
    cut = float(np.quantile(scores, nu, weights=own, method="inverted_cdf"))
    return min(max(cut, LEAST_SCORE - 1), 0.0)
