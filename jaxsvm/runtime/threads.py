"""Independent eager solves on a few threads, since SMO's inner loop can use only one core."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax

from jaxsvm.runtime import backends

T = TypeVar("T")

# Each thread may hold a Gram matrix, and more would only queue for Python's lock.
MAX_THREADS = 4

_thread = threading.local()


def n_threads() -> int:
    return min(os.cpu_count() or 1, MAX_THREADS)


def side_by_side(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, in order."""
    if min(len(items), n_threads()) <= 1 or getattr(_thread, "is_worker", False):
        return [function(item) for item in items]
    x64, device, backend = jax.enable_x64.value, jax.default_device.value, backends.imposed()

    def work(item: Any) -> T:
        _thread.is_worker = True
        # These settings are per thread.
        with jax.enable_x64(x64), jax.default_device(device), backends.impose(backend):
            return function(item)

    futures = []
    try:
        with _serial_lapack():
            futures = [_pool(os.getpid()).submit(work, item) for item in items]
            # An endless wait would not hear Ctrl-C on every platform.
            while (waited := wait(futures, 0.1, FIRST_EXCEPTION)).not_done:
                for future in waited.done:
                    future.result()
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes a millisecond. A forked process needs its own."""
    return ThreadPoolExecutor(n_threads())


_limiting = threading.Lock()


@contextlib.contextmanager
def _serial_lapack() -> Iterator[None]:
    """LAPACK's own threads spin against ours, which makes a Newton block up to 5 times slower."""
    # The limit is for the whole process, so only the first of overlapping callers may restore it.
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # loads the LAPACK that XLA calls
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
