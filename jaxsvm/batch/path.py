"""One problem's fits along a path of formulations, such as a rising C."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.batches import GramBatch
from jaxsvm.gram.matrices import Gram, StoredGram
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.runtime.arrays import Array, namespace, put
from jaxsvm.runtime.control import scan_over
from jaxsvm.solve import solve_formulation
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Status
from jaxsvm.solvers.settings import Settings, StoppingRule


class Problem(NamedTuple):
    """One, or a batch of them along the last axis."""

    gram: Gram
    y: Array
    weights: Array
    held: Array | None  # the positions to be scored


class Fits(NamedTuple):
    """Arrays begin with the path's axis. `Runner` puts kernels × tasks × splits before that."""

    expansion: Expansion | None  # unless only scores were asked for
    scores: Array | None  # at `Tasks.held`, if there are any
    report: Report


def follow_path(
    problem: Problem,
    start: Expansion | None,
    shared: tuple[Formulation, StoppingRule],
    settings: Settings,
    *,
    of_classes: bool,
    keeps_models: bool,
) -> Fits:
    """One problem's fits, each from the one before it, unless a GPU makes them together."""
    (gram, y, weights, held), (path, rule) = problem, shared
    xp, in_xla = namespace(y, weights), namespace(problem, start, shared) is not np
    sign = xp.ones_like(y[0])
    if of_classes:
        # Solving with the earliest row's class as +1 makes the classes' names irrelevant.
        sign = xp.take_along_axis(y, xp.argmax(weights > 0, axis=0)[None], axis=0)[0]

    def signed(expansion: Expansion) -> Expansion:
        return expansion._replace(coef=sign * expansion.coef, bias=sign * expansion.bias)

    def step(previous: Expansion | None, formulation: Formulation) -> tuple[Expansion, Fits]:
        formulation = formulation.for_targets_times(sign)
        expansion, report, scores = solve_formulation(
            formulation, gram, sign * y, weights, previous, rule, settings
        )
        if held is not None:
            scores = sign * _held_scores(gram, expansion, scores, held, in_xla)
        kept = signed(expansion) if keeps_models else None
        return expansion, Fits(kept, None if held is None else scores, report)

    start, length = start and signed(start), len(jax.tree.leaves(path)[0])
    if in_xla and length > 1:
        if settings.batch_size(len(y), y.dtype):
            return jax.vmap(partial(step, start))(path)[1]
        start = start or Expansion(y * 0, sign * 0, sign**2)
    return scan_over(step, start, path)


def unstarted(
    tasks: Tasks, shape: tuple[int, ...], starts: Expansion | None, keeps_models: bool
) -> Fits:
    """Kernels × tasks × splits × path of fits that time ran out before, each still at its start."""

    def filled(value: ArrayLike, *axes: int, dtype: DTypeLike = tasks.weights.dtype) -> Array:
        return np.broadcast_to(np.asarray(value, dtype), (*shape, *axes))

    coef, bias, unit = (0, 0, 1) if starts is None else (a[:, :, None] for a in starts)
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


def _held_scores(gram: Gram, fit: Expansion, known: Array, held: Array, in_xla: bool) -> Array:
    """The solve's own scores are `known` for all of a stored matrix, but have no derivative."""
    xp = namespace(known)
    if in_xla or not isinstance(gram, StoredGram | GramBatch):
        rows = put(xp.zeros(len(known), bool), held, True)
        product = partial(gram.product, columns=fit.coef != 0) if in_xla else gram.quick_product
        known = product(fit.coef, rows) + fit.bias
    return xp.take_along_axis(known, held, axis=0)
