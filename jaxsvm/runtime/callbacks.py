"""NumPy code inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxsvm.runtime.arrays import T


def on_host(function: Callable[..., T], like: T, *args: object) -> T:
    """Call `function(*args)` when the program runs. Its result has the shapes and types of `like`.

    Unlike `jax.pure_callback`, this reads XLA's arrays in place and in their own precision. The
    function must run no JAX computation, or it could wait for the program that is waiting for it.
    """

    def fill(_: object, results: Any, *buffers: Any) -> None:
        found = function(*jax.tree.map(np.asarray, buffers))
        for result, value in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
            np.asarray(result)[...] = value

    return buffer_callback(fill, like, vmap_method="sequential")(*args)
