"""The losses and penalties, with their duals.

A term with a kink is smoothed over a `width` about an `anchor`, its last multiplier. That is the
augmented Lagrangian: as the anchor settles, the smooth problem's solution becomes the exact one.

Each term's `gap` is its share of the duality gap, as a sum of parts that are never negative. The
difference of the two objectives would lose it in the rounding of one far target.
"""

from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.records import Record, static


class Curvature(Record):
    """A loss's Hessian in the scores, where rows are independent of one another."""

    diagonal: Array

    def times(self, change: Array) -> Array:
        return self.diagonal * change


class TiedCurvature(Curvature):
    """With a column for each class, where a change of all a row's scores alike does nothing."""

    def times(self, change: Array) -> Array:
        xp = namespace(change)
        total = self.diagonal.sum(axis=1, keepdims=True)
        mean = (self.diagonal * change).sum(axis=1, keepdims=True) / xp.where(total > 0, total, 1)
        return self.diagonal * (change - mean)


class _RowLoss(Record):
    y: Array
    prices: Array

    def anchor(self, multipliers: Array) -> Array:
        return multipliers

    def coefficients(self, multipliers: Array) -> Array:
        """The dual's β, for which w = Φᵀβ under the L2 penalty."""
        return self.prices * multipliers


class TubeLoss(_RowLoss):
    """Σ price · slack, or its square. A row's slack is how far y − z is beyond ±ε.

    Only the sides from `lower` to `upper` count: a classifier's are 0 and y, with ε = 0.
    """

    epsilon: Array
    lower: Array
    upper: Array
    unit: Array  # the size of the residuals
    is_squared: bool = static()

    def _slack(self, residual: Array) -> Array:
        """With the residual's sign."""
        xp = namespace(residual)
        beyond = residual - xp.clip(residual, -self.epsilon, self.epsilon)
        return xp.where(beyond > 0, beyond * self.upper, -beyond * self.lower)

    def value(self, z: Array, multipliers: Array | None) -> Array:
        slack = self._slack(self.y - z)
        return (self.prices * (slack * slack if self.is_squared else namespace(z).abs(slack))).sum()

    def multipliers(self, z: Array, anchor: Array, width: Array) -> Array:
        """Minus the slope of the smoothed loss, for a price of 1."""
        if self.is_squared:
            return self._slack(self.y - z) * 2
        return namespace(z).clip(self._slack(self.y - z + width * anchor) / width, -1, 1)

    def gap(self, z: Array, multipliers: Array) -> Array:
        xp = namespace(z)
        slack = self._slack(residual := self.y - z)
        within = xp.where(slack != 0, xp.clip(residual, -self.epsilon, self.epsilon), residual)
        of_tube = self.epsilon * xp.abs(multipliers) - multipliers * within
        if self.is_squared:
            return (self.prices * ((slack - multipliers / 2) ** 2 + of_tube)).sum()
        return (self.prices * (slack * (xp.sign(slack) - multipliers) + of_tube)).sum()

    def curvature(self, multipliers: Array, width: Array) -> Curvature:
        xp = namespace(multipliers)
        if self.is_squared:
            return Curvature(xp.where(multipliers != 0, 2 * self.prices, 0))
        return Curvature(xp.where(self.at_kink(multipliers), self.prices / width, 0))

    def at_kink(self, multipliers: Array) -> Array:
        is_between = (multipliers != 0) & (namespace(multipliers).abs(multipliers) < 1)
        return is_between & (self.prices > 0) & (not self.is_squared)

    def change_in_slack(self, change: Array, known: "TubeLoss", multipliers: Array) -> Array:
        """From that of a `known` loss, if the scores `change` and no row crosses a kink."""
        xp = namespace(change)
        return (self.y - known.y) - change - xp.sign(multipliers) * (self.epsilon - known.epsilon)


class CrammerSinger(_RowLoss):
    """Σ price · (how far the worst other class's score is above the true one's less 1).

    y is rows × classes of indicators. A row's multipliers are its y less a point of the simplex.
    """

    unit = 1.0

    def value(self, z: Array, multipliers: Array | None) -> Array:
        worst = (z + 1 - self.y).max(axis=1, keepdims=True)
        return (self.prices * (worst - (self.y * z).sum(axis=1, keepdims=True))).sum()

    def multipliers(self, z: Array, anchor: Array, width: Array) -> Array:
        return self.y - _onto_simplex(self.y - anchor + (z + 1 - self.y) / width)

    def gap(self, z: Array, multipliers: Array) -> Array:
        behind = (z - self.y).max(axis=1, keepdims=True) - (z - self.y)
        return (self.prices * (self.y - multipliers) * behind).sum()

    def curvature(self, multipliers: Array, width: Array) -> Curvature:
        is_used = multipliers < self.y
        is_tied = is_used & (is_used.sum(axis=1, keepdims=True) > 1)
        return TiedCurvature(namespace(multipliers).where(is_tied, self.prices / width, 0))


def _onto_simplex(points: Array) -> Array:
    """The nearest rows that are not negative and sum to 1."""
    xp = namespace(points)
    points = points - points.max(axis=1, keepdims=True)
    counts = xp.arange(1, points.shape[1] + 1, dtype=points.dtype)[None]
    levels = (xp.cumsum(-xp.sort(-points, axis=1), axis=1) - 1) / counts
    return xp.maximum(points - levels.max(axis=1, keepdims=True), 0)


class L2(Record):
    """½‖w‖²."""

    def value(self, w: Array) -> Array:
        return 0.5 * (w * w).sum()

    def slope(self, w: Array, anchor: Array, width: Array) -> Array:
        return w

    def curvature(self, slope: Array, width: Array) -> Array:
        return namespace(slope).ones_like(slope)

    def gap(self, w: Array, pull: Array) -> Array:
        """`pull` is Φᵀβ."""
        return self.value(w - pull)


class L1(Record):
    """‖w‖₁. Each weight is smoothed in the unit in which it moves the scores."""

    units: Array

    def value(self, w: Array) -> Array:
        return namespace(w).abs(w).sum()

    def slope(self, w: Array, anchor: Array, width: Array) -> Array:
        return namespace(w).clip(anchor + w / (width * self.units), -1, 1)

    def curvature(self, slope: Array, width: Array) -> Array:
        """Off the kink it has none, and a little keeps Newton's system solvable."""
        xp = namespace(slope)
        return xp.where(xp.abs(slope) < 1, 1 / width, width) / self.units

    def gap(self, w: Array, pull: Array) -> Array:
        """For a `pull` within ±1."""
        return (w * (namespace(w).sign(w) - pull)).sum()


Penalty = L1 | L2
