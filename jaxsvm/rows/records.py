"""Telling copies of one record from rows that are equal by nature.

A copy must stay on its record's side of a split, or the model is tested on what it has seen. Rows
that are equal by nature, as in a designed experiment or a table of a few flags, must be split as
any others, since new rows will equal the training rows too.
"""

import numpy as np
from scipy import sparse

from jaxsvm.rows.matrix import Table, is_scipy_sparse

# Chance explains a row's twins if it would give the row this many. Near this number, either
# decision changes little of what the held-out rows have in common with the training rows.
EXPECTED_TWINS = 0.5
# Copies have the same target. So if this share of the twins differ in it, they are no copies.
DIFFERING_SHARE = 0.15
# So many equal rows are a kind of row, if they are this share of the table or it has so few kinds.
# No split could hold them out whole and still be like new rows.
MANY_TWINS, LARGE_SHARE, FEW_KINDS = 5, 0.15, 16
# Copying takes no notice of how common a row's values are. If the rows that repeat are this much
# likelier than the others, nature repeats them, and columns that depend on one another can give up
# to this many times the twins of independent ones, as in the Wisconsin breast cancer data.
LIKELIER, DEPENDENCE = 10, 500
# The cells whose values are counted at a time. Most tables are decided by their first columns.
BLOCK_CELLS = 2**20


def record_numbers(X: Table, keys: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A number for each row, which only its copies share. Equal rows of X have equal `keys`.

    The numbers start at 0 and follow the order of the keys and targets, not that of the rows.
    """
    _, firsts, kinds, sizes = np.unique_all(keys)
    if len(firsts) == len(keys):
        return kinds
    _, labels = np.unique(y, return_inverse=True)
    _, examples, records, counts = np.unique_all(kinds * len(y) + labels)
    kind, label = kinds[examples], labels[examples]

    is_mixed = np.bincount(kind) > 1
    if sizes[is_mixed].sum() >= DIFFERING_SHARE * sizes[sizes > 1].sum():
        twins = sizes - 1.0
    else:
        twins, is_single = _expected_twins(X[firsts], len(y) - sizes), sizes == 1
        if is_single.any() and np.median(twins[~is_single]) > LIKELIER * np.median(
            twins[is_single]
        ):
            twins = twins * DEPENDENCE
        is_large = (sizes >= LARGE_SHARE * len(y)) | (len(sizes) <= FEW_KINDS)
        twins = np.where(is_large & (sizes >= MANY_TWINS), sizes, twins)
    twins = twins[kind]
    if label.max() >= len(sizes):  # a measured target, which twins would seldom share by chance
        twins = twins * (np.bincount(label) / len(label))[label]
    is_copy = twins < EXPECTED_TWINS

    # Any other row is a record of its own, and takes its place in the sorted table.
    places = np.argsort(np.argsort(records, kind="stable"))
    starts = np.cumsum(counts) - counts
    return np.unique_inverse(np.where(is_copy[records], starts[records], places))[1]


def _expected_twins(distinct: Table, draws: np.ndarray) -> np.ndarray:
    """How many of `draws` rows would equal each distinct row, if the columns were independent.

    If all the numbers are too small to matter, they are only upper bounds.
    """
    n_rows, width = distinct.shape
    if is_scipy_sparse(distinct):  # so that the work follows the stored values, not the width
        used, columns = np.unique(distinct.indices, return_inverse=True)
        width = len(used)
        distinct = sparse.csr_array((distinct.data, columns, distinct.indptr), (n_rows, width))
    for columns in np.array_split(np.arange(width), min(distinct.size // BLOCK_CELLS, width) + 1):
        if draws.max() * DEPENDENCE < EXPECTED_TWINS:
            break
        cells = sparse.coo_array(distinct[:, columns])
        cells.eliminate_zeros()
        _, _, values, counts = np.unique_all(cells.col + 1j * cells.data)
        # As if every cell were zero, and then the correction for those that are not.
        zeros = np.maximum(n_rows - np.bincount(cells.col), 1)
        changes = np.bincount(cells.row, np.log(counts[values] / zeros[cells.col]), n_rows)
        draws = draws * np.exp(np.log(zeros / n_rows).sum() + changes)
    return draws
