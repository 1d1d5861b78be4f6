"""Small problems in batches, through NumPy and the native solvers, which shares Python's cost."""

import math
import threading

import jax
import numpy as np

from jaxsvm.batch.job import Job, Part, WholeGram
from jaxsvm.gram.batches import STRIPE_ROWS, CacheFullError, GramBatch, RowCache, Stack
from jaxsvm.gram.matrices import Gram, stored
from jaxsvm.kernels import Linear
from jaxsvm.models.pairs import Pairs
from jaxsvm.rows.matrix import shareable
from jaxsvm.runtime import sizes, threads
from jaxsvm.solvers.settings import Settings

# The most rows of a problem in a batch. Larger ones gain more from float32 and from shrinking.
BATCHED_ROWS = 4096
# Up to this many rows, all of a pair's kernel values cost less than choosing some: for narrow rows,
# and for wide ones.
WHOLE_NARROW, WHOLE_WIDE = 1024, 256
# Up to this many rows in all, the pairs share so much that every value is computed.
WHOLE_ROWS = 2048
# Pairs that load their rows as they go must be so many, to share enough of them.
FEWEST_PARTIAL = 10
# The rows of all a batch's problems, whose vectors should stay near a core's cache.
BATCH_ROWS = 2**17
# The most kernel values of one batch of pairs, whatever `cache_size` is.
MAX_CACHED = 2**28


def suits_numpy(job: Job, settings: Settings) -> bool:
    is_native = settings.backend.host.is_native and not settings.mesh and settings.solver != "osqp"
    most_rows = sizes.FEW_LINEAR_ROWS if isinstance(job.kernels[0], Linear) else BATCHED_ROWS
    fits = job.tasks.size <= most_rows and _matrices_that_fit(job, settings) > 0
    fewest = FEWEST_PARTIAL if _is_partial(job, settings) else 0
    return is_native and fits and math.prod(job.shape) > 1 and job.shape[1] >= fewest


def _matrices_that_fit(job: Job, settings: Settings) -> int:
    """A pair's rows are cached against two whole stripes, which may be wider than it is."""
    size, has_stripes = job.tasks.size, job.tasks.pairs is not None
    return settings.room(job.X.dtype) // (size * (size + 2 * STRIPE_ROWS * has_stripes))


def _is_partial(job: Job, settings: Settings) -> bool:
    """Whether pairs compute only the rows that they come to need."""
    (n_rows, width), tasks = job.X.shape, job.tasks
    is_large = tasks.size > (WHOLE_NARROW if width < sizes.WIDE_ROW else WHOLE_WIDE)
    return tasks.pairs is not None and is_large and n_rows > WHOLE_ROWS


class InNumPy:
    """A group is a batch. They are large, or threads would mostly wait for Python's lock."""

    def __init__(self, job: Job, settings: Settings, whole_gram: WholeGram) -> None:
        self.job, self.settings, self.whole_gram = job, settings, whole_gram
        self.groups = self._batches()
        n_stacked = len(np.unique(job.indices(self.groups[0])[0]))
        that_fit = _matrices_that_fit(job, settings) // n_stacked
        self.n_workers = min(threads.n_threads(), len(self.groups), that_fit)
        # Each thread keeps its memory, since fresh pages cost more than narrow rows' kernel values.
        self._memory = threading.local()

    def _batches(self) -> list[np.ndarray]:
        job, tasks, n_threads = self.job, self.job.tasks, threads.n_threads()
        numbers = job.numbers.reshape(len(job.kernels), -1)
        n_rows = numbers.shape[1] * tasks.size
        n_parts = math.ceil(n_rows / BATCH_ROWS)
        if tasks.pairs is None:
            n_stacked = min(max(BATCH_ROWS // n_rows, 1), _matrices_that_fit(job, self.settings))
            sets = np.array_split(numbers, math.ceil(len(numbers) / n_stacked))
        else:
            # Pairs that share their stripes of classes go together.
            classes_per_stripe = max(2 * STRIPE_ROWS // tasks.size, 1)
            stripes = np.sort(tasks.pairs.classes)[job.indices(numbers[0])[1]] // classes_per_stripe
            sets = list(numbers[:, np.lexsort(stripes.T[::-1])])
            if not _is_partial(job, self.settings):
                # Sharing each class's own block leaves about 0.6 of a pair's matrix.
                needed = min(0.6 * len(tasks.splits) * tasks.size**2, job.X.shape[0] ** 2)
                room = self.settings.room(job.X.dtype) / n_threads
                n_parts = max(n_parts, math.ceil(needed / room))
        if n_parts > n_threads:
            n_parts += -n_parts % n_threads
        return [part for own in sets for part in np.array_split(own.ravel(), n_parts) if len(part)]

    def take(self, group: np.ndarray) -> list[Part]:
        parts, step = [], len(group)
        # How many rows a batch needs is known only afterwards. One that overflows is halved.
        while len(batch := group[:step]):
            try:
                parts.append((batch, self._solve(*self.job.indices(batch))))
                group = group[step:]
            except CacheFullError:
                if not (step := len(batch) // 2):
                    raise
        return parts

    def _solve(self, kernel: np.ndarray, task: np.ndarray, split: np.ndarray) -> object:
        pairs = self.job.tasks.pairs
        with threads.serial_blas:
            gram = self._stack(kernel) if pairs is None else self._row_cache(kernel[0], task, pairs)
            found = self.job.do(gram, task, split, self.settings)
        return jax.tree.map(lambda leaf: np.moveaxis(leaf, -1, 0), found)

    def _stack(self, kernel: np.ndarray) -> Gram:
        job, (numbers, which) = self.job, np.unique(kernel, return_inverse=True)
        matrices = (stored(self.whole_gram(job.kernels[k], job.X, True)).matrix for k in numbers)
        if len(numbers) == 1:
            stack = next(matrices)[None]
        else:
            stack = shareable((len(numbers), job.tasks.size, job.tasks.size), job.X.dtype)
            for place, matrix in zip(stack, matrices, strict=True):
                place[...] = matrix
        diagonals = stack.diagonal(axis1=1, axis2=2).copy()[which].T
        return GramBatch(diagonals, which.astype(np.int32), Stack(stack))

    def _row_cache(self, kernel: int, task: np.ndarray, pairs: Pairs) -> Gram:
        job, (order, starts, counts, classes) = self.job, pairs
        if not hasattr(self._memory, "values"):
            all_values = 1 << (job.X.shape[0] ** 2).bit_length()
            room = min(self.settings.room(job.X.dtype) // self.n_workers, all_values, MAX_CACHED)
            self._memory.values = shareable((room,), job.X.dtype)
        gram, rows = self.whole_gram(job.kernels[kernel], job.X, False), job.tasks.rows(task)[0]
        members = {c: order[starts[c] :][: counts[c]] for c in np.unique(classes[task])}
        is_partial = _is_partial(job, self.settings)
        cache = RowCache(gram, members, classes[task], rows, self._memory.values, is_partial)
        return GramBatch(gram.diagonal[rows], np.arange(len(task), dtype=np.int32), cache)
