"""The Gram matrix K, behind the one interface through which solvers see it."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from jaxsvm import backends, sizes
from jaxsvm.control import Plain, compiled, pick
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.standard import Linear, Precomputed
from jaxsvm.problem.tiles import Subset, in_tiles, kernel_product
from jaxsvm.rows.matrix import Matrix, centre_of, lengths_of, take
from jaxsvm.rows.sparse import SparseRows

# Stored rows that are added up in one pass.
STORED_TILE = 8


class Gram(Plain):
    """A symmetric matrix, read in pieces."""

    diagonal: Array

    @abc.abstractmethod
    def tile(self, indices: Array) -> Array:
        """K[indices][:, indices]."""

    @abc.abstractmethod
    def few_columns(self, rows: Any, columns: Subset, coef: Array) -> Array:
        """K[:, columns] @ coef, right at least on the `listed` rows. It has no derivative."""

    @abc.abstractmethod
    def take(self, indices: Array) -> "Gram":
        """The Gram matrix of some of the rows."""

    @abc.abstractmethod
    def product(self, coef: Array, rows: Array, columns: Array) -> Array:
        """K @ coef, right at least on the mask `rows`, for a coef that is 0 off `columns`."""

    def listed(self, rows: Array) -> Any:
        """A mask of rows, in the form that `few_columns` takes."""
        return None

    def quick_product(self, coef: Array, rows: Array, columns: Array) -> Array:
        """`product` at a cost that follows the number of columns, but with no derivative."""
        used = Subset.where(columns)
        return self.few_columns(self.listed(rows), used, coef[used.indices])

    def single_precision(self) -> "Gram | None":
        """A faster, rounded view of the same matrix, where there is one."""
        return None

    def features(self) -> Array | None:
        """A narrow Φ with K = ΦΦᵀ, where there is one."""
        return None


class KernelGram(Gram):
    """Computed from the data, a tile at a time."""

    kernel: Kernel
    rows: Prepared
    mesh: Mesh | None = eqx.field(static=True, default=None)  # shares out the rows of a product

    def tile(self, indices: Array) -> Array:
        rows = take(self.rows, indices)
        return self.kernel.between(rows, rows)

    def few_columns(self, rows: Subset, columns: Subset, coef: Array) -> Array:
        coef = coef.astype(self.diagonal.dtype)
        return kernel_product(
            self.kernel, self.rows, rows, self.rows, columns, coef, self.mesh, quick=True
        )

    def product(self, coef: Array, rows: Array, columns: Array) -> Array:
        used = Subset.where(columns)
        coef = coef[used.indices].astype(self.diagonal.dtype)
        return kernel_product(
            self.kernel, self.rows, self.listed(rows), self.rows, used, coef, self.mesh
        )

    def listed(self, rows: Array) -> Subset:
        return Subset.where(rows, lengths_of(self.rows))

    @property
    def numbers_per_row(self) -> float:
        floats = jax.tree.leaves(eqx.filter(self.rows, eqx.is_inexact_array))
        return sum(leaf.size for leaf in floats) / len(self.diagonal)

    def take(self, indices: Array) -> Gram:
        return KernelGram(self.diagonal[indices], self.kernel, take(self.rows, indices), self.mesh)

    def single_precision(self) -> Gram | None:
        if self.diagonal.dtype == jnp.float32 or self.features() is not None:
            return None
        return _rounded(self)

    def features(self) -> Array | None:
        if not isinstance(self.kernel, Linear) or isinstance(self.rows.values, SparseRows):
            return None
        n_rows, n_features = self.rows.values.shape
        return self.rows.values if n_features <= min(sizes.LOW_RANK_LIMIT, n_rows / 2) else None


class StoredGram(Gram):
    """Held whole in memory."""

    matrix: Array

    def tile(self, indices: Array) -> Array:
        return pick(self.matrix, (indices[:, None], indices[None, :]))

    def row(self, index: Array) -> Array:
        return pick(self.matrix, index)

    def few_columns(self, rows: None, columns: Subset, coef: Array) -> Array:
        if backends.current().frugal:
            return combine_stored(self.matrix, columns, coef)  # by symmetry; rows are contiguous
        return self.matrix @ columns.spread(coef, len(self.diagonal))

    def take(self, indices: Array) -> Gram:
        return StoredGram(self.diagonal[indices], self.tile(indices))

    def product(self, coef: Array, rows: Any, columns: Any) -> Array:
        return self.matrix @ coef


class OneOfSeveral(Gram):
    """A stored matrix in a stack, which `vmap` can leave unbatched."""

    matrices: Array
    which: Array

    def row(self, index: Array) -> Array:
        return pick(self.matrices, (self.which, index))

    def tile(self, indices: Array) -> Array:
        return pick(self.matrices, (self.which, indices[:, None], indices[None, :]))

    def few_columns(self, rows: None, columns: Subset, coef: Array) -> Array:
        return self.product(columns.spread(coef, len(self.diagonal)), None, None)

    def take(self, indices: Array) -> Gram:
        return StoredGram(self.diagonal[indices], self.tile(indices))

    def product(self, coef: Array, rows: Any, columns: Any) -> Array:
        # Written as a sum, it is fused with the choice of matrix, which is then never copied.
        return (pick(self.matrices, self.which) * coef[None]).sum(axis=1)


@compiled()
def _rounded(gram: KernelGram) -> KernelGram | None:
    floats, rest = eqx.partition(gram, eqx.is_inexact_array)
    rounded = eqx.combine(jax.tree.map(lambda leaf: leaf.astype(jnp.float32), floats), rest)
    # A user's kernel may hold float64 constants, and then has no float32 form.
    return rounded if rounded.tile(jnp.zeros(1, jnp.int32)).dtype == jnp.float32 else None


@compiled(hot=True)
def few_columns(gram: Gram, rows: Any, columns: Subset, coef: Array) -> Array:
    """`gram.few_columns`, compiled."""
    return gram.few_columns(rows, columns, coef)


def combine_stored(matrix: Array, rows: Subset, coef: Array) -> Array:
    """coef @ matrix[rows], at a cost that follows their count."""
    indices, weights = in_tiles(rows.indices, STORED_TILE), in_tiles(rows.keep(coef), STORED_TILE)

    def add_tile(k: Array, total: Array) -> Array:
        tile = zip(pick(weights, k), pick(indices, k), strict=True)
        return total + sum(weight * pick(matrix, index) for weight, index in tile)

    n_tiles = -(-rows.count // indices.shape[1])
    return lax.fori_loop(jnp.int32(0), n_tiles, add_tile, jnp.zeros(matrix.shape[1], matrix.dtype))


def _dense(K: Matrix) -> Array:
    if isinstance(K, SparseRows):
        raise TypeError("A precomputed kernel matrix must be dense.")
    return K


def gram_of(kernel: Kernel, X: Matrix, included: Any, mesh: Mesh | None = None) -> Gram:
    """The Gram matrix of X, of which only the `included` rows take part in the fit."""
    if isinstance(kernel, Precomputed):
        return StoredGram(jnp.diagonal(_dense(X)), _dense(X))
    return _kernel_gram(kernel, X, included, mesh)


@compiled("mesh")
def _kernel_gram(kernel: Kernel, X: Matrix, included: Array, mesh: Mesh | None) -> Gram:
    kernel = kernel.astype(X.dtype)
    rows = kernel.prepare(X, centre_of(X, included))
    return KernelGram(kernel.diagonal(rows), kernel, rows, mesh)


@compiled()
def part_of(gram: Gram, indices: Array) -> Gram:
    """The Gram matrix of some of the rows."""
    return gram.take(indices)


def stored(gram: Gram) -> Any:
    """The same matrix, held whole."""
    return _evaluate_whole(gram) if isinstance(gram, KernelGram) else gram


@compiled()
def _evaluate_whole(gram: KernelGram) -> Gram:
    return StoredGram(gram.diagonal, gram.kernel.between(gram.rows, gram.rows))


def kernel_expansion(kernel: Kernel, X: Matrix, Z: Matrix, coef: Array, support: Array) -> Array:
    """Σⱼ coef[j] k(x, Z[j]) over the mask `support`, for every row x of X."""
    if isinstance(kernel, Precomputed):
        return _dense(X) @ coef
    kernel, centre = kernel.astype(X.dtype), centre_of(Z, support)
    every_row = Subset(jnp.arange(X.shape[0], dtype=jnp.int32), jnp.int32(X.shape[0]))
    if isinstance(X, SparseRows):
        every_row = Subset.where(every_row.valid, lengths_of(X))
    columns = Subset.where(support)
    x, z = kernel.prepare(X, centre), kernel.prepare(Z, centre)
    return kernel_product(kernel, x, every_row, z, columns, coef[columns.indices])
