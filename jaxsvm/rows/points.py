"""Inner products between two sets of rows, and squared distances from them.

‖x‖² + ‖z‖² − 2⟨x, z⟩ is a matrix product, but it cancels if both rows are far from the centre, as
two with a code of 999999999 for "missing" are. Such rows need direct differences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.rows.matrix import Matrix, dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, in_numpy


class Guard(NamedTuple):
    """What it takes to notice cancellation, and to avoid it."""

    # ‖x − centre‖² over the most at which kernel values keep two thirds of their digits.
    remoteness: Array
    given: Array | None  # dense rows before they were centred, which rounds them

    @staticmethod
    def of(exponents: Array, given: Array | None) -> "Guard":
        """`exponents` are the rows' squared norms, in the units of the kernel's exponent."""
        limit = float(jnp.finfo(exponents.dtype).eps) ** (-1 / 3)
        return Guard(lax.stop_gradient(exponents) / limit, given)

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

    @staticmethod
    def of(X: Matrix) -> "Points":
        return Points(X, X.squared_norms() if isinstance(X, SparseRows) else square(X).sum(axis=1))

    def inner(self, other: "Points") -> Array:
        X, Z = self.values, other.values
        return X.inner(like_sparse(Z)) if isinstance(X, SparseRows) else X @ dense(Z).T

    def squared_distances(self, other: "Points") -> Array:
        """By the expanded square, whose rounding can take it below 0."""
        return self.sizes[:, None] + other.sizes[None, :] - 2 * self.inner(other)

    @property
    def given(self) -> Matrix:
        return self.values if self.guard is None or self.guard.given is None else self.guard.given


def square(values: Array) -> Array:
    return values * values


def capped(values: Array, power: float) -> Array:
    """At most this power of the largest float, since a derivative would multiply infinity by 0."""
    limit = float(jnp.finfo(values.dtype).max) ** power
    return jnp.where(jnp.abs(values) > limit, limit, values)


def like_sparse(Z: Matrix) -> SparseRows:
    assert isinstance(Z, SparseRows), "`as_matrix` gives both one form"
    return Z


def _is_guard(node: Any) -> bool:
    return isinstance(node, Guard)


def map_guards(function: Callable[[Guard], Guard | None], rows: Any) -> Any:
    return jax.tree.map(
        lambda node: function(node) if _is_guard(node) else node, rows, is_leaf=_is_guard
    )


def may_cancel(rows: Any, columns: Any) -> bool:
    """Of two known sets of prepared rows."""
    own, others = (filter(_is_guard, jax.tree.leaves(side, _is_guard)) for side in (rows, columns))
    pairs = zip(own, others, strict=True)
    return not all(
        Guard.suffices(*in_numpy([g._replace(given=None) for g in pair])) for pair in pairs
    )
