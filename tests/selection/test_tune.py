import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict

import jaxsvm
from jaxsvm import kernels
from jaxsvm.selection import losses, quasi_newton
from tests.problems import ROWS, central_differences, classes, curve, signs

pytestmark = pytest.mark.usefixtures("x64")
X, Y = signs()
FOLDS = KFold(5)


def softplus(scores, y, weights):
    return weights @ jax.nn.softplus(-y * scores) / weights.sum()


def libsvm_loss(sigma, C):
    svm = sklearn.svm.SVC(C=C, gamma=0.5 / sigma**2, tol=1e-8)
    scores = cross_val_predict(svm, X, Y, cv=FOLDS, method="decision_function")
    return np.logaddexp(0, -Y * scores).mean()


def test_descent_reaches_the_best_of_a_sweep():
    sigmas, Cs = np.geomspace(0.3, 10, 5), np.array([10, 0.1, 1])
    options = {"cv": FOLDS, "loss": softplus, "tol": 1e-6}
    swept = jaxsvm.sweep([kernels.RBF(sigma) for sigma in sigmas], X, Y, Cs, **options)
    assert_allclose(swept.loss, [[libsvm_loss(s, C) for C in Cs] for s in sigmas], atol=1e-4)
    assert swept.loss[swept.best] == swept.loss.min()

    tuned = jaxsvm.tune(kernels.RBF(0.3), X, Y, 0.1, **options)
    assert tuned.loss == tuned.history.loss.min() < 1.01 * swept.loss.min()
    assert_allclose(tuned.loss, libsvm_loss(float(tuned.kernel.sigma), float(tuned.C)), atol=1e-4)
    refitted = jaxsvm.fit_svc(tuned.kernel, X, Y, tuned.C, tol=1e-6)
    assert_allclose(tuned.model.decision_function(X), refitted.decision_function(X))


SGD = optax.sgd(1.0)
PROBLEMS = {
    "binary": (X, Y, {}),
    "multiclass": (*classes(3), {"n_classes": 3}),
    "regression": (*curve(), {"epsilon": 0.2}),
    "tiles": (X, Y, {"cache_size": 0.01, "solver": "smo"}),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_step_is_the_true_gradient(name):
    rows, y, options = PROBLEMS[name]
    options = options | {"tol": 1e-10, "optimizer": SGD, "refit": False}

    def tune(logs, max_steps):
        return jaxsvm.tune(
            kernels.RBF(np.exp(logs[0])), rows, y, np.exp(logs[1]), max_steps=max_steps, **options
        )

    tried = tune([0.2, 0.5], 1).history.params
    step = [np.diff(np.log(tried[name]))[0] for name in ("sigma", "C")]
    expected = central_differences(lambda logs: tune(logs, 0).loss, [0.2, 0.5])
    assert_allclose(step, -expected, rtol=1e-3)


def test_never_worse_than_the_start():
    tuned = jaxsvm.tune(kernels.RBF(2.0), X, Y, optimizer=optax.sgd(-30.0), max_steps=1)
    assert tuned.history.loss[1] > tuned.history.loss[0] == tuned.loss
    assert_allclose([tuned.kernel.sigma, tuned.C], [2, 1])


def test_bounds_fixed_and_the_leaves_of_a_sum():
    kernel = 0.1 * kernels.Polynomial(2, 1.0, 0.5) + kernels.RBF(0.2)
    options = {"bounds": {"right.sigma": (0.1, 0.3)}, "fixed": ["C", "left.kernel.gamma"]}
    tuned = jaxsvm.tune(kernel, X, Y, 2.0, refit=False, **options)
    assert set(tuned.history.params) == {"left.weight", "left.kernel.coef0", "right.sigma"}
    assert (tuned.C, tuned.kernel.left.kernel.gamma) == (2, 1)
    assert (np.abs(tuned.history.params["right.sigma"] - 0.2) <= 0.1 + 1e-12).all()
    assert tuned.loss < tuned.history.loss[0]


def test_validation_set_and_splitters():
    def start_loss(rows, y, **options):
        return jaxsvm.sweep(
            [kernels.RBF(1.0)], rows, y, [1.0], loss=softplus, tol=1e-6, **options
        ).loss[0, 0]

    def expected(splits):
        fits = [(sklearn.svm.SVC(gamma=0.5, tol=1e-8).fit(X[a], Y[a]), b) for a, b in splits]
        return np.logaddexp(
            0, np.concatenate([-Y[b] * svm.decision_function(X[b]) for svm, b in fits])
        ).mean()

    groups, cut = np.arange(ROWS) // 8, [(np.arange(90), np.arange(90, ROWS))]
    assert_allclose(
        start_loss(X[:90], Y[:90], validation=(X[90:], Y[90:])), expected(cut), atol=1e-5
    )
    for cv, given in ((GroupKFold(5), groups), (TimeSeriesSplit(5), None)):
        assert_allclose(
            start_loss(X, Y, cv=cv, groups=given), expected(cv.split(X, Y, given)), atol=1e-5
        )


def test_a_validation_set_may_be_sparse_or_precomputed():
    def loss(kernel, train, new):
        options = {"validation": (new, Y[90:]), "max_steps": 0, "tol": 1e-8, "refit": False}
        return jaxsvm.tune(kernel, train, Y[:90], **options).loss

    rbf, rows = kernels.RBF(1.0), sparse.csr_array(X)
    K, expected = np.asarray(rbf(X, X[:90])), loss(rbf, X[:90], X[90:])
    assert_allclose(loss(rbf, rows[:90], rows[90:]), expected, rtol=1e-6)
    assert_allclose(loss(kernels.Precomputed(), K[:90], K[90:]), expected, rtol=1e-6)


def test_under_jit_the_places_that_an_early_stop_leaves_are_nan():
    def history(C):
        options = {"fixed": ["sigma"], "refit": False, "solver": "smo", "cv": 2, "tol": 1e-8}
        return jaxsvm.tune(kernels.RBF(1.0), X, Y, C, **options).history

    eager, traced = history(0.5), jax.jit(history)(0.5)
    assert len(eager.loss) < len(traced.loss) == 21
    for found, expected in zip(jax.tree.leaves(traced), jax.tree.leaves(eager), strict=True):
        assert_allclose(found[: len(expected)], expected, rtol=1e-4)
        assert np.isnan(found[len(expected) :]).all()


def test_under_jit_with_an_optimizer_that_searches_lines():
    options = {"optimizer": optax.lbfgs(), "max_steps": 2, "refit": False, "solver": "smo"}
    tuned = jax.jit(lambda C: jaxsvm.tune(kernels.RBF(0.3), X, Y, C, **options))(0.5)
    start = jaxsvm.tune(kernels.RBF(0.3), X, Y, 0.5, max_steps=0, refit=False)
    assert_allclose(tuned.history.loss[0], start.loss, rtol=1e-3)
    assert tuned.loss < 0.9 * start.loss


def test_sweep_under_vmap():
    def losses_at(sigma):
        return jaxsvm.sweep(
            [kernels.RBF(sigma)], X, Y, [1.0, 10.0], cv=FOLDS, loss=softplus, solver="smo"
        ).loss[0]

    expected = [[libsvm_loss(sigma, C) for C in (1, 10)] for sigma in (1, 2)]
    assert_allclose(jax.jit(jax.vmap(losses_at))(np.array([1.0, 2.0])), expected, atol=1e-3)


def test_out_of_time_returns_the_start_and_says_so():
    with pytest.warns(UserWarning, match="returns its start"):
        tuned = jaxsvm.tune(kernels.RBF(2.0), X, Y, max_time=1e-9)
    assert (tuned.C, tuned.loss) == (1, np.inf)


@pytest.mark.parametrize("name", losses.CLASSIFICATION)
def test_calibrated_losses_ignore_scale_but_not_shift(name):
    loss, scores, weights = jax.jit(losses.CLASSIFICATION[name]), Y + X[:, 2], np.ones(ROWS)
    assert_allclose(loss(1e-4 * scores, Y, weights), loss(scores, Y, weights))
    assert loss(scores + 3, Y, weights) > 1.2 * loss(scores, Y, weights)


def test_default_optimizer_follows_a_curved_valley():
    def rosenbrock(p):
        return (1 - p[0]) ** 2 + 20 * (p[1] - p[0] ** 2) ** 2

    def step(carry, _):
        point, state = carry
        value, slope = jax.value_and_grad(rosenbrock)(point)
        update, state = quasi_newton.update(slope, state, point, value=value)
        return (point + update, state), None

    start = jnp.array([-1.0, 1.0])
    (_, state), _ = jax.lax.scan(step, (start, quasi_newton.init(start)), length=60)
    assert_allclose(state.best, [1, 1], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": ["gamma"]}, "there are C, sigma"),
        ({"fixed": ["C", "sigma"]}, "nothing to tune"),
        ({"bounds": {"C": (2, 3)}}, "outside its bounds"),
        ({"C": np.inf}, "list it in fixed"),
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": [([0, 1], [500])]}, "indices of the 128 rows"),
        ({"groups": Y}, "needs a splitter"),
        ({"loss": "squared_error"}, "loss must be one of 'brier'"),
        ({"validation": (X[:, :2], Y)}, "matrix of 3 columns"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.tune(kernels.RBF(1.0), X, Y, **options)
