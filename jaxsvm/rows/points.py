"""Inner products between two sets of rows, and the squared distances that follow from them.

The expanded square ‖x‖² + ‖z‖² − 2⟨x, z⟩ is a matrix product, and so is quick. But it cancels when
both rows are far from the centre, as two rows with a code of 999999999 for "missing" are. A `Guard`
notices such rows, whose distances then come from direct differences.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.rows import sparse_tiles
from jaxsvm.rows.matrix import Matrix, dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.rows.sparse_products import SparseColumns
from jaxsvm.runtime.arrays import Array, namespace, stop_gradient
from jaxsvm.runtime.threads import MAX_SLICES, THREADED_WORK, parallel_map

# Under this width, the passes over a tile that add the norms cost as much as its product.
FEW_FEATURES = 128
# Threads share very wide rows in slices of features. Each slice adds a pass over the tile, so it
# has at least this many features.
SLICE_FEATURES = 1024


class Guard(NamedTuple):
    """What it takes to notice cancellation in the expanded square, and to avoid it.

    `remoteness` is each row's ‖x − centre‖², over the most at which kernel values keep two thirds
    of their digits. `given` has dense rows as they were before centring rounded them.
    """

    remoteness: Array
    given: Array | None

    @staticmethod
    def of(exponents: Array, given: Array | None) -> "Guard":
        """Make a guard from the rows' squared norms, in the units of the kernel's exponent."""
        limit = float(np.finfo(exponents.dtype).eps) ** (-1 / 3)
        return Guard(stop_gradient(exponents) / limit, given)

    def suffices(self, other: "Guard") -> Array:
        """Return whether the expanded square is accurate enough between the two sets of rows.

        Only one set needs to be near the centre, since k is 0 between a near row and a far one.
        """
        own, others = self.remoteness.max(), other.remoteness.max()
        overflow = float(np.finfo(own.dtype).max) ** 0.5
        return ((own <= 1) | (others <= 1)) & (own < overflow) & (others < overflow)


class Points(NamedTuple):
    """Rows with their squared norms, `sizes`. With no `guard`, they are known not to cancel.

    `as_columns` is set by `ready_as_columns`, for known rows that will meet many others.
    """

    values: Matrix
    sizes: Array
    guard: Guard | None = None
    as_columns: SparseColumns | np.ndarray | None = None

    @staticmethod
    def of(X: Matrix) -> "Points":
        """Return the rows of X with their squared norms."""
        if isinstance(X, SparseRows):
            return Points(X, X.squared_norms())
        return Points(X, np.einsum("ij,ij->i", X, X) if namespace(X) is np else (X * X).sum(1))

    @property
    def given(self) -> Matrix:
        """The rows from which to take direct differences."""
        return self.values if self.guard is None or self.guard.given is None else self.guard.given

    def inner(self, other: "Points") -> Array:
        """Return the matrix of ⟨x, z⟩."""
        X, Z = self.values, other.values
        if not isinstance(X, SparseRows):
            return _inner_products(X, Z) if type(X) is type(Z) is np.ndarray else X @ dense(Z).T
        if isinstance(other.as_columns, SparseColumns):
            return other.as_columns.inner(X)
        if namespace(X, Z) is np:
            return SparseColumns(like_sparse(Z)).inner(X)
        return sparse_tiles.inner_products(X, like_sparse(Z))

    def squared_distances(self, other: "Points", factor: Array | float) -> Array:
        """Return the matrix of factor · ‖x − z‖². Rounding can take a square below 0."""
        if isinstance(other.as_columns, np.ndarray):
            # With the rows as (−2x, ‖x‖², 1) and (z, 1, ‖z‖²), one product is the whole square.
            return (_extended(self.values * -2, self.sizes, 1) * factor) @ other.as_columns.T
        # NumPy does these steps in place, which keeps a tile in the core's cache.
        total = self.inner(other)
        total -= 0.5 * self.sizes[:, None]
        total -= 0.5 * other.sizes[None, :]
        total *= -2 * factor
        return total


def _extended(X: Array, first: Array | int, second: Array | int) -> np.ndarray:
    """Return X with two more columns."""
    longer = np.empty((len(X), X.shape[1] + 2), X.dtype)
    longer[:, :-2], longer[:, -2], longer[:, -1] = X, first, second
    return longer


def _inner_products(X: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Return X Zᵀ. Very wide rows have few tiles, so spare threads share their features."""
    # The slices do not depend on the number of threads, so neither does the rounding.
    n_slices = min(X.shape[1] // SLICE_FEATURES, X.size * len(Z) // THREADED_WORK, MAX_SLICES)
    if n_slices < 2:
        return X @ Z.T
    ends = np.linspace(0, X.shape[1], n_slices + 1).astype(int)
    slices = [slice(start, end) for start, end in itertools.pairwise(ends)]
    return functools.reduce(np.add, parallel_map(lambda k: X[:, k] @ Z[:, k].T, slices))


def capped(values: Array, power: float) -> Array:
    """Limit values to a power of the largest float, since a derivative would multiply ∞ by 0."""
    xp, limit = namespace(values), float(np.finfo(values.dtype).max) ** power
    return xp.where(xp.abs(values) > limit, limit, values)


def like_sparse(Z: Matrix) -> SparseRows:
    """Return the other side of a sparse product, which `as_matrix` has made sparse too."""
    assert isinstance(Z, SparseRows)
    return Z


# The functions below take whatever `Kernel.prepare` returns, and find the `Points` within it.


def _is_points(node: object) -> bool:
    return isinstance(node, Points)


def unguarded(rows: Any) -> Any:
    """Return prepared rows without their guards, for use where they are known not to cancel."""
    return jax.tree.map(
        lambda node: node._replace(guard=None) if _is_points(node) else node,
        rows,
        is_leaf=_is_points,
    )


def needs_differences(rows: Any) -> bool:
    """Return whether a kernel may need more of these prepared rows than their inner products."""
    parts = jax.tree.leaves(rows, _is_points)
    return any(not _is_points(part) or part.guard is not None for part in parts)


def may_cancel(rows: Any, columns: Any) -> bool:
    """Return whether the expanded square may lose its digits between two sets of known rows."""

    def guards_on_host(side: Any) -> list[Guard]:
        guards = [part.guard for part in jax.tree.leaves(side, _is_points) if _is_points(part)]
        return [Guard(np.asarray(guard.remoteness), None) for guard in guards if guard is not None]

    return not all(map(Guard.suffices, guards_on_host(rows), guards_on_host(columns)))


def ready_as_columns(rows: Any) -> Any:
    """Return known prepared rows with the work done that each of their tiles would repeat.

    Sparse rows are transposed, and narrow ones get the two columns of `squared_distances`.
    """

    def ready(node: Any) -> Any:
        if not _is_points(node):
            return node
        if isinstance(Z := node.values, SparseRows):
            return node._replace(as_columns=SparseColumns(Z))
        is_narrow = Z.shape[1] < FEW_FEATURES
        return node._replace(as_columns=_extended(Z, 1, node.sizes)) if is_narrow else node

    return jax.tree.map(ready, rows, is_leaf=_is_points)
