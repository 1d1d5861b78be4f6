"""The system of `bordered.py`, for more free variables than a dense block holds.

Conjugate gradients solve it, on the moves that keep each group's sum. Each step computes all the
kernel values among the free variables, so the steps must be few. Where there is room, the free
block of Q is therefore stored in float32, and the preconditioner is a rough solve on that copy.
The rough solve is by conjugate gradients too, since factorising the block takes several fits' time.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.gram.scan_tiles import Subset
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, put
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers.bordered import rounding_ridge
from jaxsvm.solvers.conjugate_gradients import LinearMap, conjugate_gradients
from jaxsvm.solvers.vecchia import approximate_inverse, matrix_times

# The most free variables whose block is stored, which then takes 600 MB.
MOST_STORED = 12_288
# The residual that a preconditioned solve aims for, as a share of the right side. A gradient then
# errs by a few parts in a million, even for a narrow RBF with C = 100.
REDUCTION = 1e-6
# With no preconditioner, an exponential kernel takes some hundreds of steps.
MAX_STEPS = 2000
# The stored block's ridge, in units of the rounding in its eigenvalues. It keeps it definite.
RIDGE = 10
# That ridge leaves an error of about the first share, so a rough solve gains nothing by going
# further. It takes about 12 steps for an exponential kernel, and 40 for a narrow RBF.
ROUGH_REDUCTION, MAX_ROUGH_STEPS = 1e-3, 100


@compiled("capacity")
def solve(qp: QP, free: Array, right: Array, capacity: int | None) -> Array:
    """Return the move of the free variables whose product with Q is `right` plus a bias.

    `capacity` is the size of the stored block, which must hold all the free variables, or None for
    no preconditioner. The move is NaN if conjugate gradients do not find it.
    """
    centred = partial(_centred, qp.constraints.groups & free[None])

    def curvature(step: Array) -> Array:
        return centred(qp.quick_product(step, free))

    inverse = centred if capacity is None else _rough_solver(qp, free, capacity)
    right, eps = centred(right), float(jnp.finfo(right.dtype).eps)
    size = jnp.linalg.norm(right)
    # With no preconditioner, a residual of the same size leaves a larger error in the step.
    aim = size * (eps**0.5 if capacity is None else max(REDUCTION, eps**0.5))

    def precondition(residual: Array) -> Array:
        # Zeros end the iteration, so it stops in the plain norm, and spares a last rough solve.
        return lax.cond(jnp.linalg.norm(residual) <= aim, jnp.zeros_like, inverse, residual)

    step, _ = conjugate_gradients(curvature, precondition, right, 0.0, MAX_STEPS)
    error = jnp.linalg.norm(curvature(step) - right)
    return jnp.where(error <= eps**0.25 * size, step, jnp.nan)


def _centred(members: Array, values: Array) -> Array:
    """Project onto the vectors that are 0 off the groups' members, and sum to 0 in each group."""
    counts = jnp.maximum(members.sum(axis=1, keepdims=True), 1).astype(values.dtype)
    means = jnp.where(members, values[None], 0).sum(axis=1, keepdims=True) / counts
    return jnp.where(members, values[None] - means, 0).sum(axis=0)


def _rough_solver(qp: QP, free: Array, capacity: int) -> LinearMap:
    """Return a function that roughly solves the system, on a float32 copy of the free block."""
    # The caller's rows may be sorted, and the pivots must be a fair sample of them.
    order = np.random.default_rng(0).permutation(min(capacity, qp.size)).astype(np.int32)
    indices, members = Subset.where(free).indices[order], qp.constraints.groups & free[None]
    centred, gram = partial(_centred, members[:, indices]), qp.gram.single_precision() or qp.gram
    block = gram.tile(qp.row_of(indices)).astype(jnp.float32)
    ridge = qp.ridge[indices].astype(jnp.float32) + RIDGE * rounding_ridge(jnp.diagonal(block))
    inverse = approximate_inverse(block, ridge, free[indices])

    def curvature(step: Array) -> Array:
        return centred(matrix_times(block, step) + ridge * step)

    def precondition(residual: Array) -> Array:
        return centred(inverse(residual))

    def rough_solve(right: Array) -> Array:
        size = jnp.abs(right).max() + jnp.finfo(right.dtype).tiny  # Float32 has less range.
        scaled = (right[indices] / size).astype(jnp.float32)
        step, _ = conjugate_gradients(
            curvature, precondition, scaled, ROUGH_REDUCTION, MAX_ROUGH_STEPS
        )
        step = _centred(members, put(jnp.zeros_like(right), indices, step.astype(right.dtype)))
        # An indefinite kernel has no such inverse, and then the step does not descend.
        return jnp.where(step @ right > 0, size * step, right)

    return rough_solve
