"""Landmark models against explicit features, and ranking against explicit pairs."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm.primal import host_rows
from tests.problems import classes, curve

NEW = classes(seed=1)[0]
QUERIES = np.random.default_rng(0).choice(["a", "b", "c", "d", "e"], 128)


@pytest.mark.parametrize("in_tiles", [False, True])
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_landmarks_give_a_linear_model_of_nystroems_features(name, in_tiles, monkeypatch):
    monkeypatch.setattr(host_rows, "SCRATCH_NUMBERS", 0 if in_tiles else 2**24)
    X, y = classes(3) if name == "SVC" else curve()
    ours = getattr(jaxsvm, f"Nystrom{name}")(gamma=0.4, C=2, n_landmarks=25, tol=1e-12).fit(X, y)
    features = Nystroem(gamma=0.4, n_components=25).fit(ours.landmarks_).transform
    shared = {key: getattr(ours, key) for key in ("C", "loss", "epsilon") if hasattr(ours, key)}
    peer = getattr(sklearn.svm, f"Linear{name}")(tol=1e-12, dual=False, intercept_scaling=10)
    centre = np.sort(y)[len(y) // 2 - 1] if name == "SVR" else 0
    peer.set_params(**shared).fit(features(X), y - centre)
    method = "decision_function" if name == "SVC" else "predict"
    expected = getattr(peer, method)(features(NEW)) + centre
    assert_allclose(getattr(ours, method)(NEW), expected, atol=1e-5)


def test_wide_sparse_rows_in_tiles_equal_their_dense_form(monkeypatch):
    rows, y = sparse.random(128, 2000, 0.02, "csr", random_state=0), classes()[1]
    svm = jaxsvm.NystromSVC(n_landmarks=30, tol=1e-12)
    expected = svm.fit(rows.toarray(), y).decision_function(rows)
    monkeypatch.setattr(host_rows, "SCRATCH_NUMBERS", 0)
    assert_allclose(svm.fit(rows, y).decision_function(rows), expected, atol=1e-5)


def test_landmarks_are_prepared_once_and_follow_the_attributes():
    svm = jaxsvm.NystromSVR(n_landmarks=25).fit(*curve())
    pickled, before, scorer = pickle.dumps(svm), svm.predict(NEW), svm._fitted.host_scorer
    assert svm._fitted.host_scorer is scorer
    assert pickle.dumps(svm) == pickled
    svm.intercept_ = svm.intercept_ + 1
    assert_allclose(svm.predict(NEW), before + 1)
    svm.landmarks_ = svm.landmarks_ + 2
    assert_allclose(svm.predict(NEW + 2), before + 1)
    assert_allclose(svm.fit(*curve()).predict(NEW), before)
    reference = weakref.ref(svm)
    del svm
    gc.collect()
    assert reference() is None


def test_too_many_landmarks_are_refused():
    with pytest.raises(ValueError, match=r"range \[1, 10000\]"):
        jaxsvm.NystromSVC(n_landmarks=10**6).fit(*classes())


def pairs_of(y, queries):
    return np.nonzero((y[:, None] > y) & (queries[:, None] == queries))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("grades", [1, 100], ids=["few grades", "many"])
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_ranking_is_a_linear_svm_on_the_pairs_differences(loss, grades, form):
    X, y = curve()
    upper, lower = pairs_of(y := np.round(grades * y), QUERIES)
    signs, differences = np.resize([1, -1], len(upper)), X[upper] - X[lower]
    peer = sklearn.svm.LinearSVC(C=0.02, loss=loss, fit_intercept=False, tol=1e-8, max_iter=10**6)
    peer.fit(signs[:, None] * differences, signs)
    ours = jaxsvm.RankSVM(0.02, loss=loss, tol=1e-8).fit(form(X + 50), y, groups=QUERIES)
    assert_allclose(ours.coef_, peer.coef_[0], atol=2e-4)


def test_a_kernel_ranks_what_a_plane_cannot():
    (X, y), (new, new_y) = curve(), curve(seed=1)
    plane, curved = (jaxsvm.RankSVM(kernel=k).fit(X, y, QUERIES) for k in ("linear", "rbf"))
    assert curved.score(new, new_y, QUERIES) > 0.88 > 0.75 > plane.score(new, new_y, QUERIES)
    assert not hasattr(plane.set_params(kernel="rbf").fit(X, y, QUERIES), "coef_")


def test_the_score_counts_a_tied_pair_as_half():
    X, y = (np.round(part) for part in curve())
    svm, (upper, lower) = jaxsvm.RankSVM().fit(X, y, QUERIES), pairs_of(y, QUERIES)
    outcomes = np.sign(svm.predict(X)[upper] - svm.predict(X)[lower])
    assert set(outcomes) == {-1, 0, 1}
    assert_allclose(svm.score(X, y, QUERIES), (outcomes.mean() + 1) / 2)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (None, "needs groups"),
        (np.arange(128), "No query has two"),
        ([1, 2], "inconsistent"),
        ([None] * 128, "one query"),
    ],
)
def test_bad_queries(groups, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.RankSVM().fit(*curve(), groups)


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("search", [jaxsvm.SweepCV, GridSearchCV])
def test_a_search_fits_and_scores_within_queries(search, in_pipeline):
    (X, y), folds = curve(), GroupKFold(2)
    y = y + 10 * (QUERIES == "a")  # across queries, this would decide
    svm = jaxsvm.RankSVM()
    estimator = make_pipeline(StandardScaler(with_std=False), svm) if in_pipeline else svm
    found = search(estimator, {"ranksvm__C" if in_pipeline else "C": [1.0]}, cv=folds)
    with sklearn.config_context(enable_metadata_routing=search is GridSearchCV):
        found.fit(X, y, groups=QUERIES)
        assert found.score(X, y, groups=QUERIES) == svm.fit(X, y, QUERIES).score(X, y, QUERIES)
    by_hand = [
        svm.fit(X[train], y[train], QUERIES[train]).score(X[test], y[test], QUERIES[test])
        for train, test in folds.split(X, y, QUERIES)
    ]
    assert_allclose(found.best_score_, np.mean(by_hand))
    assert not sklearn.get_config()["enable_metadata_routing"]


def test_lost_queries_are_an_error():
    X, y = curve()
    with pytest.raises(ValueError, match="needs groups"):
        jaxsvm.RankSVM().fit(X, y, QUERIES).score(X, y)
    with pytest.raises(ValueError, match="needs groups"):
        GridSearchCV(jaxsvm.RankSVM(), {"C": [1.0]}, cv=GroupKFold(2)).fit(X, y, groups=QUERIES)
