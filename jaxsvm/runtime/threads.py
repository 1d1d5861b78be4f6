"""Independent eager work on several threads, since SMO's inner loop can use only one core."""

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

T = TypeVar("T")
Item = TypeVar("Item")

# The pool starts a thread only when it has no idle one.
POOL_SIZE = 1024
# A core reads so many bytes in about the time that it takes to hand them to a thread.
STRIPE_BYTES = 2**22
# Their number does not follow the threads, so neither does the rounding of a sum over them.
MAX_ROW_SLICES = 16
# The multiplications from which a second thread repays waking it.
THREADED_WORK = 2**24

_thread = threading.local()


def n_threads() -> int:
    """How many this thread may keep busy, itself included."""
    return getattr(_thread, "limit", None) or usable_cores()


def usable_cores() -> int:
    """Those of the process's affinity. joblib tells a worker its share in OMP_NUM_THREADS."""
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
    """`function` of each item, at `most` so many at a time. Spare threads go to nested calls."""
    n_workers = min(len(items), n_threads(), most)
    if n_workers <= 1:
        return [function(item) for item in items]
    results: dict[int, T] = {}
    waiting, failed = iter(range(len(items))), threading.Event()
    share = n_threads() // n_workers
    x64, device, backend = jax.enable_x64.value, jax.default_device.value, backends.imposed()
    errors = np.geterr()

    def work() -> None:
        # These settings are per thread.
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            backends.impose(backend),
            np.errstate(**errors),
            limit(share),
        ):
            try:
                while not failed.is_set() and (number := next(waiting, None)) is not None:
                    results[number] = function(items[number])
            except BaseException:
                failed.set()
                raise

    try:
        with serial_blas:
            helpers = [_pool(os.getpid()).submit(work) for _ in range(n_workers - 1)]
            work()
            running = {helper for helper in helpers if not helper.cancel()}
            while running:
                # An endless wait would not hear Ctrl-C on every platform.
                done, running = wait(running, 0.1)
                for helper in done:
                    helper.result()
    finally:
        failed.set()
    return [results[number] for number in range(len(items))]


def map_row_slices(function: Callable[[slice], T], n_rows: int, n_bytes: int) -> list[T]:
    """`function` of runs of the rows, for a pass over more bytes than one core soon reads."""
    if n_bytes < 2 * STRIPE_BYTES:
        return [function(slice(None))]
    step = -(-n_rows // min(n_bytes // STRIPE_BYTES, MAX_ROW_SLICES))
    return parallel_map(function, [slice(at, at + step) for at in range(0, n_rows, step)])


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes a millisecond. A forked process needs its own."""
    return ThreadPoolExecutor(POOL_SIZE)


class _SerialBlas:
    """A context in which BLAS and LAPACK use only the thread that calls them.

    Their own threads spin while they wait, which on busy cores makes a fit many times slower. The
    limit is for the whole process, so the last of overlapping callers restores it.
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
    import scipy.linalg  # noqa: F401  # loads the LAPACK that XLA calls
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


side_by_side, in_stripes = parallel_map, map_row_slices
