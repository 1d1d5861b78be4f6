"""The C++ solvers against the JAX ones and the optimality conditions, on seeded random blocks."""

import functools
import itertools
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxsvm
from jaxsvm import kernels, native
from jaxsvm.gram.matrices import StoredGram
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import Block
from jaxsvm.runtime import backends, engines
from jaxsvm.solvers import bordered, newton, smo_steps
from tests.blocks import Q_of, random_block, violation
from tests.problems import rbf, signs

pytestmark = pytest.mark.usefixtures("x64")
SOLVERS = {
    "smo": smo_steps.improve,
    "interior point": newton._minimise,
    "step": bordered.newton_step,
}
# Groups, variables to a row, and the ridge.
KINDS = list(itertools.product([1, 2], [1, 2], [0.0, 0.3]))


def solve(name, block, target=1e-9, max_steps=10**6, shrinking=True, backend=None):
    limits = (block.beta.dtype.type(target), np.int32(max_steps), np.bool_(shrinking))
    return SOLVERS[name](block._replace(engine=(backend or backends.NATIVE).host), *limits)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device("cpu"):
        assert backends.current().host.is_native, native.load()
        yield


@pytest.mark.parametrize("name", ["smo", "interior point"])
@pytest.mark.parametrize(("n_groups", "copies", "ridge"), KINDS)
def test_both_reach_one_optimum(name, n_groups, copies, ridge):
    for seed in range(8):
        block = random_block(seed, 37, n_groups, copies, ridge)
        steps = 60 if name == "interior point" else 10**6
        ours, theirs = (solve(name, block, 1e-8, steps, backend=b)[0] for b in (None, backends.CPU))
        assert violation(block, ours) < 1e-8
        assert_allclose(block.constraints.groups @ ours, block.constraints.totals, atol=1e-8)
        assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("shrinking", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [1, 2, 15, 16, 17, 300])
def test_smo_on_a_float32_matrix_of_any_size(n_rows, dtype, shrinking):
    for seed, n_groups in itertools.product(range(4), [1, 2]):
        block = random_block(seed, n_rows, n_groups, dtype=dtype, K_dtype=np.float32)
        beta, _ = solve("smo", block, 1e-4, shrinking=shrinking)
        assert beta.dtype == dtype
        assert violation(block, beta) < 1.2e-4


def test_smo_on_more_rows_than_a_pass_keeps():
    block = random_block(0, 2500)
    beta, _ = solve("smo", block, 1e-3, shrinking=False)
    assert (beta != block.beta).sum() > 2**22 // 2500
    assert violation(block, beta) < 1e-3


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_smo_at_scales_beyond_float32(scale):
    block = random_block(0)
    K = block.gram.matrix * scale
    scaled = block._replace(gram=StoredGram(K.diagonal(), K), residual=block.residual * scale)
    assert_allclose(solve("smo", scaled, 1e-9 * scale)[0], solve("smo", block)[0], atol=1e-6)


def test_smo_turns_to_float64_where_float32_cannot_tell_rows_apart():
    block = random_block(0)
    K = block.gram.matrix + 1e9  # a constant changes no solution
    beta, _ = solve("smo", block._replace(gram=StoredGram(K.diagonal(), K)), 1e-4)
    assert violation(block, beta) < 2e-4


@pytest.mark.parametrize("backend", [None, backends.CPU], ids=["native", "JAX"])
def test_one_step_is_the_textbook_step(backend):
    K, y = np.array([[2.0, 1], [1, 4]]), np.array([1.0, -1])
    constraints = Constraints(*np.sort([0 * y, 5 * y], axis=0), np.ones((1, 2), bool), np.zeros(1))
    block = Block(
        StoredGram(K.diagonal(), K), np.zeros(2), constraints, np.zeros(2), y, engines.PLAIN
    )
    beta, steps = solve("smo", block, 1e-6, backend=backend)
    assert (beta.tolist(), steps) == ([0.5, -0.5], 1)  # (1 − (−1)) / (2 + 4 − 2)


@pytest.mark.parametrize("budget", [0, 1, 7])
def test_smo_keeps_to_its_budget(budget):
    block = random_block(0)
    beta, steps = solve("smo", block, max_steps=budget)
    assert steps == budget
    assert min(budget, 2) <= (beta != block.beta).sum() <= 2 * budget


@pytest.mark.parametrize(("n_groups", "ridge"), [(1, 0.0), (2, 0.3)])
def test_newton_step_solves_the_bordered_system(n_groups, ridge):
    block = random_block(0, 37, n_groups, ridge=ridge)
    movable = block.constraints.movable
    E = block.constraints.groups[:, movable].astype(float)
    system = np.block([[Q_of(block)[np.ix_(movable, movable)], E.T], [E, 0 * E @ E.T]])
    expected = np.zeros(37)
    expected[movable] = np.linalg.solve(system, np.r_[block.residual[movable], [0] * n_groups])[
        : movable.sum()
    ]
    for backend in (None, backends.CPU):
        assert_allclose(solve("step", block, backend=backend)[0], expected, rtol=1e-7)


@pytest.mark.parametrize("name", SOLVERS)
def test_nothing_moves_when_all_is_pinned(name):
    block = random_block(0)._replace(beta=np.zeros(37))
    block = block._replace(
        constraints=block.constraints._replace(lower=block.beta, upper=block.beta)
    )
    assert_array_equal(solve(name, block)[0], 0)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 1e300, 0.0])
def test_values_that_overflowed_end_the_solve(name, poison):
    for seed, part in itertools.product(range(4), ["K", "residual", "ridge", "beta"]):
        block = random_block(seed, n_groups=1 + seed % 2)
        values = block.gram.matrix if part == "K" else getattr(block, part)
        values[np.random.default_rng(seed).random(values.shape) < (0.1, 1)[seed // 2]] = poison
        assert 0 <= solve(name, block, max_steps=500)[1] <= 500


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_product(dtype):
    block = random_block(0, dtype=dtype)
    found = jax.jit(native.product)(block.gram.matrix, block.beta)
    assert_allclose(found, Q_of(block) @ block.beta, rtol=2 * np.finfo(dtype).eps, atol=1e-14)


def test_a_long_product_is_as_exact_as_the_certificate_assumes():
    rows, beta = signs(n=2048)[0], np.random.default_rng(0).normal(size=2048)
    K, beta = rbf(rows, rows, 0.01), beta - beta.mean()
    # Long doubles would not do, since on Windows and Apple's chips they are only doubles.
    exact = [math.fsum(terms) for terms in (K * beta).tolist()]
    error = np.asarray(jax.jit(native.product)(K, beta)) - exact
    assert np.abs(error).max() < 4 * np.finfo(float).eps * np.linalg.norm(beta)


@pytest.mark.parametrize(
    ("K", "message"),
    [(np.ones((2, 3)), "sizes"), (np.ones((4, 4)), "sizes"), (np.ones((3, 3), int), "float32")],
)
def test_a_malformed_call_is_an_error(K, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.jit(native.product)(K, np.ones(3)).block_until_ready()


def vectors_of(block):
    lower, upper, groups, _ = block.constraints
    return block.ridge, lower, upper, block.beta, block.residual, groups[0]


def in_two_sides(K, n_left, missing=()):
    """A batch of one, whose rows are kept in two parts and in reverse."""
    n = len(K)
    values = np.r_[K[::-1, :n_left].ravel(), K[::-1, n_left:].ravel()]
    rank = np.arange(n)[::-1]
    starts = np.array([[rank * n_left, n * n_left + rank * (n - n_left)]], np.int32)
    starts[..., missing] = -1
    return native.KernelLayout(values, starts, np.array([[n_left, n - n_left]], np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_left", [0, 11, 37])
def test_a_matrix_in_two_sides(n_left, dtype):
    block = random_block(0, n_groups=2, K_dtype=dtype)
    pinned = np.flatnonzero(~block.constraints.movable)
    layout = in_two_sides(block.gram.matrix, n_left, pinned)
    assert_allclose(native.products(layout, block.beta), Q_of(block) @ block.beta, atol=1e-13)
    limits = (np.float64(1e-4), np.int32(10**6), np.True_)
    for method in ("smo", "interior_point"):
        beta, _ = native.solve(method, layout, *vectors_of(block), *limits)
        assert violation(block, np.asarray(beta)) < 2e-4
    with pytest.raises(ValueError, match="missing"):
        native.products(layout, np.ones(37))


def test_threads_take_a_batch_in_any_order():
    blocks = [random_block(seed) for seed in range(7)]
    stack, order = np.stack([block.gram.matrix for block in blocks]), np.int32([3, 0, 6, 3, 1])
    vectors = map(np.stack, zip(*(vectors_of(blocks[k]) for k in order), strict=True))
    limits = (np.full(5, 1e-9), np.full(5, 10**6, np.int32), np.ones(5, bool))
    layout = native.KernelLayout(stack, order, counts=np.int32([5, 3]))
    betas, _ = native.solve("smo", layout, *vectors, *limits)
    assert_array_equal(betas, [solve("smo", blocks[k])[0] for k in order])
    with pytest.raises(ValueError, match="sizes"):
        native.products(layout._replace(starts=order + 1), betas)


def test_jit_calls_them_and_an_export_does_without():
    X, y = signs()
    scores = jax.jit(lambda C: jaxsvm.fit_svc(kernels.RBF(1.0), X, y, C, tol=1e-8).predict(X) * C)
    text = scores.lower(2.0).as_text()
    assert "jaxsvm_from_xla" in text
    assert "callback" not in text
    export = functools.partial(jax.export.export, scores)
    assert "jaxsvm_from_xla" not in export(platforms=["cuda"])(2.0).mlir_module()
    assert_array_equal(export(platforms=["cpu"])(2.0).call(2.0), scores(2.0))
