"""The kernel of `kernel="auto"`: a weighted sum, with widths that follow a table's columns.

Its weights and widths maximise the evidence of a Gaussian process, under a normal prior on their
logarithms. Unlike a validation loss, the evidence is smooth and charges for the kernel's
complexity, so hundreds of widths overfit it little. It is summed over blocks of neighbouring rows,
which makes a step cost less than one fit of the SVM.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from jaxsvm.fitting.kernel_choice import Term, sum_of
from jaxsvm.kernels import Kernel
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.threads import parallel_map, serial_blas
from jaxsvm.selection.gaussian_process import (
    CLASS_TERMS,
    REGRESSION_TERMS,
    Neighbourhood,
    TermForm,
    parameters_of,
)

# Blocks of 750 rows gave no better kernel, and took half as long again.
BLOCK_ROWS, MOST_BLOCKS = 500, 8
# The prior's standard deviations, in logarithms: of a column's width, of each term's departure
# from that width, and of the departure of a category's level.
COLUMN_SPREAD, TERM_SPREAD, LEVEL_SPREAD = 1.0, 0.7, 0.5
# With fewer rows than this for each column, the prior narrows, or the widths would fit the noise.
ROWS_PER_COLUMN = 20
# The prior on the weights, the noise and each term's overall width is vague. Their slopes are the
# steepest, so they move in a smaller unit.
OVERALL_SPREAD, OVERALL_UNIT = 3.0, 0.5
# No logarithm moves further than this from its start, so that float32 can factorise the matrix.
LONGEST_MOVE = 9.0
# The scales start at this share of the inverse of a typical distance between two rows.
FIRST_SCALE = 0.6
# A narrow kernel can mimic noise, and its widths then fit that noise. So a regression's kernel must
# beat a process of this small variance, by Akaike's allowance of 1 for each column's width.
FAINT_VARIANCE = 0.05
# Past this skew, a few far targets would set the widths.
MUCH_SKEW = 0.7


class _Recipe(NamedTuple):
    """What differs between learning a kernel for classes and for a regression."""

    terms: tuple[TermForm, ...]
    variance: float  # The sum of the terms' weights starts here.
    noise: float  # So does the noise's variance, which classes do not use.
    steps: float = 2.0  # This many steps on the evidence stand for one on the validation loss.
    caution: float = 0.0  # A feature whose scale has fallen gets this share of the fall back.


_FOR_NUMBERS = _Recipe(REGRESSION_TERMS, variance=1.0, noise=0.25)
_FOR_CLASSES = _Recipe(CLASS_TERMS, variance=8.0, noise=1.0)
# A label of two classes tells little, and the evidence then gives up weak features too readily.
# This caution lowers the test loss by about half a per cent.
_FOR_TWO_CLASSES = _FOR_CLASSES._replace(steps=1.2, caution=0.3)


class Learnt(NamedTuple):
    """A kernel whose diagonal is 1, with the variances of the process and of its noise."""

    kernel: Kernel
    variance: float
    noise: float


class Evidence:
    """The evidence of some dense rows, as a function of the kernel.

    `n_classes` is 0 for a regression. The seed chooses among the blocks if there are many.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int, seed: int
    ) -> None:
        self.recipe = {0: _FOR_NUMBERS, 2: _FOR_TWO_CLASSES}.get(n_classes, _FOR_CLASSES)
        X, y, weights = _without_copies(X, y, weights, n_classes)
        self.unit_weight = float(np.median(weights))
        self.unit_target = 1.0 if n_classes or not np.ptp(y) else float(y.std())
        y = y.astype(int) if n_classes else _without_far_targets(y)

        columns, is_flag = columns_of(X), _are_flags(X)
        n_columns, n_used = columns[-1] + 1, min(len(y), BLOCK_ROWS * MOST_BLOCKS)
        n_free = min(n_columns, n_used / ROWS_PER_COLUMN)
        self.design = _design(columns, math.sqrt(n_free / n_columns), len(self.recipe.terms))
        self.allowance = 0.0 if n_classes else n_free

        # Standardised features stay well within the range of float32.
        self.spreads = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        X = (X - np.median(X, axis=0)) / self.spreads
        # The numbers may share a unit, as pixels do, or each may have its own.
        shared, own = 1 / self.spreads, np.where(is_flag, 1 / self.spreads, 1)
        self.starts = [_starting_logs(X, units, self.recipe) for units in (shared, own)]

        random = np.random.default_rng(seed)
        blocks = _blocks(X / own, random.permutation(len(y)), math.ceil(len(y) / BLOCK_ROWS))
        random.shuffle(blocks)
        if n_classes:  # A block of one class says little about the boundary, so it goes last.
            blocks.sort(key=lambda rows: np.bincount(y[rows]).max() / len(rows))
        self.blocks = [
            Neighbourhood(X[rows], y[rows], weights[rows] / self.unit_weight, n_classes)
            for rows in blocks[:MOST_BLOCKS]
        ]

    def loss_and_slope(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Sum the blocks' losses and slopes. The loss is infinite if one cannot be factorised."""
        try:
            parts = parallel_map(lambda block: block.loss_and_slope(logs), self.blocks)
        except np.linalg.LinAlgError:
            return math.inf, np.zeros_like(logs)
        return sum(loss for loss, _ in parts), np.sum([slope for _, slope in parts], axis=0)

    def climb(self, max_steps: int, deadline: Deadline) -> tuple[Learnt, Learnt]:
        """Return the starting kernel, and the one that L-BFGS reaches from it.

        `max_steps` is the tuner's, which counts steps on the validation loss.
        """
        n_terms, (start, other_start) = len(self.recipe.terms), self.starts
        is_overall = np.arange(self.design.shape[1]) < 1 + 2 * n_terms
        precision = np.where(is_overall, (OVERALL_UNIT / OVERALL_SPREAD) ** 2, 1)
        tried: list[tuple[float, np.ndarray]] = []

        def with_prior(point: np.ndarray) -> tuple[float, np.ndarray]:
            if len(tried) >= self.recipe.steps * max_steps or not deadline.in_time:
                raise StopIteration
            logs = start + (self.design @ point).clip(-LONGEST_MOVE, LONGEST_MOVE)
            loss, slope = self.loss_and_slope(logs)
            loss += precision @ point**2 / 2
            falls = np.maximum(-(self.design @ (point * ~is_overall)), 0)
            tried.append((loss, logs + self.recipe.caution * falls))
            return loss, slope @ self.design + precision * point

        with serial_blas:
            if not np.allclose(start, other_start, atol=0.1):
                start = min(self.starts, key=lambda logs: self.loss_and_slope(logs)[0])
            # L-BFGS stops at gains that float32 cannot tell, and remembers nearly all its steps.
            options = {"ftol": 1e-5, "maxcor": 20}
            with contextlib.suppress(StopIteration):
                origin = np.zeros(len(precision))
                optimize.minimize(with_prior, origin, jac=True, method="L-BFGS-B", options=options)
            if tried and self.allowance:
                faint = start.copy()
                faint[0], faint[1 : 1 + n_terms] = 0, math.log(FAINT_VARIANCE / n_terms)
                tried.append((self.loss_and_slope(faint)[0] - self.allowance, faint))
        _, best = min([(math.inf, start), *tried], key=lambda pair: pair[0])
        return self._learnt(start), self._learnt(best)

    def _learnt(self, logs: np.ndarray) -> Learnt:
        """Return the kernel and the variances that `logs` stand for, in the caller's units."""
        noise, weights, scales = parameters_of(logs, len(self.recipe.terms))
        terms = zip(self.recipe.terms, weights, scales / self.spreads, strict=True)
        kernel = sum_of(
            Term(weight / sum(weights), term.name, scale ** (term.power * term.exponent))
            for term, weight, scale in terms
        )
        unit = self.unit_target**2
        return Learnt(kernel, unit * sum(weights) / self.unit_weight, unit * noise)


def columns_of(X: np.ndarray) -> np.ndarray:
    """Number each feature's column. Adjacent flags that exclude each other are one category."""
    is_flag = _are_flags(X)
    begins_column, has_level = np.ones(X.shape[1], bool), np.zeros(len(X), bool)
    for k in np.flatnonzero(is_flag):
        is_set = X[:, k] == 1
        begins_column[k] = not (k and is_flag[k - 1]) or (has_level & is_set).any()
        has_level = is_set if begins_column[k] else has_level | is_set
    return np.cumsum(begins_column) - 1


def _are_flags(X: np.ndarray) -> np.ndarray:
    return np.all((X == 0) | (X == 1), axis=0)


def _without_copies(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge copies into one row of more weight, since they would look like targets of no noise."""
    if n_classes:  # A class is numbered by its first row, so that its name changes nothing.
        _, first_rows, codes = np.unique(y, return_index=True, return_inverse=True)
        y = first_rows[codes]
    table, places = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
    return table[:, :-1], table[:, -1], np.bincount(places.ravel(), weights)


def _without_far_targets(y: np.ndarray) -> np.ndarray:
    """Standardise the targets. Skewed ones are also averaged with their ranks."""

    def standardised(values: np.ndarray) -> np.ndarray:
        return (values - values.mean()) / values.std() if np.ptp(values) else 0 * values

    y, ranks = standardised(y), standardised(np.sort(y).searchsorted(y))
    return standardised(y + ranks) if abs(np.mean(y**3)) > MUCH_SKEW else y


def _design(columns: np.ndarray, freedom: float, n_terms: int) -> sparse.csr_array:
    """Return the matrix that maps independent coordinates to moves of the logarithms.

    The coordinates of the noise, the weights and the terms' overall widths come first. Then come
    those of the columns, of the levels, and of each term's columns, all scaled by `freedom`.
    """
    n_features = len(columns)
    of_column = sparse.csr_array((np.ones(n_features), (np.arange(n_features), columns)))
    of_level = sparse.eye_array(n_features, format="csc")[:, np.bincount(columns)[columns] > 1]
    of_every_term = sparse.hstack([COLUMN_SPREAD * of_column, LEVEL_SPREAD * of_level])
    scales = [
        sparse.block_diag([sparse.csr_array(np.full((n_features, 1), OVERALL_UNIT))] * n_terms),
        freedom * sparse.vstack([of_every_term] * n_terms),
        freedom * sparse.block_diag([TERM_SPREAD * of_column] * n_terms),
    ]
    noise_and_weights = OVERALL_UNIT * np.eye(1 + n_terms)
    return sparse.csr_array(sparse.block_diag([noise_and_weights, sparse.hstack(scales)]))


def _starting_logs(X: np.ndarray, units: np.ndarray, recipe: _Recipe) -> np.ndarray:
    """Return the logarithms of a kernel that measures each feature in its entry of `units`."""
    deviations, n_terms = np.abs(X - X.mean(axis=0)) / units, len(recipe.terms)
    values = [recipe.noise, *[recipe.variance / n_terms] * n_terms]
    for term in recipe.terms:
        distance = 2**0.5 * (deviations**term.power).mean(axis=0).sum() ** (1 / term.power)
        values.extend(FIRST_SCALE / (distance or 1.0) / units)
    return np.log(values)


def _blocks(X: np.ndarray, rows: np.ndarray, count: int) -> list[np.ndarray]:
    """Cut the rows into `count` blocks, each time across the direction in which they vary most."""
    if count == 1:
        return [rows]
    centred = X[rows] - X[rows].mean(axis=0)
    # A few steps of the power method find each row's place along that direction.
    places = centred[:, centred.var(axis=0).argmax()]
    for _ in range(5):
        places = centred @ (places @ centred)
        places /= np.abs(places).max() or 1.0
    low, high = np.split(rows[np.argsort(places)], [len(rows) * (count // 2) // count])
    return _blocks(X, low, count // 2) + _blocks(X, high, count - count // 2)
