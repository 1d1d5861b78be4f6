"""Kernels of distance, kernels on learned features, and a kernel's fields as parameters."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as reference
from sklearn.model_selection import GridSearchCV

import jaxsvm
from jaxsvm import kernels
from tests.problems import classes, curve

pytestmark = pytest.mark.usefixtures("x64")
X, Y = classes()
NEW, SIGNS, WIDTHS = classes(seed=1)[0], 2 * Y - 1, np.array([0.7, 1.3, 2.0])


class Cauchy(kernels.Stationary):
    def profile(self, distance):
        return 3 / (1 + distance**2)


class Textbook(kernels.Kernel):
    length: float = kernels.positive()

    def evaluate(self, x, z):
        return jnp.exp(-jnp.sqrt((((x - z) / self.length) ** 2).sum()))


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        *((kernels.Matern(WIDTHS, nu), reference.Matern(WIDTHS, nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (kernels.RationalQuadratic(1.3, 0.7), reference.RationalQuadratic(1.3, 0.7)),
    ],
)
def test_as_gaussian_processes_have_them(kernel, peer, tmp_path):
    assert_allclose(kernel(X, NEW), peer(X, NEW), atol=1e-12)
    assert kernel([[1e200, 0.0, 0.0]], X[:1]) < 1e-100
    svm = jaxsvm.SVC(kernel=kernel).fit(X, Y)
    expected = peer(NEW, svm.support_vectors_) @ svm.dual_coef_[0] + svm.intercept_
    jaxsvm.save(svm, tmp_path / "model")
    assert_allclose(jaxsvm.load(tmp_path / "model").decision_function(NEW), expected, atol=1e-9)
    jaxsvm.io.write_onnx(svm, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (served,) = session.run(["scores"], {session.get_inputs()[0].name: NEW})
    assert_allclose(served, expected, atol=1e-9)


def test_a_profile_is_a_kernel_that_can_be_tuned():
    expected = 3 / (1 + (((X[:, None] - X) / WIDTHS) ** 2).sum(axis=2))
    ours = jaxsvm.fit_svc(Cauchy(WIDTHS), X, SIGNS, tol=1e-9)
    given = jaxsvm.fit_svc(kernels.Precomputed(), expected, SIGNS, tol=1e-9)
    assert_allclose(ours.dual_coef, given.dual_coef, atol=1e-6)
    tuned = jaxsvm.tune(Cauchy(np.full(3, 2.0)), X, np.sign(np.sin(2 * X[:, 1])), max_steps=6)
    assert tuned.kernel.sigma.argmin() == 1


def test_a_kernel_with_no_slope_is_refused_by_name():
    with pytest.raises(ValueError, match="slope in length is not finite"):
        jaxsvm.tune(Textbook(1.0), X, SIGNS)
    assert jaxsvm.tune(Textbook(1.0), X, SIGNS, fixed=["length"], max_steps=2).C != 1


class Network(eqx.Module):
    layers: eqx.nn.MLP
    order: jax.Array

    def __call__(self, row):
        return self.layers(row[self.order])


def test_mapped_is_the_kernel_of_the_mapped_rows():
    layers = eqx.nn.MLP(3, 2, 8, 1, activation=jnp.tanh, key=jax.random.key(0))
    network, inner = Network(layers, jnp.array([2, 0, 1])), kernels.RBF(0.3)

    def mapped(network):
        return jaxsvm.fit_svc(kernels.Mapped(network, inner), X, SIGNS).decision_function(NEW).var()

    def by_hand(network):
        rows, new = jax.vmap(network)(X), jax.vmap(network)(NEW)
        return jaxsvm.fit_svc(inner, rows, SIGNS).decision_function(new).var()

    found, expected = (eqx.filter_value_and_grad(loss)(network) for loss in (mapped, by_hand))
    for own, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(own, other, atol=1e-6)
    svm = jaxsvm.SVC(kernel=kernels.Mapped(jnp.sin, inner)).fit(X, Y)
    plain = jaxsvm.SVC(kernel=inner).fit(np.sin(X), Y)
    assert_allclose(svm.decision_function(NEW), plain.decision_function(np.sin(NEW)), atol=0.01)


def test_a_kernels_fields_are_parameters():
    first = 2 * kernels.RBF(1.0) + kernels.Polynomial(2)
    svm = jaxsvm.SVC(kernel=first)
    assert svm.get_params()["kernel__left__kernel__sigma"] == 1
    other = clone(svm).set_params(kernel__left__kernel__sigma=[1, 2, 3], kernel__right__degree=3)
    expected = 2 * kernels.RBF([1, 2, 3]) + kernels.Polynomial(3)
    assert_allclose(other.kernel(X, NEW), expected(X, NEW))
    assert svm.kernel is first
    for wrong in (svm, jaxsvm.SVC()):
        with pytest.raises(ValueError, match="sigma"):
            wrong.set_params(kernel__sigma=1.0)
    grid, svm = {"kernel__sigma": [0.3, 2.0], "C": [1, 3]}, jaxsvm.SVC(kernel=kernels.RBF(1.0))
    ours, theirs = (search(svm, grid).fit(X, Y) for search in (jaxsvm.SweepCV, GridSearchCV))
    assert ours.best_params_["kernel__sigma"] == 2
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


WIDE = sparse.random_array((128, 5000), density=0.004, format="csr", random_state=0)


@pytest.mark.parametrize(
    ("fit", "rows"),
    [
        (lambda: jaxsvm.fit_svc(kernels.RBF(1.0), X, SIGNS), NEW),
        (lambda: jaxsvm.fit_svc(kernels.Linear(), WIDE, SIGNS), WIDE),
        (lambda: jaxsvm.fit_svr(kernels.RBF(1.0), *curve()), NEW),
        (lambda: jaxsvm.fit_one_class(kernels.RBF(1.0), X), NEW),
        (lambda: jaxsvm.fit_multiclass(kernels.RBF(1.0), *classes(3)), NEW),
        (lambda: jaxsvm.fit_linear(X, SIGNS), NEW),
    ],
)
def test_the_model_of_a_function_is_saved(fit, rows, tmp_path):
    jaxsvm.save(model := fit(), tmp_path / "model")
    loaded = jaxsvm.load(tmp_path / "model")
    assert (type(loaded), loaded.report.status) == (type(model), "solved")
    assert_array_equal(loaded.decision_function(rows), model.decision_function(rows))


@pytest.mark.parametrize("inner", [kernels.RBF(0.7), kernels.Linear()])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (jaxsvm.SVC(threshold=0.2), Y),
        (jaxsvm.NuSVC(probability=True), np.arange(len(Y)) % 2 + Y),
        (jaxsvm.SVR(), X[:, 0]),
        (jaxsvm.SVR(epsilon=100), X[:, 0]),
        (jaxsvm.OneClassSVM(), None),
    ],
)
def test_a_mapped_estimator_is_one_of_the_mapped_rows_also_once_stored(estimator, y, inner):
    def scores(svm, rows):
        return getattr(svm, "decision_function", svm.predict)(rows)

    kernel = kernels.Mapped(jnp.square, kernels.Mapped(jnp.log1p, inner))
    svm = clone(estimator).set_params(kernel=kernel, tol=1e-9).fit(X, y)
    plain = clone(estimator).set_params(kernel=inner, tol=1e-9).fit(np.log1p(X**2), y)
    assert_array_equal(svm.support_vectors_, X[svm.support_])
    assert svm.shape_fit_ == X.shape
    for model in (svm, copy.deepcopy(svm)):
        for rows in (NEW, NEW[:1]):
            assert_allclose(scores(model, rows), scores(plain, np.log1p(rows**2)), atol=1e-6)
            assert_allclose(model.predict(rows), plain.predict(np.log1p(rows**2)), atol=1e-6)
    assert_allclose(scores(svm, sparse.csr_array(NEW)), scores(svm, NEW))
    ours = svm.model_.decision_function(NEW)
    assert_allclose(ours, plain.model_.decision_function(np.log1p(NEW**2)), atol=1e-6)


def test_scoring_maps_only_the_new_rows():
    seen = []

    def noted(row):
        jax.debug.callback(lambda first: seen.append(float(first)), row[0])
        return row[:2]

    svm = jaxsvm.SVC(kernel=kernels.Mapped(noted, kernels.RBF(1.0))).fit(X, Y)
    jax.effects_barrier()
    seen.clear()
    svm.predict(NEW[:1])
    jax.effects_barrier()
    assert set(seen) == {NEW[0, 0]}


def test_a_mapping_must_be_finite_on_the_rows_that_count():
    svm, rows = jaxsvm.SVC(kernel=kernels.Mapped(jnp.log, kernels.RBF(1.0))), abs(X)
    rows[5, 0] = -1
    with pytest.raises(ValueError, match="NaN or infinity for row 5"):
        svm.fit(rows, Y)
    assert svm.fit(rows, Y, np.arange(len(Y)) != 5).report_.converged
    with pytest.raises(ValueError, match="Scale it"):
        svm.predict(rows)
    with pytest.raises(TypeError, match="Precomputed"):
        kernels.Mapped(jnp.log, kernels.Precomputed())
    with pytest.raises(TypeError, match="too wide and sparse"):
        svm.fit(sparse.eye_array(len(Y), 100_000, format="csr"), Y)


def test_a_profile_that_rbf_would_ignore_is_refused():
    class Heavy(kernels.RBF):
        def profile(self, distance):
            return 1 / (1 + distance**2)

    with pytest.raises(TypeError, match="subclass of Stationary"):
        Heavy(1.0)
