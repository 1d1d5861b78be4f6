"""The default optimiser of `tune`: L-BFGS in a trust region, with optax's `init` and `update`.

A validation loss has kinks close together, at which a line search spends many fits to no purpose.
Here each evaluation is one step. It is always taken from the best point so far, and one that fails
still teaches the curvature.
"""

from itertools import accumulate
from typing import NamedTuple

import jax

from jaxsvm.problem.qp import dot, norm
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.selection.space import Coordinates

MEMORY = 8
# The most that any coordinate may change in the first step, and in any step.
FIRST_RADIUS, MAX_RADIUS = 0.7, 2.0
# The radius, as a multiple of the last step, after one that succeeded and one that failed.
GROWTH, RETREAT = 2.0, 0.4


class LbfgsState(NamedTuple):
    best: Array
    value: Array
    gradient: Array
    # MEMORY × parameters, newest last; a row of zeros is unused.
    steps: Array
    gradient_changes: Array


def flattened(params: Coordinates) -> Array:
    xp = namespace(params)
    return xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(params)])


def _shaped_like(params: Coordinates, flat: Array) -> Coordinates:
    leaves, structure = jax.tree.flatten(params)
    parts = namespace(flat).split(flat, list(accumulate(leaf.size for leaf in leaves[:-1])))
    shaped = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def init(params: Coordinates) -> LbfgsState:
    xp, flat = namespace(params), flattened(params)
    empty = xp.zeros((MEMORY, len(flat)), flat.dtype)
    return LbfgsState(flat, xp.asarray(xp.inf, flat.dtype), xp.zeros_like(flat), empty, empty)


def update(
    slopes: Coordinates, state: LbfgsState, params: Coordinates, *, value: Array
) -> tuple[Coordinates, LbfgsState]:
    xp = namespace(slopes)
    point, gradient = flattened(params), flattened(slopes)
    step, change = point - state.best, gradient - state.gradient
    first, better = xp.isinf(state.value), value < state.value
    curved = dot(step, change) > 0.05 * norm(step) * norm(change)

    def remember(memory: Array, newest: Array) -> Array:
        appended = xp.concatenate([memory[1:], newest[None]])
        return xp.where(curved & xp.isfinite(value), appended, memory)

    best, least, slope = jax.tree.map(
        lambda new, old: xp.where(better, new, old), (point, value, gradient), tuple(state[:3])
    )
    state = LbfgsState(
        best, least, slope, remember(state.steps, step), remember(state.gradient_changes, change)
    )
    last = xp.abs(step).max()
    radius = xp.minimum(xp.where(better, GROWTH * last, RETREAT * last), MAX_RADIUS)
    radius = xp.where(first, FIRST_RADIUS, radius)

    direction = -_inverse_hessian_times(state, state.gradient)
    length = xp.maximum(xp.abs(direction).max(), xp.finfo(point.dtype).tiny)
    # With no known curvature, step to the edge of the trust region.
    unchecked = ~state.steps.any() | (better & ~curved)
    move = direction / length * xp.where(unchecked, radius, xp.minimum(length, radius))
    return _shaped_like(params, state.best + move - point), state


def _inverse_hessian_times(state: LbfgsState, vector: Array) -> Array:
    """The two-loop recursion of L-BFGS."""
    xp = namespace(vector)
    products = (state.steps * state.gradient_changes).sum(axis=1)
    weights, shares = xp.where(products > 0, 1 / products, 0), {}
    for k in reversed(range(MEMORY)):
        shares[k] = weights[k] * dot(state.steps[k], vector)
        vector = vector - shares[k] * state.gradient_changes[k]
    # The longer of the two usual scalings, since a loss is far flatter along its valley.
    vector = vector * xp.where(products[-1] > 0, (state.steps[-1] ** 2).sum() / products[-1], 1)
    for k in range(MEMORY):
        correction = shares[k] - weights[k] * dot(state.gradient_changes[k], vector)
        vector = vector + correction * state.steps[k]
    return vector
