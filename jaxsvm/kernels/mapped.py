"""A kernel on learned features."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.kernels.base import Kernel, Prepared, as_vectors
from jaxsvm.kernels.code import Code
from jaxsvm.kernels.traces import DOUBLE, SINGLE, RowType
from jaxsvm.kernels.tracing import holds_function, traced_for
from jaxsvm.kernels.with_function import WithFunction
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array


def _is_weight(leaf: Any) -> bool:
    return eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


class Mapped(WithFunction, Kernel):
    """The kernel k(function(x), function(z)), on features that a function makes from each row.

    A fit takes the function as it is at that moment, with whatever it reads. Each row is mapped
    once, and not once for each pair.

    Parameters
    ----------
    function : callable
        It takes one row, which may have any shape, and returns its features. If it is a pytree,
        such as an Equinox module, its floating-point arrays are parameters of this kernel.
    kernel : Kernel
        The kernel k on the features. It must not be a precomputed one.
    """

    IS_NETWORK: ClassVar[bool] = True

    weights: Any
    kernel: Kernel

    def __init__(self, function: Callable[[Array], Array], kernel: Kernel) -> None:
        if not (callable(function) and isinstance(kernel, Kernel)):
            raise TypeError("Mapped takes a function of one row, and then a kernel object.")
        if kernel.is_precomputed:
            raise TypeError(f"Mapped needs a kernel that computes values, not {kernel}.")
        self.weights, self.kernel = eqx.filter(function, _is_weight), kernel
        self._code = Code.of(function, _is_weight)

    @property
    def function(self) -> Callable[[Array], Array]:
        """The function that was given, with this kernel's weights."""
        return self._code.function(self._parameters())

    def _parameters(self) -> list[Array]:
        return jax.tree.leaves(self.weights)

    def _call(self, parameters: list[Array], *rows: Array) -> Array:
        return jnp.ravel(self._code.function(parameters)(*rows))

    def _traced(self, row: RowType) -> Self:
        """Trace the function, and then any function in the inner kernel for its features."""
        own = super()._traced(row)
        if not holds_function(self.kernel):
            return own
        given = jax.ShapeDtypeStruct(row.shape, SINGLE)
        mapped = RowType(jax.eval_shape(lambda row: own._run(row), given).shape, DOUBLE)
        return own._with(kernel=traced_for(self.kernel, mapped))

    def prepare(self, X: Matrix, centre: Array) -> Prepared:
        """Map the rows of X, and prepare their features for the inner kernel."""
        rows, middle = features(self, X), lax.stop_gradient(features(self, centre[None])[0])
        # A function may be undefined amid the rows, and any centre gives the same values.
        return self.kernel.prepare(rows, jnp.nan_to_num(middle, posinf=0, neginf=0))

    def between(self, rows: Prepared, columns: Prepared) -> Array:
        """Return the kernel matrix of two prepared sets of rows."""
        return self.kernel.between(rows, columns)

    def diagonal(self, rows: Prepared) -> Array:
        """Return k(x, x) for each prepared row."""
        return self.kernel.diagonal(rows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open an older pickle, which held the function as its weights and its other leaves."""
        vars(self).update(state)
        leaves, structure = vars(self).pop("_rest")
        # A module's structure does not survive a pickle, so the weights supply theirs.
        weights, shape = jax.tree.flatten(self.weights, is_leaf=lambda node: node is None)
        function = jax.tree.unflatten(shape, eqx.combine(weights, _slots(structure, iter(leaves))))
        vars(self).update(vars(Mapped(function, self.kernel)))


class _Constant(NamedTuple):
    """An array of whole numbers or flags in an older pickle, which names this class."""

    content: bytes
    dtype: np.dtype
    shape: tuple[int, ...]


def _slots(structure: Any, leaves: Iterator[Any]) -> list[Any]:
    """Return a tree's leaves in an older pickle, with None wherever the tree has None."""
    if structure == jax.tree.structure(None):
        return [None]
    if structure.node_data() is not None:
        return [slot for child in structure.children() for slot in _slots(child, leaves)]
    leaf = next(leaves)
    return [np.ndarray(leaf.shape, leaf.dtype, leaf.content) if type(leaf) is _Constant else leaf]


def features(kernel: Mapped, X: Matrix) -> Array:
    """Return the rows that the inner kernel sees, in X's precision."""
    return jax.vmap(lambda row: kernel._run(row))(as_vectors(kernel, X)).astype(X.dtype)
