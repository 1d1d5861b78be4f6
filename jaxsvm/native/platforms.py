"""The choice between native code and its JAX version, made when a program is compiled.

The platform is not known while a function is traced. So the call becomes a primitive that holds
both versions, and its lowering rule chooses one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")


def on(
    platform: str,
    in_native: Callable[..., T],
    in_jax: Callable[..., T],
    *args: object,
    transposed: Callable[..., object] | None = None,
) -> T:
    """Call `in_native(*args)` if the program is compiled for this platform, and else `in_jax`.

    Unlike `lax.platform_dependent`, this traces `in_jax` only if it is needed, and leaves native
    calls out of a `jax.export`, which could not run them elsewhere. Its derivative is that of
    `in_jax`.

    A function that is linear in its last argument may give its transpose as `transposed`. That
    takes the other arguments and the result's cotangent.
    """
    leaves, structure = jax.tree.flatten(args)
    x64 = jax.enable_x64.value  # which may have changed by the time that a version is traced

    def call(function: Callable[..., Any], *leaves: Array) -> list[Array]:
        with jax.enable_x64(x64):
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

    shapes, results = jax.tree.flatten(jax.eval_shape(in_native, *args))
    types = tuple(jax.core.ShapedArray(result.shape, result.dtype) for result in shapes)
    versions = (partial(call, in_native), partial(call, in_jax))
    values = _choice.bind(
        *leaves, platform=platform, versions=versions, types=types, transposed=transposed
    )
    return jax.tree.unflatten(results, values)


def _lower(context: Any, *args: Any, platform: str, versions: Any, **_: Any) -> Any:
    """Lower the native version only in a program that is for its platform alone, and stays here."""
    module, (in_native, in_jax) = context.module_context, versions
    is_here = tuple(module.platforms) == (platform,) and not module.lowering_parameters.for_export
    return mlir.lower_fun(in_native if is_here else in_jax)(context, *args)


def _batch(args: Any, axes: Any, platform: str, versions: Any, types: Any, transposed: Any) -> Any:
    """Batch both versions, and so put off the choice again."""
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    versions = tuple(jax.vmap(version, tuple(axes)) for version in versions)
    if transposed is not None:  # which cannot take a batch, so the JAX version runs
        return versions[1](*args), [0] * len(types)
    types = tuple(jax.core.ShapedArray((size, *one.shape), one.dtype) for one in types)
    found = _choice.bind(*args, platform=platform, versions=versions, types=types, transposed=None)
    return found, [0] * len(types)


def _jvp(args: Any, changes: Any, versions: Any, **_: Any) -> Any:
    return jax.jvp(versions[1], tuple(args), tuple(map(ad.instantiate_zeros, changes)))


def _transpose(cotangents: Any, *args: Any, transposed: Any, **_: Any) -> Any:
    *others, _linear = args
    return [None] * len(others) + [transposed(*others, ad.instantiate_zeros(cotangents[0]))]


_choice = Primitive("jaxsvm_on_platform")
_choice.multiple_results = True
_choice.def_impl(lambda *args, **choice: jax.jit(lambda *a: _choice.bind(*a, **choice))(*args))
_choice.def_abstract_eval(lambda *_, types, **__: types)
mlir.register_lowering(_choice, _lower)
batching.primitive_batchers[_choice] = _batch
ad.primitive_jvps[_choice], ad.primitive_transposes[_choice] = _jvp, _transpose
