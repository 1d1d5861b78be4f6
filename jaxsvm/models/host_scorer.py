"""A fitted model's scores in NumPy, a band of rows at a time.

Whatever depends only on the support vectors is done once, so that scoring one row takes only a few
calls of NumPy.
"""

from collections.abc import Callable

import jax
import numpy as np

from jaxsvm.gram import host_tiles
from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.prepared import centre_for, in_precision_of
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import Matrix, Table, count_of, csr_of, map_rows, tidy
from jaxsvm.rows.points import may_cancel, ready_as_columns, unguarded
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.threads import THREADED_WORK, n_threads, parallel_map, serial_blas

# The most support vectors in a tile. Threads with smaller tiles would wait for Python's lock.
TILE_COLUMNS = 1024
# A band has at least this many rows, which share the cost of reading the support vectors.
LEAST_ROWS = 256
# Under this many multiplications, BLAS starts no threads of its own.
SERIAL_WORK = 2**19

# It turns a band's rows × scores into what the caller wants, so that all the scores are never held.
Finish = Callable[[np.ndarray], np.ndarray]


def weighted_sums(values: Table, coef: Table) -> np.ndarray:
    """Return `values @ coef.T` as a dense matrix. Either operand may be sparse."""
    if type(values) is np.ndarray:
        # SciPy would copy a dense operand that is not the last.
        return (coef @ values.T).T
    if type(coef) is np.ndarray and len(coef) == 1:
        # SciPy multiplies by a vector several times sooner than by a matrix of one column.
        return (values @ coef[0])[:, None]
    return tidy(values @ coef.T, dense=True)


class HostScorer:
    """The scores X coefᵀ + bias, where X holds features or precomputed kernel values.

    `coef` has a row for each score. It is sparse when there are many pairs of classes. The last two
    arguments size the bands of a subclass that computes its values, `tile_width` at a time.
    """

    def __init__(
        self, coef: Table, bias: np.ndarray | float, n_features: int = 0, tile_width: int = 0
    ) -> None:
        self.coef, self.bias, (n_scores, n_values) = coef, bias, coef.shape
        tile_width = tile_width or n_values
        self.height = max(8 * sizes.CACHE_NUMBERS // (coef.dtype.itemsize * tile_width), LEAST_ROWS)
        # A vote holds about eight numbers for each score.
        self.row_bytes = 8 * (n_features + tile_width + 8 * n_scores)
        # The time for one row, in multiplications.
        self.row_work = n_values * (n_features + sizes.VALUE_COST) + coef.size

    def scores(self, X: Table, finish: Finish) -> np.ndarray:
        """Return what `finish` makes of the rows × scores of X."""
        work = X.shape[0] * self.row_work
        height = min(self.height, sizes.PREDICTION_BYTES // self.row_bytes) or 1
        if work < SERIAL_WORK and X.shape[0] <= height:
            return finish(self._of_band(X))
        n_workers = n_threads() if work >= THREADED_WORK else 1
        return _in_bands(lambda band: finish(self._of_band(band)), X, height, n_workers)

    @np.errstate(all="ignore")
    def _of_band(self, X: Table) -> np.ndarray:
        return weighted_sums(X, self.coef) + self.bias


class KernelScorer(HostScorer):
    """The scores Σⱼ coef[j] k(vectors[j], x) + bias, for a kernel that has a NumPy form."""

    def __init__(
        self, kernel: Kernel, vectors: Matrix, coef: Table, bias: np.ndarray | float
    ) -> None:
        n_vectors, is_sparse = vectors.shape[0], isinstance(vectors, SparseRows)
        step = n_vectors if is_sparse else sizes.even_size(n_vectors, TILE_COLUMNS)
        super().__init__(coef, bias, 0 if is_sparse else vectors.shape[1], step)
        self.kernel, self.vectors = in_precision_of(vectors, kernel), vectors
        self.centre = centre_for(kernel, vectors)
        self.columns = columns = self._prepare(vectors)
        # Where NumPy has no direct differences, a needless guard would send the model to XLA.
        has_differences = not is_sparse and backends.current().host.is_native
        if not has_differences and not may_cancel(columns, columns):
            columns = unguarded(columns)
        self.tiling = host_tiles.tiling_for(kernel, columns)
        self.tiles = [self._tile(slice(at, at + step)) for at in range(0, n_vectors, step)]

    def _prepare(self, X: Matrix) -> Prepared:
        return self.kernel.prepare(X, self.centre)

    def _tile(self, some: slice) -> tuple[Prepared, Table]:
        """Return some of the prepared vectors, and their coefficients."""
        columns, coef = self.columns, self.coef
        if some.stop - some.start < coef.shape[1]:
            columns, coef = map_rows(lambda array: array[some], columns), coef[:, some]
        return ready_as_columns(columns), coef

    def _like_vectors(self, X: Table) -> Matrix:
        """Return new rows in the form of the vectors, dense or sparse."""
        if not isinstance(self.vectors, SparseRows):
            return tidy(X, dense=True)
        with jax.enable_x64(True):
            return SparseRows.from_scipy(csr_of(X), self.vectors)

    def _is_fused(self, n_rows: int) -> bool:
        """Return whether so many rows repay compiling XLA's fused product."""
        n_scores, n_vectors = self.coef.shape
        is_large = n_rows * n_vectors > host_tiles.SMALL_PRODUCT
        return is_large and n_scores == 1 and self.tiling == host_tiles.NARROW

    def scores(self, X: Table, finish: Finish) -> np.ndarray:
        if not self._is_fused(X.shape[0]):
            return super().scores(X, finish)
        # The fused product has its own threads. It holds no kernel values, but four copies of X.
        height = sizes.PREDICTION_BYTES // (4 * 8 * (X.shape[1] + 8))
        return _in_bands(lambda band: finish(self._of_band(band, True)), X, height, n_workers=1)

    @np.errstate(all="ignore")
    def _of_band(self, X: Table, is_fused: bool = False) -> np.ndarray:
        return self._of_prepared(self._prepare(self._like_vectors(X)), is_fused)

    def _of_prepared(self, rows: Prepared, is_fused: bool) -> np.ndarray:
        """Return the scores of prepared rows, by XLA's fused product or by NumPy's tiles."""
        if is_fused:
            sides = rows, self.columns
            K = HostMatrix(self.kernel, *(sides if may_cancel(*sides) else unguarded(sides)))
            every_row, every_column = (np.ones(count_of(side), bool) for side in sides)
            return K.times(self.coef[0], every_column, every_row)[:, None] + self.bias
        parts = (weighted_sums(self.kernel.between(rows, z), coef) for z, coef in self.tiles)
        return np.asarray(sum(parts, self.bias))


def _in_bands(
    function: Callable[[Table], np.ndarray], X: Table, height: int, n_workers: int
) -> np.ndarray:
    """Apply a function to bands of at most `height` rows, and join the results."""
    n_rows = X.shape[0]
    height = sizes.even_size(n_rows, height, n_workers)

    def of_band(top: int) -> np.ndarray:
        return function(X if n_rows <= height else X[top : top + height])

    with serial_blas:
        return np.concatenate(parallel_map(of_band, range(0, n_rows, height), n_workers))
