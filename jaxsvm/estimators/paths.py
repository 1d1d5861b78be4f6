"""An estimator's held-out scores for a rising list of C, from the core's sweep."""

from typing import Any, NamedTuple, cast

import jax
import numpy as np
from sklearn.base import clone, is_classifier

from jaxsvm.estimators.kernel_choice import check_mercer
from jaxsvm.estimators.labels import encode
from jaxsvm.estimators.training import Training, pad
from jaxsvm.models.fit import settings_for
from jaxsvm.models.multiclass import MulticlassModel, assemble
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.selection.cross_validation import Fits, Tasks, fit_splits
from jaxsvm.selection.folds import Splits
from jaxsvm.selection.space import Hyperparameters
from jaxsvm.solvers.watch import Watch
from jaxsvm.threads import n_threads


class Path(NamedTuple):
    svm: Any
    C: np.ndarray
    training: Training
    tasks: Tasks

    @staticmethod
    def of(svm: Any, C: list[float], X: Any, y: Any, weights: np.ndarray, splits: Splits) -> "Path":
        """The problems that `svm.fit` would pose on each split's training rows."""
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
        check_mercer(kernel, training.X, len(y), svm.solver)
        padding = ((0, 0), (0, len(training.y) - len(y)))
        splits = Splits(np.pad(train, padding), np.pad(splits.held, padding))
        if not is_classifier(svm):
            tasks = Tasks.single(training.y, splits)
        elif len(svm.classes_) == 2:
            tasks = Tasks.single(1.0 - 2 * training.y, splits)
        else:
            tasks = Tasks.of_pairs(training.y, len(svm.classes_), splits)
        return Path(svm, np.array(C), training, tasks)


def scores_along(path: Path, held: list[np.ndarray], watch: Watch) -> tuple[list[Any], np.ndarray]:
    """For each split, C × held rows × pairs of scores; and splits × C of whether fits converged."""
    svm, C, (kernel, X, y, _, _), tasks = path
    if svm.max_time is not None:
        raise ValueError("SweepCV's fits share their work, so max_time cannot apply; use max_iter.")
    # Each thread holds a Gram matrix of its own.
    controls: Any = {"shrinking": bool(svm.shrinking), "cache_size": svm.cache_size / n_threads()}
    settings = settings_for(
        svm.solver, controls | {"max_iter": None if svm.max_iter < 0 else svm.max_iter}
    )
    settings.watch = watch
    goal = settings.goal(np.float64(svm.tol), len(y), np.True_, one_of_many=True)
    epsilon = None if is_classifier(svm) else np.full(len(C), float(svm.epsilon))
    formulations = Hyperparameters(C, epsilon, kernel).formulation
    rows, start = jax.device_put(as_matrix(X, "X")), Fits.blank(tasks).expansion
    fits = fit_splits(kernel, rows, tasks, formulations, start, goal, settings, lambda fit: fit)
    converged = fits.converged.all(axis=0)
    if tasks.rows is None:
        return [fits.scores[0, k][:, indices, None] for k, indices in enumerate(held)], converged

    def all_pairs(split: int, step: int) -> np.ndarray:
        """A vote needs a row's scores also from the pairs that it is not in."""
        pairs = jax.tree.map(lambda leaf: leaf[:, split, step], fits.expansion)
        signs: Any = np.ones(len(tasks.y))
        coef, bias, unit = assemble(y, tasks.rows, signs, pairs, n_classes=len(svm.classes_))
        model = MulticlassModel(kernel, rows, coef, bias, unit, labels, no_reports)
        return np.asarray(model.decision_function(X[pad(held[split])], "ovo"))[: len(held[split])]

    labels, no_reports = jax.device_put(y), cast(Any, None)
    return [[all_pairs(k, step) for step in range(len(C))] for k in range(len(held))], converged
