"""The means and variances of training's features, which show whether new rows have moved away."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from jaxsvm.preprocessing.matrix import Matrix

# A column has moved if its shift is at least this many standard deviations, and if chance would
# show such a shift in any of the columns this seldom.
LEAST_SHIFT, FALSE_ALARMS = 0.25, 1e-4
# Fewer rows than the first give no reliable variance, and more than the second only take time.
FEWEST_ROWS, MOST_ROWS = 10, 50_000


class Profile(NamedTuple):
    """The moments of some rows' features.

    Each array is 2 × features. Its first row is of the features themselves, and shows a shift. The
    second is of their distances from training's means, and shows a change of spread. It is NaN for
    sparse features, and where the spread follows from the mean.
    """

    n_rows: int
    means: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(X: Matrix, training: "Profile | None" = None) -> "Profile":
        """Return the profile of training's rows X, or of new rows if `training` is given."""
        X = X[:: X.shape[0] // MOST_ROWS + 1]
        means, variances = np.full((2, 2, X.shape[1]), np.nan)
        means[0] = np.ravel(X.mean(axis=0))
        if sparse.issparse(X):
            squares = np.ravel(sparse.csr_array(X).power(2).mean(axis=0))
            variances[0] = np.maximum(squares - means[0] ** 2, 0)
            return Profile(X.shape[0], means, variances)
        distances = np.abs(X - (means if training is None else training.means)[0])
        means[1] = distances.mean(axis=0)
        variances[:] = X.var(axis=0), distances.var(axis=0)
        if training is None:
            has_two_values = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
            means[1, has_two_values] = np.nan
        return Profile(len(X), means, variances)

    def moved(
        self, X: Matrix, sources: Sequence[str], names: Sequence[str]
    ) -> list[dict[str, Any]] | None:
        """Return the columns that have moved in X, the farthest first, or None for too few rows.

        A column is judged by a χ² test of its features' squared shifts, corrected for the number
        of columns. `sources` has each feature's column, and `names` has its own name.
        """
        new = Profile.of(X, self)
        if min(self.n_rows, new.n_rows) < FEWEST_ROWS:
            return None
        shifts = self._shifts_to(new)
        by_column = pd.DataFrame(
            {"squares": np.nansum(shifts**2, axis=0), "count": np.isfinite(shifts).sum(axis=0)}
        ).groupby(np.array(sources, object), sort=False)
        totals = by_column.sum()
        # This is the variance that sampling alone gives a shift.
        noise = 1 / self.n_rows + 1 / new.n_rows
        p_values = special.chdtrc(totals["count"], totals["squares"] / noise)
        sizes = (totals["squares"] - totals["count"] * noise).clip(lower=0) ** 0.5
        sizes = sizes[(p_values < FALSE_ALARMS / len(totals)) & (sizes >= LEAST_SHIFT)]
        sizes = sizes.sort_values(ascending=False, kind="stable")
        most_moved = by_column["squares"].idxmax()[sizes.index]
        return [
            {"column": column, "shift": size, "how": _in_words(column, names[k], *shifts[:, k])}
            for (column, size), k in zip(sizes.items(), most_moved, strict=True)
        ]

    def _shifts_to(self, new: "Profile") -> np.ndarray:
        """Return the change in each of the means, in standard deviations."""
        # The larger variance keeps one far value, or one rare category, from raising an alarm. The
        # floor is for a feature that is constant on both sides, and for rounding.
        floor = (1e-6 * np.maximum(np.abs(self.means[0]), np.abs(new.means[0]))) ** 2
        variances = np.maximum(np.maximum(self.variances, new.variances), floor)
        with np.errstate(invalid="ignore"):
            return (new.means - self.means) / np.sqrt(variances)


def _in_words(column: str, feature: str, of_mean: float, of_spread: float) -> str:
    """Return how a column has moved, given the two shifts of the feature that has moved most."""
    # A plain shift also takes the values farther from training's mean, so it is preferred.
    is_spread = abs(of_mean) < abs(of_spread) / 2
    is_up = (of_spread if is_spread else of_mean) > 0
    if feature != column:
        return f"{'more' if is_up else 'less'} of {feature}"
    if is_spread:
        return "more spread out" if is_up else "less spread out"
    return "higher" if is_up else "lower"
