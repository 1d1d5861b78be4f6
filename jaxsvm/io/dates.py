"""Dates, in any of their usual spellings, as days since 1970."""

import re

import numpy as np
import pandas as pd

from jaxsvm.io import cells
from jaxsvm.io.wording import quote

_TIME = r"(?:,?[ T]\d\d?:\d\d.{0,20})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
# A short year after points must be in a padded date, or 1.2.10 would be no version number.
_YEAR_LAST = re.compile(
    rf"^(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(\d\d?)([-/.]) ?(\d\d?)\2 ?({_YEAR})({_TIME})$"
)
_YEAR_FIRST = r"\d{4}([-/.])\d\d?\1\d\d?|\d{4}-(?:0\d|1[0-2])"
_NAMED_MONTH = (
    rf"{_MONTH}[ -]\d{{4}}|\d{{4}}-{_MONTH}-\d\d"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}(?=\D)),?[ /-]?{_YEAR}"
)
_UNAMBIGUOUS = re.compile(f"(?:{_YEAR_FIRST}|{_NAMED_MONTH}){_TIME}", re.IGNORECASE)
# As in POSIX, 68 is 2068 and 69 is 1969.
FIRST_SHORT_YEAR = 69


def is_date(word: str) -> bool:
    return bool(_YEAR_LAST.match(word) or _UNAMBIGUOUS.fullmatch(word))


def is_day_first(words: pd.Index, name: str, otherwise: bool | None) -> bool | None:
    """What dates such as 25/03/2021 show of their order. None if the order does not matter."""
    dates = [match for word in words if (match := _YEAR_LAST.match(word))]
    by_day, by_month = ([m[0] for m in dates if int(m[field]) > 12] for field in (1, 3))
    if by_day and by_month:
        raise ValueError(
            f"{quote(name)} has the day first in {quote(by_day[0])} and the month first in "
            f"{quote(by_month[0])}; write its dates in one way"
        )
    if by_day or by_month:
        return bool(by_day)
    unclear = [match for match in dates if int(match[1]) != int(match[3])]
    if otherwise is not None or not unclear:
        return otherwise
    if all(match[2] == "." for match in unclear):  # nobody puts the month first with points
        return True
    raise ValueError(
        f"{quote(name)}: the day and the month of {quote(unclear[0][0])} are ambiguous; write "
        "dates as YYYY-MM-DD, or train with --day-first or --no-day-first"
    )


def as_days(values: pd.Series, day_first: bool | None) -> np.ndarray:
    """Of a categorical. A time with a zone is taken in UTC, and a missing cell gives NaN."""
    words, name = values.cat.categories, str(values.name)
    day_first = is_day_first(words, name, day_first)

    def year_first(date: re.Match[str]) -> str:
        first, _, second, year, time = date.groups()
        day, month = (first, second) if day_first else (second, first)
        century = "" if len(year) == 4 else "19" if int(year) >= FIRST_SHORT_YEAR else "20"
        return f"{century}{year}-{month:0>2}-{day:0>2}{time}"

    text = pd.Series([_YEAR_LAST.sub(year_first, w) if is_date(w) else None for w in words])
    days = _parsed(text, "ISO8601")
    # A hundred times slower, so only for the rest.
    days[np.isnan(days)] = _parsed(text[np.isnan(days)], "mixed")
    for word in words[np.isnan(days)]:
        if not cells.is_missing(word):
            raise ValueError(
                f"{quote(name)}: {quote(word)} is not a date like the column's other values; "
                "correct it, or train with the column as categories, by --text"
            )
    return np.append(days, np.nan)[values.cat.codes]


def _parsed(text: pd.Series, spelling: str) -> np.ndarray:
    moments = pd.to_datetime(text, format=spelling, utc=True, errors="coerce").dt.tz_localize(None)
    return (moments.to_numpy("datetime64[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
