"""What every kernel that holds a user's function does with it: trace, run, copy and pickle it.

Pickles name `StoredTrace` and `restored_kernel`, so those must stay in this module.
"""

import copy
import math
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from jaxsvm.kernels.code import PARAMETER, Code
from jaxsvm.kernels.pickling import libraries_digest, module_of, portable
from jaxsvm.kernels.programs import Program, Signature
from jaxsvm.kernels.signatures import SignatureSearch
from jaxsvm.kernels.traces import RowType, Trace
from jaxsvm.runtime.arrays import Array


class StoredTrace(NamedTuple):
    """A trace in a pickle. Programs cannot be pickled, so it has a summary of each instead."""

    trace: Trace
    captured: tuple[Array, ...]
    summaries: dict[Signature, str]
    libraries: str


class WithFunction(eqx.Module):
    """A base class of kernels that hold a user's function. It needs `_parameters` and `_call`."""

    # How many rows the function takes.
    N_ROWS: ClassVar[int] = 1
    # Whether the function keeps the precision of its own arrays. Kernel values follow the rows.
    IS_NETWORK: ClassVar[bool] = False
    # What the function takes, if that is not a row of X.
    ARGUMENT: ClassVar[RowType | None] = None

    _code: Code = eqx.field(repr=False)

    def _parameters(self) -> list[Array]:
        """Return the kernel's leaves that go to the function."""
        raise NotImplementedError

    def _call(self, parameters: list[Array], *rows: Array) -> Array:
        """Call the user's function itself."""
        raise NotImplementedError

    def _of_arrays(self, *arrays: Array) -> Array:
        """Call the function with the parameters and then the rows as one list of arguments."""
        return self._call(list(arrays[: -self.N_ROWS]), *arrays[-self.N_ROWS :])

    def _run(self, *rows: Array) -> Array:
        """Run the trace on flat rows, or the function itself if no fit has traced it."""
        if self._code.trace is None:
            return self._call(self._parameters(), *rows)
        return self._code.trace.run(self._code.captured, self._parameters(), *rows)

    def _traced(self, row: RowType) -> Self:
        """Return this kernel with a trace for such rows."""
        if self._is_traced_for(row):
            return self
        search = SignatureSearch(
            self._of_arrays, self._parameters(), self.ARGUMENT or row, self.N_ROWS, self.IS_NETWORK
        )
        return self._with(_code=self._code.with_trace(*Trace.of(row, search.programs())))

    def _is_traced_for(self, row: RowType) -> bool:
        """Say whether the trace takes such rows, flat or not. A fitted kernel then keeps it."""
        if (trace := self._code.trace) is None:
            return False
        shapes = [shape for shape, _ in trace.programs[0].signature.arguments[: -self.N_ROWS]]
        takes_row = row.shape in (trace.row.shape, (math.prod(trace.row.shape),))
        return takes_row and shapes == list(map(np.shape, self._parameters()))

    def _with(self, **fields: object) -> Self:
        """Return a copy with these fields changed."""
        return module_of(type(self), vars(self) | fields)

    def __copy__(self) -> Self:
        return self._with()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only the leaves are copied, so that the copy shares compiled code."""
        return jax.tree.map(
            lambda leaf: copy.deepcopy(leaf, memo), self, is_leaf=lambda node: type(node) is Code
        )

    def __reduce__(self) -> tuple[object, ...]:
        function = self._code.function([PARAMETER] * len(self._parameters()))
        fields = portable(vars(self) | {"_code": function})
        return restored_kernel, (type(self), fields, self._stored_trace())

    def _stored_trace(self) -> StoredTrace | None:
        """Return the trace as a pickle holds it, or raise if the function has changed since."""
        if (trace := self._code.trace) is None:
            return None
        summaries = {program.signature: program.summary for program in trace.programs}
        rest = trace._replace(programs=())
        stored = StoredTrace(rest, self._code.captured, summaries, libraries_digest())
        self._retraced(stored)  # A pickle that would not open must never be written.
        return stored

    def _retraced(self, stored: StoredTrace | None) -> Self:
        """Trace the function again, and give it the arrays that it read at the fit."""
        if stored is None:
            return self
        programs = tuple(Program.of(self._of_arrays, own)[0] for own in stored.summaries)
        shapes = [packing.original_shape for packing in stored.trace.packings]
        for program, summary in zip(programs, stored.summaries.values(), strict=True):
            # Other versions of the libraries may write the same function in other operations.
            is_same = stored.libraries != libraries_digest() or program.summary == summary
            if not is_same or [shape for shape, _ in program.constant_types] != shapes:
                raise ValueError(
                    "The kernel's function has changed since the fit, by more than the values in "
                    "its arrays, so a pickle would not give the same model. Restore the function "
                    "or fit again."
                )
        trace = stored.trace._replace(programs=programs)
        return self._with(_code=self._code.with_trace(trace, stored.captured))


def restored_kernel(
    kind: type[WithFunction], fields: dict[str, Any], stored: StoredTrace | None
) -> WithFunction:
    """Rebuild a `Mapped` or `Custom` kernel from a pickle."""
    return module_of(kind, fields | {"_code": Code.of(fields["_code"])})._retraced(stored)
