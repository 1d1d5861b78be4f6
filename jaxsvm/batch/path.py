"""One problem's fits along a path of formulations, such as a rising C."""

import dataclasses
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

    def cold_start(self) -> Expansion:
        """For a loop whose every turn must have a fit to start from."""
        xp = namespace(self.y)
        return Expansion(xp.zeros_like(self.y), xp.zeros_like(self.y[0]), xp.ones_like(self.y[0]))


class Fits(NamedTuple):
    """Arrays begin with the path's axis. `Runner` puts kernels × tasks × splits before that."""

    expansion: Expansion | None  # unless only scores were asked for
    scores: Array | None  # at `Tasks.held`, if there are any
    report: Report


@dataclasses.dataclass(frozen=True)
class FollowPath:
    """A job's work: each problem's fits, each from the one before it."""

    of_classes: bool
    keeps_models: bool

    def __call__(
        self,
        problem: Problem,
        start: Expansion | None,
        shared: tuple[Formulation, StoppingRule],
        settings: Settings,
    ) -> Fits:
        """Under `jit`, a GPU makes a small problem's fits together instead."""
        (gram, y, weights, _), (path, rule) = problem, shared
        sign, in_xla = self.sign_of(problem), namespace(problem, start, shared) is not np

        def step(previous: Expansion | None, formulation: Formulation) -> tuple[Expansion, Fits]:
            formulation = formulation.for_targets_times(sign)
            found = solve_formulation(
                formulation, gram, sign * y, weights, previous, rule, settings
            )
            return found[0], self.fits_of(problem, sign, *found, in_xla)

        start, length = start and signed(start, sign), len(jax.tree.leaves(path)[0])
        if in_xla and length > 1:
            if settings.batch_size(len(y), y.dtype):
                return jax.vmap(partial(step, start))(path)[1]
            start = start or problem.cold_start()
        return scan_over(step, start, path)

    def sign_of(self, problem: Problem) -> Array:
        """Solving with the earliest row's class as +1 makes the classes' names irrelevant."""
        xp, y = namespace(problem.y, problem.weights), problem.y
        if not self.of_classes:
            return xp.ones_like(y[0])
        return xp.take_along_axis(y, xp.argmax(problem.weights > 0, axis=0)[None], axis=0)[0]

    def fits_of(
        self,
        problem: Problem,
        sign: Array,
        expansion: Expansion,
        report: Report,
        scores: Array,
        needs_slope: bool = False,
    ) -> Fits:
        """What is kept of a solve for y times `sign`."""
        kept = signed(expansion, sign) if self.keeps_models else None
        if problem.held is None:
            return Fits(kept, None, report)
        held = _held_scores(problem.gram, expansion, scores, problem.held, needs_slope)
        return Fits(kept, sign * held, report)


def signed(expansion: Expansion, sign: Array) -> Expansion:
    return expansion._replace(coef=sign * expansion.coef, bias=sign * expansion.bias)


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
