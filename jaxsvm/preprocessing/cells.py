"""The raw cells of one column, and the rules by which their text is compared."""

import unicodedata
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsvm.preprocessing.remarks import Remedy, TableError, quote

# These mark a missing cell in any column.
MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"})
# The further words can be categories, so they mark a missing cell only among quantities.
_NO_QUANTITY = {marker.lower() for marker in MISSING} | {"none", "nat", "-", "–", "—", "."}
TRUTH = {"true": "1", "false": "0"}
# A column's kind is decided by a majority, which a sample of this many cells is enough to show.
SAMPLE_SIZE = 500


def is_missing(word: str) -> bool:
    """Return whether a word marks a missing cell among numbers, dates or durations."""
    return word.lower() in _NO_QUANTITY


def tidy(word: str) -> str:
    """Return the text as it looks: with single spaces, and with accents joined to their letters."""
    return unicodedata.normalize("NFC", " ".join(word.split()))


def fold(word: str) -> str:
    """Return a key that ignores letter case, letter width and a final full stop."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def text_of(value: object) -> str:
    """Return a cell's value as text. A whole float is written in full, with no decimal point."""
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one column, before they are parsed.

    Text is slow to work on, so a parser handles each distinct value once, as one of `words`. It
    then calls `spread` to give every row the result for its word.
    """

    name: str
    values: pd.api.extensions.ExtensionArray
    rows: pd.Index  # Messages cite these labels, after the index's name: "line 7" or "row 7".

    @property
    def is_listed(self) -> bool:
        """Whether the table's own types call the column categorical."""
        return isinstance(self.values, pd.Categorical)

    @cached_property
    def is_typed(self) -> bool:
        """Whether the cells are numbers already, and not text."""
        if self.values.dtype.kind != "O" or isinstance(self.values.dtype, pd.StringDtype):
            return self.values.dtype.kind in "iuf"
        kind = pd.api.types.infer_dtype(np.asarray(getattr(self.values, "categories", self.values)))
        return kind in ("floating", "integer", "mixed-integer-float", "decimal")

    @cached_property
    def _factorised(self) -> tuple[np.ndarray, list[object]]:
        """The codes and the distinct values, which one pass over the column finds."""
        # pandas factorises a NumPy array twice as quickly as its own wrapper of one.
        is_wrapped = type(self.values) is pd.arrays.NumpyExtensionArray
        try:
            codes, distinct = pd.factorize(np.asarray(self.values) if is_wrapped else self.values)
        except (TypeError, NotImplementedError):
            raise TableError(f"{quote(self.name)} holds lists or records, not values") from None
        return codes, distinct.tolist()

    @property
    def codes(self) -> np.ndarray:
        """Each cell's position among the distinct values, or −1 if it is null."""
        return self._factorised[0]

    @property
    def distinct(self) -> list[object]:
        """The distinct values that are not null, in the order in which they first appear."""
        return self._factorised[1]

    @cached_property
    def words(self) -> list[str]:
        """The tidied text of each distinct value. Two values may have the same text."""
        return [tidy(text_of(value)) for value in self.distinct]

    @property
    def texts(self) -> np.ndarray:
        """The tidied text of each cell, which is empty for a null."""
        return self.spread(np.array(self.words, object), "")

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of cells that have each distinct value."""
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    @cached_property
    def sample(self) -> list[str]:
        """The text of some cells that are not missing, evenly spaced over the whole column."""
        is_present = ~self.spread(np.fromiter(map(is_missing, self.words), bool), True)
        codes = self.codes[is_present]
        return [self.words[code] for code in codes[:: len(codes) // SAMPLE_SIZE + 1]]

    def count_texts(self, ignored: Container[str]) -> Counter[str]:
        """Return the number of cells that have each text, apart from the ignored texts."""
        counts: Counter[str] = Counter()
        for word, count in zip(self.words, self.counts.tolist(), strict=True):
            if word not in ignored:
                counts[word] += count
        return counts

    def spread(self, by_word: ArrayLike, for_null: ArrayLike) -> np.ndarray:
        """Return a result for each cell, given one for each distinct value and one for a null."""
        return np.append(by_word, for_null)[self.codes]

    def error(self, is_wrong: np.ndarray, problem: str, *remedies: Remedy) -> TableError:
        """Return an error that cites the first row in which the mask `is_wrong` is true."""
        place = f"{self.rows.name} {self.rows[is_wrong.argmax()]}, {quote(self.name)}"
        return TableError(f"{place}: {problem}", *remedies)

    def word_error(self, code: int, problem: str, *remedies: Remedy) -> TableError:
        """Return an error that quotes a distinct value, and cites the first row that has it."""
        return self.error(self.codes == code, f"{quote(self.words[code])} {problem}", *remedies)
