"""Kernels that hold a user's function, which a fit traces when it starts."""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm.kernels.code import PARAMETER, Code
from jaxsvm.kernels.pickling import module_of, portable
from jaxsvm.kernels.programs import Program, Signature
from jaxsvm.kernels.traces import RowType, Trace, trace_of
from jaxsvm.rows.matrix import is_scipy_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array, is_traced

K = TypeVar("K")


class WithFunction(eqx.Module):
    """The part of `Mapped` and `Custom` that runs, copies and pickles the user's function."""

    # How many rows the function takes.
    N_ROWS: ClassVar[int]

    _code: Code = eqx.field(repr=False)

    def _parameters(self) -> list[Array]:
        """The kernel's leaves that go to the function."""
        raise NotImplementedError

    def _call(self, parameters: list[Array], *rows: Array) -> Array:
        """The user's function itself."""
        raise NotImplementedError

    def _of_arrays(self, *arrays: Array) -> Array:
        return self._call(list(arrays[: -self.N_ROWS]), *arrays[-self.N_ROWS :])

    def _run(self, *rows: Array) -> Array:
        """The function of flat rows. It is untraced only within a user's own class of kernel."""
        if self._code.trace is None:
            return self._call(self._parameters(), *rows)
        return self._code.trace.run(self._code.captured, self._parameters(), *rows)

    def _traced(self, row: RowType) -> Self:
        if self._is_traced_for(row):
            return self
        found = trace_of(self._of_arrays, self._parameters(), row, self.N_ROWS)
        return self._with(_code=self._code.with_trace(*found))

    def _is_traced_for(self, row: RowType) -> bool:
        """A fitted kernel keeps the function as it was, and takes its rows flat too."""
        if (trace := self._code.trace) is None:
            return False
        shapes = [shape for shape, _ in trace.programs[0].signature.arguments[: -self.N_ROWS]]
        takes_row = row.shape in (trace.row.shape, (math.prod(trace.row.shape),))
        return takes_row and shapes == list(map(np.shape, self._parameters()))

    def _with(self, **fields: object) -> Self:
        return module_of(type(self), vars(self) | fields)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only the leaves are copied, so that the copy shares compiled code."""
        return jax.tree.map(
            lambda leaf: copy.deepcopy(leaf, memo), self, is_leaf=lambda node: type(node) is Code
        )

    def __reduce__(self) -> tuple[object, ...]:
        """A program cannot be pickled, so it is traced again, and given the arrays that it had."""
        code, stored = self._code, None
        if (trace := code.trace) is not None:
            summaries = {program.signature: program.summary for program in trace.programs}
            stored = (trace._replace(programs=()), code.captured, summaries, jax.__version__)
            self._retraced(*stored)
        function = code.function([PARAMETER] * len(self._parameters()))
        return _restored, (type(self), portable(vars(self) | {"_code": function}), stored)

    def _retraced(
        self,
        trace: Trace,
        captured: tuple[Array, ...],
        summaries: dict[Signature, str],
        version: str,
    ) -> Self:
        programs = [Program.of(self._of_arrays, signature)[0] for signature in summaries]
        expected = [own.shape[: -1 if own.key_kind else None] for own in trace.packings]
        for program, summary in zip(programs, summaries.values(), strict=True):
            # Another version of JAX may write the same function in other operations.
            is_same = version != jax.__version__ or program.summary == summary
            if not is_same or [shape for shape, _ in program.constant_types] != expected:
                raise ValueError(
                    "The kernel's function has changed since the fit, by more than the values in "
                    "its arrays, so a pickle would not give the same model. Restore the function "
                    "or fit again."
                )
        trace = trace._replace(programs=tuple(programs))
        return self._with(_code=self._code.with_trace(trace, captured))


def _restored(kind: type[WithFunction], fields: dict[str, Any], stored: Any) -> WithFunction:
    kernel = module_of(kind, fields | {"_code": Code.of(fields["_code"])})
    return kernel if stored is None else kernel._retraced(*stored)


def _ends_search(node: object) -> bool:
    """A user's own class of kernel may give other rows to the kernels within it."""
    is_users = isinstance(node, eqx.Module) and not type(node).__module__.startswith("jaxsvm.")
    return is_users or isinstance(node, WithFunction)


def _holders(kernel: object) -> list[WithFunction]:
    parts = jax.tree.leaves(kernel, is_leaf=_ends_search)
    return [part for part in parts if isinstance(part, WithFunction)]


def holds_function(kernel: object) -> bool:
    """Whether a `Mapped` or `Custom` kernel is this one or a term of it. A list may be given."""
    return not isinstance(kernel, str) and bool(_holders(kernel))


def traced(kernel: K, X: Any) -> K:
    """The kernel with its functions as they are now, traced for the rows of X."""
    return traced_for(kernel, row_type_of(X)) if holds_function(kernel) else kernel


def traced_for(kernel: K, row: RowType) -> K:
    def of_part(part: object) -> object:
        return part._traced(row) if isinstance(part, WithFunction) else part

    return jax.tree.map(of_part, kernel, is_leaf=_ends_search)


def row_type_of(X: Any) -> RowType:
    """Any floats count as float64, since a function is tried on both precisions."""
    rows = _as_array(X)
    if len(rows.shape) < 2 or 0 in rows.shape:
        raise ValueError(f"X must be a matrix of rows × features, got shape {rows.shape}.")
    return RowType(rows.shape[1:], rows.dtype if rows.dtype.kind in "iub" else np.dtype(float))


def flat_rows(kernel: object, X: Any) -> Any:
    """X as a matrix, if the kernel's functions were traced for rows such as images."""
    if getattr(X, "ndim", None) == 2 or not holds_function(kernel):
        return X
    trace = _holders(kernel)[0]._code.trace
    return X if trace is None else flattened(X, trace.row)


def flattened(X: Any, row: RowType) -> Any:
    rows = _as_array(X)
    if len(rows.shape) <= 2:
        return X
    if rows.shape[1:] != row.shape:
        raise ValueError(
            f"The rows of X have shape {rows.shape[1:]}, but the kernel was fitted on rows of "
            f"shape {row.shape}."
        )
    return rows.reshape(len(rows), math.prod(row.shape))


def is_captured(path: Sequence[object]) -> bool:
    """Whether a kernel's leaf is an array that a function read. The path has keys or names."""
    return any(getattr(key, "name", key) == "_code" for key in path)


def _as_array(X: Any) -> Any:
    if isinstance(X, jax.Array | SparseRows) or is_scipy_sparse(X):
        return X
    return jnp.asarray(X) if is_traced(X) else np.asarray(X)
