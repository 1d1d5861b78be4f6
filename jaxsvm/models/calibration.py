"""Probabilities from scores: Platt's sigmoid for each pair of classes, coupled into one answer."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.pairs import against_each, class_pairs, pair_of_each
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers.bordered import solve_small

MAX_NEWTON_STEPS = 50
STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.01)
# LIBSVM's bound on a pair's probability, which keeps the coupling well posed.
LEAST_PROBABILITY = 1e-7
# In log odds for each standard deviation of the scores, which moves a probability by about 1%.
LEAST_SLOPE = 0.05
# Scores that vary less than this, beside a margin of 1, differ only by the solver's tolerance.
LEAST_SPREAD = 1e-3


def fit_sigmoid(features: Array, y: Array, weights: Array) -> Array:
    """The coefficients c for which sigmoid(features @ c) best gives P(y = +1); differentiable.

    The targets stop short of 0 and 1 by Laplace's rule, so that separable scores have an optimum.
    """
    # Weights are counts of rows, unless they are too small to be.
    counts = weights / jnp.minimum(weights.sum() / (weights > 0).sum(), 1)
    positives, negatives = counts @ (y > 0).astype(y.dtype), counts @ (y < 0).astype(y.dtype)
    targets = jnp.where(y > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    shares, eps = weights / weights.sum(), jnp.finfo(features.dtype).eps
    sizes = lax.stop_gradient(shares @ features**2)
    sizes = jnp.sqrt(jnp.where(sizes > 0, sizes, 1))
    problem = (features / sizes[None], targets, shares)

    def log_loss(coef: Array, features: Array, targets: Array, shares: Array) -> Array:
        logits = features @ coef
        return shares @ (jax.nn.softplus(logits) - targets * logits)

    def newton_step(coef: Array, features: Array, targets: Array, shares: Array) -> Array:
        p = jax.nn.sigmoid(features @ coef)
        hessian = (features.T * (shares * p * (1 - p))[None]) @ features
        hessian += 10 * eps * jnp.eye(len(coef), dtype=coef.dtype)
        return solve_small(hessian, (shares * (targets - p)) @ features)

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, _, count = carry
        lengths = jnp.array([0, *STEP_LENGTHS], coef.dtype)
        tried = coef[None] + lengths[:, None] * newton_step(coef, *fixed)[None]
        best = jnp.argmin(jax.vmap(lambda coef: log_loss(coef, *fixed))(tried))
        return tried[best], best > 0, count + 1

    fixed = lax.stop_gradient(problem)
    start: tuple[Array, ...] = (jnp.zeros_like(sizes), jnp.array(True), jnp.int32(0))
    coef = lax.while_loop(lambda carry: carry[1] & (carry[2] < MAX_NEWTON_STEPS), improve, start)[0]
    # At the optimum a Newton step is zero, and its derivative is the optimum's.
    step = newton_step(coef, *problem)
    # The line search sees only half of a float's digits, so a last step that small is taken too.
    untaken = lax.stop_gradient(jnp.where(jnp.abs(step).max() < 100 * eps**0.5, 0, step))
    return (coef + step - untaken) / sizes


class Calibrated(eqx.Module):
    """A model with, for each pair, P(first class) = sigmoid(slope · score + offset)."""

    model: MulticlassModel
    slope: Array
    offset: Array

    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Rows × classes of log probabilities."""
        return couple(
            self.model.decision_function(X, "ovo"), self.slope, self.offset, self.model.n_classes
        )

    def predict_proba(self, X: MatrixLike) -> Array:
        """Rows × classes of probabilities."""
        return jnp.exp(self.predict_log_proba(X))


def own_scores(pair_scores: Array, labels: Array, n_classes: int) -> Array:
    """Rows × (classes − 1): the scores of each row's own pairs, laid out as `dual_coef`."""
    pairs = pair_of_each(labels, n_classes).T
    return namespace(pair_scores, labels).take_along_axis(pair_scores, pairs, axis=1)


@compiled()
def fit_pair_sigmoids(scores: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Each pair's slope and offset, from `own_scores` of rows that the scorer did not see."""

    def of_pair(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = pair
        y = jnp.where(labels == first, 1, -1).astype(scores.dtype)
        score = jnp.where(y > 0, scores[:, second - 1], scores[:, first])
        members = jnp.where((labels == first) | (labels == second), weights, 0)
        slope, offset = fit_sigmoid(jnp.stack([score, jnp.ones_like(score)], axis=1), y, members)
        # A falling sigmoid would reverse the scores' order, and a flat one would erase it.
        (prior,) = fit_sigmoid(jnp.ones_like(score)[:, None], y, members)
        mean = jnp.average(score, weights=members)
        spread = jnp.sqrt(jnp.average((score - mean) ** 2, weights=members))
        least = LEAST_SLOPE / jnp.maximum(spread, LEAST_SPREAD)
        return jnp.maximum(slope, least), jnp.where(slope > least, offset, prior - least * mean)

    return lax.map(of_pair, class_pairs(scores.shape[1] + 1))


@compiled("k")
def couple(scores: Array, slope: Array, offset: Array, k: int) -> Array:
    """The log of the p with Σp = 1 that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² (Wu, Lin and Weng, 2004)."""
    logits = scores * slope[None] + offset[None]
    if k == 2:
        return jax.nn.log_sigmoid(jnp.concatenate([logits, -logits], axis=1))
    wins = jnp.clip(jax.nn.sigmoid(logits), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)

    def of_row(r: Array) -> Array:
        # On Σp = 1, adding a constant to Q moves no minimum, and it makes Q invertible.
        Q = jnp.diag((r**2).sum(axis=0)) - r * r.T + 1
        p = jnp.linalg.solve(Q, jnp.ones(k, r.dtype))
        p = jnp.maximum(p / p.sum(), jnp.finfo(r.dtype).eps)
        return jnp.log(p / p.sum())

    return jax.vmap(of_row)(against_each(wins, k, 1 - wins))
