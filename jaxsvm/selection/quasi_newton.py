"""The default optimiser of a descent: L-BFGS in a trust region, in optax's manner.

A validation loss has kinks close together, at which a line search spends many fits to no purpose.
Here each evaluation is one step. It is always taken from the best point so far, and a step that
fails still adds to what is known of the curvature.
"""

from itertools import accumulate
from typing import NamedTuple

import jax

from jaxsvm.problem.qp import dot, norm
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.selection.space import Coordinates

# The number of steps that are remembered, which is most of a descent's.
MEMORY = 8
# The first step may double or halve a parameter, and no step changes one more than sevenfold.
FIRST_RADIUS, MAX_RADIUS = 0.7, 2.0
# The radius, as a multiple of the last step, after one that succeeded and after one that failed.
GROWTH, RETREAT = 2.0, 0.4


class LbfgsState(NamedTuple):
    """The best point so far, with its value and gradient, and the remembered steps."""

    best: Array
    value: Array
    gradient: Array
    # Both are MEMORY × parameters, with the newest last. A row of zeros is unused.
    steps: Array
    gradient_changes: Array


def flattened(params: Coordinates) -> Array:
    """Return all the coordinates as one vector."""
    xp = namespace(params)
    return xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(params)])


def _shaped_like(params: Coordinates, flat: Array) -> Coordinates:
    """Undo `flattened`."""
    leaves, structure = jax.tree.flatten(params)
    parts = namespace(flat).split(flat, list(accumulate(leaf.size for leaf in leaves[:-1])))
    shaped = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def init(params: Coordinates) -> LbfgsState:
    """Return the state before any point has been evaluated."""
    xp, flat = namespace(params), flattened(params)
    empty = xp.zeros((MEMORY, len(flat)), flat.dtype)
    return LbfgsState(flat, xp.asarray(xp.inf, flat.dtype), xp.zeros_like(flat), empty, empty)


def update(
    slopes: Coordinates, state: LbfgsState, params: Coordinates, *, value: Array
) -> tuple[Coordinates, LbfgsState]:
    """Take in the value and the slopes at `params`, and return the move to the next point."""
    xp, point, gradient = namespace(slopes), flattened(params), flattened(slopes)
    step, change = point - state.best, gradient - state.gradient
    is_better = value < state.value
    # Only a step along which the slope clearly rose keeps the inverse Hessian positive definite.
    is_curved = dot(step, change) > 0.05 * norm(step) * norm(change)
    radius = xp.minimum(xp.where(is_better, GROWTH, RETREAT) * xp.abs(step).max(), MAX_RADIUS)
    radius = xp.where(xp.isinf(state.value), FIRST_RADIUS, radius).astype(point.dtype)

    def remember(memory: Array, newest: Array) -> Array:
        appended = xp.concatenate([memory[1:], newest[None]])
        return xp.where(is_curved & xp.isfinite(value), appended, memory)

    state = LbfgsState(
        best=xp.where(is_better, point, state.best),
        value=xp.where(is_better, value, state.value),
        gradient=xp.where(is_better, gradient, state.gradient),
        steps=remember(state.steps, step),
        gradient_changes=remember(state.gradient_changes, change),
    )
    direction = -_inverse_hessian_times(state, state.gradient)
    length = xp.maximum(xp.abs(direction).max(), xp.finfo(point.dtype).tiny)
    # With no known curvature, the step goes to the edge of the trust region.
    is_flat = ~state.steps.any() | (is_better & ~is_curved)
    move = direction / length * xp.where(is_flat, radius, xp.minimum(length, radius))
    return _shaped_like(params, state.best + move - point), state


def _inverse_hessian_times(state: LbfgsState, vector: Array) -> Array:
    """Multiply by the estimate of the inverse Hessian, with the two-loop recursion of L-BFGS."""
    xp = namespace(vector)
    products = (state.steps * state.gradient_changes).sum(axis=1)
    weights, shares = xp.where(products > 0, 1 / products, 0), {}
    for k in reversed(range(MEMORY)):
        shares[k] = weights[k] * dot(state.steps[k], vector)
        vector = vector - shares[k] * state.gradient_changes[k]
    # Of the two usual scalings, s·s / s·y is the longer. A loss is far flatter along its valley.
    vector = vector * xp.where(products[-1] > 0, (state.steps[-1] ** 2).sum() / products[-1], 1)
    for k in range(MEMORY):
        correction = shares[k] - weights[k] * dot(state.gradient_changes[k], vector)
        vector = vector + correction * state.steps[k]
    return vector
