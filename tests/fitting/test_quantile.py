"""Quantile regression, against scikit-learn's linear programme and finite differences."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import QuantileRegressor

import jaxsvm
from jaxsvm import kernels

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (300, 2))
y = X @ [2.0, -1.0] + rng.exponential(size=300)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.85])
def test_a_weak_penalty_gives_the_linear_programme_s_quantile(quantile):
    ours = jaxsvm.SVR(kernel="linear", C=1e4, epsilon=0, quantile=quantile, tol=1e-8).fit(X, y)
    exact = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    assert_allclose(ours.predict(X), exact.predict(X), atol=0.02)
    assert abs((y < ours.predict(X)).mean() - quantile) < 0.02


def test_slope_in_the_quantile():
    def mean_prediction(quantile):
        model = jaxsvm.fit_svr(kernels.RBF(1.0), X, y, 3.0, quantile=quantile, tol=1e-10)
        return model.predict(X[:20]).mean()

    with jax.enable_x64(True):
        expected = (mean_prediction(0.71237 + 1e-6) - mean_prediction(0.71237 - 1e-6)) / 2e-6
        assert_allclose(jax.grad(mean_prediction)(0.71237), expected, rtol=1e-3)


@pytest.mark.parametrize("quantile", [0, 1, -0.2])
def test_a_quantile_out_of_range_is_refused(quantile):
    with pytest.raises(ValueError, match="quantile"):
        jaxsvm.SVR(quantile=quantile).fit(X, y)
    with pytest.raises(ValueError, match="quantile"):
        jaxsvm.fit_svr(kernels.RBF(1.0), X, y, quantile=quantile)
