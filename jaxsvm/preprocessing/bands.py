"""Columns such as 21, 26 and "50plus", whose numbers are the names of categories."""

import re
from collections import Counter
from collections.abc import Callable

from jaxsvm.preprocessing.cells import is_missing

# A column with more values than this holds measurements, and a word in it is a fault.
MAX_BANDS = 20
# Any other word than a band is a slip, unless it has this many rows and this share of them.
FEWEST_ROWS, LEAST_SHARE = 3, 0.02

_AMOUNT = r"[$€£]?\d[\d.,]*+ ?(?:[a-z]{1,6}|%)?"  # with any unit
_BEYOND = "more|less|fewer|over|under|above|below|older|younger|up"
_BAND = re.compile(
    rf"(?:[<>≤≥]=?|(?:{_BEYOND})(?: ?than| ?to)?|at (?:least|most)) ?{_AMOUNT}"
    rf"|{_AMOUNT}[ -]?(?:\+|plus|(?:or|and|&)? ?(?:{_BEYOND})|以上|以下|未満)(?: [a-z]+)?"
    rf"|{_AMOUNT} ?(?:[-–~]|to) ?{_AMOUNT}",
    re.IGNORECASE,
)


def is_band(word: str) -> bool:
    """Whether a cell names a range of numbers, as 3+, <5, 10-19 and below21 do."""
    return bool(_BAND.fullmatch(word.replace("_", " ")))


def are_bands(counts: Counter[str], is_number: Callable[[str], bool]) -> bool:
    """Whether cells, given as each one's count, are a few numbers and words that repeat."""
    present = Counter({word: count for word, count in counts.items() if not is_missing(word)})
    if len(present) > min(MAX_BANDS, present.total() / 2):
        return False
    fewest = max(FEWEST_ROWS, LEAST_SHARE * present.total())
    words = [word for word in present if not is_number(word)]
    return bool(words) and all(is_band(word) or present[word] >= fewest for word in words)
