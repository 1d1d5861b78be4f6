"""The kernel operator's two schedulers against each other and against whole matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxsvm import kernels
from jaxsvm.gram import host_tiles, matrices
from jaxsvm.gram.linear import linear_product
from jaxsvm.gram.operator import kernel_matrix, kernel_slope
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import in_numpy
from jaxsvm.solvers.settings import Settings
from tests.devices.traffic import watching

pytestmark = pytest.mark.usefixtures("x64")


class Cauchy(kernels.Kernel):
    scale: float = kernels.positive()

    def evaluate(self, x, z):
        return 1 / (1 + ((x - z) ** 2).sum() / self.scale)


def problem(name, seed):
    """A kernel and rows for it. Their numbers fall on no tile's edge."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(650, 50 if name == "mirrored" else 3))
    if name == "far rows":
        X[::50, 0] = 999_999_999
    if name == "sparse":
        X = sparse.random_array((650, 3000), density=0.005, format="csr", random_state=generator)
    widths = generator.uniform(0.5, 2, 3)
    kernel = {"own": Cauchy(2.0), "widths": kernels.Laplacian(widths), "linear": kernels.Linear()}
    kernel = kernel.get(name, kernels.RBF(widths if name == "far rows" else 2.0))
    return jax.tree.map(np.asarray, kernel), as_matrix(X, "X"), np.asarray(kernel(X, X)), generator


def by_both(function, *arguments):
    return function(*arguments), jax.jit(function)(*arguments)


def work(kernel, X, coef, rows, labels):
    K, columns = kernel_matrix(kernel, X, X), coef[:, 0] != 0
    xp = np if isinstance(coef, np.ndarray) else jnp
    some, every = xp.arange(7, 600, 4), xp.arange(650)
    gram = type(K)(K.kernel, K.rows, K.rows)
    return {
        "block": K.block(some, every),
        "square": gram.block(every, every),
        "product": xp.where(rows, K.times(coef[:, 0], columns, rows), 0),
        "by class": K.times_by_class(coef, labels, 3),
    }


@pytest.mark.parametrize("name", ["rbf", "mirrored", "far rows", "sparse", "own", "linear"])
def test_blocks_and_products(name, monkeypatch):
    monkeypatch.setattr("jaxsvm.gram.scan_tiles.BAND_VALUES", 1)
    for seed in range(2):
        monkeypatch.setattr(host_tiles, "SMALL_PRODUCT", (0, 2**22)[seed])
        kernel, X, K, generator = problem(name, seed)
        coef = generator.normal(size=(650, 2)) * (generator.random((650, 1)) < 0.9)
        rows, labels = generator.random(650) < 0.8, generator.choice([0, 2, 3], 650)
        expected = {
            "block": K[7:600:4],
            "square": K,
            "product": rows * (K @ coef[:, 0]),
            "by class": [K @ (coef * (labels == label)[:, None]) for label in range(3)],
        }
        for found in by_both(work, kernel, X, coef, rows, labels):
            for key, values in expected.items():
                assert_allclose(found[key], values, atol=1e-11, err_msg=key)


@pytest.mark.parametrize("name", ["linear", "sparse"])
def test_a_linear_product_goes_through_the_normal(name):
    _, X, _, generator = problem(name, seed=0)
    K, rows = np.asarray(kernels.Linear()(X, X)), generator.random(650) < 0.8
    coef = generator.normal(size=650) * (generator.random(650) < 0.5)
    for found in by_both(linear_product, X, X, coef, coef != 0, rows):
        assert_allclose(found[rows], (K @ coef)[rows], atol=1e-11)


def test_a_precomputed_matrix_is_the_same_operator():
    kernel, X, K, generator = problem("rbf", seed=0)
    coef, labels = generator.normal(size=(650, 2)), generator.integers(4, size=650)
    some, every = np.arange(7, 600, 4), np.ones(650, bool)

    def results(kernel, X):
        own = kernel_matrix(kernel, X, X)
        product = own.times(coef[:, 0], every, every)
        return own.block(some, some[:9]), product, own.times_by_class(coef, labels, 3)

    for found in by_both(results, kernels.Precomputed(), K):
        for values, expected in zip(found, results(kernel, X), strict=True):
            assert_allclose(values, expected, atol=1e-11)


@pytest.mark.parametrize("name", ["rbf", "far rows", "sparse", "own", "widths"])
def test_slopes(name):
    kernel, X, _, generator = problem(name, seed=0)
    rows = np.stack([generator.permutation(650)[:300] for _ in range(2)]).astype(np.int32)
    left, right = generator.normal(size=(2, 2, 3, 300)) * (generator.random((2, 2, 1, 300)) < 0.9)
    (leaf,), structure = jax.tree.flatten(kernel)
    direction = generator.normal(size=leaf.shape)

    def total(step):
        K = np.asarray(structure.unflatten([leaf + step * direction])(X, X))
        return sum(
            ((a @ K[np.ix_(own, own)]) * b).sum()
            for own, a, b in zip(rows, left, right, strict=True)
        )

    for found in by_both(kernel_slope, kernel, X, rows, left, right):
        slope = (jax.tree.leaves(found)[0] * direction).sum()
        assert_allclose(slope, (total(1e-6) - total(-1e-6)) / 2e-6, rtol=1e-6)


def test_rows_on_a_card(monkeypatch):
    monkeypatch.setattr(matrices, "CARD_CALL", 650**2 * 8)
    kernel, X, K, generator = problem("rbf", seed=0)
    coef, some = generator.normal(size=650), generator.permutation(650)[:600]
    rows = np.isin(np.arange(650), some)
    with backends.impose(backends.GPU), watching() as traffic:
        gram = Settings("auto").gram_of(in_numpy(kernel), X)
        assert_allclose(gram.product(coef, rows)[rows], (K @ coef)[rows], atol=1e-11)
        assert_allclose(gram.tile(some), K[np.ix_(some, some)], atol=1e-11)
    assert traffic.calls["quick_product"] > 1
