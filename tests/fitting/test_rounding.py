"""A column that float32 would erase is refused, and harmless rounding is not."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from jaxsvm.problem.rounding import refuse_rounding
from tests.problems import classes

X, Y = classes()
SIGNS, RBF = 2 * Y - 1, kernels.RBF(10.0)
TIMES = 10 * X + [0, 1.7e9, 0]


@pytest.mark.parametrize("form", [np.asarray, np.int64, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize(
    "fit",
    [
        lambda rows: jaxsvm.fit_svc(RBF, rows, SIGNS),
        lambda rows: jaxsvm.fit_one_class(RBF + kernels.Linear(), rows),
        lambda rows: jaxsvm.fit_multiclass(kernels.Laplacian(0.1), rows, Y),
        lambda rows: jaxsvm.fit_linear(rows, SIGNS),
        lambda rows: jaxsvm.tune(RBF, rows, SIGNS),
    ],
)
def test_timestamps_are_refused_in_float32(fit, form):
    with pytest.raises(ValueError, match=r"column 1 of X.*Subtract its mean"):
        fit(form(TIMES))


def test_targets_are_too():
    with pytest.raises(ValueError, match="differences in y"):
        jaxsvm.fit_svr(RBF, X, TIMES[:, 1])


def test_an_estimator_gives_its_pytree_only_in_a_precision_that_holds_it():
    svm = jaxsvm.SVC(kernel=RBF).fit(TIMES, Y)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        _ = svm.model_
    assert not hasattr(svm, "model_")
    with jax.enable_x64(True):
        assert_allclose(
            svm.model_.decision_function(TIMES), svm.decision_function(TIMES), atol=1e-9
        )


def test_the_kernels_width_says_how_much_rounding_matters():
    day = 1.7e9 + np.random.default_rng(0).uniform(0, 86_400, (1000, 1))
    refuse_rounding("X", day, kernels.RBF(20_000.0))
    with pytest.raises(ValueError, match="column 0"):
        refuse_rounding("X", day, kernels.RBF(100.0))


@pytest.mark.parametrize(
    "column",
    [
        np.full(len(X), 1.7e9 + 1),
        0.3 + 1e-16 * X[:, 0],
        1e9 * X[:, 0],
        2000 + X[:, 0],
        np.r_[1e12 + 1, X[1:, 0]],
    ],
    ids=["constant", "constant but for rounding", "far apart", "a modest offset", "one far value"],
)
def test_harmless_rounding_is_accepted(column):
    assert jaxsvm.fit_svc(kernels.RBF(1.0), np.c_[X[:, :2], column], SIGNS).report.converged
