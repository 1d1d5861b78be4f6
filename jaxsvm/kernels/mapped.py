"""A kernel on learned features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.kernels.base import Kernel, Prepared, as_vectors
from jaxsvm.kernels.standard import Precomputed
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array


class _Constant(NamedTuple):
    """An array of whole numbers or flags, in a form that can be hashed."""

    content: bytes
    dtype: np.dtype
    shape: tuple[int, ...]


class Mapped(Kernel):
    """`kernel` on `function(row)`. The floating-point arrays of a pytree `function` are parameters.

    Each row is mapped once, and not once for each pair.
    """

    weights: Any
    kernel: Kernel
    _rest: tuple[tuple[object, ...], Any] = eqx.field(static=True, repr=False)

    def __init__(self, function: Callable[[Array], Array], kernel: Kernel) -> None:
        if not (callable(function) and isinstance(kernel, Kernel)):
            raise TypeError("Mapped takes a function of one row, and then a kernel object.")
        if isinstance(kernel, Precomputed):
            raise TypeError("Mapped needs a kernel that computes values, and not Precomputed().")
        self.weights, rest = eqx.partition(function, eqx.is_inexact_array)
        leaves, structure = jax.tree.flatten(rest)
        frozen = (
            _Constant(leaf.tobytes(), leaf.dtype, leaf.shape) if eqx.is_array(leaf) else leaf
            for leaf in leaves
        )
        self.kernel, self._rest = kernel, (tuple(frozen), structure)

    @property
    def function(self) -> Callable[[Array], Array]:
        """With this kernel's weights."""
        frozen, structure = self._rest
        leaves = [
            np.ndarray(leaf.shape, leaf.dtype, leaf.content) if type(leaf) is _Constant else leaf
            for leaf in frozen
        ]
        return eqx.combine(self.weights, jax.tree.unflatten(structure, leaves))

    def prepare(self, X: Matrix, centre: Array) -> Prepared:
        rows, middle = features(self, X), lax.stop_gradient(features(self, centre[None])[0])
        # A function may be undefined amid the rows, and any centre gives the same values.
        return self.kernel.prepare(rows, jnp.nan_to_num(middle, posinf=0, neginf=0))

    def between(self, rows: Prepared, columns: Prepared) -> Array:
        return self.kernel.between(rows, columns)

    def diagonal(self, rows: Prepared) -> Array:
        return self.kernel.diagonal(rows)


def features(kernel: Mapped, X: Matrix) -> Array:
    """The rows that its inner kernel sees, in X's precision."""
    function, rows = kernel.function, as_vectors(kernel, X)
    return jax.vmap(lambda row: jnp.ravel(function(row)))(rows).astype(X.dtype)
