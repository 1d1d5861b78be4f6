"""The size against which the primal solver measures its duality gap.

The objective will not do, since it may be nearly all a constant: the loss of a far target, of a
heavy row, or of rows that tiny features hardly move. Even w = 0 would then pass for solved.

The scores account for about Σ |β| × their spread of the objective. An error in them costs its
square, so the gap is measured against the objective times the square of that share. A gap of `tol`
then leaves the scores right to about √tol of their spread.
"""

from typing import NamedTuple

from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.sizes import SAMPLE_ROWS

# The spread leaves out so many rows at each end of its sample, since they may be far out. That
# leaves about the range from the 6th percentile to the 94th.
TAIL_SIZE = SAMPLE_ROWS // 16
# The error of a score, in units of its last place.
ROUNDINGS = 8


class Scale(NamedTuple):
    """The sizes by which a point's duality gap is judged."""

    spread: Array  # The range of most of the scores.
    gap_scale: Array  # The part of the objective that depends on that range.
    rounding: Array  # A gap this small cannot be told from none.

    def relative(self, gap: Array) -> Array:
        """Return the gap as a share of `gap_scale`, from 0 to 1."""
        xp = namespace(gap)
        excess = xp.maximum(gap - self.rounding, 0)
        return excess / xp.where(excess > 0, xp.maximum(self.gap_scale, excess), 1)


def scale_of(objective: Array, coef: Array, scores: Array, offset: float) -> Scale:
    """Estimate the scale from quantiles over the rows whose β, in `coef`, is not zero.

    `offset` is the size of any constant that the loss adds to a score.
    """
    xp, n_rows = namespace(objective), len(scores)
    sizes, scores = xp.abs(coef).reshape(n_rows, -1).sum(axis=1), scores.reshape(n_rows, -1)
    running_count = xp.cumsum(sizes > 0, dtype=xp.int32)
    count = running_count[-1].astype(scores.dtype)
    ranks = (xp.arange(SAMPLE_ROWS, dtype=scores.dtype) + 0.5) * (count / SAMPLE_ROWS)
    rows = xp.minimum(xp.searchsorted(running_count, ranks.astype(xp.int32), "right"), n_rows - 1)
    total, ordered = count * xp.sort(sizes[rows])[SAMPLE_ROWS // 2], xp.sort(scores[rows], axis=0)
    low, high = ordered[TAIL_SIZE], ordered[-1 - TAIL_SIZE]
    spread, level = (high - low).max(), xp.maximum(-low, high).max() + offset
    # With no intercept, empty rows score exactly 0, and the sample may hold no others.
    level = xp.where(level > 0, level, xp.abs(scores).max())

    eps = float(xp.finfo(scores.dtype).eps)
    share = xp.minimum(total * spread / xp.where(objective > 0, objective, 1), 1)
    # Scores that differ only in the second half of their digits count as equal.
    gap_scale = xp.maximum(objective * share**2, eps**0.5 * total * level)
    return Scale(spread, xp.minimum(gap_scale, objective), ROUNDINGS * eps * sizes.sum() * level)
