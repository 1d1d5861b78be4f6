"""Sequential minimal optimisation on working sets.

Take a few hundred variables: the newer half of the last set, and the worst violators on each side.
Improve them in pairs on their own dense tile of Q, choosing each pair by the second-order rule of
Fan, Chen and Lin (2005). Then update the gradient of the other rows by matrix products, from only
the variables that moved. Rows that are far from violating are shrunk away until the round ends.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm import sizes
from jaxsvm.control import compiled, repeat
from jaxsvm.problem.cache import Cache, Columns
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.gram import Gram, KernelGram
from jaxsvm.problem.qp import QP, Block
from jaxsvm.problem.tiles import Subset
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.settings import Goal

# A working set is left once its violation falls by this factor: more would be undone by the next.
INNER_REDUCTION = 0.2
# Or after this many steps for each of its variables.
STEPS_PER_VARIABLE = 4
# Bounds the time between returns to Python, and spaces out the cost of shrinking.
SETS_PER_SWEEP = 4
# A row is shrunk when it is this share of the violation clear of violating. Less costs more rounds.
SHRINK_MARGIN = 0.7
# How much larger rounding is in float32 tiles.
ROUGHNESS = float(jnp.finfo(jnp.float32).eps / jnp.finfo(jnp.float64).eps)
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
    qp: QP, goal: Goal, state: State, max_steps: Array, watch: Callable[[Array], bool], cache: Cache
) -> Proposal:
    """One round: sweep until the active rows are optimal, or a certificate is due."""

    def sweep(progress: Progress) -> Progress:
        progress, cache.columns = _sweep(qp, goal, state, max_steps, progress, cache.columns)
        return progress if watch(progress.violation) else progress._replace(going=jnp.array(False))

    start = _start(qp, state, sizes.working_set(qp.size, cached=cache.columns is not None))
    return _finish(repeat(lambda progress: progress.going, sweep, start))


@compiled("set_size")
def _start(qp: QP, state: State, set_size: int) -> Progress:
    return Progress(
        beta=state.beta,
        gradient=state.gradient,
        active=qp.constraints.movable,
        newest=jnp.full(set_size // 2, qp.size, jnp.int32),
        violation=state.violation,
        steps=jnp.int32(0),
        work=jnp.zeros_like(state.violation),
        going=jnp.array(True),
    )


@compiled()
def _finish(progress: Progress) -> Proposal:
    tracked = jnp.where(progress.active, progress.gradient, jnp.nan)
    return Proposal(progress.beta, progress.steps, tracked)


@compiled(consumes="cache")
def _sweep(
    qp: QP, goal: Goal, state: State, max_steps: Array, progress: Progress, cache: Columns | None
) -> tuple[Progress, Columns | None]:
    """Shrink, then solve a few working sets."""
    computes_tiles = cache is None and isinstance(qp.gram, KernelGram)
    active = progress.active
    if computes_tiles:  # stored columns are read whole, so shrinking would save nothing
        active &= _could_violate(qp, progress) | ~goal.shrinking
    rows = Subset.where(qp.per_row(active) > 0)
    rough_gram = qp.gram.single_precision() if computes_tiles else None
    # Aim under the target, to leave room for the rounding that the certificate will reveal.
    target, dtype = 0.9 * state.target, qp.linear.dtype

    def on_tiles(compute: Callable[[Gram], Array]) -> Array:
        if rough_gram is None:
            return compute(qp.gram)
        return lax.cond(
            state.rough_tiles, lambda: compute(rough_gram).astype(dtype), lambda: compute(qp.gram)
        )

    def solve_working_set(carry: tuple[Array, Progress, Any]) -> tuple[Array, Progress, Any]:
        count, progress, cache = carry
        chosen, newest = _select(qp, progress)
        valid = chosen < qp.size
        indices = jnp.where(valid, chosen, 0)
        members = indices % qp.n_rows
        if cache is None:
            K = on_tiles(lambda gram: gram.tile(members))
        else:
            cache = cache.fetch(qp.gram, members, valid)
            K = cache.tile(members)
        block = qp.block(indices, valid, progress.beta, progress.gradient, K)
        solved, steps = _solve_block(block, target, max_steps - progress.steps)

        moved = Subset.where(solved != block.beta)
        columns = Subset(members[moved.indices], moved.count)
        change = (solved - block.beta)[moved.indices]
        if cache is None:
            update = on_tiles(lambda gram: gram.few_columns(rows, columns, change))
        else:
            update = cache.combine(columns, change)
        beta = progress.beta.at[chosen].set(solved, mode="drop")
        gradient = progress.gradient - qp.per_variable(update) - qp.ridge * (beta - progress.beta)

        violation = _active_only(qp, progress).violation(beta, gradient)
        cost = rows.count.astype(dtype) * moved.count.astype(dtype) + steps * len(indices)
        steps += progress.steps
        going = (violation > target) & (moved.count > 0) & (steps < max_steps)
        work = progress.work + cost
        return (
            count + 1,
            Progress(beta, gradient, active, newest, violation, steps, work, going),
            cache,
        )

    n_sets = SETS_PER_SWEEP if computes_tiles else 4 * SETS_PER_SWEEP
    _, progress, cache = lax.while_loop(
        lambda carry: carry[1].going & (carry[0] < n_sets),
        solve_working_set,
        (jnp.int32(0), progress._replace(active=active), cache),
    )
    step = progress.beta - state.beta
    certificate_cost = qp.n_rows * (step != 0).sum().astype(step.dtype)
    rough = state.rough_tiles & (rough_gram is not None)
    error = qp.rounding(step) * jnp.where(rough, ROUGHNESS, 1)
    due = (progress.work > ROUND_LENGTH * certificate_cost) | (error > progress.violation)
    return progress._replace(going=progress.going & ~due), cache


def _active_only(qp: QP, progress: Progress) -> Constraints:
    return qp.constraints._replace(groups=qp.constraints.groups & progress.active[None])


def _excess(qp: QP, progress: Progress) -> Array:
    """The gradient less the middle of its group's highest floor and lowest ceiling."""
    floors, ceilings = _active_only(qp, progress).bias_bounds(progress.beta, progress.gradient)
    middle = 0.5 * (floors.max(axis=1) + ceilings.min(axis=1))
    return progress.gradient - qp.constraints.spread(middle)


def _could_violate(qp: QP, progress: Progress) -> Array:
    pull = qp.constraints.pull(progress.beta, _excess(qp, progress))
    return pull >= -SHRINK_MARGIN * progress.violation


def _select(qp: QP, progress: Progress) -> tuple[Array, Array]:
    """The next working set, and the half of it that is new."""
    set_size = 2 * len(progress.newest)
    if qp.size <= set_size:
        return jnp.arange(qp.size, dtype=jnp.int32), progress.newest
    excess, beta = _excess(qp, progress), progress.beta
    # In units of the violation, so that float32 holds them.
    excess = (excess / progress.violation).astype(jnp.float32)
    available = progress.active.at[progress.newest].set(False, mode="drop")
    count = set_size // 4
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
    max_steps = jnp.minimum(max_steps, STEPS_PER_VARIABLE * len(Q))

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

    first: tuple[Array, ...] = (block.beta, block.gradient, start, jnp.int32(0))
    beta, _, _, steps = lax.while_loop(
        lambda carry: (carry[2] > target) & (carry[3] < max_steps), step, first
    )
    return beta, steps
