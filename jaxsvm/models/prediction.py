"""A fitted model in the forms that predict fastest. Each moves to the device once."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _num_samples

from jaxsvm.gram.prepared import gather
from jaxsvm.gram.zeros import pays_to_skip_zeros, without_zeros
from jaxsvm.kernels import RBF
from jaxsvm.models.model import Model
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.rows.matrix import Matrix, Table, csr_of, gathered, is_scipy_sparse, shareable
from jaxsvm.rows.points import Points
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.sizes import work_of
from jaxsvm.runtime.threads import side_by_side

# The work of a call, in `work_of`'s units, from which a quicker form repays its compilation.
MUCH_WORK = 2**27
# The rows of a tile, for each of which the support vectors are prepared again.
MOST_ROWS = 16_384
# The tiles that are on their way to a card at once, since one thread cannot keep it busy.
CARD_TILES = 4
# Rows are converted in pieces of this many numbers, which stay in a core's cache.
CACHED_NUMBERS = 2**14


class Predictor:
    """Use it with float64 enabled."""

    def __init__(self, model: Model | MulticlassModel) -> None:
        self.stored, self._for_few = model, jax.device_put(model)

    def model_for(self, rows: Table) -> Model | MulticlassModel:
        return self._for_many if self.is_many(rows) else self._for_few

    def is_many(self, rows: Table) -> bool:
        return work_of(rows, self.stored.X.shape[0]) >= MUCH_WORK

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


def finite(scores: Array) -> Array:
    if not _are_finite(scores):
        raise ValueError("The kernel overflows on X. Scale it as the training data was.")
    return scores


@compiled_unless_numpy
def _are_finite(scores: Array) -> Array:
    return namespace(scores).isfinite(scores).all()


def finished(scores: Array, then: Callable[[Array], Array] | None, n_rows: int) -> Array:
    """`then` of a tile's scores as rows × scores. Those past `n_rows` are padding.

    On a card it works there, on under twice `n_rows`, so that little but the result comes back.
    """
    if backends.current().is_cpu:
        scores = finite(np.asarray(scores).reshape(len(scores), -1))
        return scores if then is None else on_padded(then, scores)
    scores = finite(scores.reshape(len(scores), -1)[: 1 << (n_rows - 1).bit_length()])
    return scores if then is None else then(scores)


def _most_rows(n_pairs: int, n_features: int = 0) -> int:
    """Of a tile under the byte budget. A vote holds about eight numbers for each pair."""
    affordable = max(sizes.PREDICTION_BYTES // (8 * (n_features + 8 * n_pairs)), 1)
    return min(1 << (affordable.bit_length() - 1), MOST_ROWS)


def _padded(indices: np.ndarray, most: int) -> np.ndarray:
    return sizes.padded(indices, sizes.FEWEST_PREDICTED)[: max(most, len(indices))]


def on_padded(function: Callable[[np.ndarray], Array], scores: np.ndarray) -> np.ndarray:
    """`function` of the rows' scores, since a vote is compiled for each length."""
    step, parts = _most_rows(math.prod(scores.shape[1:])), []
    for start in range(0, len(scores), step):
        tile = scores[start : start + step]
        rows = _padded(np.arange(count := len(tile)), step)
        parts.append(np.asarray(function(tile if len(rows) == count else tile[rows]))[:count])
    return np.concatenate(parts)


def in_tiles(
    vectors: Matrix,
    n_scores: int,
    X: "Table | Array",
    function: Callable[[Table, np.ndarray], Array],
    among: np.ndarray | None = None,
) -> np.ndarray:
    """`function(rows, their indices)` over X, in tiles under the byte budget.

    The rows may end in padding, which has no indices. They are for a model of these support
    `vectors`, with so many scores for each row. `among` has the rows to take, if not all.
    """
    n_rows = _num_samples(X) if among is None else len(among)
    is_wide = isinstance(vectors, SparseRows) and is_scipy_sparse(X)
    step = _most_rows(n_scores, 0 if is_wide else vectors.shape[1])
    # The host's tiles take any number of dense rows. Elsewhere each number is compiled.
    is_cpu = backends.current().is_cpu
    takes_any = is_cpu and not isinstance(vectors, SparseRows)

    def of_tile(start: int) -> np.ndarray:
        indices = np.arange(start, min(start + step, n_rows))
        is_free = takes_any and len(indices) > sizes.FEWEST_PREDICTED
        padded = indices if is_free else _padded(indices, step)
        chosen = padded if among is None else among[padded]
        if isinstance(X, jax.Array):
            rows = gather(X, chosen, len(chosen))
        elif isinstance(X, np.ndarray):
            is_run = among is None and len(indices) == len(padded)
            rows = X[start : start + step] if is_run else gathered(X, chosen)
        else:
            rows = _safe_indexing(X, chosen)
        return np.asarray(function(rows, chosen[: len(indices)]))[: len(indices)]

    # With no vectors, the rows may go to a user's own function, which need not be safe on threads.
    most = 1 if is_cpu or not vectors.shape[0] else CARD_TILES
    return np.concatenate(side_by_side(of_tile, range(0, n_rows, step), most))


def scores_of_own_rows(
    model: MulticlassModel,
    X: Table,
    rows: np.ndarray,
    then: Callable[[np.ndarray, np.ndarray], Array] = lambda scores, _: scores,
) -> np.ndarray:
    """Rows × pairs for these of the model's training rows X, which a card has already.

    `then` takes a tile's scores and the indices of its rows.
    """
    is_on_card = isinstance(model.X, jax.Array) and not backends.current().is_cpu

    def of_tile(part: Table, indices: np.ndarray) -> Array:
        return then(np.asarray(model.decision_function(part, "ovo"))[: len(indices)], indices)

    return in_tiles(model.X, np.size(model.bias), model.X if is_on_card else X, of_tile, rows)
