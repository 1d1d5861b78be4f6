"""A part of a program that has 64-bit types, whether or not the rest has them.

`jax.enable_x64` around a function is not enough under `jit`. JAX traces some code only later, when
it batches or lowers the program, and by then the setting is off again. So the part becomes one
primitive, whose every rule turns the setting on.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxsvm.runtime.arrays import Array, T, is_known, is_traced


def with_x64(function: Callable[..., T], *args: object) -> T:
    """Call `function(*args)` with 64-bit types enabled. The result has no derivative."""
    if is_known(args):
        with jax.enable_x64(True):
            return function(*args)
    args = jax.tree.map(jnp.asarray, args)  # in the types of the program outside
    with jax.enable_x64(True):
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    # Traced values that the function closes over become operands. Constants keep their 64 bits.
    captured, constants = eqx.partition(list(program.consts), is_traced)
    operands, structure = jax.tree.flatten((captured, jax.tree.leaves(args)))

    def run(*operands: Array) -> list[Array]:
        captured, leaves = jax.tree.unflatten(structure, operands)
        with jax.enable_x64(True):
            return jax.core.eval_jaxpr(program.jaxpr, eqx.combine(captured, constants), *leaves)

    types, side_effects = tuple(program.out_avals), frozenset(program.effects)
    results = _call.bind(*operands, run=run, types=types, side_effects=side_effects)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _lower(context: Any, *operands: Any, run: Callable, **_: Any) -> Any:
    """Lower the function with 64-bit types on.

    An export for several platforms hands each function an index whose type follows the setting.
    There the setting must stay as it is, and only what `run` traces has 64 bits.
    """
    with jax.enable_x64(jax.enable_x64.value or not context.dim_var_values):
        return mlir.lower_fun(run)(context, *operands)


def _batch(operands: Any, axes: Any, run: Callable, types: Any, **_: Any) -> Any:
    """Batch the primitive by batching its function, again with 64-bit types on."""
    return with_x64(jax.vmap(run, tuple(axes)), *operands), [0] * len(types)


_call = Primitive("jaxsvm_with_x64")
_call.multiple_results = True
_call.def_impl(lambda *operands, run, **_: with_x64(run, *operands))
_call.def_effectful_abstract_eval(lambda *_, types, side_effects, **__: (types, side_effects))
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _batch
