"""Kernel models on landmarks, which approximate the exact SVM for millions of rows."""

import operator
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from jax.typing import ArrayLike

from jaxsvm.estimators.arguments import LANDMARK_COUNT, NOT_NEGATIVE, among, argument
from jaxsvm.estimators.inputs import as_targets, check_weights
from jaxsvm.estimators.predictor import KernelPredictor
from jaxsvm.estimators.primal import Primal, PrimalClassifier, PrimalProblems, PrimalRegressor
from jaxsvm.fitting.kernel_checks import check_mercer
from jaxsvm.kernel_names import COMPUTED
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.models.fitted import Fitted
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.primal.landmarks import affordable
from jaxsvm.primal.linear import REGRESSION_LOSSES
from jaxsvm.primal.wide import INTERCEPT_SCALING
from jaxsvm.rows.matrix import MatrixLike, Table
from jaxsvm.solvers.report import Status
from jaxsvm.solvers.settings import Settings

# Each estimator's record, with the attributes that it was made from. They are kept out here because
# a prediction must leave an estimator's own attributes, and so its pickle, as they were.
_records: WeakKeyDictionary["OnLandmarks", tuple[tuple, Fitted]] = WeakKeyDictionary()


class OnLandmarks(Primal, KernelPredictor):
    """A model f(x) = Σⱼ landmark_coef_[j] k(landmarks_[j], x) + intercept_.

    With Z as the landmarks, it is fitted as a linear model of the features K(X, Z) K(Z, Z)^−½.

    Parameters
    ----------
    kernel : str or Kernel, default="rbf"
        One of "rbf", "linear", "poly", "sigmoid", "laplacian", "exponential" and "tanimoto", or an
        object from `jaxsvm.kernels`, which ignores `gamma`, `degree` and `coef0`.
    n_landmarks : int, default=1000
        The number of training rows to draw as landmarks, up to 10,000. A row's chance follows its
        weight. Fewer are drawn if `max_time` is too short for so many.

    Attributes
    ----------
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The rows that were drawn.
    landmark_coef_ : ndarray of shape (n_landmarks,), or (n_scores, n_landmarks) for a classifier
        The coefficient of each landmark.
    """

    kernel: str | Kernel = argument("rbf", among(*COMPUTED), Kernel)
    n_landmarks: int = argument(1000, LANDMARK_COUNT)

    fit_intercept, intercept_scaling = True, 1.0

    def _validate_rows(self, X: MatrixLike) -> Table:
        return super()._validate_rows(flat_rows(getattr(self, "_kernel", None), X))

    def _solve(self, rows: HostRows, problems: PrimalProblems, settings: Settings) -> None:
        """Solve the problems on the landmarks' features, and set the fitted attributes."""
        for stale in ("coef_", "landmarks_", "landmark_coef_", "_kernel"):
            self.__dict__.pop(stale, None)
        if not self._has_landmarks:
            super()._solve(rows, problems, settings)
            return
        moments = partial(rows.moments, problems.sample_weights)
        self._kernel, _ = self._kernel_and_gamma(self.kernel, rows.X.shape[1], moments)
        # Taking the shortest exponential waits is weighted sampling without replacement.
        usable = np.flatnonzero(problems.weights > 0)
        waits = rows.generator(self.random_state).exponential(1 / problems.weights[usable])
        wanted = min(self.n_landmarks, len(usable))
        count = affordable(wanted, settings.deadline)
        self.landmarks_ = Z = rows.take(np.sort(usable[waits.argsort()[:count]]))

        check_mercer(self._kernel, Z, Z.shape[0], "smo")
        basis, length = rows.basis(self._kernel, Z)
        constant = INTERCEPT_SCALING * length * self.fit_intercept
        features = rows.on_landmarks(constant, self._kernel, Z, basis, settings)
        self.landmark_coef_ = self._minimise(features, constant, problems, settings) @ basis.T
        if count < wanted and self.report_.usable:
            self.report_ = self.report_.ended_by(Status.TIME_LIMIT)

    @property
    def _fitted(self) -> Fitted:
        """The model's record, over the landmarks unless it is a linear ranking.

        The record prepares the landmarks once. It is made again if an attribute has been replaced.
        """
        if hasattr(self, "coef_"):
            return super()._fitted
        parts = (self._kernel, self.landmarks_, self.landmark_coef_, self.intercept_)
        last = _records.get(self)
        if last is None or not all(map(operator.is_, parts, last[0])):
            kernel, landmarks, coef, intercept = parts
            last = _records[self] = parts, Fitted(kernel, landmarks, np.atleast_2d(coef), intercept)
        return last[1]


class NystromSVC(OnLandmarks, PrimalClassifier):
    """An approximate kernel classifier, for more rows than `SVC` can take.

    For each class against the rest, it minimises ½‖w‖² + C Σ weightᵢ loss(yᵢ f(xᵢ)) over the models
    whose support vectors are among `n_landmarks` random rows. The intercept is hardly penalised.
    """

    penalty, multi_class = "l2", "ovr"


class NystromSVR(OnLandmarks, PrimalRegressor):
    """An approximate kernel regression, for more rows than `SVR` can take.

    It minimises ½‖w‖² + C Σ weightᵢ loss(yᵢ − f(xᵢ)) over the models whose support vectors are
    among `n_landmarks` random rows. The intercept is hardly penalised.

    Parameters
    ----------
    epsilon : float, default=0.1
        The half-width of the tube, within which an error costs nothing.
    loss : str, default="squared_epsilon_insensitive"
        The loss of a row: the square of max(0, |y − f(x)| − ε), or for "epsilon_insensitive" that
        distance itself.
    """

    epsilon: float = argument(0.1, NOT_NEGATIVE)
    loss: str = argument("squared_epsilon_insensitive", among(*REGRESSION_LOSSES))

    def _fit_rows(
        self, rows: HostRows, y: np.ndarray, sample_weight: ArrayLike | None, settings: Settings
    ) -> None:
        """Fit the targets less their median, since even a small penalty holds back an intercept."""
        y, weights = as_targets(y), check_weights(sample_weight, len(y))
        median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
        super()._fit_rows(rows, y - median, weights, settings)
        self.intercept_ += median
