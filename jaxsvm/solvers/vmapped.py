"""Rounds for many small problems at once on a GPU, which one of them leaves idle.

It is the rule for `vmap`, which would otherwise run every kind of round for every problem. Arrays
begin with two axes: the Gram matrices, and the problems that share each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxsvm.gram.matrices import Gram, OneOfSeveral, stored
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import map_in_batches
from jaxsvm.solvers import newton, plan, smo
from jaxsvm.solvers.certificate import Proposal, State, certify
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.plan import FIRST_BLOCK, MAIN, Carry, Plan
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import StoppingRule

# So many problems take a Newton block at once, if the blocks fit in so many bytes.
NEWTON_BATCH, NEWTON_BYTES = 32, 2**29

T = TypeVar("T")
Solver = Callable[[QP, Array, StoppingRule], Solution]
# A QP without its Gram matrix, its start and its rule.
Problems = tuple[QP, Array, StoppingRule]


def under_vmap(solve: Solver, room: int) -> Solver:
    """`solve`, which must be "auto", for `vmap` to any depth with `room` matrices at a time."""

    @custom_vmap
    def many(grams: Gram, problems: Problems) -> Solution:
        return map_in_batches(lambda some: _solve(*some), (grams, problems), room)

    @many.def_vmap
    def merge(size: int, batched: Any, grams: Gram, problems: Problems) -> tuple[Solution, Any]:
        problems = _widen(size, batched[1], problems)
        if any(jax.tree.leaves(batched[0])):
            found = many(*_collapsed((_widen(size, batched[0], grams), problems), 0))
            solution = jax.tree.map(lambda a: a.reshape(size, -1, *a.shape[1:]), found)
        else:
            found = many(grams, _collapsed(_swapped(problems), 1))
            found = jax.tree.map(lambda a: a.reshape(len(a), size, -1, *a.shape[2:]), found)
            solution = _swapped(found)
        return solution, jax.tree.map(lambda _: True, solution)

    def as_many(qp: QP, start: Array, rule: StoppingRule) -> Solution:
        grams = jax.tree.map(lambda leaf: leaf[None], qp.gram)
        problems = jax.tree.map(lambda a: a[None, None], (qp.without_gram(), start, rule))
        return jax.tree.map(lambda leaf: leaf[0, 0], many(grams, problems))

    one = custom_vmap(solve)

    @one.def_vmap
    def begin(size: int, batched: Any, *arguments: Any) -> tuple[Solution, Any]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        solution = jax.vmap(as_many, axes, axis_size=size)(*arguments)
        return solution, jax.tree.map(lambda _: True, solution)

    return one


def _widen(size: int, batched: T, tree: T) -> T:
    def widen(is_batched: bool, leaf: Array) -> Array:
        return leaf if is_batched else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))

    return jax.tree.map(widen, batched, tree)


def _collapsed(tree: T, axis: int) -> T:
    """With this axis and the next as one."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, axis, axis + 2), tree)


def _swapped(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


@compiled()
def _solve(grams: Gram, problems: Problems) -> Solution:
    stack, (_, n_each, n_variables) = jax.vmap(stored)(grams), problems[1].shape

    def each(function: Callable[..., Any], *per_problem: Any) -> Any:
        def of_one(gram: Gram, problem: Problems, rest: Any) -> Any:
            qp, _, rule = problem
            return function(qp._replace(gram=gram), rule, *rest)

        return jax.vmap(jax.vmap(of_one, (None, 0, 0)))(stack, problems, per_problem)

    def all_starts(states: State, plans: Plan) -> tuple[Proposal, Array]:
        return each(lambda _, __, start: plan.propose_start(start), problems[1]), plans.going

    def all_smo(states: State, plans: Plan) -> tuple[Proposal, Array]:
        wants = plans.going & (plans.round == MAIN)
        return each(_smo_round, states, jnp.where(wants, plans.max_steps, 0)), wants

    def some_blocks(size: int, states: State, plans: Plan) -> tuple[Proposal, Array]:
        """For the problems that want the largest blocks. A larger one than wanted does no harm."""

        def of_one(which: Array, problem: Problems, state: State) -> Proposal:
            qp = problem[0]._replace(gram=OneOfSeveral(stack.diagonal[which], stack.matrix, which))
            return newton.propose_block(qp, state, jnp.int32(size), step_limit(size), capacity=size)

        wants = jnp.where(plans.going, plans.round, 0).ravel()
        room = NEWTON_BYTES // (size**2 * stack.matrix.dtype.itemsize)
        wanted, among = lax.top_k(wants, max(min(NEWTON_BATCH, room, len(wants)), 1))
        at = jnp.divmod(among, n_each)
        some = jax.vmap(of_one)(at[0], *jax.tree.map(lambda leaf: leaf[at], (problems, states)))
        unmoved = each(lambda _, __, state: Proposal.of(state.beta, 0), states)
        proposals = jax.tree.map(lambda every, part: every.at[at].set(part), unmoved, some)
        return proposals, jnp.zeros_like(plans.going).at[at].set(wanted >= FIRST_BLOCK)

    block_sizes = problems[0].engine.block_sizes(n_variables)
    rounds: list[Callable[[State, Plan], tuple[Proposal, Array]]] = [
        all_starts,
        all_smo,
        *(partial(some_blocks, size) for size in block_sizes),
    ]

    def one_round(carry: Carry) -> Carry:
        # SMO goes first, so that all the problems that need a block take it together.
        wanted = jnp.where(carry[1].going, carry[1].round, -1)
        proposals, served = lax.switch(
            jnp.where((wanted == MAIN).any(), MAIN, wanted.max()), rounds, *carry
        )
        return each(_settle, *carry, proposals, served)

    return plan.in_rounds(each, one_round, "auto", scope="batched_rounds")


def _smo_round(qp: QP, rule: StoppingRule, state: State, max_steps: Array) -> Proposal:
    return smo.propose(qp, None, rule, state, max_steps, lambda _: True)


def _settle(
    qp: QP, rule: StoppingRule, state: State, last: Plan, proposal: Proposal, served: Array
) -> Carry:
    certified = certify(qp, rule, state, proposal)
    after = plan.follow(
        qp, rule, certified, last, proposal.steps, True, solver="auto", low_rank=False
    )
    return jax.tree.map(partial(jnp.where, served), after, (state, last))
