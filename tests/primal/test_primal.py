"""`fit_linear`'s gradients against central differences, and its fits under `jit` and `vmap`."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import jaxsvm
from jaxsvm.primal import host_rows, newton
from tests.problems import central_differences, curve, signs

pytestmark = pytest.mark.usefixtures("x64")
(X, Y), NEW = signs(), signs(seed=1)[0]
NOISE = np.random.default_rng(2).normal(size=(128, 4))


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("squared_hinge", "l2"),
        ("hinge", "l2"),
        ("squared_hinge", "l1"),
        ("epsilon_insensitive", "l2"),
    ],
)
def test_gradients_in_C_the_weights_and_the_rows(loss, penalty):
    is_regression = "epsilon" in loss

    def score(point):
        rows, weights = X + point[1] * NOISE[:, :3], 1 + point[2] * NOISE[:, 3] ** 2
        options = {"loss": loss, "penalty": penalty, "sample_weight": weights, "tol": 1e-13}
        if is_regression:
            options["epsilon"] = point[0]
        y = curve()[1] * (1 + point[2]) if is_regression else Y
        model = jaxsvm.fit_linear(rows, y, point[0], intercept_scaling=1 + point[1], **options)
        return (model.decision_function(NEW) ** 2).mean()

    point = np.array([0.03, 0.2, 0.3])
    assert_allclose(jax.grad(score)(point), central_differences(score, point), 2e-4, atol=2e-7)


def test_jit_and_vmap_give_the_eager_fits_and_mark_bad_input():
    def score(C):
        model = jaxsvm.fit_linear(X, Y, C, tol=1e-12)
        return model.decision_function(NEW).std(), model

    slopes, models = jax.jit(jax.vmap(jax.grad(score, has_aux=True)))(np.array([0.01, 1.0, -1.0]))
    assert str(models.report.status) == "['solved', 'solved', 'invalid input']"
    assert np.isnan([slopes[2], models.bias[2]]).all()
    for k, C in enumerate([0.01, 1.0]):
        assert_allclose(models.weights[k], score(C)[1].weights, atol=1e-5)
        assert_allclose(slopes[k], central_differences(lambda C: score(C)[0], C, 1e-6), rtol=1e-4)


def test_wide_sparse_rows_eagerly_and_under_jit():
    rows = sparse.random(128, 3000, 0.01, "csr", random_state=0)
    expected = jaxsvm.LinearSVC(tol=1e-12).fit(rows, Y).decision_function(rows)

    def scores(C):
        return jaxsvm.fit_linear(rows, Y, C, tol=1e-12).decision_function(rows)

    value, slope = jax.jit(lambda C: jax.jvp(scores, (C,), (1.0,)))(1.0)
    assert_allclose([scores(1.0), value], [expected] * 2, atol=1e-5)
    assert_allclose(slope, (scores(1.001) - scores(0.999)) / 0.002, atol=1e-3)


def test_float32_stays_float32():
    model = jaxsvm.fit_linear(X.astype(np.float32), Y, loss="hinge")
    assert (model.weights.dtype, model.bias.dtype, bool(model.report.converged)) == (
        "f4",
        "f4",
        True,
    )
    assert np.mean(model.predict(X) == Y) > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"C": np.inf}, "C must be positive and finite"),
        ({"epsilon": 0.1}, "for the regression losses"),
        ({"loss": "log"}, "loss must be one of"),
        ({"penalty": "l0"}, "penalty must be one of"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit_linear(X, Y, **arguments)


def test_many_rows_on_landmarks_start_from_a_sample_and_give_the_same_model(monkeypatch):
    rows, y = signs(n=1200)
    svm = jaxsvm.NystromSVC(n_landmarks=8, tol=1e-12, random_state=0)
    expected = svm.fit(rows, y).decision_function(rows)
    sizes, solve = [], newton.solve

    def counting(problem, *rest):
        sizes.append(len(problem.loss.y))
        return solve(problem, *rest)

    monkeypatch.setattr(newton, "solve", counting)
    monkeypatch.setattr(host_rows, "SCRATCH_NUMBERS", 0)
    assert_allclose(svm.fit(rows, y).decision_function(rows), expected, atol=1e-5)
    assert sizes == [300, 1200]


@pytest.mark.parametrize(
    "svm",
    [jaxsvm.NystromSVC(n_landmarks=8, random_state=0), jaxsvm.LinearSVC(penalty="l1")],
    ids=["landmarks", "l1"],
)
def test_a_mesh_gives_the_model_of_one_device(svm):
    rows, y = signs(n=126)
    mesh = jax.sharding.Mesh(jax.devices("cpu"), ("rows",))
    alone, shared = (clone(svm).set_params(tol=1e-10, device=own) for own in (None, mesh))
    expected = alone.fit(rows, y).decision_function(rows)
    assert_allclose(shared.fit(rows, y).decision_function(rows), expected, atol=1e-4)
