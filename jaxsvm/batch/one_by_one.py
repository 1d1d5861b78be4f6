"""Problems one by one, from Python, and on threads if their values are known."""

import jax
import numpy as np

from jaxsvm.batch.job import Job, Part, WholeGram, for_reuse
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import namespace
from jaxsvm.solvers.settings import Settings


class OneByOne:
    """A group is the splits of one kernel and task."""

    def __init__(self, job: Job, settings: Settings, whole_gram: WholeGram) -> None:
        self.job, self.settings, self.whole_gram = job, settings, whole_gram
        self.groups = list(job.numbers.reshape(-1, job.shape[2]))
        # Solves that share devices must take them in one order.
        self.most = threads.POOL_SIZE if settings.mesh is None and namespace(job) is np else 1
        that_fit = settings.room(job.X.dtype) // job.tasks.size**2 if job.reuses_gram else 0
        self.n_workers = min(self.most, that_fit or self.most)

    def take(self, group: np.ndarray) -> list[Part]:
        job, settings = self.job, self.settings
        k, task, _ = job.indices(group[0])
        if job.tasks.pairs is None:
            gram = self.whole_gram(job.kernels[k], job.X, job.reuses_gram)
        else:
            gram = settings.gram_of(job.kernels[k], job.X, job.tasks.rows_of(task))
            gram = for_reuse(gram, settings) if job.reuses_gram else gram

        def of_split(split: int) -> Part:
            if skipped := job.skipped(numbers := group[split : split + 1], settings):
                return skipped
            result = job.do(gram, task, np.asarray(split, np.int32), settings)
            return numbers, jax.tree.map(lambda leaf: leaf[None], result)

        return threads.side_by_side(of_split, range(len(group)), self.most)
