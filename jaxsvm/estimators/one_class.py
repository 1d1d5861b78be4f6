"""Novelty and outlier detection."""

from typing import Self

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import OutlierMixin

from jaxsvm.estimators.arguments import FRACTION, argument
from jaxsvm.estimators.svm import BaseSVM, from_record
from jaxsvm.problem.formulations import OneClass
from jaxsvm.rows.matrix import MatrixLike


class OneClassSVM(OutlierMixin, BaseSVM):
    """The one-class SVM, in place of scikit-learn's `OneClassSVM`."""

    nu: float = argument(0.5, FRACTION)

    _formulation_class = OneClass

    offset_ = from_record(lambda fitted: -fitted.bias)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the region that holds most of X. `y` is ignored."""
        return super().fit(X, None, sample_weight)

    def _targets(self, y: object, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(weights), weights

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores[:, 0] >= 0, 1, -1)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """A score that is negative for an outlier."""
        return self._evaluate(X, self._decisions)

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """`decision_function` without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: MatrixLike) -> np.ndarray:
        """+1 for an inlier, which includes the boundary, and −1 for an outlier."""
        return self._evaluate(X, self._predictions)
