"""Columns of categories, which are one-hot encoded.

A category is known by its text and never as a float, so a long code keeps every digit.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import MISSING, TRUTH, Cells, fold, text_of, tidy
from jaxsvm.preprocessing.column import FEWEST_HOLDERS, Column, Group, Submatrix
from jaxsvm.preprocessing.drift import is_mostly
from jaxsvm.preprocessing.remarks import Remarks, Remedy, listing, quote

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

# A category with fewer rows than this, and under this share of them, is too rare to learn from.
RARE_COUNT, RARE_SHARE = 5, 0.01
# This bounds the width that one column can add. The less frequent categories count as rare.
MAX_CATEGORIES = 1_000

ANSWERS = TRUTH | {"yes": "1", "no": "0"}
# The groups are a number's minus sign, its whole part without leading zeros, and its fraction.
_CODE = re.compile(r"(?:\+|(-))?0*?(0|[1-9]\d*+)(?:\.(\d*+))?")
_DAY = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ t]00:00:00)?")
# `pandas.read_csv` makes a null of these words, although some of them are categories here.
_NULL_IN_PANDAS = MISSING | {"None", "null"}


def spelling_key(word: str) -> str:
    """Return a key that the spellings of one category share, such as Yes and yes., or 1 and 1.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", fold(word))


def commonest_spellings(counts: Counter[str], keys: dict[str, str]) -> dict[str, str]:
    """Map each word to the most frequent of the words that have its key.

    A tie goes to the word that equals the key, and then to the first in sorted order.
    """
    chosen: dict[str, str] = {}
    for word in sorted(counts, key=lambda word: (-counts[word], word != keys[word], word)):
        chosen.setdefault(keys[word], word)
    return {word: chosen[keys[word]] for word in counts}


def warn_of_merging(name: str, chosen: dict[str, str], remarks: Remarks) -> None:
    """Warn if `chosen` maps any word of the column `name` to another spelling."""
    if merged := [word for word in chosen if chosen[word] != word]:
        into = listing([chosen[word] for word in merged])
        remarks.warn(f"In {quote(name)}, {listing(merged)} counted as {into}", Remedy.EXACT_TEXT)


def word_counts(cells: Cells, is_exact: bool) -> Counter[str]:
    """Return the number of cells in each category, leaving out the missing ones.

    If the column's type lists its categories and their text is exact, even NA is a category.
    """
    return cells.count_texts(ignored={""} if is_exact and cells.is_listed else MISSING)


@dataclass(frozen=True)
class Category(Column):
    """A column with a 0/1 feature for each of its `words`.

    It may have one more feature for all other words, and one for a missing cell.
    """

    words: list[str] = field(default_factory=list)  # Once fitted, the most frequent come first.
    spellings: list[str] = field(default_factory=list)  # Training's other spellings of the words.
    is_exact: bool = False  # Whether spellings that differ in letter case are kept apart.
    # The numbers of the features for any other word and for a missing cell, or −1 for none.
    other: int = -1
    missing: int = -1
    # The share of training's values that are rare. It is None until the column is fitted.
    rare_share: float | None = None

    @classmethod
    def infer(cls, cells: Cells, is_exact: bool, remarks: Remarks) -> Self:
        """Return the column of the cells' categories, each under its most frequent spelling."""
        counts = word_counts(cells, is_exact)
        keys = {word: word if is_exact else spelling_key(word) for word in counts}
        chosen = commonest_spellings(counts, keys)
        warn_of_merging(cells.name, chosen, remarks)
        words = set(chosen.values())
        spellings = {text_of(value) for value in cells.distinct} - words
        return cls(cells.name, sorted(words), sorted(spellings), is_exact)

    def _meaning(self, word: str) -> str | None:
        """Return the standard form of a code, a flag or a day, or None for any other word.

        Another program may give these in another type, so that 01 comes back as 1.0, or yes as 1.
        """
        key = fold(word)
        if code := _CODE.fullmatch(key):
            sign, whole, fraction = code.groups("")
            return f"{float(key):.15g}" if fraction.strip("0") else sign + whole
        if day := _DAY.fullmatch(key):
            return day[1]
        return (TRUTH if self.is_exact else ANSWERS).get(key)

    def _indices_by(self, key_of: Callable[[str], str | None]) -> dict[str | None, list[int]]:
        """Map each key other than None to the indices of the words that have it."""
        indices: dict[str | None, list[int]] = {}
        for index, word in enumerate(self.words):
            if (key := key_of(word)) is not None:
                indices.setdefault(key, []).append(index)
        return indices

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return dict.fromkeys(MISSING, -1) | {word: index for index, word in enumerate(self.words)}

    @cached_property
    def _by_spelling(self) -> dict[str | None, list[int]]:
        return {} if self.is_exact else self._indices_by(spelling_key)

    @cached_property
    def _by_meaning(self) -> dict[str | None, list[int]]:
        return self._indices_by(self._meaning)

    def _index(self, word: str) -> int | None:
        """Return a word's index in `words`, −1 for a missing cell, or None for an unknown word.

        The word is matched by its text, then by its spelling, and then by its meaning.
        """
        if word in self._by_text:
            return self._by_text[word]
        if alike := self._by_spelling.get(spelling_key(word)):
            return alike[0]
        if len(alike := self._by_meaning.get(self._meaning(word), [])) == 1:
            return alike[0]
        # Spreadsheets, and model files before version 4, round a long code to 15 digits.
        return self._by_text.get(f"{float(word):.15g}") if word.isdecimal() else None

    def recognises(self, word: str) -> bool:
        return self._index(word) not in (None, -1)

    def parse(self, cells: Cells, remarks: Remarks) -> pd.Categorical:
        """Return the cells with each known word in its usual spelling. Unknown words are kept."""
        indices = [self._index(word) for word in cells.words]
        if self.rare_share is not None:
            self._warn_of_merged_codes(cells, remarks)
            self._report_unknown(cells, indices, self.rare_share, remarks)
        usual = [*self.words, ""]  # The index −1 of a missing cell picks the empty word.
        respelled = [
            word if index is None else usual[index]
            for word, index in zip(cells.words, indices, strict=True)
        ]
        categories = sorted(set(respelled) - {""})
        code_of = {word: code for code, word in enumerate(categories)}
        codes = cells.spread(np.array([code_of.get(word, -1) for word in respelled], int), -1)
        return pd.Categorical.from_codes(codes, pd.Index(categories, object), validate=False)

    def _warn_of_merged_codes(self, cells: Cells, remarks: Remarks) -> None:
        """Warn if a cell is given as a number that stands for several codes, such as 01 and 1."""
        for word in cells.words if cells.is_typed else ():
            if len(alike := self._by_meaning.get(self._meaning(word), [])) > 1:
                codes = listing([self.words[index] for index in alike])
                remarks.warn(
                    f"{quote(self.name)} holds numbers, which cannot tell {codes} apart; give text"
                )
                return

    def _report_unknown(
        self, cells: Cells, indices: list[int | None], rare_share: float, remarks: Remarks
    ) -> None:
        """Warn if most values are unknown, and note any that are if training had no rare ones."""
        if not (unknown := [code for code, index in enumerate(indices) if index is None]):
            return
        words = listing([cells.words[code] for code in unknown])
        n_present = cells.counts[[index != -1 for index in indices]].sum()
        if is_mostly(cells.counts[unknown].sum(), n_present, rare_share):
            remarks.warn(f"Most values of {quote(self.name)} are unknown to the model: {words}")
        elif not rare_share:
            remarks.notes.append(f"{quote(self.name)} has values that training lacked: {words}.")

    def fit(self, values: pd.Categorical, scale: bool) -> Self | None:
        """Return the column with a feature for each common word, and the rare ones pooled."""
        counts = np.bincount(values.codes + 1, minlength=len(values.categories) + 1)
        n_missing, counts = counts[0], counts[1:]
        if n_missing == len(values):
            return None
        order = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        fewest = max(min(RARE_COUNT, RARE_SHARE * len(values)), FEWEST_HOLDERS)
        common = order[counts[order] >= fewest]
        words = values.categories[common].tolist()
        rare_share = float(1 - counts[common].sum() / counts.sum())

        other = len(words) if rare_share or self.marks_unseen else -1
        if n_missing:
            missing = len(words) + (other >= 0)
        else:
            # A null in new rows is then most likely a category such as None, as pandas read it.
            missing = next((k for k, word in enumerate(words) if word in _NULL_IN_PANDAS), other)
        n_null = n_missing + counts[values.categories.isin(_NULL_IN_PANDAS)].sum()
        fitted = replace(
            self,
            words=words,
            other=other,
            missing=missing,
            rare_share=rare_share,
            gap_share=float(n_null / len(values)),
        )
        # A pooled value must leave no trace, since it may be somebody's address.
        seen = {*self.words, *self.spellings} - set(words)
        spellings = sorted(word for word in seen if fitted._index(tidy(word)) is not None)
        return replace(fitted, spellings=spellings)

    @cached_property
    def feature_names(self) -> dict[Group, list[str]]:
        # If missing cells share the feature of the rare words, the later entry names it.
        extras = {self.missing: "is missing", self.other: "is rare"}
        names = [f"{self.name} {extras[k]}" for k in sorted(extras) if k >= len(self.words)]
        return {Group.WORDS: [f"{self.name}={word}" for word in self.words] + names}

    def _features(self, words: Iterable[str]) -> list[int]:
        """Return the number of the feature that each word sets to 1, or −1 if it sets none."""
        special = {None: self.other, -1: self.missing}
        return [special.get(index, index or 0) for index in map(self._index, words)]

    def transform(self, values: pd.Categorical) -> dict[Group, Submatrix]:
        # Only the categories in use are looked up, since there may be far more of them than rows.
        positions, codes = pd.factorize(values.codes)
        words = (values.categories[code] if code >= 0 else "" for code in codes.tolist())
        features = np.array(self._features(words))[positions]
        rows = np.flatnonzero(features >= 0)
        shape = (len(values), len(self.feature_names[Group.WORDS]))
        return {Group.WORDS: sparse.coo_matrix((np.ones(len(rows)), (rows, features[rows])), shape)}

    def _usual_spellings(self, word: str) -> set[str]:
        """Return a word and its synonyms in the usual cases, with and without a full stop."""
        stem, meaning = word.removesuffix("."), self._meaning(word)
        stems = [stem, *(answer for answer in ANSWERS if ANSWERS[answer] == meaning)]
        cased = {case(own) for own in stems for case in (str, str.lower, str.upper, str.title)}
        cased |= {stem.capitalize(), *([meaning, f"{meaning}.0"] if meaning else [])}
        return {word} | cased | {spelling + "." for spelling in cased}

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        """Add a table of the likely spellings, since ONNX cannot fold letter case portably."""
        listed = set(self.spellings).union(MISSING, *map(self._usual_spellings, self.words))
        # Runtimes differ in the white space that they strip.
        keys = sorted({key for w in listed for key in (w.strip(" "), w.lstrip(), w.strip())})
        words = graph.input(self.name, str, 1, "empty if missing").stripped()
        feature = words.LabelEncoder(
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=self._features(map(tidy, keys)),
            default_int64=self.other,
        )
        width = len(self.feature_names[Group.WORDS])
        return {Group.WORDS: feature.Equal(np.arange(width)).as_numbers()}
