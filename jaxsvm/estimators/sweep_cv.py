"""A grid search whose fits share their Gram matrices and start from one another."""

import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable

from jaxsvm.estimators.classifiers import SVC, libsvm_votes
from jaxsvm.estimators.paths import Path, scores_along
from jaxsvm.estimators.regressors import SVR
from jaxsvm.estimators.training import all_or_nothing, check_weights, keep_arguments
from jaxsvm.models.multiclass import tally
from jaxsvm.runtime import backends
from jaxsvm.runtime.threads import side_by_side
from jaxsvm.selection.folds import Splits
from jaxsvm.solvers.watch import Watch


class _Group(NamedTuple):
    """Candidates that differ only in C, in rising order, and in any `gammas`."""

    estimator: Any
    gammas: list[float]
    C: list[float]
    candidates: list[int]


class SweepCV(GridSearchCV):
    """`GridSearchCV`'s results, batched for an `SVC` or `SVR`, alone or at the end of a pipeline.

    Any other search, such as one that needs probabilities, is fitted a candidate at a time.
    """

    n_jobs, pre_dispatch, error_score, return_train_score = None, "2*n_jobs", np.nan, False

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        verbose: int = 0,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best."""
        self._validate_params()
        with all_or_nothing(self) as draft:
            candidates = list(ParameterGrid(self.param_grid))
            groups = draft._groups(candidates, params)
            if groups is None or y is None:
                GridSearchCV.fit(draft, X, y, **params)
            else:
                draft._sweep(candidates, groups, X, y, **params)
        return self

    def _groups(
        self, candidates: list[dict[str, Any]], params: dict[str, Any]
    ) -> list[_Group] | None:
        """None if the search cannot be batched."""
        scorings: Any = (
            self.scoring if isinstance(self.scoring, list | tuple | set) else [self.scoring]
        )
        scorings = self.scoring.values() if isinstance(self.scoring, dict) else scorings
        # Any other callable may want more of an estimator than its predictions.
        if not all(s is None or isinstance(s, str) or hasattr(s, "_score_func") for s in scorings):
            return None
        is_pipeline = isinstance(self.estimator, Pipeline)
        if set(params) - ({"groups"} if is_pipeline else {"groups", "sample_weight"}):
            return None
        prefix = f"{self.estimator.steps[-1][0]}__" if is_pipeline else ""
        members: dict[Any, list[tuple[float, int, Any]]] = {}
        for index, candidate in enumerate(candidates):
            estimator = clone(self.estimator).set_params(**clone(candidate, safe=False))
            svm = _svm_of(estimator)
            if type(svm) not in (SVC, SVR) or getattr(svm, "probability", False):
                return None
            svm._validate_params()
            has_gamma = svm.kernel in ("rbf", "poly", "sigmoid") and not isinstance(svm.gamma, str)
            gammas = (float(svm.gamma),) if has_gamma and _takes_all_at_once(svm) else ()
            shared = {f"{prefix}C", f"{prefix}gamma"} if gammas else {f"{prefix}C"}
            rest = tuple((key, id(value)) for key, value in candidate.items() if key not in shared)
            members.setdefault((rest, gammas), []).append((float(svm.C), index, estimator))
        groups: dict[Any, _Group] = {}
        for (rest, gammas), path in members.items():
            C, indices, estimators = zip(*sorted(path, key=lambda member: member[:2]), strict=True)
            group = groups.setdefault((rest, len(gammas), C), _Group(estimators[0], [], [*C], []))
            group.gammas.extend(gammas)
            group.candidates.extend(indices)
        return list(groups.values())

    def _sweep(
        self,
        candidates: list[dict[str, Any]],
        batches: list[_Group],
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> None:
        X, y, groups = indexable(X, y, groups)
        pairs = list(
            check_cv(self.cv, y, classifier=is_classifier(self.estimator)).split(X, y, groups)
        )
        splits, weights = Splits.of_indices(pairs, len(y)), check_weights(sample_weight, len(y))
        scorer = check_scoring(self.estimator, self.scoring)
        self.multimetric_ = isinstance(self.scoring, list | tuple | set | dict)
        self.scorer_ = scorer._scorers if self.multimetric_ else scorer
        if self.multimetric_:
            self._check_refit_for_multimetric(self.scorer_)
        self.n_splits_ = len(pairs)
        results: list[Any] = [None] * (len(candidates) * len(pairs))
        watch = Watch(None, True if self.verbose else None)

        def score(batch: _Group) -> int:
            """Fill in a group's results, and count its fits that did not converge."""
            unconverged = 0
            for numbers, path in _paths(batch, X, y, weights, splits, pairs):
                started = time.perf_counter()
                held = [np.arange(len(y))[pairs[number][1]] for number in numbers]
                with path.svm._placed():
                    scores, converged = scores_along(path, held, watch)
                share = (time.perf_counter() - started) / converged.size
                unconverged += int((~converged).sum())
                for number, rows, along_path in zip(numbers, held, scores, strict=True):
                    truth = _safe_indexing(y, rows)
                    weighted = {} if sample_weight is None else {"sample_weight": weights[rows]}
                    for candidate, values in zip(batch.candidates, along_path, strict=True):
                        started = time.perf_counter()
                        value = _score(scorer, path, values, truth, weighted)
                        results[candidate * len(pairs) + number] = {
                            "test_scores": value,
                            "fit_time": share,
                            "score_time": time.perf_counter() - started,
                        }
            return unconverged

        n_classes = len(np.unique(y)) if is_classifier(self.estimator) else 2
        with watch.open("sweeping", len(results) * n_classes * (n_classes - 1) // 2, traced=False):
            takes_all = any(_takes_all_at_once(_svm_of(batch.estimator)) for batch in batches)
            unconverged = sum(map(score, batches) if takes_all else side_by_side(score, batches))
        if unconverged:
            message = f"{unconverged} of the {len(results)} fits did not converge."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.cv_results_ = self._format_results(candidates, len(pairs), results)
        self._choose(X, y, {} if sample_weight is None else {"sample_weight": sample_weight})

    def _choose(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        if self.multimetric_ and not self.refit:
            return
        metric = self.refit if self.multimetric_ and isinstance(self.refit, str) else "score"
        self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            started = time.perf_counter()
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_ = best.fit(X, y, **fit_params)
            self.refit_time_ = time.perf_counter() - started
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_


def _svm_of(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def _takes_all_at_once(svm: Any) -> bool:
    """Whether its fits go to a mesh or into batches, rather than on threads."""
    with svm._placed():
        return svm._mesh is not None or backends.current().batch_bytes > 0


def _paths(
    group: _Group, X: Any, y: Any, weights: np.ndarray, splits: Splits, pairs: list[Any]
) -> Iterator[tuple[list[int], Path]]:
    """The splits by number, together if they have the same kernel matrix and otherwise apart."""
    is_pipeline = isinstance(group.estimator, Pipeline)
    svm = _svm_of(group.estimator)
    has_steps = is_pipeline and len(group.estimator) > 1
    if not has_steps and not (svm.gamma == "scale" and svm.kernel in ("rbf", "poly", "sigmoid")):
        yield list(range(len(pairs))), Path.of(svm, group.gammas, group.C, X, y, weights, splits)
        return
    for number, (train, _) in enumerate(pairs):
        rows = X
        if has_steps:
            steps = clone(group.estimator[:-1])
            rows = steps.fit(_safe_indexing(X, train), _safe_indexing(y, train)).transform(X)
        split = jax.tree.map(lambda part, k=number: part[k : k + 1], splits)
        yield [number], Path.of(svm, group.gammas, group.C, rows, y, weights, split)


class _Regressed(RegressorMixin, BaseEstimator):
    """Stands in for a fitted estimator before a scorer, which passes it its own scores as X."""

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]


class _Classified(ClassifierMixin, BaseEstimator):
    def __init__(self, svm: Any) -> None:
        self.svm, self.classes_ = svm, svm.classes_

    def _standings(self, scores: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return scores * [1, -1]
        return np.asarray(tally(scores, len(self.classes_), break_ties=True))

    def decision_function(self, scores: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return -scores[:, 0]
        return scores if self.svm.decision_function_shape == "ovo" else self._standings(scores)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        order = np.arange(len(self.classes_))
        standings = self._standings(scores) if self.svm.break_ties else libsvm_votes(scores, order)
        return self.classes_[standings.argmax(axis=1)]

    def score(self, scores: np.ndarray, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, without checking the labels again for each of hundreds of fits."""
        return float(np.average(self.predict(scores) == np.ravel(y), weights=sample_weight))


def _score(scorer: Any, path: Path, scores: np.ndarray, y: Any, weighted: dict[str, Any]) -> Any:
    stand_in = _Classified(path.svm) if is_classifier(path.svm) else _Regressed()
    failed = not np.isfinite(scores).all()
    value = scorer(stand_in, np.nan_to_num(scores) if failed else scores, y, **weighted)
    return jax.tree.map(lambda _: np.nan, value) if failed else value
