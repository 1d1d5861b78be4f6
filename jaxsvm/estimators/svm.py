"""What the five exact estimators share: their arguments, their checks, and their record."""

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.arguments import POSITIVE, among, argument, at_least
from jaxsvm.estimators.inputs import as_targets, check_weights, training_data
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.predictor import KernelPredictor
from jaxsvm.fitting.exact import ExactFit
from jaxsvm.fitting.kernel_checks import refuse_serial_numbers, symmetric
from jaxsvm.fitting.kernel_choice import KernelArgument, is_function, is_precomputed
from jaxsvm.fitting.probabilities import Calibration
from jaxsvm.kernel_names import KERNELS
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
from jaxsvm.selection.folds import IndexPairs
from jaxsvm.solvers.settings import SOLVERS, Controls, Settings


def from_record(read: Callable[[FittedSVM], object]) -> property:
    """Return a fitted attribute that is read from the estimator's record."""

    def get(svm: "BaseSVM") -> object:
        check_is_fitted(svm)
        return read(svm._fitted)

    return property(get, doc="A fitted attribute, which the class's docstring describes.")


def _dual_coef(fitted: FittedSVM) -> Table:
    """Return the coefficients in scikit-learn's signs, and sparse if the support vectors are."""
    coef = fitted.sign * fitted.coef
    return type(fitted.vectors)(coef) if is_scipy_sparse(fitted.vectors) else coef


def _coef(fitted: FittedSVM) -> Table:
    """Return a linear kernel's weights, in scikit-learn's signs."""
    if not fitted.kernel.is_linear:
        raise AttributeError("coef_ is only available when using a linear kernel")
    normals = fitted.sign * fitted.normals()
    # Writing to it would silently change nothing.
    (normals.data if is_scipy_sparse(normals) else normals).flags.writeable = False
    return normals


def _n_iter(fitted: FittedSVM) -> object:
    return fitted.reports.iterations if fitted.votes else int(fitted.reports.iterations)


def _model(fitted: FittedSVM) -> KernelMachine:
    """Return the pytree, which for two classes is the one that `fit_svc` would give."""
    model = fitted.unpadded_model()
    return (
        model.as_binary() if isinstance(model, MulticlassModel) and model.n_classes == 2 else model
    )


class BaseSVM(KernelPredictor):
    """An exact kernel SVM. A subclass names its formulation, and has its parameters as arguments.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="rbf"
        One of "rbf", "linear", "poly", "sigmoid", "laplacian", "exponential", "tanimoto" and
        "precomputed", or a function from two sets of rows to their kernel matrix, or an object from
        `jaxsvm.kernels`. An object ignores `gamma`, `degree` and `coef0`, and its own fields are
        parameters for any search, such as `kernel__sigma`.
    shrinking : bool, default=True
        Whether SMO may set aside rows that are far from the margin.
    cache_size : float, default=200
        The megabytes of kernel values to keep. A GPU keeps more, unless this is lowered.
    max_iter : int, default=-1
        The most steps for each QP. −1 stands for 10 million, or 100 a row if that is more.
    solver : {"auto", "smo", "newton", "osqp"}, default="auto"
        The algorithm. "auto" starts with SMO, and turns to Newton's method if that is slow.
    warm_start : bool, default=False
        Whether `fit` starts from the last fit's coefficients, matched by the rows' indices.

    Attributes
    ----------
    support_ : ndarray of shape (n_vectors,)
        The indices of the support vectors among the rows that `fit` was given.
    support_vectors_ : array or sparse matrix of shape (n_vectors, n_features)
        Those rows. It is empty if the kernel is precomputed, or is a function of two sets of rows.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : array or sparse matrix of shape (1, n_vectors)
        The coefficients in f(x) = Σⱼ dual_coef_[0, j] k(support_vectors_[j], x) + intercept_[0].
    intercept_ : ndarray of shape (1,)
        The constant term of f.
    coef_ : array or sparse matrix of shape (1, n_features)
        The weight of each feature, for the linear kernel only. It cannot be written to.
    n_iter_ : int
        The solver's steps.
    report_ : Report
        How the solve ended: its status, its KKT violation and its duality gap.
    fit_status_ : int
        0 if the fit converged, and else 1.
    shape_fit_ : tuple of int
        The shape of the training X.
    model_ : Model or MulticlassModel
        The model as a pytree over the support vectors, in JAX's current precision. With two
        classes, its +1 is `classes_[1]`.
    """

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

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        cv: IndexPairs | None = None,
    ) -> None:
        """Check the data, choose the kernel, and keep the record of the fit."""
        settings, function = self._settings(), None
        given, targets, own, weights = self._read(X, y, sample_weight)
        if is_function(self.kernel):
            # The model keeps its own rows, and parameters that a later `set_params` cannot reach.
            kept = copy.deepcopy(self.kernel) if hasattr(self.kernel, "set_params") else self.kernel
            function = MatrixFunction(kept, given.copy() if hasattr(given, "copy") else given)
        rows = given if function is None else function(given)
        # Class weights do not enter gamma="scale", but a row that they leave out is left out.
        kernel = self._kernel_for(rows, own)
        rows = symmetric(rows) if kernel.is_precomputed else rows

        names = self._formulation_class.parameters()
        formulation = self._formulation(*(np.asarray(getattr(self, name), float) for name in names))
        fit = ExactFit(formulation, self.tol, settings, self._votes())
        start = vars(self).get("_fitted") if self.warm_start else None
        self._fitted: FittedSVM = fit(kernel, rows, targets, weights, start, self._calibration(cv))
        if (threshold := getattr(self, "threshold", None)) is not None:
            self._fitted = self._fitted.with_threshold(threshold)
        if function is not None:
            shape = getattr(given, "shape", (count_rows(given),))
            self._fitted = dataclasses.replace(
                self._fitted, function=function, training_shape=shape
            )

    def _formulation(self, *values: np.ndarray) -> Formulation:
        """Return the estimator's problem at these values of its parameters."""
        return self._formulation_class(*values)

    def _work(self, X: MatrixLike) -> Work:
        return Work.of_fit(X, self.kernel)

    def _settings(self) -> Settings:
        """Return the solver's settings, and start the clock of `max_time`."""
        max_iter = None if self.max_iter == -1 else self.max_iter
        own = Controls(
            max_iter=max_iter, shrinking=bool(self.shrinking), cache_size=self.cache_size
        )
        return Settings.of(self.solver, self._controls() | own)

    def _read(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> tuple[Table, np.ndarray, np.ndarray, np.ndarray]:
        """Return the checked rows, their targets, their weights, and those times class weights."""
        X, y = self._validate_training(X, y)
        own = check_weights(sample_weight, count_rows(X))
        targets, weights = self._targets(y, own)
        return X, targets, np.where(weights > 0, own, 0), weights

    def _targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers that the solvers take for y, and the weights times class weights."""
        return as_targets(y), weights

    def _votes(self) -> Votes | None:
        """Return how a classifier decides among the classes that `_targets` found."""
        return None

    def _calibration(self, cv: IndexPairs | None) -> Calibration | None:
        """Return how a classifier's probabilities are to be calibrated, if it has any."""
        return None

    def _validate_training(self, X: MatrixLike, y: ArrayLike | None) -> tuple[Table, Any]:
        """Check the training rows and y, and note their columns."""
        if is_function(self.kernel):  # Its rows may be anything, such as strings.
            self.__dict__.pop("n_features_in_", None)
            check_consistent_length(X, y)
            return X, None if y is None else validate_data(self, y=y)
        rows, y = training_data(self, self._flattened(X), y)
        if is_precomputed(self.kernel) and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, got shape {rows.shape}.")
        return tidy(rows, dense=is_precomputed(self.kernel)), y

    def _kernel_for(self, X: Table, weights: np.ndarray) -> Kernel:
        """Return the kernel for these rows. It sets `_gamma`, as scikit-learn's estimators do."""
        given: Any = "precomputed" if is_function(self.kernel) else self.kernel
        kernel, gamma = self._kernel_and_gamma(given, X.shape[1], partial(moments_of, X, weights))
        self._gamma = 0.0 if isinstance(gamma, np.ndarray) else gamma
        return kernel

    def _evaluate(self, X: MatrixLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return `function` of the model's scores for new rows. It is applied a tile at a time."""
        return self._apply(X, lambda fitted, rows: fitted.scores(rows, function))

    def _apply(self, X: MatrixLike, method: Callable[[FittedSVM, Table], np.ndarray]) -> np.ndarray:
        """Call `method` with the record and the checked rows, on the right device and threads."""
        check_is_fitted(self)
        fitted = self._fitted
        if fitted.function is None:
            fitted, X = fitted.as_wide_as(self._validate_new(X))
            # Choosing a device and threads would take longer than a small prediction.
            if self.device is None and fitted.is_light_work(X):
                process.enter()
                return method(fitted, X)
        # A precomputed kernel's values are only summed.
        n_vectors = 1 if fitted.kernel.is_precomputed else len(fitted.support)
        with self._placed(Work.of_prediction(X, n_vectors)):
            return method(fitted, X)

    def _validate_new(self, X: MatrixLike) -> Table:
        """Check new rows. A model that was read from a LIBSVM file has no `n_features_in_`."""
        takes_matrix = self._fitted.kernel.is_precomputed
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
