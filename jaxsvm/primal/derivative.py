"""The derivative of a primal solution, from its optimality conditions.

Near a solution, each row stays on its side of its kink, or at the kink with a β that is free:

    the penalty's slope = Φᵀβ,    the slack of a row at its kink = 0.

A weight at L1's kink is held there by a very narrow smoothing. Both equations are then smooth in w
and the free β, and their derivative takes a few more solves with the Hessian.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.implicit import nonzero_tangents, partial_jvp, zero_tangents
from jaxsvm.primal.features import Features
from jaxsvm.primal.hessian import Hessian
from jaxsvm.primal.newton import PrimalPoint, PrimalProblem, hessian_at
from jaxsvm.primal.terms import L2, Penalty, TubeLoss
from jaxsvm.runtime.arrays import Array, is_traced
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import in_float64
from jaxsvm.solvers.conjugate_gradients import LinearMap
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import StoppingRule

# These limits only end a solve that does not converge, whose derivative is then NaN.
MAX_STEPS, MAX_REFINEMENTS = 5000, 20
# A descent needs only a rough slope, from a smoothing this wide and a residual reduced this far.
ROUGH_WIDTH, ROUGH_REDUCTION = 0.05, 0.03

Solved = tuple[Penalty, PrimalPoint, Report]
Solve = Callable[[Features, TubeLoss, StoppingRule], Solved]


def differentiable(
    solve: Solve, features: Features, loss: TubeLoss, rule: StoppingRule
) -> tuple[Array, Report]:
    """Return the weights that `solve` finds, differentiable in the features and the loss."""
    weights = _with_derivative if is_traced((features, loss)) else _weights
    return weights(solve, features, loss, rule)


def _weights(
    solve: Solve, features: Features, loss: TubeLoss, rule: StoppingRule
) -> tuple[Array, Report]:
    _, point, report = solve(features, loss, rule)
    return point.answer, report


_with_derivative = jax.custom_jvp(_weights, nondiff_argnums=(0,))


@partial(_with_derivative.defjvp, symbolic_zeros=True)
def _jvp(solve: Solve, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Return the weights and the report, and their tangents."""
    features, loss, rule = primals
    # One row on the wrong side of its kink gives the slope of another smooth piece. Float32 cannot
    # tell the sides apart, which matters less where the loss has a slope there.
    settle = solve if loss.is_squared else partial(in_float64, solve)
    rule = rule._replace(settles=np.array(True))
    penalty, point, report = settle(*lax.stop_gradient((features, loss)), rule)

    def weights(terms: tuple[Features, TubeLoss]) -> Array:
        return _at_solution(*terms, penalty, point, report.has_derivative)

    w, change = partial_jvp(weights, (features, loss), nonzero_tangents(tangents[:2]))
    return (w, report), (change, zero_tangents(report))


@compiled()
def _at_solution(
    features: Features, loss: TubeLoss, penalty: Penalty, point: PrimalPoint, is_solution: Array
) -> Array:
    """Return `point.answer`, with the derivative that keeps the optimality conditions."""
    known_features, known_loss = lax.stop_gradient((features, loss))
    at_kink, size = loss.at_kink(point.multipliers), len(point.w)
    width = _narrowest_width(known_features, known_loss, at_kink)
    known = PrimalProblem(known_features, known_loss, penalty)
    hessian = hessian_at(known, point.multipliers, point.slope, width)

    def conditions(unknowns: Array) -> Array:
        w, beta = jnp.split(unknowns, [size])
        multipliers = point.multipliers
        moved = loss.change_in_slack(features.times(w) - point.scores, known_loss, multipliers)
        if loss.is_squared:
            multipliers += jnp.where(multipliers != 0, 2 * moved, 0)
        coef = jnp.where(at_kink, beta, loss.coefficients(multipliers))
        slope = point.slope + hessian.of_penalty * (w - point.w)
        # The β of a row off its kink is no unknown, so its place is held at 0.
        held = jnp.where(at_kink, moved, beta)
        return jnp.concatenate([slope - features.transposed_times(coef), held])

    def solve(times: LinearMap, right: Array) -> Array:
        return jnp.where(is_solution, _refined(hessian, at_kink, times, right), jnp.nan)

    beta = jnp.where(at_kink, known_loss.coefficients(point.multipliers), 0)
    # The root is known already, so JAX is asked only for its derivative.
    root = lax.custom_root(
        conditions,
        jnp.concatenate([point.w, beta]),
        solve=lambda _, root: root,
        tangent_solve=partial(lax.custom_linear_solve, solve=solve, symmetric=True),
    )
    return jnp.where(point.answer == point.w, root[:size], 0)


def _narrowest_width(features: Features, loss: TubeLoss, at_kink: Array) -> Array:
    """Return the narrowest smoothing of the kinks that conjugate gradients can bear."""
    width = jnp.asarray(jnp.finfo(features.dtype).eps ** 0.4, features.dtype)
    if loss.is_squared:
        return width
    # It is relative to a typical price × ‖x‖², by a geometric mean, as features may differ widely.
    squares = features.gram_diagonal(jnp.where(at_kink, loss.prices, 0))[:-1]
    n_rows = jnp.maximum(at_kink.sum(), 1).astype(width.dtype)
    n_used = jnp.maximum((squares > 0).sum(), 1).astype(width.dtype)
    typical = jnp.exp(jnp.log(jnp.where(squares > 0, squares, 1)).sum() / n_used)
    return width * (typical * n_used / (n_rows * loss.unit))


def _refined(hessian: Hessian, at_kink: Array, times: LinearMap, right: Array) -> Array:
    """Return the change of (w, β) whose `times` is `right`, or NaN if none is found.

    The smoothed Hessian lets rows leave their kinks a little. Iterative refinement takes that back.
    """
    features, eps = hessian.features, float(jnp.finfo(right.dtype).eps)
    stiffness, size = jnp.where(at_kink, hessian.of_loss.diagonal, 0), features.width
    inverse = hessian.preconditioner()

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        found, _, longest, count = carry
        of_slope, of_slack = jnp.split(right - times(found), [size])
        of_slope -= features.transposed_times(stiffness * of_slack)
        step, _ = hessian.solve(of_slope, inverse, eps**0.5, MAX_STEPS)
        beta = jnp.where(at_kink, -stiffness * (of_slack + features.times(step)), of_slack)
        found, length = found + jnp.concatenate([step, beta]), jnp.linalg.norm(step)
        return found, length, jnp.maximum(longest, length), count + 1

    def is_unfinished(carry: tuple[Array, ...]) -> Array:
        _, last, longest, count = carry
        return (count == 0) | ((last > eps**0.5 * longest) & (count < MAX_REFINEMENTS))

    zero = jnp.zeros((), right.dtype)
    start: tuple[Array, ...] = (jnp.zeros_like(right), zero, zero, jnp.int32(0))
    found = lax.while_loop(is_unfinished, refine, start)[0]
    # Only the first condition is checked, since copies of a row may not all keep their kink.
    of_beta = features.transposed_times(jnp.where(at_kink, jnp.abs(found[size:]), 0))
    error, scale = (right - times(found))[:size], jnp.abs(right[:size]) + jnp.abs(of_beta)
    return jnp.where(jnp.linalg.norm(error) <= eps**0.2 * jnp.linalg.norm(scale), found, jnp.nan)


def rough_slopes(
    features: Features, loss: TubeLoss, coef: Array, cotangent: Array
) -> tuple[Array, Array]:
    """Return the slopes of Σ cotangent · scores in each row's log price, and in its ε.

    `coef` is the β of a solution under the L2 penalty. This is the same derivative in reverse and
    in NumPy, and it is only as exact as a descent needs.
    """
    problem, of_w = PrimalProblem(features, loss, L2()), features.transposed_times(cotangent)
    width = np.array(ROUGH_WIDTH, of_w.dtype)
    hessian = hessian_at(problem, loss.multipliers_of(coef), np.zeros_like(of_w), width)
    smaller = hessian.on_fewer_rows()
    step, _ = smaller.solve(of_w, smaller.preconditioner(), ROUGH_REDUCTION, MAX_STEPS)
    adjoint = features.times(step)
    return adjoint * coef, -adjoint * hessian.of_loss.diagonal * np.sign(coef)
