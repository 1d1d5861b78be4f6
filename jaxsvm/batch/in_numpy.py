"""Small problems solved in batches by the native solvers, so that they share Python's overhead."""

import math
import threading
from typing import Any

import jax
import numpy as np

from jaxsvm.batch.job import GramCache, Job, Part, run_groups
from jaxsvm.gram.batches import CacheFullError, GramBatch, RowCache, Stack
from jaxsvm.gram.host_tiles import XLA_SIDE
from jaxsvm.gram.matrices import Gram, stored
from jaxsvm.models.pairs import Pairs
from jaxsvm.rows.matrix import shareable
from jaxsvm.runtime import backends, sizes, threads
from jaxsvm.solvers.settings import Settings

# Up to this many rows, computing all of a pair's kernel values costs less than choosing some. The
# first figure is for narrow rows, and the second for wide ones.
WHOLE_NARROW, WHOLE_WIDE = 1024, 256
# Up to this many rows in all, the pairs share so many kernel values that all are computed.
WHOLE_ROWS = 2048
# Pairs that compute kernel rows on demand share enough of them only if there are this many. With
# fewer, a batch is up to 5 times quicker if support vectors are few, and 8 times slower if not.
FEWEST_PARTIAL = 10
# The most kernel values of a batch of pairs, whatever `cache_size` is. Its indices have 32 bits.
MAX_CACHED = 2**28


def suits_numpy(job: Job, settings: Settings) -> bool:
    """Return whether a job of known values has several problems that are small enough to batch."""
    is_native = settings.backend.host.is_native and not settings.mesh and settings.solver != "osqp"
    # A problem that is too large to be stored by itself gains more from float32 and shrinking.
    is_linear = job.kernels[0].is_linear
    most_rows = sizes.FEW_LINEAR_ROWS if is_linear else backends.NATIVE.host.stored_rows
    is_small = job.tasks.size <= most_rows and _matrices_that_fit(job, settings) > 0
    fewest_tasks = FEWEST_PARTIAL if _is_partial(job) else 0
    return is_native and is_small and math.prod(job.shape) > 1 and job.shape[1] >= fewest_tasks


def run_in_numpy(job: Job, settings: Settings, grams: GramCache) -> Any:
    """Return the job's results, from batches that are solved on several threads."""
    pairs, batches = job.tasks.pairs, _batches(job, settings)
    n_stacked = len(np.unique(job.indices(batches[0])[0]))
    n_workers = min(
        threads.n_threads(), len(batches), _matrices_that_fit(job, settings) // n_stacked
    )
    all_values = 1 << (job.X.shape[0] ** 2).bit_length()
    cache_size = min(settings.room(job.X.dtype) // n_workers, all_values, MAX_CACHED)
    # Each thread keeps its memory, since fresh pages cost more than narrow rows' kernel values.
    memory = threading.local()

    def gram_of(kernel: np.ndarray, task: np.ndarray) -> Gram:
        if pairs is None:
            return _stacked_grams(job, grams, kernel)
        if not hasattr(memory, "values"):
            memory.values = shareable((cache_size,), job.X.dtype)
        whole = grams.gram_of(job.kernels[kernel[0]], job.X, is_reused=False)
        return _grams_of_pairs(job, whole, pairs, task, memory.values, _is_partial(job))

    def solve(numbers: np.ndarray) -> list[Part]:
        parts, size = [], len(numbers)
        # How many kernel rows a batch needs is known only afterwards. One that overflows is halved.
        while len(batch := numbers[:size]):
            kernel, task, split = job.indices(batch)
            try:
                found = job.do(gram_of(kernel, task), task, split, settings)
                parts.append((batch, jax.tree.map(lambda leaf: np.moveaxis(leaf, -1, 0), found)))
                numbers = numbers[size:]
            except CacheFullError:
                if not (size := len(batch) // 2):
                    raise
        return parts

    with threads.serial_blas:
        return run_groups(job, settings, solve, batches, n_workers)


def _matrices_that_fit(job: Job, settings: Settings) -> int:
    """Return how many problems' matrices `cache_size` holds.

    A pair's rows are cached against two whole stripes of classes, which may be wider than it is.
    """
    size, has_stripes = job.tasks.size, job.tasks.pairs is not None
    return settings.room(job.X.dtype) // (size * (size + 2 * XLA_SIDE * has_stripes))


def _is_partial(job: Job) -> bool:
    """Return whether pairs of classes compute only the kernel rows that they come to need."""
    (n_rows, width), tasks = job.X.shape, job.tasks
    is_large = tasks.size > (WHOLE_NARROW if width < sizes.WIDE_ROW else WHOLE_WIDE)
    return tasks.pairs is not None and is_large and n_rows > WHOLE_ROWS


def _batches(job: Job, settings: Settings) -> list[np.ndarray]:
    """Return the numbers of each batch's problems.

    A vector over all the rows of a batch fills a core's cache. With smaller batches, the threads
    would mostly wait for Python's lock.
    """
    tasks, n_threads = job.tasks, threads.n_threads()
    by_kernel = job.numbers.reshape(len(job.kernels), -1)
    n_rows = by_kernel.shape[1] * tasks.size
    n_parts = math.ceil(n_rows / sizes.CACHE_NUMBERS)
    if tasks.pairs is None:
        # The problems of several kernels may go together.
        n_stacked = min(max(sizes.CACHE_NUMBERS // n_rows, 1), _matrices_that_fit(job, settings))
        sets = np.array_split(by_kernel, math.ceil(len(by_kernel) / n_stacked))
    else:
        # Pairs that share their stripes of classes go together.
        classes_per_stripe = max(2 * XLA_SIDE // tasks.size, 1)
        stripes = np.sort(tasks.pairs.classes)[job.indices(by_kernel[0])[1]] // classes_per_stripe
        sets = list(by_kernel[:, np.lexsort((stripes[:, 1], stripes[:, 0]))])
        if not _is_partial(job):
            # Sharing each class's own block leaves about 0.6 of a pair's matrix to compute.
            needed = min(0.6 * len(tasks.splits) * tasks.size**2, job.X.shape[0] ** 2)
            n_parts = max(n_parts, math.ceil(needed * n_threads / settings.room(job.X.dtype)))
    if n_parts > n_threads:
        n_parts = math.ceil(n_parts / n_threads) * n_threads
    return [part for own in sets for part in np.array_split(own.ravel(), n_parts) if len(part)]


def _stacked_grams(job: Job, grams: GramCache, kernel: np.ndarray) -> Gram:
    """Return the matrices of problems that have all the rows, given each one's kernel's number."""
    numbers, which = np.unique(kernel, return_inverse=True)
    matrices = (stored(grams.gram_of(job.kernels[k], job.X, True)).matrix for k in numbers)
    if len(numbers) == 1:
        stack = next(matrices)[None]
    else:
        stack = shareable((len(numbers), job.tasks.size, job.tasks.size), job.X.dtype)
        for place, matrix in zip(stack, matrices, strict=True):
            place[...] = matrix
    diagonals = stack.diagonal(axis1=1, axis2=2).copy()[which].T
    return GramBatch(diagonals, which.astype(np.int32), Stack(stack))


def _grams_of_pairs(
    job: Job, whole: Gram, pairs: Pairs, task: np.ndarray, memory: np.ndarray, is_partial: bool
) -> Gram:
    """Return the matrices of these pairs of classes, which share one cache of `whole`'s rows."""
    (order, starts, counts, classes), (rows, _) = pairs, job.tasks.rows(task)
    members = {c: order[starts[c] : starts[c] + counts[c]] for c in np.unique(classes[task])}
    cache = RowCache(whole, members, classes[task], rows, memory, is_partial)
    return GramBatch(whole.diagonal[rows], np.arange(len(task), dtype=np.int32), cache)
