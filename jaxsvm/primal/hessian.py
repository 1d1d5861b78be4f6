"""Newton's system, by preconditioned conjugate gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxsvm.primal.features import Features
from jaxsvm.primal.terms import Curvature
from jaxsvm.runtime.control import repeat, xp

MAX_STEPS = 200
# The share of the loss's diagonal in a diagonal preconditioner. All of it was slower on w8a.
DIAGONAL_SHARE = 0.01


class Hessian(NamedTuple):
    """diag(of_penalty) + Φᵀ H Φ, for the loss's curvature H."""

    features: Features
    of_loss: Any
    of_penalty: Array

    def times(self, step: Array) -> Array:
        bent = self.of_loss.times(self.features.times(step))
        return self.of_penalty * step + self.features.transposed_times(bent)

    def solve(self, right: Array, reduction: Any, max_steps: int = MAX_STEPS) -> Array:
        """The step with `times(step)` = `right`, until the residual has fallen by `reduction`."""
        hessian = self
        if isinstance(self.of_loss, Curvature):
            features, diagonal = self.features.for_hessian(self.of_loss.diagonal)
            hessian = Hessian(features, Curvature(diagonal), self.of_penalty)
        precondition = hessian._preconditioner()

        def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            step, residual, direction, size, count = carry
            bent = hessian.times(direction)
            length = size / (direction * bent).sum()
            residual = residual - length * bent
            new_size = (residual * (preconditioned := precondition(residual))).sum()
            turned = preconditioned + (new_size / size) * direction
            return step + length * direction, residual, turned, new_size, count + 1

        first_size = (right * (direction := precondition(right))).sum()
        start: Any = (xp.zeros_like(right), right, direction, first_size, xp.int32(0))
        enough = reduction**2 * first_size
        return repeat(lambda at: (at[3] > enough) & (at[4] < max_steps), improve, start)[0]

    def _preconditioner(self) -> Callable[[Array], Array]:
        features, weights = self.features, self.of_loss.diagonal
        if not features.suits_gram:
            of_loss = features.squared().transposed_times(weights)
            diagonal = self.of_penalty + DIAGONAL_SHARE * of_loss
            return lambda residual: residual / diagonal
        # Each class has a block of its own.
        of_loss, of_penalty = (xp.atleast_2d(part.T) for part in (weights, self.of_penalty))
        blocks = [features.gram(D) + xp.diag(d) for D, d in zip(of_loss, of_penalty, strict=True)]
        inverses = xp.stack([_inverse(block) for block in blocks])
        return lambda r: (inverses @ xp.atleast_2d(r.T)[..., None])[..., 0].T.reshape(r.shape)


def _inverse(matrix: Array) -> Array:
    """Scaled to a unit diagonal, with a ridge that keeps it positive definite under rounding."""
    scales = xp.diagonal(matrix) ** -0.5
    scales, identity = scales[:, None] * scales[None], xp.eye(len(matrix), dtype=matrix.dtype)
    ridge = float(xp.finfo(matrix.dtype).eps) ** 0.75
    return xp.linalg.inv(matrix * scales + ridge * identity) * scales
