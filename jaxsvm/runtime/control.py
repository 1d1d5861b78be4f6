"""Control flow that runs in Python on known values, and in XLA on traced ones.

The solvers' outer loops are written once with these. Called eagerly, a fit compiles only the steps
that it takes and returns to Python between them, where Ctrl-C and a progress bar work. Under `jit`
the same code becomes one XLA program with no host callback.
"""

import dataclasses
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.runtime import backends, process
from jaxsvm.runtime.scatter import add_at
from jaxsvm.runtime.threads import POOL_SIZE, side_by_side

S = TypeVar("S")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def is_traced(tree: Any) -> bool:
    """Whether any leaf is known only to a JAX transformation."""
    if in_numpy():
        return False
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(tree))))


def library_for(tree: Any) -> Any:
    """NumPy unless it is traced: that compiles nothing, and keeps values known under `jit`."""
    return jnp if is_traced(tree) else np


_nothing = jax.jit(lambda: np.int32(0))


def under_jit() -> bool:
    """Whether JAX is staging a computation, in which even known values give traced results."""
    return not in_numpy() and is_traced(_nothing())


@dataclass_transform(eq_default=False, frozen_default=True)
class Record:
    """A frozen dataclass that is a pytree. An Equinox module takes 50 times as long to make."""

    def __init_subclass__(cls) -> None:
        # JAX compares two such trees by their fields alone, so `jit` could run one class's code
        # for another. A static field that holds the class tells them apart.
        cls.__annotations__ = cls.__annotations__ | {"record_class": type}
        cls.record_class = static(default=cls, kw_only=True, repr=False)  # type: ignore[attr-defined]
        jax.tree_util.register_dataclass(dataclasses.dataclass(cls, frozen=True, eq=False))


def static(**options: Any) -> Any:
    """A field of a `Record` that is no array."""
    return dataclasses.field(metadata={"static": True}, **options)


class _Namespace(threading.local):
    module: Any = jnp

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


# `jax.numpy`, or NumPy itself while a `bookkeeping` function runs in that.
_namespace = _Namespace()
if TYPE_CHECKING:
    import jax.numpy as xp
else:
    xp = _namespace


def in_numpy() -> bool:
    return _namespace.module is np


def _call_in(module: Any, function: Callable[..., T], args: Any, keywords: Any) -> T:
    before, _namespace.module = _namespace.module, module
    try:
        return function(*args, **keywords)
    finally:
        _namespace.module = before


def compiled(*static_argnames: str, is_tile: bool = False) -> Callable[[F], F]:
    """`jax.jit` with full-precision matrix products; a GPU would round float32 ones to TF32.

    Called from NumPy bookkeeping, it returns NumPy's views of its results. A tile has compiler
    options of its own, so it cannot be part of another program.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        @functools.cache
        def jitted() -> Callable[..., Any]:
            options = _tile_options() if is_tile else None
            return process.releasable(
                jax.jit(precise, static_argnames=static_argnames, compiler_options=options)
            )

        @functools.wraps(function)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            process.refuse_fork()
            if not in_numpy():
                return jitted()(*args, **kwargs)
            return jax.tree.map(np.asarray, _call_in(jnp, jitted(), args, kwargs))

        return cast(F, dispatch)

    return decorate


@functools.cache
def _tile_options() -> dict[str, Any]:
    options = {
        # XLA keeps to 256 bits unless asked, and with AVX-512 a tile then takes a quarter longer.
        "xla_cpu_prefer_vector_width": 512,
        # Sums that YNNPACK takes over are twice as slow as XLA's own.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        # The host has a thread for each tile.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    }
    try:
        _nothing.lower().compile(options)
    except jax.errors.JaxRuntimeError:  # XLA drops options without notice
        return {}
    return options


def shape_of(function: Callable[..., Any], *args: Any) -> Any:
    """`jax.eval_shape`, also from NumPy bookkeeping."""
    return _call_in(jnp, jax.eval_shape, (function, *args), {})


def on_host(function: Callable[..., T], *args: Any) -> T:
    """Call `bookkeeping` code that compiles nothing, without starting any of JAX's devices."""
    return _call_in(np, function, args, {})


def _to_numpy(leaf: Any) -> Any:
    is_numbers = type(leaf) is not np.ndarray and isinstance(leaf, np.generic | int | float | Array)
    return np.asarray(leaf) if is_numbers else leaf


def _in_numpy_or(otherwise: Callable[..., Any], function: F) -> F:
    @functools.wraps(function)
    def dispatch(*args: Any, **keywords: Any) -> Any:
        if in_numpy():
            return function(*args, **keywords)
        if not backends.current().uses_numpy or is_traced(args) or under_jit():
            return otherwise(*args, **keywords)
        with np.errstate(all="ignore"):
            return _call_in(np, function, jax.tree.map(_to_numpy, args), keywords)

    return cast(F, dispatch)


def bookkeeping(*static_argnames: str) -> Callable[[F], F]:
    """`compiled`, for a few passes over vectors that are written with `xp`.

    XLA takes a second to compile what NumPy does in a millisecond, so on a CPU known values go
    through NumPy. Give static arguments by keyword. Avoid `@`, whose threads spin against XLA's.
    """
    return lambda function: _in_numpy_or(compiled(*static_argnames)(function), function)


def steering(function: F) -> F:
    """For a loop around `bookkeeping` functions, so that its arrays go to NumPy only once."""
    return _in_numpy_or(function, function)


def as_arrays(tree: T) -> T:
    """With JAX's arrays in place of any that are in NumPy, unless the caller works in NumPy."""
    if in_numpy():
        return tree
    return jax.tree.map(jnp.asarray, tree) if is_traced(tree) else jax.device_put(tree)


def surely(condition: Array) -> bool:
    """Whether it is known to hold everywhere, so that NumPy can skip work that changes nothing."""
    return in_numpy() and bool(condition.all())


def constant(tree: T) -> T:
    """`lax.stop_gradient`, for `bookkeeping` functions."""
    return tree if in_numpy() else lax.stop_gradient(tree)


def sums_at(places: Array, values: Array, size: int) -> Array:
    """The sum of the values at each of `size` places, for `bookkeeping` functions."""
    if in_numpy():
        return cast(Array, np.bincount(places, values, size).astype(values.dtype))
    return add_at(jnp.zeros(size, values.dtype), places, values)


def pick(array: Any, index: Any) -> Array:
    """`array[index]` for indices that are in range, with no code to check or wrap them."""
    if not is_traced((array, index)):
        return array[index]
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(array: Array, indices: Array, values: Any) -> Array:
    """A copy with `values` at `indices`, of which those past the end are ignored."""
    if in_numpy():
        longer = np.append(array, array[:1])
        longer[np.minimum(indices, len(array))] = values
        return cast(Array, longer[:-1])
    return jnp.asarray(array).at[indices].set(values, mode="drop", wrap_negative_indices=False)


def largest(values: Array, count: int) -> Array:
    """The indices of the `count` largest values, largest first."""
    if in_numpy():
        indices = np.argpartition(values, -count)[-count:].astype(np.int32)
        return cast(Array, indices[np.argsort(-values[indices], kind="stable")])
    return lax.top_k(values.astype(jnp.float32), count)[1]  # which is fast on floats alone


def top(values: Array, count: Array, capacity: int) -> Array:
    """The mask of the `count` largest values, for a count of at most `capacity`."""
    if not in_numpy():
        is_taken = jnp.arange(capacity, dtype=jnp.int32) < count
        return put(jnp.zeros(len(values), bool), largest(values, capacity), is_taken)
    # Integers that sort as the values do and never tie, since ties make a selection slow. An odd
    # factor shuffles the indices, so that equal values are taken from all over.
    bits = values.T.astype(np.float32).view(np.int32)
    keys = (bits ^ (bits >> 31 & 2**31 - 1)).astype(np.int64) << 32
    keys |= np.arange(len(values)) * 2_654_435_761 % 2**32
    leading = np.sort(np.partition(keys, -capacity)[..., -capacity:])
    least = np.take_along_axis(leading, -np.clip(count, 1, capacity)[..., None], -1)
    return cast(Array, (keys >= least).T & (count > 0))


def repeat(going: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """Apply `step` while `going(state)`."""
    if is_traced(state):
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def choose(index: Array, branches: Sequence[Callable[[], T]]) -> T:
    """Run `branches[index]` and no other."""
    if is_traced(index):
        return lax.switch(index.astype(np.int32), branches)
    return branches[int(index)]()


def map_over(function: Callable[[Any], T], items: Any, traced: bool, threads: int = POOL_SIZE) -> T:
    """`function` of each item along the leading axis, stacked. Say if it uses `traced` values."""
    if traced:
        return scan_over(lambda _, item: (None, function(item)), None, items, traced)

    def finished(item: Any) -> T:
        return jax.tree.map(np.asarray, function(item))

    return _stack(side_by_side(finished, _unstack(items), threads))


def map_in_batches(
    function: Callable[[Any], T],
    items: Any,
    most: int,
    traced: bool,
    n_devices: int = 1,
    threads: int = 1,
) -> T:
    """`function` of the items, at `most` so many to a device at a time, in batches of one size."""
    count = len(jax.tree.leaves(items)[0])
    n_batches = -(-count // (most * n_devices))
    size = -(-count // (n_batches * n_devices)) * n_devices
    indices = np.resize(np.arange(count), (n_batches, size))
    items = jax.tree.map(lambda leaf: (jnp if traced else np).asarray(leaf), items)

    def of_batch(batch: Array) -> T:
        return function(jax.tree.map(lambda leaf: leaf[batch], items))

    results = map_over(of_batch, indices, traced, threads)
    return jax.tree.map(lambda leaf: leaf.reshape(indices.size, *leaf.shape[2:])[:count], results)


def scan_over(step: Callable[[S, Any], tuple[S, T]], state: S, items: Any, traced: bool) -> T:
    """`map_over`, with a state that is handed from each item to the next."""
    if traced and len(jax.tree.leaves(items)[0]) == 1:  # a loop would only slow compilation
        result = step(state, jax.tree.map(operator.itemgetter(0), items))[1]
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)
    if traced:
        return lax.scan(step, state, items)[1]
    results = []
    for item in _unstack(items):
        state, result = step(state, item)
        results.append(result)
    return _stack(results)


# Both go through NumPy, since XLA would compile a slice or a concatenation for every shape.
def _unstack(items: T) -> list[T]:
    items = jax.tree.map(np.asarray, items)
    count = len(jax.tree.leaves(items)[0])
    return [jax.tree.map(operator.itemgetter(k), items) for k in range(count)]


def _stack(results: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.array(leaves), *results)


def one_at_a_time(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, which `vmap` maps over its batch in turn.

    A batched loop makes every problem wait for the slowest, and a batched `choose` runs every
    branch.
    """
    if is_traced(args):
        return jax.custom_batching.sequential_vmap(function)(*args)
    return function(*args)


def in_float64(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` in float64, enabled or not, rounded back to float32 if that is what came.

    It has no derivative. Without float64 JAX could not batch it, so `vmap` takes it in turn.
    """

    def converted(tree: S, old: type, new: type) -> S:
        return jax.tree.map(lambda leaf: leaf.astype(new) if leaf.dtype == old else leaf, tree)

    def widened(*args: Any) -> T:
        with jax.enable_x64(True):
            found = function(*converted(args, np.float32, np.float64))
            return converted(converted(found, np.float64, np.float32), np.int64, np.int32)

    is_single = any(leaf.dtype == np.float32 for leaf in jax.tree.leaves(args))
    return one_at_a_time(widened, *args) if is_single else function(*args)


@jax.custom_batching.custom_vmap
def throughout_batch(condition: Array) -> Array:
    """Under `vmap`, whether it holds for every member, so that a `cond` still runs one branch."""
    return condition


@throughout_batch.def_vmap
def _in_every_member(_: int, __: Any, condition: Array) -> tuple[Array, bool]:
    return throughout_batch(condition.all(axis=0)), False
