"""A grid search whose fits share their Gram matrices and start from one another."""

import contextlib
import dataclasses
import inspect
import itertools
import operator
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
import sklearn
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if

from jaxsvm.batch.runner import runs_at_once
from jaxsvm.estimators.base import all_or_nothing, thread_count
from jaxsvm.estimators.candidates import (
    CandidateGroup,
    Data,
    NotSharedError,
    groups_of,
    left_to_grid_search,
    scores_of,
    svm_of,
)
from jaxsvm.estimators.placement import Device, default_for, resolve
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.rows.matrix import MatrixLike, count_rows
from jaxsvm.runtime import hosts, process, threads
from jaxsvm.runtime.progress import Progress
from jaxsvm.selection.folds import CV
from jaxsvm.solvers.settings import Settings
from jaxsvm.storage.pickles import Stored

# The most coefficients, of all its models, that one run of a group's fits may return: on the
# host, and on a card.
RUN_COEFFICIENTS, CARD_COEFFICIENTS = 2**21, 2**26

# For each candidate and split, what `GridSearchCV` records of a fit.
Results = dict[tuple[int, int], dict[str, Any]]


class SweepCV(Stored, GridSearchCV):
    """`GridSearchCV`'s arguments and results, sooner for an SVM, alone or at the end of a pipeline.

    Candidates share their work only where that cannot change a score. `GridSearchCV` itself takes
    the rest, and every candidate that fails.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: Mapping[str, object] | Sequence[Mapping[str, object]],
        *,
        cv: CV | None = 5,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator, self.param_grid, self.cv, self.scoring = estimator, param_grid, cv, scoring
        self.n_jobs, self.refit, self.verbose, self.pre_dispatch = (
            n_jobs,
            refit,
            verbose,
            pre_dispatch,
        )
        self.error_score, self.return_train_score = error_score, return_train_score

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, **params: object) -> Self:
        """Score every candidate on every split, and refit the best."""
        self._validate_params()
        process.enter()
        with all_or_nothing(self) as draft, self._routing_queries():
            if y is None or not draft._is_plain() or not draft._sweep(X, y, params):
                GridSearchCV.fit(draft, X, y, **params)
        return self

    def score(self, X: MatrixLike, y: ArrayLike | None = None, **params: object) -> float:
        """That of `best_estimator_`, by `scoring`."""
        with self._routing_queries():
            return super().score(X, y, **params)

    def _routing_queries(self) -> contextlib.AbstractContextManager[None]:
        """Otherwise `groups` reaches only the splitter. The setting is this thread's own."""
        is_ranking = isinstance(svm_of(self.estimator), RankSVM)
        return sklearn.config_context(enable_metadata_routing=is_ranking or None)

    def _is_plain(self) -> bool:
        """Whether the search asks of an estimator only its predictions."""
        scorings = _named(self.scoring)
        if scorings and not (self.refit is False or callable(self.refit) or self.refit in scorings):
            return False
        # Any other callable is handed the estimator itself.
        simple = type(None) | str | type(get_scorer("accuracy"))
        has_callbacks = any("callbacks" in name for name in vars(self))
        scorers = scorings.values() if scorings else [self.scoring]
        return not has_callbacks and all(isinstance(scorer, simple) for scorer in scorers)

    def _sweep(self, X: MatrixLike, y: ArrayLike, params: dict[str, Any]) -> bool:
        """False if no work could be shared, and nothing was done."""
        candidates = list(ParameterGrid(self.param_grid))
        if not (groups := groups_of(self.estimator, candidates)):
            return False
        X, y = indexable(X, y)
        # Before the jobs, of which hosts with other rows could have other numbers.
        hosts.require_same(groups[0].svm._mesh, (X, y))
        routed = self._get_routed_params_for_fit(params)
        weights = _weights_in(
            self.estimator, routed.estimator.fit, routed.scorer.score, count_rows(y)
        )
        if weights is None:
            return False
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits, rows = list(cv.split(X, y, **routed.splitter.split)), np.arange(count_rows(y))
        sets = [
            (rows[train], [rows[test], *[rows[train]] * self.return_train_score])
            for train, test in ((np.asarray(train), np.asarray(test)) for train, test in splits)
        ]
        results = self._share(groups, Data(X, y, weights[0], sets), weights[1])

        numbers = range(len(candidates))
        done = [k for k in numbers if all((k, s) in results for s in range(len(splits)))]
        if left := sorted(set(numbers) - set(done)):
            # With one that is known to work, since a search in which all fits fail is an error.
            others = [candidates[k] for k in left + done[:1]]
            search = self._one_at_a_time(others, _Fixed(splits, self.cv)).fit(X, y, **params)
            for place, k in enumerate(left):
                results |= {(k, s): self._read(search, place, s) for s in range(len(splits))}

        self.n_splits_, self.multimetric_ = len(splits), bool(_named(self.scoring))
        self._set_scorers()
        records = [results[key] for key in np.ndindex(len(candidates), len(splits))]
        self.cv_results_ = self._format_results(candidates, len(splits), records)
        self._choose(X, y, routed.estimator.fit)
        return True

    def _set_scorers(self) -> None:
        """A scorer, or a dictionary of them. They are code, so a model file does not hold them."""
        named = {name: check_scoring(self.estimator, s) for name, s in _named(self.scoring).items()}
        self.scorer_ = named or check_scoring(self.estimator, self.scoring)

    def _share(
        self, groups: list[CandidateGroup], data: Data, score_weights: np.ndarray | None
    ) -> Results:
        """The results of the groups' fits, less those that failed."""
        scorer, config = check_scoring(self.estimator, self.scoring), sklearn.get_config()
        results: Results = {}
        unconverged: list[bool] = []

        def score(svm: BaseSVM | Primal, scores: np.ndarray, rows: np.ndarray) -> Any:
            weighted = {} if score_weights is None else {"sample_weight": score_weights[rows]}
            with left_to_grid_search(Exception):  # a user's metric may raise anything
                return scorer(_Answers(svm), scores, _safe_indexing(data.y, rows), **weighted)

        def run(group: CandidateGroup, splits: list[int]) -> None:
            started = time.perf_counter()
            settings = dataclasses.replace(
                group.svm._settings(),
                deadline=whole.deadline,
                progress=whole.progress,
                uploads=whole.uploads,
            )
            for candidate, split, svm, scores, converged in scores_of(
                group, splits, data, settings
            ):
                fitted, sets = time.perf_counter(), data.splits[split][1]
                if all(np.isfinite(part).all() for part in scores):
                    values = [score(svm, *part) for part in zip(scores, sets, strict=True)]
                    record = dict(zip(("test_scores", "train_scores"), values, strict=False))
                    record["score_time"] = time.perf_counter() - fitted
                    results[candidate, split] = record
                    unconverged.append(not converged)
            seconds = (time.perf_counter() - started) / (group.candidates.size * len(splits))
            for key in itertools.product(group.candidates.flat, splits):
                results.get(key, {})["fit_time"] = seconds

        def attempt(job: tuple[CandidateGroup, list[int]]) -> None:
            try:
                device = jax.default_device(device_of(job[0]))
                with sklearn.config_context(**config), device, float64_enabled():
                    run(*job)
            except NotSharedError:
                for key in itertools.product(job[0].candidates.flat, job[1]):
                    results.pop(key, None)

        def device_of(group: CandidateGroup) -> Device | None:
            return default if group.svm.device is None else resolve(group.svm.device)

        svm, n_rows = groups[0].svm, count_rows(data.y)
        has_pairs = is_classifier(svm) and not isinstance(svm, Primal)
        n_classes = len(np.unique(data.y)) if has_pairs else 2
        n_fits = sum(group.candidates.size for group in groups) * len(data.splits)
        with threads.limit(thread_count(self.n_jobs or svm.n_jobs)):
            default = default_for(svm._work(data.X).as_search(n_fits)) or jax.default_device.value
            # Its settings, like those of each job, are for the device that does the work.
            with jax.default_device(device_of(groups[0])):
                whole = Settings("auto", progress=Progress(True if self.verbose else None))
                limit = RUN_COEFFICIENTS if whole.backend.is_cpu else CARD_COEFFICIENTS
                jobs = [job for group in groups for job in _jobs(group, data, n_classes, limit)]
                most = min(
                    runs_at_once(job[0].svm._settings(), n_rows, len(job[0].gammas)) for job in jobs
                )
            with whole.running("sweeping", n_fits * n_classes * (n_classes - 1) // 2):
                threads.parallel_map(attempt, jobs, most)
        if any(unconverged):
            message = f"{sum(unconverged)} of the {n_fits} fits did not converge."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return results

    def _one_at_a_time(self, candidates: list[dict[str, Any]], cv: CV) -> GridSearchCV:
        grid = [{name: [value] for name, value in candidate.items()} for candidate in candidates]
        own = {name: getattr(self, name) for name in inspect.signature(GridSearchCV).parameters}
        return GridSearchCV(**own | {"param_grid": grid, "cv": cv, "refit": False})

    def _read(self, search: GridSearchCV, candidate: int, split: int) -> dict[str, Any]:
        table, names = search.cv_results_, _named(self.scoring)
        record = {time: table[f"mean_{time}"][candidate] for time in ("fit_time", "score_time")}
        for part in ("test", *["train"] * self.return_train_score):
            scores = {n: table[f"split{split}_{part}_{n}"][candidate] for n in names or ["score"]}
            record[f"{part}_scores"] = scores if names else scores["score"]
        return record

    def _choose(self, X: MatrixLike, y: ArrayLike, fit_params: dict[str, Any]) -> None:
        if self.multimetric_ and not self.refit:
            return
        table = self.cv_results_
        if callable(self.refit):
            self.best_index_ = operator.index(self.refit(table))
            if not 0 <= self.best_index_ < len(table["params"]):
                raise IndexError(f"refit chose candidate {self.best_index_}, which does not exist.")
        else:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = table[f"rank_test_{metric}"].argmin()
            self.best_score_ = table[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = table["params"][self.best_index_]
        if self.refit:
            started = time.perf_counter()
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_ = best.fit(X, y, **fit_params)
            self.refit_time_ = time.perf_counter() - started
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_


def _named(scoring: Any) -> dict[str, Any]:
    """Several scorings by name; empty for a single one."""
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in scoring}
    return scoring if isinstance(scoring, dict) else {}


def _weights_in(
    estimator: BaseEstimator, to_fit: Mapping[str, Any], to_score: Mapping[str, Any], n_rows: int
) -> list[np.ndarray | None] | None:
    """The weights for the SVM's fit and for the scorer, unless either gets anything else."""
    name = "sample_weight"
    if svm_of(estimator) is not estimator:
        if sklearn.get_config()["enable_metadata_routing"] and (to_fit or to_score):
            return None  # the pipeline may route them to any of its steps
        name = f"{estimator.steps[-1][0]}__{name}"
    weights = [to_fit.get(name), to_score.get("sample_weight")]
    is_per_row = all(given is None or np.shape(given) == (n_rows,) for given in weights)
    if set(to_fit) - {name} or set(to_score) - {"sample_weight"} or not is_per_row:
        return None
    return [None if given is None else np.asarray(given) for given in weights]


def _jobs(
    group: CandidateGroup, data: Data, n_classes: int, most_coefficients: int
) -> Iterator[tuple[CandidateGroup, list[int]]]:
    """The group's kernels and splits, in parts whose results take a bounded memory."""
    n_rows, n_splits = count_rows(data.y), len(data.splits)
    per_path = n_rows * (n_classes - 1) * (len(group.path) if n_classes > 2 else 2)
    n_paths = max(most_coefficients // per_path, 1)
    step = min(n_paths, n_splits) if group.shares_rows else 1
    n_kernels = n_paths // step
    for start, first in itertools.product(
        range(0, len(group.gammas), n_kernels), range(0, n_splits, step)
    ):
        some = slice(start, start + n_kernels)
        part = group._replace(gammas=group.gammas[some], candidates=group.candidates[some])
        yield part, list(range(n_splits)[first : first + step])


class _Fixed:
    """Splits that were already drawn from `cv`, which still says what metadata is meant for it."""

    def __init__(self, splits: list[tuple[ArrayLike, ArrayLike]], cv: CV | None) -> None:
        self.splits, self.cv = splits, cv

    def split(self, *_: object, **__: object) -> Iterator[tuple[ArrayLike, ArrayLike]]:
        return iter(self.splits)

    def get_n_splits(self, *_: object, **__: object) -> int:
        return len(self.splits)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.cv)


class _Answers:
    """Stands in for a fitted SVM before a scorer, which passes it that SVM's scores as X."""

    def __init__(self, svm: BaseSVM | Primal) -> None:
        self.svm = svm
        if hasattr(svm, "classes_"):
            self.classes_ = svm.classes_

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.svm)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return self.svm._predictions(scores)

    @available_if(lambda self: hasattr(self.svm, "decision_function"))
    def decision_function(self, scores: np.ndarray) -> np.ndarray:
        return self.svm._decisions(scores)

    def score(
        self, scores: np.ndarray, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        if not hasattr(self, "classes_") or np.ndim(y) != 1:
            return type(self.svm).score(self, scores, y, sample_weight)
        # The same accuracy, without checking the labels again for each of hundreds of fits.
        return float(np.average(self.predict(scores) == np.asarray(y), weights=sample_weight))
