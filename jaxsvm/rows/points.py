"""Inner products between two sets of rows, and squared distances from them.

‖x‖² + ‖z‖² − 2⟨x, z⟩ is a matrix product, but it cancels if both rows are far from the centre, as
two with a code of 999999999 for "missing" are. Such rows need direct differences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.rows.matrix import Matrix, dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.rows.sparse_products import SparseColumns
from jaxsvm.runtime.arrays import Array, constant, namespace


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
    as_columns: SparseColumns | None = None  # known sparse rows that will meet many others

    @staticmethod
    def of(X: Matrix) -> "Points":
        if isinstance(X, SparseRows):
            return Points(X, X.squared_norms())
        return Points(X, np.einsum("ij,ij->i", X, X) if namespace(X) is np else square(X).sum(1))

    def inner(self, other: "Points") -> Array:
        X, Z = self.values, other.values
        if not isinstance(X, SparseRows):
            return X @ dense(Z).T
        if namespace(X, Z) is np:
            return (other.as_columns or SparseColumns(like_sparse(Z))).inner(X)
        return X.inner(like_sparse(Z))

    def squared_distances(self, other: "Points", factor: Array | float) -> Array:
        """`factor` times the expanded square, whose rounding can take it below 0."""
        # NumPy does these steps in place, which keeps a tile in the core's cache.
        total = self.inner(other)
        total -= 0.5 * self.sizes[:, None]
        total -= 0.5 * other.sizes[None, :]
        total *= -2 * factor
        return total

    @property
    def given(self) -> Matrix:
        return self.values if self.guard is None or self.guard.given is None else self.guard.given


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
    """Known prepared rows, with the work done that each product of sparse ones would repeat."""

    def ready(node: Any) -> Any:
        is_sparse = isinstance(node, Points) and isinstance(node.values, SparseRows)
        return node._replace(as_columns=SparseColumns(node.values)) if is_sparse else node

    return jax.tree.map(ready, rows, is_leaf=lambda node: isinstance(node, Points))
