"""The derivative of a primal solution: one more solve with the Hessian.

Near a solution, each row and each weight stays on its side of its kink. One that is at a kink is
held there by a very narrow smoothing, so the optimality condition is a smooth equation in w.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.primal.features import Features
from jaxsvm.primal.newton import Point, Problem, hessian_at
from jaxsvm.primal.terms import L2, TubeLoss
from jaxsvm.runtime.control import compiled, xp

MAX_STEPS = 5000
ROUGH_WIDTH, ROUGH_REDUCTION = 0.05, 0.03


@compiled()
def differentiable(problem: Problem, point: Point, converged: Array) -> Array:
    """`point.answer`, with its derivative in all that the problem holds."""
    known, eps = lax.stop_gradient(problem), float(jnp.finfo(point.w.dtype).eps)
    hessian = hessian_at(known, point.multipliers, point.slope, width=eps**0.4)
    features, loss, _ = problem
    assert isinstance(loss, TubeLoss)

    def gradient(w: Array) -> Array:
        multipliers = loss.on_same_side(features.times(w), lax.stop_gradient(loss), point, eps**0.4)
        slope = point.slope + hessian.of_penalty * (w - point.w)
        return slope - features.transposed_times(loss.coefficients(multipliers))

    def solve(times: Any, right: Array) -> Array:
        def by_conjugate_gradients(times: Any, right: Array) -> Array:
            step, _ = hessian.solve(right, hessian.preconditioner(), eps**0.75, MAX_STEPS)
            is_solved = jnp.linalg.norm(times(step) - right) <= eps**0.2 * jnp.linalg.norm(right)
            return jnp.where(converged & is_solved, step, jnp.nan)

        return lax.custom_linear_solve(times, right, by_conjugate_gradients, symmetric=True)

    w = lax.custom_root(gradient, point.w, lambda _, w: w, solve)
    return jnp.where(point.answer == point.w, w, 0)


def rough_slopes(features: Features, loss: TubeLoss, coef: Any, cotangent: Any) -> tuple[Any, Any]:
    """Of Σ cotangent · scores, in the logarithm of each price and in ε, at an L2 solution's β.

    It is the same derivative in reverse and in NumPy, and only as exact as a descent needs.
    """
    multipliers = coef / xp.where(loss.prices > 0, loss.prices, 1)
    w = xp.zeros_like(pull := features.transposed_times(cotangent))
    hessian = hessian_at(Problem(features, loss, L2()), multipliers, w, ROUGH_WIDTH)
    lighter = hessian.lighter()
    step, _ = lighter.solve(pull, lighter.preconditioner(), ROUGH_REDUCTION, MAX_STEPS)
    adjoint = features.times(step)
    return adjoint * coef, -(adjoint * hessian.of_loss.diagonal * xp.sign(coef)).sum()
