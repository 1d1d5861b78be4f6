"""Cutting rows into folds."""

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
    def split(
        self, X: object, y: object, groups: object
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


IndexPairs = Iterable[tuple[ArrayLike, ArrayLike]]
CV = int | Splitter | IndexPairs


class Splits(NamedTuple):
    """Splits × rows: how often each row is trained on, and how often it is held out."""

    train: np.ndarray
    held: np.ndarray

    @staticmethod
    def of_folds(folds: np.ndarray) -> "Splits":
        held = folds[None] == np.unique(folds[folds >= 0])[:, None]
        if not len(held):
            raise ValueError(
                "There is no row to hold out: cross-validation needs two different rows, of one "
                "class if there are classes, and 1 sample of each is not enough."
            )
        return Splits((~held).astype(np.uint8), held.astype(np.uint8))

    @staticmethod
    def of_indices(pairs: Iterable[tuple[ArrayLike, ArrayLike]], n_rows: int) -> "Splits":
        """From (training rows, held-out rows), each as indices or a mask."""
        rows = np.arange(n_rows)

        def count(part: ArrayLike) -> np.ndarray:
            times = np.bincount(rows[np.asarray(part)], minlength=n_rows)
            # Leave-one-out has as many splits as rows.
            return times.astype(np.min_scalar_type(times.max()))

        try:
            counts = np.array([[count(train), count(held)] for train, held in pairs])
        except IndexError as error:
            raise ValueError(f"cv must give indices of the {n_rows} rows: {error}") from error
        if not len(counts) or not counts.any(axis=2).all():
            raise ValueError("cv must give at least one split, with rows on both sides.")
        return Splits(*counts.swapaxes(0, 1))

    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (np.flatnonzero(train), np.flatnonzero(held)) for train, held in zip(*self, strict=True)
        ]

    def take(self, rows: np.ndarray) -> "Splits":
        return Splits(self.train[:, rows], self.held[:, rows])


def splits_of(
    cv: CV, X: object, y: ArrayLike, groups: object, assigned: Callable[[int], np.ndarray]
) -> Splits:
    """From a scikit-learn splitter, pairs of indices, or a number of folds to be `assigned`."""
    if isinstance(cv, numbers.Integral):
        if cv < 2:
            raise ValueError(f"cv must be at least 2 folds, got {cv}.")
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold(5).")
        return Splits.of_folds(assigned(int(cv)))
    if isinstance(cv, str) or not isinstance(cv, Splitter | Iterable):
        raise ValueError(f"cv must be a number of folds, a splitter or index pairs, got {cv!r}.")
    pairs = cv.split(X, y, groups) if isinstance(cv, Splitter) else cv
    return Splits.of_indices(pairs, np.shape(y)[0])


def applies_to(cv: CV, n_rows: int, n_earlier_rows: int) -> bool:
    """Whether `cv` can split rows again. Indices suit only as many rows, and a generator ends."""
    has_indices = not isinstance(cv, Splitter) or hasattr(cv, "test_fold")
    return not has_indices or (n_rows == n_earlier_rows and not isinstance(cv, Iterator))


def merged(
    splits: list[tuple[np.ndarray, np.ndarray]], n_rows: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The splits, with very small ones joined so that they need fewer fits."""
    n_held = sum(len(held) for _, held in splits)
    count = min(math.ceil(max(n_held / n_rows, 1) / LEAST_HELD_SHARE), len(splits))
    held = (np.concatenate([rows for _, rows in splits[k::count]]) for k in range(count))
    return [
        (train if count == len(splits) else train[~np.isin(train, rows)], rows)
        for (train, _), rows in zip(splits[:count], held, strict=True)
    ]
