"""Columns of numbers, with either decimal mark, thousands separators and the sign of a unit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from jaxsvm.preprocessing.bands import MAX_BANDS, are_bands
from jaxsvm.preprocessing.cells import TRUTH, Cells, is_missing
from jaxsvm.preprocessing.column import MAX_MAGNITUDE, OUT_OF_RANGE, Quantity
from jaxsvm.preprocessing.remarks import Remarks, Remedy, quote

UNIT_SIGNS = "$€£¥%"
_GROUP_MARKS = " '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
# The next three tables give, for each decimal mark, the thousands separators that go with it, the
# pattern of a number, and the translation after which `float` reads that number.
_THOUSANDS = {".": "," + _GROUP_MARKS, ",": "." + _GROUP_MARKS}
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d*+)"
        rf"(?:[{mark}]\d*+)?(?:[eE][-+−]?\d++)?|(?ai:inf|infinity))"
    )
    for mark, thousands in _THOUSANDS.items()
}
_TO_PYTHON = {
    mark: str.maketrans(mark + "−", ".-", thousands) for mark, thousands in _THOUSANDS.items()
}
# Chinese and Japanese keyboards type these. Python reads their digits, but not their signs.
_FULL_WIDTH = str.maketrans(
    {0xFEE0 + ord(character): character for character in "0123456789.,+-eE"}
)


def _plain(word: str, signs: str = "") -> str:
    """Return a word with its full-width digits and marks in ASCII, and without the given signs."""
    if not word.isascii():
        word = word.translate(_FULL_WIDTH)
    return word.translate(str.maketrans("", "", signs)).strip() if signs else word


def is_number(word: str, signs: str = "") -> bool:
    """Return whether a word is a number with either decimal mark, apart from any of the signs."""
    word = _plain(word, signs)
    return bool(_NUMBER["."].fullmatch(word) or _NUMBER[","].fullmatch(word))


def is_word(word: str) -> bool:
    """Return whether a word could not stand in a column of numbers."""
    return not is_missing(word) and not is_number(word)


def marks_of(word: str) -> str:
    """Return the decimal marks that a number may have: "," for 1,5, ".," for 1,234, "" for 12."""
    word = _plain(word)
    if "." not in word and "," not in word:
        return ""
    return "".join(mark for mark, number in _NUMBER.items() if number.fullmatch(word))


def decimal_mark(words: Iterable[str]) -> str | None:
    """Return the decimal mark that more of the words require, or None if there is a tie."""
    marks = [marks_of(word) for word in words]
    if marks.count(".") == marks.count(","):
        return None
    return max(".", ",", key=marks.count)


def has_fractions(numbers: np.ndarray) -> bool:
    """Return whether any of the numbers is not whole. A NaN does not count."""
    return bool((numbers > np.floor(numbers)).any())


@dataclass(frozen=True)
class Number(Quantity):
    """A column of numbers, which may be given as text."""

    decimal: str | None = None  # It is None if nothing has shown which decimal mark is used.
    # Whether training's own cells had a decimal mark. If not, later cells may show another.
    is_settled: bool = False
    unit: str = ""  # A sign of `UNIT_SIGNS` that all of training's cells have.

    @classmethod
    def infer(cls, cells: Cells, chosen: str | None, of_table: str | None) -> Self | None:
        """Return the column if at least half of the cells are numbers, and they are not bands.

        The decimal mark is the one that the user has `chosen`, or else the one that the cells
        show, or else that of the rest of the table.
        """
        if cells.is_typed:
            return cls(cells.name, decimal=chosen)
        shared = (sign for sign in UNIT_SIGNS if all(sign in word for word in cells.sample))
        unit = next(shared, "") if cells.sample else ""
        if sum(is_number(word, unit) for word in cells.sample) < len(cells.sample) / 2:
            return None
        # A repeated header is a fault to report, so it does not count as a band.
        if len(set(cells.sample)) <= MAX_BANDS and are_bands(
            cells.count_texts(ignored={cells.name}), lambda word: is_number(word, unit)
        ):
            return None
        words = (_plain(word, unit) for word in cells.words)
        marked = [word for word in words if "." in word or "," in word]
        decimal = chosen or decimal_mark(marked) or of_table
        if decimal is None and any("." in word for word in marked):
            decimal = "."
        return cls(cells.name, decimal=decimal, is_settled=bool(marked), unit=unit)

    def recognises(self, word: str) -> bool:
        return is_number(word, UNIT_SIGNS) or word.lower() in TRUTH

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        """Return the cells as floats. Durations are taken in seconds."""
        if cells.values.dtype.kind == "m":
            durations = cells.values.to_numpy("m8[ns]", na_value=np.timedelta64("NaT", "ns"))
            numbers = durations / np.timedelta64(1, "s")
        elif cells.is_typed:
            numbers = cells.values.to_numpy(float, na_value=np.nan)
        else:
            numbers = cells.spread(self._parse_words(cells, remarks), np.nan)
        if (is_huge := np.abs(numbers) > MAX_MAGNITUDE).any():
            raise cells.error(is_huge, f"{numbers[is_huge][0]:g} {OUT_OF_RANGE}")
        return numbers

    def _parse_words(self, cells: Cells, remarks: Remarks) -> list[float]:
        """Return the number of each distinct value.

        A word such as 2.5 is read in the only way that it can be. One such as 1,250 is ambiguous,
        and takes the column's decimal mark. That is in doubt if another word contradicts the mark,
        which is an error in training and a warning later. A fitted column also accepts true, false
        and, if it had no unit, the sign of any unit.
        """
        is_fitted = self.median is not None
        signs = UNIT_SIGNS if is_fitted and not self.unit else self.unit
        words = [_plain(word, signs) for word in cells.words]
        decimal = self.decimal if self.is_settled else decimal_mark(words) or self.decimal
        numbers, ambiguous, contrary = [], None, None
        for code, (value, word) in enumerate(zip(cells.distinct, words, strict=True)):
            marks = marks_of(word)
            mark = marks if len(marks) == 1 else decimal or "."
            if isinstance(value, float | Decimal):
                numbers.append(float(value))
            elif marks or _NUMBER[mark].fullmatch(word):
                numbers.append(float(word.translate(_TO_PYTHON[mark])))
                if marks == ".," and decimal is None and "," in word:
                    problem = "has a comma that may mark decimals or thousands"
                    raise cells.word_error(code, problem, Remedy.DECIMAL_MARK)
                if marks == ".,":
                    ambiguous = code
                elif marks and mark != (self.decimal or "."):
                    contrary = word
            elif is_missing(word if self.unit else cells.words[code]):
                numbers.append(np.nan)
            elif is_fitted and word.lower() in TRUTH:
                numbers.append(float(TRUTH[word.lower()]))
            else:
                raise self.unreadable(cells, code, "a number")

        if ambiguous is not None and contrary:
            problem = f"can be read in two ways, since the column also has {quote(contrary)}"
            if not is_fitted:
                raise cells.word_error(ambiguous, problem, Remedy.CORRECT)
            remarks.warn(
                f"In {quote(self.name)}, {quote(words[ambiguous])} {problem}, and was taken as "
                f"{numbers[ambiguous]:g}",
                Remedy.DECIMAL_MARK,
            )
        if is_fitted and not self.unit and any("%" in word for word in cells.words):
            remarks.warn(f"{quote(self.name)} had no per cent signs in training; 5% is taken as 5")
        return numbers
