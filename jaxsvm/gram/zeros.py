"""Dense rows of mostly zeros, whose kernel values come sooner from their sparse form."""

import numpy as np

from jaxsvm import kernels
from jaxsvm.rows.matrix import Table, csr_of, is_scipy_sparse, suits_dense
from jaxsvm.rows.sparse import FEW_COLUMNS, SEGMENT_LENGTH, SparseRows
from jaxsvm.runtime import backends

# A segment of non-zeros costs as much as this many dense features.
FEATURES_PER_SEGMENT = 80
# Longer rows are better dense.
MOST_SEGMENTS = 3
# Rows that are looked at to judge the rest.
SAMPLE = 256
# Uncentred rows may be this many times their spread from the origin, in squares.
MOST_OFFSET = 16


def without_zeros(kernel: kernels.Kernel, X: Table) -> "Table | SparseRows":
    """X as `SparseRows` where that pays; else X."""
    return SparseRows.from_scipy(csr_of(X)) if pays_to_skip_zeros(kernel, X) else X


def pays_to_skip_zeros(kernel: kernels.Kernel, X: Table) -> bool:
    """Whether X has many rows of mostly zeros, such as one-hot codes."""
    backend, (n_rows, width) = backends.current(), X.shape
    suits = type(kernel) in (kernels.RBF, kernels.Polynomial, kernels.Sigmoid)
    if not (suits and backend.is_cpu and n_rows > backend.host.stored_rows):
        return False
    if not FEATURES_PER_SEGMENT <= width <= FEW_COLUMNS or (
        is_scipy_sparse(X) and not suits_dense(X)
    ):
        return False
    sample = X[:: -(-n_rows // SAMPLE)]
    sample = sample.toarray() if is_scipy_sparse(sample) else sample
    segments = np.ceil(np.count_nonzero(sample, axis=1) / SEGMENT_LENGTH).mean()
    near_origin = (sample**2).mean(axis=0).sum() <= MOST_OFFSET * sample.var(axis=0).sum()
    return bool(near_origin and segments <= min(width / FEATURES_PER_SEGMENT, MOST_SEGMENTS))
