"""The loop that every solver runs in: propose a point, certify it, and plan the next round."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm import sizes
from jaxsvm.control import choose, compiled, is_traced, one_at_a_time, repeat
from jaxsvm.problem.cache import Cache
from jaxsvm.problem.gram import Gram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.solvers import newton, smo
from jaxsvm.solvers.certificate import Proposal, State, blank_state, certify
from jaxsvm.solvers.report import STATUS_NAMES, Name, Report, Solution, Status
from jaxsvm.solvers.settings import Goal, Settings
from jaxsvm.solvers.watch import Follower

# A Newton block of size m takes about as long as this many SMO steps, times (m / 1000)³.
BLOCK_COST = 80_000
# An ordinary problem takes SMO under this many steps, and this many more for each variable. It
# should never compile a Newton block.
ORDINARY_STEPS, ORDINARY_STEPS_PER_VARIABLE = 3000, 5
# SMO's least allowance between blocks.
LEAST_STEPS = 500
# Rounds of OSQP, and of Newton blocks per thousand variables, that count as the iteration limit.
MAX_OSQP_ROUNDS = 8
MAX_NEWTON_ROUNDS = 100

# A round's index in `_rounds`. Newton's follow: a block for each rung, and then the low-rank one.
START, MAIN, FIRST_BLOCK = 0, 1, 2


class Plan(NamedTuple):
    """What the next round is."""

    round: Array
    max_steps: Array
    smo_steps: Array  # since the last Newton round
    newton_rounds: Array
    violation: Array  # before the round
    going: Array


def solve(qp: QP, start: Array, goal: Goal, settings: Settings) -> Solution:
    """Solve the QP from `start`, which need not be feasible."""
    if settings.solver in ("osqp", "primal") and qp.size > sizes.OSQP_LIMIT:
        raise ValueError(
            f"OSQP holds the whole problem in memory and takes at most {sizes.OSQP_LIMIT} "
            f"variables, not {qp.size}. Use solver='auto', with kernels.Linear() for a linear SVM."
        )
    return one_at_a_time(partial(_solve, settings=settings), qp, start, goal)


def accept(qp: QP, beta: Array) -> Solution:
    """The solution at a β that is known to be optimal."""
    gradient = qp.linear - qp.product(beta, qp.constraints.movable, beta != 0)
    state = blank_state(qp)._replace(
        beta=beta,
        gradient=gradient,
        bias=qp.constraints.bias(beta, gradient),
        violation=qp.constraints.violation(beta, gradient),
        status=jnp.asarray(Status.SOLVED.code),
    )
    return _solution(qp, state, jnp.int32(0), "auto")


def _solve(qp: QP, start: Array, goal: Goal, settings: Settings) -> Solution:
    solver, source = settings.solver, qp.gram
    low_rank = source.features() is not None
    state, plan = _begin(qp, goal)
    may_cache = solver in ("auto", "smo") and not is_traced(state)
    cache = Cache(source, qp.constraints, settings.cache_size if may_cache else 0)
    is_small = qp.n_rows <= sizes.STORED_ROWS and cache.columns is None
    if is_small and settings.can_store(qp.n_rows, qp.linear.dtype):
        # Besides saving time, this lets all kernels and widths share one compiled solver.
        qp = qp._replace(gram=stored(source))

    follow = Follower(settings.watch, goal.tol)

    def one_round(carry: tuple[State, Plan]) -> tuple[State, Plan]:
        state, plan = carry
        proposal = choose(
            plan.round, _rounds(qp, source, start, goal, solver, follow, cache, state, plan)
        )
        state = certify(qp._replace(gram=cache.over(qp.gram)), goal, state, proposal)
        in_time = follow(state.violation)
        return _plan(qp, goal, state, plan, proposal.steps, in_time, solver, low_rank)

    state, plan = repeat(lambda carry: carry[1].going, one_round, (state, plan))
    return _solution(qp, state, plan.newton_rounds, solver)


def _rounds(
    qp: QP,
    source: Gram,
    start: Array,
    goal: Goal,
    solver: str,
    follow: Follower,
    cache: Cache,
    state: State,
    plan: Plan,
) -> list[Callable[[], Proposal]]:
    """The rounds that a solver can take, in the order of their indices."""
    features = source.features()
    first = partial(_propose_start, qp, start)
    if solver in ("osqp", "primal"):
        from jaxsvm.solvers import osqp  # importing jaxopt is slow

        if solver == "primal":
            return [first, partial(osqp.propose_primal, qp, source, state, plan.max_steps)]
        return [first, partial(osqp.propose_dual, qp, state, plan.max_steps)]

    main = partial(smo.propose, qp, goal, state, plan.max_steps, follow, cache)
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
    zero, state = jnp.int32(0), blank_state(qp)._replace(status=status)
    going = status == Status.RUNNING.code
    return state, Plan(jnp.int32(START), zero, zero, zero, state.violation, going)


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
        violation=state.violation,
        going=last.going,
    )
    spent = jnp.array(False)
    if solver in ("osqp", "primal"):
        spent = state.rounds > MAX_OSQP_ROUNDS
    elif solver == "newton":
        plan = plan._replace(round=_newton_round(qp, state, plan, low_rank)[0])
        spent = plan.newton_rounds >= MAX_NEWTON_ROUNDS * (1 + qp.size // 1000)
    elif solver == "auto":
        plan = _smo_or_newton(qp, goal, state, last, plan, low_rank)

    cut_short = jnp.where(spent, Status.ITERATION_LIMIT.code, Status.RUNNING.code)
    cut_short = jnp.where(in_time, cut_short, Status.TIME_LIMIT.code)
    status = jnp.where(state.status == Status.RUNNING.code, cut_short, state.status)
    return state._replace(status=status), plan._replace(going=status == Status.RUNNING.code)


def _smo_or_newton(
    qp: QP, goal: Goal, state: State, last: Plan, plan: Plan, low_rank: bool
) -> Plan:
    """Turn to Newton once SMO has spent what that would cost, or sooner if it plainly will."""
    newton_round, cost = _newton_round(qp, state, plan, low_rank)
    per_variable = 0 if low_rank else ORDINARY_STEPS_PER_VARIABLE
    ordinary = jnp.where(goal.one_of_many, qp.size, ORDINARY_STEPS + per_variable * qp.size)
    least = jnp.where(plan.newton_rounds == 0, ordinary, LEAST_STEPS).astype(jnp.int32)

    # SMO converges linearly, so its last round's pace says how many steps are left.
    steps = (plan.smo_steps - last.smo_steps).astype(state.violation.dtype)
    pace = jnp.log(last.violation / state.violation) / steps
    crawling = jnp.log(state.violation / state.target) > 2 * cost.astype(pace.dtype) * pace
    due = jnp.maximum(jnp.where(crawling, cost // 8, cost), least)
    switch = (plan.smo_steps >= due) | ((state.stalls > 0) & (last.round == MAIN))
    # The block that is needed shrinks as SMO goes on, so look again whenever its steps double.
    allowance = jnp.maximum(jnp.minimum(plan.smo_steps, due - plan.smo_steps), LEAST_STEPS)
    allowance = jnp.where(plan.smo_steps == 0, least, allowance)
    return plan._replace(
        round=jnp.where(switch, newton_round, plan.round),
        max_steps=jnp.minimum(plan.max_steps, allowance),
    )


def _newton_round(qp: QP, state: State, plan: Plan, low_rank: bool) -> tuple[Array, Array]:
    """The Newton round that suits this point, and its cost in SMO steps."""
    ladder = sizes.ladder(qp.size)
    # A block that settled nothing was too small.
    rung = jnp.minimum(newton.rung_needed(qp, state) + state.stalls, len(ladder) - 1)
    costs = jnp.array([int(BLOCK_COST * (size / 1000) ** 3) for size in ladder], jnp.int32)
    whole = (plan.newton_rounds == 0) & low_rank
    return FIRST_BLOCK + jnp.where(whole, len(ladder), rung), jnp.where(whole, 0, costs[rung])


@compiled("solver")
def _solution(qp: QP, state: State, newton_rounds: Array, solver: str) -> Solution:
    names = ("smo", "newton", "osqp")
    if solver == "auto":
        used = (newton_rounds > 0).astype(jnp.int32)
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
