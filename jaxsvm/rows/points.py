"""Inner products between two sets of rows, and squared distances from them.

‖x‖² + ‖z‖² − 2⟨x, z⟩ is a matrix product, but it cancels if both rows are far from the centre, as
two with a code of 999999999 for "missing" are. Such rows need direct differences.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.rows.matrix import Matrix, dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.rows.sparse_products import SparseColumns
from jaxsvm.runtime.arrays import Array, constant, namespace
from jaxsvm.runtime.threads import THREADED_WORK, side_by_side

# Under this width, the passes over a tile that add the norms cost as much as its product.
FEW_FEATURES = 128
# The fewest features that a thread multiplies, and the most such stripes.
STRIPE_FEATURES, MOST_STRIPES = 1024, 4


class Guard(NamedTuple):
    """What it takes to notice cancellation, and to avoid it."""

    # ‖x − centre‖² over the most at which kernel values keep two thirds of their digits.
    remoteness: Array
    given: Array | None  # dense rows before they were centred, which rounds them

    @staticmethod
    def of(exponents: Array, given: Array | None) -> "Guard":
        """`exponents` are the rows' squared norms, in the units of the kernel's exponent."""
        limit = float(np.finfo(exponents.dtype).eps) ** (-1 / 3)
        return Guard(constant(exponents) / limit, given)

    def suffices(self, other: "Guard") -> Array:
        """Whether the expanded square will do. Between a near row and a far one, k is 0 anyway."""
        own, others = self.remoteness.max(), other.remoteness.max()
        overflow = float(np.finfo(own.dtype).max) ** 0.5
        return ((own <= 1) | (others <= 1)) & (own < overflow) & (others < overflow)


class Points(NamedTuple):
    """Rows with their squared norms. With no `guard`, they are known not to cancel."""

    values: Matrix
    sizes: Array
    guard: Guard | None = None
    # For known rows that will meet many others: sparse ones transposed, or narrow ones `extended`.
    as_columns: SparseColumns | np.ndarray | None = None

    @staticmethod
    def of(X: Matrix) -> "Points":
        if isinstance(X, SparseRows):
            return Points(X, X.squared_norms())
        return Points(X, np.einsum("ij,ij->i", X, X) if namespace(X) is np else square(X).sum(1))

    def inner(self, other: "Points") -> Array:
        X, Z = self.values, other.values
        if not isinstance(X, SparseRows):
            return _inner_products(X, Z) if type(X) is type(Z) is np.ndarray else X @ dense(Z).T
        if isinstance(other.as_columns, SparseColumns):
            return other.as_columns.inner(X)
        if namespace(X, Z) is np:
            return SparseColumns(like_sparse(Z)).inner(X)
        return X.inner(like_sparse(Z))

    def squared_distances(self, other: "Points", factor: Array | float) -> Array:
        """`factor` times the expanded square, whose rounding can take it below 0."""
        if isinstance(other.as_columns, np.ndarray):
            # With the rows as (−2x, ‖x‖², 1) and (z, 1, ‖z‖²), one product is the whole square.
            return (_extended(self.values * -2, self.sizes, 1) * factor) @ other.as_columns.T
        # NumPy does these steps in place, which keeps a tile in the core's cache.
        total = self.inner(other)
        total -= 0.5 * self.sizes[:, None]
        total -= 0.5 * other.sizes[None, :]
        total *= -2 * factor
        return total

    @property
    def given(self) -> Matrix:
        return self.values if self.guard is None or self.guard.given is None else self.guard.given


def _extended(X: Array, *columns: Array | int) -> np.ndarray:
    longer = np.empty((len(X), X.shape[1] + 2), X.dtype)
    longer[:, :-2], (longer[:, -2], longer[:, -1]) = X, columns
    return longer


def _inner_products(X: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """X Zᵀ. Spare threads share the features of very wide rows, which have few tiles."""
    # The stripes do not depend on the threads, so neither does the rounding.
    n_parts = min(X.shape[1] // STRIPE_FEATURES, X.size * len(Z) // THREADED_WORK, MOST_STRIPES)
    if n_parts < 2:
        return X @ Z.T
    ends = np.linspace(0, X.shape[1], n_parts + 1).astype(int)
    stripes = [slice(*own) for own in itertools.pairwise(ends)]
    return functools.reduce(np.add, side_by_side(lambda k: X[:, k] @ Z[:, k].T, stripes))


def square(values: Array) -> Array:
    return values * values


def capped(values: Array, power: float) -> Array:
    """At most this power of the largest float, since a derivative would multiply infinity by 0."""
    xp, limit = namespace(values), float(np.finfo(values.dtype).max) ** power
    return xp.where(xp.abs(values) > limit, limit, values)


def like_sparse(Z: Matrix) -> SparseRows:
    assert isinstance(Z, SparseRows), "`as_matrix` gives both one form"
    return Z


def _is_guard(node: Any) -> bool:
    return isinstance(node, Guard)


def map_guards(function: Callable[[Guard], Guard | None], rows: Any) -> Any:
    return jax.tree.map(
        lambda node: function(node) if _is_guard(node) else node, rows, is_leaf=_is_guard
    )


def guards_of(rows: Any) -> list[Guard]:
    return list(filter(_is_guard, jax.tree.leaves(rows, _is_guard)))


def may_cancel(rows: Any, columns: Any) -> bool:
    """Whether the expanded square may lose its digits between two known sets of prepared rows."""
    own, others = (
        [Guard(np.asarray(guard.remoteness), None) for guard in guards_of(side)]
        for side in (rows, columns)
    )
    return not all(map(Guard.suffices, own, others))


def ready_as_columns(rows: Any) -> Any:
    """Known prepared rows, with the work done that each of their tiles would repeat."""

    def ready(node: Any) -> Any:
        if not isinstance(node, Points):
            return node
        if isinstance(Z := node.values, SparseRows):
            return node._replace(as_columns=SparseColumns(Z))
        is_narrow = Z.shape[1] < FEW_FEATURES
        return node._replace(as_columns=_extended(Z, 1, node.sizes)) if is_narrow else node

    return jax.tree.map(ready, rows, is_leaf=lambda node: isinstance(node, Points))
