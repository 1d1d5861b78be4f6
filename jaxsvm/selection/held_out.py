"""What a search's best point scores on the rows that its fits did not see."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier

from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.models.calibration import couple, fit_pair_sigmoids
from jaxsvm.selection.folds import merged
from jaxsvm.selection.metrics import Metric, as_judged
from jaxsvm.selection.scorers import threshold_for
from jaxsvm.selection.search import Search, Stage


class Verdict(NamedTuple):
    score: float = math.nan
    constant: float = math.nan  # the score of a model that ignores X
    threshold: float = 0.0  # on the score of the second of two classes
    predicts_one_class: bool = False


def judge(
    search: Search,
    stage: Stage,
    metric: Metric,
    weights: np.ndarray,
    svm: BaseEstimator,
) -> Verdict:
    """`svm` is an unfitted estimator at the stage's best point."""
    validation, threshold = stage.validation, 0.0
    if math.isinf(stage.loss):
        return Verdict()
    if (search.n_classes or 0) > 2:
        rows, output = _refitted_outputs(search, stage, svm, metric.reads == "probabilities")
        truth, weights = search.y[rows], weights[rows]
    else:
        # Padding has no weight, and a row that is held out twice has double.
        rows, output = stage.rows[validation.rows], np.asarray(stage.found.scores)
        truth, weights = (
            search.y[rows],
            weights[rows] * validation.weights / search.loss_weights[rows],
        )
    if not np.ptp(truth[weights > 0]):
        return Verdict()
    called = output
    if search.n_classes == 2 and metric.reads == "probabilities":
        sigmoid = fit_pair_sigmoids(output[:, None], truth, weights)
        output = np.exp(couple(output[:, None], *sigmoid, 2))
    elif search.n_classes == 2:
        scores = -output  # a fit scores the first class
        threshold = threshold_for(metric, scores, truth, weights) if search.is_shifted else 0.0
        called = 1 * (scores > threshold)
        truth, output = as_judged(metric, truth, scores, called)
    if output.ndim == 2:  # where the class of the largest probability is the prediction
        called = output.argmax(axis=1)
    score = metric.score(truth, output, weights)
    constant = metric.of_a_constant(truth, weights, search.n_classes or 0)
    is_one_class = search.n_classes is not None and not np.ptp(called[weights > 0])
    return Verdict(score, constant, threshold + 0.0, is_one_class)


def _refitted_outputs(
    search: Search, stage: Stage, svm: BaseEstimator, wants_chances: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The search scores a row only in its own class's pairs, and a prediction needs them all."""
    svm = clone(svm).set_params(class_weight=None, probability=wants_chances, verbose=False)
    outputs, held_rows = [], []
    for train, held in (
        (stage.rows[side] for side in split) for split in merged(stage.splits, len(stage.rows))
    ):
        if not len(train):
            continue
        known, new = (search.X[side] for side in (train, held))
        if is_precomputed(svm.kernel):
            known, new = known[:, train], new[:, train]
        model = svm if np.ptp(search.y[train]) else DummyClassifier()
        model.fit(known, search.y[train], search.weights[train])
        chances = np.zeros((len(held), search.n_classes or 0))
        if wants_chances:
            chances[:, model.classes_] = model.predict_proba(new)
        outputs.append(chances if wants_chances else model.predict(new))
        held_rows.append(held)
    return np.concatenate(held_rows), np.concatenate(outputs)
