"""Rounds for many small problems at once in NumPy, which shares Python's cost.

Each round is of one kind, for the problems that want it, and the others wait.
"""

from collections.abc import Callable

import numpy as np

from jaxsvm.gram.batches import select, with_part
from jaxsvm.problem.qp import QP
from jaxsvm.runtime import threads
from jaxsvm.solvers import smo
from jaxsvm.solvers.certificate import Proposal
from jaxsvm.solvers.plan import FIRST_BLOCK, Carry, Plan

# Steps × variables in one round on a CPU: under a second's work, after which Ctrl-C is heard.
ROUND_WORK = 2**31
# A step's fixed cost, in variables.
STEP_OVERHEAD = 200


def next_round(
    one_round: Callable[[QP, Proposal, Carry], Carry], qp: QP, start: Proposal, carry: Carry
) -> Carry:
    among = _next_served(qp, carry[1])
    if len(among) == len(carry[1].going):
        return one_round(qp, start, carry)
    return with_part(carry, among, one_round(*select((qp, start, carry), among)))


def _next_served(qp: QP, plans: Plan) -> np.ndarray:
    """Blocks go first, so that all can then take their SMO steps together."""
    kind = plans.round[plans.going].max()
    among = np.flatnonzero(plans.going & (plans.round == kind))
    if kind >= FIRST_BLOCK:
        work = 0.5 * plans.block_size[among].astype(float) ** 3
    else:
        steps = np.minimum(plans.max_steps[among], smo.whole_budget(qp.size))
        work = steps * float(qp.size + STEP_OVERHEAD)
    return among[: max((np.cumsum(work) <= ROUND_WORK).sum(), threads.n_threads())]
