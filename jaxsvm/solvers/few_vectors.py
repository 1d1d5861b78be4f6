"""A start for a problem with few support vectors, from a working set that follows them.

    solve a sample of the rows
    while some variable violates the optimality conditions:
        solve the support vectors and the worst violators

It computes little more than the support vectors' kernel values, where a stored matrix has all.
"""

import numpy as np

from jaxsvm.gram.matrices import KernelGram
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, put, top
from jaxsvm.solvers import smo, smo_steps
from jaxsvm.solvers.certificate import Proposal, Tolerances
from jaxsvm.solvers.settings import StoppingRule

# With fewer rows the whole matrix costs less than the turns do, and with more `smo` does as well.
FEWEST_ROWS, MOST_ROWS = 1500, 8192
# The rows of the sample, and the fewest violators that join in a turn.
SAMPLE = 128
# It gives up if the sample's solution has more than this share of support vectors, or leaves more
# than this share of all the rows a whole margin from where they should be.
SAMPLE_SHARE, ERROR_SHARE = 0.6, 0.03
# It gives up too once this share of all the variables are support vectors, or after so many turns.
SUPPORT_SHARE, MOST_TURNS = 0.12, 12


def suits(qp: QP, rule: StoppingRule) -> bool:
    """Whether it is one problem, large enough, whose kernel values the host computes itself."""
    gram, on_host = qp.gram, qp.engine.on_host and qp.engine.is_native and bool(rule.valid_input)
    is_own = isinstance(gram, KernelGram) and gram.mesh is None and gram.kernel.has_numpy_form
    return on_host and is_own and FEWEST_ROWS <= qp.n_rows <= MOST_ROWS


def solve(qp: QP, start: Array, rule: StoppingRule) -> Proposal | None:
    """A point that SMO takes for solved, or None if it gives up."""
    constraints, most = qp.constraints, SUPPORT_SHARE * qp.n_rows
    beta, steps = constraints.project(np.where(np.isfinite(start), start, 0)), 0
    if np.count_nonzero(beta) > most / 2:
        return None
    residual = qp.linear - qp.quick_product(beta, constraints.movable)
    is_cold, joining = not beta.any(), np.zeros(qp.n_rows, bool)
    joining[np.linspace(0, qp.n_rows - 1, SAMPLE).astype(int)] = True
    joining, bias = qp.per_variable(joining), constraints.bias(beta, residual)
    for turn in range(MOST_TURNS):
        target = Tolerances.at(qp, rule, beta, residual, bias).target
        chosen = np.flatnonzero((joining | (beta != 0)) & constraints.movable)
        block = qp.block(chosen, np.ones(len(chosen), bool), beta, residual)
        budget = np.minimum(rule.max_iter - steps, smo.whole_budget(len(chosen)))
        improved, taken = smo_steps.improve(block, target * smo.AIM, budget, rule.shrinking)
        is_sample, n_support = is_cold and not turn, np.count_nonzero(improved)
        if taken >= budget or n_support > (SAMPLE_SHARE * SAMPLE if is_sample else most):
            return None
        move, steps = np.zeros_like(beta), steps + int(taken)
        move[chosen] = improved - beta[chosen]
        beta = put(beta, chosen, improved)
        residual = residual - qp.quick_product(move, constraints.movable)

        bias = constraints.bias(beta, residual)
        if constraints.violation(beta, residual) <= target:
            return Proposal.of(beta, steps)
        violations = constraints.own_violations(beta, residual - constraints.spread(bias))
        if is_sample and n_support and (violations > qp.margin(bias)).mean() > ERROR_SHARE:
            return None
        count = np.array(max(SAMPLE, n_support))
        joining = top(violations, count, int(count))
    return None
