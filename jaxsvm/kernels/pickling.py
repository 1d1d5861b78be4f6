"""Pickles of what `pickle` alone refuses, or restores wrongly in another process."""

import functools
import hashlib
import pickle
from pathlib import Path
from typing import Any, TypeVar

import equinox as eqx
import jax

M = TypeVar("M")


@functools.cache
def libraries_digest() -> str:
    """Return a digest of the code that a user's function may call: JAX, Equinox and our own."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = f"{jax.__version__} {eqx.__version__}".encode()
    return hashlib.sha256(versions + b"".join(map(Path.read_bytes, sources))).hexdigest()


def module_of(kind: type[M], fields: dict[str, Any]) -> M:
    """Make an Equinox module with these fields, without calling its constructor."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def restored_module(kind: type, fields: dict[str, Any]) -> object:
    """Rebuild a module from a pickle. Pickles name this function, so it must stay here.

    A script's class reaches joblib's workers by value, and JAX there takes it for a pytree with no
    fields. Such a module becomes an instance of a subclass, which is registered properly.
    """
    probe: object = module_of(kind, dict.fromkeys(fields))
    is_whole = vars(jax.tree.map(lambda leaf: leaf, probe)).keys() >= fields.keys()
    return module_of(kind if is_whole else _registered_again(kind), fields)


@functools.cache
def _registered_again(kind: type) -> Any:
    """Return a subclass of the same name, which Equinox registers with JAX as it is made."""
    return type(kind)(kind.__name__, (kind,), {"__module__": kind.__module__})


class _ModuleInScript:
    """A stand-in for a module whose class is in a script. It is unpickled as that module."""

    def __init__(self, module: eqx.Module) -> None:
        self.kind, self.fields = type(module), portable(vars(module))

    def __reduce__(self) -> tuple[object, ...]:
        return restored_module, (self.kind, self.fields)


def portable(tree: object) -> object:
    """Return what to pickle in the place of a pytree that holds a user's code."""

    def is_in_script(node: object) -> bool:
        kind = type(node)
        is_local = kind.__module__ == "__main__" or "<locals>" in kind.__qualname__
        return is_local and isinstance(node, eqx.Module)

    def of_node(node: Any) -> object:
        if is_in_script(node):
            return _ModuleInScript(node)
        return _by_value_if_needed(node) if callable(node) else node

    return _by_value_if_needed(jax.tree.map(of_node, tree, is_leaf=is_in_script))


def _by_value_if_needed(value: object) -> object:
    """Wrap for cloudpickle what `pickle` refuses, such as closures and most of JAX's functions."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        import joblib

        return joblib.wrap_non_picklable_objects(value, keep_wrapper=False)
    return value
