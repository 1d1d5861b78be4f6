"""A user's function at one moment: its programs, and the arrays that it read.

Pickles name `RowType`, `Packing` and `Trace`, so those must stay in this module.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm.kernels.programs import Program, Recorded, is_key
from jaxsvm.runtime.arrays import Array, is_traced

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

_callers_x64: contextvars.ContextVar[bool] = contextvars.ContextVar("callers_x64")


@contextlib.contextmanager
def float64_enabled() -> Iterator[None]:
    """Turn float64 on for the library. A user's function is traced as its caller would run it."""
    token = _callers_x64.set(is_x64_for_caller())
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _callers_x64.reset(token)


def is_x64_for_caller() -> bool:
    """Say whether the user's program has float64 on, whatever the library has done since."""
    return _callers_x64.get(bool(jax.enable_x64.value))


class RowType(NamedTuple):
    """The shape and type of one row, as the caller gave it."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Packing(NamedTuple):
    """How to rebuild an array that is held as floats.

    A fit converts and differentiates every leaf of a kernel, so the integers, complex numbers and
    random keys that a function reads must travel in pieces that a float holds exactly.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    key_kind: str | None  # The generator's name, if these are the bits of random keys.

    @property
    def unit(self) -> np.dtype:
        """The type of the pieces that the array is cut into, each of which a float can hold."""
        if jnp.issubdtype(self.dtype, jnp.inexact):
            return jnp.finfo(self.dtype).dtype
        return self.dtype if self.dtype.itemsize <= 2 else np.dtype(np.uint16)

    @property
    def original_shape(self) -> tuple[int, ...]:
        """The array's own shape. The bits of keys have one more axis."""
        return self.shape if self.key_kind is None else self.shape[:-1]

    def unpack(self, floats: Array, dtype: Any) -> Array:
        """Rebuild the array from its floats, and convert it to `dtype`."""
        array = jnp.asarray(floats)
        if self.unit != self.dtype:
            unit = jnp.finfo(dtype).dtype if self.dtype.kind == "c" else self.unit
            whole = dtype if self.dtype.kind == "c" else self.dtype
            array = array.astype(unit).view(whole).reshape(self.shape)
        if self.key_kind is None:
            return array.astype(dtype)
        return jax.random.wrap_key_data(array, impl=self.key_kind)


def _packed(array: Any, dtype: Any) -> tuple[Packing, Array]:
    """Return the array as floats. A known one is cut up in NumPy, so that nothing is compiled."""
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
    programs: tuple[Program, ...]  # The first is for rows of float32, and the last for float64.
    packings: tuple[Packing, ...]

    @staticmethod
    def of(row: RowType, found: Sequence[Recorded]) -> tuple["Trace", tuple[Array, ...]]:
        """Return the trace and its arrays. Those are the last program's, which have most digits."""
        last, constants = found[-1]
        with jax.enable_x64(last.signature.x64):
            pairs = list(map(_packed, constants, [dtype for _, dtype in last.constant_types]))
        programs = tuple(program for program, _ in found)
        packings = tuple(packing for packing, _ in pairs)
        return Trace(row, programs, packings), tuple(floats for _, floats in pairs)

    def run(self, captured: Sequence[Array], parameters: list[Array], *rows: Array) -> Array:
        """Return the function's result, in the precision of the flat `rows`."""
        dtype = jnp.result_type(*rows, float)
        program = self.programs[-1 if dtype == DOUBLE else 0]
        with jax.enable_x64(program.signature.x64):
            parts = zip(self.packings, captured, program.constant_types, strict=True)
            constants = [packing.unpack(floats, own) for packing, floats, (_, own) in parts]
        shape, row_dtype = program.signature.arguments[-1]
        arguments = [*parameters, *(row.reshape(shape) for row in rows)]
        result = program(constants, arguments).astype(dtype)
        if jnp.issubdtype(row_dtype, jnp.floating):
            return result
        # The conversion to integers must not turn a row into another one in silence.
        values, integer = jnp.stack(rows), jax.dtypes.canonicalize_dtype(row_dtype)
        is_exact = (values.astype(integer) == values) & (abs(values) < 2 / jnp.finfo(dtype).eps)
        return jnp.where(is_exact.all(), result, jnp.nan)
