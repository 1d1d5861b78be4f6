"""The matrix Φ of a primal problem: the rows, with a last, constant column for the intercept."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.primal.landmarks import Landmarks
from jaxsvm.primal.wide_rows import MergedColumns, RowProducts
from jaxsvm.rows.matrix import DENSE_ENOUGH, Table, is_scipy_sparse, tidy
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.sizes import SCRATCH_NUMBERS
from jaxsvm.runtime.threads import map_row_slices

# Past this many features, inverting a dense preconditioner costs more than the products it saves.
MOST_GRAM_FEATURES = 1024
# Kernel values are costly, and so many rows for each landmark give a Hessian that is near enough.
ROWS_PER_LANDMARK = 30
# A sample from which a Hessian is estimated has at least this many rows.
LEAST_SAMPLE = 2048
# Copying the rows that have a curvature repays itself once they are under this share.
WORTH_COPYING = 0.6


class Features(NamedTuple):
    """Φ = [X, constant]. Weights and scores are vectors, or matrices with a column for each class.

    X is a dense array or `Landmarks`. If it is sparse, it is `SparseRows` in XLA and CSR in NumPy.
    """

    X: Any
    constant: Array  # It is 0 for no intercept.
    transposed: "Table | None" = None  # SciPy takes longer to make Xᵀ than to multiply a small one.
    deadline: Deadline | None = None
    reduced: RowProducts | MergedColumns | None = None  # All the classes' problems share it.

    @property
    def width(self) -> int:
        """The number of weights, including the intercept's."""
        return self.X.shape[-1] + 1

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    def until(self, deadline: Deadline) -> "Features":
        """Return Φ for a solve in NumPy, whose steps raise `OutOfTimeError` once time is up."""
        X = self.X
        if isinstance(X, Landmarks):
            X = Landmarks(X.gram.until(deadline), X.basis)
        return self._replace(X=X, deadline=deadline)

    def times(self, w: Array) -> Array:
        """Return the scores Φw."""
        is_operator = isinstance(self.X, SparseRows | Landmarks)
        scores = _by_column(self.X.times, w[:-1]) if is_operator else product(self.X, w[:-1])
        return scores + self.constant * w[-1:]

    def transposed_times(self, coef: Array) -> Array:
        """Return Φᵀ coef."""
        xp, transposed = namespace(coef), self.transposed
        if isinstance(self.X, SparseRows | Landmarks):
            sums = _by_column(self.X.combine_rows, coef)
        else:
            sums = _transposed_product(self.X, coef) if transposed is None else transposed @ coef
        return xp.concatenate([sums, self.constant * xp.einsum("i...->...", coef)[None]])

    def gram_diagonal(self, weights: Array) -> Array:
        """Return the diagonal of Φᵀ diag(weights) Φ."""
        X = self.X
        if is_scipy_sparse(X):
            squares = type(X)((X.data**2, X.indices, X.indptr), X.shape)
        else:
            squares = X.squared() if isinstance(X, SparseRows) else X * X
        return Features(squares, self.constant**2).transposed_times(weights)

    @property
    def suits_gram(self) -> bool:
        """Whether a dense preconditioner, from `gram`, repays its cost."""
        X = self.X
        is_sparse = is_scipy_sparse(X) and X.nnz < DENSE_ENOUGH * X.shape[0] * X.shape[1]
        is_narrow = isinstance(X, Landmarks) or self.width <= MOST_GRAM_FEATURES
        return is_narrow and not (is_sparse or isinstance(X, SparseRows))

    def gram(self, weights: Array) -> Array:
        """Estimate Φᵀ diag(weights) Φ. Only a dense Φ in XLA uses all of its rows for that."""
        xp, X, width, basis = namespace(weights), self.X, self.width, None
        if xp is np or isinstance(X, Landmarks):
            # The sample has from two to eight rows for each feature, as memory allows.
            most = min(max(SCRATCH_NUMBERS // width, 2 * width), 8 * width)
            X, weights = self._sample(weights, most)
        if isinstance(X, Landmarks):
            # Changing the basis of the small matrix costs less than changing that of the rows.
            of_intercept = xp.eye(1, width, width - 1, dtype=X.dtype)
            basis = xp.concatenate([xp.pad(X.basis, ((0, 0), (0, 1))), of_intercept])
            X = X.kernel_values()
        constants = self.constant * xp.ones((len(weights), 1), X.dtype)
        scaled = xp.concatenate([tidy(X, dense=True), constants], axis=1)
        scaled *= xp.sqrt(weights)[:, None]
        gram = _transposed_product(scaled, scaled)
        return gram if basis is None else basis.T @ gram @ basis

    def for_hessian(self, weights: Array) -> tuple["Features", Array]:
        """Return fewer rows and their weights, for quicker products with Φᵀ diag(weights) Φ.

        On landmarks they are a sample. Otherwise only known rows of weight 0 are left out.
        """
        X = self.X
        if isinstance(X, Landmarks):
            X, weights = self._sample(weights, ROWS_PER_LANDMARK * self.width)
            return self._replace(X=X), weights
        if isinstance(weights, jax.Array):
            return self, weights
        rows = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        if 0 < len(rows) <= WORTH_COPYING * len(weights):
            X, weights = X[rows], weights[rows]
        return self._replace(X=X, transposed=X.T if is_scipy_sparse(X) else None), weights

    def _sample(self, weights: Array, most: int) -> tuple[Any, Array]:
        """Return evenly spaced rows among those with a weight, weighted to stand for them all."""
        xp = namespace(weights)
        counts, most = xp.cumsum(weights != 0), min(max(most, LEAST_SAMPLE), len(weights))
        stride = counts[-1] // (most + 1) + 1
        # A traced sample has a fixed size, and its spare rows get no weight.
        size = max(-(-int(counts[-1]) // int(stride)), 1) if xp is np else most
        wanted = 1 + stride * xp.arange(size)
        rows = xp.minimum(xp.searchsorted(counts, wanted), len(weights) - 1)
        scaled = stride.astype(weights.dtype) * weights[rows]
        return self.X[rows], xp.where(wanted <= counts[-1], scaled, 0)


def product(X: Any, w: Array) -> Array:
    """Return X @ w. In NumPy our own threads share a large product, since those of BLAS spin."""
    if type(X) is type(w) is np.ndarray:
        return np.concatenate(map_row_slices(lambda some: X[some] @ w, len(X), X.nbytes))
    return X @ w


def _transposed_product(X: Any, other: Array) -> Array:
    """Return Xᵀ @ other, with threads as in `product`."""
    if type(X) is type(other) is np.ndarray:
        parts = map_row_slices(lambda some: X[some].T @ other[some], len(X), X.nbytes)
        return functools.reduce(np.add, parts)
    return X.T @ other


def _by_column(times: Callable[[Array], Array], operand: Array) -> Array:
    """Apply a product that takes one vector to a vector, or to each column of a matrix."""
    return times(operand) if operand.ndim == 1 else jax.vmap(times, 1, 1)(operand)
