"""A fitted classifier with another threshold, for a scorer to try."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from jaxsvm.selection.metrics import accuracy


class Shifted:
    """It predicts the second class above `threshold`, and otherwise stands for `model`."""

    def __init__(self, model: BaseEstimator, threshold: float, scale: float = 1.0) -> None:
        self.model, self.threshold, self.scale = model, threshold, scale

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "model"), name)

    def decision_function(self, X: object) -> np.ndarray:
        """How far each row's score is above the threshold, times `scale`."""
        return self.scale * (self.model.decision_function(X) - self.threshold)

    def predict(self, X: object) -> np.ndarray:
        """The class of each row."""
        return self.model.classes_[1 * (self.decision_function(X) > 0)]

    def score(self, X: object, y: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
        """The share of rows that `predict` gets right."""
        return accuracy(y, self.predict(X), sample_weight)
