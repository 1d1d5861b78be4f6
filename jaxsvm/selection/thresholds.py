"""The threshold on a two-class model's scores that suits a metric.

A metric is a step function of the threshold, and its highest step is mostly noise. So the steps are
smoothed before the best is taken.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from jaxsvm.selection.metrics import CLASSIFICATION, Metric

# A scorer is called at this many thresholds. Its values are averaged over five neighbours.
N_THRESHOLDS, WINDOW = 60, np.hanning(7)[1:-1]


def threshold_for(
    metric: Metric,
    scores: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    score_at: Callable[[float], float] | None = None,
    n_thresholds: int = N_THRESHOLDS,
) -> float:
    """Return the score above which to predict the second class.

    A metric that reads the model needs `score_at`, which gives its value at a threshold.
    """
    if metric.reads == "probabilities":
        return 0.0
    if metric.of_confusion is not None:
        sign, is_positive = 2 * metric.positive - 1, truth == metric.positive
        return sign * _by_confusion(metric.of_confusion, sign * scores, is_positive, weights)
    if metric.reads != "scores":
        # Half of the thresholds lie among each class's own scores, so that a rare class has enough.
        shares = np.linspace(0, 1, n_thresholds // 2)
        edges = np.sort(np.append(*(np.quantile(scores[truth == k], shares) for k in (0, 1))))
        tried = (edges[1:] + edges[:-1]) / 2
        values = [
            score_at(t) if score_at else metric.score_if_defined(truth, 1 * (scores > t), weights)
            for t in tried
        ]
        padded = np.pad(np.where(np.isnan(values), -np.inf, values), len(WINDOW) // 2, "edge")
        if (padded != padded[0]).any():
            return float(tried[np.convolve(padded, WINDOW, "valid").argmax()])
    # The metric is the same at every threshold, so it leaves the choice open.
    return threshold_for(CLASSIFICATION["balanced_accuracy"], scores, truth, weights)


def _by_confusion(
    of_confusion: Callable[[np.ndarray], np.ndarray],
    scores: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Maximise a function of the confusion matrix, in which each row's step is a sigmoid."""
    by_class = np.stack([weights * ~is_positive, weights * is_positive], axis=1)
    means = scores @ by_class / by_class.sum(axis=0)
    spread = np.average((scores - means[1 * is_positive]) ** 2, weights=weights) ** 0.5
    # The sigmoid is narrow beside a class's spread. If there is none, the classes' gap sets it.
    width = 0.15 * max(spread, 0.1 * np.ptp(means)) or 1.0
    # Quantiles are dense where the rows are, and an even spacing covers a gap between the classes.
    shares = np.linspace(0, 1, 100)
    thresholds = np.append(np.quantile(scores, shares), scores.min() + shares * np.ptp(scores))
    above = expit((scores[None] - thresholds[:, None]) / width) @ by_class
    confusion = np.stack([by_class.sum(axis=0) - above, above], axis=2)
    return float(thresholds[of_confusion(confusion).argmax()])


def with_threshold(svm: Any, threshold: float) -> Any:
    """Return a copy of a fitted model of one or two classes, with its boundary at this score."""
    moved = object.__new__(type(svm))  # `copy.copy` would serialise the whole model.
    vars(moved).update(vars(svm))
    if hasattr(svm, "threshold"):
        moved.threshold, moved._fitted = threshold, svm._fitted.with_threshold(threshold)
    else:  # A linear or landmark model has no such argument.
        moved.intercept_ = svm.intercept_ - threshold
    return moved
