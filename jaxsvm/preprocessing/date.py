"""Dates, in any of their usual spellings, as days since 1970 and places in their cycles."""

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from jaxsvm.preprocessing.cells import Cells, is_missing
from jaxsvm.preprocessing.column import Group, Quantity, Submatrix
from jaxsvm.preprocessing.remarks import Remarks, Remedy, TableError, quote

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

# In days. A cycle is used if the dates cover two turns of it, and differ in their place in it.
PERIODS = {"time of year": 365.2425, "day of week": 7.0, "time of day": 1.0}
# As in POSIX, 68 is 2068 and 69 is 1969.
FIRST_SHORT_YEAR = 69

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = rf"(?P<month>{_MONTHS.replace(' ', '|')})[a-z]{{0,6}}\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY, _TIME = r"(?:[a-z]{3,9},? )?", r"(?:,?[ T](?P<time>\d\d?:\d\d.{0,30}))?"
_SPELLINGS = [
    re.compile(spelling + _TIME, re.IGNORECASE)
    for spelling in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        # A short year after points must be in a padded date, or 1.2.10 would be no version number.
        r"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)"
        rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?{_YEAR}",
        r"(?P<year>\d{4})-(?P<month>0\d|1[0-2])",
        rf"{_MONTH}[ -](?P<year>\d{{4}})",
        rf"(?P<year>\d{{4}})-{_MONTH}-{_DAY}",
        rf"{_WEEKDAY}{_DAY}[ /-]?{_MONTH},?[ /-]?{_YEAR}",
        rf"{_WEEKDAY}{_MONTH}[ /-]{_DAY}(?=\D),?[ /-]?{_YEAR}",
    )
]
_YEAR_LAST = _SPELLINGS[1]
# pandas would read UTC+01:00 as POSIX does, an hour behind UTC.
_NAMED_OFFSET = re.compile(r" ?(?:UTC|GMT) ?([-+])(\d\d?):?(\d\d)?\b", re.IGNORECASE)


def _match(word: str) -> re.Match[str] | None:
    return next(filter(None, (spelling.fullmatch(word) for spelling in _SPELLINGS)), None)


def is_date(word: str) -> bool:
    return bool(_match(word))


def _year_first(word: str, day_first: bool | None) -> str | None:
    if not (match := _match(word)):
        return None
    parts = match.groupdict("")
    year, month, day = parts["year"], parts.get("month", ""), parts.get("day", "1")
    if "first" in parts:
        first, second = parts["first"], parts["second"]
        day, month = (first, second) if day_first else (second, first)
    if month.isalpha():
        month = str(_MONTHS.split().index(month.casefold()) + 1)
    if int(month) > 12:  # pandas would swap it with the day
        return None
    century = "" if len(year) == 4 else "19" if int(year) >= FIRST_SHORT_YEAR else "20"
    time = _NAMED_OFFSET.sub(lambda m: f"{m[1]}{m[2]:0>2}:{m[3] or '00'}", parts["time"])
    return f"{century}{year}-{month:0>2}-{day:0>2} {time}".rstrip()


def _moments(words: np.ndarray, pattern: str) -> np.ndarray:
    """A time with a zone is taken in UTC. NaT for what does not fit the pattern."""
    moments = pd.to_datetime(words, format=pattern, utc=True, errors="coerce")
    return moments.tz_localize(None).to_numpy("M8[ms]", copy=True)


def _shown_orders(words: list[str]) -> tuple[dict[bool, str], list[re.Match[str]]]:
    """A date that shows each order, by whether the day is first; and those that fit both."""
    shown, unclear = {}, []
    for match in filter(None, map(_YEAR_LAST.fullmatch, words)):
        first, second = int(match["first"]), int(match["second"])
        if max(first, second) > 12:
            shown[first > 12] = match[0]
        elif first != second:
            unclear.append(match)
    return shown, unclear


def _day_first(name: str, words: list[str], otherwise: bool | None, remedy: Remedy) -> bool | None:
    """None if the order does not matter."""
    shown, unclear = _shown_orders(words)
    if len(shown) == 2:
        raise TableError(
            f"{quote(name)} has the day first in {quote(shown[True])} and the month first "
            f"in {quote(shown[False])}; write its dates in one way"
        )
    if shown or otherwise is not None or not unclear:
        return next(iter(shown), otherwise)
    if all(match["mark"] == "." for match in unclear):  # nobody puts the month first with points
        return True
    problem = f"the day and the month of {quote(unclear[0][0])} are ambiguous"
    raise TableError(f"{quote(name)}: {problem}", remedy)


@dataclass(frozen=True)
class Date(Quantity):
    day_first: bool | None = None  # None if training had no date whose order matters
    pattern: str | None = None  # for `strptime`, if the table declared one
    cycles: tuple[str, ...] = ()

    @classmethod
    def infer(cls, cells: Cells, day_first: bool | None) -> Self | None:
        if cells.values.dtype.kind == "M":
            return cls(cells.name, day_first=day_first)
        if sum(map(is_date, cells.sample)) <= len(cells.sample) / 2:
            return None
        day_first = _day_first(cells.name, cells.words, day_first, Remedy.DATE_ORDER)
        return cls(cells.name, day_first=day_first)

    def recognises(self, word: str) -> bool:
        declared = self.pattern and not np.isnat(_moments(np.array([word]), self.pattern)[0])
        return bool(declared) or is_date(word)

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        if cells.values.dtype.kind == "M":
            return cells.values.to_numpy("M8[ms]", na_value=np.datetime64("NaT", "ms"))
        words = np.array(cells.words, object)
        moments = np.full(len(words), "NaT", "M8[ms]")
        if self.pattern:
            moments = _moments(words, self.pattern)
        rest = np.isnat(moments)
        day_first = self._settled_order(cells, words[rest].tolist(), remarks)
        words[rest] = [_year_first(word, day_first) for word in words[rest]]
        # The second is a hundred times slower, so it is only for what is left.
        for pattern in ("ISO8601", "mixed"):
            if (rest := np.isnat(moments) & pd.notna(words)).any():
                moments[rest] = _moments(words[rest], pattern)
        for code in np.flatnonzero(np.isnat(moments)).tolist():
            if not is_missing(cells.words[code]):
                raise self.unreadable(cells, code, "a date")
        return cells.spread(moments, np.datetime64("NaT", "ms"))

    def _settled_order(self, cells: Cells, words: list[str], remarks: Remarks) -> bool | None:
        """Training's holds. Only if it had none can these dates show one."""
        shown, unclear = _shown_orders(words)
        if self.day_first is None:
            if len(shown) == 1 and unclear:
                problem = f"In {quote(self.name)}, the order of {quote(unclear[0][0])} is taken"
                remarks.warn(f"{problem} from {quote(*shown.values())}", Remedy.NEW_DATE_ORDER)
            return _day_first(self.name, words, None, Remedy.NEW_DATE_ORDER)
        if contrary := shown.get(not self.day_first):
            problem = f"does not have the {'day' if self.day_first else 'month'} first, as expected"
            code = cells.words.index(contrary)
            raise cells.word_error(code, problem, Remedy.CORRECT, Remedy.NEW_DATE_ORDER)
        return self.day_first

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return (values - np.datetime64(0, "ms")) / np.timedelta64(1, "D")

    def tells_time(self, values: np.ndarray) -> bool:
        return True

    def fit(self, values: np.ndarray, scale: bool) -> Self | None:
        if not (fitted := super().fit(values, scale)):
            return None
        days = pd.unique(self.numbers(values[~np.isnat(values)]))
        cycles = tuple(
            cycle
            for cycle, period in PERIODS.items()
            if np.ptp(days) >= 2 * period and np.ptp(_on_circles(days, (cycle,)), 0).max() > 0.1
        )
        return replace(fitted, cycles=cycles, limits=None)  # dates have no units, and move on

    @property
    def feature_names(self) -> dict[Group, list[str]]:
        names = [f"{self.name}: {c} ({part})" for c in self.cycles for part in ("sin", "cos")]
        return super().feature_names | ({Group.CYCLES: names} if names else {})

    def transform(self, values: np.ndarray) -> dict[Group, Submatrix]:
        blocks = super().transform(values)
        if self.cycles:
            blocks[Group.CYCLES] = _on_circles(self.numbers(values), self.cycles)
        return blocks

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        seconds = self.onnx_input(graph, "seconds since 1970 in UTC")
        # Cut to milliseconds, as in `parse`. The margin is for the rounding of the seconds.
        days = (seconds * 1000.0 + 5e-4).Floor() / 86_400_000.0
        blocks = self.onnx_features(days)
        if self.cycles:
            frequencies, phases = _waves(self.cycles)
            blocks[Group.CYCLES] = days.IsNaN().Where(
                0.0, 0.5 * (days * frequencies + phases).Sin()
            )
        return blocks


def _waves(cycles: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The angular frequency and the phase of a sine and a cosine for each cycle."""
    frequencies = [math.tau / PERIODS[cycle] for cycle in cycles]
    return np.repeat(frequencies, 2), np.tile([0, math.pi / 2], len(cycles))


def _on_circles(days: np.ndarray, cycles: tuple[str, ...]) -> np.ndarray:
    """Each of diameter 1, with a missing date at its centre."""
    frequencies, phases = _waves(cycles)
    return np.nan_to_num(0.5 * np.sin(days[:, None] * frequencies + phases))
