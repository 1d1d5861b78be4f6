"""One problem's fits along a path of formulations, such as a rising C."""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.runtime.arrays import Array, namespace, put
from jaxsvm.runtime.control import scan_over
from jaxsvm.solve import solve_formulation
from jaxsvm.solvers.report import SOLVER_NAMES, STATUS_NAMES, Name, Report, Status
from jaxsvm.solvers.settings import Settings, StoppingRule


class Problem(NamedTuple):
    """The data of one binary or regression problem, or of a batch along the last axis."""

    gram: Gram
    y: Array
    weights: Array
    held: Array | None  # the positions of the rows whose scores are wanted

    def cold_start(self) -> Expansion:
        """Return the fit with no support vectors, for a loop that always needs a start."""
        xp = namespace(self.y)
        return Expansion(xp.zeros_like(self.y), xp.zeros_like(self.y[0]), xp.ones_like(self.y[0]))


class Fits(NamedTuple):
    """The fits along a path. `Runner` puts the axes kernels × tasks × splits before the path's."""

    expansion: Expansion | None  # unless only scores were asked for
    scores: Array | None  # at `Tasks.held`, if there are any
    report: Report


@dataclasses.dataclass(frozen=True)
class FollowPath:
    """The work of a job that fits each formulation of a path, starting from the fit before it."""

    of_classes: bool  # whether y holds the signs of two classes
    keeps_models: bool  # whether the coefficients are returned

    def __call__(
        self,
        problem: Problem,
        start: Expansion | None,
        shared: tuple[Formulation, StoppingRule],
        settings: Settings,
    ) -> Fits:
        """Return one problem's fits. `shared` is the path and the stopping rule."""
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
            # A GPU ends sooner if it makes a small problem's fits all together.
            if settings.batch_size(len(y), y.dtype):
                return jax.vmap(partial(step, start))(path)[1]
            start = start or problem.cold_start()
        return scan_over(step, start, path)

    def sign_of(self, problem: Problem) -> Array:
        """Return the factor of y that makes the earliest training row's class +1.

        A solve that stops at `tol` then gives the same model whatever the classes are called.
        """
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
        """Return what is kept of a solve for y times `sign`, in the signs of y itself."""
        kept = signed(expansion, sign) if self.keeps_models else None
        if problem.held is None:
            return Fits(kept, None, report)
        held = _held_scores(problem.gram, expansion, scores, problem.held, needs_slope)
        return Fits(kept, sign * held, report)


def signed(expansion: Expansion, sign: Array | float) -> Expansion:
    """Return the fit whose scores are `sign` times those of `expansion`."""
    return expansion._replace(coef=expansion.coef * sign, bias=expansion.bias * sign)


def unstarted(
    tasks: Tasks, shape: tuple[int, ...], starts: Expansion | None, keeps_models: bool
) -> Fits:
    """Return `shape` of fits that are still at their starts, with the status "time limit"."""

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


def _held_scores(gram: Gram, fit: Expansion, known: Array, held: Array, needs_slope: bool) -> Array:
    """Return a fit's scores at the positions `held`.

    The solve's own scores are `known` for every row of a stored matrix, but have no derivative.
    """
    xp = namespace(known)
    if needs_slope or not gram.is_stored:
        rows = put(xp.zeros(len(known), bool), held, True)
        known = gram.product(fit.coef, rows, fit.coef != 0 if needs_slope else None) + fit.bias
    return xp.take_along_axis(known, held, axis=0)
