"""The kernel operator for JAX's arrays: XLA walks the tiles, in loops that have derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import Matrix, centre_of, count_of, lengths_of, take, width_of
from jaxsvm.runtime import backends, meshes, sizes
from jaxsvm.runtime.arrays import Array, in_library_of, namespace, pick
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import map_over
from jaxsvm.runtime.records import Record, static

# A small product computes all its kernel values, in bands of this many. Up to so many bands take
# less time than compiling the loops that skip rows.
BAND_VALUES, FEW_BANDS = 2**20, 4


class Subset(NamedTuple):
    """A set whose size is known only at run time: its members are the first `count` indices."""

    indices: Array
    count: Array  # It hides `tuple.count`, which nothing uses.

    @staticmethod
    def where(mask: Array, lengths: Array | None = None) -> "Subset":
        """List the members of a mask, in order or else by their `lengths`.

        Sorting sparse rows by length keeps a tile of short ones from waiting for a long one.
        """
        # One sort of 32-bit keys does it. A key's high bits hold a rank, and its low bits an index.
        xp, index_bits = namespace(mask), (len(mask) - 1).bit_length()
        last_rank = min(64, 2 ** (30 - index_bits))
        rank = xp.int32(0) if lengths is None else xp.minimum(lengths, last_rank - 1)
        keys = xp.where(mask, rank, last_rank) << index_bits | xp.arange(len(mask), dtype=xp.int32)
        return Subset(xp.sort(keys, stable=False) & (2**index_bits - 1), mask.sum(dtype=xp.int32))

    @property
    def valid(self) -> Array:
        """The mask of those `indices` that are members."""
        return namespace(self.indices).arange(len(self.indices), dtype=np.int32) < self.count

    def keep(self, values: Array) -> Array:
        """Return a vector that has an entry for each of `indices`, with zeros past the count."""
        return jnp.where(self.valid, values, 0)


class ScannedMatrix(Record):
    """K(rows, columns) for prepared rows in JAX. A `mesh` shares out the rows of a product."""

    kernel: Kernel
    rows: Prepared
    columns: Prepared
    mesh: Mesh | None = static(default=None)

    def block(self, rows: Array, columns: Array) -> Array:
        """Return the values at these indices of rows and of columns."""
        return self.kernel.between(take(self.rows, rows), take(self.columns, columns))

    def times(self, coef: Array, columns: Array, rows: Array, quick: bool = False) -> Array:
        """Return K @ coef, right at least on the mask `rows`, for a coef that is 0 off `columns`.

        The cost follows the counts of the two masks. A `quick` product compiles sooner, but has no
        reverse derivative.
        """
        n_bands = math.ceil(count_of(self.rows) * count_of(self.columns) / BAND_VALUES)
        is_small = n_bands <= FEW_BANDS and lengths_of(self.columns) is None
        if is_small and not quick and self.mesh is None:
            return self._whole_product(jnp.where(columns, coef, 0), n_bands)
        wanted, used = Subset.where(rows, lengths_of(self.rows)), Subset.where(columns)
        sums = _product(self, wanted, used, pick(coef, used.indices), quick)
        return in_library_of((self, coef), sums)

    def _whole_product(self, coef: Array, n_bands: int) -> Array:
        """Return K @ coef from all the kernel values, computed a band of rows at a time."""
        if n_bands == 1:
            return self.kernel.apply(self.rows, self.columns, coef)
        n_rows = count_of(self.rows)
        bands = np.resize(np.arange(n_rows), (n_bands, math.ceil(n_rows / n_bands)))
        of_band = jax.checkpoint(lambda x: self.kernel.apply(x, self.columns, coef))
        return lax.map(of_band, take(self.rows, bands)).ravel()[:n_rows]

    def times_by_class(self, coef: Array, labels: Array, n_classes: int) -> Array:
        """Return K @ coef over each class's own columns, as classes × rows × coef's columns.

        `labels` has the class of each column, or `n_classes` for a column that is left out.
        """
        order = jnp.argsort(labels, stable=True).astype(jnp.int32)
        classes = jnp.arange(n_classes + 1, dtype=labels.dtype)
        bounds = jnp.searchsorted(labels[order], classes).astype(jnp.int32)
        starts, counts = bounds[:-1], jnp.diff(bounds)
        # A tile holds one class. It is narrow enough that padding adds at most half as much again.
        width = min(max(len(labels) // (2 * n_classes), 8), backends.current().tile_columns)
        n_tiles = (counts + width - 1) // width
        ends = jnp.cumsum(n_tiles, dtype=jnp.int32)
        zeros = jnp.zeros((count_of(self.rows), coef.shape[1]), coef.dtype)

        def tile(number: Array, label: Array) -> Array:
            ranks = (number - ends[label] + n_tiles[label]) * width + lax.iota(jnp.int32, width)
            members = order[starts[label] + jnp.minimum(ranks, counts[label] - 1)]
            own = jnp.where((ranks < counts[label])[:, None], coef[members], 0)
            return self.kernel.apply(self.rows, take(self.columns, members), own)

        @jax.checkpoint  # Without it, a gradient would keep every kernel value.
        def share(number: Array, label: Array) -> Array:
            return lax.cond(label < n_classes, tile, lambda *_: zeros, number, label)

        def add(shares: jax.Array, number: Array) -> tuple[jax.Array, None]:
            label = (ends <= number).sum(dtype=jnp.int32)
            return shares.at[label].add(share(number, label), mode="drop"), None

        numbers = lax.iota(jnp.int32, len(labels) // width + n_classes)
        return lax.scan(add, jnp.zeros((n_classes, *zeros.shape), zeros.dtype), numbers)[0]


def _cut_into_tiles(vector: Array, most: int) -> Array:
    """Pad a vector with zeros, and cut it into a stack of tiles of at most `most` entries."""
    size = sizes.even_size(len(vector), most)
    return jnp.pad(vector, (0, -len(vector) % size)).reshape(-1, size)


@jax.named_scope("tiles")
def _fold_tiles(
    step: Callable[[Array, Array], Array], total: Array, subset: Subset, tiles: Array, quick: bool
) -> Array:
    """Update `total = step(k, total)` for each of the subset's `tiles` that has a member."""
    n_needed = lax.div(subset.count + tiles.shape[1] - 1, jnp.int32(tiles.shape[1]))
    if quick:
        return lax.fori_loop(jnp.int32(0), n_needed, step, total)

    # Reverse mode needs a fixed length, and must recompute each tile rather than store it.
    @jax.checkpoint
    def step_if_needed(total: Array, k: Array) -> tuple[Array, None]:
        return lax.cond(k < n_needed, step, lambda _, total: total, k, total), None

    return lax.scan(step_if_needed, total, jnp.arange(len(tiles), dtype=jnp.int32))[0]


@compiled("quick")
def _product(K: ScannedMatrix, rows: Subset, columns: Subset, coef: Array, quick: bool) -> Array:
    """Return Σⱼ coef[j] K[i, columns[j]] for each i in `rows`, and 0 for the other rows."""

    def on_one_device(
        share: tuple[Array, Array], K: ScannedMatrix, columns: Subset, coef: Array
    ) -> Array:
        indices, valid = share
        return _sums(K, Subset(indices, valid.sum(dtype=jnp.int32)), columns, coef, quick)

    if K.mesh is None:
        sums = _sums(K, rows, columns, coef, quick)
    else:
        # The devices take the rows in turn, so those that shrinking leaves are shared evenly.
        padding = (0, -len(rows.indices) % K.mesh.size)
        shares = jnp.pad(rows.indices, padding), jnp.pad(rows.valid, padding)
        sums = meshes.shard(on_one_device, K.mesh, shares, K, columns, coef)[: len(rows.indices)]
    in_place = jnp.zeros_like(sums).at[rows.indices]
    return in_place.set(rows.keep(sums), unique_indices=True, wrap_negative_indices=False)


def _sums(K: ScannedMatrix, rows: Subset, columns: Subset, coef: Array, quick: bool) -> Array:
    """Return the sums of `_product` in the order of `rows.indices`."""
    backend = backends.current()
    row_tiles = _cut_into_tiles(rows.indices, backend.rows_per_tile(width_of(K.rows)))
    column_tiles = _cut_into_tiles(columns.indices, backend.tile_columns)
    coef_tiles = _cut_into_tiles(columns.keep(coef), backend.tile_columns)
    # A quick product gathers only the tiles that it needs. The reverse of that would be slow.
    gathered = None if quick else take(K.columns, column_tiles)
    zeros = jnp.zeros(row_tiles.shape, coef.dtype)

    def add_band(r: Array, sums: Array) -> Array:
        x = take(K.rows, pick(row_tiles, r))

        def add_tile(c: Array, total: Array) -> Array:
            z = take(K.columns, pick(column_tiles, c)) if quick else take(gathered, c)
            return total + K.kernel.apply(x, z, pick(coef_tiles, c))

        band = _fold_tiles(add_tile, zeros[0], columns, column_tiles, quick)
        return lax.dynamic_update_index_in_dim(sums, band, r, 0, allow_negative_indices=False)

    return _fold_tiles(add_band, zeros, rows, row_tiles, quick).ravel()[: len(rows.indices)]


@compiled()
def slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """Compute `operator.kernel_slope` for JAX's arrays."""

    def of_task(kernel: Kernel, rows: Array, left: Array, right: Array) -> Array:
        kernel, own = kernel.astype(X.dtype), take(X, rows)
        prepared = kernel.prepare(own, centre_of(own))
        K, used, wanted = ScannedMatrix(kernel, prepared, prepared), right.any(0), left.any(0)
        return (left * jax.vmap(lambda coef: K.times(coef, used, wanted))(right)).sum()

    by_task = map_over(lambda task: jax.grad(of_task)(kernel, *task), (rows, left, right))
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), by_task)
