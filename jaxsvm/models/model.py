"""Fitted models: immutable pytrees that pass through `jit`, `vmap` and `grad`."""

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
from jaxsvm.rows.matrix import Matrix, MatrixLike, as_matrix, combine_rows, take
from jaxsvm.runtime import backends, process, sizes
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy, in_one_library, is_known, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers.report import Report

# From this share of rows that are no support vectors, leaving them out repays the copy.
FEWEST_SPARED = 0.5


class KernelMachine(eqx.Module):
    """What every fitted model holds."""

    # The fields, besides X, whose last axis has an entry for each row.
    PER_ROW: ClassVar[tuple[str, ...]] = ("dual_coef",)
    # Whether its coefficients sum to 0, so that `offsets` applies.
    IGNORES_OFFSET: ClassVar[bool] = True

    kernel: Kernel
    X: Matrix
    dual_coef: Array
    bias: Array
    coef_unit: Array  # lets a warm start follow a change of C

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
        """For work on its other arrays, since the rows may be large."""
        return dataclasses.replace(self, X=np.empty((0, 0)))

    def _expand(self, X: Matrix, coef: Array, columns: Array) -> Array:
        """Σᵢ coef[i] k(self.X[i], x) over the mask `columns`."""
        if len(self.X.shape) != 2 or columns.ndim != 1:
            raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
        dtype = jnp.result_type(X.dtype, self.X.dtype)
        X, Z = (rows if rows.dtype == dtype else rows.astype(dtype) for rows in (X, self.X))
        return kernel_expansion(self.kernel, X, self._vectors(Z), coef.astype(dtype), columns)

    def _vectors(self, Z: Matrix) -> Matrix:
        """The training rows in the form that gives w the most digits."""
        return without_offset(self.kernel, Z) if self.IGNORES_OFFSET else Z

    def _hyperplane(self, coef: Array) -> Array:
        if not self.kernel.is_linear:
            raise AttributeError("Only a model with kernels.Linear() has weights.")
        return _combine_rows(coef, self._vectors(in_one_library(self.X)))


M = TypeVar("M", bound=KernelMachine)


def rows_for(model: KernelMachine, X: MatrixLike) -> Matrix:
    """New rows, in the form of the training rows."""
    process.enter()
    rows = as_matrix(flat_rows(model.kernel, X), "X", like=model.X)
    if rows.shape[1] != model.X.shape[-1]:
        what = "training rows" if model.kernel.is_precomputed else "features"
        raise ValueError(
            f"X has {rows.shape[1]} columns, but the model has {model.X.shape[-1]} {what}."
        )
    return rows


def scoring(function: Callable[[M, Matrix], Array]) -> Callable[[M, Matrix], Array]:
    """A function of a model and rows. The host walks the tiles of many known rows.

    A few rows, as a service gets them, take one compiled call: it is several times quicker. So does
    any number of rows on a card, where the model then stays.
    """
    whole = compiled()(function)

    def scores(model: M, X: Matrix) -> Array:
        if X.shape[0] <= sizes.FEWEST_PREDICTED or not is_known((model, X)):
            return whole(model, X)
        if not backends.current().is_cpu:
            rows = _in_bucket(X) if isinstance(X, np.ndarray) else X
            return whole(model, rows)[: X.shape[0]]
        with np.errstate(all="ignore"):
            return in_jax(function(_of_support(in_numpy(model)), in_numpy(X)))

    return scores


def _in_bucket(X: np.ndarray) -> np.ndarray:
    """So that nearby numbers of rows share one compilation."""
    rows = sizes.padded(np.arange(len(X)))
    return X if len(rows) == len(X) else X[rows]


def on_rows(model: M, rows: np.ndarray) -> M:
    """The model of these training rows alone."""
    per_row = {name: getattr(model, name)[..., rows] for name in model.PER_ROW}
    return dataclasses.replace(model, X=take(model.X, rows), **per_row)


def _of_support(model: M) -> M:
    """So that the kernel prepares no other row. Sparse rows would be compiled for each number."""
    if not isinstance(model.X, np.ndarray) or model.kernel.is_precomputed:
        return model
    if model.X.ndim != 2 or (support := model.support).ndim != 1:  # a batch, which is refused later
        return model
    spares_many = FEWEST_SPARED <= 1 - support.mean() < 1
    return on_rows(model, np.flatnonzero(support)) if spares_many else model


class Model(KernelMachine):
    """f(x) = Σᵢ dual_coef[i] k(X[i], x) + bias. For regression, f is the prediction."""

    report: Report

    @property
    def weights(self) -> Array:
        """w, the normal of a linear kernel's hyperplane."""
        return self._hyperplane(self.dual_coef)

    @property
    def margin(self) -> Array:
        """1 / ‖w‖, the distance in feature space from the hyperplane to where f = ±1."""
        return _margin(self)

    def decision_function(self, X: MatrixLike) -> Array:
        """f(x) for each row of X."""
        return _scores(self, rows_for(self, X))

    def predict(self, X: MatrixLike) -> Array:
        """f(x) for each row of X."""
        return self.decision_function(X)


class Classifier(Model):
    """A model of two classes."""

    def predict(self, X: MatrixLike) -> Array:
        """+1 where f > 0, and −1 elsewhere; NaN where f is."""
        return in_jax(_signs(in_one_library(self.decision_function(X)), -1))


class OutlierDetector(Model):
    """A model of where one class lies."""

    IGNORES_OFFSET: ClassVar[bool] = False

    def predict(self, X: MatrixLike) -> Array:
        """+1 for an inlier, where f ≥ 0, and −1 for an outlier; NaN where f is."""
        return in_jax(_signs(in_one_library(self.decision_function(X)), 1))


def _signs(scores: Array, at_zero: int) -> Array:
    xp = namespace(scores)
    return xp.where(scores == 0, at_zero, xp.sign(scores))


_combine_rows = compiled()(combine_rows)


@scoring
def _scores(model: Model, X: Matrix) -> Array:
    return model._expand(X, model.dual_coef, model.support) + model.bias


@compiled()
def _margin(model: Model) -> Array:
    squared_norm = model.dual_coef @ model._expand(model.X, model.dual_coef, model.support)
    return jnp.maximum(squared_norm, 0) ** -0.5
