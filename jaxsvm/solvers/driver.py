"""The loop that every solver runs in: propose a point, certify it, and plan the next round."""

from collections.abc import Callable
from functools import partial

import jax
from jax import Array

from jaxsvm import backends, sizes
from jaxsvm.control import choose, is_traced, one_at_a_time, repeat, under_jit, xp
from jaxsvm.problem.cache import Cache, slots_for
from jaxsvm.problem.gram import Gram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.solvers import batch, newton, smo
from jaxsvm.solvers.certificate import Proposal, State, blank_state, certify
from jaxsvm.solvers.plan import Plan, begin, follow, propose_start, solution
from jaxsvm.solvers.report import Solution, Status
from jaxsvm.solvers.settings import Goal, Settings
from jaxsvm.solvers.watch import Follower


def solve(qp: QP, start: Array, goal: Goal, settings: Settings) -> Solution:
    """Solve the QP from `start`, which need not be feasible."""
    if settings.solver in ("osqp", "primal") and qp.size > sizes.OSQP_LIMIT:
        raise ValueError(
            f"OSQP holds the whole problem in memory and takes at most {sizes.OSQP_LIMIT} "
            f"variables, not {qp.size}. Use solver='auto', with kernels.Linear() for a linear SVM."
        )
    if under_jit():  # even if every value is known, the loops must then be XLA's
        goal = jax.device_put(goal)
    alone = partial(_solve, settings=settings)
    if is_traced((qp, start, goal)) and settings.batch_size(qp.n_rows, qp.linear.dtype):
        return batch.batched_by_vmap(alone)(qp, start, goal)
    return one_at_a_time(alone, qp, start, goal)


def accept(qp: QP, beta: Array) -> Solution:
    """The solution at a β that is known to be optimal."""
    gradient = qp.linear - qp.product(beta, qp.constraints.movable, beta != 0)
    state = blank_state(qp)._replace(
        beta=beta,
        gradient=gradient,
        bias=qp.constraints.bias(beta, gradient),
        violation=qp.constraints.violation(beta, gradient),
        status=xp.asarray(Status.SOLVED.code),
    )
    return solution(qp, state, xp.int32(0), solver="auto")


def _solve(qp: QP, start: Array, goal: Goal, settings: Settings) -> Solution:
    solver, source = settings.solver, qp.gram
    low_rank = source.features() is not None
    state, plan = begin(qp, goal)
    may_cache = solver in ("auto", "smo") and not is_traced(state)
    slots = slots_for(source, settings.cache_size) if may_cache else 0
    is_small = qp.n_rows <= backends.current().stored_rows and not slots
    if is_small and settings.can_store(qp.n_rows, qp.linear.dtype):
        # Besides saving time, this lets all kernels and widths share one compiled solver.
        qp = qp._replace(gram=stored(source))
    cache = Cache(qp.gram, qp.constraints, slots)
    watch = Follower(settings.watch, goal.tol)

    def one_round(carry: tuple[State, Plan]) -> tuple[State, Plan]:
        state, plan = carry
        proposal = choose(
            plan.round, _rounds(qp, source, start, goal, solver, watch, cache, state, plan)
        )
        state = certify(qp, goal, state, proposal)
        in_time = watch(state.violation)
        return follow(
            qp, goal, state, plan, proposal.steps, in_time, solver=solver, low_rank=low_rank
        )

    state, plan = repeat(lambda carry: carry[1].going, one_round, (state, plan))
    return solution(qp, state, plan.newton_rounds, solver=solver)


def _rounds(
    qp: QP,
    source: Gram,
    start: Array,
    goal: Goal,
    solver: str,
    watch: Follower,
    cache: Cache,
    state: State,
    plan: Plan,
) -> list[Callable[[], Proposal]]:
    """The rounds that a solver can take, in the order of their indices."""
    features = source.features()
    first = partial(propose_start, qp, start)
    if solver in ("osqp", "primal"):
        from jaxsvm.solvers import osqp  # importing jaxopt is slow

        if solver == "primal":
            return [first, partial(osqp.propose_primal, qp, source, state, plan.max_steps)]
        return [first, partial(osqp.propose_dual, qp, state, plan.max_steps)]

    main = partial(smo.propose, qp, goal, state, plan.max_steps, watch, cache)
    if solver == "smo":
        return [first, main]
    rounds: list[Callable[[], Proposal]] = [first, first if solver == "newton" else main]
    rounds += [partial(newton.propose_block, qp, state, size=m) for m in sizes.ladder(qp.size)]
    if features is not None:
        rounds.append(partial(newton.propose_low_rank, qp, features, state))
    return rounds
