"""The feasible set, and the optimality conditions that it gives.

Throughout, `residual` is g = p − Qβ, the direction in which the objective improves. For a
classifier, gᵢ is the bias that would put row i exactly on its margin. A feasible β is optimal when
each group has a bias b with

    gᵢ ≤ b wherever βᵢ can rise,    gᵢ ≥ b wherever βᵢ can fall.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsvm.runtime.arrays import Array, namespace, pick

# SMO's steps leave a few roundings in a sum of β, for which float64 has digits to spare.
LEAST_ROUNDING = 4e-15


class Constraints(NamedTuple):
    """lower ≤ β ≤ upper, and the β of each group sum to its total."""

    lower: Array
    upper: Array
    groups: Array  # groups × variables; each variable is a member of one
    totals: Array

    @property
    def movable(self) -> Array:
        """False for a variable that is left out, as by a weight of zero."""
        return self.lower < self.upper

    def free(self, beta: Array) -> Array:
        return (self.lower < beta) & (beta < self.upper)

    def group_sums(self, values: Array) -> Array:
        if len(self.groups) == 1:
            return values.sum(axis=0, keepdims=True)
        return namespace(values).where(self.groups, values[None], 0).sum(axis=1)

    def spread(self, per_group: Array | Sequence[Array]) -> Array:
        """Each variable's group's value, or the only group's."""
        if len(per_group) == 1:
            return per_group[0]
        return namespace(self.groups).where(self.groups[0], per_group[0], per_group[1])

    def bias_bounds(self, beta: Array, residual: Array) -> tuple[Array, Array]:
        """Per group and variable, the floor and the ceiling that it puts on the bias."""
        xp = namespace(beta)
        floors = xp.where(self.groups & (beta < self.upper)[None], residual[None], -xp.inf)
        ceilings = xp.where(self.groups & (beta > self.lower)[None], residual[None], xp.inf)
        return floors, ceilings

    def violation(self, beta: Array, residual: Array) -> Array:
        """How far the highest floor is above the lowest ceiling: LIBSVM's stopping measure."""
        floors, ceilings = self.bias_bounds(beta, residual)
        return namespace(beta).maximum((floors.max(axis=1) - ceilings.min(axis=1)).max(axis=0), 0)

    def bias_weights(self, beta: Array, residual: Array) -> Array:
        """Weights whose group sums with the residual give the biases.

        The bias is the mean over free variables. With none, it is the middle of its interval, or
        the interval's finite end.
        """

        xp = namespace(beta)

        def shares(weights: Array) -> Array:
            weights = weights.astype(beta.dtype)
            return weights / xp.maximum(weights.sum(axis=1, keepdims=True), 1)

        free = self.groups & self.free(beta)[None]
        has_free = free.any(axis=1, keepdims=True)
        if xp is np and has_free.all():
            return shares(free).sum(axis=0)
        floors, ceilings = self.bias_bounds(beta, residual)
        highest = xp.isfinite(floors) & (floors == floors.max(axis=1, keepdims=True))
        lowest = xp.isfinite(ceilings) & (ceilings == ceilings.min(axis=1, keepdims=True))
        ends = shares(shares(highest) + shares(lowest))
        return xp.where(has_free, shares(free), ends).sum(axis=0)

    def bias(self, beta: Array, residual: Array) -> Array:
        return self.group_sums(self.bias_weights(beta, residual) * residual)

    def own_violations(self, beta: Array, excess: Array) -> Array:
        """Each variable's violation, given its excess g − b; below zero where a bound holds it."""
        xp = namespace(beta)
        rise = xp.where(beta < self.upper, excess, -xp.inf)
        return xp.maximum(rise, xp.where(beta > self.lower, -excess, -xp.inf))

    def pinned(self, moving: Array, beta: Array) -> "Constraints":
        """With all but the `moving` variables held at β, and each group's sum as it is there."""
        xp = namespace(moving)
        lower, upper = (xp.where(moving, bound, beta) for bound in (self.lower, self.upper))
        return Constraints(lower, upper, self.groups, self.group_sums(beta))

    def take(self, indices: Array) -> "Constraints":
        groups = pick(self.groups, (slice(None), indices))
        return Constraints(
            pick(self.lower, indices), pick(self.upper, indices), groups, self.totals
        )

    def _shortfall(self, beta: Array) -> tuple[Array, Array]:
        """What each variable's group lacks, and how much of that the variable could take."""
        xp = namespace(beta)
        lacking = self.spread(self.totals - self.group_sums(beta))
        room = xp.where(lacking > 0, self.upper - beta, beta - self.lower)
        return lacking, xp.minimum(room, xp.abs(lacking))

    def rebalance(self, beta: Array) -> Array:
        """Restore the totals as far as the free variables can, leaving the others exact."""
        xp = namespace(beta)
        # After rescaling, rounding can leave a variable just inside its bound.
        nudged = beta * (1 + 4 * xp.finfo(beta.dtype).eps)
        beta = xp.clip(xp.where(self.free(nudged), beta, nudged), self.lower, self.upper)
        lacking, room = self._shortfall(beta)
        room = xp.where(self.free(beta), room, 0)
        available = xp.maximum(self.spread(self.group_sums(room)), xp.abs(lacking))
        beta = beta + xp.where(room > 0, lacking * (room / available), 0)
        beta = xp.clip(beta, self.lower, self.upper)

        # If only rounding keeps a group's variables free, it would wrongly fix the bias.
        nearest = xp.where(beta - self.lower < self.upper - beta, self.lower, self.upper)
        distance = self.group_sums(xp.abs(beta - nearest))
        return xp.where(self.spread(distance <= self._rounding(beta)), nearest, beta)

    def project(self, beta: Array) -> Array:
        """A feasible point near β that moves few variables off their bounds."""
        xp = namespace(beta)
        if xp is np and self._is_exact(beta):
            return beta
        beta = self.rebalance(beta)
        is_balanced = xp.abs(self.totals - self.group_sums(beta)) <= self._rounding(beta)
        if xp is np and is_balanced.all():
            return beta
        lacking, room = self._shortfall(beta)
        room = xp.where(self.spread(is_balanced), 0, room)
        rooms = xp.where(self.groups, room[None], 0)
        taken_before = xp.where(self.groups, xp.cumsum(rooms, axis=1) - rooms, 0).sum(axis=0)
        share = xp.clip(xp.abs(lacking) - taken_before, 0, room)
        return xp.clip(beta + xp.sign(lacking) * share, self.lower, self.upper)

    def _is_exact(self, beta: Array) -> bool:
        """Whether a known β is feasible, with no variable that only rounding keeps off a bound."""
        rounding = self._rounding(beta)
        room = np.minimum(beta - self.lower, self.upper - beta)
        is_clear = ((room == 0) | (room > self.spread(rounding))).all()
        return bool(is_clear and (np.abs(self.totals - self.group_sums(beta)) <= rounding).all())

    def _rounding(self, beta: Array) -> Array:
        xp = namespace(beta)
        return self.group_sums(xp.abs(beta)) * max(float(xp.finfo(beta.dtype).eps), LEAST_ROUNDING)
