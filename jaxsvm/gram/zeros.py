"""Rows of mostly zeros, such as one-hot codes, whose kernel values are quicker in sparse form.

`suits_dense` makes narrow sparse rows dense, since BLAS is then the quicker way. That stops being
true in a large fit, whose products XLA fuses, so such a fit makes them sparse again.
"""

import numpy as np

from jaxsvm import kernels
from jaxsvm.rows.matrix import (
    DENSE_ENOUGH,
    FAR_OFFSET,
    Table,
    csr_of,
    is_wide_sparse,
    spaced_rows,
    tidy,
)
from jaxsvm.rows.sparse import FEW_COLUMNS, SEGMENT_LENGTH, SparseRows
from jaxsvm.runtime import backends, sizes

# A segment of non-zeros costs as much as this many dense features, so narrower rows gain nothing.
FEATURES_PER_SEGMENT = 80
# Each segment takes a pass over the tile, so rows with more non-zeros than this are better dense.
MOST_NON_ZEROS = 5 * SEGMENT_LENGTH // 2


def without_zeros(kernel: kernels.Kernel, X: Table) -> "Table | SparseRows":
    """Return X as `SparseRows` if that makes its fit quicker, and otherwise X itself."""
    backend, (n_rows, width) = backends.current(), X.shape
    uses_inner_products = type(kernel) in (kernels.RBF, kernels.Polynomial, kernels.Sigmoid)
    is_large = backend.is_cpu and n_rows > backend.host.stored_rows
    is_narrow = FEATURES_PER_SEGMENT <= width <= FEW_COLUMNS
    if not (uses_inner_products and is_large and is_narrow) or is_wide_sparse(X):
        return X
    sample = tidy(spaced_rows(X, sizes.SAMPLE_ROWS), dense=True)
    is_sparse = np.count_nonzero(sample) / len(sample) <= min(DENSE_ENOUGH * width, MOST_NON_ZEROS)
    # Sparse rows cannot be centred, so they must have no large offset.
    is_centred = (sample**2).mean(axis=0).sum() <= FAR_OFFSET**2 * sample.var(axis=0).sum()
    return SparseRows.from_scipy(csr_of(X)) if is_sparse and is_centred else X
