"""Gradient descent on the validation loss."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxsvm.control import choose, compiled, is_traced, one_at_a_time, repeat
from jaxsvm.kernels import Kernel
from jaxsvm.models.fit import fit_svc, fit_svr, settings_for
from jaxsvm.models.multiclass import fit_multiclass
from jaxsvm.rows.matrix import Matrix
from jaxsvm.selection.cross_validation import Fits
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.objective import Evaluation, Objective
from jaxsvm.selection.quasi_newton import trust_region_lbfgs
from jaxsvm.selection.space import Coordinates, Hyperparameters, Space
from jaxsvm.selection.study import study_of
from jaxsvm.solvers.settings import Settings
from jaxsvm.solvers.watch import progress_bar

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
    going: Array


def tune(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    cv: Any = 5,
    validation: tuple[ArrayLike, ...] | None = None,
    loss: str | Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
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
    settings = settings_for(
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
    objective = Objective(study, space, goal, strength, solver, cache_size)
    points = [space.encode(changes) for changes in ({}, *starts)]

    def descend(objective: Objective, rows: Matrix, points: list[Coordinates]) -> _Search:
        return _descend(objective, rows, points, optimizer, int(max_steps), settings, verbose)

    # The search has no derivative; the refitted model has its own, at the point found.
    search = one_at_a_time(descend, *lax.stop_gradient((objective, inputs.on_device(), points)))
    best, history = _results(space, search)
    if not is_traced(search):
        history = jax.tree.map(lambda leaf: np.asarray(leaf)[: int(search.n_tried)], history)
        if math.isinf(search.best.loss):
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
            "verbose": verbose,
        }
        if epsilon is not None:
            model = fit_svr(best.kernel, X, y, best.C, best.epsilon, **options)
        elif n_classes is not None:
            model = fit_multiclass(best.kernel, X, y, best.C, n_classes=n_classes, **options)
        else:
            model = fit_svc(best.kernel, X, y, best.C, **options)
    return Tuned(best.kernel, best.C, model, history, search.best.loss, best.epsilon)


def _descend(
    objective: Objective,
    X: Matrix,
    points: list[Coordinates],
    optimizer: optax.GradientTransformation | None,
    max_steps: int,
    settings: Settings,
    verbose: bool | None,
) -> _Search:
    """Try each of `points`, and then take steps from the best of them."""
    starts, search = _begin(objective, points, optimizer, len(points) + max_steps)
    traced = is_traced(search)
    bar = None if traced else progress_bar("tuning", len(search.losses), verbose)

    def step(search: _Search) -> _Search:
        point = objective.evaluate(X, search.next, search.best.fits, settings)
        search, point, action = _record(search, point, starts, optimizer is None)
        if bar is not None:
            bar.set_postfix_str(f"validation loss {search.best.loss:.4g}", refresh=False)
            bar.update()
        if not settings.watch.in_time:
            return search._replace(going=jnp.array(False))

        def move() -> _Search:
            # Only a user's optimiser may make evaluations of its own, and so need the rows.
            rows = None if optimizer is None else X
            return _move(objective, rows, search, point, objective.gradient(X, point), optimizer)

        return choose(action, [lambda: search, move])

    try:
        with settings.watch.open("", 0, traced):
            return repeat(lambda search: search.going, step, search)
    finally:
        if bar is not None:
            bar.close()


def _transformation(optimizer: optax.GradientTransformation | None) -> Any:
    return optax.with_extra_args_support(optimizer or trust_region_lbfgs)


@compiled("optimizer", "length")
def _begin(
    objective: Objective, points: list[Coordinates], optimizer: Any, length: int
) -> tuple[Coordinates, _Search]:
    first, dtype = points[0], objective.study.y.dtype
    worst = jnp.asarray(jnp.inf, dtype)
    search = _Search(
        n_tried=jnp.int32(0),
        next=first,
        best=Evaluation(first, Fits.blank(objective.study.tasks), worst, worst),
        optimizer_state=_transformation(optimizer).init(first),
        idle=jnp.int32(0),
        tried=jax.tree.map(lambda leaf: jnp.full((length, *leaf.shape), jnp.nan, dtype), first),
        losses=jnp.full(length, jnp.nan, dtype),
        going=jnp.array(True),
    )
    clipped = map(objective.space.clip, points)
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *clipped), search


@compiled("may_stop")
def _record(
    search: _Search, point: Evaluation, starts: Coordinates, may_stop: bool
) -> tuple[_Search, Evaluation, Array]:
    """The search after an evaluation, the point to move on from, and 1 if a move is due."""

    def either(condition: Array, this: Any, that: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), this, that)

    count, n_starts = search.n_tried + 1, len(jax.tree.leaves(starts)[0])
    best = either(point.value + TIE * jnp.abs(point.value) < search.best.value, point, search.best)
    gained = point.value + LEAST_GAIN * jnp.abs(point.value) < search.best.value
    idle = jnp.where(gained | (count <= n_starts), 0, search.idle + 1)
    hopeless = (count >= n_starts) & jnp.isinf(best.value)
    going = (count < len(search.losses)) & ~hopeless & ~(may_stop & (idle >= PATIENCE))
    search = search._replace(
        n_tried=count,
        next=jax.tree.map(lambda leaf: leaf[jnp.minimum(count, n_starts - 1)], starts),
        best=best,
        idle=idle,
        tried=jax.tree.map(
            lambda all, new: all.at[count - 1].set(new), search.tried, point.coordinates
        ),
        losses=search.losses.at[count - 1].set(point.loss),
        going=going,
    )
    action = (going & (count >= n_starts)).astype(jnp.int32)
    return search, either(count == n_starts, best, point), action


@compiled("optimizer")
def _move(
    objective: Objective,
    X: Any,
    search: _Search,
    point: Evaluation,
    slope: Coordinates,
    optimizer: Any,
) -> _Search:
    extras = {
        "value": point.value,
        "grad": slope,
        "value_fn": objective.as_function(X, search.best.fits),
    }
    updates, state = _transformation(optimizer).update(
        slope, search.optimizer_state, point.coordinates, **extras
    )
    following = objective.space.clip(optax.apply_updates(point.coordinates, updates))
    move = ravel_pytree(following)[0] - ravel_pytree(search.best.coordinates)[0]
    # A user's schedule may begin with steps of zero.
    going = jnp.abs(move).max() > LEAST_MOVE if optimizer is None else search.going
    return search._replace(next=following, optimizer_state=state, going=going)


@compiled()
def _results(space: Space, search: _Search) -> tuple[Hyperparameters, History]:
    tried = space.decode(search.tried).by_name()
    history = History({name: tried[name] for name in search.tried}, search.losses)
    return space.decode(search.best.coordinates), history
