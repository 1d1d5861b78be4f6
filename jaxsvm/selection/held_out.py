"""The tuner's metric, at a search's points, on the rows that their fits did not see.

The search itself keeps the held-out scores of a regression or of two classes. Two cases need real
estimators, fitted again on each split: a function that reads the model, and more than two classes,
where the search scores a row only in the pairs of its own class.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.models.calibration import couple, fit_pair_sigmoids
from jaxsvm.selection.folds import Pairs, merged
from jaxsvm.selection.metrics import Metric, as_judged
from jaxsvm.selection.search import Search, Stage
from jaxsvm.selection.thresholds import N_THRESHOLDS, threshold_for, with_threshold

# A function is called for each split and threshold, so it gets few while points are compared.
FEW_THRESHOLDS = 12


class Verdict(NamedTuple):
    """How a point does by the metric. A value that the held-out rows do not define is NaN."""

    score: float = math.nan
    constant: float = math.nan  # This is the score of a model that ignores X.
    threshold: float = 0.0  # It applies to the score of the second of two classes.
    predicts_one_class: bool = False


class Fold(NamedTuple):
    """A fitted estimator, with rows that it did not see."""

    model: Any
    rows: np.ndarray
    X: Any
    scale: float = 1.0  # It brings two classes' scores to the unit of the other folds' scores.


@dataclasses.dataclass
class Judge:
    """Scores the stages of a search, or of a search on part of its rows, by the tuner's metric.

    Attributes
    ----------
    weights
        The weight of each row in the metric.
    X, labels
        The caller's rows and y. X keeps its column names, which a scoring function may use.
    estimator_at
        A function that returns the unfitted estimator of a stage's best point.
    """

    search: Search
    metric: Metric
    weights: np.ndarray
    X: Any
    labels: np.ndarray
    classes: np.ndarray | None
    estimator_at: Callable[[Stage], BaseEstimator]

    def preference(self, stage: Stage) -> float:
        """Return the score by which a search chooses among its points."""
        count = FEW_THRESHOLDS if self.metric.reads == "model" else N_THRESHOLDS
        return self.verdict(stage, count).score

    def verdict(self, stage: Stage, n_thresholds: int = N_THRESHOLDS) -> Verdict:
        """Judge the stage's best point on all its held-out rows, at the best threshold."""
        search, metric, validation = self.search, self.metric, stage.validation
        if math.isinf(stage.loss):
            return Verdict()
        if (search.n_classes or 0) > 2:
            return self.of_folds(self.folds(stage, stage.row_splits()))
        rows, output = stage.rows[validation.rows], np.asarray(stage.found.scores)
        # The validation's weights are zero for padding, and double for a row held out twice.
        weights = self.weights[rows] * validation.weights / search.loss_weights[rows]
        truth, score_at, threshold = search.y[rows], None, 0.0
        if not np.ptp(truth[weights > 0]):
            return Verdict()
        if metric.reads == "model":
            score_at = partial(self._of_models, self.folds(stage, stage.row_splits()))
        if metric.reads == "probabilities":
            sigmoid = fit_pair_sigmoids(output[:, None], truth, weights)
            output = np.exp(couple(output[:, None], *sigmoid, 2))
        elif search.n_classes:
            output = -output  # A fit scores the first class, and an estimator the second.
        if search.is_shifted:
            threshold = threshold_for(metric, output, truth, weights, score_at, n_thresholds)
        if score_at is not None:
            return Verdict(score_at(threshold), threshold=threshold)
        return self._of_outputs(truth, output, weights, threshold)

    def folds(self, stage: Stage, splits: Pairs) -> list[Fold]:
        """Fit the estimator of the stage's best point on each split that it can be fitted on."""
        search, folds = self.search, []
        for train, held in merged(splits, len(search.y)):
            if not len(train) or (search.n_classes and not np.ptp(search.y[train])):
                continue
            svm = self.estimator_at(stage).set_params(verbose=False, **self._class_arguments(stage))
            known, new = (_safe_indexing(self.X, side) for side in (train, held))
            if is_precomputed(svm.kernel):
                known, new = known[:, train], new[:, train]
            svm.fit(known, self.labels[train], search.own_weights[train])
            folds.append(Fold(svm, held, new))
        return folds

    def _class_arguments(self, stage: Stage) -> dict[str, Any]:
        """Return the arguments that make a fold's classifier like the search's own fits."""
        if self.classes is None:
            return {}
        # The search worked out "balanced" weights from all the rows, and not from one split's.
        y, ratio = self.search.y, float(stage.found.point.class_ratio or 1)
        factors = np.bincount(y, self.search.weights) / np.bincount(y, self.search.own_weights)
        factors *= ratio ** (0.5 - np.arange(len(factors)))
        arguments: dict[str, Any] = {
            "class_weight": dict(zip(self.classes.tolist(), factors, strict=True))
        }
        if self.metric.reads in ("predictions", "scores"):  # Calibration would only cost time.
            arguments["probability"] = False
        return arguments

    def of_folds(self, folds: list[Fold]) -> Verdict:
        """Judge fitted folds. A metric takes all their outputs together."""
        if self.metric.reads == "model" and folds:
            return Verdict(self._of_models(folds))
        rows = np.array([row for fold in folds for row in fold.rows], int)
        if len(np.unique(self.search.y[rows])) < 2:
            return Verdict()
        output = np.concatenate([self._output(fold) for fold in folds])
        return self._of_outputs(self.search.y[rows], output, self.weights[rows])

    def _of_models(self, folds: list[Fold], threshold: float = 0.0) -> float:
        """Average the values of a function that reads one fold's model at a time."""
        values, totals = [], []
        for model, rows, X, _ in folds:
            moved = with_threshold(model, threshold) if threshold else model
            values.append(self.metric.of_model(moved, X, self.labels[rows], self.weights[rows]))
            totals.append(self.weights[rows].sum())
        return float(np.average(values, weights=totals)) if folds else math.nan

    def _output(self, fold: Fold) -> np.ndarray:
        """Return predicted numbers, probabilities, two classes' scores, or class indices."""
        model, _, X, scale = fold
        if self.classes is None:
            return model.predict(X)
        if self.metric.reads == "probabilities":
            # A class that the fold's training rows lack has no chance.
            return model.predict_proba(X) @ (model.classes_[:, None] == self.classes)
        if len(self.classes) == 2:
            return scale * model.decision_function(X)
        return np.searchsorted(self.classes, model.predict(X))

    def _of_outputs(
        self, truth: np.ndarray, output: np.ndarray, weights: np.ndarray, threshold: float = 0.0
    ) -> Verdict:
        """Judge outputs of any of the kinds that `_output` lists."""
        metric, n_classes, called = self.metric, self.search.n_classes or 0, output
        if output.ndim == 2:
            called = output.argmax(axis=1)
        elif n_classes == 2:
            called = 1 * (output > threshold)
            truth, output = as_judged(metric, truth, output, called)
        return Verdict(
            score=metric.score_if_defined(truth, output, weights),
            constant=metric.of_a_constant(truth, weights, n_classes),
            threshold=threshold + 0.0,  # The sum turns −0 into 0.
            predicts_one_class=n_classes > 0 and not np.ptp(called[weights > 0]),
        )
