"""The derivative of a solution, from its optimality conditions, for any solver.

Near a solution, each variable on a bound stays on it, and the free ones F keep

    (p − Qβ)_F = b,    Σβ = total.

A change of the QP upsets these `conditions`, and `restore` finds the move that makes them hold
again, by one bordered linear system of size |F| + groups. Whatever Q depends on, the kernel's
parameters or the data, enters through one product with the tiles K[F, support]. The system is
symmetric, so the same two functions in the other order give the reverse derivative.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxsvm.gram.matrices import in_xla, stored
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import QP
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, in_library_of, in_one_library, is_traced, namespace
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy
from jaxsvm.runtime.control import switch, in_float64, one_at_a_time, throughout_batch
from jaxsvm.solvers import blocks, large_bordered
from jaxsvm.solvers.bordered import newton_step
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import StoppingRule

T = TypeVar("T")
Tree = TypeVar("Tree")

# The capacities of dense system that may be needed. Past the largest block, conjugate gradients
# take over, with a preconditioner of that capacity or with None.
Capacities = tuple[int | None, ...]
Solve = Callable[..., Solution]


class ActiveSet(NamedTuple):
    """What a small change of the QP leaves as it is."""

    free: Array
    at_upper: Array
    support: Array
    bias_weights: Array  # on the free variables, or else on the ends of the bias's interval
    reach: Array | None = None  # how far each β follows its bound, if not all the way

    @property
    def sets_bias(self) -> Array:
        return self.bias_weights > 0


@compiled_unless_numpy
def active_set(constraints: Constraints, beta: Array, residual: Array) -> ActiveSet:
    weights = constraints.bias_weights(beta, residual)
    return ActiveSet(constraints.free(beta), beta == constraints.upper, beta != 0, weights)


@compiled()
def with_rows_entering(qp: QP, solution: Solution, active: ActiveSet) -> tuple[Array, ActiveSet]:
    """For the one-sided slope of a weight of 0: its variable follows the bound that it presses on.

    Its β becomes a speck that changes no score, so that a prediction's derivative includes the row.
    """
    left_out, beta = ~qp.constraints.movable, solution.beta
    residual = qp.linear - qp.product(beta, left_out, active.support)
    excess = residual - qp.constraints.spread(solution.bias)
    # A squared slack ξ gives α = 2 C · weight · ξ, where a plain one gives C · weight.
    reach = jnp.where(left_out & qp.ridge.any(), 2 * jnp.abs(excess), 1)
    at_upper = jnp.where(left_out, excess > 0, active.at_upper)
    entering = active._replace(at_upper=at_upper, support=active.support | left_out, reach=reach)
    return jnp.where(left_out, jnp.finfo(beta.dtype).tiny ** 0.75, beta), entering


def conditions(qp: QP, beta: Array, active: ActiveSet, rows: Array) -> tuple[Array, Array, Array]:
    """β moved with this QP's bounds, its residual on `rows`, and what each group's sum lacks."""
    lower, upper, _, totals = qp.constraints
    point = jnp.where(active.free, beta, jnp.where(active.at_upper, upper, lower))
    point = point if active.reach is None else point * active.reach
    residual = qp.linear - qp.product(point, rows, active.support)
    return point, residual, totals - qp.constraints.group_sums(point)


def restore(
    qp: QP, active: ActiveSet, residual: Array, lacking: Array, capacities: Capacities
) -> tuple[Array, Array]:
    """The (step, b) with Q · step + b = residual on the free variables, and Σ step = lacking."""
    xp = namespace(qp.linear)
    constraints, weights = qp.constraints, active.bias_weights
    step = weights * constraints.spread(lacking)
    step += _invert(qp, active.free, residual - qp.quick_product(step, active.free), capacities)
    left = residual - qp.quick_product(step, active.sets_bias)
    return step, constraints.group_sums(xp.where(active.sets_bias, weights * left, 0))


def capacities_for(qp: QP, free: Array) -> Capacities:
    """Just one, if it is known how many variables are free."""
    capacities = blocks.capacities(qp)
    if is_traced(free):
        return capacities if capacities[-1] == qp.size else (*capacities, None)
    count = int(jax.device_get(free).sum(axis=0).max())
    factorised = sizes.rounded_up(count) if count <= sizes.MOST_FACTORISED else None
    return (next((size for size in capacities if size >= count), factorised),)


def differentiable(solve: Solve, stores: bool, qp: QP, *arguments: object) -> Solution:
    """`solve(qp, *arguments)`, with β and the bias differentiable in all that the QP holds.

    `stores` says whether the Gram matrix may be held whole. The last argument is the rows' weights,
    which are not passed on.
    """
    if qp.engine.on_host or not is_traced(qp):  # there is no derivative to attach
        return solve(qp, *arguments[:-1])
    return _with_derivative(solve, stores, qp, *arguments)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_derivative(solve: Solve, stores: bool, qp: QP, *arguments: object) -> Solution:
    return solve(qp, *arguments[:-1])


def _settle(solve: Solve, qp: QP, start: Array, rule: StoppingRule) -> Solution:
    """In float64, since at a large C float32 cannot tell which variables are free."""
    own, start, rule = in_one_library((qp.without_gram(), start, rule))
    gram = in_one_library(qp.gram) if backends.current().is_cpu else qp.gram
    return in_float64(solve, own._replace(gram=gram), start, rule)


@functools.partial(_with_derivative.defjvp, symbolic_zeros=True)
def _jvp(solve: Solve, stores: bool, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    qp, start, rule, weights = primals
    # One variable on the wrong side of its bound gives the slope of another smooth piece.
    rule, settle = rule._replace(settles=np.array(True)), functools.partial(_settle, solve)
    solution = differentiable(settle, stores, qp, start, rule, lax.stop_gradient(weights))
    at_solution = lax.stop_gradient((qp.constraints, solution.beta, solution.residual))
    active = active_set(*in_one_library(at_solution))
    # Leaving out what does not vary spares a gradient in C the pass over the kernel's derivative.
    changes = [None if isinstance(t, SymbolicZero) else t for t in jax.tree.leaves(tangents[0])]
    in_place = stores and qp.engine.is_native
    capacities = (qp.size,) if in_place else capacities_for(qp, active.free)
    if not isinstance(tangents[-1], SymbolicZero):
        beta, active = with_rows_entering(qp, solution, active)
        solution = solution._replace(beta=beta)
    beta, bias = _tangent(qp, solution, active, changes, capacities, in_place)
    zeros = jax.tree.map(lambda leaf: zero_from_primal(leaf, symbolic_zeros=True), solution)
    return solution, zeros._replace(beta=beta, bias=bias)


def partial_jvp(
    function: Callable[[Tree], T], tree: Tree, changes: list[Array | None]
) -> tuple[T, T]:
    """`jax.jvp` in those leaves of `tree` whose entry in `changes` is not None."""
    leaves, structure = jax.tree.flatten(tree)
    varying = [k for k, change in enumerate(changes) if change is not None]

    def of_varying(*values: Array) -> T:
        given = dict(zip(varying, values, strict=True))
        moved = [given.get(k, leaf) for k, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, moved))

    return jax.jvp(of_varying, [leaves[k] for k in varying], [changes[k] for k in varying])


@compiled("capacities", "stores")
def _tangent(
    qp: QP,
    solution: Solution,
    active: ActiveSet,
    changes: list[Array | None],
    capacities: Capacities,
    stores: bool,
) -> tuple[Array, Array]:
    """(dβ, db), linear in `changes`, the tangents of the QP's leaves."""
    _, (with_bounds, *upset) = partial_jvp(
        lambda moved: conditions(moved, solution.beta, active, active.sets_bias), qp, changes
    )

    def system(unknowns: Array) -> Array:
        step, bias = jnp.split(unknowns, [qp.size])
        force = qp.product(step, active.sets_bias, active.sets_bias) + qp.constraints.spread(bias)
        return jnp.concatenate([force, qp.constraints.group_sums(step)])

    def solve_one(qp: QP, active: ActiveSet, right: Array) -> Array:
        qp = qp._replace(gram=stored(qp.gram)) if stores else qp
        residual, lacking = jnp.split(right, [qp.size])
        return jnp.concatenate(restore(qp, active, residual, lacking, capacities=capacities))

    def solve(_: object, right: Array) -> Array:
        return one_at_a_time(functools.partial(in_float64, solve_one), qp, active, right)

    unknowns = lax.custom_linear_solve(system, jnp.concatenate(upset), solve, symmetric=True)
    step, bias = jnp.split(unknowns, [qp.size])
    # Away from a solution the conditions do not hold, and nor does any derivative of them.
    validity = jnp.where(solution.report.has_derivative, 1, jnp.nan).astype(step.dtype)
    # Zero at a solution and otherwise NaN, so that every leaf's derivative is then NaN.
    spoiled = (validity - 1) * sum(change.sum() for change in changes if change is not None)
    return validity * (with_bounds + step) + spoiled, validity * bias + spoiled


def _invert(qp: QP, free: Array, right: Array, capacities: Capacities) -> Array:
    """The move of the free variables that keeps each sum, and whose product is right + a bias."""

    xp = namespace(qp.linear)

    def dense(capacity: int) -> Array:
        zeros, unused = xp.zeros_like(right), (xp.zeros_like(qp.unit), xp.int32(0), xp.array(False))
        return blocks.solve_part(newton_step, qp, free, capacity, zeros, right, *unused)[0]

    def solve(capacity: int | None) -> Array:
        if capacity is None or capacity > blocks.capacities(qp)[-1]:
            own = qp._replace(gram=in_xla(qp.gram))
            return in_library_of(right, large_bordered.solve(own, free, right, capacity))
        return dense(capacity)

    branches = [functools.partial(solve, size) for size in capacities]
    if len(capacities) == 1:
        return branches[0]()
    has_room = throughout_batch(free.sum(dtype=jnp.int32) <= jnp.array(capacities[:-1], jnp.int32))
    return switch((~has_room).sum(), branches)
