"""The kernels that have a name. It needs no JAX, so that the command line's help is quick."""

from typing import NamedTuple


class NamedKernel(NamedTuple):
    """What the estimators, the command line and the model files know about a kernel's name.

    Attributes
    ----------
    class_name : str
        Its class in `jaxsvm.kernels`.
    arguments : tuple of str
        The estimators' arguments that it uses.
    libsvm : str or None
        Its name in LIBSVM's files. scikit-learn has the same kernels as LIBSVM.
    has_widths : bool
        Whether γ may differ by feature.
    has_sigma : bool
        Whether its class takes σ, where γ = 1 / 2σ².
    """

    class_name: str
    arguments: tuple[str, ...] = ()
    libsvm: str | None = None
    has_widths: bool = False
    has_sigma: bool = False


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
    """Return the names of the kernels that use this argument of the estimators."""
    return tuple(name for name, kernel in KERNELS.items() if argument in kernel.arguments)
