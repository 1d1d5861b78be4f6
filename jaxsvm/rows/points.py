"""Inner products and distances between two sets of rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.rows.matrix import Matrix
from jaxsvm.rows.sparse import SparseRows

Term = Callable[[Array], Array]


class Points(NamedTuple):
    """Rows with their sizes Σₖ term(xₖ): squared norms, unless a kernel asks for another term."""

    values: Matrix
    sizes: Array

    @staticmethod
    def of(X: Matrix, term: Term = jnp.square) -> "Points":
        return Points(X, X.row_sums(term) if isinstance(X, SparseRows) else term(X).sum(axis=1))

    def inner(self, other: "Points") -> Array:
        X, Z = self.values, other.values
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows):
            return _shared_sums(X, Z, jnp.multiply)
        return X @ Z.T

    def squared_distances(self, other: "Points") -> Array:
        """‖x‖² + ‖z‖² − 2⟨x, z⟩: fast, but rounding can take it below 0, so centre first."""
        return self.sizes[:, None] + other.sizes[None, :] - 2 * self.inner(other)

    def distances(self, other: "Points", term: Term) -> Array:
        """Σₖ term(xₖ − zₖ), from exact differences, with no rows × rows × features array."""
        X, Z = self.values, other.values
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows):
            apart = self.sizes[:, None] + other.sizes[None, :]
            total = apart + _shared_sums(X, Z, lambda x, z: term(x - z) - term(x) - term(z))
            # Equal rows cancel only to within rounding.
            return jnp.where(total > 8 * jnp.finfo(total.dtype).eps * apart, total, 0)

        @jax.checkpoint
        def add_feature(total: Array, feature: tuple[Array, Array]) -> tuple[Array, None]:
            x, z = feature
            return total + term(x[:, None] - z[None, :]), None

        zeros = jnp.zeros((X.shape[0], Z.shape[0]), X.dtype)
        return lax.scan(add_feature, zeros, (X.T, Z.T), unroll=8)[0]


def _shared_sums(X: Matrix, Z: Matrix, term: Callable[[Array, Array], Array]) -> Array:
    assert isinstance(X, SparseRows), "`as_matrix` gives both one form"
    assert isinstance(Z, SparseRows), "`as_matrix` gives both one form"
    return X.shared_sums(Z, term)
