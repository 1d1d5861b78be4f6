"""Conversions between kernel objects and the arguments by which scikit-learn names a kernel."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from jax.typing import ArrayLike

from jaxsvm import kernels
from jaxsvm.kernel_names import KERNELS, WITH_WIDTHS
from jaxsvm.kernels import Kernel
from jaxsvm.rows.moments import Moments

# scikit-learn allows gamma=0, and the kernels do not. This gives the same kernel values.
LEAST_GAMMA = 1e-200

Gamma = float | np.ndarray
# A function from two whole sets of rows, of any type, to their kernel matrix.
KernelFunction = Callable[[Any, Any], ArrayLike]
KernelArgument = str | Kernel | KernelFunction


def is_function(kernel: object) -> TypeGuard[KernelFunction]:
    """Return whether an estimator's `kernel` argument is a function of two sets of rows."""
    return callable(kernel) and not isinstance(kernel, Kernel)


def is_precomputed(kernel: object) -> bool:
    """Return whether an estimator's `kernel` argument says that X holds kernel values."""
    return (
        kernel == "precomputed"
        if isinstance(kernel, str)
        else getattr(kernel, "is_precomputed", False)
    )


def is_linear(kernel: object) -> bool:
    """Return whether an estimator's `kernel` argument is the linear kernel, or its name."""
    return kernel == "linear" if isinstance(kernel, str) else getattr(kernel, "is_linear", False)


def gamma_value(name: str, gamma: str | Gamma, width: int, moments: Callable[[], Moments]) -> Gamma:
    """Return the number that a `gamma` argument stands for, or one for each of `width` features.

    `moments` gives the mean and the variance of X, and is called only for "scale".
    """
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
    if not isinstance(gamma, str):
        return float(gamma)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance = map(float, moments())
    if not math.isfinite(variance):
        raise ValueError("The variance of X overflows. Scale the features.")
    if math.sqrt(variance) <= 100 * np.finfo(float).eps * abs(mean):  # X is constant.
        return 1.0
    # γ times a typical distance is about 1, in whichever norm the kernel takes.
    of_square = 1 / (width * variance)
    of_norms = {"exponential": of_square**0.5, "laplacian": (of_square / width) ** 0.5}
    return of_norms.get(name, of_square)


def named_kernel(name: str, gamma: Gamma, degree: int, coef0: float) -> Kernel:
    """Return the kernel of this name, with those of the arguments that it takes."""
    named = KERNELS[name]
    gamma = np.maximum(gamma, LEAST_GAMMA) if np.ndim(gamma) else max(float(gamma), LEAST_GAMMA)
    scale = (0.5 / gamma) ** 0.5 if named.has_sigma else gamma
    values = {"degree": int(degree), "gamma": scale, "coef0": float(coef0)}
    return getattr(kernels, named.class_name)(*(values[key] for key in named.arguments))


def arguments_of(kernel: Kernel) -> dict[str, Any] | None:
    """Return the estimators' arguments that give this kernel, or None if it has no name."""
    for name, named in KERNELS.items():
        if type(kernel) is getattr(kernels, named.class_name):
            return {"kernel": name} | {key: getattr(kernel, key) for key in named.arguments}
    return None


def terms_of(kernel: Kernel) -> list[tuple[float, Kernel]]:
    """Return the weight and the kernel of each term of a weighted sum. Any other is one term."""
    if isinstance(kernel, kernels.Sum):
        return terms_of(kernel.left) + terms_of(kernel.right)
    if isinstance(kernel, kernels.Scaled):
        factor = float(np.asarray(kernel.weight))
        return [(factor * weight, term) for weight, term in terms_of(kernel.kernel)]
    return [(1.0, kernel)]


class Term(NamedTuple):
    """One of the named kernels that have widths, with its weight in a sum."""

    weight: float
    name: str
    gamma: Gamma


def sum_of(terms: Iterable[Term]) -> Kernel:
    """Return the weighted sum of these terms."""
    first, *others = (weight * named_kernel(name, gamma, 0, 0) for weight, name, gamma in terms)
    return sum(others, first)


def terms_with_widths(kernel: Kernel) -> list[Term]:
    """Undo `sum_of`. The list is empty unless the kernel is a sum of different such kernels."""
    found = [(weight, arguments_of(term) or {}) for weight, term in terms_of(kernel)]
    names = {named.get("kernel") for _, named in found}
    if not 1 < len(found) == len(names.intersection(WITH_WIDTHS)):
        return []
    return [Term(weight, named["kernel"], named["gamma"]) for weight, named in found]


def total_gamma(terms: Iterable[Term]) -> Gamma:
    """Return the weighted sum of their γ, which sums up how much each feature counts."""
    return sum(term.weight * term.gamma for term in terms)
