"""Rounds for many small problems at once on a GPU, which any one of them would leave idle.

Each round is of one kind. The problems that want that kind take it, and the others wait. This
serves an eager search. It is also the batching rule of a solve, since plain `vmap` would run every
kind of round for every problem.

Arrays begin with two axes: one for the Gram matrices, and one for the problems that share each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, named_scope
from jax.custom_batching import custom_vmap

from jaxsvm.gram.matrices import Gram, OneOfSeveral, StoredGram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, T
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import map_in_batches, switch, while_loop
from jaxsvm.solvers import newton, plan, smo
from jaxsvm.solvers.certificate import Proposal, State, certify
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.plan import FIRST_BLOCK, MAIN, Carry, Plan
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import StoppingRule

# Up to so many problems take a Newton block at once, with at most so many variables in all. A block
# of more variables than the third number fills a card by itself.
NEWTON_BATCH, NEWTON_VARIABLES, LARGEST_BATCHED = 32, 2**14, 2048

Solver = Callable[[QP, Array, StoppingRule], Solution]
# Each problem is a QP without its Gram matrix, a start and a stopping rule.
Problems = tuple[QP, Array, StoppingRule]


def under_vmap(solve: Solver, room: int) -> Solver:
    """Give the solver "auto" a batching rule, which holds up to `room` matrices at a time.

    The innermost `vmap` turns `one` into `many`. Each further `vmap` joins its axis to one of the
    two that `many` has: to the first if the matrix varies along it, and otherwise to the second.
    """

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
    """Give the new batch axis to the leaves that lack it."""

    def widen(is_batched: bool, leaf: Array) -> Array:
        return leaf if is_batched else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))

    return jax.tree.map(widen, batched, tree)


def _collapsed(tree: T, axis: int) -> T:
    """Join this axis and the next into one."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, axis, axis + 2), tree)


def _swapped(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


@compiled()
def _solve(grams: Gram, problems: Problems) -> Solution:
    return solve(jax.vmap(stored)(grams), problems, lambda _: True)


def solve(stack: StoredGram, problems: Problems, monitor: Callable[[Array], bool]) -> Solution:
    """Solve all the problems on this stack of matrices, for as long as `monitor` allows.

    With known values the host chooses each round, so a kind is compiled only at its first use.
    """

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
        return each(_certify_and_plan, *carry, proposals, served, in_time)

    carry = each(plan.begin)
    with named_scope("batched_rounds"):
        carry = while_loop(plan.is_going, one_round, carry)
    return each(plan.finish, *carry)


@compiled("function")
def _each(function: Callable[..., Any], stack: StoredGram, problems: Problems, rest: Any) -> Any:
    """Apply `function(qp, rule, *rest)` to every problem, with its own part of `rest`."""

    def of_one(gram: Gram, problem: Problems, rest: Any) -> Any:
        qp, _, rule = problem
        return function(qp._replace(gram=gram), rule, *rest)

    return jax.vmap(jax.vmap(of_one, (None, 0, 0)))(stack, problems, rest)


@compiled()
def _next_kind(plans: Plan) -> Array:
    """Choose the kind of the next round.

    SMO runs until no problem wants it, and then the blocks do, so that each round serves many.
    """
    wanted = jnp.where(plans.going, plans.round, -1)
    has_had_block = (wanted == MAIN) & (plans.newton_rounds > 0) & (plans.smo_steps == 0)
    return jnp.where((wanted == MAIN).any() & ~has_had_block.any(), MAIN, wanted.max())


# Each kind of round gives a proposal for every problem, and the mask of those that it served.


@compiled()
def _all_starts(
    _: StoredGram, problems: Problems, __: State, plans: Plan
) -> tuple[Proposal, Array]:
    return _unmoved(problems[1]), plans.going


def _unmoved(beta: Array) -> Proposal:
    """Propose for every problem the point that it is given."""
    return Proposal.of(beta, jnp.zeros(beta.shape[:2], jnp.int32))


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
    """Serve the problems that want the largest blocks. A larger one than wanted does no harm."""

    def of_one(which: Array, problem: Problems, state: State) -> Proposal:
        qp = problem[0]._replace(gram=OneOfSeveral(stack.diagonal[which], stack.matrix, which))
        return newton.propose_block(qp, state, jnp.int32(size), step_limit(size), capacity=size)

    wants = jnp.where(plans.going, plans.round, 0).ravel()
    room = NEWTON_VARIABLES // size if size <= LARGEST_BATCHED else 1
    wanted, among = lax.top_k(wants, min(NEWTON_BATCH, room, len(wants)))
    at = jnp.divmod(among, plans.going.shape[1])
    some = jax.vmap(of_one)(at[0], *jax.tree.map(lambda leaf: leaf[at], (problems, states)))
    proposals = jax.tree.map(
        lambda every, part: every.at[at].set(part), _unmoved(states.beta), some
    )
    return proposals, jnp.zeros_like(plans.going).at[at].set(wanted >= FIRST_BLOCK)


def _smo_round(qp: QP, rule: StoppingRule, state: State, max_steps: Array) -> Proposal:
    return smo.propose(qp, rule, state, max_steps, lambda _: True)


def _certify_and_plan(
    qp: QP,
    rule: StoppingRule,
    state: State,
    last: Plan,
    proposal: Proposal,
    served: Array,
    in_time: Array,
) -> Carry:
    """End the round for one problem, which is left as it was if the round did not serve it."""
    certified = certify(qp, rule, state, proposal)
    after = plan.follow(qp, rule, certified, last, proposal.steps, in_time)
    # Once time is up, those that are waiting for their round end too.
    changes = served | (last.going & ~in_time)
    return jax.tree.map(partial(jnp.where, changes), after, (state, last))
