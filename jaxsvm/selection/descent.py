"""Gradient descent on the validation loss."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxsvm.gram.offsets import without_offset
from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array, in_jax, in_library_of, in_one_library, is_traced, namespace
from jaxsvm.runtime.compiling import compiled, full_precision
from jaxsvm.runtime.control import choose, one_at_a_time, repeat
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.selection import quasi_newton
from jaxsvm.selection.objective import Evaluation, Objective
from jaxsvm.selection.space import Coordinates, Hyperparameters, Space
from jaxsvm.solvers.settings import Settings

if TYPE_CHECKING:
    import optax

# The default optimiser stops after PATIENCE steps in a row that gain under this share of the loss.
LEAST_GAIN, PATIENCE = 1e-3, 3
# It also stops rather than try a point this near the best, in every coordinate.
LEAST_MOVE = 0.01
# Losses within this share of each other are tied, and the earlier point wins rather than rounding.
TIE = 1e-8


class History(NamedTuple):
    """Each point that was tried, in order. Under `jit`, unused places hold NaN."""

    params: dict[str, Array]
    loss: Array  # infinite where a fit did not converge


class Descent(NamedTuple):
    """The best point found."""

    point: Hyperparameters
    history: History
    loss: Array
    value: Array  # the loss with its penalty
    scores: Array  # held out, in the order of the cross-validation's `y`


class _Search(NamedTuple):
    n_tried: Array
    next: Coordinates
    best: Evaluation
    optimizer_state: Any
    idle: Array  # steps since the last real gain
    tried: Coordinates
    losses: Array
    going: Array


def descend(
    objective: Objective,
    X: Matrix,
    starts: Sequence[Mapping[str, ArrayLike]],
    max_steps: int,
    settings: Settings,
    optimizer: "optax.GradientTransformation | None" = None,
    visit: Callable[[Descent], None] | None = None,
) -> Descent:
    """From the best of the space's own start and `starts`.

    With known values, `visit` is shown each point as if it were the best.
    """
    points = [objective.space.encode(changes) for changes in ({}, *starts)]
    objective, X, points = in_one_library(lax.stop_gradient((objective, X, points)))

    def run(objective: Objective, X: Matrix, points: list[Coordinates]) -> tuple[Descent, Array]:
        on_host = namespace(X) is np  # whose compiled parts each ask for their own precision
        precision = contextlib.nullcontext() if on_host else full_precision()
        with settings.running("tuning", len(points) + max_steps, on_host), precision:
            X = without_offset(objective.space.start.kernel, X)
            search = _descend(objective, X, points, optimizer, max_steps, settings, visit)
            return _results(objective, search), search.n_tried

    found, n_tried = one_at_a_time(run, objective, X, points)
    if is_traced(n_tried):
        history = jax.tree.map(partial(_blanked_from, n_tried), found.history)
    else:
        history = jax.tree.map(lambda leaf: leaf[:n_tried], found.history)
    return found._replace(history=history)


def _descend(
    objective: Objective,
    X: Matrix,
    points: list[Coordinates],
    optimizer: "optax.GradientTransformation | None",
    max_steps: int,
    settings: Settings,
    visit: Callable[[Descent], None] | None,
) -> _Search:
    """Try each of `points`, and then take steps from the best of them."""
    starts, search = _begin(objective, points, length=len(points) + max_steps)
    if optimizer is not None:
        search = search._replace(optimizer_state=optimizer.init(in_jax(points[0])))
    fitter = objective.fitter(X, settings.quiet())

    def step(search: _Search) -> _Search:
        point = objective.evaluate(fitter, search.next, search.best.fits)
        if visit is not None:
            visit(_results(objective, search._replace(best=point)))
        search, point, action = _record(search, point, starts, may_stop=optimizer is None)
        if settings.progress.bar is not None:
            settings.progress.advance(note=f"validation loss {search.best.loss:.4g}")
        if not settings.deadline.in_time:
            return search._replace(going=np.array(False))

        def move() -> _Search:
            slope = objective.gradient(fitter, point)
            xp = namespace(point.value)
            is_finite = xp.isfinite(quasi_newton.flattened(slope)).all()
            moved = by_slope(slope)
            best = moved.best._replace(loss=xp.where(is_finite, moved.best.loss, xp.nan))
            return moved._replace(best=best, going=moved.going & is_finite)

        def by_slope(slope: Coordinates) -> _Search:
            if optimizer is None:
                return _move(objective.space, search, point, slope)
            # Its own evaluations are compiled, and have no clock.
            within = dataclasses.replace(settings.quiet(), deadline=Deadline())
            moved = _move_by_optax(objective, X, search, point, slope, optimizer, within)
            return in_library_of(point.value, moved)

        return choose(action, [lambda: search, move])

    return repeat(lambda search: search.going, step, search)


def _begin(
    objective: Objective, points: list[Coordinates], length: int
) -> tuple[Coordinates, _Search]:
    xp, first, dtype = namespace(points), points[0], objective.validation.y.dtype
    worst = xp.asarray(xp.inf, dtype)
    tasks = objective.validation.tasks
    zeros = xp.zeros((*tasks.splits.shape, tasks.size), dtype)
    fits = Expansion(zeros, zeros[..., 0], zeros[..., 0] + 1)
    scores = xp.zeros(tasks.scored.shape, dtype)
    search = _Search(
        n_tried=xp.int32(0),
        next=first,
        best=Evaluation(first, fits, scores, worst, worst, (first, scores)),
        optimizer_state=quasi_newton.init(first),
        idle=xp.int32(0),
        tried=jax.tree.map(lambda leaf: xp.zeros((length, *leaf.shape), dtype), first),
        losses=xp.zeros(length, dtype),
        going=xp.array(True),
    )
    clipped = map(objective.space.clip, points)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *clipped), search


def _record(
    search: _Search, point: Evaluation, starts: Coordinates, may_stop: bool
) -> tuple[_Search, Evaluation, Array]:
    """The search after an evaluation, the point to move on from, and 1 if a move is due."""

    xp = namespace(point.value)

    def either(condition: Array, this: Evaluation, that: Evaluation) -> Evaluation:
        return choose(condition, [lambda: that, lambda: this])

    def append(record: Array, new: Array) -> Array:
        is_next = xp.arange(len(record), dtype=xp.int32) == search.n_tried
        return xp.where(is_next.reshape(-1, *[1] * new.ndim), new[None], record)

    count, n_starts = search.n_tried + 1, len(jax.tree.leaves(starts)[0])
    best = either(point.value + TIE * xp.abs(point.value) < search.best.value, point, search.best)
    gained = point.value + LEAST_GAIN * xp.abs(point.value) < search.best.value
    idle = xp.where(gained | (count <= n_starts), 0, search.idle + 1)
    hopeless = (count >= n_starts) & xp.isinf(best.value)
    going = (count < len(search.losses)) & ~hopeless & ~((idle >= PATIENCE) & may_stop)
    search = search._replace(
        n_tried=count,
        next=jax.tree.map(lambda leaf: leaf[xp.minimum(count, n_starts - 1)], starts),
        best=best,
        idle=idle,
        tried=jax.tree.map(append, search.tried, point.coordinates),
        losses=append(search.losses, point.loss),
        going=going,
    )
    action = (going & (count >= n_starts)).astype(xp.int32)
    return search, either(count == n_starts, best, point), action


def _move(space: Space, search: _Search, point: Evaluation, slope: Coordinates) -> _Search:
    xp = namespace(point.value)
    updates, state = quasi_newton.update(
        slope, search.optimizer_state, point.coordinates, value=point.value
    )
    following = space.clip(jax.tree.map(xp.add, point.coordinates, updates))
    move = quasi_newton.flattened(following) - quasi_newton.flattened(search.best.coordinates)
    going = xp.abs(move).max() > LEAST_MOVE
    return search._replace(next=following, optimizer_state=state, going=going)


@compiled("optimizer", "settings")
def _move_by_optax(
    objective: Objective,
    X: Matrix,
    search: _Search,
    point: Evaluation,
    slope: Coordinates,
    optimizer: "optax.GradientTransformation",
    settings: Settings,
) -> _Search:
    """It never stops for a short step, since a schedule may begin with steps of zero."""
    import optax  # slow to import, and the default optimiser does without it

    extras = {
        "value": point.value,
        "grad": slope,
        "value_fn": objective.as_function(X, search.best.fits, settings),
    }
    updates, state = optax.with_extra_args_support(optimizer).update(
        slope, search.optimizer_state, point.coordinates, **extras
    )
    following = objective.space.clip(optax.apply_updates(point.coordinates, updates))
    return search._replace(next=following, optimizer_state=state)


def _results(objective: Objective, search: _Search) -> Descent:
    space, best = objective.space, search.best
    tried = space.decode(search.tried).by_name()
    history = History({name: tried[name] for name in search.tried}, search.losses)
    scores = best.scores.ravel()[objective.validation.places]
    return Descent(space.decode(best.coordinates), history, best.loss, best.value, scores)


def _blanked_from(count: Array, record: Array) -> Array:
    is_used = jnp.arange(len(record), dtype=count.dtype) < count
    return jnp.where(is_used.reshape(-1, *[1] * (record.ndim - 1)), record, jnp.nan)
