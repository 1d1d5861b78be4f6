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
    """Each row's fold, as `assign_folds` gives it, with the copies of a record in one fold.

    The rows take the folds in turn along a direction, which `seed` varies if there is one.
    """
    if is_kernel_matrix:
        keys = (X * weights[None]).sum(axis=1)
    else:
        keys = fingerprints(X, 1 if seed is None else np.random.default_rng(seed).uniform(1, 2))
    counted, records = weights > 0, np.zeros(len(y), int)
    rows = X if counted.all() else X[counted]
    records[counted] = record_numbers(rows, keys[counted], y[counted], seed or 0)
    return assign_folds(records, y if is_stratified else np.zeros(len(y)), counted, n_folds, least)
