"""The Gram matrix K(X, X), behind the one interface through which solvers see it."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxsvm import native
from jaxsvm.gram.host_tiles import HostMatrix, large_tile
from jaxsvm.gram.linear import linear_product
from jaxsvm.gram.prepared import PreparedRows, centre_for, in_precision_of, prepare, prepare_whole
from jaxsvm.gram.scan_tiles import ScannedMatrix
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import (
    Matrix,
    centre_of,
    dense,
    has_many_sparse_columns,
    lengths_of,
    shared_copy,
    take,
    width_of,
)
from jaxsvm.runtime import backends, meshes, sizes
from jaxsvm.runtime.arrays import Array, namespace, pick
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.records import Record, static

# The most multiplications in one call to a GPU. Ctrl-C and the deadline act between calls.
CARD_CALL = 2**43
# On a GPU, writing a kernel value and reading it back takes as long as this many multiplications.
CARD_VALUE_COST = 128


class Gram(Record, abc.ABC):
    """A symmetric matrix K. A solver reads it through `diagonal`, `tile` and `product`.

    A subclass needs only those three, and a `source` if it computes its values. The other members
    help a solve to choose a quick route, and their defaults are always right.
    """

    # Whether its rows are on a GPU, while the code that uses it is in NumPy.
    is_on_card: ClassVar[bool] = False

    diagonal: Array

    @abc.abstractmethod
    def tile(self, indices: Array) -> Array:
        """Return K[indices][:, indices]."""

    @abc.abstractmethod
    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        """Return K @ coef, right at least on the mask `rows`.

        With a mask of `columns`, off which coef is 0, the product has derivatives. Without one it
        has none, and its cost follows the non-zeros of coef.
        """

    @property
    def source(self) -> "KernelGram | None":
        """The kernel and the rows from which its values are computed, or None if it keeps them."""
        return None

    @property
    def is_stored(self) -> bool:
        """Whether its values are kept in memory."""
        return self.source is None

    @property
    def is_costly(self) -> bool:
        """Whether a kernel value costs so much that no tile should be larger than it must be."""
        return self.source is not None and has_many_sparse_columns(self.source.rows)

    def features(self) -> Array | None:
        """Return a narrow matrix Φ with K = ΦΦᵀ, if there is one."""
        source = self.source
        if source is None or not source.kernel.is_linear or lengths_of(source.rows) is not None:
            return None
        return source.rows.values if is_low_rank(*source.rows.values.shape) else None

    def loaded_rows(self) -> Array | None:
        """Return the mask of the rows stored so far, if a solver should ask for few others."""
        return None

    def single_precision(self) -> "Gram | None":
        """Return a faster form of the same matrix in float32, if there is one."""
        return None

    def until(self, deadline: Deadline) -> "Gram":
        """Return the same matrix, with long products that raise `OutOfTimeError` at a deadline."""
        return self


class KernelGram(Gram):
    """A Gram matrix that is computed from prepared rows, a tile at a time.

    A `mesh` shares out the rows of a product among its devices.
    """

    kernel: Kernel
    rows: Prepared
    mesh: Mesh | None = static(default=None)
    deadline: Deadline | None = static(default=None)

    @property
    def source(self) -> "KernelGram":
        return self

    @property
    def on_host(self) -> HostMatrix:
        """The matrix as an operator whose tiles the host walks."""
        return HostMatrix(self.kernel, self.rows, self.rows, self.deadline)

    @property
    def _scanned(self) -> ScannedMatrix:
        return ScannedMatrix(self.kernel, self.rows, self.rows, self.mesh)

    def block(self, rows: Array, columns: Array) -> Array:
        """Return K[rows][:, columns]."""
        K = self.on_host if namespace(self.diagonal) is np else self._scanned
        return K.block(rows, columns)

    def tile(self, indices: Array) -> Array:
        return self.block(indices, indices)

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        used = coef != 0 if columns is None else columns
        coef = coef.astype(self.diagonal.dtype)
        # Only XLA can share a product over a mesh.
        on_host = namespace(self.diagonal, coef) is np and self.mesh is None
        if self.kernel.is_linear and (on_host or lengths_of(self.rows) is None):
            return linear_product(self.rows.values, self.rows.values, coef, used, rows)
        K = self.on_host if on_host else self._scanned
        return K.times(coef, used, rows, quick=columns is None)

    def times_columns(self, indices: Array, coef: Array) -> Array:
        """Return K[:, indices] @ coef, computed as one tile."""
        own = coef.astype(self.diagonal.dtype)
        return self.kernel.apply(self.rows, take(self.rows, indices), own)

    def work_of(self, n_columns: int) -> int:
        """Return a GPU's time for this many of the columns, in multiplications."""
        return len(self.diagonal) * n_columns * (width_of(self.rows) + CARD_VALUE_COST)

    def take(self, indices: Array) -> "KernelGram":
        """Return the Gram matrix of some of the rows."""
        rows = take(self.rows, indices)
        return dataclasses.replace(self, diagonal=self.diagonal[indices], rows=rows)

    def single_precision(self) -> Gram | None:
        if self.diagonal.dtype == jnp.float32 or self.features() is not None:
            return None
        rounded = _in_float32(self)
        # A user's kernel may hold float64 constants, and then has no float32 form.
        if self.kernel.has_numpy_form or jax.eval_shape(_first_tile, rounded).dtype == jnp.float32:
            return rounded
        return None

    def until(self, deadline: Deadline) -> "KernelGram":
        return self if deadline.max_time is None else dataclasses.replace(self, deadline=deadline)


class CardGram(Gram):
    """A `KernelGram` that is `resident` on a GPU, for use by code in NumPy.

    Its rows stay on the GPU, so a product sends only vectors there and back.
    """

    is_on_card: ClassVar[bool] = True

    resident: KernelGram = static()
    deadline: Deadline = static(default_factory=Deadline)

    @staticmethod
    def of(resident: KernelGram) -> "CardGram":
        """Wrap a matrix that is on a GPU, with a copy of its diagonal on the host."""
        return CardGram(np.asarray(resident.diagonal), resident)

    @property
    def source(self) -> KernelGram:
        return self.resident

    def tile(self, indices: Array) -> Array:
        return self.resident.on_host.block(indices, indices)

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        if namespace(coef) is not np:
            return self.resident.product(coef, rows, columns)
        # A long product is cut into several calls, between which it can be interrupted.
        wanted, sums = np.flatnonzero(rows), np.zeros_like(coef)
        work = self.resident.work_of(int(np.count_nonzero(coef))) * len(wanted) / len(rows)
        for part in np.array_split(wanted, math.ceil(work / CARD_CALL)) if work else ():
            self.deadline.check()
            some = np.zeros_like(rows)
            some[part] = True
            sums += np.asarray(quick_product(self.resident, coef, some))
        return sums

    def until(self, deadline: Deadline) -> "CardGram":
        return dataclasses.replace(self, deadline=deadline)


class StoredGram(Gram):
    """A Gram matrix that is held whole in memory."""

    matrix: Array

    def tile(self, indices: Array) -> Array:
        return pick(self.matrix, (indices[:, None], indices[None, :]))

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        if columns is not None:
            return self.matrix @ coef
        # The native product reads only the rows of the matrix at which coef is not zero.
        backend = backends.current()
        if isinstance(coef, jax.Array):
            if not backend.xla.is_native:
                return _matrix_product(self.matrix, coef)
            return native.on_cpu(native.product, _matrix_product, self.matrix, coef)
        if not coef.any():
            return coef
        product = native.product if backend.host.is_native else _matrix_product
        return np.asarray(product(self.matrix, coef))

    def solve(
        self, method: str, movable: Array, vectors: Sequence[Array], limits: Sequence[Array]
    ) -> tuple[Array, Array]:
        """Run `native.solve`, which reads the matrix in place, and return β and its steps."""
        return native.solve(method, native.KernelLayout(self.matrix), *vectors, *limits)


class OneOfSeveral(Gram):
    """The stored matrix `matrices[which]`. Under `vmap`, the problems share the stack uncopied."""

    matrices: Array
    which: Array

    def tile(self, indices: Array) -> Array:
        return pick(self.matrices, (self.which, indices[:, None], indices[None, :]))

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        return pick(self.matrices, self.which) @ coef


_matrix_product = compiled()(jnp.matmul)


@compiled()
def quick_product(gram: KernelGram, coef: Array, rows: Array) -> Array:
    """Return `gram.product(coef, rows)` by one compiled call."""
    return gram.product(coef, rows)


@compiled_unless_numpy
def _in_float32(gram: KernelGram) -> KernelGram:
    def rounded(leaf: Array) -> Array:
        if leaf.dtype.kind != "f":
            return leaf
        if isinstance(leaf, jax.Array):
            return leaf.astype(np.float32)
        return shared_copy(leaf, np.float32)

    return jax.tree.map(rounded, gram)


def _first_tile(gram: Gram) -> Array:
    return gram.tile(jnp.zeros(1, jnp.int32))


def is_low_rank(n_rows: int, n_features: int) -> bool:
    """Return whether a linear kernel's problem is solved sooner from its features than from K."""
    return n_features <= min(sizes.LOW_RANK_LIMIT, n_rows / 2)


def gram_of(kernel: Kernel, X: Matrix, mesh: Mesh | None = None, rows: Array | None = None) -> Gram:
    """Return the Gram matrix of X, or of some `rows` of it, for arrays `in_one_library`."""
    if kernel.is_precomputed:
        whole = StoredGram(dense(X).diagonal(), dense(X))
        return whole if rows is None else stored_part(whole, rows)
    return kernel_gram(kernel, X if rows is None else take(X, rows), mesh)


def kernel_gram(kernel: Kernel, X: Matrix, mesh: Mesh | None = None) -> KernelGram:
    """Return the Gram matrix of a kernel that computes its values from the rows X."""
    if namespace(X) is np:
        kernel = in_precision_of(X, kernel)
        (prepared,) = prepare(kernel, centre_for(kernel, X), X)
    else:
        kernel, prepared = _prepared_in_xla(kernel, X)
    return KernelGram(prepared.diagonal, kernel, prepared.rows, mesh)


@compiled()
def _prepared_in_xla(kernel: Kernel, X: Matrix) -> tuple[Kernel, PreparedRows]:
    kernel = kernel.astype(X.dtype)
    return kernel, prepare_whole(kernel, X, centre_of(X))


def card_gram(kernel: Kernel, X: Matrix, centre: Array, mesh: Mesh | None) -> CardGram:
    """Return the Gram matrix of rows that are on a GPU, given a kernel and a centre in NumPy."""
    kernel = meshes.replicate(in_precision_of(X, kernel), mesh)
    (prepared,) = prepare(kernel, centre, X)
    return CardGram.of(KernelGram(prepared.diagonal, kernel, prepared.rows, mesh))


def in_xla(gram: Gram) -> Gram:
    """Return the same matrix, in a form that compiled code can take."""
    return gram.source or gram


def stored(gram: Gram, needed: Array | None = None) -> StoredGram:
    """Return the same matrix, held whole. Past the last `needed` row it may hold anything."""
    if (source := gram.source) is None:
        return cast(StoredGram, gram)  # A batch of stored matrices also stays as it is.
    if isinstance(gram.diagonal, jax.Array):
        return StoredGram(gram.diagonal, large_tile(source.kernel, source.rows, source.rows))
    size = len(gram.diagonal)
    count = size if needed is None else int(np.flatnonzero(needed).max(initial=0)) + 1
    return StoredGram(gram.diagonal, source.on_host.square(np.arange(count), size))


def stored_part(gram: Gram, indices: Array) -> StoredGram:
    """Return the Gram matrix of some of the rows, held whole."""
    return StoredGram(pick(gram.diagonal, indices), gram.tile(indices))
