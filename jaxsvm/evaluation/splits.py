"""Choosing the rows that are held out to test on."""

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
    """Number the rows so that only the copies of one record share a number.

    Pass the result as `groups`, and a split keeps a record's copies on one side. Rows that are
    equal by nature, as in a designed experiment, get different numbers.

    Parameters
    ----------
    X : array-like, sparse matrix or frame
        The rows.
    y : array-like of shape (n_rows,), optional
        The targets, which help to tell copies from rows that are equal by nature.

    Returns
    -------
    ndarray of shape (n_rows,)
        Each row's record, counted from 0 in order of appearance.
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
    """Choose test rows: at random, in whole groups, or as the latest.

    Parameters
    ----------
    n_rows : int
        The number of rows.
    fraction : float, default=0.25
        The share of the rows, or of the groups, to hold out. It is rounded down.
    classes : array-like of shape (n_rows,), optional
        Each row's class. The share is then taken of each class.
    groups : array-like of shape (n_rows,), optional
        Each row's group. A group is held out whole or not at all.
    times : array-like of shape (n_rows,), optional
        Numbers, dates or ISO 8601 text, with none missing. The latest rows are then held out, and
        `classes`, `groups` and `seed` have no effect.
    seed : int, default=0
        The seed of the random choice.

    Returns
    -------
    ndarray of shape (n_rows,)
        A mask that is true for the test rows.
    """
    if times is not None:
        order = time_codes(times, n_rows)
        return order > np.quantile(order, 1 - fraction, method="lower")
    codes = np.arange(n_rows) if groups is None else pd.factorize(group_codes(groups, n_rows))[0]
    return Shuffle.of(strata_of(codes, classes), seed).share(fraction)[codes]
