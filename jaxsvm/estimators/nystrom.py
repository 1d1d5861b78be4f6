"""Kernel models on landmarks, for millions of rows. They approximate the exact SVM."""

from functools import partial

import numpy as np
from jax.typing import ArrayLike

from jaxsvm.estimators.arguments import (
    LANDMARK_COUNT,
    NOT_NEGATIVE,
    KernelArguments,
    among,
    argument,
)
from jaxsvm.estimators.inputs import as_targets, check_weights
from jaxsvm.estimators.primal import Primal, PrimalClassifier, PrimalRegressor, Problems, Weights
from jaxsvm.fitting import kernel_choice
from jaxsvm.fitting.kernel_checks import check_mercer
from jaxsvm.kernel_names import COMPUTED
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.models.fitted import Fitted
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.primal.landmarks import affordable
from jaxsvm.primal.linear import REGRESSION_LOSSES
from jaxsvm.primal.wide import INTERCEPT_SCALING
from jaxsvm.problem.inputs import own_copy
from jaxsvm.rows.matrix import MatrixLike, Table
from jaxsvm.solvers.report import Status
from jaxsvm.solvers.settings import Settings


class OnLandmarks(KernelArguments, Primal):
    """f(x) = Σⱼ landmark_coef_[j] k(landmarks_[j], x) + intercept_."""

    kernel: str | Kernel = argument("rbf", among(*COMPUTED), Kernel)
    n_landmarks: int = argument(1000, LANDMARK_COUNT)

    fit_intercept, intercept_scaling = True, 1.0

    @property
    def _has_landmarks(self) -> bool:
        return True

    def _validate_training(self, X: MatrixLike, y: ArrayLike) -> tuple[Table, np.ndarray]:
        return super()._validate_training(self._flattened(X), y)

    def _validate_rows(self, X: MatrixLike) -> Table:
        return super()._validate_rows(flat_rows(getattr(self, "_kernel", None), X))

    def _solve(
        self, rows: HostRows, weights: Weights, problems: Problems, settings: Settings
    ) -> None:
        for stale in ("coef_", "landmarks_", "landmark_coef_", "_kernel"):
            self.__dict__.pop(stale, None)
        if not self._has_landmarks:
            super()._solve(rows, weights, problems, settings)
            return
        kernel = self._traced(self.kernel)
        if not isinstance(kernel, Kernel):
            moments = partial(rows.moments, weights.own)
            gamma = kernel_choice.gamma_value(kernel, self.gamma, rows.X.shape[1], moments)
            kernel = kernel_choice.named_kernel(kernel, gamma, self.degree, self.coef0)
        # Weighted sampling without replacement: the rows with the shortest exponential waits.
        usable, generator = np.flatnonzero(weights.whole > 0), rows.generator(self.random_state)
        waits = generator.exponential(1 / weights.whole[usable])
        count = affordable(wanted := min(self.n_landmarks, len(usable)), settings.deadline)
        first: np.ndarray = usable[waits.argsort()[:count]]
        Z = rows.take(np.sort(first))
        check_mercer(kernel, Z, Z.shape[0], "smo")
        basis, length = rows.basis(kernel, Z)
        constant = INTERCEPT_SCALING * length * self.fit_intercept
        features = rows.on_landmarks(constant, kernel, Z, basis, settings)
        self._kernel, self.landmarks_ = own_copy(kernel), Z
        self.landmark_coef_ = self._minimise(features, constant, problems, settings) @ basis.T
        if count < wanted and self.report_.usable:
            self.report_ = self.report_.ended_by(Status.TIME_LIMIT)

    @property
    def _fitted(self) -> Fitted:
        if hasattr(self, "coef_"):
            return super()._fitted
        return Fitted(
            self._kernel, self.landmarks_, np.atleast_2d(self.landmark_coef_), self.intercept_
        )


class NystromSVC(OnLandmarks, PrimalClassifier):
    """A classifier with a kernel on `n_landmarks` of the rows; one against the rest."""

    penalty, multi_class = "l2", "ovr"


class NystromSVR(OnLandmarks, PrimalRegressor):
    """A regression with a kernel on `n_landmarks` of the rows."""

    epsilon: float = argument(0.1, NOT_NEGATIVE)
    loss: str = argument("squared_epsilon_insensitive", among(*REGRESSION_LOSSES))

    def _fit(
        self, rows: HostRows, y: np.ndarray, sample_weight: ArrayLike | None, settings: Settings
    ) -> None:
        # The intercept has a small penalty, which would still hold back a large one.
        y, weights = as_targets(y), check_weights(sample_weight, len(y))
        median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
        super()._fit(rows, y - median, weights, settings)
        self.intercept_ += median
