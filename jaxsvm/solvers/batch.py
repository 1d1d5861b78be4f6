"""The solver's loop for many small problems at once in NumPy, which shares Python's cost.

Each round is of one kind, for the problems that want it, and the others wait.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsvm.problem.batches import select, with_part
from jaxsvm.problem.qp import QP
from jaxsvm.runtime import threads
from jaxsvm.solvers import smo
from jaxsvm.solvers.certificate import State
from jaxsvm.solvers.plan import FIRST_BLOCK, Plan

# Steps × variables in one round on a CPU: under a second's work, after which Ctrl-C is heard.
ROUND_WORK = 2**31
# A step's fixed cost, in variables.
STEP_OVERHEAD = 200


def repeat_in_numpy(
    one_round: Callable[..., tuple[State, Plan]], qp: QP, start: Array, carry: tuple[State, Plan]
) -> tuple[State, Plan]:
    """Take rounds until every problem of a batch in NumPy has ended."""
    while carry[1].going.any():
        among = _next_served(qp, carry[1])
        if len(among) == len(carry[1].going):
            carry = one_round(qp, start, carry)
        else:
            part = one_round(*select((qp, start, carry), among))
            carry = with_part(carry, among, part)
    return carry


def _next_served(qp: QP, plans: Any) -> np.ndarray:
    """Blocks go first, so that all can then take their SMO steps together."""
    kind = plans.round[plans.going].max()
    among = np.flatnonzero(plans.going & (plans.round == kind))
    if kind >= FIRST_BLOCK:
        work = 0.5 * plans.block_size[among].astype(float) ** 3
    else:
        steps = np.minimum(plans.max_steps[among], smo.whole_budget(qp.size))
        work = steps * float(qp.size + STEP_OVERHEAD)
    return among[: max((np.cumsum(work) <= ROUND_WORK).sum(), threads.n_threads())]
