"""`tune --landmarks`: an exact model tuned on a sample, and an approximate one of all the rows."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone

from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.nystrom import NystromSVC, NystromSVR
from jaxsvm.estimators.scoring import CLASSIFICATION, best_threshold, positive_class
from jaxsvm.estimators.search import FIRST_FEW, FIRST_SAMPLE, GROWTH
from jaxsvm.kernels import Linear

# As many as the tuner's second stage takes.
SAMPLE = FIRST_SAMPLE * GROWTH


class OnSample:
    """It has the tuner's attributes, but a `best_estimator_` of its own."""

    def __init__(self, tuner: Any, n_landmarks: int) -> None:
        self.tuner, self.n_landmarks = tuner, n_landmarks

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tuner, name)

    def fit(self, X: Any, y: np.ndarray) -> Self:
        rows = self._sample(y)
        exact = self.tuner.fit(X[rows], y[rows]).best_estimator_
        shared = {"tol": self.tuner.tol, "random_state": self.tuner.random_state}
        # The squared loss is much the quicker. At this C it pulls as hard on a typical slack.
        if hasattr(exact, "classes_"):
            kinds: Any = (LinearSVC, NystromSVC)
            shared |= {"C": exact.C / 2, "class_weight": exact.class_weight}
        else:
            is_squared = self.tuner.scoring != "neg_mean_absolute_error"
            slack = max(self.tuner.best_loss_ ** (0.5 if is_squared else 1), exact.epsilon)
            slack = min(slack, y.std() or 1.0)  # the loss is infinite if time ran out
            kinds, shared["loss"] = (LinearSVR, NystromSVR), "squared_epsilon_insensitive"
            shared |= {"C": exact.C / (2 * slack), "epsilon": exact.epsilon}
        svm = kinds[0](**shared)
        if not isinstance(exact._kernel, Linear):
            svm = kinds[1](kernel=exact._kernel, n_landmarks=self.n_landmarks, **shared)
        self.best_estimator_ = svm.fit(X, y)
        self.threshold_ = self._threshold(X, y, rows)
        self._move_boundary(svm)
        return self

    def _sample(self, y: np.ndarray) -> np.ndarray:
        """With a few rows of every class, however rare."""
        order = np.random.default_rng(self.tuner.random_state).permutation(len(y))
        classes = np.unique(y) if hasattr(self.tuner, "class_weight") else ()
        firsts = [order[y[order] == label][:FIRST_FEW] for label in classes]
        return np.unique(np.concatenate([order[:SAMPLE], *firsts]))

    def _threshold(self, X: Any, y: np.ndarray, rows: np.ndarray) -> float | None:
        """The sample's was for other scores. With many rows, the training scores will do."""
        metric, svm = CLASSIFICATION.get(self.tuner.scoring), self.best_estimator_
        if metric is None or metric.of_threshold is None or len(svm.classes_) != 2:
            return None
        positive = positive_class(svm.classes_, np.unique(y, return_counts=True)[1])
        sign, is_positive = 2 * positive - 1, y[rows] == svm.classes_[positive]
        scores = sign * svm.decision_function(X[rows])
        return sign * best_threshold(metric.of_threshold, scores, is_positive, np.ones(len(rows)))

    def _move_boundary(self, svm: Any) -> None:
        svm.intercept_ -= self.threshold_ or 0.0

    def _refitted(self, X: Any, y: np.ndarray) -> Any:
        svm = clone(self.best_estimator_).fit(X, y)
        self._move_boundary(svm)
        return svm
