"""Rounds for many small problems at once in NumPy, which spreads Python's overhead over them all.

Each round is of one kind. The problems that want that kind take it together, and the others wait.
"""

from collections.abc import Callable

import numpy as np

from jaxsvm.gram.batches import select, with_part
from jaxsvm.problem.qp import QP
from jaxsvm.runtime import threads
from jaxsvm.solvers import smo
from jaxsvm.solvers.certificate import Proposal
from jaxsvm.solvers.plan import FIRST_BLOCK, Carry, Plan

# The steps × variables of one round. They take a CPU under a second, after which Ctrl-C is heard.
ROUND_WORK = 2**31
# The fixed cost of one SMO step, counted in variables.
STEP_OVERHEAD = 200


def next_round(
    one_round: Callable[[QP, Proposal, Carry], Carry], qp: QP, start: Proposal, carry: Carry
) -> Carry:
    """Apply `one_round` to the problems whose turn it is, and leave the others as they are."""
    served = _next_served(qp, carry[1])
    if len(served) == len(carry[1].going):
        return one_round(qp, start, carry)
    return with_part(carry, served, one_round(*select((qp, start, carry), served)))


def _next_served(qp: QP, plans: Plan) -> np.ndarray:
    """Return the indices of the problems for the next round, which are at least one per thread.

    Newton blocks go first, so that all the problems can then take their SMO steps together.
    """
    kind = plans.round[plans.going].max()
    waiting = np.flatnonzero(plans.going & (plans.round == kind))
    if kind >= FIRST_BLOCK:
        work = 0.5 * plans.block_size[waiting].astype(float) ** 3
    else:
        steps = np.minimum(plans.max_steps[waiting], smo.whole_budget(qp.size))
        work = steps * float(qp.size + STEP_OVERHEAD)
    n_affordable = (np.cumsum(work) <= ROUND_WORK).sum()
    return waiting[: max(n_affordable, threads.n_threads())]
