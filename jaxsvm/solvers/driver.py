"""The entry to the solvers, which decides where a solve runs and how it holds the Gram matrix.

A solve of known values runs on the host, and a traced one runs in XLA. It tries the shortcuts that
suit it, and whatever they leave goes to the loop in `rounds`.
"""

import dataclasses
import math
from functools import partial

import jax
import numpy as np

from jaxsvm.gram.matrices import CardGram, Gram, in_xla, stored
from jaxsvm.native import platforms
from jaxsvm.problem.qp import QP
from jaxsvm.rows.matrix import lengths_of, width_of
from jaxsvm.runtime import backends, callbacks, meshes, sizes
from jaxsvm.runtime.arrays import Array, in_library_of, in_numpy, is_known
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import one_at_a_time
from jaxsvm.solvers import few_vectors, first_round, vmapped
from jaxsvm.solvers.certificate import Proposal
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.report import Report, Solution
from jaxsvm.solvers.rounds import Rounds
from jaxsvm.solvers.settings import Settings, StoppingRule

# With fewer rows than this, a call from XLA back to Python would take longer than the solve.
FEWEST_CALLED_BACK = 256


def solve(qp: QP, start: Array, rule: StoppingRule, settings: Settings) -> Solution:
    """Solve the QP from `start`, which must be finite but need not be feasible."""
    if settings.solver in ("osqp", "primal") and qp.size > sizes.OSQP_LIMIT:
        raise ValueError(
            f"OSQP holds the whole problem in memory and takes at most {sizes.OSQP_LIMIT} "
            f"variables, not {qp.size}. Use solver='auto', with kernels.Linear() for a linear SVM."
        )
    if qp.engine.on_host:
        return _solve(qp, start, rule, settings)
    if not is_known((qp, start, rule)):
        return _solve_traced(qp, start, rule, settings.for_xla())
    # Plain `grad` traces only the steps around a solve, so the host can take the solve itself.
    if qp.gram.source is not None and not settings.backend.is_cpu:
        qp = qp._replace(gram=CardGram.of(qp.gram.source))
    return _solve(*in_numpy((qp._replace(engine=settings.backend.host), start, rule)), settings)


def _solve_traced(qp: QP, start: Array, rule: StoppingRule, settings: Settings) -> Solution:
    """Add the solve to the program that JAX is building."""
    solve_one = partial(_solve_in_xla, settings=settings)
    if batch_size := settings.batch_size(qp.n_rows, start.dtype):
        return vmapped.under_vmap(solve_one, batch_size)(qp, start, rule)
    is_stored = settings.stores(qp.gram) and qp.n_rows >= FEWEST_CALLED_BACK
    if is_stored and qp.engine.is_native and not settings.compiles_solves:
        # The host's solve compiles nothing. An exported program cannot call back, and gets XLA's.
        solve_one = partial(platforms.on, "cpu", partial(_call_back, settings), solve_one)
    return one_at_a_time(solve_one, qp, start, rule)


def _call_back(settings: Settings, qp: QP, start: Array, rule: StoppingRule) -> Solution:
    """Let XLA compute the matrix, and the host solve the problem on it when the program runs."""

    @np.errstate(all="ignore")
    def solve_on_host(qp: QP, start: Array, rule: StoppingRule) -> Solution:
        with backends.impose(settings.backend):
            return _solve(qp._replace(engine=settings.backend.host), start, rule, settings)

    number, count = jax.ShapeDtypeStruct((), start.dtype), jax.ShapeDtypeStruct((), np.int32)
    report = Report.of(count, count, count, number, number)
    shapes = Solution(start, qp.constraints.totals, start, report)
    whole = qp._replace(gram=stored(qp.gram), features=qp.gram.features())
    return callbacks.on_host(solve_on_host, shapes, whole, start, rule)


def _solve(qp: QP, start: Array, rule: StoppingRule, settings: Settings) -> Solution:
    """Solve the QP in the library that its arrays are in.

    There are three ways to begin, and each leads to the same loop of rounds:

    1. If a sample shows few support vectors, SMO goes on from it with a small working set.
    2. If the matrix is stored on the host, `first_round` runs, and usually ends the solve.
    3. Otherwise the rounds begin at `start`.
    """
    monitor = Monitor(settings, rule.tol, math.prod(start.shape[1:]), "KKT violation")
    rounds, uses_smo = Rounds(settings.solver, rule, monitor), settings.solver in ("auto", "smo")
    if qp.features is None:
        qp = qp._replace(features=qp.gram.features())
    tries_shortcuts = uses_smo and qp.engine.on_host and rule.valid_input

    may_sample = tries_shortcuts and not settings.compiles_solves and few_vectors.suits(qp)
    if may_sample and (point := few_vectors.solve_sample(qp, start, rule)):
        engine = dataclasses.replace(qp.engine, working_sets=((math.inf, few_vectors.WORKING_SET),))
        rounds = rounds._replace(rounded=qp.gram.single_precision())
        return rounds.run(qp._replace(engine=engine), point)

    # OSQP on the primal problem reads the rows, which a stored matrix does not keep.
    if settings.stores(qp.gram) and settings.solver != "primal":
        qp = _with_stored_matrix(qp, settings.solver)
    elif qp.gram.is_on_card:
        qp, on_card = _shared_with_card(qp, settings)
        rounds = rounds._replace(on_card=on_card)

    if tries_shortcuts and first_round.suits(qp) and settings.deadline.in_time:
        outcome = first_round.solve(qp, start, rule)
        if isinstance(outcome, Proposal):
            return rounds.run(qp, outcome)
        monitor(outcome.report.kkt_violation)
        return outcome
    if uses_smo:
        rounds = rounds._replace(rounded=_rounded_gram(rounds.on_card or qp, settings))
    return rounds.run(qp, Proposal.of(start, 0))


_solve_in_xla = compiled("settings")(_solve)


def _with_stored_matrix(qp: QP, solver: str) -> QP:
    """Compute the Gram matrix once. The host leaves out any padding after the last real row."""
    needed = qp.rows_in(qp.constraints.movable) if qp.engine.on_host else None
    is_small = qp.engine.on_host and qp.engine.is_native and qp.n_rows <= sizes.FEW_LINEAR_ROWS
    # The native solvers are quicker on a small matrix than NumPy is on its features.
    features = None if is_small and solver == "auto" else in_library_of(qp.linear, qp.features)
    return qp._replace(gram=stored(qp.gram, needed), features=features)


def _shared_with_card(qp: QP, settings: Settings) -> tuple[QP, QP]:
    """Return the host's copy of the problem, which is certified, and the card's, which is solved.

    The certificate stays on the host because compiling it would double the time of a first fit.
    """
    engine = settings.backend.xla
    on_card = meshes.replicate(qp.without_gram(), settings.mesh)
    # The host plans the card's rounds, so it takes the card's sizes and costs.
    on_host = qp._replace(engine=dataclasses.replace(engine, on_host=True))
    return on_host, on_card._replace(gram=in_xla(qp.gram), engine=engine)


def _rounded_gram(qp: QP, settings: Settings) -> Gram | None:
    """Return a quicker form of the matrix for SMO, if there is one.

    It is in float32. The host also stores it if it fits and its rows are wide.
    """
    rounded = qp.gram.single_precision()
    gram = (rounded or qp.gram).source
    if not qp.engine.on_host or gram is None or gram.mesh is not None:
        return rounded
    is_wide = lengths_of(gram.rows) is None and width_of(gram.rows) >= sizes.WIDE_ROW
    if is_wide and settings.stores(gram, reused=True) and qp.size <= qp.engine.whole_set:
        return stored(gram, qp.rows_in(qp.constraints.movable))
    return rounded
