"""A fitted model's scores in NumPy, from support vectors that are prepared once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.gram import host_tiles
from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.prepared import centre_for, in_precision_of, unguarded
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.models.pairs import class_pairs
from jaxsvm.rows.matrix import Matrix, Table, count_of, csr_of, dense, map_rows, tidy
from jaxsvm.rows.points import may_cancel, ready_as_columns
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import sizes
from jaxsvm.runtime.threads import THREADED_WORK, n_threads, serial_blas, side_by_side

# The support vectors of a tile, and its bytes. Smaller tiles would wait for Python's lock.
TILE_COLUMNS, TILE_BYTES = 1024, 2**20
# A tile has at least so many rows, which share the cost of reading its columns.
LEAST_ROWS = 256
# Under so many multiplications, BLAS starts no threads of its own.
SERIAL_WORK = 2**19

Finish = Callable[[np.ndarray], np.ndarray]


class ByClass(NamedTuple):
    """LIBSVM's coefficients of many classes, which a matrix of vectors × pairs would thin out."""

    coef: np.ndarray  # vectors × (classes − 1), class by class
    counts: np.ndarray


class _Tile(NamedTuple):
    columns: Prepared
    # For each class in it: its number, its columns in the tile, and their coefficients.
    parts: list[tuple[int, slice, np.ndarray]]


def _even_part(n_vectors: int) -> int:
    return -(-n_vectors // -(-n_vectors // TILE_COLUMNS))


class HostScorer:
    """Σⱼ coef[j] k(vectors[j], x) + bias, for a built-in kernel.

    With no kernel, the rows themselves are the values: features, or a precomputed kernel's.
    """

    def __init__(
        self, kernel: Kernel | None, vectors: Matrix, coef: np.ndarray | ByClass, bias: np.ndarray
    ) -> None:
        """`coef` is vectors × scores. With no kernel, `vectors` has the columns to take, if any."""
        self.kernel, self.vectors, self.bias = kernel, vectors, bias
        self.coef, counts = coef if isinstance(coef, ByClass) else (coef, np.array([len(coef)]))
        self.n_classes, n_vectors = len(counts), len(self.coef)
        self.tiling, step, self.width = host_tiles.NARROW, n_vectors, 0
        if kernel is not None:
            self.kernel, self.centre = in_precision_of(vectors, kernel), centre_for(kernel, vectors)
            self.columns = self.kernel.prepare(vectors, self.centre)
            is_guarded = may_cancel(self.columns, self.columns)
            self.tiling = host_tiles.tiling_for(
                kernel, self.columns if is_guarded else unguarded(self.columns)
            )
            is_sparse = isinstance(vectors, SparseRows)
            step, self.width = (
                (n_vectors, 0) if is_sparse else (_even_part(n_vectors), vectors.shape[1])
            )
        self.tiles = [self._tile(at, at + step, counts) for at in range(0, n_vectors, step)]
        self.height = max(TILE_BYTES // (self.coef.itemsize * step), LEAST_ROWS)
        # A vote holds about eight numbers for each score.
        self.row_bytes = 8 * (self.width + step + 8 * len(bias))

    def _tile(self, start: int, stop: int, counts: np.ndarray) -> _Tile:
        ends = np.cumsum(counts)
        firsts, ends = np.maximum(ends - counts, start), np.minimum(ends, stop)
        parts = [
            (label, slice(first - start, end - start), self.coef[first:end])
            for label, (first, end) in enumerate(zip(firsts.tolist(), ends.tolist(), strict=True))
            if first < end
        ]
        if self.kernel is None:
            return _Tile(None, parts)
        return _Tile(ready_as_columns(map_rows(lambda a: a[start:stop], self.columns)), parts)

    def work_of(self, n_rows: int) -> int:
        """The time for so many rows, in multiplications."""
        return n_rows * len(self.coef) * (self.width + self.coef.shape[1] + sizes.VALUE_COST)

    def scores(self, X: Table, finish: Finish) -> np.ndarray:
        """`finish` of the rows × scores of X, a band of rows at a time."""
        work = self.work_of(n_rows := X.shape[0])
        height = min(self.height, sizes.PREDICTION_BYTES // self.row_bytes) or 1
        if work < SERIAL_WORK and n_rows <= height:
            return finish(self._of_band(X))
        of_band, n_workers = self._of_band, 1
        if self._suits_chunks(n_rows):
            of_band, height = self._of_chunk, sizes.PREDICTION_BYTES // (32 * (self.width + 8))
        elif work >= THREADED_WORK:
            n_workers = n_threads()
            # Each thread takes as many bands.
            height = -(-n_rows // (n_workers * -(-n_rows // (n_workers * height))))

        def of_start(start: int) -> np.ndarray:
            return finish(of_band(X if n_rows <= height else X[start : start + height]))

        with serial_blas:
            return np.concatenate(side_by_side(of_start, range(0, n_rows, height), n_workers))

    def _suits_chunks(self, n_rows: int) -> bool:
        is_one_score = self.kernel is not None and len(self.bias) == 1
        is_large = n_rows * len(self.coef) > host_tiles.SMALL_PRODUCT
        return is_one_score and is_large and self.tiling == host_tiles.NARROW

    def _prepared(self, X: Table) -> Prepared:
        assert self.kernel is not None
        if isinstance(self.vectors, SparseRows):
            with jax.enable_x64(True):
                rows = SparseRows.from_scipy(csr_of(X), self.vectors)
            return self.kernel.prepare(rows, self.centre)
        return self.kernel.prepare(tidy(X, dense=True), self.centre)

    @np.errstate(all="ignore")
    def _of_band(self, X: Table) -> np.ndarray:
        shares = np.zeros((self.n_classes, self.coef.shape[1], X.shape[0]), self.coef.dtype)
        if self.kernel is not None:
            X = self._prepared(X)
        elif self.vectors.shape[0]:
            X = X[:, dense(self.vectors)]
        for columns, parts in self.tiles:
            values = X if self.kernel is None else self.kernel.between(X, columns)
            for label, own, coef in parts:
                shares[label] += coef.T @ (values if len(parts) == 1 else values[:, own]).T
        if self.n_classes == 1:
            return shares[0].T + self.bias
        # A pair's score is the sum of its two classes' shares.
        first, second = class_pairs(self.n_classes)
        return (shares[first, second - 1] + shares[second, first]).T + self.bias

    @np.errstate(all="ignore")
    def _of_chunk(self, X: Table) -> np.ndarray:
        assert self.kernel is not None
        sides = self._prepared(X), self.columns
        K = HostMatrix(self.kernel, *(sides if may_cancel(*sides) else unguarded(sides)))
        rows, columns = (np.ones(count_of(side), bool) for side in sides)
        return K.times(self.coef[:, 0], columns, rows)[:, None] + self.bias
