"""Φ: the rows, with a last column of one constant for the intercept."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.primal.landmarks import Landmarks
from jaxsvm.primal.wide_rows import MergedColumns, RowProducts
from jaxsvm.rows.matrix import DENSE_ENOUGH, Table, is_scipy_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.threads import map_row_slices

# The most features for a dense preconditioner.
NARROW = 1024
# Kernel values are costly, and so many rows give a Hessian that is near enough.
ROWS_PER_LANDMARK = 30
# ΦᵀDΦ is estimated from a sample of two to eight rows for each feature, and at least this many.
LEAST_SAMPLE = 2048
# Within that range, it has this many numbers.
SAMPLE_NUMBERS = 2**24
# Copying the rows that matter pays once they are under this share.
WORTH_COPYING = 0.6


class Features(NamedTuple):
    """Weights and scores are vectors, or matrices with a column for each class."""

    X: Any  # dense or `Landmarks`; or else `SparseRows` in XLA, and CSR in NumPy
    constant: Array  # 0 for no intercept
    transposed: "Table | None" = None  # SciPy takes longer to make it than to multiply a small one
    deadline: Deadline | None = None
    # Known wide rows in a shorter form, for all the problems that they pose.
    shorter: RowProducts | MergedColumns | None = None

    @property
    def width(self) -> int:
        return self.X.shape[-1] + 1

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    def until(self, deadline: Deadline) -> "Features":
        """The same, for a solve in NumPy whose steps raise `OutOfTimeError` once time is up."""
        X = self.X
        if isinstance(X, Landmarks):
            X = Landmarks(X.gram.until(deadline), X.basis)
        return self._replace(X=X, deadline=deadline)

    def times(self, w: Array) -> Array:
        has_own = isinstance(self.X, SparseRows | Landmarks)
        scores = _by_column(self.X.times, w[:-1]) if has_own else product(self.X, w[:-1])
        return scores + self.constant * w[-1:]

    def transposed_times(self, coef: Array) -> Array:
        xp = namespace(coef)
        has_own = isinstance(self.X, SparseRows | Landmarks)
        if has_own:
            sums = _by_column(self.X.combine_rows, coef)
        elif type(self.X) is type(coef) is np.ndarray:
            sums = _inner_of_columns(self.X, coef)
        else:
            sums = (self.X.T if self.transposed is None else self.transposed) @ coef
        return xp.concatenate([sums, self.constant * xp.einsum("i...->...", coef)[None]])

    def gram_diagonal(self, weights: Array) -> Array:
        """Of Φᵀ diag(weights) Φ."""
        X = self.X
        if is_scipy_sparse(X):
            squares = type(X)((X.data**2, X.indices, X.indptr), X.shape)
        else:
            squares = X.squared() if isinstance(X, SparseRows) else X * X
        return Features(squares, self.constant**2).transposed_times(weights)

    @property
    def suits_gram(self) -> bool:
        """Whether a dense preconditioner repays its cost."""
        X = self.X
        if is_scipy_sparse(X) and X.nnz < DENSE_ENOUGH * X.shape[0] * X.shape[1]:
            return False
        return isinstance(X, Landmarks) or (self.width <= NARROW and not isinstance(X, SparseRows))

    def for_hessian(self, weights: Array) -> tuple["Features", Array]:
        """Fewer rows and their weights, where that saves time."""
        if isinstance(self.X, Landmarks):
            return self._sample(weights, max(ROWS_PER_LANDMARK * self.width, LEAST_SAMPLE))
        if isinstance(weights, jax.Array):
            return self, weights
        X, rows = self.X, np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        if 0 < len(rows) <= WORTH_COPYING * len(weights):
            X, weights = X[rows], weights[rows]
        return self._replace(X=X, transposed=X.T), weights

    def _sample(self, weights: Array, most: int) -> tuple["Features", Array]:
        """Evenly from the rows that have weights, and weighted to make up for the rest."""
        xp = namespace(weights)
        counts, most = xp.cumsum(weights != 0), min(most, len(weights))
        step = counts[-1] // (most + 1) + 1
        size = max(-(-int(counts[-1]) // int(step)), 1) if xp is np else most
        wanted = 1 + step * xp.arange(size)
        rows = xp.minimum(xp.searchsorted(counts, wanted), len(weights) - 1)
        weights = xp.where(wanted <= counts[-1], step.astype(weights.dtype) * weights[rows], 0)
        return self._replace(X=self.X[rows], transposed=None), weights

    def gram(self, weights: Array) -> Array:
        """About Φᵀ diag(weights) Φ, for a narrow Φ."""
        xp = namespace(weights)
        X, width, basis = self.X, self.width, None
        if xp is np or isinstance(X, Landmarks):
            most = max(min(max(SAMPLE_NUMBERS // width, 2 * width), 8 * width), LEAST_SAMPLE)
            (X, *_), weights = self._sample(weights, most)
        if isinstance(X, Landmarks):
            last = xp.eye(1, width, width - 1, dtype=X.dtype)
            basis = xp.concatenate([xp.pad(X.basis, ((0, 0), (0, 1))), last])
            X = X.kernel_values()
        X = X.toarray() if is_scipy_sparse(X) else X
        scaled = xp.concatenate([X, self.constant * xp.ones((len(X), 1), X.dtype)], axis=1)
        scaled *= xp.sqrt(weights)[:, None]
        gram = _inner_of_columns(scaled, scaled) if xp is np else scaled.T @ scaled
        return gram if basis is None else basis.T @ gram @ basis


def product(X: Any, w: Array) -> Array:
    """X @ w. Our own threads share a large one in NumPy, since those of BLAS spin."""
    if type(X) is type(w) is np.ndarray:
        return np.concatenate(map_row_slices(lambda some: X[some] @ w, len(X), X.nbytes))
    return X @ w


def _inner_of_columns(X: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Xᵀ @ other, on our own threads."""
    parts = map_row_slices(lambda some: X[some].T @ other[some], len(X), X.nbytes)
    return functools.reduce(np.add, parts)


def _by_column(times: Callable[[Array], Array], operand: Array) -> Array:
    return times(operand) if operand.ndim == 1 else jax.vmap(times, 1, 1)(operand)
