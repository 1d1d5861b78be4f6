"""Φ with its rows shared out over a mesh, as are the scores and all else that goes with rows.

Φw then needs no communication, and Φᵀβ one all-reduce. Every device holds all of w.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxsvm.primal.features import Features
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.records import Record, static

T = TypeVar("T")


class Sharded(Record):
    """It has the methods of `Features`, in XLA."""

    parts: Features  # each device's, along a first axis
    mesh: Mesh = static()
    deadline = None  # XLA's steps cannot be stopped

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
        return self._each(Features.times, w, given=PartitionSpec(), found=self._by_row)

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

        parts, weights = self._each(of_part, weights, given=self._by_row, found=self._by_row)
        return Sharded(parts, self.mesh), weights

    def map(self, function: Callable[[Features, T], Features], shared: T) -> "Sharded":
        """With `function(part, shared)` in each part's place."""

        def of_part(part: Features, shared: T) -> Features:
            return _as_stack(function(part, shared))

        parts = self._each(of_part, shared, given=PartitionSpec(), found=self._by_row)
        return Sharded(parts, self.mesh)

    @property
    def _by_row(self) -> PartitionSpec:
        return PartitionSpec(self.mesh.axis_names)

    def _total(self, function: Callable[[Features, Array], Array], per_row: Array) -> Array:
        def summed(part: Features, own: Array) -> Array:
            return lax.psum(function(part, own), self.mesh.axis_names)

        return self._each(summed, per_row, given=self._by_row, found=PartitionSpec())

    def _each(
        self, function: Callable[..., Any], operand: Any, given: PartitionSpec, found: PartitionSpec
    ) -> Any:
        def on_device(parts: Features, operand: Any) -> Any:
            return function(jax.tree.map(lambda leaf: leaf[0], parts), operand)

        specs = (self._by_row, given)
        mapped = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=specs, out_specs=found, check_vma=False
        )
        return mapped(self.parts, operand)


def _as_stack(part: Features) -> Features:
    return jax.tree.map(lambda leaf: leaf[None], part)
