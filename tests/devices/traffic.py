"""What crosses between the host and a device, counted where the library makes it cross."""

import collections
import contextlib
import dataclasses
import threading
from unittest.mock import patch

import jax
import numpy as np

from jaxsvm.runtime import compiling
from jaxsvm.runtime.arrays import is_traced


@dataclasses.dataclass
class Traffic:
    up: int = 0  # bytes
    down: int = 0
    calls: collections.Counter = dataclasses.field(default_factory=collections.Counter)  # by name
    devices: set = dataclasses.field(default_factory=set)  # on which any result was left
    programs: dict = dataclasses.field(default_factory=dict)  # each distinct call, by its shapes


def _is_array(leaf):
    return isinstance(leaf, np.ndarray | np.generic | jax.Array)


@contextlib.contextmanager
def watching():
    """Uploads are NumPy's arrays given to compiled code, used or not, and to `device_put`.

    Downloads are JAX's given to `numpy.asarray`, `numpy.array` or `device_get`. JAX's own transfer
    guard does not see those on a CPU, and does not give a compiled call's sizes.
    """
    traffic, counting = Traffic(), threading.Lock()

    def leaves_of(tree, kind):
        return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, kind)]

    def uploading(function):
        def counted(tree, *more, **keywords):
            result = function(tree, *more, **keywords)
            if not is_traced(result):
                with counting:
                    traffic.up += sum(leaf.nbytes for leaf in leaves_of(tree, np.ndarray))
                    traffic.devices.update(*(a.devices() for a in leaves_of(result, jax.Array)))
            return result

        return counted

    def downloading(function):
        def counted(value, *more, **keywords):
            if isinstance(value, jax.Array) and not is_traced(value):
                with counting:
                    traffic.down += value.nbytes
            return function(value, *more, **keywords)

        return counted

    def run(jitted, args, keywords):
        result = uploading(lambda args: jitted(*args, **keywords))(args)
        if not is_traced(result):
            shapes = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype) if _is_array(a) else a, args
            )
            with counting:
                traffic.calls[jitted.__name__] += 1
                key = (jitted.__name__, str(jax.tree.leaves(shapes)), str(keywords))
                traffic.programs[key] = (jitted, shapes, keywords)
        return result

    with (
        patch.object(compiling, "_run", run),
        patch.object(jax, "device_put", uploading(jax.device_put)),
        patch.object(jax, "device_get", lambda tree: jax.tree.map(np.asarray, tree)),
        patch.object(np, "asarray", downloading(np.asarray)),
        patch.object(np, "array", downloading(np.array)),
    ):
        yield traffic
