"""The samples on which a search tunes when it has many rows."""

import numpy as np

from jaxsvm.rows.sampling import FIRST_FEW, Shuffle
from jaxsvm.selection.folds import Splits

# A row is only trained on, only held out, or both. Each role may fill this much of a sample.
LEAST_SHARE = 1 / 3


def sampling_order(
    splits: Splits, included: np.ndarray, classes: np.ndarray, seed: int
) -> np.ndarray:
    """Shuffle the rows in use, so that any first part of them is a good sample.

    Such a part has each class in proportion, and enough rows on both sides of the splits, however
    few one side has.
    """
    is_trained_on, is_held_out = splits.train.any(axis=0), splits.held.any(axis=0)
    rows = np.flatnonzero(included & (is_trained_on | is_held_out))
    roles = (is_trained_on + 2 * is_held_out)[rows]
    order, rank, size = Shuffle.of(4 * classes[rows] + roles, seed)
    # Each stratum is spread evenly over the order, but a rare role's rows come sooner.
    oversampling = np.maximum(LEAST_SHARE / (np.bincount(roles) / len(rows))[roles], 1)
    places = np.maximum(rank + 1 - FIRST_FEW, 0) / (oversampling * size)
    rows, places = rows[order], places[order]
    if not (is_trained_on & is_held_out)[rows].all():
        # A sample could then miss a whole side of the first split, so a few of each go first.
        for side in splits:
            places[np.flatnonzero(side[0, rows])[:FIRST_FEW]] = -1
    return rows[np.argsort(places, kind="stable")]


def first_splits(splits: Splits, enough: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and held-out indices of splits, until `enough` rows are held out."""
    rows, pairs, n_held = np.arange(splits.train.shape[1]), [], 0
    for train, held in zip(*splits, strict=True):
        if train.any() and held.any() and n_held < enough:
            pairs.append((np.repeat(rows, train.astype(int)), np.repeat(rows, held.astype(int))))
            n_held += held.sum()
    return pairs
