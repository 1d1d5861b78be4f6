"""The ranking loss over every pair of rows in a query with yᵢ > yⱼ, without forming the pairs.

Two rows' ranks of y first differ in one bit. So for each bit, rows that agree on the higher ones
form a group, in which all those with the bit set are above all the others. Sorting a group by score
then gives each row's sums over its violating partners as running totals, as in Lee and Lin (2014).
With g grades in a query, a pass over the rows therefore takes log₂ g sorts.
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.runtime.arrays import Array, namespace, put
from jaxsvm.runtime.records import Record, static


class Level(NamedTuple):
    """The groups of rows for one bit of their ranks."""

    groups: Array  # The number of each row's group.
    is_upper: Array  # Whether each row has the bit set.
    # With the rows sorted by group, these are where the group at each place begins and ends.
    first: Array
    end: Array


def levels_of(y: np.ndarray, queries: np.ndarray) -> list[Level]:
    """Return a level for each bit of the ranks of y, within `queries` numbered from 0."""
    order = np.lexsort((y, queries))
    is_new_query = np.diff(queries[order], prepend=-1) != 0
    grades: np.ndarray = y[order]
    is_new_grade: np.ndarray = np.diff(grades, prepend=grades[:1]) != 0
    count, ranks = is_new_grade.cumsum(), np.empty(len(y), np.int64)
    # The count of grades starts again in each query.
    ranks[order] = count - np.maximum.accumulate(count * is_new_query)
    levels, n_bits = [], int(ranks.max()).bit_length()
    for bit in range(n_bits):
        keys = (queries.astype(np.int64) << n_bits) | (ranks >> (bit + 1))
        _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
        ends = np.cumsum(counts)
        first, end = np.repeat([ends - counts, ends], counts, axis=1).astype(np.int32)
        levels.append(Level(groups.astype(np.int32), (ranks >> bit) % 2 == 1, first, end))
    return levels


class Violations(NamedTuple):
    """The pairs with zᵢ − zⱼ under a margin, as an order of the rows at each level."""

    levels: list[Level]
    orders: list[Array]
    places: list[Array]  # The inverse of each order.

    @staticmethod
    def of(levels: list[Level], z: Array, margin: Array | float) -> "Violations":
        """Sort each group by score, with its upper rows lowered by the margin."""
        xp = namespace(z)
        # In a tie the lower row is first, so that a pair exactly at the margin does not count.
        orders = [xp.lexsort((at.is_upper, z - margin * at.is_upper, at.groups)) for at in levels]
        places = [put(order, order, xp.arange(len(z), dtype=order.dtype)) for order in orders]
        return Violations(levels, orders, places)

    def sums(self, values: Array) -> tuple[Array, Array]:
        """Return each row's sums of `values` over its partners of lower and of higher grade."""
        xp = namespace(values)
        below = above = xp.zeros_like(values)
        for level, order, place in zip(*self, strict=True):
            is_upper, ordered = level.is_upper[order], values[order]
            lower, upper = (
                xp.concatenate([xp.zeros_like(values[:1]), xp.cumsum(ordered * side)])
                for side in (~is_upper, is_upper)
            )
            # An upper row's partners are the lower rows after it, and a lower row's the reverse.
            found = xp.where(
                is_upper, lower[level.end] - lower[1:], upper[:-1] - upper[level.first]
            )
            below = below + xp.where(level.is_upper, found[place], 0)
            above = above + xp.where(level.is_upper, 0, found[place])
        return below, above


class Slacks(NamedTuple):
    """Sums over the violating pairs, each of which has the slack t = margin − (zᵢ − zⱼ)."""

    violations: Violations
    degrees: Array  # The number of such pairs that each row is in.
    net: Array  # Each row's Σt as the upper one of a pair, less its Σt as the lower.
    total: Array  # Σt
    squares: Array  # Σt²

    @staticmethod
    def of(levels: list[Level], z: Array, margin: Array | float) -> "Slacks":
        """Add up the slacks of the scores z, which are centred to keep their digits."""
        violations, z = Violations.of(levels, z, margin), z - z.mean()
        n_below, n_above = violations.sums(namespace(z).ones_like(z))
        below, above = violations.sums(z)
        as_upper, as_lower = n_below * (margin - z) + below, n_above * (margin + z) - above
        total, net = as_upper.sum(), as_upper - as_lower
        return Slacks(violations, n_below + n_above, net, total, margin * total - (net * z).sum())

    def laplacian(self, change: Array) -> Array:
        """Return each row's Σ (its change − its partner's change), over its violating pairs."""
        change = change - change.mean()
        return self.degrees * change - namespace(change).add(*self.violations.sums(change))


class PairCurvature(NamedTuple):
    """The loss's Hessian in the scores, which is `factor` times the Laplacian of a graph of pairs.

    The pairs are those of the first set, less those of the second if there is one.
    """

    factor: Array
    sets: tuple[Slacks, ...]

    @property
    def diagonal(self) -> Array:
        return self.factor * _less_the_second([slacks.degrees for slacks in self.sets])

    def times(self, change: Array) -> Array:
        return self.factor * _less_the_second([slacks.laplacian(change) for slacks in self.sets])


def _less_the_second(values: list[Array]) -> Array:
    return values[0] if len(values) == 1 else values[0] - values[1]


class PairLoss(Record):
    """The loss C Σ max(0, t), or C Σ max(0, t)², with the methods of `terms.TubeLoss`.

    The pairs are too many to have anchors, so the hinge's smoothing is only narrowed. Over a width
    h, it is the difference of the squared hinges at the margins 1 and 1 − h, divided by 2h.
    """

    levels: list[Level]
    price: Array
    is_squared: bool = static()

    unit = 1.0

    def multipliers(self, z: Array, anchor: Array, width: Array) -> PairCurvature:
        """Return the pairs' multipliers as sums of slacks, which serve as the curvature too."""
        margins = (1,) if self.is_squared else (1, 1 - width)
        factor = self.price * (2 if self.is_squared else 1 / width)
        return PairCurvature(factor, tuple(Slacks.of(self.levels, z, m) for m in margins))

    def anchor(self, multipliers: PairCurvature) -> Array:
        return multipliers.sets[0].net * 0

    def value(self, z: Array, multipliers: PairCurvature) -> Array:
        slacks = multipliers.sets[0]
        return self.price * (slacks.squares if self.is_squared else slacks.total)

    def coefficients(self, multipliers: PairCurvature) -> Array:
        return multipliers.factor * _less_the_second([slacks.net for slacks in multipliers.sets])

    def gap(self, z: Array, multipliers: PairCurvature) -> Array:
        """Return C Σ t (1 − t / h) over the pairs with 0 < t < h. The others have no gap."""
        xp = namespace(z)
        if self.is_squared:
            return xp.zeros((), z.dtype)
        (wide, narrow), net = multipliers.sets, self.coefficients(multipliers)
        dual = multipliers.factor * (wide.total - narrow.total)
        gap = self.price * wide.total - dual + (net * (z - z.mean())).sum()
        return xp.where((wide.degrees == narrow.degrees).all(), 0, gap)

    def curvature(self, multipliers: PairCurvature, width: Array) -> PairCurvature:
        return multipliers


def pairwise_accuracy(y: np.ndarray, scores: np.ndarray, queries: np.ndarray) -> float:
    """Return the share of the queries' pairs that the scores put in order. A tie counts half."""
    levels, ones = levels_of(y, queries), np.ones(len(y))
    ranks = np.unique(scores, return_inverse=True)[1]
    # Between whole ranks, a margin of 0.5 adds the ties, and one of len(y) takes in every pair.
    wrong, not_right, every = (
        Violations.of(levels, ranks, margin).sums(ones)[0].sum() for margin in (0, 0.5, len(y))
    )
    return float(1 - (wrong + not_right) / (2 * every)) if every else np.nan
