"""The validation loss as a function of the tuned coordinates, and its gradient."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array, in_library_of, namespace
from jaxsvm.runtime.records import Record
from jaxsvm.selection.adjoint import DualFits
from jaxsvm.selection.in_primal import PrimalFits, suits_primal_fits
from jaxsvm.selection.space import Coordinates, Space
from jaxsvm.selection.validation import CrossValidation, loss_and_slope
from jaxsvm.solvers.settings import Settings, StoppingRule

Fitter = DualFits | PrimalFits


class Evaluation(NamedTuple):
    """What is known of one point. Its loss and value are infinite if a fit did not converge.

    Attributes
    ----------
    fits
        The coefficients of the fit for each task and split.
    scores
        Their scores, of shape tasks × splits × held-out rows.
    loss, value
        The loss of all the held-out rows together, without and with the prior's penalty.
    slopes
        The partial derivatives of `value`, in the coordinates and in the held-out scores.
    """

    coordinates: Coordinates
    fits: Expansion
    scores: Array
    loss: Array
    value: Array
    slopes: tuple[Coordinates, Array]


class Objective(Record):
    """The function that is descended: loss + |loss| · pooling · Σⱼ (mⱼ − mean m)².

    Here m is how far each entry of a vector parameter has moved since the start, so the penalty
    holds the widths of the features together. It is a factor of the loss, so that `pooling` does
    not depend on the loss's unit.

    The gradient is taken at fits that are already made, so a point that is passed over costs none.
    """

    validation: CrossValidation
    space: Space
    rule: StoppingRule
    pooling: Array

    def fitter(self, X: Matrix, settings: Settings) -> Fitter:
        """Return what makes the fits: the primal solver for a wide linear model, or the QP's."""
        tasks = self.validation.tasks
        sizes = (tasks.size, tasks.splits.shape[1])
        in_primal = namespace(X) is np and suits_primal_fits(self.space.start, X, *sizes, settings)
        return (PrimalFits if in_primal else DualFits)(X, tasks, self.rule, settings)

    def unevaluated(self, coordinates: Coordinates) -> Evaluation:
        """Return an evaluation that any other beats, and whose fits are cold starts."""
        xp, tasks, y = namespace(coordinates), self.validation.tasks, self.validation.y
        zeros = xp.zeros((*tasks.splits.shape, tasks.size), y.dtype)
        fits = Expansion(zeros, zeros[..., 0], zeros[..., 0] + 1)
        scores, worst = xp.zeros(tasks.scored.shape, y.dtype), xp.asarray(xp.inf, y.dtype)
        return Evaluation(coordinates, fits, scores, worst, worst, (coordinates, y))

    def evaluate(self, fitter: Fitter, coordinates: Coordinates, starts: Expansion) -> Evaluation:
        """Fit every split at these coordinates, from `starts`, and score the held-out rows."""
        validation, start = self.validation, self.space.encode({})
        fits: Any = fitter.fit(self.space.decode(coordinates), starts)
        xp, held = namespace(fits.scores), fits.scores.ravel()[validation.places]
        found = loss_and_slope(held, validation.y, validation.weights, validation.loss)
        loss, by_held = in_library_of(held, found)

        moves = jax.tree.map(lambda now, then: now - then - (now - then).mean(), coordinates, start)
        penalty = self.pooling * sum((move**2).sum() for move in moves.values())
        value = loss + xp.abs(loss) * penalty
        by_coordinates = jax.tree.map(lambda move: 2 * self.pooling * xp.abs(loss) * move, moves)
        slopes = (by_coordinates, (1 + xp.sign(loss) * penalty) * by_held)

        is_sound = fits.report.usable.all() & xp.isfinite(value)
        loss, value = (xp.where(is_sound, number, xp.inf) for number in (loss, value))
        return Evaluation(coordinates, fits.expansion, fits.scores, loss, value, slopes)

    def gradient(self, fitter: Fitter, at: Evaluation) -> Coordinates:
        """Return the gradient of `at.value` along the bounds, or zero where that is infinite."""
        point, (by_coordinates, by_held) = self.space.decode(at.coordinates), at.slopes
        tunes_kernel = bool(set(at.coordinates) - set(point._fields))
        slopes = fitter.slopes(point, at.fits, self.validation.on_all_rows(by_held), tunes_kernel)
        xp, through_fits = namespace(at.value), self.space.in_coordinates(point, slopes)
        total = jax.tree.map(xp.add, by_coordinates, through_fits)
        has_value, is_solved = xp.isfinite(at.value), xp.isfinite(slopes.C)
        if xp is np and has_value:
            _report_faults(total, is_solved)
        total = jax.tree.map(lambda slope: xp.where(has_value & is_solved, slope, 0), total)
        return self.space.along_bounds(at.coordinates, total)

    def as_function(self, X: Matrix, starts: Expansion, settings: Settings) -> jax.custom_jvp:
        """Return the value as a differentiable function, for an optimiser's own line search."""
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


def _report_faults(slopes: Coordinates, is_solved: Array) -> None:
    """Say why a slope is not finite. If the adjoint system was solved, the kernel is at fault."""
    if not is_solved:
        warnings.warn(
            "The linear system of a gradient could not be solved, so the descent may end early. "
            "Use float64, or bound C.",
            ConvergenceWarning,
            stacklevel=2,
        )
    elif faulty := [name for name, slope in slopes.items() if not np.isfinite(slope).all()]:
        raise ValueError(
            f"The kernel's slope in {', '.join(faulty)} is not finite, so it cannot be tuned. A "
            "square root has none at distance 0: subclass kernels.Stationary, which avoids that."
        )
