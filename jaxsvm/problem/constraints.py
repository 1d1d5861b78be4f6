"""The feasible set, and the optimality conditions that it gives.

Throughout, `gradient` is g = p − Qβ, the direction in which the objective improves. For a
classifier, gᵢ is the bias that would put row i exactly on its margin. A feasible β is optimal when
each group has a bias b with

    gᵢ ≤ b wherever βᵢ can rise,    gᵢ ≥ b wherever βᵢ can fall.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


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
        return jnp.where(self.groups, values[None, :], 0).sum(axis=1)

    def spread(self, per_group: Array) -> Array:
        """Each variable's group's value."""
        if len(per_group) == 1:
            return jnp.broadcast_to(per_group, self.lower.shape)
        return jnp.where(self.groups[0], per_group[0], per_group[1])

    def bias_bounds(self, beta: Array, gradient: Array) -> tuple[Array, Array]:
        """Per group and variable, the floor and the ceiling that it puts on the bias."""
        floors = jnp.where(self.groups & (beta < self.upper)[None], gradient[None], -jnp.inf)
        ceilings = jnp.where(self.groups & (beta > self.lower)[None], gradient[None], jnp.inf)
        return floors, ceilings

    def violation(self, beta: Array, gradient: Array) -> Array:
        """How far the highest floor is above the lowest ceiling: LIBSVM's stopping measure."""
        floors, ceilings = self.bias_bounds(beta, gradient)
        return jnp.maximum((floors.max(axis=1) - ceilings.min(axis=1)).max(), 0)

    def bias_weights(self, beta: Array, gradient: Array) -> Array:
        """Weights whose group sums with the gradient give the biases.

        The bias is the mean over free variables. With none, it is the middle of its interval, or
        the interval's finite end.
        """
        floors, ceilings = self.bias_bounds(beta, gradient)
        highest = jnp.isfinite(floors) & (floors == floors.max(axis=1, keepdims=True))
        lowest = jnp.isfinite(ceilings) & (ceilings == ceilings.min(axis=1, keepdims=True))

        def shares(weights: Array) -> Array:
            weights = weights.astype(beta.dtype)
            return weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1)

        free = self.groups & self.free(beta)[None]
        ends = shares(shares(highest) + shares(lowest))
        return jnp.where(free.any(axis=1, keepdims=True), shares(free), ends).sum(axis=0)

    def bias(self, beta: Array, gradient: Array) -> Array:
        return self.group_sums(self.bias_weights(beta, gradient) * gradient)

    def pull(self, beta: Array, excess: Array) -> Array:
        """How hard g − b pulls each β in a direction it can go; below zero where a bound holds."""
        rise = jnp.where(beta < self.upper, excess, -jnp.inf)
        return jnp.maximum(rise, jnp.where(beta > self.lower, -excess, -jnp.inf))

    def take(self, indices: Array, valid: Array, beta: Array) -> "Constraints":
        """The constraints on some variables while the others stay put. Invalid ones are pinned."""
        part = Constraints(
            jnp.where(valid, self.lower[indices], beta[indices]),
            jnp.where(valid, self.upper[indices], beta[indices]),
            self.groups[:, indices],
            self.totals,
        )
        return part._replace(totals=part.group_sums(beta[indices]))

    def _shortfall(self, beta: Array) -> tuple[Array, Array]:
        """What each variable's group lacks, and how much of that the variable could take."""
        lacking = self.spread(self.totals - self.group_sums(beta))
        room = jnp.where(lacking > 0, self.upper - beta, beta - self.lower)
        return lacking, jnp.minimum(room, jnp.abs(lacking))

    def rebalance(self, beta: Array) -> Array:
        """Restore the totals as far as the free variables can, leaving the others exact."""
        # A bound that was rescaled can come back a last digit short.
        nudged = beta * (1 + 4 * jnp.finfo(beta.dtype).eps)
        beta = jnp.clip(jnp.where(self.free(nudged), beta, nudged), self.lower, self.upper)
        lacking, room = self._shortfall(beta)
        room = jnp.where(self.free(beta), room, 0)
        available = jnp.maximum(self.spread(self.group_sums(room)), jnp.abs(lacking))
        beta = beta + jnp.where(room > 0, lacking * (room / available), 0)
        beta = jnp.clip(beta, self.lower, self.upper)

        # If only rounding keeps a group's variables free, it would wrongly fix the bias.
        nearest = jnp.where(beta - self.lower < self.upper - beta, self.lower, self.upper)
        distance = self.group_sums(jnp.abs(beta - nearest))
        return jnp.where(self.spread(distance <= self._rounding(beta)), nearest, beta)

    def project(self, beta: Array) -> Array:
        """A feasible point near β that moves few variables off their bounds."""
        beta = self.rebalance(beta)
        lacking, room = self._shortfall(beta)
        room = jnp.where(jnp.abs(lacking) > self.spread(self._rounding(beta)), room, 0)
        rooms = jnp.where(self.groups, room[None], 0)
        taken_before = jnp.where(self.groups, jnp.cumsum(rooms, axis=1) - rooms, 0).sum(axis=0)
        share = jnp.clip(jnp.abs(lacking) - taken_before, 0, room)
        return jnp.clip(beta + jnp.sign(lacking) * share, self.lower, self.upper)

    def _rounding(self, beta: Array) -> Array:
        return jnp.finfo(beta.dtype).eps * self.group_sums(jnp.abs(beta))
