"""Newton's system, by preconditioned conjugate gradients."""

from typing import NamedTuple

from jaxsvm.primal.features import Features
from jaxsvm.primal.pair_loss import PairCurvature
from jaxsvm.primal.terms import Curvature
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.solvers.conjugate_gradients import conjugate_gradients

MAX_STEPS = 200
# The share of the loss's diagonal in a diagonal preconditioner. All of it was slower on w8a.
DIAGONAL_SHARE = 0.1


class Hessian(NamedTuple):
    """diag(of_penalty) + Φᵀ H Φ, for the loss's curvature H."""

    features: Features
    of_loss: Curvature | PairCurvature
    of_penalty: Array

    def times(self, step: Array) -> Array:
        if self.features.deadline is not None:
            self.features.deadline.check()
        bent = self.of_loss.times(self.features.times(step))
        return self.of_penalty * step + self.features.transposed_times(bent)

    def lighter(self) -> "Hessian":
        """The same, or on landmarks nearly so, from fewer rows."""
        if not isinstance(self.of_loss, Curvature):
            return self
        features, diagonal = self.features.for_hessian(self.of_loss.diagonal)
        return Hessian(features, type(self.of_loss)(diagonal), self.of_penalty)

    def solve(
        self, right: Array, preconditioner: Array, reduction: float, max_steps: int = MAX_STEPS
    ) -> tuple[Array, Array]:
        """The step with `times(step)` = `right`, and the products that it took.

        It ends once the residual has fallen by `reduction`.
        """

        def precondition(residual: Array) -> Array:
            if not self.features.suits_gram:
                return preconditioner * residual
            by_class = namespace(right).atleast_2d(residual.T)[..., None]
            return (preconditioner @ by_class)[..., 0].T.reshape(residual.shape)

        return conjugate_gradients(self.times, precondition, right, reduction, max_steps)

    def preconditioner(self) -> Array:
        """About the inverse: a matrix for each class, or else a diagonal."""
        xp, features, weights = namespace(self.of_penalty), self.features, self.of_loss.diagonal
        if not features.suits_gram:
            return 1 / (self.of_penalty + DIAGONAL_SHARE * features.gram_diagonal(weights))
        of_loss, of_penalty = (xp.atleast_2d(part.T) for part in (weights, self.of_penalty))
        blocks = [features.gram(D) + xp.diag(d) for D, d in zip(of_loss, of_penalty, strict=True)]
        return xp.stack([_inverse(block) for block in blocks])


def blank_preconditioner(features: Features, w: Array) -> Array:
    """Only of the right shape."""
    shape = (w.size // len(w), len(w), len(w)) if features.suits_gram else w.shape
    return namespace(w).zeros(shape, w.dtype)


def _inverse(matrix: Array) -> Array:
    """Scaled to a unit diagonal, with a ridge that keeps it positive definite under rounding."""
    xp = namespace(matrix)
    scales = xp.diagonal(matrix) ** -0.5
    scales, identity = scales[:, None] * scales[None], xp.eye(len(matrix), dtype=matrix.dtype)
    ridge = float(xp.finfo(matrix.dtype).eps) ** 0.75
    return xp.linalg.inv(matrix * scales + ridge * identity) * scales
