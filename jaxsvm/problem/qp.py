"""The one quadratic programme to which every formulation reduces:

    minimise ½ βᵀQβ − pᵀβ    subject to    lower ≤ β ≤ upper,    Σβ = total in each group

with Q = K + diag(ridge). There may be two variables to a kernel row, as in regression: variable
i belongs to row i mod n.

In NumPy a `QP` may be a batch of problems. Every array then has one more axis, at the end, which is
why sums over the variables name their axis, here and in the solvers.
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.gram.matrices import Gram, StoredGram, stored
from jaxsvm.problem.constraints import Constraints
from jaxsvm.runtime.arrays import Array, namespace, pick
from jaxsvm.runtime.engines import PLAIN, Engine

# Up to residuals of this size, `tol` is absolute, as in LIBSVM.
LARGE_UNIT = 1e6


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=0)


def norm(vector: Array) -> Array:
    return namespace(vector).sqrt(dot(vector, vector))


class Block(NamedTuple):
    """A dense part of the QP, at the current point, with every other variable held fixed."""

    gram: StoredGram
    ridge: Array
    constraints: Constraints
    beta: Array
    residual: Array
    engine: Engine

    def matrix(self) -> Array:
        """Q, with zeros for the variables that are pinned."""
        xp = namespace(self.beta)
        n_rows, movable = len(self.gram.diagonal), self.constraints.movable
        copies = len(self.beta) // n_rows
        K = xp.tile(self.gram.matrix.astype(self.beta.dtype), (copies, copies))
        return xp.where(movable[:, None] & movable[None, :], K + xp.diag(self.ridge), 0)


class QP(NamedTuple):
    gram: Gram
    linear: Array  # p
    ridge: Array
    constraints: Constraints
    # See `margin`.
    unit: Array
    unit_per_bias: Array
    engine: Engine = PLAIN

    @property
    def size(self) -> int:
        return len(self.linear)

    @property
    def n_rows(self) -> int:
        return len(self.gram.diagonal)

    def without_gram(self) -> "QP":
        return self._replace(gram=None)  # type: ignore[arg-type]

    def row_of(self, variables: Array) -> Array:
        return variables if self.size == self.n_rows else variables % self.n_rows

    def per_row(self, values: Array) -> Array:
        """The sum over each kernel row's variables."""
        n_rows = self.n_rows
        return values if self.size == n_rows else values[:n_rows] + values[n_rows:]

    def rows_in(self, variables: Array) -> Array:
        """The mask of kernel rows that have any of a mask of variables."""
        n_rows = self.n_rows
        return variables if self.size == n_rows else variables[:n_rows] | variables[n_rows:]

    def per_variable(self, values: Array) -> Array:
        """Each variable's kernel row's value."""
        copies = self.size // self.n_rows
        return values if copies == 1 else namespace(values).concatenate([values] * copies)

    def product(self, beta: Array, rows: Array, columns: Array) -> Array:
        """Qβ, right at least on the mask `rows`, for a β that is 0 off `columns`."""
        kernel_part = self.gram.product(self.per_row(beta), *map(self.rows_in, (rows, columns)))
        return self.per_variable(kernel_part) + self.ridge * beta

    def quick_product(self, beta: Array, rows: Array) -> Array:
        """`product`, at a cost that follows β's non-zeros. No derivative."""
        kernel_part = self.gram.quick_product(self.per_row(beta), self.rows_in(rows))
        return self.per_variable(kernel_part.astype(beta.dtype)) + self.ridge * beta

    def whole_block(self, beta: Array, residual: Array) -> Block:
        return Block(stored(self.gram), self.ridge, self.constraints, beta, residual, self.engine)

    def block(self, indices: Array, valid: Array, beta: Array, residual: Array) -> Block:
        """Of the variables at `indices`. Those that are not `valid` are pinned."""
        ridge, beta, residual = (pick(vector, indices) for vector in (self.ridge, beta, residual))
        constraints = self.constraints.take(indices).pinned(valid, beta)
        gram = self.gram.stored_part(self.row_of(indices))
        return Block(gram, ridge, constraints, beta, residual, self.engine)

    def margin(self, bias: Array) -> Array:
        """The size of the residuals that matter."""
        return self.unit + namespace(bias).abs(dot(self.unit_per_bias, bias))

    def tolerances(self, tol: Array, residual: Array, bias: Array) -> tuple[Array, Array]:
        """The violation to aim for, and the most that counts as solved if rounding forbids that.

        Both shrink with the problem, so that a tiny one is not solved by being tiny. They grow only
        as far as the fitted values spread, since one far target must not excuse the other rows.
        """
        xp = namespace(tol)
        size = self.margin(bias)
        if xp is np and (size <= 1).all():
            return tol * size, tol * size
        movable = self.constraints.movable
        fitted = xp.where(movable, self.linear - residual, 0)
        shares = movable.astype(size.dtype) / movable.sum(axis=0).astype(size.dtype)
        spread = dot(shares, xp.abs(fitted - dot(shares, fitted)))
        size = xp.minimum(size, xp.maximum(spread, 1))
        return tol * xp.maximum(xp.minimum(size, 1), size / LARGE_UNIT), tol * size

    def rounding(self, beta: Array) -> Array:
        """The rounding error to expect in Kβ, from |Kᵢⱼ| ≤ √(KᵢᵢKⱼⱼ) and independent errors."""
        xp = namespace(beta)
        if xp is np and not beta.any():
            return xp.zeros_like(beta[0])
        norms = xp.where(beta != 0, self.per_variable(xp.sqrt(xp.abs(self.gram.diagonal))), 0)
        norms = norms.astype(beta.dtype)
        return xp.finfo(beta.dtype).eps * norms.max(axis=0) * norm(norms * beta)

    def duality_gap(self, beta: Array, residual: Array, bias: Array) -> Array:
        """(primal − dual) / primal, as the sum of each variable's complementary slackness."""
        xp = namespace(beta)
        lower, upper = self.constraints.lower, self.constraints.upper
        excess = residual - self.constraints.spread(bias)
        # Each variable's best move on its own, if the kernel term stood still.
        unclipped = xp.where(excess == 0, 0, excess / self.ridge)
        move = xp.clip(unclipped, lower - beta, upper - beta)
        # A hard margin has no price for a violation, so it counts at its multiplier.
        move = xp.where(xp.isinf(move), beta, move)
        gap = xp.abs(excess * move - 0.5 * self.ridge * move**2).sum(axis=0)
        dual = 0.5 * dot(beta, self.linear + residual)
        size = xp.maximum(xp.abs(dual), xp.abs(dual + gap))
        # With no linear term the optimum may be zero, as for one class about the origin.
        floor = xp.where(self.linear.any(axis=0), 0, 0.5 * self.unit * xp.abs(beta).sum(axis=0))
        return xp.where(gap == 0, 0, gap / xp.maximum(size, floor))
