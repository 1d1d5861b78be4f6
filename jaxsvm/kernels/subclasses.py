"""A user's own class of kernel, as it is when a fit starts.

`jit` compiles a method once for its class, and so misses a change in a global that it reads. A fit
therefore works with an instance of a subclass, which has the same name and holds a trace or a
fingerprint of the user's methods. Pickles name `traced_subclass` and `restored_subclass`, so those
must stay in this module.
"""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm.kernels.code import Code
from jaxsvm.kernels.pickling import module_of
from jaxsvm.kernels.programs import fingerprint
from jaxsvm.kernels.traces import DOUBLE, RowType
from jaxsvm.kernels.with_function import StoredTrace, WithFunction
from jaxsvm.runtime.arrays import Array

# A class that defines one of these works on whole matrices, which no single trace can stand for.
MATRIX_METHODS = {"prepare", "between", "diagonal", "apply", "apply_each", "distances", "scale"}


class _WithMethod(WithFunction):
    """A mixin that replaces one method of the user's class by its trace."""

    # A kernel that is made by `dataclasses.replace` starts without a trace.
    _code: Code = eqx.field(default=Code.of(()), init=False, repr=False)

    def _parameters(self) -> list[Array]:
        return jax.tree.leaves(_original(self))

    def _original_with(self, parameters: list[Array]) -> Any:
        """Return an instance of the user's own class with these leaves."""
        return jax.tree.unflatten(jax.tree.structure(_original(self)), parameters)

    def __reduce__(self) -> tuple[object, ...]:
        return restored_subclass, (_original(self), self._stored_trace())


class _WithEvaluate(_WithMethod):
    """The mixin for `evaluate`, whose trace is made for one pair of rows."""

    N_ROWS: ClassVar[int] = 2

    def _call(self, parameters: list[Array], *rows: Array) -> Array:
        return self._original_with(parameters).evaluate(*rows)

    def evaluate(self, x: Array, z: Array) -> Array:
        return self._run(x, z)


class _WithProfile(_WithMethod):
    """The mixin for `profile`, whose trace is made for one distance."""

    ARGUMENT: ClassVar[RowType | None] = RowType((), DOUBLE)

    def _call(self, parameters: list[Array], *rows: Array) -> Array:
        # A profile is written for arrays, so it is given one.
        return self._original_with(parameters).profile(rows[0][None]).reshape(())

    def profile(self, distance: Array) -> Array:
        return jnp.vectorize(lambda one: self._run(one))(distance)


class _WithFingerprint(eqx.Module):
    """A mixin that keeps the user's methods, with a static field that shows `jit` any change."""

    _row: RowType | None = eqx.field(static=True, default=None, init=False, repr=False)
    _fingerprint: Hashable = eqx.field(static=True, default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        if self._row is None:
            return _original(self).__reduce__()
        return traced_subclass, (_original(self), self._row)


def is_users_class(kind: type) -> bool:
    """Say whether this class of Equinox modules was defined outside this library."""
    return issubclass(kind, eqx.Module) and not kind.__module__.startswith(("jaxsvm.", "equinox."))


def traced_subclass(kernel: Any, row: RowType) -> Any:
    """Return a kernel of a user's class, with its methods as they are now."""
    kernel = _original(kernel) if isinstance(kernel, _WithFingerprint) else kernel
    extended = _extended(kernel)
    if isinstance(extended, WithFunction):
        return extended._traced(row)
    leaves, structure = jax.tree.flatten(kernel)

    def values(X: Array, *parameters: Array) -> Array:
        own = jax.tree.unflatten(structure, parameters)
        rows = own.prepare(X, X[0])
        return own.between(rows, rows) + jnp.diag(own.diagonal(rows))

    shapes = [(2, int(np.prod(row.shape))), *map(np.shape, leaves)]
    found = fingerprint(values, [(shape, DOUBLE) for shape in shapes])
    return module_of(type(extended), vars(kernel) | {"_row": row, "_fingerprint": found})


def restored_subclass(kernel: Any, stored: StoredTrace | None) -> Any:
    """Rebuild a traced kernel of a user's class from a pickle."""
    return _extended(kernel)._retraced(stored)


def _extended(kernel: Any) -> Any:
    """Return the kernel as an instance of the subclass that suits the user's methods."""
    kind: type = type(kernel)
    bases = kind.__mro__
    written = {name for base in bases if is_users_class(base) for name in vars(base)}
    inherited = {name for base in bases if not is_users_class(base) for name in vars(base)}
    traceable = set() if written & MATRIX_METHODS else written
    mixin: type = _WithEvaluate if "evaluate" in traceable else _WithFingerprint
    if "profile" in traceable & inherited:
        mixin = _WithProfile
    return module_of(_subclass(mixin, kind), vars(kernel))


@functools.cache
def _subclass(mixin: type, kind: type) -> Any:
    """Return the one subclass of the user's class with this mixin. It shows the user's name."""
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind)(kind.__name__, (mixin, kind), names)


def _original(kernel: Any) -> Any:
    """Return the kernel as an instance of the user's own class again."""
    mixin, kind = type(kernel).__bases__
    added = {field.name for field in dataclasses.fields(mixin)}
    return module_of(kind, {name: own for name, own in vars(kernel).items() if name not in added})
