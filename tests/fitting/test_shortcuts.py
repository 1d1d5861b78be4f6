"""Merged copies, skipped zeros and float32 scores save time, and must change no answer."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from jaxsvm.fitting.copies import Merged
from jaxsvm.fitting.training import Training
from jaxsvm.gram.zeros import without_zeros
from jaxsvm.rows.matrix import csr_of
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends
from tests.problems import classes, curve, kkt_violation, rbf, signs

NEW = signs(seed=1)[0]
# Enough rows for the shortcuts, of which 128 differ.
COPIES = np.random.default_rng(0).permutation(np.arange(1536) % 128)
WEIGHTS = np.random.default_rng(1).uniform(0.02, 0.2, len(COPIES))


@pytest.fixture(autouse=True)
def cpu_settings():
    with backends.impose(backends.CPU):
        yield


@pytest.mark.parametrize(
    ("name", "problem"),
    [("SVC", classes(3)), ("NuSVC", classes()), ("SVR", curve()), ("OneClassSVM", classes())],
)
def test_merged_copies_match_libsvm(name, problem):
    X, y = (part[COPIES] for part in problem)
    assert len(Merged.of(Training.of(kernels.RBF(1.0), X, y, WEIGHTS), False).training.y) == 128
    ours, peer = (
        getattr(library, name)(gamma=0.5, tol=1e-8).fit(X, y, WEIGHTS)
        for library in (jaxsvm, sklearn.svm)
    )
    method = "predict" if name == "SVR" else "decision_function"
    assert_allclose(getattr(ours, method)(NEW), getattr(peer, method)(NEW), atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copies_share_their_coefficient_within_their_own_bounds(form):
    X, y = (part[COPIES] for part in signs())
    y[:40] *= -1  # equal rows of another class are not copies
    svm = jaxsvm.SVC(C=3.0, gamma=0.5, tol=1e-7, warm_start=True).fit(form(X), y, WEIGHTS)
    beta = np.zeros(len(y))
    beta[svm.support_] = sparse.csr_array(svm.dual_coef_).toarray()[0]
    box = np.sort([0 * y, 3.0 * WEIGHTS * y], axis=0)
    assert kkt_violation(rbf(X, X, 0.5), y, beta, *box) < 1e-7
    assert svm.fit(form(X), y, WEIGHTS).n_iter_ == 0, "a warm start should be merged too"


def test_a_hard_margin_needs_one_of_each_copy():
    X, y = signs(spread=0.2)
    copied, plain = (jaxsvm.SVC(C=np.inf, gamma=0.5, tol=1e-8) for _ in range(2))
    copied.fit(X[COPIES], y[COPIES])
    assert sorted(COPIES[copied.support_]) == sorted(plain.fit(X, y).support_)
    assert_allclose(copied.decision_function(NEW), plain.decision_function(NEW), atol=1e-6)


def test_rows_that_differ_in_their_last_digit_are_not_merged():
    X = np.column_stack([np.full(1536, 1e9), 1 + np.arange(1536) * 2.0**-52])
    assert Merged.of(Training.of(kernels.RBF(1.0), X, np.zeros(1536), np.ones(1536)), False) is None


def indicators(n_rows, seed):
    """Rows of a few ones, with an empty row and a long one."""
    X = (np.random.default_rng(seed).random((n_rows, 200)) < 0.04).astype(float)
    X[0], X[1, ::2] = 0, 1
    return X, X[:, :100].sum(axis=1) > X[:, 100:].sum(axis=1) + np.arange(n_rows) % 3 - 1


@pytest.mark.parametrize("order", ["C", "F"])
def test_dense_rows_become_the_same_csr_as_scipy_makes(order):
    X = np.asarray(indicators(64, 0)[0] * np.arange(-100, 100), order=order)
    X[-1] = 0
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(csr_of(X), part), getattr(sparse.csr_array(X), part))


def test_skipping_zeros_matches_libsvm():
    (X, y), (new, _) = indicators(1536, 0), indicators(512, 1)
    X[:, 7] = 0  # a column that only the new rows use
    ours, peer = (library.SVC(C=0.3, tol=1e-7).fit(X, y) for library in (jaxsvm, sklearn.svm))
    assert isinstance(without_zeros(kernels.RBF(1.0), X), SparseRows)
    assert_allclose(ours.decision_function(new), peer.decision_function(new), atol=1e-5)
    assert_array_equal(ours.predict(new), peer.predict(new))


def test_zeros_are_kept_where_rows_need_centring():
    X = indicators(1536, 0)[0]
    X[:, 0] += 1e6
    assert without_zeros(kernels.RBF(1.0), X) is X


@pytest.mark.parametrize(("offset", "C", "gamma"), [(0, 1, 0.5), (1e7, 1e4, 0.01), (0, 100, 30)])
def test_predict_is_the_sign_of_the_exact_score_however_near_the_boundary(
    offset, C, gamma, monkeypatch
):
    monkeypatch.setattr("jaxsvm.models.fitted.MANY_VALUES", 1)
    X, y = signs()
    svm = jaxsvm.SVC(C=C, gamma=gamma).fit(X + offset, y)
    low, high = (X[svm.predict(X + offset) == side][:32] + offset for side in (-1, 1))
    nearing = []
    for _ in range(32):  # bisection, so that some rows lie at every distance
        nearing.append((low + high) / 2)
        above = svm.decision_function(nearing[-1])[:, None] > 0
        low, high = np.where(above, low, nearing[-1]), np.where(above, nearing[-1], high)
    rows = np.tile(np.vstack(nearing), (4, 1))
    exact = svm.decision_function(rows)
    assert_array_equal(svm.predict(rows), np.where(exact > 0, 1, -1))

    rough = -svm._fitted._float32_scorer.sure_scores(rows)
    sure = rough != 0
    assert 0.01 < sure.mean() < 0.9
    assert_allclose(rough[sure], exact[sure], rtol=0.2)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kernel", [kernels.RBF(3.0), kernels.Linear()])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_by_the_support_alone_are_those_by_all_rows(kernel, n_classes, monkeypatch):
    y = np.arange(128) % n_classes
    X = np.random.default_rng(0).normal(size=(128, 3)) + 3 * y[:, None] + 1e4
    model = jaxsvm.fit_multiclass(kernel, X, y, 10.0)
    model = model.as_binary() if n_classes == 2 else model
    assert model.support.mean() < 0.5
    by_support = model.decision_function(X)
    monkeypatch.setattr("jaxsvm.models.model.FEWEST_SPARED", np.inf)
    assert_allclose(by_support, model.decision_function(X), atol=1e-7)
