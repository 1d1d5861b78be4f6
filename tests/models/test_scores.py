"""The several ways in which a fitted model scores rows agree with the plain formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from jaxsvm.gram import host_tiles
from jaxsvm.gram.prepared import PIECE_ROWS, mapped_rows
from jaxsvm.models.pairs import class_pairs
from tests.problems import classes, rbf, signs

pytestmark = pytest.mark.usefixtures("x64")


def test_each_pair_has_the_weights_and_the_margin_of_its_scores():
    X, y = classes(3)
    model = jaxsvm.fit_multiclass(kernels.Linear(), X, y, 1.0)
    weights = np.array([model.pair_coef(*pair) @ X for pair in zip(*class_pairs(3), strict=True)])
    assert_allclose(model.weights, weights, atol=1e-10)
    assert_allclose(model.margin, 1 / np.linalg.norm(weights, axis=1))
    expected = X @ weights.T + np.asarray(model.bias)[None]
    assert_allclose(model.decision_function(X, "ovo"), expected, atol=1e-10)


@pytest.mark.parametrize("n_rows", [3, 40])
def test_a_precomputed_model_scores_as_its_kernel_does(n_rows):
    X, y = classes(3)
    K = rbf(X, X, 0.5)
    given = jaxsvm.fit_multiclass(kernels.Precomputed(), K, y, tol=1e-9)
    own = jaxsvm.fit_multiclass(kernels.RBF(1.0), X, y, tol=1e-9)
    expected = own.decision_function(X[:n_rows], "ovo")
    assert_allclose(given.decision_function(K[:n_rows], "ovo"), expected, atol=1e-6)


@pytest.mark.parametrize("n_rows", [3, 40])
def test_a_linear_model_of_wide_sparse_rows_scores_by_its_weights(n_rows):
    X = sparse.random_array((60, 3000), density=0.01, format="csr", random_state=0)
    model = jaxsvm.fit_svc(kernels.Linear(), X, 2 * (np.arange(60) % 2) - 1)
    expected = X[:n_rows] @ (np.asarray(model.dual_coef) @ X) + float(model.bias)
    assert_allclose(model.decision_function(X[:n_rows]), expected, atol=1e-12)


def test_rows_in_several_pieces_are_mapped_in_order():
    X = np.random.default_rng(0).normal(size=(2 * PIECE_ROWS[1] + 5, 2))
    kernel = kernels.Mapped(jnp.tanh, kernels.RBF(1.0))
    assert_allclose(mapped_rows(kernel, X), np.tanh(X), atol=1e-14)


def test_fused_products_give_the_answers_of_tiles(monkeypatch):
    monkeypatch.setattr("jaxsvm.models.fitted.MANY_VALUES", 1)
    (X, y), (new, _) = signs(), signs(seed=1)
    svm = jaxsvm.SVC().fit(X, y)
    scores = svm.decision_function(new)
    monkeypatch.setattr(host_tiles, "SMALL_PRODUCT", 0)
    assert_allclose(svm.decision_function(new), scores, atol=1e-12)
    assert_array_equal(svm.predict(new), np.where(scores > 0, 1, -1))


def test_a_batch_of_models_must_be_mapped_over():
    X, y = classes(3)
    model = jaxsvm.fit_multiclass(kernels.RBF(1.0), X, y)
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model)
    with pytest.raises(ValueError, match="batch of models"):
        batch.decision_function(X)
