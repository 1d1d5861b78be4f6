"""The validation loss as a function of the tuned coordinates, and its gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.kernels import Kernel
from jaxsvm.problem.formulations import Formulation
from jaxsvm.problem.gram import Gram
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import backends
from jaxsvm.runtime.control import Record, bookkeeping, compiled, is_traced, static, xp
from jaxsvm.selection.cross_validation import Fits, Tasks, is_stored, pull_back, task_gram
from jaxsvm.selection.grid import fit_grid
from jaxsvm.selection.space import Coordinates, Space
from jaxsvm.selection.study import Study
from jaxsvm.solvers.settings import Goal, Settings


class Evaluation(NamedTuple):
    """The losses are infinite if a fit did not converge."""

    coordinates: Coordinates
    fits: Fits
    loss: Array  # on all the held-out rows
    value: Array  # what is descended: the loss with the penalty
    slopes: tuple[Coordinates, Array]  # of `value`, in the coordinates and in the held-out scores
    gram: Gram | None = None  # kept for the gradient, by an eager descent on a single task


class Objective(Record):
    """Fitting comes apart from differentiating, so that an eager descent compiles no outer loop."""

    study: Study
    space: Space
    goal: Goal
    pooling: Array
    solver: str = static()
    cache_size: float = static()

    @property
    def _settings(self) -> Settings:
        return Settings(self.solver, cache_size=self.cache_size)

    def evaluate(
        self, X: Matrix, coordinates: Coordinates, start: Fits, settings: Settings
    ) -> Evaluation:
        kernel, path = _decode(self.space, coordinates)
        tasks = self.study.tasks
        gram = None
        if (
            len(tasks.y) == 1
            and backends.current().uses_numpy
            and not is_traced((kernel, X, tasks))
        ):
            gram = _only_gram(kernel, X, tasks, store=is_stored(tasks, settings))
        problem = (kernel, X, tasks, path, start.expansion, self.goal, settings)
        fits = fit_grid(*problem, n_kernels=1, known=gram)
        return _evaluation(self, coordinates, fits)._replace(gram=gram)

    def gradient(self, X: Matrix, point: Evaluation) -> Coordinates:
        """Of `point.value`, along the bounds; zero where that is infinite."""
        direct, cotangents = point.slopes
        tasks, store = self.study.tasks, is_stored(self.study.tasks, self._settings)
        fitted = (tasks, point.fits, cotangents, store, point.gram)
        pulled = pull_back(self.space, point.coordinates, X, *fitted)
        return _total_slope(self.space, point, direct, pulled)

    def penalty(self, coordinates: Coordinates) -> Array:
        """How far the entries of each vector have spread from one another since the start."""
        start = self.space.encode({})
        moves = [coordinates[name] - start[name] for name in coordinates]
        return self.pooling * sum(((move - move.mean()) ** 2).sum() for move in moves)

    def value_and_loss(self, coordinates: Coordinates, scores: Array) -> tuple[Array, Array]:
        # As a factor, so that `pooling` does not depend on the loss's unit.
        loss = self.study.judge(scores)
        return loss + jnp.abs(loss) * self.penalty(coordinates), loss

    def as_function(self, X: Matrix, start: Fits) -> jax.custom_jvp:
        """The value alone, for optimisers that make their own evaluations."""

        @jax.custom_jvp
        def value(coordinates: Coordinates) -> Array:
            return self.evaluate(X, self.space.clip(coordinates), start, self._settings).value

        @value.defjvp
        def with_slope(
            primals: tuple[Coordinates], tangents: tuple[Coordinates]
        ) -> tuple[Array, Array]:
            point = self.evaluate(X, self.space.clip(*primals), start, self._settings)
            slopes = jax.tree.map(jnp.vdot, self.gradient(X, point), *tangents)
            return point.value, jnp.stack(jax.tree.leaves(slopes)).sum()

        return value


@bookkeeping()
def _decode(space: Space, coordinates: Coordinates) -> tuple[Kernel, Formulation]:
    point = space.decode(coordinates)
    return jax.tree.map(lambda leaf: leaf[None], (point.kernel, point.formulation))


@bookkeeping("store")
def _only_gram(kernels: Kernel, X: Matrix, tasks: Tasks, store: bool) -> Gram:
    kernel, rows = jax.tree.map(lambda leaf: leaf[0], (kernels, tasks.rows))
    return task_gram(kernel, X, rows, store)


@bookkeeping()
def _evaluation(objective: Objective, coordinates: Coordinates, along_path: Fits) -> Evaluation:
    fits = jax.tree.map(lambda leaf: leaf[0, :, :, 0], along_path)
    (value, loss), slopes = _judge(objective, coordinates, fits.scores)
    sound = fits.converged.all() & xp.isfinite(value)
    loss, value = (xp.where(sound, number, xp.inf) for number in (loss, value))
    return Evaluation(coordinates, fits, loss, value, slopes)


@compiled()
def _judge(objective: Objective, coordinates: Coordinates, scores: Array) -> Any:
    return jax.value_and_grad(objective.value_and_loss, (0, 1), has_aux=True)(coordinates, scores)


@bookkeeping()
def _total_slope(
    space: Space, point: Evaluation, direct: Coordinates, pulled: Coordinates
) -> Coordinates:
    def add(own: Array, by_task: Array) -> Array:
        total = own + by_task.sum(axis=0)
        return xp.where(xp.isfinite(total) & xp.isfinite(point.value), total, 0)

    return space.along_bounds(point.coordinates, jax.tree.map(add, direct, pulled))
