"""One problem's fits along a path of formulations, such as a rising C."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm.models.solve import solve_formulation
from jaxsvm.models.tasks import Tasks
from jaxsvm.problem.batches import GramBatch
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram, StoredGram
from jaxsvm.runtime.control import is_traced, put, scan_over, steering, under_jit, xp
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Status
from jaxsvm.solvers.settings import Goal, Settings
from jaxsvm.solvers.watch import Watch


class Cell(NamedTuple):
    """One problem, or a batch of them along the last axis."""

    gram: Gram
    y: Array
    weights: Array
    held: Any  # the positions to be scored, or None


class Fits(NamedTuple):
    """Arrays begin with the path's axis. `Runner` puts kernels × tasks × cells before that."""

    expansion: Any  # unless only scores were asked for
    scores: Any  # at `Tasks.held`, if there are any
    report: Report


@steering
def follow_path(
    cell: Cell,
    start: Expansion | None,
    shared: tuple[Formulation, Goal],
    *,
    of_classes: bool,
    keeps_models: bool,
    settings: Settings,
    watch: Watch,
) -> Fits:
    """One cell's fits, each from the one before it, unless a GPU makes them together."""
    (gram, y, weights, held), (path, goal) = cell, shared
    traced, sign = under_jit() or is_traced((cell, start, shared)), xp.ones_like(y[0])
    if of_classes:
        # Solving with the earliest row's class as +1 makes the classes' names irrelevant.
        sign = xp.take_along_axis(y, xp.argmax(weights > 0, axis=0)[None], axis=0)[0]

    def signed(expansion: Expansion) -> Expansion:
        return expansion._replace(coef=sign * expansion.coef, bias=sign * expansion.bias)

    def step(previous: Expansion | None, formulation: Formulation) -> tuple[Expansion, Fits]:
        formulation = formulation.for_targets_times(sign)
        expansion, report, scores = solve_formulation(
            formulation, gram, sign * y, weights, previous, goal, settings=settings, watch=watch
        )
        if held is not None:
            scores = sign * _held_scores(gram, expansion, scores, held, traced)
        kept = signed(expansion) if keeps_models else None
        return expansion, Fits(kept, None if held is None else scores, report)

    start, length = start and signed(start), len(jax.tree.leaves(path)[0])
    if traced and length > 1:
        if settings.batch_size(len(y), y.dtype, watch):
            return jax.vmap(partial(step, start))(path)[1]
        start = start or Expansion(0 * y, 0 * sign, sign**2)
    return scan_over(step, start, path, traced)


def unstarted(tasks: Tasks, shape: tuple[int, ...], starts: Any, keeps_models: bool) -> Fits:
    """Kernels × tasks × cells × path of fits that time ran out before, each still at its start."""

    def filled(value: Any, *axes: int, dtype: Any = tasks.weights.dtype) -> Any:
        return np.broadcast_to(np.asarray(value, dtype), (*shape, *axes))

    coef, bias, unit = (0, 0, 1) if starts is None else (np.expand_dims(a, 2) for a in starts)
    if starts is not None and tasks.pairs is not None:
        is_real = np.arange(tasks.size) < tasks.pairs.lengths[:, None]
        coef = np.where(is_real[:, None, None], coef, 0)
    expansion = Expansion(filled(coef, tasks.size), filled(bias), filled(unit))
    zero, unknown = filled(0, dtype=np.int32), filled(np.nan)
    status = Name(filled(Status.TIME_LIMIT, dtype=np.int32), STATUS_NAMES)
    return Fits(
        expansion if keeps_models else None,
        None if tasks.held is None else filled(0, tasks.held.shape[-1]),
        Report(status, Name(zero, SOLVER_NAMES), zero, unknown, unknown),
    )


def _held_scores(gram: Gram, fit: Expansion, known: Array, held: Array, traced: bool) -> Array:
    """The solve's own scores are `known` for all of a stored matrix, but have no derivative."""
    if traced or not isinstance(gram, StoredGram | GramBatch):
        rows = put(xp.zeros(len(known), bool), held, True)
        product = partial(gram.product, columns=fit.coef != 0) if traced else gram.quick_product
        known = product(fit.coef, rows) + fit.bias
    return xp.take_along_axis(known, held, axis=0)
