"""A GPU's tiles, batches and compiled loops, run on whatever device is at hand."""

import re
from functools import partial

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GridSearchCV

import jaxsvm
from jaxsvm import kernels
from jaxsvm.batch import in_xla
from jaxsvm.runtime import backends, scatter
from jaxsvm.solvers import violators, vmapped
from jaxsvm.solvers.settings import Settings
from tests.devices.settings import WITH_KERNEL, on_the_card, on_the_cpu
from tests.problems import central_differences, classes, kkt_violation, rbf, signs

X, Y = signs()
NEW, NEW_Y = signs(seed=1)
MANY, MANY_Y = signs(n=6144, spread=0.6)


@pytest.fixture(autouse=True)
def gpu_settings(x64):
    with on_the_card(WITH_KERNEL):
        yield


def loss(point, rows=X, y=Y, **options):
    model = jaxsvm.fit_svc(kernels.RBF(point[0]), rows, y, point[1], **options)
    return jax.nn.softplus(-NEW_Y * model.decision_function(NEW)).mean()


def test_a_large_fit_matches_libsvm():
    ours, peer = (library.SVC(tol=1e-6).fit(MANY, MANY_Y) for library in (jaxsvm, sklearn.svm))
    assert_allclose(ours.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)
    assert ours.report_.solver == "smo"
    model = jax.jit(partial(jaxsvm.fit_svc, tol=1e-6))(ours.model_.kernel, MANY, MANY_Y)
    assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)
    assert model.report.solver == "smo"


def test_a_float32_gradient_at_a_large_C():
    point, rows = np.array([8.0, 3000.0]), X.astype(np.float32)
    expected = point * jax.grad(loss)(point, rows.astype(float))
    with jax.enable_x64(False):
        assert_allclose(point * jax.jit(jax.grad(loss))(point, rows), expected, 0.05, 2e-3)


def test_the_last_working_set_has_every_active_variable():
    active = np.isin(np.arange(10_000), [5, 5 + violators.SHORTLIST, 9000])
    chosen = jax.jit(violators.every, static_argnums=1)(active, 4)
    assert chosen.tolist() == [5, 5 + violators.SHORTLIST, 9000, 10_000]


@pytest.mark.parametrize(("megabytes", "matrices"), [(0.3, 2), (200, 4)])
def test_a_batch_keeps_to_cache_size_and_shares_matrices(megabytes, matrices, monkeypatch):
    shapes, solve = [], vmapped._solve
    monkeypatch.setattr(vmapped, "_solve", lambda g, p: shapes.append(p[1].shape) or solve(g, p))

    def sweep(sigma):
        widths = [kernels.RBF(sigma * k) for k in range(1, 5)]
        return jaxsvm.sweep(widths, X, Y, [1, 10], cv=3, cache_size=megabytes).loss

    def fit(sigma):
        return jaxsvm.fit_svc(kernels.RBF(sigma), X, Y, cache_size=megabytes).bias

    jax.eval_shape(sweep, 1.0)
    assert shapes[-1] == (matrices, 3 * 2, len(X))
    jax.eval_shape(jax.vmap(fit), np.ones(4))
    assert shapes[-1] == (matrices, 1, len(X))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_scatter_adds_one_value_at_each_place(is_sorted):
    generator = np.random.default_rng(0)
    places, values = generator.integers(12, size=300), generator.normal(size=(300, 2))
    places = np.sort(places) if is_sorted else places
    expected = np.ones((12, 2))
    np.add.at(expected, places, values)
    found = jax.jit(scatter.add_at, static_argnums=3)(np.ones((10, 2)), places, values, is_sorted)
    assert_allclose(found, expected[:10])
    sums = scatter._sums_of_runs(np.sort(places), values[:, 0])
    assert np.count_nonzero(sums) == 12


def test_a_sparse_fit_matches_libsvm_and_repeats_exactly():
    rows = sparse.random_array((256, 4000), density=0.03, format="csr", random_state=0)
    labels = np.resize(Y, 256)
    first, second = (jaxsvm.SVC(tol=1e-6).fit(rows, labels) for _ in range(2))
    assert (first.dual_coef_ != second.dual_coef_).nnz == 0
    peer = sklearn.svm.SVC(tol=1e-6).fit(rows, labels)
    assert_allclose(first.decision_function(rows), peer.decision_function(rows), atol=1e-4)


def test_landmarks_in_tiles_give_the_cpus_model(monkeypatch):
    svm = jaxsvm.NystromSVC(n_landmarks=20, tol=1e-10)
    with on_the_cpu():
        expected = svm.fit(MANY, MANY_Y).decision_function(NEW)
    monkeypatch.setattr(Settings, "room", lambda *_, **__: 0)
    assert_allclose(svm.fit(MANY, MANY_Y).decision_function(NEW), expected, atol=1e-4)


def test_a_batched_search_scores_as_libsvm_does(monkeypatch):
    monkeypatch.delattr(jaxsvm.SweepCV, "_one_at_a_time")  # which would hide a failure
    grid = {"gamma": [0.03, 1.0], "C": [3000.0, 0.1, 3.0]}
    ours = jaxsvm.SweepCV(jaxsvm.SVC(tol=1e-6), grid, cv=3, scoring="roc_auc", refit=False)
    peer = GridSearchCV(sklearn.svm.SVC(tol=1e-6), grid, cv=3, scoring="roc_auc")
    found, expected = (search.fit(X, Y).cv_results_["mean_test_score"] for search in (ours, peer))
    assert np.diff(np.sort(expected)).min() > 1e-3
    assert_allclose(found, expected, atol=4e-4)


def test_batched_pairs_match_libsvm():
    ours, peer = (library.SVC(tol=1e-6).fit(*classes(4)) for library in (jaxsvm, sklearn.svm))
    assert_allclose(ours.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)
    model = jax.jit(lambda k: jaxsvm.fit_multiclass(k, *classes(4), tol=1e-6))(ours.model_.kernel)
    assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)


def test_a_tuner_solves_its_folds_together(monkeypatch):
    calls, solve = [], in_xla._solve
    monkeypatch.setattr(
        in_xla, "_solve", lambda *a: calls.append((a[1][1].work, a[-1])) or solve(*a)
    )

    def losses(C):
        return jaxsvm.tune(
            kernels.RBF(1.0), X, Y, C, max_steps=1, tol=1e-8, refit=False
        ).history.loss

    found = jax.jit(losses)(1.0)
    assert [together for _, together in set(calls)] == [True] * 2, "the fits, and their adjoints"
    with backends.impose(None):
        assert_allclose(found, losses(1.0), rtol=1e-4)


def test_nested_vmap_solves_each_problem_and_has_its_gradient():
    def fit(sigma, C):
        model = jaxsvm.fit_svc(kernels.RBF(sigma), X, Y, C, tol=1e-8)
        return jax.nn.softplus(-NEW_Y * model.decision_function(NEW)).mean(), model

    widths, prices = np.array([0.7, 4.0]), np.array([1.0, 2.0**15, -1.0])
    over_prices = jax.vmap(jax.grad(fit, has_aux=True), (None, 0))
    slopes, models = jax.jit(jax.vmap(over_prices, (0, None)))(widths, prices)
    assert (models.report.status == "invalid input").tolist() == [[False, False, True]] * 2
    assert (models.report.solver == "newton")[1].tolist() == [False, True, False]
    for i, j in np.ndindex(2, 2):
        K, box = rbf(X, X, 0.5 / widths[i] ** 2), np.sort([0 * Y, prices[j] * Y], axis=0)
        assert kkt_violation(K, Y, np.asarray(models.dual_coef[i, j]), *box) < 1e-8
    with backends.impose(None):
        expected = central_differences(lambda sigma: loss([sigma, 1.0], tol=1e-10), widths[0])
    assert_allclose(slopes[0, 0], expected, rtol=1e-3)


def fit_and_predict(point):
    return jaxsvm.fit_svc(kernels.RBF(point[0]), MANY, MANY_Y, point[1]).predict(NEW)


PROGRAMS = {
    "fit and prediction": fit_and_predict,
    "gradient": jax.grad(lambda point: loss(point, MANY, MANY_Y)),
    "OSQP": lambda point: loss(point, solver="osqp"),
    "sweep": lambda point: jaxsvm.sweep([kernels.RBF(point[0])] * 2, X, Y, point).loss,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_exports_for_cuda_with_no_host_callback(name):
    text = jax.export.export(jax.jit(PROGRAMS[name]), platforms=["cuda"])(np.ones(2)).mlir_module()
    assert "stablehlo.while" in text
    targets = set(re.findall(r"custom_call @([\w.]+)", text))
    assert any(target.startswith("cu") for target in targets), "it was not lowered for CUDA"
    assert not [target for target in targets if "callback" in target or "lapack" in target]
