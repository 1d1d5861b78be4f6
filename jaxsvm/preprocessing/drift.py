"""Tell when a column's new values are unlike training's, and when it is a clock that moves on."""

import re
from typing import TypeAlias

import numpy as np
from scipy import special

# A column's limits are its lowest and highest usual value, and its least usual size apart from 0.
Limits: TypeAlias = tuple[float, float, float]

# With fewer rows, distinct or rare values are no sign of anything.
MIN_TELLING_ROWS = 20
# Fewer odd cells than this may be faults of their rows, and say nothing about their column.
FEWEST_ODD_ROWS = 4
# These are the significance levels of a warning of odd cells and of missing cells. Missing cells
# come in runs, so they need the stricter one.
SIGNIFICANCE, GAP_SIGNIFICANCE = 1e-3, 1e-6
# A sample of this many rows has a hundred beyond its 99th percentile, which is enough to place it.
LIMIT_ROWS = 10_000
# The usual values go this far past training's, as a share of their range or else of their size.
# That allows for later years, and still shows pounds in place of kilograms.
MARGIN = 0.25
# A clock may rise this much further, at which milliseconds in place of seconds still show.
CLOCK_MARGIN = 100
# A value is tiny if it is among training's smallest, and this many times under the typical one.
TINY = 20
# A clock has at least this correlation with the rows' order. A sorted normal sample reaches 0.977.
CLOCK_CORRELATION = 0.99
# This is enough for a column with a clock's name. An hour or a month that recurs stays under it.
NAMED_CORRELATION = 0.8
# These are the years 2001 to 2039 as 20240325, as 20240325103000, and as Unix time in s to ns.
STAMP_RANGES = [
    *((2.001e7 * unit, 2.04e7 * unit) for unit in (1, 1e6)),
    *((1e9 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),
]

_CLOCK_NAME = re.compile(
    r"time|stamp|date|clock|epoch|year|month|week|day|(?<![a-z])(ts?|id|index|row|seq|step)\b"
)


def is_mostly(count: int, total: int, usual_share: float, level: float = SIGNIFICANCE) -> bool:
    """Return whether `count` odd cells are most of `total`, and too many for training's share.

    Their share must be nearer to 1 than to `usual_share`, and significant by a binomial test.
    """
    is_most = count > total * (1 + usual_share) / 2
    return bool(is_most and special.bdtrc(count - 1, total, usual_share) < level)


def is_emptied(n_missing: int, n_rows: int, gap_share: float) -> bool:
    """Return whether a column is mostly missing, and far more often than in training."""
    return n_missing >= FEWEST_ODD_ROWS and is_mostly(
        n_missing, n_rows, gap_share, GAP_SIGNIFICANCE
    )


def is_clock(name: str, numbers: np.ndarray) -> bool:
    """Return whether numbers in the rows' order are times or a counter, which later rows exceed."""
    if len(numbers) < MIN_TELLING_ROWS or not np.ptp(numbers):
        return False
    if any(low <= numbers.min() and numbers.max() < high for low, high in STAMP_RANGES):
        return True
    steps, scaled = np.diff(numbers), (numbers - numbers[0]) / np.ptp(numbers)
    correlation = abs(np.corrcoef(scaled, np.arange(len(numbers)))[0, 1])
    if _CLOCK_NAME.search(name.lower().replace("_", " ")):
        return bool(correlation > NAMED_CORRELATION or steps.min() >= 0 or steps.max() <= 0)
    # A table that is sorted by a code of a few values has few steps.
    return bool(correlation > CLOCK_CORRELATION and np.count_nonzero(steps) >= MIN_TELLING_ROWS - 1)


def usual_limits(name: str, numbers: np.ndarray) -> Limits | None:
    """Return the limits of a training column, or None if it has too few values to tell.

    They come from percentiles, so that a code such as 9999 does not widen them. They are rounded,
    so that they give away no row's value.
    """
    numbers = numbers[:: len(numbers) // LIMIT_ROWS + 1]
    nonzero = np.sort(numbers[numbers != 0])
    if len(nonzero) < MIN_TELLING_ROWS:
        return None
    sizes, n_extreme = np.sort(np.abs(nonzero)), round(len(nonzero) / 100)
    low, high = nonzero[n_extreme], nonzero[-1 - n_extreme]
    if len(nonzero) < len(numbers):
        low, high = min(low, 0), max(high, 0)
    below = MARGIN * max(high - low, abs(low))
    above = (CLOCK_MARGIN if is_clock(name, numbers) else MARGIN) * max(high - low, abs(high))
    least = min(sizes[n_extreme], sizes[len(sizes) // 2] / TINY)
    low, high, least = (float(f"{limit:.2g}") for limit in (low - below, high + above, least))
    return low, high, least


def far_values(numbers: np.ndarray, limits: Limits) -> np.ndarray:
    """Return the values outside the limits if they are most of the column, and otherwise none.

    A zero is the same in most units, so it counts only where training had none.
    """
    low, high, least = limits
    is_nonzero = np.abs(numbers) > 0
    is_far = (numbers < low) | (numbers > high) | (is_nonzero & (np.abs(numbers) < least))
    far = numbers[is_far]
    is_most = len(far) >= FEWEST_ODD_ROWS and len(far) > np.count_nonzero(is_far | is_nonzero) / 2
    return far if is_most else far[:0]
