"""What NumPy's arrays and JAX's do differently.

The solvers are written once, as functions that begin with `xp = namespace(an argument)`. An entry
point chooses the library, by `in_one_library`. Known values go to NumPy, since XLA takes a second
to compile what that does in a millisecond.
"""

from collections.abc import Callable
from types import ModuleType
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jaxsvm.runtime.array_type import Array as Array
from jaxsvm.runtime.scatter import add_at

T = TypeVar("T")
_NUMPY_TYPES = (np.ndarray, np.generic)
Index: TypeAlias = Array | int | tuple[Array | slice, ...]


def _is_staging() -> bool:
    """Whether JAX is building a program. Naming a value is an operation that runs on no device."""
    return is_traced(checkpoint_name(np.int32(0), "nothing"))


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if any leaf is one of JAX's arrays, and else NumPy."""
    if len(trees) == 1 and isinstance(trees[0], _NUMPY_TYPES):
        return np
    for leaf in jax.tree.leaves(trees):
        if type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):
            return leaf.__array_namespace__()
    return np


def is_traced(tree: object) -> bool:
    """Whether any leaf is known only to a JAX transformation."""
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(tree))))


def is_known(tree: object) -> bool:
    """Whether the host can work on it. Under `jit`, even known values give traced results."""
    return not (is_traced(tree) or _is_staging())


def in_numpy(tree: T) -> T:
    leaves, structure = jax.tree.flatten(tree)
    for leaf in leaves:
        # A card then sends them all in one wait.
        if type(leaf) is not np.ndarray and hasattr(leaf, "copy_to_host_async"):
            leaf.copy_to_host_async()
    return jax.tree.unflatten(structure, map(np.asarray, leaves))


def in_jax(tree: T) -> T:
    if not is_traced(tree):
        return jax.device_put(tree)
    # Under plain `grad`, `asarray` takes several times as long.
    place: Callable = jnp.asarray if _is_staging() else jax.device_put
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else place(leaf), tree)


def in_one_library(tree: T) -> T:
    """In NumPy if it is known, and else in JAX."""
    return in_numpy(tree) if is_known(tree) else in_jax(tree)


def in_library_of(arrays: object, tree: T) -> T:
    """For what a compiled function returns to code that may be working in NumPy."""
    return in_numpy(tree) if namespace(arrays) is np else tree


def stop_gradient(tree: T) -> T:
    """`lax.stop_gradient`."""
    return tree if namespace(tree) is np else lax.stop_gradient(tree)


def sums_at(places: Array, values: Array, size: int) -> Array:
    """The sum of the values at each of `size` places."""
    if namespace(places, values) is np:
        return np.bincount(places, values, size).astype(values.dtype)
    return add_at(jnp.zeros(size, values.dtype), places, values)


def pick(array: Array, index: Index) -> Array:
    """`array[index]` for indices that are in range, with no code to check or wrap them."""
    if type(array) is type(index) is np.ndarray or not is_traced((array, index)):
        return array[index]
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(array: Array, indices: Array, values: Array | bool) -> Array:
    """A copy with `values` at `indices`, of which those past the end are ignored."""
    if namespace(array, indices, values) is np:
        longer = np.append(array, array[:1])
        longer[np.minimum(indices, len(array))] = values
        return longer[:-1]
    return jnp.asarray(array).at[indices].set(values, mode="drop", wrap_negative_indices=False)


def largest(values: Array, count: int) -> Array:
    """The indices of the `count` largest values, largest first."""
    if isinstance(values, np.ndarray):
        indices = np.argpartition(values, -count)[-count:].astype(np.int32)
        order: np.ndarray = (-values[indices]).argsort(kind="stable")
        return indices[order]
    return lax.top_k(values.astype(jnp.float32), count)[1]  # which is fast on floats alone


def top(values: Array, count: Array, capacity: int) -> Array:
    """The mask of the `count` largest values, for a count of at most `capacity`."""
    if not isinstance(values, np.ndarray):
        is_taken = jnp.arange(capacity, dtype=jnp.int32) < count
        return put(jnp.zeros(len(values), bool), largest(values, capacity), is_taken)
    # Integers that sort as the values do and never tie, since ties make a selection slow. An odd
    # factor shuffles the indices, so that equal values are taken from all over.
    bits = values.T.astype(np.float32).view(np.int32)
    keys = (bits ^ (bits >> 31 & 2**31 - 1)).astype(np.int64) << 32
    keys |= np.arange(len(values)) * 2_654_435_761 % 2**32
    leading = np.sort(np.partition(keys, -capacity)[..., -capacity:])
    least = np.take_along_axis(leading, -np.clip(count, 1, capacity)[..., None], -1)
    return (keys >= least).T & (count > 0)


constant = stop_gradient
