"""SMO for a batch of pairs of classes, on working sets that only grow: Vapnik's chunking.

    while some variable violates the optimality conditions:
        add the worst violators to the working set, which computes their rows of the kernel matrix
        improve the working set
        update the residual of the other variables

A pair computes little more than the rows of its support vectors, and none of them twice.
"""

import numpy as np

from jaxsvm.gram.batches import GramBatch, select, with_part
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import Array, top
from jaxsvm.solvers import blocks, smo, smo_steps
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.settings import StoppingRule

# In a turn, each side of a working set gains this share of its support vectors, or so many rows.
# More would take fewer turns, and more rows that turn out to be no support vectors.
GROWTH, LEAST_GROWTH = 0.4, 10


def propose(
    qp: QP, rule: StoppingRule, state: State, max_steps: Array, monitor: Monitor
) -> Proposal:
    """One round, in NumPy. The working sets begin as the rows that are already computed."""

    def grow(
        qp: QP, beta: Array, residual: Array, final: Array, budget: Array
    ) -> tuple[Array, Array]:
        """The problems' β, and what is left of their budgets of steps."""
        assert isinstance(qp.gram, GramBatch)
        constraints = qp.constraints
        chosen, going = qp.gram.loaded & constraints.movable, budget > 0
        # Any other variable is at zero, from where it can move one way.
        direction = np.sign(constraints.lower + constraints.upper) * ~chosen
        has_grown = going
        while going.all():
            urgency = direction * (residual - constraints.spread(constraints.bias(beta, residual)))
            worst = urgency.max(axis=0)
            if not monitor(worst):
                return beta, budget
            count = np.maximum(GROWTH * np.count_nonzero(beta, axis=0), LEAST_GROWTH).astype(int)
            is_short = grows = np.zeros_like(going)
            # As many that would rise as would fall, since a step needs one of each.
            for side in (direction > 0, direction < 0):
                joining = side & (urgency > 0)
                if (many := np.count_nonzero(joining, axis=0) > count).any():
                    own = select(urgency, many) * select(side, many)
                    joining[:, many] = top(own, count[many], count[many].max())
                chosen, is_short = chosen | joining, is_short | many
                grows = grows | joining.any(axis=0)
            direction *= ~chosen

            # While violators are still outside, the next turn would undo an exact solution.
            target = np.maximum(final, is_short * smo.INNER_REDUCTION * worst)
            limits: tuple[Array, ...] = (
                target,
                np.minimum(budget, smo.whole_budget(qp.size)),
                rule.shrinking,
            )
            improved, steps = blocks.solve_part(
                smo_steps.improve, qp, chosen, qp.size, beta, residual, *limits
            )
            residual = residual - qp.quick_product(improved - beta, constraints.movable)
            beta, budget = improved, budget - steps
            # After two turns with no new row, the certificate decides.
            going = (is_short | ((steps > 0) & (grows | has_grown))) & (budget > 0)
            has_grown = grows
        if not going.any():
            return beta, budget
        rest = grow(*select((qp, beta, residual, final, budget), going))
        return with_part((beta, budget), going, rest)

    beta, left = grow(qp, state.beta, state.residual, state.target * smo.AIM, max_steps)
    return Proposal.of(beta, max_steps - left)
