"""SMO for one problem with few support vectors, on a working set that follows them.

    solve the problem on a sample of the rows
    while some variable violates the optimality conditions:
        solve the problem on the support vectors and the worst violators

This computes little more than the kernel values of the support vectors, and so is two or three
times quicker than storing the whole matrix. It gives up as soon as they prove to be many. Unlike
`chunking`, it has no cache of kernel rows, so it drops the variables that return to zero.
"""

import numpy as np

from jaxsvm.gram.matrices import KernelGram
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array
from jaxsvm.solvers import blocks, smo, smo_steps, violators
from jaxsvm.solvers.certificate import Proposal
from jaxsvm.solvers.settings import StoppingRule
from jaxsvm.solvers.tolerances import AIM, Tolerances

# With fewer rows than this, the whole matrix costs less than the turns do.
FEWEST_ROWS = 1500
# The number of rows in the sample, and the fewest violators that join in a turn.
SAMPLE = 128
# It gives up if the sample's solution has more than this share of support vectors, or leaves more
# than this share of all the rows a whole margin from where they should be.
SAMPLE_SHARE, ERROR_SHARE = 0.6, 0.03
# It also gives up once this share of all the rows are support vectors, or after so many turns.
SUPPORT_SHARE, MOST_TURNS = 0.12, 12


def suits(qp: QP) -> bool:
    """Say whether this is one problem of middling size, whose kernel values NumPy computes."""
    gram = qp.gram
    in_numpy = isinstance(gram, KernelGram) and gram.mesh is None and gram.kernel.has_numpy_form
    return qp.engine.is_native and in_numpy and FEWEST_ROWS <= qp.n_rows <= qp.engine.whole_set


def solve(qp: QP, start: Array, rule: StoppingRule) -> Proposal | None:
    """Return a point that SMO takes to be solved, or None if the support vectors are too many."""
    constraints, most_support = qp.constraints, SUPPORT_SHARE * qp.n_rows
    beta, steps = constraints.project(start), 0
    if np.count_nonzero(beta) > most_support / 2:
        return None
    residual, is_sample = qp.residual(beta, constraints.movable), not beta.any()
    sample = np.isin(np.arange(qp.n_rows), np.linspace(0, qp.n_rows - 1, SAMPLE, dtype=int))
    joining, bias = qp.per_variable(sample), constraints.bias(beta, residual)

    for _ in range(MOST_TURNS):
        target = Tolerances.at(qp, rule, beta, residual, bias).target
        chosen = (joining | (beta != 0)) & constraints.movable
        budget = np.minimum(rule.max_iter - steps, smo.whole_budget(int(chosen.sum())))
        limits = (target * AIM, budget, rule.shrinking)
        improved, taken = blocks.solve_part(
            smo_steps.improve, qp, chosen, int(chosen.sum()), beta, residual, *limits
        )
        n_support = int(np.count_nonzero(improved))
        if taken >= budget or n_support > (SAMPLE_SHARE * SAMPLE if is_sample else most_support):
            return None
        residual = residual - qp.quick_product(improved - beta, constraints.movable)
        beta, steps = improved, steps + int(taken)
        if constraints.violation(beta, residual) <= target:
            return Proposal.of(beta, steps)

        bias = constraints.bias(beta, residual)
        violations = constraints.variable_violations(beta, residual, bias)
        if is_sample and n_support and (violations > qp.margin(bias)).mean() > ERROR_SHARE:
            return None
        count = max(SAMPLE, n_support)
        joining, is_sample = violators.top(violations, np.array(count), count), False
    return None
