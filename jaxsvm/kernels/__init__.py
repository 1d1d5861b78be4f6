"""Kernels. For any of them, `kernel(X, Z)` is the matrix of k(x, z) over the rows of X and Z.

They combine by `+` and `*`. For one of your own, use `Custom` or `Mapped`, or write a subclass of
`Stationary` or `Kernel`.
"""

from jaxsvm.kernels.base import Kernel, Product, Scaled, Sum, positive
from jaxsvm.kernels.custom import Custom
from jaxsvm.kernels.definite import is_positive_semidefinite, smallest_eigenvalue
from jaxsvm.kernels.mapped import Mapped
from jaxsvm.kernels.standard import (
    RBF,
    Exponential,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    Precomputed,
    RationalQuadratic,
    Sigmoid,
    Stationary,
)
from jaxsvm.kernels.tanimoto import Tanimoto

__all__ = [
    "RBF",
    "Custom",
    "Exponential",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mapped",
    "Matern",
    "Polynomial",
    "Precomputed",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Sigmoid",
    "Stationary",
    "Sum",
    "Tanimoto",
    "is_positive_semidefinite",
    "positive",
    "smallest_eigenvalue",
]
