"""SMO's inner loop as one GPU kernel, in Pallas. `solvers/smo_steps.py` states the method.

One warpgroup of 128 threads takes a problem, and keeps its vectors in registers. A step is two
reductions and two rows of K. Under `vmap` the batch is the grid, and each problem stops on its own.

On an H100, a step on float32 values takes 0.9 µs for 1,024 variables, 1.2 µs for 2,048 and 1.5 µs
for 4,096. In float64, the last two take 1.7 and 3.6 µs.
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

from jaxsvm.native.argmax import NO_KEY, index_mask, sortable

# The threads of a warpgroup. Each holds the same number of variables.
THREADS = 128
# An offset of this many violations, which no real residual has, makes a variable ineligible.
FAR = 1e12
# This is the `sortable` form of −FAR / 2. A key under it is that of an ineligible variable.
INELIGIBLE = int(~np.float32(FAR / 2).view(np.int32))
# Setting this environment variable to 0 turns the kernel off.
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
    """What the kernel's loop carries from one step to the next."""

    excess: Array  # without the ridge's part of the steps taken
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
    """Run SMO on a block, and return the new β and the number of steps taken.

    `units` holds the violation to reach, the reciprocal of the present one, and the scale of Q.
    """
    from jax.experimental.pallas import mosaic_gpu  # slow to import

    size = len(problem.beta)

    def padded(array: Array) -> Array:
        """Pad to a multiple of the threads, with variables whose bounds are both zero."""
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -size % THREADS)])

    # Registers cannot be concatenated, so a row must have an entry for each variable.
    K, problem = jax.tree.map(padded, (jnp.tile(K, (1, size // len(K))), problem))
    results, shared = (problem.beta, max_steps[None]), [problem.excess] * 3
    semantics = mosaic_gpu.LoweringSemantics.Warpgroup  # the other fails on mixed precision
    kernel = mosaic_gpu.kernel(
        functools.partial(_take_steps, n_groups),
        out_type=[jax.ShapeDtypeStruct(array.shape, array.dtype) for array in results],
        scratch_types=[mosaic_gpu.SMEM(array.shape, array.dtype) for array in shared],
        compiler_params=mosaic_gpu.CompilerParams(approx_math=True, lowering_semantics=semantics),
        interpret=interpret,
        kernel_name="smo_steps",
    )
    if interpret:  # the interpreter has no named grid, and would take one in turn anyway
        kernel = jax.custom_batching.sequential_vmap(kernel)
    beta, steps = kernel(K, units, max_steps[None], *problem)
    return beta[:size], steps[0]


def _take_steps(n_groups: int, K: Any, units: Any, budget: Any, *references: Any) -> None:
    """Take SMO's steps until no pair violates. This is the body of the kernel.

    A step's time follows the instructions for each variable, so those are kept few. A variable's
    residual is its excess plus an offset, which holds the ridge's part. There is one offset for
    rising and one for falling. Where a bound forbids that move, the offset is so large that it
    makes the variable ineligible. A step then changes the offsets of only its own pair.

    A register cannot be indexed, so `excess_at` is a copy of the excess in shared memory.
    """
    *vectors, beta, final_steps, excess_at, to_rise, to_fall = references
    problem, (n_rows, size), dtype = BlockVectors(*vectors), K.shape, K.dtype
    lower, upper, diagonal = problem.lower, problem.upper, problem.diagonal[...]
    position, in_first_group = lax.iota(jnp.int32, size), problem.in_first_group[...]
    target, per_violation, scale, max_steps = units[0], units[1], units[2], budget[0]
    # This stands in for a curvature that is not positive, so that the step runs to a bound.
    least_curvature, per_scale = float(jnp.finfo(dtype).eps) * scale, 1 / scale
    far, mask = FAR / per_violation, index_mask(size)
    zero = np.zeros((), dtype)  # `zeros_like` would not compile on a mesh

    def row(i: Array) -> Array:
        return i if size == n_rows else lax.rem(i, jnp.int32(n_rows))

    def step(point: _Registers) -> _Registers:
        """Choose a pair from the group whose turn it is, and move it if it violates."""
        excess, steps, turn, idle = point
        in_group = in_first_group == turn & 1

        def best_of_group(keys: Array) -> Array:
            """Return the largest key, with its position in its last bits, as in `argmax.py`."""
            keys = keys if n_groups == 1 else jnp.where(in_group, keys, NO_KEY)
            return (keys & ~mask | position).max()

        # Choose i, which has the largest residual of the variables that can rise.
        highest = best_of_group(sortable((excess + to_rise[...]) * per_violation))
        i, has_i = highest & mask, highest > INELIGIBLE
        row_i, own, floor = K[row(i)], problem.diagonal[i], excess_at[i] + to_rise[i]
        slope = floor - (excess + to_fall[...])
        curvature = jnp.maximum(own + diagonal - 2 * row_i, least_curvature) * per_scale
        # Choose j by the square root of slope² / curvature, which needs no division.
        gain = (slope * per_violation).astype(jnp.float32) * lax.rsqrt(
            curvature.astype(jnp.float32)
        )
        # Only a pair that violates by more than the target counts, which also tells when to stop.
        bits = lax.bitcast_convert_type(gain, jnp.int32)  # which sort as positive floats do
        most_gain = best_of_group(jnp.where(slope > target, bits, NO_KEY))
        j, moves = most_gain & mask, has_i & (most_gain >= 0)
        row_j = K[row(j)]

        # Move the pair as far as the curvature and the bounds allow.
        pair = [(k, beta[k], lower[k], upper[k], problem.ridge[k], problem.beta[k]) for k in (i, j)]
        (_, beta_i, _, top, *_), (_, beta_j, bottom, *_) = pair
        curvature = jnp.maximum(own + problem.diagonal[j] - 2 * K[row(i), j], least_curvature)
        length = ((floor - (excess_at[j] + to_fall[j])) / curvature).astype(beta.dtype)
        length = jnp.minimum(length, jnp.minimum(top - beta_i, beta_j - bottom))
        # A variable that reaches its bound takes the bound's own value, free of rounding.
        raised = jnp.where(length == top - beta_i, top, beta_i + length)
        lowered = jnp.where(length == beta_j - bottom, bottom, beta_j - length)

        # Only differences matter, and the keys are most precise near zero.
        shift = jnp.where(has_i, floor, zero)
        excess -= shift if n_groups == 1 else jnp.where(in_group, shift, zero)
        excess -= jnp.where(moves, length.astype(dtype), zero) * (row_i - row_j)
        # This store waits for all the threads, so none is still reading the β that changes next.
        excess_at[...] = excess
        for (k, old, least, most, ridge, start), new in zip(pair, (raised, lowered), strict=True):
            beta[k] = value = jnp.where(moves, new, old)
            offset = ridge * (start - value).astype(dtype)
            to_rise[k] = jnp.where(value < most, offset, -far)
            to_fall[k] = jnp.where(value > least, offset, far)
        idle = jnp.where(moves, jnp.int32(0), idle + 1)
        return _Registers(excess, steps + moves.astype(jnp.int32), turn + 1, idle)

    start, excess = problem.beta[...], problem.excess[...]
    beta[...], excess_at[...] = start, excess
    to_rise[...] = jnp.where(start < upper[...], zero, -far)
    to_fall[...] = jnp.where(start > lower[...], zero, far)
    first = _Registers(excess, *[jnp.int32(0)] * 3)
    last = lax.while_loop(lambda at: (at.idle < n_groups) & (at.steps < max_steps), step, first)
    final_steps[0] = last.steps


def is_wanted(device: Any) -> bool:
    """Say whether this device is a GPU on which the user has not turned the kernel off."""
    return device.platform == "gpu" and os.environ.get(SWITCH) != "0"


def works_on(device: Any) -> bool:
    """Say whether the kernel passes its check, or is only being compiled for a GPU elsewhere.

    The check takes a second and some of the card's memory, so ask only when the kernel is needed.
    If it fails, the first call warns.
    """
    with _checking:
        return device.platform != "gpu" or _check_or_warn(device)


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
    """Raise unless the kernel solves a tiny problem whose answer is known.

    With K = I and a linear term that sums to zero, β is that term clipped to its bounds.
    """
    ones = np.ones(2 * THREADS, np.float32)
    linear = np.linspace(-2, 2, len(ones), dtype=np.float32)
    problem = BlockVectors(ones.astype(np.int32), ones, 0 * ones, -ones, ones, 0 * ones, linear)
    arguments = (np.diag(ones), problem, np.array([1e-4, 1, 1], np.float32), np.int32(10_000))
    solve = jax.jit(functools.partial(smo, n_groups=1, interpret=interpret))
    beta, _ = solve(*jax.device_put(arguments, device))
    if not np.allclose(beta, linear.clip(-1, 1), atol=1e-3):
        raise ArithmeticError("it gave a wrong answer")
