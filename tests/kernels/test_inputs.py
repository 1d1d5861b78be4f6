"""What a kernel says about itself, and how it selects from its input."""

import numpy as np
import pytest

import jaxsvm
from jaxsvm import kernels
from jaxsvm.gram.operator import kernel_values

X = np.random.default_rng(0).normal(size=(40, 3))
K = X @ X.T


class Renamed(kernels.Linear):
    pass


class Squared(kernels.Linear):
    def profile(self, inner):
        return (inner + 1) ** 2


def test_only_the_plain_inner_product_is_linear():
    assert kernels.Linear().is_linear
    assert Renamed().is_linear
    for kernel in (Squared(), 2.0 * kernels.Linear(), kernels.RBF(1.0), kernels.Precomputed()):
        assert not kernel.is_linear


def test_a_subclass_of_linear_keeps_its_own_formula():
    y = np.where((X**2).sum(axis=1) > 2.5, 1, -1)
    own, expected = (
        jaxsvm.fit_svc(kernel, X, y, 1.0, tol=1e-6) for kernel in (Squared(), kernels.Polynomial(2))
    )
    np.testing.assert_allclose(
        own.decision_function(X[:5]), expected.decision_function(X[:5]), 1e-3
    )
    assert not hasattr(own, "weights")


def test_features_and_their_matrix_give_the_same_subset():
    rows, training = np.array([7, 2, 9]), np.array([1, 5, 3, 30])
    for kernel, given in ((kernels.Linear(), X), (kernels.Precomputed(), K)):
        new, known = (kernel.subset(given, own, training) for own in (rows, training))
        np.testing.assert_allclose(kernel_values(kernel, new, known), X[rows] @ X[training].T, 1e-5)


def test_held_out_rows_follow_the_training_rows():
    np.testing.assert_allclose(kernels.Linear().with_held_out(X[:30], X[30:]), X, 1e-6)
    whole = kernels.Precomputed().with_held_out(K[:30, :30], K[30:, :30])
    np.testing.assert_allclose(whole[:, :30], K[:, :30], 1e-6)
    np.testing.assert_array_equal(whole, whole.T)


def test_a_precomputed_training_matrix_must_be_square():
    with pytest.raises(ValueError, match="must be square"):
        kernels.Precomputed().training_matrix(K[:30])
