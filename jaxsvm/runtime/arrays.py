"""The few things that NumPy's arrays and JAX's do differently.

The solvers and the kernels are written once, as functions that begin with
`xp = namespace(an argument)`. An entry point chooses the library, by `in_one_library`. Known values
go to NumPy, since XLA takes a second to compile what NumPy does in a millisecond.

A value is *traced* if it stands for the input of a JAX transformation, and otherwise it is *known*.
"""

from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jaxsvm.runtime.array_type import Array as Array
from jaxsvm.runtime.scatter import add_at

# A value of any type, which is most often a pytree.
T = TypeVar("T")


def namespace(*trees: object) -> ModuleType:
    """Return `jax.numpy` if any leaf is one of JAX's arrays, and otherwise NumPy."""
    if len(trees) == 1 and isinstance(trees[0], (np.ndarray, np.generic)):
        return np
    for leaf in jax.tree.leaves(trees):
        # The first test only saves time, since `isinstance` is slow for JAX's arrays.
        if type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):
            return leaf.__array_namespace__()
    return np


def is_traced(tree: object) -> bool:
    """Say whether any leaf is traced."""
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(tree))))


def is_known(tree: object) -> bool:
    """Say whether NumPy can work on it. Under `jit`, even known values give traced results."""
    return not (is_traced(tree) or _is_staging())


def _is_staging() -> bool:
    """Say whether JAX is building a program. The probe is an operation that runs on no device."""
    return is_traced(checkpoint_name(np.int32(0), "nothing"))


def in_numpy(tree: T) -> T:
    """Convert every leaf to NumPy. A GPU's transfers are all begun before any is waited for."""
    leaves, structure = jax.tree.flatten(tree)
    for leaf in leaves:
        if type(leaf) is not np.ndarray and hasattr(leaf, "copy_to_host_async"):
            leaf.copy_to_host_async()
    return jax.tree.unflatten(structure, map(np.asarray, leaves))


def in_jax(tree: T) -> T:
    """Convert every leaf to one of JAX's arrays."""
    if not is_traced(tree):
        return jax.device_put(tree)
    # Under plain `grad`, `asarray` takes several times as long as `device_put`.
    place: Callable = jnp.asarray if _is_staging() else jax.device_put
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else place(leaf), tree)


def in_one_library(tree: T) -> T:
    """Convert every leaf to NumPy if all are known, and otherwise to JAX."""
    return in_numpy(tree) if is_known(tree) else in_jax(tree)


def in_library_of(arrays: object, tree: T) -> T:
    """Convert a compiled function's result to NumPy, if that is what `arrays` are in."""
    return in_numpy(tree) if namespace(arrays) is np else tree


def stop_gradient(tree: T) -> T:
    """Apply `lax.stop_gradient`, but leave NumPy's arrays in NumPy."""
    return tree if namespace(tree) is np else lax.stop_gradient(tree)


def sums_at(places: Array, values: Array, size: int) -> Array:
    """Return the sum of the values at each of `size` places."""
    if namespace(places, values) is np:
        return np.bincount(places, values, size).astype(values.dtype)
    return add_at(jnp.zeros(size, values.dtype), places, values)


def pick(array: Array, index: Array | int | tuple[Array | slice, ...]) -> Array:
    """Return `array[index]`. The indices must be in range, since no code checks or wraps them."""
    if type(array) is type(index) is np.ndarray or not is_traced((array, index)):
        return array[index]
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(array: Array, indices: Array, values: Array | bool) -> Array:
    """Return a copy that has `values` at `indices`. Indices past the end are ignored."""
    if namespace(array, indices, values) is np:
        longer = np.append(array, array[:1])  # the extra place takes what is to be ignored
        longer[np.minimum(indices, len(array))] = values
        return longer[:-1]
    return jnp.asarray(array).at[indices].set(values, mode="drop", wrap_negative_indices=False)
