"""Nyström's features Φ = K(X, Z) K(Z, Z)^−½, whose inner products approximate the kernel."""

import contextlib

import numpy as np

from jaxsvm.gram.matrices import KernelGram, kernel_gram
from jaxsvm.gram.operator import kernel_values
from jaxsvm.kernels import Kernel
from jaxsvm.rows.matrix import Matrix, Table
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.records import Record
from jaxsvm.runtime.threads import serial_blas

# Directions of K(Z, Z) under this share of its largest are mostly rounding, and are left out.
LEAST_EIGENVALUE = 1e-10
# The factorisation may take this share of the time that is left, as a Newton step may too.
SET_UP_SHARE = 1 / 4
# Up to so many landmarks, LAPACK's threads gain little on idle cores and lose much on busy ones.
MOST_SERIAL = 2048
# The size of the first timing trial.
FEWEST_TIMED = 256


class Landmarks(Record):
    """Φ for the landmarks Z, as a matrix that is never held, but computed anew for each product."""

    gram: KernelGram  # The Gram matrix of the rows of Z and then those of X.
    basis: Array  # K(Z, Z)^−½, without its null space.

    @staticmethod
    def of(kernel: Kernel, Z_and_X: Matrix, basis: Array) -> "Landmarks":
        """Prepare the landmarks and the rows, which are given as one matrix."""
        return Landmarks(kernel_gram(kernel, Z_and_X), basis)

    @property
    def count(self) -> int:
        """The number of landmarks."""
        return self.basis.shape[-2]

    @property
    def shape(self) -> tuple[int, int]:
        return self.gram.diagonal.shape[-1] - self.count, self.basis.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.basis.dtype

    def __getitem__(self, rows: Array) -> "Landmarks":
        xp = namespace(rows)
        indices = xp.concatenate([xp.arange(self.count, dtype=rows.dtype), self.count + rows])
        return Landmarks(self.gram.take(indices), self.basis)

    def times(self, w: Array) -> Array:
        """Return Φw."""
        xp = namespace(w)
        coef = xp.pad(self.basis @ w, (0, self.shape[0]))
        return self.gram.product(coef, xp.arange(len(coef)) >= self.count)[self.count :]

    def combine_rows(self, coef: Array) -> Array:
        """Return Φᵀ coef."""
        xp = namespace(coef)
        coef = xp.pad(coef, (self.count, 0))
        sums = self.gram.product(coef, xp.arange(len(coef)) < self.count)
        return sums[: self.count] @ self.basis

    def kernel_values(self) -> Array:
        """Return the whole of K(X, Z)."""
        xp = namespace(self.basis)
        rows = xp.arange(self.count, self.count + self.shape[0])
        return self.gram.block(rows, xp.arange(self.count))


def basis_for(kernel: Kernel, Z: Table) -> tuple[np.ndarray, float]:
    """Return K(Z, Z)^−½, and the typical length of a row of Φ."""
    K = kernel_values(kernel, Z, Z)
    if not np.isfinite(K).all():
        raise ValueError("The kernel overflows on this data. Scale the features.")
    with serial_blas if len(K) <= MOST_SERIAL else contextlib.nullcontext():
        values, vectors = np.linalg.eigh(K)
    kept = values > LEAST_EIGENVALUE * np.abs(values).max()
    length = float(np.median(abs(K.diagonal()))) ** 0.5
    return vectors[:, kept] * values[kept] ** -0.5, length or 1.0


def affordable(count: int, deadline: Deadline) -> int:
    """Return how many of `count` landmarks there is time to factorise.

    A factorisation cannot be interrupted. Its time grows as the cube of the number, so it is
    predicted from ever larger trials.
    """
    size = min(count, FEWEST_TIMED)
    while size < count and deadline.max_time is not None:
        trial, left = np.random.default_rng(0).random((size, size)), deadline.seconds_left
        np.linalg.eigh(trial)
        unit_time = (left - deadline.seconds_left) / size**3
        allowed = SET_UP_SHARE * deadline.seconds_left
        if unit_time * count**3 <= allowed:
            break
        if unit_time * (2 * size) ** 3 > allowed:
            return size
        size *= 2
    return count
