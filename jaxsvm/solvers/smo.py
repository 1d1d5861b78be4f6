"""Sequential minimal optimisation on working sets.

Take a few hundred variables: the newer half of the last set, and the worst violators on each side.
Improve them in pairs on their own dense tile of Q. Then update the gradient of the other rows by
matrix products, from only the variables that moved. Rows that are far from violating are shrunk
away until the round ends. A small problem is its own working set.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm import backends, sizes
from jaxsvm.control import bookkeeping, choose, compiled, pick, put, repeat, xp
from jaxsvm.problem.cache import CHUNK, Cache, Columns
from jaxsvm.problem.gram import Gram, KernelGram, stored
from jaxsvm.problem.qp import QP
from jaxsvm.problem.tiles import Subset
from jaxsvm.rows.matrix import lengths_of
from jaxsvm.solvers import pairs, ranking
from jaxsvm.solvers.certificate import Proposal, State
from jaxsvm.solvers.settings import Goal

# A working set is left once its violation falls by this factor: more would be undone by the next.
INNER_REDUCTION = 0.2
# Or after this many steps for each of its variables.
STEPS_PER_VARIABLE = 4
# The most in a set of sparse rows, whose own tile costs as if all were as long as the longest.
SPARSE_SET = 512
# Working sets in a sweep, which bounds the time between returns to Python. Shrinking comes between.
SETS_PER_SWEEP, SETS_WITHOUT_SHRINKING = 4, 16
# A row is shrunk when it is this share of the violation clear of violating. Less costs more rounds.
SHRINK_MARGIN = 0.7
# A round ends once it has cost this many certificates, in case a shrunk row has come to matter.
ROUND_LENGTH = 10


class Progress(NamedTuple):
    beta: Array
    gradient: Array  # kept up to date on the active variables only
    active: Array
    newest: Array  # the variables that last joined the working set; `size` marks an empty place
    middle: Array  # of each group's highest floor and lowest ceiling
    violation: Array
    steps: Array
    work: Array  # in kernel entries
    going: Array


def propose(
    qp: QP, goal: Goal, state: State, max_steps: Array, watch: Callable[[Array], bool], cache: Cache
) -> Proposal:
    """One round: sweep until the active rows are optimal, or a certificate is due."""

    def on_tiles(rough: bool) -> Proposal:
        gram = cache.select(rough)
        set_size = backends.current().working_set(qp.size, not isinstance(gram, KernelGram))
        if cache.columns is not None:
            set_size = sizes.cached_working_set(qp.size)
        elif isinstance(gram, KernelGram) and lengths_of(gram.rows) is not None:
            set_size = min(set_size, SPARSE_SET)
        # Stored columns are read whole, so shrinking would save nothing.
        shrinks = cache.columns is None and isinstance(gram, KernelGram) and set_size < qp.size
        # Aim under the target, to leave room for the rounding that the certificate will reveal.
        sweep_on = partial(_sweep, qp._replace(gram=gram), 0.9 * state.target, max_steps)

        def sweep(progress: Progress) -> Progress:
            rows = None
            if shrinks:
                progress, rows = _shrink(qp, goal, progress)
            progress, cache.columns = sweep_on(progress, rows, cache.columns)
            return _review(qp, state, progress, watch(progress.violation), rough=rough)

        start = _start(qp, state, set_size=set_size)
        return _finish(repeat(lambda progress: progress.going, sweep, start))

    if cache.rough is None:
        return on_tiles(rough=False)
    return choose(state.rough_tiles, [partial(on_tiles, False), partial(on_tiles, True)])


def _extremes(qp: QP, beta: Array, gradient: Array, active: Array) -> tuple[Array, Array]:
    """`middle` and `violation`, among the active variables."""
    constraints = qp.constraints._replace(groups=qp.constraints.groups & active[None])
    floors, ceilings = constraints.bias_bounds(beta, gradient)
    floor, ceiling = floors.max(axis=1), ceilings.min(axis=1)
    middle = 0.5 * (floor + ceiling)
    return xp.where(xp.isfinite(middle), middle, 0), (floor - ceiling).max()


@bookkeeping("set_size")
def _start(qp: QP, state: State, set_size: int) -> Progress:
    active = qp.constraints.movable
    return Progress(
        state.beta,
        state.gradient,
        active,
        xp.full(0 if set_size == qp.size else set_size // 2, qp.size, xp.int32),
        *_extremes(qp, state.beta, state.gradient, active),
        steps=xp.int32(0),
        work=xp.zeros_like(state.violation),
        going=xp.array(True),
    )


@bookkeeping()
def _shrink(qp: QP, goal: Goal, progress: Progress) -> tuple[Progress, Subset]:
    """Set aside the variables that are far from violating, and list the rows that remain."""
    excess = progress.gradient - qp.constraints.spread(progress.middle)
    near = qp.constraints.pull(progress.beta, excess) >= -SHRINK_MARGIN * progress.violation
    active = progress.active & (near | ~goal.shrinking)
    return progress._replace(active=active), qp.gram.listed(qp.per_row(active) > 0)


@bookkeeping("rough")
def _review(qp: QP, state: State, progress: Progress, in_time: Any, rough: bool) -> Progress:
    """End the round if its rounding, or the rows that it ignores, may have come to matter."""
    step = progress.beta - state.beta
    certificate_cost = qp.n_rows * (step != 0).sum().astype(step.dtype)
    roughness = float(xp.finfo(xp.float32).eps / xp.finfo(step.dtype).eps) if rough else 1
    due = progress.work > ROUND_LENGTH * certificate_cost
    due |= roughness * qp.rounding(step) > progress.violation
    return progress._replace(going=progress.going & ~due & in_time)


@bookkeeping()
def _finish(progress: Progress) -> Proposal:
    tracked = xp.where(progress.active, progress.gradient, xp.nan)
    return Proposal(progress.beta, progress.steps, tracked)


@compiled(consumes="cache", hot=True)
def _sweep(
    qp: QP,
    target: Array,
    max_steps: Array,
    progress: Progress,
    rows: Subset | None,
    cache: Columns | None,
) -> tuple[Progress, Columns | None]:
    """Solve a few working sets. `qp.gram` may be rounder than the rest."""
    gram, dtype, set_size = qp.gram, qp.linear.dtype, 2 * len(progress.newest) or qp.size

    def solve_set(carry: tuple[Array, Progress, Any]) -> tuple[Array, Progress, Any]:
        count, last, cache = carry
        excess = last.gradient - qp.constraints.spread(last.middle)
        limits = (
            last.violation,
            jnp.maximum(target, INNER_REDUCTION * last.violation),
            jnp.minimum(max_steps - last.steps, STEPS_PER_VARIABLE * set_size),
        )
        if set_size == qp.size:
            point = _improve_all(qp, last.beta, excess, limits)
            beta, newest, steps, n_moved = (
                point.beta,
                last.newest,
                point.steps,
                jnp.zeros((), dtype),
            )
            gradient = point.excess.astype(dtype) + qp.constraints.spread(last.middle)
        else:
            newest = _select(qp, last, excess)
            chosen = jnp.concatenate([last.newest, newest])
            beta, steps, columns, change, cache = _improve_set(
                qp, chosen, last.beta, excess, limits, cache
            )
            if cache is None:
                update = gram.few_columns(rows, columns, change)
            else:
                update = cache.combine(columns, change)
            update, n_moved = qp.per_variable(update.astype(dtype)), columns.count.astype(dtype)
            gradient = last.gradient - update - qp.ridge * (beta - last.beta)

        middle, violation = _extremes(qp, beta, gradient, last.active)
        n_rows = qp.n_rows if rows is None else rows.count.astype(dtype)
        work = last.work + n_rows * n_moved + steps.astype(dtype) * set_size
        total = last.steps + steps
        going = (violation > target) & (steps > 0) & (total < max_steps)
        progress = Progress(
            beta, gradient, last.active, newest, middle, violation, total, work, going
        )
        return count + 1, progress, cache

    n_sets = SETS_WITHOUT_SHRINKING if rows is None else SETS_PER_SWEEP
    return lax.while_loop(
        lambda carry: carry[1].going & (carry[0] < n_sets),
        solve_set,
        (jnp.int32(0), progress, cache),
    )[1:]


def _select(qp: QP, progress: Progress, excess: Array) -> Array:
    """The worst violators on each side that are not in the working set already."""
    beta, (lower, upper, _, _) = progress.beta, qp.constraints
    available = put(progress.active, progress.newest, False)
    rises = (beta < upper) & ((excess > 0) | (beta == lower))
    # In units of the violation, so that float32 holds them.
    pull = jnp.where(rises, excess, -excess) / progress.violation
    sides = available[None] & (rises[None] == jnp.array([[True], [False]]))
    return ranking.several(pull[None], sides, len(progress.newest) // 2).ravel()


def _likely_next(qp: QP, pull: Array, chosen: Array, cache: Columns) -> Array:
    """The uncached rows that are nearest to being chosen. A chunk costs the same, full or not."""
    held = cache.holds(qp.row_of(jnp.arange(qp.size, dtype=jnp.int32)))
    eligible = put(qp.constraints.movable & ~held, chosen, False)
    return ranking.several(pull[None], eligible[None], CHUNK)[0] % qp.n_rows


def _begin_at(beta: Array, excess: Array, gram: Gram) -> pairs.Point:
    return pairs.Point(beta, excess.astype(gram.diagonal.dtype), jnp.int32(0), jnp.array(True))


def _improve_all(qp: QP, beta: Array, excess: Array, limits: tuple[Array, ...]) -> pairs.Point:
    gram, position = stored(qp.gram), jnp.arange(qp.size, dtype=jnp.int32)
    ridge = qp.ridge.astype(gram.diagonal.dtype)

    def row_of(i: Array) -> Array:
        row = gram.row(qp.row_of(i))
        return qp.per_variable(row) + jnp.where(position == i, ridge, 0)

    diagonal = qp.per_variable(gram.diagonal) + ridge
    return pairs.improve(row_of, diagonal, qp.constraints, _begin_at(beta, excess, gram), *limits)


def _improve_set(
    qp: QP,
    chosen: Array,
    beta: Array,
    excess: Array,
    limits: tuple[Array, ...],
    cache: Columns | None,
) -> tuple[Array, Array, Subset, Array, Columns | None]:
    """The new β, the steps taken, the kernel rows whose β moved, by how much, and the cache."""
    valid = chosen < qp.size
    indices = jnp.where(valid, chosen, 0)
    members = qp.row_of(indices)
    if cache is None:
        K = qp.gram.tile(members)
    else:
        pull = qp.constraints.pull(beta, excess) / limits[0]
        cache = cache.fetch(qp.gram, members, valid, _likely_next(qp, pull, chosen, cache))
        K = cache.tile(members)
    ridge, position = pick(qp.ridge, indices).astype(K.dtype), jnp.arange(len(K), dtype=jnp.int32)

    def row_of(i: Array) -> Array:
        return pick(K, i) + jnp.where(position == i, ridge, 0)

    start = _begin_at(pick(beta, indices), pick(excess, indices), qp.gram)
    constraints = qp.constraints.take(indices, valid, beta)
    diagonal = jnp.where(valid, pick(qp.gram.diagonal, members) + ridge, 0)
    point = pairs.improve(row_of, diagonal, constraints, start, *limits)
    moved = Subset.where(point.beta != start.beta)
    columns = Subset(pick(members, moved.indices), moved.count)
    change = pick(point.beta - start.beta, moved.indices).astype(K.dtype)
    return put(beta, chosen, point.beta), point.steps, columns, change, cache
