"""SMO's inner loop, which improves a dense block of the QP two variables at a time.

Raising βᵢ by t and lowering βⱼ by t keeps their group's sum. With g as the residual p − Qβ, the
objective then falls by

    t (gᵢ − gⱼ) − ½ t² (Qᵢᵢ + Qⱼⱼ − 2Qᵢⱼ)  =  t · slope − ½ t² · curvature.

Each step follows the second-order rule of Fan, Chen and Lin (2005), as LIBSVM does:

    i is the variable with the largest residual among those that can rise
    j is the variable with the largest slope² / curvature among those that can fall
    t is slope / curvature, or less if a bound is in the way

This is the method in JAX. `native/smo.cc` has it in C++, and `native/gpu.py` as a GPU kernel.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax, named_scope

from jaxsvm.native import gpu, platforms
from jaxsvm.native.argmax import best
from jaxsvm.problem.qp import Block
from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import Array, pick
from jaxsvm.solvers.blocks import native_on_cpu


class PairStep(NamedTuple):
    """The point between two steps."""

    beta: Array
    excess: Array  # the residual less any constant for each group, in the precision of Q
    steps: Array
    going: Array


@native_on_cpu("smo")
def improve(block: Block, target: Array, max_steps: Array, shrinking: Array) -> tuple[Array, Array]:
    """Return β once the block's violation is under `target`, and the steps that this took.

    Only the C++ version gains by shrinking, so the others ignore that argument.
    """
    constraints, dtype = block.constraints, block.gram.diagonal.dtype
    ridge, copies = block.ridge.astype(dtype), len(block.beta) // len(block.gram.diagonal)
    diagonal = jnp.where(constraints.movable, jnp.tile(block.gram.diagonal, copies) + ridge, 0)
    excess = block.residual - constraints.spread(constraints.bias(block.beta, block.residual))
    violation = constraints.violation(block.beta, block.residual)
    # Variables are ranked in float32, so slopes and curvatures are first brought to a size near 1.
    scale = jnp.maximum(jnp.abs(diagonal).max(), jnp.finfo(dtype).tiny ** 0.25)
    units = jnp.stack([jnp.asarray(part, dtype) for part in (target, 1 / violation, scale)])
    budget = jnp.where(violation > target, max_steps, 0).astype(jnp.int32)
    arguments = (block, diagonal, ridge, excess.astype(dtype), units, budget)

    if block.engine.smo_kernel == "interpreted":
        return _in_kernel(*arguments, interpret=True)
    if block.engine.smo_kernel == "compiled" and gpu.works_on(backends.default_device()):
        return platforms.on("cuda", _in_kernel, _in_loop, *arguments)
    return _in_loop(*arguments)


def _in_loop(
    block: Block, diagonal: Array, ridge: Array, excess: Array, units: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Take the steps in a loop of XLA's. `units` are as for `gpu.smo`."""
    (lower, upper, groups, _), spread = block.constraints, block.constraints.spread
    target, per_violation, scale = units
    n_rows, dtype = len(block.gram.diagonal), diagonal.dtype
    position, copies = jnp.arange(len(lower), dtype=jnp.int32), len(lower) // n_rows
    # This stands in for a curvature that is not positive, so that the step runs to a bound.
    least_curvature = jnp.finfo(dtype).eps * scale

    def row_of_Q(i: Array) -> Array:
        row = pick(block.gram.matrix, i if copies == 1 else i % n_rows)
        return jnp.tile(row, copies) + jnp.where(position == i, ridge, 0)

    def step(point: PairStep) -> PairStep:
        """Choose a pair and move it. Once the target is reached, the move has a length of 0."""
        beta, excess, steps, _ = point
        # A pair stays within its group, so each group has its own candidate for i.
        candidates = [best(excess * per_violation, group & (beta < upper)) for group in groups]
        rows = [row_of_Q(i) for i, _ in candidates]
        floors = [jnp.where(exists, pick(excess, i), -jnp.inf) for i, exists in candidates]
        slopes = spread(floors) - excess
        curvatures = (
            spread([pick(diagonal, i) for i, _ in candidates]) + diagonal - 2 * spread(rows)
        )
        gains = (slopes * per_violation) ** 2 * (scale / jnp.maximum(curvatures, least_curvature))
        j, _ = best(gains, (beta > lower) & (slopes > 0))
        going = ((beta > lower) & (slopes > target)).any() & (steps < max_steps)

        # The pair's i is the candidate of j's group.
        i, row_i = candidates[0][0], rows[0]
        if len(groups) > 1:
            in_first = pick(groups[0], j)
            i, row_i = jnp.where(in_first, i, candidates[1][0]), jnp.where(in_first, row_i, rows[1])
        slope = pick(excess, i) - pick(excess, j)
        curvature = pick(diagonal, i) + pick(diagonal, j) - 2 * pick(row_i, j)
        length = (slope / jnp.maximum(curvature, least_curvature)).astype(beta.dtype)
        room_i, room_j = pick(upper, i) - pick(beta, i), pick(beta, j) - pick(lower, j)
        length = jnp.where(going, jnp.minimum(length, jnp.minimum(room_i, room_j)), 0)

        # A variable that reaches its bound takes the bound's own value, free of rounding.
        raised = jnp.where(length == room_i, upper, beta + length)
        lowered = jnp.where(length == room_j, lower, beta - length)
        beta = jnp.where(position == i, raised, jnp.where(position == j, lowered, beta))
        # Only differences within a group matter, and `best` is most precise near zero.
        excess -= spread([pick(excess, i) for i, _ in candidates])
        excess -= length.astype(dtype) * (row_i - row_of_Q(j))
        return PairStep(beta, excess, steps + going.astype(steps.dtype), going)

    def several_steps(point: PairStep) -> PairStep:
        for _ in range(block.engine.steps_per_turn - 1):
            point = lax.optimization_barrier(step(point))  # or XLA would fuse it into the next
        return step(point)

    start = PairStep(block.beta, excess, jnp.int32(0), max_steps > 0)
    with named_scope("smo_steps"):
        end = lax.while_loop(lambda point: point.going, several_steps, start)
    return end.beta, end.steps


def _in_kernel(
    block: Block,
    diagonal: Array,
    ridge: Array,
    excess: Array,
    units: Array,
    max_steps: Array,
    interpret: bool = False,
) -> tuple[Array, Array]:
    """Take the steps in one launch of the GPU kernel."""
    lower, upper, groups, _ = block.constraints
    in_first_group = groups[0].astype(jnp.int32)
    problem = gpu.BlockVectors(in_first_group, diagonal, ridge, lower, upper, block.beta, excess)
    return gpu.smo(block.gram.matrix, problem, units, max_steps, len(groups), interpret)
