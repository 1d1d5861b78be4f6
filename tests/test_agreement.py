"""Where one job has two paths, both run on generated problems and must give the same scores.

The problems vary in scale, offset, far values, weights and class balance. Each has one shape, so
that a path is compiled once. The truth does not depend on jaxsvm, nor so on the version of JAX.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone

import jaxsvm
from jaxsvm import kernels
from jaxsvm.problem.formulations import NuClassification, OneClass
from jaxsvm.runtime import backends
from tests.problems import FEATURES, ROWS, central_differences, classes, rbf, signs

pytestmark = pytest.mark.usefixtures("x64", "optimised")


@pytest.fixture(scope="module", autouse=True)
def nothing_compiled_yet():
    """`jit` does not key its cache on XLA's optimisations, so it would reuse other tests' code."""
    jax.clear_caches()


class Problem(NamedTuple):
    X: np.ndarray
    signs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    new: np.ndarray
    sigma: float
    C: float


def generated(seed, scales=(1e-4, 1.0, 1e3), offsets=(0, 0, 1e3), target_offsets=(0, 2000)):
    generator = np.random.default_rng(seed)
    rows, noise = generator.normal(size=(2 * ROWS, FEATURES)), generator.normal(size=ROWS)
    curve = (rows[:, 0] + 0.5 * np.sin(2 * rows[:, 1]))[:ROWS] + 0.2 * noise
    signs = np.where(curve > np.quantile(curve, generator.choice([0.5, 0.7, 0.85])), 1.0, -1.0)
    targets = curve + generator.choice(target_offsets)
    targets[0] += generator.choice([0, 1e7, 999_999_999])
    weights = np.ones(ROWS) if seed % 2 else generator.choice([0, 0.1, 1, 1, 5], ROWS)
    scale = scales[seed % len(scales)]
    X, new = np.split(scale * (rows + generator.choice(offsets)), 2)
    sigma, C = scale * generator.uniform(1, 2), 10 ** generator.uniform(-1, 1)
    return Problem(X, signs, targets, weights, new, sigma, C)


def stacked(problems):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *problems)


def assert_same_scores(found, expected, share, note=""):
    """Within a share of their spread, so that an offset or a small scale excuses nothing."""
    assert_allclose(found, expected, rtol=0, atol=share * np.ptp(expected), err_msg=str(note))


def scores_of(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


NU = 0.2
FITS = {
    "SVC": lambda p, k, **more: jaxsvm.fit_svc(k, p.X, p.signs, p.C, **more),
    "NuSVC": lambda p, k, **more: jaxsvm.fit_nu_svc(k, p.X, p.signs, NU, **more),
    "SVR": lambda p, k, **more: jaxsvm.fit_svr(k, p.X, p.targets, p.C, **more),
    "NuSVR": lambda p, k, **more: jaxsvm.fit_nu_svr(k, p.X, p.targets, p.C, NU, **more),
    "OneClassSVM": lambda p, k, **more: jaxsvm.fit_one_class(k, p.X, NU, **more),
}


def exact_scores(name, problem):
    model = FITS[name](problem, kernels.RBF(problem.sigma), sample_weight=problem.weights, tol=1e-6)
    return model.decision_function(problem.new)


def libsvm_scores(name, problem):
    """On copies of the rows in place of weights, which LIBSVM's ν forms do not count alike."""
    rows = np.repeat(np.arange(ROWS), np.round(10 * problem.weights).astype(int))
    peer = getattr(sklearn.svm, name)(kernel="precomputed", tol=1e-7)
    given = {"C": problem.C / 10, "nu": NU}
    peer.set_params(**{key: given[key] for key in given if key in peer.get_params()})
    X, gamma = problem.X[rows], 0.5 / problem.sigma**2
    peer.fit(rbf(X, X, gamma), (problem.targets if "SVR" in name else problem.signs)[rows])
    return scores_of(peer, rbf(problem.new, X, gamma)) / (10 if name == "OneClassSVM" else 1)


@pytest.mark.parametrize("name", FITS)
def test_an_exact_fit_is_libsvms_eagerly_and_under_jit_and_vmap(name):
    problems = list(map(generated, range(6)))
    batched = jax.jit(jax.vmap(lambda problem: exact_scores(name, problem)))(stacked(problems))
    for seed, problem in enumerate(problems):
        expected = libsvm_scores(name, problem)
        assert_same_scores(exact_scores(name, problem), expected, 1e-3, seed)
        assert_same_scores(batched[seed], expected, 1e-3, seed)


@pytest.mark.parametrize("backend", [backends.CPU, backends.GPU_LOOP], ids=["no C++", "a GPU's"])
@pytest.mark.parametrize("name", ["SVC", "NuSVR"])
def test_other_settings_give_the_native_solvers_scores(name, backend):
    scores = partial(exact_scores, name)
    scores = scores if backend.is_cpu else jax.jit(scores)  # a GPU's own engine is for XLA
    for seed in range(6, 12):
        expected = exact_scores(name, generated(seed))
        with backends.impose(backend):
            assert_same_scores(scores(generated(seed)), expected, 1e-4, seed)


def test_jit_tells_formulations_with_the_same_fields_apart():
    assert jax.tree.structure(NuClassification(0.5)) != jax.tree.structure(OneClass(0.5))
    assert jax.tree.structure(NuClassification(0.5)) == jax.tree.structure(NuClassification(0.1))


LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]


def linear_problem(seed):
    return generated(seed, scales=(1e-4, 1.0, 1e-2), offsets=(0, 3), target_offsets=(0, 5))


def linear_scores(loss, problem):
    y = problem.targets if "epsilon" in loss else problem.signs
    model = jaxsvm.fit_linear(problem.X, y, problem.C, loss=loss, sample_weight=problem.weights)
    return model.decision_function(problem.new), model.report.converged


def scores_by_smoothing(loss, problem):
    """Newton's method with each kink ever less rounded. LIBLINEAR does not converge on these."""
    X, new = (np.c_[rows, np.ones(ROWS)] for rows in (problem.X, problem.new))
    y, prices = problem.targets if "epsilon" in loss else problem.signs, problem.C * problem.weights

    def slopes(w, width):
        """The objective's gradient, and each row's curvature."""
        first = second = 0
        for side in (-1, 1) if "epsilon" in loss else (y,):
            slack = side * (y - X @ w)
            pull = 2 * np.maximum(slack, 0) if "squared" in loss else expit(slack / width)
            first += side * pull
            second += 2 * (slack >= 0) if "squared" in loss else pull * (1 - pull) / width
        return w - X.T @ (prices * first), prices * second

    w = np.zeros(X.shape[1])
    for width in np.repeat(0.3 ** np.arange(20), 6):
        gradient, curvature = slopes(w, width)
        step = -np.linalg.solve(np.eye(len(w)) + X.T * curvature @ X, gradient)
        lengths = (t for t in 0.5 ** np.arange(40) if slopes(w + t * step, width)[0] @ step <= 0)
        w = w + next(lengths, 0) * step
    return new @ w


@pytest.mark.parametrize("loss", LOSSES)
def test_a_primal_fit_is_right_at_the_default_tol_eagerly_and_under_jit_and_vmap(loss):
    problems = list(map(linear_problem, range(12)))
    batched = jax.jit(jax.vmap(lambda problem: linear_scores(loss, problem)))(stacked(problems))
    for seed, problem in enumerate(problems):
        expected, (eager, converged) = (
            scores_by_smoothing(loss, problem),
            linear_scores(loss, problem),
        )
        assert (converged, batched[1][seed]) == (True, True), seed
        # Where the hinge's w is 0, the scores have no spread.
        assert_allclose(
            [eager, batched[0][seed]],
            [expected] * 2,
            1e-7,
            0.03 * np.ptp(expected),
            err_msg=str(seed),
        )


@pytest.mark.parametrize("loss", LOSSES[:2])
def test_ranking_on_small_features_is_a_linear_svm_on_the_pairs(loss):
    queries = np.arange(ROWS) // 8
    for seed in range(3):
        X, _, targets, *_ = linear_problem(seed)
        upper, lower = np.nonzero((targets[:, None] > targets) & (queries[:, None] == queries))
        signs = np.resize([1, -1], len(upper))
        peer = sklearn.svm.LinearSVC(loss=loss, fit_intercept=False, tol=1e-8, max_iter=10**6)
        peer.fit(signs[:, None] * (X[upper] - X[lower]), signs)
        ours = jaxsvm.RankSVM(loss=loss).fit(X, targets, queries)
        assert_same_scores(ours.predict(X), peer.decision_function(X), 0.03, seed)


@pytest.mark.parametrize(("name", "loss"), [("SVC", "hinge"), ("SVR", "epsilon_insensitive")])
def test_with_every_row_a_landmark_the_model_is_the_exact_one(name, loss):
    for seed in range(8):
        X, signs, targets, weights, new, sigma, C = generated(seed)
        y, shared = targets if name == "SVR" else signs, {"C": C, "gamma": 0.5 / sigma**2}
        exact = getattr(jaxsvm, name)(tol=1e-6, **shared).fit(X, y, weights)
        on_landmarks = getattr(jaxsvm, f"Nystrom{name}")(loss=loss, **shared).fit(X, y, weights)
        assert_same_scores(scores_of(on_landmarks, new), scores_of(exact, new), 0.03, seed)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_on_landmarks_class_weights_are_row_weights(n_classes):
    for seed in range(4):
        X, signs, targets, weights, new, sigma, C = generated(seed)
        y = (signs > 0) + (n_classes > 2) * 2 * (targets < np.quantile(targets, 0.1))
        svm = jaxsvm.NystromSVC(C=C, gamma=0.5 / sigma**2, n_landmarks=20)
        by_row = clone(svm).fit(X, y, weights * np.array([1, 30, 4])[y])
        svm.set_params(class_weight=dict(enumerate([1, 30, 4][:n_classes]))).fit(X, y, weights)
        assert_same_scores(svm.decision_function(new), by_row.decision_function(new), 1e-9, seed)


TUNERS = {
    "default": jaxsvm.TunedSVC(),
    "a threshold": jaxsvm.TunedSVC("linear", scoring="f1"),
    "a threshold and probabilities": jaxsvm.TunedSVC(
        scoring="balanced_accuracy", probability=True, random_state=np.random.RandomState(1)
    ),
    "weights that are no costs": jaxsvm.TunedSVC(scoring="neg_log_loss", random_state=3),
    "given weights": jaxsvm.TunedSVC("poly", degree=2, class_weight="balanced", tol=1e-5),
    "widths": jaxsvm.TunedSVC(per_feature=True),
    "a kernel object": jaxsvm.TunedSVC(kernels.Laplacian(0.3)),
    "regression": jaxsvm.TunedSVR("exponential"),
}


@pytest.mark.parametrize("name", TUNERS)
def test_a_tuned_model_is_rebuilt_from_its_clone_and_from_its_parameters(name):
    for seed in (1, 2):
        scales = (1.0,) if name == "a kernel object" else (1e-4, 1.0, 1e3)
        X, signs, _, weights, new, *_ = generated(seed, scales, offsets=(0,))
        y = X[:, 0] + X[:, 1] ** 2 / X.std() if name == "regression" else signs
        tuned = clone(TUNERS[name]).set_params(max_steps=2).fit(X, y, weights)
        plain = type(tuned.best_estimator_)(**tuned.best_params_)
        for rebuilt in (clone(tuned.best_estimator_), plain):
            rebuilt.fit(X, y, weights)
            assert_same_scores(scores_of(rebuilt, new), scores_of(tuned, new), 1e-9, seed)
            assert_array_equal(rebuilt.predict(new), tuned.predict(new))


# Wide kernels and a large C leave it to the last digits which variables are free.
GRADIENTS = {
    "svc": lambda X, y, s, C, **tol: jaxsvm.fit_svc(kernels.RBF(s), X, np.sign(y), C, **tol),
    "svr": lambda X, y, s, C, **tol: jaxsvm.fit_svr(kernels.RBF(s), X, y, C, **tol),
    "hinge": lambda X, y, s, C, **tol: jaxsvm.fit_linear(X / s, np.sign(y), C, loss="hinge", **tol),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, np.float64) for name in GRADIENTS), ("hinge", np.float32)]
)
def test_a_gradient_at_the_default_tol_is_that_of_the_exact_solution(name, dtype):
    def loss(logs, X, y, **tol):
        scores = GRADIENTS[name](X, y, *jax.numpy.exp(logs), **tol).decision_function(X[::-1] / 2)
        return ((scores - y[::-1] / 2) ** 2).mean()

    for seed in range(10):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(ROWS, FEATURES)).astype(dtype)
        y = X[:, 0] + X[:, 1] * X[:, 2] + 0.4 * generator.normal(size=ROWS).astype(dtype)
        logs = np.log([generator.uniform(10, 60), generator.uniform(20, 200)]).astype(dtype)
        exact = (X.astype(float), y.astype(float))
        expected = central_differences(lambda at, exact=exact: loss(at, *exact, tol=1e-13), logs)
        with jax.enable_x64(dtype is np.float64):
            found = jax.grad(loss)(logs, X, y)
        assert_allclose(found, expected, 0.01, 0.01 * abs(expected).max() + 1e-5, err_msg=str(seed))


STRICT_FITS = {
    "stored": lambda kernel: jaxsvm.fit_svc(kernel, *signs(n=64)),
    "working sets": lambda kernel: jaxsvm.fit_nu_svc(kernel, *signs(n=2100)),
    "regression": lambda kernel: jaxsvm.fit_svr(kernel, *signs(n=64), quantile=0.7),
    "classes": lambda kernel: jaxsvm.fit_multiclass(kernel, *classes(3, n=60)),
    "primal": lambda kernel: jaxsvm.fit_linear(
        signs()[0] * kernel.left.sigma, signs()[1], loss="hinge"
    ),
}


@pytest.mark.parametrize("has_x64", [False, True])
@pytest.mark.parametrize("name", STRICT_FITS)
def test_a_gradient_is_traced_under_strict_promotion(name, has_x64):
    def loss(sigma):
        model = STRICT_FITS[name](kernels.RBF(sigma) + kernels.Matern(sigma))
        return model.decision_function(signs(n=8)[0]).sum()

    strict = jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict")
    with jax.enable_x64(has_x64), strict[0], strict[1]:
        (slope,) = jax.export.export(jax.jit(jax.grad(loss)))(1.0).out_avals
    assert slope.dtype == (np.float64 if has_x64 else np.float32)
