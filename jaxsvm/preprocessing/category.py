"""Categories, as a 0/1 feature for each. A category is its text, and never passes as a float."""

import re
from collections import Counter
from collections.abc import Iterable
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

# A category is rare if it has fewer rows than this, and under this share of them.
# One of a single row always is.
RARE_COUNT, RARE_SHARE = 5, 0.01
MAX_CATEGORIES = 1_000

ANSWERS = TRUTH | {"yes": "1", "no": "0"}
_CODE = re.compile(r"(?:\+|(-))?0*?(0|[1-9]\d*+)(?:\.(\d*+))?")
_DAY = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ t]00:00:00)?")
# `pandas.read_csv` makes a null of these words, which are categories here.
_NULL_IN_PANDAS = MISSING | {"None", "null"}


def spelling_key(word: str) -> str:
    """Shared by the spellings that training takes for one category: Yes and yes., 1 and 1.0."""
    key = fold(word)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key) if key.endswith("0") else key


def commonest_spellings(counts: Counter[str], keys: dict[str, str]) -> dict[str, str]:
    """Map each word to the most frequent of those that have its key."""
    chosen: dict[str, str] = {}
    for word in sorted(counts, key=lambda word: (-counts[word], word != keys[word], word)):
        chosen.setdefault(keys[word], word)
    return {word: chosen[keys[word]] for word in counts}


def warn_of_merging(name: str, chosen: dict[str, str], remarks: Remarks) -> None:
    if merged := [word for word in chosen if chosen[word] != word]:
        into = listing([chosen[word] for word in merged])
        remarks.warn(f"In {quote(name)}, {listing(merged)} counted as {into}", Remedy.EXACT_TEXT)


def word_counts(cells: Cells, is_exact: bool) -> Counter[str]:
    """Where a type lists the values and each is meant as it is, NA is one of them."""
    missing = {""} if is_exact and cells.is_listed else MISSING
    counts: Counter[str] = Counter()
    for word, count in zip(cells.words, cells.counts.tolist(), strict=True):
        if word not in missing:
            counts[word] += count
    return counts


@dataclass(frozen=True)
class Category(Column):
    """There may be one more feature for all other words, and one for a missing cell."""

    words: list[str] = field(default_factory=list)  # once it is fitted, the most frequent first
    spellings: list[str] = field(default_factory=list)  # the others seen of those words
    is_exact: bool = False
    other: int = -1  # the feature for any other word, or −1 for none
    missing: int = -1
    rare_share: float | None = None  # of training's values; None until it is fitted

    @classmethod
    def infer(cls, cells: Cells, is_exact: bool, remarks: Remarks) -> Self:
        counts = word_counts(cells, is_exact)
        keys = {word: word if is_exact else spelling_key(word) for word in counts}
        chosen = commonest_spellings(counts, keys)
        warn_of_merging(cells.name, chosen, remarks)
        words = set(chosen.values())
        spellings = {text_of(value) for value in cells.distinct} - words
        return cls(cells.name, sorted(words), sorted(spellings), is_exact)

    def _meaning(self, word: str) -> str | None:
        """Of a code, a flag or a day, which another reader of the table may type otherwise."""
        if not (match := _CODE.fullmatch(key := fold(word))):
            day = _DAY.fullmatch(key)
            return day[1] if day else (TRUTH if self.is_exact else ANSWERS).get(key)
        sign, whole, fraction = match.groups("")
        return f"{float(key):.15g}" if fraction.strip("0") else sign + whole

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict.fromkeys(MISSING, -1) | {word: k for k, word in enumerate(self.words)}

    @cached_property
    def _places_by_spelling(self) -> dict[str, int]:
        places: dict[str, int] = {}
        for place, word in enumerate(self.words):
            places.setdefault(spelling_key(word), place)
        return places

    @cached_property
    def _places_by_meaning(self) -> dict[str | None, list[int]]:
        places: dict[str | None, list[int]] = {}
        for place, word in enumerate(self.words):
            if meaning := self._meaning(word):
                places.setdefault(meaning, []).append(place)
        return places

    def _place(self, word: str) -> int | None:
        """Among `words`; −1 for a missing cell, and None for an unknown one."""
        if word in self._places:
            return self._places[word]
        if not self.is_exact and (key := spelling_key(word)) in self._places_by_spelling:
            return self._places_by_spelling[key]
        if len(places := self._places_by_meaning.get(self._meaning(word), [])) == 1:
            return places[0]
        # Spreadsheets, and model files before version 4, round a long code to 15 digits.
        return self._places.get(f"{float(word):.15g}") if word.isdecimal() else None

    def recognises(self, word: str) -> bool:
        return self._place(word) not in (None, -1)

    def parse(self, cells: Cells, remarks: Remarks) -> pd.Categorical:
        places = [self._place(word) for word in cells.words]
        if self.rare_share is not None:
            self._check(cells, places, self.rare_share, remarks)
        known = [
            word if place is None else self.words[place] if place >= 0 else None
            for word, place in zip(cells.words, places, strict=True)
        ]
        categories = sorted(set(filter(None, known)))
        code_of = {word: code for code, word in enumerate(categories)}
        codes = cells.spread(np.array([code_of.get(word or "", -1) for word in known], int), -1)
        return pd.Categorical.from_codes(codes, pd.Index(categories, object), validate=False)

    def _check(
        self, cells: Cells, places: list[int | None], rare_share: float, remarks: Remarks
    ) -> None:
        name = quote(self.name)
        for word in cells.words if cells.is_typed else ():
            if len(alike := self._places_by_meaning.get(self._meaning(word), [])) > 1:
                codes = listing([self.words[place] for place in alike])
                remarks.warn(f"{name} holds numbers, which cannot tell {codes} apart; give text")
                break
        if not (unknown := [code for code, place in enumerate(places) if place is None]):
            return
        count, words = cells.counts[unknown].sum(), listing([cells.words[k] for k in unknown])
        total = cells.counts[[place != -1 for place in places]].sum()
        if is_mostly(count, total, rare_share):
            remarks.warn(f"Most values of {name} are unknown to the model: {words}")
        elif not rare_share:
            remarks.notes.append(f"{name} has values that training lacked: {words}.")

    def fit(self, values: pd.Categorical, scale: bool) -> Self | None:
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
        missing = next((k for k, word in enumerate(words) if word in _NULL_IN_PANDAS), other)
        if n_missing:
            missing = len(words) + (other >= 0)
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
        known = [
            word for word in [*self.words, *self.spellings] if fitted._place(tidy(word)) is not None
        ]
        return replace(fitted, spellings=sorted(set(known) - set(words)))

    @cached_property
    def feature_names(self) -> dict[Group, list[str]]:
        extras = {self.missing: "is missing", self.other: "is rare"}
        names = [f"{self.name} {extras[k]}" for k in sorted(extras) if k >= len(self.words)]
        return {Group.WORDS: [f"{self.name}={word}" for word in self.words] + names}

    def _features(self, words: Iterable[str]) -> list[int]:
        special = {None: self.other, -1: self.missing}
        return [special.get(place, place or 0) for place in map(self._place, words)]

    def transform(self, values: pd.Categorical) -> dict[Group, Submatrix]:
        places, codes = pd.factorize(values.codes)  # there may be far more categories than rows
        words = (values.categories[code] if code >= 0 else "" for code in codes.tolist())
        features = np.array(self._features(words))[places]
        rows = np.flatnonzero(features >= 0)
        shape = (len(values), len(self.feature_names[Group.WORDS]))
        return {Group.WORDS: sparse.coo_matrix((np.ones(len(rows)), (rows, features[rows])), shape)}

    def _usual_spellings(self, word: str) -> set[str]:
        stem, meaning = word.removesuffix("."), self._meaning(word)
        stems = [stem, *(answer for answer in ANSWERS if ANSWERS[answer] == meaning)]
        cased = {case(s) for s in stems for case in (str, str.lower, str.upper, str.title)}
        cased |= {stem.capitalize(), *([meaning, f"{meaning}.0"] if meaning else [])}
        return {word} | cased | {spelling + "." for spelling in cased}

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        """ONNX has no portable way to fold letter case, so the spellings are listed."""
        listed = set(self.spellings).union(MISSING, *map(self._usual_spellings, self.words))
        # Runtimes differ in what they strip.
        keys = sorted({key for w in listed for key in (w.strip(" "), w.lstrip(), w.strip())})
        feature = (
            graph.input(self.name, str, 1, "empty if missing")
            .stripped()
            .LabelEncoder(
                domain="ai.onnx.ml",
                keys_strings=keys,
                values_int64s=self._features(map(tidy, keys)),
                default_int64=self.other,
            )
        )
        width = len(self.feature_names[Group.WORDS])
        return {Group.WORDS: feature.Equal(np.arange(width)).as_numbers()}
