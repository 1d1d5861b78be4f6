"""Folds for rows that are not independent. Both are scikit-learn splitters, which take `groups`."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from sklearn.utils.validation import _num_samples

from jaxsvm.rows.sampling import Shuffle


def group_codes(groups: object, n_rows: int) -> np.ndarray:
    """Numbered from 0, in sorted order."""
    if (keys := np.asarray(groups)).shape != (n_rows,):
        raise ValueError(f"groups must have a value for each of the {n_rows} rows.")
    return np.unique(keys, return_inverse=True)[1]


def strata_of(codes: np.ndarray, classes: object) -> np.ndarray:
    """A group's stratum is the rarest class that it has."""
    strata = np.zeros(codes.max() + 1, int)
    if classes is not None:
        _, labels, counts = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
        np.maximum.at(strata, codes, np.argsort(np.argsort(-counts, kind="stable"))[labels])
    return strata


@dataclasses.dataclass
class _Folds:
    n_splits: int = 5

    def get_n_splits(self, *_: object, **__: object) -> int:
        return self.n_splits


@dataclasses.dataclass
class GroupFolds(_Folds):
    """Each group is whole in one fold. If `stratified`, the folds share each class's groups."""

    stratified: bool = False
    seed: int = 0

    def split(
        self, X: object, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        codes = group_codes(groups, _num_samples(X))
        if (n_groups := codes.max() + 1) < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need as many groups or different rows, not {n_groups}."
            )
        strata = strata_of(codes, y if self.stratified else None)
        rank = Shuffle.of(strata, self.seed).rank
        # Strata start at different folds, so that small ones do not all fill the first.
        folds = np.argsort(np.lexsort((rank, strata))) % self.n_splits
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds[codes] != fold), np.flatnonzero(folds[codes] == fold)


@dataclasses.dataclass
class TimeFolds(_Folds):
    """`groups` are times. Each fold, from the later half, is held out after all earlier rows."""

    def split(
        self, X: object, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        times = group_codes(groups, _num_samples(X))
        if times.max() < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need more different times than {times.max() + 1}."
            )
        shares = np.linspace(0.5, 1, self.n_splits + 1)
        # Each fold has at least one time, with one before it.
        least = np.arange(self.n_splits + 1)
        ends = np.quantile(times, shares, method="lower") - least
        ends = np.maximum.accumulate(ends.clip(0, times.max() - self.n_splits)) + least
        # The latest first, since a search of many rows takes only the first folds.
        for start, end in reversed(list(itertools.pairwise(ends))):
            yield np.flatnonzero(times <= start), np.flatnonzero((times > start) & (times <= end))
