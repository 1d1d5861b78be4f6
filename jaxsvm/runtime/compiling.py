"""`jax.jit` with this library's precision and compiler options, and with code that can be freed."""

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

# The options for one kernel tile on a CPU.
TILE_OPTIONS: Options = (
    # XLA keeps to 256 bits unless asked, and with AVX-512 a tile then takes a quarter longer.
    ("xla_cpu_prefer_vector_width", 512),
    # Sums that YNNPACK takes over are twice as slow as XLA's own.
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
    # The host has a thread for each tile.
    ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),
)
# On a GPU, XLA's trials of other matrix products take up to ten seconds, and none beats cuBLAS.
CARD_OPTIONS: Options = (("xla_gpu_autotune_level", 0), ("xla_gpu_enable_triton_gemm", False))

_making = threading.Lock()


def full_precision() -> contextlib.AbstractContextManager[None]:
    """Ask for full precision, since a GPU would round float32 matrix products to TF32."""
    return jax.default_matmul_precision("highest")


def compiled(*static_argnames: str, is_tile: bool = False) -> Callable[[F], F]:
    """Decorate a function as `jax.jit` does, so that it runs in `full_precision`.

    Only a whole program can have compiler options. So a function with `is_tile`, which gets
    `TILE_OPTIONS`, must not be called under another `jit`. On a card, a function gets
    `CARD_OPTIONS` whenever it is called with known values.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def precise(*args: object, **keywords: object) -> object:
            with full_precision():
                return function(*args, **keywords)

        @functools.cache
        def jitted(options: Options) -> Callable[..., object]:
            accepted = _accepted(options) if options else None
            return process.releasable(
                jax.jit(precise, static_argnames=static_argnames, compiler_options=accepted)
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
    """Run compiled code. Every call goes through here, so tests can count what reaches a device."""
    return jitted(*args, **keywords)


def compiled_unless_numpy(function: F, static: str = "") -> F:
    """Decorate a function so that it is compiled for JAX's arrays, and runs as it is on NumPy's.

    `static` holds the names of its static arguments, with spaces between them.
    """
    in_xla = compiled(*static.split())(function)

    @functools.wraps(function)
    def call(*args: object, **keywords: object) -> object:
        return (function if namespace(args) is np else in_xla)(*args, **keywords)

    return cast(F, call)


@functools.cache
def _accepted(options: Options) -> dict[str, str | int]:
    """Return the options if this XLA knows them all, and otherwise none."""
    try:
        jax.jit(lambda: np.int32(0)).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:  # a release of XLA may remove an option without notice
        return {}
    return dict(options)
