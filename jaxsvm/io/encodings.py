"""How one column that is not a plain number becomes features. None of them is standardised."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.io import cells, dates

# Enough cells to tell a column's kind.
SAMPLE = 200
# Free text has this many words in a cell, and values that are mostly different, or this many.
FEWEST_WORDS, FEWEST_TEXTS, MANY_TEXTS = 3, 20, 500
# A category is rare if it has fewer rows than this, and under this share of them.
RARE_COUNT, RARE_SHARE = 5, 0.01
MAX_CATEGORIES, MAX_WORDS = 1_000, 50_000
# In days. A cycle is used if the dates cover two turns of it, and differ in their place in it.
PERIODS = {"time of year": 365.2425, "day of week": 7.0, "time of day": 1.0}


def kind_of(values: pd.Series) -> Literal["date", "text"] | None:
    """Whether a column of strings holds dates or free text, rather than categories or numbers."""
    present = values.dropna()
    sample = [cells.tidy(cell) for cell in present.iloc[:: len(present) // SAMPLE + 1]]
    sample = [word for word in sample if not cells.is_missing(word)]
    if sum(map(dates.is_date, sample)) > len(sample) / 2:
        return "date"
    n_words = sum(cells.is_word(word) * len(word.split()) for word in sample)
    if n_words < FEWEST_WORDS * len(sample):
        return None
    is_varied = present.nunique() >= min(max(len(present) / 2, FEWEST_TEXTS), MANY_TEXTS)
    return "text" if is_varied else None


@dataclass(frozen=True, eq=False)
class Categories:
    """A 0/1 feature for each word, and perhaps one for all others and one for a missing cell."""

    column: str
    words: list[str]  # the most frequent first
    other: int  # the feature for any other word, or −1 for none
    missing: int

    @classmethod
    def fit(cls, values: pd.Series) -> "Categories":
        counts = values.value_counts(sort=False).sort_values(ascending=False, kind="stable")
        is_common = counts >= min(RARE_COUNT, RARE_SHARE * len(values))
        words = list(counts.index[is_common][:MAX_CATEGORIES])
        other = len(words) if (counts > 0).sum() > len(words) else -1
        missing = len(words) + (other >= 0) if values.isna().any() else other
        return cls(str(values.name), words, other, missing)

    @property
    def names(self) -> list[str]:
        extras = {self.missing: "is missing", self.other: "is rare"}
        return [f"{self.column}={word}" for word in self.words] + [
            f"{self.column} {extras[k]}" for k in sorted(extras) if k >= len(self.words)
        ]

    def features_of(self, values: pd.Series) -> np.ndarray:
        """The one that each cell sets, or −1."""
        known = pd.Index(self.words, object).get_indexer(values.cat.categories)
        return np.append(np.where(known < 0, self.other, known), self.missing)[values.cat.codes]

    def encode(self, values: pd.Series) -> Any:
        rows = np.flatnonzero((features := self.features_of(values)) >= 0)
        shape = (len(values), len(self.names))
        return sparse.csr_matrix((np.ones(len(rows)), (rows, features[rows])), shape)


@dataclass(frozen=True, eq=False)
class Gap:
    """1 where a number or a date is missing."""

    column: str

    @property
    def names(self) -> list[str]:
        return [f"{self.column} is missing"]

    def encode(self, values: pd.Series) -> Any:
        return values.isna().to_numpy(float)[:, None]


@dataclass(frozen=True, eq=False)
class Cycle:
    """A date's place in a period, on a circle of diameter 1. A missing date is at its centre."""

    column: str
    name: str
    period: float

    @classmethod
    def all_in(cls, days: pd.Series) -> Iterator["Cycle"]:
        for name, period in PERIODS.items():
            cycle = cls(str(days.name), name, period)
            spread = np.ptp(cycle.encode(days.dropna()), axis=0).max()
            if days.max() - days.min() >= 2 * period and spread > 0.1:
                yield cycle

    @property
    def names(self) -> list[str]:
        return [f"{self.column}: {self.name} ({part})" for part in ("sin", "cos")]

    def encode(self, days: pd.Series) -> Any:
        angles = days.to_numpy()[:, None] * (math.tau / self.period) + [0, math.pi / 2]
        return np.nan_to_num(0.5 * np.sin(angles))


@dataclass(frozen=True, eq=False)
class Words:
    """TF-IDF, of length 1 for each cell."""

    column: str
    vocabulary: list[str]
    weights: np.ndarray

    @classmethod
    def fit(cls, values: pd.Series) -> "Words":
        vectoriser = _vectoriser(max_features=MAX_WORDS)
        try:
            vectoriser.fit(_texts(values))
        except ValueError:  # no cell has a word
            return cls(str(values.name), [], np.empty(0))
        return cls(str(values.name), vectoriser.get_feature_names_out().tolist(), vectoriser.idf_)

    @property
    def names(self) -> list[str]:
        return [f"{self.column}: {word}" for word in self.vocabulary]

    def encode(self, values: pd.Series) -> Any:
        vectoriser = _vectoriser(vocabulary=self.vocabulary)
        vectoriser.idf_ = self.weights
        return vectoriser.transform(_texts(values))


def _vectoriser(**arguments: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    return TfidfVectorizer(sublinear_tf=True, **arguments)


def _texts(values: pd.Series) -> np.ndarray:
    return np.append(values.cat.categories.to_numpy(object), "")[values.cat.codes]


Encoding = Categories | Gap | Cycle | Words
