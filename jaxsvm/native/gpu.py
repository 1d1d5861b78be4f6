"""SMO's inner loop as one GPU kernel, in Pallas. solvers/smo_steps.py is the same method in JAX.

One warpgroup of 128 threads takes a problem, and keeps its vectors in registers. A step is two
reductions and two rows of K. Under `vmap` the batch is the grid, and each problem stops on its own.
"""

import functools
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.native.argmax import best

# Each thread holds the same number of variables.
THREADS = 128
# Set to 0, this turns the kernel off.
SWITCH = "JAXSVM_GPU_KERNEL"

_checking = threading.Lock()


class BlockVectors(NamedTuple):
    """The vectors of a block, as in `block.h`."""

    in_first_group: Any
    diagonal: Any  # of Q
    ridge: Any
    lower: Any
    upper: Any
    beta: Any
    excess: Any  # the residual less any bias, in the precision of Q


class _Registers(NamedTuple):
    excess: Array
    may_rise: Array
    may_fall: Array
    steps: Array
    turn: Array  # the groups take turns
    idle: Array  # turns since the last step


def smo(
    K: Array,
    problem: BlockVectors,
    units: Array,
    max_steps: Array,
    n_groups: int,
    interpret: bool,
) -> tuple[Array, Array]:
    """The new β, and the steps taken.

    `units` are the violation to reach, 1 / the present one, and the scale of Q.
    """
    from jax.experimental.pallas import mosaic_gpu  # slow to import

    size = len(problem.beta)

    def padded(array: Array) -> Array:
        """With variables whose bounds are equal."""
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -size % THREADS)])

    # Registers cannot be concatenated, so a row must have an entry for each variable.
    K, problem = jax.tree.map(padded, (jnp.tile(K, (1, size // len(K))), problem))
    results, shared = (problem.beta, max_steps[None]), (problem.beta, problem.excess)
    semantics = mosaic_gpu.LoweringSemantics.Warpgroup  # the other fails on mixed precision
    kernel = mosaic_gpu.kernel(
        functools.partial(_take_steps, n_groups),
        out_type=[jax.ShapeDtypeStruct(array.shape, array.dtype) for array in results],
        scratch_types=[mosaic_gpu.SMEM(array.shape, array.dtype) for array in shared],
        compiler_params=mosaic_gpu.CompilerParams(lowering_semantics=semantics),
        interpret=interpret,
        kernel_name="smo_steps",
    )
    if interpret:  # the interpreter has no named grid, and would take one in turn anyway
        kernel = jax.custom_batching.sequential_vmap(kernel)
    beta, steps = kernel(K, units, max_steps[None], *problem)
    return beta[:size], steps[0]


def _take_steps(n_groups: int, K: Any, units: Any, budget: Any, *references: Any) -> None:
    """A register cannot be indexed, so `beta` and `excess_at` are in shared memory."""
    *vectors, final_beta, final_steps, beta, excess_at = references
    problem, (n_rows, size), dtype = BlockVectors(*vectors), K.shape, K.dtype
    lower, upper, diagonal = problem.lower, problem.upper, problem.diagonal[...]
    position, in_first_group = lax.iota(jnp.int32, size), problem.in_first_group[...]
    target, per_violation, scale, max_steps = units[0], units[1], units[2], budget[0]
    # Stands in for zero or negative curvature, where the step runs to a bound.
    least_curvature, per_scale = float(jnp.finfo(dtype).eps) * scale, 1 / scale

    def row(i: Array) -> Array:
        return i if size == n_rows else lax.rem(i, jnp.int32(n_rows))

    def step(point: _Registers) -> _Registers:
        excess, may_rise, may_fall, steps, turn, idle = point
        rising, falling = may_rise, may_fall
        if n_groups > 1:
            in_group = in_first_group == turn & 1
            rising, falling = rising & in_group, falling & in_group
        i, has_i = best(excess * per_violation, rising)
        row_i, floor, own = K[row(i)], excess_at[i], problem.diagonal[i]
        slope = floor - excess
        curvature = jnp.maximum(own + diagonal - 2 * row_i, least_curvature) * per_scale
        gain = (slope * per_violation).astype(jnp.float32) ** 2 / curvature.astype(jnp.float32)
        # Only a pair that violates by more than the target, so that this also tells when to stop.
        j, has_j = best(gain, falling & (slope > target))
        row_j, moves = K[row(j)], has_i & has_j

        curvature = jnp.maximum(own + problem.diagonal[j] - 2 * K[row(i), j], least_curvature)
        length = ((floor - excess_at[j]) / curvature).astype(beta.dtype)
        beta_i, beta_j, top, bottom = beta[i], beta[j], upper[i], lower[j]
        length = jnp.minimum(length, jnp.minimum(top - beta_i, beta_j - bottom))
        # A variable that reaches its bound takes the bound's own value, free of rounding.
        raised = jnp.where(length == top - beta_i, top, beta_i + length)
        lowered = jnp.where(length == beta_j - bottom, bottom, beta_j - length)
        raised, lowered = jnp.where(moves, raised, beta_i), jnp.where(moves, lowered, beta_j)

        is_i, is_j, zero = position == i, position == j, jnp.zeros_like(floor)
        ridge = jnp.where(is_i, problem.ridge[i], jnp.where(is_j, -problem.ridge[j], zero))
        # Only differences matter, and `best` is most precise near zero.
        shift = jnp.where(has_i, floor, zero)
        excess -= shift if n_groups == 1 else jnp.where(in_group, shift, zero)
        excess -= jnp.where(moves, length.astype(dtype), zero) * (row_i - row_j + ridge)
        # This store waits for all the threads, so none is still reading the β that changes next.
        excess_at[...] = excess
        beta[i], beta[j] = raised, lowered
        return _Registers(
            excess,
            jnp.where(is_i, raised < top, jnp.where(is_j, lowered < upper[j], may_rise)),
            jnp.where(is_j, lowered > bottom, jnp.where(is_i, raised > lower[i], may_fall)),
            steps + moves.astype(jnp.int32),
            turn + 1,
            jnp.where(moves, jnp.int32(0), idle + 1),
        )

    start, excess, zero = problem.beta[...], problem.excess[...], jnp.int32(0)
    beta[...], excess_at[...] = start, excess
    first = _Registers(excess, start < upper[...], start > lower[...], zero, zero, zero)
    last = lax.while_loop(lambda at: (at.idle < n_groups) & (at.steps < max_steps), step, first)
    final_beta[...], final_steps[0] = beta[...], last.steps


def is_available(device: Any) -> bool:
    """Whether the kernel is wanted, and works on this device. If it fails, the first call warns."""
    if os.environ.get(SWITCH) == "0" or device.platform != "gpu":
        return False
    with _checking:
        return _check_or_warn(device)


@functools.cache
def _check_or_warn(device: Any) -> bool:
    try:
        # A new thread is outside any `jit` that the caller is in.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check, device).result()
    except Exception as error:  # Mosaic refuses a card or a version in many ways
        cause = (str(error) or type(error).__name__).splitlines()[0]
        warnings.warn(
            f"jaxsvm's GPU kernel does not run on the {device.device_kind} ({cause}), so fits use "
            f"the slower JAX loop. Set {SWITCH}=0 to choose that without this warning.",
            stacklevel=2,
        )
        return False
    return True


def check(device: Any, interpret: bool = False) -> None:
    """With K = I and a linear term that sums to zero, β is that term clipped to its bounds."""
    ones = np.ones(2 * THREADS, np.float32)
    linear = np.linspace(-2, 2, len(ones), dtype=np.float32)
    problem = BlockVectors(ones.astype(np.int32), ones, 0 * ones, -ones, ones, 0 * ones, linear)
    arguments = (np.diag(ones), problem, np.array([1e-4, 1, 1], np.float32), np.int32(10_000))
    solve = jax.jit(functools.partial(smo, n_groups=1, interpret=interpret))
    beta, _ = solve(*jax.device_put(arguments, device))
    if not np.allclose(beta, linear.clip(-1, 1), atol=1e-3):
        raise ArithmeticError("it gave a wrong answer")
