"""The one quadratic programme to which every formulation reduces:

    minimise ½ βᵀQβ − pᵀβ    subject to    lower ≤ β ≤ upper,    Σβ = total in each group

with Q = K + diag(ridge). There may be several variables to a kernel row, as in regression: variable
i belongs to row i mod n.
"""

from typing import NamedTuple

from jax import Array

from jaxsvm.control import xp
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.gram import Gram


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum()


def norm(vector: Array) -> Array:
    return xp.sqrt(dot(vector, vector))


class Block(NamedTuple):
    """A small dense part of the QP, at the current point, with every other variable held fixed."""

    Q: Array
    constraints: Constraints
    beta: Array
    gradient: Array


class QP(NamedTuple):
    gram: Gram
    linear: Array  # p
    ridge: Array
    constraints: Constraints
    # The size of the gradients that matter; see `tolerance`.
    unit: Array
    unit_per_bias: Array

    @property
    def size(self) -> int:
        return len(self.linear)

    @property
    def n_rows(self) -> int:
        return len(self.gram.diagonal)

    def row_of(self, variables: Array) -> Array:
        return variables if self.size == self.n_rows else variables % self.n_rows

    def per_row(self, values: Array) -> Array:
        """The sum over each kernel row's variables."""
        return values.reshape(-1, self.n_rows).sum(axis=0)

    def per_variable(self, values: Array) -> Array:
        """Each variable's kernel row's value."""
        return xp.concatenate([values] * (self.size // self.n_rows))

    def product(self, beta: Array, rows: Array, columns: Array) -> Array:
        """Qβ, right at least on the mask `rows`, for a β that is 0 off `columns`."""
        rows, columns = self.per_row(rows) > 0, self.per_row(columns) > 0
        kernel_part = self.gram.product(self.per_row(beta), rows, columns)
        return self.per_variable(kernel_part) + self.ridge * beta

    def matrix(self, indices: Array, valid: Array) -> Array:
        """Q[indices][:, indices], with zeros for the invalid indices."""
        K = self.gram.tile(self.row_of(indices)).astype(self.linear.dtype)
        return xp.where(valid[:, None] & valid[None, :], K + xp.diag(self.ridge[indices]), 0)

    def block(self, indices: Array, valid: Array, beta: Array, gradient: Array) -> Block:
        constraints = self.constraints.take(indices, valid, beta)
        return Block(self.matrix(indices, valid), constraints, beta[indices], gradient[indices])

    def tolerance(self, tol: Array, bias: Array) -> Array:
        """`tol`, scaled down with the problem so that a tiny one is not solved by being tiny."""
        return tol * xp.minimum(self.unit + xp.abs(dot(self.unit_per_bias, bias)), 1)

    def rounding(self, beta: Array) -> Array:
        """The rounding error to expect in Kβ, from |Kᵢⱼ| ≤ √(KᵢᵢKⱼⱼ) and independent errors."""
        norms = xp.where(beta != 0, self.per_variable(xp.abs(self.gram.diagonal)) ** 0.5, 0)
        return xp.finfo(beta.dtype).eps * norms.max() * norm(norms * beta)

    def duality_gap(self, beta: Array, gradient: Array, bias: Array) -> Array:
        """(primal − dual) / primal, as the sum of each variable's complementary slackness."""
        lower, upper = self.constraints.lower, self.constraints.upper
        excess = gradient - self.constraints.spread(bias)
        # Each variable's best move on its own, if the kernel term stood still.
        unclipped = xp.where(excess == 0, 0, excess / self.ridge)
        move = xp.clip(unclipped, lower - beta, upper - beta)
        # A hard margin has no price for a violation, so it counts at its multiplier.
        move = xp.where(xp.isinf(move), beta, move)
        gap = xp.abs(excess * move - 0.5 * self.ridge * move**2).sum()
        dual = 0.5 * dot(beta, self.linear + gradient)
        size = xp.maximum(xp.abs(dual), xp.abs(dual + gap))
        # With no linear term the optimum may be zero, as for one class about the origin.
        floor = xp.where(self.linear.any(), 0, 0.5 * self.unit * xp.abs(beta).sum())
        return xp.where(gap == 0, 0, gap / xp.maximum(size, floor))
