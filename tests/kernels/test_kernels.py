import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances, manhattan_distances

from jaxsvm import kernels
from jaxsvm.kernels.exp2 import exp2
from tests.problems import central_differences, classes, rbf

pytestmark = pytest.mark.usefixtures("x64")
WIDTHS = np.array([0.5, 1.0, 3.0])


def cauchy(scale, x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2) / scale)


# Each kernel beside its formula in NumPy.
DEFINITE = {
    "linear": (kernels.Linear(), lambda X, Z: X @ Z.T),
    "polynomial": (kernels.Polynomial(3, 0.3, 0.7), lambda X, Z: (0.3 * X @ Z.T + 0.7) ** 3),
    "rbf": (kernels.RBF(2.0), lambda X, Z: rbf(X, Z, 1 / 8)),
    "widths": (kernels.RBF(WIDTHS), lambda X, Z: rbf(X / WIDTHS, Z / WIDTHS, 0.5)),
    "exponential": (kernels.Exponential(2.0), lambda X, Z: np.exp(-cdist(X, Z) / 8)),
    "laplacian": (kernels.Laplacian(0.4), lambda X, Z: np.exp(-0.4 * cdist(X, Z, "cityblock"))),
    "composite": (
        0.5 * kernels.RBF(1.0) + kernels.Linear() * kernels.RBF(2.0),
        lambda X, Z: 0.5 * rbf(X, Z, 0.5) + X @ Z.T * rbf(X, Z, 1 / 8),
    ),
    "custom": (
        kernels.Custom(cauchy, 2.0, positive=True),
        lambda X, Z: 1 / (1 + cdist(X, Z, "sqeuclidean") / 2),
    ),
}
ALL = DEFINITE | {"sigmoid": (kernels.Sigmoid(0.5, -1.0), lambda X, Z: np.tanh(0.5 * X @ Z.T - 1))}


@pytest.mark.parametrize("name", ALL)
def test_formula_and_mercer_check(name):
    (kernel, formula), (X, _) = ALL[name], classes()
    assert_allclose(kernel(X, X[::-1]), formula(X, X[::-1]), atol=1e-12)
    assert kernels.is_positive_semidefinite(kernel, X) == (name in DEFINITE)
    smallest = np.linalg.eigvalsh(formula(X, X))[0]
    assert_allclose(kernels.smallest_eigenvalue(kernel, X), smallest, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rbf_is_right_to_its_last_digits(dtype):
    info = np.finfo(dtype)
    t = np.concatenate([-np.geomspace(1e-20, 1, 500), np.linspace(info.minexp + 1, 0, 9001)])
    t = t.astype(dtype)
    assert_allclose(jax.jit(exp2)(t), np.exp2(t.astype(np.longdouble)), rtol=2 * info.eps)
    edges = np.array([0, 1e-3, -1e30, -np.inf, np.nan], dtype)
    assert_array_equal(jax.jit(exp2)(edges), [1, 1, 0, 0, np.nan])


# One width for each kind of table in `SparseRows.sums`.
@pytest.mark.parametrize("width", [600, 4000, 60_000])
@pytest.mark.parametrize("name", ["polynomial", "exponential", "laplacian"])
def test_wide_sparse_rows_equal_their_dense_form(name, width):
    X = sparse.random_array((40, width), density=0.01, random_state=0, format="lil")
    X[0, ::3], X[1] = 0.1, 0  # a long row and an empty one
    kernel, formula = ALL[name]
    assert_allclose(kernel(X, X[:25]), formula(X.toarray(), X[:25].toarray()), atol=1e-12)


@pytest.mark.parametrize(("width", "density"), [(900, 0.1), (3000, 0.06), (40_000, 0.005)])
def test_sparse_rows_of_several_chunks_on_both_sides(width, density):
    X, Z = (sparse.random(n, width, density, "csr", random_state=n) for n in (260, 200))
    X = sparse.vstack([X, Z[:3]], "csr")
    distances = np.sqrt(np.maximum(euclidean_distances(X, Z, squared=True), 0))
    distances[[-3, -2, -1], [0, 1, 2]] = 0
    assert_allclose(kernels.Linear()(X, Z), (X @ Z.T).toarray(), atol=1e-12)
    assert_allclose(kernels.Exponential(2.0)(X, Z), np.exp(-distances / 8))
    assert_allclose(kernels.Laplacian(0.01)(X, Z), np.exp(-0.01 * manhattan_distances(X, Z)))
    # A far value on both sides turns RBF to direct differences.
    far = [sparse.hstack([rows, 1e9 * np.ones((rows.shape[0], 1))], "csr") for rows in (X, Z)]
    assert_allclose(kernels.RBF(8.0)(*far), np.exp(-(distances**2) / 128))


def test_an_offset_costs_float32_no_accuracy():
    X = (classes()[0] + 1e4).astype(np.float32)
    assert_allclose(kernels.RBF(1.0)(X, X), rbf(X, X, 0.5), atol=1e-5)


def test_gradient_at_zero_distance():
    X = classes(n=4)[0]

    def total(X):
        return kernels.Exponential(1.0)(X, X).sum()

    assert_allclose(jax.grad(total)(X), central_differences(total, X), atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.RBF(0.0), "sigma must be positive"),
        (kernels.RBF([1.0, 2.0]), "each of the 3 features"),
        (-1.0 * kernels.Linear(), "weight must be positive"),
        (kernels.Polynomial(2, coef0=np.nan), "coef0 must be a finite number"),
    ],
)
def test_bad_parameters(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel(np.eye(3), np.eye(3))
