"""Folds for rows that are not independent. Both are scikit-learn splitters, which take `groups`."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import MetadataRequest

from jaxsvm.rows.matrix import count_rows
from jaxsvm.rows.sampling import Shuffle


def group_codes(groups: object, n_rows: int, name: str = "groups") -> np.ndarray:
    """Each row's place among the sorted values. Missing values are one group, the last."""
    if (keys := np.asarray(groups)).shape != (n_rows,):
        raise ValueError(f"{name} must have a value for each of the {n_rows} rows.")
    return pd.factorize(keys, sort=True, use_na_sentinel=False)[0]


def time_codes(times: object, n_rows: int) -> np.ndarray:
    """Each row's place in time. Text must be numbers or ISO 8601 dates, whose order is certain."""
    moments = np.asarray(times)
    if n_missing := np.sum(pd.isna(moments)):
        raise ValueError(f"The time is missing in {n_missing} rows. Fill it in, or drop the rows.")
    if moments.ndim == 1 and pd.api.types.infer_dtype(moments) in ("string", "bytes", "mixed"):
        words = moments.astype(str)
        moments = pd.to_numeric(words, errors="coerce")
        if np.isnan(moments).any():
            dates = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce")
            moments = dates.tz_localize(None).to_numpy()
        if len(unread := words[np.isnan(moments)]):
            raise ValueError(
                f"The time {unread.item(0)!r} is neither a number nor an ISO 8601 date. Read the "
                "times first, as with pandas.to_datetime(times, format='%d/%m/%Y')."
            )
    return group_codes(moments, n_rows, "times")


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
        """The number of folds, whatever the rows."""
        return self.n_splits

    def get_metadata_routing(self) -> MetadataRequest:
        """Under metadata routing, it asks for `groups`, as `GroupKFold` does."""
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request


@dataclasses.dataclass
class GroupFolds(_Folds):
    """Each group is whole in one fold. If `stratified`, the folds share each class's groups."""

    stratified: bool = False
    seed: int = 0

    def split(
        self, X: object, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The indices of each fold's training rows and held-out rows."""
        codes = group_codes(groups, count_rows(X))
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
        """The indices of each fold's training rows and held-out rows, the latest fold first."""
        times = time_codes(groups, count_rows(X))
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
