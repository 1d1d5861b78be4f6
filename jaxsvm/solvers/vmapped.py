"""Rounds for many small problems at once on a GPU, which one of them leaves idle.

It serves an eager search, and is the rule for `vmap`, which would otherwise run every kind of round
for every problem. Arrays begin with two axes: the Gram matrices, and the problems that share each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxsvm.gram.matrices import Gram, OneOfSeveral, StoredGram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import map_in_batches, switch
from jaxsvm.solvers import newton, plan, smo
from jaxsvm.solvers.certificate import Proposal, State, certify
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.plan import FIRST_BLOCK, MAIN, Carry, Plan
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import StoppingRule

# So many problems take a Newton block at once, if they have at most so many variables in all. A
# larger block than the last fills a card by itself.
NEWTON_BATCH, NEWTON_VARIABLES, LARGEST_BATCHED = 32, 2**14, 2048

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
    return solve(jax.vmap(stored)(grams), problems, lambda _: True)


def solve(stack: StoredGram, problems: Problems, monitor: Callable[[Array], bool]) -> Solution:
    """With known values, the host chooses each round, and a kind is compiled at its first use."""

    def each(function: Callable[..., Any], *per_problem: Any) -> Any:
        return _each(function, stack, problems, per_problem)

    engine, n_variables = problems[0].engine, problems[1].shape[-1]
    block_sizes = engine.block_sizes(n_variables)
    if n_variables > engine.whole_set:
        # Beside so large a problem's SMO, the smallest block would not repay its compilation.
        block_sizes = (block_sizes[1], *block_sizes[1:])
    kinds: list[Callable[..., tuple[Proposal, Array]]] = [_all_starts, _all_smo]
    kinds += [partial(_some_blocks, size=size) for size in block_sizes]

    def one_round(carry: Carry) -> Carry:
        rounds = [partial(kind, stack, problems, *carry) for kind in kinds]
        proposals, served = switch(_next_kind(carry[1]), rounds)
        in_time = np.full(served.shape, monitor(carry[0].violation))
        return each(_settle, *carry, proposals, served, in_time)

    return plan.in_rounds(each, one_round, "auto", scope="batched_rounds")


@compiled("function")
def _each(function: Callable[..., Any], stack: StoredGram, problems: Problems, rest: Any) -> Any:
    """`function(qp, rule, *its rest)` for every problem."""

    def of_one(gram: Gram, problem: Problems, rest: Any) -> Any:
        qp, _, rule = problem
        return function(qp._replace(gram=gram), rule, *rest)

    return jax.vmap(jax.vmap(of_one, (None, 0, 0)))(stack, problems, rest)


@compiled()
def _next_kind(plans: Plan) -> Array:
    """SMO and the blocks take turns, each until no problem wants it, so that each serves many."""
    wanted = jnp.where(plans.going, plans.round, -1)
    has_had_block = (wanted == MAIN) & (plans.newton_rounds > 0) & (plans.smo_steps == 0)
    return jnp.where((wanted == MAIN).any() & ~has_had_block.any(), MAIN, wanted.max())


# Each kind of round gives a proposal for every problem, and the mask of those that it served.


@compiled()
def _all_starts(
    _: StoredGram, problems: Problems, __: State, plans: Plan
) -> tuple[Proposal, Array]:
    return jax.vmap(jax.vmap(plan.propose_start))(problems[1]), plans.going


@compiled()
def _all_smo(
    stack: StoredGram, problems: Problems, states: State, plans: Plan
) -> tuple[Proposal, Array]:
    wants = plans.going & (plans.round == MAIN)
    return _each(_smo_round, stack, problems, (states, jnp.where(wants, plans.max_steps, 0))), wants


@compiled("size")
def _some_blocks(
    stack: StoredGram, problems: Problems, states: State, plans: Plan, size: int
) -> tuple[Proposal, Array]:
    """For the problems that want the largest blocks. A larger one than wanted does no harm."""

    def of_one(which: Array, problem: Problems, state: State) -> Proposal:
        qp = problem[0]._replace(gram=OneOfSeveral(stack.diagonal[which], stack.matrix, which))
        return newton.propose_block(qp, state, jnp.int32(size), step_limit(size), capacity=size)

    wants = jnp.where(plans.going, plans.round, 0).ravel()
    room = NEWTON_VARIABLES // size if size <= LARGEST_BATCHED else 1
    wanted, among = lax.top_k(wants, min(NEWTON_BATCH, room, len(wants)))
    at = jnp.divmod(among, plans.going.shape[1])
    some = jax.vmap(of_one)(at[0], *jax.tree.map(lambda leaf: leaf[at], (problems, states)))
    unmoved = jax.vmap(jax.vmap(lambda beta: Proposal.of(beta, 0)))(states.beta)
    proposals = jax.tree.map(lambda every, part: every.at[at].set(part), unmoved, some)
    return proposals, jnp.zeros_like(plans.going).at[at].set(wanted >= FIRST_BLOCK)


def _smo_round(qp: QP, rule: StoppingRule, state: State, max_steps: Array) -> Proposal:
    return smo.propose(qp, None, rule, state, max_steps, lambda _: True)


def _settle(
    qp: QP,
    rule: StoppingRule,
    state: State,
    last: Plan,
    proposal: Proposal,
    served: Array,
    in_time: Array,
) -> Carry:
    certified = certify(qp, rule, state, proposal)
    after = plan.follow(
        qp, rule, certified, last, proposal.steps, in_time, solver="auto", low_rank=False
    )
    # Once time is up, those that are waiting for their round end too.
    changes = served | (last.going & ~in_time)
    return jax.tree.map(partial(jnp.where, changes), after, (state, last))
