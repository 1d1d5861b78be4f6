"""The clock and the progress bar of an eager fit."""

import math
import signal
import sys
import threading
import time
from typing import Any

import numpy as np
from jax import Array

from jaxsvm.runtime.control import is_traced

# Seconds after which work on a terminal shows a bar unasked.
PATIENCE = 2.0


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
        if traced and self.max_time is not None:
            raise ValueError("max_time needs a clock, which jit and vmap lack; use max_iter.")
        if not traced:
            self.bar = progress_bar(title, 100 * n_solves, self.verbose)
        return self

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


class Follower:
    """Follows `count` QPs. Their progress is the share of the digits needed that are gained."""

    def __init__(self, watch: Watch, tol: Array, count: int) -> None:
        self.watch, self.tol, self.count = watch, tol, count
        self.first_violation, self.percent = math.nan, 0

    def __call__(self, violation: Array) -> bool:
        """Note the violation between a solver's steps, and say whether there is time to go on."""
        if self.watch.bar is not None and not is_traced(violation) and np.isfinite(violation).all():
            self._show(float(violation.max()), float(self.tol))
        return self.watch.in_time

    def _show(self, violation: float, tol: float) -> None:
        if math.isnan(self.first_violation):
            self.first_violation = max(violation, 2 * tol)
        gained = math.log(self.first_violation / max(violation, tol))
        percent = max(int(100 * gained / math.log(self.first_violation / tol)), self.percent)
        self.watch.bar.set_postfix_str(f"KKT violation {violation:.1e}", refresh=False)
        self.watch.advance(self.count * (percent - self.percent))
        self.percent = percent
