"""Kernel models on landmarks, for millions of rows. They approximate the exact SVM."""

from numbers import Integral
from typing import Any, ClassVar

import jax
import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from jaxsvm.estimators import kernel_choice
from jaxsvm.estimators.base import BaseSVM
from jaxsvm.estimators.devices import work_of
from jaxsvm.estimators.prediction import finite
from jaxsvm.estimators.primal import Classifier, Primal, Regressor
from jaxsvm.estimators.training import keep_arguments, seed_of, tidy
from jaxsvm.kernels import Kernel
from jaxsvm.primal.landmarks import Landmarks, expansion, kernel_values
from jaxsvm.runtime.control import on_host

# Their kernel matrix is factorised, which at this size takes minutes and some gigabytes.
MAX_LANDMARKS = 10_000
# Up to this many numbers, the features are computed once and kept.
STORED_NUMBERS = 2**24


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
    def _cost_of_a_row(self) -> int:
        return self.n_landmarks * super()._cost_of_a_row

    def _solve(self, X: Any, weights: np.ndarray, *problems: Any) -> None:
        self._kernel = self.kernel
        if not isinstance(self.kernel, Kernel):
            gamma = kernel_choice.gamma_value(self.kernel, self.gamma, X, weights)
            self._kernel = kernel_choice.named_kernel(self.kernel, gamma, self.degree, self.coef0)
        # Each row's turn comes after a wait that is shorter the heavier it is.
        rows = np.flatnonzero(weights > 0)
        waits = np.random.default_rng(seed_of(self.random_state)).exponential(1 / weights[rows])
        self.landmarks_ = X[np.sort(rows[np.argsort(waits)[: self.n_landmarks]])]
        kernel_choice.check_mercer(self._kernel, self.landmarks_, self.landmarks_.shape[0], "smo")
        features: Any = Landmarks.of(self._kernel, X, self.landmarks_)
        basis = features.basis
        if X.shape[0] * len(basis) <= STORED_NUMBERS:
            features = kernel_values(self._kernel, X, self.landmarks_) @ basis
        self.landmark_coef_ = self._minimise(features, *problems) @ basis.T

    def _products(self, X: Any) -> np.ndarray:
        with self._placed(work_of(X, self.landmarks_.shape[0])), jax.enable_x64(True):
            coef = self.landmark_coef_.T
            return finite(
                on_host(expansion, self._kernel, tidy(X, dense=False), self.landmarks_, coef)
            )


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
