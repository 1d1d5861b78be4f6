"""Candidates of a grid search that can share their work, and their scores on held-out rows."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from jaxsvm.estimators.classifiers import SVC, NuSVC
from jaxsvm.estimators.inputs import check_weights
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.regressors import SVR, NuSVR
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.fitting import kernel_choice
from jaxsvm.fitting.functions import largest_nu
from jaxsvm.fitting.kernel_checks import is_definite
from jaxsvm.fitting.training import Training
from jaxsvm.kernel_names import kernels_with
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.rows.matrix import MatrixLike, Table, stacked_rows
from jaxsvm.runtime import sizes
from jaxsvm.selection.grid import grid_scores
from jaxsvm.solvers.settings import Settings


class NotSharedError(Exception):
    """These fits are left to `GridSearchCV`, which will report any fault in its own way."""


@contextlib.contextmanager
def left_to_grid_search(*errors: type[Exception]) -> Iterator[None]:
    """Around checks of the user's input and calls of their code. Our own faults are raised."""
    try:
        yield
    except errors as error:
        raise NotSharedError from error


class CandidateGroup(NamedTuple):
    """Candidates that differ only in a numeric γ and along a path of C, ν and ε."""

    estimator: BaseEstimator  # one of them
    gammas: list[float | None]  # None keeps the estimator's own
    path: list[tuple[float, ...]]  # the formulation's parameters, easiest first
    candidates: np.ndarray  # gammas × path of their numbers

    @property
    def svm(self) -> BaseSVM | Primal:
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


def svm_of(estimator: BaseEstimator) -> BaseEstimator:
    return estimator.steps[-1][1] if type(estimator) is Pipeline else estimator


def _uses_gamma(svm: BaseEstimator) -> bool:
    return getattr(svm, "kernel", None) in kernels_with("gamma")


def groups_of(estimator: BaseEstimator, candidates: list[dict[str, Any]]) -> list[CandidateGroup]:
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

    groups: dict[Any, list[Any]] = {}
    for (rest, gamma), path in paths.items():
        # A small C is quick and leads to the next. For ν-SVC that is a large ν.
        path.sort(key=lambda step: step[:2], reverse=type(svm_of(path[0][2])) is NuSVC)
        points, numbers, members = zip(*path, strict=True)
        groups.setdefault((rest, gamma is None, points), []).append((members[0], gamma, numbers))
    return [
        CandidateGroup(
            lines[0][0], [line[1] for line in lines], [*points], np.array([n for *_, n in lines])
        )
        for (*_, points), lines in groups.items()
    ]


def _can_share(estimator: BaseEstimator, prefix: str) -> bool:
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
    # OSQP gains nothing from a start, and refuses a large problem only once it is posed.
    has_budget = svm.max_iter != -1 or svm.max_time is not None or svm.solver == "osqp"
    is_plain = not kernel_choice.is_function(svm.kernel) and not hasattr(svm, "predict_proba")
    return is_plain and not has_budget and getattr(svm, "threshold", None) is None


class Data(NamedTuple):
    """What a search is given, with each split's training rows and the sets of rows to score."""

    X: MatrixLike
    y: ArrayLike
    sample_weight: np.ndarray | None
    splits: list[tuple[np.ndarray, list[np.ndarray]]]


class _Fold(NamedTuple):
    """A split, as the SVM at the end of any pipeline sees it."""

    number: int
    svm: BaseSVM  # knows the split's classes, and is not fitted
    kernel: Kernel
    X: Table
    targets: np.ndarray
    weights: np.ndarray  # zero for the rows that are not trained on
    scored: list[np.ndarray]


class Scored(NamedTuple):
    candidate: int
    split: int
    svm: BaseSVM | Primal
    scores: list[np.ndarray]  # rows × pairs, for each set of rows
    converged: bool


def scores_of(
    group: CandidateGroup, numbers: list[int], data: Data, settings: Settings
) -> Iterator[Scored]:
    """Each candidate's scores on these splits, unless it is sure to fail on them.

    It raises `NotSharedError` if the work cannot be shared after all.
    """

    def shared_by(fold: _Fold) -> object:
        return fold.svm._gamma, list(getattr(fold.svm, "classes_", ()))

    if isinstance(group.svm, Primal):
        for number in numbers:
            yield from _linear_path(group, number, data, settings)
        return
    # A pipeline's steps may raise anything.
    with left_to_grid_search(Exception if group.has_steps else ValueError):
        folds = list(_folds(group, numbers, data))
    for _, alike in itertools.groupby(folds, shared_by):
        yield from _fit(group, list(alike), settings)


def _transformed(
    group: CandidateGroup, data: Data, number: int
) -> tuple[MatrixLike, ArrayLike, list[MatrixLike]]:
    """A split's training X and y, and its sets of rows to score, after any steps of a pipeline."""
    train, scored = data.splits[number]
    X, y = (_safe_indexing(part, train) for part in (data.X, data.y))
    sets = [_safe_indexing(data.X, rows) for rows in scored]
    if not group.has_steps:
        return X, y, sets
    steps = clone(group.estimator[:-1])
    return steps.fit_transform(X, y), y, [steps.transform(rows) for rows in sets]


def _linear_path(
    group: CandidateGroup, number: int, data: Data, settings: Settings
) -> Iterator[Scored]:
    """Each fit of a split starts from the one of the next smaller C."""
    with left_to_grid_search(Exception if group.has_steps else ValueError):
        svm, (X, y, sets) = clone(group.svm), _transformed(group, data, number)
        (X, y), given = svm._validate_training(X, y), data.sample_weight
        sets = [svm._validate_rows(rows) for rows in sets]
    weights = None if given is None else given[data.splits[number][0]]
    for (svm.C,), candidate in zip(group.path, group.candidates[0], strict=True):
        with left_to_grid_search(ValueError):  # of the labels or the weights
            svm._fit(HostRows(X), y, weights, settings.quiet())
        if not svm.report_.converged:
            return  # `GridSearchCV` will warn of it
        svm._is_on_path = True
        scores = [svm._fitted.scores(rows) for rows in sets]
        settings.progress.advance()
        yield Scored(int(candidate), number, svm, scores, True)


def _folds(group: CandidateGroup, numbers: list[int], data: Data) -> Iterator[_Fold]:
    svm = clone(group.svm)
    labelled = not isinstance(svm, OneClassSVM)
    if not group.has_steps:
        X, y = svm._validate_training(data.X, data.y if labelled else None)
        if kernel_choice.is_precomputed(svm.kernel) and not np.array_equal(X, X.T):
            raise NotSharedError("Each split makes its own part of the matrix symmetric.")
    for number in numbers:
        (train, scored), svm = data.splits[number], copy.copy(svm)
        given = data.sample_weight
        sample_weight = check_weights(None if given is None else given[train], len(train))
        if group.has_steps:
            X, y, sets = _transformed(group, data, number)
            X, y = svm._validate_training(X, y if labelled else None)
            parts = [X, *(svm._validate_rows(rows) for rows in sets)]
            ends = np.cumsum([part.shape[0] for part in parts])
            train, *scored = np.split(np.arange(ends[-1]), ends[:-1])
            X = stacked_rows(parts)
        own, weights = svm._targets(y[train] if labelled else None, sample_weight)
        targets, is_used = np.zeros(X.shape[0], own.dtype), weights > 0
        targets[train[is_used]] = own[is_used]
        copies = np.bincount(train, sample_weight * is_used, X.shape[0])
        weights = np.bincount(train, weights, X.shape[0])
        yield _Fold(number, svm, svm._kernel_for(X, copies), X, targets, weights, scored)


def _fit(group: CandidateGroup, folds: list[_Fold], settings: Settings) -> Iterator[Scored]:
    _, svm, kernel, X, *_ = folds[0]
    with left_to_grid_search(ValueError):
        kernel.check(X.shape[1])
    named = partial(kernel_choice.named_kernel, str(svm.kernel), degree=svm.degree, coef0=svm.coef0)
    kernels = [kernel if gamma is None else named(gamma) for gamma in group.gammas]
    # A row's target is known to the folds that train on it, and is zero in the others.
    targets = np.stack([fold.targets for fold in folds])
    weights = np.stack([fold.weights for fold in folds])
    targets = np.take_along_axis(targets, weights.argmax(axis=0)[None], 0)[0]
    # A card reads its whole matrices at every turn, padding and all.
    size = sizes.bucket if settings.backend.is_cpu else sizes.rounded_up
    _, X, targets, *_ = Training.of(kernel, X, targets, np.ones(len(targets)), settings, size)
    weights = np.pad(weights, ((0, 0), (0, len(targets) - weights.shape[1])))
    if not all(is_definite(kernel, X, len(targets)) for kernel in kernels):
        raise NotSharedError(
            "With an indefinite kernel, the solution depends on where a fit starts."
        )
    points, candidates = np.array(group.path), group.candidates
    if isinstance(svm, NuSVC):
        is_feasible = points[:, 0] <= min(largest_nu(np.bincount(targets, w)) for w in weights)
        points, candidates = points[is_feasible], candidates[:, is_feasible]
    if not len(points):
        return

    n_classes = len(svm.classes_) if is_classifier(svm) else None
    if n_classes is not None and n_classes > MAX_CLASSES:
        return
    path, scored = (
        svm._formulation(*points.T),
        [np.concatenate(fold.scored) for fold in folds],
    )
    found = grid_scores(kernels, path, X, targets, weights, scored, n_classes, svm.tol, settings)
    for (k, split, step), scores, converged in found:
        fold = folds[split]
        sets = np.split(scores, np.cumsum([len(rows) for rows in fold.scored])[:-1])
        yield Scored(int(candidates[k, step]), fold.number, fold.svm, sets, converged)
