"""jaxopt's OSQP, on the dual QP or on the primal problem of a linear SVM.

OSQP solves any problem of the form

    minimise ½ xᵀPx + cᵀx    subject to    l ≤ Ax ≤ u

by the alternating direction method of multipliers (ADMM), which soon gives a few digits and then
slows. A few digits are enough to tell which variables are on their bounds. So a round is:

    write the problem in OSQP's form, scaled so that its numbers are near 1
    run ADMM from the last point
    put the variables that ADMM finds at their bounds exactly there
    make the answer exact by the active-set method
"""

import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag

from jaxsvm.problem.qp import QP, Block
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers import active_set
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.tolerances import AIM

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
    import jaxopt

# The accuracy that the first round asks of ADMM. Each further round asks for one more digit.
FIRST_TOLERANCE = 1e-4
# Round k may take k times this many steps of ADMM, and of the active-set method.
ADMM_STEPS, FINISHING_STEPS = 2000, 100
# ADMM's step size adapts after 0, 1, 2, 4, 8, … times this many steps. At a steady period it can
# swing for ever, and each change costs a factorisation.
STEP_SIZE_PERIOD = 25
# OSQP proper gives equalities a larger step size. jaxopt has only one, so their rows are scaled up.
EQUALITY_WEIGHT = 30.0


class Programme(NamedTuple):
    """A problem in OSQP's form."""

    P: Array
    c: Array
    A: Array
    lower: Array
    upper: Array


@compiled()
def propose_dual(qp: QP, state: State, max_steps: Array) -> Proposal:
    """Run one round on the QP itself, in the variable x = β / scale.

    The rows of A are the box, each group's sum, and pᵀβ, which is free unless the margin is hard.
    """
    block, constraints = qp.whole_block(state.beta, state.residual), qp.constraints
    Q, p = block.matrix(), jnp.where(constraints.movable, qp.linear, 0)
    E = (constraints.groups & constraints.movable[None]).astype(p.dtype)
    # Residuals are measured in units of `force`, and β in steps that would remove such a residual.
    force = jnp.maximum(jnp.abs(p).max(), state.violation)
    widest, curvature = (constraints.upper - constraints.lower).max(), jnp.abs(Q.diagonal()).max()
    scale = jnp.minimum(widest, force / jnp.where(curvature > 0, curvature, 1))
    weight = EQUALITY_WEIGHT / qp.size**0.5

    # A hard margin's dual has no minimum on inseparable data, and ADMM then gives NaN. Fixing pᵀβ
    # makes it the nearest-point problem of the two convex hulls, whose answer is on the same ray.
    is_hard, fixed_sum = _is_hard_margin(qp), jnp.maximum(p @ state.beta / scale, 1) / force

    def limits(of_box: Array, if_soft: float) -> Array:
        of_sum = jnp.where(is_hard, weight * fixed_sum, if_soft)
        return jnp.concatenate([of_box / scale, weight * constraints.totals / scale, of_sum[None]])

    programme = Programme(
        P=Q * (scale / force),
        c=-p / force,
        A=jnp.concatenate([jnp.eye(qp.size, dtype=p.dtype), weight * E, weight * p[None] / force]),
        lower=limits(constraints.lower, -jnp.inf),
        upper=limits(constraints.upper, jnp.inf),
    )
    # The multiplier of a bound that holds its variable is that variable's residual less the bias.
    is_held = constraints.variable_violations(state.beta, state.residual, state.bias) < 0
    held = jnp.where(
        is_held & constraints.movable, state.residual - constraints.spread(state.bias), 0
    )
    multipliers = jnp.concatenate([held, state.bias / weight, jnp.zeros(1, p.dtype)]) / force
    z, _, steps = _admm(programme, state.beta / scale, multipliers, state, max_steps)

    z = z[: qp.size]  # ADMM clips this to the box, so it is exactly on the bounds that hold
    at_lower, at_upper = z <= programme.lower[: qp.size], z >= programme.upper[: qp.size]
    return _finish(block, state, active_set.snap(constraints, z * scale, at_lower, at_upper), steps)


@compiled()
def propose_primal(qp: QP, state: State, max_steps: Array) -> Proposal:
    """Run one round on a linear classifier's primal problem, in the variable x = (w, b, ξ).

        minimise ½‖w‖² + Σ price(ξᵢ)    subject to    yᵢ(⟨w, xᵢ⟩ + b) + ξᵢ ≥ 1,    ξᵢ ≥ 0

    The multipliers of the margin constraints are −α, which gives the proposal.
    """
    assert qp.gram.source is not None
    X, y, included = qp.gram.source.rows.values, jnp.asarray(qp.linear), qp.constraints.movable
    limit, is_hard = qp.constraints.upper - qp.constraints.lower, _is_hard_margin(qp)
    n, d = X.shape
    # The columns are standardised, and the penalty on w is adjusted to keep the problem the same.
    mean = X.mean(axis=0, where=included[:, None])
    centred = jnp.where(included[:, None], X - mean[None], 0)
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
        upper=jnp.concatenate(
            [jnp.full_like(y, jnp.inf), jnp.where(is_hard, zeros[:, 0], jnp.inf)]
        ),
    )
    # ADMM starts from the primal point that the last β gives.
    alpha, w = y * state.beta, state.beta @ centred
    hyperplane = jnp.append(w * spread, state.bias[0] + mean @ w)
    slack = jnp.where(is_hard, 0, jnp.maximum(1 - margins @ hyperplane, 0))
    multipliers = -jnp.concatenate([alpha, jnp.where(jnp.isfinite(limit), limit - alpha, 0)])
    x = jnp.concatenate([hyperplane, slack])
    # If no hyperplane is feasible, the multipliers grow along a ray, which the certificate finds.
    z, multipliers, steps = _admm(programme, x, multipliers, state, max_steps)

    is_beyond_margin, has_slack = z[:n] > 1, (z[n:] > 0) & jnp.isfinite(limit)
    alpha = jnp.where(is_beyond_margin, 0, jnp.where(has_slack, limit, -multipliers[:n]))
    return _finish(qp.whole_block(state.beta, state.residual), state, y * alpha, steps)


def _admm(
    programme: Programme, x: Array, multipliers: Array, state: State, max_steps: Array
) -> tuple[Array, Array, Array]:
    """Run ADMM from this point, and return z ≈ Ax, the new multipliers and the steps taken."""
    tolerance = FIRST_TOLERANCE * 0.1 ** (state.rounds - 1).astype(x.dtype)
    tolerance = jnp.maximum(tolerance, 100 * jnp.finfo(x.dtype).eps)
    max_steps = jnp.minimum(max_steps, ADMM_STEPS * state.rounds)
    solver = jaxopt.BoxOSQP(
        eq_qp_solve="lu",
        tol=0.0,
        rho_start=jnp.asarray(0.1, x.dtype),
        stepsize_updates_frequency=STEP_SIZE_PERIOD,
        check_primal_dual_infeasability=False,
        implicit_diff=False,
    )
    data = ((programme.P, programme.c), programme.A, (programme.lower, programme.upper))
    params = solver.init_params(x, *data)._replace(dual_eq=multipliers)
    progress = solver.init_state(params, *data)._replace(error=jnp.asarray(jnp.inf, x.dtype))

    def step(carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        params, progress, count = carry
        periods, rest = jnp.divmod(count, STEP_SIZE_PERIOD)
        adapts = (rest == 0) & (periods & (periods - 1) == 0)  # at 0 and at the powers of two
        # jaxopt adapts whenever its own count is a multiple of the period, so that is made 0 or 1.
        progress = progress._replace(iter_num=(~adapts).astype(progress.iter_num.dtype))
        return *solver.update(params, progress, *data), count + 1

    params, _, steps = lax.while_loop(
        lambda carry: (carry[1].error > tolerance) & (carry[2] < max_steps),
        step,
        (params, progress, jnp.int32(0)),
    )
    return params.primal[1], params.dual_eq, steps


def _is_hard_margin(qp: QP) -> Array:
    return (jnp.isinf(qp.constraints.upper - qp.constraints.lower) & (qp.ridge == 0)).any()


def _finish(block: Block, state: State, beta: Array, steps: Array) -> Proposal:
    """Make ADMM's rough β feasible, and then exact."""
    beta, max_steps = block.constraints.project(beta), FINISHING_STEPS * state.rounds
    return Proposal.of(active_set.finish(block, beta, state.target * AIM, max_steps), steps)
