"""What a cell means: a number, a word, or nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"})
# Among words these can be categories, so they are missing only among numbers.
_MISSING_NUMBER = {marker.lower() for marker in MISSING} | {"none", "-", "–", "—", "."}

# Sums of squares must not overflow float64.
MAX_MAGNITUDE = 1e100
OUT_OF_RANGE = f"is infinite or beyond ±{MAX_MAGNITUDE:g}"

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


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Among numbers or dates."""
    return cell.lower() in _MISSING_NUMBER


def is_word(cell: str) -> bool:
    """Whether a cell could not stand in a column of numbers."""
    return not is_missing(cell) and not is_number(cell)


def to_number(cell: str, decimal: str) -> float | None:
    """The cell's value: NaN if it is missing, None if it is no number."""
    if _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[decimal]))
    return np.nan if is_missing(cell) else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells demand: 1,5 and 1.234,5 demand a comma, 1,234 and 12 nothing."""
    votes = sum(
        bool(_NUMBER["."].fullmatch(cell)) - bool(_NUMBER[","].fullmatch(cell)) for cell in cells
    )
    return None if votes == 0 else "." if votes > 0 else ","


def tidy(cell: str) -> str:
    """The text as it looks: single spaces, and accents joined to their letters."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def fold(word: str) -> str:
    """A key shared by spellings that differ in letter case, letter width or a final full stop."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def common_spellings(counts: Counter[str], known: list[str]) -> dict[str, str]:
    """Map each word to a known spelling of it, or else to its most frequent one."""
    chosen: dict[str, str] = {}
    for word in [*known, *sorted(counts, key=lambda word: (-counts[word], word != fold(word)))]:
        chosen.setdefault(fold(word), word)
    return {word: chosen[fold(word)] for word in counts}


def as_labels(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers become integers, so that classes print as they were typed."""
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) <= 2**53)
    return numbers.astype(np.int64) if whole.all() else numbers
