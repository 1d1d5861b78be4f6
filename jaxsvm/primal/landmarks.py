"""Nyström's features Φ = K(X, Z) K(Z, Z)^−½, whose inner products approximate the kernel."""

import dataclasses
from typing import Any

import numpy as np

from jaxsvm.kernels import Kernel
from jaxsvm.problem.gram import kernel_expansion
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.runtime import sizes

# Directions of K(Z, Z) under this share of its largest are mostly rounding, and are left out.
LEAST_EIGENVALUE = 1e-10


@dataclasses.dataclass(frozen=True, eq=False)
class Landmarks:
    """Φ as a matrix that is computed in tiles for each product. Use it from NumPy bookkeeping."""

    kernel: Kernel
    X: Any  # dense or CSR, as is Z
    Z: Any
    basis: np.ndarray  # K(Z, Z)^−½, less its null space

    dtype = np.dtype(float)

    @staticmethod
    def of(kernel: Kernel, X: Any, Z: Any) -> "Landmarks":
        if not np.isfinite(K := kernel_values(kernel, Z, Z)).all():
            raise ValueError("The kernel overflows on this data. Scale the features.")
        values, vectors = np.linalg.eigh(K)
        kept = values > LEAST_EIGENVALUE * np.abs(values).max()
        return Landmarks(kernel, X, Z, vectors[:, kept] * values[kept] ** -0.5)

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.basis.shape[1]

    def __getitem__(self, rows: Any) -> "Landmarks":
        return dataclasses.replace(self, X=self.X[rows])

    def __matmul__(self, w: np.ndarray) -> np.ndarray:
        return expansion(self.kernel, self.X, self.Z, self.basis @ w)

    def combine_rows(self, coef: np.ndarray) -> np.ndarray:
        return self.basis.T @ expansion(self.kernel, self.Z, self.X, coef)


def kernel_values(kernel: Kernel, X: Any, Z: Any) -> np.ndarray:
    """K(X, Z), computed in few shapes."""
    rows, columns = (np.resize(np.arange(A.shape[0]), sizes.bucket(A.shape[0])) for A in (X, Z))
    return np.asarray(kernel(X[rows], Z[columns]))[: X.shape[0], : Z.shape[0]]


def expansion(kernel: Kernel, X: Any, Z: Any, coef: Any) -> Any:
    """K(X, Z) @ coef."""
    if coef.ndim == 2:
        return np.stack([expansion(kernel, X, Z, column) for column in coef.T], axis=1)
    if not coef.any():
        return np.zeros(X.shape[0])
    columns = as_matrix(Z, "Z")
    return kernel_expansion(kernel, as_matrix(X, "X", like=columns), columns, coef, coef != 0)
