"""Confidence intervals of 95% for what is measured on test rows.

Rows of one group or one period may be alike, so the jackknife leaves out whole blocks of them.
"""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike
from scipy import stats

from jaxsvm.selection.splitters import group_codes, time_codes

# More blocks would cost more calls of a metric, and make an interval hardly any surer. Periods are
# fewer, since neighbouring times are alike and their blocks must be long.
MOST_BLOCKS, MOST_PERIODS = 20, 8


def blocks_of(
    n_rows: int, groups: ArrayLike | None = None, times: ArrayLike | None = None
) -> np.ndarray:
    """Return a block number for each row, such that rows that may be dependent share it."""
    if times is not None:
        codes = time_codes(times, n_rows)
        return codes * MOST_PERIODS // (codes.max() + 1)
    return (np.arange(n_rows) if groups is None else group_codes(groups, n_rows)) % MOST_BLOCKS


def jackknife(statistic: Callable[[np.ndarray], float], blocks: np.ndarray) -> list[float] | None:
    """Return the jackknife's interval for a statistic, which takes a mask of the rows to use.

    If s is the standard deviation of its m values with one block left out, the interval reaches
    t · s · √(m − 1) to either side of its value on all the rows, where t is Student's quantile.
    The result is None if fewer than two of those values are finite.
    """
    # A single block cannot be left out, since no row would remain.
    values = np.array([statistic(blocks != k) for k in np.unique(blocks) if np.ptp(blocks)])
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return None
    whole = statistic(np.ones(len(blocks), bool))
    reach = stats.t.ppf(0.975, len(values) - 1) * values.std() * (len(values) - 1) ** 0.5
    return [float(whole - reach), float(whole + reach)]


def share_interval(share: float, n_rows: int, by_blocks: list[float]) -> list[float]:
    """Return Wilson's interval for a share of some rows, widened to hold the jackknife's."""
    wilson = stats.binomtest(round(share * n_rows), n_rows).proportion_ci(method="wilson")
    ends = np.append(wilson, by_blocks).clip(0, 1)
    return [float(ends.min()), float(ends.max())]


def variance_share_interval(
    share: float, y: np.ndarray, predicted: np.ndarray, by_blocks: list[float]
) -> list[float] | None:
    """Return an interval for 1 − R², by the delta method for a ratio of two means.

    It reaches at least as far as the jackknife's. Squared errors are skewed, and a symmetric
    interval would too often end too low, so this one is symmetric in the logarithm.
    """
    errors, deviations = (y - predicted) ** 2.0, (y - y.mean()) ** 2.0
    standard_error = stats.sem(errors - share * deviations) / deviations.mean()
    reach = max(stats.t.ppf(0.975, len(y) - 1) * standard_error, by_blocks[1] - share)
    factor = np.exp(reach / share) if reach else 1.0
    return [float(share / factor), float(share * factor)] if np.isfinite(factor) else None
