"""The caller's rows, as the core takes them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxsvm.kernels import Precomputed
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Table, gathered
from jaxsvm.runtime import sizes
from jaxsvm.solvers.settings import Settings


class Training(NamedTuple):
    """The rows of positive weight, then any of weight zero that bring them to a common size."""

    kernel: Kernel
    X: Table
    y: np.ndarray
    weights: np.ndarray
    rows: np.ndarray  # the caller's index of each row that is not padding

    @staticmethod
    def of(
        kernel: Kernel,
        X: Table,
        y: np.ndarray,
        weights: np.ndarray,
        settings: Settings | None = None,
        common_size: Callable[[int], int] | None = sizes.bucket,
    ) -> "Training":
        """With `settings`, any card makes its own copy of the rows."""
        rows, rows_of = np.flatnonzero(weights > 0), settings.rows_of if settings else gathered
        is_matrix = isinstance(kernel, Precomputed)
        # Padding a large kernel matrix would cost more memory than a compilation is worth.
        is_large = is_matrix and len(rows) > sizes.DENSE_BLOCKS[-1]
        padded = rows if is_large or not common_size else np.resize(rows, common_size(len(rows)))
        if len(padded) == len(rows) == len(y):
            return Training(kernel, X, y, weights, rows)
        X = X[np.ix_(padded, padded)] if is_matrix else rows_of(X, padded)
        is_real = np.arange(len(padded)) < len(rows)
        return Training(kernel, X, y[padded], np.where(is_real, weights[padded], 0), rows)
