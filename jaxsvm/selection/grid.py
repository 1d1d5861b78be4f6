"""The held-out scores of a grid of exact SVMs, whose fits share their kernel values."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence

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
