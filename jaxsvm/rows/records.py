"""Telling copies of one record from rows that are equal by nature.

A copy must stay on its record's side of a split, or the model is tested on what it has seen. Rows
that are equal by nature, as in a designed experiment or a table of a few flags, must be split as
any others, since new rows will equal the training rows too.
"""

import numpy as np
from scipy import sparse

from jaxsvm.rows.matrix import Table, is_scipy_sparse

# A row's twins are the other rows that equal it. Chance explains them if it would give the row
# this many. Near this number, either decision changes little of what held-out rows have in common
# with the training rows.
EXPECTED_TWINS = 0.5
# Copies have the same target. So if this share of the twins differ in it, they are no copies.
DIFFERING_SHARE = 0.15
# This many equal rows are equal by nature, if they are this share of the table or if it has this
# few distinct rows. No split could hold them out together and still be like new rows.
MANY_TWINS, LARGE_SHARE, FEW_KINDS = 5, 0.15, 16
# Copying takes no notice of how common a row's values are. If the rows that repeat are this much
# likelier than the others, nature repeats them, and columns that depend on one another can give up
# to this many times the twins of independent ones, as in the Wisconsin breast cancer data.
LIKELIER, DEPENDENCE = 10, 500
# The values of this many cells are counted at a time, since the first columns decide most tables.
BLOCK_CELLS = 2**20


def record_numbers(X: Table, keys: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a number for each row, which only its copies share. Equal rows have equal `keys`.

    The numbers start at 0 and follow the order of the keys and targets, not that of the rows.
    """
    # A kind is a set of rows with equal features. A group is those of a kind with equal targets.
    _, firsts, kinds, sizes = np.unique_all(keys)
    if len(firsts) == len(keys):
        return kinds
    _, labels = np.unique(y, return_inverse=True)
    _, examples, groups, counts = np.unique_all(kinds * len(y) + labels)
    kind, label = kinds[examples], labels[examples]

    is_mixed = np.bincount(kind) > 1
    targets_differ = sizes[is_mixed].sum() >= DIFFERING_SHARE * sizes[sizes > 1].sum()
    twins = (sizes - 1.0 if targets_differ else _natural_twins(X[firsts], sizes))[kind]
    if label.max() >= len(sizes):
        # The target is a measurement, which twins would seldom share by chance.
        twins = twins * (np.bincount(label) / len(label))[label]
    is_copy = twins < EXPECTED_TWINS

    # Any other row is a record of its own, and takes its place in the sorted table.
    places = np.argsort(np.argsort(groups, kind="stable"))
    starts = np.cumsum(counts) - counts
    return np.unique_inverse(np.where(is_copy[groups], starts[groups], places))[1]


def _natural_twins(distinct: Table, sizes: np.ndarray) -> np.ndarray:
    """Estimate the twins that each distinct row would have by nature. It occurs `sizes` times."""
    n_rows, is_single = sizes.sum(), sizes == 1
    twins = _expected_twins(distinct, n_rows - sizes)
    if is_single.any() and np.median(twins[~is_single]) > LIKELIER * np.median(twins[is_single]):
        twins = twins * DEPENDENCE
    is_large = (sizes >= LARGE_SHARE * n_rows) | (len(sizes) <= FEW_KINDS)
    return np.where(is_large & (sizes >= MANY_TWINS), sizes, twins)


def _expected_twins(distinct: Table, draws: np.ndarray) -> np.ndarray:
    """Return how many of `draws` rows would equal each distinct row if columns were independent.

    If all the numbers are too small to matter, they are only upper bounds.
    """
    n_rows, width = distinct.shape
    if is_scipy_sparse(distinct):
        # Unused columns are dropped, so that the work follows the stored values and not the width.
        used, columns = np.unique(distinct.indices, return_inverse=True)
        width = len(used)
        distinct = sparse.csr_array((distinct.data, columns, distinct.indptr), (n_rows, width))
    for columns in np.array_split(np.arange(width), min(distinct.size // BLOCK_CELLS, width) + 1):
        if draws.max() * DEPENDENCE < EXPECTED_TWINS:
            break
        cells = sparse.coo_array(distinct[:, columns])
        cells.eliminate_zeros()
        # A complex number pairs each value with its column, so that one sort counts them all.
        _, _, values, counts = np.unique_all(cells.col + 1j * cells.data)
        # Take the log probability of a row of zeros, and then correct it for each other cell.
        zeros = np.maximum(n_rows - np.bincount(cells.col), 1)
        changes = np.bincount(cells.row, np.log(counts[values] / zeros[cells.col]), n_rows)
        draws = draws * np.exp(np.log(zeros / n_rows).sum() + changes)
    return draws
