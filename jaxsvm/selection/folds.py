"""Cutting rows into folds."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.rows.matrix import is_scipy_sparse


def fingerprints(kernel: Kernel, X: Any, weights: np.ndarray, seed: int) -> np.ndarray:
    """A number for each row that depends on its content alone, so that copies stay together."""
    if isinstance(kernel, Precomputed):
        return (X * weights[None]).sum(axis=1)
    # A direction given by a formula, since wide sparse data could not afford a stored one.
    frequency = np.random.default_rng(seed).uniform(1, 2)
    if is_scipy_sparse(X):
        projected = X.copy()
        projected.data *= np.sin(frequency * (X.indices + 1.0) ** 1.5)
        return np.asarray(projected.sum(axis=1)).ravel()
    return (X * np.sin(frequency * np.arange(1.0, X.shape[1] + 1) ** 1.5)[None]).sum(axis=1)


def deal(
    keys: np.ndarray, strata: np.ndarray, included: np.ndarray, n_folds: int, least: int = 2
) -> np.ndarray:
    """Each row's fold, dealing each stratum's distinct keys out in order.

    The fold is −1, for never held out, where a row is not included or its stratum has fewer than
    `least` distinct keys.
    """
    folds = np.full(len(keys), -1)
    for stratum in np.unique(strata[included]):
        rows = np.flatnonzero(included & (strata == stratum))
        distinct, ranks = np.unique(keys[rows], return_inverse=True)
        if len(distinct) >= least:
            folds[rows] = ranks % n_folds
    return folds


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
    def of_indices(pairs: Iterable[tuple[Any, Any]], n_rows: int) -> "Splits":
        """From (training rows, held-out rows), each as indices or a mask."""
        rows = np.arange(n_rows)

        def count(part: Any) -> np.ndarray:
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

    def take(self, rows: np.ndarray) -> "Splits":
        return Splits(self.train[:, rows], self.held[:, rows])


def splits_of(cv: Any, X: Any, y: Any, groups: Any, dealt: Callable[[int], np.ndarray]) -> Splits:
    """From a scikit-learn splitter, pairs of indices, or a number of folds to be `dealt`."""
    if isinstance(cv, numbers.Integral):
        if cv < 2:
            raise ValueError(f"cv must be at least 2 folds, got {cv}.")
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold(5).")
        return Splits.of_folds(dealt(int(cv)))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(f"cv must be a number of folds, a splitter or index pairs, got {cv!r}.")
    return Splits.of_indices(cv.split(X, y, groups) if hasattr(cv, "split") else cv, len(y))
