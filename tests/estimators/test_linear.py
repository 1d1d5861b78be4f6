"""The primal solver's estimators, against LIBLINEAR's objectives."""

import warnings

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsvm
from tests.problems import classes, curve

WEIGHTS = np.random.default_rng(0).integers(4, size=128).astype(float)


def liblinear(name, X, y, **arguments):
    peer = getattr(sklearn.svm, name)(**arguments | {"tol": 1e-8, "max_iter": 10**5})
    with warnings.catch_warnings(action="ignore"):
        return peer.set_params(random_state=0).fit(X, y, WEIGHTS)


def objective(svm, X, y):
    w = np.append(svm.coef_, svm.intercept_ / svm.intercept_scaling)
    penalty = np.abs(w).sum() if getattr(svm, "penalty", "") == "l1" else w @ w / 2
    if not hasattr(svm, "classes_"):
        slacks = np.abs(y - svm.predict(X))[:, None] - svm.epsilon
    else:
        scores = svm.decision_function(X).reshape(len(y), -1)
        is_own = (y[:, None] == svm.classes_)[:, -scores.shape[1] :]
        slacks = 1 - np.where(is_own, scores, -scores)
        if svm.multi_class == "crammer_singer":
            return penalty + svm.C * WEIGHTS @ ((scores + ~is_own).max(axis=1) - scores[is_own])
    power = 1 + svm.loss.startswith("squared")
    return penalty + svm.C * WEIGHTS @ (np.maximum(slacks, 0) ** power).sum(axis=1)


def rows_as(form, X):
    """The wide form adds so many sparse columns that the preconditioner is a diagonal."""
    if form == "wide":
        return sparse.hstack([X, sparse.random(128, 1500, 0.01, random_state=0)], "csr")
    return sparse.csr_matrix(X) if form == "sparse" else X


@pytest.mark.parametrize("form", ["dense", "sparse", "wide"])
@pytest.mark.parametrize("C", [0.03, 3.0])
@pytest.mark.parametrize(
    ("name", "k", "arguments"),
    [
        ("LinearSVC", 2, {}),
        ("LinearSVC", 2, {"loss": "hinge", "intercept_scaling": 5}),
        ("LinearSVC", 2, {"penalty": "l1"}),
        ("LinearSVC", 3, {"fit_intercept": False}),
        ("LinearSVC", 3, {"multi_class": "crammer_singer"}),
        ("LinearSVR", 0, {}),
        ("LinearSVR", 0, {"epsilon": 0.3}),
        ("LinearSVR", 0, {"epsilon": 0.3, "loss": "squared_epsilon_insensitive"}),
    ],
)
def test_it_reaches_liblinears_objective(name, k, arguments, C, form):
    X, y = classes(k) if k else curve()
    X = rows_as(form, X + 1)
    peer = liblinear(name, X, y, C=C, **arguments)
    least = objective(peer, X, y)
    for tol in (1e-4, 1e-8):
        ours = getattr(jaxsvm, name)(C=C, tol=tol, **arguments).fit(X, y, WEIGHTS)
        assert objective(ours, X, y) <= least * (1 + tol)
    assert_allclose(objective(ours, X, y), least, rtol=1e-3)
    assert (ours.coef_.shape, np.shape(ours.intercept_)) == (
        peer.coef_.shape,
        np.shape(peer.intercept_),
    )
    assert (
        np.count_nonzero(ours.coef_) == np.count_nonzero(peer.coef_) or "penalty" not in arguments
    )


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
@pytest.mark.parametrize("k", [2, 3])
def test_class_weights_are_liblinears(k, multi_class):
    X, y = classes(k)
    arguments = {"class_weight": {0: 4.0, 1: 0.5}, "multi_class": multi_class}
    ours = jaxsvm.LinearSVC(tol=1e-10, **arguments).fit(X, y, WEIGHTS)
    peer = liblinear("LinearSVC", X, y, **arguments)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=2e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_unscaled_features_and_many_rows(loss):
    X, y = classes(n=6000)
    svm = jaxsvm.LinearSVC(loss=loss).fit(X * [1e5, 1, 1e-2] + [3e5, 0, 0], y)
    assert svm.report_.converged
    assert svm.n_iter_ < 60
    assert svm.score(X * [1e5, 1, 1e-2] + [3e5, 0, 0], y) > 0.8


def test_a_fit_that_is_cut_short_says_so():
    for budget, status in (
        ({"max_iter": 1}, "iteration limit"),
        ({"max_time": 1e-9}, "time limit"),
    ):
        with pytest.warns(ConvergenceWarning, match=status):
            svm = jaxsvm.LinearSVC(loss="hinge", C=100, **budget).fit(*classes())
        assert not svm.report_.converged


def test_bad_input_loses_nothing():
    X, y = classes()
    coef = (svm := jaxsvm.LinearSVC().fit(X, y)).coef_
    with pytest.raises(ValueError, match="overflows"):
        svm.fit(1e200 * X, y)
    with pytest.raises(ValueError, match="penalty='l1' is not supported"):
        svm.set_params(penalty="l1", loss="hinge").fit(X, y)
    assert_array_equal(svm.coef_, coef)


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_same_defaults(name):
    theirs = getattr(sklearn.svm, name)().get_params()
    assert theirs.items() <= getattr(jaxsvm, name)().get_params().items()


class OneQuery(jaxsvm.RankSVM):
    """scikit-learn's checks give no queries."""

    def fit(self, X, y):
        return super().fit(X, y, np.zeros(np.asarray(y).shape[:1]))

    def score(self, X, y):
        return super().score(X, y, np.zeros(len(y)))


@parametrize_with_checks(
    [
        jaxsvm.LinearSVC(),
        jaxsvm.LinearSVR(),
        jaxsvm.NystromSVC(),
        jaxsvm.NystromSVR(),
        OneQuery(),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
