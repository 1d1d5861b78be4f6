"""How good a model is on some rows, beside the baseline: a constant prediction."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector

from jaxsvm.rows.matrix import Table
from jaxsvm.selection.metrics import CLASSIFICATION, LEAST_SKILL, REGRESSION, Metric, positive_class

# The ranks that count in the second NDCG.
TOP = 10


def or_null(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def error_of(svm: BaseEstimator, predicted: np.ndarray, y: np.ndarray) -> float | None:
    if is_outlier_detector(svm):
        return float(np.mean(predicted < 0))
    if is_classifier(svm):
        return float(np.mean(predicted != y))
    return 1 - float(metrics.r2_score(y, predicted)) if len(y) > 1 else None


def on_test_rows(
    svm: BaseEstimator,
    X: Table,
    y: np.ndarray,
    predicted: np.ndarray,
    y_train: np.ndarray,
    scoring: str | None,
) -> dict[str, Any]:
    # A metric that these rows do not define is NaN, and then null.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if is_outlier_detector(svm):
            return {"test_error_interval": _wilson(predicted < 0)}
        if is_classifier(svm):
            return _of_classes(svm, X, y, predicted, y_train, scoring)
        return _of_numbers(svm, y, predicted, y_train, scoring or "r2")


def _wilson(is_wrong: np.ndarray) -> list[float]:
    return list(
        map(float, stats.binomtest(is_wrong.sum(), len(is_wrong)).proportion_ci(method="wilson"))
    )


def _verdict(name: str, metric: Metric, truth: np.ndarray, output: np.ndarray) -> dict[str, Any]:
    if not np.ptp(truth):
        return {}
    weights = np.ones(len(truth))
    score, constant = metric.score(truth, output, weights), metric.of_a_constant(truth, weights)
    return {"judged_by": name, "beats_baseline": bool(metric.beats(score, constant))}


def _of_numbers(
    svm: BaseEstimator, y: np.ndarray, predicted: np.ndarray, y_train: np.ndarray, scoring: str
) -> dict[str, Any]:
    errors, deviations = (y - predicted) ** 2.0, (y - y.mean()) ** 2.0
    # The delta method, for a ratio of two means.
    share = errors.mean() / deviations.mean()
    reach = (
        stats.norm.ppf(0.975)
        * np.std(errors - share * deviations, ddof=1)
        / deviations.mean()
        / len(y) ** 0.5
    )
    interval = [max(float(share - reach), 0.0), float(share + reach)]
    return {
        "test_error_interval": interval if np.isfinite(reach) else None,
        "baseline_error": error_of(svm, np.full(len(y), y_train.mean()), y),
        "test_metrics": {
            "r2": or_null(metrics.r2_score(y, predicted)),
            "root_mean_squared_error": or_null(metrics.root_mean_squared_error(y, predicted)),
            "mean_absolute_error": or_null(metrics.mean_absolute_error(y, predicted)),
        },
    } | _verdict(scoring, REGRESSION[scoring], y, predicted)


def _of_classes(
    svm: BaseEstimator,
    X: Table,
    y: np.ndarray,
    predicted: np.ndarray,
    y_train: np.ndarray,
    scoring: str | None,
) -> dict[str, Any]:
    totals = np.unique(y_train, return_counts=True)[1]
    classes = np.union1d(svm.classes_, y)
    truth, called = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        truth, called, labels=np.arange(len(classes)), zero_division=np.nan
    )
    scores: Any = svm.decision_function(X) if len(svm.classes_) == 2 else None

    def judged(metric: Metric, positive: int) -> tuple[np.ndarray, np.ndarray]:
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
        name: or_null(CLASSIFICATION[name].score(*judged(CLASSIFICATION[name], rarer), None))
        for name in names
    }
    if scores is not None and not (y == svm.classes_[rarer]).any():
        found |= {"average_precision": None, "f1": None}
    for name, values in (("precision", precision), ("recall", recall)):
        found[name] = dict(zip(map(str, classes.tolist()), map(or_null, values), strict=True))

    metric = CLASSIFICATION[scoring := scoring or "accuracy"]
    return result | {
        "test_error_interval": _wilson(predicted != y),
        "baseline_error": float(np.mean(y != svm.classes_[totals.argmax()])),
        "test_metrics": found,
        **_verdict(scoring, metric, *judged(metric, positive_class(svm.classes_, totals))),
    }


def ndcg(y: np.ndarray, scores: np.ndarray, queries: np.ndarray, top: float = np.inf) -> float:
    """The mean over the queries that have any gain. A label is its gain, and ties share theirs."""
    rows = pd.DataFrame({"gain": y - min(y.min(), 0), "score": scores, "query": queries})

    def total(key: str) -> pd.Series:
        place = rows.groupby("query")[key].rank(method="first", ascending=False)
        gains = rows.groupby(["query", key])["gain"].transform("mean")
        return (gains * (place <= top) / np.log2(place + 1)).groupby(rows["query"]).sum()

    return float((total("score") / total("gain")).mean())


def of_ranking(
    y: np.ndarray, scores: np.ndarray, queries: np.ndarray, accuracy: float
) -> dict[str, Any]:
    found = {"ndcg": ndcg(y, scores, queries), f"ndcg_at_{TOP}": ndcg(y, scores, queries, TOP)}
    return {
        "baseline_error": 0.5,
        "test_metrics": {"pairwise_accuracy": accuracy} | found,
        "judged_by": "pairwise_accuracy",
        "beats_baseline": accuracy >= (1 + LEAST_SKILL) / 2,
    }
