"""The standard kernels."""

import math
import numbers
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsvm.kernels.base import Kernel, positive
from jaxsvm.kernels.decay import halvings
from jaxsvm.rows.matrix import Matrix
from jaxsvm.rows.points import (
    UNROLL,
    Fingerprinted,
    Guard,
    Points,
    Term,
    capped,
    distances,
    size,
    squared_size,
)
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.control import throughout_batch

# Up to this many, direct differences are as fast as a matrix product.
FEW_FEATURES = 16


def _parameter(value: ArrayLike | list[float] | tuple[float, ...]) -> ArrayLike:
    # A list would become one pytree leaf per feature.
    return jnp.asarray(value) if isinstance(value, list | tuple) else value


class _InnerProductKernel(Kernel):
    """A function of ⟨x, z⟩."""

    def profile(self, inner: Array) -> Array:
        raise NotImplementedError

    def prepare(self, X: Matrix, centre: Array) -> Points:
        return Points.of(X)

    def between(self, rows: Points, columns: Points) -> Array:
        return self.profile(rows.inner(columns))

    def diagonal(self, rows: Points) -> Array:
        return self.profile(rows.sizes)


class Linear(_InnerProductKernel):
    """⟨x, z⟩."""

    def profile(self, inner: Array) -> Array:
        return inner


class Polynomial(_InnerProductKernel):
    """(γ⟨x, z⟩ + c)^d, which is positive semidefinite for c ≥ 0."""

    degree: int = eqx.field(static=True)
    gamma: ArrayLike = positive(default=1.0)
    coef0: ArrayLike = 1.0

    def __check_init__(self) -> None:
        if not isinstance(self.degree, numbers.Integral) or self.degree < 0:
            raise ValueError(f"degree must be a whole number, 0 or more, got {self.degree!r}.")

    def profile(self, inner: Array) -> Array:
        return (inner * self.gamma + self.coef0) ** int(self.degree)


class Sigmoid(_InnerProductKernel):
    """tanh(γ⟨x, z⟩ + c), which in general is not positive semidefinite."""

    gamma: ArrayLike = positive(default=1.0)
    coef0: ArrayLike = 0.0

    def profile(self, inner: Array) -> Array:
        return jnp.tanh(inner * self.gamma + self.coef0)


class _DistanceKernel(Kernel):
    """A function of (x − z) · scale that is 1 at x = z. The scale may differ by feature."""

    @property
    def scale(self) -> Array:
        raise NotImplementedError

    def prepare(self, X: Matrix, centre: Array) -> Any:
        scale = self.scale
        if scale.shape not in ((), X.shape[1:]):
            raise ValueError(
                f"{type(self).__name__} takes one width, or one for each of the {X.shape[1]} "
                f"features, got shape {scale.shape}."
            )
        return X.scale_columns(scale) if isinstance(X, SparseRows) and scale.ndim else X

    def distances(self, X: Matrix, Z: Matrix, term: Term, unroll: int = UNROLL) -> Array:
        """Σₖ term((xₖ − zₖ) · scale), for a term that is a power of its argument's size."""
        scale = self.scale
        if scale.ndim:
            is_scaled = isinstance(X, SparseRows)
            return distances(X, Z, term, jnp.ones((), X.dtype) if is_scaled else scale, unroll)
        # A factor of 1 carries a scalar's derivative, which is cheaper outside the sum.
        fixed = lax.stop_gradient(scale)
        factor = 1 + (scale - fixed) / jnp.where(fixed > 0, fixed, 1)
        return distances(X, Z, term, fixed, unroll) * term(factor)

    def diagonal(self, rows: Any) -> Array:
        return jnp.ones(rows.shape[0], rows.dtype)


class RBF(_DistanceKernel):
    """exp(−‖x − z‖² / 2σ²), with σ a scalar or one per feature."""

    sigma: ArrayLike = positive(converter=_parameter)

    @property
    def gamma(self) -> ArrayLike:
        """LIBSVM's parameter, 1 / 2σ²."""
        return 0.5 / self.sigma**2

    @property
    def scale(self) -> Array:
        return 1 / jnp.asarray(self.sigma)

    @property
    def shared_scale(self) -> Array | float:
        """The part of the scale that `prepare` leaves. A scalar's derivative is cheaper there."""
        return 1.0 if self.scale.ndim else self.scale

    def prepare(self, X: Matrix, centre: Array) -> Points:
        X, given = super().prepare(X, centre), None
        if not isinstance(X, SparseRows):
            X, given = X - centre[None, :], X
            X = capped(X * self.scale[None, :], 1) if self.scale.ndim else X
        points = Points.of(X)
        return points._replace(guard=Guard.of(points.sizes * self.shared_scale**2 / 2, given))

    def between(self, rows: Points, columns: Points) -> Array:
        if rows.guard is None or columns.guard is None:
            return _by_expansion(self, rows, columns)
        suffices = throughout_batch(rows.guard.suffices(columns.guard))
        return lax.cond(suffices, _by_expansion, _by_differences, self, rows, columns)

    def diagonal(self, rows: Points) -> Array:
        return jnp.ones_like(rows.sizes)


def _by_expansion(kernel: RBF, rows: Points, columns: Points) -> Array:
    return halvings(rows.squared_distances(columns) * (-(kernel.shared_scale**2) / math.log(4)))


def _by_differences(kernel: RBF, rows: Points, columns: Points) -> Array:
    # Not unrolled, since it is always compiled and seldom run.
    squared = kernel.distances(rows.given, columns.given, squared_size, unroll=1)
    return halvings(squared / -math.log(4))


class Exponential(_DistanceKernel):
    """exp(−‖x − z‖ / 2σ²), the norm not squared, with σ a scalar or one per feature."""

    sigma: ArrayLike = positive(converter=_parameter)

    @property
    def gamma(self) -> ArrayLike:
        """The estimators' parameter, 1 / 2σ²."""
        return 0.5 / self.sigma**2

    @property
    def scale(self) -> Array:
        return 0.5 / jnp.asarray(self.sigma) ** 2

    def prepare(self, X: Matrix, centre: Array) -> Matrix | Fingerprinted:
        X = super().prepare(X, centre)
        if isinstance(X, SparseRows) or X.shape[1] <= FEW_FEATURES:
            return X
        return Fingerprinted.of(X, centre, self.scale)

    def between(self, rows: Any, columns: Any) -> Array:
        if isinstance(rows, Fingerprinted):
            expanded, suffices = rows.squared_distances(columns)
            squared = lax.cond(
                throughout_batch(suffices),
                lambda: expanded,
                lambda: self.distances(rows.given, columns.given, squared_size, unroll=1),
            )
        else:
            squared = self.distances(rows, columns, squared_size)
        # The root has no derivative at 0, which is on every Gram diagonal.
        apart = squared != 0
        return halvings(jnp.where(apart, jnp.sqrt(jnp.where(apart, squared, 1)), 0) / -math.log(2))

    def diagonal(self, rows: Any) -> Array:
        return super().diagonal(rows.given if isinstance(rows, Fingerprinted) else rows)


class Laplacian(_DistanceKernel):
    """exp(−γ‖x − z‖₁), with γ a scalar or one per feature."""

    gamma: ArrayLike = positive(converter=_parameter)

    @property
    def scale(self) -> Array:
        return jnp.asarray(self.gamma)

    def between(self, rows: Matrix, columns: Matrix) -> Array:
        return halvings(self.distances(rows, columns, size) / -math.log(2))


class Precomputed(Kernel):
    """Says that X already holds kernel values: X[i, j] is k(row i, training row j)."""

    def evaluate(self, x: Array, z: Array) -> Array:
        raise TypeError("Precomputed() stands alone as the kernel of a fit; it computes nothing.")
