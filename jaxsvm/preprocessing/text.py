"""Free text, as the TF-IDF of its words, of length 1 for each cell."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import MISSING, Cells
from jaxsvm.preprocessing.column import FEWEST_HOLDERS, Column, Group, Submatrix
from jaxsvm.preprocessing.drift import is_mostly
from jaxsvm.preprocessing.number import is_word
from jaxsvm.preprocessing.remarks import Remarks
from jaxsvm.preprocessing.words import count_words, plain_words, split_words

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

    from jaxsvm.onnx_graph import Graph, Value

# Free text has this many words in a cell, and values that are mostly different, or this many.
FEWEST_WORDS, FEWEST_TEXTS, MANY_TEXTS = 3, 20, 500
MAX_WORDS = 50_000
# The distance between two texts that share no word.
UNRELATED = math.sqrt(2)


@dataclass(frozen=True)
class Text(Column):
    """With `marks_unseen`, two more features keep a text of unknown words far from all others.

    Its TF-IDF is zero, which is nearer to every text than those are to each other.
    """

    vocabulary: list[str] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    knows_scripts: bool = False  # whether vowel marks and scripts without spaces are understood
    rare_share: float = 0.0  # of training's texts, those with no word of the vocabulary

    @classmethod
    def infer(cls, cells: Cells) -> Self | None:
        n_words = sum(count_words(text) for text in cells.sample if is_word(text))
        if n_words < FEWEST_WORDS * len(cells.sample):
            return None
        n_present = cells.counts[[text not in MISSING for text in cells.words]].sum()
        fewest = min(max(n_present / 2, FEWEST_TEXTS), MANY_TEXTS)
        is_varied = len(set(cells.words) - MISSING) >= fewest
        return cls(cells.name, knows_scripts=True) if is_varied else None

    def recognises(self, word: str) -> bool:
        return False  # any text could be one, so it shows nothing

    def parse(self, cells: Cells, remarks: Remarks) -> np.ndarray:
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
            matrix = vectoriser.fit_transform(_filled(values))
        except ValueError:  # no word is in enough cells
            return None
        is_present = pd.notna(values)
        return replace(
            self,
            vocabulary=vectoriser.get_feature_names_out().tolist(),
            weights=vectoriser.idf_.tolist(),
            rare_share=float(np.mean(matrix.getnnz(axis=1)[is_present] == 0)),
            gap_share=float(np.mean(~is_present)),
        )

    @property
    def _split(self) -> Callable[[str], list[str]]:
        return split_words if self.knows_scripts else plain_words

    def _new_vectoriser(self, **arguments: object) -> "TfidfVectorizer":
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        return TfidfVectorizer(analyzer=self._split, sublinear_tf=True, **arguments)

    @cached_property
    def _vectoriser(self) -> "TfidfVectorizer":
        vectoriser = self._new_vectoriser(vocabulary=self.vocabulary)
        vectoriser.idf_ = np.array(self.weights)
        return vectoriser

    def _unknown_shares(self, texts: Iterable[str]) -> np.ndarray:
        """The share of each text's words that the vocabulary lacks, which is 1 if it has none."""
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
        matrix = self._vectoriser.transform(texts := _filled(values))
        if self.marks_unseen:
            shares = self._unknown_shares(texts)
            marks = np.c_[UNRELATED * shares * pd.notna(values), shares == 1]
            matrix = sparse.hstack([matrix, marks])
        return {Group.WORDS: matrix.tocoo()}

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        raise ValueError(
            f"The column {self.name!r} cannot be exported: it is free text, and standard "
            "ONNX cannot split that into words. Export a model that is trained without it."
        )


def _filled(texts: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(texts), "", texts)
