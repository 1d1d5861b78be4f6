"""An estimator's held-out scores for a rising list of C, and perhaps for several γ."""

from typing import Any, NamedTuple, cast

import jax
import numpy as np
from sklearn.base import clone, is_classifier

from jaxsvm.estimators.kernel_choice import check_mercer, named_kernel
from jaxsvm.estimators.labels import encode
from jaxsvm.estimators.training import Training, pad
from jaxsvm.kernels import Kernel
from jaxsvm.models.fit import settings_for
from jaxsvm.models.multiclass import MulticlassModel, assemble
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.runtime.threads import n_threads
from jaxsvm.selection.cross_validation import Fits, Tasks
from jaxsvm.selection.folds import Splits
from jaxsvm.selection.grid import fit_grid
from jaxsvm.selection.space import Hyperparameters
from jaxsvm.solvers.watch import Watch


class Path(NamedTuple):
    svm: Any
    kernels: list[Kernel]
    C: np.ndarray
    training: Training
    tasks: Tasks

    @staticmethod
    def of(
        svm: Any,
        gammas: list[float],
        C: list[float],
        X: Any,
        y: Any,
        weights: np.ndarray,
        splits: Splits,
    ) -> "Path":
        """The problems that `svm.fit` would pose on each split's training rows.

        Any `gammas` take the place of its own.
        """
        svm, everything = clone(svm), np.ones(len(weights))
        X, y = svm._validate_training(X, y)
        train = splits.train * weights
        kernel, X = svm._kernel_and_rows(X, train[0])
        if is_classifier(svm):
            svm.classes_, _, targets, _ = encode(y, everything, None)
            train = np.stack([encode(y, part, svm.class_weight).weights for part in train])
        else:
            targets, _ = svm._targets(y, everything)
        training = Training.of(kernel, X, targets, everything)
        kernels = [named_kernel(svm.kernel, g, svm.degree, svm.coef0) for g in gammas] or [kernel]
        for kernel in kernels:
            check_mercer(kernel, training.X, len(y), svm.solver)
        padding = ((0, 0), (0, len(training.y) - len(y)))
        splits = Splits(np.pad(train, padding), np.pad(splits.held, padding))
        if not is_classifier(svm):
            tasks = Tasks.single(training.y, splits)
        elif len(svm.classes_) == 2:
            tasks = Tasks.single(1.0 - 2 * training.y, splits)
        else:
            tasks = Tasks.of_pairs(training.y, len(svm.classes_), splits)
        return Path(svm, kernels, np.array(C), training, tasks)


def scores_along(path: Path, held: list[np.ndarray], watch: Watch) -> tuple[list[Any], np.ndarray]:
    """For each split, points × held rows × pairs of scores; and whether each fit converged.

    The points are every C for the first kernel, then for the second, and so on.
    """
    svm, kernels, C, (_, X, y, _, _), tasks = path
    if svm.max_time is not None:
        raise ValueError("SweepCV's fits share their work, so max_time cannot apply; use max_iter.")
    controls: Any = {
        "shrinking": bool(svm.shrinking),
        "cache_size": svm.cache_size / n_threads(),  # each holds a Gram matrix of its own
        "max_iter": None if svm.max_iter < 0 else svm.max_iter,
        "mesh": svm._mesh,
    }
    settings = settings_for(svm.solver, controls)
    settings.watch = watch
    goal = settings.goal(np.float64(svm.tol), len(y), np.True_, one_of_many=True)
    epsilon = None if is_classifier(svm) else np.full(len(C), float(svm.epsilon))
    formulations = Hyperparameters(C, epsilon, kernels[0]).formulation
    rows, start = jax.device_put(as_matrix(X, "X")), Fits.blank(tasks).expansion
    stacked = jax.tree.map(lambda *leaves: np.array(leaves, float), *kernels)
    has_pairs = tasks.rows is not None
    fits = fit_grid(
        stacked, rows, tasks, formulations, start, goal, settings, len(kernels), has_pairs
    )
    converged = fits.converged.all(axis=1)

    def scores_of(split: int, kernel: int, step: int) -> np.ndarray:
        indices = held[split]
        if not has_pairs:
            return fits.scores[kernel, 0, split, step, indices, None]
        # A vote needs a row's scores also from the pairs that it is not in.
        pairs = jax.tree.map(lambda leaf: leaf[kernel, :, split, step], fits.expansion)
        signs: Any = np.ones(len(tasks.y))
        coef, bias, unit = assemble(y, tasks.rows, signs, pairs, n_classes=len(svm.classes_))
        model = MulticlassModel(kernels[kernel], rows, coef, bias, unit, y, cast(Any, None))
        return np.asarray(model.decision_function(X[pad(indices)], "ovo"))[: len(indices)]

    points = list(np.ndindex(len(kernels), len(C)))
    return [[scores_of(k, *point) for point in points] for k in range(len(held))], converged
