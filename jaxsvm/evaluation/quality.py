"""How good a model is on some rows, beside the baseline: a constant prediction."""

import math
import operator
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor

from jaxsvm.evaluation.certainty import probability_losses
from jaxsvm.evaluation.intervals import blocks_of, interval, share_interval
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.rows.matrix import Table
from jaxsvm.selection.metrics import (
    CLASSIFICATION,
    Metric,
    as_judged,
)
from jaxsvm.selection.scorers import Scoring, metric_for, regression_metric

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


class HeldOutRows(NamedTuple):
    X: Table
    y: np.ndarray
    predicted: np.ndarray
    blocks: np.ndarray  # of rows that may depend on one another
    is_dependent: bool
    rarer_class: object = None  # of training, where its rows are not at hand


def on_test_rows(
    svm: BaseEstimator, test: HeldOutRows, y_train: np.ndarray, scoring: Scoring | None
) -> dict[str, Any]:
    # A metric that these rows do not define is NaN, and then null.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        result = {"test_error_interval": _error_interval(svm, test)}
        if is_outlier_detector(svm):
            return result
        return result | (_of_classes if is_classifier(svm) else _of_numbers)(
            svm, test, y_train, scoring
        )


def _error_interval(svm: BaseEstimator, test: HeldOutRows) -> list[float] | None:
    """An interval of 95% for the test error, which is wider if rows depend on one another."""
    _, y, predicted, blocks, is_dependent, _ = test

    def error(kept: np.ndarray | slice) -> float:
        found = error_of(svm, predicted[kept], y[kept] if y.ndim else y)
        return math.nan if found is None else found

    share = error(slice(None))
    by_blocks = interval(error, blocks) if is_dependent else [share, share]
    if by_blocks is None or math.isnan(share):
        return None
    if not is_regressor(svm):
        return share_interval(share, len(predicted), by_blocks)
    # The delta method, for a ratio of two means.
    errors, deviations = (y - predicted) ** 2.0, (y - y.mean()) ** 2.0
    spread = stats.sem(errors - share * deviations) / deviations.mean()
    reach = max(stats.t.ppf(0.975, len(y) - 1) * spread, by_blocks[1] - share)
    # Squared errors are skewed, so an interval that is symmetric would too often end too low.
    factor = np.exp(reach / share) if reach else 1.0
    return [float(share / factor), float(share * factor)] if np.isfinite(factor) else None


def _verdict(
    metric: Metric, truth: np.ndarray, output: np.ndarray, blocks: np.ndarray
) -> dict[str, Any]:
    """A model beats the best constant if the whole interval of its gain is above 0."""
    if not np.ptp(truth):
        return {}
    n_classes = output.shape[1] if output.ndim == 2 else 0

    def scores(kept: np.ndarray) -> tuple[float, float]:
        own, weights = truth[kept], np.ones(kept.sum())
        return metric.score_if_defined(own, output[kept], weights), metric.of_a_constant(
            own, weights, n_classes
        )

    def gain(kept: np.ndarray) -> float:
        return operator.sub(*scores(kept)) if np.ptp(truth[kept]) else math.nan

    (score, constant), gains = scores(np.ones(len(truth), bool)), interval(gain, blocks)
    return {
        "judged_by": metric.name,
        "test_score": or_null(score),
        "baseline_score": or_null(constant),
        "gain_interval": gains,
        "beats_baseline": bool(gains and gains[0] > 0),
    }


def _of_numbers(
    svm: BaseEstimator, test: HeldOutRows, y_train: np.ndarray, scoring: Scoring | None
) -> dict[str, Any]:
    _, y, predicted, blocks, *_ = test
    quantile = getattr(getattr(svm, "best_estimator_", svm), "quantile", 0.5)
    # A scorer's own quantile may differ from the model's.
    metric = regression_metric(scoring, quantile if scoring is None else 0.5)
    return {
        "baseline_error": error_of(svm, np.full(len(y), y_train.mean()), y),
        "test_metrics": {
            "r2": or_null(metrics.r2_score(y, predicted)),
            "root_mean_squared_error": or_null(metrics.root_mean_squared_error(y, predicted)),
            "mean_absolute_error": or_null(metrics.mean_absolute_error(y, predicted)),
        }
        | ({} if quantile == 0.5 else {"share_below": float(np.mean(y < predicted))}),
    } | _verdict(metric, y, predicted, blocks)


def _of_classes(
    svm: BaseEstimator, test: HeldOutRows, y_train: np.ndarray, scoring: Scoring | None
) -> dict[str, Any]:
    X, y, predicted, blocks, _, known_rarer = test
    totals = np.array([np.sum(y_train == label) for label in svm.classes_])
    classes = np.union1d(svm.classes_, y)
    truth, called = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        truth, called, labels=np.arange(len(classes)), zero_division=np.nan
    )
    scores: Any = svm.decision_function(X) if len(svm.classes_) == 2 else None
    chances = np.zeros((len(y), len(classes)))
    if has_chances := hasattr(svm, "predict_proba"):
        chances[:, np.searchsorted(classes, svm.classes_)] = svm.predict_proba(X)

    def judged(metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the output that a metric takes."""
        if metric.reads == "probabilities":
            if not has_chances:
                raise ValueError(f"{metric.name} needs a model with probability=True.")
            return truth, chances
        if scores is None or not (metric.is_binary or metric.reads == "scores"):
            return truth, called
        # A test row of a class that training lacked counts as not the positive one.
        is_positive = (labels == svm.classes_[metric.positive] for labels in (y, predicted))
        own, own_called = (
            np.where(mask, metric.positive, 1 - metric.positive) for mask in is_positive
        )
        return as_judged(metric, own, scores, own_called)

    result: dict[str, Any] = {}
    names = ["accuracy", "balanced_accuracy", "f1_macro"]
    rarer = int(totals[1] <= totals[0] if known_rarer is None else svm.classes_[1] == known_rarer)
    if scores is not None:
        names[2:], result["rarer_class"] = (
            ["roc_auc", "average_precision", "f1"],
            svm.classes_.tolist()[rarer],
        )
    shown = {name: CLASSIFICATION[name]._replace(positive=rarer) for name in names}
    found: dict[str, Any] = {
        name: or_null(own.score(*judged(own), None)) for name, own in shown.items()
    }
    if scores is not None and not (y == svm.classes_[rarer]).any():
        found |= {"average_precision": None, "f1": None}
    found |= probability_losses(chances, truth) if has_chances else {}
    for name, values in (("precision", precision), ("recall", recall)):
        found[name] = dict(zip(map(str, classes.tolist()), map(or_null, values), strict=True))

    metric = metric_for(scoring, svm.classes_, totals)
    # A scorer knows only the classes of training.
    can_judge = not metric.is_scorer or len(classes) == len(svm.classes_)
    return result | {
        "baseline_error": float(np.mean(y != svm.classes_[totals.argmax()])),
        "test_metrics": found,
        **(_verdict(metric, *judged(metric), blocks) if can_judge else {}),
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
    gains = interval(
        lambda kept: pairwise_accuracy(y[kept], scores[kept], queries[kept]) - 0.5,
        blocks_of(len(y), queries),
    )
    return {
        "test_error_interval": gains
        and share_interval(1 - accuracy, len(y), [0.5 - g for g in gains]),
        "baseline_error": 0.5,
        "test_metrics": {"pairwise_accuracy": accuracy} | found,
        "judged_by": "pairwise_accuracy",
        "test_score": accuracy,
        "baseline_score": 0.5,
        "gain_interval": gains,
        "beats_baseline": bool(gains and gains[0] > 0),
    }
