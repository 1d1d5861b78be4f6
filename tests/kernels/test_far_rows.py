"""Outliers, far groups and offsets, judged by direct differences in extended precision."""

import warnings

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from tests.problems import FEATURES, ROWS, central_differences, classes, curve, kkt_violation, signs

pytestmark = pytest.mark.usefixtures("x64")
WIDTHS = np.array([0.5, 1.0, 2.0])
X, Y = signs()
# Each kernel beside its formula of x − z.
DISTANCES = {
    "rbf": (kernels.RBF(1.0), lambda d: np.exp(-(d**2).sum(-1) / 2)),
    "widths": (kernels.RBF(WIDTHS), lambda d: np.exp(-((d / WIDTHS) ** 2).sum(-1) / 2)),
    "exponential": (kernels.Exponential(1.0), lambda d: np.exp(-np.sqrt((d**2).sum(-1)) / 2)),
    "laplacian": (kernels.Laplacian(WIDTHS), lambda d: np.exp(-np.abs(d) @ WIDTHS)),
}


def direct(name, X, Z):
    return DISTANCES[name][1](X.astype(np.longdouble)[:, None] - Z[None]).astype(float)


def spoiled(rows, seed, dtype=np.float64):
    """With codes for "missing" in a few cells or in most, or with a group moved far away."""
    generator, rows = np.random.default_rng(seed), rows.copy()
    for column in generator.integers(FEATURES, size=generator.integers(1, 3)):
        chosen = generator.random(len(rows)) < generator.choice([0.02, 0.3, 0.7])
        if generator.random() < 0.5:
            codes = [999, -999_999, 999_999_999, 1e12, 1e30, np.finfo(dtype).max]
            rows[chosen, column] = generator.choice(codes)
        else:
            rows[chosen, column] += generator.choice([30, 1e3, 1e5, 1e9])
    return rows.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", DISTANCES)
def test_kernel_values_keep_two_thirds_of_their_digits(name, dtype):
    for seed in range(30):
        rows = spoiled(X, seed, dtype)
        values = np.asarray(DISTANCES[name][0](rows, rows[::-1]))
        error = np.abs(values - direct(name, rows, rows[::-1])).max()
        assert error < 4 * np.finfo(dtype).eps ** (2 / 3), seed


@pytest.mark.parametrize(("name", "width"), [("rbf", 600), ("rbf", 9000), ("exponential", 600)])
def test_sparse_rows(name, width):
    rows = sparse.random_array((150, width), density=2 / width + 0.002, random_state=0).toarray()
    rows[::3, 0] += 1e9
    rows[:2, 1] = 1e200
    kept = rows[:, rows.any(axis=0)]
    values = DISTANCES[name][0](sparse.csr_array(rows), sparse.csr_array(rows[:20]))
    assert_allclose(values, direct(name, kept, kept[:20]), atol=1e-12)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_estimators_match_libsvm_on_the_true_matrix(name):
    rows, y = curve(2 * ROWS) if name.endswith("SVR") else classes(3, 2 * ROWS)
    for seed in range(8):
        (train, new), targets = np.split(spoiled(rows, seed), 2), y[:ROWS]
        with warnings.catch_warnings(action="error"):
            svm = getattr(jaxsvm, name)(gamma=0.5, tol=1e-7).fit(train, targets)
        peer = getattr(sklearn.svm, name)(kernel="precomputed", tol=1e-8)
        peer.fit(direct("rbf", train, train), targets)
        method = "predict" if name.endswith("SVR") else "decision_function"
        expected = getattr(peer, method)(direct("rbf", new, train))
        assert_allclose(getattr(svm, method)(new), expected, atol=1e-4, err_msg=str(seed))


def test_more_rows_than_are_stored():
    rows, y = signs(n=2600)
    rows[::4, 0], rows[1, 1] = 999_999_999, 1e200
    with warnings.catch_warnings(action="error"):
        svm = jaxsvm.SVC(gamma=0.5).fit(rows, y)
        predicted = svm.predict(rows)
    K, beta = np.zeros((len(y), len(y))), np.zeros(len(y))
    K[:, svm.support_] = direct("rbf", rows, svm.support_vectors_)
    beta[svm.support_] = svm.dual_coef_[0]
    assert kkt_violation(K, y, beta, *np.sort([0 * y, y], axis=0)) < 1e-3
    assert_allclose(svm.decision_function(rows), K @ beta + svm.intercept_, atol=1e-9)
    assert_array_equal(predicted, np.sign(K @ beta + svm.intercept_))


def test_float32_gradients_under_jit_and_vmap():
    """Beyond a few widths, the size of a code changes nothing."""

    def loss(widths, rows, tol):
        model = jaxsvm.fit_svc(kernels.RBF(widths), rows[::2], labels[::2], tol=tol)
        return jax.nn.softplus(-labels[1::2] * model.decision_function(rows[1::2])).mean()

    labels, coded = np.random.default_rng(0).permutation(Y), np.arange(ROWS) % 3 == 0
    rows = X + labels[:, None]
    tables = np.array([np.where(coded[:, None] & (WIDTHS < 1), c, rows) for c in (40, 1e6, 3e38)])
    slopes = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (None, 0, None)))
    with jax.enable_x64(False):
        by_width, by_row = map(np.asarray, slopes(WIDTHS, tables, 1e-5))
    expected = central_differences(lambda widths: loss(widths, tables[0], 1e-10), WIDTHS)
    assert_allclose(by_width, [expected] * 3, rtol=1e-3, atol=1e-5)
    assert_allclose(by_row, [jax.grad(loss, 1)(WIDTHS, tables[0], 1e-10)] * 3, atol=1e-4)


def test_a_float32_linear_gradient_ignores_an_offset():
    def loss(C, offset, tol=1e-3):
        model = jaxsvm.fit_svc(kernels.Linear(), X + offset, Y, C, tol=tol)
        return jax.nn.softplus(-Y * model.decision_function(signs(seed=1)[0] + offset)).mean()

    expected = central_differences(lambda C: loss(C, 0, 1e-10), 0.3)
    with jax.enable_x64(False):
        assert_allclose([jax.grad(loss)(0.3, c) for c in (30, 300)], expected, rtol=0.02)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR"])
def test_a_linear_estimator_ignores_the_offset_of_a_timestamp(name):
    (rows, y), offset = (
        curve() if name.endswith("SVR") else classes(3, spread=0.6),
        [1.7e9, 0, -1e5],
    )
    svm, peer = (getattr(m, name)(kernel="linear", tol=1e-7) for m in (jaxsvm, sklearn.svm))
    svm.fit(rows + offset, y), peer.fit(rows, y)
    method = "predict" if name.endswith("SVR") else "decision_function"
    assert svm.report_.converged
    assert_allclose(getattr(svm, method)(rows + offset), getattr(peer, method)(rows), atol=1e-4)
    assert_allclose(svm.coef_ @ offset + svm.intercept_, peer.intercept_, atol=1e-4)


def test_linear_searches_ignore_an_offset():
    (rows, y), grid = classes(3), {"C": [0.1, 1]}
    search = jaxsvm.SweepCV(jaxsvm.SVC(kernel="linear"), grid)
    near, far = (search.fit(rows + c, y).cv_results_["mean_test_score"] for c in (0, 1e9))
    assert_array_equal(near, far)
    near, far = (jaxsvm.sweep([kernels.Linear()], X + c, Y, [0.1, 1], tol=1e-7) for c in (0, 1e9))
    assert_allclose(near.loss, far.loss, rtol=1e-4)
    near, far = (jaxsvm.tune(kernels.Linear(), X + c, Y, max_steps=0, tol=1e-7) for c in (0, 1e9))
    assert_allclose(near.loss, far.loss, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "scale"), [(np.float64, 1e12), (np.float32, 1e5)])
def test_large_targets_are_solved(dtype, scale):
    (rows, y), peer = curve(), sklearn.svm.SVR(C=10, gamma=0.5, tol=1e-8)
    model = jaxsvm.fit_svr(kernels.RBF(1.0), rows.astype(dtype), y * scale, 10 * scale, 0.1 * scale)
    assert model.report.status == "solved"
    assert_allclose(model.predict(rows) / scale, peer.fit(rows, y).predict(rows), atol=2e-3)


def test_one_far_target_does_not_loosen_the_tolerance():
    rows, y = curve()
    near, far = (np.r_[code, y[1:]] for code in (100, 1e12))
    expected = sklearn.svm.SVR(gamma=0.5, tol=1e-8).fit(rows, near).predict(rows)
    assert_allclose(jaxsvm.SVR(gamma=0.5).fit(rows, far).predict(rows), expected, atol=2e-3)
    single = jaxsvm.fit_svr(kernels.RBF(1.0), rows.astype(np.float32), far)
    assert single.report.status == "precision limit"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", [0, 1e-12, 1e-6, 1e-3, 1e9])
def test_wide_exponential_rows_that_are_equal_near_or_far(gap, dtype):
    rows = classes(d=40)[0].astype(dtype)
    rows[::4, 0] += gap * (gap > 1)
    rows[1] = rows[2] + gap
    values = np.asarray(kernels.Exponential(1.0)(rows, rows))
    error = np.abs(values - direct("exponential", rows, rows)).max()
    assert error < 4 * np.finfo(dtype).eps ** (2 / 3)


@pytest.mark.parametrize("code", [0, 1e200])
def test_the_gradient_of_wide_exponential_rows(code):
    rows = classes(d=40)[0]
    rows[1], rows[5:9, 3] = rows[2], code

    def total(sigma):
        return (kernels.Exponential(sigma)(rows, rows) * Y[None]).sum()

    sigma = np.linspace(1, 2, 40)
    assert_allclose(jax.grad(total)(sigma), central_differences(total, sigma), rtol=1e-5, atol=1e-7)
