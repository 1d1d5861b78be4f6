"""The mean and the variance of all the cells of a matrix, from which `gamma="scale"` follows."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm.rows.matrix import Table, is_scipy_sparse, of_each_row


class Moments(NamedTuple):
    """The mean and the variance of a set of numbers."""

    mean: float
    variance: float


@np.errstate(over="ignore", invalid="ignore")
def moments_of(X: Table, weights: np.ndarray) -> Moments:
    """Return the moments of all the cells of X, where a row of weight k counts as k rows."""
    shares = weights / (weights.sum() * X.shape[1])
    if is_scipy_sparse(X):
        mean = (shares * np.asarray(X.sum(axis=1)).ravel()).sum()
        deviations = sparse.csr_array(((X.data - mean) ** 2, X.indices, X.indptr), X.shape)
        squares = deviations.sum(axis=1) + (X.shape[1] - np.diff(X.indptr)) * mean**2
    else:
        mean = (shares * of_each_row(lambda rows: np.einsum("ij->i", rows), X)).sum()
        squares = of_each_row(partial(_squared_deviations, mean), X)
    return Moments(mean, float((shares * squares).sum()))


def _squared_deviations(mean: float, X: np.ndarray) -> np.ndarray:
    """Return Σₖ (xₖ − mean)² for each row."""
    deviations = X - mean
    return np.einsum("ij,ij->i", deviations, deviations)
