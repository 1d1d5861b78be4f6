"""What the five estimators share: one path from the caller's arrays to the core and back."""

import copy
import dataclasses
import time
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _num_samples, check_is_fitted, validate_data

from jaxsvm.estimators import kernel_choice
from jaxsvm.estimators.devices import PLACEMENT, OnDevice, work_of
from jaxsvm.estimators.kernel_choice import is_function, is_precomputed
from jaxsvm.estimators.outcome import raise_or_warn
from jaxsvm.estimators.prediction import Predictor, finite, in_tiles, on_padded
from jaxsvm.estimators.shortcuts import Merged, without_zeros
from jaxsvm.estimators.training import Training, all_or_nothing, check_weights, tidy, widened
from jaxsvm.kernels import Kernel, Linear, Precomputed
from jaxsvm.models.model import Model
from jaxsvm.problem.formulations import Formulation
from jaxsvm.rows.matrix import as_matrix, take
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.control import on_host, steering
from jaxsvm.solvers.settings import SOLVERS

POSITIVE = [Interval(Real, 0, None, closed="neither")]
POSITIVE_OR_INFINITE = [Interval(Real, 0, None, closed="right")]
FRACTION = [Interval(Real, 0, 1, closed="right")]


class BaseSVM(OnDevice):
    """A subclass gives `_targets`, `_solve` and `_predictions`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": [StrOptions(set(kernel_choice.ALL_NAMES.values())), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [
            StrOptions({"scale", "auto"}),
            Interval(Real, 0, None, closed="left"),
            "array-like",
        ],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": POSITIVE,
        "shrinking": ["boolean"],
        "cache_size": POSITIVE,
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "solver": [StrOptions(set(SOLVERS))],
        "max_time": [*POSITIVE, None],
        "warm_start": ["boolean"],
        **PLACEMENT,
    }
    _formulation_class: ClassVar[type[Formulation]]
    _model_class: ClassVar[type[Model]] = Model
    # The model over its support vectors, padded, and in NumPy so that it stays in float64.
    _model: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts a row k times, and a weight of 0 leaves it out."""
        self._validate_params()
        with self._placed(work_of(X)), all_or_nothing(self) as draft:
            draft._fit(X, y, sample_weight)
        return self

    def _targets(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers that the core takes for y, and each row's whole weight."""
        raise NotImplementedError

    def _solve(self, training: Training, **options: Any) -> Any:
        raise NotImplementedError

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        """From the model's scores, as rows × pairs or rows × 1."""
        raise NotImplementedError

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, Any, Any]:
        """The checked rows, their targets, their own weights, and those times their classes'."""
        X, y = self._validate_training(X, y)
        sample_weight = check_weights(sample_weight, _num_samples(X))
        targets, weights = self._targets(y, sample_weight)
        return X, targets, sample_weight, weights

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        started = time.monotonic()
        X, targets, sample_weight, weights = self._read(X, y, sample_weight)
        self.shape_fit_ = getattr(X, "shape", (_num_samples(X),))
        # Class weights do not enter gamma="scale", but a row that they leave out is left out.
        kernel = self._kernel_for(X, np.where(weights > 0, sample_weight, 0))
        rows = self._kernel_rows(X) if isinstance(kernel, Precomputed) else X
        training = Training.of(kernel, rows, targets, weights)
        kernel_choice.check_mercer(kernel, training.X, len(training.rows), self.solver)

        model = self._solve_quickly(training, self._start(training), **self._options(started))
        self.report_ = model.report
        raise_or_warn(self.report_)
        self._store(model, training, rows)
        self._finish(model, training)
        self._rebuild()
        self._calibrate(model, training, started)

    def _solve_quickly(self, training: Training, init: Any, **options: Any) -> Any:
        """`_solve` by the shortcuts that apply. The model is in NumPy, and lacks its rows."""
        if merged := Merged.of(training):
            training, init = merged.training, merged.gather(init)
        compact = training._replace(X=without_zeros(training.kernel, training.X))
        solve = steering(lambda rows, start: self._solve(rows, init=start, **options))
        model = dataclasses.replace(solve(compact, init), X=None)
        model = jax.tree.map(np.asarray, model)
        if not merged:
            return model
        is_hard = getattr(self, "C", None) == np.inf
        limits = np.full(model.dual_coef.shape, np.inf) if is_hard else self._limits(model)
        return merged.spread(model, limits)

    def _limits(self, model: Any) -> np.ndarray:
        """The bound on each entry of `dual_coef`, for a weight of 1."""
        return np.broadcast_to(model.coef_unit, model.dual_coef.shape)

    def _finish(self, model: Any, training: Training) -> None:
        """Set the attributes that only some estimators have."""

    def _calibrate(self, model: Any, training: Training, started: float) -> None:
        """Fit probabilities, if the estimator has them."""

    def _validate_training(self, X: Any, y: Any) -> tuple[Any, Any]:
        if is_function(self.kernel):  # its rows may be anything, such as strings
            self.__dict__.pop("n_features_in_", None)
            check_consistent_length(X, y)
            return X, None if y is None else validate_data(self, y=y)
        checked = validate_data(self, X, y, dtype=np.float64, accept_sparse="csr")
        X, y = (checked, None) if y is None else checked
        if is_precomputed(self.kernel) and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, got shape {X.shape}.")
        return tidy(X, dense=is_precomputed(self.kernel)), y

    def _kernel_for(self, X: Any, weights: np.ndarray) -> Kernel:
        self._function, self._function_rows, self._gamma = None, None, 0.0
        if is_function(self.kernel) or is_precomputed(self.kernel):
            return Precomputed()
        if isinstance(self.kernel, Kernel):
            return self.kernel
        moments = partial(kernel_choice.moments_of, X, weights)
        gamma = kernel_choice.gamma_value(self.kernel, self.gamma, X.shape[1], moments)
        self._gamma = 0.0 if isinstance(gamma, np.ndarray) else gamma
        return self._named_kernel(gamma)

    def _named_kernel(self, gamma: kernel_choice.Gamma) -> Kernel:
        return kernel_choice.named_kernel(self.kernel, gamma, self.degree, self.coef0)

    def _kernel_rows(self, X: Any) -> np.ndarray:
        """The training matrix of a precomputed kernel, or of a function."""
        if is_function(self.kernel):
            self._function, self._function_rows = self.kernel, getattr(X, "copy", lambda: X)()
            X = kernel_choice.call_function(self.kernel, X, X, (_num_samples(X),) * 2)
        return kernel_choice.symmetric(X)

    def _options(self, started: float) -> dict[str, Any]:
        """The core's keywords, with what is left of `max_time`."""
        elapsed = time.monotonic() - started
        return {
            "solver": self.solver,
            "tol": self.tol,
            "max_iter": None if self.max_iter == -1 else self.max_iter,
            "max_time": self.max_time and max(self.max_time - elapsed, 1e-9),
            "verbose": True if self.verbose else None,
            "shrinking": bool(self.shrinking),
            "cache_size": self.cache_size,
            "mesh": self._mesh,
        }

    def _start(self, training: Training) -> Any:
        """The last fit's coefficients, on the rows that now have their indices."""
        if not self.warm_start or not hasattr(self, "_model"):
            return None
        stored = self._model.dual_coef[..., self._positions]
        coef = np.zeros((*stored.shape[:-1], len(training.y)))
        _, now, before = np.intersect1d(training.rows, self.support_, return_indices=True)
        coef[..., now] = stored[..., before]
        return dataclasses.replace(self._model, dual_coef=coef)

    def _support_order(self, support: np.ndarray, training: Training) -> np.ndarray:
        return support

    def _store(self, model: Any, training: Training, X: Any) -> None:
        """Keep only what prediction needs, as scikit-learn's attributes."""
        support = self._support_order(np.flatnonzero(model.support), training)
        self.support_ = training.rows[support].astype(np.int32)
        takes_matrix = isinstance(model.kernel, Precomputed)
        self.support_vectors_ = np.empty((0, 0)) if takes_matrix else X[self.support_]
        coef = self._sign * np.atleast_2d(model.dual_coef)[:, support]
        self.dual_coef_ = type(X)(coef) if sparse.issparse(X) else coef
        self.intercept_ = self._sign * np.atleast_1d(model.bias)
        self.n_support_ = self._count_support(training.y[support])
        self.n_iter_: Any = int(self.report_.iterations)
        self.fit_status_ = int(not self.report_.converged)
        self._kernel, self._coef_unit = model.kernel, model.coef_unit

    def _count_support(self, y: np.ndarray) -> np.ndarray:
        return np.array([len(y)], np.int32)

    def _rebuild(self) -> None:
        """Make `_model` from the attributes, which are all that is pickled or saved."""
        count = len(self.support_)
        if isinstance(self._kernel, Precomputed):
            # A column for each of the caller's rows, since that is what prediction is given.
            self._positions, size = self.support_, self.shape_fit_[0]
            vectors: Any = np.empty((0, size))
        else:
            self._positions, size = np.arange(count), sizes.bucket(count)
            vectors = self.support_vectors_
            vectors = (
                vectors[sizes.padded(self._positions)]
                if count
                else sparse.csr_array((size, vectors.shape[1]))
            )
            with jax.enable_x64(True):
                vectors = on_host(as_matrix, vectors, "support_vectors_")
        coef = np.zeros((self.dual_coef_.shape[0], size))
        coef[:, self._positions] = self._sign * tidy(self.dual_coef_, dense=True)
        self._model = self._model_of(vectors, coef, self._sign * self.intercept_)
        self._predictors: dict[Any, Predictor] = {}

    def _model_of(self, vectors: Any, coef: np.ndarray, bias: np.ndarray) -> Any:
        return self._model_class(
            self._kernel, vectors, coef[0], bias[0], self._coef_unit, self.report_
        )

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_model", "_positions", "_predictors")
        return {
            name: value for name, value in super().__getstate__().items() if name not in derived
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "dual_coef_"):
            self._rebuild()

    @property
    def _sign(self) -> int:
        """What turns the core's scores into scikit-learn's."""
        return 1

    @property
    def coef_(self) -> Any:
        """The normal of each hyperplane, for a linear kernel."""
        check_is_fitted(self)
        if not isinstance(self._model.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        vectors = self.support_vectors_
        if len(self.support_) and not sparse.issparse(vectors):
            vectors = on_host(self._model._vectors, vectors)
        normals = self._hyperplanes(vectors)
        # Writing to it would silently change nothing.
        (normals.data if sparse.issparse(normals) else normals).flags.writeable = False
        return normals

    def _hyperplanes(self, vectors: Any) -> Any:
        return self.dual_coef_ @ vectors

    @property
    def model_(self) -> Any:
        """The fitted pytree, over the support vectors and in JAX's current precision."""
        check_is_fitted(self)
        return self._unpadded_model()

    def _unpadded_model(self) -> Any:
        model = self._model
        if not isinstance(model.kernel, Precomputed):
            rows: Any = np.arange(max(len(self.support_), 1))
            per_row = {name: getattr(model, name)[..., rows] for name in model.PER_ROW}
            model = dataclasses.replace(model, X=take(model.X, rows), **per_row)
        return jax.tree.map(jnp.asarray, model)

    @property
    def _predictor(self) -> Predictor:
        """For the default device. Calls that overlap may both make one, which does no harm."""
        key = (jax.default_device.value, backends.imposed())
        if key not in self._predictors:
            self._predictors[key] = Predictor(self._model)
        return self._predictors[key]

    def _model_for(self, rows: Any) -> Any:
        return self._predictor.model_for(rows)

    def _scores(self, rows: Any) -> np.ndarray:
        return np.asarray(self._model_for(rows).decision_function(rows))[:, None]

    def _evaluate(self, X: Any, function: Callable[[np.ndarray], Any]) -> np.ndarray:
        """`function` of the model's scores, over X."""
        svm, X = self._checked(X)
        return svm._over_rows(X, lambda rows: on_padded(function, finite(svm._scores(rows))))

    def _checked(self, X: Any) -> tuple[Self, Any]:
        check_is_fitted(self)
        return (
            (self, X) if self._function is not None else self._of_one_width(self._validate_new(X))
        )

    def _over_rows(self, X: Any, function: Callable[[Any], Any]) -> np.ndarray:
        with self._placed(work_of(X, len(self.support_))), jax.enable_x64(True):
            return in_tiles(self._model, X, lambda rows, _: function(self._kernel_input(rows)))

    def _of_one_width(self, X: Any) -> tuple[Self, Any]:
        """A LIBSVM file does not say how wide its data is, so either side may lack zero columns."""
        width = self._model.X.shape[1]
        if X.shape[1] <= width:
            # Missing kernel values are not zeros, and the model refuses them.
            is_whole = X.shape[1] == width or isinstance(self._kernel, Precomputed)
            return self, X if is_whole else widened(X, width)
        svm = copy.copy(self)
        svm.shape_fit_ = (X.shape[1], X.shape[1])
        svm.support_vectors_ = widened(self.support_vectors_, X.shape[1])
        svm._rebuild()
        return svm, X

    def _validate_new(self, X: Any) -> Any:
        takes_matrix = isinstance(self._model.kernel, Precomputed)
        if takes_matrix and hasattr(self, "n_features_in_"):
            width = check_array(X, accept_sparse=True, ensure_all_finite=False).shape[1]
            if width != self.n_features_in_:
                raise ValueError(
                    f"X has {width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input: one for each training row."
                )
        elif takes_matrix:
            kernel_choice.refuse_serial_numbers(check_array(X, accept_sparse="csr"))
        return self._validate_rows(X, dense=takes_matrix)

    def _validate_rows(self, X: Any, dense: bool) -> Any:
        X = validate_data(self, X, reset=False, dtype=np.float64, accept_sparse="csr")
        return tidy(X, dense)

    def _kernel_input(self, rows: Any) -> Any:
        if self._function is None:
            return rows
        shape = (_num_samples(rows), self.shape_fit_[0])
        return kernel_choice.call_function(self._function, rows, self._function_rows, shape)
