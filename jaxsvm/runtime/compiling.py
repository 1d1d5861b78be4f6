"""`jax.jit`, as this library uses it."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxsvm.runtime import process
from jaxsvm.runtime.arrays import namespace

F = TypeVar("F", bound=Callable[..., Any])

_making = threading.Lock()


def full_precision() -> contextlib.AbstractContextManager[None]:
    """A GPU would round float32 matrix products to TF32."""
    return jax.default_matmul_precision("highest")


def compiled(*static_argnames: str, is_tile: bool = False) -> Callable[[F], F]:
    """`jax.jit` in `full_precision`.

    A tile has compiler options of its own, so it cannot be part of another program.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def precise(*args: object, **keywords: object) -> object:
            with full_precision():
                return function(*args, **keywords)

        @functools.cache
        def jitted() -> Callable[..., object]:
            options = _tile_options() if is_tile else None
            return process.releasable(
                jax.jit(precise, static_argnames=static_argnames, compiler_options=options)
            )

        @functools.wraps(function)
        def call(*args: object, **keywords: object) -> object:
            process.refuse_fork()
            with _making:  # or two threads would each make their own, and each compile it
                made = jitted()
            return made(*args, **keywords)

        return cast(F, call)

    return decorate


def compiled_unless_numpy(function: F) -> F:
    """For the few functions at which JAX's arrays would otherwise go one operation at a time."""
    in_xla = compiled()(function)

    @functools.wraps(function)
    def call(*args: object) -> object:
        return (function if namespace(args) is np else in_xla)(*args)

    return cast(F, call)


@functools.cache
def _tile_options() -> dict[str, str | int]:
    options: dict[str, str | int] = {
        # XLA keeps to 256 bits unless asked, and with AVX-512 a tile then takes a quarter longer.
        "xla_cpu_prefer_vector_width": 512,
        # Sums that YNNPACK takes over are twice as slow as XLA's own.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        # The host has a thread for each tile.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    }
    try:
        jax.jit(lambda: np.int32(0)).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # XLA drops options without notice
        return {}
    return options
