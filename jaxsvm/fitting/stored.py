"""An estimator's fit whose whole Gram matrix is kept on the host, which is the common case.

The matrix is computed once. The pairs of classes and the folds for probabilities all read it in
place, as one batch.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.batch.in_numpy import BATCHED_LINEAR_ROWS
from jaxsvm.batch.path import signed
from jaxsvm.fitting.training import Training
from jaxsvm.gram.batches import GramBatch, PairsOfClasses, Stack
from jaxsvm.gram.matrices import Gram, gram_of, stored
from jaxsvm.gram.offsets import without_offset
from jaxsvm.kernels import Linear, Precomputed
from jaxsvm.models.pairs import Pairs
from jaxsvm.primal.wide import suits_primal
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import as_matrix, dense, is_scipy_sparse, suits_dense
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array
from jaxsvm.solve import solve_formulation
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings

# The most variables of all the pairs together, each padded to the largest.
MOST_VARIABLES = 2**19


def suits_stored(training: Training, n_classes: int, is_reused: bool, settings: Settings) -> bool:
    """Whether the whole matrix fits, and costs less than choosing the values that are needed.

    `n_classes` is 1 if there are none.
    """
    kernel, X, y, _, _ = training
    n_rows, width = X.shape
    if settings.compiles_solves or n_rows**2 > settings.room(np.float64):
        return False
    largest = sum(sorted(np.bincount(y).tolist())[-2:]) if n_classes > 2 else n_rows
    if largest * n_classes * (n_classes - 1) // 2 > MOST_VARIABLES:
        return False
    is_sparse = is_scipy_sparse(X) and not suits_dense(X)
    if type(kernel) is Linear and largest > BATCHED_LINEAR_ROWS:
        # These are solved sooner through their features, which a batch does not have.
        is_narrow = width <= min(sizes.LOW_RANK_LIMIT, largest / 2)
        if suits_primal(kernel, X, largest, settings) or (
            is_narrow and (n_classes > 2 or is_reused)
        ):
            return False
    is_cheap = is_reused or is_sparse or isinstance(kernel, Precomputed)
    return is_cheap or n_rows <= settings.backend.host.stored_rows


class StoredFits(NamedTuple):
    """`coef` and `scores` have the layout of a model's `dual_coef`, after any axis of splits."""

    expansion: Expansion
    report: Report
    scores: Array  # of each row, in its own pairs


class StoredProblems:
    """The problems that some rows pose. `n_classes` is 1 if there are no classes."""

    @np.errstate(all="ignore")  # an overflow becomes the solve's status
    def __init__(
        self, training: Training, n_classes: int, is_moved: bool, tol: float, settings: Settings
    ) -> None:
        """`is_moved` says whether a linear kernel may take the rows `without_offset`."""
        kernel, X, y, _, _ = training
        self.settings, self.n_classes = settings, n_classes
        self.rule = settings.stopping_rule(np.asarray(tol, float), len(y))
        given = as_matrix(X, "X")
        X = without_offset(kernel, given) if is_moved else given
        self.moved_rows = None if X is given else dense(given)
        if n_classes > 2:
            self.pairs = _PairLayout.of(y, n_classes)
            self.gram: Gram = stored(gram_of(kernel, X, rows=self.pairs.order))
            return
        self.gram = gram_of(kernel, np.ascontiguousarray(X) if type(kernel) is Precomputed else X)
        # Solving with the earliest row's class as +1 makes the classes' names irrelevant.
        self.sign: Array = np.array(-1.0 if n_classes == 2 and y[0] else 1.0)
        self.y = np.where(y == y[0], 1.0, -1.0) if n_classes == 2 else y
        if self.gram.features() is None:
            self.gram = stored(self.gram)

    def fit(self, formulation: Formulation, weights: Array, start: Expansion | None) -> StoredFits:
        """`weights` has an entry for each row, or is splits × rows. `start` is a model's."""
        if self.n_classes > 2:
            return self._fit_pairs(formulation, weights, start)
        gram, y, sign = self.gram, self.y, self.sign
        if start is not None:
            coef = sign * np.ravel(start.coef)
            start = Expansion(
                coef if weights.ndim == 1 else coef[:, None],
                start.bias,
                np.ravel(start.coef_unit)[0],
            )
        if weights.ndim > 1:
            whole, which = stored(gram), np.zeros(len(weights), np.int32)
            gram = GramBatch(np.tile(whole.diagonal, (len(which), 1)).T, which, Stack(whole.matrix))
            y = np.tile(y, (len(which), 1)).T
        found, report, scores = self._solve(formulation, gram, y, weights.T, start)
        found, scores = signed(found, sign), sign * scores.T
        if self.n_classes == 1:
            return StoredFits(found, report, scores)
        coef = found.coef.T[..., None, :]
        bias, unit, report = jax.tree.map(lambda leaf: leaf[..., None], (*found[1:], report))
        return StoredFits(Expansion(coef, bias, unit), report, scores[..., None, :])

    def _fit_pairs(
        self, formulation: Formulation, weights: Array, start: Expansion | None
    ) -> StoredFits:
        pairs, splits = self.pairs, weights.shape[:-1]
        n_pairs, size = pairs.rows.shape
        which = np.arange(n_pairs * int(np.prod(splits)), dtype=np.int32) % n_pairs
        own_weights = (weights[..., pairs.rows] * pairs.is_real).reshape(-1, size)
        source = PairsOfClasses(stored(self.gram).matrix, pairs.places, pairs.starts, pairs.counts)
        gram = GramBatch(self.gram.diagonal[pairs.places[which]].T, which, source)
        if start is not None:
            coef = start.coef[pairs.slots, pairs.rows] * pairs.sign[:, None]
            start = Expansion(coef[which].T, start.bias, start.coef_unit[which])
        found, report, scores = self._solve(
            formulation, gram, pairs.y[which].T, own_weights.T, start
        )

        def in_model_layout(values: Array) -> Array:
            values = values.T.reshape(*splits, n_pairs, size) * pairs.sign[:, None]
            whole = np.zeros((*splits, self.n_classes - 1, weights.shape[-1]))
            whole[..., pairs.slots[pairs.is_real], pairs.rows[pairs.is_real]] = values[
                ..., pairs.is_real
            ]
            return whole

        bias, unit = (leaf.reshape(*splits, n_pairs) for leaf in found[1:])
        expansion = Expansion(in_model_layout(found.coef), bias * pairs.sign, unit)
        if not splits:
            return StoredFits(expansion, report, np.empty(0))
        report = jax.tree.map(lambda leaf: leaf.reshape(*splits, n_pairs), report)
        return StoredFits(expansion, report, in_model_layout(scores))

    def _solve(
        self,
        formulation: Formulation,
        gram: Gram,
        y: Array,
        weights: Array,
        start: Expansion | None,
    ) -> tuple[Expansion, Report, Array]:
        with self.settings.running("fitting", y[0].size):
            return solve_formulation(formulation, gram, y, weights, start, self.rule, self.settings)


@dataclasses.dataclass
class _PairLayout:
    """Where each pair's variables are. A pair is solved with its leading class as +1."""

    order: Array  # the rows, class by class, as the Gram matrix has them
    # These are pairs × variables.
    places: Array  # in `order`
    rows: Array
    slots: Array  # in a model's `dual_coef`
    y: Array
    is_real: Array  # false for padding
    # These are pairs × 2, for the leading class and the other.
    starts: Array
    counts: Array
    sign: Array  # −1 for a pair whose leading class is its second

    @staticmethod
    def of(labels: Array, n_classes: int) -> "_PairLayout":
        order, starts, counts, classes = pairs = Pairs.of(labels, True, n_classes)
        places, is_real = pairs.places(np.arange(len(classes)), int(pairs.lengths.max()))
        rows, leading, other = order[places], classes[:, :1], classes[:, 1:]
        is_leading = labels[rows] == leading
        slots = np.where(is_leading, other - (other > leading), leading - (leading > other))
        y, sign = np.where(is_leading, 1.0, -1.0), np.sign(other - leading)[:, 0]
        return _PairLayout(
            order, places, rows, slots, y, is_real, starts[classes], counts[classes], sign
        )
