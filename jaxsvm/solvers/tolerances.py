"""How small the KKT violation of a point must be.

For a classifier of ordinary scale, the answer is `tol`, as in LIBSVM. In general it follows the
scale of the problem, and can be no smaller than the rounding error of the residual.
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.problem.qp import QP, dot
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.solvers.settings import StoppingRule

# A solver aims at this share of its target, to leave room for its own rounding errors.
AIM = 0.9
# Up to residuals of this size, `tol` is absolute, as in LIBSVM. Beyond it, `tol` grows with them.
LARGE_SCALE = 1e6
# A solve that settles aims at this `tol`, or at so many times the rounding error if that is more.
SETTLED_TOL, SETTLED_ROUNDINGS = 1e-9, 4
# With more free variables than this, no single one matters much, and the solve aims at the second
# `tol`. That saves about one fit's time, and moves a gradient by under a part in a million.
MANY_FREE, LOOSELY_SETTLED_TOL = 2048, 1e-6
# A problem of at most this many rows, such as one worked by hand, settles, since that costs little.
FEW_ROWS = 32


class Tolerances(NamedTuple):
    """The violations that a point is held to."""

    tol: Array  # the caller's `tol`, on the scale of the problem
    target: Array  # what to reach: less than `tol` if the solve settles, and never under `rounding`
    loosest: Array  # the most that counts as solved, if rounding forbids `tol`
    rounding: Array  # the error to expect in the residual

    @staticmethod
    def at(qp: QP, rule: StoppingRule, beta: Array, residual: Array, bias: Array) -> "Tolerances":
        """Find the tolerances at the point β, on which the scale and the rounding depend."""
        xp = namespace(beta)
        scale = _scale(qp, residual, bias)
        # A scale under 1 tightens `tol`, so that a tiny problem is not solved by being tiny.
        unit = xp.maximum(xp.minimum(scale, 1), scale / LARGE_SCALE)
        tol = rule.tol * unit
        rounding = qp.rounding(beta) + xp.finfo(beta.dtype).eps * xp.abs(qp.linear).max(axis=0)

        is_small = qp.rows_in(qp.constraints.movable).sum(axis=0) <= FEW_ROWS
        settles = rule.settles | (is_small & rule.settles_if_small)
        aim = _settled_tol(qp, beta) * unit
        settled_tol = xp.minimum(tol, xp.maximum(aim, SETTLED_ROUNDINGS * rounding))
        target = xp.maximum(xp.where(settles, settled_tol, tol), rounding)
        return Tolerances(tol, target, rule.tol * scale, rounding)

    def reached(self, tol: Array, violation: Array, drift: Array) -> Array:
        """Say whether the violation is under `tol`, in a residual accurate enough to show that."""
        xp, rounding = namespace(tol), self.rounding
        return (violation <= xp.maximum(tol, rounding)) & (drift <= xp.maximum(0.1 * tol, rounding))

    def count_as_solved(self, violation: Array, drift: Array) -> Array:
        """Say whether a solve that ends here has the status "solved"."""
        xp = namespace(self.tol)
        return xp.maximum(violation, xp.maximum(self.rounding, drift)) <= self.loosest


def _settled_tol(qp: QP, beta: Array) -> Array | float:
    """Return the `tol` at which it is known well enough which variables are free."""
    if qp.size <= MANY_FREE:
        return SETTLED_TOL
    has_many = qp.constraints.free(beta).sum(axis=0) > MANY_FREE
    return namespace(beta).where(has_many, LOOSELY_SETTLED_TOL, SETTLED_TOL).astype(beta.dtype)


def _scale(qp: QP, residual: Array, bias: Array) -> Array:
    """Return the scale of the problem, which is its margin.

    It exceeds 1 only as far as the fitted values spread, since one far target must not excuse the
    errors of all the other rows.
    """
    xp, margin = namespace(bias), qp.margin(bias)
    if xp is np and (margin <= 1).all():
        return margin
    movable = qp.constraints.movable
    fitted = xp.where(movable, qp.linear - residual, 0)
    shares = movable.astype(margin.dtype) / movable.sum(axis=0).astype(margin.dtype)
    spread = dot(shares, xp.abs(fitted - dot(shares, fitted)))
    return xp.minimum(margin, xp.maximum(spread, 1))
