"""The feasible set of the QP, and the optimality (KKT) conditions that it gives.

Throughout, `residual` is g = p − Qβ, the negative gradient of the objective. For a classifier, gᵢ
is the bias that would put row i exactly on its margin. A feasible β is optimal when each group has
a bias b with

    gᵢ ≤ b wherever βᵢ can rise,    gᵢ ≥ b wherever βᵢ can fall.

So a variable that can rise puts a floor under the bias, and one that can fall puts a ceiling on it.
A free variable, which is strictly between its bounds, does both, and so has gᵢ = b.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsvm.runtime.arrays import Array, namespace, pick

# The least relative error allowed for in a sum of β. SMO's steps leave a few roundings in it, for
# which float64 has digits to spare.
LEAST_ROUNDING = 4e-15


class Constraints(NamedTuple):
    """The set in which lower ≤ β ≤ upper, and the β of each group sum to that group's total.

    The ν formulations have two groups, and the others have one.
    """

    lower: Array
    upper: Array
    groups: Array  # a mask of groups × variables, with each variable in one group
    totals: Array

    @property
    def movable(self) -> Array:
        """The mask of the variables that take part. A weight of zero gives equal bounds."""
        return self.lower < self.upper

    def free(self, beta: Array) -> Array:
        """Return the mask of the variables that are strictly between their bounds."""
        return (self.lower < beta) & (beta < self.upper)

    def group_sums(self, values: Array) -> Array:
        """Sum a value of each variable over each group."""
        if len(self.groups) == 1:
            return values.sum(axis=0, keepdims=True)
        return namespace(values).where(self.groups, values[None], 0).sum(axis=1)

    def spread(self, per_group: Array | Sequence[Array]) -> Array:
        """Give each variable the value of its group. One group's value is left to broadcast."""
        if len(per_group) == 1:
            return per_group[0]
        return namespace(self.groups).where(self.groups[0], per_group[0], per_group[1])

    def bias_bounds(self, beta: Array, residual: Array) -> tuple[Array, Array]:
        """Return the floors and the ceilings of the bias, as arrays of groups × variables."""
        xp = namespace(beta)
        floors = xp.where(self.groups & (beta < self.upper)[None], residual[None], -xp.inf)
        ceilings = xp.where(self.groups & (beta > self.lower)[None], residual[None], xp.inf)
        return floors, ceilings

    def violation(self, beta: Array, residual: Array) -> Array:
        """Return how far the highest floor is above the lowest ceiling, in the worst group.

        This is LIBSVM's stopping measure, which is 0 at the solution.
        """
        floors, ceilings = self.bias_bounds(beta, residual)
        overlaps = floors.max(axis=1) - ceilings.min(axis=1)
        return namespace(beta).maximum(overlaps.max(axis=0), 0)

    def variable_violations(self, beta: Array, residual: Array, bias: Array) -> Array:
        """Return how far each variable breaks its condition, given the bias.

        The result is negative for a variable that is held against its bound.
        """
        xp, excess = namespace(beta), residual - self.spread(bias)
        of_rising = xp.where(beta < self.upper, excess, -xp.inf)
        return xp.maximum(of_rising, xp.where(beta > self.lower, -excess, -xp.inf))

    def bias(self, beta: Array, residual: Array) -> Array:
        """Return each group's bias, which is the mean residual of its free variables.

        With no free variable it is the middle of its interval, or the interval's finite end.
        """
        return self.group_sums(self.bias_weights(beta, residual) * residual)

    def bias_weights(self, beta: Array, residual: Array) -> Array:
        """Return the weight that each variable's residual has in `bias`."""
        xp = namespace(beta)

        def normalised(weights: Array) -> Array:
            weights = weights.astype(beta.dtype)
            return weights / xp.maximum(weights.sum(axis=1, keepdims=True), 1)

        free = self.groups & self.free(beta)[None]
        has_free = free.any(axis=1, keepdims=True)
        if xp is np and has_free.all():
            return normalised(free).sum(axis=0)
        floors, ceilings = self.bias_bounds(beta, residual)
        highest = xp.isfinite(floors) & (floors == floors.max(axis=1, keepdims=True))
        lowest = xp.isfinite(ceilings) & (ceilings == ceilings.min(axis=1, keepdims=True))
        ends = normalised(normalised(highest) + normalised(lowest))
        return xp.where(has_free, normalised(free), ends).sum(axis=0)

    def pinned(self, moving: Array, beta: Array) -> "Constraints":
        """Hold all but the `moving` variables at β, and each group's sum at what it is there."""
        xp = namespace(moving)
        lower, upper = xp.where(moving, self.lower, beta), xp.where(moving, self.upper, beta)
        return Constraints(lower, upper, self.groups, self.group_sums(beta))

    def take(self, indices: Array) -> "Constraints":
        """Keep only the variables at `indices`. The totals are left for `pinned` to set."""
        return self._replace(
            lower=pick(self.lower, indices),
            upper=pick(self.upper, indices),
            groups=pick(self.groups, (slice(None), indices)),
        )

    def project(self, beta: Array) -> Array:
        """Return a feasible point near β that moves few variables off their bounds.

        The free variables make up what they can of each total. The others then take the rest in
        order, each as much as it has room for, so that a sparse β stays sparse.
        """
        xp = namespace(beta)
        if xp is np and self._needs_no_repair(beta):
            return beta
        beta = self.rebalance(beta)
        is_balanced = xp.abs(self.totals - self.group_sums(beta)) <= self._sum_rounding(beta)
        if xp is np and is_balanced.all():
            return beta
        shortfall, room = self._shortfall(beta)
        room = xp.where(self.spread(is_balanced), 0, room)
        rooms = xp.where(self.groups, room[None], 0)
        taken_before = xp.where(self.groups, xp.cumsum(rooms, axis=1) - rooms, 0).sum(axis=0)
        share = xp.clip(xp.abs(shortfall) - taken_before, 0, room)
        return xp.clip(beta + xp.sign(shortfall) * share, self.lower, self.upper)

    def rebalance(self, beta: Array) -> Array:
        """Clip β to its bounds, and restore the totals as far as the free variables can."""
        xp = namespace(beta)
        # After rescaling, rounding can leave a variable just inside its bound.
        nudged = beta * (1 + 4 * xp.finfo(beta.dtype).eps)
        beta = xp.clip(xp.where(self.free(nudged), beta, nudged), self.lower, self.upper)
        shortfall, room = self._shortfall(beta)
        room = xp.where(self.free(beta), room, 0)
        available = xp.maximum(self.spread(self.group_sums(room)), xp.abs(shortfall))
        shares = xp.where(room > 0, shortfall * (room / available), 0)
        beta = xp.clip(beta + shares, self.lower, self.upper)

        # Variables that only rounding keeps free would wrongly fix their group's bias.
        nearest = xp.where(beta - self.lower < self.upper - beta, self.lower, self.upper)
        distance = self.group_sums(xp.abs(beta - nearest))
        return xp.where(self.spread(distance <= self._sum_rounding(beta)), nearest, beta)

    def _shortfall(self, beta: Array) -> tuple[Array, Array]:
        """Return what each variable's group lacks, and how much of that the variable can take."""
        xp = namespace(beta)
        shortfall = self.spread(self.totals - self.group_sums(beta))
        room = xp.where(shortfall > 0, self.upper - beta, beta - self.lower)
        return shortfall, xp.minimum(room, xp.abs(shortfall))

    def _needs_no_repair(self, beta: Array) -> bool:
        """Say whether β is feasible, and has no variable that only rounding keeps off a bound."""
        rounding = self._sum_rounding(beta)
        room = np.minimum(beta - self.lower, self.upper - beta)
        is_clear = ((room == 0) | (room > self.spread(rounding))).all()
        return bool(is_clear and (np.abs(self.totals - self.group_sums(beta)) <= rounding).all())

    def _sum_rounding(self, beta: Array) -> Array:
        """Estimate the rounding error in each group's sum."""
        xp = namespace(beta)
        return self.group_sums(xp.abs(beta)) * max(float(xp.finfo(beta.dtype).eps), LEAST_ROUNDING)
