"""Many fits on a GPU, where their matrices stay and each fit is one program of the SMO kernel.

The host steers the fits from one value of C to the next, and from round to round. So it hears
Ctrl-C, and compiles only the kinds of round that some problem needs.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
from jax import lax

from jaxsvm.batch.in_xla import bundle_sizes, run_bundles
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

# The most numbers, of matrices and of their rows, that are computed at once. It is half a gigabyte.
NUMBERS_AT_ONCE = 2**26


def suits_card(job: Job, settings: Settings) -> bool:
    """Return whether a job of known values has enough fits to repay compiling for the GPU."""
    backend, size = settings.backend, job.tasks.size
    if backend.is_cpu or settings.mesh is not None or settings.solver != "auto":
        return False
    # With few rows, the host takes their one matrix. A large pair fills the GPU by itself.
    has_pairs = job.tasks.pairs is not None and job.X.shape[0] > backend.host.stored_rows
    is_many = _is_search(job) or (has_pairs and size <= backend.xla.whole_set)
    has_room = settings.matrices_on_device(size, job.X.dtype) > 0
    return isinstance(job.work, FollowPath) and is_many and has_room


def _is_search(job: Job) -> bool:
    return len(job.kernels) * job.n_solves > 1


def run_on_card(job: Job, settings: Settings) -> Fits:
    """Return the fits of a job that `suits_card`."""
    engine, size, dtype = settings.backend.xla, job.tasks.size, job.X.dtype
    most_problems = engine.batch_rows // size
    # A regression has two variables for each row, and each working set has a tile of its own.
    if 2 * size > engine.whole_set:
        n_tiles = settings.room(dtype, on_device=True) // engine.working_set(size, False) ** 2
        most_problems = min(most_problems, n_tiles)
    sizes = bundle_sizes(job, settings.matrices_on_device(size, dtype), most_problems)
    return run_bundles(job, settings, partial(_follow_paths, settings, _is_search(job)), *sizes)


def _follow_paths(
    settings: Settings, is_search: bool, bundles: Array, kernels: Kernel, job: Job
) -> Fits:
    """Return bundles × problems × path of fits. Each step of the path starts from the last."""
    work, (path, rule), found = cast(FollowPath, job.work), job.shared, []
    stack, problems, previous = _gathered(bundles, kernels, job)
    for step in range(job.n_solves):
        formulation = jax.tree.map(operator.itemgetter(step), path)
        posed = _posed(stack, problems, previous, formulation, rule, work, settings.backend.xla)
        monitor = Monitor(settings, rule.tol, bundles[..., 0].size, "KKT violation")
        solutions = vmapped.solve(stack, posed, monitor)
        monitor(solutions.report.kkt_violation)  # The last round has not shown it.
        previous, fits = _read(stack, problems, posed[0], solutions, formulation, work)
        found.append(_download_all_but_coefficients(fits) if is_search else in_numpy(fits))
    return jax.tree.map(lambda leaf: leaf.transpose(1, 2, 0, *range(3, leaf.ndim)), stacked(found))


def _download_all_but_coefficients(fits: Fits) -> Fits:
    """Leave a search's coefficients on the GPU, which needs them to score the held-out rows."""
    if fits.expansion is None:
        return in_numpy(fits)
    coef, *rest = fits.expansion
    rest, scores, report = in_numpy((rest, fits.scores, fits.report))
    return Fits(Expansion(coef, *rest), scores, report)


def _map_problems(
    function: Callable[..., Any], stack: StoredGram, problems: Problem, *rest: Any
) -> Any:
    """Map `function(problem, *rest)` over the matrices, and over the problems that share each."""

    def of_one(gram: StoredGram, problem: Problem, *rest: Any) -> Any:
        return function(problem._replace(gram=gram), *rest)

    return jax.vmap(jax.vmap(of_one, (None, 0, *[0] * len(rest))))(stack, problems, *rest)


@compiled()
def _gathered(bundles: Array, kernels: Kernel, job: Job) -> tuple[StoredGram, Problem, Expansion]:
    """Return the bundles' matrices, their problems without those, and where each problem starts."""

    def matrix(bundle: Array) -> StoredGram:
        number, task, _ = bundle[0]
        kernel = jax.tree.map(lambda leaf: leaf[number], kernels)
        return stored(gram_of(kernel, job.X, rows=job.tasks.rows_of(task)))

    def problem(indices: Array) -> tuple[Problem, Expansion]:
        own, start = job.problem(None, indices[1], indices[2])
        sign = cast(FollowPath, job.work).sign_of(own)
        return own, own.cold_start() if start is None else signed(start, sign)

    # Computing matrices takes twice their memory, so they come a few at a time. That number divides
    # the count, since a remainder would have to be compiled too.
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
    """Return each problem's QP and start, which is the first half of a step of `FollowPath`."""

    def of_one(problem: Problem, previous: Expansion) -> vmapped.Problems:
        sign, (gram, y, weights, _) = work.sign_of(problem), problem
        qp, start = pose(
            formulation.for_targets_times(sign), gram, sign * y, weights, previous, engine
        )
        return qp.without_gram(), start, rule

    return _map_problems(of_one, stack, problems, previous)


@compiled("work")
def _read(
    stack: StoredGram,
    problems: Problem,
    qps: QP,
    solutions: Solution,
    formulation: Formulation,
    work: FollowPath,
) -> tuple[Expansion, Fits]:
    """Return each problem's next start and its fit, which is the second half of that step."""

    def of_one(problem: Problem, qp: QP, solution: Solution) -> tuple[Expansion, Fits]:
        sign = work.sign_of(problem)
        found = read(formulation.for_targets_times(sign), qp._replace(gram=problem.gram), solution)
        return found[0], work.fits_of(problem, sign, *found)

    return _map_problems(of_one, stack, problems, qps, solutions)
