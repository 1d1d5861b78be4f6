"""Φ with its rows shared out over the devices of a mesh.

The scores, and all else that has a value for each row, are shared out in the same way. Every device
holds all of w. So Φw needs no communication, and Φᵀβ needs one all-reduce.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxsvm.primal.features import Features
from jaxsvm.runtime.arrays import Array, T
from jaxsvm.runtime.records import Record, static


class Sharded(Record):
    """A matrix with the methods of `Features`, each of which runs on every device's own rows."""

    parts: Features  # The devices' rows, stacked along a first axis.
    mesh: Mesh = static()
    deadline = None  # XLA's steps cannot be stopped.

    @property
    def width(self) -> int:
        return self.parts.width

    @property
    def dtype(self) -> np.dtype:
        return self.parts.dtype

    @property
    def suits_gram(self) -> bool:
        return self.parts.suits_gram

    def times(self, w: Array) -> Array:
        return self._on_devices(Features.times, w, takes_rows=False)

    def transposed_times(self, coef: Array) -> Array:
        return self._total(Features.transposed_times, coef)

    def gram_diagonal(self, weights: Array) -> Array:
        return self._total(Features.gram_diagonal, weights)

    def gram(self, weights: Array) -> Array:
        return self._total(Features.gram, weights)

    def for_hessian(self, weights: Array) -> tuple["Sharded", Array]:
        def of_part(part: Features, weights: Array) -> tuple[Features, Array]:
            part, weights = part.for_hessian(weights)
            return _as_stack(part), weights

        parts, weights = self._on_devices(of_part, weights)
        return Sharded(parts, self.mesh), weights

    def map(self, function: Callable[[Features, T], Features], shared: T) -> "Sharded":
        """Replace each device's part by `function(part, shared)`."""

        def of_part(part: Features, shared: T) -> Features:
            return _as_stack(function(part, shared))

        return Sharded(self._on_devices(of_part, shared, takes_rows=False), self.mesh)

    def _total(self, function: Callable[[Features, Array], Array], per_row: Array) -> Array:
        """Return the sum over the devices of `function(part, its share of per_row)`."""

        def summed(part: Features, own: Array) -> Array:
            return lax.psum(function(part, own), self.mesh.axis_names)

        return self._on_devices(summed, per_row, gives_rows=False)

    def _on_devices(
        self, function: Callable, operand: Any, takes_rows: bool = True, gives_rows: bool = True
    ) -> Any:
        """Run `function(part, operand)` on each device.

        The flags say whether the operand and the result are shared out as the rows are, or whole.
        """

        def on_device(parts: Features, operand: Any) -> Any:
            return function(jax.tree.map(lambda leaf: leaf[0], parts), operand)

        by_row, whole = PartitionSpec(self.mesh.axis_names), PartitionSpec()
        mapped = jax.shard_map(
            on_device,
            mesh=self.mesh,
            in_specs=(by_row, by_row if takes_rows else whole),
            out_specs=by_row if gives_rows else whole,
            check_vma=False,
        )
        return mapped(self.parts, operand)


def _as_stack(part: Features) -> Features:
    """Give one device's part the first axis along which the parts are stacked."""
    return jax.tree.map(lambda leaf: leaf[None], part)
