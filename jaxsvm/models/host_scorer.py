"""A fitted model's scores in NumPy, from support vectors that are prepared once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxsvm.gram import host_tiles
from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.prepared import centre_for, in_precision_of, unguarded
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import Matrix, Table, count_of, csr_of, map_rows, tidy
from jaxsvm.rows.points import may_cancel, ready_as_columns
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.threads import THREADED_WORK, n_threads, serial_blas, side_by_side

# The support vectors of a tile, and its bytes. Smaller tiles would wait for Python's lock.
TILE_COLUMNS, TILE_BYTES = 1024, 2**20
# A tile has at least so many rows, which share the cost of reading its columns.
LEAST_ROWS = 256
# Under so many multiplications, BLAS starts no threads of its own.
SERIAL_WORK = 2**19

Finish = Callable[[np.ndarray], np.ndarray]


class _Tile(NamedTuple):
    columns: Prepared
    coef: Table  # scores × its columns


def _even_part(n_vectors: int) -> int:
    return -(-n_vectors // -(-n_vectors // TILE_COLUMNS))


class HostScorer:
    """Σⱼ coef[j] k(vectors[j], x) + bias, for a built-in kernel.

    With no kernel, the rows themselves are the values: features, or a precomputed kernel's.
    """

    def __init__(
        self, kernel: Kernel | None, vectors: Matrix | None, coef: Table, bias: np.ndarray
    ) -> None:
        """`coef` is scores × vectors. It is sparse for many pairs of classes."""
        self.kernel, self.vectors, self.coef, self.bias = kernel, vectors, coef, bias
        self.tiling, self.tiles = host_tiles.NARROW, [_Tile(None, coef)]
        n_vectors = step = coef.shape[1]
        self.width = 0
        if kernel is not None and vectors is not None:
            self.kernel, self.centre = in_precision_of(vectors, kernel), centre_for(kernel, vectors)
            self.columns = columns = self.kernel.prepare(vectors, self.centre)
            is_plain = type(vectors) is np.ndarray and backends.current().host.is_native
            if not is_plain and not may_cancel(columns, columns):
                columns = unguarded(columns)
            self.tiling = host_tiles.tiling_for(kernel, columns)
            if not isinstance(vectors, SparseRows):
                step, self.width = _even_part(n_vectors), vectors.shape[1]
            self.tiles = [self._tile(slice(at, at + step)) for at in range(0, n_vectors, step)]
        self.height = max(TILE_BYTES // (coef.dtype.itemsize * step), LEAST_ROWS)
        # A vote holds about eight numbers for each score.
        self.row_bytes = 8 * (self.width + step + 8 * len(bias))
        self.row_work = n_vectors * (self.width + sizes.VALUE_COST) + coef.size

    def _tile(self, some: slice) -> _Tile:
        columns, coef = self.columns, self.coef
        if some.stop - some.start < coef.shape[1]:
            columns, coef = map_rows(lambda array: array[some], columns), coef[:, some]
        return _Tile(ready_as_columns(columns), coef)

    def work_of(self, n_rows: int) -> int:
        """The time for so many rows, in multiplications."""
        return n_rows * self.row_work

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
        is_large = n_rows * self.coef.shape[1] > host_tiles.SMALL_PRODUCT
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
        rows, sums = X if self.kernel is None else self._prepared(X), self.bias
        for columns, coef in self.tiles:
            values = rows if self.kernel is None else self.kernel.between(rows, columns)
            # SciPy would copy a dense operand that is not the last.
            part = (coef @ values.T).T if type(values) is np.ndarray else values @ coef.T
            sums = sums + tidy(part, dense=True)
        return sums

    @np.errstate(all="ignore")
    def _of_chunk(self, X: Table) -> np.ndarray:
        assert self.kernel is not None
        sides = self._prepared(X), self.columns
        K = HostMatrix(self.kernel, *(sides if may_cancel(*sides) else unguarded(sides)))
        rows, columns = (np.ones(count_of(side), bool) for side in sides)
        return K.times(self.coef[0], columns, rows)[:, None] + self.bias
