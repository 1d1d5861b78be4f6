"""The kernel of `kernel="auto"`: a weighted sum, with widths that follow a table's columns.

Its weights and widths climb the evidence, which is the probability of the targets under a Gaussian
process with that kernel (Rasmussen and Williams, 2006, chapter 5). Unlike a validation loss, the
evidence is smooth and pays for the kernel's complexity, so hundreds of widths overfit it little.
It is summed over blocks of rows, which makes a step cost less than one fit of the SVM.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from scipy.linalg import lapack

from jaxsvm import native
from jaxsvm.fitting.kernel_choice import Term, sum_of
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.exp2 import exp2
from jaxsvm.rows.distances import pairwise_distances
from jaxsvm.runtime import backends
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.threads import serial_blas, side_by_side

# Blocks of neighbours this large gave as good a kernel as random ones of 750 rows, and sooner.
BLOCK_ROWS, MOST_BLOCKS = 500, 8
# Each class is told from the rest. A block does that for so many of its commonest classes.
MOST_CLASSES = 5
# The prior's standard deviations, in logarithms: of a column's width, of each term's departure
# from that, and of the departure of a category's level.
COLUMN_SPREAD, TERM_SPREAD, LEVEL_SPREAD = 1.0, 0.7, 0.5
# With fewer rows than this for each column, the prior narrows, or the widths would fit the noise.
ROWS_PER_COLUMN = 20
# The prior on the weights, the noise and each term's overall width is vague. Their slopes are the
# steepest, so they move in a smaller unit.
OVERALL_SPREAD, OVERALL_UNIT = 3.0, 0.5
# No logarithm moves further from its start, so that float32 can factorise the matrix.
REACH = 9.0
# Where the sum of the weights and the noise start, for log odds and for standardised targets.
CLASS_START, REGRESSION_START = (8.0, 1.0), (1.0, 0.25)
# A narrow kernel can mimic noise, and its widths then fit that noise. So a regression must beat a
# process of this small variance, by Akaike's allowance for each column's width.
FAINT_VARIANCE, LUCK = 0.05, 1.0
# Past this skew, a few far targets would set the widths.
SKEW = 0.7
# The prior variance of the bias, and the least noise as a share of the kernel's diagonal.
BIAS_VARIANCE, JITTER = 10.0, 4e-6
# Newton's method for the likeliest log odds stops when a step gains less than about this.
NEWTON_GAIN, NEWTON_STEPS = 0.02, 20
# A step is cut to so many log odds, since rows of great weight can make it overshoot.
NEWTON_REACH = 5.0
# L-BFGS stops at gains that float32 cannot tell, and remembers about all of its steps.
OPTIONS = {"ftol": 1e-5, "maxcor": 20}


class _Term(NamedTuple):
    """The named kernel exp(−D ^ exponent), where D = Σₖ |(xₖ − zₖ) · scaleₖ| ^ power."""

    name: str
    power: int
    exponent: float


# The smooth third term lowers a regression's loss, but it raised that of classes by 3%.
CLASS_TERMS = (_Term("laplacian", 1, 1.0), _Term("exponential", 2, 0.5))
REGRESSION_TERMS = (*CLASS_TERMS, _Term("rbf", 2, 1.0))
# The scales start at this share of the inverse of a typical distance between two rows.
FIRST_SCALE = 0.6


class Learnt(NamedTuple):
    """A kernel whose diagonal is 1, with the variances of the process and of its noise."""

    kernel: Kernel
    variance: float
    noise: float


def _are_flags(X: np.ndarray) -> np.ndarray:
    return np.all((X == 0) | (X == 1), axis=0)


def columns_of(X: np.ndarray) -> np.ndarray:
    """Number each feature's column. Adjacent flags that exclude each other are one category."""
    is_flag = _are_flags(X)
    begins, is_taken = np.ones(X.shape[1], bool), np.zeros(len(X), bool)
    for k in np.flatnonzero(is_flag):
        is_set = X[:, k] == 1
        begins[k] = not (k and is_flag[k - 1]) or (is_taken & is_set).any()
        is_taken = is_set if begins[k] else is_taken | is_set
    return np.cumsum(begins) - 1


def _design(columns: np.ndarray, freedom: float, count: int) -> sparse.csr_array:
    """Return the map from coordinates, whose prior is standard normal, to moves of the logarithms.

    The logarithms are of the noise, the weight of each of `count` terms, and each term's scale for
    each feature. The overall coordinates come first, and `freedom` scales the others.
    """
    width = len(columns)
    of_column = sparse.csr_array((np.ones(width), (np.arange(width), columns)))
    is_level = np.bincount(columns)[columns] > 1
    levels = sparse.eye_array(width, format="csc")[:, is_level]
    shared = sparse.hstack([COLUMN_SPREAD * of_column, LEVEL_SPREAD * levels])
    scales = [
        sparse.block_diag([sparse.csr_array(np.full((width, 1), OVERALL_UNIT))] * count),
        freedom * sparse.vstack([shared] * count),
        freedom * sparse.block_diag([TERM_SPREAD * of_column] * count),
    ]
    overall = OVERALL_UNIT * np.eye(1 + count)
    return sparse.csr_array(sparse.block_diag([overall, sparse.hstack(scales)]))


def _starting_logs(X: np.ndarray, units: np.ndarray, is_regression: bool) -> np.ndarray:
    """Return the logarithms at which distances are measured in these `units` of the features."""
    variance, noise = REGRESSION_START if is_regression else CLASS_START
    terms = REGRESSION_TERMS if is_regression else CLASS_TERMS
    deviations, values = np.abs(X - X.mean(axis=0)) / units, [noise]
    values += [variance / len(terms)] * len(terms)
    for term in terms:
        distance = 2**0.5 * (deviations**term.power).mean(axis=0).sum() ** (1 / term.power)
        values.extend(FIRST_SCALE / (distance or 1.0) / units)
    return np.log(values)


def _unpacked(logs: np.ndarray, n_terms: int) -> tuple[float, list[float], np.ndarray]:
    """Return the noise, the terms' weights, and terms × features of scales."""
    overall, scales = np.split(np.exp(logs), [1 + n_terms])
    noise, *weights = overall.tolist()
    return noise, weights, scales.reshape(n_terms, -1)


def _neighbourhoods(X: np.ndarray, rows: np.ndarray, count: int) -> list[np.ndarray]:
    """Cut the rows into `count` blocks, each time across the direction in which they vary most."""
    if count == 1:
        return [rows]
    centred = X[rows] - X[rows].mean(axis=0)
    places = centred[:, centred.var(axis=0).argmax()]
    for _ in range(5):
        places = centred @ (places @ centred)
        places /= np.abs(places).max() or 1.0
    low, high = np.split(rows[np.argsort(places)], [len(rows) * (count // 2) // count])
    return _neighbourhoods(X, low, count // 2) + _neighbourhoods(X, high, count - count // 2)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std() if np.ptp(values) else 0 * values


def _tamed(y: np.ndarray) -> np.ndarray:
    """Standardise the targets. Skewed ones are also averaged with their ranks."""
    y, ranks = _standardised(y), _standardised(np.sort(y).searchsorted(y))
    return _standardised(y + ranks) if abs(np.mean(y**3)) > SKEW else y


def _feature_shares(
    X: np.ndarray, scale: np.ndarray, weights: np.ndarray, power: int
) -> np.ndarray:
    """Return each feature's share of Σ weights · `pairwise_distances`."""
    if backends.current().host.is_native:
        return np.asarray(native.feature_shares(X, X, scale, weights, power))
    return np.array([np.vdot(weights, np.abs(x[:, None] - x) ** power) for x in (X * scale).T])


def _factorised(K: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of K + diag(noise)."""
    noisy = K.copy()
    noisy.flat[:: len(K) + 1] += noise + JITTER * K[0, 0]
    factor, failure = lapack.spotrf(noisy.T, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The kernel matrix of a block is not positive definite.")
    return factor


def _solved(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    return lapack.spotrs(factor, right, lower=True)[0]


def _half_log_determinant(factor: np.ndarray) -> tuple[float, np.ndarray]:
    """Return it with its slope in the matrix, which overwrites the factor.

    The slope is half of the inverse. It only meets symmetric matrices, so one triangle holds it.
    """
    value = np.log(factor.diagonal(), dtype=float).sum()
    slope = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    slope.flat[:: len(slope) + 1] /= 2
    return value, slope


class Neighbourhood:
    """Some neighbouring rows. Their loss is minus the logarithm of their evidence."""

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int) -> None:
        self.X, self.weights = X.astype(np.float32), weights.astype(np.float32)
        self.targets, self.share, self.has_classes = y[None], 1.0, n_classes > 0
        self.terms = CLASS_TERMS if n_classes else REGRESSION_TERMS
        if self.has_classes:
            counts = np.bincount(y)
            n_present = int(np.count_nonzero(counts))
            n_told = min(n_present, MOST_CLASSES) if n_present > 2 else 1
            self.targets = np.argsort(-counts, kind="stable")[:n_told, None] == y
            # The last class is whatever the others are not, so it tells nothing new.
            self.share = min(max(n_present - 1, 1) / n_told, 1)
        self.targets = self.targets.astype(np.float32)
        self.log_odds = np.zeros_like(self.targets)

    @np.errstate(all="ignore")  # a point whose loss is NaN is never the best
    def loss_and_slope(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its slope in the logarithms that `_design` lists."""
        noise, term_weights, scales = _unpacked(logs.astype(np.float32), len(self.terms))
        matrices: list[np.ndarray] = []
        rates = []
        for (_, power, exponent), weight, scale in zip(
            self.terms, term_weights, scales, strict=True
        ):
            D = np.asarray(pairwise_distances(self.X, self.X, scale, power))
            decay = D**exponent
            matrices.append(np.multiply(weight, exp2(decay / -math.log(2))))
            # How fast the decay grows with D. Where D is 0, so is every feature's share of it.
            rates.append(1.0 if exponent == 1 else exponent * decay / np.maximum(D, 1e-20))
        K = sum(matrices[1:], start=matrices[0] + BIAS_VARIANCE)
        if self.has_classes:
            (loss, by_K), by_noise = self._of_class(K, 0), 0.0
            for k in range(1, len(self.targets)):
                own_loss, own_slope = self._of_class(K, k)
                loss, by_K = loss + own_loss, by_K + own_slope
        else:
            loss, by_K = self._of_numbers(K, noise / self.weights)
            by_noise = noise * (by_K.diagonal() / self.weights).sum()
        by_weights, by_scales = [], []
        for term, scale, matrix, rate in zip(self.terms, scales, matrices, rates, strict=True):
            matrix *= by_K
            by_weights.append(matrix.sum())
            shares = _feature_shares(self.X, scale, matrix * rate, term.power)
            by_scales.append(-term.power * shares)
        slope = np.concatenate([[by_noise], by_weights, *by_scales], dtype=float)
        return self.share * loss, self.share * slope

    def _of_numbers(self, K: np.ndarray, noise: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss under normal noise, and its slope in K."""
        coef = _solved(factor := _factorised(K, noise), self.targets[0])
        complexity, slope = _half_log_determinant(factor)
        slope -= np.outer(coef / 2, coef)
        return complexity + float(coef @ self.targets[0]) / 2, slope

    def _of_class(self, K: np.ndarray, k: int) -> tuple[float, np.ndarray]:
        """Return the loss under the logistic law, by Laplace's method, and its slope in K."""
        targets, log_odds = self.targets[k], self.log_odds[k]
        for _ in range(NEWTON_STEPS):
            # A Newton step is a regression, whose noise is the inverse of the curvature.
            chances = special.expit(log_odds)
            variances = np.maximum(chances * (1 - chances), 1e-6)
            noise, working = 1 / (self.weights * variances), (targets - chances) / variances
            coef = _solved(factor := _factorised(K, noise), log_odds + working)
            step = working - noise * coef
            log_odds = log_odds + step.clip(-NEWTON_REACH, NEWTON_REACH)
            if (step**2 / noise).sum() < NEWTON_GAIN:
                self.log_odds[k] = log_odds
                break
        misfit = self.weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
        solver = factor.copy(order="F")
        complexity, slope = _half_log_determinant(factor)
        # K also moves the likeliest log odds, and with them the curvature in the determinant.
        by_log_odds = (0.5 - noise * slope.diagonal()) * (1 - 2 * chances)
        slope += np.outer(_solved(solver, noise * by_log_odds) - coef / 2, coef)
        complexity -= np.log(noise, dtype=float).sum() / 2
        return complexity + float(misfit + coef @ log_odds / 2), slope


class Evidence:
    """The evidence of some dense rows. `n_classes` is 0 for a regression."""

    def __init__(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int, seed: int
    ) -> None:
        if n_classes:  # a class goes by its first row, so that its name changes nothing
            _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
            y = firsts[codes]
        # Copies would look like targets with no noise, so they become one row of more weight.
        table, copies = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
        X, y, weights = table[:, :-1], table[:, -1], np.bincount(copies.ravel(), weights)
        self.unit_weight = float(np.median(weights))
        self.unit_target = 1.0 if n_classes or not np.ptp(y) else float(y.std())
        y = y.astype(int) if n_classes else _tamed(y)
        self.terms, is_flag = CLASS_TERMS if n_classes else REGRESSION_TERMS, _are_flags(X)
        columns, n_used = columns_of(X), min(len(y), BLOCK_ROWS * MOST_BLOCKS)
        n_free = min(columns[-1] + 1, n_used / ROWS_PER_COLUMN)
        self.design = _design(columns, (n_free / (columns[-1] + 1)) ** 0.5, len(self.terms))
        self.luck = 0.0 if n_classes else LUCK * n_free
        # Standardised features leave float32 room.
        self.spreads = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        X = (X - np.median(X, axis=0)) / self.spreads
        # The numbers may share a unit, as pixels do, or each have its own.
        shared, own = 1 / self.spreads, np.where(is_flag, 1 / self.spreads, 1)
        self.starts = [_starting_logs(X, units, not n_classes) for units in (shared, own)]

        random, count = np.random.default_rng(seed), math.ceil(len(y) / BLOCK_ROWS)
        blocks = _neighbourhoods(X / own, random.permutation(len(y)), count)
        random.shuffle(blocks)
        if n_classes:  # a block of one class says little about the boundary
            blocks.sort(key=lambda rows: np.bincount(y[rows]).max() / len(rows))
        weights = weights / self.unit_weight
        self.blocks = [
            Neighbourhood(X[k], y[k], weights[k], n_classes) for k in blocks[:MOST_BLOCKS]
        ]

    def loss_and_slope(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Sum those of the blocks. The loss is infinite if one cannot be factorised."""
        try:
            parts = side_by_side(lambda block: block.loss_and_slope(logs), self.blocks)
        except np.linalg.LinAlgError:
            return math.inf, np.zeros_like(logs)
        return sum(loss for loss, _ in parts), np.sum([slope for _, slope in parts], axis=0)

    def climb(self, n_steps: int, deadline: Deadline) -> tuple[Learnt, Learnt]:
        """Return the start, and the likeliest kernel of the `n_steps` that L-BFGS tries."""
        n_terms, precision = len(self.terms), np.ones(self.design.shape[1])
        precision[: 1 + 2 * n_terms] = (OVERALL_UNIT / OVERALL_SPREAD) ** 2
        start, other_start = self.starts
        tried: list[tuple[float, np.ndarray]] = []

        def with_prior(point: np.ndarray) -> tuple[float, np.ndarray]:
            if len(tried) >= n_steps or not deadline.in_time:
                raise StopIteration
            logs = start + (self.design @ point).clip(-REACH, REACH)
            loss, slope = self.loss_and_slope(logs)
            tried.append((loss + precision @ point**2 / 2, logs))
            return tried[-1][0], slope @ self.design + precision * point

        with serial_blas:
            if not np.allclose(start, other_start, atol=0.1):
                start = min(self.starts, key=lambda logs: self.loss_and_slope(logs)[0])
            with contextlib.suppress(StopIteration):
                optimize.minimize(
                    with_prior, 0 * precision, jac=True, method="L-BFGS-B", options=OPTIONS
                )
            if tried and self.luck:
                faint = start.copy()
                faint[0], faint[1 : 1 + n_terms] = 0, math.log(FAINT_VARIANCE / n_terms)
                tried.append((self.loss_and_slope(faint)[0] - self.luck, faint))
        best = min([(math.inf, start), *tried], key=lambda pair: pair[0])[1]
        return self._learnt(start), self._learnt(best)

    def _learnt(self, logs: np.ndarray) -> Learnt:
        noise, weights, scales = _unpacked(logs, len(self.terms))
        terms = zip(self.terms, weights, scales / self.spreads, strict=True)
        kernel = sum_of(
            Term(weight / sum(weights), term.name, scale ** (term.power * term.exponent))
            for term, weight, scale in terms
        )
        unit = self.unit_target**2
        return Learnt(kernel, unit * sum(weights) / self.unit_weight, unit * noise)
