"""The validation loss of a wide linear model, with its fits and its gradient in the primal.

A task's splits are the columns of one problem, so that each pass over its rows serves them all.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsvm.models import wide
from jaxsvm.models.path import Fits
from jaxsvm.primal.derivative import rough_slopes
from jaxsvm.primal.features import Features
from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import threads
from jaxsvm.runtime.control import is_traced, on_host, under_jit, xp
from jaxsvm.selection.adjoint import on_all_rows, slopes_of_prices
from jaxsvm.selection.objective import Objective
from jaxsvm.selection.space import Coordinates, Hyperparameters
from jaxsvm.solvers.watch import Watch

# Each split holds a few copies of w.
MOST_SPLITS = 32


def if_quicker(objective: Objective, X: Matrix) -> Objective:
    """The same function."""
    tasks, start = objective.study.tasks, objective.space.start
    suits = wide.suits_primal(start.kernel, X, tasks.size, objective.settings)
    if not suits or tasks.splits.shape[1] > MOST_SPLITS or under_jit() or is_traced((objective, X)):
        return objective
    if np.isinf(start.C):
        return objective
    return InPrimal(
        objective.study, objective.space, objective.goal, objective.pooling, objective.settings
    )


@dataclasses.dataclass
class Rows:
    features: Features
    watch: Watch


class InPrimal(Objective):
    def runner(self, X: Matrix, watch: Watch) -> Any:
        return Rows(wide.features_of(jax.device_get(X)), watch)

    def _problem(self, rows: Rows, point: Hyperparameters, task: int) -> tuple[Features, Any]:
        tasks, features = self.study.tasks, rows.features
        if tasks.pairs is not None:
            features = features._replace(X=features.X[tasks.rows(task)[0]])
        cells = np.arange(tasks.splits.shape[1])
        y, weights = map(np.ascontiguousarray, tasks.problem(np.full_like(cells, task), cells))
        return features, wide.loss_of(point.formulation, y, weights)

    def _each_task(self, function: Any, *arguments: Any) -> Any:
        own, arguments = jax.device_get((self, arguments))

        def of_task(task: int) -> Any:
            with np.errstate(all="ignore"):
                return on_host(function, own, task, *arguments)

        results = threads.side_by_side(of_task, range(len(self.study.tasks.splits)))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    def fits(self, runner: Any, coordinates: Coordinates, starts: Expansion) -> Fits:
        def of_task(own: InPrimal, task: int, point: Hyperparameters, starts: Expansion) -> Fits:
            features, loss = own._problem(runner, point, task)
            previous = jax.tree.map(lambda leaf: leaf[task].T, starts)
            found, report = wide.solve(features, loss, point.C, previous, own.goal, runner.watch)
            coef, bias = loss.coefficients(found.multipliers).T, found.w[-1] * features.constant
            scores = xp.take_along_axis(found.scores.T, own.study.tasks.held[task], axis=1)
            return Fits(Expansion(coef, bias, np.full_like(bias, point.C)), scores, report)

        return self._each_task(of_task, self.space.decode(coordinates), starts)

    def slopes(self, runner: Any, coordinates: Coordinates, fits: Expansion, held: Any) -> Any:
        def of_task(own: InPrimal, task: int, point: Any, coef: Any, cotangents: Any) -> Any:
            features, loss = own._problem(runner, point, task)
            by_log_price, by_epsilon = rough_slopes(
                features, loss, coef[task].T, cotangents[task].T
            )
            return slopes_of_prices(by_log_price, loss.y, by_epsilon)

        cotangents = on_all_rows(self.study.tasks, held)
        by_cell = self._each_task(
            of_task, point := self.space.decode(coordinates), fits.coef, cotangents
        )
        return self.space.in_coordinates(point, jax.tree.map(np.sum, by_cell))
