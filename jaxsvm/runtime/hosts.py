"""Rows that the hosts of a mesh each hold a share of, and pass on to their devices."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeGuard, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxsvm.runtime.arrays import is_traced
from jaxsvm.runtime.meshes import replicate, row_sharding

T = TypeVar("T")


def is_cluster(mesh: Mesh | None) -> TypeGuard[Mesh]:
    return mesh is not None and mesh.is_multi_process


def from_every_host(
    mesh: Mesh | None, compute: Callable[[], Sequence[ArrayLike]]
) -> list[list[np.ndarray]]:
    """Each host's arrays. An error on one is raised on all, which would otherwise wait for it."""
    if not is_cluster(mesh):
        return [list(map(np.asarray, compute()))]
    file = io.BytesIO()
    try:
        np.savez(file, *map(_without_objects, compute()))
    except (ValueError, TypeError) as error:
        np.savez(file := io.BytesIO(), error=f"On host {jax.process_index()}: {error}")
    message = np.frombuffer(file.getvalue(), np.uint8)
    lengths = _from_every_device(mesh, np.int32(len(message)))
    messages = _from_every_device(mesh, np.pad(message, (0, lengths.max() - len(message))))
    _, firsts = np.unique(_owners(mesh), return_index=True)
    archives = [np.load(io.BytesIO(messages[first, : lengths[first]])) for first in firsts]
    if failed := next((archive for archive in archives if "error" in archive), None):
        raise ValueError(str(failed["error"]))
    return [list(archive.values()) for archive in archives]


def _without_objects(values: ArrayLike) -> np.ndarray:
    """Text or numbers in place of Python's objects, which only a pickle could carry."""
    array = np.asarray(values)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype == object:
        raise TypeError("labels and queries must be numbers or text.")
    return array


def require_same(mesh: Mesh | None, data: object) -> None:
    """For work that is split on the understanding that each host was given all of `data`."""
    if not is_cluster(mesh):
        return
    import joblib  # slow to import, and one host does without it

    # Traced values are not known yet, and an array that spans the hosts is one array.
    own = [
        np.ascontiguousarray(leaf) if isinstance(leaf, np.ndarray | jax.Array) else leaf
        for leaf in jax.tree.leaves(data)
        if not is_traced(leaf) and getattr(leaf, "is_fully_addressable", True)
    ]
    with jax.ensure_compile_time_eval():
        checksums = from_every_host(mesh, lambda: [list(map(joblib.hash, own))])
    if not all(np.array_equal(checksum, checksums[0]) for checksum in checksums):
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


def _from_every_device(mesh: Mesh, own: ArrayLike) -> np.ndarray:
    stack = _stacked(mesh, [np.asarray(own)] * len(mesh.local_devices))
    return np.asarray(replicate(stack, mesh))


def from_devices(mesh: Mesh, parts: Sequence[T]) -> T:
    """One pytree from those of this host's devices, with zeros that bring arrays to one shape."""
    leaves = [[np.asarray(leaf) for leaf in jax.tree.leaves(part)] for part in parts]
    shapes = from_every_host(
        mesh, lambda: [[leaf.shape for leaf in alike] for alike in zip(*leaves, strict=True)]
    )

    def stack(number: int) -> jax.Array:
        shape = np.concatenate([host[number] for host in shapes]).max(axis=0).astype(int)
        return _stacked(mesh, [_grown(own[number], shape) for own in leaves])

    return jax.tree.unflatten(jax.tree.structure(parts[0]), map(stack, range(len(leaves[0]))))


def _grown(array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    lacking = np.subtract(shape, array.shape)
    return np.pad(array, [(0, count) for count in lacking]) if lacking.any() else array


class RowPlaces(NamedTuple):
    """Where each row goes. Devices have equally many places, of which the last may be padding."""

    mesh: Mesh
    places: np.ndarray  # of all the rows, host after host
    per_device: int
    own: list[np.ndarray]  # for each of this host's devices, indices into the host's rows

    @staticmethod
    def of(mesh: Mesh, counts: Sequence[int]) -> "RowPlaces":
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
        return RowPlaces(mesh, np.concatenate(places), size, own)

    def padded(self, per_row: np.ndarray) -> np.ndarray:
        """In the order of the places, with zeros for padding."""
        values = np.zeros((self.mesh.size * self.per_device, *per_row.shape[1:]), per_row.dtype)
        values[self.places] = per_row
        return values
