"""Inner products of known sparse rows, by SciPy and BLAS."""

from typing import Any

import numpy as np

from jaxsvm.rows.sparse import SparseRows

# A column with a value in this share of the rows is multiplied sooner as a dense one.
FREQUENT = 1 / 16


class SparseColumns:
    """Zᵀ in two parts: a dense one for the frequent columns, and a sparse one for the rest.

    In text, a hundred common words account for most of the multiplications.
    """

    def __init__(self, Z: SparseRows) -> None:
        rest = Z.in_use().T.tocsr()
        counts = np.diff(rest.indptr)
        is_frequent = counts > FREQUENT * Z.shape[0] + 1
        frequent = np.flatnonzero(is_frequent)
        # The dense part ends in a row of zeros, which stands for every other column.
        self.slots = np.where(is_frequent, np.cumsum(is_frequent) - 1, len(frequent))
        self.dense = np.pad(rest[frequent].toarray(), ((0, 1), (0, 0)))
        rest.data[np.repeat(is_frequent, counts)] = 0
        rest.eliminate_zeros()
        self.rest, self.counts = rest, np.diff(rest.indptr)

    def inner(self, X: SparseRows) -> np.ndarray:
        """Return X Zᵀ, for rows that have Z's vocabulary."""
        rows = X.in_use()
        frequent = np.zeros((rows.shape[0], len(self.dense)), rows.dtype)
        owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        frequent[owners, self.slots[rows.indices]] = rows.data
        frequent[:, -1] = 0
        total = frequent @ self.dense
        total += self._rest_times(rows).toarray()
        return total

    def _rest_times(self, rows: Any) -> Any:
        """Return `rows @ self.rest`, in which a place may hold several values still to be added."""
        counts = self.counts[rows.indices]
        shape = (rows.shape[0], self.rest.shape[1])
        if counts.sum() > shape[0] * shape[1]:
            return rows @ self.rest
        # Few products share a place, and listing them is three times as quick as merging them.
        listed = self.rest[rows.indices]
        listed.data *= np.repeat(rows.data, counts)
        return type(rows)((listed.data, listed.indices, listed.indptr[rows.indptr]), shape)
