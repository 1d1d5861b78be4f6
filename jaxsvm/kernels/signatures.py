"""The search for the types of argument that a user's function was written for.

The function is traced on one type after another. One that has no precision of its own follows the
rows, so it gets a program for float32 and another for float64.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm.kernels.programs import Program, Recorded, Signature
from jaxsvm.kernels.traces import DOUBLE, SINGLE, RowType, is_x64_for_caller
from jaxsvm.runtime.arrays import Array


class SignatureSearch(NamedTuple):
    """A call `function(*parameters, *rows)`, with `n_rows` rows of the type `row`.

    A network stays in float32 if any of its arrays are. Any other function gives kernel values,
    which the solver needs in full, so its parameters follow the rows.
    """

    function: Callable[..., Array]
    parameters: list[Any]
    row: RowType
    n_rows: int
    is_network: bool

    def programs(self) -> list[Recorded]:
        """Return one program for all rows, or one for float32 and then another for float64."""
        x64 = is_x64_for_caller()
        # Arithmetic on small integers wraps round, so floats come first, unless the function
        # shows that it was written for integers.
        if found := self._on_integers(x64) or self._on_floats(x64):
            return found
        # The last attempt is on the rows' own type or the weights', and its error is the user's.
        halves = [dtype for dtype in self._weight_types() if dtype.itemsize == 2]
        dtype = halves[0] if halves and self.row.dtype == DOUBLE else self.row.dtype
        return [self._record(dtype, x64)]

    def _on_integers(self, x64: bool) -> list[Recorded]:
        """Return the programs of a function that encodes integers one-hot or takes remainders."""
        whole = self._attempt(self.row.dtype, x64) if self.row.dtype.kind in "iu" else None
        uses = set() if whole is None else whole[0].integer_uses()
        if whole is None or not uses & {"one_hot", "rem"}:
            return []
        # Float64 holds more integers than int32 does, such as timestamps.
        is_narrowed = self.row.dtype.itemsize == 8 and not x64
        floats = self._on_floats(x64) if is_narrowed and "one_hot" not in uses else []
        return floats if len(floats) == 2 else [whole]

    def _on_floats(self, x64: bool) -> list[Recorded]:
        """Return the programs for floats. There are none if the function refuses floats."""
        single = self._attempt(SINGLE, x64)
        if single is None:
            double = self._attempt(DOUBLE, True) if x64 else None
            return [double] if double else []
        program, constants = single
        read_types = [array.dtype for array in constants if isinstance(array, jax.Array)]
        # With float64 turned on, the same key draws other random numbers.
        if self._is_narrow(*self._weight_types(), *read_types) or (program.draws and not x64):
            return [single]
        double = self._attempt(DOUBLE, True)
        # Only with float64 turned on do NumPy's arrays show their own precision.
        if double is None or self._is_narrow(*(dtype for _, dtype in double[0].constant_types)):
            return [single]
        # The two programs share one set of arrays, so they must read the same ones.
        if list(map(np.shape, constants)) == list(map(np.shape, double[1])):
            return [single, double]
        return [double if x64 else single]

    def _attempt(self, dtype: np.dtype, x64: bool) -> Recorded | None:
        """Trace the function on rows of `dtype`, or return None if it fails on them."""
        with contextlib.suppress(Exception):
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
        """Say whether arrays of these types hold a network to less than float64."""
        floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
        return self.is_network and any(dtype != DOUBLE for dtype in floats)
