"""A user's function at one moment: its programs, and the arrays that it read.

The function runs in the precision and on the types that it was written for. One that has no
precision of its own follows the rows, so it has a program for float32 and another for float64.
"""

import contextlib
import contextvars
import dataclasses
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
    """Turn float64 on for the library. A user's function is traced as its caller would run it."""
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
    """The array as floats. A known array is cut up in NumPy, so that nothing is compiled."""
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

    @staticmethod
    def of(row: RowType, found: Sequence[Recorded]) -> tuple["Trace", tuple[Array, ...]]:
        """The trace and its arrays. They are the last program's, which have the most digits."""
        last, constants = found[-1]
        with jax.enable_x64(last.signature.x64):
            pairs = list(map(_packed, constants, [dtype for _, dtype in last.constant_types]))
        programs = tuple(program for program, _ in found)
        packings = tuple(packing for packing, _ in pairs)
        return Trace(row, programs, packings), tuple(floats for _, floats in pairs)

    def run(self, captured: Sequence[Array], parameters: list[Array], *rows: Array) -> Array:
        """The function's result, in the precision of the flat `rows`."""
        dtype = jnp.result_type(*rows, float)
        program = self.programs[-1 if dtype == DOUBLE else 0]
        with jax.enable_x64(program.signature.x64):
            parts = zip(self.packings, captured, program.constant_types, strict=True)
            constants = [packing.unpack(floats, own) for packing, floats, (_, own) in parts]
        shape, taken = program.signature.arguments[-1]
        arguments = [*parameters, *(row.reshape(shape) for row in rows)]
        result = program(constants, arguments).astype(dtype)
        if jnp.issubdtype(taken, jnp.floating):
            return result
        # The conversion to integers must not turn a row into another one in silence.
        values, taken = jnp.stack(rows), jax.dtypes.canonicalize_dtype(taken)
        is_exact = (values.astype(taken) == values) & (abs(values) < 2 / jnp.finfo(dtype).eps)
        return jnp.where(is_exact.all(), result, jnp.nan)


@dataclasses.dataclass
class Tracing:
    """The search for the types that `function(*parameters, *rows)` was written for.

    A network stays in float32 if any of its arrays are. Any other function gives kernel values,
    which the solver needs in full, so its parameters follow the rows.
    """

    function: Callable[..., Array]
    parameters: list[Any]
    row: RowType
    n_rows: int
    is_network: bool

    def programs(self) -> list[Recorded]:
        """One program for all rows, or one for float32 and then another for float64."""
        x64 = _is_x64_for_caller()
        # Arithmetic on small integers wraps round, so floats come first, unless the function
        # shows that it was written for integers. An error in the last attempt is the user's.
        if found := self._on_integers(x64) or self._on_floats(x64):
            return found
        halves = [dtype for dtype in self._weight_types() if dtype.itemsize == 2]
        dtype = halves[0] if halves and self.row.dtype == DOUBLE else self.row.dtype
        return [self._record(dtype, x64)]

    def _on_integers(self, x64: bool) -> list[Recorded]:
        """The programs of a function that encodes integers one-hot or takes their remainders."""
        whole = self._attempt(self.row.dtype, x64) if self.row.dtype.kind in "iu" else None
        if whole is None or not (uses := whole[0].integer_uses()) & {"one_hot", "rem"}:
            return []
        is_narrowed = self.row.dtype.itemsize == 8 and not x64
        if is_narrowed and "one_hot" not in uses and len(floats := self._on_floats(x64)) == 2:
            return floats  # float64 holds more integers than int32 does, such as timestamps
        return [whole]

    def _on_floats(self, x64: bool) -> list[Recorded]:
        """The programs for floats. There are none if the function refuses floats."""
        single = self._attempt(SINGLE, x64)
        if single is None:
            double = self._attempt(DOUBLE, True) if x64 else None
            return [double] if double else []
        program, constants = single
        read_types = [array.dtype for array in constants if isinstance(array, jax.Array)]
        # With float64 turned on, the same key draws other numbers.
        if self._is_narrow(*self._weight_types(), *read_types) or (program.draws and not x64):
            return [single]
        double = self._attempt(DOUBLE, True)
        # Only with float64 turned on do NumPy's arrays show their own precision.
        if double is None or self._is_narrow(*(dtype for _, dtype in double[0].constant_types)):
            return [single]
        if list(map(np.shape, constants)) == list(map(np.shape, double[1])):
            return [single, double]
        return [double if x64 else single]

    def _attempt(self, dtype: np.dtype, x64: bool) -> Recorded | None:
        with contextlib.suppress(Exception):  # it may have been written for another type
            return self._record(dtype, x64)
        return None

    def _record(self, dtype: np.dtype, x64: bool) -> Recorded:
        """Trace the function on rows of `dtype`."""
        floats = dtype if jnp.issubdtype(dtype, jnp.floating) else DOUBLE
        types = [
            (np.shape(own), own.dtype if self.is_network and self._is_narrow(own.dtype) else floats)
            for own in self.parameters
        ]
        types += [(self.row.shape, dtype)] * self.n_rows
        return Program.of(self.function, Signature.of(types, x64))

    def _weight_types(self) -> list[np.dtype]:
        return [own.dtype for own in self.parameters] if self.is_network else []

    def _is_narrow(self, *dtypes: Any) -> bool:
        """Whether arrays of these types hold a network to less than float64."""
        floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
        return self.is_network and any(dtype != DOUBLE for dtype in floats)
