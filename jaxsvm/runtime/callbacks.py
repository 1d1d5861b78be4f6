"""NumPy code inside a compiled program."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

T = TypeVar("T")


def on_host(function: Callable[..., T], like: T, *args: object) -> T:
    """`function(*args)` when the program runs, with a result of the shapes and types of `like`.

    It reads XLA's arrays in place and in their own precision, which `jax.pure_callback` does not.
    It must run no JAX computation, or it could wait for the program that waits for it.
    """

    def fill(_: object, results: Any, *buffers: Any) -> None:
        found = function(*jax.tree.map(np.asarray, buffers))
        for result, value in zip(*map(jax.tree.leaves, (results, found)), strict=True):
            np.asarray(result)[...] = value

    return buffer_callback(fill, like, vmap_method="sequential")(*args)
