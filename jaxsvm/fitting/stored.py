"""The pairs of classes of an estimator whose whole Gram matrix is kept on the host.

This is the common case, and it needs none of the runner's planning. The matrix is computed once.
The pairs, and their folds for probabilities, all read it in place as one batch.
"""

import math

import jax
import numpy as np

from jaxsvm.batch.in_numpy import WHOLE_ROWS
from jaxsvm.batch.one_vs_one import in_model_layout
from jaxsvm.batch.tasks import coefficient_places
from jaxsvm.fitting.training import Training
from jaxsvm.gram.batches import GramBatch, PairsOfClasses, Stack
from jaxsvm.gram.matrices import gram_of, is_low_rank, stored
from jaxsvm.gram.offsets import bias_with_offset, without_offset
from jaxsvm.models.pairs import Pairs, pair_of_each
from jaxsvm.primal.wide import suits_primal
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import is_wide_sparse
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array
from jaxsvm.solve import solve_formulation
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings, StoppingRule

# The most variables of all the pairs together, each padded to the largest. Beyond it, the runner
# is quicker, since it sorts the pairs by size and cuts them into batches.
MOST_VARIABLES = 2**19


def suits_stored(training: Training, n_classes: int, is_reused: bool, settings: Settings) -> bool:
    """Return whether the whole matrix fits, and costs less than the values that solvers ask for.

    `n_classes` is 1 if there are none. The matrix `is_reused` if folds will be fitted too.
    """
    kernel, X, y, _, _ = training
    n_rows, width = X.shape
    is_costly = is_wide_sparse(X)
    is_shared = n_classes > 2 and (n_rows <= WHOLE_ROWS or kernel.is_precomputed)
    if not (is_reused or is_costly or is_shared) or settings.compiles_solves:
        return False
    # The native solvers index the matrix with 32 bits.
    if n_rows**2 > min(settings.room(np.float64), np.iinfo(np.int32).max):
        return False
    largest = sum(sorted(np.bincount(y).tolist())[-2:]) if n_classes > 2 else n_rows
    if kernel.is_linear and largest > sizes.FEW_LINEAR_ROWS:
        # These are solved sooner through their features, which a stored matrix does not have.
        is_narrow = not is_costly and is_low_rank(largest, width)
        if is_narrow or suits_primal(kernel, X, largest, settings):
            return False
    return largest * math.comb(n_classes, 2) <= MOST_VARIABLES


class StoredPairs:
    """The problems of every pair of classes, on one stored matrix.

    As in the runner, a pair is solved with the class of its earliest row as +1.
    """

    store: Stack | PairsOfClasses

    @np.errstate(all="ignore")  # An overflow becomes the status of the solve.
    def __init__(
        self, training: Training, n_classes: int, rule: StoppingRule, settings: Settings
    ) -> None:
        self.training, self.rule, self.settings = training, rule, settings
        kernel, labels, self.X = training.kernel, training.y, training.matrix(settings)
        order, starts, counts, classes = pairs = Pairs.of(labels, True, n_classes)
        self.moved = without_offset(kernel, self.X)
        gram = stored(gram_of(kernel, self.moved, rows=order if n_classes > 2 else None))
        # `rows`, and the arrays that follow from it, are pairs × variables.
        if n_classes == 2:
            self.rows, self.is_real = np.arange(len(labels))[None], True
            self.diagonals, self.store = gram.diagonal[None], Stack(gram.matrix)
        else:
            in_order, self.is_real = pairs.places(np.arange(len(classes)), int(pairs.lengths.max()))
            self.rows, self.diagonals = order[in_order], gram.diagonal[in_order]
            self.store = PairsOfClasses(gram.matrix, in_order, starts[classes], counts[classes])
        self.shape = (n_classes - 1, len(labels))
        self.places = coefficient_places(pairs, labels, self.rows)
        self.y = np.where(labels[self.rows] == classes[:, :1], 1.0, -1.0)
        # A model's score is positive for the first class of a pair, which need not be the earliest.
        self.sign = np.where(classes[:, :1] < classes[:, 1:], 1.0, -1.0)

    def fit(self, formulation: Formulation, start: Expansion | None) -> tuple[Expansion, Report]:
        """Return the model of all the rows, and each pair's report."""
        kernel, _, labels, weights, _ = self.training
        (coef, bias, unit), reports, _ = self._solve(formulation, weights[None], start)
        coef, bias = self._in_model_layout(coef)[0], bias * self.sign[:, 0]
        if self.moved is not self.X:
            bias = bias_with_offset(kernel, self.X, coef, bias, pair_of_each(labels, len(coef) + 1))
        return Expansion(coef, bias, unit), reports

    def scores_in_splits(
        self, formulation: Formulation, weights: Array, start: Expansion
    ) -> tuple[Array, Report]:
        """Fit a model for each of splits × rows of `weights`, starting from that of all the rows.

        Return each split's scores of every row, laid out as `dual_coef`, and each split's report.
        """
        _, reports, scores = self._solve(formulation, weights, start)
        by_split = jax.tree.map(lambda leaf: leaf.reshape(len(weights), -1), reports)
        return self._in_model_layout(scores), by_split.worst()

    def _solve(
        self, formulation: Formulation, weights: Array, start: Expansion | None
    ) -> tuple[Expansion, Report, Array]:
        """Solve every pair in each of splits × rows of `weights`, as one batch."""
        pair = np.arange(len(weights) * len(self.rows), dtype=np.int32) % len(self.rows)
        gram, y = GramBatch(self.diagonals[pair].T, pair, self.store), self.y[pair].T
        weights = (weights.take(self.rows, axis=1) * self.is_real).reshape(len(pair), -1).T
        if start is not None:
            coef = start.coef.take(self.places) * self.sign
            start = Expansion(coef[pair].T, start.bias, start.coef_unit[pair])
        with self.settings.running("fitting", len(pair)):
            return solve_formulation(formulation, gram, y, weights, start, self.rule, self.settings)

    def _in_model_layout(self, values: Array) -> Array:
        """Turn variables × problems into splits × (classes − 1) × rows, in the model's signs."""
        by_split = values.T.reshape(-1, *self.rows.shape) * (self.sign * self.is_real)
        return in_model_layout(self.places, by_split, self.shape)
