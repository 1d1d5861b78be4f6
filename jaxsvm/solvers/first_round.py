"""The first round on a stored matrix, which for an ordinary problem is the only one.

It runs SMO, computes the residual afresh, and holds the point to the certificate's tolerances. It
keeps no history and plans nothing, which saves a third of the time of a small fit. A point that
fails goes on to the loop in `rounds`.
"""

import numpy as np

from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array
from jaxsvm.solvers import batched, plan, smo, smo_steps
from jaxsvm.solvers.certificate import Proposal
from jaxsvm.solvers.report import Report, Solution, Status
from jaxsvm.solvers.settings import StoppingRule
from jaxsvm.solvers.tolerances import AIM, Tolerances

# The target depends on the solution, so SMO may run up to this many times as the target moves.
MOST_TURNS = 3
# Where every α is far under C, as on wide rows, a violation of `tol` leaves a large duality gap.
# Past this relative gap, SMO goes on towards a tenth of it.
LARGE_GAP = 0.02


def suits(qp: QP) -> bool:
    """Say whether SMO can read the whole matrix in place, and that matrix has not overflowed."""
    is_whole = qp.gram.is_stored and qp.gram.loaded_rows() is None
    return is_whole and qp.size <= qp.engine.whole_set and bool(np.isfinite(qp.gram.diagonal).all())


def solve(qp: QP, start: Array, rule: StoppingRule) -> Solution | Proposal:
    """Take as many steps as an ordinary problem needs, for one problem or a batch.

    The result is the solution, or else the point from which the later rounds should go on.
    """
    constraints, beta, residual = qp.constraints, start, qp.linear
    if start.any() or constraints.totals.any():
        beta = constraints.project(start)
        residual = qp.residual(beta, constraints.movable)
    # The target needs the bias only where the margin depends on it.
    bias = constraints.bias(beta, residual) if qp.unit_per_bias.any() else qp.unit_per_bias
    target = Tolerances.at(qp, rule, beta, residual, bias).target

    budget, steps, solution = _budget(qp, rule), np.zeros(beta.shape[1:], np.int32), None
    for _ in range(MOST_TURNS):
        block = qp.whole_block(beta, residual)
        beta, taken = smo_steps.improve(block, target * AIM, budget - steps, rule.shrinking)
        beta, steps = constraints.project(beta), steps + taken
        residual = qp.residual(beta, constraints.movable)
        solved, target = _judge(qp, rule, beta, residual, steps)
        solution = solved or solution
        if (target == np.inf).all() or (steps >= budget).any():
            break
    return solution or Proposal.of(beta, steps)


def _budget(qp: QP, rule: StoppingRule) -> int:
    """Return the most steps to take, which are few enough that Ctrl-C is soon heard."""
    n_problems = qp.linear[0].size
    affordable = batched.ROUND_WORK // (n_problems * (qp.size + batched.STEP_OVERHEAD))
    limits = (rule.max_iter, plan.ordinary_steps(qp, rule), smo.whole_budget(qp.size), affordable)
    return min(map(int, limits))


def _judge(
    qp: QP, rule: StoppingRule, beta: Array, residual: Array, steps: Array
) -> tuple[Solution | None, Array]:
    """Return the solution if every problem is solved, and the target for any further steps.

    The target is infinite for a problem that needs none.
    """
    bias, violation = qp.constraints.bias(beta, residual), qp.constraints.violation(beta, residual)
    tolerances = Tolerances.at(qp, rule, beta, residual, bias)
    is_near = violation <= tolerances.target
    is_solved = is_near & tolerances.count_as_solved(violation, tolerances.rounding)
    if not (is_solved.all() and np.isfinite(residual).all()):
        return None, tolerances.target
    gap, smo_code = qp.duality_gap(beta, residual, bias), np.zeros_like(steps)
    report = Report.of(np.full_like(steps, Status.SOLVED), smo_code, steps, violation, gap)
    tighter = np.maximum(violation * 0.1 * LARGE_GAP / gap, tolerances.rounding)
    return Solution(beta, bias, residual, report), np.where(gap > LARGE_GAP, tighter, np.inf)
