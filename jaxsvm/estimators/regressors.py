"""Support vector regression."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import Interval

from jaxsvm.estimators.base import FRACTION, POSITIVE, POSITIVE_OR_INFINITE, BaseSVM
from jaxsvm.estimators.training import Training, as_targets, keep_arguments
from jaxsvm.models.fit import fit_nu_svr, fit_svr
from jaxsvm.models.model import Model
from jaxsvm.problem import formulations


class _Regressor(RegressorMixin, BaseSVM):
    def _targets(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return as_targets(y), weights

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """The predicted target of each row."""
        return self._evaluate(X, self._predictions)


class SVR(_Regressor):
    """ε-support vector regression, in place of scikit-learn's `SVR`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSVM._parameter_constraints,
        "C": POSITIVE_OR_INFINITE,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }
    _formulation_class = formulations.EpsilonSVR

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        solver: str = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _solve(self, training: Training, **options: Any) -> Model:
        kernel, X, y, weights, _ = training
        return fit_svr(kernel, X, y, self.C, self.epsilon, sample_weight=weights, **options)


class NuSVR(_Regressor):
    """ν-support vector regression, in place of scikit-learn's `NuSVR`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSVM._parameter_constraints,
        "C": POSITIVE,
        "nu": FRACTION,
    }
    _formulation_class = formulations.NuSVR

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        solver: str = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _solve(self, training: Training, **options: Any) -> Model:
        kernel, X, y, weights, _ = training
        return fit_nu_svr(kernel, X, y, self.C, self.nu, sample_weight=weights, **options)
