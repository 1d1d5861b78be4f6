"""Control flow that runs in Python on known values, and in XLA on traced ones.

The solvers' outer loops are written once with these. Called eagerly, a fit returns to Python
between its steps, where Ctrl-C and a progress bar work. Under `jit` the same code becomes one XLA
program.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.runtime.arrays import Array, T, is_traced, namespace
from jaxsvm.runtime.x64 import with_x64

S = TypeVar("S")


def while_loop(going: Callable[[T], Array | bool], step: Callable[[T], T], state: T) -> T:
    """Apply `step` for as long as `going(state)`, as `lax.while_loop` does."""
    if is_traced(state):
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def while_loop_ahead(going: Callable[[T], Array | bool], step: Callable[[T], T], state: T) -> T:
    """Run `while_loop`, but give a GPU each step before waiting for the last, so it is never idle.

    One step too many is run and discarded, so a step must be cheap once its state has stopped.
    """
    if is_traced(state) or namespace(state) is np:
        return while_loop(going, step, state)
    following = step(state)
    while going(state):
        state, following = following, step(following)
    return state


def switch(index: Array, branches: Sequence[Callable[[], T]]) -> T:
    """Run `branches[index]` and no other, as `lax.switch` does."""
    if is_traced(index):
        return lax.switch(index.astype(np.int32), branches)
    return branches[int(index)]()


def stacked(trees: Sequence[T]) -> T:
    """Stack pytrees of one structure along a new leading axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).asarray(leaves), *trees)


def scan_over(step: Callable[[S, Any], tuple[S, T]], state: S, items: object) -> T:
    """Stack the results of `step` on the items along a leading axis, as `lax.scan` does."""
    count = len(jax.tree.leaves(items)[0])
    if count > 1 and namespace(items) is jnp:  # a loop of one would only slow compilation
        return lax.scan(step, state, items)[1]
    results = []
    for number in range(count):
        state, result = step(state, jax.tree.map(operator.itemgetter(number), items))
        results.append(result)
    return stacked(results)


def map_over(function: Callable[[Any], T], items: object) -> T:
    """Stack the results of `function` on the items along a leading axis, as `lax.map` does."""
    return scan_over(lambda _, item: (None, function(item)), None, items)


def map_in_batches(function: Callable[[Any], T], items: object, most: int, n_devices: int = 1) -> T:
    """Apply `function` to batches of the items, with at `most` so many on a device at a time.

    The last batch is padded with repeats, so that all have one shape and share one compilation.
    """
    count = len(jax.tree.leaves(items)[0])
    n_batches = -(-count // (most * n_devices))
    size = -(-count // (n_batches * n_devices)) * n_devices
    indices = np.resize(np.arange(count), (n_batches, size))

    def of_batch(batch: Array) -> T:
        return function(jax.tree.map(lambda leaf: leaf[batch], items))

    results = map_over(of_batch, namespace(items).asarray(indices))
    return jax.tree.map(lambda leaf: leaf.reshape(indices.size, *leaf.shape[2:])[:count], results)


def one_at_a_time(function: Callable[..., T], *args: object) -> T:
    """Call `function(*args)` so that `vmap` takes the members of its batch in turn.

    A batched loop would make every problem wait for the slowest, and a batched `switch` would run
    every branch.
    """
    if is_traced(args):
        return jax.custom_batching.sequential_vmap(function)(*args)
    return function(*args)


def in_float64(function: Callable[..., T], *args: object) -> T:
    """Call `function(*args)` in float64, even where JAX has that turned off.

    If any argument is in float32, the result is rounded back to it. There is no derivative.
    """
    if not any(leaf.dtype == np.float32 for leaf in jax.tree.leaves(args)):
        return function(*args)

    def widened(*args: object) -> T:
        found = function(*_converted(args, np.float32, np.float64))
        return _converted(_converted(found, np.float64, np.float32), np.int64, np.int32)

    return with_x64(widened, *args)


def _converted(tree: T, old: type, new: type) -> T:
    """Convert the leaves of type `old` to the type `new`."""
    return jax.tree.map(lambda leaf: leaf.astype(new) if leaf.dtype == old else leaf, tree)


@jax.custom_batching.custom_vmap
def throughout_batch(condition: Array) -> Array:
    """Return the condition, or under `vmap`, whether it holds for every member of the batch.

    The result is never batched, so a `cond` on it still runs only one branch.
    """
    return condition


@throughout_batch.def_vmap
def _in_every_member(_: int, __: object, condition: Array) -> tuple[Array, bool]:
    return throughout_batch(condition.all(axis=0)), False
