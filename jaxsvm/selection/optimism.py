"""A search's score, less what it owes to having chosen its point on the same held-out rows.

Where that luck could be large, the search is nested: it is repeated without each part of the
held-out rows, and that part scores what it finds. Elsewhere Akaike's rule gives an allowance at no
cost, since luck lowers a loss in proportion to (parameters chosen) / (rows).
"""

import dataclasses
import math

import numpy as np

from jaxsvm.selection.folds import Splits
from jaxsvm.selection.held_out import Judge
from jaxsvm.selection.search import Search, Stage
from jaxsvm.selection.thresholds import with_threshold
from jaxsvm.selection.validation import loss_and_slope

# The search is nested if luck could have gained this share of a constant prediction's loss, or if
# it went by the metric itself, whose standard error is this share of its range above a constant.
# The bar rises beyond FEW_ROWS, where further searches take long.
MUCH_LUCK, FEW_ROWS = 0.05, 300
# As in five-fold cross-validation, each nested search has four fifths of the rows.
N_PARTS = 5
# A smaller allowance is not worth the fits that it takes with many classes.
LEAST_ALLOWANCE = 0.002


def honest_score(judge: Judge, best: Stage, score: float, n_groups: float) -> float:
    """Estimate what the search's choice scores on new rows, from its `score` on held-out ones."""
    search, first = judge.search, judge.search.first  # No held-out row chose the first point.
    if not math.isfinite(score + first.loss):
        return score
    # Losses are taken as shares of a constant's, since a user's loss may have any unit.
    unit = abs(_loss_of_a_constant(search, best)) or 1.0
    gain = (first.loss - best.loss) / unit
    unexplained = min(math.sqrt(abs(first.loss * best.loss)) / unit, 1)
    n_rows = _effective_rows(search, best, n_groups)
    # It chose C, a width, one of its kernels, and perhaps a width for each feature.
    n_chosen = 2 + (len(search.starts) - 1) + best.per_feature * search.X.shape[1]
    # On tables of noise, a classifier's parameters gain twice as much as a regression's.
    luck = (2 if search.n_classes else 1) * n_chosen * unexplained / n_rows

    follows_metric = judge.metric.is_scorer or search.is_shifted
    doubt = max(min(luck, gain), follows_metric * math.sqrt(unexplained / n_rows))
    if doubt > MUCH_LUCK * math.sqrt(max(len(best.rows) / FEW_ROWS, 1)):
        nested = _nested_score(judge, search, best)
        if math.isfinite(nested):
            return nested
    if luck < LEAST_ALLOWANCE:
        return score
    # Luck has the same share in the metric's gain on the first point as in the loss's.
    lucky_gain = (score - judge.verdict(first).score) * luck / max(gain, luck)
    return score - lucky_gain if math.isfinite(lucky_gain) else score


def _loss_of_a_constant(search: Search, stage: Stage) -> float:
    """Return the validation loss of scores that ignore X."""
    y, weights = stage.validation.y, stage.validation.weights
    constant = np.full_like(y, 0 if search.n_classes else np.average(y, weights=weights))
    return float(loss_and_slope(constant, y, weights, stage.validation.loss)[0])


def _effective_rows(search: Search, stage: Stage, n_groups: float) -> float:
    """Return how many independent rows of equal weight would tell as much as the held-out ones."""
    rows = stage.rows[np.unique(stage.validation.rows)]
    weights = search.loss_weights[rows]
    count = weights.sum() ** 2 / (weights**2).sum()
    if search.is_shifted:  # A metric of a rare class rests on that class's rows.
        count = min(count, 2 * np.bincount(search.y[rows], minlength=2).min().clip(1))
    # The rows of a group tell more than one row does, and less than independent rows do.
    return math.sqrt(count * min(count, n_groups))


def _nested_score(judge: Judge, search: Search, best: Stage) -> float:
    """Return the nested score, or NaN if time runs out or the rows are too few to spare a part."""
    (train, held), included, folds = search.splits, search.weights > 0, []
    # A part is made of whole splits, which keep to any groups. But without one of only two splits,
    # the other would have nothing to train on.
    parts = (held.argmax(axis=0) if len(held) > 2 else np.arange(len(included))) % N_PARTS
    parts[~held.any(axis=0)] = -1
    for part in np.unique(parts[included & (parts >= 0)]):
        is_left = included & (parts != part)
        lacks_class = search.n_classes and len(set(search.y[is_left])) < search.n_classes
        if lacks_class or not search.splits.pairs(is_left):
            return math.nan
        inner = dataclasses.replace(
            search, weights=search.weights * is_left, settings=search.settings.quiet()
        )
        found = inner.run()
        if math.isinf(found.loss) or not search.settings.deadline.in_time:
            return math.nan
        new = judge.folds(found, Splits(train, held * (parts == part)).pairs(included))
        if search.is_shifted and judge.metric.reads != "probabilities":
            # The parts' scores are ranked together, so they need a common zero and unit.
            cut = judge.verdict(found).threshold
            scale = (np.std(best.found.scores) or 1.0) / (np.std(found.found.scores) or 1.0)
            new = [
                fold._replace(model=with_threshold(fold.model, cut), scale=scale) for fold in new
            ]
        folds += new
    return judge.of_folds(folds).score
