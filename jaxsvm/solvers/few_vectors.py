"""A test of whether a problem has few support vectors, which solves it on a sample of its rows.

If they are few, SMO with a small working set computes little more than their kernel values. That
is several times quicker than storing the whole matrix, which is quicker if they are many.
"""

import numpy as np

from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, put
from jaxsvm.runtime.sizes import SAMPLE_ROWS
from jaxsvm.solvers import smo, smo_steps
from jaxsvm.solvers.certificate import Proposal
from jaxsvm.solvers.settings import StoppingRule
from jaxsvm.solvers.tolerances import Tolerances

# With fewer rows than this, the whole matrix costs less than SMO's working sets do.
FEWEST_ROWS = 1500
# The working set of a problem that passes the test. Sets of 128 and of 256 take a fifth longer.
WORKING_SET = 192
# The test fails if more than this share of the sample become support vectors. From a cold start, it
# also fails if over the second share of all the rows are left a whole margin from their place.
SAMPLE_SHARE, ERROR_SHARE = 0.6, 0.03
# It fails at once if more than this share of the rows are support vectors of the start.
SUPPORT_SHARE = 0.06


def suits(qp: QP) -> bool:
    """Say whether this is one problem of middling size, whose kernel values NumPy computes."""
    source = qp.gram.source
    in_numpy = source is not None and source.kernel.has_numpy_form
    return in_numpy and FEWEST_ROWS <= qp.n_rows <= qp.engine.whole_set


def solve_sample(qp: QP, start: Array, rule: StoppingRule) -> Proposal | None:
    """Improve the start on a sample of the rows, or return None if support vectors seem many."""
    constraints, beta = qp.constraints, qp.constraints.project(start)
    n_support = np.count_nonzero(beta)
    if n_support > SUPPORT_SHARE * qp.n_rows or not constraints.movable.any():
        return None
    rows = np.flatnonzero(qp.rows_in(constraints.movable))
    in_sample = np.zeros(qp.n_rows, bool)
    in_sample[rows[np.linspace(0, len(rows) - 1, SAMPLE_ROWS, dtype=int)]] = True
    chosen = (qp.per_variable(in_sample) | (beta != 0)) & constraints.movable
    indices, residual = np.flatnonzero(chosen), qp.residual(beta, constraints.movable)
    target = Tolerances.at(qp, rule, beta, residual, constraints.bias(beta, residual)).target
    budget: Array = np.minimum(rule.max_iter, smo.whole_budget(SAMPLE_ROWS))
    solved, steps = smo_steps.improve(
        qp.block(indices, beta, residual), target, budget, rule.shrinking
    )
    if steps >= budget or np.count_nonzero(solved) - n_support > SAMPLE_SHARE * SAMPLE_ROWS:
        return None

    beta = put(beta, indices, solved)
    if n_support == 0 and solved.any():
        residual = qp.residual(beta, constraints.movable)
        bias = constraints.bias(beta, residual)
        is_far_off = constraints.variable_violations(beta, residual, bias) > qp.margin(bias)
        if is_far_off.mean() > ERROR_SHARE:
            return None
    return Proposal.of(beta, steps)
