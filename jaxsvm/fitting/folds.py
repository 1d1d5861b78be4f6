"""The folds that an estimator draws for itself, which depend on the rows and not on their order."""

import numpy as np

from jaxsvm.rows.matrix import Table
from jaxsvm.rows.records import record_numbers
from jaxsvm.rows.sampling import assign_folds, fingerprints


def folds_by_content(
    X: Table,
    y: np.ndarray,
    weights: np.ndarray,
    seed: int | None,
    n_folds: int,
    *,
    is_kernel_matrix: bool = False,
    is_stratified: bool = True,
    least: int = 2,
) -> np.ndarray:
    """Return each row's fold, as `assign_folds` gives it, with a record's copies in one fold.

    The records take the folds in turn, in an order that `seed` shuffles. Without a seed every fold
    spans the rows evenly, which suits only rows that have no targets: each fold would share the
    targets' chance pattern, so that on one feature of noise a model scores 60%.
    """
    keys = (X * weights[None]).sum(axis=1) if is_kernel_matrix else fingerprints(X)
    counted, records = weights > 0, np.zeros(len(y), int)
    records[counted] = record_numbers(X if counted.all() else X[counted], keys[counted], y[counted])
    if seed is not None:
        records = np.random.default_rng(seed).permutation(records.max() + 1)[records]
    return assign_folds(records, y if is_stratified else np.zeros(len(y)), counted, n_folds, least)
