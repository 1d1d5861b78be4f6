"""Derivatives against central differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from jaxsvm.runtime import backends
from jaxsvm.solvers import large_bordered, tolerances, vecchia
from tests.problems import ROWS, central_differences, classes, curve, signs

pytestmark = pytest.mark.usefixtures("x64")
X, Y = signs()
NEW, NEW_Y = signs(seed=1)
TIGHT = {"tol": 1e-10}


def loss_of(model):
    return jax.nn.softplus(-NEW_Y * model.decision_function(NEW)).mean()


def assert_gradient(function, point):
    expected = central_differences(function, point)
    assert np.abs(expected).max() > 1e-6
    assert_allclose(jax.grad(function)(np.array(point)), expected, rtol=1e-3, atol=1e-8)


def rbf_loss(point, X=X, y=Y, **options):
    return loss_of(jaxsvm.fit_svc(kernels.RBF(point[0]), X, y, point[1], **TIGHT | options))


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("solver", ["smo", "newton", "osqp"])
def test_width_and_C(solver, loss):
    assert_gradient(lambda point: rbf_loss(point, solver=solver, loss=loss), [1.3, 2.0])


def test_jit_vmap_and_forward_mode():
    points = np.array([[1.3, 2.0], [0.7, 30.0], [1.3, -1.0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(rbf_loss)))(points)
    expected = [central_differences(rbf_loss, point) for point in points[:2]]
    assert_allclose(gradients[:2], expected, rtol=1e-3)
    assert_allclose(values[:2], [rbf_loss(point) for point in points[:2]], rtol=1e-8)
    assert np.isnan([values[2], *gradients[2]]).all(), "a traced C ≤ 0 gave a plausible result"
    _, slope = jax.jvp(rbf_loss, (points[0],), (np.array([1.0, -2.0]),))
    assert_allclose(slope, expected[0] @ [1, -2], rtol=1e-3)


def test_rows_and_weights():
    generator = np.random.default_rng(0)
    along_X, along_weights = generator.normal(size=X.shape), generator.normal(size=ROWS)

    def loss(steps):
        weights = 1 + steps[1] * along_weights
        return rbf_loss([1.3, 2.0], X + steps[0] * along_X, sample_weight=weights)

    assert_gradient(loss, [0.0, 0.0])


def test_duplicate_rows():
    twice = np.arange(ROWS) % (ROWS // 2)
    assert_gradient(lambda point: rbf_loss(point, X[twice], Y[twice], solver="newton"), [1.3, 2.0])

    # Moving one of two copies is a true kink.
    def moved(steps):
        return rbf_loss(
            [1.3, 2.0], X[twice] + steps[0] * X, Y[twice], sample_weight=1 + steps[1] * Y
        )

    assert np.isfinite(jax.grad(moved)(np.zeros(2))).all()


def test_no_free_support_vector():
    alpha = jaxsvm.fit_svc(kernels.RBF(1.3), X, Y, 1e-3).alpha
    assert (alpha == 1e-3).all()
    assert_gradient(rbf_loss, [1.3, 1e-3])


def test_linear_kernel_on_more_free_rows_than_features():
    lattice = np.round(X)

    def fit(C):
        return jaxsvm.fit_svc(kernels.Linear(), lattice, Y, C, solver="newton", **TIGHT)

    alpha = fit(0.011).alpha
    assert ((alpha > 0) & (alpha < 0.011)).sum() > X.shape[1] + 1
    assert_gradient(lambda C: loss_of(fit(C)), 0.011)


@pytest.mark.parametrize(
    "kernel_of",
    [
        lambda p: kernels.Exponential(p[0] * p[1]),
        lambda p: p[0] * kernels.Polynomial(2, 0.3, p[1]) + kernels.RBF(jnp.array([p[0], p[1], 1])),
    ],
    ids=["exponential", "composite"],
)
def test_kernel_leaves(kernel_of):
    assert_gradient(lambda p: loss_of(jaxsvm.fit_svc(kernel_of(p), X, Y, **TIGHT)), [1.3, 0.8])


ROWS_TO_REGRESS, TARGETS = curve(ROWS // 2)
FITS = {
    "nu_svc": lambda k, a: jaxsvm.fit_nu_svc(k, X, Y, a + 0.3, **TIGHT),
    "svr": lambda k, a: jaxsvm.fit_svr(k, ROWS_TO_REGRESS, TARGETS, 9 * a, a, **TIGHT),
    "nu_svr": lambda k, a: jaxsvm.fit_nu_svr(k, ROWS_TO_REGRESS, TARGETS, 9 * a, a, **TIGHT),
    "one_class": lambda k, a: jaxsvm.fit_one_class(k, X, a, **TIGHT),
}


@pytest.mark.parametrize("name", FITS)
def test_nu_and_epsilon(name):
    assert_gradient(lambda p: loss_of(FITS[name](kernels.RBF(p[0]), p[1])), [1.3, 0.21])


@pytest.mark.parametrize(("name", "most_stored"), [("nu_svc", 0), ("nu_svc", 128), ("svr", 128)])
def test_conjugate_gradients_take_over_from_the_largest_block(name, most_stored, monkeypatch):
    monkeypatch.setattr(large_bordered, "MOST_STORED", most_stored)

    def fit(p):
        return FITS[name](kernels.RBF(p[0]), p[1])

    point = np.array([0.6, 0.21])
    alpha = fit(point).alpha
    assert ((alpha > 0) & (alpha < alpha.max())).sum() > 8
    expected = central_differences(lambda p: loss_of(fit(p)), point)
    host, xla = (dataclasses.replace(e, stored_rows=0, blocks=(8,)) for e in backends.current()[:2])
    with backends.impose(backends.current()._replace(host=host, xla=xla)):
        assert_allclose(jax.grad(lambda p: loss_of(fit(p)))(point), expected, rtol=1e-3)


@pytest.mark.parametrize("kernel_of", [kernels.Exponential, lambda s: kernels.Sigmoid(s, -1.0)])
def test_conjugate_gradients_on_repeated_rows_and_an_indefinite_kernel(kernel_of):
    twice = np.arange(ROWS) % (3 * ROWS // 4)

    def loss(p):
        return loss_of(jaxsvm.fit_svc(kernel_of(p[0]), X[twice], Y[twice], p[1], solver="smo"))

    point = np.array([0.2, 3.0])
    expected = jax.grad(loss)(point)
    host, xla = (dataclasses.replace(e, stored_rows=0, blocks=(2,)) for e in backends.current()[:2])
    with backends.impose(backends.current()._replace(host=host, xla=xla)):
        assert_allclose(jax.grad(loss)(point), expected, rtol=1e-5)


def test_the_approximate_inverse_leaves_a_kernel_matrix_well_conditioned():
    rows, is_valid = np.random.default_rng(0).normal(size=(256, 3)), np.arange(256) % 8 > 0
    K = np.asarray(kernels.Exponential(2.0)(rows, rows))

    @jax.jit
    def preconditioned(K):
        return jax.vmap(vecchia.approximate_inverse(K, jnp.zeros(256), jnp.asarray(is_valid)))(K)

    found, among_valid = np.asarray(preconditioned(K)), np.ix_(is_valid, is_valid)
    eigenvalues = np.linalg.eigvals(found[among_valid]).real
    assert np.linalg.cond(K[among_valid]) > 1e4
    assert eigenvalues.max() < 2 * eigenvalues.min()
    assert not found[:, ~is_valid].any()


class WithLateOperations(kernels.Kernel):
    """JAX expands `einsum` and `ldexp` only as it compiles."""

    scale: float = kernels.positive()

    def evaluate(self, x, z):
        return jnp.ldexp(jnp.exp(-jnp.einsum("i,i", x - z, x - z) / self.scale), -1)


def test_float32_under_jit_with_conjugate_gradients_and_a_kernel_of_ones_own():
    def loss(scale, rows):
        return loss_of(jaxsvm.fit_svc(WithLateOperations(scale), rows, Y, 3.0, solver="smo"))

    expected = jax.grad(loss)(2.0, X)
    xla = dataclasses.replace(backends.current().xla, stored_rows=0, blocks=(8,))
    with jax.enable_x64(False), backends.impose(backends.current()._replace(xla=xla)):
        assert_allclose(jax.jit(jax.grad(loss))(2.0, X), expected, rtol=1e-3)


def test_wide_sparse_rows_under_jit():
    rows = sparse.random_array((2 * ROWS, 3000), density=0.01, format="csr", random_state=0)

    def loss(point):
        model = jaxsvm.fit_svc(kernels.RBF(point[0]), rows[:ROWS], Y, point[1], **TIGHT)
        return jax.nn.softplus(-NEW_Y * model.decision_function(rows[ROWS:])).mean()

    point = np.array([3.0, 2.0])
    assert_allclose(jax.jit(jax.grad(loss))(point), central_differences(loss, point), 1e-3, 1e-8)


def test_more_rows_than_are_stored():
    rows, y = signs(n=2400)
    expected = central_differences(lambda point: rbf_loss(point, rows, y), [1.3, 2.0])
    slope = jax.jit(jax.grad(lambda point: rbf_loss(point, rows, y)))
    assert_allclose(slope(np.array([1.3, 2.0])), expected, rtol=1e-3)


def test_an_eager_gradient_whose_fit_takes_newton_blocks_of_a_matrix_in_tiles():
    rows, y = signs(n=700)
    options = {"solver": "newton", "cache_size": 0.1}
    assert_gradient(lambda point: rbf_loss(point, rows, y, **options), [1.3, 2.0])


def test_the_jax_solvers_give_the_same_gradient():
    with backends.impose(backends.CPU):
        assert_gradient(lambda point: rbf_loss(point, solver="newton"), [1.3, 2.0])


def test_multiclass():
    rows, y = classes(3)

    def loss(point):
        model = jaxsvm.fit_multiclass(
            kernels.RBF(point[0]), rows, y, point[1], solver="smo", **TIGHT
        )
        return jnp.sin(model.decision_function(NEW, "ovo")).mean()

    assert_gradient(loss, [1.3, 2.0])


def test_an_unconverged_fit_has_no_plausible_gradient():
    assert np.isnan(jax.grad(lambda point: rbf_loss(point, max_iter=5))(np.array([1.3, 2.0]))).all()


def test_second_derivative():
    def slope(C):
        return jax.grad(lambda C: rbf_loss([1.3, C]))(C)

    assert_allclose(jax.jacfwd(slope)(2.0), central_differences(slope, 2.0), rtol=1e-3)


def test_margins_are_continuous_where_votes_jump():
    (rows, y), (new, _) = classes(3), classes(3, seed=1)

    def model_at(sigma):
        return jaxsvm.fit_multiclass(kernels.RBF(sigma), rows, y, **TIGHT)

    def margins(sigma):
        return model_at(sigma).decision_function(new, "margin")

    a, b, c = np.asarray(model_at(1.0).decision_function(new, "ovo")).T
    assert_allclose(margins(1.0), np.minimum([a, -a, -b], [b, c, -c]).T, atol=1e-12)
    # The derivative accounts for the whole change, also over a step that changes some votes.
    steps = np.linspace(1, 1.2, 33)
    slopes = [jax.jvp(margins, (sigma,), (1.0,))[1] for sigma in steps]
    change = margins(1.2) - margins(1.0)
    assert np.abs(np.trapezoid(slopes, steps, axis=0) - change).sum() < 0.03 * np.abs(change).sum()
    votes = [model_at(sigma).decision_function(new).round() for sigma in (1.0, 1.2)]
    assert (votes[0] != votes[1]).any()


@pytest.mark.parametrize("is_batched", [False, True])
def test_float32_has_the_slope_at_a_large_C(is_batched):
    """The plain float32 fit ends at its precision limit there."""
    points = np.array([[8.0, 3000.0], [5.0, 10_000.0]])
    rows = X.astype(np.float32)
    expected = [
        point * central_differences(lambda at: rbf_loss(at, rows.astype(float)), point, 1e-4)
        for point in points
    ]
    with jax.enable_x64(False):
        assert not jaxsvm.fit_svc(kernels.RBF(8.0), rows, Y, 3000.0).report.converged
        slope = jax.grad(lambda at: rbf_loss(at, rows, tol=1e-3))
        found = jax.jit(jax.vmap(slope))(points) if is_batched else list(map(slope, points))
    assert_allclose(points * np.array(found), expected, rtol=0.05, atol=2e-3)


def float32_loss(point):
    return rbf_loss(point, X.astype(np.float32), tol=1e-3)


def float32_primal_loss(point):
    return loss_of(
        jaxsvm.fit_linear(
            point[0] * X.astype(np.float32).astype(point.dtype), Y, point[1], loss="hinge"
        )
    )


@pytest.mark.parametrize(
    ("loss", "platforms"),
    [(float32_loss, "cpu"), (float32_loss, "cpu cuda"), (float32_primal_loss, "cpu cuda")],
)
def test_a_float32_gradient_is_exported_and_lowered_for_a_gpu(loss, platforms):
    point = np.float32([1.5, 3.0])
    expected = jax.grad(loss)(point.astype(float))
    with jax.enable_x64(False):
        slope = jax.jit(jax.grad(loss))
        exported = jax.export.export(slope, platforms=platforms.split())(point)
        assert_allclose(exported.call(point), expected, rtol=0.01, atol=1e-5)
        text = slope.trace(point).lower(lowering_platforms=("cuda",)).as_text()
    assert "f64" in text
    assert "jaxsvm_from_xla" not in text


def test_a_gradient_with_thousands_of_free_support_vectors():
    rows, y = signs(n=2600, spread=3.0)

    def fit(point, tol):
        return jaxsvm.fit_svc(kernels.Exponential(point[0]), rows, y, point[1], tol=tol)

    point = np.array([0.4, 3.0])
    alpha = fit(point, 1e-3).alpha
    assert ((alpha > 0) & (alpha < 3)).sum() > tolerances.MANY_FREE
    expected = central_differences(lambda p: loss_of(fit(p, 1e-10)), point)
    assert_allclose(jax.grad(lambda p: loss_of(fit(p, 1e-3)))(point), expected, rtol=1e-3)
