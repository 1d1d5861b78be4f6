"""The Python side of the C++ operations. `block.h` says what they work on.

Given NumPy's arrays, an operation runs at once through `ctypes`, and nothing is compiled. Given
JAX's, it becomes a foreign call in XLA's program. Each operation also has a version in JAX, which
runs where the C++ cannot.
"""

import ctypes
import functools
import importlib.util
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.native import platforms
from jaxsvm.native.platforms import T

Buffer = jax.Array | np.ndarray
# The C++ borrows these routines from SciPy, so that it need not link a LAPACK of its own.
LAPACK_ROUTINES = ("dpotrf", "dtrtrs", "dgetrf", "dgetrs")
# These are handlers.cc's names for the types. NumPy's letter for int32 depends on the platform.
TYPE_CODES = {np.dtype(letter): ord(letter) for letter in "fdi?"}
# setup.py leaves the compiler's output here if it fails.
BUILD_LOG = Path(__file__).with_name("build.log")

_loading = threading.Lock()


class KernelLayout(NamedTuple):
    """Where the kernel values of a batch of problems are. Their vectors are the rows of arrays.

    With no `widths`, `values` is a stack of matrices, and `starts` has each problem's number in it.
    Otherwise a problem's columns come in two sides, and row i of a side is the
    `widths[problem, side]` numbers from `values[starts[problem, side, i]]` on.
    """

    values: Buffer
    starts: Buffer | np.int32 = np.int32(0)
    widths: Buffer = np.zeros(0, np.int32)
    counts: Buffer = np.ones(2, np.int32)  # of the problems, and of the threads that may take them


def product(K: Buffer, coef: Buffer) -> Buffer:
    """Return K @ coef for a symmetric K, at a cost that follows the non-zeros of coef."""
    return products(KernelLayout(K), coef)


def products(layout: KernelLayout, coef: Buffer) -> Buffer:
    """Return `product` for each problem of a batch, whose coefficients are the rows of coef."""
    return _call("product", [coef], *layout, coef)[0]


def solve(method: str, layout: KernelLayout, *arguments: Buffer) -> tuple[Buffer, Buffer]:
    """Run "smo", "interior_point" or "newton_step", and return the new β and the steps taken.

    The arguments are a block's vectors, in the order of `block.h`, and then the violation to reach,
    the most steps to take, and whether to shrink.
    """
    _, _, _, beta, *_, max_steps, _ = arguments
    beta, steps = _call(method, [beta, max_steps], *layout, *arguments)
    return beta, steps


def distances(X: Buffer, Z: Buffer, scale: Buffer, power: int) -> Buffer:
    """Return Σₖ |(xₖ − zₖ) · scaleₖ|^power, with power 1 or 2, for rows x of X and z of Z."""
    result = jax.ShapeDtypeStruct((len(X), len(Z)), X.dtype)
    return _call("distances", [result], X, Z, scale, np.bool_(power == 2))[0]


def feature_shares(X: Buffer, Z: Buffer, scale: Buffer, weights: Buffer, power: int) -> Buffer:
    """Return each feature's share of Σ weights · `distances`, which gives the slope in `scale`."""
    return _call("feature_shares", [scale], X, Z, scale, np.bool_(power == 2), weights)[0]


def on_cpu(
    in_native: Callable[..., T],
    in_jax: Callable[..., T],
    *args: object,
    transposed: Callable[..., Buffer] | None = None,
) -> T:
    """Call `in_native` where XLA compiles for a CPU and accepts the C++, and `in_jax` elsewhere."""
    if not _xla_accepts():
        return in_jax(*args)
    return platforms.on("cpu", in_native, in_jax, *args, transposed=transposed)


def _call(method: str, results: list[Any], *arguments: Buffer | np.generic) -> Sequence[Buffer]:
    """Run an operation whose results have the shapes and types of `results`."""
    if any(issubclass(kind, jax.Array | jax.core.Tracer) for kind in set(map(type, arguments))):
        types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
        call = jax.ffi.ffi_call("jaxsvm_from_xla", types, vmap_method="sequential")
        return call(*arguments, method=method)
    arrays: list[np.ndarray] = [np.asarray(argument, order="C") for argument in arguments]
    arrays += [np.empty(result.shape, result.dtype) for result in results]
    # The C++ gets a table with the address, size, last dimension and type of each array.
    rows = [
        (a.ctypes.data, a.size, a.shape[-1] if a.ndim else 0, TYPE_CODES.get(a.dtype, 0))
        for a in arrays
    ]
    table = np.array(rows, np.int64)
    if message := _library().jaxsvm_from_numpy(method.encode(), table.ctypes.data, len(table)):
        raise ValueError(message.decode())
    return arrays[len(arguments) :]


@functools.cache
def is_available() -> bool:
    """Say whether the C++ can be called. If not, the first call warns."""
    with _loading:  # so that two threads do not both warn
        return _load_or_warn()


@functools.cache
def _load_or_warn() -> bool:
    if (cause := load()) is not None:
        remedy = "Install a C++17 compiler"
        if BUILD_LOG.exists():
            remedy = f"Mend what {BUILD_LOG} shows, or name another compiler in CC and CXX"
        warnings.warn(
            f"jaxsvm's native solvers are missing ({cause}), so fits on a CPU use the slower JAX "
            f"ones. {remedy}, and then install jaxsvm again.",
            stacklevel=2,
        )
    return cause is None


@functools.cache
def load() -> str | None:
    """Load the library. Return None if that works, and otherwise the reason why it did not."""
    try:
        _library()
    except (OSError, RuntimeError) as error:
        return str(error).splitlines()[0]
    return None


@functools.cache
def _library() -> ctypes.CDLL:
    """Open the shared library, hand it LAPACK, and register it with XLA."""
    built = importlib.util.find_spec("jaxsvm.native._solvers")
    if built is None or built.origin is None:
        raise RuntimeError(_compiler_error() if BUILD_LOG.exists() else "they were not built")
    library = ctypes.CDLL(built.origin)
    if not hasattr(library, "jaxsvm_from_numpy"):
        raise RuntimeError("they were built from older source")
    library.jaxsvm_set_lapack(_lapack_addresses())
    library.jaxsvm_from_numpy.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
    library.jaxsvm_from_numpy.restype = ctypes.c_char_p
    handler = jax.ffi.pycapsule(library.jaxsvm_from_xla)
    jax.ffi.register_ffi_target("jaxsvm_from_xla", handler, platform="cpu")
    return library


def _compiler_error() -> str:
    """Quote the first line of the build's log that names an error, or else its first line."""
    lines = BUILD_LOG.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    errors = [line for line in lines if re.search(r"\berror( \w+)?:", line)]
    return f"the compiler said: {(errors or lines)[0]}"


@functools.cache
def _xla_accepts() -> bool:
    """Say whether XLA can call the C++, and warn if it cannot.

    XLA refuses a handler that is newer than itself only when a call is compiled, so one is tried.
    """
    if load() is not None:
        return False
    one = np.ones((1, 1), np.float32)
    try:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            jax.jit(product).lower(one, one[0]).compile()
    except RuntimeError as error:
        warnings.warn(
            f"XLA cannot call jaxsvm's native code ({str(error).splitlines()[0]}), so compiled "
            "programs use the slower JAX code. Install jaxsvm again.",
            stacklevel=2,
        )
        return False
    return True


def _lapack_addresses() -> Any:
    """Return a C array of pointers to `LAPACK_ROUTINES`, from the capsules that SciPy exports."""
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
