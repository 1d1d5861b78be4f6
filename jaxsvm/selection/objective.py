"""The validation loss as a function of the tuned coordinates, and its gradient."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.control import compiled
from jaxsvm.kernels import Kernel
from jaxsvm.problem.formulations import Formulation
from jaxsvm.rows.matrix import Matrix
from jaxsvm.selection.cross_validation import Fits, is_stored, pull_back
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


class Objective(eqx.Module):
    """Fitting comes apart from differentiating, so that an eager descent compiles no outer loop."""

    study: Study
    space: Space
    goal: Goal
    pooling: Array
    solver: str = eqx.field(static=True)
    cache_size: float = eqx.field(static=True)

    @property
    def _settings(self) -> Settings:
        return Settings(self.solver, cache_size=self.cache_size)

    def evaluate(
        self, X: Matrix, coordinates: Coordinates, start: Fits, settings: Settings
    ) -> Evaluation:
        kernel, path = _decode(self.space, coordinates)
        tasks = self.study.tasks
        fits = fit_grid(kernel, X, tasks, path, start.expansion, self.goal, settings, n_kernels=1)
        return _judge(self, coordinates, fits)

    def gradient(self, X: Matrix, point: Evaluation) -> Coordinates:
        """Of `point.value`, along the bounds; zero where that is infinite."""
        direct, cotangents = _direct_slopes(self, point)
        tasks, store = self.study.tasks, is_stored(self.study.tasks, self._settings)
        pulled = pull_back(self.space, point.coordinates, X, tasks, point.fits, cotangents, store)
        return _total_slope(self.space, point, direct, pulled)

    def penalty(self, coordinates: Coordinates) -> Array:
        """How far the entries of each vector have spread from one another since the start."""
        start = self.space.encode({})
        moves = [coordinates[name] - start[name] for name in coordinates]
        return self.pooling * sum(((move - move.mean()) ** 2).sum() for move in moves)

    def value(self, coordinates: Coordinates, scores: Array) -> Array:
        # As a factor, so that `pooling` does not depend on the loss's unit.
        loss = self.study.judge(scores)
        return loss + jnp.abs(loss) * self.penalty(coordinates)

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


@compiled()
def _decode(space: Space, coordinates: Coordinates) -> tuple[Kernel, Formulation]:
    point = space.decode(coordinates)
    return jax.tree.map(lambda leaf: leaf[None], (point.kernel, point.formulation))


@compiled()
def _judge(objective: Objective, coordinates: Coordinates, along_path: Fits) -> Evaluation:
    fits = jax.tree.map(lambda leaf: leaf[0, :, :, 0], along_path)
    losses = objective.study.judge(fits.scores), objective.value(coordinates, fits.scores)
    sound = fits.converged.all() & jnp.isfinite(losses[1])
    return Evaluation(coordinates, fits, *(jnp.where(sound, loss, jnp.inf) for loss in losses))


@compiled()
def _direct_slopes(objective: Objective, point: Evaluation) -> tuple[Coordinates, Array]:
    return jax.grad(objective.value, (0, 1))(point.coordinates, point.fits.scores)


@compiled()
def _total_slope(
    space: Space, point: Evaluation, direct: Coordinates, pulled: Coordinates
) -> Coordinates:
    def add(own: Array, by_task: Array) -> Array:
        total = own + by_task.sum(axis=0)
        return jnp.where(jnp.isfinite(total) & jnp.isfinite(point.value), total, 0)

    return space.along_bounds(point.coordinates, jax.tree.map(add, direct, pulled))
