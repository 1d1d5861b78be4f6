"""The first round on a stored matrix, which for an ordinary problem is the only one.

It calls SMO and certifies the result. Only a point that fails goes on to `plan`'s rounds.
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.gram.batches import GramBatch
from jaxsvm.gram.matrices import StoredGram
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array
from jaxsvm.solvers import batched, plan, smo, smo_steps
from jaxsvm.solvers.certificate import Proposal, Tolerances
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Solution, Status
from jaxsvm.solvers.settings import StoppingRule

# The tolerance follows the solution, so SMO may have to go on to a target that has moved.
MOST_TURNS = 3
# Where every α is far under C, as on wide rows, a violation of `tol` leaves a large duality gap.
# Past this relative gap, SMO goes on towards a tenth of it.
LARGE_GAP = 0.02


class Unfinished(NamedTuple):
    """Where the later rounds go on from."""

    point: Proposal
    first_violation: Array  # which shows them how quick SMO has been


def suits(qp: QP) -> bool:
    """Whether SMO reads the whole problem in place, on the host."""
    gram = qp.gram
    is_stored = isinstance(gram, StoredGram) or (
        isinstance(gram, GramBatch) and not gram.is_partial
    )
    return qp.engine.on_host and is_stored and qp.size <= qp.engine.whole_set


def solve(qp: QP, start: Array, rule: StoppingRule, is_low_rank: bool) -> Solution | Unfinished:
    """Take as many steps as an ordinary problem needs, for one problem or a batch."""
    constraints, movable = qp.constraints, qp.constraints.movable
    beta, residual = start, qp.linear
    if start.any() or constraints.totals.any():
        beta = constraints.project(np.where(np.isfinite(start), start, 0))
        residual = qp.linear - qp.quick_product(beta, movable)
    first_beta, first_residual = beta, residual
    has_margin = qp.unit_per_bias.any()
    bias = constraints.bias(beta, residual) if has_margin else qp.unit_per_bias
    target = Tolerances.at(qp, rule, beta, residual, bias).target

    affordable = batched.ROUND_WORK // (beta[0].size * (qp.size + batched.STEP_OVERHEAD))
    ordinary = plan.ordinary_steps(qp, rule, is_low_rank)
    budget = min(*map(int, (rule.max_iter, ordinary, smo.whole_budget(qp.size))), affordable)
    steps, solution = np.zeros(beta.shape[1:], np.int32), None
    is_sound = rule.valid_input and np.isfinite(qp.gram.diagonal).all()
    for _ in range(MOST_TURNS if is_sound else 0):
        limits = (target * smo.AIM, budget - steps, rule.shrinking)
        beta, taken = smo_steps.improve(qp.whole_block(beta, residual), *limits)
        beta, steps = constraints.project(beta), steps + taken
        residual = qp.linear - qp.quick_product(beta, movable)

        bias, violation = constraints.bias(beta, residual), constraints.violation(beta, residual)
        tolerances = Tolerances.at(qp, rule, beta, residual, bias)
        target = tolerances.target
        is_solved = (violation <= target) & tolerances.count_as_solved(
            violation, tolerances.rounding
        )
        if is_solved.all() and np.isfinite(residual).all():
            gap = qp.duality_gap(beta, residual, bias)
            solution = Solution(beta, bias, residual, _solved(steps, violation, gap))
            if not (gap > LARGE_GAP).any():
                break
            wanted = np.maximum(violation * 0.1 * LARGE_GAP / gap, tolerances.rounding)
            target = np.where(gap > LARGE_GAP, wanted, np.inf)
        if (steps >= budget).any():
            break
    return solution or Unfinished(
        Proposal.of(beta, steps), constraints.violation(first_beta, first_residual)
    )


def _solved(steps: Array, violation: Array, gap: Array) -> Report:
    zeros = np.zeros_like(steps)
    status, solver = Name(zeros + Status.SOLVED.code, STATUS_NAMES), Name(zeros, SOLVER_NAMES)
    return Report(status, solver, steps, violation, gap)
