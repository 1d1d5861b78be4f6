"""Prediction by compiled code, which a GPU and a user's kernel need.

The rows go in tiles under a byte budget, padded to a few sizes so that little is compiled.
"""

from collections.abc import Callable

import jax
import numpy as np
from sklearn.utils import _safe_indexing

from jaxsvm.gram.prepared import gather
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.rows.matrix import Matrix, Table, count_rows, gathered, is_scipy_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.threads import parallel_map

# This many tiles are on their way to a GPU at once, since one thread cannot keep it busy.
CARD_TILES = 4


def finite(scores: Array) -> Array:
    """Return the scores, or raise `ValueError` if any of them is NaN or infinite."""
    if not namespace(scores).isfinite(scores).all():
        raise ValueError("The kernel overflows on X. Scale it as the training data was.")
    return scores


def checked_scores(scores: Array, n_rows: int) -> Array:
    """Return a tile's scores as `finite` rows × scores. Those past `n_rows` are padding.

    On a GPU they stay there, cut to the next power of 2, so that only a final result comes back.
    """
    is_cpu = backends.current().is_cpu
    scores = np.asarray(scores) if is_cpu else scores[: 1 << (n_rows - 1).bit_length()]
    return finite(scores.reshape(len(scores), -1))


def in_tiles(
    vectors: Matrix,
    n_scores: int,
    X: "Table | Array",
    function: Callable[[Table, np.ndarray], Array],
    among: np.ndarray | None = None,
) -> np.ndarray:
    """Apply `function(rows, their indices)` to X in tiles, and join the results.

    The rows may end in padding, which has no indices. The tiles suit a model that has these support
    `vectors`, and `n_scores` for each row. `among` lists the rows to take, if not all.
    """
    n_rows, is_cpu = count_rows(X) if among is None else len(among), backends.current().is_cpu
    has_sparse_vectors = isinstance(vectors, SparseRows)
    n_features = 0 if has_sparse_vectors and is_scipy_sparse(X) else vectors.shape[1]
    # A vote holds about eight numbers for each score.
    affordable = max(sizes.PREDICTION_BYTES // (8 * (n_features + 8 * n_scores)), 1)
    step = min(1 << (affordable.bit_length() - 1), sizes.CALL_ROWS)

    def of_tile(start: int) -> np.ndarray:
        indices = np.arange(start, min(start + step, n_rows))
        count = len(indices)
        # The host's tiles take any number of dense rows. Elsewhere each number is compiled.
        if not is_cpu or has_sparse_vectors or count <= sizes.FEWEST_PREDICTED:
            indices = sizes.padded(indices, sizes.FEWEST_PREDICTED)[:step]
        chosen = indices if among is None else among[indices]
        if isinstance(X, jax.Array):
            rows = gather(X, chosen, len(chosen))
        elif isinstance(X, np.ndarray):
            is_run = among is None and len(chosen) == count
            rows = X[start : start + step] if is_run else gathered(X, chosen)
        else:
            rows = _safe_indexing(X, chosen)
        return np.asarray(function(rows, chosen[:count]))[:count]

    # With no vectors, the rows may go to a user's own function, which need not be safe on threads.
    n_workers = 1 if is_cpu or not vectors.shape[0] else CARD_TILES
    return np.concatenate(parallel_map(of_tile, range(0, n_rows, step), n_workers))


def scores_of_own_rows(
    model: MulticlassModel,
    X: Table,
    rows: np.ndarray,
    then: Callable[[np.ndarray, np.ndarray], Array] = lambda scores, _: scores,
) -> np.ndarray:
    """Return rows × pairs of scores for some `rows` of the model's own training input X.

    A GPU has those rows already, so they are not sent again. `then` takes a tile's scores and the
    indices of its rows, and returns what should be kept of them.
    """
    is_on_card = isinstance(model.X, jax.Array) and not backends.current().is_cpu

    def of_tile(part: Table, indices: np.ndarray) -> Array:
        return then(np.asarray(model.decision_function(part, "ovo"))[: len(indices)], indices)

    return in_tiles(model.X, np.size(model.bias), model.X if is_on_card else X, of_tile, rows)
