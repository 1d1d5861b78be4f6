"""The clock and the progress bar of an eager fit."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxsvm.runtime.control import is_traced

T = TypeVar("T")

# Seconds after which work on a terminal shows a bar unasked.
PATIENCE = 2.0
# Past `max_time`, a certificate still gets these seconds and this share of it.
GRACE_SECONDS, GRACE_SHARE = 0.2, 0.05
# Multiplications a second that any CPU reaches. Work that fits at this rate need not be timed.
SLOWEST_RATE = 1e9
# An interior point that is stopped sooner is no use.
FEWEST_STEPS = 5


def progress_bar(title: str, total: int, verbose: bool | None) -> Any:
    """A tqdm bar on standard error, or None. Unless told, it is for long work on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if verbose is None else verbose):
        return None
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    delay, stays = (0, True) if verbose else (PATIENCE, False)
    return tqdm(desc=title, total=total, bar_format=layout, miniters=0, delay=delay, leave=stays)


class Watch:
    """Follows a piece of work through its QPs, which may run side by side."""

    def __init__(self, max_time: float | None = None, verbose: bool | None = False) -> None:
        self.max_time, self.verbose = max_time, verbose
        self.deadline = time.monotonic() + (max_time or math.inf)
        self.bar: Any = None
        self.hears_ctrl_c = self.interrupted = False

    def open(self, title: str, n_solves: int, traced: bool) -> "Watch":
        if not traced:
            self.bar = progress_bar(title, 100 * n_solves, self.verbose)
        return self

    def quiet(self) -> "Watch":
        """The same clock, for solves that the bar does not count."""
        return _Quiet(self)

    def refuse_budget(self) -> None:
        """For a loop that XLA runs. Plain `grad` has none, since it solves with known values."""
        if self.max_time is not None:
            raise ValueError("max_time needs a clock, which jit and vmap lack; use max_iter.")

    @property
    def last_moment(self) -> float:
        """Until when a certificate may go on."""
        return self.deadline + GRACE_SECONDS + GRACE_SHARE * (self.max_time or 0)

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self.hears_ctrl_c = (
            is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self.hears_ctrl_c:
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        """Noted as well as raised, since Python drops an error in JAX's garbage collection hook."""
        self.interrupted = True
        raise KeyboardInterrupt

    def __exit__(self, exception: type | None, *_: object) -> None:
        if self.hears_ctrl_c:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if exception is not None:
            self.deadline = -math.inf  # stops the solves that other threads are running
        if self.bar is not None:
            self.bar.close()

    def count(self, solved: Array) -> None:
        """Note a batch of QPs, of which this has an entry for each."""
        if self.bar is not None:
            solved.block_until_ready()
            self.advance(100 * solved.size)

    def advance(self, percents: int) -> None:
        self.bar.update(max(min(percents, self.bar.total - self.bar.n), 0))

    @property
    def in_time(self) -> bool:
        if self.interrupted:
            raise KeyboardInterrupt
        return time.monotonic() < self.deadline


class _Quiet(Watch):
    def __init__(self, watch: Watch) -> None:
        self.watch, self.bar = watch, None

    def open(self, title: str, n_solves: int, traced: bool) -> Watch:
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self.watch, name)


class Follower:
    """Follows `count` QPs. Their progress is the share of the digits needed that are gained."""

    def __init__(
        self, watch: Watch, tol: Array, count: int, measure: str = "KKT violation"
    ) -> None:
        self.watch, self.tol, self.count, self.measure = watch, tol, count, measure
        self.first_violation, self.percent, self.gave_up = math.nan, 0, False

    def __call__(self, violation: Array) -> bool:
        """Note the violation between a solver's steps, and say whether there is time to go on."""
        if (
            self.watch.bar is not None
            and not is_traced(violation)
            and np.isfinite(np.asarray(violation)).all()
        ):
            self._show(float(violation.max()), float(self.tol))
        return self.watch.in_time and not self.gave_up

    def within_time(self, propose: Callable[[Any], T], most: Any, work: int) -> T:
        """`propose(steps)`, which cannot be stopped, with as many steps as there is time for.

        Each takes at most `work` multiplications, and all take equally long, so one is timed.
        """
        if self.watch.max_time is None:
            return propose(most)
        pace = work / SLOWEST_RATE
        for _ in range(2):  # the first may include a compilation
            started = time.monotonic()
            if started + int(most) * pace < self.watch.deadline:
                return propose(most)
            trial = jax.block_until_ready(propose(np.int32(1)))
            pace = time.monotonic() - started
            if started + 2 * pace > self.watch.deadline:
                break
        steps = min((self.watch.deadline - time.monotonic()) / pace, int(most))
        self.gave_up = steps < FEWEST_STEPS
        return trial if self.gave_up else propose(np.int32(steps))

    def _show(self, violation: float, tol: float) -> None:
        if math.isnan(self.first_violation):
            self.first_violation = max(violation, 2 * tol)
        gained = math.log(self.first_violation / max(violation, tol))
        percent = max(int(100 * gained / math.log(self.first_violation / tol)), self.percent)
        self.watch.bar.set_postfix_str(f"{self.measure} {violation:.1e}", refresh=False)
        self.watch.advance(self.count * (percent - self.percent))
        self.percent = percent
