"""Gradient descent on the validation loss.

One loop evaluates the starting points, and then takes steps from the best of them. With known
values it runs in Python and NumPy. With traced ones the same code becomes one XLA loop, so its
state has fixed shapes and it branches with `choose` and `where`.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxsvm.gram.offsets import without_offset
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array, in_jax, in_library_of, in_one_library, is_traced, namespace
from jaxsvm.runtime.compiling import compiled, full_precision
from jaxsvm.runtime.control import one_at_a_time, stacked, switch, while_loop
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.selection import quasi_newton
from jaxsvm.selection.objective import Evaluation, Objective
from jaxsvm.selection.quasi_newton import flattened
from jaxsvm.selection.space import Coordinates, Hyperparameters
from jaxsvm.solvers.settings import Settings

if TYPE_CHECKING:
    import optax

# The default optimiser stops after PATIENCE steps in a row that gain under this share of the loss.
LEAST_GAIN, PATIENCE = 1e-3, 3
# It also stops rather than try a point this near the best in every coordinate.
LEAST_MOVE = 0.01
# Losses within this share of each other are tied, so that the earlier point wins and not rounding.
TIE = 1e-8


class History(NamedTuple):
    """The points that a descent tried, in order. Under `jit`, the unused places hold NaN.

    Attributes
    ----------
    params : dict of str to array
        The values of each tuned parameter, with a row for each point.
    loss : array of shape (n_points,)
        The validation losses. One is infinite where a fit did not converge.
    """

    params: dict[str, Array]
    loss: Array


class Descent(NamedTuple):
    """The best point that a descent found, with its validation loss."""

    point: Hyperparameters
    history: History
    loss: Array
    scores: Array  # These are the held-out scores, in the order of the cross-validation's `y`.


class _DescentState(NamedTuple):
    """What one turn of the loop hands to the next."""

    points: Coordinates  # Each point that has been tried or is next has a row. The rest are NaN.
    losses: Array
    n_tried: Array
    n_idle: Array  # It counts the steps since the last real gain.
    best: Evaluation
    optimizer_state: Any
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
    """Try the space's own start and each of `starts`, and descend from the best of them.

    With known values, `visit` is shown each point as if it were the best. The result has no
    derivative.
    """
    space = objective.space
    points = [space.clip(space.encode(changes)) for changes in ({}, *starts)]

    def run(objective: Objective, X: Matrix, points: list[Coordinates]) -> tuple[Descent, Array]:
        on_host = namespace(X) is np
        # On the host, each compiled part asks for its own precision.
        precision = contextlib.nullcontext() if on_host else full_precision()
        with settings.running("tuning", len(points) + max_steps, on_host), precision:
            X = without_offset(objective.space.start.kernel, X)
            state = _loop(objective, X, points, max_steps, settings, optimizer, visit)
            return _result(objective, state), state.n_tried

    found, n_tried = one_at_a_time(run, *in_one_library(lax.stop_gradient((objective, X, points))))
    if is_traced(n_tried):
        return found
    return found._replace(history=jax.tree.map(lambda leaf: leaf[:n_tried], found.history))


def _loop(
    objective: Objective,
    X: Matrix,
    starts: list[Coordinates],
    max_steps: int,
    settings: Settings,
    optimizer: "optax.GradientTransformation | None",
    visit: Callable[[Descent], None] | None,
) -> _DescentState:
    """Run the descent, on arrays that are all NumPy's or all JAX's."""
    xp, fitter = namespace(X), objective.fitter(X, settings.quiet())

    def step(state: _DescentState) -> _DescentState:
        """Evaluate the next point, and propose another if no start is waiting."""
        coordinates = jax.tree.map(operator.itemgetter(state.n_tried), state.points)
        point = objective.evaluate(fitter, coordinates, state.best.fits)
        if visit is not None:
            visit(_result(objective, state._replace(best=point)))
        state = _record(state, point, len(starts), settings, may_stall=optimizer is None)
        # The first step is from the best start, and each later one from the last point.
        origin = switch(state.n_tried == len(starts), [lambda: point, lambda: state.best])
        is_due = state.going & (state.n_tried >= len(starts))
        return switch(is_due, [lambda: state, lambda: propose(state, origin)])

    def propose(state: _DescentState, origin: Evaluation) -> _DescentState:
        """Add the point that the optimiser reaches from `origin`, or else end the descent."""
        slope, memory = objective.gradient(fitter, origin), state.optimizer_state
        if optimizer is None:
            moves, memory = quasi_newton.update(
                slope, memory, origin.coordinates, value=origin.value
            )
        else:
            # Its own evaluations are compiled, and so have no clock.
            unhurried = dataclasses.replace(settings.quiet(), deadline=Deadline())
            found = _optax_update(optimizer, slope, state, origin, objective, X, unhurried)
            moves, memory = in_library_of(slope, found)
        following = objective.space.clip(jax.tree.map(xp.add, origin.coordinates, moves))
        distance = xp.abs(flattened(following) - flattened(state.best.coordinates)).max()
        # A traced slope that is not finite cannot raise, so it makes the result NaN.
        is_finite = xp.isfinite(flattened(slope)).all()
        # A user's optimiser never stops for a short step, since its schedule may begin at zero.
        going = is_finite & ((distance > LEAST_MOVE) | (optimizer is not None))
        return state._replace(
            points=_with_row(state.points, xp.where(going, state.n_tried, -1), following),
            best=state.best._replace(loss=xp.where(is_finite, state.best.loss, xp.nan)),
            optimizer_state=memory,
            going=going,
        )

    first = starts[0]
    unused = jax.tree.map(lambda leaf: xp.full_like(leaf, xp.nan), first)
    state = _DescentState(
        points=stacked(starts + [unused] * max_steps),
        losses=xp.full(len(starts) + max_steps, xp.nan, X.dtype),
        n_tried=xp.int32(0),
        n_idle=xp.int32(0),
        best=objective.unevaluated(first),
        optimizer_state=optimizer.init(in_jax(first)) if optimizer else quasi_newton.init(first),
        going=xp.array(True),
    )
    return while_loop(lambda state: state.going, step, state)


def _record(
    state: _DescentState, point: Evaluation, n_starts: int, settings: Settings, may_stall: bool
) -> _DescentState:
    """Note an evaluated point, and decide whether to go on."""
    xp, n_tried = namespace(point.value), state.n_tried + 1
    is_best = point.value + TIE * xp.abs(point.value) < state.best.value
    has_gained = point.value + LEAST_GAIN * xp.abs(point.value) < state.best.value
    best = switch(is_best, [lambda: state.best, lambda: point])
    if settings.progress.bar is not None:
        settings.progress.advance(note=f"validation loss {best.loss:.4g}")
    n_idle = xp.where(has_gained | (n_tried <= n_starts), 0, state.n_idle + 1)
    has_failed = (n_tried >= n_starts) & xp.isinf(best.value)
    has_stalled = (n_idle >= PATIENCE) & may_stall
    has_budget = (n_tried < len(state.losses)) & settings.deadline.in_time
    return state._replace(
        losses=_with_row(state.losses, state.n_tried, point.loss),
        n_tried=n_tried,
        n_idle=n_idle,
        best=best,
        going=has_budget & ~has_failed & ~has_stalled,
    )


def _result(objective: Objective, state: _DescentState) -> Descent:
    """Return the best point and the history, as parameters and not as coordinates."""
    space, best = objective.space, state.best
    tried = space.decode(state.points).by_name()
    history = History({name: tried[name] for name in state.points}, state.losses)
    scores = best.scores.ravel()[objective.validation.places]
    return Descent(space.decode(best.coordinates), history, best.loss, scores)


def _with_row(tables: Any, index: Array, rows: Any) -> Any:
    """Return a pytree of tables with one row of each replaced. An index of −1 replaces none."""
    xp = namespace(tables)

    def replaced(table: Array, row: Array) -> Array:
        is_chosen = xp.arange(len(table), dtype=xp.int32) == index
        return xp.where(is_chosen.reshape(-1, *[1] * row.ndim), row[None], table)

    return jax.tree.map(replaced, tables, rows)


@compiled("optimizer", "settings")
def _optax_update(
    optimizer: "optax.GradientTransformation",
    slope: Coordinates,
    state: _DescentState,
    origin: Evaluation,
    objective: Objective,
    X: Matrix,
    settings: Settings,
) -> tuple[Coordinates, Any]:
    """Call an optax optimiser with all that one may ask for, such as a line search's function."""
    import optax  # It is slow to import, and the default optimiser does without it.

    moves, memory = optax.with_extra_args_support(optimizer).update(
        slope,
        state.optimizer_state,
        origin.coordinates,
        value=origin.value,
        grad=slope,
        value_fn=objective.as_function(X, state.best.fits, settings),
    )
    return jax.tree.map(lambda move: move.astype(X.dtype), moves), memory
