"""Linear kernels on many wide rows, which go through the primal solver and keep their meaning."""

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, normalize

import jaxsvm
from jaxsvm.primal import derivative, hessian, wide
from jaxsvm.selection import in_primal
from jaxsvm.selection.objective import Objective

GENERATOR = np.random.default_rng(0)
ROWS = normalize(sparse.random(1400, 900, 0.01, "csr", random_state=0))
SCORES = ROWS @ GENERATOR.normal(size=900) + 0.5 * GENERATOR.normal(size=1400) + 0.4
(X, NEW), Y = (ROWS[:1200], ROWS[1200:]), SCORES[:1200]
WEIGHTS = GENERATOR.integers(1, 4, 1200) * (np.arange(1200) % 20 > 0)


@pytest.mark.parametrize(("name", "y"), [("SVC", Y > 0), ("SVR", Y)])
def test_a_fit_is_libsvms_and_leaves_smo_little_to_do(name, y):
    used = WEIGHTS > 0
    peer = getattr(sklearn.svm, name)(kernel="linear", tol=1e-6)
    peer.fit(X[used], y[used], WEIGHTS[used])
    ours = getattr(jaxsvm, name)(kernel="linear", tol=1e-4).fit(X, y, WEIGHTS)
    assert_allclose(ours.coef_.toarray(), peer.coef_.toarray(), atol=1e-3)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-4)
    assert np.max(ours.n_iter_) < np.max(peer.n_iter_) / 20
    # With a column that no support vector has.
    ours = ours.fit(X.multiply(np.arange(900) > 0).tocsr(), y)
    scores = getattr(ours, "decision_function", ours.predict)(NEW)
    assert_allclose(scores, NEW @ ours.coef_.toarray()[0] + ours.intercept_, atol=1e-10)


def objective_of(tuner, y, monkeypatch):
    """The first that the tuner descends on, its rows and its settings."""
    seen, choose = [], Objective.fitter
    monkeypatch.setattr(Objective, "fitter", lambda *a: seen.append(a) or choose(*a))
    tuner.fit(X, y)
    return seen[0]


@pytest.mark.parametrize(
    ("tuner", "y"),
    [
        (jaxsvm.TunedSVC("linear", scoring="f1"), Y > 1),
        (jaxsvm.TunedSVC("linear"), np.digitize(Y, [0, 0.9])),
        (jaxsvm.TunedSVR("linear"), Y),
    ],
)
def test_the_tuners_scores_are_libsvms_and_its_slopes_are_differences(tuner, y, monkeypatch, x64):
    monkeypatch.setattr(wide, "MANY_SPARSE_ROWS", 500)
    monkeypatch.setattr(derivative, "ROUGH_WIDTH", 1e-4)
    monkeypatch.setattr(derivative, "ROUGH_REDUCTION", 1e-6)
    objective, rows, settings = objective_of(
        tuner.set_params(max_steps=0, tol=1e-11, cv=2), y, monkeypatch
    )
    runner, start = objective.fitter(rows, settings), objective.space.encode({"C": 0.5})
    assert type(runner) is in_primal.PrimalFits
    tasks = objective.validation.tasks
    cold = wide.Expansion(np.zeros((*tasks.splits.shape, tasks.size)), *[tasks.splits] * 2)
    point = objective.evaluate(runner, start, cold)

    at, matrix = jax.device_get(objective.space.decode(start)), rows.to_scipy().toarray()
    matrix = matrix[tasks.rows(np.int32(0))[0]] if tasks.pairs else matrix
    targets, weights = tasks.problem(0, 1)
    peer = sklearn.svm.SVC(kernel="precomputed", C=float(at.C), tol=1e-6)
    if at.epsilon is not None:
        peer = sklearn.svm.SVR(**{"kernel": "precomputed", "C": peer.C}, epsilon=float(at.epsilon))
    weights = weights * (1 if at.class_ratio is None else at.class_ratio ** (targets / 2))
    K = matrix @ matrix[weights > 0].T
    peer.fit(K[weights > 0], targets[weights > 0], weights[weights > 0])
    expected = getattr(peer, "decision_function", peer.predict)(K[tasks.held[0, 1]])
    assert_allclose(point.scores[0, 1], expected, atol=5e-3)

    for name, slope in objective.gradient(runner, point).items():
        moved = (start | {name: start[name] + step} for step in (1e-4, -1e-4))
        above, below = (objective.evaluate(runner, near, point.fits).value for near in moved)
        assert_allclose(slope, (above - below) / 2e-4, rtol=0.05)


def test_a_tuner_finds_the_grids_best():
    tuned = jaxsvm.TunedSVC("linear").fit(X, Y > 0)
    with jax.enable_x64(True):
        signs, prices = np.sign(Y), tuned.best_params_["C"] * np.array([0.3, 1, 3])
        losses = np.asarray(jaxsvm.sweep([jaxsvm.kernels.Linear()], X, signs, prices).loss[0])
    assert losses[1] < 1.01 * losses.min()
    assert type(tuned.best_estimator_) is jaxsvm.SVC


@pytest.mark.parametrize(
    ("estimator", "name", "y"),
    [
        (jaxsvm.LinearSVC(tol=1e-10, class_weight="balanced"), "C", np.digitize(Y, [0, 0.9])),
        (
            make_pipeline(MaxAbsScaler(), jaxsvm.LinearSVR(tol=1e-10, fit_intercept=False)),
            "linearsvr__C",
            Y,
        ),
    ],
)
def test_a_sweep_along_C_gives_the_grids_scores(estimator, name, y, monkeypatch):
    monkeypatch.delattr(jaxsvm.SweepCV, "_one_at_a_time")  # which would hide a failure
    grid, weights = {name: [0.3, 0.01, 0.1]}, {name.replace("C", "sample_weight"): WEIGHTS}
    ours, peer = (
        search(estimator, grid, cv=2, return_train_score=True).fit(X, y, **weights)
        for search in (jaxsvm.SweepCV, GridSearchCV)
    )
    for key in ("mean_test_score", "mean_train_score"):
        assert_allclose(ours.cv_results_[key], peer.cv_results_[key], rtol=1e-4)
    assert_array_equal(ours.predict(NEW), peer.predict(NEW))


def test_the_hinge_converges_with_a_large_C_and_a_large_intercept():
    svm = jaxsvm.LinearSVC(C=10, loss="hinge", intercept_scaling=100, tol=1e-8).fit(X, Y > 0)
    assert svm.n_iter_ < 150


def test_max_time_ends_a_newton_step_part_of_the_way(monkeypatch):
    now, times = [0.0], hessian.Hessian.times

    def slowly(*arguments):
        now[0] += 1
        return times(*arguments)

    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(hessian.Hessian, "times", slowly)
    with pytest.warns(ConvergenceWarning, match="time limit"):
        jaxsvm.LinearSVC(C=1e4, loss="hinge", max_time=30).fit(X, Y > 0)
    assert now[0] <= 32
