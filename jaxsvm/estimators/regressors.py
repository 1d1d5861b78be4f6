"""Support vector regression."""

import numpy as np
from sklearn.base import RegressorMixin

from jaxsvm.estimators.arguments import (
    FRACTION,
    NOT_NEGATIVE,
    OPEN_FRACTION,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    argument,
)
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.problem.formulations import EpsilonSVR, NuRegression
from jaxsvm.rows.matrix import MatrixLike


class _Regressor(RegressorMixin, BaseSVM):
    def predict(self, X: MatrixLike) -> np.ndarray:
        """The predicted target of each row."""
        return self._evaluate(X, self._predictions)


class SVR(_Regressor):
    """ε-support vector regression, in place of scikit-learn's `SVR`.

    It predicts the given `quantile` of the target, exactly so if `epsilon` is 0.
    """

    C: float = argument(1.0, POSITIVE_OR_INFINITE)
    epsilon: float = argument(0.1, NOT_NEGATIVE)
    quantile: float = argument(0.5, OPEN_FRACTION)

    _formulation_class = EpsilonSVR


class NuSVR(_Regressor):
    """ν-support vector regression, in place of scikit-learn's `NuSVR`."""

    C: float = argument(1.0, POSITIVE)
    nu: float = argument(0.5, FRACTION)

    _formulation_class = NuRegression
