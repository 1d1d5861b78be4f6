"""Checks on the arguments of a fit.

A bad value that is known raises ValueError. One that is traced cannot, so it marks the fit, which
then ends with the status "invalid input".
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.kernels.tracing import flat_rows, is_captured, traced
from jaxsvm.problem.rounding import refuse_rounding
from jaxsvm.rows.matrix import (
    Matrix,
    MatrixLike,
    aligned,
    as_matrix,
    is_scipy_sparse,
    shared_copy,
    stored_values,
)
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import hosts, process
from jaxsvm.runtime.arrays import Array, is_traced, namespace, sums_at
from jaxsvm.runtime.threads import map_row_slices

T = TypeVar("T")


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def require_known(message: str, holds: Callable[..., Array], *values: Array) -> None:
    if not holds(*map(np.asarray, values)):
        raise ValueError(message)


class Inputs:
    """The training rows and their weights, and a record of whether traced values were valid."""

    def __init__(self, kernel: Kernel, X: MatrixLike, sample_weight: ArrayLike | None) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"kernel must be a jaxsvm kernel such as kernels.RBF(1.0), got {kernel!r}. "
                "Wrap a function in kernels.Custom."
            )
        process.enter()
        self.traced_checks: list[Array] = []
        kernel = traced(kernel, X)
        X = flat_rows(kernel, X)
        self.given: list[object] = [kernel]  # every argument but X that has been checked
        self.kernel, self.X = own_copy(kernel), as_matrix(X, "X")
        self.n_rows: int = self.X.shape[0]
        n_features = self.X.shape[1]
        if isinstance(kernel, Precomputed) and self.n_rows != n_features:
            raise ValueError(f"A precomputed kernel matrix must be square, got {self.X.shape}.")
        self.check_kernel(kernel)
        self.require("X contains NaN or infinity.", _finite, stored_values(self.X))
        self._check_rounding("X", X, kernel)
        weights = np.ones(self.n_rows) if sample_weight is None else sample_weight
        self.weights = self.per_row("sample_weight", weights)
        self.require("sample_weight must not be negative.", lambda w: (w >= 0).all(), self.weights)
        self.require("Every sample_weight is zero.", lambda w: (w > 0).any(), self.weights)

    def check_kernel(self, kernel: Kernel) -> None:
        kernel.check(self.X.shape[1])
        if not is_traced(kernel):
            return
        leaves = jax.tree.leaves_with_path(kernel)
        for (path, leaf), positive in zip(leaves, kernel.positive_leaves(), strict=True):
            if is_traced(leaf) and not is_captured(path):
                self.traced_checks.append(_finite(leaf) & jnp.all((leaf > 0) | (not positive)))

    def _check_rounding(self, name: str, given: Any, kernel: Kernel | None = None) -> None:
        if self.X.dtype != np.float32 or getattr(given, "dtype", None) is self.X.dtype:
            return
        if not (isinstance(given, SparseRows) or is_traced(given)):
            refuse_rounding(name, given if is_scipy_sparse(given) else np.asarray(given), kernel)

    def require(self, message: str, holds: Callable[..., Array], *values: Array) -> None:
        if is_traced(values):
            self.traced_checks.append(holds(*values))
        else:
            require_known(message, holds, *values)

    def _numbers(self, name: str, value: ArrayLike) -> Array:
        """In the data's precision. A known value stays in NumPy, and so stays known in `jit`."""
        if is_traced(value):
            return jnp.asarray(value, self.X.dtype)
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            raise ValueError(f"{name} must be numeric, got values of type {array.dtype}.")
        self.given.append(array := array.astype(self.X.dtype))
        return array

    def per_row(self, name: str, value: ArrayLike) -> Array:
        vector = self._numbers(name, value)
        if vector.shape != (self.n_rows,):
            raise ValueError(
                f"{name} must have one entry for each of the {self.n_rows} rows of X, "
                f"got shape {vector.shape}."
            )
        self.require(f"{name} contains NaN or infinity.", _finite, vector)
        return vector

    def targets(self, y: ArrayLike) -> Array:
        """The numbers that a regression is to predict."""
        targets = self.per_row("y", y)
        self._check_rounding("y", y)
        return targets

    def scalar(
        self, name: str, value: ArrayLike, condition: str, holds: Callable[[Array], Array]
    ) -> Array:
        number = self._numbers(name, value)
        if number.shape != ():
            raise ValueError(f"{name} must be a scalar, got shape {number.shape}; batch by vmap.")
        shown = "" if is_traced(number) else f", got {value}"
        self.require(f"{name} must be {condition}{shown}.", holds, number)
        return number

    def positive(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(name, value, "positive", lambda value: value > 0)

    def positive_and_finite(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(
            name, value, "positive and finite", lambda value: (value > 0) & (value < np.inf)
        )

    def not_negative(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(
            name, value, "finite and ≥ 0", lambda value: (value >= 0) & (value < np.inf)
        )

    def fraction(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(name, value, "in (0, 1]", lambda value: (value > 0) & (value <= 1))

    def signs(self, y: ArrayLike) -> Array:
        """The labels of two classes, as −1 and +1."""
        y = self.per_row("y", y)
        self.require(
            "y must hold only −1 and +1; jaxsvm.SVC takes any labels.",
            lambda y: (abs(y) == 1).all(),
            y,
        )
        self.require(
            "y has only one class among the rows of positive weight, and an SVM needs two.",
            lambda y, w: ((y > 0) & (w > 0)).any() & ((y < 0) & (w > 0)).any(),
            y,
            self.weights,
        )
        return y

    def class_weights(self, labels: Array, n_classes: int) -> Array:
        """The total weight of each class."""
        return sums_at(labels.astype(np.int32), self.weights, n_classes)

    def rows(self, mesh: Mesh | None = None) -> Matrix:
        """X, once every host of a mesh is known to have been given the same."""
        hosts.require_same(mesh, (self.X, self.given))
        # XLA reads a kernel matrix many times, and would copy one that is not aligned each time.
        if isinstance(self.kernel, Precomputed) and isinstance(self.X, np.ndarray):
            return aligned(self.X)
        return self.X

    @property
    def valid(self) -> Array:
        """Whether every check of a traced value holds."""
        return jnp.stack(self.traced_checks).all() if self.traced_checks else np.array(True)


def own_copy(tree: T) -> T:
    """A model outlives its call, and JAX may read the caller's NumPy arrays in place."""
    return jax.tree.map(lambda a: shared_copy(a, a.dtype) if isinstance(a, np.ndarray) else a, tree)


def _finite(array: Array) -> Array:
    if type(array) is not np.ndarray or array.ndim < 2:
        return namespace(array).isfinite(array).all()
    stripes = map_row_slices(lambda some: np.isfinite(array[some]).all(), len(array), array.nbytes)
    return np.array(all(stripes))
