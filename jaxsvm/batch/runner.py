"""The one runner of many fits: kernels × tasks × splits, each along a path of formulations.

A scheduler cuts the problems into groups that share their kernel values, and one loop takes them.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm.batch.in_numpy import InNumPy, suits_numpy
from jaxsvm.batch.in_xla import InXla, shards_problems
from jaxsvm.batch.job import Job, Part, Scheduler, WholeGram, Work
from jaxsvm.batch.on_card import OnCard, suits_card
from jaxsvm.batch.one_by_one import OneByOne
from jaxsvm.batch.path import Fits, FollowPath, unstarted
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.matrices import StoredGram
from jaxsvm.kernels import Precomputed
from jaxsvm.kernels.base import Kernel
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import Array, in_numpy, in_one_library, namespace
from jaxsvm.solvers.settings import Settings, StoppingRule


class Runner:
    def __init__(self, X: Matrix, tasks: Tasks, settings: Settings) -> None:
        self.X, self.tasks, self.settings = X, tasks, settings
        self._whole_gram = WholeGram(settings)

    def fit(
        self,
        kernels: Sequence[Kernel],
        path: Formulation,
        rule: StoppingRule,
        starts: Expansion | None = None,
        keeps_models: bool = True,
    ) -> Fits:
        """`path` is a stack of formulations, and `starts` has the axes tasks × splits."""
        work, length = (
            FollowPath(self.tasks.of_classes, keeps_models),
            len(jax.tree.leaves(path)[0]),
        )
        job = self.job(work, kernels, starts, (path, rule), length)
        has_budget = self.settings.deadline.max_time is not None
        if has_budget and job.shape[0] * job.shape[1] > 1 and namespace(job) is np:
            if_late = unstarted(job.tasks, (*job.shape, length), in_numpy(starts), keeps_models)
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
        """Under plain `grad`, what is known stays in NumPy."""
        data, tasks = in_one_library((list(kernels), self.X)), in_one_library(self.tasks)
        return Job(work, n_solves, *data, tasks, *in_one_library((items, shared)))

    def run(self, job: Job) -> Any:
        """The results of its work, which begin with the axes kernels × tasks × splits."""
        scheduler = self._scheduler_for(job)

        def take(group: np.ndarray) -> list[Part]:
            skipped = job.skipped(group, self.settings)
            return [skipped] if skipped else scheduler.take(group)

        by_group = threads.side_by_side(take, scheduler.groups, scheduler.n_workers)
        numbers, results = zip(*itertools.chain(*by_group), strict=True)
        return jax.tree.map(lambda *parts: _in_order(job.shape, numbers, parts), *results)

    def _scheduler_for(self, job: Job) -> Scheduler:
        settings, on_host = self.settings, namespace(job) is np
        if on_host and suits_card(job, settings):
            return OnCard(job, settings)
        if on_host and suits_numpy(job, settings):
            return InNumPy(job, settings, self._whole_gram)
        if shards_problems(job, settings):
            return InXla(job, settings)
        is_small = job.X.shape[0] <= settings.engine(job).stored_rows
        if job.tasks.pairs is not None and len(job.kernels) == 1 and is_small:
            # Each pair then takes its part of one matrix.
            gram = self._whole_gram(job.kernels[0], job.X, is_reused=True)
            if isinstance(gram, StoredGram):
                job = dataclasses.replace(job, kernels=[Precomputed()], X=gram.matrix)
        # Only Python's loop has a clock, and under plain `grad` it leaves one solve to the host.
        is_one_solve = math.prod(job.shape) * job.n_solves == 1
        if on_host or is_one_solve or settings.deadline.max_time is not None:
            return OneByOne(job, settings, self._whole_gram)
        return InXla(job, settings)


def _in_order(
    shape: tuple[int, ...], numbers: Sequence[np.ndarray], parts: Sequence[Array]
) -> Array:
    """One array from the groups' parts. Only NumPy's batches take their problems out of order."""
    if (xp := namespace(parts)) is not np:
        return xp.concatenate(parts).reshape(*shape, *parts[0].shape[1:])
    whole = np.empty((math.prod(shape), *parts[0].shape[1:]), parts[0].dtype)
    for own, part in zip(numbers, parts, strict=True):
        whole[own] = part
    return whole.reshape(*shape, *whole.shape[1:])


def runs_at_once(settings: Settings, n_rows: int, n_kernels: int) -> int:
    """How many runners, each with rows of its own, should work side by side."""
    if settings.mesh is not None or not settings.backend.is_cpu or n_kernels >= threads.n_threads():
        return 1
    return settings.room(np.float64) // n_rows**2 or threads.POOL_SIZE
