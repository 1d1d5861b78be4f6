"""The Gram matrix K, behind the one interface through which solvers see it."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxsvm import native
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.kernels.standard import Linear, Precomputed
from jaxsvm.problem import host_tiles
from jaxsvm.problem.operator import KernelMatrix
from jaxsvm.problem.scan_tiles import is_dense_linear
from jaxsvm.rows.matrix import (
    Matrix,
    centre_of,
    has_many_sparse_columns,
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

    @property
    def operator(self) -> KernelMatrix:
        return KernelMatrix(self.kernel, self.rows, self.rows, self.mesh)

    def tile(self, indices: Array) -> Array:
        return self.operator.block(indices, indices)

    def product(self, coef: Array, rows: Array, columns: Array) -> Array:
        return self.operator.times(coef.astype(self.diagonal.dtype), columns, rows)

    def quick_product(self, coef: Array, rows: Array) -> Array:
        return self.operator.times(coef.astype(self.diagonal.dtype), coef != 0, rows, quick=True)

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
        if not backends.current().is_native:
            return _matrix_product(self.matrix, coef)
        if in_numpy():
            return native.product(self.matrix, coef)
        return native.on_cpu(native.product, _matrix_product, self.matrix, coef)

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


_matrix_product = compiled()(jnp.matmul)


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
        (prepared,) = host_tiles.prepare(kernel, centre_of(X), X)
    else:
        prepared = host_tiles.prepare_whole(kernel, X, centre_of(X), keeps_given=True)
    return KernelGram(prepared.diagonal, prepared.kernel, prepared.rows, mesh)


@bookkeeping()
def part_of(gram: Gram, indices: Array) -> Gram:
    """The Gram matrix of some of the rows."""
    return gram.take(indices)


@bookkeeping()
def stored_part(gram: Gram, indices: Array) -> Gram:
    """The Gram matrix of some of the rows, held whole."""
    return StoredGram(pick(gram.diagonal, indices), gram.tile(indices))


def stored(gram: Gram, needed: Array | None = None) -> Any:
    """The same matrix, held whole. Past the last `needed` row it may hold anything."""
    return _evaluate_whole(gram, needed) if isinstance(gram, KernelGram) else gram


@bookkeeping()
def _evaluate_whole(gram: KernelGram, needed: Array | None) -> Gram:
    if not in_numpy():
        return StoredGram(gram.diagonal, gram.kernel.between(gram.rows, gram.rows))
    size = len(gram.diagonal)
    count = size if needed is None else int(np.flatnonzero(needed).max(initial=0)) + 1
    return StoredGram(
        gram.diagonal, host_tiles.square(gram.kernel, gram.rows, np.arange(count), size)
    )


def kernel_expansion(kernel: Kernel, X: Matrix, Z: Matrix, coef: Array, support: Array) -> Array:
    """Σⱼ coef[j] k(x, Z[j]) over the mask `support`, for every row x of X."""
    if isinstance(kernel, Precomputed):
        return _dense(X) @ coef
    if type(kernel) is Linear and isinstance(X, SparseRows) and not in_numpy():
        return X.inner_times(Z, jnp.where(support, coef, 0))  # type: ignore[arg-type]
    return KernelMatrix.of(kernel, X, Z).times(coef, support, xp.ones(X.shape[0], bool))
