"""SMO's inner loop: improve two variables at a time.

Raise βᵢ and lower βⱼ by the same amount, where i violates most and j gains most with it. This is
the second-order rule of Fan, Chen and Lin (2005). native/smo.cc is the same method in C++, and
native/gpu.py as a GPU kernel.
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
    beta: Array
    excess: Array  # the residual less any bias, in the precision of Q
    steps: Array
    going: Array


@native_on_cpu("smo")
def improve(block: Block, target: Array, max_steps: Array, shrinking: Array) -> tuple[Array, Array]:
    """β once its violation is under `target`, and the steps taken. Only C++ gains by shrinking."""
    constraints, dtype = block.constraints, block.gram.diagonal.dtype
    ridge, copies = block.ridge.astype(dtype), len(block.beta) // len(block.gram.diagonal)
    diagonal = jnp.where(constraints.movable, jnp.tile(block.gram.diagonal, copies) + ridge, 0)
    excess = block.residual - constraints.spread(constraints.bias(block.beta, block.residual))
    violation = constraints.violation(block.beta, block.residual)
    scale = jnp.maximum(jnp.abs(diagonal).max(), jnp.finfo(dtype).tiny ** 0.25)
    units = jnp.stack([jnp.asarray(part, dtype) for part in (target, 1 / violation, scale)])
    budget = jnp.where(violation > target, max_steps, 0).astype(jnp.int32)
    arguments = (block, diagonal, ridge, excess.astype(dtype), units, budget)

    kernel = block.engine.smo_kernel
    if kernel == "interpreted":
        return _in_kernel(*arguments, interpret=True)
    if kernel == "compiled" and gpu.works_on(backends.default_device()):
        return platforms.on("cuda", _in_kernel, _in_loop, *arguments)
    return _in_loop(*arguments)


def _in_kernel(
    block: Block,
    diagonal: Array,
    ridge: Array,
    excess: Array,
    units: Array,
    max_steps: Array,
    interpret: bool = False,
) -> tuple[Array, Array]:
    lower, upper, groups, _ = block.constraints
    in_first_group = groups[0].astype(jnp.int32)
    problem = gpu.BlockVectors(in_first_group, diagonal, ridge, lower, upper, block.beta, excess)
    return gpu.smo(block.gram.matrix, problem, units, max_steps, len(groups), interpret)


def _in_loop(
    block: Block, diagonal: Array, ridge: Array, excess: Array, units: Array, max_steps: Array
) -> tuple[Array, Array]:
    gram, constraints, (target, per_violation, scale) = block.gram, block.constraints, units
    lower, upper, groups, _ = constraints
    n_rows, dtype = len(gram.diagonal), gram.diagonal.dtype
    position, copies = jnp.arange(len(lower), dtype=jnp.int32), len(lower) // n_rows
    # Stands in for zero or negative curvature, where the step runs to a bound.
    least_curvature = jnp.finfo(dtype).eps * scale

    def row_of(i: Array) -> Array:
        row = gram.row(i if copies == 1 else i % n_rows)
        return jnp.tile(row, copies) + jnp.where(position == i, ridge, 0)

    def step(point: PairStep) -> PairStep:
        beta, excess, steps, _ = point
        # A pair stays within a group, so each group has its own i.
        tops = [best(excess * per_violation, group & (beta < upper)) for group in groups]
        rows = [row_of(i) for i, _ in tops]
        floors = [jnp.where(exists, pick(excess, i), -jnp.inf) for i, exists in tops]
        own = [pick(diagonal, i) for i, _ in tops]
        slope = constraints.spread(floors) - excess
        curvature = constraints.spread(own) + diagonal - 2 * constraints.spread(rows)
        curvature = jnp.maximum(curvature, least_curvature)
        gain = (slope * per_violation) ** 2 * (scale / curvature)
        j, _ = best(gain, (beta > lower) & (slope > 0))
        going = ((beta > lower) & (slope > target)).any() & (steps < max_steps)

        i, row = tops[0][0], rows[0]
        if len(tops) > 1:
            is_first = pick(groups[0], j)
            i, row = jnp.where(is_first, i, tops[1][0]), jnp.where(is_first, row, rows[1])
        curvature = jnp.maximum(
            pick(diagonal, i) + pick(diagonal, j) - 2 * pick(row, j), least_curvature
        )
        length = ((pick(excess, i) - pick(excess, j)) / curvature).astype(beta.dtype)
        room_i, room_j = pick(upper, i) - pick(beta, i), pick(beta, j) - pick(lower, j)
        length = jnp.where(going, jnp.minimum(length, jnp.minimum(room_i, room_j)), 0)

        # A variable that reaches its bound takes the bound's own value, free of rounding.
        raised = jnp.where(length == room_i, upper, beta + length)
        lowered = jnp.where(length == room_j, lower, beta - length)
        beta = jnp.where(position == i, raised, jnp.where(position == j, lowered, beta))
        # Only differences matter, and `best` is most precise near zero.
        excess -= constraints.spread([pick(excess, i) for i, _ in tops])
        excess -= length.astype(dtype) * (row - row_of(j))
        return PairStep(beta, excess, steps + going.astype(steps.dtype), going)

    def turn(point: PairStep) -> PairStep:
        for _ in range(block.engine.steps_per_turn - 1):
            point = lax.optimization_barrier(step(point))  # or each would be fused into the next
        return step(point)

    start = PairStep(block.beta, excess, jnp.int32(0), max_steps > 0)
    with named_scope("smo_steps"):
        end = lax.while_loop(lambda point: point.going, turn, start)
    return end.beta, end.steps
