"""The rows that are kept back to test on."""

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from jaxsvm.rows.matrix import Table, is_scipy_sparse
from jaxsvm.rows.sampling import Shuffle, fingerprints
from jaxsvm.selection.splitters import group_codes, strata_of


def copies(X: "pd.DataFrame | Table") -> np.ndarray:
    """A number for each row, which its copies share. Pass it as `groups` to keep them together."""
    if is_scipy_sparse(X):
        return pd.factorize(fingerprints(X.tocsr()))[0]
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(X), index=False))[0]


def hold_out(
    n_rows: int,
    fraction: float = 0.25,
    *,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    seed: int = 0,
) -> np.ndarray:
    """A mask of test rows: a share of each class's rows or `groups`, or the latest `times`."""
    if times is not None:
        order = group_codes(times, n_rows)
        return order > np.quantile(order, 1 - fraction, method="lower")
    codes = np.arange(n_rows) if groups is None else pd.factorize(group_codes(groups, n_rows))[0]
    return Shuffle.of(strata_of(codes, classes), seed).share(fraction)[codes]
