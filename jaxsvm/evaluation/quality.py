"""A model's metrics on test rows, and whether they beat those of a constant prediction."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor

from jaxsvm.evaluation.chain import best_of
from jaxsvm.evaluation.intervals import (
    blocks_of,
    jackknife,
    share_interval,
    variance_share_interval,
)
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.rows.matrix import Table
from jaxsvm.selection.metrics import Metric, as_judged
from jaxsvm.selection.scorers import Scoring, metric_for, regression_metric

Entries = dict[str, Any]


class HeldOutRows(NamedTuple):
    """Test rows, with a model's predictions for them."""

    X: Table
    y: np.ndarray
    predicted: np.ndarray
    blocks: np.ndarray  # The jackknife leaves out the rows of one block at a time.
    is_dependent: bool  # The blocks are groups or periods, and not arbitrary.
    rarer_class: object = None  # A saved model names it, since its training rows are not at hand.


def or_null(value: float) -> float | None:
    """Return a finite number as a float, and any other as None, since JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def error_of(svm: BaseEstimator, predicted: np.ndarray, y: np.ndarray) -> float:
    """Return the share of outliers, the share of wrong classes, or 1 − R², as suits the model."""
    if is_outlier_detector(svm):
        return float(np.mean(predicted < 0))
    if is_classifier(svm):
        return float(np.mean(predicted != y))
    return 1 - float(metrics.r2_score(y, predicted)) if len(y) > 1 else math.nan


def held_out_entries(
    svm: BaseEstimator, test: HeldOutRows, y_train: np.ndarray, scoring: Scoring | None
) -> Entries:
    """Return the test error's interval, the other metrics, and the verdict by `scoring`."""
    # A metric that these rows do not define warns and is NaN. The report says null instead.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        entries = {"test_error_interval": _error_interval(svm, test)}
        if is_classifier(svm):
            entries |= _classification_entries(svm, test, y_train, scoring)
        elif is_regressor(svm):
            entries |= _regression_entries(svm, test, y_train, scoring)
    return entries


def _error_interval(svm: BaseEstimator, test: HeldOutRows) -> list[float] | None:
    """Return an interval for the test error, which is wider if rows depend on one another."""
    y, predicted = test.y, test.predicted

    def error(kept: np.ndarray) -> float:
        # A one-class model's y may be None.
        return error_of(svm, predicted[kept], y[kept] if y.ndim else y)

    share = error_of(svm, predicted, y)
    by_blocks = jackknife(error, test.blocks) if test.is_dependent else [share, share]
    if by_blocks is None or math.isnan(share):
        return None
    if is_regressor(svm):
        return variance_share_interval(share, y, predicted, by_blocks)
    return share_interval(share, len(predicted), by_blocks)


def _verdict(name: str, score: float, baseline: float, gains: list[float] | None) -> Entries:
    """Return the verdict. A model beats the baseline if the whole interval of its gain does."""
    return {
        "judged_by": name,
        "test_score": or_null(score),
        "baseline_score": or_null(baseline),
        "gain_interval": gains,
        "beats_baseline": bool(gains and gains[0] > 0),
    }


def _against_a_constant(
    metric: Metric, truth: np.ndarray, output: np.ndarray, blocks: np.ndarray
) -> Entries:
    """Return the verdict against the best constant. There is none if all targets are equal."""
    if not np.ptp(truth):
        return {}
    n_classes = output.shape[1] if output.ndim == 2 else 0

    def scores(kept: np.ndarray) -> tuple[float, float]:
        """Return the model's score and the constant's on these rows."""
        weights = np.ones(kept.sum())
        baseline = metric.of_a_constant(truth[kept], weights, n_classes)
        return metric.score_if_defined(truth[kept], output[kept], weights), baseline

    def gain(kept: np.ndarray) -> float:
        return np.subtract(*scores(kept)) if np.ptp(truth[kept]) else math.nan

    return _verdict(metric.name, *scores(np.ones(len(truth), bool)), jackknife(gain, blocks))


def _regression_entries(
    svm: BaseEstimator, test: HeldOutRows, y_train: np.ndarray, scoring: Scoring | None
) -> Entries:
    y, predicted = test.y, test.predicted
    found = {
        "r2": or_null(metrics.r2_score(y, predicted)),
        "root_mean_squared_error": or_null(metrics.root_mean_squared_error(y, predicted)),
        "mean_absolute_error": or_null(metrics.mean_absolute_error(y, predicted)),
    }
    quantile = getattr(best_of(svm), "quantile", 0.5)
    if quantile != 0.5:
        found["share_below"] = float(np.mean(y < predicted))
    # A scorer's own quantile may differ from the model's.
    metric = regression_metric(scoring, quantile if scoring is None else 0.5)
    return {
        "baseline_error": or_null(error_of(svm, np.full(len(y), y_train.mean()), y)),
        "test_metrics": found,
        **_against_a_constant(metric, y, predicted, test.blocks),
    }


class _Outputs(NamedTuple):
    """A classifier's answers for test rows, which may have classes that training lacked."""

    classes: np.ndarray  # These are the classes of training and of the test rows.
    truth: np.ndarray  # It and `called` are indices into `classes`.
    called: np.ndarray
    scores: np.ndarray | None  # Only a model of two classes has them.
    probabilities: np.ndarray | None

    @staticmethod
    def of(svm: BaseEstimator, test: HeldOutRows) -> "_Outputs":
        classes, probabilities = np.union1d(svm.classes_, test.y), None
        if hasattr(svm, "predict_proba"):
            probabilities = np.zeros((len(test.y), len(classes)))
            probabilities[:, np.searchsorted(classes, svm.classes_)] = svm.predict_proba(test.X)
        scores = svm.decision_function(test.X) if len(svm.classes_) == 2 else None
        truth, called = np.searchsorted(classes, test.y), np.searchsorted(classes, test.predicted)
        return _Outputs(classes, truth, called, scores, probabilities)

    def for_metric(self, metric: Metric, svm: BaseEstimator) -> tuple[np.ndarray, np.ndarray]:
        """Return the truth and the output that this metric reads."""
        if metric.reads == "probabilities":
            if self.probabilities is None:
                raise ValueError(f"{metric.name} needs a model with probability=True.")
            return self.truth, self.probabilities
        if self.scores is None or not (metric.is_binary or metric.reads == "scores"):
            return self.truth, self.called
        # A class that training lacked counts as the one that is not positive.
        is_positive = self.classes == svm.classes_[metric.positive]
        codes = np.where(is_positive, metric.positive, 1 - metric.positive)
        return as_judged(metric, codes[self.truth], self.scores, codes[self.called])


def _classification_entries(
    svm: BaseEstimator, test: HeldOutRows, y_train: np.ndarray, scoring: Scoring | None
) -> Entries:
    outputs = _Outputs.of(svm, test)
    counts = np.array([np.sum(y_train == label) for label in svm.classes_])
    entries: Entries = {"baseline_error": float(np.mean(test.y != svm.classes_[counts.argmax()]))}
    if len(counts) == 2:
        rarer = svm.classes_.tolist()[int(counts[1] <= counts[0])]
        entries["rarer_class"] = rarer if test.rarer_class is None else test.rarer_class
    entries["test_metrics"] = _class_metrics(svm, outputs, entries.get("rarer_class"))
    metric = metric_for(scoring, svm.classes_, counts)
    # A scorer knows only the classes of training.
    if not metric.is_scorer or len(outputs.classes) == len(svm.classes_):
        entries |= _against_a_constant(metric, *outputs.for_metric(metric, svm), test.blocks)
    return entries


def _class_metrics(svm: BaseEstimator, outputs: _Outputs, rarer_class: Any) -> Entries:
    """Return a classifier's usual metrics. Those of two classes take the rarer as positive."""
    classes, truth, called, scores, probabilities = outputs
    labels = np.arange(len(classes))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, called, labels=labels, zero_division=np.nan
    )
    found = {"accuracy": np.mean(truth == called), "balanced_accuracy": np.nanmean(recall)}
    if scores is None:
        found["f1_macro"] = np.nanmean(f1)
    else:
        rarer = np.searchsorted(classes, rarer_class)
        is_rarer, leads = truth == rarer, scores if rarer_class == svm.classes_[1] else -scores
        found |= {
            "roc_auc": metrics.roc_auc_score(is_rarer, leads),
            "average_precision": metrics.average_precision_score(is_rarer, leads),
            "f1": f1[rarer],
        }
        if not is_rarer.any():
            found["average_precision"] = found["f1"] = math.nan
    if probabilities is not None:
        # A class that the model rules out, or never saw, costs as if it had this probability.
        found["log_loss"] = metrics.log_loss(truth, probabilities.clip(1e-15), labels=labels)
        found["brier_score"] = metrics.brier_score_loss(truth, probabilities, labels=labels)
    names = list(map(str, classes.tolist()))
    return {name: or_null(value) for name, value in found.items()} | {
        "precision": dict(zip(names, map(or_null, precision), strict=True)),
        "recall": dict(zip(names, map(or_null, recall), strict=True)),
    }


def ranking_entries(
    y: np.ndarray, scores: np.ndarray, queries: np.ndarray, accuracy: float
) -> Entries:
    """Return a ranking's metrics, given its pairwise accuracy. A random order's is ½."""
    gains = jackknife(
        lambda kept: pairwise_accuracy(y[kept], scores[kept], queries[kept]) - 0.5,
        blocks_of(len(y), queries),
    )
    interval = gains and share_interval(1 - accuracy, len(y), [0.5 - gain for gain in gains])
    return {
        "test_error_interval": interval,
        "baseline_error": 0.5,
        "test_metrics": {
            "pairwise_accuracy": accuracy,
            "ndcg": ndcg(y, scores, queries),
            "ndcg_at_10": ndcg(y, scores, queries, top=10),
        },
        **_verdict("pairwise_accuracy", accuracy, 0.5, gains),
    }


def ndcg(y: np.ndarray, scores: np.ndarray, queries: np.ndarray, top: float = np.inf) -> float:
    """Return the mean normalised discounted cumulative gain of the queries that have any gain.

    A query's DCG is Σ gain / log₂(1 + rank) over its `top` ranks, and is divided by that of the
    best order. A row's gain is its label, and rows whose scores tie share their gains.
    """
    rows = pd.DataFrame({"gain": y - min(y.min(), 0), "score": scores, "query": queries})

    def dcg(order: str) -> pd.Series:
        ranks = rows.groupby("query")[order].rank(method="first", ascending=False)
        gains = rows.groupby(["query", order])["gain"].transform("mean")
        return (gains * (ranks <= top) / np.log2(1 + ranks)).groupby(rows["query"]).sum()

    return float((dcg("score") / dcg("gain")).mean())
