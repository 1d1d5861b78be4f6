"""Tuning by any of scikit-learn's scorers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import fbeta_score, get_scorer, get_scorer_names, make_scorer
from sklearn.model_selection import cross_val_predict

from jaxsvm import TunedSVC, TunedSVR
from jaxsvm.selection.scorers import is_for_regression, metric_for
from tests.problems import classes, curve
from tests.selection.test_auto import FOLDS, rare


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [n for n in get_scorer_names() if not n.endswith("_samples")])
def test_every_name_prefers_the_truth_to_a_shuffle(name):
    truth = np.arange(60) % 3 if name == "top_k_accuracy" else 1 * (np.arange(60) % 3 == 0)
    if is_for_regression(name):
        truth, metric = np.arange(1.0, 61), metric_for(name, None, None)
    else:
        metric = metric_for(name, np.unique(truth), np.bincount(truth))
    output = truth + 0.0 if metric.reads == "scores" else truth
    if metric.reads == "probabilities":
        output = np.eye(truth.max() + 1)[truth] + 0.1
        output /= output.sum(axis=1, keepdims=True)
    if name == "positive_likelihood_ratio":  # which needs a false positive
        output = np.where(np.arange(60) == 1, 1, truth)
    shuffled = np.random.default_rng(0).permutation(output)
    assert metric.score(truth, output, np.ones(60)) > metric.score(truth, shuffled, np.ones(60))


def test_a_scorer_and_its_positive_class_move_the_threshold():
    X, y = rare(128)
    y = np.array(["usual", "fraud"])[y]
    shares = []
    for beta in (0.3, 3):
        scorer = make_scorer(fbeta_score, beta=beta, pos_label="fraud")
        tuned = TunedSVC(scoring=scorer, cv=FOLDS, max_steps=2).fit(X, y)
        predicted = cross_val_predict(clone(tuned.best_estimator_), X, y, cv=FOLDS)
        by_hand = fbeta_score(y, predicted, beta=beta, pos_label="fraud")
        assert_allclose(tuned.best_score_, by_hand, atol=0.03)
        shares.append(np.mean(tuned.predict(X) == "fraud"))
    assert shares[0] < shares[1]


def test_auc_of_many_classes():
    tuned = TunedSVC(scoring="roc_auc", max_steps=1, random_state=0).fit(*classes(3))
    on_new_rows = get_scorer("roc_auc_ovr")(tuned, *classes(3, seed=1))
    assert_allclose(tuned.best_score_, on_new_rows, atol=0.1)


def test_a_regression_scorer_is_that_of_the_held_out_predictions():
    X, y = curve()
    tuned = TunedSVR(scoring="neg_median_absolute_error", cv=FOLDS, max_steps=2).fit(X, y)
    predicted = cross_val_predict(clone(tuned.best_estimator_), X, y, cv=FOLDS)
    assert_allclose(tuned.best_score_, -np.median(abs(predicted - y)), atol=5e-3)


def test_a_model_of_one_class_warns_and_names_scoring():
    with pytest.warns(UserWarning, match="predicts only one class.*scoring="):
        TunedSVC(kernel="linear", max_steps=1).fit(curve()[0], np.arange(128) % 16 == 0)
