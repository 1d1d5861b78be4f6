"""Mehrotra's predictor-corrector interior-point method.

It minimises ½ βᵀQβ − pᵀβ subject to lower ≤ β ≤ upper and Eβ = totals, where E marks the members of
each group. Each finite bound has a slack s and a multiplier z. Both are kept positive while the
products s·z, called the gaps, are driven to zero.

    while some variable is undecided, or the conditions are not met:
        factorise Q + D, where the diagonal D = Σ z/s sums over each variable's bounds
        predict: solve (Q + D) Δβ + EᵀΔb = r, for Newton's step towards gaps of zero
        correct: solve again, for gaps that are smaller by as much as that step could make them
        take the corrected step, and stop short of the boundary
    put each variable whose multiplier outweighs its slack exactly on that bound

A step costs one factorisation, and the number of steps hardly depends on how Q is conditioned.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from scipy.linalg import get_lapack_funcs

from jaxsvm.problem.constraints import Constraints
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.control import while_loop
from jaxsvm.solvers.active_set import snap
from jaxsvm.solvers.bordered import rounding_ridge, solve_small

# A solve may take this many steps, and one more for every so many variables. The limit is generous,
# since a solve that is cut short wastes most of its work.
MAX_STEPS, VARIABLES_PER_STEP = 100, 1000
# A variable with one bound starts this far from it, in steps of the size that the residual needs.
OPEN_DEPTH = 1e3
# A step may go this share of the way to the boundary.
STEP_FRACTION = 0.995


def cholesky_solver(matrix: Array) -> Callable[[Array], Array]:
    """Return r ↦ matrix⁻¹ r, which gives NaN if the matrix is not positive definite."""
    if isinstance(matrix, jax.Array):
        return partial(cho_solve, (lax.linalg.cholesky(matrix, symmetrize_input=False), True))
    factorise, solve = get_lapack_funcs(("potrf", "potrs"), (matrix,))
    factor, failed = factorise(matrix, lower=True)
    return lambda r: r * np.nan if failed else solve(factor, r, lower=True)[0]


class Dense(NamedTuple):
    """Q as a dense matrix, with zeros for the variables that cannot move."""

    Q: Array

    def diagonal(self) -> Array:
        return self.Q.diagonal()

    def times(self, vector: Array) -> Array:
        return self.Q @ vector

    def inverse(self, shift: Array, movable: Array) -> Callable[[Array], Array]:
        """Return r ↦ (Q + diag(shift))⁻¹ r on the movable variables, for a matrix r."""
        xp = namespace(shift)
        # The matrix is symmetric, and its transpose is already in LAPACK's layout.
        solve = cholesky_solver((self.Q + xp.diag(xp.where(movable, shift, 1))).T)
        return lambda r: solve(xp.where(movable[:, None], r, 0))


class LowRank(NamedTuple):
    """Q as ΦΦᵀ + diag(ridge), for a Φ with few columns. It has the methods of `Dense`."""

    transposed: Array  # Φᵀ, so that every sum over the variables runs along memory
    ridge: Array

    def diagonal(self) -> Array:
        return (self.transposed**2).sum(axis=0) + self.ridge

    def times(self, vector: Array) -> Array:
        return (self.transposed @ vector) @ self.transposed + self.ridge * vector

    def inverse(self, shift: Array, movable: Array) -> Callable[[Array], Array]:
        """Invert by Woodbury's identity: (W⁻¹ + ΦΦᵀ)⁻¹ = W − WΦ (I + ΦᵀWΦ)⁻¹ ΦᵀW."""
        xp, features = namespace(shift), self.transposed
        weights = xp.where(movable, 1 / (shift + self.ridge), 0)
        scaled = features * xp.sqrt(weights)[None]
        solve = cholesky_solver(xp.eye(len(features), dtype=features.dtype) + scaled @ scaled.T)

        def of_column(r: Array) -> Array:
            return weights * (r - solve(features @ (weights * r)) @ features)

        return lambda r: xp.stack([of_column(column) for column in r.T], axis=1)


class Iterate(NamedTuple):
    """A point of the method, or a direction in which to move one."""

    beta: Array
    bias: Array
    slacks: Array  # 2 × variables: above the lower bound, and below the upper
    multipliers: Array


def step_limit(size: int) -> Array:
    """Return the most steps to take on this many variables."""
    return np.array(MAX_STEPS + size // VARIABLES_PER_STEP, np.int32)


@jax.named_scope("interior_point")
def minimise(
    Q: Dense | LowRank,
    constraints: Constraints,
    origin: Array,
    residual: Array,
    target: Array,
    max_steps: Array,
) -> tuple[Array, Array]:
    """Return the minimiser, and the number of steps taken.

    The linear term is given by the `residual` at the point `origin`, which is not used as a start.
    """
    xp = namespace(origin)
    movable, dtype = constraints.movable, origin.dtype
    bounds = xp.stack([constraints.lower, constraints.upper])
    bounded = xp.isfinite(bounds) & movable[None]
    sign = xp.array([[1], [-1]], dtype)  # how a slack changes with β
    E = (constraints.groups & movable[None]).astype(dtype)
    ridge = rounding_ridge(xp.where(movable, Q.diagonal(), 0))
    diagonal = xp.abs(Q.diagonal()) + ridge

    def excess_at(beta: Array, bias: Array) -> Array:
        """Return the residual less the bias, which the bounds' multipliers must balance."""
        return xp.where(movable, residual - Q.times(beta - origin) - bias @ E, 0)

    def mean_gap(point: Iterate) -> Array:
        return (point.slacks * point.multipliers).sum() / bounded.sum().astype(dtype)

    def start() -> Iterate:
        """Return a point well inside the box, whose gaps are on the scale of the residual."""
        bias = (E @ residual) / xp.maximum(E.sum(axis=1), 1)
        force = xp.maximum(xp.abs(excess_at(xp.zeros_like(origin), bias)).max(), target)
        # Variables fall fast and rise slowly, so start mid-box if precision allows.
        reach = xp.where(bounded.all(axis=0), float(xp.finfo(dtype).eps) ** (-2 / 3), OPEN_DEPTH)
        depth = xp.minimum(0.5 * (bounds[1] - bounds[0]), force / diagonal.max() * reach)
        from_lower = xp.abs(bounds[0]) <= xp.abs(bounds[1])
        beta = xp.where(from_lower, bounds[0] + depth, bounds[1] - depth)
        slacks = xp.where(bounded, sign * (beta[None] - bounds), 1)
        force = xp.maximum(force, xp.abs(excess_at(beta, bias)).mean())
        return Iterate(beta, bias, slacks, xp.where(bounded, force * depth[None] / slacks, 0))

    def longest_step(point: Iterate, direction: Iterate) -> Array:
        """Return the length, of at most 1, that keeps every slack and multiplier positive."""
        shrinkage = xp.maximum(
            -direction.slacks / point.slacks, -direction.multipliers / point.multipliers
        )
        return 1 / xp.maximum(xp.where(bounded, shrinkage, 0).max() / STEP_FRACTION, 1)

    def advance(point: Iterate, direction: Iterate) -> Iterate:
        length = longest_step(point, direction)
        return jax.tree.map(lambda value, change: value + length * change, point, direction)

    def step(carry: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
        """Take one step. The carry is the point, whether to go on, and the steps so far."""
        point, _, count = carry
        slacks, multipliers = point.slacks, point.multipliers
        inverse = Q.inverse((multipliers / slacks).sum(axis=0) + ridge, movable)
        excess = excess_at(point.beta, point.bias)
        lacking = constraints.totals - constraints.group_sums(point.beta)
        solved = inverse(xp.concatenate([excess[:, None], E.T], axis=1))
        # Groups share no variable, but they are coupled through Q.
        response = solved[:, 1:]
        coupling = E @ response + xp.diag((E.sum(axis=1) == 0).astype(dtype))

        def direction(unconstrained: Array, gaps: Array) -> Iterate:
            """Return Newton's direction towards these gaps, from its Δβ without the sums fixed."""
            bias = solve_small(coupling, E @ unconstrained - lacking)
            beta = unconstrained - response @ bias
            change = xp.where(bounded, sign * beta[None], 0)
            return Iterate(beta, bias, change, (gaps - multipliers * change) / slacks - multipliers)

        predictor = direction(solved[:, 0], xp.zeros_like(slacks))
        # Mehrotra's rule is to centre little where the predictor alone does well.
        centring = (mean_gap(advance(point, predictor)) / mean_gap(point)) ** 3
        gaps = centring * mean_gap(point) - predictor.slacks * predictor.multipliers
        gaps = xp.where(bounded, gaps, 0)
        correction = inverse((sign * gaps / slacks).sum(axis=0)[:, None])[:, 0]
        corrector = direction(solved[:, 0] + correction, gaps)
        new = advance(point, corrector)

        # Snapping to the bounds will change the residual by about `undecided`.
        undecided = xp.minimum(new.slacks * diagonal[None], new.multipliers).max()
        unbalanced = xp.abs(excess + (sign * multipliers).sum(axis=0)).max()
        unbalanced *= 1 - longest_step(point, corrector)
        error = xp.maximum(undecided, unbalanced)
        noise = xp.finfo(dtype).eps * xp.linalg.norm(xp.where(movable, diagonal * new.beta, 0))
        # A failed factorisation gives NaN, and the last point is then the best there is.
        is_sound = xp.isfinite(new.beta).all() & xp.isfinite(error)
        new = jax.tree.map(lambda new, old: xp.where(is_sound, new, old), new, point)
        return new, is_sound & (error > xp.maximum(0.1 * target, noise)), count + 1

    point, _, steps = while_loop(
        lambda carry: carry[1] & (carry[2] < max_steps),
        step,
        (start(), xp.array(True), xp.int32(0)),
    )
    # A variable goes to its nearer bound if that bound's multiplier outweighs its slack.
    held = bounded & (point.slacks * diagonal[None] < point.multipliers)
    held &= ~bounded[::-1] | (point.slacks <= point.slacks[::-1])
    return snap(constraints, point.beta, held[0], held[1]), steps
