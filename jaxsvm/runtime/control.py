"""Control flow that runs in Python on known values, and in XLA on traced ones.

The solvers' outer loops are written once with these. Called eagerly, a fit returns to Python
between its steps, where Ctrl-C and a progress bar work. Under `jit` the same code becomes one XLA
program with no host callback.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.runtime.arrays import Array, is_traced, namespace
from jaxsvm.runtime.x64 import with_x64

S = TypeVar("S")
T = TypeVar("T")
Item = TypeVar("Item")


def while_loop(going: Callable[[T], Array | bool], step: Callable[[T], T], state: T) -> T:
    """Apply `step` while `going(state)`."""
    if is_traced(state):
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def repeat_ahead(going: Callable[[T], Array | bool], step: Callable[[T], T], state: T) -> T:
    """`repeat`, for a compiled step that is cheap once its state has stopped going.

    A card is given each step before the host waits for the last, so it is never idle.
    """
    if is_traced(state) or namespace(state) is np:
        return while_loop(going, step, state)
    following = step(state)
    while going(state):
        state, following = following, step(following)
    return state


def switch(index: Array, branches: Sequence[Callable[[], T]]) -> T:
    """Run `branches[index]` and no other."""
    if is_traced(index):
        return lax.switch(index.astype(np.int32), branches)
    return branches[int(index)]()


def stacked(trees: Sequence[T]) -> T:
    return jax.tree.map(lambda *leaves: namespace(leaves).asarray(leaves), *trees)


def scan_over(step: Callable[[S, Item], tuple[S, T]], state: S, items: Item) -> T:
    """The stacked results of `step` on the items along a leading axis, as in `lax.scan`."""
    count = len(jax.tree.leaves(items)[0])
    if count > 1 and namespace(items) is jnp:  # a loop of one would only slow compilation
        return lax.scan(step, state, items)[1]
    results = []
    for number in range(count):
        state, result = step(state, jax.tree.map(operator.itemgetter(number), items))
        results.append(result)
    return stacked(results)


def map_over(function: Callable[[Item], T], items: Item) -> T:
    return scan_over(lambda _, item: (None, function(item)), None, items)


def map_in_batches(function: Callable[[Item], T], items: Item, most: int, n_devices: int = 1) -> T:
    """`function` of the items, at `most` so many to a device at a time, in batches of one size."""
    count = len(jax.tree.leaves(items)[0])
    n_batches = -(-count // (most * n_devices))
    size = -(-count // (n_batches * n_devices)) * n_devices
    indices = np.resize(np.arange(count), (n_batches, size))

    def of_batch(batch: Array) -> T:
        return function(jax.tree.map(lambda leaf: leaf[batch], items))

    results = map_over(of_batch, namespace(items).asarray(indices))
    return jax.tree.map(lambda leaf: leaf.reshape(indices.size, *leaf.shape[2:])[:count], results)


def one_at_a_time(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, which `vmap` maps over its batch in turn.

    A batched loop makes every problem wait for the slowest, and a batched `choose` runs every
    branch.
    """
    if is_traced(args):
        return jax.custom_batching.sequential_vmap(function)(*args)
    return function(*args)


def in_float64(function: Callable[..., T], *args: object) -> T:
    """`function(*args)` in float64, enabled or not, rounded back to float32 if that is what came.

    It has no derivative.
    """
    if not any(leaf.dtype == np.float32 for leaf in jax.tree.leaves(args)):
        return function(*args)

    def widened(*args: object) -> T:
        found = function(*_converted(args, np.float32, np.float64))
        return _converted(_converted(found, np.float64, np.float32), np.int64, np.int32)

    return with_x64(widened, *args)


def _converted(tree: T, old: type, new: type) -> T:
    return jax.tree.map(lambda leaf: leaf.astype(new) if leaf.dtype == old else leaf, tree)


@jax.custom_batching.custom_vmap
def throughout_batch(condition: Array) -> Array:
    """Under `vmap`, whether it holds for every member, so that a `cond` still runs one branch."""
    return condition


@throughout_batch.def_vmap
def _in_every_member(_: int, __: object, condition: Array) -> tuple[Array, bool]:
    return throughout_batch(condition.all(axis=0)), False


repeat, choose = while_loop, switch
