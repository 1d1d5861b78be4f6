"""The fits of a group of a grid search's candidates, and their scores on each split's rows."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from jaxsvm.estimators.candidates import CandidateGroup
from jaxsvm.estimators.classifiers import NuSVC
from jaxsvm.estimators.inputs import check_weights
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.fitting import kernel_choice
from jaxsvm.fitting.functions import largest_nu
from jaxsvm.fitting.kernel_checks import is_definite
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.rows.matrix import MatrixLike, Table, stacked_rows
from jaxsvm.selection.grid import grid_scores
from jaxsvm.solvers.settings import Settings


class NotSharedError(Exception):
    """These fits must be made one at a time, where any fault is reported in scikit-learn's way."""


@contextlib.contextmanager
def unshared_on(error_class: type[Exception]) -> Iterator[None]:
    """Give up sharing on such an error. It is only for checks of input, and for a user's code."""
    try:
        yield
    except error_class as error:
        raise NotSharedError from error


class Data(NamedTuple):
    """What a search is given."""

    X: MatrixLike
    y: ArrayLike
    fit_weights: np.ndarray | None
    score_weights: np.ndarray | None
    # Each split's training rows, and its sets to score: the test rows, and perhaps those too.
    splits: list[tuple[np.ndarray, list[np.ndarray]]]


class Scored(NamedTuple):
    """One candidate's fit on one split."""

    candidate: int
    split: int
    svm: BaseSVM | Primal  # It turns scores into predictions, and need not be fitted.
    scores: list[np.ndarray]  # Each set of rows has an array of rows × pairs of classes.
    converged: bool


class _Fold(NamedTuple):
    """A split, as the SVM at the end of any pipeline sees it."""

    number: int
    svm: BaseSVM  # It knows the split's classes, and is not fitted.
    kernel: Kernel
    X: Table
    targets: np.ndarray
    weights: np.ndarray  # They are zero for the rows that are not trained on.
    scored: list[np.ndarray]


def scores_of(
    group: CandidateGroup, numbers: list[int], data: Data, settings: Settings
) -> Iterator[Scored]:
    """Yield each candidate's scores on the splits of these numbers, unless it is sure to fail.

    It raises `NotSharedError` if the work cannot be shared after all.
    """
    if isinstance(group.svm, Primal):
        for number in numbers:
            yield from _linear_path(group, number, data, settings)
        return
    # A pipeline's steps may raise anything.
    with unshared_on(Exception if group.has_steps else ValueError):
        folds = list(_folds(group, numbers, data))
    # Splits are fitted together if they have the same kernel and the same classes.
    for _, alike in itertools.groupby(
        folds, lambda fold: (fold.svm._gamma, list(getattr(fold.svm, "classes_", ())))
    ):
        yield from _fit_together(group, list(alike), settings)


def _transformed(
    group: CandidateGroup, svm: Any, data: Data, number: int
) -> tuple[Table, np.ndarray, list[Table]]:
    """Return a split's training X and y and its sets of rows to score, as `svm` would take them."""
    train, scored = data.splits[number]
    X, y = _safe_indexing(data.X, train), _safe_indexing(data.y, train)
    sets = [_safe_indexing(data.X, rows) for rows in scored]
    if group.has_steps:
        steps = clone(group.estimator[:-1])
        X, sets = steps.fit_transform(X, y), [steps.transform(rows) for rows in sets]
    X, y = svm._validate_training(X, None if isinstance(svm, OneClassSVM) else y)
    return X, y, [svm._validate_rows(rows) for rows in sets]


def _linear_path(
    group: CandidateGroup, number: int, data: Data, settings: Settings
) -> Iterator[Scored]:
    """Fit a linear model on one split, starting each fit from that of the next smaller C."""
    svm, train = clone(group.svm), data.splits[number][0]
    with unshared_on(Exception if group.has_steps else ValueError):
        X, y, sets = _transformed(group, svm, data, number)
    weights = None if data.fit_weights is None else data.fit_weights[train]
    for (svm.C,), candidate in zip(group.path, group.candidates[0], strict=True):
        with unshared_on(ValueError):  # It checks the labels and the weights.
            svm._fit_rows(HostRows(X), y, weights, settings.quiet())
        if not svm.report_.converged:  # A fit of its own will then warn.
            return
        svm._is_on_path = True
        settings.progress.advance()
        yield Scored(int(candidate), number, svm, [svm._fitted.scores(rows) for rows in sets], True)


def _folds(group: CandidateGroup, numbers: list[int], data: Data) -> Iterator[_Fold]:
    """Check each split as its own fit would, and express it as weights on one table of rows."""
    svm, given = clone(group.svm), data.fit_weights
    if not group.has_steps:
        X, labels = svm._validate_training(data.X, None if isinstance(svm, OneClassSVM) else data.y)
        if kernel_choice.is_precomputed(svm.kernel) and not np.array_equal(X, X.T):
            raise NotSharedError("Each split makes its own part of the matrix symmetric.")
    for number in numbers:
        (train, scored), svm = data.splits[number], copy.copy(svm)
        sample_weight = check_weights(None if given is None else given[train], len(train))
        if group.has_steps:
            # The table is then this split's own: its training rows, and under them those to score.
            X, labels, sets = _transformed(group, svm, data, number)
            ends = np.cumsum([part.shape[0] for part in (X, *sets)])
            X, (train, *scored) = stacked_rows([X, *sets]), np.split(np.arange(ends[-1]), ends[:-1])
        own, weights = svm._targets(None if labels is None else labels[train], sample_weight)
        targets, is_used = np.zeros(X.shape[0], own.dtype), weights > 0
        targets[train[is_used]] = own[is_used]
        # A split may name a row twice. Class weights do not enter gamma="scale".
        kernel = svm._kernel_for(X, np.bincount(train, sample_weight * is_used, len(targets)))
        weights = np.bincount(train, weights, len(targets))
        yield _Fold(number, svm, kernel, X, targets, weights, scored)


def _fit_together(
    group: CandidateGroup, folds: list[_Fold], settings: Settings
) -> Iterator[Scored]:
    """Fit the group's whole grid on some splits of one table."""
    _, svm, kernel, X, *_ = folds[0]
    with unshared_on(ValueError):
        kernel.check(X.shape[1])
    named = partial(kernel_choice.named_kernel, str(svm.kernel), degree=svm.degree, coef0=svm.coef0)
    kernels = [kernel if gamma is None else named(gamma) for gamma in group.gammas]
    if not all(is_definite(kernel, X, X.shape[0]) for kernel in kernels):
        raise NotSharedError("With an indefinite kernel, a solution depends on its start.")
    # A row's target is known only to the folds that train on it.
    weights = np.stack([fold.weights for fold in folds])
    targets = np.stack([fold.targets for fold in folds])
    targets = np.take_along_axis(targets, weights.argmax(axis=0)[None], 0)[0]

    points, candidates = np.array(group.path), group.candidates
    if isinstance(svm, NuSVC):
        is_feasible = points[:, 0] <= min(largest_nu(np.bincount(targets, w)) for w in weights)
        points, candidates = points[is_feasible], candidates[:, is_feasible]
    n_classes = len(svm.classes_) if is_classifier(svm) else None
    if not len(points) or (n_classes or 0) > MAX_CLASSES:
        raise NotSharedError("Every one of these fits will be refused.")
    path, scored = svm._formulation(*points.T), [np.concatenate(fold.scored) for fold in folds]
    found = grid_scores(kernels, path, X, targets, weights, scored, n_classes, svm.tol, settings)
    for (k, split, step), scores, converged in found:
        fold = folds[split]
        sets = np.split(scores, np.cumsum([len(rows) for rows in fold.scored])[:-1])
        yield Scored(int(candidates[k, step]), fold.number, fold.svm, sets, converged)
