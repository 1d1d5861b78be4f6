"""Drawing rows so that each class keeps its share: samples, test rows and folds."""

from typing import NamedTuple

import numpy as np

from jaxsvm.rows.matrix import Table, is_scipy_sparse, of_each_row

Seed = int | np.random.RandomState | None
# A sample has at least this many rows of each class, so that a rare one can fill five folds.
FIRST_FEW = 5


def seed_of(random_state: Seed) -> int:
    """Turn a `random_state` into a seed. None gives a fixed one, so that a fit repeats exactly."""
    if random_state is None:
        return 0
    if not isinstance(random_state, np.random.RandomState):
        random_state = np.random.RandomState(random_state)
    return int(random_state.randint(2**31 - 1))


class Shuffle(NamedTuple):
    """The rows in a random order. A stratified sample takes the first rows of each stratum.

    For each row, `rank` counts the rows of its stratum that come before it in that `order`, and
    `size` counts all the rows of its stratum.
    """

    order: np.ndarray
    rank: np.ndarray
    size: np.ndarray

    @staticmethod
    def of(strata: np.ndarray, seed: int) -> "Shuffle":
        """Shuffle the rows, given the stratum of each."""
        order = np.random.default_rng(seed).permutation(len(strata))
        _, codes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
        by_stratum, rank = order[np.argsort(codes[order], kind="stable")], np.empty_like(order)
        rank[by_stratum] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return Shuffle(order, rank, sizes[codes])

    def share(self, fraction: float) -> np.ndarray:
        """Return a mask of this share of each stratum, rounded down so that each keeps a row."""
        return self.rank < np.floor(fraction * self.size)

    def first(self, count: int) -> np.ndarray:
        """Return the sorted indices of the first `count` rows, and of a few from every stratum."""
        return np.union1d(self.order[:count], np.flatnonzero(self.rank < FIRST_FEW))


def fingerprints(X: Table) -> np.ndarray:
    """Return a number for each row that depends only on its values, so that equal rows share it."""
    # The rows are projected on a direction from a formula, which wide sparse data need not store.
    if is_scipy_sparse(X):
        terms = X.data * np.sin((X.indices + 1.0) ** 1.5)
        return np.asarray(type(X)((terms, X.indices, X.indptr), X.shape).sum(axis=1)).ravel()
    direction = np.sin(np.arange(1.0, X.shape[1] + 1) ** 1.5)
    return of_each_row(lambda rows: np.einsum("ij,j->i", rows, direction), X)


def assign_folds(
    keys: np.ndarray, strata: np.ndarray, included: np.ndarray, n_folds: int, least: int = 2
) -> np.ndarray:
    """Return each row's fold. Within a stratum, the distinct keys take the folds in turn.

    A row has the fold −1, and so is never held out, if it is not `included` or if its stratum has
    fewer than `least` distinct keys.
    """
    folds = np.full(len(keys), -1)
    for stratum in np.unique(strata[included]):
        rows = np.flatnonzero(included & (strata == stratum))
        distinct, ranks = np.unique(keys[rows], return_inverse=True)
        if len(distinct) >= least:
            folds[rows] = ranks % n_folds
    return folds
