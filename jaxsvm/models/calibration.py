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
from jaxsvm.runtime.sizes import CACHE_NUMBERS
from jaxsvm.solvers.bordered import solve_small

# Newton's method needs about ten steps for a sigmoid, so this limit only prevents a hang.
MAX_NEWTON_STEPS = 50
# The line search tries all these shares of a Newton step at once. The first keeps the point.
STEP_LENGTHS = (0.0, 1.0, 0.5, 0.2, 0.05, 0.01)
# This is LIBSVM's bound on a pair's probability, which keeps the coupling well posed.
LEAST_PROBABILITY = 1e-7
# The least slope, in log odds for a standard deviation of the scores, moves a probability by 1%.
LEAST_SLOPE = 0.05
# Scores that vary less than this, beside a margin of 1, differ only by the solver's tolerance.
LEAST_SPREAD = 1e-3


def _sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * namespace(logits).tanh(0.5 * logits)


def _softplus(logits: Array) -> Array:
    """Return log(1 + eˣ), in steps that NumPy vectorises."""
    xp, is_positive = namespace(logits), logits > 0
    minus_size = xp.where(is_positive, -logits, logits)
    return xp.where(is_positive, logits, 0) + xp.log1p(xp.exp(minus_size))


def _total(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)


def _targets(y: Array, weights: Array, prior: float) -> Array:
    """Return Platt's targets. They stop short of 0 and 1, so separable scores have an optimum."""
    xp = namespace(y, weights)
    # Weights count as numbers of rows, unless their mean is under 1.
    counts = weights / xp.minimum(_total(weights) / _total(weights > 0).astype(weights.dtype), 1)
    positives, negatives = _total(xp.where(y > 0, counts, 0)), _total(xp.where(y < 0, counts, 0))
    return xp.where(y > 0, 1 - prior / (positives + 2 * prior), prior / (negatives + 2 * prior))


def _newton_step(coef: Array, features: Array, targets: Array, shares: Array) -> Array:
    """Return Newton's step on the log loss. The first axis is that of the features."""
    xp, p = namespace(coef, features, shares), _sigmoid((coef * features).sum(axis=0))
    hessian = _total(features[:, None] * (features * (shares * p * (1 - p))[None])[None])
    ridge = 10 * float(xp.finfo(coef.dtype).eps) * xp.eye(len(coef), dtype=coef.dtype)
    hessian += ridge.reshape(*ridge.shape, *[1] * p.ndim)
    return solve_small(hessian, _total(features * (shares * (targets - p))[None]))


def _log_losses(coefs: Array, features: Array, targets: Array, shares: Array) -> Array:
    """Return the log loss at each of a stack of coefficients."""
    logits = (coefs * features[None]).sum(axis=1)
    return _total(shares[None] * (_softplus(logits) - targets[None] * logits))


def fit_sigmoid(features: Array, y: Array, weights: Array, prior: float = 1.0) -> Array:
    """Return the coefficients c for which sigmoid(features @ c) best gives P(y = +1).

    There are one or two features, and any leading axes of the arguments are a batch of problems.
    Each class is taken to have `prior` more rows that are wrong. The result has derivatives.
    """
    xp = namespace(features, y, weights)
    features = xp.moveaxis(features, -1, 0)
    shares, precision = weights / _total(weights), float(xp.finfo(features.dtype).eps) ** 0.5
    squares = stop_gradient(_total(shares[None] * features**2))
    scales = xp.sqrt(xp.where(squares > 0, squares, 1))
    problem = (features / scales, _targets(y, weights, prior), shares)
    fixed = stop_gradient(problem)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, _, count = state
        step, lengths = _newton_step(coef, *fixed), xp.asarray(STEP_LENGTHS, coef.dtype)
        tried = coef[None] + lengths.reshape(-1, *[1] * coef.ndim) * step[None]
        length = lengths[xp.argmin(_log_losses(tried, *fixed), axis=0)][None]
        is_moving = (length * xp.abs(step) > precision).any()
        return coef + length * step, is_moving, count + 1

    start: tuple[Array, ...] = (xp.zeros_like(scales), xp.array(True), xp.int32(0))
    coef, _, _ = while_loop(lambda state: state[1] & (state[2] < MAX_NEWTON_STEPS), improve, start)
    # At the optimum a Newton step is zero, and its derivative is that of the optimum.
    step = _newton_step(coef, *problem)
    # The line search sees only half of a float's digits, so a last step that small is taken too.
    is_small = xp.abs(step).max(axis=0, keepdims=True) < 100 * precision
    return ((coef + step - stop_gradient(xp.where(is_small, 0, step))) / scales)[..., 0]


class Calibrated(eqx.Module):
    """A classifier with probabilities: for each pair, P(first) = sigmoid(slope · score + offset).

    Attributes
    ----------
    model : MulticlassModel
        The classifier that gives the scores.
    slope, offset : arrays of shape (n_pairs,)
        The sigmoid of each pair of classes.
    """

    model: MulticlassModel
    slope: Array
    offset: Array

    def __repr__(self) -> str:
        return f"Calibrated({self.model!r})"

    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Compute the logarithm of each class's probability.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, as for the model's `decision_function`.

        Returns
        -------
        array of shape (n_new, n_classes)
            The log probabilities.
        """
        scores = self.model.decision_function(X, "ovo")
        return couple(scores, self.slope, self.offset, self.model.n_classes)

    def predict_proba(self, X: MatrixLike) -> Array:
        """Compute each class's probability.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, as for the model's `decision_function`.

        Returns
        -------
        array of shape (n_new, n_classes)
            The probabilities, which sum to 1 in each row.
        """
        return jnp.exp(self.predict_log_proba(X))


def own_scores(pair_scores: Array, labels: Array, n_classes: int) -> Array:
    """Return rows × (classes − 1): the scores of the pairs that each row's own class is in."""
    pairs = pair_of_each(labels, n_classes).T
    return namespace(pair_scores, labels).take_along_axis(pair_scores, pairs, axis=1)


@np.errstate(all="ignore")
def fit_pair_sigmoids(scores: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Return each pair's slope and offset, from the `own_scores` of known, held-out rows."""
    scores, labels, weights = np.asarray(scores), np.asarray(labels, int), np.asarray(weights)
    pairs = Pairs.of(labels, True, scores.shape[1] + 1)
    (first, second), lengths = class_pairs(len(pairs.counts)), pairs.lengths
    sigmoids, waiting = np.empty((2, len(first))), np.argsort(-lengths)
    # The line search holds about 16 numbers for each row of a batch, which should stay in cache.
    # Pairs of about one size go together, so few of those rows are padding.
    while len(waiting):
        size = max(lengths[waiting[0]], 1)
        some, waiting = np.split(waiting, [max(CACHE_NUMBERS // (16 * size), 1)])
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
    """Fit sigmoids that rise, since others would reverse or erase the order of the scores."""

    def mean(values: Array) -> np.ndarray:
        return (weights * values).sum(axis=1) / weights.sum(axis=1)

    features = np.moveaxis(np.stack([score, np.ones_like(score)]), 0, -1)
    slope, offset = fit_sigmoid(features, y, weights, prior)
    share, centre = mean(_targets(y, weights, prior)), mean(score)
    spread = np.sqrt(mean((score - centre[:, None]) ** 2))
    least = LEAST_SLOPE / np.maximum(spread, LEAST_SPREAD)
    flattest = np.log(share / (1 - share)) - least * centre
    return np.maximum(slope, least), np.where(slope > least, offset, flattest)


@partial(compiled_unless_numpy, static="k")
def couple(scores: Array, slope: Array, offset: Array, k: int) -> Array:
    """Return rows × classes of log probabilities for `k` classes, from the scores of their pairs.

    With rᵢⱼ the probability of class i in its pair with j, the probabilities are the p with Σp = 1
    that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)². This is the second method of Wu, Lin and Weng (2004).
    """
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
