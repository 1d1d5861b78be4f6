"""Tuning by any of scikit-learn's scorers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import (
    average_precision_score,
    fbeta_score,
    get_scorer,
    get_scorer_names,
    log_loss,
    make_scorer,
    mean_squared_log_error,
    roc_auc_score,
)
from sklearn.model_selection import cross_val_predict, cross_val_score

from jaxsvm import SVC, TunedSVC, TunedSVR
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


@pytest.mark.usefixtures("no_allowance")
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


@pytest.mark.usefixtures("no_allowance")
def test_a_regression_scorer_is_that_of_the_held_out_predictions():
    X, y = curve()
    tuned = TunedSVR(scoring="neg_median_absolute_error", cv=FOLDS, max_steps=2).fit(X, y)
    predicted = cross_val_predict(clone(tuned.best_estimator_), X, y, cv=FOLDS)
    assert_allclose(tuned.best_score_, -np.median(abs(predicted - y)), atol=5e-3)


def test_a_model_of_one_class_warns_and_names_scoring():
    with pytest.warns(UserWarning, match="predicts only one class.*scoring="):
        TunedSVC(kernel="linear", max_steps=1).fit(curve()[0], np.arange(128) % 16 == 0)


def area(model, X, y):
    return roc_auc_score(y, model.decision_function(X))


def f2(model, X, y):
    return fbeta_score(y, model.predict(X), beta=2, pos_label="fraud")


def likelihood(model, X, y):
    return -log_loss(y, model.predict_proba(X))


def takings(model, X, y):
    """It reads a column by its name, and an attribute of the model."""
    return np.average(model.predict(X) == y, weights=X["a"] ** 2) - 1e-3 * len(model.support_)


@pytest.mark.usefixtures("no_allowance")
@pytest.mark.parametrize("function", [area, f2, likelihood, takings])
def test_a_function_gets_real_models_and_rows(function):
    X, y = np.roll(rare(128, spread=0.9)[0], -1, axis=0), np.roll(rare(128, spread=0.9)[1], -1)
    X, y = pd.DataFrame(X, columns=list("abc")), np.array(["usual", "fraud"])[y]
    tuner = TunedSVC(scoring=function, cv=FOLDS, max_steps=0, probability=function is likelihood)
    tuned = tuner.fit(X, y)
    by_hand = cross_val_score(clone(tuned.best_estimator_), X, y, cv=FOLDS, scoring=function)
    sizes = [len(held) for _, held in FOLDS.split(X, y)]
    assert_allclose(tuned.best_score_, np.average(by_hand, weights=sizes), atol=1e-3)


@pytest.mark.usefixtures("no_allowance")
def test_probabilities_leave_a_functions_threshold_alone():
    X, y = rare(128)
    plain, calibrated = (
        TunedSVC(scoring=f2, cv=2, max_steps=0, probability=probability).fit(
            X, np.array(["usual", "fraud"])[y]
        )
        for probability in (False, True)
    )
    assert_allclose(calibrated.threshold_, plain.threshold_)
    assert_allclose(calibrated.best_score_, plain.best_score_)


@pytest.mark.parametrize("method", ["decision_function", "predict_proba"])
@pytest.mark.parametrize("pos_label", ["fraud", "usual"])
def test_a_scorer_of_outputs_is_scikit_learns_scorer_of_the_model(method, pos_label):
    X, y = rare(128)
    labels = np.array(["fraud", "usual"])
    svm = SVC(probability=True).fit(X, labels[y])
    options = {"response_method": method, "pos_label": pos_label, "average": "macro"}
    scorer = make_scorer(average_precision_score, **options)
    found = metric_for(scorer, labels, np.bincount(y)).score(y, getattr(svm, method)(X), None)
    assert found == scorer(svm, X, labels[y])


def test_a_scorer_that_asks_for_what_the_model_lacks_is_refused():
    with pytest.raises(ValueError, match="calls predict_proba"):
        TunedSVR(scoring=make_scorer(log_loss, response_method="predict_proba")).fit(*curve())


def test_a_function_of_probabilities_needs_them():
    with pytest.raises(ValueError, match="give probability=True"):
        TunedSVC(scoring=likelihood, max_steps=0).fit(*classes())


@pytest.mark.parametrize(
    "scoring",
    ["neg_mean_poisson_deviance", lambda model, X, y: -mean_squared_log_error(y, model.predict(X))],
)
def test_a_point_that_the_metric_refuses_is_passed_over(scoring):
    X = curve()[0]
    y = np.exp(1.5 * X[:, 0]).round()
    tuned = TunedSVR(scoring=scoring, cv=FOLDS, max_steps=2).fit(X, y)
    by_hand = cross_val_score(tuned.best_estimator_, X, y, cv=FOLDS, scoring=scoring)
    assert np.isfinite([tuned.best_score_, *by_hand]).all()


def test_a_metric_that_refuses_every_point_warns():
    X, y = curve()
    with pytest.warns(UserWarning, match="undefined.*every point.*strictly positive"):
        tuned = TunedSVR(scoring="neg_mean_gamma_deviance", max_steps=1).fit(X, np.exp(3 * y))
    assert np.isnan(tuned.best_score_)
