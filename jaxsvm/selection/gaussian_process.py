"""The evidence of a Gaussian process on one block of rows, and its slope in the kernel.

The evidence is the probability of the targets, given the rows and the kernel. The formulas are
those of Rasmussen and Williams (2006): section 5.4.1 for a regression, and section 5.5.1 for
classes. Everything is in float32, which halves the time of the factorisations.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from jaxsvm import native
from jaxsvm.kernels.exp2 import exp2
from jaxsvm.rows.distances import pairwise_distances
from jaxsvm.runtime import backends

# Each class costs its own factorisations, so a block models only its commonest classes.
MOST_CLASSES = 5
# The prior variance of the bias is large beside that of standardised targets or of log odds.
BIAS_VARIANCE = 10.0
# This share of the kernel's diagonal is added to the noise, so that float32 can factorise it.
JITTER = 4e-6
# Newton's method for the likeliest log odds stops once a step gains less than about this.
NEWTON_GAIN, NEWTON_STEPS = 0.02, 20
# Rows of great weight can make a Newton step overshoot, so it is cut to this many log odds.
LONGEST_STEP = 5.0


class TermForm(NamedTuple):
    """The named kernel exp(−D ^ exponent), where D = Σₖ |(xₖ − zₖ) · scaleₖ| ^ power."""

    name: str
    power: int
    exponent: float


# The smooth third term lowers a regression's loss, but it raises that of classes.
CLASS_TERMS = (TermForm("laplacian", 1, 1.0), TermForm("exponential", 2, 0.5))
REGRESSION_TERMS = (*CLASS_TERMS, TermForm("rbf", 2, 1.0))


def parameters_of(logs: np.ndarray, n_terms: int) -> tuple[float, list[float], np.ndarray]:
    """Return the noise's variance, each term's weight, and terms × features of scales.

    `logs` holds their logarithms, in that order.
    """
    overall, scales = np.split(np.exp(logs), [1 + n_terms])
    noise, *weights = overall.tolist()
    return noise, weights, scales.reshape(n_terms, -1)


class Neighbourhood:
    """A block of neighbouring rows, whose loss is minus the logarithm of their evidence.

    `n_classes` is 0 for a regression. With classes, each is told from the rest by its own process.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int) -> None:
        self.X, self.weights = X.astype(np.float32), weights.astype(np.float32)
        self.has_classes = n_classes > 0
        self.terms = CLASS_TERMS if n_classes else REGRESSION_TERMS
        targets, self.share = y[None], 1.0
        if n_classes:
            counts = np.bincount(y)
            n_present = int(np.count_nonzero(counts))
            n_modelled = min(n_present, MOST_CLASSES) if n_present > 2 else 1
            targets = np.argsort(-counts, kind="stable")[:n_modelled, None] == y
            # The last class is whatever the others are not, so it adds no evidence.
            self.share = min(max(n_present - 1, 1) / n_modelled, 1)
        self.targets = targets.astype(np.float32)
        # Newton's method starts from the log odds of the kernel before.
        self.log_odds = np.zeros_like(self.targets)

    @np.errstate(all="ignore")  # A point whose loss is NaN is never chosen.
    def loss_and_slope(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its slope in `logs`, which `parameters_of` describes."""
        noise, term_weights, scales = parameters_of(logs.astype(np.float32), len(self.terms))
        parts = list(map(self._term, self.terms, term_weights, scales))
        K = sum((matrix for matrix, _ in parts[1:]), start=parts[0][0] + BIAS_VARIANCE)
        if self.has_classes:
            losses, slopes = zip(
                *(self._class_loss(K, k) for k in range(len(self.targets))), strict=True
            )
            loss, by_K, by_noise = math.fsum(losses), sum(slopes[1:], start=slopes[0]), 0.0
        else:
            loss, by_K = self._regression_loss(K, noise / self.weights)
            by_noise = noise * (by_K.diagonal() / self.weights).sum()

        by_weights, by_scales = [], []
        for term, scale, (matrix, rate) in zip(self.terms, scales, parts, strict=True):
            matrix *= by_K
            by_weights.append(matrix.sum())
            shares = _feature_shares(self.X, scale, matrix * rate, term.power)
            by_scales.append(-term.power * shares)
        slope = np.concatenate([[by_noise], by_weights, *by_scales], dtype=float)
        return self.share * loss, self.share * slope

    def _term(
        self, term: TermForm, weight: float, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Return a term's matrix, and the rate at which minus its logarithm grows with D."""
        D = np.asarray(pairwise_distances(self.X, self.X, scale, term.power))
        decay = D**term.exponent
        # Where D is 0, so is every feature's share of it, and any finite rate will do.
        rate = 1.0 if term.exponent == 1 else term.exponent * decay / np.maximum(D, 1e-20)
        return np.multiply(weight, exp2(decay / -math.log(2))), rate

    def _regression_loss(self, K: np.ndarray, noise: np.ndarray) -> tuple[float, np.ndarray]:
        """Return ½ log|A| + ½ yᵀA⁻¹y, with A = K + diag(noise), and its slope in K."""
        (y,), factor = self.targets, _cholesky(K, noise)
        coef = _solve(factor, y)
        complexity, slope = _half_log_determinant(factor)
        slope -= np.outer(coef / 2, coef)
        return complexity + float(coef @ y) / 2, slope

    def _class_loss(self, K: np.ndarray, k: int) -> tuple[float, np.ndarray]:
        """Return the logistic loss of class k, by Laplace's approximation, and its slope in K."""
        y, log_odds = self.targets[k], self.log_odds[k]
        for _ in range(NEWTON_STEPS):
            # A Newton step is a regression, whose noise is the inverse of the curvature.
            probabilities = special.expit(log_odds)
            variances = np.maximum(probabilities * (1 - probabilities), 1e-6)
            noise, residuals = 1 / (self.weights * variances), (y - probabilities) / variances
            factor = _cholesky(K, noise)
            coef = _solve(factor, log_odds + residuals)
            step = residuals - noise * coef
            log_odds = log_odds + step.clip(-LONGEST_STEP, LONGEST_STEP)
            if (step**2 / noise).sum() < NEWTON_GAIN:
                self.log_odds[k] = log_odds
                break
        misfit = self.weights @ (np.logaddexp(0, log_odds) - y * log_odds)
        complexity, slope = _half_log_determinant(factor.copy(order="F"))
        complexity -= np.log(noise, dtype=float).sum() / 2
        # K also moves the likeliest log odds, and with them the curvature in the determinant.
        by_log_odds = (0.5 - noise * slope.diagonal()) * (1 - 2 * probabilities)
        slope += np.outer(_solve(factor, noise * by_log_odds) - coef / 2, coef)
        return complexity + float(misfit + coef @ log_odds / 2), slope


def _feature_shares(
    X: np.ndarray, scale: np.ndarray, weights: np.ndarray, power: int
) -> np.ndarray:
    """Return Σᵢⱼ weightsᵢⱼ · |(Xᵢₖ − Xⱼₖ) · scaleₖ| ^ power for each feature k."""
    if backends.current().host.is_native:
        return np.asarray(native.feature_shares(X, X, scale, weights, power))
    return np.array([np.vdot(weights, np.abs(x[:, None] - x) ** power) for x in (X * scale).T])


def _cholesky(K: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor of K + diag(noise)."""
    noisy = K.copy()
    noisy.flat[:: len(K) + 1] += noise + JITTER * K[0, 0]
    factor, failure = lapack.spotrf(noisy.T, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The kernel matrix of a block is not positive definite.")
    return factor


def _solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    return lapack.spotrs(factor, right, lower=True)[0]


def _half_log_determinant(factor: np.ndarray) -> tuple[float, np.ndarray]:
    """Return ½ log|A| from A's Cholesky factor, and its slope in A, which overwrites the factor.

    The slope is ½ A⁻¹. It is only ever multiplied by symmetric matrices, so one triangle holds it.
    """
    value = np.log(factor.diagonal(), dtype=float).sum()
    slope = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    slope.flat[:: len(slope) + 1] /= 2
    return value, slope
