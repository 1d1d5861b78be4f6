"""The scores of an RBF model of two classes in float32, which is twice as fast as float64.

`predict` needs only the sign of a score. A bound on the rounding error shows the rows for which
that sign is sure, and only the few others are scored again in float64.
"""

import numpy as np

from jaxsvm.kernels import RBF
from jaxsvm.models.host_scorer import KernelScorer
from jaxsvm.rows.matrix import Matrix, Table, tidy
from jaxsvm.rows.points import Points

# From this many kernel values in a call, float32 repays converting the rows.
MANY_VALUES = 2**18


class Float32Scorer(KernelScorer):
    """A scorer in float32. `coef` has an entry for each of the `vectors`, and `bias` has one."""

    @np.errstate(over="ignore", invalid="ignore")  # Far rows make the bound infinite.
    def __init__(
        self, kernel: RBF, vectors: np.ndarray, coef: np.ndarray, bias: np.ndarray
    ) -> None:
        self.mean, self.scale = vectors.mean(axis=0), np.sqrt(np.asarray(kernel.gamma))
        Z = self._like_vectors(vectors)
        super().__init__(RBF(0.5**0.5), Z, coef[None].astype(np.float32), bias)
        # A kernel value errs by up to (features + 8) ε (1 + ‖x‖² + ‖z‖²). Such errors add like
        # independent ones, and those of the sum itself like 2ε of every term.
        terms = abs(coef) * np.stack([np.ones(len(Z)), 1 + self.columns.sizes])
        errors = (Z.shape[1] + 8) * np.sqrt((terms**2).sum(axis=1)) + 2 * terms.sum(axis=1)
        self.error_per_size, self.error = np.finfo(np.float32).eps * errors

    def _like_vectors(self, X: Table) -> np.ndarray:
        """Return the rows in float32, centred and in the units in which γ = 1."""
        centred = tidy(X, dense=True) - self.mean
        return np.multiply(centred, self.scale, out=np.empty(X.shape, np.float32))

    def _prepare(self, X: Matrix) -> Points:
        # The points need no guard, since the bound on the error covers cancellation.
        return Points.of(X)

    def _of_prepared(self, rows: Points, is_fused: bool) -> np.ndarray:
        """Return the scores, with 0 for any that is within the bound on its error."""
        scores = super()._of_prepared(rows, is_fused)
        bound = self.error + self.error_per_size * rows.sizes[:, None]
        return np.where(np.isfinite(scores) & (np.abs(scores) > bound), scores, 0)

    def sure_scores(self, X: Table) -> np.ndarray:
        """Return each row's score, or 0 where rounding could have changed its sign."""
        return self.scores(X, np.ravel)
