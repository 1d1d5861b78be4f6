"""Drawing rows so that each class keeps its share: samples, test rows and folds."""

from typing import NamedTuple

import numpy as np

from jaxsvm.rows.matrix import Table, is_scipy_sparse, of_each_row

Seed = int | np.random.RandomState | None
# The rows of each class that a sample has before all others, so that a rare class can be split.
FIRST_FEW = 5


def seed_of(random_state: Seed) -> int:
    """None is a fixed seed, so that a fit repeats unless it is asked not to."""
    if random_state is None:
        return 0
    if not isinstance(random_state, np.random.RandomState):
        random_state = np.random.RandomState(random_state)
    return int(random_state.randint(2**31 - 1))


class Shuffle(NamedTuple):
    """The rows in a random order. A stratified sample takes the first of each stratum."""

    order: np.ndarray
    # For each row, how many of its stratum come before it, and how many there are.
    rank: np.ndarray
    size: np.ndarray

    @staticmethod
    def of(strata: np.ndarray, seed: int) -> "Shuffle":
        order = np.random.default_rng(seed).permutation(len(strata))
        _, codes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
        by_stratum, rank = order[np.argsort(codes[order], kind="stable")], np.empty_like(order)
        rank[by_stratum] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return Shuffle(order, rank, sizes[codes])

    def share(self, fraction: float) -> np.ndarray:
        """A mask of this share of each stratum, rounded down so that each keeps a row."""
        return self.rank < np.floor(fraction * self.size)

    def first(self, count: int) -> np.ndarray:
        """The first `count` rows and a few of every stratum, however rare, as sorted indices."""
        return np.union1d(self.order[:count], np.flatnonzero(self.rank < FIRST_FEW))


def fingerprints(X: Table, frequency: float = 1.0) -> np.ndarray:
    """A number for each row that depends on its content alone, so that copies stay together."""
    # A direction given by a formula, since wide sparse data could not afford a stored one.
    if is_scipy_sparse(X):
        terms = X.data * np.sin(frequency * (X.indices + 1.0) ** 1.5)
        return np.asarray(type(X)((terms, X.indices, X.indptr), X.shape).sum(axis=1)).ravel()
    direction = np.sin(frequency * np.arange(1.0, X.shape[1] + 1) ** 1.5)
    return of_each_row(lambda rows: np.einsum("ij,j->i", rows, direction), X)


def assign_folds(
    keys: np.ndarray, strata: np.ndarray, included: np.ndarray, n_folds: int, least: int = 2
) -> np.ndarray:
    """Each row's fold, which each stratum's distinct keys take in turn.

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
