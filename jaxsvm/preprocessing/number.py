"""Numbers, with either decimal mark, thousands separators and a sign of their unit."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxsvm.preprocessing.bands import MAX_BANDS, are_bands
from jaxsvm.preprocessing.cells import TRUTH, Cells, is_missing
from jaxsvm.preprocessing.column import MAX_MAGNITUDE, OUT_OF_RANGE, Group, Quantity
from jaxsvm.preprocessing.remarks import Remarks, Remedy, quote

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

UNIT_SIGNS = "$€£¥%"
_GROUP_MARKS = " '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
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


def _half_width(word: str) -> str:
    """Return the word with its full-width digits, marks and signs in their ASCII forms."""
    return word if word.isascii() else word.translate(_FULL_WIDTH)


def is_number(word: str) -> bool:
    word = _half_width(word)
    return bool(_NUMBER["."].fullmatch(word) or _NUMBER[","].fullmatch(word))


def is_word(word: str) -> bool:
    """Whether a cell could not stand in a column of numbers."""
    return not is_missing(word) and not is_number(word)


def marks_of(word: str) -> str:
    """The decimal marks that a number may have: "," for 1,5, ".," for 1,234, and none for 12."""
    word = _half_width(word)
    if "." not in word and "," not in word:
        return ""
    return "".join(mark for mark, number in _NUMBER.items() if number.fullmatch(word))


def decimal_mark(words: Iterable[str]) -> str | None:
    """The one that most cells demand."""
    marks = [marks_of(word) for word in words]
    votes = marks.count(".") - marks.count(",")
    return None if votes == 0 else "." if votes > 0 else ","


def has_fractions(numbers: np.ndarray) -> bool:
    return bool((numbers > np.floor(numbers)).any())


def _without(signs: str, words: list[str]) -> list[str]:
    words = list(map(_half_width, words))
    if not signs:
        return words
    table = str.maketrans("", "", signs)
    return [word.translate(table).strip() for word in words]


@dataclass(frozen=True)
class Number(Quantity):
    decimal: str | None = None
    is_settled: bool = False  # by training; if not, later cells may show the decimal mark
    unit: str = ""

    @classmethod
    def infer(cls, cells: Cells, chosen: str | None, of_table: str | None) -> Self | None:
        """None for bands, or unless half of the values are numbers. It is given decimal marks."""
        if cells.is_typed:  # so no decimal mark was seen
            return cls(cells.name, decimal=chosen)
        shared = (sign for sign in UNIT_SIGNS if all(sign in word for word in cells.sample))
        unit = next(shared, "") if cells.sample else ""
        if sum(map(is_number, _without(unit, cells.sample))) < len(cells.sample) / 2:
            return None
        if len(set(cells.sample)) <= MAX_BANDS:
            counts = Counter(cells.texts)
            del counts[cells.name]  # a header that is repeated is a fault, and no category
            if are_bands(counts, lambda word: is_number(*_without(unit, [word]))):
                return None
        marked = [word for word in _without(unit, cells.words) if "." in word or "," in word]
        decimal = chosen or decimal_mark(marked) or of_table
        if decimal is None and any("." in word for word in marked):
            decimal = "."
        return cls(cells.name, decimal=decimal, is_settled=bool(marked), unit=unit)

    def recognises(self, word: str) -> bool:
        return is_number(_without(UNIT_SIGNS, [word])[0]) or word.lower() in TRUTH

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        if cells.values.dtype.kind == "m":
            numbers = cells.values.to_numpy("m8[ns]", na_value=np.timedelta64("NaT", "ns"))
            numbers = numbers / np.timedelta64(1, "s")
        elif cells.is_typed:
            numbers = cells.values.to_numpy(float, na_value=np.nan)
        else:
            numbers = cells.spread(self._parsed(cells, remarks), np.nan)
        if (huge := np.abs(numbers) > MAX_MAGNITUDE).any():
            raise cells.error(huge, f"{numbers[huge][0]:g} {OUT_OF_RANGE}")
        return numbers

    def _parsed(self, cells: Cells, remarks: Remarks) -> list[float]:
        is_fitted = self.median is not None
        words = _without(self.unit or (UNIT_SIGNS if is_fitted else ""), cells.words)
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
                ambiguous = code if marks == ".," else ambiguous
                contrary = word if len(marks) == 1 and mark != (self.decimal or ".") else contrary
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

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        return self.onnx_features(self.onnx_input(graph, "a number"))
