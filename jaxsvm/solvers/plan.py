"""The loop that every solve runs: propose a point, certify it, and plan the next round."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jax import named_scope

from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, namespace, pick
from jaxsvm.runtime.control import while_loop
from jaxsvm.solvers import blocks, newton
from jaxsvm.solvers.certificate import Proposal, State, blank_state
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Solution, Status
from jaxsvm.solvers.settings import StoppingRule

# An ordinary problem takes SMO under this many steps, and this many more for each variable. It
# should never need a Newton block.
ORDINARY_STEPS, ORDINARY_STEPS_PER_VARIABLE = 3000, 5
# Rounds of OSQP, and of Newton blocks per thousand variables, that count as the iteration limit.
MAX_OSQP_ROUNDS = 8
MAX_NEWTON_ROUNDS = 100

# A round's index. Newton's follow: a block for each capacity, and then the low-rank one.
START, MAIN, FIRST_BLOCK = 0, 1, 2


class Plan(NamedTuple):
    """What the next round is."""

    round: Array
    max_steps: Array
    block_size: Array
    smo_steps: Array  # since the last Newton round
    newton_rounds: Array
    violation: Array  # before the round
    going: Array


Carry = tuple[State, Plan]


def in_rounds(
    each: Callable[..., Any],
    next_round: Callable[[Carry], Carry],
    solver: str,
    scope: str = "rounds",
    first_violation: Array | None = None,
) -> Solution:
    """For one problem or many. `each(f, *args)` is `f(qp, rule, *its args)` for every problem.

    `first_violation` is the one before any steps that led to the first round's point.
    """
    state, plan = each(_begin)
    if first_violation is not None:
        plan = plan._replace(violation=first_violation)
    with named_scope(scope):
        state, plan = while_loop(lambda carry: carry[1].going.any(), next_round, (state, plan))
    return each(_solution_by(solver), state, plan.newton_rounds)


def _begin(qp: QP, rule: StoppingRule) -> Carry:
    xp = namespace(qp.linear)
    finite = xp.isfinite(qp.gram.diagonal).all(axis=0)
    status = xp.where(finite, Status.RUNNING.code, Status.OVERFLOW.code)
    status = xp.where(rule.valid_input, status, Status.INVALID_INPUT.code)
    zero, state = xp.zeros_like(status), blank_state(qp)._replace(status=status)
    going = status == Status.RUNNING.code
    return state, Plan(zero + START, zero, zero, zero, zero, state.violation, going)


def propose_start(start: Array) -> Proposal:
    xp = namespace(start)
    return Proposal.of(xp.where(xp.isfinite(start), start, 0), 0)


def follow(
    qp: QP,
    rule: StoppingRule,
    state: State,
    last: Plan,
    steps: Array,
    in_time: Array | bool,
    solver: str,
    low_rank: bool,
) -> Carry:
    """Choose the next round, or end the solve if its budget is spent."""
    xp = namespace(qp.linear)
    after_newton = last.round >= FIRST_BLOCK
    plan = Plan(
        round=xp.full_like(last.round, MAIN),
        max_steps=rule.max_iter - state.iterations,
        block_size=last.block_size,
        smo_steps=xp.where(after_newton, 0, last.smo_steps + steps),
        newton_rounds=last.newton_rounds + after_newton.astype(xp.int32),
        violation=state.violation,
        going=last.going,
    )
    spent = xp.array(False)
    if qp.engine.on_host and (state.status != Status.RUNNING.code).all():
        return state, plan._replace(going=xp.zeros_like(last.going))
    if solver in ("osqp", "primal"):
        spent = state.rounds > MAX_OSQP_ROUNDS
    elif solver == "newton":
        newton_round, size, _ = _newton_round(qp, state, plan, low_rank)
        plan = plan._replace(round=newton_round, block_size=size)
        spent = plan.newton_rounds >= MAX_NEWTON_ROUNDS * (1 + qp.size // 1000)
    elif solver == "auto":
        plan = _smo_or_newton(qp, rule, state, last, plan, low_rank)

    cut_short = xp.where(spent, Status.ITERATION_LIMIT.code, Status.RUNNING.code)
    cut_short = xp.where(in_time, cut_short, Status.TIME_LIMIT.code)
    status = xp.where(state.status == Status.RUNNING.code, cut_short, state.status)
    return state._replace(status=status), plan._replace(going=status == Status.RUNNING.code)


def ordinary_steps(qp: QP, rule: StoppingRule, low_rank: bool) -> Array:
    """The steps that SMO takes before a Newton round is first considered."""
    alone = ORDINARY_STEPS + (0 if low_rank else ORDINARY_STEPS_PER_VARIABLE * qp.size)
    among_many = max(qp.size, qp.engine.least_steps)
    return namespace(rule.one_of_many).where(rule.one_of_many, among_many, alone)


def _smo_or_newton(
    qp: QP, rule: StoppingRule, state: State, last: Plan, plan: Plan, low_rank: bool
) -> Plan:
    """Turn to Newton once SMO has spent what that would cost, or sooner if it plainly will."""
    xp = namespace(qp.linear)
    newton_round, size, cost = _newton_round(qp, state, plan, low_rank)
    least_steps = qp.engine.least_steps
    ordinary = ordinary_steps(qp, rule, low_rank)
    least = xp.where(plan.newton_rounds == 0, ordinary, least_steps).astype(xp.int32)

    # SMO converges linearly, so its last round's pace says how many steps are left.
    steps = (plan.smo_steps - last.smo_steps).astype(state.violation.dtype)
    pace = xp.log(last.violation / state.violation) / steps
    crawling = xp.log(state.violation / state.target) > 2 * cost.astype(pace.dtype) * pace
    due = xp.maximum(xp.where(crawling, cost // 8, cost), least)
    switch = (plan.smo_steps >= due) | ((state.stalls > 0) & (last.round == MAIN))
    # The block that is needed shrinks as SMO goes on, so look again whenever its steps double.
    allowance = xp.maximum(xp.minimum(plan.smo_steps, due - plan.smo_steps), least_steps)
    allowance = xp.where(plan.smo_steps == 0, least, allowance)
    return plan._replace(
        round=xp.where(switch, newton_round, plan.round),
        max_steps=xp.minimum(plan.max_steps, allowance),
        block_size=size,
    )


def _newton_round(qp: QP, state: State, plan: Plan, low_rank: bool) -> tuple[Array, Array, Array]:
    """The Newton round that suits this point, its block's size, and its cost in SMO steps."""
    xp = namespace(qp.linear)
    capacities = blocks.capacities(qp)
    block_sizes, (fixed, cubic) = qp.engine.block_sizes(qp.size), qp.engine.block_cost
    rounds = [
        (FIRST_BLOCK + bisect_left(capacities, size), size, fixed + cubic * (size / 1000) ** 3)
        for size in block_sizes
    ]
    rounds.append((FIRST_BLOCK + len(capacities), 0, 0))
    # A block that made no progress was too small.
    which = xp.minimum(newton.size_needed(qp, state) + 2 * state.stalls, len(block_sizes) - 1)
    which = xp.where((plan.newton_rounds == 0) & low_rank, len(block_sizes), which)
    index, size, cost = pick(np.array(rounds).astype(np.int32), which).T
    return index, size, cost


@cache  # `jit` knows a function by its identity
def _solution_by(solver: str) -> Callable[..., Solution]:
    return partial(_solution, solver=solver)


def _solution(qp: QP, _: StoppingRule, state: State, newton_rounds: Array, solver: str) -> Solution:
    xp = namespace(qp.linear)
    names, gap = SOLVER_NAMES, qp.duality_gap(state.beta, state.residual, state.bias)
    if solver == "auto":
        used = (newton_rounds > 0).astype(xp.int32)
    else:
        used = xp.full_like(newton_rounds, names.index("osqp" if solver == "primal" else solver))
    report = Report(
        status=Name(state.status, STATUS_NAMES),
        solver=Name(used, names),
        iterations=state.iterations,
        kkt_violation=state.violation,
        duality_gap=xp.where(xp.isnan(state.violation), state.violation, gap),
    )
    return Solution(state.beta, state.bias, state.residual, report)
