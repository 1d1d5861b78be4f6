"""The training rows against which a row is explained."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils import _safe_indexing, check_array

from jaxsvm.rows.matrix import Table, count_rows, tidy

# The typical rows are chosen among so many.
N_CANDIDATES = 512


def as_numbers(X: Any) -> Table:
    """Rows in float64, which a later step may still fill in."""
    return tidy(check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False))


def sample_of(X: Any) -> Any:
    """Some of the rows, in an order that says nothing of them."""
    order = np.random.default_rng(0).permutation(count_rows(X))[:N_CANDIDATES]
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, order)


def typical(X: Table, scores: np.ndarray, count: int) -> np.ndarray:
    """The places of rows in which each feature and score is spread as it is in them all.

    Each in turn lowers the energy distance most, which is kernel herding.
    """
    if X.shape[0] <= count:
        return np.arange(X.shape[0])
    distances = np.zeros((X.shape[0],) * 2)
    for part in (X, scores):
        if not sparse.issparse(part):
            part = np.nan_to_num(part) / np.where((spread := part.std(axis=0)) > 0, spread, 1)
        own = manhattan_distances(part)
        distances += own / (own.mean() or 1) * part.shape[1] ** 0.5
    chosen: list[int] = []
    for size in range(1, count + 1):
        costs = distances.mean(axis=1) - distances[:, chosen].sum(axis=1) / size
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
    return np.array(chosen)


def traced_back(rows: Table, steps: list[Any]) -> Any:
    """Rows that these steps turn into the given ones."""
    found: Any = rows
    for step in reversed(steps):
        wanted, found = as_numbers(found), getattr(step, "inverse_transform", lambda _: None)(found)
        if hasattr(step, "feature_names_in_") and isinstance(found, np.ndarray):
            found = pd.DataFrame(found, columns=step.feature_names_in_)
        # A step's inverse may only pretend to be one, as a `FunctionTransformer`'s does by default.
        error = np.inf if found is None else abs(as_numbers(step.transform(found)) - wanted).max()
        if not error <= 1e-6 * (abs(wanted).max() or 1):
            raise ValueError(
                f"The model's training rows cannot be traced back through {type(step).__name__}. "
                "Give some of them as background."
            )
    return found
