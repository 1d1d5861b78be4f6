"""The training rows of an estimator, in the form that the solvers take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxsvm.gram.zeros import without_zeros
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix, Table, gathered
from jaxsvm.runtime import sizes
from jaxsvm.solvers.settings import Settings


class Training(NamedTuple):
    """The rows of positive weight, followed by any padding, which has a weight of zero."""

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
        """Drop the rows of no weight, and pad the rest to their `common_size`, if one is given.

        With `settings`, a GPU gathers its own copy of those rows from the X that it already has.
        """
        rows = np.flatnonzero(weights > 0)
        # Padding a large kernel matrix would cost more memory than a compilation is worth.
        is_large = kernel.is_precomputed and len(rows) > sizes.DENSE_BLOCKS[-1]
        padded = rows if is_large or not common_size else np.resize(rows, common_size(len(rows)))
        if len(padded) == len(rows) == len(y):
            return Training(kernel, X, y, weights, rows)
        X = kernel.subset(X, padded, padded, settings.rows_of if settings else gathered)
        is_real = np.arange(len(padded)) < len(rows)
        return Training(kernel, X, y[padded], np.where(is_real, weights[padded], 0), rows)

    def matrix(self, settings: Settings) -> Matrix:
        """Return X as the kernel takes it."""
        if self.kernel.is_precomputed and not settings.compiles_solves:
            # Only XLA needs an aligned copy, which would take as long as a small fit.
            return np.ascontiguousarray(self.X)
        return self.kernel.training_matrix(without_zeros(self.kernel, self.X))
