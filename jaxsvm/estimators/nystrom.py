"""Kernel models on landmarks, for millions of rows. They approximate the exact SVM."""

from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import jax
import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from jaxsvm.estimators import kernel_choice
from jaxsvm.estimators.base import BaseSVM
from jaxsvm.estimators.devices import work_of
from jaxsvm.estimators.prediction import finite
from jaxsvm.estimators.primal import Classifier, Primal, Problems, Regressor, Weights
from jaxsvm.estimators.shares import Share
from jaxsvm.estimators.training import as_targets, check_weights, keep_arguments, tidy
from jaxsvm.kernels import Kernel
from jaxsvm.models.wide import INTERCEPT_SCALING
from jaxsvm.primal.landmarks import affordable
from jaxsvm.problem.gram import kernel_expansion
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.runtime.control import bookkeeping
from jaxsvm.runtime.sizes import MAX_LANDMARKS
from jaxsvm.solvers.report import Status
from jaxsvm.solvers.watch import Watch

_expansion = bookkeeping()(kernel_expansion)


class OnLandmarks(Primal):
    """f(x) = Σⱼ landmark_coef_[j] k(landmarks_[j], x) + intercept_."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Primal._parameter_constraints,
        **{name: BaseSVM._parameter_constraints[name] for name in ("degree", "gamma", "coef0")},
        "kernel": [StrOptions(set(kernel_choice.ALL_NAMES.values()) - {"precomputed"}), Kernel],
        "n_landmarks": [Interval(Integral, 1, MAX_LANDMARKS, closed="both")],
        "random_state": ["random_state"],
    }
    fit_intercept, intercept_scaling = True, 1.0

    @property
    def _has_landmarks(self) -> bool:
        return True

    def _solve(self, rows: Share, weights: Weights, problems: Problems, watch: Watch) -> None:
        for stale in ("coef_", "landmarks_", "landmark_coef_", "_kernel"):
            self.__dict__.pop(stale, None)
        if not self._has_landmarks:
            super()._solve(rows, weights, problems, watch)
            return
        kernel = self.kernel
        if not isinstance(kernel, Kernel):
            moments = partial(rows.moments, weights.own)
            gamma = kernel_choice.gamma_value(kernel, self.gamma, rows.X.shape[1], moments)
            kernel = kernel_choice.named_kernel(kernel, gamma, self.degree, self.coef0)
        # Each row's turn comes after a wait that is shorter the heavier it is.
        usable, generator = np.flatnonzero(weights.whole > 0), rows.generator(self.random_state)
        waits = generator.exponential(1 / weights.whole[usable])
        count = affordable(wanted := min(self.n_landmarks, len(usable)), watch.deadline)
        Z = rows.take(np.sort(usable[np.argsort(waits)[:count]]))
        kernel_choice.check_mercer(kernel, Z, Z.shape[0], "smo")
        basis, length = rows.basis(kernel, Z)
        constant = INTERCEPT_SCALING * length * self.fit_intercept
        features = rows.on_landmarks(constant, kernel, Z, basis)
        self._kernel, self.landmarks_ = kernel, Z
        self.landmark_coef_ = self._minimise(rows, features, constant, problems, watch) @ basis.T
        if count < wanted and self.report_.usable:
            self.report_ = self.report_.ended_by(Status.TIME_LIMIT)

    def _products(self, X: Any) -> np.ndarray:
        if hasattr(self, "coef_"):
            return super()._products(X)
        with self._placed(work_of(X, self.landmarks_.shape[0])), jax.enable_x64(True):
            Z, coef = as_matrix(self.landmarks_, "landmarks_"), self.landmark_coef_
            rows = as_matrix(tidy(X, dense=False), "X", like=Z)
            scores = [_expansion(self._kernel, rows, Z, c, c != 0) for c in np.atleast_2d(coef)]
            return finite(np.stack(scores, axis=1).reshape(-1, *coef.shape[:-1]))


class NystromSVC(OnLandmarks, Classifier):
    """A classifier with a kernel on `n_landmarks` of the rows; one against the rest."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **OnLandmarks._parameter_constraints,
        **Classifier._parameter_constraints,
    }
    penalty, multi_class = "l2", "ovr"

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        gamma: str | float = "scale",
        C: float = 1.0,
        n_landmarks: int = 1000,
        loss: str = "squared_hinge",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: Any = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())


class NystromSVR(OnLandmarks, Regressor):
    """A regression with a kernel on `n_landmarks` of the rows."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **OnLandmarks._parameter_constraints,
        **Regressor._parameter_constraints,
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        gamma: str | float = "scale",
        C: float = 1.0,
        n_landmarks: int = 1000,
        epsilon: float = 0.1,
        loss: str = "squared_epsilon_insensitive",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _fit(self, rows: Share, y: Any, sample_weight: Any, watch: Watch) -> None:
        # The intercept has a small penalty, which would still hold back a large one.
        y, weights = as_targets(y), check_weights(sample_weight, len(y))
        median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
        super()._fit(rows, y - median, weights, watch)
        self.intercept_ += median
