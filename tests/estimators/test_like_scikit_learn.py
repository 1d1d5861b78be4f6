import pickle

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsvm
from tests.problems import central_differences, classes, curve, rbf

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
NEW = classes(seed=1)[0]


def dense(array):
    return array.toarray() if sparse.issparse(array) else array


def scores(svm, X):
    return svm.decision_function(X) if hasattr(svm, "decision_function") else svm.predict(X)


def data_for(name, k=3):
    X, y = curve() if name.endswith("SVR") else classes(k)
    return X + 1, y


def expected_failures(estimator):
    reason = "Its class weights of 1000 and 0.0001 make any ν over 2e-7 infeasible."
    return {"check_class_weight_classifiers": reason} if type(estimator) is jaxsvm.NuSVC else {}


def run_check(estimator, check):
    if "sample_weight_equivalence" in repr(check):
        # Its classes are too unequal for the default ν, which scikit-learn refuses too.
        feasible = {"nu": 0.3} if type(estimator) is jaxsvm.NuSVC else {}
        estimator = clone(estimator).set_params(tol=1e-10, **feasible)
    check(estimator)


@parametrize_with_checks(
    [getattr(jaxsvm, name)() for name in NAMES], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    run_check(estimator, check)


@pytest.mark.parametrize("name", NAMES)
def test_same_defaults(name):
    ours, theirs = getattr(jaxsvm, name)().get_params(), getattr(sklearn.svm, name)().get_params()
    differing = {key for key in theirs if ours[key] != theirs[key]}
    assert differing <= {"break_ties", "probability"}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize(("name", "k"), [("SVC", 2), ("NuSVC", 2), *((name, 3) for name in NAMES)])
def test_same_scores_and_attributes(name, k, kernel, form):
    X, y = data_for(name, k)
    options = {"kernel": kernel, "tol": 1e-7} | ({"nu": 0.83} if name == "NuSVC" else {})
    if name.endswith("SVC"):
        options |= {"break_ties": False, "decision_function_shape": "ovo"}
    ours, peer = (
        getattr(module, name)(**options).fit(form(X), y) for module in (jaxsvm, sklearn.svm)
    )
    expected = scores(peer, form(NEW))
    assert_allclose(scores(ours, form(NEW)), expected, atol=1e-3 * np.abs(expected).max())
    assert_allclose(ours.predict(form(NEW)), peer.predict(form(NEW)), atol=1e-2)
    names = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "shape_fit_"]
    for attribute in names + [a for a in ("coef_", "offset_", "classes_") if hasattr(peer, a)]:
        found, wanted = getattr(ours, attribute), getattr(peer, attribute)
        assert (np.shape(found), sparse.issparse(found)) == (
            np.shape(wanted),
            sparse.issparse(wanted),
        )
        assert_allclose(
            dense(found), dense(wanted), atol=5e-3 * np.abs(dense(wanted)).max(), err_msg=attribute
        )
    assert hasattr(ours, "coef_") == (kernel == "linear")


def test_a_few_rows_come_out_exact():
    """By hand: the rows (−1, −1) and (1, 1) lie on the margins of w = (½, ½)."""
    X, y = [[-2, -1], [-1, -1], [-1, -2], [1, 1], [1, 2], [2, 1]], [1, 1, 1, 2, 2, 2]
    svm = jaxsvm.SVC(kernel="linear").fit(X, y)
    assert (svm.dual_coef_.tolist(), svm.intercept_.tolist()) == ([[-0.25, 0.25]], [0])
    for name in NAMES:
        X, y = (part[:20] for part in data_for(name))
        ours, exact = (getattr(jaxsvm, name)(tol=tol).fit(X, y) for tol in (1e-3, 1e-13))
        assert_allclose(scores(ours, NEW), scores(exact, NEW), atol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "exponential", "laplacian"])
def test_a_gamma_for_each_feature_scales_the_features(kernel):
    (X, y), gammas = classes(), np.array([2.0, 0.1, 0.0])
    scales = gammas**0.5 if kernel == "rbf" else gammas
    each, one = (jaxsvm.SVC(kernel=kernel, gamma=g, tol=1e-8) for g in (list(gammas), 1.0))
    expected = one.fit(X * scales, y).decision_function(NEW * scales)
    assert_allclose(each.fit(X, y).decision_function(NEW), expected, atol=1e-6)
    for bad in ({"gamma": [1, 2]}, {"gamma": [1, -1, 1]}, {"kernel": "poly"}):
        with pytest.raises(ValueError, match="gamma for each feature needs"):
            clone(each).set_params(**bad).fit(X, y)


def test_a_threshold_moves_the_boundary_also_in_a_search():
    X, y = classes()
    svm = jaxsvm.SVC(threshold=0.7, tol=1e-8)
    expected = sklearn.svm.SVC(tol=1e-8).fit(X, y).decision_function(NEW) - 0.7
    assert_allclose(svm.fit(X, y).decision_function(NEW), expected, atol=1e-5)
    swept = jaxsvm.SweepCV(svm, {"C": [1.0]}, cv=2).fit(X, y)
    assert swept.best_score_ == cross_val_score(svm, X, y, cv=2).mean()
    with pytest.raises(ValueError, match="threshold is for two classes, and y has 3"):
        svm.fit(*classes(3))


def test_every_way_to_give_a_kernel():
    X, y = classes(3)
    expected = sklearn.svm.SVC(gamma=0.5, tol=1e-8).fit(X, y).decision_function(NEW)
    words = {str(k): row for k, row in enumerate(np.r_[X, NEW])}

    def of_words(left, right):
        return rbf([words[w] for w in left], [words[w] for w in right], 0.5)

    for kernel, train, new in [
        (jaxsvm.kernels.RBF(1.0), jax.numpy.asarray(X), NEW),
        (lambda A, B: rbf(A, B, 0.5), X, NEW),
        (of_words, list(words)[: len(X)], list(words)[len(X) :]),
        ("precomputed", rbf(X, X, 0.5), rbf(NEW, X, 0.5)),
    ]:
        svm = jaxsvm.SVC(kernel=kernel, tol=1e-7).fit(train, y)
        assert_allclose(svm.decision_function(new), expected, atol=1e-4)


def test_wide_sparse_text():
    generator = np.random.default_rng(0)
    columns = (generator.zipf(1.3, (256, 20)) * 7919) % 50_000_000
    where = np.repeat(np.arange(256), 20), columns.ravel()
    X = sparse.csr_matrix((generator.random(columns.size), where), (256, 50_000_000))
    y = np.arange(128) % 2
    ours, peer = (m.SVC(gamma=0.1, tol=1e-7).fit(X[:128], y) for m in (jaxsvm, sklearn.svm))
    assert_allclose(ours.decision_function(X[128:]), peer.decision_function(X[128:]), atol=1e-4)


def test_frames_and_text_labels():
    X, y = classes(3)
    frame, labels = (
        pd.DataFrame(X, columns=["a", "b", "c"]),
        pd.Series(np.array(["z", "m", "a"])[y]),
    )
    svm = jaxsvm.SVC().fit(frame, labels)
    assert svm.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_array_equal(
        svm.predict(frame), sklearn.svm.SVC(break_ties=True).fit(X, labels).predict(X)
    )
    with pytest.raises(ValueError, match="same order"):
        svm.predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize("k", [2, 3])
def test_probabilities_are_calibrated(k):
    (X, y), (X_test, y_test) = classes(k), classes(k, n=2048, seed=1)
    peer = CalibratedClassifierCV(sklearn.svm.SVC(), ensemble=False).fit(X, y)
    svm = jaxsvm.SVC(probability=True).fit(X, y)
    p = svm.predict_proba(X_test)
    assert_allclose(p.sum(axis=1), 1)
    assert log_loss(y_test, p) < 1.02 * log_loss(y_test, peer.predict_proba(X_test))
    assert_allclose(svm.calibrated_model_.predict_proba(X_test), p, atol=1e-4)


def test_from_estimator_to_gradient_without_float64():
    X, y = classes()
    svm = pickle.loads(pickle.dumps(jaxsvm.SVC().fit(X, y)))
    gradient = jax.grad(lambda x: svm.model_.decision_function(x[None])[0])(NEW[0])
    assert not jax.config.jax_enable_x64
    assert gradient.dtype == np.float32
    expected = central_differences(lambda x: svm.decision_function(x[None])[0], NEW[0])
    assert_allclose(gradient, expected, atol=1e-4)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_under_joblib(backend):
    X, y = classes(3)
    with joblib.parallel_config(backend):
        found = cross_val_score(jaxsvm.SVC(), X, y, cv=2, n_jobs=2)
    assert_array_equal(found, cross_val_score(jaxsvm.SVC(), X, y, cv=2))


def test_many_wide_sparse_rows_of_three_classes():
    """Too many rows for one stored matrix, so each pair prepares its own."""
    generator, y = np.random.default_rng(0), np.arange(2100) % 3
    noise = sparse.random_array((2100, 3000), density=0.004, format="csr", random_state=generator)
    X = sparse.hstack([sparse.csr_array(np.eye(3)[y] * generator.random((2100, 1))), noise], "csr")
    shared = {"gamma": 0.2, "tol": 1e-6, "decision_function_shape": "ovo", "break_ties": False}
    ours, peer = (m.SVC(**shared).fit(X, y) for m in (jaxsvm, sklearn.svm))
    assert_allclose(ours.decision_function(X[:50]), peer.decision_function(X[:50]), atol=1e-4)


@pytest.mark.parametrize("kind", [jaxsvm.SVC, jaxsvm.LinearSVC, jaxsvm.TunedSVC])
def test_score_is_scikit_learns_accuracy(kind):
    X, codes = classes()
    y, weights = np.array(["no", "yes"])[codes], np.arange(len(X)) % 3
    svm, unseen = kind().fit(X, y), np.where(X[:, 0] > 1, "maybe", y)
    for truth in (y.tolist(), y[:, None], y.astype(object), unseen):
        assert svm.score(X, truth, weights) == accuracy_score(
            truth, svm.predict(X), sample_weight=weights
        )
    for wrong in (codes, X[:, 0], y[:1]):
        with pytest.raises(ValueError, match=r"Mix |inconsistent"):
            svm.score(X, wrong)
