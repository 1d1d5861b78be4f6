"""The loop that every solver runs in: propose a point, certify it, and plan the next round."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxsvm.problem.batches import GramBatch
from jaxsvm.problem.gram import Gram, KernelGram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.rows.matrix import lengths_of, width_of
from jaxsvm.runtime import backends, deadline, sizes
from jaxsvm.runtime.control import (
    choose,
    in_numpy,
    is_traced,
    one_at_a_time,
    repeat,
    steering,
    under_jit,
)
from jaxsvm.solvers import batch, blocks, chunking, newton, smo, together
from jaxsvm.solvers.certificate import Proposal, State, certify, uncertified
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.plan import Plan, begin, follow, propose_start, solution
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import Goal, Settings
from jaxsvm.solvers.watch import Follower, Watch

# A low-rank step's passes over its vectors take about as long as this many more features.
PASSES_PER_STEP = 30


def solve(qp: QP, start: Array, goal: Goal, settings: Settings, watch: Watch) -> Solution:
    """Solve the QP from `start`, which need not be feasible."""
    if settings.solver in ("osqp", "primal") and qp.size > sizes.OSQP_LIMIT:
        raise ValueError(
            f"OSQP holds the whole problem in memory and takes at most {sizes.OSQP_LIMIT} "
            f"variables, not {qp.size}. Use solver='auto', with kernels.Linear() for a linear SVM."
        )
    if under_jit():  # even if every value is known, the loops must then be XLA's
        goal = jax.device_put(goal)
    if is_traced((qp, start, goal)):
        watch.refuse_budget()
    alone = partial(_solve, settings=settings, watch=watch)
    if is_traced((qp, start, goal)) and (
        room := settings.batch_size(qp.n_rows, start.dtype, watch)
    ):
        return together.under_vmap(alone, room)(qp, start, goal)
    return one_at_a_time(alone, qp, start, goal)


def _quicker_gram(qp: QP, settings: Settings) -> Gram | None:
    """For SMO's steps: in float32, and stored if the rows are wide and it has room."""
    rounded = qp.gram.single_precision()
    gram = qp.gram if rounded is None else rounded
    if not (in_numpy() and isinstance(gram, KernelGram) and gram.mesh is None):
        return rounded
    is_wide = lengths_of(gram.rows) is None and width_of(gram.rows) >= sizes.WIDE_ROW
    if is_wide and settings.stores(gram, reused=True) and qp.size <= backends.current().whole_set:
        return stored(gram, qp.rows_in(qp.constraints.movable))
    return rounded


@steering  # also under an eager `grad`, so that the rounds and their plan agree on the blocks
def _solve(qp: QP, start: Array, goal: Goal, settings: Settings, watch: Watch) -> Solution:
    solver, source = settings.solver, qp.gram
    features, follower = source.features(), Follower(watch, goal.tol, math.prod(start.shape[1:]))
    if settings.stores(source):
        qp = qp._replace(
            gram=stored(source, qp.rows_in(qp.constraints.movable) if in_numpy() else None)
        )
    rounded = _quicker_gram(qp, settings) if solver in ("auto", "smo") else None

    def rounds(qp: QP, start: Array, state: State, plan: Plan) -> list[Callable[[], Proposal]]:
        """Those that the solver can take, in the order of their indices."""
        first = partial(propose_start, start)
        if solver in ("osqp", "primal"):
            from jaxsvm.solvers import osqp  # importing jaxopt is slow

            if solver == "primal":
                return [first, partial(osqp.propose_primal, qp, source, state, plan.max_steps)]
            return [first, partial(osqp.propose_dual, qp, state, plan.max_steps)]

        main = partial(smo.propose, qp, rounded, goal, state, plan.max_steps, follower)
        if isinstance(qp.gram, GramBatch) and qp.gram.is_partial:
            main = partial(chunking.propose, qp, goal, state, plan.max_steps, follower)
        if solver == "smo":
            return [first, main]

        def block(capacity: int) -> Proposal:
            propose = partial(newton.propose_block, qp, state, plan.block_size, capacity=capacity)
            return follower.within_time(propose, step_limit(capacity), start.size * capacity**2)

        def low_rank(features: Array) -> Proposal:
            propose = partial(newton.propose_low_rank, qp, features, state)
            work = start.size * (features.shape[1] + PASSES_PER_STEP) ** 2
            return follower.within_time(propose, step_limit(qp.size), work)

        newtons = [partial(block, capacity) for capacity in blocks.capacities(qp)]
        newtons += [] if features is None else [partial(low_rank, features)]
        return [first, first if solver == "newton" else main, *newtons]

    def one_round(qp: QP, start: Array, carry: tuple[State, Plan]) -> tuple[State, Plan]:
        state, plan = carry
        proposal = choose(plan.round.max(), rounds(qp, start, state, plan))
        try:
            with deadline.until(watch.last_moment):
                state = certify(qp, goal, state, proposal, rounded)
        except deadline.OutOfTimeError:
            state = uncertified(qp, state, proposal)
        how: Any = {"solver": solver, "low_rank": features is not None}
        return follow(qp, goal, state, plan, proposal.steps, follower(state.violation), **how)

    first = begin(qp, goal)
    if isinstance(qp.gram, GramBatch):
        state, plan = batch.repeat_in_numpy(one_round, qp, start, first)
    else:
        with jax.named_scope("rounds"):
            state, plan = repeat(lambda carry: carry[1].going, partial(one_round, qp, start), first)
    return solution(qp, state, plan.newton_rounds, solver=solver)
