"""The derivative of a solution, from its optimality conditions, for any solver.

Near a solution, each variable on a bound stays on it, and the free ones F keep

    (p − Qβ)_F = b,    Σβ = total.

A change of the QP upsets these conditions, and `restore` finds the move that makes them hold
again, by one bordered linear system of size |F| + groups. Whatever Q depends on, the kernel's
parameters or the data, enters through one product with the tiles K[F, support]. The system is
symmetric, so the same two steps in the other order give the reverse derivative.
"""

from collections.abc import Callable
from functools import partial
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
from jaxsvm.runtime.arrays import Array, T, in_library_of, in_one_library, is_traced, namespace
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy
from jaxsvm.runtime.control import in_float64, one_at_a_time, switch, throughout_batch
from jaxsvm.solvers import blocks, large_bordered
from jaxsvm.solvers.bordered import newton_step
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import StoppingRule

Tree = TypeVar("Tree")

# The sizes of linear system that may be needed, in ascending order. Past the largest dense block,
# conjugate gradients take over, with a stored block of that size, or with none for None.
Capacities = tuple[int | None, ...]
Solve = Callable[..., Solution]


class ActiveSet(NamedTuple):
    """Where each variable stands, which a small change of the QP leaves as it is."""

    free: Array
    at_upper: Array
    support: Array
    # The bias is a weighted mean over the free variables, or else over the ends of its interval.
    bias_weights: Array
    # The multiple of its bound that each β takes, where that may differ from 1.
    bound_factors: Array | None = None

    @property
    def sets_bias(self) -> Array:
        """The mask of the variables whose residuals determine the bias."""
        return self.bias_weights > 0


@compiled_unless_numpy
def active_set(constraints: Constraints, beta: Array, residual: Array) -> ActiveSet:
    """Return the active set of the solution β, whose residual is p − Qβ."""
    weights = constraints.bias_weights(beta, residual)
    return ActiveSet(constraints.free(beta), beta == constraints.upper, beta != 0, weights)


def differentiable(solve: Solve, stores: bool, qp: QP, *arguments: object) -> Solution:
    """Solve the QP, with β and the bias differentiable in all that it holds.

    `arguments` are the start, the stopping rule and the rows' weights, and `solve` takes the QP and
    the first two. `stores` says whether the Gram matrix may be held whole.
    """
    if qp.engine.on_host or not is_traced(qp):  # There is no derivative to attach.
        return solve(qp, *arguments[:-1])
    return _with_derivative(solve, stores, qp, *arguments)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_derivative(solve: Solve, stores: bool, qp: QP, *arguments: object) -> Solution:
    return solve(qp, *arguments[:-1])


@partial(_with_derivative.defjvp, symbolic_zeros=True)
def _jvp(solve: Solve, stores: bool, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    """Return the solution and its tangent, for a tangent of the QP and of the rows' weights."""
    qp, start, rule, weights = primals
    # One variable on the wrong side of its bound gives the slope of another smooth piece, so the
    # solve goes on past `tol`.
    rule, settle = rule._replace(settles=np.array(True)), partial(_solve_in_float64, solve)
    solution = differentiable(settle, stores, qp, start, rule, lax.stop_gradient(weights))
    at_solution = lax.stop_gradient((qp.constraints, solution.beta, solution.residual))
    active = active_set(*in_one_library(at_solution))
    in_place = stores and qp.engine.is_native
    capacities = (qp.size,) if in_place else capacities_for(qp, active.free)
    if not isinstance(tangents[-1], SymbolicZero):
        beta, active = _admit_rows_of_zero_weight(qp, solution, active)
        solution = solution._replace(beta=beta)
    beta, bias = _tangent(qp, solution, active, nonzero_tangents(tangents[0]), capacities, in_place)
    return solution, zero_tangents(solution)._replace(beta=beta, bias=bias)


def _solve_in_float64(solve: Solve, qp: QP, start: Array, rule: StoppingRule) -> Solution:
    """Solve in float64, since at a large C float32 cannot tell which variables are free."""
    own, start, rule = in_one_library((qp.without_gram(), start, rule))
    gram = in_one_library(qp.gram) if backends.current().is_cpu else qp.gram
    return in_float64(solve, own._replace(gram=gram), start, rule)


@compiled()
def _admit_rows_of_zero_weight(
    qp: QP, solution: Solution, active: ActiveSet
) -> tuple[Array, ActiveSet]:
    """Return the β and the active set that give a weight of 0 the slope of adding its row.

    Such a row's variable follows the bound that its residual presses on. Its β is set to a tiny
    non-zero value, which changes no score but makes a prediction's derivative include the row.
    """
    left_out, beta = ~qp.constraints.movable, solution.beta
    residual = qp.linear - qp.product(beta, left_out, active.support)
    excess = residual - qp.constraints.spread(solution.bias)
    admitted = active._replace(
        at_upper=jnp.where(left_out, excess > 0, active.at_upper),
        support=active.support | left_out,
        # A squared slack ξ gives α = 2 C · weight · ξ, where a plain one gives C · weight.
        bound_factors=jnp.where(left_out & qp.ridge.any(), 2 * jnp.abs(excess), 1),
    )
    return jnp.where(left_out, jnp.finfo(beta.dtype).tiny ** 0.75, beta), admitted


@compiled("capacities", "stores")
def _tangent(
    qp: QP,
    solution: Solution,
    active: ActiveSet,
    changes: list[Array | None],
    capacities: Capacities,
    stores: bool,
) -> tuple[Array, Array]:
    """Return (dβ, db), which are linear in `changes`, the tangents of the QP's leaves."""
    _, (with_bounds, *upset) = partial_jvp(partial(_conditions, solution.beta, active), qp, changes)

    def system(unknowns: Array) -> Array:
        step, bias = jnp.split(unknowns, [qp.size])
        force = qp.product(step, active.sets_bias, active.sets_bias) + qp.constraints.spread(bias)
        return jnp.concatenate([force, qp.constraints.group_sums(step)])

    def solve_one(qp: QP, active: ActiveSet, right: Array) -> Array:
        qp = qp._replace(gram=stored(qp.gram)) if stores else qp
        residual, lacking = jnp.split(right, [qp.size])
        return jnp.concatenate(restore(qp, active, residual, lacking, capacities))

    def solve(_: object, right: Array) -> Array:
        return one_at_a_time(partial(in_float64, solve_one), qp, active, right)

    unknowns = lax.custom_linear_solve(system, jnp.concatenate(upset), solve, symmetric=True)
    step, bias = jnp.split(unknowns, [qp.size])
    # Away from a solution the conditions do not hold, and nor does any derivative of them.
    one_or_nan = jnp.where(solution.report.has_derivative, 1, jnp.nan).astype(step.dtype)
    # This term makes every leaf's derivative NaN then, even that of a leaf with no effect.
    zero_or_nan = (one_or_nan - 1) * sum(change.sum() for change in changes if change is not None)
    return one_or_nan * (with_bounds + step) + zero_or_nan, one_or_nan * bias + zero_or_nan


def _conditions(beta: Array, active: ActiveSet, qp: QP) -> tuple[Array, Array, Array]:
    """Return β moved with this QP's bounds, its residual, and what each group's sum then lacks.

    The residual is right on the variables that set the bias.
    """
    lower, upper, _, totals = qp.constraints
    point = jnp.where(active.free, beta, jnp.where(active.at_upper, upper, lower))
    point = point if active.bound_factors is None else point * active.bound_factors
    residual = qp.linear - qp.product(point, active.sets_bias, active.support)
    return point, residual, totals - qp.constraints.group_sums(point)


def restore(
    qp: QP, active: ActiveSet, residual: Array, lacking: Array, capacities: Capacities
) -> tuple[Array, Array]:
    """Return (step, b) with Q · step + b = residual on the free variables, and Σ step = lacking."""
    xp = namespace(qp.linear)
    constraints, weights = qp.constraints, active.bias_weights
    # One part of the step supplies what the sums lack, and the other keeps them.
    step = weights * constraints.spread(lacking)
    right = residual - qp.quick_product(step, active.free)
    branches = [partial(_free_step, qp, active.free, right, size) for size in capacities]
    step += switch(_smallest_with_room(capacities, active.free), branches)
    left = residual - qp.quick_product(step, active.sets_bias)
    return step, constraints.group_sums(xp.where(active.sets_bias, weights * left, 0))


def capacities_for(qp: QP, free: Array) -> Capacities:
    """Return the sizes of system to compile: just one, if the mask `free` is known."""
    capacities = blocks.capacities(qp)
    if is_traced(free):
        return capacities if capacities[-1] == qp.size else (*capacities, None)
    count = int(jax.device_get(free).sum(axis=0).max())
    beyond_blocks = sizes.rounded_up(count) if count <= large_bordered.MOST_STORED else None
    return (next((size for size in capacities if size >= count), beyond_blocks),)


def _smallest_with_room(capacities: Capacities, free: Array) -> Array:
    """Return the index of the first capacity that holds the free variables."""
    if len(capacities) == 1:
        return np.int32(0)
    has_room = throughout_batch(free.sum(dtype=jnp.int32) <= jnp.array(capacities[:-1], jnp.int32))
    return (~has_room).sum()


def _free_step(qp: QP, free: Array, right: Array, capacity: int | None) -> Array:
    """Return the move of the free variables that keeps each sum, with Q · move = right − a bias."""
    xp = namespace(qp.linear)
    if capacity is None or capacity > blocks.capacities(qp)[-1]:
        own = qp._replace(gram=in_xla(qp.gram))
        return in_library_of(right, large_bordered.solve(own, free, right, capacity))
    # A block's solver takes a target, a budget and whether to shrink, which this one ignores.
    limits = (xp.zeros_like(qp.unit), xp.int32(0), xp.array(False))
    start = xp.zeros_like(right)
    return blocks.solve_part(newton_step, qp, free, capacity, start, right, *limits)[0]


def nonzero_tangents(tangents: object) -> list[Array | None]:
    """Return the leaves of a tangent, with None for those that JAX knows to be zero.

    Leaving those out spares a gradient in C the pass over the kernel's derivative.
    """
    return [None if isinstance(leaf, SymbolicZero) else leaf for leaf in jax.tree.leaves(tangents)]


def zero_tangents(tree: Tree) -> Tree:
    """Return the tangent of results that have no derivative."""
    return jax.tree.map(lambda leaf: zero_from_primal(leaf, symbolic_zeros=True), tree)


def partial_jvp(
    function: Callable[[Tree], T], tree: Tree, changes: list[Array | None]
) -> tuple[T, T]:
    """Return `jax.jvp` of the function, in those leaves of `tree` whose change is not None."""
    leaves, structure = jax.tree.flatten(tree)
    varying = {k: change for k, change in enumerate(changes) if change is not None}

    def of_varying(given: dict[int, Array]) -> T:
        merged = [given.get(k, leaf) for k, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged))

    return jax.jvp(of_varying, [{k: leaves[k] for k in varying}], [varying])
