"""The baseline rows of an explanation: a few typical rows, from which its paths start."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils import _safe_indexing, check_array

from jaxsvm.rows.matrix import Table, count_rows, tidy

# The typical rows are chosen among this many rows, whose distances take milliseconds.
N_CANDIDATES = 512


def as_numbers(X: Any) -> Table:
    """Return rows in float64. Missing values are allowed, since a later step may fill them in."""
    return tidy(check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False))


def sample_of(X: Any) -> Any:
    """Return up to `N_CANDIDATES` of the rows, in a random but fixed order."""
    order = np.random.default_rng(0).permutation(count_rows(X))[:N_CANDIDATES]
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, order)


def typical_rows(X: Table, scores: np.ndarray, count: int) -> Table:
    """Return `count` rows in which the features and the scores are spread as they are in all of X.

    This is kernel herding: each row in turn is the one that most lowers the energy distance
    between the chosen rows and all of them.
    """
    if X.shape[0] <= count:
        return X
    distances = np.zeros((X.shape[0], X.shape[0]))
    for part in (X, scores):
        if not sparse.issparse(part):
            spread = part.std(axis=0)
            part = np.nan_to_num(part) / np.where(spread > 0, spread, 1)
        between = manhattan_distances(part)
        distances += between / (between.mean() or 1) * part.shape[1] ** 0.5
    chosen: list[int] = []
    for size in range(1, count + 1):
        costs = distances.mean(axis=1) - distances[:, chosen].sum(axis=1) / size
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
    return X[chosen]


def traced_back(rows: Any, steps: list[Any]) -> Any:
    """Return rows that these steps turn into the given ones, by the steps' inverses."""
    for step in reversed(steps):
        wanted = as_numbers(rows)
        rows = step.inverse_transform(rows) if hasattr(step, "inverse_transform") else None
        if hasattr(step, "feature_names_in_") and isinstance(rows, np.ndarray):
            rows = pd.DataFrame(rows, columns=step.feature_names_in_)
        # An inverse must be checked, since a `FunctionTransformer`'s is the identity by default.
        error = np.inf if rows is None else abs(as_numbers(step.transform(rows)) - wanted).max()
        if not error <= 1e-6 * (abs(wanted).max() or 1):
            raise ValueError(
                f"The model's training rows cannot be traced back through {type(step).__name__}. "
                "Give some of them as background."
            )
    return rows
