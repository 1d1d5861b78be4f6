"""The clock and the progress bar of an eager fit."""

import math
import sys
import time
from typing import Any

from jax import Array

from jaxsvm.control import is_traced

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
    """Follows a fit through its QPs. A QP's progress is the share of digits that it has gained."""

    def __init__(self, max_time: float | None, verbose: bool | None) -> None:
        self.max_time, self.verbose = max_time, verbose
        self.deadline = time.monotonic() + (max_time or math.inf)
        self.n_solves, self.started = 1, 0
        self.bar: Any = None

    def begin(self, tol: Array, traced: bool) -> None:
        """Start on the next QP."""
        if traced:
            if self.max_time is not None:
                raise ValueError("max_time needs a clock, which jit and vmap lack; use max_iter.")
            return
        if self.started == 0:
            self.bar = progress_bar("fitting", 100 * self.n_solves, self.verbose)
        self.started += 1
        self.tol, self.first_violation = tol, math.nan

    def __call__(self, violation: Array) -> bool:
        """Note the violation between a solver's steps, and say whether there is time to go on."""
        if self.bar is not None and not is_traced(violation) and math.isfinite(violation):
            self._show(float(violation), float(self.tol))
        return time.monotonic() < self.deadline

    def _show(self, violation: float, tol: float) -> None:
        if math.isnan(self.first_violation):
            self.first_violation = max(violation, 2 * tol)
        gained = math.log(self.first_violation / max(violation, tol))
        percent = int(100 * gained / math.log(self.first_violation / tol))
        self.bar.set_postfix_str(f"KKT violation {violation:.1e}", refresh=False)
        self.bar.update(max(100 * (self.started - 1) + percent - self.bar.n, 0))

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
