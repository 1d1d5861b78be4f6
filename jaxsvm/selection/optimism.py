"""A search's score, less what it owes to having chosen its point on the same held-out rows.

Where that could be much, the search is nested: it is repeated without each part of the held-out
rows, and that part scores what it finds. Elsewhere Akaike's rule gives the allowance for nothing.
"""

import dataclasses
import math

import numpy as np

from jaxsvm.selection.folds import Splits
from jaxsvm.selection.held_out import Judge
from jaxsvm.selection.search import Search, SearchRequest, Stage
from jaxsvm.selection.shifted import Shifted
from jaxsvm.selection.validation import loss_and_slope

# A search chooses about so many numbers for a kernel, besides any widths of single features.
FREE_PARAMETERS = 2
# The search is nested if luck could have gained this share of a constant prediction's loss, or if
# it went by the metric itself, whose standard error is this share of its range above a constant.
# The bar rises beyond so many rows, since another five searches then take long.
MUCH_LUCK, FEW_ROWS = 0.05, 300
N_PARTS = 5
# An allowance of a smaller share than this is not worth the fits that more classes need for it.
LEAST_ALLOWANCE = 0.002


def honest_score(
    judge: Judge, search: Search, request: SearchRequest, best: Stage, score: float, n_groups: float
) -> float:
    """What the search's choice would score on new rows, given its `score` on the held-out ones."""
    if not math.isfinite(score + search.first.loss):
        return score
    # Losses are shares of a constant's. A user's loss may have any sign and offset.
    unit = abs(_loss_of_a_constant(search, best)) or 1.0
    gain = (search.first.loss - best.loss) / unit
    unexplained = min(math.sqrt(abs(search.first.loss * best.loss)) / unit, 1)
    n_rows = _effective_rows(search, best, n_groups)
    n_chosen = FREE_PARAMETERS + len(request.starts) - 1 + best.per_feature * search.X.shape[1]
    # In trials, a regression's parameters gained half as much by luck as a classifier's.
    luck = (2 if search.n_classes else 1) * n_chosen * unexplained / n_rows

    follows_metric = judge.metric.is_scorer or search.is_shifted
    doubt = max(min(luck, gain), follows_metric * math.sqrt(unexplained / n_rows))
    if doubt > MUCH_LUCK * math.sqrt(max(len(best.rows) / FEW_ROWS, 1)):
        nested = _nested_score(judge, search, request, best)
        if math.isfinite(nested):
            return nested
    if luck < LEAST_ALLOWANCE:
        return score
    # Luck has the same share in the metric's gain on the first point as in the loss's.
    lucky_gain = (score - judge.verdict(search, search.first).score) * luck / max(gain, luck)
    return score - lucky_gain if math.isfinite(lucky_gain) else score


def _loss_of_a_constant(search: Search, stage: Stage) -> float:
    y, weights = stage.validation.y, stage.validation.weights
    constant = np.full_like(y, 0 if search.n_classes else np.average(y, weights=weights))
    return float(loss_and_slope(constant, y, weights, stage.validation.loss)[0])


def _effective_rows(search: Search, stage: Stage, n_groups: float) -> float:
    """As many independent rows of equal weight would tell as much as the held-out ones."""
    rows = stage.rows[np.unique(stage.validation.rows)]
    weights = search.loss_weights[rows]
    count = weights.sum() ** 2 / (weights**2).sum()
    if search.is_shifted:  # a metric of a rare class rests on that class's rows
        count = min(count, 2 * np.bincount(search.y[rows], minlength=2).min().clip(1))
    # The rows of a group tell more than one row, and less than independent ones.
    return math.sqrt(count * min(count, n_groups))


def _nested_score(judge: Judge, search: Search, request: SearchRequest, best: Stage) -> float:
    """NaN if time runs out, or if the rows are too few to do without a part."""
    folds, parts, included = [], _parts(search.splits), search.weights > 0
    for part in np.unique(parts[included & (parts >= 0)]):
        weights = search.weights * (parts != part)
        left = search.splits.take(weights > 0)
        has_classes = not search.n_classes or len(set(search.y[weights > 0])) == search.n_classes
        if not (has_classes and (left.train.any(axis=1) & left.held.any(axis=1)).any()):
            return math.nan
        inner = dataclasses.replace(search, weights=weights, settings=search.settings.quiet())
        found = inner.run(request)
        if math.isinf(found.loss) or not search.settings.deadline.in_time:
            return math.nan
        outer = Splits(
            search.splits.train * included, search.splits.held * included * (parts == part)
        )
        new = list(judge.folds(search, found, [pair for pair in outer.pairs() if len(pair[1])]))
        if search.is_shifted and judge.metric.reads != "probabilities":
            # The parts' scores are ranked together, so they need a common unit.
            spreads = [np.std(stage.found.scores) or 1.0 for stage in (best, found)]
            cut = judge.verdict(inner, found).threshold
            new = [f._replace(model=Shifted(f.model, cut, spreads[0] / spreads[1])) for f in new]
        folds += new
    return judge.of_folds(search, folds).score


def _parts(splits: Splits) -> np.ndarray:
    """Each held-out row's part, and −1 for the others. Whole splits keep to any groups."""
    n_splits, n_rows = splits.held.shape
    # Without one of two splits, the other has nothing to train on.
    keys = splits.held.argmax(axis=0) if n_splits > 2 else np.arange(n_rows)
    return np.where(splits.held.any(axis=0), keys % N_PARTS, -1)
