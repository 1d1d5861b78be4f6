"""Prediction intervals for a regression, from its errors on rows that it did not see.

This is cross-conformal prediction with normalised errors. A small model of the errors' size gives
each row a scale s(x). The ends of an interval are f(x) + s(x) · e, for two order statistics e of
the held-out errors over their own scales.

The model of log s(x) is linear in some ramps of the prediction, and in the kernel's values at some
support vectors. It is a ridge regression that takes the errors to be Laplacian.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.rows.matrix import Table
from jaxsvm.runtime.threads import serial_blas

# More held-out rows would make the coverage hardly any surer. A fit that only measures errors takes
# a sample of the training rows, which can only widen the intervals.
MOST_HELD_OUT, MOST_TRAINED_ON = 4000, 16_000
# The scale's model has this many knots and support vectors, which a few hundred errors can fit.
N_KNOTS, N_CENTRES = 5, 64
# Five-fold cross-validation chooses among these ridge penalties, whose unit is a row. The last one
# leaves the scale flat.
N_FOLDS, PENALTIES = 5, np.array([1.0, 4, 16, 64, 256, 1e9])
# An error of more than this many scales pulls no harder, so a few wild targets widen no interval.
LARGEST_PULL = 4.0


class HeldOut(NamedTuple):
    """Predictions for rows that their fits did not see, split after split."""

    rows: np.ndarray  # These are indices into X.
    predictions: np.ndarray

    @staticmethod
    def by_fitting(
        fit: Callable[[np.ndarray], Any], X: Table, splits: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> "HeldOut":
        """Call `fit` on the training indices of as many splits as are needed, and predict."""
        rows, predictions, generator = [], [], np.random.default_rng(0)
        for train, held in splits:
            svm = fit(np.sort(generator.permutation(train)[:MOST_TRAINED_ON]))
            rows.append(np.sort(generator.permutation(held)[:MOST_HELD_OUT]))
            predictions.append(svm.predict(X[rows[-1]]))
            if sum(map(len, rows)) >= MOST_HELD_OUT:
                break
        return HeldOut(np.concatenate(rows), np.concatenate(predictions))


class Intervals(NamedTuple):
    """What a regression keeps for its intervals. It holds no training row.

    Attributes
    ----------
    knots
        The predictions between which the ramps rise.
    centres
        The indices of the support vectors, landmarks or linear model's features that s(x) uses.
    coef
        The coefficients of log s(x), with the intercept last.
    log_range
        The range of log s(x) on the held-out rows, to which new rows are clipped.
    errors, counts
        The held-out errors over their scales, rounded and sorted, and the number of rows with each.
    """

    knots: np.ndarray
    centres: np.ndarray
    coef: np.ndarray
    log_range: np.ndarray
    errors: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(
        svm: Any, X: Table, y: np.ndarray, weights: np.ndarray, held: HeldOut
    ) -> "Intervals | None":
        """Return those of a regression that was fitted on X, or None if no prediction is of use."""
        # Padding repeats a row, and so does a splitter that goes round more than once.
        firsts = np.sort(np.unique(held.rows, return_index=True)[1])
        firsts = firsts[(weights[held.rows[firsts]] > 0) & np.isfinite(held.predictions[firsts])]
        if not len(firsts):
            return None
        rows, predictions = held.rows[firsts], held.predictions[firsts]
        # Weights count copies of a row, unless they are too small to.
        errors, counts = y[rows] - predictions, weights[rows] / min(weights[rows].mean(), 1)
        knots = np.unique(np.quantile(predictions, np.linspace(0.02, 0.98, N_KNOTS)))
        n_vectors = svm._fitted.coef.shape[1]
        centres = np.linspace(0, n_vectors - 1, min(n_vectors, N_CENTRES)).astype(int)
        features = _features(svm, X[rows], predictions, knots, centres)
        with serial_blas:
            coef, held_logs = _fit_scale(features, len(knots) - 1, np.abs(errors), counts)
        log_range = np.quantile(held_logs, [0.002, 0.998])
        scaled = errors / np.exp(held_logs.clip(*log_range))
        values, places = np.unique(scaled.round(3), return_inverse=True)
        return Intervals(knots, centres, coef, log_range, values, np.bincount(places, counts))

    def around(self, svm: Any, X: Table, level: float) -> np.ndarray:
        """Return rows × 2 ends, between which `level` of the targets of the checked rows X lie."""
        ends, predictions = self._ends(level), svm.predict(X)
        logs = np.empty(len(predictions))
        for some in gen_batches(len(logs), MOST_HELD_OUT):  # This bounds the features' memory.
            features = _features(svm, X[some], predictions[some], self.knots, self.centres)
            logs[some] = features @ self.coef[:-1] + self.coef[-1]
        return predictions[:, None] + np.exp(logs.clip(*self.log_range))[:, None] * ends

    def reaches(self, level: float) -> bool:
        """Say whether enough rows were held out for finite intervals at this level."""
        return self._rank(level) >= 1

    def _rank(self, level: float) -> int:
        """Return each end's place among the n held-out errors, counted from its own side.

        A new error is equally likely to fall in each of the n + 1 gaps that they leave.
        """
        return math.floor((self.counts.sum() + 1) * (1 - level) / 2 + 1e-9)

    def _ends(self, level: float) -> np.ndarray:
        """Return the two scaled errors at which an interval ends."""
        if not isinstance(level, numbers.Real) or not 0 < level < 1:
            raise ValueError(f"level must be above 0 and under 1, such as 0.9, got {level!r}.")
        total, rank = self.counts.sum(), self._rank(level)
        if not self.reaches(level):
            warnings.warn(
                f"{total:.0f} held-out rows are too few for level={level}, so the intervals are "
                f"infinite. It takes {math.ceil(2 / (1 - level) - 1 - 1e-9)}.",
                stacklevel=4,
            )
            return np.array([-np.inf, np.inf])
        places = np.searchsorted(np.cumsum(self.counts), [rank - 0.5, total - rank + 0.5])
        return self.errors[places]


def _features(
    svm: Any, X: Table, predictions: np.ndarray, knots: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return a ramp between each two knots, followed by the kernel's values at the centres."""
    ramps = ((predictions[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    with float64_enabled():
        return np.hstack([ramps, svm._fitted.basis_values(X, centres)]) if len(centres) else ramps


def _fit_scale(
    features: np.ndarray, n_ramps: int, sizes: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of log s(x), and each row's log s from a fit of the other folds."""
    unit = np.average(sizes, weights=counts)
    log_unit = math.log(unit or 1)
    if not unit or len(sizes) < 2 * N_FOLDS:
        return np.append(np.zeros(features.shape[1]), log_unit), np.full(len(sizes), log_unit)
    # The kernel's values may have any size, so together they get a standard deviation of 2.
    mean, factors = features.mean(axis=0), np.ones(features.shape[1])
    factors[n_ramps:] = 2 / (math.sqrt(features[:, n_ramps:].var(axis=0).sum()) or 1)
    design = np.column_stack([(features - mean) * factors, np.ones(len(sizes))])
    sizes, logs = sizes / unit, np.empty((len(sizes), len(PENALTIES)))
    # Neighbours in the order of the splits share a fold, as they may share a group or a time.
    folds = np.arange(len(sizes)) * N_FOLDS // len(sizes)
    for fold in range(N_FOLDS):
        rest = folds != fold
        logs[~rest] = design[~rest] @ _laplace_regression(design[rest], sizes[rest], counts[rest])
    # The loss is Laplace's, log s + |error| / s, but past LARGEST_PULL it grows as a logarithm.
    ratios = sizes[:, None] / np.exp(logs) / LARGEST_PULL
    losses = logs + LARGEST_PULL * (ratios.clip(max=1) + np.log(ratios.clip(min=1)))
    best = np.argmin(counts @ losses)
    coef = _laplace_regression(design, sizes, counts)[:, best]
    slopes = coef[:-1] * factors
    return np.append(slopes, coef[-1] - mean @ slopes + log_unit), logs[:, best] + log_unit


def _laplace_regression(design: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return features × penalties of coefficients of the log scale, by Fisher scoring.

    The information matrix does not depend on the coefficients, so it is inverted once. The last
    feature is the intercept, which has no penalty.
    """
    weighted = design.T * counts
    ridges = PENALTIES[:, None] * np.append(np.ones(design.shape[1] - 1), 0)
    inverses = np.linalg.inv(weighted @ design + ridges[:, :, None] * np.eye(design.shape[1]))
    coef = np.zeros(ridges.shape)
    for _ in range(8):  # The order statistics make up for a scale that is only roughly right.
        pulls = np.minimum(sizes[:, None] / np.exp(design @ coef.T), LARGEST_PULL) - 1
        coef += np.einsum("pij,pj->pi", inverses, (weighted @ pulls).T - ridges * coef)
    return coef.T
