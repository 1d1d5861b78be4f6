"""The rows that are kept back to test on."""

import os

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from scipy import sparse

from jaxsvm.preprocessing.frames import Frame
from jaxsvm.rows.matrix import count_rows, tidy
from jaxsvm.rows.records import record_numbers
from jaxsvm.rows.sampling import Shuffle, fingerprints
from jaxsvm.selection.splitters import group_codes, strata_of, time_codes


def copies(X: object, y: ArrayLike | None = None) -> np.ndarray:
    """A number for each row, which only copies of its record share. Pass it as `groups`.

    X is a matrix or a table of any library. Rows that are equal by nature, as in a designed
    experiment, get different numbers. The targets `y` help to tell the two apart.
    """
    if isinstance(X, str | os.PathLike):
        raise TypeError("X must be rows, and not a path: give jaxsvm.io.read_data(path).features.")
    labels = np.zeros(count_rows(X), int) if y is None else group_codes(y, count_rows(X), "y")
    if sparse.issparse(X):
        rows = tidy(sparse.csr_array(X))
    elif isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and np.isfinite(X).all():
        rows = X
    else:
        table = Frame(X)
        rows = np.column_stack([table.cells(*column).codes for column in enumerate(table.names)])
    return pd.factorize(record_numbers(rows, fingerprints(rows), labels))[0]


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
        order = time_codes(times, n_rows)
        return order > np.quantile(order, 1 - fraction, method="lower")
    codes = np.arange(n_rows) if groups is None else pd.factorize(group_codes(groups, n_rows))[0]
    return Shuffle.of(strata_of(codes, classes), seed).share(fraction)[codes]
