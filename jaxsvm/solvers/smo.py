"""Sequential minimal optimisation on working sets.

Take a few hundred variables: the newer half of the last set, and the worst violators on each side.
Improve them in pairs on their own dense tile of Q, choosing each pair by the second-order rule of
Fan, Chen and Lin (2005). Then update the gradient of the other rows by matrix products, from only
the variables that moved. Rows that are far from violating are shrunk away until the round ends.
"""

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm import sizes
from jaxsvm.control import compiled, repeat
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import QP, Block
from jaxsvm.problem.tiles import Subset
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.settings import Goal

T = TypeVar("T")

# A working set is left once its violation falls by this factor: more would be undone by the next.
INNER_REDUCTION = float(os.environ.get("IR", 0.1))
# Bounds the time between returns to Python, and spaces out the cost of shrinking.
SETS_PER_SWEEP = int(os.environ.get("SS", 8))
SHRINK = float(os.environ.get("SH", 0.5))
STEPS_PER_VARIABLE = int(os.environ.get("SV", 4))
# A round ends once it has cost this many certificates, in case a shrunk row has come to matter.
ROUND_LENGTH = 10
# Candidates that enter the exact top-k, which is slow on long vectors.
SHORTLIST = 4096


class Progress(NamedTuple):
    beta: Array
    gradient: Array  # kept up to date on the active variables only
    active: Array
    newest: Array  # the variables that last joined the working set; `size` marks an empty place
    violation: Array
    steps: Array
    work: Array  # in kernel entries
    going: Array


def propose(
    qp: QP, goal: Goal, state: State, max_steps: Array, watch: Callable[[Array], bool]
) -> Proposal:
    """One round: sweep until the active rows are optimal, or a certificate is due."""
    progress = repeat(
        lambda progress: progress.going,
        lambda progress: _watched(_sweep(qp, goal, state, max_steps, progress), watch),
        _start(qp, state),
    )
    return _finish(progress)


def _watched(progress: Progress, watch: Callable[[Array], bool]) -> Progress:
    return progress if watch(progress.violation) else progress._replace(going=jnp.array(False))


@compiled()
def _start(qp: QP, state: State) -> Progress:
    return Progress(
        beta=state.beta,
        gradient=state.gradient,
        active=qp.constraints.movable,
        newest=jnp.full(sizes.WORKING_SET // 2, qp.size, jnp.int32),
        violation=state.violation,
        steps=jnp.int32(0),
        work=jnp.zeros_like(state.violation),
        going=jnp.array(True),
    )


@compiled()
def _finish(progress: Progress) -> Proposal:
    tracked = jnp.where(progress.active, progress.gradient, jnp.nan)
    return Proposal(progress.beta, progress.steps, tracked)


@compiled()
def _sweep(qp: QP, goal: Goal, state: State, max_steps: Array, progress: Progress) -> Progress:
    """Shrink, then solve a few working sets."""
    active = progress.active & (_could_violate(qp, progress) | ~goal.shrinking)
    rows = Subset.where(qp.per_row(active) > 0)
    rough_gram = qp.gram.single_precision()
    # Aim under the target, to leave room for the rounding that the certificate will reveal.
    target = 0.9 * state.target

    def on_tiles(compute: Callable[[QP], T]) -> T:
        if rough_gram is None:
            return compute(qp)
        rough = qp._replace(gram=rough_gram)
        return lax.cond(state.rough_tiles, lambda: compute(rough), lambda: compute(qp))

    def solve_working_set(carry: tuple[Array, Progress]) -> tuple[Array, Progress]:
        count, progress = carry
        chosen, newest = _select(qp, progress)
        valid = chosen < qp.size
        indices = jnp.where(valid, chosen, 0)
        block = on_tiles(lambda qp: qp.block(indices, valid, progress.beta, progress.gradient))
        solved, steps = _solve_block(block, target, max_steps - progress.steps)

        change = solved - block.beta
        moved = Subset.where(change != 0)
        columns = Subset(indices[moved.indices] % qp.n_rows, moved.count)
        update = on_tiles(
            lambda qp: qp.gram.few_columns(rows, columns, change[moved.indices]).astype(change.dtype)
        )
        beta = progress.beta.at[chosen].set(solved, mode="drop")
        gradient = progress.gradient - qp.per_variable(update) - qp.ridge * (beta - progress.beta)
        violation = _active_only(qp, progress).violation(beta, gradient)
        cost = rows.count.astype(beta.dtype) * moved.count.astype(beta.dtype)
        going = (violation > target) & (moved.count > 0) & (progress.steps + steps < max_steps)
        work = progress.work + cost + (steps * len(indices)).astype(beta.dtype)
        return count + 1, Progress(
            beta, gradient, active, newest, violation, progress.steps + steps, work, going
        )

    _, progress = lax.while_loop(
        lambda carry: carry[1].going & (carry[0] < SETS_PER_SWEEP),
        solve_working_set,
        (jnp.int32(0), progress._replace(active=active)),
    )
    step = progress.beta - state.beta
    certificate_cost = qp.n_rows * (step != 0).sum().astype(step.dtype)
    rough = state.rough_tiles & (rough_gram is not None)
    error = qp.rounding(step) * jnp.where(rough, _ROUGHNESS, 1)
    due = (progress.work > ROUND_LENGTH * certificate_cost) | (error > progress.violation)
    return progress._replace(going=progress.going & ~due)


_ROUGHNESS = float(jnp.finfo(jnp.float32).eps / jnp.finfo(jnp.float64).eps)


def _active_only(qp: QP, progress: Progress) -> Constraints:
    return qp.constraints._replace(groups=qp.constraints.groups & progress.active[None])


def _excess(qp: QP, progress: Progress) -> Array:
    """The gradient less the middle of its group's highest floor and lowest ceiling."""
    floors, ceilings = _active_only(qp, progress).bias_bounds(progress.beta, progress.gradient)
    middle = 0.5 * (floors.max(axis=1) + ceilings.min(axis=1))
    return progress.gradient - qp.constraints.spread(middle)


def _could_violate(qp: QP, progress: Progress) -> Array:
    pull = qp.constraints.pull(progress.beta, _excess(qp, progress))
    return pull >= -SHRINK * progress.violation


def _select(qp: QP, progress: Progress) -> tuple[Array, Array]:
    """The next working set, and the half of it that is new."""
    if qp.size <= sizes.WORKING_SET:
        return jnp.arange(qp.size, dtype=jnp.int32), progress.newest
    excess, beta = _excess(qp, progress), progress.beta
    # In units of the violation, so that float32 holds them.
    excess = (excess / progress.violation).astype(jnp.float32)
    available = progress.active.at[progress.newest].set(False, mode="drop")
    count = sizes.WORKING_SET // 4
    rising = _largest(excess, available & (beta < qp.constraints.upper), count)
    available = available.at[rising].set(False, mode="drop")
    falling = _largest(-excess, available & (beta > qp.constraints.lower), count)
    newest = jnp.concatenate([rising, falling])
    return jnp.concatenate([progress.newest, newest]), newest


def _largest(scores: Array, eligible: Array, count: int) -> Array:
    """The index of the largest score, and of nearly the next `count` − 1; the length if too few."""
    size, width = len(scores), min(len(scores), SHORTLIST)
    scores = jnp.where(eligible, scores, -jnp.inf)
    table = jnp.pad(scores, (0, -size % width), constant_values=-jnp.inf).reshape(-1, width)
    best, columns = lax.top_k(table.max(axis=0), count)
    rows = jnp.argmax(table[:, columns], axis=0).astype(jnp.int32)
    return jnp.where(best > -jnp.inf, rows * width + columns, size)


def _argmax(values: Array) -> tuple[Array, Array]:
    # Two plain reductions vectorise, and take a third of the time of `jnp.argmax` on a CPU.
    largest, last = values.max(), len(values) - 1
    return jnp.where(values == largest, jnp.arange(last + 1, dtype=jnp.int32), last).min(), largest


def _solve_block(block: Block, target: Array, max_steps: Array) -> tuple[Array, Array]:
    """Second-order SMO on a dense block. Returns its new β and the number of steps."""
    Q, constraints = block.Q, block.constraints
    lower, upper, diagonal = constraints.lower, constraints.upper, jnp.diagonal(block.Q)
    position = jnp.arange(len(Q), dtype=jnp.int32)
    # Stands in for zero or negative curvature, where the step runs to a bound.
    eps, tiny = jnp.finfo(Q.dtype).eps, jnp.finfo(Q.dtype).tiny
    least_curvature = jnp.maximum(eps * jnp.abs(diagonal).max(), tiny**0.25)

    start = constraints.violation(block.beta, block.gradient)
    target = jnp.maximum(target, INNER_REDUCTION * start)
    max_steps = jnp.minimum(max_steps, STEPS_PER_VARIABLE * sizes.WORKING_SET)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, gradient, _, steps = carry
        floors, ceilings = constraints.bias_bounds(beta, gradient)
        if len(floors) == 1:
            floors, ceilings = floors[0], ceilings[0]
        else:
            worst = jnp.argmax(floors.max(axis=1) - ceilings.min(axis=1))
            floors, ceilings = floors[worst], ceilings[worst]

        # Raise βᵢ and lower βⱼ by the same amount: i violates most, and j gains most with it.
        i, highest = _argmax(floors)
        slope = highest - ceilings
        curvature = jnp.maximum(diagonal[i] + diagonal - 2 * Q[i], least_curvature)
        j, _ = _argmax(jnp.where(slope > 0, slope * slope / curvature, -1))
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        length = jnp.clip(slope[j] / curvature[j], 0, jnp.minimum(room_i, room_j))
        length = jnp.where(slope[j] > 0, length, 0)

        # A variable that reaches its bound takes the bound's own value, free of rounding.
        new_i = jnp.where(length == room_i, upper[i], beta[i] + length)
        new_j = jnp.where(length == room_j, lower[j], beta[j] - length)
        beta = jnp.where(position == i, new_i, jnp.where(position == j, new_j, beta))
        return beta, gradient - length * (Q[i] - Q[j]), slope.max(), steps + 1

    beta, _, _, steps = lax.while_loop(
        lambda carry: (carry[2] > target) & (carry[3] < max_steps),
        step,
        (block.beta, block.gradient, start, jnp.int32(0)),
    )
    return beta, steps
