"""The ranking loss over every pair of rows in a query with yᵢ > yⱼ, without forming the pairs.

Two rows' ranks of y first differ in one bit. So for each bit, rows that agree on the higher ones
form a group, in which all those with the bit set are above all the others. Sorting a group by score
then gives each row's sums over its violating partners as running totals, as in Lee and Lin (2014).
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.runtime.arrays import Array, namespace, put
from jaxsvm.runtime.records import Record, static


class Level(NamedTuple):
    """The groups of one bit."""

    groups: Array  # each row's
    is_upper: Array
    # For each place in an order by group, where its group begins and ends.
    first: Array
    end: Array


def levels_of(y: np.ndarray, queries: np.ndarray) -> list[Level]:
    """`queries` are whole numbers from 0."""
    order = np.lexsort((y, queries))
    is_new_query = np.diff(queries[order], prepend=-1) != 0
    grades: np.ndarray = y[order]
    is_new_grade: np.ndarray = np.diff(grades, prepend=grades[:1]) != 0
    count = is_new_grade.cumsum()
    ranks = np.empty(len(y), np.int64)
    ranks[order] = count - np.maximum.accumulate(count * is_new_query)
    levels = []
    for bit in range(n_bits := int(ranks.max()).bit_length()):
        keys = queries.astype(np.int64) << n_bits | ranks >> bit + 1
        _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
        end = np.repeat(np.cumsum(counts), counts)
        parts = (groups, ranks >> bit & 1 > 0, end - np.repeat(counts, counts), end)
        levels.append(Level(*(p if p.dtype == bool else p.astype(np.int32) for p in parts)))
    return levels


class Violations(NamedTuple):
    """The pairs with zᵢ − zⱼ under a margin, as an order of the rows at each level."""

    levels: list[Level]
    orders: list[Array]
    places: list[Array]  # the orders' inverses

    @staticmethod
    def of(levels: list[Level], z: Array, margin: Array | float) -> "Violations":
        xp = namespace(z)
        # In a tie the lower row is first, so that a pair exactly at the margin does not count.
        orders = [xp.lexsort((at.is_upper, z - margin * at.is_upper, at.groups)) for at in levels]
        return Violations(levels, orders, [_inverse(order) for order in orders])

    def sums(self, values: Array) -> tuple[Array, Array]:
        """For each row, the sum of `values` over its partners below it, and over those above."""
        xp = namespace(values)
        below = above = xp.zeros_like(values)
        for level, order, place in zip(*self, strict=True):
            is_upper, ordered = level.is_upper[order], values[order]
            lower, upper = (
                xp.concatenate([xp.zeros_like(values[:1]), xp.cumsum(ordered * side)])
                for side in (~is_upper, is_upper)
            )
            found = xp.where(
                is_upper, lower[level.end] - lower[1:], upper[:-1] - upper[level.first]
            )
            below = below + xp.where(level.is_upper, found[place], 0)
            above = above + xp.where(level.is_upper, 0, found[place])
        return below, above


def _inverse(order: Array) -> Array:
    xp = namespace(order)
    return put(xp.zeros_like(order), order, xp.arange(len(order), dtype=order.dtype))


class Slacks(NamedTuple):
    """Of the violating pairs, each of which has the slack t = margin − (zᵢ − zⱼ)."""

    violations: Violations
    degrees: Array  # each row's number of them
    net: Array  # each row's Σt as the upper one, less that as the lower
    total: Array  # Σt
    squares: Array  # Σt²

    @staticmethod
    def of(levels: list[Level], z: Array, margin: Array | float) -> "Slacks":
        violations, z = Violations.of(levels, z, margin), z - z.mean()
        n_below, n_above = violations.sums(namespace(z).ones_like(z))
        below, above = violations.sums(z)
        as_upper, as_lower = n_below * (margin - z) + below, n_above * (margin + z) - above
        total, net = as_upper.sum(), as_upper - as_lower
        return Slacks(violations, n_below + n_above, net, total, margin * total - (net * z).sum())

    def laplacian(self, change: Array) -> Array:
        change = change - change.mean()
        return self.degrees * change - namespace(change).add(*self.violations.sums(change))


class PairCurvature(NamedTuple):
    """`factor` times the Laplacian of the graph of pairs that are in the first set alone."""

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
    """C Σ max(0, t), or its square.

    Pairs are too many to have anchors, so the hinge is only narrowed. Smoothed over a width h, it
    is the difference of the squared hinges at the margins 1 and 1 − h, over 2h.
    """

    levels: list[Level]
    price: Array
    is_squared: bool = static()

    unit = 1.0

    def multipliers(self, z: Array, anchor: Array, width: Array) -> PairCurvature:
        """They hold the orders that the Hessian needs, so they serve as the curvature too."""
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
        """C Σ t (1 − t / h) over the pairs with 0 < t < h, as the rest have none."""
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
    """The share of pairs that are in order, where a tie counts half."""
    levels, ones = levels_of(y, queries), np.ones(len(y))
    ranks = np.unique(scores, return_inverse=True)[1]
    wrong, not_right, every = (
        Violations.of(levels, ranks, margin).sums(ones)[0].sum() for margin in (0, 0.5, len(y))
    )
    return float(1 - (wrong + not_right) / (2 * every)) if every else np.nan
