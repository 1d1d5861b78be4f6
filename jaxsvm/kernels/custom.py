"""A kernel from a plain function."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from jaxsvm.kernels.base import Kernel
from jaxsvm.runtime.arrays import Array


class Custom(Kernel):
    """The kernel `function(params, x, z)` of two vectors, written in `jax.numpy`.

    `params` is any pytree of numbers. `positive` says which of them must stay above zero: one
    bool for all, or a pytree of bools that is a prefix of `params`.
    """

    function: Callable[[Any, Array, Array], Array] = eqx.field(static=True)
    params: Any
    positive: tuple[bool, ...] = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[[Any, Array, Array], Array],
        params: Any = None,
        *,
        positive: Any = False,
    ) -> None:
        self.function = function
        self.params = params
        self.positive = tuple(jax.tree.leaves(jax.tree.broadcast(positive, params)))

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.function(self.params, x, z)

    def positive_leaves(self) -> list[bool]:
        return list(self.positive)
