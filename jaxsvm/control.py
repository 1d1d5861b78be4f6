"""Control flow that runs in Python on known values, and in XLA on traced ones.

The solvers' outer loops are written once with these. Called eagerly, a fit compiles only the steps
that it takes and returns to Python between them, where Ctrl-C and a progress bar work. Under `jit`
the same code becomes one XLA program with no host callback.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array, lax

from jaxsvm.threads import side_by_side

S = TypeVar("S")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def is_traced(tree: Any) -> bool:
    """Whether any leaf is known only to a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def under_jit() -> bool:
    """Whether JAX is staging a computation, in which even known values give traced results."""
    return is_traced(jax.numpy.add(np.int32(0), np.int32(0)))


def compiled(*static_argnames: str, consumes: str | None = None) -> Callable[[F], F]:
    """`jax.jit` with full-precision matrix products; a GPU would round float32 ones to TF32.

    The argument that it `consumes` is updated in place, and must not be used again.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return cast(F, jax.jit(precise, static_argnames=static_argnames, donate_argnames=consumes))

    return decorate


def repeat(going: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """Apply `step` while `going(state)`."""
    if is_traced(state):
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def choose(index: Array, branches: Sequence[Callable[[], T]]) -> T:
    """Run `branches[index]` and no other."""
    return lax.switch(index, branches) if is_traced(index) else branches[int(index)]()


def map_over(function: Callable[[Any], T], items: Any, traced: bool, threads: bool = True) -> T:
    """`function` of each item along the leading axis, stacked. Say if it uses `traced` values."""
    if traced:
        return lax.map(function, items)

    def finished(item: Any) -> T:
        return jax.device_get(function(item))

    singles = _unstack(items)
    return _stack(side_by_side(finished, singles) if threads else list(map(finished, singles)))


def scan_over(step: Callable[[S, Any], tuple[S, T]], state: S, items: Any, traced: bool) -> T:
    """`map_over`, with a state that is handed from each item to the next."""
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
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def one_at_a_time(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, which `vmap` maps over its batch in turn.

    A batched loop makes every problem wait for the slowest, and a batched `choose` runs every
    branch.
    """
    if is_traced(args):
        return jax.custom_batching.sequential_vmap(function)(*args)
    return function(*args)
