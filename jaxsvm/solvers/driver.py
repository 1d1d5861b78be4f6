"""The loop that every solver runs in: propose a point, certify it, and plan the next round."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm import sizes
from jaxsvm.control import choose, compiled, is_traced, one_at_a_time, repeat
from jaxsvm.problem.gram import Gram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.solvers import newton, smo
from jaxsvm.solvers.certificate import Proposal, State, blank_state, certify
from jaxsvm.solvers.report import STATUS_NAMES, Name, Report, Solution, Status
from jaxsvm.solvers.settings import Goal, Settings

# A Newton block of size m takes about as long as this many SMO steps, times (m / 1000)³.
BLOCK_COST = float(os.environ.get("BC", 100_000))
# An ordinary problem takes SMO a few steps per variable, and should never compile a Newton block.
ORDINARY_STEPS = int(os.environ.get("OS", 5))
# SMO's least allowance, at first and between blocks.
FIRST_STEPS, LATER_STEPS = 3000, 500
# Rounds of OSQP, and of Newton blocks per thousand variables, that count as the iteration limit.
MAX_OSQP_ROUNDS = 8
MAX_NEWTON_ROUNDS = 100

# A round's index in `_rounds`. Newton's blocks follow, one for each rung, and then the low-rank one.
START, MAIN, FIRST_BLOCK = 0, 1, 2


class Plan(NamedTuple):
    """What the next round is."""

    round: Array
    max_steps: Array
    smo_steps: Array  # since the last Newton round
    newton_rounds: Array
    going: Array


def solve(qp: QP, start: Array, goal: Goal, settings: Settings) -> Solution:
    """Solve the QP from `start`, which need not be feasible."""
    if settings.solver in ("osqp", "primal") and qp.size > sizes.OSQP_LIMIT:
        raise ValueError(
            f"OSQP holds the whole problem in memory and takes at most {sizes.OSQP_LIMIT} "
            f"variables, not {qp.size}. Use solver='auto', with kernels.Linear() for a linear SVM."
        )
    settings.watch.begin(goal.tol, is_traced((qp, start, goal)))
    return one_at_a_time(partial(_solve, settings=settings), qp, start, goal)


def _solve(qp: QP, start: Array, goal: Goal, settings: Settings) -> Solution:
    solver, source = settings.solver, qp.gram
    low_rank = source.features() is not None
    if qp.n_rows <= sizes.STORED_ROWS and settings.can_store(qp.n_rows, qp.linear.dtype):
        # Besides saving time, this lets all kernels and widths share one compiled solver.
        qp = qp._replace(gram=stored(source))

    def one_round(carry: tuple[State, Plan]) -> tuple[State, Plan]:
        state, plan = carry
        proposal = choose(plan.round, _rounds(qp, source, start, goal, settings, state, plan))
        state = certify(qp, goal, state, proposal)
        if os.environ.get("DBG"): print("  round", plan.round, "steps", proposal.steps, "viol", state.violation, "free", qp.constraints.free(state.beta).sum(), "sv", (state.beta != 0).sum(), "rough", state.rough_tiles, "stalls", state.stalls, "target", state.target, "max", abs(state.beta).max(), __import__("time").monotonic() % 100)
        in_time = settings.watch(state.violation)
        return _plan(qp, goal, state, plan, proposal.steps, in_time, solver, low_rank)

    state, plan = repeat(lambda carry: carry[1].going, one_round, _begin(qp, goal))
    return _solution(qp, state, plan, solver)


def _rounds(
    qp: QP, source: Gram, start: Array, goal: Goal, settings: Settings, state: State, plan: Plan
) -> list[Callable[[], Proposal]]:
    """The rounds that a solver can take, in the order of their indices."""
    solver, features = settings.solver, source.features()
    first = partial(_propose_start, qp, start)
    if solver in ("osqp", "primal"):
        from jaxsvm.solvers import osqp  # importing jaxopt is slow

        if solver == "primal":
            return [first, partial(osqp.propose_primal, qp, source, state, plan.max_steps)]
        return [first, partial(osqp.propose_dual, qp, state, plan.max_steps)]

    main = partial(smo.propose, qp, goal, state, plan.max_steps, settings.watch)
    if solver == "smo":
        return [first, main]
    rounds: list[Callable[[], Proposal]] = [first, first if solver == "newton" else main]
    rounds += [partial(newton.propose_block, qp, state, size=m) for m in sizes.ladder(qp.size)]
    if features is not None:
        rounds.append(partial(newton.propose_low_rank, qp, features, state))
    return rounds


@compiled()
def _begin(qp: QP, goal: Goal) -> tuple[State, Plan]:
    finite = jnp.isfinite(qp.gram.diagonal).all()
    status = jnp.where(finite, Status.RUNNING.code, Status.OVERFLOW.code)
    status = jnp.where(goal.valid_input, status, Status.INVALID_INPUT.code)
    zero = jnp.int32(0)
    plan = Plan(jnp.int32(START), zero, zero, zero, status == Status.RUNNING.code)
    return blank_state(qp)._replace(status=status), plan


@compiled()
def _propose_start(qp: QP, start: Array) -> Proposal:
    return Proposal.of(qp.constraints.project(jnp.where(jnp.isfinite(start), start, 0)), 0)


@compiled("solver", "low_rank")
def _plan(
    qp: QP,
    goal: Goal,
    state: State,
    last: Plan,
    steps: Array,
    in_time: bool,
    solver: str,
    low_rank: bool,
) -> tuple[State, Plan]:
    """Choose the next round, or end the solve if its budget is spent."""
    after_newton = last.round >= FIRST_BLOCK
    plan = Plan(
        round=jnp.int32(MAIN),
        max_steps=goal.max_iter - state.iterations,
        smo_steps=jnp.where(after_newton, 0, last.smo_steps + steps),
        newton_rounds=last.newton_rounds + after_newton.astype(jnp.int32),
        going=last.going,
    )
    spent = jnp.array(False)
    if solver in ("osqp", "primal"):
        spent = state.rounds > MAX_OSQP_ROUNDS
    elif solver == "newton":
        plan = plan._replace(round=_newton_round(qp, state, plan, low_rank)[0])
        spent = plan.newton_rounds >= MAX_NEWTON_ROUNDS * (1 + qp.size // 1000)
    elif solver == "auto":
        # Turning to Newton once SMO has spent what that would cost loses at most half the time to
        # whichever method is the wrong one.
        newton_round, cost = _newton_round(qp, state, plan, low_rank)
        allowance = cost - plan.smo_steps
        switch = (allowance <= 0) | ((state.stalls > 0) & ~after_newton)
        plan = plan._replace(
            round=jnp.where(switch, newton_round, plan.round),
            max_steps=jnp.minimum(plan.max_steps, jnp.maximum(allowance, LATER_STEPS)),
        )

    cut_short = jnp.where(spent, Status.ITERATION_LIMIT.code, Status.RUNNING.code)
    cut_short = jnp.where(in_time, cut_short, Status.TIME_LIMIT.code)
    status = jnp.where(state.status == Status.RUNNING.code, cut_short, state.status)
    return state._replace(status=status), plan._replace(going=status == Status.RUNNING.code)


def _newton_round(qp: QP, state: State, plan: Plan, low_rank: bool) -> tuple[Array, Array]:
    """The Newton round that suits this point, and its cost in SMO steps."""
    ladder = sizes.ladder(qp.size)
    # A block that settled nothing was too small.
    rung = jnp.minimum(newton.rung_needed(qp, state) + state.stalls, len(ladder) - 1)
    costs = jnp.array([int(BLOCK_COST * (size / 1000) ** 3) for size in ladder], jnp.int32)
    first = plan.newton_rounds == 0
    least = jnp.where(first, jnp.int32(FIRST_STEPS + ORDINARY_STEPS * qp.size), LATER_STEPS)
    whole = first & low_rank
    return (
        FIRST_BLOCK + jnp.where(whole, len(ladder), rung),
        jnp.where(whole, FIRST_STEPS, jnp.maximum(costs[rung], least)),
    )


@compiled("solver")
def _solution(qp: QP, state: State, plan: Plan, solver: str) -> Solution:
    names = ("smo", "newton", "osqp")
    if solver == "auto":
        used = (plan.newton_rounds > 0).astype(jnp.int32)
    else:
        used = jnp.int32(names.index("osqp" if solver == "primal" else solver))
    report = Report(
        status=Name(state.status, STATUS_NAMES),
        solver=Name(used, names),
        iterations=state.iterations,
        kkt_violation=state.violation,
        duality_gap=qp.duality_gap(state.beta, state.gradient, state.bias),
    )
    return Solution(state.beta, state.bias, state.gradient, report)
