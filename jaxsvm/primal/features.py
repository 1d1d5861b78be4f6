"""Φ: the rows, with a last column of one constant for the intercept."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm.primal.landmarks import Landmarks, kernel_values
from jaxsvm.rows.matrix import DENSE_ENOUGH, is_scipy_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.control import in_numpy, xp

# The most features for a dense preconditioner.
NARROW = 1024
# Kernel values are costly, and so many rows give a Hessian that is near enough.
ROWS_PER_LANDMARK = 30
# NumPy estimates ΦᵀDΦ from a sample of two to eight rows for each feature, and at least this many.
LEAST_SAMPLE = 2048
# Within that range, it has this many numbers.
SAMPLE_NUMBERS = 2**24
# Copying the rows that matter pays once they are under this share.
WORTH_COPYING = 0.6


class Features(NamedTuple):
    """Weights and scores are vectors, or matrices with a column for each class."""

    X: Any  # dense, `SparseRows` in XLA, or CSR or `Landmarks` in NumPy
    constant: Any  # 0 for no intercept

    @property
    def width(self) -> int:
        return self.X.shape[1] + 1

    def times(self, w: Array) -> Array:
        is_sparse = isinstance(self.X, SparseRows)
        scores = _by_column(self.X.times, w[:-1]) if is_sparse else self.X @ w[:-1]
        return scores + self.constant * w[-1:]

    def transposed_times(self, coef: Array) -> Array:
        has_own = isinstance(self.X, SparseRows | Landmarks)
        sums = _by_column(self.X.combine_rows, coef) if has_own else self.X.T @ coef
        return xp.concatenate([sums, self.constant * coef.sum(axis=0, keepdims=True)])

    def squared(self) -> "Features":
        X: Any = self.X
        if is_scipy_sparse(X):
            return Features(type(X)((X.data**2, X.indices, X.indptr), X.shape), self.constant**2)
        return Features(X.squared() if isinstance(X, SparseRows) else X * X, self.constant**2)

    @property
    def suits_gram(self) -> bool:
        """Whether a dense preconditioner repays its cost."""
        X = self.X
        if is_scipy_sparse(X) and X.nnz < DENSE_ENOUGH * X.shape[0] * X.shape[1]:
            return False
        return isinstance(X, Landmarks) or (self.width <= NARROW and not isinstance(X, SparseRows))

    def for_hessian(self, weights: Array) -> tuple["Features", Array]:
        """Without rows whose weights are zero, where that saves time."""
        if not in_numpy():
            return self, weights
        rows, step = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1)), 1
        if isinstance(self.X, Landmarks):
            step += len(rows) // max(ROWS_PER_LANDMARK * self.width, LEAST_SAMPLE)
        elif len(rows) > WORTH_COPYING * len(weights):
            return self, weights
        return self._replace(X=self.X[rows[::step]]), step * weights[rows[::step]]

    def gram(self, weights: Array) -> Array:
        """About Φᵀ diag(weights) Φ, for a narrow Φ."""
        X, basis = self.X, None
        if in_numpy():
            rows, width = np.flatnonzero(weights), self.width
            most = max(np.clip(SAMPLE_NUMBERS // width, 2 * width, 8 * width), LEAST_SAMPLE)
            step = len(rows) // int(most) + 1
            X, weights = X[rows[::step]], step * weights[rows[::step]]
        if isinstance(X, Landmarks):
            basis = np.pad(X.basis, (0, 1))
            basis[-1, -1] = 1
            X = kernel_values(X.kernel, X.X, X.Z) if X.shape[0] else np.empty((0, len(X.basis)))
        X = X.toarray() if is_scipy_sparse(X) else X
        scaled = xp.concatenate([X, self.constant * xp.ones((len(X), 1), X.dtype)], axis=1)
        scaled *= xp.sqrt(weights)[:, None]
        gram = scaled.T @ scaled
        return gram if basis is None else basis.T @ gram @ basis


def _by_column(product: Any, operand: Array) -> Array:
    return product(operand) if operand.ndim == 1 else jax.vmap(product, 1, 1)(operand)
