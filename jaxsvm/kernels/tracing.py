"""Trace the user's functions within a kernel, and give them rows in the shape that they take.

A fit must use a function as it is at that moment, and its model must keep it so. `jit` cannot do
that, since it knows a function only by its identity. So every fit starts with `traced`:

1. `with_function.py` finds the function of a `Mapped` or `Custom` kernel, and `subclasses.py` the
   method of a user's own class.
2. `signatures.py` finds the types of argument that it was written for.
3. `programs.py` records its operations, apart from the arrays that it reads.
4. `traces.py` and `code.py` put those into the kernel's pytree. The operations become the static
   key of compiled code, and the arrays become leaves.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsvm.kernels.subclasses import is_users_class, traced_subclass
from jaxsvm.kernels.traces import RowType
from jaxsvm.kernels.with_function import WithFunction
from jaxsvm.rows.matrix import as_array

K = TypeVar("K")


def _is_holder(node: object) -> bool:
    """Say whether this is a `Mapped` or `Custom` kernel, or one of a user's own class."""
    return isinstance(node, WithFunction) or is_users_class(type(node))


def _holders(kernel: object) -> list[Any]:
    """Return the outermost parts of a kernel that hold a user's code."""
    return list(filter(_is_holder, jax.tree.leaves(kernel, is_leaf=_is_holder)))


def holds_function(kernel: object) -> bool:
    """Say whether a kernel, a term of it, or one in a list of kernels runs a user's code."""
    return not isinstance(kernel, str) and bool(_holders(kernel))


def traced(kernel: K, X: Any) -> K:
    """Return the kernel with its functions as they are now, traced for the rows of X."""
    return traced_for(kernel, row_type_of(X)) if holds_function(kernel) else kernel


def traced_for(kernel: K, row: RowType) -> K:
    """Return the kernel with its functions as they are now, traced for rows of this type."""

    def of_part(part: object) -> object:
        if isinstance(part, WithFunction):
            return part._traced(row)
        return traced_subclass(part, row) if _is_holder(part) else part

    return jax.tree.map(of_part, kernel, is_leaf=_is_holder)


def row_type_of(X: Any) -> RowType:
    """Return the type of X's rows. All floats count as float64, as both precisions are tried."""
    rows = as_array(X)
    if len(rows.shape) < 2 or 0 in rows.shape:
        raise ValueError(f"X must be a matrix of rows × features, got shape {rows.shape}.")
    return RowType(rows.shape[1:], rows.dtype if rows.dtype.kind in "iub" else np.dtype(float))


def flat_rows(kernel: object, X: Any) -> Any:
    """Return X as a matrix, if the kernel's functions were traced for rows such as images."""
    if getattr(X, "ndim", None) == 2 or not holds_function(kernel):
        return X
    holder = _holders(kernel)[0]
    trace = holder._code.trace if isinstance(holder, WithFunction) else None
    row = getattr(holder, "_row", None) if trace is None else trace.row
    return X if row is None else flattened(X, row)


def flattened(X: Any, row: RowType) -> Any:
    """Return X as a matrix. Its rows must be flat already, or have the shape of `row`."""
    rows = as_array(X)
    if len(rows.shape) <= 2:
        return X
    if rows.shape[1:] != row.shape:
        raise ValueError(
            f"The rows of X have shape {rows.shape[1:]}, but the kernel was fitted on rows of "
            f"shape {row.shape}."
        )
    return rows.reshape(len(rows), math.prod(row.shape))


def is_captured(path: Sequence[object]) -> bool:
    """Say whether the leaf at this path, of keys or of names, is an array that a function read."""
    return any(getattr(key, "name", key) == "_code" for key in path)
