"""The choice of a kernel, and of a metric to aim at."""

import warnings

import numpy as np
import onnxruntime
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, get_scorer, pairwise
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)

import jaxsvm
from jaxsvm import SVC, TunedSVC, TunedSVR, kernels
from jaxsvm.selection.metrics import CLASSIFICATION
from jaxsvm.selection.thresholds import threshold_for
from tests.problems import ROWS, classes, curve
from tests.selection.test_search import TEST, X, Y

FOLDS = KFold(5, shuffle=True, random_state=0)


def rare(n, seed=0, spread=1.3):
    """An eighth of the rows are of class 1."""
    rows, y = classes(n=n * 7 // 4, seed=seed, spread=spread)
    kept = (y == 0) | (np.arange(len(y)) % 14 == 1)
    return rows[kept], y[kept]


@pytest.mark.parametrize("name", ["laplacian", "exponential"])
def test_the_rough_kernels_have_names(name):
    rows, y = classes()
    metric = "manhattan" if name == "laplacian" else "euclidean"
    K = np.exp(-0.7 * pairwise.pairwise_distances(rows, metric=metric))
    expected = sklearn.svm.SVC(kernel="precomputed", tol=1e-8).fit(K, y).decision_function(K)
    found = SVC(kernel=name, gamma=0.7, tol=1e-8).fit(rows, y).decision_function(rows)
    assert_allclose(found, expected, atol=1e-5)
    small, large = (SVC(kernel=name).fit(c * rows, y).decision_function(c * rows) for c in (1, 64))
    assert_allclose(small, large, atol=1e-9)


def test_auto_gives_widths_where_they_pay(tmp_path):
    widen = [1, 3.3, 3.3]
    tuned = TunedSVC("auto").fit(X * widen, Y)
    (chosen,) = [candidate for candidate in tuned.candidates_ if candidate["chosen"]]
    assert (chosen["kernel"], chosen["per_feature"]) == ("laplacian + exponential", True)
    assert chosen["loss"] == tuned.best_loss_ == min(c["loss"] for c in tuned.candidates_)
    assert tuned.feature_importances_[0] > 0.8
    assert tuned.score(TEST[0] * widen, TEST[1]) > 0.9
    scores = tuned.decision_function(X)
    assert_allclose(SVC(**tuned.best_params_).fit(X * widen, Y).decision_function(X), scores)
    jaxsvm.save(tuned, tmp_path / "model")
    loaded = jaxsvm.load(tmp_path / "model")
    assert loaded.candidates_ == tuned.candidates_
    assert_array_equal(loaded.decision_function(X), scores)
    jaxsvm.io.write_onnx(tuned, tmp_path / "onnx")
    (served,) = onnxruntime.InferenceSession(tmp_path / "onnx").run(["scores"], {"X": X})
    assert_allclose(served, scores, atol=1e-8)


def test_auto_fits_a_plane_in_any_units():
    rows, noise = curve()[0], np.random.default_rng(1).normal(size=ROWS)
    new, plane, units = 0.8 * rows[::-1], [1, -2, 0.5], [1e-4, 1, 1e5]
    tuned = TunedSVR("auto").fit(rows * units + 7, 1e6 * (rows @ plane + 0.3 * noise))
    assert np.std(tuned.predict(new * units + 7) / 1e6 - new @ plane) < 0.2
    assert not hasattr(tuned, "coef_")


def test_auto_does_not_fit_its_widths_to_noise():
    random = np.random.default_rng(7)
    rows, y = random.normal(size=(2400, 20)), random.normal(size=2400)
    tuned = TunedSVR("auto", random_state=7)
    with warnings.catch_warnings(action="ignore"):  # it may say that a constant is as good
        tuned.fit(rows[:400], y[:400])
    assert tuned.score(rows[400:], y[400:]) > -0.03
    assert tuned.best_score_ < 0.02


def test_auto_follows_a_trend_across_folds_in_time():
    rows, noise = curve()[0], np.random.default_rng(1).normal(size=ROWS)
    rows[:, 0] = np.linspace(-2, 2, ROWS)
    tuned = TunedSVR("auto", cv=TimeSeriesSplit(3)).fit(rows, rows @ [3, -2, 0.5] + 0.3 * noise)
    assert tuned.best_params_["kernel"] == "linear"
    assert not any(candidate["per_feature"] for candidate in tuned.candidates_)
    assert_allclose(tuned.coef_[0], [3, -2, 0.5], atol=0.1)
    assert_array_equal(tuned.support_vectors_, rows[tuned.support_])


def test_auto_also_tries_plain_kernels_on_few_rows_of_many_columns():
    y = np.arange(600) % 2
    rows = np.random.default_rng(0).normal(size=(600, 200)) + 0.3 * y[:, None]
    tuned = TunedSVC("auto", cv=3, max_steps=2, random_state=0).fit(rows[:60], y[:60])
    assert {"linear", "rbf"} < {candidate["kernel"] for candidate in tuned.candidates_}
    assert tuned.score(rows[60:], y[60:]) > 0.85


def test_auto_takes_many_classes_and_wide_sparse_rows():
    assert TunedSVC("auto", max_steps=1).fit(*classes(3)).best_score_ > 0.6
    rows = sparse.hstack([sparse.csr_array(classes()[0]), sparse.eye_array(ROWS, 3000)]).tocsr()
    tuned = TunedSVC("auto", max_steps=1).fit(rows, classes()[1])
    assert tuned.best_score_ > 0.75
    assert not any(candidate["per_feature"] for candidate in tuned.candidates_)


@pytest.mark.usefixtures("no_allowance")
def test_auto_ignores_the_names_of_classes_and_the_form_of_rows():
    rows, y = classes(3)
    tuner = TunedSVC("auto", cv=3, tol=1e-8, random_state=0)
    expected = clone(tuner).fit(rows, y).decision_function(rows)
    found = tuner.fit(sparse.csr_array(rows), 2 - y).decision_function(rows)
    assert_allclose(found[:, ::-1], expected, atol=1e-4)


def test_a_kernel_object_stays_one():
    tuned = TunedSVC(kernels.Laplacian(1.0), max_steps=1).fit(X, Y)
    assert isinstance(tuned.best_params_["kernel"], kernels.Laplacian)
    assert isinstance(tuned.best_estimator_.kernel, kernels.Laplacian)


@pytest.mark.parametrize(
    "scoring", ["accuracy", "balanced_accuracy", "roc_auc", "average_precision", "f1", "f1_macro"]
)
@pytest.mark.usefixtures("no_allowance")
def test_best_score_is_the_metric_of_libsvms_held_out_scores(scoring):
    # The folds' first rows are of both classes.
    rows, y = (np.roll(part, -1, axis=0) for part in rare(ROWS, spread=0.9))
    tuned = TunedSVC(scoring=scoring, cv=FOLDS, tol=1e-7).fit(rows, y)
    params = {name: value for name, value in tuned.best_params_.items() if name != "threshold"}
    peer = sklearn.svm.SVC(**params | {"tol": 1e-8})
    scores = cross_val_predict(peer, rows, y, cv=FOLDS, method="decision_function")
    scorer, is_ranking = get_scorer(scoring), scoring in ("roc_auc", "average_precision")
    output = scores if is_ranking else 1 * (scores > tuned.threshold_)
    assert_allclose(tuned.best_score_, scorer._score_func(y, output, **scorer._kwargs), atol=2e-3)
    expected = peer.fit(rows, y).decision_function(rows) - tuned.threshold_
    assert_allclose(tuned.decision_function(rows), expected, atol=1e-3)
    assert_array_equal(tuned.predict(rows), tuned.decision_function(rows) > 0)


@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_absolute_error"])
@pytest.mark.usefixtures("no_allowance")
def test_best_score_of_a_regression(scoring):
    rows, y = curve()
    tuned = TunedSVR(scoring=scoring, cv=FOLDS, tol=1e-7, max_steps=2).fit(rows, y)
    peer = sklearn.svm.SVR(**tuned.best_params_ | {"tol": 1e-8})
    found = cross_val_predict(peer, rows, y, cv=FOLDS)
    scorer = get_scorer(scoring or "r2")
    assert_allclose(tuned.best_score_, scorer._sign * scorer._score_func(y, found), rtol=1e-4)


@pytest.mark.usefixtures("no_allowance")
def test_best_score_of_three_classes():
    rows, y = classes(3)
    tuned = TunedSVC(scoring="f1_macro", cv=FOLDS, max_steps=2).fit(rows, y)
    weights = dict(enumerate(ROWS / (3 * np.bincount(y))))
    peer = sklearn.svm.SVC(class_weight=weights, break_ties=True)
    peer.set_params(C=tuned.best_params_["C"], gamma=tuned.best_params_["gamma"])
    expected = f1_score(y, cross_val_predict(peer, rows, y, cv=FOLDS), average="macro")
    assert_allclose(tuned.best_score_, expected)
    assert tuned.threshold_ is None


@pytest.mark.usefixtures("no_allowance")
def test_leave_one_out_of_three_classes_is_scored_in_ten_parts():
    rows, y = classes(3, n=40)
    tuned = TunedSVC(cv=LeaveOneOut(), max_steps=0).fit(rows, y)
    C, gamma = (tuned.best_params_[name] for name in ("C", "gamma"))
    peer = sklearn.svm.SVC(C=C, gamma=gamma, break_ties=True)
    tenths = PredefinedSplit(np.arange(40) % 10)
    assert_allclose(tuned.best_score_, np.mean(cross_val_predict(peer, rows, y, cv=tenths) == y))


@pytest.mark.parametrize("k", [2, 3])
def test_log_loss_brings_probabilities(k):
    (rows, y), new = classes(k, spread=1.5), classes(k, seed=1)[0]
    tuned = TunedSVC("linear", scoring="neg_log_loss", cv=FOLDS, max_steps=2).fit(rows, y)
    # Logistic regression is the true model of these clouds.
    ideal = cross_val_score(LogisticRegression(), rows, y, cv=FOLDS, scoring="neg_log_loss")
    assert_allclose(tuned.best_score_, ideal.mean(), atol=0.04)
    assert_array_equal(tuned.predict(new), tuned.predict_proba(new).argmax(axis=1))


def test_a_rare_class_warns_and_the_remedy_works():
    (rows, y), (new, truth) = rare(ROWS, seed=2, spread=2.4), rare(2000, seed=1, spread=2.4)
    with pytest.warns(UserWarning, match="no better than a constant.*scoring="):
        plain = TunedSVC().fit(rows, y)
    tuned = TunedSVC(scoring="f1").fit(rows, y)
    assert f1_score(truth, tuned.predict(new)) > f1_score(truth, plain.predict(new)) + 0.1
    assert len({record["class_ratio"] for record in tuned.history_}) > 1


def test_a_threshold_leaves_the_probabilities_and_ignores_the_names():
    rows, y = rare(ROWS)
    tuner = TunedSVC(scoring="f1", tol=1e-8)
    plain, calibrated = (clone(tuner).set_params(probability=p).fit(rows, y) for p in (False, True))
    assert_array_equal(calibrated.predict(rows), plain.predict(rows))
    unmoved = clone(calibrated.best_estimator_).set_params(threshold=None).fit(rows, y)
    assert_allclose(calibrated.predict_proba(rows), unmoved.predict_proba(rows), atol=1e-9)
    names = np.array(["good", "bad"])
    assert_array_equal(tuner.fit(rows, names[y]).predict(rows), names[plain.predict(rows)])


def test_tuning_never_changes_the_warning_filters():
    """They are the whole process's, and a change on one thread can outlast it."""
    seen = []

    def accuracy(*arguments, **keywords):
        seen.append(list(warnings.filters))
        return accuracy_score(*arguments, **keywords)

    class Spy(TunedSVC):
        def _metric(self, *arguments):
            return super()._metric(*arguments)._replace(function=accuracy)

    TunedSVC(max_steps=0).fit(X, Y)  # its imports may add filters
    Spy(max_steps=0).fit(X, Y)
    assert seen == [warnings.filters] * len(seen) != []


def test_the_best_threshold_of_two_normal_classes():
    """With means 0 and 2 and odds of 1 to 4, accuracy is best at 1 + ln(4) / 2."""
    is_positive = np.arange(20_000) % 5 == 0
    scores = np.random.default_rng(0).normal(size=20_000) + 2 * is_positive
    found = [
        threshold_for(CLASSIFICATION[name], scores, 1 * is_positive, np.ones(20_000))
        for name in ("accuracy", "balanced_accuracy")
    ]
    assert_allclose(found, [1 + np.log(4) / 2, 1], atol=0.08)


@pytest.mark.parametrize(
    ("tuner", "message"),
    [
        (TunedSVC(scoring="f1"), "needs two classes"),
        (TunedSVC(scoring="r2"), "is not for classes"),
        (TunedSVC(scoring="f1_macro", loss="brier"), "only one of"),
        (TunedSVC("linear", per_feature=True), "per_feature=True needs"),
    ],
)
def test_what_cannot_be_aimed_at(tuner, message):
    with pytest.raises(ValueError, match=message):
        tuner.fit(*classes(3))
