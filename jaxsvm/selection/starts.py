"""Where a search begins and how far it may go, in the data's own units."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm import kernels
from jaxsvm.fitting.kernel_choice import is_precomputed, named_kernel
from jaxsvm.kernel_names import WITH_WIDTHS
from jaxsvm.kernels import Kernel
from jaxsvm.rows.matrix import Table, is_scipy_sparse
from jaxsvm.selection.evidence import Learnt
from jaxsvm.selection.space import Hyperparameters, WithSquaredHinge

# The points to try, as multiples of the usual γ and of the unit of C. The good points of a kernel
# lie along a valley, from narrow with a small C to wide with a large one, and these span it.
RBF_STARTS = ((1.0, 2.0), (0.15, 30.0), (5.0, 2.0), (0.02, 300.0))
# The rough kernels are the exponential and the Laplacian.
ROUGH_STARTS = ((1.0, 4.0), (0.2, 15.0), (3.0, 2.0))
C_STARTS = (1.0, 0.03, 30.0)  # These are for the kernels that have no width.
# The ranges of a search, in the same units. Beyond them, fits are slow or the loss is flat.
C_RANGE, RBF_RANGE, ROUGH_RANGE = (1e-4, 3e4), (1e-5, 1e4), (1e-3, 1e2)
# The start and the range of ε, as shares of y's standard deviation. The start is scikit-learn's.
EPSILON, EPSILON_RANGE = 0.1, (1e-4, 2.0)
# The ratio of the class weights may go this factor beyond equal weights and balanced ones.
RATIO_RANGE = 3.0
# The family of kernel="auto".
SUM = "sum"
# For that kernel, the C of a squared hinge in units of the process's variance, which makes it like
# the logistic loss, and ε in units of the noise. A search may move both by these factors.
SQUARED_HINGE_C, NOISE_EPSILON, LEARNT_RANGE = 0.1, 0.4, (1e-3, 1e2)


class SearchStart(NamedTuple):
    """Where a descent starts, and how far it may go."""

    family: str | Kernel
    point: Hyperparameters
    others: list[dict[str, float]]
    bounds: dict[str, tuple[float | None, float | None]]

    def with_kernel(self, learnt: Learnt) -> "SearchStart":
        """Return the start at which the SVM is most like the process that has this kernel."""
        point, noise = self.point._replace(kernel=learnt.kernel), math.sqrt(learnt.noise)
        if point.epsilon is None:
            point = WithSquaredHinge(*point._replace(C=SQUARED_HINGE_C * learnt.variance))
        else:
            epsilon = NOISE_EPSILON * noise if point.quantile is None else 0.0
            point = point._replace(C=learnt.variance / noise, epsilon=epsilon)
        values, (low, high) = point.by_name(), LEARNT_RANGE
        bounds = {n: (low * values[n], high * values[n]) for n in values.keys() & {"C", "epsilon"}}
        return SearchStart(self.family, point, [], self.bounds | bounds)


def search_start(
    family: str | Kernel,
    degree: int,
    X: Table,
    y: np.ndarray,
    weights: np.ndarray,
    is_regression: bool,
    class_ratio: float | None = None,
    quantile: float = 0.5,
) -> SearchStart:
    """Return the first points and the bounds of a search with one family of kernels."""
    kernel, size, bounds = _usual_kernel(family, degree, X, weights)
    spread, epsilon = 1.0, None
    if is_regression:
        spread = math.sqrt(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
        spread = spread if spread > 1e-12 * np.abs(y).max() else 1.0
        # With a tube, a quantile would be its edge and not its middle.
        epsilon = spread * EPSILON if quantile == 0.5 else 0.0
        bounds["epsilon"] = (spread * EPSILON_RANGE[0], spread * EPSILON_RANGE[1])
    if class_ratio is not None:
        low, high = sorted([class_ratio, 1])
        bounds["class_ratio"] = (low / RATIO_RANGE, high * RATIO_RANGE)
    # The unit of C is that of the scores over that of the kernel's values. Weights that count
    # copies leave it alone, but small ones, such as those that sum to 1, do not.
    unit = spread / (size * min(weights[weights > 0].mean(), 1))
    bounds["C"] = (unit * C_RANGE[0], unit * C_RANGE[1])

    starts = [{"C": unit * multiple} for multiple in C_STARTS]
    if isinstance(family, str) and family in WITH_WIDTHS:
        valley, ends = (RBF_STARTS, RBF_RANGE) if family == "rbf" else (ROUGH_STARTS, ROUGH_RANGE)
        # The parameter is γ itself, or else σ, which is proportional to γ to the power −½.
        name, power = ("gamma", 1) if family == "laplacian" else ("sigma", -0.5)
        usual = float(getattr(kernel, name))
        starts = [{"C": unit * C, name: usual * gamma**power} for gamma, C in valley]
        bounds[name] = tuple(sorted(usual * end**power for end in ends))
    point = Hyperparameters(
        starts[0]["C"], epsilon, kernel, class_ratio, None if quantile == 0.5 else quantile
    )
    return SearchStart(family, point, starts[1:], bounds)


def _usual_kernel(
    family: str | Kernel, degree: int, X: Table, weights: np.ndarray
) -> tuple[Kernel, float, dict[str, Any]]:
    """Return a kernel that suits the scale of X, the size of its values, and any bounds."""
    if is_precomputed(family):
        size = float(np.average(abs(X.diagonal()), weights=weights)) or 1.0
        return named_kernel("precomputed", 1.0, degree, 0.0), size, {}
    if isinstance(family, Kernel):
        return family, 1.0, {}
    if family == "tanimoto":
        return kernels.Tanimoto(), 1.0, {}
    # Unlike gamma="scale", the variance is each feature's own, and so ignores their offsets.
    variance, squared_norm = _moments(X, weights, 2)
    if family in ("linear", SUM):  # The search learns a sum from its own rows.
        return kernels.Linear(), variance, {}
    if family == "sigmoid":
        return kernels.Sigmoid(0.1 / squared_norm, -0.5), 0.1, {"coef0": (None, 0.0)}
    if family == "poly":  # A negative offset would make it indefinite.
        return kernels.Polynomial(degree, 0.5 / squared_norm, 0.5), 1.0, {"coef0": (0.0, None)}
    # γ is one over a typical distance. Two rows are √2 times as far apart as one is from the mean.
    if family == "laplacian":
        return kernels.Laplacian(1 / (math.sqrt(2) * _moments(X, weights, 1)[0])), 1.0, {}
    gamma = 1 / variance if family == "rbf" else 1 / math.sqrt(2 * variance)
    return named_kernel(family, gamma, degree, 0.0), 1.0, {}


@np.errstate(over="ignore", invalid="ignore")
def _moments(X: Table, weights: np.ndarray, power: int) -> tuple[float, float]:
    """Return d, the mean of Σⱼ |xⱼ − meanⱼ|ᵖ over the rows, and d + Σⱼ |meanⱼ|ᵖ.

    For p = 2, those are the total variance and the mean squared norm. If one is zero, to within
    rounding, it is given as 1.
    """
    shares = weights / weights.sum()
    mean = shares @ X
    of_mean = (abs(mean) ** power).sum()
    if is_scipy_sparse(X):
        # Every entry is first taken as zero, and then those that are not are corrected.
        X = sparse.coo_array(X)
        changes = abs(X.data - mean[X.col]) ** power - abs(mean[X.col]) ** power
        deviation = of_mean + shares[X.row] @ changes
    else:
        deviation = shares @ (abs(X - mean) ** power).sum(axis=1)
    if not math.isfinite(total := float(deviation + of_mean)):
        raise ValueError("The variance of X overflows. Scale the features.")
    return float(deviation) if deviation > 1e-13**power * total else 1.0, total or 1.0
