"""The fits of a search for a wide linear model, and their gradient, by the primal solver.

A task's splits are the columns of one problem, so that each pass over its rows serves them all.
Through their QPs, 12,000 documents take over ten times as long.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxsvm.batch.path import Fits
from jaxsvm.batch.tasks import Tasks
from jaxsvm.primal import wide
from jaxsvm.primal.derivative import rough_slopes
from jaxsvm.primal.features import Features
from jaxsvm.primal.terms import TubeLoss
from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import Matrix, MatrixLike
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.control import stacked
from jaxsvm.selection.adjoint import slopes_of_prices
from jaxsvm.selection.space import Hyperparameters
from jaxsvm.solvers.settings import Settings, StoppingRule

# Each split holds a few copies of w, so more splits than this go through their QPs.
MOST_SPLITS = 32

T = TypeVar("T")


def suits_primal_fits(
    start: Hyperparameters, X: MatrixLike, n_rows: int, n_splits: int, settings: Settings
) -> bool:
    """Say whether a search from `start`, on known rows, should use `PrimalFits`."""
    is_wide = wide.suits_primal(start.kernel, X, n_rows, settings)
    is_solvable = is_wide and start.quantile is None and bool(np.isfinite(start.C))
    return is_solvable and n_splits <= MOST_SPLITS


class PrimalFits:
    """The fits of a search and their slopes, as `DualFits` gives them, in NumPy."""

    def __init__(self, X: Matrix, tasks: Tasks, rule: StoppingRule, settings: Settings) -> None:
        self.features, self.tasks = wide.features_of(X), tasks
        self.rule, self.settings = rule, settings

    def fit(self, point: Hyperparameters, starts: Expansion) -> Fits:
        """Fit every task and split at this point, from the solutions `starts`."""

        def of_task(task: int, features: Features, loss: TubeLoss) -> Fits:
            previous = jax.tree.map(lambda leaf: leaf[task].T, starts)
            found, report = wide.solve(features, loss, point.C, previous, self.rule, self.settings)
            coef, bias = loss.coefficients(found.multipliers).T, found.w[-1] * features.constant
            scores = np.take_along_axis(found.scores.T, np.asarray(self.tasks.scored)[task], axis=1)
            return Fits(Expansion(coef, bias, np.full_like(bias, point.C)), scores, report)

        return self._each_task(of_task, point)

    def slopes(
        self, point: Hyperparameters, fits: Expansion, cotangents: Array, of_kernel: bool
    ) -> Hyperparameters:
        """Return the slopes of Σ cotangents · scores. A linear kernel has none of its own."""

        def of_task(task: int, features: Features, loss: TubeLoss) -> Hyperparameters:
            by_log_price, by_epsilon = rough_slopes(
                features, loss, fits.coef[task].T, cotangents[task].T
            )
            return slopes_of_prices(by_log_price, loss.y, by_epsilon)

        return jax.tree.map(np.sum, self._each_task(of_task, point))

    def _each_task(
        self, function: Callable[[int, Features, TubeLoss], T], point: Hyperparameters
    ) -> T:
        """Stack `function(task, its features, its loss)` over the tasks."""
        tasks, splits = self.tasks, np.arange(self.tasks.splits.shape[1])

        def of_task(task: int) -> T:
            features, numbers = self.features, np.full_like(splits, task)
            if tasks.pairs is not None:
                features = features._replace(X=features.X[tasks.rows(np.array(task))[0]])
            y, weights = map(np.ascontiguousarray, tasks.problem(numbers, splits))
            loss = wide.loss_of(point.formulation, y, weights)
            assert loss is not None
            return function(task, features, loss)

        return stacked(threads.parallel_map(of_task, range(len(tasks.splits))))
