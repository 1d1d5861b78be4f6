"""A solve: where it runs, and which solver proposes the point of each round."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from jaxsvm.gram.batches import GramBatch
from jaxsvm.gram.matrices import CardGram, Gram, KernelGram, in_xla, stored
from jaxsvm.native import platforms
from jaxsvm.problem.qp import QP
from jaxsvm.rows.matrix import lengths_of, width_of
from jaxsvm.runtime import backends, callbacks, meshes, sizes
from jaxsvm.runtime.arrays import Array, in_library_of, in_numpy, is_known
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import one_at_a_time, switch
from jaxsvm.runtime.deadline import OutOfTimeError
from jaxsvm.solvers import batched, blocks, chunking, few_vectors, first_round, newton, smo, vmapped
from jaxsvm.solvers.certificate import Proposal, State, certify, uncertified
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.plan import Carry, Plan, follow, in_rounds, propose_start
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Solution
from jaxsvm.solvers.settings import Settings, StoppingRule

# A low-rank step's passes over its vectors take about as long as this many more features.
PASSES_PER_STEP = 30
# With fewer rows, a call back to Python would take longer than the solve.
FEWEST_CALLED_BACK = 256


def solve(qp: QP, start: Array, rule: StoppingRule, settings: Settings) -> Solution:
    """Solve the QP from `start`, which need not be feasible."""
    if settings.solver in ("osqp", "primal") and qp.size > sizes.OSQP_LIMIT:
        raise ValueError(
            f"OSQP holds the whole problem in memory and takes at most {sizes.OSQP_LIMIT} "
            f"variables, not {qp.size}. Use solver='auto', with kernels.Linear() for a linear SVM."
        )
    if qp.engine.on_host:
        return _solve(qp, start, rule, settings)
    if is_known((qp, start, rule)):  # as plain `grad` leaves them
        if isinstance(qp.gram, KernelGram) and not settings.backend.is_cpu:
            qp = qp._replace(gram=CardGram.of(qp.gram))
        return _solve(*in_numpy((qp._replace(engine=settings.backend.host), start, rule)), settings)
    alone = partial(_solve_in_xla, settings=settings.for_xla())
    if room := settings.batch_size(qp.n_rows, start.dtype):
        return vmapped.under_vmap(alone, room)(qp, start, rule)
    is_stored = settings.stores(qp.gram) and qp.n_rows >= FEWEST_CALLED_BACK
    if is_stored and qp.engine.is_native and not settings.compiles_solves:
        # The host's solve compiles nothing. An exported program cannot call back, and gets XLA's.
        alone = partial(platforms.on, "cpu", partial(_call_back, settings.for_xla()), alone)
    return one_at_a_time(alone, qp, start, rule)


def _call_back(settings: Settings, qp: QP, start: Array, rule: StoppingRule) -> Solution:
    """XLA computes the matrix, and the host solves the problem on it."""

    @np.errstate(all="ignore")
    def solve(qp: QP, start: Array, rule: StoppingRule, features: Array | None) -> Solution:
        with backends.impose(settings.backend):
            return _solve(
                qp._replace(engine=settings.backend.host), start, rule, settings, features
            )

    number, count = jax.ShapeDtypeStruct((), start.dtype), jax.ShapeDtypeStruct((), np.int32)
    names = (Name(count, STATUS_NAMES), Name(count, SOLVER_NAMES))
    like = Solution(start, qp.constraints.totals, start, Report(*names, count, number, number))
    whole = qp._replace(gram=stored(qp.gram))
    return callbacks.on_host(solve, like, whole, start, rule, qp.gram.features())


def _quicker_gram(qp: QP, settings: Settings) -> Gram | None:
    """For SMO's steps: in float32, and stored if the rows are wide and it has room."""
    rounded = qp.gram.single_precision()
    gram = qp.gram if rounded is None else rounded
    if not (qp.engine.on_host and isinstance(gram, KernelGram) and gram.mesh is None):
        return rounded
    is_wide = lengths_of(gram.rows) is None and width_of(gram.rows) >= sizes.WIDE_ROW
    if is_wide and settings.stores(gram, reused=True) and qp.size <= qp.engine.whole_set:
        return stored(gram, qp.rows_in(qp.constraints.movable))
    return rounded


def _solve(
    qp: QP, start: Array, rule: StoppingRule, settings: Settings, features: Array | None = None
) -> Solution:
    """For a matrix on a card, the card proposes each point, and the host certifies it.

    `features` are those of a matrix that is stored already.
    """
    solver, source, on_card = settings.solver, qp.gram, None
    features, deadline = source.features() if features is None else features, settings.deadline
    monitor = Monitor(settings, rule.tol, math.prod(start.shape[1:]), "KKT violation")
    opening, first_violation, is_smo = None, None, solver in ("auto", "smo")
    if is_smo and few_vectors.suits(qp, rule) and deadline.max_time is None:
        opening = few_vectors.solve(qp, start, rule)
    if opening is None and settings.stores(source):
        needed = qp.rows_in(qp.constraints.movable) if qp.engine.on_host else None
        qp = qp._replace(gram=stored(source, needed))
        is_small = qp.engine.on_host and qp.engine.is_native and qp.n_rows <= sizes.FEW_LINEAR_ROWS
        features = None if is_small and solver == "auto" else in_library_of(start, features)
    elif isinstance(source, CardGram):
        on_card = meshes.replicate(qp.without_gram(), settings.mesh)
        on_card = on_card._replace(gram=source.resident, engine=settings.backend.xla)
        # The host plans by the card's sizes and costs.
        qp = qp._replace(engine=dataclasses.replace(on_card.engine, on_host=True))
    if is_smo and first_round.suits(qp) and deadline.in_time:
        if isinstance(
            outcome := first_round.solve(qp, start, rule, features is not None), Solution
        ):
            monitor(outcome.report.kkt_violation)
            return outcome
        opening, first_violation = outcome
    # A start from a few support vectors seldom needs another round, or a copy of the rows for one.
    needs_quicker = is_smo and (opening is None or first_violation is not None)
    rounded = _quicker_gram(on_card or qp, settings) if needs_quicker else None
    for_clearing = rounded.until(deadline) if rounded and not on_card else None

    def rounds(qp: QP, start: Proposal, state: State, plan: Plan) -> list[Callable[[], Proposal]]:
        """Those that the solver can take, in the order of their indices."""

        def first() -> Proposal:
            return start

        if solver in ("osqp", "primal"):
            from jaxsvm.solvers import osqp  # importing jaxopt is slow

            if solver == "primal":
                rows = in_xla(source)
                return [first, partial(osqp.propose_primal, qp, rows, state, plan.max_steps)]
            return [first, partial(osqp.propose_dual, qp, state, plan.max_steps)]

        main = partial(smo.propose, qp, rounded, rule, state, plan.max_steps, monitor)
        if isinstance(qp.gram, GramBatch) and qp.gram.is_partial:
            main = partial(chunking.propose, qp, rule, state, plan.max_steps, monitor)
        if solver == "smo":
            return [first, main]

        def block(capacity: int) -> Proposal:
            propose = partial(newton.propose_block, qp, state, plan.block_size, capacity=capacity)
            return monitor.within_time(propose, step_limit(capacity), start.beta.size * capacity**2)

        def low_rank(features: Array) -> Proposal:
            propose = partial(newton.propose_low_rank, qp, features, state)
            work = start.beta.size * (features.shape[1] + PASSES_PER_STEP) ** 2
            return monitor.within_time(propose, step_limit(qp.size), work)

        newtons = [partial(block, capacity) for capacity in blocks.capacities(qp)]
        newtons += [] if features is None else [partial(low_rank, features)]
        return [first, first if solver == "newton" else main, *newtons]

    def one_round(qp: QP, start: Proposal, carry: Carry) -> Carry:
        state, plan = carry
        kinds = rounds(on_card or qp, start, state, plan)
        proposal = in_library_of(start, switch(plan.round.max(), kinds))
        timed = qp._replace(gram=qp.gram.until(deadline))
        try:
            state = certify(timed, rule, state, proposal, for_clearing)
        except OutOfTimeError:
            state = uncertified(qp, state, proposal)
        in_time = monitor(state.violation)
        return follow(qp, rule, state, plan, proposal.steps, in_time, solver, features is not None)

    step = partial(batched.next_round, one_round) if isinstance(qp.gram, GramBatch) else one_round
    return in_rounds(
        lambda function, *own: function(qp, rule, *own),
        partial(step, qp, opening or propose_start(start)),
        solver,
        first_violation=first_violation,
    )


_solve_in_xla = compiled("settings")(_solve)
