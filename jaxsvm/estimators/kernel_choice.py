"""From scikit-learn's way of naming a kernel to a kernel object."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm import kernels
from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.problem.operator import kernel_values

NAME_OF: dict[type, str] = {
    kernels.Linear: "linear",
    kernels.Polynomial: "poly",
    kernels.RBF: "rbf",
    kernels.Sigmoid: "sigmoid",
    Precomputed: "precomputed",
}
# With those that scikit-learn and LIBSVM lack.
ALL_NAMES = NAME_OF | {kernels.Exponential: "exponential", kernels.Laplacian: "laplacian"}
WITH_GAMMA = ("rbf", "poly", "sigmoid", "exponential", "laplacian")
WITH_WIDTHS = ("rbf", "exponential", "laplacian")
# Rows on which a kernel is checked for Mercer's condition.
MERCER_SAMPLE = 256
# Cells of X in one pass, so that its temporary stays in cache.
CACHED_CELLS = 2**15
# gamma=0 is allowed, and this gives the same kernel values.
LEAST_GAMMA = 1e-200

Gamma = float | np.ndarray


def is_function(kernel: Any) -> bool:
    """Whether this is a callable from two whole sets of rows to their kernel matrix."""
    return callable(kernel) and not isinstance(kernel, Kernel)


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, Precomputed) or (isinstance(kernel, str) and kernel == "precomputed")


class Moments(NamedTuple):
    mean: float
    variance: float


def moments_of(X: Any, weights: np.ndarray) -> Moments:
    """Of all the cells of X, where a row of weight k counts as k rows."""
    shares = weights / (weights.sum() * X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (shares * np.asarray(X.sum(axis=1)).ravel()).sum()
        if sparse.issparse(X):
            deviations = sparse.csr_array(((X.data - mean) ** 2, X.indices, X.indptr), X.shape)
            squares = deviations.sum(axis=1) + (X.shape[1] - np.diff(X.indptr)) * mean**2
        else:
            parts = (part - mean for part in np.array_split(X, 1 + X.size // CACHED_CELLS))
            squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
        return Moments(mean, float((shares * squares).sum()))


def gamma_value(name: str, gamma: str | Gamma, width: int, moments: Callable[[], Moments]) -> Any:
    """LIBSVM's γ, or one for each feature."""
    if np.ndim(gamma):
        gammas = np.array(gamma, float)
        if name not in WITH_WIDTHS or gammas.shape != (width,) or not (gammas >= 0).all():
            raise ValueError(
                f"A gamma for each feature needs a kernel among {WITH_WIDTHS}, and {width} numbers "
                f"that are not negative. Got kernel={name!r} and gamma={gamma}."
            )
        return gammas
    if gamma == "auto":
        return 1 / width
    if gamma != "scale":
        return float(gamma)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance = map(float, moments())
    if not math.isfinite(variance):
        raise ValueError("The variance of X overflows. Scale the features.")
    is_constant = math.sqrt(variance) <= 100 * np.finfo(float).eps * abs(mean)
    if is_constant:
        return 1.0
    # γ times a typical distance is about 1, in whichever norm the kernel takes.
    of_square = 1 / (width * variance)
    of_norms = {"exponential": of_square**0.5, "laplacian": (of_square / width) ** 0.5}
    return of_norms.get(name, of_square)


def named_kernel(name: str, gamma: Gamma, degree: int, coef0: float) -> Kernel:
    gamma = np.maximum(gamma, LEAST_GAMMA) if np.ndim(gamma) else max(float(gamma), LEAST_GAMMA)
    match name:
        case "linear":
            return kernels.Linear()
        case "poly":
            return kernels.Polynomial(int(degree), gamma, float(coef0))
        case "rbf":
            return kernels.RBF((0.5 / gamma) ** 0.5)
        case "exponential":
            return kernels.Exponential((0.5 / gamma) ** 0.5)
        case "laplacian":
            return kernels.Laplacian(gamma)
        case "sigmoid":
            return kernels.Sigmoid(gamma, float(coef0))
    return Precomputed()


def call_function(function: Any, X: Any, Z: Any, shape: tuple[int, int]) -> np.ndarray:
    """A user's kernel matrix, checked."""
    K = function(X, Z)
    K = np.asarray(K.toarray() if sparse.issparse(K) else K, np.float64)
    if K.shape != shape:
        raise ValueError(f"The kernel function must return shape {shape}, got {K.shape}.")
    if not np.isfinite(K).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return K


def symmetric(K: np.ndarray) -> np.ndarray:
    """The part of a user's matrix that the SVM's objective depends on."""
    if np.array_equal(K, K.T):
        return K
    mean = 0.5 * (K + K.T)
    # More than float32's rounding.
    if np.abs(K - mean).max() > 1e-4 * np.abs(mean).max():
        warnings.warn("The kernel matrix is not symmetric; (K + Kᵀ) / 2 is used.", stacklevel=2)
    return mean


def is_definite(kernel: Kernel, X: Any, n_rows: int) -> bool:
    """Whether Mercer's condition holds, as far as a sample of the first `n_rows` rows shows."""
    if _always_definite(kernel):
        return True
    sample = np.linspace(0, n_rows - 1, MERCER_SAMPLE).astype(int)
    if isinstance(kernel, Precomputed):
        K = X[np.ix_(sample, sample)]
    else:
        K = kernel_values(kernel, X[sample], X[sample])
    largest = np.abs(K).max()
    # In float32, whose tolerance forgives a matrix that was computed in it.
    return not 0 < largest < math.inf or bool(
        kernels.is_positive_semidefinite(Precomputed(), (K / largest).astype(np.float32))
    )


def check_mercer(kernel: Kernel, X: Any, n_rows: int, solver: str) -> None:
    """Warn of an indefinite kernel, or refuse it for a solver that needs a convex problem."""
    if is_definite(kernel, X, n_rows):
        return
    cause = "The kernel is not positive semidefinite on this data"
    if solver in ("newton", "osqp"):
        raise ValueError(f"{cause}, which solver={solver!r} needs. Use solver='smo'.")
    warnings.warn(
        f"{cause}, so the fit is one of several KKT points and may be poor. "
        "An RBF kernel has no such trouble.",
        stacklevel=2,
    )


def _always_definite(kernel: Kernel) -> bool:
    if type(kernel) is kernels.Polynomial:
        return bool(np.asarray(kernel.coef0) >= 0)
    return type(kernel) in (kernels.Linear, kernels.RBF, kernels.Exponential, kernels.Laplacian)


def refuse_serial_numbers(K: Any) -> None:
    """A LIBSVM model does not say how wide K is, so a data file's extra column would pass."""
    is_from_file = sparse.issparse(K)
    first, values = (K[:, [0]].toarray().ravel(), K.data) if is_from_file else (K[:, 0], K)
    counts_rows = len(first) > 2 - is_from_file and (first == np.arange(len(first)) + 1).all()
    if counts_rows or (is_from_file and not (first % 1).any() and (values % 1).any()):
        raise ValueError(
            "The first column of X looks like the serial numbers at index 0 of a LIBSVM file. "
            "Give the kernel values alone, as X[:, 1:].toarray()."
        )
