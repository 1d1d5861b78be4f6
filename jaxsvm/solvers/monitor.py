"""What a solve on the host does between its steps: show its progress, and look at the clock."""

import math
from collections.abc import Callable

import jax
import numpy as np

from jaxsvm.runtime.arrays import Array, T, is_traced
from jaxsvm.solvers.settings import Settings

# Any CPU does this many multiplications a second. Work that fits at this rate is not timed.
SLOWEST_RATE = 1e9
# An interior point that is stopped after fewer steps than this is of no use.
FEWEST_STEPS = 5


class Monitor:
    """The clock and the progress bar of `count` problems that are solved together.

    Progress is the share of the way from the first violation to `tol`, on a logarithmic scale.
    `measure` is the name under which the bar shows the violation.
    """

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
        """Run `propose(steps)`, which cannot be stopped, with as many steps as there is time for.

        It gets at most `most` steps, each of at most `work` multiplications. All steps take equally
        long, so timing a trial of one says how many will fit.
        """
        if self.deadline.max_time is None:
            return propose(most)
        step_seconds = work / SLOWEST_RATE
        for _ in range(2):  # the first trial may include a compilation
            if int(most) * step_seconds < (left := self.deadline.seconds_left):
                return propose(most)
            trial = jax.block_until_ready(propose(np.array(1, np.int32)))
            step_seconds = left - self.deadline.seconds_left
            if not 2 * step_seconds <= left:
                break
        steps = min(self.deadline.seconds_left / step_seconds, int(most))
        self.gave_up = not steps >= FEWEST_STEPS
        return trial if self.gave_up else propose(np.array(steps, np.int32))

    def _show(self, violation: float, tol: float) -> None:
        """Advance the bar, which never moves back."""
        if math.isnan(self.first_violation):
            self.first_violation = max(violation, 2 * tol)
        gained = math.log(self.first_violation / max(violation, tol))
        percent = max(int(100 * gained / math.log(self.first_violation / tol)), self.percent)
        note = f"{self.measure} {violation:.1e}"
        self.progress.advance(self.count * (percent - self.percent) / 100, note)
        self.percent = percent
