"""The losses and penalties of the primal problem, with their duals.

A loss is a function of the scores z = Φw, and a penalty one of the weights w. A term with a kink is
smoothed over a `width` about an `anchor`, which is its last slope. That is the augmented
Lagrangian: as the anchor settles, the smooth problem's solution becomes the exact one.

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
    """Crammer and Singer's Hessian, under which moving a row's tied scores together is free."""

    def times(self, change: Array) -> Array:
        xp = namespace(change)
        total = self.diagonal.sum(axis=1, keepdims=True)
        mean = (self.diagonal * change).sum(axis=1, keepdims=True) / xp.where(total > 0, total, 1)
        return self.diagonal * (change - mean)


class _RowLoss(Record):
    """A sum over the rows, each at its price, which is C times its weight."""

    y: Array
    prices: Array

    def anchor(self, multipliers: Array) -> Array:
        """Return the anchor of a smoothing about these multipliers."""
        return multipliers

    def coefficients(self, multipliers: Array) -> Array:
        """Return the dual's β, for which w = Φᵀβ under the L2 penalty."""
        return self.prices * multipliers

    def multipliers_of(self, coef: Array) -> Array:
        """Return the multipliers whose β is `coef`."""
        return coef / namespace(coef).where(self.prices > 0, self.prices, 1)


class TubeLoss(_RowLoss):
    """The loss Σ price · slack, or Σ price · slack². A slack is how far y − z is beyond ±ε.

    A row's `lower` is −1 if a residual below the tube counts, and its `upper` is 1 if one above it
    does. Otherwise they are 0. The hinge loss has ε = 0, and only the side of the row's label.
    """

    epsilon: Array
    lower: Array
    upper: Array
    unit: Array  # The size of the residuals, in which the smoothing's width is measured.
    is_squared: bool = static()

    def _slack(self, residual: Array) -> Array:
        """Return each row's slack, with the sign of its residual."""
        xp = namespace(residual)
        beyond = residual - xp.clip(residual, -self.epsilon, self.epsilon)
        return xp.where(beyond > 0, beyond * self.upper, -beyond * self.lower)

    def value(self, z: Array, multipliers: Array | None) -> Array:
        """Return the exact loss of the scores z."""
        slack = self._slack(self.y - z)
        return (self.prices * (slack * slack if self.is_squared else namespace(z).abs(slack))).sum()

    def multipliers(self, z: Array, anchor: Array, width: Array) -> Array:
        """Return minus the slope of the smoothed loss, for a price of 1."""
        if self.is_squared:
            return self._slack(self.y - z) * 2
        return namespace(z).clip(self._slack(self.y - z + width * anchor) / width, -1, 1)

    def gap(self, z: Array, multipliers: Array) -> Array:
        """Return the loss's share of the duality gap between the scores and the multipliers."""
        xp, residual = namespace(z), self.y - z
        slack = self._slack(residual)
        within = xp.where(slack != 0, xp.clip(residual, -self.epsilon, self.epsilon), residual)
        of_tube = self.epsilon * xp.abs(multipliers) - multipliers * within
        if self.is_squared:
            return (self.prices * ((slack - multipliers / 2) ** 2 + of_tube)).sum()
        return (self.prices * (slack * (xp.sign(slack) - multipliers) + of_tube)).sum()

    def curvature(self, multipliers: Array, width: Array) -> Curvature:
        """Return the Hessian of the smoothed loss, where it has these multipliers."""
        xp = namespace(multipliers)
        if self.is_squared:
            return Curvature(xp.where(multipliers != 0, 2 * self.prices, 0))
        return Curvature(xp.where(self.at_kink(multipliers), self.prices / width, 0))

    def at_kink(self, multipliers: Array) -> Array:
        """Return the mask of the rows on the tube's edge, which are the free support vectors."""
        is_between = (multipliers != 0) & (namespace(multipliers).abs(multipliers) < 1)
        return is_between & (self.prices > 0) & (not self.is_squared)

    def change_in_slack(self, change: Array, known: "TubeLoss", multipliers: Array) -> Array:
        """Return how the slacks differ from a `known` loss's, if no row crosses a kink.

        `change` is the difference in the scores.
        """
        sides = namespace(change).sign(multipliers)
        return (self.y - known.y) - change - sides * (self.epsilon - known.epsilon)


class CrammerSinger(_RowLoss):
    """The multiclass loss Σ price · max over the classes k of (zₖ + [k ≠ class] − z of the class).

    y is rows × classes of indicators. A row's multipliers are its y less a point of the simplex.
    The methods are those of `TubeLoss`.
    """

    unit, is_squared = 1.0, False

    def value(self, z: Array, multipliers: Array | None) -> Array:
        worst = (z + 1 - self.y).max(axis=1, keepdims=True)
        return (self.prices * (worst - (self.y * z).sum(axis=1, keepdims=True))).sum()

    def multipliers(self, z: Array, anchor: Array, width: Array) -> Array:
        return self.y - _onto_simplex(self.y - anchor + (z + 1 - self.y) / width)

    def gap(self, z: Array, multipliers: Array) -> Array:
        shortfall = (z - self.y).max(axis=1, keepdims=True) - (z - self.y)
        return (self.prices * (self.y - multipliers) * shortfall).sum()

    def curvature(self, multipliers: Array, width: Array) -> Curvature:
        is_used = multipliers < self.y
        is_tied = is_used & (is_used.sum(axis=1, keepdims=True) > 1)
        return TiedCurvature(namespace(multipliers).where(is_tied, self.prices / width, 0))


def _onto_simplex(points: Array) -> Array:
    """Project each row onto the vectors that are not negative and sum to 1."""
    xp = namespace(points)
    points = points - points.max(axis=1, keepdims=True)
    counts = xp.arange(1, points.shape[1] + 1, dtype=points.dtype)[None]
    levels = (xp.cumsum(-xp.sort(-points, axis=1), axis=1) - 1) / counts
    return xp.maximum(points - levels.max(axis=1, keepdims=True), 0)


class L2(Record):
    """The penalty ½‖w‖². It has no kink, so it ignores the anchor and the width."""

    def value(self, w: Array) -> Array:
        return 0.5 * (w * w).sum()

    def slope(self, w: Array, anchor: Array, width: Array) -> Array:
        return w

    def curvature(self, slope: Array, width: Array) -> Array:
        return namespace(slope).ones_like(slope)

    def gap(self, w: Array, dual_w: Array) -> Array:
        """Return the penalty's share of the duality gap, where `dual_w` is Φᵀβ."""
        return self.value(w - dual_w)


class L1(Record):
    """The penalty ‖w‖₁. Each weight is smoothed in its own unit, since features differ in size."""

    units: Array

    def value(self, w: Array) -> Array:
        return namespace(w).abs(w).sum()

    def slope(self, w: Array, anchor: Array, width: Array) -> Array:
        return namespace(w).clip(anchor + w / (width * self.units), -1, 1)

    def curvature(self, slope: Array, width: Array) -> Array:
        """Return the Hessian's diagonal. Off the kink, a little keeps Newton's system solvable."""
        xp = namespace(slope)
        return xp.where(xp.abs(slope) < 1, 1 / width, width) / self.units

    def gap(self, w: Array, dual_w: Array) -> Array:
        """Return the penalty's share of the duality gap, where `dual_w` is Φᵀβ, within ±1."""
        return (w * (namespace(w).sign(w) - dual_w)).sum()


Penalty = L1 | L2
