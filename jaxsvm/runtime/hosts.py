"""What the hosts of a cluster exchange, and how their shares of the rows reach their devices.

A cluster is a mesh whose devices belong to several processes. Every host must make the same calls
of this module in the same order, since each call waits for all of them.
"""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeGuard

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxsvm.runtime.arrays import T, is_traced
from jaxsvm.runtime.meshes import replicate, row_sharding


def is_cluster(mesh: Mesh | None) -> TypeGuard[Mesh]:
    """Say whether the mesh spans several processes."""
    return mesh is not None and mesh.is_multi_process


def from_every_host(
    mesh: Mesh | None, compute: Callable[[], Sequence[ArrayLike]]
) -> list[list[np.ndarray]]:
    """Return the arrays that `compute` gives on each host, in the order of the hosts.

    They travel as the bytes of an `.npz` file, so they may differ in shape and type. An error on
    one host is raised on all, since the others would otherwise wait for it.
    """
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
    _, firsts = np.unique(_owners(mesh), return_index=True)  # one device of each host
    archives = [np.load(io.BytesIO(messages[first, : lengths[first]])) for first in firsts]
    if failed := next((archive for archive in archives if "error" in archive), None):
        raise ValueError(str(failed["error"]))
    return [list(archive.values()) for archive in archives]


def _without_objects(values: ArrayLike) -> np.ndarray:
    """Convert an array of Python's objects, which only a pickle could carry, to text or numbers."""
    array = np.asarray(values)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype == object:
        raise TypeError("labels and queries must be numbers or text.")
    return array


def require_same(mesh: Mesh | None, data: object) -> None:
    """Raise `ValueError` on every host unless all were given the same `data`."""
    if not is_cluster(mesh):
        return
    import joblib  # which is slow to import, and is not needed on a single host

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
    """Return the number of the host that each device belongs to."""
    return np.array([device.process_index for device in mesh.devices.flat])


def _stacked(mesh: Mesh, parts: Sequence[np.ndarray]) -> jax.Array:
    """Make an array with one entry on each device. `parts` are those of this host's devices."""
    arrays = [jax.device_put(p[None], on) for p, on in zip(parts, mesh.local_devices, strict=True)]
    shape = (mesh.size, *parts[0].shape)
    return jax.make_array_from_single_device_arrays(shape, row_sharding(mesh), arrays)


def _from_every_device(mesh: Mesh, own: ArrayLike) -> np.ndarray:
    """Gather on every host an array of one shape from each device, which sends its host's `own`."""
    stack = _stacked(mesh, [np.asarray(own)] * len(mesh.local_devices))
    return np.asarray(replicate(stack, mesh))


def from_devices(mesh: Mesh, parts: Sequence[T]) -> T:
    """Stack a pytree from every device into one, given those of this host's devices.

    Each array is padded with zeros to the largest shape that it has on any device.
    """
    leaves = [[np.asarray(leaf) for leaf in jax.tree.leaves(part)] for part in parts]
    shapes = from_every_host(
        mesh, lambda: [[leaf.shape for leaf in alike] for alike in zip(*leaves, strict=True)]
    )

    def stack(number: int) -> jax.Array:
        shape = np.concatenate([host[number] for host in shapes]).max(axis=0).astype(int)
        return _stacked(mesh, [_grown(own[number], shape) for own in leaves])

    return jax.tree.unflatten(jax.tree.structure(parts[0]), map(stack, range(len(leaves[0]))))


def _grown(array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Pad an array with zeros up to `shape`."""
    lacking = np.subtract(shape, array.shape)
    return np.pad(array, [(0, count) for count in lacking]) if lacking.any() else array


class RowPlaces(NamedTuple):
    """Where each row goes. All devices have equally many places, and the last may be padding."""

    mesh: Mesh
    places: np.ndarray  # the place of every row, host after host
    per_device: int
    own: list[np.ndarray]  # for each of this host's devices, indices into the host's rows

    @staticmethod
    def of(mesh: Mesh, counts: Sequence[int]) -> "RowPlaces":
        """Share each host's rows evenly among its own devices. `counts` are the hosts' sizes."""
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
        """Put a value of each row at that row's place, with zeros for the padding."""
        values = np.zeros((self.mesh.size * self.per_device, *per_row.shape[1:]), per_row.dtype)
        values[self.places] = per_row
        return values
