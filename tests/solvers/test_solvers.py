"""Every solver against LIBSVM, a primal solve, and cases worked by hand."""

import contextlib
import functools
import signal

import jax
import numpy as np
import pytest
import scipy.optimize
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import jaxsvm
from jaxsvm import kernels
from jaxsvm.runtime import backends, threads
from jaxsvm.solvers import few_vectors, smo_steps
from tests.kernels.test_kernels import DEFINITE
from tests.problems import ROWS, classes, curve, kkt_violation, rbf, signs

pytestmark = pytest.mark.usefixtures("x64")
every_solver = pytest.mark.parametrize("solver", ["smo", "newton", "osqp", "auto"])
X, Y = signs()
NEW = signs(seed=1)[0]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, ROWS)
RBF, LINEAR = kernels.RBF(1.0), kernels.Linear()


@functools.cache
def reference(name, loss):
    """Scores of NEW, and the support."""
    formula = DEFINITE[name][1]
    K, K_new = formula(X, X), formula(NEW, X)
    if loss == "hinge":
        svm = sklearn.svm.SVC(kernel="precomputed", C=2, tol=1e-8).fit(K, Y, WEIGHTS)
        return svm.decision_function(K_new), np.isin(np.arange(ROWS), svm.support_)

    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-12 * values[-1]
    to_features = vectors[:, kept] / np.sqrt(values[kept])
    features = np.c_[K @ to_features, np.ones(ROWS)]

    def primal(point):
        slack, w = np.maximum(1 - Y * (features @ point), 0), np.append(point[:-1], 0)
        return w @ w / 2 + 2 * WEIGHTS @ slack**2, w - 4 * (WEIGHTS * Y * slack) @ features

    start, options = np.zeros(features.shape[1]), {"gtol": 1e-9, "ftol": 0}
    point = scipy.optimize.minimize(primal, start, jac=True, method="L-BFGS-B", options=options).x
    return K_new @ to_features @ point[:-1] + point[-1], Y * (features @ point) < 1


@every_solver
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("name", DEFINITE)
def test_classifier_matches_reference(name, loss, solver):
    options = {"loss": loss, "sample_weight": WEIGHTS, "solver": solver, "tol": 1e-6}
    model = jaxsvm.fit_svc(DEFINITE[name][0], X, Y, 2.0, **options)
    scores, support = reference(name, loss)
    assert model.report.status == "solved"
    assert solver == "auto" or model.report.solver == solver
    assert model.report.duality_gap < 1e-4
    assert_allclose(model.decision_function(NEW), scores, atol=1e-3)
    assert_array_equal(model.alpha != 0, support)


@every_solver
@pytest.mark.parametrize("name", ["NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_other_formulations_match_libsvm(name, solver):
    # Half the rows for regression, whose QP then has the others' size and compiled solver.
    rows, y = curve(ROWS // 2) if name.endswith("SVR") else (X, Y)
    options = {"sample_weight": WEIGHTS[: len(y)], "solver": solver, "tol": 1e-6}
    peer = getattr(sklearn.svm, name)(gamma=0.5, tol=1e-8)
    if name in ("NuSVC", "NuSVR"):  # LIBSVM weights these otherwise
        options["sample_weight"] = None
    peer.fit(rows, y, options["sample_weight"])
    fit = {"NuSVC": jaxsvm.fit_nu_svc, "SVR": jaxsvm.fit_svr, "NuSVR": jaxsvm.fit_nu_svr}.get(name)
    model = fit(RBF, rows, y, **options) if fit else jaxsvm.fit_one_class(RBF, rows, **options)
    expected = peer.predict(NEW) if name.endswith("SVR") else peer.decision_function(NEW)
    assert model.report.converged
    assert_allclose(model.decision_function(NEW), expected, atol=1e-3)
    assert_array_equal(np.flatnonzero(model.support), np.sort(peer.support_))


@pytest.mark.parametrize("solver", ["smo", "newton", "osqp"])
def test_float32_predicts_the_same(solver):
    with jax.enable_x64(False):
        model = jaxsvm.fit_svc(DEFINITE["rbf"][0], X, Y, 2.0, sample_weight=WEIGHTS, solver=solver)
        scores = model.decision_function(NEW)
    assert (scores.dtype, str(model.report.status)) == (np.float32, "solved")
    assert_allclose(scores, reference("rbf", "hinge")[0], atol=5e-3)


def test_float32_says_when_it_cannot_reach_tol():
    model = jaxsvm.fit_svc(RBF, X.astype(np.float32), Y, 100.0, tol=1e-9, solver="smo")
    assert model.report.status == "precision limit"
    assert not model.report.converged


@pytest.mark.parametrize("C", [1.0, 2.0])
def test_a_tol_between_the_estimated_and_the_true_rounding_ends(C):
    y = np.repeat([-1.0, 1.0], 1200)  # in order, so that partial sums grow and round badly
    rows = np.random.default_rng(0).normal(size=(2400, 6)) + 0.3 * y[:, None]
    options = {"loss": "squared_hinge", "solver": "smo", "max_iter": 2_000_000}
    report = jaxsvm.fit_svc(kernels.Polynomial(1), np.float32(rows), y, C, **options).report
    assert report.usable
    assert report.kkt_violation < 0.05


@pytest.mark.parametrize("fit", [jaxsvm.fit_svc, jaxsvm.fit_svr, jaxsvm.fit_multiclass])
def test_an_eager_fit_gives_the_arrays_that_a_traced_one_does(fit):
    def model():
        y = Y > 0 if fit is jaxsvm.fit_multiclass else Y
        return fit(kernels.RBF(np.ones(())), X.astype(np.float32), y, solver="smo")

    eager, traced = jax.tree.leaves(model())[1:], jax.tree.leaves(jax.eval_shape(model))[1:]
    assert all(isinstance(leaf, jax.Array) for leaf in eager)
    assert [(a.shape, a.dtype) for a in eager] == [(a.shape, a.dtype) for a in traced]


def hard_margin(solver, X, y):
    if solver == "primal":
        return jaxsvm.fit_primal(X, y, tol=1e-8)
    return jaxsvm.fit_svc(LINEAR, X, y, np.inf, solver=solver, tol=1e-8)


@pytest.mark.parametrize("solver", ["smo", "newton", "osqp", "auto", "primal"])
def test_hard_margin(solver):
    # Only the first two rows, at x₁ = 1 and 5, are near the plane x₁ = 3.
    rows = np.c_[3 + Y * (2.5 + np.abs(X[:, 0])), X[:, 1:]]
    rows[:2] = [[1, 0, 0], [5, 0, 0]]
    model = hard_margin(solver, rows, Y)
    assert_allclose([*model.weights, model.bias, model.margin], [0.5, 0, 0, -1.5, 2], atol=1e-6)
    assert_allclose(model.alpha[:2], 1 / 8, atol=1e-6)
    assert model.support.sum() == 2

    inseparable = hard_margin(solver, X, Y)
    assert inseparable.report.status == "not separable"
    assert np.isnan(inseparable.predict(NEW)).all()


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_soft_primal_matches_reference(loss):
    model = jaxsvm.fit_primal(X, Y, 2.0, loss=loss, sample_weight=WEIGHTS, tol=1e-6)
    assert_allclose(model.decision_function(NEW), reference("linear", loss)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "scale", "C"), [(kernels.RBF(4.0), 1, 2.0**15), (LINEAR, [1, 30, 1000], 1.0)]
)
def test_auto_turns_to_newton_in_hard_corners(kernel, scale, C):
    model = jaxsvm.fit_svc(kernel, X * scale, Y, C)
    assert (str(model.report.status), str(model.report.solver)) == ("solved", "newton")
    assert model.report.iterations < 10_000
    K, box = np.asarray(kernel(X * scale, X * scale)), np.sort([0 * Y, C * Y], axis=0)
    assert kkt_violation(K, Y, np.asarray(model.dual_coef), *box) < 1e-3


@pytest.mark.parametrize("width", [3, 300], ids=["in chunks", "wide, in squares"])
def test_more_rows_than_are_stored(width):
    rows, y = signs(n=2600, d=width, spread=1.8)
    model = jaxsvm.fit_svc(kernels.RBF(width**0.5), rows, y, 3.0, solver="smo", tol=1e-7)
    K, box = rbf(rows, rows, 0.5 / width), np.sort([0 * y, 3 * y], axis=0)
    assert kkt_violation(K, y, np.asarray(model.dual_coef), *box) < 1e-7
    assert_allclose(model.decision_function(rows), K @ model.dual_coef + model.bias, atol=1e-10)


def test_a_custom_kernel_may_call_another_on_many_rows():
    rows, y = signs(n=2600)
    nested = kernels.Custom(lambda _, x, z: RBF(x[None], z[None])[0, 0], ())
    scores = (jaxsvm.fit_svc(k, rows, y, tol=1e-6).decision_function(rows) for k in (nested, RBF))
    assert_allclose(*scores, atol=1e-4)


MANY, MANY_Y = signs(n=2400)
MANY_TARGETS = curve(2400)
# Each formulation's fit, and LIBSVM's. A squared hinge is a hard margin with a ridge.
FORMULATIONS = {
    "SVC": lambda **options: jaxsvm.fit_svc(RBF, MANY, MANY_Y, **options),
    "squared": lambda **options: jaxsvm.fit_svc(RBF, MANY, MANY_Y, loss="squared_hinge", **options),
    "NuSVC": lambda **options: jaxsvm.fit_nu_svc(RBF, MANY, MANY_Y, **options),
    "SVR": lambda **options: jaxsvm.fit_svr(RBF, *MANY_TARGETS, **options),
    "NuSVR": lambda **options: jaxsvm.fit_nu_svr(RBF, *MANY_TARGETS, **options),
    "OneClassSVM": lambda **options: jaxsvm.fit_one_class(RBF, MANY, **options),
}


@functools.cache
def libsvm_scores(name):
    if name == "squared":
        K = rbf(MANY, MANY, 0.5) + np.eye(len(MANY)) / 2
        peer = sklearn.svm.SVC(kernel="precomputed", C=1e9, tol=1e-8).fit(K, MANY_Y)
        return peer.decision_function(rbf(NEW, MANY, 0.5))
    peer = getattr(sklearn.svm, name)(gamma=0.5, tol=1e-8)
    if name.endswith("SVR"):
        return peer.fit(*MANY_TARGETS).predict(NEW)
    return peer.fit(MANY, MANY_Y).decision_function(NEW)


@pytest.mark.parametrize("name", FORMULATIONS)
@pytest.mark.parametrize("backend", [None, backends.CPU], ids=["native", "JAX loop"])
def test_every_formulation_above_the_working_set(name, backend):
    with backends.impose(backend):
        assert backends.current().host.working_set(len(MANY), is_stored=False) < len(MANY)
        model = FORMULATIONS[name](solver="smo", tol=1e-5)
    assert model.report.converged
    assert_allclose(model.decision_function(NEW), libsvm_scores(name), atol=2e-3)


@pytest.mark.parametrize(("name", "solver"), [("NuSVR", "auto"), ("SVC", "newton")])
def test_above_the_working_set_under_jit(name, solver):
    model = jax.jit(lambda tol: FORMULATIONS[name](solver=solver, tol=tol))(1e-5)
    assert model.report.converged
    assert_allclose(model.decision_function(NEW), libsvm_scores(name), atol=2e-3)


def test_weights_of_zero_on_all_the_rows_of_an_evenly_spaced_sample():
    rows, y = signs(n=few_vectors.FEWEST_ROWS, spread=3.0)
    weights = np.ones(len(y))
    weights[np.linspace(0, len(y) - 1, few_vectors.SAMPLE_ROWS, dtype=int)] = 0
    model = jaxsvm.fit_svc(RBF, rows, y, sample_weight=weights, tol=1e-6)
    peer = sklearn.svm.SVC(gamma=0.5, tol=1e-8).fit(rows[weights > 0], y[weights > 0])
    assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)


def test_warm_start_and_limits():
    model = jaxsvm.fit_svc(RBF, X, Y, 5.0)
    assert jaxsvm.fit_svc(RBF, X, Y, 5.0, init=model).report.iterations == 0
    nearby = [jaxsvm.fit_svc(RBF, X, Y, 5.1, init=init).report.iterations for init in (model, None)]
    assert nearby[0] < nearby[1]
    assert jaxsvm.fit_svc(RBF, X, Y, max_iter=3).report.status == "iteration limit"
    assert jaxsvm.fit_svc(RBF, X, Y, max_time=1e-9).report.status == "time limit"


def test_a_ctrl_c_that_python_dropped_still_stops_the_fit(monkeypatch):
    def improve(*arguments, real=smo_steps.improve):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(smo_steps, "improve", improve)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            jaxsvm.fit_svc(RBF, X, Y)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_a_warm_start_scales_only_the_copies_that_contradict_each_other():
    rows, y, narrow = np.r_[X[:-8], X[:8]], np.r_[Y[:-8], -Y[:8]], kernels.RBF(0.2)
    earlier = jaxsvm.fit_svc(narrow, rows, y, 1e3, tol=1e-6)
    model = jaxsvm.fit_svc(narrow, rows, y, 4e3, init=earlier)
    assert (model.report.converged, model.report.iterations) == (True, 0)
    assert_allclose(model.decision_function(NEW), earlier.decision_function(NEW), atol=1e-5)


def test_threads_give_blas_back_as_it_was():
    def counts(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = counts()
    assert threads.parallel_map(counts, [0, 1]) == [{1} if threads.n_threads() > 1 else before] * 2
    assert counts() == before


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_objectives_meet_only_at_the_solution(loss):
    model = jaxsvm.fit_svc(RBF, X, Y, 2.0, loss=loss, tol=1e-9)
    beta, K = np.asarray(model.dual_coef), rbf(X, X, 0.5)
    slack = np.maximum(1 - Y * (K @ beta + model.bias), 0)
    expected = beta @ K @ beta / 2 + 2 * (slack ** (1 if loss == "hinge" else 2)).sum()
    for factor, is_optimal in ((1, True), (0.9, False)):
        point = (RBF, X, Y, factor * model.alpha)
        dual = jaxsvm.dual_objective(*point, 2.0, loss=loss)
        primal = jaxsvm.primal_objective(*point, model.bias, 2.0, loss=loss)
        assert np.isclose([dual, primal], expected, rtol=1e-7).tolist() == [is_optimal] * 2
        assert (max(jaxsvm.kkt_residuals(*point, model.bias, 2.0, loss=loss)) < 1e-7) == is_optimal


def test_multiclass_matches_libsvm():
    rows, y = classes(4)
    model = jaxsvm.fit_multiclass(RBF, rows, y, 2.0, tol=1e-6)
    peer = sklearn.svm.SVC(C=2, gamma=0.5, tol=1e-8, break_ties=True).fit(rows, y)
    assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)
    assert_array_equal(model.predict(NEW), peer.predict(NEW))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.where(X > 2, np.nan, X)}, "X contains NaN"),
        ({"X": X[:, 0]}, "matrix of rows"),
        ({"y": Y[1:]}, "each of the 128 rows"),
        ({"y": np.ones(ROWS)}, "only one class"),
        ({"y": (Y + 1) / 2}, "only −1 and \\+1"),
        ({"C": 0.0}, "C must be positive"),
        ({"sample_weight": -WEIGHTS}, "must not be negative"),
        ({"solver": "sgd"}, "solver must be one of"),
        ({"loss": "l2"}, "loss must be one of"),
        ({"kernel": kernels.Precomputed()}, "must be square"),
        ({"X": np.zeros((7000, 1)), "y": np.resize(Y, 7000), "solver": "osqp"}, "solver='auto'"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit_svc(**{"kernel": RBF, "X": X, "y": Y} | changes)
