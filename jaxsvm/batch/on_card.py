"""Many fits on a card. Their matrices stay there, and they are the grid of the SMO kernel.

The host steers them from one value of C to the next, and from round to round. So it hears Ctrl-C,
and compiles only the kinds of round that some problem needs.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxsvm.batch.in_xla import InXla
from jaxsvm.batch.job import Job
from jaxsvm.batch.path import Fits, FollowPath, Problem, signed
from jaxsvm.gram.matrices import StoredGram, gram_of, stored
from jaxsvm.kernels.base import Kernel
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.qp import QP
from jaxsvm.rows.matrix import has_many_sparse_columns, width_of
from jaxsvm.rows.sparse import MOST_SLOTS
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import stacked
from jaxsvm.runtime.engines import Engine
from jaxsvm.solve import pose, read
from jaxsvm.solvers import vmapped
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import Settings, StoppingRule

# The most numbers of the matrices, with their rows, that are computed at once.
NUMBERS_AT_ONCE = 2**26


def suits_card(job: Job, settings: Settings) -> bool:
    """For a job in NumPy. A single fit, or one for each split, would not repay the compilation."""
    backend, size = settings.backend, job.tasks.size
    if backend.is_cpu or settings.mesh is not None or settings.solver != "auto":
        return False
    # With few rows, the host takes their one matrix. A large pair fills the card by itself.
    has_pairs = job.tasks.pairs is not None and job.X.shape[0] > backend.host.stored_rows
    is_many = _is_search(job) or (has_pairs and size <= backend.xla.whole_set)
    has_room = settings.matrices_on_device(size, job.X.dtype) > 0
    return isinstance(job.work, FollowPath) and is_many and has_room


def _is_search(job: Job) -> bool:
    return len(job.kernels) * job.n_solves > 1


class OnCard(InXla):
    """It takes `InXla`'s bundles, but the solves of a path in turn, each from the last."""

    def __init__(self, job: Job, settings: Settings) -> None:
        super().__init__(job, settings)
        engine, size = settings.backend.xla, job.tasks.size
        self.together = settings.matrices_on_device(size, job.X.dtype)
        self.most_problems = engine.batch_rows // size
        # A regression has two variables for each row, and each working set has a tile of its own.
        if 2 * size > engine.whole_set:
            room, tile = settings.room(job.X.dtype, on_device=True), engine.working_set(size, False)
            self.most_problems = min(self.most_problems, room // tile**2)

    def solve(self, bundles: Array, everything: tuple[Kernel, Job]) -> Fits:
        settings, work, (path, rule) = self.settings, self.job.work, self.job.shared
        assert isinstance(work, FollowPath)
        stack, problems, previous = _gathered(bundles, *everything)
        engine, found = settings.backend.xla, []
        for step in range(self.job.n_solves):
            formulation = jax.tree.map(operator.itemgetter(step), path)
            posed = _posed(stack, problems, previous, formulation, rule, work, engine)
            monitor = Monitor(settings, rule.tol, bundles[..., 0].size, "KKT violation")
            solutions = vmapped.solve(stack, posed, monitor)
            monitor(solutions.report.kkt_violation)  # which the last round has not shown
            previous, fits = _read(stack, problems, posed[0], solutions, formulation, work)
            found.append(_but_coefficients(fits) if _is_search(self.job) else in_numpy(fits))
        return jax.tree.map(
            lambda leaf: leaf.transpose(1, 2, 0, *range(3, leaf.ndim)), stacked(found)
        )


def _but_coefficients(fits: Fits) -> Fits:
    """In NumPy. A search's coefficients would only go back, to score the held-out rows."""
    on_host = in_numpy(fits._replace(expansion=None))
    if fits.expansion is None:
        return on_host
    coef, *rest = fits.expansion
    return on_host._replace(expansion=Expansion(coef, *in_numpy(rest)))


def _each(function: Callable[..., Any], stack: StoredGram, problems: Problem, *rest: Any) -> Any:
    """`function(problem, *its rest)` over matrices × the problems that share each."""

    def of_one(gram: StoredGram, problem: Problem, *rest: Any) -> Any:
        return function(problem._replace(gram=gram), *rest)

    return jax.vmap(jax.vmap(of_one, (None, 0, *[0] * len(rest))))(stack, problems, *rest)


@compiled()
def _gathered(bundles: Array, kernels: Kernel, job: Job) -> tuple[StoredGram, Problem, Expansion]:
    """The matrices, the problems without them, and where those start."""
    work = job.work
    assert isinstance(work, FollowPath)

    def matrix(bundle: Array) -> StoredGram:
        k, task, _ = bundle[0]
        kernel = jax.tree.map(lambda leaf: leaf[k], kernels)
        return stored(gram_of(kernel, job.X, rows=job.tasks.rows_of(task)))

    def problem(indices: Array) -> tuple[Problem, Expansion]:
        own, start = job.problem(None, indices[1], indices[2])
        return own, own.cold_start() if start is None else signed(start, work.sign_of(own))

    # A few at a time, since computing them takes twice their memory. A remainder would have
    # to be compiled too.
    count, size = len(bundles), job.tasks.size
    width = MOST_SLOTS if has_many_sparse_columns(job.X) else width_of(job.X)
    most = max(NUMBERS_AT_ONCE // (size * (size + width)), 1)
    at_once = max(k for k in range(1, min(most, count) + 1) if count % k == 0)
    return lax.map(matrix, bundles, batch_size=at_once), *jax.vmap(jax.vmap(problem))(bundles)


@compiled("work", "engine")
def _posed(
    stack: StoredGram,
    problems: Problem,
    previous: Expansion,
    formulation: Formulation,
    rule: StoppingRule,
    work: FollowPath,
    engine: Engine,
) -> vmapped.Problems:
    def of_one(problem: Problem, previous: Expansion) -> vmapped.Problems:
        sign, (gram, y, weights, _) = work.sign_of(problem), problem
        qp, start = pose(
            formulation.for_targets_times(sign), gram, sign * y, weights, previous, engine
        )
        return qp.without_gram(), start, rule

    return _each(of_one, stack, problems, previous)


@compiled("work")
def _read(
    stack: StoredGram,
    problems: Problem,
    qps: QP,
    solutions: Solution,
    formulation: Formulation,
    work: FollowPath,
) -> tuple[Expansion, Fits]:
    def of_one(problem: Problem, qp: QP, solution: Solution) -> tuple[Expansion, Fits]:
        own = formulation.for_targets_times(sign := work.sign_of(problem))
        found = read(own, qp._replace(gram=problem.gram), solution)
        return found[0], work.fits_of(problem, sign, *found)

    return _each(of_one, stack, problems, qps, solutions)
