"""What the duality gap is relative to.

The objective will not do, since it may be nearly all a constant: the loss of a far target, of a
heavy row, or of rows that tiny features hardly move. Even w = 0 would then pass for solved.

The scores account for about Σ |β| × their spread of it. An error in them costs its square, so the
gap is measured against the objective times the square of that share. A gap of `tol` then leaves the
scores right to about √tol of their spread.
"""

from typing import NamedTuple

from jaxsvm.runtime.arrays import Array, namespace

# The rows that are sampled, and those at each end of their order that may be far out.
SAMPLE, TAIL = 128, 8
# The error of a score, in units of its last place.
ROUNDINGS = 8


class Scale(NamedTuple):
    spread: Array  # of the scores
    stake: Array  # the part of the objective that hangs on it
    rounding: Array  # a gap this small cannot be told from none

    def relative(self, gap: Array) -> Array:
        """From 0 to 1."""
        xp = namespace(gap)
        excess = xp.maximum(gap - self.rounding, 0)
        return excess / xp.where(excess > 0, xp.maximum(self.stake, excess), 1)


def scale_of(objective: Array, coef: Array, z: Array, offset: float) -> Scale:
    """From quantiles over the rows that have a β. `offset` is what the loss adds to a score."""
    xp = namespace(objective)
    sizes, z = xp.abs(coef).reshape(len(z), -1).sum(axis=1), z.reshape(len(z), -1)
    counts = xp.cumsum(sizes > 0, dtype=xp.int32)
    count = counts[-1].astype(z.dtype)
    ranks = ((xp.arange(SAMPLE, dtype=z.dtype) + 0.5) * (count / SAMPLE)).astype(xp.int32)
    rows = xp.minimum(xp.searchsorted(counts, ranks, side="right"), len(z) - 1)
    total, ordered = count * xp.sort(sizes[rows])[SAMPLE // 2], xp.sort(z[rows], axis=0)
    low, high = ordered[TAIL], ordered[-1 - TAIL]
    spread, level = (high - low).max(), xp.maximum(-low, high).max() + offset
    # With no intercept, empty rows score exactly 0, and the sample may hold no others.
    level = xp.where(level > 0, level, xp.abs(z).max())

    eps, share = (
        float(xp.finfo(z.dtype).eps),
        total * spread / xp.where(objective > 0, objective, 1),
    )
    # Scores that differ only in the second half of their digits count as equal.
    stake = xp.maximum(objective * xp.minimum(share, 1) ** 2, eps**0.5 * total * level)
    rounding = ROUNDINGS * eps * sizes.sum() * level
    return Scale(spread, xp.minimum(stake, objective), rounding)
