"""`SweepCV`, a grid search whose fits share their Gram matrices and start from one another.

It fills in the record that `GridSearchCV` keeps of each candidate on each split. The records come
from shared fits where they can, and otherwise from the function that `GridSearchCV` itself calls.
"""

import contextlib
import dataclasses
import itertools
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
from sklearn.metrics import check_scoring
from sklearn.metrics._scorer import _PassthroughScorer, _Scorer
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.model_selection._validation import _fit_and_score, _warn_or_raise_about_fit_failures
from sklearn.utils import Bunch, _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed

from jaxsvm.batch.runner import runs_at_once
from jaxsvm.estimators.base import all_or_nothing, thread_count
from jaxsvm.estimators.candidates import CandidateGroup, groups_of, prefix_of, svm_of
from jaxsvm.estimators.placement import Device, default_for, resolve
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.estimators.shared_fits import Data, NotSharedError, scores_of, unshared_on
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.rows.matrix import MatrixLike, count_rows
from jaxsvm.runtime import hosts, process, threads
from jaxsvm.runtime.progress import Progress
from jaxsvm.selection.folds import CV
from jaxsvm.solvers.settings import Settings
from jaxsvm.storage.pickles import Stored

# The most coefficients that the models of one job may have: 16 MB on the host, and 512 on a card.
HOST_COEFFICIENTS, CARD_COEFFICIENTS = 2**21, 2**26

# The records of some fits, by the numbers of their candidate and their split.
Records = dict[tuple[int, ...], dict[str, Any]]
# Some of a group's kernels, with the numbers of some splits.
Job = tuple[CandidateGroup, list[int]]


class SweepCV(Stored, GridSearchCV):
    """A grid search with `GridSearchCV`'s arguments and results, which is quicker for an SVM.

    Candidates that differ only in C, ν or ε share a Gram matrix among all the splits, and each fit
    starts from the last. Work is shared only where that cannot change a score by more than the
    estimator's `tol`. Any other candidate, and any that fails, is fitted as `GridSearchCV` would.

    Parameters
    ----------
    estimator : estimator
        Any estimator. Work is shared for `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM`, `LinearSVC`
        and `LinearSVR`, alone or at the end of a `Pipeline`.
    param_grid : dict or list of dict
        The values to try for each argument, or several such grids.
    cv : int, splitter or iterable of index pairs, default=5
        How to split the rows. A number of folds is stratified for a classifier.
    scoring : str, callable, list, tuple, dict or None, default=None
        The metric, or several. None is the estimator's own `score`. A function that is not from
        `make_scorer` needs each fitted estimator, so nothing is then shared.
    n_jobs : int or None, default=None
        The number of threads for the shared work, where None is every core. It is also joblib's
        `n_jobs` for the other fits.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all the rows. With several metrics it names the one
        that chooses. A function takes `cv_results_` and returns a candidate's index.
    verbose : int, default=0
        Whether to show a progress bar.
    pre_dispatch : int or str, default="2*n_jobs"
        How many of the fits that are not shared joblib queues at once.
    error_score : float or "raise", default=nan
        The score of a fit that fails.
    return_train_score : bool, default=False
        Whether to score the training rows too.

    Attributes
    ----------
    cv_results_ : dict of arrays
        Each candidate's parameters, scores, ranks and times. Shared fits divide their time equally.
    best_estimator_ : estimator
        The best candidate, fitted on all the rows. It exists only with `refit`.
    best_params_ : dict
        The best candidate's parameters.
    best_score_ : float
        Its mean score over the splits, with no allowance for having been chosen on them.
    best_index_ : int
        Its place in `cv_results_`.
    scorer_, n_splits_, multimetric_, refit_time_, classes_, n_features_in_, feature_names_in_
        As in `GridSearchCV`.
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
        super().__init__(
            estimator,
            param_grid,
            cv=cv,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, **params: object) -> Self:
        """Score every candidate on every split, and refit the best.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            The rows, as `estimator` takes them.
        y : array of shape (n_rows,), optional
            The labels or the targets.
        **params
            Metadata for the estimator, the scorer and the splitter, such as `sample_weight` and
            `groups`. A `RankSVM` gets `groups` even without metadata routing.

        Returns
        -------
        self
        """
        self._validate_params()
        process.enter()
        with all_or_nothing(self) as draft, self._routing_queries():
            if y is None or not draft._sweep(X, y, params):
                GridSearchCV.fit(draft, X, y, **params)
        return self

    def score(self, X: MatrixLike, y: ArrayLike | None = None, **params: object) -> float:
        """Score `best_estimator_` on some rows.

        Parameters
        ----------
        X, y, **params
            The rows, their labels or targets, and any metadata for the scorer, as for `fit`.

        Returns
        -------
        float
            The value of `scoring`, or with several metrics, of the one that `refit` names.
        """
        with self._routing_queries():
            return super().score(X, y, **params)

    def _routing_queries(self) -> contextlib.AbstractContextManager[None]:
        """Turn on routing for a ranking, or `groups` would reach only the splitter."""
        is_ranking = isinstance(svm_of(self.estimator), RankSVM)
        return sklearn.config_context(enable_metadata_routing=is_ranking or None)

    def _set_scorers(self) -> None:
        """Set `scorer_`, which is a dict for several. Scorers are code, so no file holds them."""
        scorer = self._get_scorers()[0]
        self.scorer_ = getattr(scorer, "_scorers", scorer)

    def _sweep(self, X: MatrixLike, y: ArrayLike, params: dict[str, Any]) -> bool:
        """Run the search with shared fits. Return False, and fit nothing, if none can be shared."""
        self._set_scorers()
        self.multimetric_ = isinstance(self.scorer_, dict)
        scorers = self.scorer_.values() if self.multimetric_ else [self.scorer_]
        # Any other scorer, and any of scikit-learn's callbacks, is handed each fitted estimator.
        reads_outputs = all(isinstance(one, _Scorer | _PassthroughScorer) for one in scorers)
        has_callbacks = any("callbacks" in name for name in vars(self))
        candidates = list(ParameterGrid(self.param_grid))
        groups = groups_of(self.estimator, candidates) if reads_outputs else []
        if has_callbacks or not groups:
            return False
        X, y = indexable(X, y)
        # Hosts with other rows could have other numbers of jobs, and would then wait for ever.
        hosts.require_same(groups[0].svm._mesh, (X, y))
        routed, rows = self._get_routed_params_for_fit(params), np.arange(count_rows(y))
        if (weights := _weights_in(routed, prefix_of(self.estimator), len(rows))) is None:
            return False
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = []
        for split in cv.split(X, y, **routed.splitter.split):
            train, test = (rows[np.asarray(side)] for side in split)
            splits.append((train, [test, train] if self.return_train_score else [test]))
        data = Data(X, y, weights[0], weights[1], splits)

        records, keys = self._share(groups, data), list(np.ndindex(len(candidates), len(splits)))
        if missing := [key for key in keys if key not in records]:
            records |= self._one_at_a_time(missing, candidates, data, routed)
        ordered = [records[key] for key in keys]
        _warn_or_raise_about_fit_failures(ordered, self.error_score)
        self.n_splits_ = len(splits)
        self.cv_results_ = self._format_results(candidates, len(splits), ordered)
        self._choose(X, y, routed.estimator.fit)
        return True

    def _share(self, groups: list[CandidateGroup], data: Data) -> Records:
        """Run the groups' fits as jobs on threads, and return the records of those that worked."""
        scorer, config = check_scoring(self.estimator, self.scoring), sklearn.get_config()

        def device_of(group: CandidateGroup) -> Device | None:
            return default if group.svm.device is None else resolve(group.svm.device)

        def run(job: Job) -> Records:
            # These settings are each thread's own.
            device = jax.default_device(device_of(job[0]))
            with sklearn.config_context(**config), device, float64_enabled():
                try:
                    return _records_of(*job, data, scorer, whole)
                except NotSharedError:
                    return {}

        svm, n_rows = groups[0].svm, count_rows(data.y)
        has_pairs = is_classifier(svm) and not isinstance(svm, Primal)
        n_classes = len(np.unique(data.y)) if has_pairs else 2
        n_fits = sum(group.candidates.size for group in groups) * len(data.splits)
        with threads.limit(thread_count(self.n_jobs or svm.n_jobs)):
            default = default_for(svm._work(data.X).as_search(n_fits)) or jax.default_device.value
            # Settings describe the device that is the default when they are made.
            with jax.default_device(device_of(groups[0])):
                whole = Settings("auto", progress=Progress(True if self.verbose else None))
                limit = HOST_COEFFICIENTS if whole.backend.is_cpu else CARD_COEFFICIENTS
                jobs = [job for group in groups for job in _jobs(group, data, n_classes, limit)]
                most = min(runs_at_once(g.svm._settings(), n_rows, len(g.gammas)) for g, _ in jobs)
            with whole.running("sweeping", n_fits * n_classes * (n_classes - 1) // 2):
                parts = threads.parallel_map(run, jobs, most)
        records = {key: record for part in parts for key, record in part.items()}
        if n_unconverged := sum(not record.pop("converged") for record in records.values()):
            message = f"{n_unconverged} of the {n_fits} fits did not converge."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return records

    def _one_at_a_time(
        self, keys: list[tuple[int, ...]], candidates: list[Any], data: Data, routed: Bunch
    ) -> Records:
        """Fit and score these candidates on these splits, exactly as `GridSearchCV` does."""
        calls = (
            delayed(_fit_and_score)(
                clone(self.estimator),
                data.X,
                data.y,
                scorer=self._get_scorers()[0],
                train=data.splits[split][0],
                test=data.splits[split][1][0],
                verbose=self.verbose,
                parameters=candidates[candidate],
                fit_params=routed.estimator.fit,
                score_params=routed.scorer.score,
                return_train_score=self.return_train_score,
                return_times=True,
                error_score=self.error_score,
            )
            for candidate, split in keys
        )
        records = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch)(calls)
        return dict(zip(keys, records, strict=True))

    def _choose(self, X: MatrixLike, y: ArrayLike, fit_params: dict[str, Any]) -> None:
        """Choose the best candidate and refit it, as far as `refit` asks for either."""
        if self.multimetric_ and not self.refit:
            return
        table, metric = self.cv_results_, self.refit if self.multimetric_ else "score"
        self.best_index_ = self._select_best_index(self.refit, metric, table)
        self.best_params_ = table["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = table[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            started = time.perf_counter()
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_ = best.fit(X, y, **fit_params)
            self.refit_time_ = time.perf_counter() - started
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_


def _weights_in(routed: Bunch, prefix: str, n_rows: int) -> list[Any] | None:
    """Return the weights for the SVM's fit and for the scorer, or None if either gets more."""
    to_fit, to_score, name = routed.estimator.fit, routed.scorer.score, "sample_weight"
    # Under routing, a pipeline may send them to any of its steps.
    is_routed = prefix and sklearn.get_config()["enable_metadata_routing"] and (to_fit or to_score)
    has_others = set(to_fit) - {prefix + name} or set(to_score) - {name}
    weights = (to_fit.get(prefix + name), to_score.get(name))
    is_per_row = all(given is None or np.shape(given) == (n_rows,) for given in weights)
    if is_routed or has_others or not is_per_row:
        return None
    return [None if given is None else np.asarray(given) for given in weights]


def _jobs(
    group: CandidateGroup, data: Data, n_classes: int, most_coefficients: int
) -> Iterator[Job]:
    """Cut the group's kernels and splits into jobs whose models take a bounded memory."""
    n_rows, n_splits = count_rows(data.y), len(data.splits)
    # With many classes, every model of a path is kept until it has been scored.
    per_path = n_rows * (n_classes - 1) * (len(group.path) if n_classes > 2 else 2)
    n_paths = max(most_coefficients // per_path, 1)
    n_together = min(n_paths, n_splits) if group.shares_rows else 1
    n_kernels = n_paths // n_together
    for start, first in itertools.product(
        range(0, len(group.gammas), n_kernels), range(0, n_splits, n_together)
    ):
        some = slice(start, start + n_kernels)
        part = group._replace(gammas=group.gammas[some], candidates=group.candidates[some])
        yield part, list(range(n_splits)[first : first + n_together])


def _records_of(
    group: CandidateGroup, splits: list[int], data: Data, scorer: Any, whole: Settings
) -> Records:
    """Run one job, under the `whole` search's clock and progress bar, and score its fits."""
    started, records = time.perf_counter(), {}
    settings = dataclasses.replace(
        group.svm._settings(),
        deadline=whole.deadline,
        progress=whole.progress,
        uploads=whole.uploads,
    )
    for candidate, split, svm, sets, converged in scores_of(group, splits, data, settings):
        if not all(np.isfinite(scores).all() for scores in sets):
            continue  # The kernel overflowed, which a fit of its own will report.
        scoring_started, record = time.perf_counter(), {"fit_error": None, "converged": converged}
        for name, scores, rows in zip(("test", "train"), sets, data.splits[split][1], strict=False):
            weights = data.score_weights
            metadata = {} if weights is None else {"sample_weight": weights[rows]}
            truth = _safe_indexing(data.y, rows)
            with unshared_on(Exception):  # A user's metric may raise anything.
                record[f"{name}_scores"] = scorer(_FromScores(svm), scores, truth, **metadata)
        records[candidate, split] = record | {"score_time": time.perf_counter() - scoring_started}
    seconds = (time.perf_counter() - started) / (group.candidates.size * len(splits))
    return {key: record | {"fit_time": seconds} for key, record in records.items()}


class _FromScores:
    """Stands for a fitted SVM before a scorer, which passes it that SVM's scores in place of X.

    Making a whole estimator for each of hundreds of shared fits would take longer than the fits.
    """

    def __init__(self, svm: BaseSVM | Primal) -> None:
        self.svm = svm

    @property
    def classes_(self) -> np.ndarray:
        return self.svm.classes_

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
        if is_classifier(self.svm) and np.ndim(y) == 1:
            # This is its accuracy, without a check of the labels that would outlast a small fit.
            return float(np.average(self.predict(scores) == np.asarray(y), weights=sample_weight))
        return type(self.svm).score(self, scores, y, sample_weight)
