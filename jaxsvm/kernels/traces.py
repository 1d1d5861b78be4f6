"""A user's function at one moment: its programs, and the arrays that it read.

The function runs in the precision and on the types that it was written for. One that has no
precision of its own follows the rows, so it has a program for float32 and another for float64.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm.kernels.programs import Program, Signature, is_key
from jaxsvm.runtime.arrays import Array, is_traced

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
Recorded = tuple[Program, list[Any]]

_callers_x64: contextvars.ContextVar[bool] = contextvars.ContextVar("callers_x64")


@contextlib.contextmanager
def float64_enabled() -> Iterator[None]:
    """For the library's own work. A user's function is still traced as its caller would run it."""
    token = _callers_x64.set(_is_x64_for_caller())
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _callers_x64.reset(token)


def _is_x64_for_caller() -> bool:
    return _callers_x64.get(bool(jax.enable_x64.value))


class RowType(NamedTuple):
    """The shape and type of one row, as the caller gave it."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Packing(NamedTuple):
    """How an array is held in floats, since the core converts and differentiates every leaf."""

    shape: tuple[int, ...]
    dtype: np.dtype
    key_kind: str | None  # the PRNG's name, if these are the bits of keys

    @property
    def unit(self) -> np.dtype:
        """The pieces that it is cut into, which survive a conversion to float32."""
        if jnp.issubdtype(self.dtype, jnp.inexact):
            return jnp.finfo(self.dtype).dtype
        return self.dtype if self.dtype.itemsize <= 2 else np.dtype(np.uint16)

    def unpack(self, floats: Array, dtype: Any) -> Array:
        """The array again, converted to `dtype`."""
        array = jnp.asarray(floats)
        if self.unit != self.dtype:
            unit = jnp.finfo(dtype).dtype if self.dtype.kind == "c" else self.unit
            whole = dtype if self.dtype.kind == "c" else self.dtype
            array = array.astype(unit).view(whole).reshape(self.shape)
        if self.key_kind is None:
            return array.astype(dtype)
        return jax.random.wrap_key_data(array, impl=self.key_kind)


def _packed(array: Any, dtype: Any) -> tuple[Packing, Array]:
    """A known array that is not of floats is cut up in NumPy, so that nothing is compiled."""
    key_kind = str(jax.random.key_impl(array)) if is_key(dtype) else None
    if key_kind is not None:
        with jax.ensure_compile_time_eval():
            array, dtype = jax.random.key_data(array), np.dtype(np.uint32)
    is_float = jnp.issubdtype(dtype, jnp.floating)
    if not (is_traced(array) or (is_float and isinstance(array, jax.Array))):
        array = np.asarray(array, dtype)
    packing = Packing(array.shape, array.dtype, key_kind)
    if packing.unit != packing.dtype:
        array = array.reshape(-1).view(packing.unit)
    return packing, array if array.dtype in (SINGLE, DOUBLE) else array.astype(SINGLE)


class Trace(NamedTuple):
    """The static part of a traced function. The arrays that it read travel as `captured`."""

    row: RowType
    programs: tuple[Program, ...]  # the last is for rows of float64
    packings: tuple[Packing, ...]

    def run(self, captured: Sequence[Array], parameters: list[Array], *rows: Array) -> Array:
        """The function's result, in the precision of the flat `rows`."""
        dtype = jnp.result_type(*rows, float)
        program = self.programs[-1 if dtype == DOUBLE else 0]
        with jax.enable_x64(program.signature.x64):
            parts = zip(self.packings, captured, program.constant_types, strict=True)
            constants = [packing.unpack(floats, own) for packing, floats, (_, own) in parts]
        result = program(constants, [*parameters, *(row.reshape(self.row.shape) for row in rows)])
        result, taken = result.astype(dtype), program.signature.arguments[-1][1]
        if jnp.issubdtype(taken, jnp.floating):
            return result
        # The conversion to integers must not turn a row into another one in silence.
        values, taken = jnp.stack(rows), jax.dtypes.canonicalize_dtype(taken)
        is_exact = (values.astype(taken) == values) & (abs(values) < 2 / jnp.finfo(dtype).eps)
        return jnp.where(is_exact.all(), result, jnp.nan)


def trace_of(
    function: Callable[..., Array], parameters: list[Any], row: RowType, n_rows: int
) -> tuple[Trace, tuple[Array, ...]]:
    """Trace `function(*parameters, *rows)`, and return the arrays that it reads too.

    A function of one row is a network, and stays in float32 if any of its arrays are. A function of
    two gives kernel values, which the solver needs in full, so its parameters follow the rows.
    """
    x64, is_network = _is_x64_for_caller(), n_rows == 1

    def record(dtype: np.dtype, x64: bool) -> Recorded:
        with jax.enable_x64(x64):
            floats = dtype if jnp.issubdtype(dtype, jnp.floating) else DOUBLE
            own = [
                (np.shape(p), p.dtype if is_network and is_narrow([p.dtype]) else floats)
                for p in parameters
            ]
            types = [*own, *[(row.shape, dtype)] * n_rows]
            arguments = tuple((shape, jax.dtypes.canonicalize_dtype(t)) for shape, t in types)
        return Program.of(function, Signature(arguments, x64))

    def attempt(dtype: np.dtype, x64: bool) -> Recorded | None:
        with contextlib.suppress(Exception):  # it may have been written for another type
            return record(dtype, x64)
        return None

    def is_narrow(dtypes: list[Any]) -> bool:
        return is_network and any(jnp.issubdtype(t, jnp.floating) and t != DOUBLE for t in dtypes)

    single = attempt(SINGLE, x64)
    weight_types = [p.dtype for p in parameters] if is_network else []
    read_types = [a.dtype for a in single[1] if isinstance(a, jax.Array)] if single else []
    # With float64 turned on, the same key draws other numbers.
    if single and (is_narrow(weight_types + read_types) or (single[0].draws and not x64)):
        return _together(row, single)
    double = attempt(DOUBLE, True) if single or x64 else None
    if single and double:
        # Only with float64 turned on do NumPy's arrays show their own precision.
        if is_narrow([dtype for _, dtype in double[0].constant_types]):
            return _together(row, single)
        shapes = [[shape for shape, _ in own.constant_types] for own, _ in (single, double)]
        if shapes[0] == shapes[1]:
            return _together(row, single, double)
    if as_written := (double or single) if x64 else single:
        return _together(row, as_written)
    # Integers come last, since arithmetic on small ones wraps round. An error here is the user's.
    halves = [dtype for dtype in weight_types if dtype.itemsize == 2]
    return _together(row, record(halves[0] if halves and row.dtype == DOUBLE else row.dtype, x64))


def _together(row: RowType, *found: Recorded) -> tuple[Trace, tuple[Array, ...]]:
    """The programs share the last one's arrays, which have the most digits."""
    programs, (last, constants) = tuple(program for program, _ in found), found[-1]
    with jax.enable_x64(last.signature.x64):
        pairs = [_packed(a, t) for a, (_, t) in zip(constants, last.constant_types, strict=True)]
    trace = Trace(row, programs, tuple(packing for packing, _ in pairs))
    return trace, tuple(floats for _, floats in pairs)
