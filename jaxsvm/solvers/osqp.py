"""jaxopt's BoxOSQP, on the dual or on the primal of a linear SVM.

It solves  min ½xᵀPx + cᵀx  subject to  l ≤ Ax ≤ u  by ADMM, to a few digits. That is enough to tell
which variables are on their bounds, and the active-set method then makes the answer exact.
"""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag

from jaxsvm.problem.qp import QP, Block
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers import active_set
from jaxsvm.solvers.certificate import Proposal, State

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
    import jaxopt

# The first round's accuracy and steps. Each further round asks for ten times the accuracy.
FIRST_TOLERANCE = 1e-4
STEPS_PER_ROUND = 2000
# ADMM's step size adapts after 0, 1, 2, 4, 8, … times this many steps. At a steady period it can
# swing for ever, and each change costs a factorisation.
STEP_SIZE_PERIOD = 25
FINISHING_STEPS = 100
# OSQP proper gives equalities a larger step size; jaxopt has one, so their rows are scaled up.
EQUALITY_WEIGHT = 30.0


class Programme(NamedTuple):
    P: Array
    c: Array
    A: Array
    lower: Array
    upper: Array


def _admm(programme: Programme, x: Array, y: Array, state: State, max_steps: Array) -> Any:
    """Run from the point x with multipliers y. Returns x, z ≈ Ax, y and the steps taken."""
    tolerance = FIRST_TOLERANCE * 0.1 ** (state.rounds - 1).astype(x.dtype)
    tolerance = jnp.maximum(tolerance, 100 * jnp.finfo(x.dtype).eps)
    solver = jaxopt.BoxOSQP(
        eq_qp_solve="lu",
        tol=0.0,
        rho_start=jnp.asarray(0.1, x.dtype),
        stepsize_updates_frequency=STEP_SIZE_PERIOD,
        check_primal_dual_infeasability=False,
        implicit_diff=False,
    )
    data = ((programme.P, programme.c), programme.A, (programme.lower, programme.upper))
    params = solver.init_params(x, *data)._replace(dual_eq=y)
    progress = solver.init_state(params, *data)._replace(error=jnp.asarray(jnp.inf, x.dtype))
    max_steps = jnp.minimum(max_steps, STEPS_PER_ROUND * state.rounds)

    def step(carry: tuple[Any, Any, jax.Array]) -> tuple[Any, Any, jax.Array]:
        params, progress, count = carry
        periods, rest = jnp.divmod(count, STEP_SIZE_PERIOD)
        adapts = (rest == 0) & (periods & (periods - 1) == 0)
        # jaxopt adapts whenever its own count is a multiple of the period.
        progress = progress._replace(iter_num=(~adapts).astype(progress.iter_num.dtype))
        params, progress = solver.update(params, progress, *data)
        return params, progress, count + 1

    params, _, steps = lax.while_loop(
        lambda carry: (carry[1].error > tolerance) & (carry[2] < max_steps),
        step,
        (params, progress, jnp.int32(0)),
    )
    return *params.primal, params.dual_eq, steps


def _whole(qp: QP, state: State) -> Block:
    return qp.whole_block(state.beta, state.residual)


def _is_hard_margin(qp: QP) -> Array:
    return (jnp.isinf(qp.constraints.upper - qp.constraints.lower) & (qp.ridge == 0)).any()


def _finish(qp: QP, state: State, block: Block, beta: Array, steps: Array) -> Proposal:
    beta = qp.constraints.project(beta)
    beta = active_set.finish(block, beta, state.target * 0.9, FINISHING_STEPS * state.rounds)
    return Proposal.of(beta, steps)


@compiled()
def propose_dual(qp: QP, state: State, max_steps: Array) -> Proposal:
    """ADMM on the QP itself, in x = β / scale with the residual in units of `force`."""
    block, constraints = _whole(qp, state), qp.constraints
    Q = block.matrix()
    E = (constraints.groups & constraints.movable[None]).astype(qp.linear.dtype)
    p = jnp.where(constraints.movable, qp.linear, 0)
    force = jnp.maximum(jnp.abs(p).max(), state.violation)
    widest = (constraints.upper - constraints.lower).max()
    curvature = jnp.abs(jnp.diagonal(Q)).max()
    scale = jnp.minimum(widest, force / jnp.where(curvature > 0, curvature, 1))
    weight = EQUALITY_WEIGHT / qp.size**0.5

    # A hard margin's dual has no minimum on inseparable data, and ADMM then gives NaN. Fixing pᵀβ
    # makes it the nearest-point problem of the two convex hulls, whose answer is on the same ray.
    hard = _is_hard_margin(qp)
    reach = jnp.maximum(p @ state.beta / scale, 1) / force
    programme = Programme(
        P=Q * (scale / force),
        c=-p / force,
        A=jnp.concatenate([jnp.eye(qp.size, dtype=p.dtype), weight * E, weight * p[None] / force]),
        **{
            side: jnp.concatenate(
                [
                    getattr(constraints, side) / scale,
                    weight * constraints.totals / scale,
                    jnp.where(hard, weight * reach, limit)[None],
                ]
            )
            for side, limit in (("lower", -jnp.inf), ("upper", jnp.inf))
        },
    )
    excess = jnp.where(constraints.movable, state.residual - constraints.spread(state.bias), 0)
    held = jnp.where(constraints.own_violations(state.beta, excess) < 0, excess, 0)
    y = jnp.concatenate([held, state.bias / weight, jnp.zeros(1, p.dtype)]) / force
    _, z, _, steps = _admm(programme, state.beta / scale, y, state, max_steps)

    z = z[: qp.size]  # clipped to the box, so exactly on the bounds that hold
    at_lower, at_upper = z <= programme.lower[: qp.size], z >= programme.upper[: qp.size]
    beta = active_set.snap(constraints, z * scale, at_lower, at_upper)
    return _finish(qp, state, block, beta, steps)


@compiled()
def propose_primal(qp: QP, gram: Any, state: State, max_steps: Array) -> Proposal:
    """ADMM on a linear classifier's (w, b, ξ). The margin constraints' multipliers are α.

    min ½‖w‖² + Σ price(ξᵢ)    subject to    yᵢ(⟨w, xᵢ⟩ + b) + ξᵢ ≥ 1,    ξ ≥ 0
    """
    X, y, included = gram.rows.values, jnp.asarray(qp.linear), qp.constraints.movable
    n, d = X.shape
    limit = qp.constraints.upper - qp.constraints.lower
    hard = _is_hard_margin(qp)
    # Standardised columns, with the weights' penalty adjusted to keep the problem the same.
    centred = jnp.where(included[:, None], X - X.mean(axis=0, where=included[:, None])[None], 0)
    spread = jnp.sqrt((centred**2).mean(axis=0))
    spread = jnp.where(spread > 0, spread, 1)
    margins = y[:, None] * jnp.concatenate([centred / spread[None], jnp.ones_like(y)[:, None]], 1)

    identity, zeros = jnp.eye(n, dtype=y.dtype), jnp.zeros((n, d + 1), y.dtype)
    squared_price = jnp.where(qp.ridge > 0, 1 / qp.ridge, 0)
    programme = Programme(
        P=block_diag(jnp.diag(jnp.append(spread**-2, 0)), jnp.diag(squared_price)),
        c=jnp.concatenate([zeros[0], jnp.where(jnp.isfinite(limit), limit, 0)]),
        A=jnp.block([[margins, identity], [zeros, identity]]),
        lower=jnp.concatenate([jnp.where(included, jnp.ones_like(y), -jnp.inf), zeros[:, 0]]),
        upper=jnp.concatenate([y * 0 + jnp.inf, jnp.where(hard, zeros[:, 0], jnp.inf)]),
    )
    alpha = y * state.beta
    w = state.beta @ centred
    bias = state.bias[0] + X.mean(axis=0, where=included[:, None]) @ w
    coefficients = jnp.append(w * spread, bias)
    slack = jnp.where(hard, 0, jnp.maximum(1 - margins @ coefficients, 0))
    multipliers = -jnp.concatenate([alpha, jnp.where(jnp.isfinite(limit), limit - alpha, 0)])
    x = jnp.concatenate([coefficients, slack])
    # If no hyperplane is feasible the multipliers grow along a ray, which the certificate finds.
    _, z, multipliers, steps = _admm(programme, x, multipliers, state, max_steps)

    outside, inside = z[:n] > 1, (z[n:] > 0) & jnp.isfinite(limit)
    alpha = jnp.where(outside, 0, jnp.where(inside, limit, -multipliers[:n]))
    return _finish(qp, state, _whole(qp, state), y * alpha, steps)
