"""The one quadratic programme to which every formulation reduces:

    minimise ½ βᵀQβ − pᵀβ    subject to    lower ≤ β ≤ upper,    Σβ = total in each group

with Q = K + diag(ridge). For a classifier, β = yα and p = y. A regression has two variables for
each of the n rows of K, and variable i belongs to row i mod n.

The solvers see the Gram matrix only through this module, as products and as dense blocks.

In NumPy a `QP` may be a batch of problems. Every array then has one more axis, at the end, which is
why sums over the variables name their axis, here and in the solvers.
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.gram.matrices import Gram, StoredGram, stored, stored_part
from jaxsvm.problem.constraints import Constraints
from jaxsvm.runtime.arrays import Array, namespace, pick
from jaxsvm.runtime.engines import PLAIN, Engine


def dot(a: Array, b: Array) -> Array:
    """Return the inner product over the variables, for each problem of a batch."""
    return (a * b).sum(axis=0)


def norm(vector: Array) -> Array:
    """Return the Euclidean norm over the variables, for each problem of a batch."""
    return namespace(vector).sqrt(dot(vector, vector))


class Block(NamedTuple):
    """The QP over some of its variables, with all the others held fixed.

    Its matrix is stored. It has no linear term, since β and the residual there define the problem.
    """

    gram: StoredGram
    ridge: Array
    constraints: Constraints
    beta: Array
    residual: Array
    engine: Engine

    def matrix(self) -> Array:
        """Return Q as a dense matrix, with zeros for the variables that cannot move."""
        xp = namespace(self.beta)
        copies, movable = len(self.beta) // len(self.gram.diagonal), self.constraints.movable
        K = xp.tile(self.gram.matrix.astype(self.beta.dtype), (copies, copies))
        return xp.where(movable[:, None] & movable[None, :], K + xp.diag(self.ridge), 0)


class QP(NamedTuple):
    """One instance of the programme, or a batch of them."""

    gram: Gram  # K
    linear: Array  # p
    ridge: Array
    constraints: Constraints
    # These two give the scale of the residuals, as `margin` explains.
    unit: Array
    unit_per_bias: Array
    engine: Engine = PLAIN
    # A narrow matrix Φ with K = ΦΦᵀ, which the driver supplies if Newton's method is to use it.
    features: Array | None = None

    @property
    def size(self) -> int:
        """The number of variables."""
        return len(self.linear)

    @property
    def n_rows(self) -> int:
        """The number of rows of K."""
        return len(self.gram.diagonal)

    @property
    def is_batch(self) -> bool:
        """Whether its arrays have a last axis that runs over several problems."""
        return self.linear.ndim > 1

    def without_gram(self) -> "QP":
        """Return the vectors alone, for code that must not copy or batch the matrix."""
        return self._replace(gram=None)  # type: ignore[arg-type]

    def row_of(self, variables: Array) -> Array:
        """Return the row of K that each of these variables belongs to."""
        return variables if self.size == self.n_rows else variables % self.n_rows

    def per_row(self, values: Array) -> Array:
        """Sum a value of each variable over the variables of each row."""
        n_rows = self.n_rows
        return values if self.size == n_rows else values[:n_rows] + values[n_rows:]

    def rows_in(self, variables: Array) -> Array:
        """Turn a mask of variables into the mask of the rows that have any of them."""
        return self.per_row(variables)  # the sum of two booleans is their `or`

    def per_variable(self, values: Array) -> Array:
        """Give each variable the value of its row."""
        copies = self.size // self.n_rows
        return values if copies == 1 else namespace(values).concatenate([values] * copies)

    def product(self, beta: Array, rows: Array, columns: Array) -> Array:
        """Return Qβ, for a β that is 0 outside the mask `columns`.

        The result is right at least on the mask `rows`, and it has a derivative.
        """
        sums = self.gram.product(self.per_row(beta), self.rows_in(rows), self.rows_in(columns))
        return self.per_variable(sums) + self.ridge * beta

    def quick_product(self, beta: Array, rows: Array) -> Array:
        """Return Qβ on the mask `rows`, with no derivative, at a cost set by β's non-zeros."""
        sums = self.gram.product(self.per_row(beta), self.rows_in(rows))
        return self.per_variable(sums.astype(beta.dtype)) + self.ridge * beta

    def residual(self, beta: Array, rows: Array) -> Array:
        """Return g = p − Qβ, the negative gradient, which is right at least on the mask `rows`."""
        return self.linear - self.quick_product(beta, rows)

    def whole_block(self, beta: Array, residual: Array) -> Block:
        """Return the whole problem as a block, at the point β."""
        return Block(stored(self.gram), self.ridge, self.constraints, beta, residual, self.engine)

    def block(self, indices: Array, beta: Array, residual: Array) -> Block:
        """Return the block of the variables at `indices`, at the point β.

        An index past the last variable is padding, and gives a variable that cannot move.
        """
        is_real = indices < self.size
        indices = namespace(indices).where(is_real, indices, 0)
        ridge, beta, residual = (pick(vector, indices) for vector in (self.ridge, beta, residual))
        constraints = self.constraints.take(indices).pinned(is_real, beta)
        gram = stored_part(self.gram, self.row_of(indices))
        return Block(gram, ridge, constraints, beta, residual, self.engine)

    def margin(self, bias: Array) -> Array:
        """Return the scale on which residuals matter, which is unit + |unit_per_bias · bias|.

        It is 1 for C-SVC, the spread of the targets for a regression, and ρ for ν-SVC.
        """
        return self.unit + namespace(bias).abs(dot(self.unit_per_bias, bias))

    def rounding(self, beta: Array) -> Array:
        """Estimate the rounding error in Kβ, from |Kᵢⱼ| ≤ √(KᵢᵢKⱼⱼ) and independent errors."""
        xp = namespace(beta)
        if xp is np and not beta.any():
            return xp.zeros_like(beta[0])
        norms = self.per_variable(xp.sqrt(xp.abs(self.gram.diagonal)))
        norms = xp.where(beta != 0, norms, 0).astype(beta.dtype)
        return xp.finfo(beta.dtype).eps * norms.max(axis=0) * norm(norms * beta)

    def duality_gap(self, beta: Array, residual: Array, bias: Array) -> Array:
        """Return the relative gap (primal − dual) / primal.

        It is summed from each variable's complementary slackness, since a difference of the two
        objectives would lose its digits to cancellation.
        """
        xp = namespace(beta)
        excess = residual - self.constraints.spread(bias)
        # A variable's share of the gap is what its best move would gain if Kβ stood still.
        unclipped = xp.where(excess == 0, 0, excess / self.ridge)
        move = xp.clip(unclipped, self.constraints.lower - beta, self.constraints.upper - beta)
        # A hard margin has no price for a violation, so one is priced at its multiplier.
        move = xp.where(xp.isinf(move), beta, move)
        gap = xp.abs(excess * move - 0.5 * self.ridge * move**2).sum(axis=0)
        dual = 0.5 * dot(beta, self.linear + residual)
        objective = xp.maximum(xp.abs(dual), xp.abs(dual + gap))
        # With no linear term the optimum may be zero, as it is for one class about the origin.
        floor = xp.where(self.linear.any(axis=0), 0, 0.5 * self.unit * xp.abs(beta).sum(axis=0))
        return xp.where(gap == 0, 0, gap / xp.maximum(objective, floor))
