"""Support vector regression."""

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


class SVR(RegressorMixin, BaseSVM):
    """ε-support vector regression, in place of scikit-learn's `SVR`.

    It minimises ½‖w‖² + C Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε), where f(x) = ⟨w, φ(x)⟩ + b. The time
    grows nearly as the square of the rows, so for very many see `LinearSVR` and `NystromSVR`.

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of error outside the tube. Infinity allows no row outside it.
    epsilon : float, default=0.1
        The half-width of the tube, within which an error costs nothing.
    quantile : float, default=0.5
        The quantile q of the target to predict, exactly so if `epsilon` is 0. An error above the
        tube costs 2qC, and one below it 2(1 − q)C.
    """

    C: float = argument(1.0, POSITIVE_OR_INFINITE)
    epsilon: float = argument(0.1, NOT_NEGATIVE)
    quantile: float = argument(0.5, OPEN_FRACTION)

    _formulation_class = EpsilonSVR


class NuSVR(RegressorMixin, BaseSVM):
    """ν-support vector regression, in place of scikit-learn's `NuSVR`.

    It minimises ½‖w‖² + C (νWε + Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε)), where W is the total weight.
    The half-width ε of the tube is one of the variables.

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of error outside the tube.
    nu : float, default=0.5
        An upper bound on the share of rows outside the tube, and a lower bound on that of support
        vectors. It must be in (0, 1].
    """

    C: float = argument(1.0, POSITIVE)
    nu: float = argument(0.5, FRACTION)

    _formulation_class = NuRegression
