"""Grids: the held-out scores of exact SVMs that share kernel values, and a loop over points."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm.batch.one_vs_one import fit_pairs
from jaxsvm.batch.runner import Runner
from jaxsvm.batch.tasks import Tasks
from jaxsvm.fitting.training import Training
from jaxsvm.gram.offsets import without_offset
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.prediction import scores_of_own_rows
from jaxsvm.problem.formulations import Formulation, OneClass
from jaxsvm.rows.matrix import Table
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import sizes
from jaxsvm.solvers.settings import Settings

# An estimator's arguments by name. In a history, a point also has its "loss".
Point = dict[str, Any]


def grid_scores(
    kernels: Sequence[Kernel],
    path: Formulation,
    X: Table,
    targets: np.ndarray,
    weights: np.ndarray,
    scored: Sequence[np.ndarray],
    n_classes: int | None,
    tol: float,
    settings: Settings,
) -> Iterator[tuple[tuple[int, ...], np.ndarray, bool]]:
    """Fit each kernel on each split along `path`, and score some rows with each fit.

    `weights` is splits × rows, and `scored` has each split's rows to score. For each fit it yields
    the indices (kernel, split, step), the scores as rows × pairs, and whether it converged.
    """
    if settings.compiles_solves:
        # Nearby sizes then share their code. A card reads its padding at every turn, so has less.
        size = sizes.bucket if settings.backend.is_cpu else sizes.rounded_up
        _, X, targets, *_ = Training.of(
            kernels[0], X, targets, np.ones(len(targets)), settings, size
        )
        weights = np.pad(weights, ((0, 0), (0, len(targets) - weights.shape[1])))
    rule = settings.stopping_rule(np.asarray(tol, float), len(targets), one_of_many=True)
    rows, tasks = kernels[0].training_matrix(X), Tasks.of(targets, weights, n_classes)
    if not isinstance(path, OneClass):  # Moving the rows changes only the bias, and no score.
        rows = without_offset(kernels[0], rows)
    if tasks.pairs is None:
        held = np.stack([np.resize(indices, max(map(len, scored))) for indices in scored])
        runner = Runner(rows, dataclasses.replace(tasks, held=held[None]), settings)
        fits: Any = runner.fit(kernels, path, rule, keeps_models=False)
        for at, converged in np.ndenumerate(fits.report.converged[:, 0]):
            yield at, np.asarray(fits.scores[:, 0][at][: len(scored[at[1]]), None]), bool(converged)
        return
    # The runner scores a row only in its own class's pairs, and a vote needs all of them.
    models, reports = fit_pairs(Runner(rows, tasks, settings), kernels, path, rule)
    vectors, table = settings.on_device(rows), X if isinstance(rows, SparseRows) else rows
    labels = targets if settings.backend.is_cpu else jax.device_put(targets)
    for at, converged in np.ndenumerate(reports.converged.all(axis=-1)):
        (coef, bias, unit), own = jax.tree.map(operator.itemgetter(at), (models, reports))
        model = MulticlassModel(kernels[at[0]], vectors, coef, bias, unit, labels, own)
        yield at, scores_of_own_rows(model, table, scored[at[1]]), bool(converged)


def try_points(
    points: list[Point],
    loss_of: Callable[[Point], float],
    settings: Settings,
    is_hopeless: Callable[[Point, list[Point]], bool] = lambda *_: False,
) -> list[Point]:
    """Return each point that there was time for, with its loss. The first is always tried.

    A point is skipped if it `is_hopeless`, given those that were tried before it.
    """
    history: list[Point] = []
    with settings.running("tuning", len(points)):
        for point in points:
            if not history or (settings.deadline.in_time and not is_hopeless(point, history)):
                history.append(point | {"loss": loss_of(point)})
            settings.progress.advance()
    return history
