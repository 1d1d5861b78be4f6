"""A fit uses a user's function as it is at that moment, and as it was written."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import svm as reference
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GridSearchCV

import jaxsvm
from jaxsvm import kernels
from jaxsvm.kernels.programs import Fingerprinted
from tests.problems import classes

X, Y = classes()
NEW, SIGNS, KEY = classes(seed=1)[0], 2 * Y - 1, jax.random.key(0)
INNER = kernels.RBF(1.0)


def matrix(seed, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=(3, 3)).astype(dtype)


def by_hand(function, rows=X, new=NEW):
    """LIBSVM's scores, on rows that JAX mapped as the user would."""
    rows, new = (np.reshape(jax.vmap(function)(jnp.asarray(a)), (len(a), -1)) for a in (rows, new))
    return reference.SVC(gamma=0.5, tol=1e-6).fit(rows, Y).decision_function(new)


def fitted(kernel, rows=X):
    return jaxsvm.SVC(kernel=kernel, tol=1e-6).fit(rows, Y)


@pytest.fixture
def compilations():
    found = []

    def note(event, duration_secs, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield found
    jax.monitoring.unregister_event_duration_listener(note)


class Network:
    """It is no pytree, and it reads one value of every kind."""

    def __init__(self):
        self.W, self.order, self.scale, self.key = matrix(0, float), np.arange(3), 1.0, KEY

    def __call__(self, row):
        noise = jax.random.normal(self.key, (3,))
        return jax.nn.relu(self.scale * (self.W @ row[self.order]) + noise)


CHANGES = {
    "new array": lambda network: setattr(network, "W", matrix(1)),
    "array in place": lambda network: network.W.__imul__(2),
    "integers in place": lambda network: network.order.__setitem__(0, 2),
    "key": lambda network: setattr(network, "key", jax.random.key(2**31 - 1)),
    "number": lambda network: setattr(network, "scale", 0.5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reaches_the_next_fit_and_no_earlier_one(change, compilations):
    kernel = kernels.Mapped(network := Network(), INNER)
    first, before = fitted(kernel), by_hand(network)
    first.predict(NEW)
    CHANGES[change](network)
    after = by_hand(network)
    assert abs(after - before).max() > 0.1
    compilations.clear()
    assert_allclose(fitted(kernel).decision_function(NEW), after, atol=1e-3)
    assert not compilations or change == "number"
    for kept in (first, copy.deepcopy(first)):
        assert_allclose(kept.decision_function(NEW), before, atol=1e-3)
    if change == "number":
        with pytest.raises(ValueError, match="changed since the fit"):
            pickle.dumps(first)
    else:
        assert_allclose(pickle.loads(pickle.dumps(first)).decision_function(NEW), before, atol=1e-3)


def test_a_pickle_is_refused_once_the_operations_have_changed():
    state = {"function": jnp.sin}
    svm = fitted(kernels.Mapped(lambda row: state["function"](row), INNER))
    state["function"] = jnp.cos
    with pytest.raises(ValueError, match="changed since the fit"):
        pickle.dumps(svm)


def masked(W):
    """It reads an infinity, which a parameter may not be."""
    limit = np.array([np.inf, np.inf, 1.0])
    return lambda _, x, z: jnp.minimum(W @ x, limit) @ jnp.minimum(W @ z, limit)


def test_a_custom_kernel_in_a_sum_shares_code_and_not_values(compilations):
    for seed in (1, 2):
        compilations.clear()
        W = matrix(seed, float)
        svm = fitted(kernels.Custom(masked(W)) + INNER)
        rows, new = (np.minimum(a @ W.T, [np.inf, np.inf, 1]) for a in (X[svm.support_], NEW))
        K = new @ rows.T + np.exp(-0.5 * cdist(NEW, X[svm.support_], "sqeuclidean"))
        expected = K @ svm.dual_coef_[0] + svm.intercept_
        assert_allclose(svm.decision_function(NEW), expected, atol=1e-9)
    assert not compilations


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jitted"])
def test_new_closures_compile_nothing_and_are_freed(wrap, compilations):
    def fit(seed):
        table = jnp.asarray(np.full((1000, 3), seed, np.float32))
        kernel = kernels.Mapped(wrap(lambda row: row * table[0]), INNER)
        fitted(kernel).predict(NEW)
        jaxsvm.fit_svc(kernel, X, SIGNS).predict(NEW)
        return weakref.ref(table)

    tables = [fit(1)]
    compilations.clear()
    tables.append(fit(2))
    gc.collect()
    assert not compilations
    assert [table() for table in tables] == [None, None]


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="It reads Linux's count of pages")
def test_memory_stays_flat_over_large_closures():
    def fit(seed):
        table = np.full((10_000_000 // 3, 3), 1 + seed / 100, np.float32)
        fitted(kernels.Mapped(lambda row: row * jnp.asarray(table)[0], INNER)).predict(NEW)

    def megabytes_after(seed):
        fit(seed)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6

    sizes = [megabytes_after(seed) for seed in range(12)]
    assert min(sizes[-3:]) - max(sizes[:3]) < 40


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", ["Mapped", "Custom"])
def test_the_slope_of_a_value_that_is_closed_over(kind):
    def loss(W, kind):
        kernel, rows, new = kernels.Mapped(lambda row: W @ row, INNER), X, NEW
        if kind == "Custom":
            kernel = kernels.Custom(lambda _, x, z: jnp.exp(-0.5 * ((W @ (x - z)) ** 2).sum()))
        if kind == "by hand":
            kernel, rows, new = INNER, X @ W.T, NEW @ W.T
        return jaxsvm.fit_svc(kernel, rows, SIGNS).decision_function(new).var()

    W = matrix(0, float)
    assert_allclose(jax.grad(loss)(W, kind), jax.grad(loss)(W, "by hand"), atol=1e-6)


def test_programs_that_differ_only_in_a_derivative_are_not_confused():
    def slope(factor):
        scaled = jax.custom_vjp(lambda row: row)
        scaled.defvjp(lambda row: (row, None), lambda _, cotangent: (factor * cotangent,))
        kernel = kernels.Mapped(scaled, kernels.Linear())
        return jax.grad(lambda rows: kernel(rows, X[:2]).sum())(X[:1])[0]

    for factor in (1.0, -3.0):
        assert_allclose(slope(factor), factor * X[:2].sum(axis=0), rtol=1e-5)


class Noisy(eqx.Module):
    convolution: eqx.nn.Conv2d
    key: jax.Array

    def __call__(self, image):
        return eqx.nn.Dropout(0.3)(self.convolution(image), key=self.key)


def as_written():
    generator = np.random.default_rng(0)
    images, tokens = (
        generator.normal(size=(2, len(Y), 1, 3, 3)),
        generator.integers(9, size=(2, *X.shape)),
    )
    table, waves = jax.random.normal(KEY, (9, 2)), np.exp(1j * matrix(0, float))
    return {
        "images": (Noisy(eqx.nn.Conv2d(1, 1, 2, key=KEY), KEY), *images),
        "tokens": (lambda row: table[row].mean(axis=0), *tokens),
        "one-hot": (lambda row: jax.nn.one_hot(row, 9).mean(axis=0), *tokens),
        "hash": (lambda row: row * np.uint32(2654435761) % 7 / 3, *tokens.astype(np.uint32)),
        "bytes": (lambda row: jnp.unpackbits(row)[4:7], *tokens.astype(np.uint8)),
        "draws": (lambda row: jax.random.normal(jax.random.key(1), (3, 3)) @ row, X, NEW),
        "complex": (lambda row: abs(row @ waves), X, NEW),
    }


@pytest.mark.parametrize(
    "case", ["images", "tokens", "one-hot", "hash", "bytes", "draws", "complex"]
)
def test_a_network_runs_as_it_was_written(case):
    function, rows, new = as_written()[case]
    kernel, expected = kernels.Mapped(function, INNER), by_hand(function, rows, new)
    svm = fitted(kernel, rows)
    for model in (svm, svm.model_, jaxsvm.fit_svc(kernel, rows, SIGNS, tol=1e-4)):
        assert_allclose(model.decision_function(new), expected, atol=2e-3)


def test_rows_that_the_function_cannot_take_are_refused():
    cases = as_written()
    function, images, _ = cases["images"]
    with pytest.raises(ValueError, match=r"fitted on rows of shape \(1, 3, 3\)"):
        fitted(kernels.Mapped(function, INNER), images).predict(images.transpose(0, 2, 3, 1))
    function, tokens, _ = cases["tokens"]
    with pytest.raises(ValueError, match="kernel overflows"):
        fitted(kernels.Mapped(function, INNER), tokens).predict(tokens + 0.5)
    with pytest.raises(TypeError, match="integer"):
        fitted(kernels.Mapped(function, INNER))


@pytest.mark.parametrize("start", [2**29, 2**40], ids=["ids", "timestamps"])
def test_an_estimator_takes_exact_remainders_of_large_integers(start):
    rows, new = start + np.random.default_rng(0).integers(99, size=(2, *X.shape))
    scale = jnp.full(3, 0.25) if start < 2**31 else 0.25
    svm = fitted(kernels.Mapped(lambda row: row % 7 * scale, INNER), rows)
    expected = by_hand(lambda row: row / 4, rows % 7, new % 7)
    assert_allclose(svm.decision_function(new), expected, atol=1e-4)


def test_a_function_with_no_precision_of_its_own_keeps_an_estimators_digits():
    offset = np.array([1.7e9, 0, 0])
    svm = fitted(kernels.Mapped(lambda row: row - offset, INNER), X + offset)
    assert_allclose(svm.decision_function(NEW + offset), by_hand(lambda row: row), atol=1e-4)


def test_a_trace_in_float64_leaves_the_users_arrays_as_jax_had_them():
    shift, filters = np.arange(3.0), np.ones((1, 1, 2), np.float32)

    def convolve(row):
        return jax.lax.conv((row - shift)[None, None], filters, (1,), "VALID")

    fitted(kernels.Mapped(convolve, INNER))
    assert_allclose(convolve(jnp.zeros(3)).ravel(), [-1, -3])


def test_a_sweep_draws_the_numbers_that_a_fit_does():
    svm = jaxsvm.SVC(kernel=kernels.Mapped(as_written()["draws"][0], INNER), tol=1e-6)
    ours, theirs = (
        search(svm, {"C": [1, 3], "tol": [1e-6, 1e-5]}, scoring="roc_auc", cv=2).fit(X, Y)
        for search in (jaxsvm.SweepCV, GridSearchCV)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-4)


def test_searches_take_images_and_tune_nothing_that_a_function_reads():
    network, images, new = as_written()["images"]
    kernel = kernels.Mapped(lambda image: network(image), INNER)
    tuned = jaxsvm.TunedSVC(kernel, max_steps=2, cv=2, random_state=0)
    tuned.fit(images, y := 1 * (jax.vmap(network)(images).sum(axis=(1, 2, 3)) > 0))
    found = tuned.best_estimator_
    rows, new_rows = (np.reshape(jax.vmap(network)(a), (len(a), -1)) for a in (images, new))
    plain = reference.SVC(C=found.C, gamma=float(found.kernel.kernel.gamma)).fit(rows, y)
    assert_allclose(tuned.decision_function(new), plain.decision_function(new_rows), atol=0.02)
    on_landmarks = jaxsvm.NystromSVC(kernel=kernel, n_landmarks=32, random_state=0).fit(images, y)
    assert on_landmarks.score(images, y) > 0.9


SCRIPT = """
import sys, cloudpickle, equinox as eqx, jax, jaxsvm
from tests.problems import classes

class Network(eqx.Module):
    layers: eqx.nn.MLP
    def __call__(self, row):
        return self.layers(row)

class Own(jaxsvm.kernels.Kernel):
    sigma: float
    def evaluate(self, x, z):
        return jax.numpy.exp(-0.5 * (((x - z) / self.sigma) ** 2).sum())

network = Network(eqx.nn.MLP(3, 3, 8, 1, key=jax.random.key(0)))
svm = jaxsvm.SVC(kernel=jaxsvm.kernels.Mapped(network, jaxsvm.kernels.RBF(1.0)), tol=1e-6)
sys.stdout.buffer.write(cloudpickle.dumps((svm.fit(*classes()), Own(1.0))))
"""


def test_a_scripts_classes_open_in_another_process():
    """By value, which is how joblib sends it to a worker."""
    pytest.importorskip("cloudpickle")
    command, root = [sys.executable, "-c", SCRIPT], Path(__file__).parents[2]
    svm, own = pickle.loads(subprocess.check_output(command, cwd=root))
    expected = by_hand(eqx.nn.MLP(3, 3, 8, 1, key=KEY))
    for model in (svm, fitted(svm.kernel)):
        assert_allclose(model.decision_function(NEW), expected, atol=1e-3)
    assert_allclose(own(X, NEW), INNER(X, NEW), atol=1e-5)


def test_a_callable_kernel_has_parameters_of_its_own():
    svm = jaxsvm.SVC(kernel=Matern(), tol=1e-6).set_params(kernel__length_scale=0.3).fit(X, Y)
    expected = reference.SVC(kernel=Matern(0.3), tol=1e-6).fit(X, Y).decision_function(NEW)
    assert svm.set_params(kernel__length_scale=9.0).get_params()["kernel__length_scale"] == 9
    assert_allclose(svm.decision_function(NEW), expected, atol=1e-4)


SETTINGS = {}


class ByEvaluate(kernels.Kernel):
    sigma: float = kernels.positive(default=1.0)

    def evaluate(self, x, z):
        return jnp.exp(-(SETTINGS["gamma"] * ((x - z) / self.sigma) ** 2).sum())


class ByProfile(kernels.Stationary):
    def profile(self, distance):
        return jnp.exp(-SETTINGS["gamma"] * distance**2)


class ByMatrices(kernels.Kernel):
    sigma: float = kernels.positive()

    def prepare(self, X, centre):
        return X * jnp.sqrt(SETTINGS["gamma"]) / self.sigma

    def between(self, rows, columns):
        return jnp.exp(-((rows[:, None] - columns[None]) ** 2).sum(axis=2))

    def diagonal(self, rows):
        return jnp.ones(len(rows), rows.dtype)


class Wrapper(kernels.Kernel):
    inner: kernels.Kernel

    def evaluate(self, x, z):
        return self.inner.evaluate(x, z)


def wrapped(sigma):
    kernel = kernels.Mapped(lambda row: row * jnp.sqrt(2 * SETTINGS["gamma"]), kernels.RBF(sigma))
    return Wrapper(kernel)


def of_libsvm(gamma):
    return reference.SVC(gamma=gamma, tol=1e-6).fit(X, Y).decision_function(NEW)


@pytest.mark.parametrize("number", [float, lambda gamma: np.array([gamma])], ids=["float", "array"])
@pytest.mark.parametrize("make", [ByEvaluate, ByProfile, ByMatrices, wrapped])
def test_a_users_class_is_taken_as_it_is_at_each_fit(make, number, compilations):
    kernel, models = make(1.0), {}
    for gamma in (0.5, 2.0, 2.0):
        SETTINGS["gamma"] = number(gamma)
        compilations.clear()
        models[gamma] = svm = fitted(kernel)
        has_compiled = bool(compilations)
        for kept in (svm, copy.deepcopy(svm), pickle.loads(pickle.dumps(svm))):
            assert_allclose(kept.decision_function(NEW), of_libsvm(gamma), atol=1e-3)
        assert isinstance(svm.model_.kernel, type(kernel))
    assert not has_compiled
    if make is not ByMatrices:
        assert_allclose(models[0.5].decision_function(NEW[:3]), of_libsvm(0.5)[:3], atol=1e-3)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("make", [ByEvaluate, ByProfile, ByMatrices])
def test_the_slope_of_a_parameter_of_a_users_class(make):
    def loss(kernel):
        return jaxsvm.fit_svc(kernel, X, SIGNS).decision_function(NEW).var()

    SETTINGS["gamma"] = 0.5
    assert_allclose(jax.grad(loss)(make(1.5)).sigma, jax.grad(loss)(kernels.RBF(1.5)).sigma, 1e-4)


class Power(kernels.Kernel):
    degree: int = eqx.field(static=True)

    def evaluate(self, x, z):
        return (x @ z / 3 + 1) ** self.degree


def test_a_new_static_field_of_a_fitted_kernel_takes_effect():
    svm = jaxsvm.SVC(kernel=fitted(Power(2)).model_.kernel, tol=1e-6).set_params(kernel__degree=3)
    expected = reference.SVC(kernel="poly", gamma=1 / 3, coef0=1, tol=1e-6).fit(X, Y)
    assert_allclose(
        svm.fit(X, Y).decision_function(NEW), expected.decision_function(NEW), atol=1e-3
    )


def test_a_function_for_jit_is_told_apart_by_what_it_reads():
    def scaled(x):
        return x * SETTINGS["factors"]

    run = jax.jit(lambda function, x: function(x), static_argnums=0)
    ones = np.ones(2, np.float32)
    for factor in (2, 3):
        SETTINGS["factors"] = factor * ones
        assert_allclose(run(Fingerprinted.of(scaled, ones), ones), factor)


def test_a_shallow_copy_of_a_closures_kernel_works():
    kernel = kernels.Mapped(lambda row: 2 * row, INNER)
    assert_allclose(copy.copy(kernel)(X, NEW), INNER(2 * X, 2 * NEW), atol=1e-5)
