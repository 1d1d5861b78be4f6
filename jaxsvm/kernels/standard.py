"""The standard kernels."""

import math
import numbers

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsvm.kernels.base import Kernel, positive
from jaxsvm.kernels.decay import halvings
from jaxsvm.rows.matrix import Matrix
from jaxsvm.rows.points import Points
from jaxsvm.rows.sparse import SparseRows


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

    @staticmethod
    def term(difference: Array) -> Array:
        return difference * difference

    @property
    def shared_scale(self) -> Array | float:
        """The part of the scale that `prepare` leaves. A scalar's derivative is cheaper there."""
        return 1.0 if self.scale.ndim else self.scale

    def prepare(self, X: Matrix, centre: Array) -> Points:
        scale = self.scale
        if scale.shape not in ((), X.shape[1:]):
            raise ValueError(
                f"{type(self).__name__} takes one width, or one for each of the {X.shape[1]} "
                f"features, got shape {scale.shape}."
            )
        if isinstance(X, SparseRows):
            return Points.of(X.scale_columns(scale) if scale.ndim else X, self.term)
        X = X - centre[None, :]
        return Points.of(X * scale[None, :] if scale.ndim else X, self.term)

    def diagonal(self, rows: Points) -> Array:
        return jnp.ones_like(rows.sizes)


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

    def between(self, rows: Points, columns: Points) -> Array:
        return halvings(rows.squared_distances(columns) * (-(self.shared_scale**2) / math.log(4)))


class Exponential(_DistanceKernel):
    """exp(−‖x − z‖ / 2σ²), the norm not squared, with σ a scalar or one per feature."""

    sigma: ArrayLike = positive(converter=_parameter)

    @property
    def scale(self) -> Array:
        return 0.5 / jnp.asarray(self.sigma) ** 2

    def between(self, rows: Points, columns: Points) -> Array:
        # Exact differences, because the root would magnify the rounding of an expanded square.
        squared = rows.distances(columns, self.term)
        # The root has no derivative at 0, which is on every Gram diagonal.
        apart = squared != 0
        distance = jnp.where(apart, jnp.sqrt(jnp.where(apart, squared, 1)), 0)
        return jnp.exp(-distance * self.shared_scale)


class Laplacian(_DistanceKernel):
    """exp(−γ‖x − z‖₁), with γ a scalar or one per feature."""

    gamma: ArrayLike = positive(converter=_parameter)

    @property
    def scale(self) -> Array:
        return jnp.asarray(self.gamma)

    @staticmethod
    def term(difference: Array) -> Array:
        # Unlike `abs`, this has the symmetric derivative 0 where two rows share a value.
        return difference * jnp.sign(difference)

    def between(self, rows: Points, columns: Points) -> Array:
        return jnp.exp(-rows.distances(columns, self.term) * self.shared_scale)


class Precomputed(Kernel):
    """Says that X already holds kernel values: X[i, j] is k(row i, training row j)."""

    def evaluate(self, x: Array, z: Array) -> Array:
        raise TypeError("Precomputed() stands alone as the kernel of a fit; it computes nothing.")
