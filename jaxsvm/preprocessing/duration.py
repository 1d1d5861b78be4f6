"""Lengths of time and times of day, as seconds."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxsvm.preprocessing.cells import Cells, is_missing
from jaxsvm.preprocessing.column import Group, Quantity
from jaxsvm.preprocessing.remarks import Remarks

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

# As a clock, Python and pandas write them: 1:30, 2 days, 1:30:05 and -1 days +01:30:05.5.
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,5}) days?,? \+?)?(?P<minus>-)?(?P<hours>\d{1,5}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?|(?P<whole_days>-?\d{1,5}) days?",
    re.IGNORECASE,
)
_SECONDS = re.compile(r"-?\d{1,9}(\.\d+)?")


def _seconds(word: str) -> float | None:
    if not (match := _CLOCK.fullmatch(word)):
        return float(word) if _SECONDS.fullmatch(word) else np.nan if is_missing(word) else None
    days, hours, minutes, seconds, whole_days = (
        float(match[name] or 0) for name in ("days", "hours", "minutes", "seconds", "whole_days")
    )
    time = 3600 * hours + 60 * minutes + seconds
    return 86_400 * (days + whole_days) + (-time if match["minus"] else time)


@dataclass(frozen=True)
class Duration(Quantity):
    @classmethod
    def infer(cls, cells: Cells) -> Self | None:
        if cells.values.dtype.kind == "m":
            return cls(cells.name)
        if cells.values.dtype.kind == "M":
            return None
        matches = [match for word in cells.sample if (match := _CLOCK.fullmatch(word))]
        # Without seconds, 16:10 among other words may be a ratio or a score.
        is_clear = sum(bool(match["seconds"]) for match in matches) > len(cells.sample) / 2
        return cls(cells.name) if is_clear or 0 < len(matches) == len(cells.sample) else None

    def recognises(self, word: str) -> bool:
        return bool(_CLOCK.fullmatch(word) or _SECONDS.fullmatch(word))

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        if cells.values.dtype.kind == "m":
            return cells.values.to_numpy("m8[us]", na_value=np.timedelta64("NaT", "us"))
        seconds = [_seconds(word) for word in cells.words]
        if None in seconds:
            raise self.unreadable(cells, seconds.index(None), "a duration")
        return np.round(1e6 * cells.spread(np.array(seconds, float), np.nan)).astype("m8[us]")

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return values / np.timedelta64(1, "s")

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        return self.onnx_features(self.onnx_input(graph, "seconds"))
