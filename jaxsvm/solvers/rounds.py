"""The loop of a solve.

    while the status is "running":
        let the planned solver propose a point
        certify that point
        plan the next round

The first round only certifies the starting point. Known values run the loop in Python, and traced
ones make it a loop of XLA's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jax import named_scope

from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.qp import QP
from jaxsvm.runtime.arrays import in_library_of
from jaxsvm.runtime.control import switch, while_loop
from jaxsvm.runtime.deadline import OutOfTimeError
from jaxsvm.solvers import batched, blocks, chunking, newton, plan, smo
from jaxsvm.solvers.certificate import Proposal, State, certify, uncertified
from jaxsvm.solvers.interior_point import step_limit
from jaxsvm.solvers.monitor import Monitor
from jaxsvm.solvers.plan import Carry, Plan
from jaxsvm.solvers.report import Solution
from jaxsvm.solvers.settings import StoppingRule

# A low-rank step's passes over its vectors take about as long as this many more features.
PASSES_PER_STEP = 30


class Rounds(NamedTuple):
    """What all the rounds of one solve share."""

    solver: str
    rule: StoppingRule
    monitor: Monitor
    rounded: Gram | None = None  # the Gram matrix in float32, if SMO is to try that first
    on_card: QP | None = None  # a GPU's copy of the problem, if the GPU proposes the points

    def run(self, qp: QP, start: Proposal) -> Solution:
        """Go on from `start` until the solve ends."""
        step = partial(batched.next_round, self._one_round) if qp.is_batch else self._one_round
        with named_scope("rounds"):
            carry = while_loop(plan.is_going, partial(step, qp, start), plan.begin(qp, self.rule))
        return plan.finish(qp, self.rule, *carry, self.solver)

    def _one_round(self, qp: QP, start: Proposal, carry: Carry) -> Carry:
        """Propose a point, certify it, and plan the next round."""
        state, planned = carry
        proposers = [lambda: start, *self._proposers(self.on_card or qp, state, planned)]
        # The problems of a batch all want the same kind of round here.
        proposal = in_library_of(start, switch(planned.round.max(), proposers))
        state = self._certify_in_time(qp, state, proposal)
        in_time = self.monitor(state.violation)
        return plan.follow(qp, self.rule, state, planned, proposal.steps, in_time, self.solver)

    def _certify_in_time(self, qp: QP, state: State, proposal: Proposal) -> State:
        """Certify the proposal, or give that up if its products run past the deadline."""
        deadline = self.monitor.deadline
        timed = qp._replace(gram=qp.gram.until(deadline))
        is_all_on_host = qp.engine.on_host and self.on_card is None
        rounded = self.rounded.until(deadline) if self.rounded and is_all_on_host else None
        try:
            return certify(timed, self.rule, state, proposal, rounded)
        except OutOfTimeError:
            return uncertified(qp, state, proposal)

    def _proposers(self, qp: QP, state: State, planned: Plan) -> list[Callable[[], Proposal]]:
        """List the kinds of round that this solver has, from `plan.MAIN` on.

        XLA compiles all that are listed, so none is listed that the solver would never plan.
        """
        if self.solver in ("osqp", "primal"):
            from jaxsvm.solvers import osqp  # importing jaxopt is slow

            propose = osqp.propose_primal if self.solver == "primal" else osqp.propose_dual
            return [partial(propose, qp, state, planned.max_steps)]

        arguments = (qp, self.rule, state, planned.max_steps, self.monitor)
        main = partial(smo.propose, *arguments, self.rounded)
        if (loaded := qp.gram.loaded_rows()) is not None:
            main = partial(chunking.propose, *arguments, loaded)
        if self.solver == "smo":
            return [main]
        if self.solver == "newton":  # which never plans MAIN, but must keep its place
            main = partial(Proposal.of, state.beta, 0)
        return [main, *self._newton_proposers(qp, state, planned)]

    def _newton_proposers(
        self, qp: QP, state: State, planned: Plan
    ) -> list[Callable[[], Proposal]]:
        """List Newton's kinds of round. None can be interrupted, so the monitor sets its steps."""
        proposers: list[Callable[[], Proposal]] = []
        for capacity in blocks.capacities(qp):
            block = partial(newton.propose_block, qp, state, planned.block_size, capacity=capacity)
            work = state.beta.size * capacity**2
            proposers.append(partial(self.monitor.within_time, block, step_limit(capacity), work))
        if qp.features is not None:
            whole = partial(newton.propose_low_rank, qp, state)
            work = qp.size * (qp.features.shape[1] + PASSES_PER_STEP) ** 2
            proposers.append(partial(self.monitor.within_time, whole, step_limit(qp.size), work))
        return proposers
