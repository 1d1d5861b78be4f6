"""A fitted model in the forms that predict fastest. Each moves to the device once."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _num_samples

from jaxsvm.gram.zeros import pays_to_skip_zeros, without_zeros
from jaxsvm.kernels import RBF
from jaxsvm.models.model import KernelMachine, Model
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.rows.matrix import Matrix, Table, csr_of, is_scipy_sparse, shareable
from jaxsvm.rows.points import Points
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.sizes import work_of

# The work of a call, in `work_of`'s units, from which a quicker form repays its compilation.
MUCH_WORK = 2**27
# The rows of a tile, for each of which the support vectors are prepared again.
MOST_ROWS = 16_384
# Rows are converted in pieces of this many numbers, which stay in a core's cache.
CACHED_NUMBERS = 2**14


class Predictor:
    """Use it with float64 enabled."""

    def __init__(self, model: Model | MulticlassModel) -> None:
        self.stored = model

    def model_for(self, rows: Table) -> Model | MulticlassModel:
        return self._for_many if self.is_many(rows) else self._for_few

    def is_many(self, rows: Table) -> bool:
        return work_of(rows, self.stored.X.shape[0]) >= MUCH_WORK

    @functools.cached_property
    def _for_few(self) -> Model | MulticlassModel:
        return jax.device_put(self.stored)

    @functools.cached_property
    def _for_many(self) -> Model | MulticlassModel:
        model = self.stored
        X = without_zeros(model.kernel, model.X) if isinstance(model.X, np.ndarray) else model.X
        return self._for_few if X is model.X else jax.device_put(dataclasses.replace(model, X=X))

    @functools.cached_property
    def in_float32(self) -> "Float32Scorer | None":
        """For an RBF model of two classes on a CPU, where float32 is twice as fast."""
        model = self.stored
        if not isinstance(model, MulticlassModel) or model.n_classes > 2:
            return None
        if (
            type(model.kernel) is not RBF
            or isinstance(model.X, SparseRows)
            or not backends.current().is_cpu
        ):
            return None
        return Float32Scorer(model.as_binary())


class _Unguarded(RBF):
    """Always the expanded square about the origin, whose error `Float32Scorer` bounds itself."""

    def prepare(self, X: Matrix, centre: Array) -> Points:
        return Points.of(X)


class Float32Scorer:
    """Scores in float32, which tell the class of every row that is not near the boundary."""

    @np.errstate(over="ignore", invalid="ignore")  # far rows make the bound infinite
    def __init__(self, model: Model) -> None:
        assert isinstance(model.kernel, RBF)
        X = np.asarray(model.X)
        coef, self.scale = abs(np.asarray(model.dual_coef)), np.sqrt(np.asarray(model.kernel.gamma))
        skips_zeros = pays_to_skip_zeros(model.kernel, X)
        # Rounding follows the distance from the origin, but centring would fill in the zeros.
        self.centre = 0 if skips_zeros else X.mean(axis=0)
        Z = self._standard(X)
        # A kernel value errs by up to (features + 8) ε (1 + ‖x‖² + ‖z‖²). Such errors add like
        # independent ones, and those of the sum itself like 2ε of every term.
        terms = coef * np.stack([np.ones(len(Z)), 1 + np.einsum("ij,ij->i", Z, Z)])
        errors = (Z.shape[1] + 8) * np.sqrt((terms**2).sum(axis=1)) + 2 * terms.sum(axis=1)
        self.error_per_size, self.error = np.finfo(np.float32).eps * errors
        rounded = dataclasses.replace(
            model,
            kernel=_Unguarded(np.float32(0.5**0.5)),
            X=SparseRows.from_scipy(csr_of(Z)) if skips_zeros else Z,
        )
        self.model = jax.device_put(rounded)

    def _standard(self, X: np.ndarray) -> np.ndarray:
        """In the units in which γ = 1."""
        standard, step = shareable(X.shape, np.float32), max(CACHED_NUMBERS // X.shape[1], 1)
        for start in range(0, len(X), step):
            part = slice(start, start + step)
            standard[part] = (X[part] - self.centre) * self.scale
        return standard

    @np.errstate(over="ignore", invalid="ignore")
    def sure_scores(self, rows: Table) -> np.ndarray:
        """Scores for the second class, or 0 where rounding could have changed the sign."""
        rows = self._standard(rows.toarray() if is_scipy_sparse(rows) else rows)
        scores = np.asarray(self.model.decision_function(rows))
        error_bound = self.error + self.error_per_size * np.einsum("ij,ij->i", rows, rows)
        return np.where(np.isfinite(scores) & (np.abs(scores) > error_bound), scores, 0)


def finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise ValueError("The kernel overflows on X. Scale it as the training data was.")
    return scores


def _most_rows(n_pairs: int, n_features: int = 0) -> int:
    """Of a tile under the byte budget. A vote holds about eight numbers for each pair."""
    affordable = max(sizes.PREDICTION_BYTES // (8 * (n_features + 8 * n_pairs)), 1)
    return min(1 << (affordable.bit_length() - 1), MOST_ROWS)


def _padded(indices: np.ndarray, most: int) -> np.ndarray:
    return sizes.padded(indices, sizes.FEWEST_PREDICTED)[: max(most, len(indices))]


def on_padded(function: Callable[..., Array], scores: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """`function` of arrays with an entry for each row, since a vote is compiled for each length."""
    step, parts = _most_rows(math.prod(scores.shape[1:])), []
    for start in range(0, len(scores), step):
        tile = [array[start : start + step] for array in (scores, *more)]
        rows = _padded(np.arange(count := len(tile[0])), step)
        parts.append(
            np.asarray(function(*(a if len(rows) == count else a[rows] for a in tile)))[:count]
        )
    return np.concatenate(parts)


def in_tiles(
    model: KernelMachine, X: Table, function: Callable[[Table, np.ndarray], Array]
) -> np.ndarray:
    """`function(rows, their indices)` over X, in tiles under the byte budget."""
    n_rows = _num_samples(X)
    is_wide = isinstance(model.X, SparseRows) and is_scipy_sparse(X)
    step = _most_rows(np.size(model.bias), 0 if is_wide else model.X.shape[1])
    parts = []
    for start in range(0, n_rows, step):
        indices = np.arange(start, min(start + step, n_rows))
        # The host's tiles take any number of dense rows. Elsewhere each number is compiled.
        is_free = not isinstance(model.X, SparseRows) and len(indices) > sizes.FEWEST_PREDICTED
        padded = indices if is_free else _padded(indices, step)
        if isinstance(X, np.ndarray):
            rows = X[start : start + step] if len(indices) == len(padded) else X[padded]
        else:
            rows = _safe_indexing(X, padded)
        parts.append(np.asarray(function(rows, padded))[: len(indices)])
    return np.concatenate(parts)
