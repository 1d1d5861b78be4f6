"""Sharing out work and rows over the devices of a mesh. Every device gets every result."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsvm.runtime.arrays import Array, T, namespace


def in_a_line(mesh: Mesh) -> Mesh:
    """Check a caller's mesh, and put its devices on one axis, since all get the same work."""
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise ValueError(f"mesh must be a jax.sharding.Mesh of devices, got {mesh!r}.")
    # Under `jax.set_mesh`, every array must be on that very mesh.
    is_set = mesh.abstract_mesh == jax.sharding.get_abstract_mesh()
    return mesh if is_set else Mesh(mesh.devices.ravel(), ("devices",))


def replicate(tree: T, mesh: Mesh | None) -> T:
    """Put a copy on each device of the mesh, or on the default device if there is no mesh."""
    return jax.device_put(tree, mesh and NamedSharding(mesh, PartitionSpec()))


def by_rows(tree: T, mesh: Mesh) -> T:
    """Share out each array's rows, with rows of zeros added to make the shares equal."""

    def of_leaf(leaf: Array) -> Array:
        if not np.ndim(leaf):
            return leaf
        if lacking := -len(leaf) % mesh.size:
            leaf = namespace(leaf).pad(leaf, [(0, lacking)] + [(0, 0)] * (leaf.ndim - 1))
        return jax.device_put(leaf, row_sharding(mesh))

    return jax.tree.map(of_leaf, tree)


def row_sharding(mesh: Mesh) -> NamedSharding:
    """Return the sharding that splits an array's first axis over all the devices."""
    return NamedSharding(mesh, PartitionSpec(mesh.axis_names))


def shard(function: Callable[..., T], mesh: Mesh | None, items: object, *shared: object) -> T:
    """Compute `function(items, *shared)`, with the items dealt out to the devices in turn.

    The number of items must be a multiple of the number of devices. The function must give a
    result for each item that it gets, along the leading axis.
    """
    if mesh is None:
        return function(items, *shared)

    axes = mesh.axis_names

    def on_device(items: object, *shared: object) -> T:
        def own(leaf: jax.Array) -> jax.Array:
            return leaf.reshape(-1, mesh.size, *leaf.shape[1:])[:, lax.axis_index(axes)]

        results = function(jax.tree.map(own, items), *shared)
        return jax.tree.map(
            lambda leaf: lax.collapse(lax.all_gather(leaf, axes, axis=1), 0, 2), results
        )

    whole = PartitionSpec()
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    return mapped(items, *shared)
