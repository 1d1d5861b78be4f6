"""Problems solved one by one from Python, and on several threads if their values are known."""

from typing import Any

import jax
import numpy as np

from jaxsvm.batch.job import GramCache, Job, Part, run_groups
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import namespace
from jaxsvm.solvers.settings import Settings


def run_one_by_one(job: Job, settings: Settings, grams: GramCache) -> Any:
    """Return the job's results. The splits of one kernel and task share their Gram matrix."""
    # Solves that share devices must take them in one order.
    most_threads = threads.POOL_SIZE if settings.mesh is None and namespace(job) is np else 1

    def solve_splits(numbers: np.ndarray) -> list[Part]:
        kernel, task, _ = job.indices(numbers[0])
        gram = grams.gram_of(job.kernels[kernel], job.X, job.reuses_gram, job.tasks.rows_of(task))

        def solve(split: int) -> Part:
            if skipped := job.skipped(numbers[[split]], settings):
                return skipped[0]
            result = job.do(gram, task, np.asarray(split, np.int32), settings)
            return numbers[[split]], jax.tree.map(lambda leaf: leaf[None], result)

        return threads.parallel_map(solve, range(len(numbers)), most_threads)

    # Each thread holds a matrix of its own, unless there is no room to store even one.
    n_stored = settings.room(job.X.dtype) // job.tasks.size**2 if job.reuses_gram else 0
    groups = list(job.numbers.reshape(-1, job.shape[2]))
    return run_groups(
        job, settings, solve_splits, groups, min(n_stored or most_threads, most_threads)
    )
