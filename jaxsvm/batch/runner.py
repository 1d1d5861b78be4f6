"""The one entry point for many fits: kernels × tasks × splits, each along a path of formulations.

The runner chooses among four ways to take the problems, which all give the same results:

- `on_card`, for known values on a GPU;
- `in_numpy`, for small problems of known values on a CPU;
- `one_by_one`, for large ones, and wherever a clock must be read between solves;
- `in_xla`, for traced values and for a mesh.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm.batch.in_numpy import run_in_numpy, suits_numpy
from jaxsvm.batch.in_xla import run_in_xla, shards_problems
from jaxsvm.batch.job import GramCache, Job, Work
from jaxsvm.batch.on_card import run_on_card, suits_card
from jaxsvm.batch.one_by_one import run_one_by_one
from jaxsvm.batch.path import Fits, FollowPath, unstarted
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.matrices import stored
from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import in_numpy, in_one_library, namespace
from jaxsvm.solvers.settings import Settings, StoppingRule


class Runner:
    """The problems that some rows pose, ready to be solved with any kernels."""

    def __init__(self, X: Matrix, tasks: Tasks, settings: Settings) -> None:
        self.X, self.tasks, self.settings = X, tasks, settings
        self._grams = GramCache(settings)

    def fit(
        self,
        kernels: Sequence[Kernel],
        path: Formulation,
        rule: StoppingRule,
        starts: Expansion | None = None,
        keeps_models: bool = True,
    ) -> Fits:
        """Return kernels × tasks × splits × path of fits.

        `path` is a stack of formulations, and `starts` has the axes tasks × splits. Without
        `keeps_models`, the fits have only their held-out scores and their reports.
        """
        work, length = (
            FollowPath(self.tasks.of_classes, keeps_models),
            len(jax.tree.leaves(path)[0]),
        )
        job = self.job(work, kernels, starts, (path, rule), length)
        has_budget = self.settings.deadline.max_time is not None
        if has_budget and job.shape[0] * job.shape[1] > 1 and namespace(job) is np:
            if_late = unstarted(job.tasks, (*job.shape, length), in_numpy(starts), keeps_models)
            if not self.settings.deadline.in_time:
                return if_late
            job = dataclasses.replace(job, if_late=if_late)
        return self.run(job)

    def job(
        self,
        work: Work,
        kernels: Sequence[Kernel],
        items: object,
        shared: object,
        n_solves: int = 1,
    ) -> Job:
        """Return the job of doing `work` on every problem. `Job` describes the arguments."""
        # The parts are placed separately, so that under plain `grad` the known ones stay in NumPy.
        data, tasks = in_one_library((list(kernels), self.X)), in_one_library(self.tasks)
        return Job(work, n_solves, *data, tasks, *in_one_library((items, shared)))

    def run(self, job: Job) -> Any:
        """Return the results of a job, whose arrays begin with kernels × tasks × splits."""
        settings, is_known = self.settings, namespace(job) is np
        if is_known and suits_card(job, settings):
            return run_on_card(job, settings)
        if is_known and suits_numpy(job, settings):
            return run_in_numpy(job, settings, self._grams)
        if shards_problems(job, settings):
            return run_in_xla(job, settings)
        is_small = job.X.shape[0] <= settings.engine(job).stored_rows
        if job.tasks.pairs is not None and len(job.kernels) == 1 and is_small:
            # The kernel is then evaluated once, and each pair takes its part of that matrix.
            gram = self._grams.gram_of(job.kernels[0], job.X, is_reused=True)
            if gram.is_stored:
                job = dataclasses.replace(job, kernels=[Precomputed()], X=stored(gram).matrix)
        # Only Python's loop has a clock, and under plain `grad` it leaves one solve to the host.
        is_one_solve = math.prod(job.shape) * job.n_solves == 1
        if is_known or is_one_solve or settings.deadline.max_time is not None:
            return run_one_by_one(job, settings, self._grams)
        return run_in_xla(job, settings)


def runs_at_once(settings: Settings, n_rows: int, n_kernels: int) -> int:
    """Return how many runners, each with rows of its own, should work in parallel."""
    if settings.mesh is not None or not settings.backend.is_cpu or n_kernels >= threads.n_threads():
        return 1
    return settings.room(np.float64) // n_rows**2 or threads.POOL_SIZE
