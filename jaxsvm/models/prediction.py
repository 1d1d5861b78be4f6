"""Prediction by compiled code, for a card or a user's kernel, in tiles of a few sizes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils import _safe_indexing

from jaxsvm.gram.prepared import gather
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.rows.matrix import Matrix, Table, count_rows, gathered, is_scipy_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import side_by_side

# The rows of a tile, for each of which the support vectors are prepared again.
MOST_ROWS = 16_384
# The tiles that are on their way to a card at once, since one thread cannot keep it busy.
CARD_TILES = 4


def finite(scores: Array) -> Array:
    if not (np.isfinite(scores).all() if type(scores) is np.ndarray else _are_finite(scores)):
        raise ValueError("The kernel overflows on X. Scale it as the training data was.")
    return scores


@compiled()
def _are_finite(scores: Array) -> Array:
    return jnp.isfinite(scores).all()


def finished(scores: Array, then: Callable[[Array], Array] | None, n_rows: int) -> Array:
    """`then` of a tile's scores as rows × scores. Those past `n_rows` are padding.

    On a card it works there, on under twice `n_rows`, so that little but the result comes back.
    """
    if backends.current().is_cpu:
        scores = finite(np.asarray(scores).reshape(len(scores), -1))
        return scores if then is None else then(scores)
    scores = finite(scores.reshape(len(scores), -1)[: 1 << (n_rows - 1).bit_length()])
    return scores if then is None else then(scores)


def _most_rows(n_pairs: int, n_features: int = 0) -> int:
    """Of a tile under the byte budget. A vote holds about eight numbers for each pair."""
    affordable = max(sizes.PREDICTION_BYTES // (8 * (n_features + 8 * n_pairs)), 1)
    return min(1 << (affordable.bit_length() - 1), MOST_ROWS)


def _padded(indices: np.ndarray, most: int) -> np.ndarray:
    return sizes.padded(indices, sizes.FEWEST_PREDICTED)[: max(most, len(indices))]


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
    n_rows = count_rows(X) if among is None else len(among)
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
