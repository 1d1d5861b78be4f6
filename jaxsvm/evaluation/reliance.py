"""Which of a table's columns a model relies on."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from jaxsvm.evaluation.chain import Chain, is_file_model
from jaxsvm.rows.matrix import stacked_rows

# Rows that are scored in all, and the fewest and most that each column is judged on.
SCORED_ROWS, FEWEST_ROWS, MOST_ROWS = 4096, 32, 512
MAX_COLUMNS = 1000


def importances(
    estimator: BaseEstimator, X: Any, sources: Sequence[str] | None = None, seed: int = 0
) -> dict[str, float] | None:
    """Each column's share of how far the scores move when one is shuffled, the largest first.

    `estimator` is a fitted SVM, search, pipeline or loaded model, and X are rows as it takes them.
    `sources` names each feature's column, and all the features of one are shuffled together. By
    default they are X's own columns. The result is None for more than 1,000 columns.
    """
    chain, X, sources = _after_encoding(Chain.of(estimator), X, sources)
    X = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(X, nw.DataFrame):
        X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
    n_rows, width = X.shape
    if sources is None:
        sources = list(map(str, getattr(X, "columns", (f"x{k}" for k in range(width)))))
    if len(sources) != width:
        raise ValueError(f"sources must name each of the {width} features, not {len(sources)}.")
    names, owners = np.unique(np.array(sources, object), return_inverse=True)
    if len(names) > MAX_COLUMNS:
        return None
    count = min(max(SCORED_ROWS // len(names), FEWEST_ROWS), MOST_ROWS, n_rows)
    order = np.random.default_rng(seed).permutation(n_rows)
    rows, others = X[order[:count]], X[np.roll(order, -1)[:count]]

    def scores(columns: Sequence[int]) -> np.ndarray:
        stack = chain.transform(_mixed(rows, others, [owners == column for column in columns]))
        stack = stack if chain.svm is chain.last else chain.last._validate_rows(stack)
        return chain.svm._evaluate(stack, lambda own: own).reshape(len(columns), -1)

    # As many rows at a time as in training, whose shape is already compiled.
    step, moves = max(min(n_rows, SCORED_ROWS) // count, 1), np.empty(len(names))
    unmoved = scores([-1])
    for start in range(0, len(names), step):
        columns = range(start, min(start + step, len(names)))
        moves[columns] = np.abs(scores(columns) - unmoved).mean(axis=1)
    shares = moves / (moves.sum() or 1)
    return {names[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}


def _after_encoding(
    chain: Chain, X: Any, sources: Sequence[str] | None
) -> tuple[Chain, Any, Sequence[str] | None]:
    """An encoder knows its features' columns, so the table is encoded once and then shuffled."""
    first: Any = chain.steps[0] if chain.steps else None
    own = first.schema.sources if is_file_model(first) else getattr(first, "sources_", None)
    if own is None:
        return chain, X, sources
    is_own = sources is None or set(own) <= set(sources)
    return chain._replace(steps=chain.steps[1:]), first.transform(X), own if is_own else sources


def _mixed(rows: Any, others: Any, masks: list[np.ndarray]) -> Any:
    """A stack of the rows, once for each mask, with the masked features taken from `others`."""
    if isinstance(rows, nw.DataFrame):
        taken = ([others.get_column(others.columns[k]) for k in np.flatnonzero(m)] for m in masks)
        return nw.concat([rows.with_columns(*columns) for columns in taken]).to_native()
    if sparse.issparse(rows):
        return stacked_rows([rows.multiply(~mask) + others.multiply(mask) for mask in masks])
    return stacked_rows([np.where(mask, others, rows) for mask in masks])
