"""The Gram matrix K, behind the one interface through which solvers see it."""

import abc
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxsvm import native
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.standard import Linear, Precomputed
from jaxsvm.native import platforms
from jaxsvm.problem import chunks
from jaxsvm.problem.tiles import Subset, is_dense_linear, is_small, kernel_product
from jaxsvm.rows.matrix import (
    Matrix,
    centre_of,
    has_many_sparse_columns,
    lengths_of,
    shareable,
    shared_copy,
    take,
)
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.control import (
    Record,
    bookkeeping,
    compiled,
    in_numpy,
    pick,
    shape_of,
    static,
    surely,
    xp,
)


class Gram(Record, abc.ABC):
    """A symmetric matrix, read in pieces."""

    diagonal: Array

    @abc.abstractmethod
    def tile(self, indices: Array) -> Array:
        """K[indices][:, indices]."""

    @abc.abstractmethod
    def take(self, indices: Array) -> "Gram":
        """The Gram matrix of some of the rows."""

    @abc.abstractmethod
    def product(self, coef: Array, rows: Array, columns: Array) -> Array:
        """K @ coef, right at least on the mask `rows`, for a coef that is 0 off `columns`."""

    def quick_product(self, coef: Array, rows: Array) -> Array:
        """`product` for `bookkeeping`, at a cost that follows coef's non-zeros. No derivative."""
        return self.product(coef, rows, coef != 0)

    @property
    def is_costly(self) -> bool:
        """Whether a kernel value costs so much that no tile should be larger than it must be."""
        return False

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
    mesh: Mesh | None = static(default=None)  # shares out the rows of a product

    def tile(self, indices: Array) -> Array:
        rows = take(self.rows, indices)
        return self.kernel.between(rows, rows)

    def product(self, coef: Array, rows: Array, columns: Array) -> Array:
        if self.mesh is None and is_small(self.kernel, self.rows, self.rows):
            coef = jnp.where(columns, coef, 0).astype(self.diagonal.dtype)
            return self.kernel.apply(self.rows, self.rows, coef)
        return _tiled_product(self, *self._listed(coef, rows, columns), quick=False)

    def quick_product(self, coef: Array, rows: Array) -> Array:
        if not in_numpy() or self.mesh is not None or is_dense_linear(self.kernel, self.rows):
            return _tiled_product(self, *self._listed(coef, rows, coef != 0), quick=True)
        columns, sums = np.flatnonzero(coef != 0), np.zeros(len(coef), self.diagonal.dtype)
        listed = _by_length(np.flatnonzero(rows), self.rows)
        weights = coef[columns].astype(sums.dtype)
        sums[listed] = chunks.product(self.kernel, self.rows, listed, self.rows, columns, weights)
        return cast(Array, sums)

    def _listed(self, coef: Array, rows: Array, columns: Array) -> tuple[Subset, Subset, Array]:
        used = Subset.where(columns)
        coef = pick(coef, used.indices).astype(self.diagonal.dtype)
        return Subset.where(rows, lengths_of(self.rows)), used, coef

    def take(self, indices: Array) -> Gram:
        return KernelGram(self.diagonal[indices], self.kernel, take(self.rows, indices), self.mesh)

    @property
    def is_costly(self) -> bool:
        return has_many_sparse_columns(self.rows)

    def single_precision(self) -> Gram | None:
        if self.diagonal.dtype == jnp.float32 or self.features() is not None:
            return None
        rounded = _rounded(self)
        # A user's kernel may hold float64 constants, and then has no float32 form.
        return rounded if shape_of(_first_tile, rounded).dtype == jnp.float32 else None

    def features(self) -> Array | None:
        if not is_dense_linear(self.kernel, self.rows):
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

    def quick_product(self, coef: Array, rows: Any) -> Array:
        if surely(coef == 0):
            return coef
        return _stored_product(self.matrix, coef)

    def take(self, indices: Array) -> Gram:
        return stored_part(self, indices)

    def product(self, coef: Array, rows: Any, columns: Any) -> Array:
        return self.matrix @ coef


class OneOfSeveral(Gram):
    """A stored matrix in a stack, which `vmap` can leave unbatched."""

    matrices: Array
    which: Array

    def tile(self, indices: Array) -> Array:
        return pick(self.matrices, (self.which, indices[:, None], indices[None, :]))

    def take(self, indices: Array) -> Gram:
        return StoredGram(self.diagonal[indices], self.tile(indices))

    def product(self, coef: Array, rows: Any, columns: Any) -> Array:
        return pick(self.matrices, self.which) @ coef


@bookkeeping()
def _rounded(gram: KernelGram) -> KernelGram:
    def rounded(leaf: Array) -> Array:
        if not xp.issubdtype(leaf.dtype, xp.floating):
            return leaf
        return shared_copy(leaf, np.float32) if in_numpy() else leaf.astype(jnp.float32)

    return jax.tree.map(rounded, gram)


def _first_tile(gram: Gram) -> Array:
    return gram.tile(jnp.zeros(1, jnp.int32))


def _by_length(indices: np.ndarray, rows: Prepared) -> np.ndarray:
    """Sparse rows in order of length, so that a tile of short ones does not wait for a long one."""
    lengths = lengths_of(rows)
    return indices if lengths is None else indices[np.argsort(lengths[indices], kind="stable")]


@compiled("quick")
def _tiled_product(
    gram: KernelGram, rows: Subset, columns: Subset, coef: Array, quick: bool
) -> Array:
    return kernel_product(gram.kernel, gram.rows, rows, gram.rows, columns, coef, gram.mesh, quick)


@compiled()
def _stored_product(K: Array, coef: Array) -> Array:
    if backends.current().is_native:
        return platforms.on("cpu", native.product, jnp.matmul, K, coef)
    return K @ coef


def _dense(K: Matrix) -> Array:
    if isinstance(K, SparseRows):
        raise TypeError("A precomputed kernel matrix must be dense.")
    return K


def gram_of(kernel: Kernel, X: Matrix, mesh: Mesh | None = None) -> Gram:
    if isinstance(kernel, Precomputed):
        return StoredGram(_dense(X).diagonal(), _dense(X))
    return _kernel_gram(kernel, X, mesh=mesh)


@bookkeeping("mesh")
def _kernel_gram(kernel: Kernel, X: Matrix, mesh: Mesh | None) -> Gram:
    if in_numpy():
        is_large = X.shape[0] > backends.current().stored_rows
        (prepared,) = chunks.prepare(kernel, centre_of(X), X, in_pieces=is_large)
    else:
        prepared = chunks.prepare_whole(kernel, X, centre_of(X), keeps_given=True)
    return KernelGram(prepared.diagonal, prepared.kernel, prepared.rows, mesh)


@bookkeeping()
def part_of(gram: Gram, indices: Array) -> Gram:
    """The Gram matrix of some of the rows."""
    return gram.take(indices)


@compiled()
def stored_part(gram: Gram, indices: Array) -> Gram:
    """The Gram matrix of some of the rows, held whole."""
    return StoredGram(pick(gram.diagonal, indices), gram.tile(indices))


def stored(gram: Gram) -> Any:
    """The same matrix, held whole."""
    return _evaluate_whole(gram) if isinstance(gram, KernelGram) else gram


@compiled()
def _evaluate_whole(gram: KernelGram) -> Gram:
    return StoredGram(gram.diagonal, gram.kernel.between(gram.rows, gram.rows))


def stored_in_squares(gram: KernelGram, included: Array) -> Gram:
    """`stored` for NumPy bookkeeping and many rows, with zeros past the last `included` one."""
    size, count = len(gram.diagonal), int(np.flatnonzero(included).max(initial=0)) + 1
    matrix: Any = shareable((size, size), gram.diagonal.dtype, np.zeros)
    chunks.matrix(gram.kernel, gram.rows, np.arange(count), matrix)
    return StoredGram(gram.diagonal, matrix)


def _masked(coef: Array, support: Array) -> Array:
    return jnp.where(support.reshape(-1, *[1] * (coef.ndim - 1)), coef, 0)


def kernel_expansion(kernel: Kernel, X: Matrix, Z: Matrix, coef: Array, support: Array) -> Array:
    """Σⱼ coef[j] k(x, Z[j]) over the mask `support`, for every row x of X."""
    if isinstance(kernel, Precomputed):
        return _dense(X) @ coef
    if type(kernel) is Linear and isinstance(X, SparseRows) and not in_numpy():
        return X.inner_times(Z, _masked(coef, support))  # type: ignore[arg-type]
    centre = centre_of(Z)
    if in_numpy():
        (kernel, x, _), (_, z, _) = chunks.prepare(kernel, centre, X, Z)
        listed, used = _by_length(np.arange(X.shape[0]), x), np.flatnonzero(support)
        sums = np.empty(len(listed), coef.dtype)
        sums[listed] = chunks.product(kernel, x, listed, z, used, coef[used])
        return cast(Array, sums)
    kernel = kernel.astype(X.dtype)
    x, z = kernel.prepare(X, centre), kernel.prepare(Z, centre)
    if is_small(kernel, x, z):
        return kernel.apply(x, z, _masked(coef, support))
    every_row = Subset(jnp.arange(X.shape[0], dtype=jnp.int32), jnp.int32(X.shape[0]))
    if isinstance(X, SparseRows):
        every_row = Subset.where(every_row.valid, lengths_of(X))
    columns = Subset.where(support)
    return kernel_product(kernel, x, every_row, z, columns, coef[columns.indices])
