"""An estimator's fit whose whole Gram matrix is kept on the host, which is the common case.

The matrix is computed once. The pairs of classes and the folds for probabilities all read it in
place, as one batch.
"""

import operator
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.batch.in_numpy import WHOLE_ROWS
from jaxsvm.batch.path import signed
from jaxsvm.fitting.training import Training
from jaxsvm.gram.batches import GramBatch, PairsOfClasses, Stack
from jaxsvm.gram.matrices import Gram, gram_of, stored
from jaxsvm.gram.offsets import bias_shares, without_offset
from jaxsvm.kernels import Linear, Precomputed
from jaxsvm.models.pairs import Pairs, pair_of_each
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
_WITH_AXIS = operator.itemgetter(None)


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
    if type(kernel) is Linear and largest > sizes.FEW_LINEAR_ROWS:
        # These are solved sooner through their features, which a batch does not have.
        is_narrow = width <= min(sizes.LOW_RANK_LIMIT, largest / 2)
        if suits_primal(kernel, X, largest, settings) or (
            is_narrow and (n_classes > 2 or is_reused)
        ):
            return False
    is_cheap = is_reused or is_sparse or isinstance(kernel, Precomputed)
    return is_cheap or n_rows <= (
        WHOLE_ROWS if n_classes > 2 else settings.backend.host.stored_rows
    )


class _Layout(NamedTuple):
    """Where each problem's variables are. A pair is solved with its leading class as +1.

    The earliest row's class leads, which makes the classes' names irrelevant.
    """

    # These are problems × variables.
    rows: Array
    slots: Array  # in a model's `dual_coef`
    y: Array
    is_real: Array  # false for padding
    sign: Array  # problems × 1: −1 for a pair whose leading class is its second


class StoredProblems:
    """The problems that some rows pose. `n_classes` is 1 if there are no classes."""

    @np.errstate(all="ignore")  # an overflow becomes the solve's status
    def __init__(
        self,
        training: Training,
        n_classes: int,
        is_moved: bool,
        is_reused: bool,
        tol: float,
        settings: Settings,
    ) -> None:
        """`is_moved` says whether a linear kernel may take the rows `without_offset`."""
        kernel, X, y, self.weights, _ = training
        self.settings, self.n_classes, self.labels = settings, n_classes, y
        self.rule = settings.stopping_rule(np.asarray(tol, float), len(y))
        given = np.ascontiguousarray(X) if type(X) is np.ndarray else as_matrix(X, "X")
        X = without_offset(kernel, given) if is_moved else given
        self.moved_rows = None if X is given else dense(given)
        if n_classes <= 2:
            gram = gram_of(kernel, X)
            # The solver stores a matrix that it needs. It must not compute a reused one again.
            is_left = gram.features() is not None or (settings.stores(gram) and not is_reused)
            self.gram = gram if is_left else stored(gram)
            self.sign = np.array(-1.0 if n_classes == 2 and y[0] else 1.0)
            self.y = np.where(y == y[0], 1.0, -1.0) if n_classes == 2 else y
            return
        order, starts, counts, classes = pairs = Pairs.of(y, True, n_classes)
        places, is_real = pairs.places(np.arange(len(classes)), int(pairs.lengths.max()))
        rows, leading, other = order[places], classes[:, :1], classes[:, 1:]
        is_leading, is_first = y[rows] == leading, leading < other
        slots = np.where(is_leading, other - is_first, leading - ~is_first)
        self.layout = _Layout(rows, slots, 2.0 * is_leading - 1, is_real, 2.0 * is_first - 1)
        self.gram = stored(gram_of(kernel, X, rows=order))
        self.source = PairsOfClasses(self.gram.matrix, places, starts[classes], counts[classes])
        self.diagonals = self.gram.diagonal[places]

    def fit(self, formulation: Formulation, start: Expansion | None) -> tuple[Expansion, Report]:
        """The fields and the reports of the model of all the rows. `start` has another model's."""
        if self.n_classes > 2:
            (coef, bias, unit), report, _ = self._solve_pairs(
                formulation, self.weights[None], start
            )
            coef, bias = self._in_model_layout(coef)[0], bias * self.layout.sign[:, 0]
        else:
            start = start and self._as_start(start)
            found, report, _ = self._solve(formulation, self.gram, self.y, self.weights, start)
            coef, bias, unit = signed(found, self.sign)
            if self.n_classes == 2:  # whose model has an axis for its one pair
                coef, bias, unit, report = jax.tree.map(_WITH_AXIS, (coef, bias, unit, report))
        if self.moved_rows is not None:
            pairs = pair_of_each(self.labels, self.n_classes) if coef.ndim > 1 else 0 * self.y
            shares = bias_shares(coef, self.moved_rows).ravel()
            bias = bias - np.bincount(pairs.ravel().astype(int), shares).reshape(bias.shape)
        return Expansion(coef, bias, unit), report

    def scores_in_splits(
        self, formulation: Formulation, weights: Array, start: Expansion
    ) -> tuple[Array, Report]:
        """Fit a classifier for each of splits × rows of `weights`, from the model of all the rows.

        It gives each split's scores of every row, laid out as `dual_coef`, and splits × pairs of
        reports.
        """
        if self.n_classes > 2:
            _, report, scores = self._solve_pairs(formulation, weights, start)
            scores = self._in_model_layout(scores)
        else:
            whole, which, start = (
                stored(self.gram),
                np.zeros(len(weights), np.int32),
                self._as_start(start),
            )
            gram = GramBatch(whole.diagonal[None][which].T, which, Stack(whole.matrix))
            start, y = start._replace(coef=start.coef[:, None]), self.y[None][which].T
            _, report, scores = self._solve(formulation, gram, y, weights.T, start)
            scores = self.sign * scores.T[:, None]
        return scores, jax.tree.map(lambda leaf: leaf.reshape(len(weights), -1), report)

    def _as_start(self, model: Expansion) -> Expansion:
        """A model of one problem, in the terms in which that is solved."""
        return Expansion(self.sign * model.coef.ravel(), model.bias, model.coef_unit.ravel()[0])

    def _solve_pairs(
        self, formulation: Formulation, weights: Array, start: Expansion | None
    ) -> tuple[Expansion, Report, Array]:
        """Every pair in each of splits × rows of `weights`, as one batch."""
        rows, slots, y, is_real, sign = self.layout
        which = np.arange(len(weights) * len(rows), dtype=np.int32) % len(rows)
        own_weights = (weights.take(rows, axis=1) * is_real).reshape(len(which), -1)
        gram = GramBatch(self.diagonals[which].T, which, self.source)
        if start is not None:
            coef = start.coef[slots, rows] * sign
            start = Expansion(coef[which].T, start.bias, start.coef_unit[which])
        return self._solve(formulation, gram, y[which].T, own_weights.T, start)

    def _in_model_layout(self, values: Array) -> Array:
        """From variables × problems to splits × (classes − 1) × rows."""
        rows, slots, _, is_real, sign = self.layout
        values = values.T.reshape(-1, *rows.shape) * sign
        whole = np.zeros((len(values), self.n_classes - 1, len(self.weights)))
        whole[:, slots[is_real], rows[is_real]] = values[:, is_real]
        return whole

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
