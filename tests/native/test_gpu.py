"""The GPU's SMO kernel against the JAX loop. A CPU interprets it."""

import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxsvm.native import gpu
from jaxsvm.runtime import backends
from jaxsvm.solvers import smo_steps
from tests.blocks import Q_of, random_block, violation
from tests.devices import gpu_check
from tests.devices.settings import HAS_GPU, WITH_KERNEL

pytestmark = pytest.mark.usefixtures("x64")


def improve(block, target=1e-9, max_steps=10**6, backend=WITH_KERNEL):
    limits = (np.asarray(target, block.beta.dtype), np.asarray(max_steps, np.int32), np.True_)
    return smo_steps.improve(block._replace(engine=backend.xla), *limits)


def objective(block, beta):
    move = np.asarray(beta, float) - block.beta
    return 0.5 * move @ Q_of(block) @ move - block.residual @ move


# C-SVC and one class have one group, ν two; regression has two copies; a squared loss, a ridge.
@pytest.mark.parametrize(("n_groups", "copies"), list(itertools.product([1, 2], [1, 2])))
def test_it_reaches_the_loops_objective(n_groups, copies):
    for seed, ridge in itertools.product(range(4), [0.0, 0.3]):
        block = random_block(seed, 75, n_groups, copies, ridge)
        ours, theirs = (improve(block, backend=b)[0] for b in (WITH_KERNEL, backends.CPU))
        assert_allclose(objective(block, ours), objective(block, theirs), rtol=1e-10)
        assert violation(block, np.asarray(ours)) < 1.01e-9
        assert_allclose(block.constraints.groups @ ours, block.constraints.totals, atol=1e-9)


@pytest.mark.parametrize(
    ("n_rows", "dtype"), [(2, np.float64), (128, np.float32), (385, np.float64)]
)
def test_a_float32_matrix_of_any_size(n_rows, dtype):
    block = random_block(1, n_rows, dtype=dtype, K_dtype=np.float32)
    beta, _ = improve(block, 1e-4)
    assert beta.dtype == dtype
    assert violation(block, np.asarray(beta)) < 1.2e-4


def test_each_problem_of_a_batch_stops_on_its_own():
    blocks = [random_block(seed, 75) for seed in range(4)]
    targets, budgets = np.array([1e-9, 1e-2, 1e-9, 1e9]), np.array([10**6, 10**6, 7, 10**6], "i4")
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *blocks)
    betas, steps = jax.vmap(smo_steps.improve)(
        stack._replace(engine=WITH_KERNEL.xla), targets, budgets, np.ones(4, bool)
    )
    assert steps[0] > steps[1] > steps[2] == 7
    assert_array_equal(betas[3], blocks[3].beta)
    for k in range(3):
        assert_allclose(betas[k], improve(blocks[k], targets[k], budgets[k])[0], atol=1e-7)
    expected = objective(blocks[0], improve(blocks[0], backend=backends.CPU)[0])
    assert_allclose(objective(blocks[0], betas[0]), expected, rtol=1e-10)


@pytest.mark.parametrize(("n_groups", "K_dtype"), [(1, np.float32), (2, np.float64)])
def test_a_batch_lowers_to_one_kernel_for_cuda_and_to_the_loop_elsewhere(n_groups, K_dtype):
    block, limits = (
        random_block(0, 75, n_groups, n_groups, K_dtype=K_dtype)._replace(engine=backends.GPU.xla),
        (np.full(3, 1e-3), np.int32(9), np.True_),
    )
    traced = jax.jit(jax.vmap(smo_steps.improve, (None, 0, None, None))).trace(block, *limits)
    cuda, cpu = (traced.lower(lowering_platforms=(on,)).as_text() for on in ("cuda", "cpu"))
    assert (cuda.count("@mosaic_gpu"), cuda.count("stablehlo.while")) == (1, 0)
    assert (cpu.count("@mosaic_gpu"), cpu.count("stablehlo.while")) == (0, 1)


def test_the_count_of_launches_notices_a_loop_of_steps():
    lowered = jax.jit(smo_steps.improve).lower(random_block(0), np.float64(1e-3), 9, np.True_)
    loops = dict(gpu_check.loops_of(lowered.compile().as_text()))
    assert loops["smo_steps"]["launches"] > 3
    assert list(gpu_check.faults_in(loops)) == ["SMO's steps are a loop of XLA's"]


def test_the_self_check_notices_a_wrong_answer(monkeypatch):
    check = functools.partial(gpu.check, jax.devices()[0], interpret=not HAS_GPU)
    check()
    monkeypatch.setattr(gpu, "smo", lambda K, problem, *_, **__: (problem.beta, 0))
    with pytest.raises(ArithmeticError, match="wrong answer"):
        check()


class OldCard:
    platform, device_kind = "gpu", "Tesla V100"


def test_a_card_that_fails_the_check_warns_once(monkeypatch):
    def refuse(_):
        raise RuntimeError("needs Ampere\nand more")

    monkeypatch.setattr(gpu, "check", refuse)
    card = OldCard()
    with pytest.warns(UserWarning, match=r"Tesla V100 \(needs Ampere\), so fits use the slower"):
        assert not gpu.works_on(card)
    assert not gpu.works_on(card)


def test_a_user_can_turn_it_off(monkeypatch):
    assert gpu.is_wanted(OldCard())
    monkeypatch.setenv("JAXSVM_GPU_KERNEL", "0")
    assert not gpu.is_wanted(OldCard())


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_this_gpu_has_the_kernel():
    assert backends.current().xla == backends.GPU.xla
    assert gpu.works_on(jax.devices()[0])
