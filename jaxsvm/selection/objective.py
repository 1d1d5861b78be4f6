"""The validation loss as a function of the tuned coordinates, and its gradient."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.control import compiled
from jaxsvm.kernels import Kernel
from jaxsvm.problem.formulations import Formulation
from jaxsvm.selection.cross_validation import Fits, fit_splits, is_stored, pull_back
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

    def evaluate(self, coordinates: Coordinates, start: Fits, settings: Settings) -> Evaluation:
        kernel, path = _decode(self.space, coordinates)
        X, tasks = self.study.X, self.study.tasks
        fits = fit_splits(kernel, X, tasks, path, start.expansion, self.goal, settings, lambda f: f)
        return _judge(self, coordinates, fits)

    def penalty(self, coordinates: Coordinates) -> Array:
        """How far the entries of each vector have spread from one another since the start."""
        start = self.space.encode({})
        moves = [coordinates[name] - start[name] for name in coordinates]
        return self.pooling * sum(((move - move.mean()) ** 2).sum() for move in moves)

    def value(self, coordinates: Coordinates, scores: Array) -> Array:
        # As a factor, so that `pooling` does not depend on the loss's unit.
        loss = self.study.judge(scores)
        return loss + jnp.abs(loss) * self.penalty(coordinates)

    def as_function(self, start: Fits) -> jax.custom_jvp:
        """The value alone, for optimisers that make their own evaluations."""

        @jax.custom_jvp
        def value(coordinates: Coordinates) -> Array:
            return self.evaluate(self.space.clip(coordinates), start, self._settings).value

        @value.defjvp
        def with_slope(primals: tuple[Coordinates], tangents: tuple[Coordinates]) -> tuple[Array, Array]:
            point = self.evaluate(self.space.clip(*primals), start, self._settings)
            slopes = jax.tree.map(jnp.vdot, gradient(self, point), *tangents)
            return point.value, sum(jax.tree.leaves(slopes))

        return value


@compiled()
def _decode(space: Space, coordinates: Coordinates) -> tuple[Kernel, Formulation]:
    point = space.decode(coordinates)
    return point.kernel, jax.tree.map(lambda leaf: leaf[None], point.formulation)


@compiled()
def _judge(objective: Objective, coordinates: Coordinates, along_path: Fits) -> Evaluation:
    fits = jax.tree.map(lambda leaf: leaf[:, :, 0], along_path)
    losses = objective.study.judge(fits.scores), objective.value(coordinates, fits.scores)
    sound = fits.converged.all() & jnp.isfinite(losses[1])
    return Evaluation(coordinates, fits, *(jnp.where(sound, loss, jnp.inf) for loss in losses))


@compiled()
def gradient(objective: Objective, point: Evaluation) -> Coordinates:
    """Of `point.value`, along the bounds; zero where that is infinite."""
    study, space = objective.study, objective.space
    direct, cotangents = jax.grad(objective.value, (0, 1))(point.coordinates, point.fits.scores)

    def build(coordinates: Coordinates) -> tuple[Kernel, Formulation]:
        hyperparameters = space.decode(coordinates)
        return hyperparameters.kernel, hyperparameters.formulation

    store = is_stored(study.tasks, objective._settings)
    pulled = pull_back(build, point.coordinates, study.X, study.tasks, point.fits, cotangents, store)
    total = jax.tree.map(jnp.add, direct, pulled)
    total = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g) & jnp.isfinite(point.value), g, 0), total)
    return space.along_bounds(point.coordinates, total)
