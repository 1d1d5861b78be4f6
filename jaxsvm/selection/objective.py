"""The validation loss as a function of the tuned coordinates, and its gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.kernels import Kernel
from jaxsvm.models.runner import Fits, Runner
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.control import Record, bookkeeping, static, sums_at, xp
from jaxsvm.selection.adjoint import pull_back
from jaxsvm.selection.space import Coordinates, Space
from jaxsvm.selection.study import Study, loss_and_slope
from jaxsvm.solvers.settings import Goal, Settings
from jaxsvm.solvers.watch import Watch


class Evaluation(NamedTuple):
    """The losses are infinite if a fit did not converge."""

    coordinates: Coordinates
    fits: Expansion  # tasks × cells
    scores: Array  # tasks × cells × held
    loss: Array  # on all the held-out rows
    value: Array  # what is descended: the loss with the penalty
    slopes: tuple[Coordinates, Array]  # of `value`, in the coordinates and in the held-out scores


class Objective(Record):
    """Fitting comes apart from differentiating, so that an eager descent compiles no outer loop."""

    study: Study
    space: Space
    goal: Goal
    pooling: Array
    settings: Settings = static()

    def runner(self, X: Matrix, watch: Watch) -> Runner:
        return Runner(X, self.study.tasks, self.settings, watch)

    def fits(self, runner: Runner, coordinates: Coordinates, starts: Expansion) -> Fits:
        """Tasks × cells of them."""
        kernel, path = _decode(self.space, coordinates)
        return _only(runner.fit([kernel], path, self.goal, starts))

    def slopes(self, runner: Runner, coordinates: Coordinates, fits: Expansion, held: Any) -> Any:
        """The gradient of Σ `held` · held-out scores."""
        return pull_back(runner, self.space, coordinates, fits, held)

    def evaluate(self, runner: Runner, coordinates: Coordinates, starts: Expansion) -> Evaluation:
        return _evaluation(self, coordinates, self.fits(runner, coordinates, starts))

    def gradient(self, runner: Runner, point: Evaluation) -> Coordinates:
        """Of `point.value`, along the bounds; zero where that is infinite."""
        direct, cotangents = point.slopes
        through_fits = self.slopes(runner, point.coordinates, point.fits, cotangents)
        return _total_slope(self.space, point, direct, through_fits)

    def as_function(self, X: Matrix, starts: Expansion) -> jax.custom_jvp:
        """The value alone, for optimisers that make their own evaluations."""
        runner = self.runner(X, Watch())

        @jax.custom_jvp
        def value(coordinates: Coordinates) -> Array:
            return self.evaluate(runner, self.space.clip(coordinates), starts).value

        @value.defjvp
        def with_slope(
            primals: tuple[Coordinates], tangents: tuple[Coordinates]
        ) -> tuple[Array, Array]:
            point = self.evaluate(runner, self.space.clip(*primals), starts)
            slopes = jax.tree.map(jnp.vdot, self.gradient(runner, point), *tangents)
            return point.value, jnp.stack(jax.tree.leaves(slopes)).sum()

        return value


@bookkeeping()
def _decode(space: Space, coordinates: Coordinates) -> tuple[Kernel, Formulation]:
    point = space.decode(coordinates)
    return point.kernel, jax.tree.map(lambda leaf: leaf[None], point.formulation)


@bookkeeping()
def _only(along_path: Fits) -> Fits:
    return jax.tree.map(lambda leaf: leaf[0, :, :, 0], along_path)


@bookkeeping()
def _evaluation(objective: Objective, coordinates: Coordinates, fits: Fits) -> Evaluation:
    study, start = objective.study, objective.space.encode({})
    loss, of_held = loss_and_slope(
        fits.scores.ravel()[study.places], study.y, study.weights, loss=study.loss
    )
    of_scores = sums_at(study.places, of_held, fits.scores.size).reshape(fits.scores.shape)
    # The penalty is how far the entries of each vector have spread apart since the start. It is a
    # factor of the loss, so that `pooling` does not depend on the loss's unit.
    moves = jax.tree.map(lambda now, then: now - then - (now - then).mean(), coordinates, start)
    penalty = objective.pooling * sum((move**2).sum() for move in moves.values())
    value = loss + xp.abs(loss) * penalty
    direct = jax.tree.map(lambda move: 2 * objective.pooling * xp.abs(loss) * move, moves)
    slopes = (direct, (1 + xp.sign(loss) * penalty) * of_scores)

    sound = fits.report.usable.all() & xp.isfinite(value)
    loss, value = (xp.where(sound, number, xp.inf) for number in (loss, value))
    return Evaluation(coordinates, fits.expansion, fits.scores, loss, value, slopes)


@bookkeeping()
def _total_slope(
    space: Space, point: Evaluation, direct: Coordinates, through_fits: Coordinates
) -> Coordinates:
    def add(own: Array, other: Array) -> Array:
        return xp.where(xp.isfinite(own + other) & xp.isfinite(point.value), own + other, 0)

    return space.along_bounds(point.coordinates, jax.tree.map(add, direct, through_fits))
