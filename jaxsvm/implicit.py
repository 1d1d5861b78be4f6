"""The derivative of a solution, from its optimality conditions, for any solver.

Near a solution, each variable on a bound stays on it, and the free ones F keep

    (p − Qβ)_F = b,    Σβ = total.

Differentiating these gives one bordered linear system of size |F| + groups. Whatever Q depends on,
the kernel's parameters or the data, enters through one product with the tiles K[F, support].
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.scipy.sparse.linalg import cg

from jaxsvm import sizes
from jaxsvm.control import compiled, is_traced, one_at_a_time
from jaxsvm.problem.qp import QP
from jaxsvm.problem.tiles import Subset
from jaxsvm.solvers.bordered import solve_bordered
from jaxsvm.solvers.report import Solution

MAX_CONJUGATE_GRADIENT_STEPS = 2000


def differentiable(solve: Callable[..., Solution], qp: QP, *arguments: Any) -> Solution:
    """`solve(qp, *arguments)`, with β and the bias differentiable in all that the QP holds."""
    # Attaching a derivative to known values would only slow a small solve.
    return _with_derivative(solve, qp, *arguments) if is_traced(qp) else solve(qp, *arguments)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative(solve: Callable[..., Solution], qp: QP, *arguments: Any) -> Solution:
    return solve(qp, *arguments)


@functools.partial(_with_derivative.defjvp, symbolic_zeros=True)
def _jvp(solve: Callable[..., Solution], primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    qp = primals[0]
    solution = differentiable(solve, *primals)
    # Leaving out what does not vary spares a gradient in C the pass over the kernel's derivative.
    changes = [None if isinstance(t, SymbolicZero) else t for t in jax.tree.leaves(tangents[0])]
    beta, bias = _tangent(qp, solution, changes, _rungs(qp, solution.beta))
    zeros = jax.tree.map(lambda leaf: zero_from_primal(leaf, symbolic_zeros=True), solution)
    return solution, zeros._replace(beta=beta, bias=bias)


def _rungs(qp: QP, beta: Array) -> tuple[int | None, ...]:
    """The sizes of dense system that may be needed; None stands for conjugate gradients."""
    ladder = sizes.ladder(qp.size)
    free = qp.constraints.free(beta)
    if is_traced(free):
        return ladder if ladder[-1] == qp.size else (*ladder, None)
    count = int(free.sum())
    return (next((size for size in ladder if size >= count), None),)


@compiled("rungs")
def _tangent(
    qp: QP, solution: Solution, changes: list[Array | None], rungs: tuple[int | None, ...]
) -> tuple[Array, Array]:
    """(dβ, db), linear in `changes`, the tangents of the QP's leaves."""
    constraints, beta = qp.constraints, solution.beta
    free, support = constraints.free(beta), beta != 0
    members = constraints.groups & free[None]
    # The rows that set the bias: the free ones, or else the ends of its interval.
    bias_weights = lax.stop_gradient(constraints.bias_weights(beta, solution.gradient))
    pinning = bias_weights > 0

    leaves, structure = jax.tree.flatten(qp)
    varying = [k for k, change in enumerate(changes) if change is not None]

    def gradient_with_free_set_fixed(*values: Array) -> tuple[Array, Array]:
        """Bound variables follow their bounds, and the free ones share what that takes away."""
        given = dict(zip(varying, values, strict=True))
        moved = jax.tree.unflatten(structure, [given.get(k, leaf) for k, leaf in enumerate(leaves)])
        lower, upper, _, totals = moved.constraints
        point = jnp.where(free, beta, jnp.where(beta == constraints.upper, upper, lower))
        point += _share(members, totals - constraints.group_sums(point))
        return point, moved.linear - moved.product(point, pinning, support)

    _, (dragged, imbalance) = jax.jvp(
        gradient_with_free_set_fixed, [leaves[k] for k in varying], [changes[k] for k in varying]
    )

    def curvature(step: Array) -> Array:
        return _centre(members, qp.product(_centre(members, step), free, free))

    def invert(_: Any, right: Array) -> Array:
        return one_at_a_time(functools.partial(_invert, rungs), qp, members, right)

    step = lax.custom_linear_solve(curvature, _centre(members, imbalance), invert, symmetric=True)
    gradient = imbalance - qp.product(step, pinning, free)
    # Away from a solution the conditions do not hold, and nor does any derivative of them.
    trust = jnp.where(solution.report.converged, 1, jnp.nan).astype(beta.dtype)
    # Zero or NaN, also for a leaf that such a point happens not to depend on.
    doubt = (trust - 1) * sum(change.sum() for change in changes if change is not None)
    return trust * (dragged + step), trust * constraints.group_sums(bias_weights * gradient) + doubt


def _share(members: Array, amounts: Array) -> Array:
    """Each group's amount, divided evenly among its members."""
    counts = jnp.maximum(members.sum(axis=1), 1).astype(amounts.dtype)
    return jnp.where(members, (amounts / counts)[:, None], 0).sum(axis=0)


def _centre(members: Array, values: Array) -> Array:
    """Project onto the moves of the free variables that keep each group's sum."""
    values = jnp.where(members, values[None], 0)
    return values.sum(axis=0) - _share(members, values.sum(axis=1))


def _invert(rungs: tuple[int | None, ...], qp: QP, members: Array, right: Array) -> Array:
    """The move of the free variables whose centred product with Q is `right`."""
    free = members.any(axis=0)
    subset, right = Subset.where(free), _centre(members, right)

    def dense(size: int) -> Array:
        indices, valid = subset.indices[:size], subset.valid[:size]
        Q, no_change = qp.matrix(indices, valid), jnp.zeros_like(qp.constraints.totals)
        step, _ = solve_bordered(Q, members[:, indices], right[indices], no_change)
        return jnp.zeros_like(right).at[indices].set(step)

    def matrix_free() -> Array:
        def curvature(step: Array) -> Array:
            return _centre(members, qp.product(step, free, free))

        tol = float(jnp.finfo(right.dtype).eps) ** 0.5
        step, _ = cg(curvature, right, tol=tol, maxiter=MAX_CONJUGATE_GRADIENT_STEPS)
        residual = jnp.linalg.norm(curvature(step) - right)
        return jnp.where(residual <= tol**0.5 * jnp.linalg.norm(right), step, jnp.nan)

    branches = [matrix_free if size is None else functools.partial(dense, size) for size in rungs]
    rung = sum(subset.count > size for size in rungs[:-1] if size is not None)
    return lax.switch(rung, branches)
