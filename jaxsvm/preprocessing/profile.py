"""A few moments of training's features, which show whether new rows have moved away from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from jaxsvm.preprocessing.matrix import Matrix

# A column has moved if its shift is so many standard deviations, and if chance would show one
# like it in any column this seldom.
LEAST_SHIFT, FALSE_ALARMS = 0.25, 1e-4
# The moments are of at most so many rows, and fewer than the least tell nothing.
FEWEST_ROWS, MOST_ROWS = 10, 50_000
_CHANGES = (("lower", "higher"), ("less spread out", "more spread out"))


class Profile(NamedTuple):
    """Its arrays are 2 × features: for each feature, and for its distance from training's mean."""

    n_rows: int
    means: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(X: Matrix, training: "Profile | None" = None) -> "Profile":
        X = X[:: X.shape[0] // MOST_ROWS + 1]
        means, variances = np.full((2, 2, X.shape[1]), np.nan)
        means[0] = np.ravel(X.mean(axis=0))
        if sparse.issparse(X):
            squares = np.ravel(sparse.csr_array(X).power(2).mean(axis=0))
            variances[0] = np.maximum(squares - means[0] ** 2, 0)
            return Profile(X.shape[0], means, variances)
        distances = np.abs(X - (means if training is None else training.means)[0])
        means[1], variances[:] = distances.mean(axis=0), (X.var(axis=0), distances.var(axis=0))
        if training is None:  # the spread of a feature of two values follows from its mean
            means[1, ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)] = np.nan
        return Profile(len(X), means, variances)

    def moved(
        self, X: Matrix, sources: Sequence[str], names: Sequence[str]
    ) -> list[dict[str, Any]] | None:
        """The columns that have moved in X, the farthest first, by a χ² test of their features.

        `sources` has each feature's column, and `names` its own name. It is None for too few rows.
        """
        new = Profile.of(X, self)
        if min(self.n_rows, new.n_rows) < FEWEST_ROWS:
            return None
        # The larger variance keeps one far value, or one rare category, from raising an alarm. The
        # floor is for a feature that is constant on both sides, and for rounding.
        floor = (1e-6 * np.maximum(np.abs(self.means[0]), np.abs(new.means[0]))) ** 2
        variances = np.maximum(np.maximum(self.variances, new.variances), floor)
        with np.errstate(invalid="ignore"):
            shifts = (new.means - self.means) / np.sqrt(variances)
        by_feature = pd.DataFrame({"squares": np.nansum(shifts**2, axis=0)})
        by_feature["count"] = np.isfinite(shifts).sum(axis=0)
        by_column = by_feature.groupby(np.array(sources, object), sort=False)
        totals, noise = by_column.sum(), 1 / self.n_rows + 1 / new.n_rows
        chances = special.chdtrc(totals["count"], totals["squares"] / noise)
        sizes = (totals["squares"] - totals["count"] * noise).clip(lower=0) ** 0.5
        sizes = sizes[(chances < FALSE_ALARMS / len(totals)) & (sizes >= LEAST_SHIFT)]
        leaders = by_column["squares"].idxmax()
        return [
            {"column": column, "shift": size, "how": _how(column, names[k], shifts[:, k])}
            for column, size in sizes.sort_values(ascending=False, kind="stable").items()
            for k in [leaders[column]]
        ]


def _how(column: str, feature: str, shifts: np.ndarray) -> str:
    """In words, from the feature that has moved most."""
    # A plain shift also takes the values farther from training's mean.
    is_spread = bool(abs(shifts[0]) < abs(shifts[1]) / 2)
    is_up = bool(shifts[int(is_spread)] > 0)
    if feature == column:
        return _CHANGES[is_spread][is_up]
    return f"{'more' if is_up else 'less'} of {feature}"
