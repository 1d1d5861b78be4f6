"""Cutting rows into folds."""

from typing import Any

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
