"""The choice of the solver for the next round, and of how many steps it may take.

SMO is quickest on most problems, but crawls where Q is badly conditioned, as it is at a large C.
A Newton block costs about the same whatever the conditioning. So the solver "auto" runs SMO until
it has spent what a block would cost, and then tries the block.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, namespace, pick
from jaxsvm.solvers import blocks, newton
from jaxsvm.solvers.certificate import State, initial_state
from jaxsvm.solvers.report import SOLVER_NAMES, Report, Solution, Status, first_status
from jaxsvm.solvers.settings import StoppingRule

# An ordinary problem takes SMO under this many steps, and this many more for each variable. It
# should never need a Newton block.
ORDINARY_STEPS, ORDINARY_STEPS_PER_VARIABLE = 3000, 5
# So many rounds of OSQP, or of Newton per thousand variables, count as the iteration limit.
MAX_OSQP_ROUNDS, MAX_NEWTON_ROUNDS = 8, 100

# The kinds of round are numbered. START certifies the starting point, and MAIN is SMO or OSQP. From
# FIRST_BLOCK on there is a Newton block for each of `blocks.capacities`, and then the low-rank one.
START, MAIN, FIRST_BLOCK = 0, 1, 2


class Plan(NamedTuple):
    """The next round, and the history on which the one after it will be chosen."""

    round: Array  # its kind
    max_steps: Array
    block_size: Array  # the number of variables, if it is a Newton block
    smo_steps: Array  # the steps since the last Newton round
    newton_rounds: Array
    violation: Array  # the violation before this round
    going: Array  # whether there is to be a round at all


Carry = tuple[State, Plan]


def begin(qp: QP, rule: StoppingRule) -> Carry:
    """Return the state before any round, and the plan to certify the starting point."""
    state = initial_state(qp, rule)
    zero = state.rounds
    return state, Plan(
        round=zero + START,
        max_steps=zero,
        block_size=zero,
        smo_steps=zero,
        newton_rounds=zero,
        violation=state.violation,
        going=state.status == Status.RUNNING.code,
    )


def is_going(carry: Carry) -> Array:
    """Say whether any problem wants another round."""
    return carry[1].going.any()


def follow(
    qp: QP,
    rule: StoppingRule,
    state: State,
    last: Plan,
    steps: Array,
    in_time: Array | bool,
    solver: str = "auto",
) -> Carry:
    """Plan what follows the round `last`, which took `steps`, or end a solve past its budget."""
    xp = namespace(qp.linear)
    was_newton = last.round >= FIRST_BLOCK
    plan = last._replace(
        round=xp.full_like(last.round, MAIN),
        max_steps=rule.max_iter - state.iterations,
        smo_steps=xp.where(was_newton, 0, last.smo_steps + steps),
        newton_rounds=last.newton_rounds + was_newton.astype(xp.int32),
        violation=state.violation,
        going=state.status == Status.RUNNING.code,
    )
    if qp.engine.on_host and not plan.going.any():
        return state, plan

    is_spent = xp.array(False)
    if solver in ("osqp", "primal"):
        is_spent = state.rounds > MAX_OSQP_ROUNDS
    elif solver == "newton":
        kind, size, _ = _newton_round(qp, state, plan)
        plan = plan._replace(round=kind, block_size=size)
        is_spent = plan.newton_rounds >= MAX_NEWTON_ROUNDS * (1 + qp.size // 1000)
    elif solver == "auto":
        plan = _smo_or_newton(qp, rule, state, last, plan)
    limits = {Status.TIME_LIMIT: xp.logical_not(in_time), Status.ITERATION_LIMIT: is_spent}
    status = xp.where(plan.going, first_status(limits), state.status)
    return state._replace(status=status), plan._replace(going=status == Status.RUNNING.code)


def ordinary_steps(qp: QP, rule: StoppingRule) -> Array:
    """Return the number of steps that SMO takes before a Newton round is first considered."""
    per_variable = ORDINARY_STEPS_PER_VARIABLE if qp.features is None else 0
    alone = ORDINARY_STEPS + per_variable * qp.size
    among_many = max(qp.size, qp.engine.least_steps)
    return namespace(rule.one_of_many).where(rule.one_of_many, among_many, alone)


def _smo_or_newton(qp: QP, rule: StoppingRule, state: State, last: Plan, plan: Plan) -> Plan:
    """Turn to Newton once SMO has spent what that would cost, or sooner if it plainly will."""
    xp, least_steps = namespace(qp.linear), qp.engine.least_steps
    newton_kind, size, cost = _newton_round(qp, state, plan)
    least = xp.where(plan.newton_rounds == 0, ordinary_steps(qp, rule), least_steps)
    least = least.astype(xp.int32)

    # SMO converges linearly, so the rate of its last round says how many steps are left.
    steps = (plan.smo_steps - last.smo_steps).astype(state.violation.dtype)
    rate = xp.log(last.violation / state.violation) / steps
    is_crawling = xp.log(state.violation / state.target) > 2 * cost.astype(rate.dtype) * rate
    due = xp.maximum(xp.where(is_crawling, cost // 8, cost), least)
    turns = (plan.smo_steps >= due) | ((state.stalls > 0) & (last.round == MAIN))

    # The block that is needed shrinks as SMO goes on, so look again whenever its steps double.
    allowance = xp.maximum(xp.minimum(plan.smo_steps, due - plan.smo_steps), least_steps)
    return plan._replace(
        round=xp.where(turns, newton_kind, plan.round),
        max_steps=xp.minimum(plan.max_steps, xp.where(plan.smo_steps == 0, least, allowance)),
        block_size=size,
    )


def _newton_round(qp: QP, state: State, plan: Plan) -> tuple[Array, Array, Array]:
    """Return the kind of Newton round for this point, its size, and its cost in SMO steps."""
    xp, capacities = namespace(qp.linear), blocks.capacities(qp)
    block_sizes, (fixed, cubic) = qp.engine.block_sizes(qp.size), qp.engine.block_cost
    choices = [
        (FIRST_BLOCK + bisect_left(capacities, size), size, fixed + cubic * (size / 1000) ** 3)
        for size in block_sizes
    ]
    low_rank = (FIRST_BLOCK + len(capacities), 0, 0)
    # A block that made no progress was too small.
    which = xp.minimum(newton.size_needed(qp, state) + 2 * state.stalls, len(choices) - 1)
    which = xp.where((plan.newton_rounds == 0) & (qp.features is not None), len(choices), which)
    kind, size, cost = pick(np.array([*choices, low_rank]).astype(np.int32), which).T
    return kind, size, cost


def finish(qp: QP, _: StoppingRule, state: State, plan: Plan, solver: str = "auto") -> Solution:
    """Return the solution at the last state. It reports Newton if any round was Newton's."""
    xp = namespace(qp.linear)
    if solver == "auto":
        used = (plan.newton_rounds > 0).astype(xp.int32)
    else:
        used = xp.full_like(plan.round, SOLVER_NAMES.index(solver.replace("primal", "osqp")))
    gap = qp.duality_gap(state.beta, state.residual, state.bias)
    gap = xp.where(xp.isnan(state.violation), state.violation, gap)
    report = Report.of(state.status, used, state.iterations, state.violation, gap)
    return Solution(state.beta, state.bias, state.residual, report)
