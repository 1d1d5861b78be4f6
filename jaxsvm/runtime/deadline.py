"""When work must end: once `max_time` is up, at Ctrl-C, or when another of its threads fails."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

# Past `max_time`, a long step that has begun still gets these seconds, plus this share of it.
GRACE_SECONDS, GRACE_SHARE = 0.2, 0.05


class OutOfTimeError(Exception):
    """A long step was given up because the deadline had passed."""


class Deadline:
    """The clock of one call, which all its fits share. It starts when it is made."""

    def __init__(self, max_time: float | None = None) -> None:
        self.max_time, self._end = max_time, time.monotonic() + (max_time or math.inf)
        self._interrupted = False

    @property
    def seconds_left(self) -> float:
        """The time that is left, which may be negative. After Ctrl-C, reading it raises."""
        if self._interrupted:
            raise KeyboardInterrupt
        return self._end - time.monotonic()

    @property
    def in_time(self) -> bool:
        """Whether there is time to begin another step."""
        return self.seconds_left > 0

    def check(self) -> None:
        """Raise `OutOfTimeError` from within a long step, once its grace has run out."""
        if -self.seconds_left > GRACE_SECONDS + GRACE_SHARE * (self.max_time or 0):
            raise OutOfTimeError

    def refuse_budget(self) -> None:
        """Raise if there is a `max_time`, which a loop that XLA runs could not obey."""
        if self.max_time is not None:
            raise ValueError("max_time needs a clock, which jit and vmap lack; use max_iter.")

    @contextlib.contextmanager
    def stopping_threads(self) -> Iterator[None]:
        """Make the solves on other threads end too, after Ctrl-C or an error in this block."""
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
        """Note Ctrl-C as well as raising it, since Python drops an error in JAX's garbage hook."""
        self._interrupted = True
        raise KeyboardInterrupt
