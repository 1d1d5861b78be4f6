"""Fewer rows than features. Under the L2 penalty w is a sum of rows, so they meet only once."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxsvm.rows.points import inner_products
from jaxsvm.runtime.threads import serial_blas

# It pays from this width, up to so many rows, if the width is this many times their number.
LEAST_WIDTH, MOST_ROWS, LEAST_ASPECT = 64, 4096, 1.5


class RowSpace(NamedTuple):
    """The rows in an orthonormal basis of their span, from a pivoted Cholesky factor of X Xᵀ."""

    coordinates: np.ndarray  # rows × rank
    pivots: np.ndarray  # the rows that span it

    @staticmethod
    def of(X: object) -> "RowSpace | None":
        """None unless X is known, dense and wide."""
        if type(X) is not np.ndarray or X.shape[1] < LEAST_WIDTH:
            return None
        if len(X) > min(X.shape[1] / LEAST_ASPECT, MOST_ROWS):
            return None
        with serial_blas, np.errstate(all="ignore"):
            K = inner_products(X, X)
            factor, order, rank, _ = linalg.lapack.dpstrf(K, lower=True)
        if not (rank and np.isfinite(K).all()):
            return None
        return RowSpace(np.tril(factor)[np.argsort(order), :rank], order[:rank] - 1)

    def lifted(self, X: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The weights of X's features, from those of the coordinates. Both end in the bias."""
        triangle, coef = self.coordinates[self.pivots], np.zeros((len(X), *w.shape[1:]))
        coef[self.pivots] = linalg.solve_triangular(triangle, w[:-1], "T", True, check_finite=False)
        return np.concatenate([X.T @ coef, w[-1:]])
