"""Columns of durations or times of day, which are measured in seconds."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.column import Quantity
from jaxsvm.preprocessing.remarks import Remarks

# This matches what a clock, Python and pandas write: "1:30", "2 days, 1:30:05", "3 days" and
# "-1 days +01:30:05.5".
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,5}) days?,? \+?)?(?P<minus>-)?(?P<hours>\d{1,5}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?|(?P<whole_days>-?\d{1,5}) days?",
    re.IGNORECASE,
)
_SECONDS = re.compile(r"-?\d{1,9}(\.\d+)?")


def _seconds(word: str) -> float:
    """Return the seconds of a duration or of a plain number, or NaN if the word is neither."""
    if not (match := _CLOCK.fullmatch(word)):
        return float(word) if _SECONDS.fullmatch(word) else np.nan
    days, hours, minutes, seconds, whole_days = (
        float(match[name] or 0) for name in ("days", "hours", "minutes", "seconds", "whole_days")
    )
    time = 3600 * hours + 60 * minutes + seconds
    return 86_400 * (days + whole_days) + (-time if match["minus"] else time)


@dataclass(frozen=True)
class Duration(Quantity):
    """A column of durations, which are encoded as their numbers of seconds."""

    onnx_meaning = "seconds"

    @classmethod
    def infer(cls, cells: Cells) -> Self | None:
        """Return the column if its type or its text shows durations, and otherwise None."""
        if cells.values.dtype.kind == "m":
            return cls(cells.name)
        if cells.values.dtype.kind == "M":
            return None
        matches = [match for word in cells.sample if (match := _CLOCK.fullmatch(word))]
        # Without seconds, 16:10 among other words may be a ratio or a score.
        is_clear = sum(bool(match["seconds"]) for match in matches) > len(cells.sample) / 2
        return cls(cells.name) if is_clear or 0 < len(matches) == len(cells.sample) else None

    def recognises(self, word: str) -> bool:
        return not np.isnan(_seconds(word))

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        """Return the cells as `timedelta64` values, in microseconds."""
        if cells.values.dtype.kind == "m":
            return cells.values.to_numpy("m8[us]", na_value=np.timedelta64("NaT", "us"))
        seconds = np.array([_seconds(word) for word in cells.words], float)
        self.refuse_unread(cells, np.isnan(seconds), "a duration")
        return np.round(1e6 * cells.spread(seconds, np.nan)).astype("m8[us]")

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return values / np.timedelta64(1, "s")
