"""Prediction intervals for a regression, from its errors on rows that it did not see.

This is cross-conformal prediction with normalised errors. A small model of the errors' size gives
each row a scale s(x). The interval is the prediction, plus s(x) times two order statistics of the
held-out errors over their own scales.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.gram.operator import kernel_values
from jaxsvm.kernels import Precomputed
from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.models.fitted import Fitted, FittedSVM
from jaxsvm.rows.matrix import Table, tidy
from jaxsvm.runtime.threads import serial_blas

# More held-out rows would make the coverage hardly any surer. A fit that only measures errors takes
# a sample of the training rows, which can only widen the intervals.
MOST_HELD_OUT, MOST_TRAINED_ON = 4000, 16_000
# The scale is piecewise linear in the prediction, plus kernel values at some support vectors.
N_KNOTS, N_CENTRES = 5, 64
# The kernel's values have any size, so together they are scaled to this standard deviation.
KERNEL_SPREAD = 2.0
# The ridge penalties among which cross-validation chooses, in rows. The last leaves the scale flat.
PENALTIES = np.array([1.0, 4, 16, 64, 256, 1e9])
N_BLOCKS, N_STEPS = 5, 8
# An error of more than so many scales pulls no harder, so a few wild targets widen no interval.
LARGEST_PULL = 4.0
# Rows whose features are held at once.
BAND_ROWS = 8192


class HeldOut(NamedTuple):
    """Predictions for rows that their fits did not see, split after split."""

    rows: np.ndarray  # as indices
    predictions: np.ndarray

    @staticmethod
    def by_fitting(
        fit: Callable[[np.ndarray], Any], X: Table, splits: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> "HeldOut":
        """From `fit` of the training indices of as many splits as are needed."""
        rows, predictions, generator = [], [], np.random.default_rng(0)
        for train, held in splits:
            svm = fit(np.sort(generator.permutation(train)[:MOST_TRAINED_ON]))
            rows.append(np.sort(generator.permutation(held)[:MOST_HELD_OUT]))
            predictions.append(svm.predict(X[rows[-1]]))
            if sum(map(len, rows)) >= MOST_HELD_OUT:
                break
        return HeldOut(np.concatenate(rows), np.concatenate(predictions))


class Intervals(NamedTuple):
    """What a model keeps for its intervals. It names the model's vectors, and holds no row."""

    knots: np.ndarray  # predictions
    centres: np.ndarray  # indices of support vectors, landmarks, or a linear model's features
    coef: np.ndarray  # of log s(x), with the intercept last
    log_range: np.ndarray  # of s(x) on the held-out rows, which no new row leaves
    errors: np.ndarray  # held-out errors over their scales, rounded and sorted
    counts: np.ndarray  # of the rows that have each

    @staticmethod
    def of(
        svm: Any, X: Table, y: np.ndarray, weights: np.ndarray, held: HeldOut
    ) -> "Intervals | None":
        """For a fitted regression and its training rows, or None if no prediction is of use."""
        # Padding repeats a row, and so does a splitter that goes round more than once.
        firsts = np.sort(np.unique(held.rows, return_index=True)[1])
        firsts = firsts[(weights[held.rows[firsts]] > 0) & np.isfinite(held.predictions[firsts])]
        if not len(firsts):
            return None
        rows, predictions = held.rows[firsts], held.predictions[firsts]
        errors, counts = y[rows] - predictions, weights[rows] / min(weights[rows].mean(), 1)
        knots = np.unique(np.quantile(predictions, np.linspace(0.02, 0.98, N_KNOTS)))
        centres = _centres_of(svm._fitted)
        features = _features(svm._fitted, X[rows], predictions, knots, centres)
        with serial_blas:
            coef, held_logs = _fit_scale(features, len(knots), np.abs(errors), counts)
        log_range = np.quantile(held_logs, [0.002, 0.998])
        scaled = errors / np.exp(held_logs.clip(*log_range))
        values, places = np.unique(scaled.round(3), return_inverse=True)
        return Intervals(knots, centres, coef, log_range, values, np.bincount(places, counts))

    def around(self, svm: Any, X: Table, level: float) -> np.ndarray:
        """Rows × 2 for the checked rows X: the ends between which `level` of the targets lie."""
        ends, predictions = self._ends(level), svm.predict(X)
        logs = np.empty(len(predictions))
        for start in range(0, len(logs), BAND_ROWS):
            band = slice(start, start + BAND_ROWS)
            features = _features(svm._fitted, X[band], predictions[band], self.knots, self.centres)
            logs[band] = features @ self.coef[:-1] + self.coef[-1]
        return predictions[:, None] + np.exp(logs.clip(*self.log_range))[:, None] * ends

    def reaches(self, level: float) -> bool:
        """Whether enough rows were held out for finite intervals at this level."""
        return self._rank(level) >= 1

    def _rank(self, level: float) -> int:
        """The place of each end among the held-out errors, counted from its own side."""
        return math.floor((self.counts.sum() + 1) * (1 - level) / 2 + 1e-9)

    def _ends(self, level: float) -> np.ndarray:
        """A new error falls in each of the n + 1 gaps between n held-out ones equally often."""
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


def intervals_around(intervals: Intervals | None, svm: Any, X: Table, level: float) -> np.ndarray:
    """`Intervals.around`, for a model that may have none."""
    if intervals is None:
        raise ValueError(
            "This model has no held-out errors to make intervals from: an earlier release tuned "
            "it, or its search ran out of time. Tune it again."
        )
    return intervals.around(svm, X, level)


def _centres_of(fitted: Fitted) -> np.ndarray:
    count = fitted.coef.shape[1]
    return np.unique(np.linspace(0, count - 1, min(count, N_CENTRES)).astype(int))


def _features(
    fitted: Fitted, X: Table, predictions: np.ndarray, knots: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """A ramp between each two knots, and then the kernel's values at the centres."""
    ramps = ((predictions[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    if not len(centres):
        return ramps
    if fitted.vectors is None or isinstance(fitted.kernel, Precomputed):
        columns = fitted.support[centres] if isinstance(fitted, FittedSVM) else centres
        return np.hstack([ramps, tidy(X[:, columns], dense=True)])
    with float64_enabled():
        return np.hstack([ramps, kernel_values(fitted.kernel, X, fitted.vectors[centres])])


def _fit_scale(
    features: np.ndarray, n_knots: int, sizes: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of log s(x), and each row's log s from a fit of the other blocks of rows."""
    unit = np.average(sizes, weights=counts)
    if not unit or len(sizes) < 2 * N_BLOCKS:
        log_unit = math.log(unit or 1)
        return np.append(np.zeros(features.shape[1]), log_unit), np.full(len(sizes), log_unit)
    mean, factors = features.mean(axis=0), np.ones(features.shape[1])
    factors[n_knots - 1 :] = KERNEL_SPREAD / (
        math.sqrt(features[:, n_knots - 1 :].var(axis=0).sum()) or 1
    )
    design = np.column_stack([(features - mean) * factors, np.ones(len(sizes))])
    sizes, logs = sizes / unit, np.empty((len(sizes), len(PENALTIES)))
    # Neighbours in the order of the splits share a fold, and so a group or a time.
    blocks = np.arange(len(sizes)) * N_BLOCKS // len(sizes)
    for block in range(N_BLOCKS):
        rest = blocks != block
        logs[~rest] = design[~rest] @ _laplace_regression(design[rest], sizes[rest], counts[rest])
    ratios = sizes[:, None] / np.exp(logs) / LARGEST_PULL
    losses = logs + LARGEST_PULL * (ratios.clip(max=1) + np.log(ratios.clip(min=1)))
    best = np.argmin(counts @ losses)
    coef = _laplace_regression(design, sizes, counts)[:, best]
    slopes = coef[:-1] * factors
    intercept = coef[-1] - mean @ slopes + math.log(unit)
    return np.append(slopes, intercept), logs[:, best] + math.log(unit)


def _laplace_regression(design: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Features × penalties: the coefficients of the log scale of Laplace errors, by Fisher scoring.

    The information matrix does not depend on the coefficients, so it is factored once.
    """
    weighted = design.T * counts
    ridges = PENALTIES[:, None] * np.append(np.ones(design.shape[1] - 1), 0)
    inverses = np.linalg.inv(weighted @ design + ridges[:, :, None] * np.eye(design.shape[1]))
    coef = np.zeros(ridges.shape)
    for _ in range(N_STEPS):
        pulls = np.minimum(sizes[:, None] / np.exp(design @ coef.T), LARGEST_PULL) - 1
        coef += np.einsum("pij,pj->pi", inverses, (weighted @ pulls).T - ridges * coef)
    return coef.T
