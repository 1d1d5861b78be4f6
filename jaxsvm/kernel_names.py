"""The kernels that have a name. It needs no JAX, so that the command line's help is quick."""

from typing import NamedTuple


class NamedKernel(NamedTuple):
    class_name: str  # in `jaxsvm.kernels`
    arguments: tuple[str, ...] = ()  # the estimators' arguments that it uses
    libsvm: str | None = None  # its name in LIBSVM's files; scikit-learn has the same kernels
    has_widths: bool = False  # whether γ may differ by feature
    has_sigma: bool = False  # whether its class takes σ, where γ = 1 / 2σ²


KERNELS = {
    "rbf": NamedKernel("RBF", ("gamma",), "rbf", has_widths=True, has_sigma=True),
    "linear": NamedKernel("Linear", (), "linear"),
    "poly": NamedKernel("Polynomial", ("degree", "gamma", "coef0"), "polynomial"),
    "sigmoid": NamedKernel("Sigmoid", ("gamma", "coef0"), "sigmoid"),
    "laplacian": NamedKernel("Laplacian", ("gamma",), has_widths=True),
    "exponential": NamedKernel("Exponential", ("gamma",), has_widths=True, has_sigma=True),
    "tanimoto": NamedKernel("Tanimoto"),
    "precomputed": NamedKernel("Precomputed", (), "precomputed"),
}
COMPUTED = tuple(name for name in KERNELS if name != "precomputed")
WITH_WIDTHS = tuple(name for name, kernel in KERNELS.items() if kernel.has_widths)


def kernels_with(argument: str) -> tuple[str, ...]:
    return tuple(name for name, kernel in KERNELS.items() if argument in kernel.arguments)
