"""The models that the fitting functions return: pytrees that pass through `jit`, `vmap`, `grad`."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxsvm.gram.offsets import without_offset
from jaxsvm.gram.operator import kernel_expansion
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.models.summaries import model_summary
from jaxsvm.rows.matrix import Matrix, MatrixLike, as_matrix, gathered, in_common_precision, take
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, process, sizes
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy, in_one_library, is_known, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers.report import Report

# From this share of rows that are no support vectors, leaving them out repays the copy.
FEWEST_SPARED = 0.5


class KernelMachine(eqx.Module):
    """The base of every fitted model that has a kernel.

    Attributes
    ----------
    kernel : Kernel
        The kernel of the fit.
    X : matrix of shape (n_rows, n_features)
        All the training rows, since a shape cannot depend on which are support vectors.
    dual_coef : array
        The coefficient of each training row, along the last axis.
    bias : array
        The constant term of each score.
    coef_unit : array
        The scale of the coefficients, which lets a warm start follow a change of C.
    """

    # The fields, besides X, whose last axis has an entry for each row.
    PER_ROW: ClassVar[tuple[str, ...]] = ("dual_coef",)
    # Whether the coefficients sum to 0, so that `gram.offsets` may move the rows.
    IGNORES_OFFSET: ClassVar[bool] = True

    kernel: Kernel
    X: Matrix
    dual_coef: Array
    bias: Array
    coef_unit: Array

    def __repr__(self) -> str:
        return model_summary(self)

    @property
    def alpha(self) -> Array:
        """The Lagrange multipliers, one for each entry of `dual_coef`."""
        return jnp.sign(self.dual_coef) * self.dual_coef

    @property
    def support(self) -> Array:
        """A mask of the support vectors. `alpha` is exactly zero elsewhere."""
        return self.dual_coef != 0

    def without_rows(self) -> Self:
        """Return a copy with an empty X, for work on its other arrays. It cannot predict."""
        return dataclasses.replace(self, X=np.empty((0, 0)))

    def _operands(self, X: Matrix, support: Array) -> tuple[Matrix, Matrix]:
        """Return new rows and the training rows, in one precision and ready for the kernel."""
        if len(self.X.shape) != 2 or support.ndim != 1:
            raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
        X, Z = in_common_precision(X, self.X)
        return X, self._without_offset(Z)

    def _without_offset(self, Z: Matrix) -> Matrix:
        """Return the training rows in the form that gives a linear model's w the most digits."""
        return without_offset(self.kernel, Z) if self.IGNORES_OFFSET else Z

    def _expand(self, X: Matrix, coef: Array, support: Array) -> Array:
        """Return Σᵢ coef[i] k(self.X[i], x) over the mask `support`, for each row x of X."""
        X, Z = self._operands(X, support)
        return kernel_expansion(self.kernel, X, Z, coef.astype(X.dtype), support)

    def _with_bias(self, sums: Array) -> Array:
        """Add the bias to each row's sums, whose precision may be higher than the model's."""
        return sums + namespace(self.bias).asarray(self.bias, sums.dtype)[None]

    def _hyperplane(self, coef: Array) -> Array:
        """Return w = Σᵢ coef[i] X[i]."""
        if not self.kernel.is_linear:
            raise AttributeError("Only a model with kernels.Linear() has weights.")
        return _combine_rows(coef, self._without_offset(in_one_library(self.X)))


M = TypeVar("M", bound=KernelMachine)


@compiled()
def _combine_rows(coef: Array, X: Matrix) -> Array:
    return X.combine_rows(coef) if isinstance(X, SparseRows) else coef @ X


@compiled()
def margin_of(model: KernelMachine, coef: Array) -> Array:
    """Return 1 / ‖w‖ for these coefficients of the model's rows, where ‖w‖² = coefᵀ K coef."""
    squared_norm = coef @ model._expand(model.X, coef, coef != 0)
    return jnp.maximum(squared_norm, 0) ** -0.5


def rows_for(model: KernelMachine, X: MatrixLike) -> Matrix:
    """Check a caller's new rows, and return them in the form of the model's training rows."""
    process.enter()
    rows = as_matrix(flat_rows(model.kernel, X), "X", like=model.X)
    if rows.shape[1] != model.X.shape[-1]:
        what = "training rows" if model.kernel.is_precomputed else "features"
        raise ValueError(
            f"X has {rows.shape[1]} columns, but the model has {model.X.shape[-1]} {what}."
        )
    return rows


def scoring(function: Callable[[M, Matrix], Array]) -> Callable[[M, Matrix], Array]:
    """Decorate a function of a model and rows, so that it runs where it is quickest.

    Many known rows on a CPU go to NumPy, which compiles nothing for their number. A few rows, as a
    service gets them, take one compiled call, and so does any number of rows on a GPU.
    """
    whole = compiled()(function)

    def scores(model: M, X: Matrix) -> Array:
        n_rows = X.shape[0]
        if n_rows <= sizes.FEWEST_PREDICTED or not is_known((model, X)):
            return whole(model, X)
        if not backends.current().is_cpu:
            # Padding lets nearby numbers of rows share one compilation.
            if isinstance(X, np.ndarray) and sizes.bucket(n_rows) > n_rows:
                X = gathered(X, sizes.padded(np.arange(n_rows)))
            return whole(model, X)[:n_rows]
        with np.errstate(all="ignore"):
            return in_jax(function(_on_support(in_numpy(model)), in_numpy(X)))

    return scores


def _on_support(model: M) -> M:
    """Drop the rows that are no support vectors if they are many, to spare preparing them."""
    # Sparse rows would be compiled for each number of them, and a batch is refused later.
    has_dense_rows = isinstance(model.X, np.ndarray) and not model.kernel.is_precomputed
    if not has_dense_rows or len(model.X.shape) != 2 or (support := model.support).ndim != 1:
        return model
    if not FEWEST_SPARED <= 1 - support.mean() < 1:
        return model
    per_row = {name: getattr(model, name)[..., support] for name in model.PER_ROW}
    return dataclasses.replace(model, X=take(model.X, np.flatnonzero(support)), **per_row)


def signs_of(scores: Array, at_zero: int) -> Array:
    """Return the sign of each score, with `at_zero` for a score of 0. NaN stays NaN."""
    scores = in_one_library(scores)
    xp = namespace(scores)
    return in_jax(xp.where(scores == 0, at_zero, xp.sign(scores)))


class Model(KernelMachine):
    """A fitted model with the score f(x) = Σᵢ dual_coef[i] k(X[i], x) + bias.

    The regression functions return this class, and f is then the prediction.

    Attributes
    ----------
    kernel : Kernel
        The kernel of the fit.
    X : matrix of shape (n_rows, n_features)
        The training rows.
    dual_coef : array of shape (n_rows,)
        The coefficient of each training row, which is 0 except at the support vectors.
    bias : scalar
        The constant term of f.
    report : Report
        How the solve ended.
    """

    report: Report

    @property
    def weights(self) -> Array:
        """The normal w of a linear kernel's hyperplane. Other kernels raise `AttributeError`."""
        return self._hyperplane(self.dual_coef)

    @property
    def margin(self) -> Array:
        """The distance 1 / ‖w‖, in feature space, from the hyperplane to where f = ±1."""
        return margin_of(self, self.dual_coef)

    def decision_function(self, X: MatrixLike) -> Array:
        """Compute the score f(x) of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, dense or sparse. For a precomputed kernel, they hold the kernel's values
            against the training rows.

        Returns
        -------
        array of shape (n_new,)
            The scores.
        """
        return _scores(self, rows_for(self, X))

    def predict(self, X: MatrixLike) -> Array:
        """Predict the target of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, as for `decision_function`.

        Returns
        -------
        array of shape (n_new,)
            The scores f(x).
        """
        return self.decision_function(X)


@scoring
def _scores(model: Model, X: Matrix) -> Array:
    return model._with_bias(model._expand(X, model.dual_coef, model.support))


class Classifier(Model):
    """A fitted `Model` of two classes, whose labels are −1 and +1."""

    def predict(self, X: MatrixLike) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, as for `decision_function`.

        Returns
        -------
        array of shape (n_new,)
            +1 where f > 0, NaN where f is NaN, and −1 elsewhere.
        """
        return signs_of(self.decision_function(X), at_zero=-1)


class OutlierDetector(Model):
    """A fitted `Model` of the region in which one class lies."""

    IGNORES_OFFSET: ClassVar[bool] = False

    def predict(self, X: MatrixLike) -> Array:
        """Predict whether each row is an inlier.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, as for `decision_function`.

        Returns
        -------
        array of shape (n_new,)
            +1 for an inlier, where f ≥ 0, and −1 for an outlier. It is NaN where f is NaN.
        """
        return signs_of(self.decision_function(X), at_zero=1)
