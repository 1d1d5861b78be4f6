"""How good a model is on some rows, beside the baseline: a constant prediction."""

import math
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn import metrics

from jaxsvm.estimators.scoring import CLASSIFICATION, REGRESSION, Metric, positive_class

# The normal's quantile for an interval of 95%.
Z = 1.96


def finite(value: Any) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def error_of(options: Namespace, predicted: np.ndarray, y: Any) -> float | None:
    if options.type == "one-class":
        return float(np.mean(predicted < 0))
    if options.type.endswith("svc"):
        return float(np.mean(predicted != y))
    return 1 - float(metrics.r2_score(y, predicted)) if len(y) > 1 else None


def on_test_rows(
    options: Namespace, svm: Any, X: Any, y: Any, predicted: np.ndarray, y_train: Any
) -> dict[str, Any]:
    # A metric that these rows do not define is NaN, and then null.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if options.type == "one-class":
            return {"test_error_interval": _wilson(predicted < 0)}
        if options.type.endswith("svc"):
            return _of_classes(options, svm, X, y, predicted, y_train)
        return _of_numbers(options, y, predicted, y_train)


def _wilson(is_wrong: np.ndarray) -> list[float]:
    count, rate = len(is_wrong), float(is_wrong.mean())
    reach = Z * math.sqrt(count * rate * (1 - rate) + Z**2 / 4)
    low, high = ((count * rate + Z**2 / 2 + side) / (count + Z**2) for side in (-reach, reach))
    return [max(low, 0.0), min(high, 1.0)]


def _verdict(name: str, metric: Metric, truth: Any, output: Any) -> dict[str, Any]:
    if not np.ptp(truth):
        return {}
    weights = np.ones(len(truth))
    score, constant = metric.score(truth, output, weights), metric.of_a_constant(truth, weights)
    return {"judged_by": name, "beats_baseline": bool(metric.beats(score, constant))}


def _of_numbers(options: Namespace, y: Any, predicted: Any, y_train: Any) -> dict[str, Any]:
    errors, deviations = (y - predicted) ** 2.0, (y - y.mean()) ** 2.0
    # The delta method, for a ratio of two means.
    share = errors.mean() / deviations.mean()
    reach = Z * np.std(errors - share * deviations, ddof=1) / deviations.mean() / len(y) ** 0.5
    interval = [max(float(share - reach), 0.0), float(share + reach)]
    scoring = getattr(options, "scoring", None) or "r2"
    return {
        "test_error_interval": interval if np.isfinite(reach) else None,
        "baseline_error": error_of(options, np.full(len(y), y_train.mean()), y),
        "test_metrics": {
            "r2": finite(metrics.r2_score(y, predicted)),
            "root_mean_squared_error": finite(metrics.root_mean_squared_error(y, predicted)),
            "mean_absolute_error": finite(metrics.mean_absolute_error(y, predicted)),
        },
    } | _verdict(scoring, REGRESSION[scoring], y, predicted)


def _of_classes(
    options: Namespace, svm: Any, X: Any, y: Any, predicted: Any, y_train: Any
) -> dict[str, Any]:
    totals = np.unique(y_train, return_counts=True)[1]
    classes = np.union1d(svm.classes_, y)
    truth, called = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        truth, called, labels=np.arange(len(classes)), zero_division=np.nan
    )
    scores: Any = svm.decision_function(X) if len(svm.classes_) == 2 else None

    def judged(metric: Metric, positive: int) -> tuple[Any, Any]:
        """The truth and the output that a metric takes."""
        if metric.reads == "probabilities":
            chances = np.zeros((len(y), len(classes)))
            chances[:, np.searchsorted(classes, svm.classes_)] = svm.predict_proba(X)
            return truth, chances
        if not metric.is_binary:
            return truth, called
        is_true, is_called = (1 * (labels == svm.classes_[positive]) for labels in (y, predicted))
        return is_true, scores * (2 * positive - 1) if metric.reads == "scores" else is_called

    result: dict[str, Any] = {}
    names, rarer = ["accuracy", "balanced_accuracy", "f1_macro"], int(totals[1] <= totals[0])
    if scores is not None:
        names[2:], result["rarer_class"] = (
            ["roc_auc", "average_precision", "f1"],
            svm.classes_.tolist()[rarer],
        )
    found: dict[str, Any] = {
        name: finite(CLASSIFICATION[name].score(*judged(CLASSIFICATION[name], rarer), None))
        for name in names
    }
    if scores is not None and not (y == svm.classes_[rarer]).any():
        found |= {"average_precision": None, "f1": None}
    for name, values in (("precision", precision), ("recall", recall)):
        found[name] = dict(zip(map(str, classes.tolist()), map(finite, values), strict=True))

    default = "balanced_accuracy" if options.balanced else "accuracy"
    metric = CLASSIFICATION[scoring := getattr(options, "scoring", None) or default]
    return result | {
        "test_error_interval": _wilson(predicted != y),
        "baseline_error": float(np.mean(y != svm.classes_[totals.argmax()])),
        "test_metrics": found,
        **_verdict(scoring, metric, *judged(metric, positive_class(svm.classes_, totals))),
    }
