"""`TunedSVC` and `TunedSVR`, which tune their own hyperparameters by gradient descent."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import RegressorMixin, clone, is_classifier
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.arguments import (
    CLASS_WEIGHTS,
    COUNT,
    LANDMARK_COUNT,
    OPEN_FRACTION,
    among,
    argument,
    at_least,
)
from jaxsvm.estimators.base import ScoredByAccuracy
from jaxsvm.estimators.classifiers import SVC
from jaxsvm.estimators.inputs import ClassWeight
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.nystrom import NystromSVC, NystromSVR, OnLandmarks
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.predictor import takes_new_rows
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.regressors import SVR
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.estimators.tuner import Tuner, of_best
from jaxsvm.fitting.folds import folds_by_content
from jaxsvm.fitting.kernel_choice import arguments_of, is_precomputed
from jaxsvm.kernel_names import KERNELS, WITH_WIDTHS
from jaxsvm.kernels import Kernel
from jaxsvm.rows.matrix import MatrixLike, Table, count_rows
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.selection.conformal import HeldOut, Intervals
from jaxsvm.selection.folds import CV, Splits, applies_to, merged, splits_of
from jaxsvm.selection.held_out import Judge, Verdict
from jaxsvm.selection.landmarks import sample_to_tune_on, squared_loss_arguments
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.metric_weights import MetricWeights
from jaxsvm.selection.metrics import Metric
from jaxsvm.selection.optimism import honest_score
from jaxsvm.selection.scorers import Scoring, metric_for, reads_of, regression_metric
from jaxsvm.selection.search import Search, Stage, auto_families
from jaxsvm.selection.starts import SUM, search_start
from jaxsvm.selection.thresholds import threshold_for, with_threshold
from jaxsvm.solvers.settings import SOLVERS, Settings


class _Tuned(Tuner):
    """The search and the final fit that `TunedSVC` and `TunedSVR` share.

    Parameters
    ----------
    kernel : str, Kernel or a list of them, default="rbf"
        The name of a kernel as for `SVC`, or a kernel object whose parameters are the start. Each
        entry of a list is tuned, and the best is kept. "auto" learns a weighted sum of kernels with
        a width for each column, which is usually the most accurate on a table.
    degree : int or list of int, default=3
        The degree of "poly", or the degrees to choose among.
    per_feature : bool, default=False
        Whether each feature gets its own width, with "rbf", "exponential" or "laplacian".
    max_steps : int, default=12
        The most steps of each descent.
    n_landmarks : int or None, default=None
        For very many rows: tune on a sample, and then fit all the rows on so many landmarks.
    solver : str, default="auto"
        The solver of every fit, as for `SVC`.

    Attributes
    ----------
    best_score_ : float
        The cross-validated `scoring`, lowered for what the search gained by luck on the held-out
        rows. It estimates the tuned model's score on new rows.
    candidates_ : list of dict
        Each kernel that was tried: its "kernel", "per_feature" and "loss", the number of "points"
        that it got, and whether it was "chosen".
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's share of the distances that the kernel sees. It exists only if the features
        have their own widths.
    coef_, intercept_, dual_coef_, support_, support_vectors_, n_support_ : ndarray
        Those of `best_estimator_`.
    """

    kernel: str | Kernel | Sequence[str | Kernel] = argument(
        "rbf", among(*KERNELS, "auto"), Kernel, list, tuple, kw_only=False
    )
    degree: int | Sequence[int] = argument(3, at_least(1), list, tuple)
    per_feature: bool = argument(False, "boolean")
    cv: CV | None = argument(5, "cv_object")
    loss: str | Loss | None = argument(None, str, callable, None)
    scoring: Scoring | None = argument(None, str, callable, None)
    max_steps: int = argument(12, COUNT)
    n_landmarks: int | None = argument(None, LANDMARK_COUNT, None)
    solver: str = argument("auto", among(*SOLVERS))
    random_state: Seed = argument(None, "random_state")

    _estimator_class: ClassVar[type[SVC | SVR]]
    # With `n_landmarks`, the final estimator's class: for a linear kernel, and for any other.
    _primal_classes: ClassVar[tuple[type[Primal], type[OnLandmarks]]]

    coef_, intercept_, dual_coef_ = map(of_best, ("coef_", "intercept_", "dual_coef_"))
    support_, n_support_ = map(of_best, ("support_", "n_support_"))
    support_vectors_ = of_best("support_vectors_")

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune the hyperparameters on held-out rows, and then fit all the rows.

        It warns if the model does no better than a constant, or predicts only one class.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            The rows, which are not rescaled. For a precomputed kernel, their kernel matrix.
        y : array of shape (n_rows,)
            The labels or the targets.
        sample_weight : array of shape (n_rows,), optional
            A weight of k counts a row k times, and a weight of 0 leaves it out.
        groups : array of shape (n_rows,), optional
            The group of each row, for a splitter that is given as `cv`.

        Returns
        -------
        self
        """
        with self._fitting(Work.of_tuning(X, self.kernel)) as draft:
            fit = draft._fit if self.n_landmarks is None else draft._fit_on_landmarks
            fit(draft._flattened(X), y, sample_weight, groups)
        return self

    def refitted(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> BaseSVM | Primal:
        """Fit the chosen settings on other rows, with no new search. The tuner does not change.

        With other classes than the search's, the tuned threshold is dropped, and tuned class
        weights become balanced ones.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`.
        **params
            Arguments of `best_estimator_` to replace.

        Returns
        -------
        estimator
            A new fitted estimator of `best_estimator_`'s class.
        """
        check_is_fitted(self)
        svm, splits = clone(self.best_estimator_).set_params(**params), None
        threshold = getattr(self, "threshold_", None)
        if is_classifier(self) and not np.array_equal(np.unique(y), self.classes_):
            was_tuned = self.class_weight is None and svm.class_weight is not None
            svm.class_weight, threshold = "balanced" if was_tuned else self.class_weight, None
            if isinstance(svm, SVC):
                svm.threshold = None
        if self._has_own_folds and hasattr(svm, "predict_proba"):
            n_searched = self.best_estimator_.shape_fit_[0]
            if self.cv is not None and applies_to(self.cv, count_rows(X), n_searched):
                splits = splits_of(self.cv, X, y, groups, np.arange)
            else:
                warnings.warn(
                    "cv names the rows of the search, so the probabilities are calibrated on "
                    "ordinary folds. If rows come in groups, give cv as a splitter, and groups.",
                    stacklevel=2,
                )
        svm = self._final_fit(svm, X, y, sample_weight, splits)
        # An `SVC` has the threshold among its arguments.
        return with_threshold(svm, threshold) if threshold and isinstance(svm, Primal) else svm

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the tuner's request for metadata, which has `groups` if its splitter's does."""
        request = super().get_metadata_routing()
        wanted = get_routing_for_object(self.cv).split.requests.get("groups")
        if wanted and request.fit.requests.get("groups") is None:
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def _fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> None:
        """Run the search, judge what it chose, and fit that on all the rows."""
        settings = Settings.of(self.solver, self._controls() | {"mesh": None})
        if self.scoring is not None and self.loss is not None:
            raise ValueError("scoring chooses the loss, so give only one of scoring and loss.")
        rows, targets, own, weights = self._read(X, y, sample_weight)
        classes, seed = getattr(self, "classes_", None), seed_of(self.random_state)
        metric, weighting = self._metric(targets, own), MetricWeights(weights, weights, weights)
        if classes is not None and self.scoring is not None:
            is_free = self.class_weight is None
            weighting = MetricWeights.of_classes(metric, targets, own, weights, is_free)
        folds = self._fold_assigner(rows, targets, weights, seed)
        splits = splits_of(5 if self.cv is None else self.cv, X, y, groups, folds)
        data = (rows, targets, weighting.in_fits, classes is None)
        starts = [
            search_start(kernel, degree, *data, weighting.class_ratio, metric.quantile)
            for kernel, degree in self._traced(self._choices(rows, splits))
        ]
        search = Search(
            rows,
            targets,
            weighting.in_fits,
            own,
            weighting.in_loss,
            splits,
            None if classes is None else len(classes),
            loss=metric.loss if self.loss is None else self.loss,
            is_shifted=self._tunes_threshold,
            seed=seed,
            tol=self.tol,
            settings=settings,
            starts=starts,
            max_steps=self.max_steps,
            per_feature=self.per_feature,
        )

        def estimator_at(stage: Stage) -> BaseSVM:
            return self._estimator_class(**self._params_at(stage, seed), **self._placement())

        # A function that scores a model may read the caller's columns by their names.
        needs_names = metric.reads == "model" and hasattr(self, "feature_names_in_")
        table = X if needs_names and not is_precomputed(self.kernel) else rows
        labels = targets if classes is None else classes[targets]
        judge = Judge(search, metric, weighting.in_metric, table, labels, classes, estimator_at)
        best, verdict = self._run(judge, groups)

        self.best_params_ = self._params_at(best, seed)
        if weighting.class_weight is not None:
            self.best_params_["class_weight"] = weighting.class_weight
        if self._tunes_threshold and metric.reads != "probabilities":
            self.best_params_["threshold"] = verdict.threshold
        svm = self._estimator_class(**self.best_params_, **self._placement())
        y, own_splits = np.asarray(y).ravel(), splits if self._has_own_folds else None
        self.best_estimator_ = self._final_fit(svm, rows, y, sample_weight, own_splits)
        if classes is None:
            self._intervals = Intervals.of(svm, rows, targets, own, _held_out_predictions(best))
        else:
            self.threshold_ = verdict.threshold if len(classes) == 2 else None
        self._warn_if_useless(metric, verdict)

    def _read(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Table, np.ndarray, np.ndarray, np.ndarray]:
        """Check the data as the estimator would, and note its columns and classes.

        Return the rows, their targets, their own weights, and those times any class weights.
        """
        kernel = "precomputed" if is_precomputed(self.kernel) else "rbf"
        reader = self._estimator_class(kernel=kernel, **self._given())
        checked = reader._read(X, y, sample_weight)
        validate_data(self, X, y, skip_check_array=True)
        if is_classifier(self):
            self.classes_ = reader.classes_
        return checked

    def _metric(self, y: np.ndarray, weights: np.ndarray) -> Metric:
        if is_classifier(self):
            return metric_for(self.scoring, self.classes_, np.bincount(y, weights))
        return regression_metric(self.scoring, self.quantile)

    @property
    def _has_own_folds(self) -> bool:
        """Whether the caller has said which rows go together."""
        return not (self.cv is None or isinstance(self.cv, Integral))

    @property
    def _tunes_threshold(self) -> bool:
        return self.scoring is not None and len(getattr(self, "classes_", ())) == 2

    def _fold_assigner(
        self, rows: Table, targets: np.ndarray, weights: np.ndarray, seed: int
    ) -> Callable[[int], np.ndarray]:
        """Return the function that assigns the rows to a number of folds."""
        kinds = {
            "is_kernel_matrix": is_precomputed(self.kernel),
            "is_stratified": is_classifier(self),
        }
        return partial(folds_by_content, rows, targets, weights, seed, **kinds)

    def _choices(self, X: Table, splits: Splits) -> list[tuple[str | Kernel, int]]:
        """Return each kernel to try with its degree. A polynomial comes once for each degree."""
        if self.kernel == "auto":
            families = auto_families(X, splits if self._has_own_folds else None)
            return [(family, 1) for family in families[: 1 if self.per_feature else None]]
        kernels: Any = self.kernel if isinstance(self.kernel, list | tuple) else [self.kernel]
        degrees: Any = self.degree if isinstance(self.degree, list | tuple) else [self.degree]
        if not kernels or not degrees:
            raise ValueError("kernel and degree must not be empty lists.")
        for kernel in kernels:
            if not isinstance(kernel, Kernel) and kernel not in KERNELS:
                raise ValueError(
                    f"kernel must be a kernel object or one of {tuple(KERNELS)}, got {kernel!r}."
                )
            if self.per_feature and kernel not in WITH_WIDTHS:
                raise ValueError(f"per_feature=True needs a kernel among {WITH_WIDTHS}, or 'auto'.")
        return [
            (k, degree) for k in kernels for degree in (degrees if k == "poly" else degrees[:1])
        ]

    def _run(self, judge: Judge, groups: ArrayLike | None) -> tuple[Stage, Verdict]:
        """Run the judge's search, and set the attributes that describe it."""
        search = judge.search
        search.preference = judge.preference if judge.metric.is_scorer else None
        best = search.run()
        self.history_, self.candidates_ = search.history(), search.candidate_records()
        self.__dict__.pop("feature_importances_", None)
        if best.per_feature or best.start.family == SUM:
            self.feature_importances_ = search.importances(best)
        verdict = judge.verdict(best)
        n_groups = math.inf if groups is None else len(set(np.ravel(groups).tolist()))
        self.best_loss_ = best.loss
        self.best_score_ = honest_score(judge, best, verdict.score, n_groups)
        return best, verdict

    def _given(self) -> dict[str, Any]:
        """Return the estimator's arguments that are not tuned, and that shape its model."""
        return {"solver": self.solver, "tol": self.tol}

    def _params_at(self, stage: Stage, seed: int) -> dict[str, Any]:
        """Return the estimator's arguments at the stage's best point, but for defaults."""
        point, defaults = stage.found.point, self._estimator_class().get_params()
        numbers = {"C": point.C, "epsilon": point.epsilon, "quantile": point.quantile}
        params: dict[str, Any] = {k: float(v) for k, v in numbers.items() if v is not None}
        if point.slack_loss != "hinge":
            params["loss"] = point.slack_loss
        # The kernel goes by its name, unless it is a user's object of a kind that LIBSVM lacks.
        named = arguments_of(stage.kernel)
        is_named = named and (
            isinstance(stage.start.family, str) or KERNELS[named["kernel"]].libsvm
        )
        params |= named if named and is_named else {"kernel": stage.kernel}
        params |= {name: value for name, value in self._given().items() if value != defaults[name]}
        if isinstance(params.get("random_state"), np.random.RandomState):
            params["random_state"] = seed  # A generator would draw other folds for a second fit.
        if point.class_ratio is not None:
            root = math.sqrt(point.class_ratio)
            params["class_weight"] = dict(
                zip(self.classes_.tolist(), (root, 1 / root), strict=True)
            )
        return params

    def _final_fit(
        self,
        svm: BaseSVM | Primal,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        splits: Splits | None,
    ) -> BaseSVM | Primal:
        """Fit `svm`, and calibrate any probabilities on the caller's `splits`, if given."""
        if splits is not None and isinstance(svm, SVC) and hasattr(svm, "predict_proba"):
            return svm.fit(X, y, sample_weight, cv=merged(splits.pairs(), count_rows(X)))
        return svm.fit(X, y, sample_weight)

    def _warn_if_useless(self, metric: Metric, verdict: Verdict) -> None:
        """Warn if the search failed or its model is of no use, and name a remedy."""
        if math.isinf(self.best_loss_):
            warnings.warn(
                "No point's fits converged, so the parameters are untuned. Allow more max_time.",
                stacklevel=4,
            )
        elif metric.is_scorer and math.isnan(verdict.score):
            problem = (
                f"{metric.name} is undefined, or raises a ValueError, on the held-out rows of "
                "every point. The search's own loss chose the parameters, and best_score_ is NaN."
            )
            warnings.warn(" ".join([problem, *(metric.refusals or [])[-1:]]), stacklevel=4)
        faults = ["predicts only one class"] if verdict.predicts_one_class else []
        # On few rows, the honest estimate is too noisy to condemn a model by itself.
        score = (self.best_score_ + verdict.score) / 2
        if math.isfinite(score + verdict.constant) and not metric.beats(score, verdict.constant):
            faults.append(
                f"does no better than a constant: its cross-validated {metric.name} is "
                f"{min(self.best_score_, verdict.score):.4g}, against {verdict.constant:.4g}"
            )
        other_kernels = "" if self.kernel == "auto" else " try kernel='auto',"
        remedy = f"Scale the features,{other_kernels} or find features that tell more."
        if verdict.predicts_one_class or (metric.name == "accuracy" and self.class_weight is None):
            remedy = (
                f"If a class is rare, give scoring='f1', 'balanced_accuracy' or 'roc_auc'. {remedy}"
            )
        if faults:
            warnings.warn(f"The tuned model {', and '.join(faults)}. {remedy}", stacklevel=4)

    def _fit_on_landmarks(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> None:
        """Tune an exact model on a sample, and then fit its like in the primal, on all the rows."""
        if self._has_own_folds and not hasattr(self.cv, "split"):
            raise ValueError(
                "With n_landmarks, a sample is split: give cv as a number or a splitter."
            )
        rows, targets, own, weights = self._read(X, y, sample_weight)
        metric, y, seed = self._metric(targets, own), np.asarray(y).ravel(), self.random_state
        if is_precomputed(self.kernel) or hasattr(self, "predict_proba") or metric.quantile != 0.5:
            raise ValueError(
                "A model on landmarks has no precomputed kernel, no probabilities and no quantile."
            )
        seed = seed if isinstance(seed, int) else seed_of(seed)
        some = sample_to_tune_on(targets * is_classifier(self), weights, seed)
        sample = (rows[some], y[some], own[some])
        self._fit(*sample, None if groups is None else np.asarray(groups)[some])
        validate_data(self, X, y, skip_check_array=True)  # The sample had no column names.

        exact, is_squared = self.best_estimator_, metric.loss != "absolute_error"
        params = squared_loss_arguments(exact.get_params(), targets, self.best_loss_, is_squared)
        params |= {"tol": self.tol, "random_state": self.random_state}
        kernel, (linear, on_landmarks) = exact._fitted.kernel, self._primal_classes
        if not kernel.is_linear:
            params |= {"kernel": kernel, "n_landmarks": self.n_landmarks}
        svm = (linear if kernel.is_linear else on_landmarks)(**params, **self._placement())
        self.best_params_, self.best_estimator_ = params, svm.fit(rows, y, sample_weight)

        # The search's held-out scores were another model's, so what rests on them is made again.
        if self._tunes_threshold:

            def score_at(threshold: float) -> float:
                return metric.of_model(with_threshold(svm, threshold), *sample)

            # With many rows, the training scores are about as good as held-out ones.
            scored = (svm.decision_function(rows[some]), targets[some], own[some])
            self.threshold_ = threshold_for(
                metric, *scored, score_at if metric.reads == "model" else None
            )
            self.best_estimator_ = with_threshold(svm, self.threshold_)
        elif is_classifier(self):
            self.threshold_ = None
        else:
            folds = self._fold_assigner(rows, targets, weights, seed)
            pairs = splits_of(self.cv or 5, rows, y, groups, folds).pairs()
            held = HeldOut.by_fitting(lambda k: clone(svm).fit(rows[k], y[k], own[k]), rows, pairs)
            self._intervals = Intervals.of(svm, rows, targets, own, held)


def _held_out_predictions(stage: Stage) -> HeldOut:
    """Return what a regression's stage predicted for its held-out rows, if its fits converged."""
    is_real = (np.asarray(stage.validation.weights) > 0) & math.isfinite(stage.loss)
    rows, predictions = stage.rows[stage.validation.rows], np.asarray(stage.found.scores)
    return HeldOut(rows[is_real], predictions[is_real])


class TunedSVC(ScoredByAccuracy, _Tuned):
    """An `SVC` whose C and kernel are found by gradient descent on a cross-validated loss.

    It tries a few starting points at the data's own scale, descends from the best of them, and then
    fits all the rows. With many rows, most of the search runs on a sample.

    Parameters
    ----------
    loss : str, callable or None, default=None
        The loss to descend, in place of `scoring`: "brier" (for None), "log_loss", "smooth_error",
        or a JAX function of the held-out (scores, y, weights).
    scoring : str, callable or None, default=None
        The metric to aim at: any of scikit-learn's names, a scorer, or a function of (estimator,
        X, y). With two classes, it has the threshold and the class weights tuned too. For None, the
        metric is accuracy, with any class weights.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class, as for `SVC`. Without `scoring` it weights the loss too, so that
        "balanced" aims at balanced accuracy.
    probability : bool, default=False
        Whether to calibrate probabilities. A `scoring` that reads them turns them on.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in sorted order.
    threshold_ : float or None
        For two classes, the tuned threshold that has been taken off the scores. It is 0 without
        `scoring`, and None for more classes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> tuned = TunedSVC().fit(*load_iris(return_X_y=True))
    >>> tuned.best_score_ > 0.9
    True
    """

    class_weight: ClassWeight = argument(None, *CLASS_WEIGHTS)
    probability: bool = argument(False, "boolean")

    _estimator_class, _primal_classes = SVC, (LinearSVC, NystromSVC)

    def _scores_probabilities(self) -> bool:
        n_classes = len(getattr(self, "classes_", (0, 1)))
        return self.scoring is not None and reads_of(self.scoring, n_classes) == "probabilities"

    def _has_probabilities(self) -> bool:
        return self.probability or self._scores_probabilities()

    def _given(self) -> dict[str, Any]:
        given = super()._given() | {"class_weight": self.class_weight}
        if self._has_probabilities():
            given |= {"probability": True, "random_state": self.random_state}
        # Weights that are tuned for a metric of probabilities serve the fit, and are no costs.
        are_costs = self.class_weight is not None or not self._scores_probabilities()
        return given | {"weights_are_costs": are_costs}

    @takes_new_rows
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Score new rows with `best_estimator_`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            For two classes, a score that is positive for `classes_[1]`. For more, one for each.
        """
        return self._ask("decision_function", X)

    @available_if(_has_probabilities)
    @takes_new_rows
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Estimate each class's probability, with `best_estimator_`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._ask("predict_proba", X)

    @available_if(_has_probabilities)
    @takes_new_rows
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Estimate the logarithm of each class's probability, with `best_estimator_`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The log probabilities, in the order of `classes_`.
        """
        return self._ask("predict_log_proba", X)


class TunedSVR(RegressorMixin, _Tuned):
    """An `SVR` whose C, ε and kernel are found by gradient descent on a cross-validated loss.

    It tries a few starting points at the data's own scale, descends from the best of them, and then
    fits all the rows. The held-out errors also give each prediction an interval.

    Parameters
    ----------
    loss : str, callable or None, default=None
        The loss to descend, in place of `scoring`: "squared_error" (for None), "absolute_error", or
        a JAX function of the held-out (predictions, y, weights).
    scoring : str, callable or None, default=None
        The metric to aim at: any of scikit-learn's names, a scorer, or a function of (estimator,
        X, y). For None it is R², or for a quantile minus the pinball loss.
    quantile : float, default=0.5
        The quantile of the target to predict. A pinball scorer's `alpha` sets it too. Away from
        0.5, ε is 0 and the search descends on the pinball loss.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> TunedSVR().fit(X, y).predict_interval(X[:3]).shape
    (3, 2)
    """

    quantile: float = argument(0.5, OPEN_FRACTION)

    _estimator_class, _primal_classes = SVR, (LinearSVR, NystromSVR)

    def predict_interval(self, X: MatrixLike, level: float = 0.9) -> np.ndarray:
        """Give each new row a prediction interval, from the errors on the held-out rows.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            New rows, with the columns of training.
        level : float, default=0.9
            The share of the targets that should lie within their intervals.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper ends. They are infinite, with a warning, if too few rows were held
            out for this level.
        """
        X = self._checked(X)
        if (intervals := vars(self).get("_intervals")) is None:
            raise ValueError(
                "This model has no held-out errors to make intervals from: an earlier release "
                "tuned it, or its search ran out of time. Tune it again."
            )
        return intervals.around(self.best_estimator_, X, level)
