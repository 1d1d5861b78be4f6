"""Columns of dates, which are encoded as days since 1970 and as positions in their cycles.

Each usual spelling is rewritten with the year first before pandas parses it. pandas would otherwise
guess the order of day and month from each batch, and one row could change how another is read.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.column import Group, Numbers, Quantity
from jaxsvm.preprocessing.remarks import Remarks, Remedy, TableError, quote

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

# The period of each cycle, in days.
PERIODS = {"time of year": 365.2425, "day of week": 7.0, "time of day": 1.0}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY, _TIME = r"(?:[a-z]{3,9},? )?", r"(?:,?[ T](?P<time>\d\d?:\d\d.{0,30}))?"
# This matches 25/03/2021 and 03/25/21, in which either number may be the day. A short year after
# points must be in a padded date, so that a version number such as 1.2.10 is no date.
_YEAR_LAST = re.compile(
    r"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)"
    rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?{_YEAR}{_TIME}",
    re.IGNORECASE,
)
_SPELLINGS = [
    re.compile(spelling, re.IGNORECASE)
    for spelling in (
        rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_TIME}",  # 2021-03-25
        _YEAR_LAST.pattern,
        rf"(?P<year>\d{{4}})-(?P<month>0\d|1[0-2]){_TIME}",  # 2021-03
        rf"{_MONTH}[ -](?P<year>\d{{4}}){_TIME}",  # March 2021
        rf"(?P<year>\d{{4}})-{_MONTH}-{_DAY}{_TIME}",  # 2021-Mar-25
        rf"{_WEEKDAY}{_DAY}[ /-]?{_MONTH},?[ /-]?{_YEAR}{_TIME}",  # Thu, 25 Mar 2021
        rf"{_WEEKDAY}{_MONTH}[ /-]{_DAY}(?=\D),?[ /-]?{_YEAR}{_TIME}",  # March 25th, 2021
    )
]
# pandas would read UTC+01:00 as POSIX does, an hour behind UTC, so it is rewritten as +01:00.
_NAMED_OFFSET = re.compile(r" ?(?:UTC|GMT) ?([-+])(\d\d?):?(\d\d)?\b", re.IGNORECASE)


def _match(word: str) -> re.Match[str] | None:
    """Return the match of the first spelling that fits a word."""
    return next(filter(None, (spelling.fullmatch(word) for spelling in _SPELLINGS)), None)


def is_date(word: str) -> bool:
    """Return whether a word is spelled like a date, even one that does not exist."""
    return bool(_match(word))


def _year_first(word: str, day_first: bool | None) -> str | None:
    """Return a date as "YYYY-MM-DD", followed by any time, or None if the word is no date."""
    if not (match := _match(word)):
        return None
    parts = match.groupdict("")
    year, month, day = parts["year"], parts.get("month", ""), parts.get("day", "1")
    if "first" in parts:
        day, month = match.group("first", "second") if day_first else match.group("second", "first")
    if month.isalpha():
        month = str(_MONTHS.index(month.casefold()) + 1)
    if int(month) > 12:  # pandas would swap such a month with the day.
        return None
    if len(year) == 2:  # As in POSIX, 68 is 2068 and 69 is 1969.
        year = ("19" if int(year) >= 69 else "20") + year
    time = _NAMED_OFFSET.sub(lambda m: f"{m[1]}{m[2]:0>2}:{m[3] or '00'}", parts["time"])
    return f"{year}-{month:0>2}-{day:0>2} {time}".rstrip()


def _to_datetime(words: np.ndarray, pattern: str) -> np.ndarray:
    """Parse words by a format of pandas, in UTC. A word that does not fit the format gives NaT."""
    moments = pd.to_datetime(words, format=pattern, utc=True, errors="coerce")
    return moments.tz_localize(None).to_numpy("M8[ms]", copy=True)


def _shown_orders(words: list[str]) -> tuple[dict[bool, str], list[re.Match[str]]]:
    """Return what some dates show of the order of day and month.

    The first result has an example of each order that is shown, under True if its day is first.
    The second has the dates that could be read in either order.
    """
    shown, ambiguous = {}, []
    for match in filter(None, map(_YEAR_LAST.fullmatch, words)):
        first, second = int(match["first"]), int(match["second"])
        if max(first, second) > 12:
            shown[first > 12] = match[0]
        elif first != second:
            ambiguous.append(match)
    return shown, ambiguous


def _day_first(name: str, words: list[str], otherwise: bool | None, remedy: Remedy) -> bool | None:
    """Return whether a column's dates have the day first, or None if the order does not matter.

    `otherwise` is the answer if no date shows the order. A TableError is raised if the dates show
    both orders, or if some are ambiguous and nothing decides them.
    """
    shown, ambiguous = _shown_orders(words)
    if len(shown) == 2:
        raise TableError(
            f"{quote(name)} has the day first in {quote(shown[True])} and the month first "
            f"in {quote(shown[False])}; write its dates in one way"
        )
    if shown or otherwise is not None or not ambiguous:
        return next(iter(shown), otherwise)
    if all(match["mark"] == "." for match in ambiguous):  # Dates with points have the day first.
        return True
    problem = f"the day and the month of {quote(ambiguous[0][0])} are ambiguous"
    raise TableError(f"{quote(name)}: {problem}", remedy)


@dataclass(frozen=True)
class Date(Quantity):
    """A column of dates, which is encoded as a number of days, with two features for each cycle.

    For a cycle of period P, those are sin(2π days / P) / 2 and cos(2π days / P) / 2. They lie on a
    circle of diameter 1, and a missing date is at its centre.
    """

    onnx_meaning = "seconds since 1970 in UTC"

    day_first: bool | None = None  # It is None if training had no date whose order matters.
    pattern: str | None = None  # The format for `strptime`, if the table declared one.
    cycles: tuple[str, ...] = ()  # The keys of `PERIODS` that get features.

    @classmethod
    def infer(cls, cells: Cells, day_first: bool | None) -> Self | None:
        """Return the column if its type or most of its text shows dates, and otherwise None."""
        if cells.values.dtype.kind == "M":
            return cls(cells.name, day_first=day_first)
        if sum(map(is_date, cells.sample)) <= len(cells.sample) / 2:
            return None
        day_first = _day_first(cells.name, cells.words, day_first, Remedy.DATE_ORDER)
        return cls(cells.name, day_first=day_first)

    def recognises(self, word: str) -> bool:
        return is_date(word) or not np.isnat(self._by_pattern(np.array([word]))[0])

    def _by_pattern(self, words: np.ndarray) -> np.ndarray:
        """Return the date of each word that fits the declared format, and NaT for the others."""
        if self.pattern:
            return _to_datetime(words, self.pattern)
        return np.full(len(words), "NaT", "M8[ms]")

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        """Return the cells as `datetime64` values in UTC, in milliseconds."""
        if cells.values.dtype.kind == "M":
            return cells.values.to_numpy("M8[ms]", na_value=np.datetime64("NaT", "ms"))
        words = np.array(cells.words, object)
        moments = self._by_pattern(words)
        is_left = np.isnat(moments)
        day_first = self._settled_order(cells, words[is_left].tolist(), remarks)
        words[is_left] = [_year_first(word, day_first) for word in words[is_left]]
        # "mixed" is a hundred times slower, so it gets only what is left.
        for pattern in ("ISO8601", "mixed"):
            if (is_left := np.isnat(moments) & pd.notna(words)).any():
                moments[is_left] = _to_datetime(words[is_left], pattern)
        self.refuse_unread(cells, np.isnat(moments), "a date")
        return cells.spread(moments, np.datetime64("NaT", "ms"))

    def _settled_order(self, cells: Cells, words: list[str], remarks: Remarks) -> bool | None:
        """Return whether the day is first: as in training, or else as these words show."""
        shown, ambiguous = _shown_orders(words)
        if self.day_first is None:
            if len(shown) == 1 and ambiguous:
                problem = f"In {quote(self.name)}, the order of {quote(ambiguous[0][0])} is taken"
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
        """Return the column with each cycle that the dates span twice, and in which they vary."""
        if not (fitted := super().fit(values, scale)):
            return None
        days = pd.unique(self.numbers(values[~np.isnat(values)]))[:, None]
        cycles = tuple(
            cycle
            for cycle, period in PERIODS.items()
            if np.ptp(days) >= 2 * period and np.ptp(_on_circles(days, (cycle,)), 0).max() > 0.1
        )
        # Dates need no limits, since they cannot be in other units and later ones are expected.
        return replace(fitted, cycles=cycles, limits=None)

    @property
    def feature_names(self) -> dict[Group, list[str]]:
        names = [f"{self.name}: {cycle} ({f})" for cycle in self.cycles for f in ("sin", "cos")]
        return super().feature_names | ({Group.CYCLES: names} if names else {})

    def features(self, numbers: Numbers) -> dict[Group, Numbers]:
        cycles = {Group.CYCLES: _on_circles(numbers, self.cycles)} if self.cycles else {}
        return super().features(numbers) | cycles

    def onnx_numbers(self, graph: "Graph") -> "Value":
        seconds = super().onnx_numbers(graph)
        # The time is cut to milliseconds, as in `parse`. The margin allows for rounded seconds.
        return (seconds * 1000.0 + 5e-4).Floor() / 86_400_000.0


def _on_circles(days: Numbers, cycles: tuple[str, ...]) -> Numbers:
    """Return the sine and the cosine of each cycle, halved, for days of shape (rows, 1)."""
    frequencies = np.repeat([math.tau / PERIODS[cycle] for cycle in cycles], 2)
    phases = np.tile([0, math.pi / 2], len(cycles))
    return np.where(np.isnan(days), 0.0, 0.5 * np.sin(days * frequencies + phases))
