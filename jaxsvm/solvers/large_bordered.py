"""`bordered`'s system for more free variables than a dense block holds."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from jaxsvm.gram.scan_tiles import Subset
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, put
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers.bordered import rounding_ridge
from jaxsvm.solvers.conjugate_gradients import conjugate_gradients

MAX_STEPS = 2000
# The preconditioner's ridge, in units of the rounding in its eigenvalues.
RIDGE = 10


@compiled("capacity")
def solve(qp: QP, free: Array, right: Array, capacity: int | None) -> Array:
    """The move of the free variables whose product is `right` + a bias, or NaN if none is found."""
    members = qp.constraints.groups & free[None]
    counts = jnp.maximum(members.sum(axis=1, keepdims=True), 1).astype(right.dtype)

    def centred(values: Array) -> Array:
        """The projection onto the moves of the free variables that keep each group's sum."""
        means = jnp.where(members, values[None], 0).sum(axis=1, keepdims=True) / counts
        return jnp.where(members, values[None] - means, 0).sum(axis=0)

    def curvature(step: Array) -> Array:
        return centred(qp.quick_product(step, free))

    def precondition(residual: Array) -> Array:
        return centred(inverse(residual))

    inverse = (lambda values: values) if capacity is None else _rough_inverse(qp, free, capacity)
    right, tol = centred(right), float(jnp.finfo(right.dtype).eps) ** 0.5
    # The plain norm is the one in which the step is then judged.
    step, _ = conjugate_gradients(
        curvature, precondition, right, tol, MAX_STEPS, in_plain_norm=True
    )
    error = jnp.linalg.norm(curvature(step) - right)
    return jnp.where(error <= tol**0.5 * jnp.linalg.norm(right), step, jnp.nan)


def _rough_inverse(qp: QP, free: Array, capacity: int) -> Callable[[Array], Array]:
    """Of Q's free block, by Cholesky in float32. The ridge keeps it from amplifying rounding."""
    listed = Subset.where(free)
    indices, valid = listed.indices[:capacity], listed.valid[:capacity]
    rows, gram = qp.row_of(indices), qp.gram.single_precision() or qp.gram
    diagonal = gram.diagonal[rows].astype(jnp.float32)
    ridge = qp.ridge[indices].astype(jnp.float32) + RIDGE * rounding_ridge(diagonal)
    block = jnp.where(valid[:, None] & valid[None], gram.tile(rows).astype(jnp.float32), 0)
    # Its transpose is already in LAPACK's layout.
    factor = lax.linalg.cholesky((block + jnp.diag(ridge)).T, symmetrize_input=False)

    def inverse(values: Array) -> Array:
        size = jnp.abs(values).max() + jnp.finfo(values.dtype).tiny  # float32 has less range
        own = jnp.where(valid, values[indices] / size, 0).astype(jnp.float32)
        found = put(jnp.zeros_like(values), indices, size * cho_solve((factor, True), own))
        # An indefinite kernel has no such factor.
        return jnp.where(jnp.isfinite(factor[-1, -1]), found, values)

    return inverse
