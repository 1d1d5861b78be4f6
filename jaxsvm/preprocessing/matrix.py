"""The schema of a sparse matrix, whose columns are all numbers and are known by their indices."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from jaxsvm.preprocessing.drift import FEWEST_ODD_ROWS, LIMIT_ROWS, Limits, far_values, usual_limits
from jaxsvm.preprocessing.remarks import Remarks, TableError, counted, listing

if TYPE_CHECKING:
    from jaxsvm.onnx_graph import Graph, Value

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix

# Data stays sparse if it is mostly zeros, and also wide or too large to hold densely (1 GiB).
MAX_SPARSE_DENSITY = 0.25
MAX_DENSE_WIDTH = 500
MAX_DENSE_CELLS = 2**27
STANDARDISED = "Standardised numbers to zero mean and unit variance."


def stays_sparse(height: int, width: int, stored: int) -> bool:
    """Return whether features of this shape, with `stored` non-zeros, are to be kept sparse."""
    large = width > MAX_DENSE_WIDTH or height * width > MAX_DENSE_CELLS
    return bool(large and stored < MAX_SPARSE_DENSITY * height * width)


def _sampled_columns(X: sparse.csr_matrix) -> np.ndarray:
    """Return evenly spaced rows of X, as a dense array with one row for each of X's columns."""
    return X[:: X.shape[0] // LIMIT_ROWS + 1].toarray(order="F").T


@dataclass(frozen=True, eq=False)
class MatrixSchema:
    """The columns of a LIBSVM file or a sparse matrix, which become (x − offset) / scale.

    It has the methods of a `TableSchema`. Data that stays sparse is not centred, and loses the
    columns that no training row uses.
    """

    first_index: int  # The index by which the file calls its first column, which is 0 or 1.
    width: int
    used: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    offsets: np.ndarray | float = 0.0
    scales: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_sparse: bool = False
    limits: Sequence[Limits | None] = ()  # Each column has limits, unless the data stays sparse.

    def fit(self, X: sparse.csr_matrix, scale: bool, remarks: Remarks) -> Self:
        """Return the schema fitted to the training rows X, and add notes on it to `remarks`."""
        is_sparse = stays_sparse(X.shape[0], self.width, X.nnz)
        # Keeping only the columns in use makes memory independent of the largest index.
        used = np.unique(X.indices) if is_sparse else np.arange(self.width)
        if not len(used):
            raise TableError("no feature has a value in the training rows")
        limits = [] if is_sparse else [usual_limits("", column) for column in _sampled_columns(X)]
        fitted = replace(
            self, used=used, scales=np.ones(len(used)), is_sparse=is_sparse, limits=limits
        )
        if is_sparse:
            remarks.notes += [f"Kept the data sparse, with {counted(len(used), 'feature')} in use."]
        if not scale:
            return fitted
        scaler = StandardScaler(with_mean=not is_sparse).fit(fitted.transform(X, Remarks()))
        uncentred = "Scaled numbers to unit variance without centring, to keep zeros."
        remarks.notes.append(uncentred if is_sparse else STANDARDISED)
        return replace(fitted, offsets=0.0 if is_sparse else scaler.mean_, scales=scaler.scale_)

    @property
    def sources(self) -> list[str]:
        """The file's index of each column in use, which is also the name of its feature."""
        return [str(column + self.first_index) for column in self.used.tolist()]

    input_names = feature_names = sources

    def transform(self, X: object, remarks: Remarks) -> Matrix:
        """Return the features of X, and add a warning to `remarks` if it is unlike training."""
        matrix = sparse.csr_matrix(X, dtype=float)
        if matrix.shape[1] != self.width:
            raise TableError(f"X has {matrix.shape[1]} columns, but the model has {self.width}.")
        if not self.is_sparse:
            self._warn_of_far_values(matrix, remarks)
            dense = matrix.toarray()
            dense -= self.offsets
            return np.divide(dense, self.scales, out=dense)
        # SciPy's indexing of columns would take memory in proportion to the input's width.
        entries = matrix.tocoo()
        places = np.searchsorted(self.used, entries.col).clip(max=len(self.used) - 1)
        kept = self.used[places] == entries.col
        values, shape = entries.data / self.scales[places], (matrix.shape[0], len(self.used))
        return sparse.csr_matrix((values[kept], (entries.row[kept], places[kept])), shape)

    def _warn_of_far_values(self, X: sparse.csr_matrix, remarks: Remarks) -> None:
        """Warn of the columns whose values are mostly outside training's limits."""
        if not len(self.limits) or X.shape[0] < FEWEST_ODD_ROWS:
            return
        columns = zip(self.sources, _sampled_columns(X), self.limits, strict=True)
        if far := [name for name, x, limits in columns if limits and len(far_values(x, limits))]:
            remarks.warn(
                f"Most values at the indices {listing(far)} are far from training's; "
                "check their units and scaling"
            )

    def to_onnx(self, graph: "Graph") -> "Value":
        """Add the dense input `X` to the graph, and return the matrix of features."""
        X = graph.input("X", float, self.width).Gather(self.used.astype(np.int64), axis=1)
        return (X.finite() - self.offsets) / self.scales
