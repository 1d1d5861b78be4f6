"""K(X, Z) as an operator. All kernel work is a block, a product or a product's slope.

Each has two schedulers. For known values the host walks tiles of a few fixed shapes (`host_tiles`),
so nothing is compiled for a number of rows. For traced ones XLA walks them (`scan_tiles`).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.problem import host_tiles, scan_tiles
from jaxsvm.problem.scan_tiles import Subset
from jaxsvm.rows.matrix import Matrix, as_matrix, centre_of, lengths_of, shareable, take
from jaxsvm.runtime.control import (
    Record,
    bookkeeping,
    compiled,
    in_numpy,
    map_over,
    pick,
    static,
    xp,
)


class KernelMatrix(Record):
    """Use it from `bookkeeping`, which chooses the scheduler."""

    kernel: Kernel
    rows: Prepared
    columns: Prepared
    mesh: Mesh | None = static(default=None)  # shares out the rows of a product

    @staticmethod
    def of(kernel: Kernel, X: Matrix, Z: Matrix) -> "KernelMatrix":
        centre = centre_of(Z)
        if in_numpy():
            (kernel, rows, _), (_, columns, _) = host_tiles.prepare(kernel, centre, X, Z)
            return KernelMatrix(kernel, rows, columns)
        kernel = kernel.astype(X.dtype)
        return KernelMatrix(kernel, kernel.prepare(X, centre), kernel.prepare(Z, centre))

    def block(self, rows: Array, columns: Array) -> Array:
        """The values at these indices."""
        if not in_numpy():
            return self.kernel.between(take(self.rows, rows), take(self.columns, columns))
        if self.rows is self.columns and rows is columns:
            return host_tiles.square(self.kernel, self.rows, rows)
        values = shareable((len(rows), len(columns)), host_tiles.dtype_of(self.rows))
        tiles = host_tiles.Columns.of(self.columns, columns)
        host_tiles.block(self.kernel, self.rows, rows, tiles, values)
        return values  # type: ignore[return-value]

    def times(self, coef: Array, columns: Array, rows: Array, quick: bool = False) -> Array:
        """K @ coef, right at least on the mask `rows`, for a coef that is 0 off the mask `columns`.

        The cost follows the masks' counts. A `quick` product compiles sooner, and has no reverse
        derivative.
        """
        if in_numpy() and self.mesh is None:
            listed, used = _by_length(np.flatnonzero(rows), self.rows), np.flatnonzero(columns)
            sums = np.zeros(len(rows), coef.dtype)
            product = host_tiles.product_for(self.kernel, self.rows, self.columns)
            sums[listed] = product(self.kernel, self.rows, listed, self.columns, used, coef[used])
            return sums  # type: ignore[return-value]
        if (
            not quick
            and self.mesh is None
            and scan_tiles.is_small(self.kernel, self.rows, self.columns)
        ):
            return self.kernel.apply(self.rows, self.columns, jnp.where(columns, coef, 0))
        listed_rows, listed_columns = (
            Subset.where(rows, lengths_of(self.rows)),
            Subset.where(columns),
        )
        coef = pick(coef, listed_columns.indices)
        return _scanned(self, listed_rows, listed_columns, coef, quick=quick)

    def times_two(self, pair: np.ndarray, rows: Array) -> np.ndarray:
        """K times both rows of a known `pair`, on the mask `rows`."""
        listed = _by_length(np.flatnonzero(rows), self.rows)
        used, sums = np.flatnonzero(pair.any(axis=0)), np.zeros((2, len(rows)), pair.dtype)
        sums[:, listed] = host_tiles.two_products(
            self.kernel, self.rows, listed, self.columns, used, pair[:, used]
        )
        return sums

    def times_by_class(self, coef: Array, order: Array, counts: Array) -> Array:
        """Classes × rows × coef's columns: K @ coef over each class's own columns.

        `order` lists the columns class by class, and `counts` says how many each class has.
        """
        scheduler = host_tiles if in_numpy() else scan_tiles
        return scheduler.by_class(self.kernel, self.rows, self.columns, coef, order, counts)


def kernel_values(kernel: Kernel, X: ArrayLike, Z: ArrayLike) -> np.ndarray:
    """K(X, Z) of a caller's rows, held whole."""
    kernel.check(np.shape(Z)[1])
    columns = as_matrix(Z, "Z")
    return np.asarray(_all_values(kernel, as_matrix(X, "X", like=columns), columns))


@bookkeeping()
def _all_values(kernel: Kernel, X: Matrix, Z: Matrix) -> Array:
    return KernelMatrix.of(kernel, X, Z).block(xp.arange(X.shape[0]), xp.arange(Z.shape[0]))


@compiled("quick")
def _scanned(K: KernelMatrix, rows: Subset, columns: Subset, coef: Array, quick: bool) -> Array:
    return scan_tiles.product(K.kernel, K.rows, rows, K.columns, columns, coef, K.mesh, quick)


def _by_length(indices: np.ndarray, rows: Prepared) -> np.ndarray:
    """Sparse rows in order of length, so that a tile of short ones does not wait for a long one."""
    lengths = lengths_of(rows)
    return indices if lengths is None else indices[np.argsort(lengths[indices], kind="stable")]


@bookkeeping()
def kernel_slope(kernel: Kernel, X: Matrix, rows: Array, left: Array, right: Array) -> Kernel:
    """The gradient in the kernel's parameters of Σ left · K right, over tasks × cells × rows.

    Each task's K is the Gram matrix of its `rows` of X. Its cells take the same tiles, so that each
    kernel value is differentiated once.
    """
    if in_numpy():
        return host_tiles.slope(kernel, X, rows, left, right)

    def product(kernel: Kernel, rows: Array, left: Array, right: Array) -> Array:
        K = KernelMatrix.of(kernel, own := take(X, rows), own)
        columns, wanted = right.any(axis=0), left.any(axis=0)
        return (left * jax.vmap(lambda coef: K.times(coef, columns, wanted))(right)).sum()

    by_task = map_over(lambda task: jax.grad(product)(kernel, *task), (rows, left, right), True)
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), by_task)
