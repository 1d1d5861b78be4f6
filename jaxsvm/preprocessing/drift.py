"""Whether new rows are unlike training's, and which columns move on by their nature."""

import re
from typing import TypeAlias

import numpy as np
from scipy import special

# The lowest and the highest usual value, and the least usual size apart from 0.
Limits: TypeAlias = tuple[float, float, float]

# With fewer rows, distinct or rare values are no sign of anything.
MIN_TELLING_ROWS = 20
# Fewer odd cells than this are a matter of their rows, and not of their column.
FEWEST_ODD_ROWS = 4
# Odd cells are no surprise unless training's share of such cells makes them this unlikely.
SURPRISE = 1e-3
# The usual values go this far past training's, as a share of their range or else of their size.
# That allows for later years, and still shows pounds in place of kilograms.
MARGIN = 0.25
# A clock goes on and on, but milliseconds in place of seconds still show.
CLOCK_MARGIN = 100
# A value is tiny if it is among training's smallest, and this many times under the typical one.
TINY = 20
# How closely a clock follows the rows' order. A sorted normal sample reaches 0.977.
CLOCK_CORRELATION = 0.99
# The share of steps in which a column with a clock's name goes one way. It may restart by subject.
CLOCK_STEPS = 0.9
# The years 2001 to 2039 as 20240325, as 20240325103000, and as Unix time in s, ms, µs and ns.
STAMP_RANGES = [
    *((2.001e7 * unit, 2.04e7 * unit) for unit in (1, 1e6)),
    *((1e9 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),
]

_CLOCK_NAME = re.compile(
    r"time|stamp|date|clock|epoch|year|month|week|day|(?<![a-z])(ts?|id|index|row|seq|step)\b"
)


def is_mostly(count: int, total: int, usual_share: float) -> bool:
    """Whether `count` odd cells are most of `total`, and too many for training's share of them."""
    is_most = count > total * (1 + usual_share) / 2
    return bool(is_most and special.bdtrc(count - 1, total, usual_share) < SURPRISE)


def is_clock(name: str, numbers: np.ndarray) -> bool:
    """Whether some numbers, in the rows' order, are times or a counter, which later rows exceed."""
    if len(numbers) < MIN_TELLING_ROWS or not np.ptp(numbers):
        return False
    if any(low <= numbers.min() and numbers.max() < high for low, high in STAMP_RANGES):
        return True
    steps = np.diff(numbers)
    if _CLOCK_NAME.search(name.lower().replace("_", " ")):
        one_way = max((steps > 0).sum(), (steps < 0).sum()) / np.count_nonzero(steps)
        if one_way >= CLOCK_STEPS:
            return True
    order = np.corrcoef((numbers - numbers[0]) / np.ptp(numbers), np.arange(len(numbers)))[0, 1]
    # A table that is sorted by a code of a few values has few steps.
    return bool(abs(order) > CLOCK_CORRELATION and np.count_nonzero(steps) >= MIN_TELLING_ROWS - 1)


def usual_limits(name: str, numbers: np.ndarray) -> Limits | None:
    """The limits of a training column, or None if it has too few values to tell.

    They come from percentiles, so that a code such as 9999 does not widen them. They are rounded,
    so that they give away no row's value.
    """
    nonzero = numbers[numbers != 0]
    if len(numbers) < MIN_TELLING_ROWS or not len(nonzero):
        return None
    low, high = np.quantile(nonzero, [0.01, 0.99], method="nearest")
    if len(nonzero) < len(numbers):
        low, high = min(low, 0), max(high, 0)
    margin = CLOCK_MARGIN if is_clock(name, numbers) else MARGIN
    below, above = margin * np.maximum(high - low, np.abs([low, high]))
    smallest, typical = np.quantile(np.abs(nonzero), [0.01, 0.5])
    limits = (low - below, high + above, min(smallest, typical / TINY))
    low, high, least = (float(f"{limit:.2g}") for limit in limits)
    return low, high, least


def far_values(numbers: np.ndarray, limits: Limits) -> np.ndarray:
    """The values outside the limits if they are most of the column, and otherwise none.

    A zero is the same in most units, so it counts only where training had none.
    """
    low, high, least = limits
    is_nonzero = np.abs(numbers) > 0
    is_far = (numbers < low) | (numbers > high) | (is_nonzero & (np.abs(numbers) < least))
    far = numbers[is_far]
    is_most = len(far) >= FEWEST_ODD_ROWS and len(far) > np.count_nonzero(is_far | is_nonzero) / 2
    return far if is_most else far[:0]
