"""What the five exact estimators share: their arguments, their checks, and their record."""

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from jax.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.arguments import POSITIVE, KernelArguments, among, argument, at_least
from jaxsvm.estimators.base import Estimator
from jaxsvm.estimators.inputs import as_targets, check_weights, training_data
from jaxsvm.estimators.placement import Work
from jaxsvm.fitting.exact import ExactFit
from jaxsvm.fitting.kernel_checks import refuse_serial_numbers, symmetric
from jaxsvm.fitting.kernel_choice import (
    KernelArgument,
    KernelFunction,
    gamma_value,
    is_function,
    is_precomputed,
    named_kernel,
)
from jaxsvm.fitting.probabilities import Calibration
from jaxsvm.kernel_names import KERNELS
from jaxsvm.kernels import Linear, Precomputed
from jaxsvm.kernels.base import Kernel
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.models.fitted import FittedSVM, MatrixFunction
from jaxsvm.models.model import KernelMachine
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.votes import Votes
from jaxsvm.problem.formulations import Formulation
from jaxsvm.rows.matrix import MatrixLike, Table, count_rows, is_scipy_sparse, tidy
from jaxsvm.rows.moments import moments_of
from jaxsvm.runtime import process
from jaxsvm.runtime.arrays import Array
from jaxsvm.selection.folds import IndexPairs
from jaxsvm.solvers.settings import SOLVERS, Controls, Settings


def from_record(read: Callable[[FittedSVM], object]) -> property:
    """A fitted attribute."""

    def get(svm: "BaseSVM") -> object:
        check_is_fitted(svm)
        return read(svm._fitted)

    return property(get)


def _dual_coef(fitted: FittedSVM) -> Table:
    coef = fitted.sign * fitted.coef
    return type(fitted.vectors)(coef) if is_scipy_sparse(fitted.vectors) else coef


def _coef(fitted: FittedSVM) -> Table:
    if not isinstance(fitted.kernel, Linear):
        raise AttributeError("coef_ is only available when using a linear kernel")
    normals = fitted.sign * fitted.normals()
    # Writing to it would silently change nothing.
    (normals.data if is_scipy_sparse(normals) else normals).flags.writeable = False
    return normals


def _n_iter(fitted: FittedSVM) -> Array | int:
    return fitted.reports.iterations if fitted.votes else int(fitted.reports.iterations)


def _model(fitted: FittedSVM) -> KernelMachine:
    model = fitted.unpadded_model()
    return (
        model.as_binary() if isinstance(model, MulticlassModel) and model.n_classes == 2 else model
    )


def _matrix_function(function: KernelFunction, X: Any) -> MatrixFunction:
    """The model keeps its own rows, and parameters that a later `set_params` does not reach."""
    own = copy.deepcopy(function) if hasattr(function, "set_params") else function
    return MatrixFunction(own, X.copy() if hasattr(X, "copy") else X)


class BaseSVM(KernelArguments, Estimator):
    """A subclass names its formulation, whose parameters are among its arguments."""

    kernel: KernelArgument = argument("rbf", among(*KERNELS), callable)
    shrinking: bool = argument(True, "boolean")
    cache_size: float = argument(200, POSITIVE)
    max_iter: int = argument(-1, at_least(-1))
    solver: str = argument("auto", among(*SOLVERS))
    warm_start: bool = argument(False, "boolean")

    _formulation_class: ClassVar[type[Formulation]]

    support_ = from_record(lambda fitted: fitted.support)
    support_vectors_ = from_record(lambda fitted: fitted.vectors)
    n_support_ = from_record(lambda fitted: fitted.counts)
    intercept_ = from_record(lambda fitted: fitted.sign * fitted.bias)
    shape_fit_ = from_record(lambda fitted: fitted.training_shape)
    report_ = from_record(lambda fitted: fitted.report)
    fit_status_ = from_record(lambda fitted: int(not fitted.report.converged))
    dual_coef_, coef_, n_iter_, model_ = map(from_record, (_dual_coef, _coef, _n_iter, _model))

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def fit(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model. A weight of k counts a row k times, and a weight of 0 leaves it out."""
        with self._fitting(self._work(X)) as draft:
            draft._fit(X, y, sample_weight)
        return self

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        cv: IndexPairs | None = None,
    ) -> None:
        settings = self._settings()
        X, targets, own, weights = self._read(X, y, sample_weight)
        # Class weights do not enter gamma="scale", but a row that they leave out is left out.
        kernel = self._kernel_for(X, own)
        function, shape = None, getattr(X, "shape", (count_rows(X),))
        if is_function(self.kernel):
            function = _matrix_function(self.kernel, X)
            X = function(X)
        X = symmetric(X) if isinstance(kernel, Precomputed) else X
        names = self._formulation_class.parameters()
        start = vars(self).get("_fitted") if self.warm_start else None
        formulation = self._formulation(*(np.asarray(getattr(self, name), float) for name in names))
        fit = ExactFit(formulation, self.tol, settings, self._votes())
        fitted = fit(kernel, X, targets, weights, start, self._calibration(cv))
        if (threshold := getattr(self, "threshold", None)) is not None:
            fitted = fitted.with_threshold(threshold)
        self._fitted: FittedSVM = (
            fitted
            if function is None
            else dataclasses.replace(fitted, function=function, training_shape=shape)
        )

    def _formulation(self, *values: np.ndarray) -> Formulation:
        """Return the estimator's problem at these values of its parameters."""
        return self._formulation_class(*values)

    def _work(self, X: MatrixLike) -> Work:
        return Work.of_fit(X, self.kernel)

    def _settings(self) -> Settings:
        max_iter = None if self.max_iter == -1 else self.max_iter
        own = Controls(
            max_iter=max_iter, shrinking=bool(self.shrinking), cache_size=self.cache_size
        )
        return Settings.of(self.solver, self._controls() | own)

    def _read(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> tuple[Table, np.ndarray, np.ndarray, np.ndarray]:
        """The checked rows, their targets, their own weights, and those times their classes'."""
        X, y = self._validate_training(X, y)
        own = check_weights(sample_weight, count_rows(X))
        targets, weights = self._targets(y, own)
        return X, targets, np.where(weights > 0, own, 0), weights

    def _targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers that the core takes for y, and each row's whole weight."""
        return as_targets(y), weights

    def _votes(self) -> Votes | None:
        """For the classes that `_targets` found."""
        return None

    def _calibration(self, cv: IndexPairs | None) -> Calibration | None:
        return None

    def _validate_training(self, X: MatrixLike, y: ArrayLike | None) -> tuple[Table, Any]:
        if is_function(self.kernel):  # its rows may be anything, such as strings
            self.__dict__.pop("n_features_in_", None)
            check_consistent_length(X, y)
            return X, None if y is None else validate_data(self, y=y)
        rows, y = training_data(self, self._flattened(X), y)
        if is_precomputed(self.kernel) and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, got shape {rows.shape}.")
        return tidy(rows, dense=is_precomputed(self.kernel)), y

    def _kernel_for(self, X: Table, weights: np.ndarray) -> Kernel:
        """It also sets `_gamma`, which programs read from scikit-learn's estimators."""
        self._gamma = 0.0
        if isinstance(self.kernel, str) and self.kernel == "linear" and not np.ndim(self.gamma):
            return Linear()
        if not isinstance(self.kernel, str) or is_precomputed(self.kernel):
            return self._traced(self.kernel) if isinstance(self.kernel, Kernel) else Precomputed()
        gamma = gamma_value(self.kernel, self.gamma, X.shape[1], partial(moments_of, X, weights))
        self._gamma = 0.0 if isinstance(gamma, np.ndarray) else gamma
        return named_kernel(self.kernel, gamma, self.degree, self.coef0)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        """From the model's scores, as rows × pairs or rows × 1."""
        return scores[:, 0]

    def _evaluate(self, X: MatrixLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`function` of the model's scores, over X."""
        return self._predict(X, lambda fitted, rows: fitted.scores(rows, function))

    def _predict(
        self, X: MatrixLike, predict: Callable[[FittedSVM, Table], np.ndarray]
    ) -> np.ndarray:
        """`predict` of the record and the checked rows, on the estimator's device and threads."""
        check_is_fitted(self)
        fitted = self._fitted
        if fitted.function is None:
            fitted, X = fitted.as_wide_as(self._validate_new(X))
            if self.device is None and fitted.is_light_work(X):
                process.enter()
                return predict(fitted, X)
        # A precomputed kernel's values are only summed.
        n_vectors = 1 if isinstance(fitted.kernel, Precomputed) else len(fitted.support)
        with self._placed(Work.of_prediction(X, n_vectors)):
            return predict(fitted, X)

    def _validate_new(self, X: MatrixLike) -> Table:
        takes_matrix = isinstance(self._fitted.kernel, Precomputed)
        if takes_matrix and hasattr(self, "n_features_in_"):
            is_table = getattr(X, "ndim", None) == 2
            width = np.shape(X if is_table else check_array(X, ensure_all_finite=False))[1]
            if width != self.n_features_in_:
                raise ValueError(
                    f"X has {width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input: one for each training row."
                )
        elif takes_matrix:
            refuse_serial_numbers(check_array(X, accept_sparse="csr"))
        return tidy(self._validate_rows(flat_rows(self._fitted.kernel, X)), dense=takes_matrix)
