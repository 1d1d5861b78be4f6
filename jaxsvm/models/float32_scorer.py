"""The classes of an RBF model of two classes in float32, which is twice as fast."""

import numpy as np

from jaxsvm.kernels import RBF
from jaxsvm.models.host_scorer import HostScorer
from jaxsvm.rows.matrix import Matrix, Table, tidy
from jaxsvm.rows.points import Points
from jaxsvm.runtime.arrays import Array

# The kernel values of a call from which float32 repays converting the rows.
MANY_VALUES = 2**18
# Rows are converted in pieces of this many numbers, which stay in a core's cache.
CACHED_NUMBERS = 2**14
# The rows that are converted at once have this many numbers.
BATCH_NUMBERS = 2**23


class _Unguarded(RBF):
    """Always the expanded square about the origin, whose error `Float32Scorer` bounds itself."""

    @property
    def has_numpy_form(self) -> bool:
        return True

    def prepare(self, X: Matrix, centre: Array) -> Points:
        return Points.of(X)


class Float32Scorer:
    """Scores in float32, which tell the class of every row that is not near the boundary."""

    @np.errstate(over="ignore", invalid="ignore")  # far rows make the bound infinite
    def __init__(
        self, kernel: RBF, vectors: np.ndarray, coef: np.ndarray, bias: np.ndarray
    ) -> None:
        """`coef` has an entry for each of the `vectors`, and `bias` has one entry."""
        self.centre, self.scale = vectors.mean(axis=0), np.sqrt(np.asarray(kernel.gamma))
        Z = self._standard(vectors)
        # A kernel value errs by up to (features + 8) ε (1 + ‖x‖² + ‖z‖²). Such errors add like
        # independent ones, and those of the sum itself like 2ε of every term.
        terms = abs(coef) * np.stack([np.ones(len(Z)), 1 + np.einsum("ij,ij->i", Z, Z)])
        errors = (Z.shape[1] + 8) * np.sqrt((terms**2).sum(axis=1)) + 2 * terms.sum(axis=1)
        self.error_per_size, self.error = np.finfo(np.float32).eps * errors
        self.scorer = HostScorer(_Unguarded(0.5**0.5), Z, coef[None].astype(np.float32), bias)

    def _standard(self, X: np.ndarray) -> np.ndarray:
        """The rows in the units in which γ = 1."""
        standard, step = np.empty(X.shape, np.float32), max(CACHED_NUMBERS // X.shape[1], 1)
        for start in range(0, len(X), step):
            part = slice(start, start + step)
            standard[part] = (X[part] - self.centre) * self.scale
        return standard

    def sure_scores(self, X: Table) -> np.ndarray:
        """Each row's score, or 0 where rounding could have changed its sign."""
        step = max(BATCH_NUMBERS // X.shape[1], 1)
        batches = (tidy(X[at : at + step], dense=True) for at in range(0, X.shape[0], step))
        return np.concatenate([self._of_batch(batch) for batch in batches])

    @np.errstate(over="ignore", invalid="ignore")
    def _of_batch(self, X: np.ndarray) -> np.ndarray:
        rows = self._standard(X)
        scores = self.scorer.scores(rows, np.ravel)
        error_bound = self.error + self.error_per_size * np.einsum("ij,ij->i", rows, rows)
        return np.where(np.isfinite(scores) & (np.abs(scores) > error_bound), scores, 0)
