"""Independent eager work on several threads, since SMO's inner loop can use only one core.

NumPy, XLA and the native solvers all release Python's lock while they work.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import T

Item = TypeVar("Item")

# More threads than any machine has. The pool starts one only when it has no idle one.
POOL_SIZE = 1024
# A core reads this many bytes in about the time that it takes to hand them to a thread.
SLICE_BYTES = 2**22
# The number of slices does not follow the threads, so neither does the rounding of a sum over them.
MAX_SLICES = 16
# The multiplications from which a second thread repays waking it.
THREADED_WORK = 2**24
# Solves that read a matrix many times repay their threads once it holds this many numbers.
THREADED_NUMBERS = 2**18

_thread = threading.local()


def n_threads() -> int:
    """Return how many threads this one may keep busy, itself included."""
    return getattr(_thread, "limit", None) or usable_cores()


def usable_cores() -> int:
    """Count the cores of the process's affinity. joblib limits a worker by OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(cores or 1, int(share) if share.isdigit() else POOL_SIZE), 1)


@contextlib.contextmanager
def limit(count: int | None) -> Iterator[None]:
    """Set `n_threads()` for this thread, unless `count` is None."""
    before = getattr(_thread, "limit", None)
    _thread.limit = count or before
    try:
        yield
    finally:
        _thread.limit = before


def parallel_map(
    function: Callable[[Item], T], items: Sequence[Item], most: int = POOL_SIZE
) -> list[T]:
    """Return `function` of each item, computed on at `most` so many threads.

    The calling thread is one of them, and any spare threads go to nested calls. After an error or
    Ctrl-C, no further item is begun.
    """
    n_workers = min(len(items), n_threads(), most)
    if n_workers <= 1:
        return [function(item) for item in items]
    results: dict[int, T] = {}
    jobs, share = list(enumerate(items)), n_threads() // n_workers
    waiting, errors = iter(jobs), np.geterr()
    x64, device, backend = jax.enable_x64.value, jax.default_device.value, backends.imposed()

    def work() -> None:
        # Each thread has its own copy of these settings, and takes the caller's.
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            backends.impose(backend),
            np.errstate(**errors),
            limit(share),
        ):
            try:
                for number, item in waiting:
                    results[number] = function(item)
            finally:
                jobs.clear()  # which after an error ends the loops of the other threads

    with serial_blas:
        helpers = [_pool(os.getpid()).submit(work) for _ in range(n_workers - 1)]
        work()
        running = {helper for helper in helpers if not helper.cancel()}
        while running:
            # An endless wait would not hear Ctrl-C on every platform.
            done, running = wait(running, 0.1)
            for helper in done:
                helper.result()
    return [results[number] for number in range(len(items))]


def map_row_slices(function: Callable[[slice], T], n_rows: int, n_bytes: int) -> list[T]:
    """Return `function` of consecutive slices of the rows, on threads if they hold many bytes."""
    if n_bytes < 2 * SLICE_BYTES:
        return [function(slice(None))]
    step = -(-n_rows // min(n_bytes // SLICE_BYTES, MAX_SLICES))
    return parallel_map(function, [slice(at, at + step) for at in range(0, n_rows, step)])


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keep one pool, since starting threads takes a millisecond. A forked process needs its own."""
    return ThreadPoolExecutor(POOL_SIZE)


class _SerialBlas:
    """A context in which BLAS and LAPACK use only the thread that calls them.

    Their own threads spin while they wait, which on busy cores makes a fit many times slower. The
    limit is for the whole process, so the last of any overlapping callers restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limits: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = [library.get_num_threads() for library in _blas_libraries()]
                for library in _blas_libraries():
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, count in zip(_blas_libraries(), self._limits, strict=True):
                    library.set_num_threads(count)


serial_blas = _SerialBlas()


@functools.cache
def _blas_libraries() -> list[Any]:
    """Find the loaded BLAS libraries once, since the search takes milliseconds."""
    import scipy.linalg  # noqa: F401  # loads the LAPACK that XLA calls
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
