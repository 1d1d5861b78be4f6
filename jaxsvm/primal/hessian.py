"""Newton's linear system for the primal problem, solved by preconditioned conjugate gradients."""

from typing import NamedTuple

from jaxsvm.primal.features import Features
from jaxsvm.primal.pair_loss import PairCurvature
from jaxsvm.primal.terms import Curvature
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.solvers.conjugate_gradients import conjugate_gradients

# A Newton step need not be exact, so past this many products the next step is the better use.
MAX_STEPS = 200
# The share of the loss's diagonal in a diagonal preconditioner. All of it is slower on w8a.
DIAGONAL_SHARE = 0.1


class Hessian(NamedTuple):
    """The matrix diag(of_penalty) + Φᵀ H Φ, where H is `of_loss`, the curvature in the scores."""

    features: Features
    of_loss: Curvature | PairCurvature
    of_penalty: Array

    def times(self, step: Array) -> Array:
        """Multiply a step in the weights, or raise `OutOfTimeError` if time is up."""
        if self.features.deadline is not None:
            self.features.deadline.check()
        per_row = self.of_loss.times(self.features.times(step))
        return self.of_penalty * step + self.features.transposed_times(per_row)

    def on_fewer_rows(self) -> "Hessian":
        """Return the same matrix without its idle rows, or on landmarks an estimate of it."""
        if not isinstance(self.of_loss, Curvature):
            return self
        features, diagonal = self.features.for_hessian(self.of_loss.diagonal)
        return Hessian(features, type(self.of_loss)(diagonal), self.of_penalty)

    def solve(
        self, right: Array, preconditioner: Array, reduction: float, max_steps: int = MAX_STEPS
    ) -> tuple[Array, Array]:
        """Return the step with `times(step)` = `right`, and the products that it took.

        The solve ends once the residual has fallen by the factor `reduction`.
        """

        def precondition(residual: Array) -> Array:
            if not self.features.suits_gram:
                return preconditioner * residual
            by_class = namespace(right).atleast_2d(residual.T)[..., None]
            return (preconditioner @ by_class)[..., 0].T.reshape(residual.shape)

        return conjugate_gradients(self.times, precondition, right, reduction, max_steps)

    def preconditioner(self) -> Array:
        """Return an approximate inverse: a matrix for each class, or for a wide Φ a diagonal."""
        xp, features, weights = namespace(self.of_penalty), self.features, self.of_loss.diagonal
        if not features.suits_gram:
            return 1 / (self.of_penalty + DIAGONAL_SHARE * features.gram_diagonal(weights))
        by_class = zip(xp.atleast_2d(weights.T), xp.atleast_2d(self.of_penalty.T), strict=True)
        return xp.stack([_inverse(features.gram(own) + xp.diag(ridge)) for own, ridge in by_class])


def blank_preconditioner(features: Features, w: Array) -> Array:
    """Return zeros in the preconditioner's shape, which a compiled loop needs at its start."""
    shape = (w.size // len(w), len(w), len(w)) if features.suits_gram else w.shape
    return namespace(w).zeros(shape, w.dtype)


def _inverse(matrix: Array) -> Array:
    """Invert the matrix at a unit diagonal, with a ridge that keeps it definite under rounding."""
    xp = namespace(matrix)
    scales = xp.diagonal(matrix) ** -0.5
    scales = scales[:, None] * scales[None]
    ridge = float(xp.finfo(matrix.dtype).eps) ** 0.75 * xp.eye(len(matrix), dtype=matrix.dtype)
    return xp.linalg.inv(matrix * scales + ridge) * scales
