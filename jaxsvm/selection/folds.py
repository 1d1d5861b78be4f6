"""From the argument `cv` to the splits of some rows."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jax.typing import ArrayLike

# Splits that hold out less than this share of the rows, as in leave-one-out, are refitted together.
LEAST_HELD_SHARE = 0.1


@runtime_checkable
class Splitter(Protocol):
    """One of scikit-learn's splitters, or any object with their `split`."""

    def split(self, X: object, y: object, groups: object) -> "IndexPairs":
        """Return the indices of the training rows and the held-out rows of each split."""


# Each split's training rows and held-out rows: as a caller gives them, and as checked indices.
IndexPairs = Iterable[tuple[ArrayLike, ArrayLike]]
Pairs = list[tuple[np.ndarray, np.ndarray]]
CV = int | Splitter | IndexPairs


class Splits(NamedTuple):
    """How often each split trains on each row, and holds it out. Both are splits × rows."""

    train: np.ndarray
    held: np.ndarray

    def pairs(self, included: np.ndarray | bool = True) -> Pairs:
        """Return the indices of the `included` rows, for each split with some on both sides."""
        return [
            (np.flatnonzero(train), np.flatnonzero(held))
            for train, held in zip(self.train * included, self.held * included, strict=True)
            if train.any() and held.any()
        ]

    def take(self, rows: np.ndarray) -> "Splits":
        """Return the splits of just these rows."""
        return Splits(self.train[:, rows], self.held[:, rows])


def splits_of(
    cv: CV, X: object, y: ArrayLike, groups: object, assign: Callable[[int], np.ndarray]
) -> Splits:
    """Return the splits that a splitter, pairs of indices or a number of folds stand for.

    For a number, `assign` gives each row's fold, which is −1 if the row is never held out.
    """
    if isinstance(cv, str) or not isinstance(cv, numbers.Integral | Splitter | Iterable):
        raise ValueError(f"cv must be a number of folds, a splitter or index pairs, got {cv!r}.")
    if not isinstance(cv, numbers.Integral):
        return _counted(cv.split(X, y, groups) if isinstance(cv, Splitter) else cv, np.shape(y)[0])
    if cv < 2:
        raise ValueError(f"cv must be at least 2 folds, got {cv}.")
    if groups is not None:
        raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold(5).")
    folds = assign(int(cv))
    held = folds[None] == np.unique(folds[folds >= 0])[:, None]
    if not len(held):
        raise ValueError(
            "There is no row to hold out: cross-validation needs two different rows, of one "
            "class if there are classes, and 1 sample of each is not enough."
        )
    return Splits((~held).astype(np.uint8), held.astype(np.uint8))


def _counted(pairs: IndexPairs, n_rows: int) -> Splits:
    """Count the rows on each side of some splits, which give them as indices or as masks."""

    def count(side: ArrayLike) -> np.ndarray:
        times = np.bincount(np.arange(n_rows)[np.asarray(side)], minlength=n_rows)
        # The type is the smallest, since leave-one-out has as many splits as rows.
        return times.astype(np.min_scalar_type(times.max()))

    try:
        counts = np.array([[count(train), count(held)] for train, held in pairs])
    except IndexError as error:
        raise ValueError(f"cv must give indices of the {n_rows} rows: {error}") from error
    if not len(counts) or not counts.any(axis=2).all():
        raise ValueError("cv must give at least one split, with rows on both sides.")
    return Splits(*counts.swapaxes(0, 1))


def applies_to(cv: CV, n_rows: int, n_earlier_rows: int) -> bool:
    """Say whether `cv` can split rows again. Indices suit only as many rows, and iterators end."""
    has_indices = not isinstance(cv, Splitter) or hasattr(cv, "test_fold")
    return not has_indices or (n_rows == n_earlier_rows and not isinstance(cv, Iterator))


def merged(splits: Pairs, n_rows: int) -> Pairs:
    """Return the splits, with very small ones joined so that they need fewer fits."""
    n_passes = max(sum(len(held) for _, held in splits) / n_rows, 1)
    count = math.ceil(n_passes / LEAST_HELD_SHARE)
    if len(splits) <= count:
        return splits
    held = [np.concatenate([rows for _, rows in splits[k::count]]) for k in range(count)]
    return [
        (train[~np.isin(train, rows)], rows) for (train, _), rows in zip(splits, held, strict=False)
    ]
