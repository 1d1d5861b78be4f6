"""The standard kernels. Each formula works in the library of its arrays, NumPy or JAX."""

import math
import numbers
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxsvm.kernels.base import Kernel, positive
from jaxsvm.kernels.exp2 import exp2
from jaxsvm.rows.distances import pairwise_distances
from jaxsvm.rows.matrix import Matrix, MatrixLike, Table, aligned, as_matrix, dense
from jaxsvm.rows.points import Guard, Points, capped
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.control import throughout_batch

# A Matérn kernel is 0 long before this many widths, past which its polynomial could overflow.
FARTHEST = 1e4


def _parameter(value: ArrayLike | list[float] | tuple[float, ...]) -> ArrayLike:
    """Turn a list into an array, since it would be a pytree with a leaf for each feature."""
    return namespace(value).asarray(value) if isinstance(value, list | tuple) else value


class BuiltIn(Kernel):
    """A kernel of this library, whose formula works in NumPy as well as in JAX."""

    @property
    def has_numpy_form(self) -> bool:
        # A user's subclass is written in `jax.numpy`.
        return type(self).__module__.startswith("jaxsvm.")


class _InnerProductKernel(BuiltIn):
    """A kernel that is a function of ⟨x, z⟩."""

    def profile(self, inner: Array) -> Array:
        """Return the kernel's value at each of an array of inner products."""
        raise NotImplementedError

    def prepare(self, X: Matrix, centre: Array) -> Points:
        return Points.of(X)

    def between(self, rows: Points, columns: Points) -> Array:
        return self.profile(rows.inner(columns))

    def diagonal(self, rows: Points) -> Array:
        return self.profile(rows.sizes)


class Linear(_InnerProductKernel):
    """The linear kernel ⟨x, z⟩. It has no parameters, and its models have `weights`."""

    @property
    def is_linear(self) -> bool:
        # A subclass that changes the formula is an ordinary kernel.
        own = type(self)
        formula = (own.prepare, own.between, own.profile)
        return formula == (Linear.prepare, Linear.between, Linear.profile)

    def profile(self, inner: Array) -> Array:
        return inner


class Polynomial(_InnerProductKernel):
    """The polynomial kernel (γ⟨x, z⟩ + c)^d, which is positive semidefinite for c ≥ 0.

    Parameters
    ----------
    degree : int
        The degree d, which is 0 or more. It is static, so it has no derivative.
    gamma : float, default=1.0
        The positive factor γ.
    coef0 : float, default=1.0
        The constant c.
    """

    degree: int = eqx.field(static=True)
    gamma: ArrayLike = positive(default=1.0)
    coef0: ArrayLike = 1.0

    def __check_init__(self) -> None:
        if not isinstance(self.degree, numbers.Integral) or self.degree < 0:
            raise ValueError(f"degree must be a whole number, 0 or more, got {self.degree!r}.")

    def profile(self, inner: Array) -> Array:
        return _power(inner * self.gamma + self.coef0, int(self.degree))


def _power(base: Array, exponent: int) -> Array:
    """Raise to a power by repeated squaring, since NumPy's own is several times slower."""
    if exponent < 2:
        return base if exponent else namespace(base).ones_like(base)
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


class Sigmoid(_InnerProductKernel):
    """The sigmoid kernel tanh(γ⟨x, z⟩ + c), which in general is not positive semidefinite.

    Parameters
    ----------
    gamma : float, default=1.0
        The positive factor γ.
    coef0 : float, default=0.0
        The constant c.
    """

    gamma: ArrayLike = positive(default=1.0)
    coef0: ArrayLike = 0.0

    def profile(self, inner: Array) -> Array:
        return namespace(inner).tanh(inner * self.gamma + self.coef0)


class DistanceKernel(BuiltIn):
    """A kernel that is a function of (x − z) · scale."""

    @property
    def scale(self) -> Array:
        """The factor of the differences: one number, or one for each feature."""
        raise NotImplementedError

    def prepare(self, X: Matrix, centre: Array) -> Any:
        scale = self.scale
        if scale.shape not in ((), X.shape[1:]):
            raise ValueError(
                f"{type(self).__name__} takes one width, or one for each of the {X.shape[1]} "
                f"features, got shape {scale.shape}."
            )
        # Dense rows are scaled after they are subtracted, which keeps more digits.
        return X.scale_columns(scale) if isinstance(X, SparseRows) and scale.ndim else X

    def distances(self, X: Matrix, Z: Matrix, power: int) -> Array:
        """Return the matrix of Σₖ |(xₖ − zₖ) · scaleₖ|^power, for prepared rows."""
        is_scaled = isinstance(X, SparseRows) and self.scale.ndim
        return pairwise_distances(X, Z, np.ones((), X.dtype) if is_scaled else self.scale, power)


class Stationary(DistanceKernel):
    """The base class of kernels that are a function of the distance ‖(x − z) / σ‖.

    A subclass defines only `profile`. It gets fast distances, and a finite derivative at 0.

    Parameters
    ----------
    sigma : float or array of shape (n_features,)
        The positive width σ, or one for each feature.
    """

    sigma: ArrayLike = positive(converter=_parameter)

    @property
    def scale(self) -> Array:
        return 1 / namespace(self.sigma).asarray(self.sigma)

    def profile(self, distance: Array) -> Array:
        """Compute the kernel's value from the distance.

        Parameters
        ----------
        distance : array
            Distances between rows, in units of σ.

        Returns
        -------
        array of the same shape
            The kernel's value at each distance.
        """
        raise NotImplementedError(f"{type(self).__name__} must define profile(self, distance).")

    def between(self, rows: Any, columns: Any) -> Array:
        # These are direct differences, since the root would magnify an expanded square's rounding.
        squared = self.distances(rows, columns, 2)
        if namespace(squared) is np:
            return self.profile(np.sqrt(squared))
        # The root has no derivative at 0, which is on every Gram diagonal. The next term of the
        # series there is 0 too, but it gives the Hessian.
        apart = squared != 0
        values = self.profile(jnp.where(apart, jnp.sqrt(jnp.where(apart, squared, 1)), 0))
        return jnp.where(apart, values, values + 0.5 * self._curvature(squared.dtype) * squared)

    def _curvature(self, dtype: np.dtype) -> Array | float:
        """Return the profile's second derivative at 0, or 0 if it has none."""
        slope = jax.grad(lambda r: self.profile(r[None, None]).sum())
        second = jax.grad(slope)(jnp.zeros((), dtype))
        return jnp.where(jnp.isfinite(second), second, 0)

    def diagonal(self, rows: Any) -> Array:
        return self.profile(namespace(self, rows).zeros(rows.shape[0], rows.dtype))


class RBF(Stationary):
    """The Gaussian kernel exp(−‖x − z‖² / 2σ²).

    It needs no square root, so its values come from a matrix product. That makes it the quickest of
    the kernels of a distance.

    Parameters
    ----------
    sigma : float or array of shape (n_features,)
        The positive width σ, or one for each feature.
    """

    def __check_init__(self) -> None:
        if type(self).profile is not RBF.profile and type(self).between is RBF.between:
            raise TypeError(
                f"RBF computes its values without profile, so {type(self).__name__}'s would be "
                "ignored. Make it a subclass of Stationary."
            )

    @property
    def gamma(self) -> ArrayLike:
        """LIBSVM's parameter γ = 1 / 2σ²."""
        return 0.5 / self.sigma**2

    def profile(self, distance: Array) -> Array:
        return exp2(distance**2 / -math.log(4))

    @property
    def shared_scale(self) -> Array | float:
        """The part of the scale that `prepare` leaves to `between`, where a scalar costs less."""
        return 1.0 if (scale := self.scale).ndim else scale

    def prepare(self, X: Matrix, centre: Array) -> Points:
        X, given = super().prepare(X, centre), None
        if not isinstance(X, SparseRows):
            given = X
            X = X - centre[None, :] if centre.ndim else X
            X = capped(X * self.scale[None, :], 1) if self.scale.ndim else X
        points = Points.of(X)
        return points._replace(guard=Guard.of(points.sizes * self.shared_scale**2 / 2, given))

    def between(self, rows: Points, columns: Points) -> Array:
        if rows.guard is None or columns.guard is None:
            return _by_expansion(self, rows, columns)
        suffices = rows.guard.suffices(columns.guard)
        if isinstance(suffices, np.bool_):
            return (_by_expansion if suffices else _by_differences)(self, rows, columns)
        suffices = throughout_batch(suffices)
        return lax.cond(suffices, _by_expansion, _by_differences, self, rows, columns)

    def diagonal(self, rows: Points) -> Array:
        return namespace(rows.sizes).ones_like(rows.sizes)


def _by_expansion(kernel: RBF, rows: Points, columns: Points) -> Array:
    """Compute an RBF kernel from ‖x‖² + ‖z‖² − 2⟨x, z⟩, which is quick but may cancel."""
    return exp2(rows.squared_distances(columns, -(kernel.shared_scale**2) / math.log(4)))


def _by_differences(kernel: RBF, rows: Points, columns: Points) -> Array:
    """Compute an RBF kernel from x − z, which is accurate for any rows."""
    return exp2(kernel.distances(rows.given, columns.given, 2) / -math.log(4))


class Exponential(Stationary):
    """The exponential kernel exp(−‖x − z‖ / 2σ²), in which the norm is not squared.

    Parameters
    ----------
    sigma : float or array of shape (n_features,)
        The positive width σ, or one for each feature.
    """

    @property
    def gamma(self) -> ArrayLike:
        """The estimators' parameter γ = 1 / 2σ²."""
        return 0.5 / self.sigma**2

    @property
    def scale(self) -> Array:
        return 0.5 / namespace(self.sigma).asarray(self.sigma) ** 2

    def _curvature(self, dtype: np.dtype) -> float:
        return 0.0

    def profile(self, distance: Array) -> Array:
        return exp2(distance / -math.log(2))


class Matern(Stationary):
    """The Matérn kernel p(r) exp(−r), where r = √(2ν) ‖x − z‖ / σ.

    The polynomial p is 1 for ν = 0.5, 1 + r for ν = 1.5, and 1 + r + r²/3 for ν = 2.5.

    Parameters
    ----------
    sigma : float or array of shape (n_features,)
        The positive width σ, or one for each feature.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The smoothness ν. It is static, so it has no derivative.
    """

    nu: float = eqx.field(static=True, default=1.5)

    def __check_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}.")

    def profile(self, distance: Array) -> Array:
        r = namespace(distance).minimum(distance, FARTHEST) * math.sqrt(2 * self.nu)
        decay = exp2(r / -math.log(2))
        if self.nu == 0.5:
            return decay
        return decay * (1 + r if self.nu == 1.5 else 1 + r + r * r / 3)


class RationalQuadratic(Stationary):
    """The rational quadratic kernel (1 + ‖x − z‖² / 2ασ²)^−α, a mixture of RBFs of all widths.

    Parameters
    ----------
    sigma : float or array of shape (n_features,)
        The positive width σ, or one for each feature.
    alpha : float, default=1.0
        The positive exponent α. As it grows, the kernel tends to `RBF(sigma)`.
    """

    alpha: ArrayLike = positive(default=1.0)

    def profile(self, distance: Array) -> Array:
        xp = namespace(distance)
        return xp.exp(-xp.log1p(distance**2 / self.alpha / 2) * self.alpha)


class Laplacian(DistanceKernel):
    """The Laplacian kernel exp(−γ‖x − z‖₁).

    Parameters
    ----------
    gamma : float or array of shape (n_features,)
        The positive factor γ, or one for each feature.
    """

    gamma: ArrayLike = positive(converter=_parameter)

    @property
    def scale(self) -> Array:
        return namespace(self.gamma).asarray(self.gamma)

    def between(self, rows: Matrix, columns: Matrix) -> Array:
        return exp2(self.distances(rows, columns, 1) / -math.log(2))

    def diagonal(self, rows: Matrix) -> Array:
        return namespace(rows).ones(rows.shape[0], rows.dtype)


class Precomputed(Kernel):
    """The kernel to use when X already holds kernel values: X[i, j] is k(row i, training row j).

    The training input is then the square Gram matrix, and the input of a prediction has a column
    for each training row.
    """

    @property
    def is_precomputed(self) -> bool:
        return True

    def evaluate(self, x: Array, z: Array) -> Array:
        raise TypeError("Precomputed() stands alone as the kernel of a fit; it computes nothing.")

    def training_matrix(self, X: MatrixLike) -> Matrix:
        K = as_matrix(X, "X")
        if K.shape[0] != K.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, got {K.shape}.")
        # XLA reads the matrix many times, and would copy one that is not aligned each time.
        return aligned(K) if isinstance(K, np.ndarray) else K

    def subset(
        self, X: Table, rows: np.ndarray, training_rows: np.ndarray, take: object = None
    ) -> Table:
        return X[np.ix_(rows, training_rows)]

    def support_vectors(self, X: Table, support: np.ndarray) -> Table:
        return np.empty((0, 0))

    def with_held_out(self, X: MatrixLike, X_new: MatrixLike) -> MatrixLike:
        K = dense(as_matrix(X, "X"))
        new = dense(as_matrix(X_new, "The validation X", like=K))
        # The new rows are never fitted, so their kernel values with one another are not used.
        unused = np.zeros((len(new), len(new)), K.dtype)
        return namespace(K, new).block([[K, new.T], [new, unused]])
