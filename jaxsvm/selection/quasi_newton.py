"""The default optimiser of `tune`: L-BFGS in a trust region, as an optax transformation.

A validation loss has kinks close together, at which a line search spends many fits to no purpose.
Here each evaluation is one step. It is always taken from the best point so far, and one that fails
still teaches the curvature.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

MEMORY = 8
# The most that any coordinate may change in the first step, and in any step.
FIRST_RADIUS, MAX_RADIUS = 0.7, 2.0
# The radius, as a multiple of the last step, after one that succeeded and one that failed.
GROWTH, RETREAT = 2.0, 0.4


class State(NamedTuple):
    best: Array
    value: Array
    gradient: Array
    # MEMORY × parameters, newest last; a row of zeros is unused.
    steps: Array
    gradient_changes: Array


def _init(params: Any) -> State:
    flat = ravel_pytree(params)[0]
    empty = jnp.zeros((MEMORY, len(flat)), flat.dtype)
    return State(flat, jnp.asarray(jnp.inf, flat.dtype), jnp.zeros_like(flat), empty, empty)


def _update(
    updates: Any, state: State, params: Any, *, value: Array, **_: Any
) -> tuple[Any, State]:
    (point, unravel), gradient = ravel_pytree(params), ravel_pytree(updates)[0]
    step, change = point - state.best, gradient - state.gradient
    first, better = jnp.isinf(state.value), value < state.value
    curved = step @ change > 0.05 * jnp.linalg.norm(step) * jnp.linalg.norm(change)

    def remember(memory: Array, newest: Array) -> Array:
        appended = jnp.concatenate([memory[1:], newest[None]])
        return jnp.where(curved & jnp.isfinite(value), appended, memory)

    best, least, slope = jax.tree.map(
        lambda new, old: jnp.where(better, new, old), (point, value, gradient), tuple(state[:3])
    )
    state = State(
        best, least, slope, remember(state.steps, step), remember(state.gradient_changes, change)
    )
    radius = jnp.minimum(jnp.where(better, GROWTH, RETREAT) * jnp.abs(step).max(), MAX_RADIUS)
    radius = jnp.where(first, FIRST_RADIUS, radius)

    direction = -_inverse_hessian_times(state, state.gradient)
    length = jnp.maximum(jnp.abs(direction).max(), jnp.finfo(point.dtype).tiny)
    # With no sign of a minimum ahead, go as far as is trusted.
    unchecked = ~state.steps.any() | (better & ~curved)
    move = direction / length * jnp.where(unchecked, radius, jnp.minimum(length, radius))
    return unravel(state.best + move - point), state


def _inverse_hessian_times(state: State, vector: Array) -> Array:
    """The two-loop recursion of L-BFGS."""
    products = (state.steps * state.gradient_changes).sum(axis=1)
    memory = (state.steps, state.gradient_changes, jnp.where(products > 0, 1 / products, 0))

    def backward(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, Array]:
        step, change, weight = pair
        share = weight * (step @ vector)
        return vector - share * change, share

    def forward(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        step, change, weight, share = pair
        return vector + (share - weight * (change @ vector)) * step, None

    vector, shares = lax.scan(backward, vector, memory, reverse=True)
    # The longer of the two usual scalings, since a loss is far flatter along its valley.
    scale = jnp.where(products[-1] > 0, (state.steps[-1] ** 2).sum() / products[-1], 1)
    return lax.scan(forward, scale * vector, (*memory, shares))[0]


trust_region_lbfgs = optax.GradientTransformationExtraArgs(_init, _update)
