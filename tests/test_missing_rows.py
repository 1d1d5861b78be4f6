"""Fits that lack a class, and the slope of adding a row that a fit lacks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxsvm
from jaxsvm.kernels import RBF
from tests.problems import classes, curve

pytestmark = pytest.mark.usefixtures("x64")
X, Y = classes(3)
NEW, SIGNS, EXACT = classes(seed=1)[0], np.where(Y == 0, 1, -1), {"tol": 1e-11}


def test_absent_classes_leave_the_others_as_they_are():
    def scores(sigma, labels, n_classes, columns):
        model = jaxsvm.fit_multiclass(RBF(sigma), X[:12], labels, n_classes=n_classes)
        margins = model.decision_function(NEW, "margin")
        return jax.nn.log_softmax(margins)[:, columns].mean(), (margins, model.predict(NEW))

    with_slope, used, labels = jax.grad(scores, has_aux=True), np.array([1, 2, 4]), Y[:12]
    slope, (margins, predicted) = with_slope(1.0, labels, 3, np.arange(3))
    found, (own, called) = jax.jit(with_slope, static_argnums=2)(1.0, used[labels], 5, used)
    assert_allclose(found, slope, rtol=1e-6)
    assert_allclose(own[:, used], margins, atol=1e-6)
    assert_array_equal(called, used[predicted])
    eager = jaxsvm.fit_multiclass(RBF(1.0), X[:12], used[labels], n_classes=5)
    assert_array_equal(eager.predict(NEW), used[predicted])


FITS = {
    "hinge": lambda w: jaxsvm.fit_svc(RBF(1.0), X, SIGNS, 3.0, sample_weight=w, **EXACT),
    "squared": lambda w: jaxsvm.fit_svc(
        RBF(1.0), X, SIGNS, 3.0, loss="squared_hinge", sample_weight=w, **EXACT
    ),
    "nu-svr": lambda w: jaxsvm.fit_nu_svr(RBF(1.0), *curve(), sample_weight=w, **EXACT),
    "one class": lambda w: jaxsvm.fit_one_class(RBF(1.0), X, 0.31, sample_weight=w, **EXACT),
    "classes": lambda w: jaxsvm.fit_multiclass(RBF(1.0), X, Y, sample_weight=w, **EXACT),
}


@pytest.mark.parametrize("name", FITS)
def test_a_weight_of_zero_has_the_slope_of_adding_the_row(name):
    def loss(weights):
        shape = ["ovo"] * (name == "classes")
        return jnp.sin(FITS[name](weights).decision_function(NEW, *shape)).mean()

    weights, step = 1.0 * (np.arange(len(Y)) >= 8), 1e-6
    expected = [(loss(weights + step * unit) - loss(weights)) / step for unit in np.eye(len(Y))[:8]]
    assert np.abs(expected).max() > 1e-3
    assert_allclose(jax.grad(loss)(weights)[:8], expected, atol=2e-5, rtol=1e-3)
