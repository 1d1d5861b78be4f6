"""Intervals of 95% by the jackknife, which leaves out one block of the test rows at a time."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike
from scipy import stats

from jaxsvm.selection.splitters import group_codes, time_codes

# More blocks would cost more calls of a metric, and make an interval hardly any surer.
MOST_BLOCKS = 20
# Neighbouring times are alike, so their blocks must be long.
MOST_PERIODS = 8


def blocks_of(
    n_rows: int, groups: ArrayLike | None = None, times: ArrayLike | None = None
) -> np.ndarray:
    """A number for each row. Rows that may depend on one another share it."""
    if times is not None:
        codes = time_codes(times, n_rows)
        return codes * MOST_PERIODS // (codes.max() + 1)
    return (np.arange(n_rows) if groups is None else group_codes(groups, n_rows)) % MOST_BLOCKS


def interval(statistic: Callable[[np.ndarray], float], blocks: np.ndarray) -> list[float] | None:
    """For a `statistic` of a mask of the rows; None if too few of the blocks define it."""
    values = np.array(
        [statistic(blocks != block) for block in np.unique(blocks)] if np.ptp(blocks) else []
    )
    if (count := len(values := values[np.isfinite(values)])) < 2:
        return None
    whole = statistic(np.ones(len(blocks), bool))
    reach = stats.t.ppf(0.975, count - 1) * (count - 1) ** 0.5 * values.std()
    return [float(whole - reach), float(whole + reach)]


def share_interval(share: float, n_rows: int, by_blocks: list[float]) -> list[float]:
    """Wilson's interval for a share of some rows, widened to hold the jackknife's."""
    wilson = stats.binomtest(round(share * n_rows), n_rows).proportion_ci(method="wilson")
    ends = np.append(wilson, by_blocks).clip(0, 1)
    return [float(ends.min()), float(ends.max())]
