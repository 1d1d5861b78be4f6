"""The derivative of a primal solution, from its optimality conditions.

Near a solution, each row stays on its side of its kink, or at the kink with a β that is free:

    the penalty's slope = Φᵀβ,    the slack of a row at its kink = 0.

A weight at L1's kink is held there by a very narrow smoothing. Both equations are then smooth in w
and the free β, and their derivative takes a few more solves with the Hessian.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxsvm.implicit import partial_jvp
from jaxsvm.primal.features import Features
from jaxsvm.primal.hessian import Hessian
from jaxsvm.primal.newton import PrimalPoint, PrimalProblem, hessian_at
from jaxsvm.primal.terms import L2, Penalty, TubeLoss
from jaxsvm.runtime.arrays import Array, is_traced
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import in_float64
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import StoppingRule

MAX_STEPS, MAX_REFINEMENTS = 5000, 20
ROUGH_WIDTH, ROUGH_REDUCTION = 0.05, 0.03

Linear = Callable[[Array], Array]
Solved = tuple[Penalty, PrimalPoint, Report]
Solve = Callable[[Features, TubeLoss, StoppingRule], Solved]


def differentiable(
    solve: Solve, features: Features, loss: TubeLoss, rule: StoppingRule
) -> tuple[Array, Report]:
    """The weights that `solve` finds, with their derivative in all that the two terms hold."""
    if is_traced((features, loss)):
        return _with_derivative(solve, features, loss, rule)
    return _weights(solve, features, loss, rule)


def _weights(
    solve: Solve, features: Features, loss: TubeLoss, rule: StoppingRule
) -> tuple[Array, Report]:
    _, point, report = solve(features, loss, rule)
    return point.answer, report


_with_derivative = jax.custom_jvp(_weights, nondiff_argnums=(0,))


@functools.partial(_with_derivative.defjvp, symbolic_zeros=True)
def _jvp(solve: Solve, primals: Any, tangents: Any) -> tuple[Any, Any]:
    features, loss, rule = primals
    terms = (features, loss)
    # One row on the wrong side of its kink gives the slope of another smooth piece. Float32 cannot
    # tell the sides apart, which matters less where the loss has a slope there.
    settle = solve if loss.is_squared else functools.partial(in_float64, solve)
    penalty, point, report = settle(
        *lax.stop_gradient(terms), rule._replace(settles=np.array(True))
    )

    def weights(terms: tuple[Features, TubeLoss]) -> Array:
        return _at_solution(PrimalProblem(*terms, penalty), point, report.has_derivative)

    changes = [None if isinstance(t, SymbolicZero) else t for t in jax.tree.leaves(tangents[:2])]
    w, change = partial_jvp(weights, terms, changes)
    zeros = jax.tree.map(lambda leaf: zero_from_primal(leaf, symbolic_zeros=True), report)
    return (w, report), (change, zeros)


@compiled()
def _at_solution(problem: PrimalProblem, point: PrimalPoint, is_solution: Array) -> Array:
    """`point.answer`, with the derivative that keeps the optimality conditions."""
    features, loss, _ = problem
    assert isinstance(loss, TubeLoss)
    known = lax.stop_gradient(problem)
    hessian, at_kink = _stiff_hessian(known, point), loss.at_kink(point.multipliers)
    known_loss, size = lax.stop_gradient(loss), len(point.w)

    def conditions(unknowns: Array) -> Array:
        w, beta = jnp.split(unknowns, [size])
        moved = loss.change_in_slack(
            features.times(w) - point.scores, known_loss, point.multipliers
        )
        multipliers = point.multipliers
        if loss.is_squared:
            multipliers += jnp.where(multipliers != 0, 2 * moved, 0)
        coef = jnp.where(at_kink, beta, loss.coefficients(multipliers))
        slope = point.slope + hessian.of_penalty * (w - point.w)
        held = jnp.where(at_kink, moved, beta)
        return jnp.concatenate([slope - features.transposed_times(coef), held])

    def solve(times: Linear, right: Array) -> Array:
        def refined(times: Linear, right: Array) -> Array:
            return jnp.where(is_solution, _refined(hessian, at_kink, times, right), jnp.nan)

        return lax.custom_linear_solve(times, right, refined, symmetric=True)

    beta = jnp.where(at_kink, known_loss.coefficients(point.multipliers), 0)
    root = lax.custom_root(conditions, jnp.concatenate([point.w, beta]), lambda _, at: at, solve)
    return jnp.where(point.answer == point.w, root[:size], 0)


def _stiff_hessian(problem: PrimalProblem, point: PrimalPoint) -> Hessian:
    """With each kink smoothed as narrowly as conjugate gradients can bear."""
    features, loss, _ = problem
    assert isinstance(loss, TubeLoss)
    width = jnp.asarray(jnp.finfo(point.w.dtype).eps ** 0.4, point.w.dtype)
    if not loss.is_squared:
        # Relative to a typical price × ‖x‖², by a geometric mean, since features may differ widely.
        at_kink = loss.at_kink(point.multipliers)
        squares = features.gram_diagonal(jnp.where(at_kink, loss.prices, 0))[:-1]
        n_rows, n_used = (
            jnp.maximum(mask.sum(), 1).astype(width.dtype) for mask in (at_kink, squares > 0)
        )
        typical = jnp.exp(jnp.log(jnp.where(squares > 0, squares, 1)).sum() / n_used)
        width *= typical * n_used / (n_rows * loss.unit)
    return hessian_at(problem, point.multipliers, point.slope, width)


def _refined(hessian: Hessian, at_kink: Array, times: Linear, right: Array) -> Array:
    """The change of (w, β) whose `times` is `right`, or NaN.

    The smoothed system lets rows leave their kinks a little. Refinement takes that back.
    """
    features, eps, size = (
        hessian.features,
        float(jnp.finfo(right.dtype).eps),
        hessian.features.width,
    )
    stiffness, inverse = jnp.where(at_kink, hessian.of_loss.diagonal, 0), hessian.preconditioner()

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        found, _, _, count = carry
        force, slip = jnp.split(right - times(found), [size])
        force -= features.transposed_times(stiffness * slip)
        step, _ = hessian.solve(force, inverse, eps**0.5, MAX_STEPS)
        beta = jnp.where(at_kink, -stiffness * (slip + features.times(step)), slip)
        length = jnp.linalg.norm(step)
        return (
            found + jnp.concatenate([step, beta]),
            length,
            jnp.maximum(carry[2], length),
            count + 1,
        )

    def going(carry: tuple[Array, ...]) -> Array:
        _, last, longest, count = carry
        return (count == 0) | ((last > eps**0.5 * longest) & (count < MAX_REFINEMENTS))

    zero = jnp.zeros((), right.dtype)
    start: tuple[Array, ...] = (jnp.zeros_like(right), zero, zero, jnp.int32(0))
    found = lax.while_loop(going, refine, start)[0]
    # Only the first condition is checked, since copies of a row may not all keep their kink.
    pull = features.transposed_times(jnp.where(at_kink, jnp.abs(found[size:]), 0))
    error, scale = (right - times(found))[:size], jnp.abs(right[:size]) + jnp.abs(pull)
    return jnp.where(jnp.linalg.norm(error) <= eps**0.2 * jnp.linalg.norm(scale), found, jnp.nan)


def rough_slopes(
    features: Features, loss: TubeLoss, coef: Array, cotangent: Array
) -> tuple[Array, Array]:
    """Of Σ cotangent · scores, in each row's log price and its ε, at an L2 solution's β.

    It is the same derivative in reverse and in NumPy, and only as exact as a descent needs.
    """
    multipliers = coef / np.where(loss.prices > 0, loss.prices, 1)
    w = np.zeros_like(pull := features.transposed_times(cotangent))
    hessian = hessian_at(
        PrimalProblem(features, loss, L2()), multipliers, w, np.array(ROUGH_WIDTH, w.dtype)
    )
    lighter = hessian.lighter()
    step, _ = lighter.solve(pull, lighter.preconditioner(), ROUGH_REDUCTION, MAX_STEPS)
    adjoint = features.times(step)
    return adjoint * coef, -adjoint * hessian.of_loss.diagonal * np.sign(coef)
