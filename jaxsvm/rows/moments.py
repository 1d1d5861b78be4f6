"""The mean and the variance of all the cells of a matrix."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm.rows.matrix import Table, is_scipy_sparse

# Cells of X in one pass, so that its temporary stays in cache.
CACHED_CELLS = 2**15


class Moments(NamedTuple):
    mean: float
    variance: float


def moments_of(X: Table, weights: np.ndarray) -> Moments:
    """Of all the cells of X, where a row of weight k counts as k rows."""
    shares = weights / (weights.sum() * X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (shares * np.asarray(X.sum(axis=1)).ravel()).sum()
        if is_scipy_sparse(X):
            deviations = sparse.csr_array(((X.data - mean) ** 2, X.indices, X.indptr), X.shape)
            squares = deviations.sum(axis=1) + (X.shape[1] - np.diff(X.indptr)) * mean**2
        else:
            parts = (part - mean for part in np.array_split(X, 1 + X.size // CACHED_CELLS))
            squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
        return Moments(mean, float((shares * squares).sum()))
