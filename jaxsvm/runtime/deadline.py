"""When work must end: once `max_time` is up, at Ctrl-C, or when another of its threads fails."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

# Past `max_time`, a certificate still gets these seconds and this share of it.
GRACE_SECONDS, GRACE_SHARE = 0.2, 0.05


class OutOfTimeError(Exception):
    """Work was given up."""


class Deadline:
    """Its clock starts when it is made. All the fits that one call makes share it."""

    def __init__(self, max_time: float | None = None) -> None:
        self.max_time, self._end = max_time, time.monotonic() + (max_time or math.inf)
        self._interrupted = False

    @property
    def seconds_left(self) -> float:
        if self._interrupted:
            raise KeyboardInterrupt
        return self._end - time.monotonic()

    @property
    def in_time(self) -> bool:
        """Whether to begin another step."""
        return self.seconds_left > 0

    def check(self) -> None:
        """For a long step that has begun, and is given some grace to end."""
        if -self.seconds_left > GRACE_SECONDS + GRACE_SHARE * (self.max_time or 0):
            raise OutOfTimeError

    def refuse_budget(self) -> None:
        """For a loop that XLA runs. Plain `grad` has none, since it solves with known values."""
        if self.max_time is not None:
            raise ValueError("max_time needs a clock, which jit and vmap lack; use max_iter.")

    @contextlib.contextmanager
    def stopping_threads(self) -> Iterator[None]:
        """After Ctrl-C or an error in this block, the solves on other threads end too."""
        is_main = threading.current_thread() is threading.main_thread()
        hears_ctrl_c = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if hears_ctrl_c:
            signal.signal(signal.SIGINT, self._interrupt)
        try:
            yield
        except BaseException:
            self._end = -math.inf
            raise
        finally:
            if hears_ctrl_c:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def _interrupt(self, *_: object) -> None:
        """Noted as well as raised, since Python drops an error in JAX's garbage collection hook."""
        self._interrupted = True
        raise KeyboardInterrupt
