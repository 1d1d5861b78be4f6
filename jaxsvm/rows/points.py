"""Inner products and distances between two sets of rows.

‖x‖² + ‖z‖² − 2⟨x, z⟩ is a matrix product, but it cancels if both rows are far from the centre, as
two with a code of 999999999 for "missing" are. Such rows need direct differences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.rows.matrix import Matrix, dense, take
from jaxsvm.rows.sparse import SparseRows

Term = Callable[[Array], Array]

# Sparse rows that are made dense at once.
TABLE_ROWS = 128
# Features whose differences are added in one pass over the result.
UNROLL = 8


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
        return Points(X, X.row_sums(square) if isinstance(X, SparseRows) else square(X).sum(axis=1))

    def inner(self, other: "Points") -> Array:
        X, Z = self.values, other.values
        return X.sums(_sparse(Z), jnp.multiply) if isinstance(X, SparseRows) else X @ dense(Z).T

    def squared_distances(self, other: "Points") -> Array:
        """By the expanded square, whose rounding can take it below 0."""
        return self.sizes[:, None] + other.sizes[None, :] - 2 * self.inner(other)

    @property
    def given(self) -> Matrix:
        return self.values if self.guard is None or self.guard.given is None else self.guard.given


class Fingerprinted(NamedTuple):
    """Dense rows whose distances are wanted unsquared.

    The root magnifies the expanded square's rounding where rows are near, and most where they are
    equal. A fingerprint tells equal rows, such as those of a Gram diagonal, from merely near ones.
    """

    scaled: Points
    given: Array
    fingerprints: Array

    @staticmethod
    def of(X: Array, centre: Array, scale: Array) -> "Fingerprinted":
        n_bits = 8 * X.dtype.itemsize
        bits = lax.bitcast_convert_type(lax.stop_gradient(X), f"uint{n_bits}")
        odd = np.random.default_rng(0).integers(2**n_bits, size=X.shape[1], dtype=bits.dtype) | 1
        fingerprints = ((bits ^ (bits >> n_bits // 2)) * odd[None]).sum(axis=1, dtype=bits.dtype)
        scales = jnp.broadcast_to(scale, X.shape[1:])[None]
        return Fingerprinted(Points.of(capped((X - centre[None]) * scales, 1)), X, fingerprints)

    def squared_distances(self, other: "Fingerprinted") -> tuple[Array, Array]:
        """By the expanded square, and whether all their roots keep two thirds of their digits."""
        squared = self.scaled.squared_distances(other.scaled)
        sizes = self.scaled.sizes[:, None] + other.scaled.sizes[None, :]
        is_resolved = squared > square(sizes * (float(jnp.finfo(sizes.dtype).eps) ** (1 / 3) / 2))
        is_equal = self.fingerprints[:, None] == other.fingerprints[None, :]
        return jnp.where(is_resolved, squared, 0), (is_resolved | is_equal).all()


def square(values: Array) -> Array:
    return values * values


def capped(values: Array, power: float) -> Array:
    """At most this power of the largest float, since a derivative would multiply infinity by 0."""
    limit = float(jnp.finfo(values.dtype).max) ** power
    return jnp.where(jnp.abs(values) > limit, limit, values)


@jax.custom_jvp
def squared_size(difference: Array) -> Array:
    """A square whose derivative is finite."""
    return square(difference)


@jax.custom_jvp
def size(difference: Array) -> Array:
    """Unlike `abs`, this has the symmetric derivative 0 where two rows share a value."""
    return jnp.abs(difference)


squared_size.defjvps(lambda change, _, difference: 2 * capped(difference, 0.5) * change)
size.defjvps(lambda change, _, difference: jnp.sign(difference) * change)


def distances(X: Matrix, Z: Matrix, term: Term, scale: Array, unroll: int = UNROLL) -> Array:
    """Σₖ term((xₖ − zₖ) · scaleₖ), by direct differences, with no rows × rows × features array."""
    if isinstance(X, SparseRows):
        total = _sparse_distances(X, _sparse(Z), lambda difference: term(difference * scale))
        return capped(total, 0.5)

    @jax.checkpoint
    def add_feature(total: Array, feature: tuple[Array, Array, Array]) -> tuple[Array, None]:
        x, z, scale = feature
        return total + term((x[:, None] - z[None, :]) * scale), None

    zeros = jnp.zeros((X.shape[0], Z.shape[0]), X.dtype)
    features = (X.T, dense(Z).T, jnp.broadcast_to(scale, X.shape[1:]))
    return capped(lax.scan(add_feature, zeros, features, unroll=unroll)[0], 0.5)


def _sparse_distances(X: SparseRows, Z: SparseRows, term: Term) -> Array:
    """The columns in which x is not zero, and then those in which only z is not."""

    def where_x_is_zero(rows: Array) -> Array:
        return Z.sums(take(X, rows), lambda z, x: jnp.where(x == 0, term(z), 0)).T

    n_rows, step = X.shape[0], min(X.shape[0], TABLE_ROWS)
    tiles = np.resize(np.arange(n_rows, dtype=np.int32), (-(-n_rows // step), step))
    rest = lax.collapse(lax.map(where_x_is_zero, tiles), 0, 2)[:n_rows]
    return X.sums(Z, lambda x, z: jnp.where(x == 0, 0, term(x - z))) + rest


def _sparse(Z: Matrix) -> SparseRows:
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
    return not all(map(Guard.suffices, own, others))
