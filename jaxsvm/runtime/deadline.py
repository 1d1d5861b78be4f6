"""A time after which a thread's long work in NumPy gives up."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

_thread = threading.local()


class OutOfTimeError(Exception):
    """Work was given up."""


@contextlib.contextmanager
def until(deadline: float) -> Iterator[None]:
    """Make this thread's work give up at this time of `time.monotonic`."""
    _thread.deadline = deadline
    try:
        yield
    finally:
        del _thread.deadline


def current() -> float:
    return getattr(_thread, "deadline", math.inf)


def check(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTimeError
