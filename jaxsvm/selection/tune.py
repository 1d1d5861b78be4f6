"""Gradient descent on the validation loss."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel
from jaxsvm.models.fit import fit_svc, fit_svr, settings_for
from jaxsvm.models.multiclass import fit_multiclass
from jaxsvm.models.offsets import without_offset
from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.control import (
    as_arrays,
    bookkeeping,
    choose,
    compiled,
    is_traced,
    one_at_a_time,
    repeat,
    xp,
)
from jaxsvm.selection import quasi_newton
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.objective import Evaluation, Objective
from jaxsvm.selection.space import Coordinates, Hyperparameters, Space
from jaxsvm.selection.study import study_of
from jaxsvm.solvers.watch import Watch, progress_bar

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


class Tuned(NamedTuple):
    """The best point found, with its validation loss and the model refitted there."""

    kernel: Kernel
    C: Array
    model: Any
    history: History
    loss: Array
    epsilon: Array | None


class _Search(NamedTuple):
    n_tried: Array
    next: Coordinates
    best: Evaluation
    optimizer_state: Any
    idle: Array  # steps since the last real gain
    tried: Coordinates
    losses: Array
    going: Any


def tune(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    cv: Any = 5,
    validation: tuple[ArrayLike, ...] | None = None,
    loss: str | Loss | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    epsilon: ArrayLike | None = None,
    n_classes: int | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    fixed: Sequence[str] = (),
    starts: Sequence[Mapping[str, ArrayLike]] = (),
    pooling: float = 0.0,
    max_steps: int = 20,
    max_time: float | None = None,
    seed: int = 0,
    refit: bool = True,
    solver: str = "auto",
    tol: float = 1e-3,
    cache_size: float = 200.0,
    verbose: bool | None = None,
) -> Tuned:
    """Descend on C and the kernel's leaves from the given values, and refit at the best point.

    y is in {−1, +1}; or in 0 … `n_classes` − 1; or, given a starting `epsilon`, any numbers.
    `cv` is a number of folds, a scikit-learn splitter or pairs of indices, and `validation`, which
    is (X, y), takes its place. `bounds`, `fixed` and `starts` name parameters as `history` does.
    """
    if not isinstance(max_steps, numbers.Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a whole number, got {max_steps!r}.")
    settings, watch = settings_for(
        solver, {"max_time": max_time, "cache_size": cache_size, "verbose": False}
    )
    study, inputs = study_of(
        kernel,
        X,
        y,
        sample_weight,
        is_regression=epsilon is not None,
        n_classes=n_classes,
        cv=cv,
        validation=validation,
        groups=groups,
        seed=seed,
        loss=loss,
    )
    if epsilon is not None:
        epsilon = inputs.not_negative("epsilon", epsilon)
    start = Hyperparameters(inputs.positive("C", C), epsilon, kernel)
    space = Space(start, inputs.X.dtype, bounds or {}, [fixed] if isinstance(fixed, str) else fixed)
    strength = inputs.not_negative("pooling", pooling)
    goal = settings.goal(inputs.positive("tol", tol), inputs.n_rows, inputs.valid, one_of_many=True)
    objective = Objective(study, space, goal, strength, settings)
    points = [space.encode(changes) for changes in ({}, *starts)]

    def descend(objective: Objective, rows: Matrix, points: list[Coordinates]) -> _Search:
        return _descend(objective, rows, points, optimizer, int(max_steps), watch, verbose)

    # The search has no derivative; the refitted model has its own, at the point found.
    rows = without_offset(kernel, inputs.on_device())
    search = one_at_a_time(descend, *lax.stop_gradient((objective, rows, points)))
    best, history, least = as_arrays(_results(space, search))
    if is_traced(search):
        history = jax.tree.map(partial(_blanked_from, search.n_tried), history)
    else:
        history = jax.tree.map(lambda leaf: np.asarray(leaf)[: int(search.n_tried)], history)
        if math.isinf(least):
            warnings.warn(
                "No point's fits converged with a finite loss, so tune returns its start. "
                "Allow more max_time, or start from a smaller C.",
                stacklevel=2,
            )
    model = None
    if refit:
        options: Any = {
            "sample_weight": sample_weight,
            "solver": solver,
            "tol": tol,
            "cache_size": cache_size,
            "verbose": verbose,
        }
        if epsilon is not None:
            model = fit_svr(best.kernel, X, y, best.C, best.epsilon, **options)
        elif n_classes is not None:
            model = fit_multiclass(best.kernel, X, y, best.C, n_classes=n_classes, **options)
        else:
            model = fit_svc(best.kernel, X, y, best.C, **options)
    return Tuned(best.kernel, best.C, model, history, least, best.epsilon)


def _descend(
    objective: Objective,
    X: Matrix,
    points: list[Coordinates],
    optimizer: "optax.GradientTransformation | None",
    max_steps: int,
    watch: Watch,
    verbose: bool | None,
) -> _Search:
    """Try each of `points`, and then take steps from the best of them."""
    starts, search = _begin(objective, points, length=len(points) + max_steps)
    if optimizer is not None:
        search = search._replace(optimizer_state=optimizer.init(as_arrays(points[0])))
    runner, traced = objective.runner(X, watch), is_traced(search)
    bar = None if traced else progress_bar("tuning", len(search.losses), verbose)

    def step(search: _Search) -> _Search:
        point = objective.evaluate(runner, search.next, search.best.fits)
        search, point, action = _record(search, point, starts, may_stop=optimizer is None)
        if bar is not None:
            bar.set_postfix_str(f"validation loss {search.best.loss:.4g}", refresh=False)
            bar.update()
        if not watch.in_time:
            return search._replace(going=np.False_)

        def move() -> _Search:
            slope = objective.gradient(runner, point)
            if optimizer is None:
                return _move(objective.space, search, point, slope)
            return _move_by_optax(objective, X, search, point, slope, optimizer)

        return choose(action, [lambda: search, move])

    try:
        with watch.open("", 0, traced):
            return repeat(lambda search: search.going, step, search)
    finally:
        if bar is not None:
            bar.close()


@bookkeeping("length")
def _begin(
    objective: Objective, points: list[Coordinates], length: int
) -> tuple[Coordinates, _Search]:
    first, dtype = points[0], objective.study.y.dtype
    worst = xp.asarray(xp.inf, dtype)
    tasks = objective.study.tasks
    zeros = xp.zeros((*tasks.splits.shape, tasks.size), dtype)
    fits = Expansion(zeros, zeros[..., 0], zeros[..., 0] + 1)
    search = _Search(
        n_tried=xp.int32(0),
        next=first,
        best=Evaluation(first, fits, worst, worst, (first, xp.zeros(tasks.held.shape, dtype))),
        optimizer_state=quasi_newton.init(first),
        idle=xp.int32(0),
        tried=jax.tree.map(lambda leaf: xp.zeros((length, *leaf.shape), dtype), first),
        losses=xp.zeros(length, dtype),
        going=xp.array(True),
    )
    clipped = map(objective.space.clip, points)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *clipped), search


@bookkeeping("may_stop")
def _record(
    search: _Search, point: Evaluation, starts: Coordinates, may_stop: bool
) -> tuple[_Search, Evaluation, Array]:
    """The search after an evaluation, the point to move on from, and 1 if a move is due."""

    def either(condition: Array, this: Any, that: Any) -> Any:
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


@bookkeeping()
def _move(space: Space, search: _Search, point: Evaluation, slope: Coordinates) -> _Search:
    updates, state = quasi_newton.update(
        slope, search.optimizer_state, point.coordinates, value=point.value
    )
    following = space.clip(jax.tree.map(xp.add, point.coordinates, updates))
    move = quasi_newton.flattened(following) - quasi_newton.flattened(search.best.coordinates)
    going = xp.abs(move).max() > LEAST_MOVE
    return search._replace(next=following, optimizer_state=state, going=going)


@compiled("optimizer")
def _move_by_optax(
    objective: Objective,
    X: Matrix,
    search: _Search,
    point: Evaluation,
    slope: Coordinates,
    optimizer: Any,
) -> _Search:
    """It never stops for a short step, since a schedule may begin with steps of zero."""
    import optax  # slow to import, and the default optimiser does without it

    extras = {
        "value": point.value,
        "grad": slope,
        "value_fn": objective.as_function(X, search.best.fits),
    }
    updates, state = optax.with_extra_args_support(optimizer).update(
        slope, search.optimizer_state, point.coordinates, **extras
    )
    following = objective.space.clip(optax.apply_updates(point.coordinates, updates))
    return search._replace(next=following, optimizer_state=state)


@bookkeeping()
def _results(space: Space, search: _Search) -> tuple[Hyperparameters, History, Array]:
    tried = space.decode(search.tried).by_name()
    history = History({name: tried[name] for name in search.tried}, search.losses)
    return space.decode(search.best.coordinates), history, search.best.loss


def _blanked_from(count: Array, record: Array) -> Array:
    is_used = jnp.arange(len(record), dtype=count.dtype) < count
    return jnp.where(is_used.reshape(-1, *[1] * (record.ndim - 1)), record, jnp.nan)
