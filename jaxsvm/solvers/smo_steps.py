"""SMO's inner loop: improve two variables at a time.

Raise βᵢ and lower βⱼ by the same amount, where i violates most and j gains most with it. This is
the second-order rule of Fan, Chen and Lin (2005). native/smo.cc is the same method in C++.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.problem.qp import Block
from jaxsvm.runtime import backends
from jaxsvm.runtime.control import pick
from jaxsvm.solvers import ranking
from jaxsvm.solvers.blocks import native_on_cpu


class Point(NamedTuple):
    beta: Array
    excess: Array  # the residual less any bias, in the precision of Q
    steps: Array
    going: Array


@native_on_cpu("smo")
def improve(block: Block, target: Array, max_steps: Array, shrinking: Array) -> tuple[Array, Array]:
    """β once its violation is under `target`, and the steps taken. Only C++ gains by shrinking."""
    gram, constraints = block.gram, block.constraints
    lower, upper, groups, _ = constraints
    n_rows, dtype = len(gram.diagonal), gram.diagonal.dtype
    position, copies = jnp.arange(len(lower), dtype=jnp.int32), len(lower) // n_rows
    ridge = block.ridge.astype(dtype)
    diagonal = jnp.where(constraints.movable, jnp.tile(gram.diagonal, copies) + ridge, 0)

    def row_of(i: Array) -> Array:
        row = gram.row(i if copies == 1 else i % n_rows)
        return jnp.tile(row, copies) + jnp.where(position == i, ridge, 0)

    violation = constraints.violation(block.beta, block.residual)
    scale = jnp.maximum(jnp.abs(diagonal).max(), jnp.finfo(dtype).tiny ** 0.25)
    # Stands in for zero or negative curvature, where the step runs to a bound.
    least_curvature = jnp.finfo(dtype).eps * scale
    target, per_violation = target.astype(dtype), (1 / violation).astype(dtype)

    def step(point: Point) -> Point:
        beta, excess, steps, _ = point
        # A pair stays within a group, so each group has its own i.
        tops = [ranking.best(excess * per_violation, group & (beta < upper)) for group in groups]
        rows = [row_of(i) for i, _ in tops]
        floors = [jnp.where(exists, pick(excess, i), -jnp.inf) for i, exists in tops]
        own = [pick(diagonal, i) for i, _ in tops]
        slope = constraints.spread(floors) - excess
        curvature = constraints.spread(own) + diagonal - 2 * constraints.spread(rows)
        curvature = jnp.maximum(curvature, least_curvature)
        gain = (slope * per_violation) ** 2 * (scale / curvature)
        j, _ = ranking.best(gain, (beta > lower) & (slope > 0))
        going = ((beta > lower) & (slope > target)).any() & (steps < max_steps)

        i, row = tops[0][0], rows[0]
        if len(tops) > 1:
            i, row = (
                jnp.where(pick(groups[0], j), *both) for both in ((i, tops[1][0]), (row, rows[1]))
            )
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
        # Only differences matter, and `ranking` is most precise near zero.
        excess -= constraints.spread([pick(excess, i) for i, _ in tops])
        excess -= length.astype(dtype) * (row - row_of(j))
        return Point(beta, excess, steps + going.astype(steps.dtype), going)

    def turn(point: Point) -> Point:
        for _ in range(backends.current().steps_per_turn - 1):
            point = lax.optimization_barrier(step(point))  # or each would be fused into the next
        return step(point)

    excess = block.residual - constraints.spread(constraints.bias(block.beta, block.residual))
    start = Point(block.beta, excess.astype(dtype), jnp.int32(0), violation > target)
    end = lax.while_loop(lambda point: point.going, turn, start)
    return end.beta, end.steps
