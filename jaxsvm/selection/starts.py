"""Where a search begins, in the data's own units."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm import kernels
from jaxsvm.kernels import Kernel
from jaxsvm.rows.matrix import Table, is_scipy_sparse
from jaxsvm.selection.evidence import Learnt
from jaxsvm.selection.space import Hyperparameters, WithSquaredHinge

# Multiples of gamma="scale" and of the unit of C. The good points of an RBF kernel lie along a
# valley from narrow with a small C to wide with a large one, and these are spread along it.
RBF_STARTS = ((1.0, 2.0), (0.15, 30.0), (5.0, 2.0), (0.02, 300.0))
# Likewise for the exponential and Laplacian kernels, as multiples of 1 / a typical distance.
ROUGH_STARTS = ((1.0, 4.0), (0.2, 15.0), (3.0, 2.0))
C_STARTS = (1.0, 0.03, 30.0)
# The range of a search, in the same units: beyond it fits are slow or the loss is flat.
C_RANGE, GAMMA_RANGE = (1e-4, 3e4), (1e-5, 1e4)
ROUGH_RANGE = (1e-3, 1e2)
# How far the ratio of the class weights may go beyond equal weights and balanced ones.
RATIO_RANGE = 3.0
# ε as a share of the spread of y.
EPSILON, EPSILON_RANGE = 0.1, (1e-4, 2.0)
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
    """The first points and the bounds of a search with one family of kernels."""
    spread = 1.0
    bounds: dict[str, tuple[float | None, float | None]] = {}
    if is_regression:
        spread = math.sqrt(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
        spread = spread if spread > 1e-12 * np.abs(y).max() else 1.0
        bounds["epsilon"] = (spread * EPSILON_RANGE[0], spread * EPSILON_RANGE[1])
    kernel, size, kernel_bounds = _kernel(family, degree, X, weights)
    # C is a weight's price in units of the scores, over the size of the kernel's values. Weights
    # that count copies leave it alone, but small ones, as those that sum to 1, do not.
    unit = spread / (size * min(weights[weights > 0].mean(), 1))
    bounds |= kernel_bounds | {"C": (unit * C_RANGE[0], unit * C_RANGE[1])}
    starts = [{"C": unit * multiple} for multiple in C_STARTS]
    if isinstance(family, str) and isinstance(kernel, kernels.RBF):
        sigma = float(np.asarray(kernel.sigma))
        starts = [{"C": unit * C, "sigma": sigma / math.sqrt(gamma)} for gamma, C in RBF_STARTS]
    if family == "exponential":
        sigma = vars(kernel)["sigma"]
        starts = [{"C": unit * C, "sigma": sigma / math.sqrt(gamma)} for gamma, C in ROUGH_STARTS]
    if family == "laplacian":
        usual = vars(kernel)["gamma"]
        starts = [{"C": unit * C, "gamma": usual * gamma} for gamma, C in ROUGH_STARTS]
    if class_ratio is not None:
        ends = min(class_ratio, 1) / RATIO_RANGE, max(class_ratio, 1) * RATIO_RANGE
        bounds["class_ratio"] = ends
    epsilon = spread * EPSILON if is_regression else None
    point = Hyperparameters(starts[0]["C"], epsilon, kernel, class_ratio)
    if quantile != 0.5:  # the quantile would be the edge of a tube, and not its middle
        point = point._replace(epsilon=0.0, quantile=quantile)
    return SearchStart(family, point, starts[1:], bounds)


def _kernel(
    family: str | Kernel, degree: int, X: Table, weights: np.ndarray
) -> tuple[Kernel, float, dict[str, tuple[float | None, float | None]]]:
    """A kernel that suits the scale of X, the typical size of its values, and its bounds."""
    if family == "precomputed" or isinstance(family, kernels.Precomputed):
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, got shape {X.shape}.")
        return (
            kernels.Precomputed(),
            float(np.average(abs(X.diagonal()), weights=weights)) or 1.0,
            {},
        )
    if isinstance(family, Kernel):
        return family, 1.0, {}
    if family == "tanimoto":
        return kernels.Tanimoto(), 1.0, {}
    squares = np.asarray((X.multiply(X) if is_scipy_sparse(X) else X * X).sum(axis=1)).ravel()
    squared_norm = float(np.average(squares, weights=weights)) or 1.0
    variance = _total_variance(X, weights, squared_norm)
    if family in ("linear", SUM):  # the search learns a sum from its own rows
        return kernels.Linear(), variance, {}
    if family == "rbf":
        sigma = math.sqrt(variance / 2)
        widths = (sigma / math.sqrt(GAMMA_RANGE[1]), sigma / math.sqrt(GAMMA_RANGE[0]))
        return kernels.RBF(sigma), 1.0, {"sigma": widths}
    if family == "exponential":
        gamma = 1 / math.sqrt(2 * variance)
        low, high = (math.sqrt(0.5 / (gamma * end)) for end in ROUGH_RANGE[::-1])
        return kernels.Exponential(math.sqrt(0.5 / gamma)), 1.0, {"sigma": (low, high)}
    if family == "laplacian":
        gamma = 1 / _typical_l1_distance(X, weights)
        low, high = (gamma * end for end in ROUGH_RANGE)
        return kernels.Laplacian(gamma), 1.0, {"gamma": (low, high)}
    gamma = 0.5 / squared_norm
    if family == "sigmoid":
        return kernels.Sigmoid(0.2 * gamma, -0.5), 0.1, {"coef0": (None, 0.0)}
    # A negative offset would make the kernel indefinite.
    return kernels.Polynomial(degree, gamma, 0.5), 1.0, {"coef0": (0.0, None)}


def _typical_l1_distance(X: Table, weights: np.ndarray) -> float:
    """For normal features, two rows are √2 times as far from each other as from the mean."""
    shares = weights / weights.sum()
    mean = shares @ X
    if is_scipy_sparse(X):
        # As if every entry were zero, and then the correction for those that are not.
        X = sparse.coo_array(X)
        changes = abs(X.data - mean[X.col]) - abs(mean[X.col])
        deviation = abs(mean).sum() + shares[X.row] @ changes
    else:
        deviation = shares @ abs(X - mean).sum(axis=1)
    return math.sqrt(2) * float(deviation) if deviation > 1e-13 * abs(mean).sum() else 1.0


def _total_variance(X: Table, weights: np.ndarray, squared_norm: float) -> float:
    """The sum of the features' variances. Unlike gamma="scale", it ignores their offsets."""
    if not math.isfinite(squared_norm):
        raise ValueError("The variance of X overflows. Scale the features.")
    shares = weights / weights.sum()
    mean = shares @ X
    if is_scipy_sparse(X):
        variance = squared_norm - float(mean @ mean)
    else:
        variance = float(shares @ ((X - mean) ** 2).sum(axis=1))
    return variance if variance > 1e-26 * squared_norm else 1.0
