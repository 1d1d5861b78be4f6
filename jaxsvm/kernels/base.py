"""What a kernel is, and how kernels combine."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params
from jax.typing import ArrayLike, DTypeLike

from jaxsvm.kernels.pickling import restored_module
from jaxsvm.kernels.tracing import flat_rows, is_captured, traced
from jaxsvm.rows.matrix import (
    Matrix,
    MatrixLike,
    Table,
    as_matrix,
    centre_of,
    count_of,
    gathered,
    in_common_precision,
    is_scipy_sparse,
    lengths_of,
    stacked_rows,
)
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, process
from jaxsvm.runtime.arrays import Array, is_traced, namespace
from jaxsvm.runtime.compiling import compiled

# `Kernel.prepare` returns a pytree whose arrays have an entry for each row.
Prepared = Any
# A batch of `evaluate` may hold arrays as large as this many tiles of rows, which bounds memory.
BATCH_TILES = 4


def positive(**field_options: Any) -> Any:
    """Declare a kernel's parameter positive, so that it is checked, and tuned in logarithms.

    Parameters
    ----------
    **field_options
        Options of `equinox.field`, such as `default`.

    Returns
    -------
    dataclasses.Field
        The field, to be used as in `sigma: float = positive()`.
    """
    return eqx.field(metadata={"positive": True}, **field_options)


class _Shown:
    """A parameter that prints as its values, where Equinox would print only its shape."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        if is_traced(self.value) or not isinstance(self.value, Array | np.generic):
            return repr(self.value)
        return np.array2string(np.asarray(self.value), separator=", ")


class Kernel(eqx.Module):
    """The base class of kernels. A kernel is an immutable pytree whose leaves are its parameters.

    `kernel(X, Z)` is the matrix of its values. `k1 + k2`, `k1 * k2` and `a * k` are kernels too.

    A subclass declares its parameters as fields, and needs only the method `evaluate`. For more
    speed it can define `prepare`, `between` and `diagonal` instead. A solver visits each row
    thousands of times, so `prepare` does the work that depends on one row, and `between` the work
    that depends on two.
    """

    # Equinox would make each method a pytree, which takes longer than a small matrix does.
    __getattribute__ = object.__getattribute__

    @property
    def has_numpy_form(self) -> bool:
        """Whether `prepare`, `between` and `diagonal` work in NumPy when given its arrays."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether k(x, z) is ⟨x, z⟩, so that a model has a weight for each feature."""
        return False

    @property
    def is_precomputed(self) -> bool:
        """Whether X holds kernel values against the training rows, in place of features."""
        return False

    def evaluate(self, x: Array, z: Array) -> Array:
        """Compute the kernel's value for one pair of rows.

        Parameters
        ----------
        x, z : arrays of shape (n_features,)
            The two rows.

        Returns
        -------
        scalar
            k(x, z).
        """
        if type(self).between is Kernel.between:
            raise NotImplementedError(f"{type(self).__name__} must define evaluate(self, x, z).")
        return self(x[None], z[None])[0, 0]

    def __call__(self, X: MatrixLike, Z: MatrixLike) -> Array:
        """Compute the kernel's value for every pair of rows.

        Parameters
        ----------
        X : matrix of shape (n, n_features)
            The first set of rows, dense or sparse.
        Z : matrix of shape (m, n_features)
            The second set of rows.

        Returns
        -------
        array of shape (n, m)
            The matrix of k(X[i], Z[j]).
        """
        process.enter()
        kernel = traced(self, Z)
        columns = as_matrix(flat_rows(kernel, Z), "Z")
        rows = as_matrix(flat_rows(kernel, X), "X", like=columns)
        if rows.shape[1] != columns.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} features but Z has {columns.shape[1]}.")
        self.check(rows.shape[1])
        return _matrix(kernel, rows, columns)

    def __repr__(self) -> str:
        return eqx.tree_pformat(jax.tree.map(_Shown, self))

    def __reduce__(self) -> tuple[object, ...]:
        return restored_module, (type(self), vars(self))

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __rmul__ = __mul__
    # This makes a NumPy scalar times a kernel reach `__rmul__`.
    __array_ufunc__ = None

    def prepare(self, X: Matrix, centre: Array) -> Prepared:
        """Do the work that depends on one row alone.

        Parameters
        ----------
        X : matrix of shape (n_rows, n_features)
            The rows.
        centre : array of shape (n_features,), or a scalar zero
            A point amid the data. A kernel of x − z may subtract it, to keep more digits.

        Returns
        -------
        pytree
            Arrays that have an entry for each row, for `between` and `diagonal` to read.
        """
        return as_vectors(self, X)

    def between(self, rows: Prepared, columns: Prepared) -> Array:
        """Compute the kernel matrix of two prepared sets of rows.

        Parameters
        ----------
        rows, columns : pytrees
            The results of `prepare` for n rows and for m rows.

        Returns
        -------
        array of shape (n, m)
            The kernel's values.
        """
        # `evaluate` may hold many numbers for each pair, so the pairs go in batches.
        a_row, a_column = jax.tree.map(lambda leaf: leaf[0], (rows, columns))
        numbers = _largest_array(jax.make_jaxpr(self.evaluate)(a_row, a_column).jaxpr)
        n_pairs = max(BATCH_TILES * backends.current().tile_numbers // numbers, 1)
        width = min(count_of(columns), n_pairs)

        def of_row(row: Prepared) -> Array:
            return _map_in_batches(partial(self.evaluate, row), columns, width)

        return _map_in_batches(of_row, rows, n_pairs // width)

    def diagonal(self, rows: Prepared) -> Array:
        """Compute each prepared row's kernel value with itself.

        Parameters
        ----------
        rows : pytree
            The result of `prepare` for n rows.

        Returns
        -------
        array of shape (n,)
            The values k(x, x).
        """
        return jax.vmap(self.evaluate)(rows, rows)

    # The remaining methods serve the library. A kernel of one's own need not define them.

    def apply(self, rows: Prepared, columns: Prepared, coef: Array) -> Array:
        """Return `between(rows, columns) @ coef`, for a vector or a matrix `coef`."""
        # On a CPU, a tile times two vectors is quicker than times one: up to 7 times on JAX 0.12.
        if coef.ndim == 1 and backends.current().is_cpu:
            return self.apply_each(rows, columns, jnp.stack([coef, jnp.zeros_like(coef)]))[0]
        return self.apply_each(rows, columns, coef.T).T

    def apply_each(self, rows: Prepared, columns: Prepared, vectors: Array) -> Array:
        """Return `between(rows, columns)` times each row of `vectors`, as vectors × rows."""
        if lengths_of(rows) is not None:
            # Sparse columns become a dense table, so they must be the smaller side.
            return (self.between(rows, columns) @ vectors.T).T
        # This way round, the sums run along memory, which is a fifth faster on a CPU.
        return vectors @ self.between(columns, rows)

    def training_matrix(self, X: MatrixLike) -> Matrix:
        """Check a caller's training input, and return it in the form that a fit works on."""
        return as_matrix(X, "X")

    def subset(
        self,
        X: Table,
        rows: np.ndarray,
        training_rows: np.ndarray,
        take: Callable[[Table, np.ndarray], Table] = gathered,
    ) -> Table:
        """Return the input for some `rows` of X, for a model that is fitted to `training_rows`.

        Both are indices into the training input X. `take(X, rows)` copies rows of features.
        """
        return take(X, rows)

    def support_vectors(self, X: Table, support: np.ndarray) -> Table:
        """Return what a model must keep of the training input X to score new rows."""
        return gathered(X, support)

    def with_held_out(self, X: MatrixLike, X_new: MatrixLike) -> MatrixLike:
        """Return the training input X, followed by new rows that will be scored but not fitted."""
        if is_scipy_sparse(X):
            return stacked_rows([X, X_new])
        rows = as_matrix(X, "X")
        new_rows = as_matrix(X_new, "The validation X", like=rows)
        return namespace(rows, new_rows).concatenate([rows, new_rows])

    def astype(self, dtype: DTypeLike) -> Self:
        """Return this kernel with its parameters as JAX's arrays of `dtype`."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self)

    def positive_leaves(self) -> list[bool]:
        """Return, for each of `jax.tree.leaves(self)`, whether it is declared `positive`."""
        flags: list[bool] = []
        for field in dataclasses.fields(self):
            if field.metadata.get("static"):
                continue
            value = getattr(self, field.name)
            for part in jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Kernel)):
                is_kernel = isinstance(part, Kernel)
                flags += part.positive_leaves() if is_kernel else ["positive" in field.metadata]
        return flags

    def check(self, n_features: int) -> None:
        """Raise `ValueError` for a known parameter that is out of range for rows of this width."""
        leaves = jax.tree.leaves_with_path(self)
        for (path, leaf), is_positive in zip(leaves, self.positive_leaves(), strict=True):
            if isinstance(leaf, jax.core.Tracer) or is_captured(path):
                continue
            value = np.asarray(leaf)
            is_real = value.dtype.kind in "fiu" or value.dtype == jnp.bfloat16
            is_number = is_real and np.isfinite(value).all()
            if not is_number or (is_positive and (value <= 0).any()):
                name = type(self).__name__ + jax.tree_util.keystr(path)
                kind = "positive and finite" if is_positive else "a finite number"
                raise ValueError(f"{name} must be {kind}, got {leaf!r}.")


def _largest_array(program: Any) -> int:
    """Return the most numbers that any array of a jaxpr holds."""
    results = [result for step in program.eqns for result in step.outvars]
    own = [math.prod(getattr(value.aval, "shape", ())) for value in [*program.invars, *results]]
    inner = [part for step in program.eqns for part in jaxprs_in_params(step.params)]
    return max([1, *own, *map(_largest_array, inner)])


def _map_in_batches(function: Callable[[Prepared], Array], rows: Prepared, size: int) -> Array:
    """Map a function over rows, with at most `size` of them at once."""
    if count_of(rows) <= size:
        return jax.vmap(function)(rows)
    # Without the checkpoint, a gradient would keep every batch's arrays.
    return lax.map(jax.checkpoint(function), rows, batch_size=size)


def as_vectors(kernel: Kernel, X: Matrix) -> Array:
    """Return dense rows, or refuse sparse ones for a kernel that cannot take them."""
    if isinstance(X, SparseRows):
        raise TypeError(
            f"{type(kernel).__name__} works on dense vectors, and X is too wide and sparse to "
            "be made dense. Use a standard kernel, or a precomputed matrix."
        )
    return X


@compiled()
def _matrix(kernel: Kernel, X: Matrix, Z: Matrix) -> Array:
    """Return the whole of K(X, Z), by one compiled call."""
    X, Z = in_common_precision(X, Z)
    kernel, centre = kernel.astype(X.dtype), centre_of(Z)
    return kernel.between(kernel.prepare(X, centre), kernel.prepare(Z, centre))


class _Pair(Kernel):
    """A combination of two kernels, each of which prepares the rows in its own way."""

    left: Kernel
    right: Kernel

    @property
    def has_numpy_form(self) -> bool:
        return self.left.has_numpy_form and self.right.has_numpy_form

    def prepare(self, X: Matrix, centre: Array) -> Prepared:
        return self.left.prepare(X, centre), self.right.prepare(X, centre)


class Sum(_Pair):
    """The sum k₁(x, z) + k₂(x, z) of two kernels, which is written `k1 + k2`.

    Parameters
    ----------
    left, right : Kernel
        The two terms.
    """

    def between(self, rows: Prepared, columns: Prepared) -> Array:
        return self.left.between(rows[0], columns[0]) + self.right.between(rows[1], columns[1])

    def diagonal(self, rows: Prepared) -> Array:
        return self.left.diagonal(rows[0]) + self.right.diagonal(rows[1])


class Product(_Pair):
    """The product k₁(x, z) · k₂(x, z) of two kernels, which is written `k1 * k2`.

    Parameters
    ----------
    left, right : Kernel
        The two factors.
    """

    def between(self, rows: Prepared, columns: Prepared) -> Array:
        return self.left.between(rows[0], columns[0]) * self.right.between(rows[1], columns[1])

    def diagonal(self, rows: Prepared) -> Array:
        return self.left.diagonal(rows[0]) * self.right.diagonal(rows[1])


class Scaled(Kernel):
    """The multiple a · k(x, z) of a kernel, which is written `a * k`.

    Parameters
    ----------
    weight : float
        The positive factor a.
    kernel : Kernel
        The kernel that it multiplies.
    """

    weight: ArrayLike = positive()
    kernel: Kernel  # type: ignore[misc]  # mypy takes positive() for a default value

    @property
    def has_numpy_form(self) -> bool:
        return self.kernel.has_numpy_form

    def prepare(self, X: Matrix, centre: Array) -> Prepared:
        return self.kernel.prepare(X, centre)

    def between(self, rows: Prepared, columns: Prepared) -> Array:
        return self.kernel.between(rows, columns) * self.weight

    def diagonal(self, rows: Prepared) -> Array:
        return self.kernel.diagonal(rows) * self.weight
