"""Which of a table's columns a model relies on, by permutation."""

import itertools
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from jaxsvm.evaluation.chain import Chain, best_of
from jaxsvm.evaluation.lineage import frame_or_none, schema_of
from jaxsvm.rows.matrix import stacked_rows

# Every command computes importances, so they must cost much less than its fit. The columns share
# this many predictions, with these bounds on the rows of each, and a wider table gets none.
SCORED_ROWS, ROWS_PER_COLUMN, MOST_COLUMNS = 4096, (32, 512), 1000


def importances(
    estimator: BaseEstimator, X: Any, sources: Sequence[str] | None = None, seed: int = 0
) -> dict[str, float] | None:
    """Measure how much a model relies on each column.

    One column at a time is shuffled among a sample of the rows. Its importance is the mean
    absolute change in the model's scores, as a share of the total over all the columns.

    Parameters
    ----------
    estimator : estimator
        A fitted SVM, tuner, search or pipeline, or a loaded model.
    X : array-like, sparse matrix or frame
        Rows like those of training, as `estimator` takes them. No labels are needed.
    sources : sequence of str, optional
        The column that each feature comes from. A column's features are shuffled together. By
        default the columns are those of X.
    seed : int, default=0
        The seed of the sample and the shuffle.

    Returns
    -------
    dict or None
        Each column's share, the largest first, or None if there are over 1,000 columns.
    """
    chain, X, sources = _after_encoding(Chain.of(estimator), X, sources)
    table: Any = frame_or_none(X)
    if table is None:
        table = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
    n_rows, width = table.shape
    if sources is None:
        sources = list(map(str, getattr(table, "columns", (f"x{k}" for k in range(width)))))
    if len(sources) != width:
        raise ValueError(f"sources must name each of the {width} features, not {len(sources)}.")
    names, owners = np.unique(np.array(sources, object), return_inverse=True)
    if len(names) > MOST_COLUMNS:
        return None
    count = min(np.clip(SCORED_ROWS // len(names), *ROWS_PER_COLUMN), n_rows)
    order = np.random.default_rng(seed).permutation(n_rows)
    rows, donors = table[order[:count]], table[np.roll(order, -1)[:count]]

    def scores(columns: Sequence[int]) -> np.ndarray:
        """Return the sample's scores with each of these columns shuffled, a row for each."""
        stack = chain.transform(_mixed(rows, donors, [owners == column for column in columns]))
        if (svm := best_of(chain.last)) is not chain.last:
            stack = chain.last._validate_rows(stack)
        return svm._evaluate(stack, lambda scores: scores).reshape(len(columns), -1)

    # A batch has no more rows than training had, so that it needs no new compiled code.
    step, changes = max(min(n_rows, SCORED_ROWS) // count, 1), np.empty(len(names))
    unshuffled = scores([-1])
    for start in range(0, len(names), step):
        columns = range(start, min(start + step, len(names)))
        changes[columns] = np.abs(scores(columns) - unshuffled).mean(axis=1)
    shares = changes / (changes.sum() or 1)
    return {names[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}


def _after_encoding(
    chain: Chain, X: Any, sources: Sequence[str] | None
) -> tuple[Chain, Any, Sequence[str] | None]:
    """Apply a first step that encodes a table, so that its features are shuffled and not its cells.

    The caller's `sources` are kept only if they do not name the table's own columns.
    """
    if not chain.steps or (schema := schema_of(chain.steps[0])) is None:
        return chain, X, sources
    if sources is None or set(schema.sources) <= set(sources):
        sources = schema.sources
    return chain._replace(steps=chain.steps[1:]), chain.steps[0].transform(X), sources


def _mixed(rows: Any, donors: Any, masks: list[np.ndarray]) -> Any:
    """Return a stack of the rows, once for each mask, with the masked features from `donors`."""
    if isinstance(rows, nw.DataFrame):
        taken = (itertools.compress(donors.iter_columns(), mask) for mask in masks)
        return nw.concat([rows.with_columns(*columns) for columns in taken]).to_native()
    if sparse.issparse(rows):
        return stacked_rows([rows.multiply(~mask) + donors.multiply(mask) for mask in masks])
    return stacked_rows([np.where(mask, donors, rows) for mask in masks])
