"""The kernel operator for traced values: XLA walks the tiles, in loops that can be reversed."""

from collections.abc import Callable
from functools import partial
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

# Up to so many small products take less time than compiling the loops that skip rows.
FEW_BANDS = 4


class Subset(NamedTuple):
    """The first `count` of `indices`: a set whose size is known only at run time."""

    indices: Array
    count: Array  # hides tuple.count, which nothing uses

    @staticmethod
    def where(mask: Array, lengths: Array | None = None) -> "Subset":
        """In order, or by `lengths`, so that a tile of short rows does not wait for a long one."""
        xp, size, bits = namespace(mask), len(mask), (len(mask) - 1).bit_length()
        last = min(64, 2 ** (30 - bits))  # so that the keys fit in 32 bits
        rank = xp.int32(0) if lengths is None else xp.minimum(lengths, last - 1)
        keys = xp.where(mask, rank, last) << bits | xp.arange(size, dtype=xp.int32)
        return Subset(xp.sort(keys, stable=False) & (2**bits - 1), mask.sum(dtype=xp.int32))

    @property
    def valid(self) -> Array:
        return namespace(self.indices).arange(len(self.indices), dtype=np.int32) < self.count

    def keep(self, values: Array) -> Array:
        """`values`, which go with `indices`, with zeros past the count."""
        return jnp.where(self.valid.reshape(-1, *[1] * (values.ndim - 1)), values, 0)


class ScannedMatrix(Record):
    kernel: Kernel
    rows: Prepared
    columns: Prepared
    mesh: Mesh | None = static(default=None)  # shares out the rows of a product

    def block(self, rows: Array, columns: Array) -> Array:
        """The values at these indices."""
        return self.kernel.between(take(self.rows, rows), take(self.columns, columns))

    def times(self, coef: Array, columns: Array, rows: Array, quick: bool = False) -> Array:
        """K @ coef, right at least on the mask `rows`, for a coef that is 0 off the mask `columns`.

        The cost follows the masks' counts. A `quick` product compiles sooner, and has no reverse
        derivative.
        """
        if not quick and (n_bands := self._few_bands):
            own = jnp.where(columns, coef, 0)
            if n_bands == 1:
                return self.kernel.apply(self.rows, self.columns, own)
            n_rows = count_of(self.rows)
            bands = take(self.rows, np.resize(np.arange(n_rows), (n_bands, -(-n_rows // n_bands))))
            of_band = jax.checkpoint(lambda x: self.kernel.apply(x, self.columns, own))
            return lax.map(of_band, bands).ravel()[:n_rows]
        listed, used = Subset.where(rows, lengths_of(self.rows)), Subset.where(columns)
        return in_library_of(
            (self, coef), _product(self, listed, used, pick(coef, used.indices), quick)
        )

    @property
    def _few_bands(self) -> int:
        """The bands of rows in which it is computed whole, or 0 if skipping parts of it pays."""
        suits = lengths_of(self.columns) is None and not self.kernel.is_linear
        n_values = count_of(self.rows) * count_of(self.columns)
        is_small = suits and self.mesh is None and n_values <= FEW_BANDS * sizes.SMALL_PRODUCT
        return -(-n_values // sizes.SMALL_PRODUCT) if is_small else 0

    def times_by_class(self, coef: Array, order: Array, counts: Array) -> Array:
        """Classes × rows × coef's columns: K @ coef over each class's own columns.

        `order` lists the columns class by class, and `counts` says how many each class has.
        """
        n_classes, n_columns, starts = len(counts), len(order), jnp.cumsum(counts) - counts
        width = min(max(n_columns // (2 * n_classes), 8), backends.current().tile_columns)
        n_tiles = -(-counts // width)
        ends, zeros = (
            jnp.cumsum(n_tiles, dtype=jnp.int32),
            jnp.zeros((count_of(self.rows), coef.shape[1]), coef.dtype),
        )

        def tile(number: Array, label: Array) -> Array:
            ranks = (number - ends[label] + n_tiles[label]) * width + lax.iota(jnp.int32, width)
            members = order[starts[label] + jnp.minimum(ranks, counts[label] - 1)]
            own = jnp.where((ranks < counts[label])[:, None], coef[members], 0)
            return self.kernel.apply(self.rows, take(self.columns, members), own)

        @jax.checkpoint  # or a gradient would keep every kernel value
        def share(number: Array, label: Array) -> Array:
            return lax.cond(label < n_classes, tile, lambda *_: zeros, number, label)

        def add(shares: jax.Array, number: Array) -> tuple[jax.Array, None]:
            label = (ends <= number).sum(dtype=jnp.int32)
            return shares.at[label].add(share(number, label), mode="drop"), None

        numbers = lax.iota(jnp.int32, n_columns // width + n_classes)
        return lax.scan(add, jnp.zeros((n_classes, *zeros.shape), zeros.dtype), numbers)[0]


def is_dense_linear(kernel: Kernel, rows: Prepared) -> bool:
    """Whether a product can go through the normal w, with no kernel values at all."""
    return kernel.is_linear and lengths_of(rows) is None


def cut_into_tiles(array: Array, tile_size: int) -> Array:
    """The array padded with zeros and cut, along its first axis, into a stack of tiles."""
    n_tiles = -(-len(array) // tile_size)
    tile_size = -(-len(array) // n_tiles)
    padding = [(0, n_tiles * tile_size - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(n_tiles, tile_size, *array.shape[1:])


@jax.named_scope("tiles")
def _fold_tiles(
    step: Callable[[Array, Array], Array], total: Array, subset: Subset, tiles: Array, quick: bool
) -> Array:
    """`step(k, total)` for each of the subset's `tiles` that has a member."""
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
    """Σⱼ coef[j] K[i, columns[j]] for each i in `rows`, and 0 for the other rows."""

    def of_share(
        share: tuple[Array, Array], K: ScannedMatrix, columns: Subset, coef: Array
    ) -> Array:
        return _sums(K, Subset(share[0], share[1].sum(dtype=jnp.int32)), columns, coef, quick)

    if K.mesh is None:
        sums = _sums(K, rows, columns, coef, quick)
    else:
        # Given out in turn, the rows that shrinking leaves are shared evenly.
        size = len(rows.indices)
        items = tuple(
            jnp.pad(part, (0, -size % K.mesh.size)) for part in (rows.indices, rows.valid)
        )
        sums = meshes.shard(of_share, K.mesh, items, K, columns, coef)[:size]
    in_place = jnp.zeros_like(sums).at[rows.indices]
    return in_place.set(rows.keep(sums), unique_indices=True, wrap_negative_indices=False)


def _sums(K: ScannedMatrix, rows: Subset, columns: Subset, coef: Array, quick: bool) -> Array:
    """In the order of `rows`."""
    kernel, X, Z, backend = K.kernel, K.rows, K.columns, backends.current()
    row_tiles = cut_into_tiles(rows.indices, backend.rows_per_tile(width_of(X)))
    column_tiles = cut_into_tiles(columns.indices, backend.tile_columns)
    weights = cut_into_tiles(columns.keep(coef), backend.tile_columns)
    # A quick product gathers only the tiles that it needs. The reverse of that would be slow.
    Z_tiles = None if quick else take(Z, column_tiles)
    zeros = jnp.zeros((*row_tiles.shape, *coef.shape[1:]), coef.dtype)

    def over_columns(term: Callable[[Prepared, Array], Array], zero: Array) -> Array:
        def add_column_tile(c: Array, total: Array) -> Array:
            z = take(Z, pick(column_tiles, c)) if quick else take(Z_tiles, c)
            return total + term(z, pick(weights, c))

        return _fold_tiles(add_column_tile, zero, columns, column_tiles, quick)

    normal = None
    if is_dense_linear(kernel, Z):
        shape = (Z.values.shape[1], *coef.shape[1:])
        normal = over_columns(lambda z, part: z.values.T @ part, jnp.zeros(shape, coef.dtype))

    def add_row_tile(r: Array, sums: Array) -> Array:
        x = take(X, pick(row_tiles, r))
        if normal is None:
            total = over_columns(partial(kernel.apply, x), zeros[0])
        else:
            total = x.values @ normal
        return lax.dynamic_update_index_in_dim(sums, total, r, 0, allow_negative_indices=False)

    sums = _fold_tiles(add_row_tile, zeros, rows, row_tiles, quick)
    return sums.reshape(-1, *coef.shape[1:])[: len(rows.indices)]


@compiled()
def slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """`kernel_slope`."""

    def product(kernel: Kernel, rows: Array, left: Array, right: Array) -> Array:
        kernel, own = kernel.astype(X.dtype), take(X, rows)
        prepared = kernel.prepare(own, centre_of(own))
        K, columns, wanted = ScannedMatrix(kernel, prepared, prepared), right.any(0), left.any(0)
        return (left * jax.vmap(lambda coef: K.times(coef, columns, wanted))(right)).sum()

    by_task = map_over(lambda task: jax.grad(product)(kernel, *task), (rows, left, right))
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), by_task)
