"""The certificate's float32 bounds, against float64 products of whole matrices."""

import dataclasses

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from jaxsvm.gram import host_tiles
from jaxsvm.gram.matrices import gram_of, stored
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import in_numpy
from jaxsvm.solvers import clearing
from tests.problems import classes, curve, kkt_violation, rbf

pytestmark = pytest.mark.usefixtures("x64")
N = 2500


@np.errstate(all="ignore")
def rounded_product(kernel, X, coef, is_stored):
    gram = gram_of(in_numpy(kernel), X)
    rounded = stored(gram.single_precision()) if is_stored else gram.single_precision()
    return clearing.product_and_error(gram, rounded, coef, np.ones(len(coef), bool), np.inf)


@pytest.mark.parametrize("form", ["tiled", "fused", "stored", "sparse", "widths"])
def test_the_error_is_within_its_bound(form, monkeypatch):
    if form == "fused":
        monkeypatch.setattr(host_tiles, "SMALL_PRODUCT", 0)
    for seed in range(6):
        random = np.random.default_rng(seed)
        scale = 10 ** random.uniform(-6, 6)
        X = scale * (random.standard_t(4, (600, 8)) + 1000 * (seed % 2))
        if form == "sparse":
            X = scale * sparse.random_array(
                (600, 900), density=0.02, format="csr", random_state=random
            )
        sigma = scale * 10 ** random.uniform(0, 1, 8 if form == "widths" else None)
        # Of one sign, so that errors add up, or of both, so that the sum cancels.
        coef = 10 ** random.uniform(-3, 3, 600) * random.choice([1, 1 - seed % 3], 600)
        arguments = (kernels.RBF(sigma), as_matrix(X, "X"), coef, form == "stored")
        sums, error = rounded_product(*arguments)
        rows = (X.toarray() if form == "sparse" else X) / sigma
        K = rbf(rows, rows, 0.5)
        assert (np.abs(sums - K @ coef) <= error).all()
        assert np.median(error / (K @ np.abs(coef) + 1e-9)) < 1e-3


@pytest.mark.parametrize(("scale", "far"), [(1e-20, 0), (1e20, 0), (1, 999_999_999)])
def test_there_is_no_bound_where_float32_fails(scale, far):
    X = scale * np.random.default_rng(0).normal(size=(600, 8))
    X[:2, 0] += far
    assert rounded_product(kernels.RBF(scale), X, np.ones(600), False) is None


@pytest.fixture
def cleared(monkeypatch):
    """How many variables each certificate left with only a bound."""
    counts, resolve = [], clearing.resolve

    def counting(*arguments):
        residual, is_bound = resolve(*arguments)
        counts.append(is_bound.sum())
        return residual, is_bound

    monkeypatch.setattr(clearing, "LEAST_WORK", 1)
    monkeypatch.setattr(clearing, "resolve", counting)
    # So that these rows are too many for a stored matrix, as they are under `jit`.
    host = dataclasses.replace(backends.NATIVE.host, stored_rows=2048)
    monkeypatch.setattr(backends, "NATIVE", backends.NATIVE._replace(host=host))
    monkeypatch.setattr(host_tiles, "SMALL_PRODUCT", 2**22)
    return counts


@pytest.mark.parametrize("exaggeration", [0.2, 300])
def test_a_cleared_fit_meets_tol_on_every_row(exaggeration, cleared, monkeypatch):
    """Loose bounds hide violators among the cleared rows, if anything can."""
    monkeypatch.setattr(clearing, "HIGHER_ORDERS", exaggeration)
    X, y = classes(n=N, d=8)
    y = 2.0 * y - 1
    model = jaxsvm.fit_svc(kernels.RBF(2.0), X, y, 5.0, tol=1e-6)
    beta, bounds = np.asarray(model.dual_coef), (np.minimum(5 * y, 0), np.maximum(5 * y, 0))
    violation = kkt_violation(rbf(X, X, 0.125), y, beta, *bounds)
    assert violation <= 1e-6
    assert_allclose(model.report.kkt_violation, violation, atol=1e-10)
    assert cleared[-1] > (N / 3 if exaggeration < 1 else 0)


@pytest.mark.parametrize("name", ["NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_formulation_still_agrees_with_libsvm(name, cleared):
    X, y = curve(n=N, d=8) if name.endswith("R") else classes(n=N, d=8)
    ours, peer = (getattr(module, name)(tol=1e-6).fit(X, y) for module in (jaxsvm, sklearn.svm))
    scores = "predict" if name.endswith("R") else "decision_function"
    assert_allclose(getattr(ours, scores)(X), getattr(peer, scores)(X), atol=1e-3)
    assert cleared[-1] > 0
