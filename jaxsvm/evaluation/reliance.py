"""Which of a table's columns a model relies on."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from jaxsvm.rows.matrix import Table

# Rows that are scored in all, and the fewest and most that each column is judged on.
SCORED_ROWS, FEWEST_ROWS, MOST_ROWS = 4096, 32, 512
MAX_COLUMNS = 1000


def importances(
    estimator: BaseEstimator, X: Table, sources: Sequence[str], seed: int = 0
) -> dict[str, float] | None:
    """Each column's share of how far the scores move when one is shuffled, the largest first.

    `sources` names each feature's column, and all the features of one are shuffled together.
    """
    svm = getattr(estimator, "best_estimator_", estimator)
    names, owners = np.unique(np.array(sources, object), return_inverse=True)
    if len(names) > MAX_COLUMNS:
        return None
    count = min(max(SCORED_ROWS // len(names), FEWEST_ROWS), MOST_ROWS, X.shape[0])
    order = np.random.default_rng(seed).permutation(X.shape[0])
    rows, others = (
        sparse.csr_array(X[part]) for part in (order[:count], np.roll(order, -1)[:count])
    )

    def scores(parts: list[sparse.csr_array]) -> np.ndarray:
        stack = sparse.vstack(parts, "csr")
        found = svm._evaluate(stack if sparse.issparse(X) else stack.toarray(), lambda own: own)
        return found.reshape(len(parts), -1)

    def shuffled(column: int) -> sparse.csr_array:
        return rows.multiply(owners != column) + others.multiply(owners == column)

    # As many rows at a time as in training, whose shape is already compiled.
    step, moves = max(min(X.shape[0], SCORED_ROWS) // count, 1), np.empty(len(names))
    unmoved = scores([rows])
    for start in range(0, len(names), step):
        columns = range(start, min(start + step, len(names)))
        moves[columns] = np.abs(scores([shuffled(k) for k in columns]) - unmoved).mean(axis=1)
    shares = moves / (moves.sum() or 1)
    return {names[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}
