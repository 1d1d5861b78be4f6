"""SMO for a batch of pairs of classes, on working sets that only grow. This is Vapnik's chunking.

    while some variable violates the optimality conditions:
        add the worst violators to the working set, which computes their rows of the kernel matrix
        improve the working set
        update the residual of the other variables

The batch keeps every row that it computes. So a pair computes little more than the rows of its
support vectors, and none of them twice.
"""

import numpy as np

from jaxsvm.gram.batches import select, with_part
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array
from jaxsvm.solvers import blocks, smo, smo_steps, violators
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.settings import StoppingRule
from jaxsvm.solvers.tolerances import AIM

# In a turn, each side of a working set gains this share of its support vectors, or so many rows.
# More would take fewer turns, but would compute more rows that turn out not to be needed.
GROWTH, LEAST_GROWTH = 0.4, 10


def propose(
    qp: QP, rule: StoppingRule, state: State, max_steps: Array, monitor: Monitor, loaded: Array
) -> Proposal:
    """Run one round on the host. The working sets begin as the rows that are `loaded` already."""
    point = (loaded & qp.constraints.movable, state.beta, state.residual)
    beta, steps_left = _grow(qp, *point, state.target * AIM, max_steps, rule.shrinking, monitor)
    return Proposal.of(beta, max_steps - steps_left)


def _grow(
    qp: QP,
    chosen: Array,
    beta: Array,
    residual: Array,
    goal: Array,
    budget: Array,
    shrinking: Array,
    monitor: Monitor,
) -> tuple[Array, Array]:
    """Bring each problem's violation under `goal`, and return β and the steps that are left.

    `chosen` is the mask of the working sets. Whenever some of the problems end, the rest go on as
    a smaller batch.
    """
    constraints, going = qp.constraints, budget > 0
    # A variable outside the working set is at zero, from where it can only rise or only fall.
    direction, grew_before = np.sign(constraints.lower + constraints.upper) * ~chosen, going
    while going.all():
        violations = direction * (residual - constraints.spread(constraints.bias(beta, residual)))
        worst = violations.max(axis=0)
        if not monitor(worst):
            return beta, budget
        joining, has_more = _worst_violators(beta, violations, direction)
        chosen, direction = chosen | joining, direction * ~joining

        # While violators are still outside, the next turn would undo an exact solution.
        target = np.maximum(goal, has_more * smo.INNER_REDUCTION * worst)
        most_steps: Array = np.minimum(budget, smo.whole_budget(qp.size))
        improved, steps = blocks.solve_part(
            smo_steps.improve, qp, chosen, qp.size, beta, residual, target, most_steps, shrinking
        )
        residual = residual - qp.quick_product(improved - beta, constraints.movable)
        beta, budget, grew = improved, budget - steps, joining.any(axis=0)
        # After two turns with no new row, the certificate decides.
        going = (has_more | ((steps > 0) & (grew | grew_before))) & (budget > 0)
        grew_before = grew
    if not going.any():
        return beta, budget
    rest = _grow(*select((qp, chosen, beta, residual, goal, budget), going), shrinking, monitor)
    return with_part((beta, budget), going, rest)


def _worst_violators(beta: Array, violations: Array, direction: Array) -> tuple[Array, Array]:
    """Return the mask of the variables that join, and whether each problem has more violators.

    As many may join to rise as to fall, since a step needs one of each.
    """
    count = np.maximum(GROWTH * np.count_nonzero(beta, axis=0), LEAST_GROWTH).astype(int)
    joining, has_more = violations > 0, np.zeros(len(count), bool)
    for side in (direction > 0, direction < 0):
        crowded = np.count_nonzero(side & joining, axis=0) > count
        if crowded.any():
            scores, on_side = select((violations, side), crowded)
            is_worst = violators.top(scores * on_side, count[crowded], count[crowded].max())
            joining[:, crowded] &= is_worst | ~on_side
            has_more |= crowded
    return joining, has_more
