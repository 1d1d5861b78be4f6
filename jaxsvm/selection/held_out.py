"""What a search's points score on the rows that their fits did not see."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.models.calibration import couple, fit_pair_sigmoids
from jaxsvm.selection.folds import merged
from jaxsvm.selection.metrics import Metric, as_judged
from jaxsvm.selection.scorers import THRESHOLDS_TRIED, threshold_for
from jaxsvm.selection.search import Search, Stage
from jaxsvm.selection.shifted import Shifted

# A function is called for each split and threshold, so it gets few while points are compared.
FEW_THRESHOLDS = 12


class Verdict(NamedTuple):
    """How a point does by the metric. NaN is for what the held-out rows do not define."""

    score: float = math.nan
    constant: float = math.nan  # the score of a model that ignores X
    threshold: float = 0.0  # on the score of the second of two classes
    predicts_one_class: bool = False


class Fold(NamedTuple):
    """A fitted estimator, and rows that it did not see."""

    model: Any
    rows: np.ndarray
    X: Any


@dataclasses.dataclass
class Judge:
    """It scores the stages of searches by the tuner's metric."""

    metric: Metric
    weights: np.ndarray  # of the rows in the metric
    own_weights: np.ndarray  # the caller's, without any class weights
    X: Any  # with the caller's column names, which a function may use
    classes: np.ndarray | None
    estimator_at: Callable[[Stage], BaseEstimator]

    def preference(self, search: Search, stage: Stage) -> float:
        """The score by which a search chooses among its points."""
        count = FEW_THRESHOLDS if self.metric.reads == "model" else THRESHOLDS_TRIED
        return self.verdict(search, stage, count).score

    def verdict(
        self, search: Search, stage: Stage, n_thresholds: int = THRESHOLDS_TRIED
    ) -> Verdict:
        """The stage's best point, on all its held-out rows together."""
        if math.isinf(stage.loss):
            return Verdict()
        metric, validation, threshold = self.metric, stage.validation, 0.0
        # The search scores a row only in its own class's pairs, and a prediction needs them all.
        has_many_classes = (search.n_classes or 0) > 2
        needs_models = has_many_classes or metric.reads == "model"
        folds = list(self.folds(search, stage, stage.row_splits())) if needs_models else []
        if has_many_classes:
            return self.of_folds(search, folds)

        # Padding has no weight, and a row that is held out twice has double.
        rows, output = stage.rows[validation.rows], np.asarray(stage.found.scores)
        truth = search.y[rows]
        weights = self.weights[rows] * validation.weights / search.loss_weights[rows]
        if not np.ptp(truth[weights > 0]):
            return Verdict()

        def with_models_cut_at(cut: float) -> Verdict:
            shifted = [fold._replace(model=Shifted(fold.model, cut)) for fold in folds]
            return self.of_folds(search, shifted if search.is_shifted else folds)

        if search.n_classes == 2 and metric.reads == "probabilities":
            sigmoid = fit_pair_sigmoids(output[:, None], truth, weights)
            output = np.exp(couple(output[:, None], *sigmoid, 2))
        elif search.n_classes == 2:
            output = -output  # a fit scores the first class
            if search.is_shifted:
                score_at = (lambda cut: with_models_cut_at(cut).score) if needs_models else None
                threshold = threshold_for(metric, output, truth, weights, score_at, n_thresholds)
        if needs_models:
            return with_models_cut_at(threshold)._replace(threshold=threshold)
        return self._of_outputs(search, truth, output, weights, threshold)

    def folds(
        self, search: Search, stage: Stage, splits: list[tuple[np.ndarray, np.ndarray]]
    ) -> Iterator[Fold]:
        """The estimator of the stage's best point, fitted on each split that has two classes."""
        y = search.y if self.classes is None else self.classes[search.y]
        for train, held in merged(splits, len(y)):
            svm = self.estimator_at(stage).set_params(verbose=False)
            if not len(train) or (self.classes is not None and not np.ptp(search.y[train])):
                continue
            if self.classes is not None:
                svm.set_params(class_weight=self._class_weights(search, stage, train))
                if self.metric.reads != "model":  # calibration would only cost time
                    svm.set_params(probability=self.metric.reads == "probabilities")
            known, new = (_safe_indexing(self.X, side) for side in (train, held))
            if is_precomputed(svm.kernel):
                known, new = known[:, train], new[:, train]
            yield Fold(svm.fit(known, y[train], self.own_weights[train]), held, new)

    def _class_weights(self, search: Search, stage: Stage, train: np.ndarray) -> dict[Any, float]:
        """Those of the search's own fits, where "balanced" was worked out from all the rows."""
        assert self.classes is not None
        codes, firsts = np.unique(search.y[train], return_index=True)
        factors = search.weights[train[firsts]] / self.own_weights[train[firsts]]
        factors *= float(stage.found.point.class_ratio or 1) ** (0.5 - codes)
        return dict(zip(self.classes[codes].tolist(), factors, strict=True))

    def of_folds(self, search: Search, folds: list[Fold]) -> Verdict:
        """A metric takes all the folds' outputs together, and a function one fold at a time."""
        if not folds:
            return Verdict()
        if self.metric.reads == "model":
            y = search.y if self.classes is None else self.classes[search.y]
            weights = [self.weights[fold.rows] for fold in folds]
            values = [
                self.metric.of_model(model, X, y[rows], own)
                for (model, rows, X), own in zip(folds, weights, strict=True)
            ]
            return Verdict(float(np.average(values, weights=[own.sum() for own in weights])))
        rows = np.concatenate([fold.rows for fold in folds])
        if not np.ptp(search.y[rows]):
            return Verdict()
        output = np.concatenate([self._output(fold.model, fold.X) for fold in folds])
        return self._of_outputs(search, search.y[rows], output, self.weights[rows])

    def _output(self, model: Any, X: Any) -> np.ndarray:
        """Predicted numbers, probabilities, the scores of two classes, or the indices of more."""
        if self.classes is None:
            return model.predict(X)
        if self.metric.reads == "probabilities":
            # A class that the fold's training rows lack has no chance.
            return model.predict_proba(X) @ (model.classes_[:, None] == self.classes)
        if len(self.classes) == 2:
            return model.decision_function(X)
        return np.searchsorted(self.classes, model.predict(X))

    def _of_outputs(
        self,
        search: Search,
        truth: np.ndarray,
        output: np.ndarray,
        weights: np.ndarray,
        threshold: float = 0.0,
    ) -> Verdict:
        metric, called = self.metric, output
        if output.ndim == 2:
            called = output.argmax(axis=1)
        elif search.n_classes == 2:
            called = 1 * (output > threshold)
            truth, output = as_judged(metric, truth, output, called)
        constant = metric.of_a_constant(truth, weights, search.n_classes or 0)
        is_one_class = search.n_classes is not None and not np.ptp(called[weights > 0])
        score = metric.score_if_defined(truth, output, weights)
        return Verdict(score, constant, threshold + 0.0, is_one_class)
