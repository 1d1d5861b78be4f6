"""Free text, as the TF-IDF of its words, of length 1 for each cell."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from jaxsvm.preprocessing.cells import MISSING, Cells
from jaxsvm.preprocessing.column import Column, Group, Submatrix
from jaxsvm.preprocessing.number import is_word
from jaxsvm.preprocessing.remarks import Remarks

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

    from jaxsvm.onnx_graph import Graph, Value

# Free text has this many words in a cell, and values that are mostly different, or this many.
FEWEST_WORDS, FEWEST_TEXTS, MANY_TEXTS = 3, 20, 500
MAX_WORDS = 50_000


@dataclass(frozen=True)
class Text(Column):
    vocabulary: list[str] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)

    @classmethod
    def infer(cls, cells: Cells) -> Self | None:
        n_words = sum(len(text.split()) for text in cells.sample if is_word(text))
        if n_words < FEWEST_WORDS * len(cells.sample):
            return None
        n_present = cells.counts[[text not in MISSING for text in cells.words]].sum()
        fewest = min(max(n_present / 2, FEWEST_TEXTS), MANY_TEXTS)
        return cls(cells.name) if len(set(cells.words) - MISSING) >= fewest else None

    def recognises(self, word: str) -> bool:
        return False  # any text could be one, so it shows nothing

    def read(self, cells: Cells, remarks: Remarks) -> np.ndarray:
        texts = [None if text in MISSING else text for text in cells.words]
        if self.vocabulary:
            split, known = self._vectoriser.build_analyzer(), self._vectoriser.vocabulary_.keys()
            is_unknown = [bool(text) and known.isdisjoint(split(text)) for text in texts]
            if cells.counts[is_unknown].sum() > cells.counts[pd.notna(texts)].sum() / 2:
                remarks.warn(f"Most texts of {self.name!r} have no word that the model knows")
        return cells.spread(np.array(texts, object), np.array([None]))

    def fit(self, values: np.ndarray, scale: bool) -> Self | None:
        try:
            fitted = self._vectoriser.fit(_filled(values))
        except ValueError:  # no cell has a word
            return None
        vocabulary = fitted.get_feature_names_out().tolist()
        return replace(self, vocabulary=vocabulary, weights=fitted.idf_.tolist())

    @cached_property
    def _vectoriser(self) -> "TfidfVectorizer":
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        if not self.vocabulary:
            return TfidfVectorizer(sublinear_tf=True, max_features=MAX_WORDS)
        vectoriser = TfidfVectorizer(sublinear_tf=True, vocabulary=self.vocabulary)
        vectoriser.idf_ = np.array(self.weights)
        return vectoriser

    @cached_property
    def feature_names(self) -> dict[Group, list[str]]:
        return {Group.WORDS: [f"{self.name}: {word}" for word in self.vocabulary]}

    def transform(self, values: np.ndarray) -> dict[Group, Submatrix]:
        return {Group.WORDS: self._vectoriser.transform(_filled(values)).tocoo()}

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        raise ValueError(
            f"The column {self.name!r} cannot be exported: it is free text, and standard "
            "ONNX cannot split that into words. Export a model that is trained without it."
        )


def _filled(texts: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(texts), "", texts)
