"""Native distances and their derivatives, against SciPy and the JAX version."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from jaxsvm import native
from jaxsvm.rows.distances import pairwise_distances
from jaxsvm.runtime import backends

pytestmark = pytest.mark.usefixtures("x64")


def rows(seed, n_rows, n_columns, width, dtype=np.float64):
    generator = np.random.default_rng(seed)
    X, Z, weights = (
        generator.normal(size=shape)
        for shape in ((n_rows, width), (n_columns, width), (n_rows, n_columns))
    )
    return [a.astype(dtype) for a in (X, Z, generator.uniform(0.1, 2, width), weights)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("power", [1, 2])
def test_any_shape_has_scipys_distances_and_their_shares(power, dtype):
    for seed, shape in enumerate([(1, 1, 1), (3, 7, 2), (4, 16, 5), (5, 17, 33), (50, 41, 9)]):
        X, Z, scale, weights = rows(seed, *shape, dtype)
        expected = cdist(X * scale, Z * scale, "minkowski", p=power) ** power
        tol = 100 * np.finfo(dtype).eps
        assert_allclose(native.distances(X, Z, scale, power), expected, tol)
        terms = abs((X[:, None] - Z) * scale) ** power
        shares = native.feature_shares(X, Z, scale, weights, power)
        assert_allclose(shares, np.einsum("ij,ijk", weights, terms), atol=tol * terms.sum())


def test_a_term_that_overflows_has_no_share_if_it_has_no_weight():
    X, Z, weights = np.float32([[3e38], [1]]), np.float32([[4]]), np.float32([[0], [2]])
    assert native.feature_shares(X, Z, np.ones(1, np.float32), weights, 2).tolist() == [18]


def test_rows_of_other_widths_are_refused():
    with pytest.raises(ValueError, match="sizes"):
        native.distances(np.ones((2, 3)), np.ones((2, 4)), np.ones(3), 1)


@pytest.mark.parametrize("power", [1, 2])
def test_every_transformation_gives_what_the_jax_version_does(power):
    X, Z, scale, weights = rows(0, 6, 19, 3)

    def total(scale, X=X, Z=Z):
        return (weights * jax.numpy.exp(-pairwise_distances(X, Z, scale, power))).sum()

    def results():
        return (
            jax.value_and_grad(total, (0, 1, 2))(scale, X, Z),
            jax.grad(total)(scale[0]),
            jax.hessian(total)(scale),
            jax.jacrev(jax.grad(total))(scale),
            jax.vmap(jax.grad(total))(np.stack([scale, 2 * scale])),
        )

    program = jax.jit(results).lower()
    assert 'method = "feature_shares"' in program.as_text()
    with backends.impose(backends.CPU):
        expected = jax.jit(results)()
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12), program.compile()(), expected)
