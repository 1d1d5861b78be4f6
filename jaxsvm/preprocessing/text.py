"""Columns of free text, which are encoded as the TF-IDF of their words."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import MISSING, Cells
from jaxsvm.preprocessing.column import FEWEST_HOLDERS, Column, Group, Submatrix
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS, is_mostly
from jaxsvm.preprocessing.number import is_word
from jaxsvm.preprocessing.remarks import Remarks
from jaxsvm.preprocessing.words import count_words, plain_words, split_words

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

    from jaxsvm.onnx_graph import Graph, Value

# Free text has this many words in an average cell, which is more than a person's name has. Most of
# its values differ, unless it has this many different ones, which are too many for categories.
FEWEST_WORDS, MANY_TEXTS = 3, 500
# This bounds the width that one column can add. The most frequent words are kept.
MAX_WORDS = 50_000


@dataclass(frozen=True)
class Text(Column):
    """A column with a feature for each word, scaled so that each cell's features have length 1.

    A text of unknown words has a TF-IDF of zero, which is nearer to every text than those are to
    each other. With `marks_unseen`, two more features keep such a text far from all the others.
    """

    vocabulary: list[str] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # The inverse document frequencies.
    # Whether vowel marks and scripts without spaces are understood. In older models they are not.
    knows_scripts: bool = False
    rare_share: float = 0.0  # The share of training's texts that have no word of the vocabulary.

    @classmethod
    def infer(cls, cells: Cells) -> Self | None:
        """Return the column if its cells are long and varied enough, and otherwise None."""
        n_words = sum(count_words(text) for text in cells.sample if is_word(text))
        if n_words < FEWEST_WORDS * len(cells.sample):
            return None
        counts = cells.count_texts(ignored=MISSING)
        fewest = np.clip(counts.total() / 2, MIN_TELLING_ROWS, MANY_TEXTS)
        return cls(cells.name, knows_scripts=True) if len(counts) >= fewest else None

    def recognises(self, word: str) -> bool:
        """Return False, since a heading cannot be told from any other text."""
        return False

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        """Return the cells as strings or None, and warn if most have no known word."""
        texts = np.array([None if text in MISSING else text for text in cells.words], object)
        if self.vocabulary:
            is_present = pd.notna(texts)
            counts = cells.counts[is_present]
            n_unknown = counts[self._unknown_shares(texts[is_present]) == 1].sum()
            if is_mostly(n_unknown, counts.sum(), self.rare_share):
                remarks.warn(f"Most texts of {self.name!r} have no word that the model knows")
        return cells.spread(texts, np.array([None]))

    def fit(self, values: np.ndarray, scale: bool) -> Self | None:
        vectoriser = self._new_vectoriser(min_df=FEWEST_HOLDERS, max_features=MAX_WORDS)
        try:
            matrix = vectoriser.fit_transform(values)
        except ValueError:  # No word is in enough cells.
            return None
        is_present = pd.notna(values)
        return replace(
            self,
            vocabulary=vectoriser.get_feature_names_out().tolist(),
            weights=vectoriser.idf_.tolist(),
            rare_share=float(np.mean(matrix.getnnz(axis=1)[is_present] == 0)),
            gap_share=float(np.mean(~is_present)),
        )

    def _split(self, text: str | None) -> list[str]:
        """Return the words of a cell. A missing cell has none."""
        split = split_words if self.knows_scripts else plain_words
        return split(text or "")

    def _new_vectoriser(self, **arguments: object) -> "TfidfVectorizer":
        from sklearn.feature_extraction.text import TfidfVectorizer  # It is slow to import.

        return TfidfVectorizer(analyzer=self._split, sublinear_tf=True, **arguments)

    @cached_property
    def _vectoriser(self) -> "TfidfVectorizer":
        """The fitted vectoriser, rebuilt from the stored fields."""
        vectoriser = self._new_vectoriser(vocabulary=self.vocabulary)
        vectoriser.idf_ = np.array(self.weights)
        return vectoriser

    def _unknown_shares(self, texts: Iterable[str | None]) -> np.ndarray:
        """Return the share of each text's words that are unknown, which is 1 if it has none."""
        is_known = self._vectoriser.vocabulary_.__contains__
        known = (sum(map(is_known, words)) / (len(words) or 1) for words in map(self._split, texts))
        return 1 - np.fromiter(known, float)

    @cached_property
    def feature_names(self) -> dict[Group, list[str]]:
        names = [f"{self.name}: {word}" for word in self.vocabulary]
        if self.marks_unseen:
            names += [f"{self.name} has unknown words", f"{self.name} has no known word"]
        return {Group.WORDS: names}

    def transform(self, values: np.ndarray) -> dict[Group, Submatrix]:
        matrix = self._vectoriser.transform(values)
        if self.marks_unseen:
            shares = self._unknown_shares(values)
            # √2 is the distance between two texts that share no word.
            marks = np.column_stack([math.sqrt(2) * shares * pd.notna(values), shares == 1])
            matrix = sparse.hstack([matrix, marks])
        return {Group.WORDS: matrix.tocoo()}

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        raise ValueError(
            f"The column {self.name!r} cannot be exported: it is free text, and standard "
            "ONNX cannot split that into words. Export a model that is trained without it."
        )
