"""A user's function as a part of a kernel's pytree."""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax

from jaxsvm.kernels.traces import Trace
from jaxsvm.runtime.arrays import Array

# Among a function's leaves, this marks the place of one of the kernel's own parameters.
PARAMETER = ...


@jax.tree_util.register_pytree_node_class
class Code:
    """The function as a pytree without its parameters, and its trace once a fit has made one.

    `parts` and `structure` are the function's flattened tree. The leaves of a `Code` are
    `captured`, the arrays that the trace read.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        structure: Any,
        trace: Trace | None = None,
        captured: Sequence[Array] = (),
    ) -> None:
        self.parts, self.structure, self.trace = parts, structure, trace
        self.captured = tuple(captured)

    @classmethod
    def of(cls, function: object, is_parameter: Callable[[object], bool] = lambda _: False) -> Self:
        """Hold the untraced function, without the leaves that are the kernel's parameters."""
        leaves, structure = jax.tree.flatten(function)
        return cls([PARAMETER if is_parameter(leaf) else leaf for leaf in leaves], structure)

    def function(self, parameters: Sequence[object] = ()) -> Any:
        """Return the user's function, with these parameters put back."""
        if any(part is None for part in self.parts):
            raise ValueError(
                "This kernel came out of jit, and its function was defined in there and is gone. "
                "The kernel still gives its values. Define the function outside jit to get it "
                "back, or to pickle it."
            )
        given = iter(parameters)
        leaves = [next(given) if part is PARAMETER else part for part in self.parts]
        return jax.tree.unflatten(self.structure, leaves)

    def with_trace(self, trace: Trace | None, captured: Sequence[Array] = ()) -> Self:
        """Return the same function with this trace, and the arrays that the trace read."""
        return type(self)(self.parts, self.structure, trace, captured)

    def tree_flatten(self) -> tuple[tuple[Array, ...], "_Static"]:
        if self.trace is None:
            key = tuple(part if isinstance(part, int | float) else id(part) for part in self.parts)
            return (), _Static((key, self.structure), None, self.parts, self.structure)
        # Compiled code outlives the model, and must not keep the function's arrays alive.
        parts = [_Weak(part) if type(part).__weakrefoffset__ else part for part in self.parts]
        return self.captured, _Static(None, self.trace, parts, self.structure)

    @classmethod
    def tree_unflatten(cls, static: "_Static", captured: Sequence[Array]) -> Self:
        parts = [part() if type(part) is _Weak else part for part in static.parts]
        return cls(parts, static.structure, static.trace, captured)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy shares the trace and the tree's structure, which would not survive copying."""
        parts, captured = copy.deepcopy((self.parts, self.captured), memo)
        return type(self)(parts, self.structure, self.trace, captured)


@dataclasses.dataclass(frozen=True)
class _Static:
    """The static part of a `Code`. `jit` compares the trace, or with none the identity."""

    identity: object
    trace: Trace | None
    parts: Sequence[Any] = dataclasses.field(compare=False)
    structure: Any = dataclasses.field(compare=False)


class _Weak(weakref.ref):
    """A weak reference that `Code` made. The user's function may hold others of its own."""
