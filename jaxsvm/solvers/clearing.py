"""A shortcut for the certificate of a large RBF fit, which scores most rows in float32.

A variable at 0 adds nothing to the objective or to the gap while its optimality condition holds.
So it is enough to show that it is far from violating. In place of its residual it may carry a
bound, which is the float32 value moved towards violating by the most that this value can err.
Exact updates keep that a bound. If the bound comes near to violating, float64 replaces it.

This saves a tenth to a quarter of the time of such a fit, and changes nothing in its report.
"""

import numpy as np

from jaxsvm.gram.matrices import Gram, KernelGram
from jaxsvm.kernels.standard import RBF
from jaxsvm.problem.qp import QP
from jaxsvm.rows.matrix import lengths_of, width_of
from jaxsvm.rows.sparse import SEGMENT_LENGTH
from jaxsvm.runtime.arrays import Array

# The multiplications from which a second product repays its set-up.
LEAST_WORK = 2**24
# A row is clear if it is this share of the margin from violating, so that SMO will not move it.
CLEARANCE = 0.02
# The largest relative error of one rounding in float32.
UNIT_ROUNDOFF = 2.0**-24
# The roundings of an exponent, besides those of its inner product: the rows, norms, sum and σ.
EXPONENT_ROUNDINGS = 20
# The roundings of a term, besides its additions: the exponential, coefficient and their product.
TERM_ROUNDINGS = 8
# The bound is of the first order. While no value errs by over the first share, the second covers
# the higher orders.
MOST_RELATIVE_ERROR, HIGHER_ORDERS = 0.05, 0.2
# Within this factor of 1, neither a square nor a sum leaves float32's range.
RANGE = 1e10


def bounded_residual(qp: QP, rounded: Gram, beta: Array, bias: Array) -> tuple[Array, Array] | None:
    """Return the residual at β and the mask on which it is a bound, or None if it is no help."""
    constraints, coef = qp.constraints, qp.per_row(beta)
    idle = constraints.movable & _idle(qp, beta)
    n_values = np.count_nonzero(qp.rows_in(idle)) * np.count_nonzero(coef)
    if (source := qp.gram.source) is None or n_values * width_of(source.rows) < LEAST_WORK:
        return None
    product = product_and_error(source, rounded, coef, qp.rows_in(idle), qp.margin(bias))
    if product is None:
        return None
    sums, error = map(qp.per_variable, product)
    bound = qp.linear - sums + np.where(constraints.upper > 0, error, -error)
    return np.where(idle, bound, qp.residual(beta, constraints.movable & ~idle)), idle


def _idle(qp: QP, beta: Array) -> Array:
    """Return the mask of the variables whose rows are not support vectors."""
    return ~qp.per_variable(qp.rows_in(beta != 0))


def product_and_error(
    gram: KernelGram, rounded: Gram, coef: Array, rows: Array, most_error: Array
) -> tuple[Array, Array] | None:
    """Return K @ coef by the `rounded` matrix, and the most that each entry can err.

    Both are right on the mask `rows`. The result is None if there is no bound under `most_error`.

    A term βⱼKᵢⱼ has a relative error of at most a + eᵢ + eⱼ, where a is from the sum, and eᵢ is
    row i's part in the exponent. For any m > 0, that is at most (1 + eᵢ / m) max(a + eⱼ, m), in
    which i and j are separate factors. So one more product with K bounds the error of every sum.
    """
    if type(gram.kernel) is not RBF or gram.mesh is not None:
        return None
    sigma = np.asarray(gram.kernel.sigma)
    lengths, scale = lengths_of(gram.rows), 1.0 if sigma.ndim else 1 / sigma
    n_terms = gram.rows.values.shape[1] if lengths is None else SEGMENT_LENGTH * lengths.max()
    of_exponent = UNIT_ROUNDOFF * (n_terms + EXPONENT_ROUNDINGS) * gram.rows.sizes * scale**2 / 2
    # A stored matrix is summed in float64.
    is_tiled, n_used = not rounded.is_stored, int(np.count_nonzero(coef))
    of_sum = UNIT_ROUNDOFF * (TERM_ROUNDINGS + is_tiled * gram.on_host.most_additions(n_used))
    usual = of_sum + of_exponent.mean()  # this is m
    weights = np.abs(coef) * np.maximum(of_sum + of_exponent, usual)
    holds = of_sum + 2 * of_exponent.max() <= MOST_RELATIVE_ERROR and 1 / RANGE < scale < RANGE
    if not (holds and coef.dtype == np.float64 and weights.sum() <= min(most_error, RANGE)):
        return None
    if rounded.source is not None:
        pair = np.stack([coef, weights], dtype=np.float32)
        sums, spread = rounded.source.on_host.times_each(pair, pair.any(axis=0), rows)
    else:
        sums, spread = (rounded.product(vector, rows) for vector in (coef, weights))
    underflow = float(np.finfo(np.float32).tiny) * 4 * (n_used + np.abs(coef).sum())
    return sums, (1 + HIGHER_ORDERS) * (1 + of_exponent / usual) * (spread + underflow)


def resolve(qp: QP, beta: Array, residual: Array, is_bound: Array) -> tuple[Array, Array]:
    """Make the residual exact wherever a bound is not enough, and return it with the bounds left.

    An exact value can move the bias, and so put further rows in doubt.
    """
    constraints = qp.constraints
    while True:
        bias = constraints.bias(beta, residual)
        violations = constraints.variable_violations(beta, residual, bias)
        is_clear = (violations < -CLEARANCE * qp.margin(bias)) & _idle(qp, beta)
        doubtful = is_bound & ~(is_clear & (constraints.bias_weights(beta, residual) == 0))
        if not doubtful.any():
            return residual, is_bound
        residual = np.where(doubtful, qp.residual(beta, doubtful), residual)
        is_bound = is_bound & ~doubtful
