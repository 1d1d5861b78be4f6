"""Validation losses, which are smooth functions of the held-out scores, their y and their weights.

For classes, y is ±1. The scores first become log odds through a fitted slope, so that a loss
ignores their scale, as the error rate does.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxsvm.models.calibration import fit_sigmoid
from jaxsvm.problem.inputs import one_of
from jaxsvm.runtime.arrays import Array

Loss = Callable[[Array, Array, Array], Array]


def _mean(values: Array, weights: Array) -> Array:
    return weights @ values / weights.sum()


def _log_odds(scores: Array, y: Array, weights: Array, has_offset: bool = False) -> Array:
    """Return the log odds of each row's true class, under the sigmoid that fits the scores best.

    An offset forgives a threshold in the wrong place, so it suits only one that is tuned later.
    """
    if not has_offset:
        (slope,) = fit_sigmoid(scores[:, None], y, weights)
        return jnp.maximum(slope, 0) * y * scores
    centred = scores - _mean(scores, weights)
    slope, offset = fit_sigmoid(jnp.stack([centred, jnp.ones_like(scores)], axis=1), y, weights)
    return y * (jnp.maximum(slope, 0) * centred + offset)


def brier(scores: Array, y: Array, weights: Array, has_offset: bool = False) -> Array:
    """Return the mean squared probability of the wrong class."""
    return _mean(jax.nn.sigmoid(-_log_odds(scores, y, weights, has_offset)) ** 2, weights)


def log_loss(scores: Array, y: Array, weights: Array, has_offset: bool = False) -> Array:
    """Return the mean of −log probability of the true class."""
    return _mean(jax.nn.softplus(-_log_odds(scores, y, weights, has_offset)), weights)


def smooth_error(scores: Array, y: Array, weights: Array) -> Array:
    """Return the error rate, with its step widened to about half a unit of log odds."""
    return _mean(jax.nn.sigmoid(-2.0 * _log_odds(scores, y, weights)), weights)


def squared_error(scores: Array, y: Array, weights: Array) -> Array:
    """Return the mean of (score − y)²."""
    return _mean((scores - y) ** 2, weights)


def absolute_error(scores: Array, y: Array, weights: Array) -> Array:
    """Return the mean of |score − y|."""
    return _mean(jnp.abs(scores - y), weights)


@functools.lru_cache(8)  # Compiled code is found by the function's identity.
def pinball(quantile: float) -> Loss:
    """Return the loss that charges q (y − score) above the score, and (1 − q)(score − y) below."""

    def loss(scores: Array, y: Array, weights: Array) -> Array:
        return _mean(jnp.maximum(quantile * (y - scores), (1 - quantile) * (scores - y)), weights)

    return loss


# The first loss of each table is its default.
CLASSIFICATION: dict[str, Loss] = {
    "brier": brier,
    "log_loss": log_loss,
    "smooth_error": smooth_error,
}
REGRESSION: dict[str, Loss] = {"squared_error": squared_error, "absolute_error": absolute_error}
# What a loss becomes for two classes whose threshold is tuned.
SHIFTED: dict[Loss, Loss] = {
    loss: functools.partial(loss, has_offset=True) for loss in (brier, log_loss)
}


def loss_named(name: str | None, is_regression: bool) -> Loss:
    """Return the built-in loss of this name, or the default one for None."""
    losses = REGRESSION if is_regression else CLASSIFICATION
    name = next(iter(losses)) if name is None else name
    one_of("loss", name, tuple(losses))
    return losses[name]
