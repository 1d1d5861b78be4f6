"""What a solve on the host does between its steps: show its progress, and look at the clock."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxsvm.runtime.arrays import Array, is_traced
from jaxsvm.solvers.settings import Settings

# Multiplications a second that any CPU reaches. Work that fits at this rate need not be timed.
SLOWEST_RATE = 1e9
# An interior point that is stopped sooner is no use.
FEWEST_STEPS = 5

T = TypeVar("T")


class Monitor:
    """Follows `count` QPs. Their progress is the share of the digits needed that are gained."""

    def __init__(self, settings: Settings, tol: Array, count: int, measure: str) -> None:
        self.deadline, self.progress = settings.deadline, settings.progress
        self.tol, self.count, self.measure = tol, count, measure
        self.first_violation, self.percent, self.gave_up = math.nan, 0, False

    def __call__(self, violation: Array) -> bool:
        """Note the violation between a solver's steps, and say whether there is time to go on."""
        has_bar = self.progress.bar is not None and not is_traced(violation)
        if has_bar and np.isfinite(known := np.asarray(violation)).all():
            self._show(float(known.max()), float(self.tol))
        return self.deadline.in_time and not self.gave_up

    def within_time(self, propose: Callable[[Array], T], most: Array, work: int) -> T:
        """`propose(steps)`, which cannot be stopped, with as many steps as there is time for.

        Each takes at most `work` multiplications, and all take equally long, so one is timed.
        """
        if self.deadline.max_time is None:
            return propose(most)
        pace = work / SLOWEST_RATE
        for _ in range(2):  # the first may include a compilation
            if int(most) * pace < (left := self.deadline.seconds_left):
                return propose(most)
            trial = jax.block_until_ready(propose(np.array(1, np.int32)))
            pace = left - self.deadline.seconds_left
            if not 2 * pace <= left:
                break
        steps = min(self.deadline.seconds_left / pace, int(most))
        self.gave_up = not steps >= FEWEST_STEPS
        return trial if self.gave_up else propose(np.array(steps, np.int32))

    def _show(self, violation: float, tol: float) -> None:
        if math.isnan(self.first_violation):
            self.first_violation = max(violation, 2 * tol)
        gained = math.log(self.first_violation / max(violation, tol))
        percent = max(int(100 * gained / math.log(self.first_violation / tol)), self.percent)
        note = f"{self.measure} {violation:.1e}"
        self.progress.advance(self.count * (percent - self.percent) / 100, note)
        self.percent = percent
