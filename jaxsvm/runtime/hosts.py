"""Rows that the hosts of a mesh each hold a share of, and pass on to their devices."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsvm.runtime.control import is_traced
from jaxsvm.runtime.meshes import replicate, row_sharding

T = TypeVar("T")


def from_every_host(mesh: Mesh | None, compute: Callable[[], T]) -> list[T]:
    """Each host's result. An error on one is raised on all, which would otherwise wait for it."""
    if mesh is None or not mesh.is_multi_process:
        return [compute()]
    try:
        result: Any = compute()
    except (ValueError, TypeError) as error:
        result = ValueError(f"On host {jax.process_index()}: {error}")
    message = np.frombuffer(pickle.dumps(result), np.uint8)
    length = int(_from_every_device(mesh, np.int32(len(message))).max())
    messages = _from_every_device(mesh, np.pad(message, (0, length - len(message))))
    _, firsts = np.unique(_owners(mesh), return_index=True)
    results = [pickle.loads(messages[first].tobytes()) for first in firsts]
    if error_found := next((one for one in results if isinstance(one, ValueError)), None):
        raise error_found
    return results


def require_same(mesh: Mesh | None, data: object) -> None:
    """For work that is split on the understanding that each host was given all of `data`."""
    if mesh is None or not mesh.is_multi_process:
        return
    import joblib  # slow to import, and one host does without it

    # Traced values are not known yet, and an array that spans the hosts is one array.
    own = [
        np.ascontiguousarray(leaf) if isinstance(leaf, np.ndarray | jax.Array) else leaf
        for leaf in jax.tree.leaves(data)
        if not is_traced(leaf) and getattr(leaf, "is_fully_addressable", True)
    ]
    with jax.ensure_compile_time_eval():
        checksums = from_every_host(mesh, lambda: list(map(joblib.hash, own)))
    if any(checksum != checksums[0] for checksum in checksums):
        raise ValueError(
            "The hosts were given different rows, targets, weights or parameters, and this fit "
            "needs the same on each. Only the linear, landmark and ranking estimators take a share "
            "of the rows from each host."
        )


def _owners(mesh: Mesh) -> np.ndarray:
    return np.array([device.process_index for device in mesh.devices.flat])


def _stacked(mesh: Mesh, parts: Sequence[np.ndarray]) -> jax.Array:
    """An array with an entry on each device, from those of this host's devices."""
    arrays = [jax.device_put(p[None], on) for p, on in zip(parts, mesh.local_devices, strict=True)]
    shape = (mesh.size, *parts[0].shape)
    return jax.make_array_from_single_device_arrays(shape, row_sharding(mesh), arrays)


def _from_every_device(mesh: Mesh, own: Any) -> np.ndarray:
    stack = _stacked(mesh, [np.asarray(own)] * len(mesh.local_devices))
    return np.asarray(replicate(stack, mesh))


def stacked(mesh: Mesh, parts: Sequence[T]) -> T:
    """One pytree from those of this host's devices, with zeros that bring arrays to one shape."""
    leaves = [[np.asarray(leaf) for leaf in jax.tree.leaves(part)] for part in parts]
    shapes = from_every_host(mesh, lambda: [[leaf.shape for leaf in own] for own in leaves])

    def stack(number: int) -> jax.Array:
        shape = np.max([own[number] for host in shapes for own in host], axis=0)
        return _stacked(mesh, [_grown(own[number], shape) for own in leaves])

    return jax.tree.unflatten(jax.tree.structure(parts[0]), map(stack, range(len(leaves[0]))))


def _grown(array: np.ndarray, shape: Any) -> np.ndarray:
    lacking = np.subtract(shape, array.shape)
    return np.pad(array, [(0, count) for count in lacking]) if lacking.any() else array


class Layout(NamedTuple):
    """Where each row goes. Devices have equally many places, of which the last may be padding."""

    mesh: Mesh
    places: np.ndarray  # of all the rows, host after host
    per_device: int
    own: list[np.ndarray]  # for each of this host's devices, indices into the host's rows

    @staticmethod
    def of(mesh: Mesh, counts: Sequence[int]) -> "Layout":
        """`counts` are the hosts' numbers of rows."""
        owners = _owners(mesh)
        devices = {host: np.flatnonzero(owners == host) for host in np.unique(owners)}
        shares = {
            host: np.array_split(np.arange(count), len(devices[host]))
            for host, count in zip(devices, counts, strict=True)
        }
        size = max(len(share[0]) for share in shares.values())
        places = [
            device * size + np.arange(len(rows))
            for host in devices
            for device, rows in zip(devices[host], shares[host], strict=True)
        ]
        own = [np.resize(rows, size) for rows in shares[jax.process_index()]]
        return Layout(mesh, np.concatenate(places), size, own)

    def padded(self, per_row: np.ndarray) -> np.ndarray:
        """In the order of the places, with zeros for padding."""
        values = np.zeros((self.mesh.size * self.per_device, *per_row.shape[1:]), per_row.dtype)
        values[self.places] = per_row
        return values
