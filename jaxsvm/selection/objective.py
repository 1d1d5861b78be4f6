"""The validation loss as a function of the tuned coordinates, and its gradient."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxsvm.batch.path import Fits
from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array, in_library_of, namespace, sums_at
from jaxsvm.runtime.records import Record
from jaxsvm.selection.adjoint import DualFits
from jaxsvm.selection.in_primal import PrimalFits, suits_primal_fits
from jaxsvm.selection.space import Coordinates, Space
from jaxsvm.selection.validation import CrossValidation, loss_and_slope
from jaxsvm.solvers.settings import Settings, StoppingRule

Fitter = DualFits | PrimalFits

_UNSOLVED = (
    "The linear system of a gradient could not be solved, so the descent may end early. Use "
    "float64, or bound C."
)


class Evaluation(NamedTuple):
    """The losses are infinite if a fit did not converge."""

    coordinates: Coordinates
    fits: Expansion  # tasks × splits
    scores: Array  # tasks × splits × held
    loss: Array  # on all the held-out rows
    value: Array  # what is descended: the loss with the penalty
    slopes: tuple[Coordinates, Array]  # of `value`, in the coordinates and in the held-out scores


class Objective(Record):
    """Fitting comes apart from differentiating, so that an eager descent compiles no outer loop."""

    validation: CrossValidation
    space: Space
    rule: StoppingRule
    pooling: Array

    def fitter(self, X: Matrix, settings: Settings) -> Fitter:
        tasks = self.validation.tasks
        sizes = (tasks.size, tasks.splits.shape[1])
        in_primal = namespace(X) is np and suits_primal_fits(self.space.start, X, *sizes, settings)
        return (PrimalFits if in_primal else DualFits)(X, tasks, self.rule, settings)

    def evaluate(self, fitter: Fitter, coordinates: Coordinates, starts: Expansion) -> Evaluation:
        return _evaluation(self, coordinates, fitter.fit(self.space.decode(coordinates), starts))

    def gradient(self, fitter: Fitter, at: Evaluation) -> Coordinates:
        """Of `at.value`, along the bounds; zero where that is infinite."""
        point, (direct, of_held) = self.space.decode(at.coordinates), at.slopes
        of_kernel = bool(set(at.coordinates) - set(point._fields))
        slopes = fitter.slopes(point, at.fits, self.validation.on_all_rows(of_held), of_kernel)
        xp, through_fits = namespace(at.value), self.space.in_coordinates(point, slopes)
        total = jax.tree.map(xp.add, direct, through_fits)
        total = _checked(total, xp.isfinite(slopes.C), xp.isfinite(at.value))
        return self.space.along_bounds(at.coordinates, total)

    def as_function(self, X: Matrix, starts: Expansion, settings: Settings) -> jax.custom_jvp:
        """The value alone, for optimisers that make their own evaluations."""
        fitter = self.fitter(X, settings)

        @jax.custom_jvp
        def value(coordinates: Coordinates) -> Array:
            return self.evaluate(fitter, self.space.clip(coordinates), starts).value

        @value.defjvp
        def with_slope(
            primals: tuple[Coordinates], tangents: tuple[Coordinates]
        ) -> tuple[Array, Array]:
            point = self.evaluate(fitter, self.space.clip(*primals), starts)
            slopes = jax.tree.map(jnp.vdot, self.gradient(fitter, point), *tangents)
            return point.value, jnp.stack(jax.tree.leaves(slopes)).sum()

        return value


def _evaluation(objective: Objective, coordinates: Coordinates, fits: Fits) -> Evaluation:
    validation, start = objective.validation, objective.space.encode({})
    assert fits.scores is not None
    assert fits.expansion is not None
    xp, held = namespace(fits.scores), fits.scores.ravel()[validation.places]
    found = loss_and_slope(held, validation.y, validation.weights, validation.loss)
    loss, of_held = in_library_of(held, found)
    of_scores = sums_at(validation.places, of_held, fits.scores.size).reshape(fits.scores.shape)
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


def _checked(slopes: Coordinates, is_solved: Array, has_value: Array) -> Coordinates:
    """Zero at a point whose fits failed. A kernel's slope that is not finite is a fault of its own.

    A traced one cannot raise, so it stays NaN, and then so does the descent's result.
    """
    xp = namespace(has_value)
    faulty = [name for name, slope in slopes.items() if xp is np and not np.isfinite(slope).all()]
    if faulty and has_value and is_solved:
        raise ValueError(
            f"The kernel's slope in {', '.join(faulty)} is not finite, so it cannot be tuned. A "
            "square root has none at distance 0: subclass kernels.Stationary, which avoids that."
        )
    if faulty and has_value:
        warnings.warn(_UNSOLVED, ConvergenceWarning, stacklevel=2)
    is_sound = has_value & is_solved
    return {name: xp.where(is_sound, slope, 0) for name, slope in slopes.items()}
