"""The solver's loop for many small problems at once.

Each round is of one kind, for the problems that want it, and the others wait. On a CPU that shares
Python's cost among them. On a GPU, which one small problem leaves idle between tiny steps, it is
the rule for `vmap`, which would otherwise run every kind of round for every problem.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxsvm.problem.batches import select, with_part
from jaxsvm.problem.gram import OneOfSeveral, stored
from jaxsvm.problem.qp import QP
from jaxsvm.runtime import backends, threads
from jaxsvm.solvers import newton, plan, smo
from jaxsvm.solvers.certificate import Proposal, State, certify
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.plan import FIRST_BLOCK, Plan
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import Goal

# Matrices of a block's size that an interior-point step holds.
BLOCK_COPIES = 4

# Steps × variables in one round on a CPU: under a second's work, after which Ctrl-C is heard.
ROUND_WORK = 2**31
# A step's fixed cost, in variables.
STEP_OVERHEAD = 200

Solver = Callable[[QP, Array, Goal], Solution]


def repeat_in_numpy(
    one_round: Callable[..., tuple[State, Plan]], qp: QP, start: Array, carry: tuple[State, Plan]
) -> tuple[State, Plan]:
    """Take rounds until every problem of a batch in NumPy has ended."""
    while carry[1].going.any():
        among = _next_served(qp, carry[1])
        if len(among) == len(carry[1].going):
            carry = one_round(qp, start, carry)
        else:
            part = one_round(*select((qp, start, carry), among))
            carry = with_part(carry, among, part)
    return carry


def _next_served(qp: QP, plans: Any) -> np.ndarray:
    """Blocks go first, so that all can then take their SMO steps together."""
    kind = plans.round[plans.going].max()
    among = np.flatnonzero(plans.going & (plans.round == kind))
    if kind >= FIRST_BLOCK:
        work = 0.5 * plans.block_size[among].astype(float) ** 3
    else:
        steps = np.minimum(plans.max_steps[among], smo.whole_budget(qp.size))
        work = steps * float(qp.size + STEP_OVERHEAD)
    return among[: max((np.cumsum(work) <= ROUND_WORK).sum(), threads.n_threads())]


def batched_by_vmap(solve: Solver) -> Solver:
    """`solve`, which must be "auto", with a rule for `vmap` to any depth."""
    single = custom_vmap(solve)

    @single.def_vmap
    def rule(size: int, batched: Any, qp: QP, start: Array, goal: Goal) -> tuple[Solution, Any]:
        problems = _widen(size, _without_gram(*batched), _without_gram(qp, start, goal))
        axes = jax.tree.map(lambda flag: 0 if flag else None, batched[0].gram)
        if not any(jax.tree.leaves(batched[0].gram)):
            solution = _together(stored(qp.gram).matrix[None], jnp.zeros(size, jnp.int32), problems)
        elif size <= backends.current().matrices_per_batch(qp.gram.diagonal.shape[-1], start.dtype):
            matrices = jax.vmap(stored, (axes,))(qp.gram).matrix
            solution = _together(matrices, jnp.arange(size, dtype=jnp.int32), problems)
        else:
            everything = _widen(size, tuple(batched), (qp, start, goal))
            solution = lax.map(lambda arguments: single(*arguments), everything)
        return solution, jax.tree.map(lambda _: True, solution)

    return single


def _without_gram(qp: Any, start: Any, goal: Any) -> Any:
    return qp._replace(gram=None), start, goal


def _widen(size: int, batched: Any, tree: Any) -> Any:
    def widen(is_batched: bool, leaf: Array) -> Array:
        return leaf if is_batched else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))

    return jax.tree.map(widen, batched, tree)


@custom_vmap
def _together(matrices: Array, which: Array, problems: Any) -> Solution:
    """Problem k has the Gram matrix `matrices[which[k]]`."""
    diagonals = jnp.diagonal(matrices, axis1=1, axis2=2)

    def each(function: Callable[..., Any], *per_problem: Any, among: Any = slice(None)) -> Any:
        def of_one(which: Array, problem: Any, *rest: Any) -> Any:
            qp, start, goal = problem
            gram = OneOfSeveral(diagonals[which], matrices, which)
            return function(qp._replace(gram=gram), start, goal, *rest)

        return jax.vmap(of_one)(*jax.tree.map(lambda x: x[among], (which, problems, *per_problem)))

    def all_starts(states: State, plans: Plan) -> tuple[Proposal, Array]:
        return each(lambda _, start, __: plan.propose_start(start)), plans.going

    def all_smo(states: State, plans: Plan) -> tuple[Proposal, Array]:
        return each(_smo_round, states, jnp.where(plans.going, plans.max_steps, 0)), plans.going

    def some_blocks(size: int, states: State, plans: Plan) -> tuple[Proposal, Array]:
        """For the problems that want the largest blocks. A larger one than wanted does no harm."""
        backend = backends.current()
        room = backend.matrices_per_batch(size, matrices.dtype) // BLOCK_COPIES
        wants = jnp.where(plans.going & (plans.round >= FIRST_BLOCK), plans.round, 0)
        wanted, among = lax.top_k(wants, max(min(backend.newton_batch, room, len(which)), 1))
        some = each(partial(_newton_round, size), states, among=among)
        unmoved = jax.vmap(Proposal.of, (0, None))(states.beta, 0)
        proposals = jax.tree.map(lambda every, part: every.at[among].set(part), unmoved, some)
        return proposals, jnp.zeros_like(plans.going).at[among].set(wanted > 0)

    ladder = backends.current().ladder(problems[1].shape[1])
    rounds: list[Any] = [all_starts, all_smo, *(partial(some_blocks, size) for size in ladder)]

    def one_round(carry: tuple[State, Plan]) -> tuple[State, Plan]:
        # Blocks go first, so that all can then take their SMO steps together.
        proposals, served = lax.switch(
            jnp.where(carry[1].going, carry[1].round, 0).max(), rounds, *carry
        )
        return each(_settle, *carry, proposals, served)

    first = each(lambda qp, _, goal: plan.begin(qp, goal))
    states, plans = lax.while_loop(lambda carry: carry[1].going.any(), one_round, first)
    return each(_conclude, states, plans)


@_together.def_vmap
def _merge_batches(
    size: int, batched: Any, matrices: Array, which: Array, problems: Any
) -> tuple[Solution, Any]:
    which, problems = _widen(size, tuple(batched[1:]), (which, problems))
    if batched[0] and size * matrices.shape[1] > backends.current().matrices_per_batch(
        matrices.shape[-1], matrices.dtype
    ):
        solution = lax.map(lambda arguments: _together(*arguments), (matrices, which, problems))
        return solution, jax.tree.map(lambda _: True, solution)
    if batched[0]:
        which += matrices.shape[1] * jnp.arange(size, dtype=jnp.int32)[:, None]
        matrices = lax.collapse(matrices, 0, 2)
    merged = _together(matrices, *jax.tree.map(lambda x: lax.collapse(x, 0, 2), (which, problems)))
    solution = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), merged)
    return solution, jax.tree.map(lambda _: True, solution)


def _smo_round(qp: QP, _: Array, goal: Goal, state: State, max_steps: Array) -> Proposal:
    return smo.propose(qp, None, goal, state, max_steps, lambda _: True)


def _newton_round(size: int, qp: QP, _: Array, __: Goal, state: State) -> Proposal:
    return newton.propose_block(qp, state, jnp.int32(size), step_limit(size), capacity=size)


def _settle(
    qp: QP, _: Array, goal: Goal, state: State, last: Plan, proposal: Proposal, served: Array
) -> tuple[State, Plan]:
    certified = certify(qp, goal, state, proposal)
    after = plan.follow(
        qp, goal, certified, last, proposal.steps, True, solver="auto", low_rank=False
    )
    return jax.tree.map(partial(jnp.where, served), after, (state, last))


def _conclude(qp: QP, _: Array, goal: Goal, state: State, last: Plan) -> Solution:
    return plan.solution(qp, state, last.newton_rounds, solver="auto")
