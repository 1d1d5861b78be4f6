"""The held-out scores of a grid of exact SVMs, whose fits share their kernel values."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm.batch.one_vs_one import fit_pairs
from jaxsvm.batch.runner import Runner
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.offsets import is_movable, without_offset
from jaxsvm.kernels.base import Kernel
from jaxsvm.kernels.standard import Precomputed
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.prediction import scores_of_own_rows
from jaxsvm.problem.formulations import Formulation, OneClass
from jaxsvm.rows.matrix import Table, aligned, as_matrix
from jaxsvm.solvers.settings import Settings

# An estimator's arguments, by name.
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
    """For each of kernels × splits × path: those indices, rows × pairs, and whether it converged.

    `weights` is splits × rows, and `scored` has each split's rows to score.
    """
    rule = settings.stopping_rule(np.asarray(tol, float), len(targets), one_of_many=True)
    rows, tasks = as_matrix(X, "X"), Tasks.of(targets, weights, n_classes)
    if isinstance(kernels[0], Precomputed):
        rows = aligned(X)
    elif not isinstance(path, OneClass) and is_movable(kernels[0], rows):
        X = rows = without_offset(kernels[0], rows)  # only scores are wanted
    if tasks.pairs is None:
        held = np.stack([np.resize(indices, max(map(len, scored))) for indices in scored])
        runner = Runner(rows, dataclasses.replace(tasks, held=held[None]), settings)
        _, known, reports = runner.fit(kernels, path, rule, keeps_models=False)
        assert known is not None
        for at, converged in np.ndenumerate(reports.converged[:, 0]):
            yield at, np.asarray(known[:, 0][at][: len(scored[at[1]]), None]), bool(converged)
        return
    # A vote needs a row's scores also from the pairs that it is not in.
    models, reports = fit_pairs(Runner(rows, tasks, settings), kernels, path, rule)
    vectors = settings.on_device(rows)
    labels = targets if settings.backend.is_cpu else jax.device_put(targets)
    for at, converged in np.ndenumerate(reports.converged.all(axis=-1)):
        (coef, bias, unit), own = jax.tree.map(operator.itemgetter(at), (models, reports))
        model = MulticlassModel(kernels[at[0]], vectors, coef, bias, unit, labels, own)
        yield at, scores_of_own_rows(model, X, scored[at[1]]), bool(converged)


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
