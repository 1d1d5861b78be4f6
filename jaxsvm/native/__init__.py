"""The C++ block solvers, which XLA calls on a CPU. `block.h` says what they work on."""

import ctypes
import functools
import importlib.util
import threading
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

LAPACK_ROUTINES = ("dpotrf", "dtrtrs", "dgetrf", "dgetrs")

_loading = threading.Lock()


class Layout(NamedTuple):
    """Where the kernel values of a batch of problems are. Their vectors are the rows of arrays.

    With no `widths`, `values` is a stack of matrices, and `starts` has each problem's number in it.
    Otherwise a problem's columns come in two sides, and row i of a side is the
    `widths[problem, side]` numbers from `values[starts[problem, side, i]]` on.
    """

    values: Any
    starts: Any = np.int32(0)
    widths: Any = np.zeros(0, np.int32)
    counts: Any = np.ones(2, np.int32)  # of the problems, and of the threads that may take them


def product(K: Array, coef: Array) -> Array:
    """K @ coef for a symmetric K, at a cost that follows the non-zeros of coef."""
    return products(Layout(K), coef)


def products(layout: Layout, coef: Array) -> Array:
    return jax.ffi.ffi_call("jaxsvm_product", _like(coef))(*layout, coef)


def solve(method: str, block: Any, *limits: Array) -> tuple[Array, Array]:
    """The block's new β and the steps taken, by "smo", "interior_point" or "newton_step".

    The limits are the violation to reach, the most steps to take, and whether to shrink.
    """
    return solves(method, Layout(block.gram.matrix), *vectors_of(block), *limits)


def vectors_of(block: Any) -> tuple[Array, ...]:
    lower, upper, groups, _ = block.constraints
    return block.ridge, lower, upper, block.beta, block.residual, groups[0]


def solves(method: str, layout: Layout, *arguments: Array) -> tuple[Array, Array]:
    _, _, _, beta, *_, max_steps, _ = arguments
    call = jax.ffi.ffi_call("jaxsvm_block_solve", (_like(beta), _like(max_steps)))
    beta, steps = call(*layout, *arguments, method=method)
    return beta, steps


def _like(array: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


@functools.cache
def is_available() -> bool:
    """Whether the solvers can be called. If not, the first call warns."""
    with _loading:
        return _load_or_warn()


@functools.cache
def _load_or_warn() -> bool:
    if (cause := load()) is not None:
        warnings.warn(
            f"jaxsvm's native solvers are missing ({cause}), so fits on a CPU use the slower JAX "
            "ones. Install a C++17 compiler, and then install jaxsvm again.",
            stacklevel=2,
        )
    return cause is None


@functools.cache
def load() -> str | None:
    """Register the solvers with XLA, or say why that failed."""
    built = importlib.util.find_spec("jaxsvm.native._solvers")
    if built is None or built.origin is None:
        return "they were not built"
    try:
        library = ctypes.CDLL(built.origin)
        library.jaxsvm_set_lapack(_lapack_addresses())
        for name in ("jaxsvm_product", "jaxsvm_block_solve"):
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="cpu")
        # XLA refuses a handler that is newer than itself only when a call is compiled.
        one = np.ones((1, 1), np.float32)
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            jax.jit(product).lower(one, one[0]).compile()
    except (OSError, RuntimeError) as error:
        return str(error).splitlines()[0]
    return None


def _lapack_addresses() -> Any:
    from scipy.linalg import cython_lapack

    def from_python(name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, ctypes.py_object, *arguments)((name, ctypes.pythonapi))

    signature_of = from_python("PyCapsule_GetName", ctypes.c_char_p)
    address_of = from_python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
    capsules = [cython_lapack.__pyx_capi__[name] for name in LAPACK_ROUTINES]
    if not signature_of(capsules[0]).startswith(b"void (char *, int *"):
        raise RuntimeError("this SciPy's LAPACK does not take 32-bit integers")
    addresses = [address_of(capsule, signature_of(capsule)) for capsule in capsules]
    return (ctypes.c_void_p * len(addresses))(*addresses)
