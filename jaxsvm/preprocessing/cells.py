"""The cells of one column, as they arrive."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsvm.preprocessing.remarks import Remedy, TableError, quote

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"})
# Among words these can be categories, so they are missing only among quantities.
_NO_QUANTITY = {marker.lower() for marker in MISSING} | {"none", "nat", "-", "–", "—", "."}
TRUTH = {"true": "1", "false": "0"}
# Enough cells to tell a column's kind.
SAMPLE_SIZE = 500


def is_missing(word: str) -> bool:
    """Among numbers, dates or durations."""
    return word.lower() in _NO_QUANTITY


def tidy(word: str) -> str:
    """The text as it looks: single spaces, and accents joined to their letters."""
    return unicodedata.normalize("NFC", " ".join(word.split()))


def fold(word: str) -> str:
    """A key shared by spellings that differ in letter case, letter width or a final full stop."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def text_of(value: object) -> str:
    """A whole number keeps every digit."""
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@dataclass(frozen=True, eq=False)
class Cells:
    """Text is worked on once for each distinct value, and the results are spread over the rows."""

    name: str
    values: pd.api.extensions.ExtensionArray
    rows: pd.Index  # for messages, which call a row by this index's name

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
        is_plain = type(self.values) is pd.arrays.NumpyExtensionArray  # twice as quick unwrapped
        try:
            codes, distinct = pd.factorize(np.asarray(self.values) if is_plain else self.values)
        except (TypeError, NotImplementedError):
            raise TableError(f"{quote(self.name)} holds lists or records, not values") from None
        return codes, distinct.tolist()

    @property
    def codes(self) -> np.ndarray:
        """Each cell's place among the distinct values, or −1 if it is null."""
        return self._factorised[0]

    @property
    def distinct(self) -> list[object]:
        return self._factorised[1]

    @cached_property
    def words(self) -> list[str]:
        return [tidy(text_of(value)) for value in self.distinct]

    @property
    def texts(self) -> np.ndarray:
        """Each cell as text, which is empty for a null."""
        return self.spread(np.array(self.words, object), "")

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    @cached_property
    def sample(self) -> list[str]:
        """Of the cells that are not missing, from the whole column."""
        is_present = ~self.spread(np.fromiter(map(is_missing, self.words), bool), True)
        codes = self.codes[is_present]
        return [self.words[code] for code in codes[:: len(codes) // SAMPLE_SIZE + 1]]

    def spread(self, by_word: ArrayLike, for_null: ArrayLike) -> np.ndarray:
        return np.append(by_word, for_null)[self.codes]

    def error(self, is_wrong: np.ndarray, problem: str, *remedies: Remedy) -> TableError:
        """About the first row that is wrong."""
        place = f"{self.rows.name} {self.rows[is_wrong.argmax()]}, {quote(self.name)}"
        return TableError(f"{place}: {problem}", *remedies)

    def word_error(self, code: int, problem: str, *remedies: Remedy) -> TableError:
        return self.error(self.codes == code, f"{quote(self.words[code])} {problem}", *remedies)
