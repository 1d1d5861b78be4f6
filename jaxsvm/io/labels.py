"""Read a table's labels and queries, and keep the classes as they were typed."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxsvm.preprocessing.category import (
    ANSWERS,
    Category,
    commonest_spellings,
    spelling_key,
    warn_of_merging,
    word_counts,
)
from jaxsvm.preprocessing.cells import MISSING, Cells, text_of, tidy
from jaxsvm.preprocessing.column import FEWEST_HOLDERS
from jaxsvm.preprocessing.kinds import Choices, doubt_words
from jaxsvm.preprocessing.number import Number
from jaxsvm.preprocessing.remarks import Remarks, counted, listing, quote

# A text label with more distinct values than this holds names or free text.
MAX_LABELS = 1_000
# A spelling is a slip unless it has this many rows, and this share of the commonest one's.
FEWEST_ROWS, LEAST_SHARE = 3, 0.1


@dataclass(frozen=True)
class Label:
    """The label column of a training file, by which the labels of later files are read too."""

    column: Number | Category
    typed: dict[str, str]  # It has each class as it was typed, if that is not how it prints.

    @classmethod
    def infer(cls, cells: Cells, choices: Choices, remarks: Remarks) -> "Label":
        """Decide from a column's cells whether it holds numbers or text, and find its classes."""
        is_text = cells.name in choices.categorical or cells.is_listed
        number = None if is_text else Number.infer(cells, choices.decimal, choices.usual_decimal)
        if number and (typed := _typed_numbers(cells, number.decimal)) is not None:
            return cls(number, typed)
        counts = word_counts(cells, choices.exact_text)
        if len(counts) > MAX_LABELS:
            raise ValueError(
                f"{quote(cells.name)} has {len(counts):,} different text values and the limit is "
                f"{MAX_LABELS:,}; choose another with --label"
            )
        if not number and not is_text:
            doubt_words(cells, remarks)
        classes = list(counts) if choices.exact_text else _classes(cells.name, counts, remarks)
        # The commonest spelling of a word comes last, and so is the one that is kept.
        by_count = (cells.distinct[code] for code in np.argsort(cells.counts, kind="stable"))
        typed = {tidy(text): text.strip() for text in map(text_of, by_count)}
        column = Category(cells.name, classes, is_exact=choices.exact_text)
        return cls(column, {word: typed[word] for word in classes if typed[word] != word})

    def read(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        """Return each row's label as a number or as text. A missing label is refused."""
        values = self.column.read(cells, remarks)
        if (missing := pd.isna(values)).any():
            problem = f"the label is missing ({counted(missing.sum(), 'row')} in all); fill it in"
            raise cells.error(
                missing, f"{problem}, use --skip-lines, or choose another with --label"
            )
        if isinstance(values, pd.Categorical):
            classes = [self.typed.get(word, word) for word in values.categories]
            return np.array(classes, str)[values.codes]
        assert isinstance(self.column, Number)
        if np.abs(values).max() >= 2**53:  # A float has lost digits.
            wholes = _whole_numbers(cells.words, self.column.decimal)
            values = values if wholes is None else wholes[cells.codes]
        return as_labels(values)


def _typed_numbers(cells: Cells, decimal: str | None) -> dict[str, str] | None:
    """Return how numeric classes were typed, such as {"1": "+1"}, or None if they are codes.

    A code is padded with zeros, as 01 is, or lies beyond 64 bits.
    """
    if cells.is_typed or len(cells.words) > MAX_LABELS:
        return {}
    counts = cells.count_texts(ignored=MISSING)
    if (wholes := _whole_numbers(list(counts), decimal)) is None:
        return {}
    keys = dict(zip(counts, map(str, wholes), strict=True))
    typed = {keys[word]: word for word in commonest_spellings(counts, keys).values()}
    padded = (word for word in counts if re.fullmatch("0[0-9]+", word))
    is_code = any(word == typed[keys[word]] or counts[word] >= FEWEST_ROWS for word in padded)
    if is_code or wholes.dtype.kind == "f":
        return None
    # The targets of a regression are whole numbers too, and the model must not list them.
    return {
        key: word for key, word in typed.items() if key != word and counts[word] >= FEWEST_HOLDERS
    }


def _whole_numbers(words: list[str], decimal: str | None = None) -> np.ndarray | None:
    """Return words as 64-bit integers, or floats if too long, or None unless all are whole."""
    whole = re.compile(f"([-+]?[0-9]{{1,100}})(?:[{decimal or '.'}]0*)?")
    wholes = [int(match[1]) for match in map(whole.fullmatch, words) if match]
    if not wholes or len(wholes) < len(words):
        return None
    kinds = (np.iinfo(np.int64), np.iinfo(np.uint64))
    fitting = (kind.dtype for kind in kinds if kind.min <= min(wholes) and max(wholes) <= kind.max)
    return np.array(wholes, next(fitting, float))


def as_labels(numbers: np.ndarray) -> np.ndarray:
    """Return numbers as integers if all are whole, so that classes print as they were typed."""
    if numbers.dtype.kind in "iu" and numbers.dtype.itemsize == 8:
        return numbers
    numbers = numbers.astype(float, copy=False)
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) <= 2**53)
    return numbers.astype(np.int64) if whole.all() else numbers


def labels_of(texts: list[str]) -> np.ndarray:
    """Return the labels that plain numerals spell. A long whole number keeps every digit."""
    numbers = np.array(texts, float)
    wholes = _whole_numbers(texts) if np.abs(numbers).max() >= 2**53 else None
    return as_labels(numbers if wholes is None else wholes)


def _classes(name: str, counts: Counter[str], remarks: Remarks) -> list[str]:
    """Return the classes among a column's spellings, and warn of those that differ only in case.

    Such spellings are one class, unless the file uses them as several.
    """
    keys = {word: spelling_key(word) for word in counts}
    chosen = commonest_spellings(counts, keys)
    commonest = set(chosen.values())
    apart = [word for word in counts if word not in commonest]
    if len(commonest) > 1:  # Otherwise the other spellings are all that there is to tell apart.
        apart = [
            word
            for word in apart
            if counts[word] >= max(FEWEST_ROWS, LEAST_SHARE * counts[chosen[word]])
            and word.removesuffix(".") != chosen[word].removesuffix(".")
        ]
        # If every class comes in two ways, the rows were typed by two hands.
        is_habit = {chosen[word] for word in apart} == commonest
        # In a symbol of one or two letters, such as Aa or mm, letter case has a meaning.
        is_symbol = all(len(key) <= 2 for key in keys.values())
        if (is_habit and not is_symbol) or set(keys.values()) <= {*ANSWERS, *"yntf"}:
            apart = []
    if apart:
        others = listing([chosen[word] for word in apart])
        problem = f"In {quote(name)}, {listing(apart)} and {others} are different classes"
        remarks.warn(f"{problem}; if they are not, spell them in one way")
    warn_of_merging(name, chosen | {word: word for word in apart}, remarks)
    return [*sorted(commonest), *apart]


def read_queries(cells: Cells, is_exact: bool) -> np.ndarray:
    """Return each row's query as a whole number, or else as text that is empty where missing."""
    if (wholes := _whole_numbers(cells.words)) is not None and cells.codes.min() >= 0:
        return wholes[cells.codes]
    key_of = str if is_exact else spelling_key
    keys = ["" if word in MISSING else key_of(word) for word in cells.words]
    return cells.spread(np.array(keys, str), "")
