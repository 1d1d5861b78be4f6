"""Recognise a column of bands, such as 21, 26 and "50plus", whose numbers name categories."""

import re
from collections import Counter
from collections.abc import Callable

from jaxsvm.preprocessing.cells import is_missing

# A column with more values than this holds measurements, and a word in it is a fault.
MAX_BANDS = 20
# A word that names no range is taken for a typing error, unless it has this many rows and this
# share of the rows.
FEWEST_ROWS, LEAST_SHARE = 3, 0.02

_AMOUNT = r"[$€£]?\d[\d.,]*+ ?(?:[a-z]{1,6}|%)?"  # An amount may have a unit.
_BEYOND = "more|less|fewer|over|under|above|below|older|younger|up"
# The three lines match ranges such as "under 5", "50 or more" and "10-19".
_BAND = re.compile(
    rf"(?:[<>≤≥]=?|(?:{_BEYOND})(?: ?than| ?to)?|at (?:least|most)) ?{_AMOUNT}"
    rf"|{_AMOUNT}[ -]?(?:\+|plus|(?:or|and|&)? ?(?:{_BEYOND})|以上|以下|未満)(?: [a-z]+)?"
    rf"|{_AMOUNT} ?(?:[-–~]|to) ?{_AMOUNT}",
    re.IGNORECASE,
)


def is_band(word: str) -> bool:
    """Return whether a word names a range of numbers, as 3+, <5, 10-19 and below21 do."""
    return bool(_BAND.fullmatch(word.replace("_", " ")))


def are_bands(counts: Counter[str], is_number: Callable[[str], bool]) -> bool:
    """Return whether a column mixes a few repeated numbers with ranges or with common words.

    `counts` has the number of cells with each text.
    """
    present = Counter({word: count for word, count in counts.items() if not is_missing(word)})
    if len(present) > min(MAX_BANDS, present.total() / 2):
        return False
    fewest = max(FEWEST_ROWS, LEAST_SHARE * present.total())
    words = [word for word in present if not is_number(word)]
    return bool(words) and all(is_band(word) or present[word] >= fewest for word in words)
