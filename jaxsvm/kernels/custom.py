"""A kernel from a plain function."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxsvm.kernels.base import Kernel
from jaxsvm.kernels.code import Code
from jaxsvm.kernels.with_function import WithFunction
from jaxsvm.runtime.arrays import Array


class Custom(WithFunction, Kernel):
    """The kernel `function(params, x, z)` of two rows, written in `jax.numpy`.

    A fit takes the function as it is at that moment, with whatever it reads.

    Parameters
    ----------
    function : callable
        It takes `params` and two rows, and returns the kernel's value as a scalar.
    params : pytree of numbers, optional
        The kernel's parameters, which can be differentiated and tuned.
    positive : bool or pytree of bools, default=False
        Which parameters must stay above zero, and are tuned in logarithms. Give one bool for all
        of them, or a pytree that is a prefix of `params`.
    """

    N_ROWS: ClassVar[int] = 2

    params: Any
    positive: tuple[bool, ...] = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[[Any, Array, Array], Array],
        params: Any = None,
        *,
        positive: Any = False,
    ) -> None:
        if not callable(function):
            raise TypeError("Custom takes a function(params, x, z), and then its params.")
        self._code, self.params = Code.of(function), params
        self.positive = tuple(jax.tree.leaves(jax.tree.broadcast(positive, params)))

    @property
    def function(self) -> Callable[[Any, Array, Array], Array]:
        """The function that was given."""
        return self._code.function()

    def _parameters(self) -> list[Array]:
        return jax.tree.leaves(self.params)

    def _call(self, parameters: list[Array], *rows: Array) -> Array:
        params = jax.tree.unflatten(jax.tree.structure(self.params), parameters)
        value = jnp.asarray(self.function(params, *rows))
        if value.shape != ():
            raise ValueError(f"Custom's function must return a scalar, got shape {value.shape}.")
        return value

    def evaluate(self, x: Array, z: Array) -> Array:
        """Return k(x, z) for two vectors."""
        return self._run(x, z)

    def positive_leaves(self) -> list[bool]:
        """Return whether each leaf is positive. The arrays that the function read come first."""
        return [False] * len(self._code.captured) + list(self.positive)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open an older pickle, in which the function was a field."""
        vars(self).update(state)
        vars(self)["_code"] = Code.of(vars(self).pop("function"))
