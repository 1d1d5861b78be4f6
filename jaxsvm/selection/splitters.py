"""scikit-learn splitters for rows that are not independent: those in groups, and those in time."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import MetadataRequest

from jaxsvm.rows.matrix import count_rows
from jaxsvm.rows.sampling import Shuffle


def group_codes(groups: object, n_rows: int, name: str = "groups") -> np.ndarray:
    """Number the groups in their sorted order. Missing values are one group, the last."""
    if (keys := np.asarray(groups)).shape != (n_rows,):
        raise ValueError(f"{name} must have a value for each of the {n_rows} rows.")
    return pd.factorize(keys, sort=True, use_na_sentinel=False)[0]


def time_codes(times: object, n_rows: int) -> np.ndarray:
    """Number the times in order. Text must be numbers or ISO 8601 dates, whose order is certain."""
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
    """Return each group's stratum, which is the rarest class that it has, or 0 with no classes."""
    strata = np.zeros(codes.max() + 1, int)
    if classes is not None:
        _, labels, counts = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
        rarity = np.argsort(np.argsort(-counts, kind="stable"))
        np.maximum.at(strata, codes, rarity[labels])
    return strata


@dataclasses.dataclass
class _Folds:
    """What scikit-learn asks of a splitter, besides `split`."""

    n_splits: int = 5

    def get_n_splits(self, *_: object, **__: object) -> int:
        """Return the number of folds, whatever the arguments."""
        return self.n_splits

    def get_metadata_routing(self) -> MetadataRequest:
        """Return a request for `groups`, as `GroupKFold` does under metadata routing."""
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request


@dataclasses.dataclass
class GroupFolds(_Folds):
    """A splitter that keeps each group whole in one fold, so that a model is scored on new groups.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    stratified : bool, default=False
        Whether the groups of each class are shared equally among the folds. A group counts for the
        rarest class that it has.
    seed : int, default=0
        The seed of the order in which the groups take the folds.
    """

    stratified: bool = False
    seed: int = 0

    def split(
        self, X: object, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Split the rows by their groups.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows, which are only counted.
        y : array of shape (n_rows,), optional
            The classes, which are read only if the folds are stratified.
        groups : array of shape (n_rows,)
            The group of each row. The rows that lack one are a group together.

        Yields
        ------
        train, held : ndarray
            The indices of a fold's training rows, and of its held-out rows.
        """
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
    """A splitter that holds out periods of time, each after training on all the earlier rows.

    The periods divide the later half of the rows, and equal times are never parted.

    Parameters
    ----------
    n_splits : int, default=5
        The number of periods.
    """

    def split(
        self, X: object, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Split the rows by their times, with the latest period first.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows, which are only counted. They may be in any order.
        y : ignored
        groups : array of shape (n_rows,)
            The time of each row: a number, a date, or text in the form of ISO 8601.

        Yields
        ------
        train, held : ndarray
            The indices of the rows before a period, and of the rows in it.
        """
        times = time_codes(groups, count_rows(X))
        if times.max() < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need more different times than {times.max() + 1}."
            )
        shares = np.linspace(0.5, 1, self.n_splits + 1)
        # The ends are moved apart until each period has a time of its own, with one before it.
        least = np.arange(self.n_splits + 1)
        ends = np.quantile(times, shares, method="lower") - least
        ends = np.maximum.accumulate(ends.clip(0, times.max() - self.n_splits)) + least
        # The latest comes first, since a search of many rows takes only the first folds.
        for start, end in reversed(list(itertools.pairwise(ends))):
            yield np.flatnonzero(times <= start), np.flatnonzero((times > start) & (times <= end))
