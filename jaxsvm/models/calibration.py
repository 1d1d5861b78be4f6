"""Probabilities from scores: Platt's sigmoid for each pair of classes, coupled into one answer."""

from functools import partial

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.pairs import Pairs, against_each, class_pairs, pair_of_each
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.runtime.arrays import Array, namespace, stop_gradient
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import while_loop
from jaxsvm.solvers.bordered import solve_small

MAX_NEWTON_STEPS = 50
STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.01)
# LIBSVM's bound on a pair's probability, which keeps the coupling well posed.
LEAST_PROBABILITY = 1e-7
# In log odds for each standard deviation of the scores, which moves a probability by about 1%.
LEAST_SLOPE = 0.05
# Scores that vary less than this, beside a margin of 1, differ only by the solver's tolerance.
LEAST_SPREAD = 1e-3
# The rows of the pairs whose sigmoids are fitted together, so that they stay in a core's cache.
BATCH_ROWS = 2**13


def _sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * namespace(logits).tanh(0.5 * logits)


def _softplus(logits: Array) -> Array:
    """log(1 + eˣ), in steps that NumPy vectorises."""
    xp = namespace(logits)
    is_positive = logits > 0
    return xp.where(is_positive, logits, 0) + xp.log1p(
        xp.exp(xp.where(is_positive, -logits, logits))
    )


def _total(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)


def _targets(y: Array, weights: Array, prior: float) -> Array:
    """They stop short of 0 and 1 by Laplace's rule, so that separable scores have an optimum."""
    xp = namespace(y, weights)
    # Weights are counts of rows, unless they are too small to be.
    counts = weights / xp.minimum(_total(weights) / _total(weights > 0).astype(weights.dtype), 1)
    positives, negatives = _total(xp.where(y > 0, counts, 0)), _total(xp.where(y < 0, counts, 0))
    return xp.where(y > 0, 1 - prior / (positives + 2 * prior), prior / (negatives + 2 * prior))


def fit_sigmoid(features: Array, y: Array, weights: Array, prior: float = 1.0) -> Array:
    """The coefficients c for which sigmoid(features @ c) best gives P(y = +1); differentiable.

    There are one or two features. Any leading axes of the arguments are a batch of problems.
    Each class is taken to have `prior` more rows that are wrong.
    """
    xp = namespace(features, y, weights)
    features = xp.moveaxis(features, -1, 0)
    shares, eps = weights / _total(weights), float(xp.finfo(features.dtype).eps)
    sizes = stop_gradient(_total(shares[None] * features**2))
    sizes = xp.sqrt(xp.where(sizes > 0, sizes, 1))
    problem = (features / sizes, _targets(y, weights, prior), shares)
    fixed = stop_gradient(problem)

    def newton_step(coef: Array, features: Array, targets: Array, shares: Array) -> Array:
        p = _sigmoid((coef * features).sum(axis=0))
        hessian = _total(features[:, None] * (features * (shares * p * (1 - p))[None])[None])
        ridge = 10 * eps * xp.eye(len(coef), dtype=coef.dtype)
        hessian += ridge.reshape(*ridge.shape, *[1] * p.ndim)
        return solve_small(hessian, _total(features * (shares * (targets - p))[None]))

    def log_losses(coefs: Array, features: Array, targets: Array, shares: Array) -> Array:
        logits = (coefs * features[None]).sum(axis=1)
        return _total(shares[None] * (_softplus(logits) - targets[None] * logits))

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, _, count = carry
        step, lengths = newton_step(coef, *fixed), xp.asarray([0, *STEP_LENGTHS], coef.dtype)
        tried = coef[None] + lengths.reshape(-1, *[1] * coef.ndim) * step[None]
        length = lengths[xp.argmin(log_losses(tried, *fixed), axis=0)][None]
        is_moving = (length * xp.abs(step) > eps**0.5).any()
        return coef + length * step, is_moving, count + 1

    start: tuple[Array, ...] = (xp.zeros_like(sizes), xp.array(True), xp.int32(0))
    coef = while_loop(lambda carry: carry[1] & (carry[2] < MAX_NEWTON_STEPS), improve, start)[0]
    # At the optimum a Newton step is zero, and its derivative is the optimum's.
    step = newton_step(coef, *problem)
    # The line search sees only half of a float's digits, so a last step that small is taken too.
    is_small = xp.abs(step).max(axis=0, keepdims=True) < 100 * eps**0.5
    return ((coef + step - stop_gradient(xp.where(is_small, 0, step))) / sizes)[..., 0]


class Calibrated(eqx.Module):
    """A model with, for each pair, P(first class) = sigmoid(slope · score + offset)."""

    model: MulticlassModel
    slope: Array
    offset: Array

    def __repr__(self) -> str:
        return f"Calibrated({self.model!r})"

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


@np.errstate(all="ignore")
def fit_pair_sigmoids(scores: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Each pair's slope and offset, from `own_scores` of known rows that the scorer did not see."""
    scores, labels, weights = np.asarray(scores), np.asarray(labels, int), np.asarray(weights)
    pairs = Pairs.of(labels, True, scores.shape[1] + 1)
    (first, second), lengths = class_pairs(len(pairs.counts)), pairs.lengths
    sigmoids, waiting = np.empty((2, len(first))), np.argsort(-lengths)
    # Pairs of about one size go together, so few of a batch's rows are padding.
    while len(waiting):
        size = max(lengths[waiting[0]], 1)
        some, waiting = np.split(waiting, [max(BATCH_ROWS // size, 1)])
        places, is_real = pairs.places(some, size)
        rows = pairs.order.take(places, mode="clip")
        is_first = labels[rows] == first[some, None]
        score = scores[rows, np.where(is_first, second[some, None] - 1, first[some, None])]
        # A class's pairs share one imagined error. One each would make many classes too unsure.
        signs, prior = 2.0 * is_first - 1, 1 / scores.shape[1]
        sigmoids[:, some] = _rising_sigmoid(score, signs, weights[rows] * is_real, prior)
    return sigmoids[0], sigmoids[1]


def _rising_sigmoid(
    score: np.ndarray, y: np.ndarray, weights: np.ndarray, prior: float
) -> tuple[Array, Array]:
    """A falling sigmoid would reverse the scores' order, and a flat one would erase it."""

    def mean(values: Array) -> np.ndarray:
        return (weights * values).sum(axis=1) / weights.sum(axis=1)

    slope, offset = fit_sigmoid(
        np.moveaxis(np.stack([score, np.ones_like(score)]), 0, -1), y, weights, prior
    )
    share, centre = mean(_targets(y, weights, prior)), mean(score)
    spread = np.sqrt(mean((score - centre[:, None]) ** 2))
    least = LEAST_SLOPE / np.maximum(spread, LEAST_SPREAD)
    flattest = np.log(share / (1 - share)) - least * centre
    return np.maximum(slope, least), np.where(slope > least, offset, flattest)


@partial(compiled_unless_numpy, static="k")
def couple(scores: Array, slope: Array, offset: Array, k: int) -> Array:
    """The log of the p with Σp = 1 that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² (Wu, Lin and Weng, 2004)."""
    xp = namespace(scores, slope)
    logits = scores * slope[None] + offset[None]
    if k == 2:
        return -_softplus(xp.concatenate([-logits, logits], axis=1))
    wins = xp.clip(xp.exp(-_softplus(-logits)), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r = against_each(wins, k, 1 - wins)
    # On Σp = 1, adding a constant to Q moves no minimum, and it makes Q invertible.
    diagonal = (r**2).sum(axis=1, keepdims=True) * xp.eye(k, dtype=r.dtype)[None]
    Q = diagonal - r * r.swapaxes(1, 2) + 1
    p = xp.linalg.solve(Q, xp.ones((1, k, 1), r.dtype))[..., 0]
    p = xp.maximum(p / _total(p), xp.finfo(r.dtype).eps)
    return xp.log(p / _total(p))
