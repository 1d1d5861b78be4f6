"""Validation losses: smooth functions of (held-out scores, their y, their weights)."""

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


def _log_odds(scores: Array, y: Array, weights: Array) -> Array:
    """Of the true class. Fitting a slope makes the loss blind to the scores' scale, as error is.

    There is no offset, which would forgive a threshold in the wrong place.
    """
    (slope,) = fit_sigmoid(scores[:, None], y, weights)
    return jnp.maximum(slope, 0) * y * scores


def _shifted_log_odds(scores: Array, y: Array, weights: Array) -> Array:
    """With an offset too, for a threshold that is chosen afterwards."""
    centred = scores - _mean(scores, weights)
    slope, offset = fit_sigmoid(jnp.stack([centred, jnp.ones_like(scores)], axis=1), y, weights)
    return y * (jnp.maximum(slope, 0) * centred + offset)


def shifted_brier(scores: Array, y: Array, weights: Array) -> Array:
    return _mean(jax.nn.sigmoid(-_shifted_log_odds(scores, y, weights)) ** 2, weights)


def shifted_log_loss(scores: Array, y: Array, weights: Array) -> Array:
    return _mean(jax.nn.softplus(-_shifted_log_odds(scores, y, weights)), weights)


def brier(scores: Array, y: Array, weights: Array) -> Array:
    """The mean squared probability of the wrong class."""
    return _mean(jax.nn.sigmoid(-_log_odds(scores, y, weights)) ** 2, weights)


def log_loss(scores: Array, y: Array, weights: Array) -> Array:
    """The mean of −log probability of the true class."""
    return _mean(jax.nn.softplus(-_log_odds(scores, y, weights)), weights)


def smooth_error(scores: Array, y: Array, weights: Array) -> Array:
    """The error rate, with its step widened to about half a unit of log odds."""
    return _mean(jax.nn.sigmoid(-SHARPNESS * _log_odds(scores, y, weights)), weights)


SHARPNESS = 2.0


def squared_error(scores: Array, y: Array, weights: Array) -> Array:
    return _mean((scores - y) ** 2, weights)


def absolute_error(scores: Array, y: Array, weights: Array) -> Array:
    return _mean(jnp.abs(scores - y), weights)


@functools.lru_cache(8)  # the same function again finds its compiled code
def pinball(quantile: float) -> Loss:
    """The absolute error, weighted by `quantile` above the score and by the rest below it."""

    def loss(scores: Array, y: Array, weights: Array) -> Array:
        return _mean(jnp.maximum(quantile * (y - scores), (1 - quantile) * (scores - y)), weights)

    return loss


# The first of each is the default.
CLASSIFICATION: dict[str, Loss] = {
    "brier": brier,
    "log_loss": log_loss,
    "smooth_error": smooth_error,
}
REGRESSION: dict[str, Loss] = {"squared_error": squared_error, "absolute_error": absolute_error}
# What a loss becomes for two classes whose threshold is tuned.
SHIFTED: dict[Loss, Loss] = {brier: shifted_brier, log_loss: shifted_log_loss}


def loss_named(loss: str | Loss | None, is_regression: bool) -> Loss:
    if callable(loss):
        return loss
    losses = REGRESSION if is_regression else CLASSIFICATION
    name = next(iter(losses)) if loss is None else loss
    one_of("loss", name, tuple(losses))
    return losses[name]
