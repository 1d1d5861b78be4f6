"""Candidates of a grid search that can share their work, and their scores on held-out rows."""

import copy
import dataclasses
import itertools
import operator
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from jaxsvm.estimators import kernel_choice
from jaxsvm.estimators.classifiers import SVC, NuSVC
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.prediction import in_tiles
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.regressors import SVR, NuSVR
from jaxsvm.estimators.shares import Share
from jaxsvm.estimators.training import Training, check_weights
from jaxsvm.models.fit import largest_nu, settings_for
from jaxsvm.models.multiclass import MAX_CLASSES, MulticlassModel, fit_pairs
from jaxsvm.models.offsets import is_movable, without_offset
from jaxsvm.models.runner import Runner
from jaxsvm.models.tasks import Tasks
from jaxsvm.rows.matrix import as_matrix, stacked_rows
from jaxsvm.solvers.settings import Settings
from jaxsvm.solvers.watch import Watch


class Family(NamedTuple):
    """Candidates that differ only in a numeric γ and along a path of C, ν and ε."""

    estimator: Any  # one of them
    gammas: list[float | None]  # None keeps the estimator's own
    path: list[tuple[float, ...]]  # the formulation's parameters, easiest first
    candidates: np.ndarray  # gammas × path of their numbers

    @property
    def svm(self) -> Any:
        return svm_of(self.estimator)

    @property
    def has_steps(self) -> bool:
        return self.estimator is not self.svm and len(self.estimator) > 1

    @property
    def shares_rows(self) -> bool:
        """Whether all splits have one kernel matrix."""
        if self.has_steps or isinstance(self.svm, Primal):
            return False
        return not (_uses_gamma(self.svm) and str(self.svm.gamma) == "scale")

    @property
    def settings(self) -> Settings:
        if isinstance(self.svm, Primal):
            return self.svm._controls()[0]
        options = self.svm._options(started=0.0)
        solver, _ = options.pop("solver"), options.pop("tol")
        return settings_for(solver, options)[0]


def svm_of(estimator: Any) -> Any:
    return estimator.steps[-1][1] if type(estimator) is Pipeline else estimator


def _uses_gamma(svm: Any) -> bool:
    return getattr(svm, "kernel", None) in kernel_choice.WITH_GAMMA


def families_of(estimator: Any, candidates: list[dict[str, Any]]) -> list[Family]:
    """Of the candidates for which sharing cannot change the result. The rest are in none."""
    prefix = f"{estimator.steps[-1][0]}__" if type(estimator) is Pipeline else ""
    paths: dict[Any, list[tuple[Any, int, Any]]] = {}
    for number, candidate in enumerate(candidates):
        try:
            member = clone(estimator).set_params(**clone(candidate, safe=False))
            if not _can_share(member, prefix):
                continue
        except (ValueError, TypeError):  # `GridSearchCV` will report it
            continue
        svm = svm_of(member)
        names = ["C"] if isinstance(svm, Primal) else svm._formulation_class.parameters()
        has_gamma = _uses_gamma(svm) and isinstance(svm.gamma, Real)
        varying = {prefix + name for name in (*names, *["gamma"] * has_gamma)}
        rest = tuple((key, id(value)) for key, value in candidate.items() if key not in varying)
        point = tuple(float(getattr(svm, name)) for name in names)
        gamma = float(svm.gamma) if has_gamma else None
        paths.setdefault((rest, gamma), []).append((point, number, member))

    families: dict[Any, list[Any]] = {}
    for (rest, gamma), path in paths.items():
        # A small C is quick and leads to the next. For ν-SVC that is a large ν.
        path.sort(key=lambda step: step[:2], reverse=type(svm_of(path[0][2])) is NuSVC)
        points, numbers, members = zip(*path, strict=True)
        families.setdefault((rest, gamma is None, points), []).append((members[0], gamma, numbers))
    return [
        Family(
            lines[0][0], [line[1] for line in lines], [*points], np.array([n for *_, n in lines])
        )
        for (*_, points), lines in families.items()
    ]


def _can_share(estimator: Any, prefix: str) -> bool:
    """Whether it is known to end at the one optimum of a problem that is known in advance."""
    svm = svm_of(estimator)
    if type(svm) not in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR):
        return False
    svm._validate_params()
    if prefix and (get_tags(estimator).input_tags.pairwise or get_tags(svm).input_tags.pairwise):
        return False
    if isinstance(svm, Primal):
        # L1 may have many optima.
        form = (getattr(svm, "penalty", "l2"), getattr(svm, "multi_class", "ovr"))
        has_budget = svm.max_iter < type(svm)().max_iter or svm.max_time is not None
        return form == ("l2", "ovr") and not has_budget and svm._mesh is None
    has_budget = svm.max_iter != -1 or svm.max_time is not None
    is_plain = not kernel_choice.is_function(svm.kernel) and not hasattr(svm, "predict_proba")
    return is_plain and not has_budget and getattr(svm, "threshold", None) is None


class Data(NamedTuple):
    """What a search is given, with each split's training rows and the sets of rows to score."""

    X: Any
    y: Any
    sample_weight: Any
    splits: list[tuple[np.ndarray, list[np.ndarray]]]


class _Fold(NamedTuple):
    """A split, as the SVM at the end of any pipeline sees it."""

    number: int
    svm: Any  # knows the split's classes, and is not fitted
    kernel: Any
    X: Any
    targets: np.ndarray
    weights: np.ndarray  # zero for the rows that are not trained on
    scored: list[np.ndarray]


class Scored(NamedTuple):
    candidate: int
    split: int
    svm: Any
    scores: list[np.ndarray]  # rows × pairs, for each set of rows
    converged: bool


def scores_of(family: Family, numbers: list[int], data: Data, watch: Watch) -> Iterator[Scored]:
    """Each candidate's scores on these splits, unless it is sure to fail on them.

    An error says that the work cannot be shared after all.
    """

    def shared_by(fold: _Fold) -> Any:
        return fold.svm._gamma, list(getattr(fold.svm, "classes_", ()))

    if isinstance(family.svm, Primal):
        for number in numbers:
            yield from _linear_path(family, number, data, watch)
        return
    for _, folds in itertools.groupby(_folds(family, numbers, data), shared_by):
        yield from _fit(family, list(folds), watch)


def _transformed(family: Family, data: Data, number: int) -> tuple[Any, Any, list[Any]]:
    """A split's training X and y, and its sets of rows to score, after any steps of a pipeline."""
    train, scored = data.splits[number]
    X, y = (_safe_indexing(part, train) for part in (data.X, data.y))
    sets = [_safe_indexing(data.X, rows) for rows in scored]
    if not family.has_steps:
        return X, y, sets
    steps = clone(family.estimator[:-1])
    return steps.fit_transform(X, y), y, [steps.transform(rows) for rows in sets]


def _linear_path(family: Family, number: int, data: Data, watch: Watch) -> Iterator[Scored]:
    """Each fit of a split starts from the one of the next smaller C."""
    svm, (X, y, sets) = clone(family.svm), _transformed(family, data, number)
    (X, y), given = svm._validate_training(X, y), data.sample_weight
    sets = [svm._validate_rows(rows) for rows in sets]
    weights = None if given is None else given[data.splits[number][0]]
    for (svm.C,), candidate in zip(family.path, family.candidates[0], strict=True):
        svm._fit(Share(X), y, weights, watch.quiet())
        if not svm.report_.converged:
            return  # `GridSearchCV` will warn of it
        svm._is_on_path = True
        scores = [svm._products(rows) + svm.intercept_ for rows in sets]
        if watch.bar is not None:
            watch.advance(100)
        yield Scored(int(candidate), number, svm, scores, True)


def _folds(family: Family, numbers: list[int], data: Data) -> Iterator[_Fold]:
    svm = clone(family.svm)
    labelled = not isinstance(svm, OneClassSVM)
    if not family.has_steps:
        X, y = svm._validate_training(data.X, data.y if labelled else None)
        if kernel_choice.is_precomputed(svm.kernel) and not np.array_equal(X, X.T):
            raise ValueError("Each split makes its own part of the matrix symmetric.")
    for number in numbers:
        (train, scored), svm = data.splits[number], copy.copy(svm)
        given = data.sample_weight
        sample_weight = check_weights(None if given is None else given[train], len(train))
        if family.has_steps:
            X, y, sets = _transformed(family, data, number)
            X, y = svm._validate_training(X, y if labelled else None)
            parts = [X, *(svm._validate_rows(rows, dense=False) for rows in sets)]
            ends = np.cumsum([part.shape[0] for part in parts])
            train, *scored = np.split(np.arange(ends[-1]), ends[:-1])
            X = stacked_rows(parts)
        own, weights = svm._targets(y[train] if labelled else None, sample_weight)
        targets, is_used = np.zeros(X.shape[0], own.dtype), weights > 0
        targets[train[is_used]] = own[is_used]
        copies = np.bincount(train, sample_weight * is_used, X.shape[0])
        weights = np.bincount(train, weights, X.shape[0])
        yield _Fold(number, svm, svm._kernel_for(X, copies), X, targets, weights, scored)


def _fit(family: Family, folds: list[_Fold], watch: Watch) -> Iterator[Scored]:
    _, svm, kernel, X, *_ = folds[0]
    kernel.check(X.shape[1])
    kernels = [kernel if gamma is None else svm._named_kernel(gamma) for gamma in family.gammas]
    # A row's target is known to the folds that train on it, and is zero in the others.
    targets = np.stack([fold.targets for fold in folds])
    weights = np.stack([fold.weights for fold in folds])
    targets = np.take_along_axis(targets, weights.argmax(axis=0)[None], 0)[0]
    _, X, targets, *_ = Training.of(kernel, X, targets, np.ones(len(targets)))
    weights = np.pad(weights, ((0, 0), (0, len(targets) - weights.shape[1])))
    if not all(kernel_choice.is_definite(kernel, X, len(targets)) for kernel in kernels):
        raise ValueError("With an indefinite kernel, the solution depends on where a fit starts.")
    points, candidates = np.array(family.path), family.candidates
    if isinstance(svm, NuSVC):
        is_feasible = points[:, 0] <= min(largest_nu(np.bincount(targets, w)) for w in weights)
        points, candidates = points[is_feasible], candidates[:, is_feasible]
    if not len(points):
        return

    n_classes = len(svm.classes_) if is_classifier(svm) else None
    if n_classes is not None and n_classes > MAX_CLASSES:
        return
    path, settings = svm._formulation_class(*points.T), family.settings
    goal = settings.goal(np.float64(svm.tol), len(targets), np.True_, one_of_many=True)
    rows = as_matrix(X, "X")
    if svm._model_class.IGNORES_OFFSET and is_movable(kernel, rows):
        rows = without_offset(kernel, rows)  # only scores are wanted
        X = np.asarray(rows)
    rows, tasks = jax.device_put(rows), Tasks.of(targets, weights, n_classes)
    scored = [np.concatenate(fold.scored) for fold in folds]
    if tasks.pairs is None:
        held = np.stack([np.resize(indices, max(map(len, scored))) for indices in scored])
        runner = Runner(rows, dataclasses.replace(tasks, held=held[None]), settings, watch)
        _, known, reports = runner.fit(kernels, path, goal, keeps_models=False)
        are_converged = reports.converged[:, 0]
    else:
        # A vote needs a row's scores also from the pairs that it is not in.
        models, reports = fit_pairs(Runner(rows, tasks, settings, watch), kernels, path, goal)
        are_converged = reports.converged.all(axis=-1)

    for k, split, step in np.ndindex(len(kernels), len(folds), len(points)):
        at, indices = operator.itemgetter((k, split, step)), scored[split]
        if tasks.pairs is None:
            scores = known[k, 0, split, step, : len(indices), None]
        else:
            parts: Any = (*map(at, models), targets, None)
            scores = _pair_scores(MulticlassModel(kernels[k], rows, *parts), X[indices])
        fold = folds[split]
        sets = np.split(scores, np.cumsum([len(rows) for rows in fold.scored])[:-1])
        converged = bool(at(are_converged))
        yield Scored(int(candidates[k, step]), fold.number, fold.svm, sets, converged)


def _pair_scores(model: MulticlassModel, X: Any) -> np.ndarray:
    return in_tiles(model, X, lambda rows, _: model.decision_function(rows, "ovo"))
