"""The host's short ways against the general ones, and against scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import jaxsvm
from jaxsvm import kernels
from jaxsvm.fitting import exact
from jaxsvm.gram.operator import kernel_values
from jaxsvm.primal import linear
from jaxsvm.solvers import driver, first_round
from tests.problems import classes, curve, signs

rng = np.random.default_rng
ESTIMATORS = [
    ("SVC", 2, {"C": 3.0, "probability": True}),
    ("SVC", 4, {"kernel": "poly", "coef0": 1.0, "probability": True}),
    ("SVC", 7, {"kernel": "linear", "class_weight": "balanced"}),
    ("NuSVC", 3, {"nu": 0.2, "kernel": "laplacian", "probability": True}),
    ("SVR", 0, {"kernel": "linear", "quantile": 0.7}),
    ("NuSVR", 0, {"kernel": "exponential"}),
    ("OneClassSVM", 0, {"nu": 0.2}),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "n_classes", "arguments"), ESTIMATORS)
def test_a_stored_fit_equals_the_general_one(name, n_classes, arguments, seed, monkeypatch):
    n_rows = int(rng(seed).integers(70, 200))
    X, y = classes(n_classes, n=n_rows, seed=seed) if n_classes else curve(n=n_rows, seed=seed)
    X, weights = (
        X + 100.0 * (seed == 1 and "poly" not in arguments.values()),
        rng(seed).integers(0, 4, n_rows),
    )

    def outputs():
        svm = getattr(jaxsvm, name)(tol=1e-9, **arguments).fit(X, y, weights)
        methods = ("decision_function", "predict_proba") if name[-1] != "R" else ("predict",)
        return [getattr(svm, method)(X) for method in methods if hasattr(svm, method)]

    short = outputs()
    monkeypatch.setattr(exact, "suits_stored", lambda *_: False)
    monkeypatch.setattr(first_round, "suits", lambda _: False)
    for found, expected in zip(short, outputs(), strict=True):
        assert_allclose(found, expected, atol=1e-5)


BUILT_IN = [
    kernels.Linear(),
    kernels.Polynomial(5, 0.1, 0.5),
    kernels.Sigmoid(0.1, 0.2),
    kernels.RBF(2.0),
    kernels.RBF(np.linspace(1, 3, 600)),
    kernels.Matern(2.0, 2.5),
    kernels.RationalQuadratic(2.0, 0.5),
    2.0 * kernels.Laplacian(0.1) + kernels.Exponential(2.0) * kernels.RBF(3.0),
]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kernel", BUILT_IN, ids=lambda kernel: type(kernel).__name__)
def test_numpy_s_kernel_values_are_jax_s(kernel):
    # A few columns are frequent, as in text.
    share = np.where(np.arange(600) < 8, 0.6, 0.01)
    X, Z = (rng(n).normal(size=(n, 600)) * (rng(n + 1).random((n, 600)) < share) for n in (70, 500))
    expected = np.asarray(kernel(X, Z))
    for form in (np.asarray, sparse.csr_array):
        assert_allclose(kernel_values(kernel, form(X), form(Z)), expected, atol=1e-12)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("n_classes", [2, 4, 15])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
def test_prepared_support_vectors_score_as_the_pytree_does(kernel, n_classes):
    X, y = classes(n_classes, n=1500, spread=2.0)
    svm = jaxsvm.SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    assert len(svm.support_) > 1024 or n_classes == 2, "so that there are several tiles"
    scores = svm.decision_function(X)
    shape = () if n_classes == 2 else ("ovo",)
    assert_allclose(scores, svm.model_.decision_function(X, *shape), atol=1e-9)
    assert_allclose(svm.decision_function(X[5:6]), scores[5:6], atol=1e-11)


def wide_problem(form):
    X, y = rng(0).normal(size=(60, 1500)), np.arange(60) % 2
    return (sparse.csr_array(X * (rng(1).random(X.shape) < 0.02)) if form == "sparse" else X), y


@pytest.mark.parametrize(
    ("name", "loss", "form"),
    [
        ("LinearSVC", "squared_hinge", "dense"),
        ("LinearSVC", "squared_hinge", "sparse"),
        ("LinearSVC", "hinge", "dense"),
        ("LinearSVR", "epsilon_insensitive", "dense"),
        ("LinearSVR", "squared_epsilon_insensitive", "sparse"),
    ],
)
def test_the_weights_of_wide_rows_are_exact_at_the_default_tol(name, loss, form):
    X, y = wide_problem(form)
    weights, arguments = 1.0 * (np.arange(60) % 3), {"loss": loss, "C": 0.5}
    peer = getattr(sklearn.svm, name)(tol=1e-8, max_iter=10**5, dual=True, **arguments)
    expected = peer.fit(X[weights > 0], y[weights > 0], weights[weights > 0]).coef_
    found = getattr(jaxsvm, name)(**arguments).fit(X, y, weights).coef_
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_finite_newton_start_changes_no_answer(seed, monkeypatch):
    X, y = classes(3, n=150, d=6, seed=seed)
    X = X * 10 ** rng(seed).uniform(-1, 1, 6)
    svms = [
        jaxsvm.LinearSVC(C=10.0**seed, tol=1e-12),
        jaxsvm.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2, tol=1e-12),
    ]
    short = [svm.fit(X, y).coef_ for svm in svms]
    monkeypatch.setattr(linear, "_exact_start", lambda *_: None)
    for svm, found in zip(svms, short, strict=True):
        assert_allclose(found, svm.fit(X, y).coef_, rtol=1e-4, atol=1e-6)


def test_a_solved_fit_of_wide_rows_has_a_small_gap():
    svm = jaxsvm.SVC(kernel="linear").fit(*wide_problem("dense"))
    X, y = wide_problem("dense")
    w, slacks = svm.coef_[0], np.maximum(1 - (2 * y - 1) * svm.decision_function(X), 0)
    primal, dual = w @ w / 2 + slacks.sum(), np.abs(svm.dual_coef_).sum() - w @ w / 2
    assert primal - dual < 0.02 * primal


def words(n_rows, width, seed):
    columns, y = rng(seed).integers(2, width, (n_rows, 8)), np.arange(n_rows) % 2
    columns[:, 0], starts = y, 8 * np.arange(n_rows + 1)
    values = rng(seed).uniform(0.2, 0.8, columns.size)
    return sparse.csr_array((values, columns.ravel(), starts), (n_rows, width)), y


@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_a_column_that_no_support_vector_uses_keeps_its_width(kernel, metric):
    (X, y), (new, _) = words(80, 2000, 0), words(30, 2000, 1)
    gamma = rng(2).uniform(0.05, 0.6, 2000)
    svm = jaxsvm.SVC(kernel=kernel, gamma=gamma).fit(X, y)
    K = np.exp(-cdist(new.toarray(), X[svm.support_].toarray(), metric, w=gamma))
    expected = K @ svm.dual_coef_.toarray()[0] + svm.intercept_
    assert_allclose(svm.decision_function(new), expected, atol=1e-9)


def test_columns_past_32_bits():
    X, y = words(80, 2000, 0)
    parts = (X.data, X.indices.astype(np.int64) << 22, X.indptr.astype(np.int64))
    hashed = sparse.csr_array(parts, (80, 2**33))
    for kernel in ("rbf", "linear"):
        svm = jaxsvm.SVC(kernel=kernel, gamma=0.5, tol=1e-9)
        expected = svm.fit(X, y).decision_function(X)
        assert_allclose(svm.fit(hashed, y).decision_function(hashed), expected, atol=1e-7)
    with jax.enable_x64(False), pytest.raises(ValueError, match="64-bit"):
        jaxsvm.fit_svc(kernels.RBF(1.0), hashed, 2 * y - 1)


class Cauchy(kernels.Stationary):
    def profile(self, distance):
        return 1 / (1 + distance**2)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("kernel", "bend"),
    [
        (kernels.Matern(2.0, 1.5), -3),
        (kernels.Matern(2.0, 2.5), -5 / 3),
        (kernels.RationalQuadratic(2.0, 0.7), -1),
        (Cauchy(2.0), -2),
    ],
)
def test_the_hessian_where_two_rows_meet(kernel, bend):
    """`bend` is the profile's second derivative at 0, worked by hand."""
    z = jnp.array([0.3, -1.0])
    assert_allclose(
        jax.hessian(lambda x: kernel.evaluate(x, z))(z), bend / 4 * np.eye(2), atol=1e-9
    )


def test_a_kernel_that_holds_many_numbers_for_each_pair_works_in_batches():
    class Overlap(kernels.Kernel):
        def evaluate(self, x, z):
            return jnp.minimum(x, z).sum() / jnp.maximum(x, z).sum()

    X = rng(0).uniform(size=(300, 700)).astype(np.float32)
    program = jax.jit(lambda X: Overlap().between(X, X)).lower(X).compile()
    assert program.memory_analysis().temp_size_in_bytes < 300 * X.nbytes / 5
    expected = [np.minimum(x, X).sum(1) / np.maximum(x, X).sum(1) for x in X]
    assert_allclose(program(X), expected, rtol=1e-4)


@pytest.mark.parametrize("kernel", [kernels.RBF(1.0), kernels.Linear()], ids=["rbf", "linear"])
def test_a_program_that_calls_back_equals_its_export(kernel):
    X, y = signs(n=300)

    def loss(C):
        return jaxsvm.fit_svc(kernel, X, y, C).decision_function(X[:20]).var()

    slope, prices = jax.jit(jax.vmap(jax.grad(loss))), np.float32([0.03, 0.1])
    exported = jax.export.export(slope)(prices)
    assert "callback" in slope.lower(prices).as_text()
    assert "callback" not in exported.mlir_module()
    assert_allclose(slope(prices), exported.call(prices), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SVC", {}),
        ("SVC", {"kernel": "linear"}),
        ("NuSVC", {"nu": 0.02}),
        ("SVR", {"epsilon": 0.9}),
        ("OneClassSVM", {"nu": 0.02}),
    ],
)
def test_few_support_vectors_need_no_whole_matrix(name, arguments, monkeypatch):
    y = np.arange(1600) % 2
    X = rng(0).normal(size=(1600, 4)) + 3 * y[:, None]
    y = 3.0 * y if name == "SVR" else y
    peer = getattr(sklearn.svm, name)(tol=1e-7, **arguments).fit(X, y)
    monkeypatch.setattr(driver, "stored", None)
    ours = getattr(jaxsvm, name)(tol=1e-7, **arguments).fit(X, y)
    method = "predict" if name == "SVR" else "decision_function"
    assert_allclose(getattr(ours, method)(X), getattr(peer, method)(X), atol=2e-3)


def test_a_linear_fit_of_mostly_empty_rows_is_solved():
    X = rng(0).normal(size=(400, 2)) * (np.arange(400) % 50 == 0)[:, None]
    y = np.arange(400) // 50 % 2
    ours, peer = (
        own.LinearSVC(fit_intercept=False, tol=1e-8).fit(X, y) for own in (jaxsvm, sklearn.svm)
    )
    assert ours.report_.converged
    assert_allclose(ours.coef_, peer.coef_, atol=1e-5)


@pytest.mark.parametrize("n_rows", [12, 31, 100])
def test_targets_that_are_exactly_linear_in_repeated_columns(n_rows):
    y = np.arange(float(n_rows))
    X = np.column_stack([y, 2 * y, y % 7, np.sin(y)])
    svm = jaxsvm.LinearSVR().fit(X, y)
    assert svm.report_.converged
    assert_allclose(svm.predict(X), y, atol=0.01)
