"""`jax.jit`, as this library uses it."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxsvm.runtime import backends, process
from jaxsvm.runtime.arrays import is_known, namespace

F = TypeVar("F", bound=Callable[..., Any])

Options = tuple[tuple[str, str | int], ...]

TILE_OPTIONS: Options = (
    # XLA keeps to 256 bits unless asked, and with AVX-512 a tile then takes a quarter longer.
    ("xla_cpu_prefer_vector_width", 512),
    # Sums that YNNPACK takes over are twice as slow as XLA's own.
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
    # The host has a thread for each tile.
    ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),
)
# XLA's trials of other matrix products take up to ten seconds, and none beats cuBLAS's own choice.
CARD_OPTIONS: Options = (("xla_gpu_autotune_level", 0), ("xla_gpu_enable_triton_gemm", False))

_making = threading.Lock()


def full_precision() -> contextlib.AbstractContextManager[None]:
    """A GPU would round float32 matrix products to TF32."""
    return jax.default_matmul_precision("highest")


def compiled(*static_argnames: str, is_tile: bool = False) -> Callable[[F], F]:
    """`jax.jit` in `full_precision`.

    Only a whole program can have compiler options. A tile has some, so it cannot be part of
    another. On a card, any program that is called with known values has some.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def precise(*args: object, **keywords: object) -> object:
            with full_precision():
                return function(*args, **keywords)

        @functools.cache
        def jitted(options: Options) -> Callable[..., object]:
            known = _accepted(options) if options else None
            return process.releasable(
                jax.jit(precise, static_argnames=static_argnames, compiler_options=known)
            )

        @functools.wraps(function)
        def call(*args: object, **keywords: object) -> object:
            process.refuse_fork()
            options = TILE_OPTIONS if is_tile else ()
            if not backends.current().is_cpu and is_known((args, keywords)):
                options = CARD_OPTIONS
            with _making:  # or two threads would each make their own, and each compile it
                made = jitted(options)
            return _run(made, args, keywords)

        return cast(F, call)

    return decorate


def _run(jitted: Callable[..., object], args: tuple, keywords: dict[str, object]) -> object:
    """Every call of compiled code goes through here, where tests count what reaches a device."""
    return jitted(*args, **keywords)


def compiled_unless_numpy(function: F, static: str = "") -> F:
    """For the few functions at which JAX's arrays would otherwise go one operation at a time."""
    in_xla = compiled(*static.split())(function)

    @functools.wraps(function)
    def call(*args: object, **keywords: object) -> object:
        return (function if namespace(args) is np else in_xla)(*args, **keywords)

    return cast(F, call)


@functools.cache
def _accepted(options: Options) -> dict[str, str | int]:
    try:
        jax.jit(lambda: np.int32(0)).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:  # XLA drops options without notice
        return {}
    return dict(options)
