"""Novelty and outlier detection."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from jaxsvm.estimators.base import FRACTION, BaseSVM
from jaxsvm.estimators.training import Training, keep_arguments
from jaxsvm.models.fit import fit_one_class
from jaxsvm.models.model import Model, OutlierDetector
from jaxsvm.problem.formulations import OneClass


class OneClassSVM(OutlierMixin, BaseSVM):
    """The one-class SVM, in place of scikit-learn's `OneClassSVM`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSVM._parameter_constraints,
        "nu": FRACTION,
    }
    _formulation_class = OneClass
    _model_class = OutlierDetector

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the region that holds most of X. `y` is ignored."""
        return super().fit(X, None, sample_weight)

    def _targets(self, y: None, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(weights), weights

    def _solve(self, training: Training, **options: Any) -> Model:
        kernel, X, _, weights, _ = training
        return fit_one_class(kernel, X, self.nu, sample_weight=weights, **options)

    def _finish(self, model: Model, training: Training) -> None:
        self.offset_ = -self.intercept_

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores[:, 0] >= 0, 1, -1)

    def decision_function(self, X: Any) -> np.ndarray:
        """A score that is negative for an outlier."""
        return self._evaluate(X, self._decisions)

    def score_samples(self, X: Any) -> np.ndarray:
        """`decision_function` without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """+1 for an inlier, which includes the boundary, and −1 for an outlier."""
        return self._evaluate(X, self._predictions)
