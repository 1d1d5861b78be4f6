"""Checks on the arguments of a fit.

A bad value that is known raises `ValueError`. A value that is traced, as under `jit`, cannot be
looked at. Its check becomes part of the program, and a failure ends the fit with the status
"invalid input".
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel
from jaxsvm.kernels.tracing import flat_rows, is_captured, traced
from jaxsvm.problem.rounding import refuse_rounding
from jaxsvm.rows.matrix import Matrix, MatrixLike, is_scipy_sparse, shared_copy, stored_values
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import hosts, process
from jaxsvm.runtime.arrays import Array, T, is_traced, namespace, sums_at
from jaxsvm.runtime.threads import map_row_slices


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `ValueError` unless the argument called `name` is one of these strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def require_known(message: str, holds: Callable[..., Array], *values: Array) -> None:
    """Raise `ValueError` unless `holds(*values)`, for values that are not traced."""
    if not holds(*map(np.asarray, values)):
        raise ValueError(message)


class Inputs:
    """The checked kernel, rows and weights of one fit.

    Its methods check the fit's other arguments, and return them in the precision of the rows.
    """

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
        self.given: list[object] = [kernel]  # the known arguments that a cluster's hosts compare
        self.kernel, self.X = own_copy(kernel), kernel.training_matrix(X)
        self.n_rows: int = self.X.shape[0]
        self.check_kernel(kernel)
        self.require("X contains NaN or infinity.", _is_finite, stored_values(self.X))
        self._check_rounding("X", X, kernel)
        weights = np.ones(self.n_rows) if sample_weight is None else sample_weight
        self.weights = self.per_row("sample_weight", weights)
        self.require("sample_weight must not be negative.", lambda w: (w >= 0).all(), self.weights)
        self.require("Every sample_weight is zero.", lambda w: (w > 0).any(), self.weights)

    def require(self, message: str, holds: Callable[..., Array], *values: Array) -> None:
        """Check `holds(*values)`: now if the values are known, and else when the program runs."""
        if is_traced(values):
            self.traced_checks.append(holds(*values))
        else:
            require_known(message, holds, *values)

    @property
    def valid(self) -> Array:
        """Whether every check of a traced value holds."""
        return jnp.stack(self.traced_checks).all() if self.traced_checks else np.array(True)

    def rows(self, mesh: Mesh | None = None) -> Matrix:
        """Return X, after checking that every host of the mesh was given the same arguments."""
        hosts.require_same(mesh, (self.X, self.given))
        return self.X

    def check_kernel(self, kernel: Kernel) -> None:
        """Check that a kernel suits the width of the rows, and that its parameters are in range."""
        kernel.check(self.X.shape[1])
        if not is_traced(kernel):
            return
        leaves = jax.tree.leaves_with_path(kernel)
        for (path, leaf), positive in zip(leaves, kernel.positive_leaves(), strict=True):
            if is_traced(leaf) and not is_captured(path):
                self.traced_checks.append(_is_finite(leaf) & jnp.all((leaf > 0) | (not positive)))

    def per_row(self, name: str, value: ArrayLike) -> Array:
        """Check a vector that must have one finite number for each row."""
        vector = self._as_numbers(name, value)
        if vector.shape != (self.n_rows,):
            raise ValueError(
                f"{name} must have one entry for each of the {self.n_rows} rows of X, "
                f"got shape {vector.shape}."
            )
        self.require(f"{name} contains NaN or infinity.", _is_finite, vector)
        return vector

    def targets(self, y: ArrayLike) -> Array:
        """Check the numbers that a regression is to predict."""
        targets = self.per_row("y", y)
        self._check_rounding("y", y)
        return targets

    def signs(self, y: ArrayLike) -> Array:
        """Check the labels of two classes, which must be −1 and +1."""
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
        """Return the total weight of each class."""
        return sums_at(labels.astype(np.int32), self.weights, n_classes)

    def scalar(
        self, name: str, value: ArrayLike, condition: str, holds: Callable[[Array], Array]
    ) -> Array:
        """Check one number by `holds`. The error says that it "must be `condition`"."""
        number = self._as_numbers(name, value)
        if number.shape != ():
            raise ValueError(f"{name} must be a scalar, got shape {number.shape}; batch by vmap.")
        shown = "" if is_traced(number) else f", got {value}"
        self.require(f"{name} must be {condition}{shown}.", holds, number)
        return number

    def positive(self, name: str, value: ArrayLike) -> Array:
        """Check a positive number, which may be infinite."""
        return self.scalar(name, value, "positive", lambda x: x > 0)

    def positive_and_finite(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(name, value, "positive and finite", lambda x: (x > 0) & (x < np.inf))

    def not_negative(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(name, value, "finite and ≥ 0", lambda x: (x >= 0) & (x < np.inf))

    def fraction(self, name: str, value: ArrayLike) -> Array:
        return self.scalar(name, value, "in (0, 1]", lambda x: (x > 0) & (x <= 1))

    def _as_numbers(self, name: str, value: ArrayLike) -> Array:
        """Convert to the rows' precision. A known value stays in NumPy, so `jit` cannot hide it."""
        if is_traced(value):
            return jnp.asarray(value, self.X.dtype)
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            raise ValueError(f"{name} must be numeric, got values of type {array.dtype}.")
        self.given.append(array := array.astype(self.X.dtype))
        return array

    def _check_rounding(self, name: str, given: Any, kernel: Kernel | None = None) -> None:
        """If the fit is in float32 and the caller's values are not, check that it holds them."""
        is_rounded = (
            self.X.dtype == np.float32 and getattr(given, "dtype", None) is not self.X.dtype
        )
        if is_rounded and not (isinstance(given, SparseRows) or is_traced(given)):
            refuse_rounding(name, given if is_scipy_sparse(given) else np.asarray(given), kernel)


def own_copy(tree: T) -> T:
    """Copy the NumPy arrays of a pytree, since a model must not change when the caller's do."""
    return jax.tree.map(lambda a: shared_copy(a, a.dtype) if isinstance(a, np.ndarray) else a, tree)


def _is_finite(array: Array) -> Array:
    """Say whether every value is finite. A large known matrix is read on several threads."""
    if type(array) is not np.ndarray or array.ndim < 2:
        return namespace(array).isfinite(array).all()
    parts = map_row_slices(lambda rows: np.isfinite(array[rows]).all(), len(array), array.nbytes)
    return np.array(all(parts))
