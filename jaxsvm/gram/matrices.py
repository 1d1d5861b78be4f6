"""The Gram matrix K, behind the one interface through which solvers see it."""

import abc
import dataclasses
import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxsvm import native
from jaxsvm.gram import host_tiles
from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.operator import KernelMatrix
from jaxsvm.gram.prepared import PreparedRows, centre_for, in_precision_of, prepare, prepare_whole
from jaxsvm.gram.scan_tiles import ScannedMatrix, is_dense_linear
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import (
    Matrix,
    centre_of,
    dense,
    has_many_sparse_columns,
    shared_copy,
    take,
    width_of,
)
from jaxsvm.runtime import backends, meshes, sizes
from jaxsvm.runtime.arrays import Array, namespace, pick
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.records import Record, static

# The most multiplications of one call to a card, between which Ctrl-C and the clock are heard.
CARD_CALL = 2**43
# On a card, writing a kernel value and reading it back takes as long as this many multiplications.
CARD_VALUE_COST = 128


class Gram(Record, abc.ABC):
    """A symmetric matrix, read in pieces."""

    diagonal: Array

    @abc.abstractmethod
    def tile(self, indices: Array) -> Array:
        """K[indices][:, indices]."""

    def stored_part(self, indices: Array) -> "StoredGram":
        """The Gram matrix of some of the rows, held whole."""
        return StoredGram(pick(self.diagonal, indices), self.tile(indices))

    @abc.abstractmethod
    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        """Return K @ coef, right at least on the mask `rows`.

        With a mask of `columns`, off which coef is 0, the product has derivatives. Without one it
        has none, and its cost follows the non-zeros of coef.
        """

    def quick_product(self, coef: Array, rows: Array) -> Array:
        return self.product(coef, rows)

    @property
    def is_costly(self) -> bool:
        """Whether a kernel value costs so much that no tile should be larger than it must be."""
        return False

    def single_precision(self) -> "Gram | None":
        """A faster, rounded view of the same matrix, where there is one."""
        return None

    def until(self, deadline: Deadline) -> "Gram":
        """The same matrix, whose long products raise `OutOfTimeError` once time is up."""
        return self

    def features(self) -> Array | None:
        """A narrow Φ with K = ΦΦᵀ, where there is one."""
        return None


class KernelGram(Gram):
    """Computed from the data, a tile at a time."""

    kernel: Kernel
    rows: Prepared
    mesh: Mesh | None = static(default=None)  # shares out the rows of a product

    deadline: Deadline | None = static(default=None)

    @property
    def on_host(self) -> HostMatrix:
        return HostMatrix(self.kernel, self.rows, self.rows, self.deadline)

    def operator(self, vector: Array) -> KernelMatrix:
        """For a product with this vector. Only XLA can share one over a mesh."""
        if namespace(self.diagonal, vector) is np and self.mesh is None:
            return self.on_host
        return ScannedMatrix(self.kernel, self.rows, self.rows, self.mesh)

    def block(self, rows: Array, columns: Array) -> Array:
        return (self.on_host if namespace(self.diagonal) is np else self.operator(rows)).block(
            rows, columns
        )

    def until(self, deadline: Deadline) -> "KernelGram":
        return self if deadline.max_time is None else dataclasses.replace(self, deadline=deadline)

    def tile(self, indices: Array) -> Array:
        return self.block(indices, indices)

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        used = coef != 0 if columns is None else columns
        own = coef.astype(self.diagonal.dtype)
        return self.operator(coef).times(own, used, rows, quick=columns is None)

    def times_columns(self, indices: Array, coef: Array) -> Array:
        """K[:, indices] @ coef, as one tile."""
        own = coef.astype(self.diagonal.dtype)
        return self.kernel.apply(self.rows, take(self.rows, indices), own)

    def work_of(self, n_columns: int) -> int:
        """A card's, in multiplications, for so many of its columns."""
        return len(self.diagonal) * n_columns * (width_of(self.rows) + CARD_VALUE_COST)

    def take(self, indices: Array) -> "KernelGram":
        rows = take(self.rows, indices)
        return dataclasses.replace(self, diagonal=self.diagonal[indices], rows=rows)

    @property
    def is_costly(self) -> bool:
        return has_many_sparse_columns(self.rows)

    def single_precision(self) -> Gram | None:
        if self.diagonal.dtype == jnp.float32 or self.features() is not None:
            return None
        rounded = _in_float32(self)
        # A user's kernel may hold float64 constants, and then has no float32 form.
        if self.kernel.has_numpy_form or jax.eval_shape(_first_tile, rounded).dtype == jnp.float32:
            return rounded
        return None

    def features(self) -> Array | None:
        if not is_dense_linear(self.kernel, self.rows):
            return None
        n_rows, n_features = self.rows.values.shape
        return self.rows.values if n_features <= min(sizes.LOW_RANK_LIMIT, n_rows / 2) else None


class CardGram(Gram):
    """A `KernelGram` whose rows stay on a card, for code in NumPy. Only vectors go up and down."""

    resident: KernelGram = static()
    deadline: Deadline = static(default_factory=Deadline)

    @staticmethod
    def of(resident: KernelGram) -> "CardGram":
        return CardGram(np.asarray(resident.diagonal), resident)

    @property
    def on_host(self) -> HostMatrix:
        return self.resident.on_host._replace(deadline=self.deadline)

    def until(self, deadline: Deadline) -> "CardGram":
        return dataclasses.replace(self, deadline=deadline)

    def tile(self, indices: Array) -> Array:
        return self.on_host.block(indices, indices)

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        if namespace(coef) is not np:
            return self.resident.product(coef, rows, coef != 0 if columns is None else columns)
        listed, sums = np.flatnonzero(rows), np.zeros_like(coef)
        work = self.resident.work_of(int(np.count_nonzero(coef))) * len(listed) / len(rows)
        for part in np.array_split(listed, math.ceil(work / CARD_CALL)) if work else ():
            self.deadline.check()
            some = np.zeros_like(rows)
            some[part] = True
            sums += np.asarray(quick_product(self.resident, coef, some))
        return sums

    @property
    def is_costly(self) -> bool:
        return self.resident.is_costly

    def features(self) -> Array | None:
        return self.resident.features()


class StoredGram(Gram):
    """Held whole in memory."""

    matrix: Array

    def tile(self, indices: Array) -> Array:
        return pick(self.matrix, (indices[:, None], indices[None, :]))

    def row(self, index: Array) -> Array:
        return pick(self.matrix, index)

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        if columns is not None:
            return self.matrix @ coef
        backend = backends.current()
        if isinstance(coef, jax.Array):
            if not backend.xla.is_native:
                return _matrix_product(self.matrix, coef)
            return native.on_cpu(native.product, _matrix_product, self.matrix, coef)
        if not coef.any():
            return coef
        product = native.product if backend.host.is_native else _matrix_product
        return np.asarray(product(self.matrix, coef))


class OneOfSeveral(Gram):
    """A stored matrix in a stack, which `vmap` can leave unbatched."""

    matrices: Array
    which: Array

    def tile(self, indices: Array) -> Array:
        return pick(self.matrices, (self.which, indices[:, None], indices[None, :]))

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        return pick(self.matrices, self.which) @ coef


@compiled_unless_numpy
def _in_float32(gram: KernelGram) -> KernelGram:
    return jax.tree.map(_rounded, gram)


def _rounded(leaf: Array) -> Array:
    if leaf.dtype.kind != "f":
        return leaf
    return leaf.astype(np.float32) if isinstance(leaf, jax.Array) else shared_copy(leaf, np.float32)


def _first_tile(gram: Gram) -> Array:
    return gram.tile(jnp.zeros(1, jnp.int32))


@compiled()
def quick_product(gram: KernelGram, coef: Array, rows: Array) -> Array:
    return gram.product(coef, rows)


_matrix_product, _all_values = compiled()(jnp.matmul), compiled()(host_tiles.between)


def gram_of(kernel: Kernel, X: Matrix, mesh: Mesh | None = None, rows: Array | None = None) -> Gram:
    """Of all of X or of these rows, for arrays that are `in_one_library`."""
    if kernel.is_precomputed:
        whole = StoredGram(dense(X).diagonal(), dense(X))
        return whole if rows is None else stored_part(whole, rows)
    X = X if rows is None else take(X, rows)
    if namespace(X) is np:
        kernel = in_precision_of(X, kernel)
        (prepared,) = prepare(kernel, centre_for(kernel, X), X)
    else:
        kernel, prepared = _prepared_in_xla(kernel, X)
    return KernelGram(prepared.diagonal, kernel, prepared.rows, mesh)


def card_gram(kernel: Kernel, X: Matrix, centre: Array, mesh: Mesh | None) -> CardGram:
    """For rows that are on a card, and a kernel and a centre in NumPy."""
    kernel = meshes.replicate(in_precision_of(X, kernel), mesh)
    (prepared,) = prepare(kernel, centre, X)
    return CardGram.of(KernelGram(prepared.diagonal, kernel, prepared.rows, mesh))


def stored_part(gram: Gram, indices: Array) -> StoredGram:
    """Return the Gram matrix of some of the rows, held whole."""
    return StoredGram(pick(gram.diagonal, indices), gram.tile(indices))


def in_xla(gram: Gram) -> Gram:
    """The same matrix, in a form that compiled code can take."""
    return gram.resident if isinstance(gram, CardGram) else gram


@compiled()
def _prepared_in_xla(kernel: Kernel, X: Matrix) -> tuple[Kernel, PreparedRows]:
    kernel = kernel.astype(X.dtype)
    return kernel, prepare_whole(kernel, X, centre_of(X), keeps_given=True)


def stored(gram: Gram, needed: Array | None = None) -> StoredGram:
    """The same matrix, held whole. Past the last `needed` row it may hold anything."""
    if not isinstance(gram, KernelGram | CardGram):
        return cast(StoredGram, gram)  # or a batch of them
    if isinstance(gram, KernelGram) and isinstance(gram.diagonal, jax.Array):
        return StoredGram(gram.diagonal, _all_values(gram.kernel, gram.rows, gram.rows))
    size = len(gram.diagonal)
    count = size if needed is None else int(np.flatnonzero(needed).max(initial=0)) + 1
    return StoredGram(gram.diagonal, gram.on_host.square(np.arange(count), size))
