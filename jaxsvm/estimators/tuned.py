"""Estimators that tune their own hyperparameters by gradient descent."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import RegressorMixin, clone, is_classifier
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm import kernels
from jaxsvm.estimators.arguments import (
    CLASS_WEIGHTS,
    COUNT,
    LANDMARK_COUNT,
    OPEN_FRACTION,
    among,
    argument,
    at_least,
)
from jaxsvm.estimators.base import ScoredByAccuracy, of_best
from jaxsvm.estimators.classifiers import SVC
from jaxsvm.estimators.inputs import ClassWeight
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.nystrom import NystromSVC, NystromSVR, OnLandmarks
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.regressors import SVR
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.estimators.tuner import Tuner
from jaxsvm.fitting.folds import folds_by_content
from jaxsvm.fitting.kernel_choice import arguments_of, is_precomputed
from jaxsvm.kernel_names import KERNELS, WITH_WIDTHS
from jaxsvm.kernels import Kernel
from jaxsvm.rows.matrix import MatrixLike, Table, count_rows
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.selection.aim import Aim
from jaxsvm.selection.conformal import HeldOut, Intervals, intervals_around
from jaxsvm.selection.folds import CV, Splits, applies_to, merged, splits_of
from jaxsvm.selection.held_out import Judge, Verdict
from jaxsvm.selection.landmarks import sample_to_tune_on, squared_loss_arguments
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.metrics import Metric
from jaxsvm.selection.optimism import honest_score
from jaxsvm.selection.scorers import (
    Scoring,
    metric_for,
    reads_probabilities,
    regression_metric,
    threshold_for,
)
from jaxsvm.selection.search import Search, SearchRequest, Stage, auto_families
from jaxsvm.selection.shifted import Shifted
from jaxsvm.selection.space import WithSquaredHinge
from jaxsvm.selection.starts import SUM, search_start
from jaxsvm.solvers.settings import SOLVERS, Settings

E = TypeVar("E", bound=BaseSVM | Primal)

_UNTUNED = "No point's fits converged, so the parameters are untuned. Allow more max_time."
_UNDEFINED = (
    "is undefined, or raises a ValueError, on the held-out rows of every point. The search's own "
    "loss chose the parameters, and best_score_ is NaN."
)
_OTHER_ROWS = (
    "cv names the rows of the search, so the probabilities are calibrated on ordinary folds. If "
    "rows come in groups, give cv as a splitter, and groups."
)


class _Tuned(Tuner):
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
    _in_primal: ClassVar[tuple[type[Primal], type[OnLandmarks]]]

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune on held-out rows, and refit on all. `groups` goes to a splitter given as `cv`."""
        with self._fitting(Work.of_tuning(X, self.kernel)) as draft:
            X = draft._flattened(X)
            (draft._fit if self.n_landmarks is None else draft._fit_on_landmarks)(
                X, y, sample_weight, groups
            )
        return self

    def refitted(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> BaseSVM | Primal:
        """A `best_estimator_` of other rows, with the same parameters and threshold.

        `params` replace some of its arguments. With other classes than those of the search, the
        tuned threshold and class weights no longer apply, and are left out.
        """
        check_is_fitted(self)
        svm, splits = clone(self.best_estimator_).set_params(**params), None
        has_same_classes = not is_classifier(self) or np.array_equal(np.unique(y), self.classes_)
        if not has_same_classes:
            untuned = {"threshold": None, "class_weight": self.class_weight}
            if self.class_weight is None and svm.class_weight is not None:
                untuned["class_weight"] = "balanced"  # where the tuned weights started
            svm.set_params(**{name: untuned[name] for name in untuned.keys() & svm.get_params()})
        if self._has_own_folds and hasattr(svm, "predict_proba"):
            if self.cv is not None and applies_to(
                self.cv, count_rows(X), self.best_estimator_.shape_fit_[0]
            ):
                splits = splits_of(self.cv, X, y, groups, np.arange)
            else:
                warnings.warn(_OTHER_ROWS, stacklevel=2)
        svm = self._final_fit(svm, X, y, sample_weight, splits)
        return self._with_threshold(svm) if has_same_classes else svm

    @property
    def _has_own_folds(self) -> bool:
        return not (self.cv is None or isinstance(self.cv, Integral))

    def _final_fit(
        self,
        svm: E,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        splits: Splits | None,
    ) -> E:
        """Probabilities are calibrated on the caller's splits, as they may keep to groups."""
        if splits is None or not (isinstance(svm, SVC) and svm._is_calibrated):
            return svm.fit(X, y, sample_weight)
        return svm.fit(X, y, sample_weight, cv=merged(splits.pairs(), count_rows(X)))

    def _with_threshold(self, svm: BaseSVM | Primal) -> BaseSVM | Primal:
        if isinstance(svm, Primal):  # an `SVC` has it among its arguments
            svm.intercept_ -= getattr(self, "threshold_", None) or 0.0
        return svm

    def get_metadata_routing(self) -> MetadataRequest:
        """It asks for `groups` if its splitter does."""
        request = super().get_metadata_routing()
        wanted = get_routing_for_object(self.cv).split.requests.get("groups")
        if wanted and request.fit.requests.get("groups") is None:
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def _given(self) -> dict[str, Any]:
        """Its own arguments that the estimator takes too, and that shape the model."""
        return {"solver": self.solver, "tol": self.tol}

    def _read(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Table, np.ndarray, np.ndarray, np.ndarray]:
        kernel = "precomputed" if is_precomputed(self.kernel) else "rbf"
        reader = self._estimator_class(kernel=kernel, **self._given())
        checked = reader._read(X, y, sample_weight)
        validate_data(self, X, y, skip_check_array=True)
        if is_classifier(self):
            self.classes_ = reader.classes_
        return checked

    def _fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> None:
        settings = Settings.of(self.solver, self._controls() | {"mesh": None})
        if self.scoring is not None and self.loss is not None:
            raise ValueError("scoring chooses the loss, so give only one of scoring and loss.")
        rows, targets, own, weights = self._read(X, y, sample_weight)
        n_classes, seed = (
            len(self.classes_) if is_classifier(self) else None,
            seed_of(self.random_state),
        )
        aim = self._aim(metric := self._metric(targets, own), targets, own, weights)
        folds = partial(
            folds_by_content,
            rows,
            targets,
            weights,
            seed,
            is_kernel_matrix=is_precomputed(self.kernel),
            is_stratified=bool(n_classes),
        )
        splits = splits_of(5 if self.cv is None else self.cv, X, y, groups, folds)
        starts = [
            search_start(
                kernel,
                degree,
                rows,
                targets,
                aim.fit_weights,
                not n_classes,
                aim.class_ratio,
                metric.quantile,
            )
            for kernel, degree in self._traced(self._choices(rows, splits))
        ]
        search = Search(
            rows,
            targets,
            aim.fit_weights,
            own,
            aim.loss_weights,
            splits,
            n_classes,
            loss=metric.loss if self.loss is None else self.loss,
            is_shifted=self.scoring is not None and n_classes == 2,
            seed=seed,
            tol=self.tol,
            settings=settings,
        )

        def estimator_at(stage: Stage) -> BaseSVM:
            params = self._params_at(stage, aim, seed) | self._cut(metric, None)
            return self._estimator_class(**params, **self._placement())

        # A function that scores a model may read the caller's columns by their names.
        is_frame = metric.reads == "model" and hasattr(self, "feature_names_in_")
        table = X if is_frame and not is_precomputed(self.kernel) else rows
        classes = self.classes_ if n_classes else None
        judge = Judge(metric, aim.metric_weights, own, table, classes, estimator_at)
        search.preference = judge.preference if metric.is_scorer else None
        request = SearchRequest(starts, self.max_steps, self.per_feature)
        best = search.run(request)
        if math.isinf(best.loss):
            warnings.warn(_UNTUNED, stacklevel=3)
        self.history_, self.best_loss_ = search.history(), best.loss
        self.candidates_ = search.candidate_records()
        self.__dict__.pop("feature_importances_", None)
        if best.per_feature or best.start.family == SUM:
            self.feature_importances_ = search.importances(best)

        verdict = judge.verdict(search, best)
        n_groups = math.inf if groups is None else len(set(np.ravel(groups).tolist()))
        self.best_score_ = honest_score(judge, search, request, best, verdict.score, n_groups)
        self.best_params_ = self._params_at(best, aim, seed) | self._cut(metric, verdict.threshold)
        if n_classes:
            self.threshold_ = verdict.threshold if n_classes == 2 else None
        svm = self._estimator_class(**self.best_params_, **self._placement())
        self.best_estimator_: BaseSVM | Primal = self._final_fit(
            svm, rows, np.asarray(y).ravel(), sample_weight, splits if self._has_own_folds else None
        )
        if not n_classes:
            is_real = (np.asarray(best.validation.weights) > 0) & math.isfinite(best.loss)
            held = HeldOut(
                best.rows[best.validation.rows][is_real], np.asarray(best.found.scores)[is_real]
            )
            self._intervals = Intervals.of(self.best_estimator_, rows, targets, own, held)
        self._warn_if_useless(metric, verdict)

    def _warn_if_useless(self, metric: Metric, verdict: Verdict) -> None:
        if metric.is_scorer and math.isnan(verdict.score) and math.isfinite(self.best_loss_):
            warnings.warn(
                " ".join([metric.name, _UNDEFINED, *(metric.refusals or ())]), stacklevel=4
            )
        faults = ["predicts only one class"] if verdict.predicts_one_class else []
        # On few rows the honest estimate is too noisy to condemn a model by itself.
        score = (self.best_score_ + verdict.score) / 2
        if math.isfinite(score + verdict.constant) and not metric.beats(score, verdict.constant):
            faults.append(
                f"does no better than a constant: its cross-validated {metric.name} is "
                f"{min(self.best_score_, verdict.score):.4g}, against {verdict.constant:.4g}"
            )
        other_kernels = "" if self.kernel == "auto" else " try kernel='auto',"
        remedy = f"Scale the features,{other_kernels} or find features that tell more."
        is_plain = metric.name == "accuracy" and getattr(self, "class_weight", None) is None
        if is_plain or verdict.predicts_one_class:
            remedy = (
                f"If a class is rare, give scoring='f1', 'balanced_accuracy' or 'roc_auc'. {remedy}"
            )
        if faults:
            warnings.warn(f"The tuned model {', and '.join(faults)}. {remedy}", stacklevel=4)

    def _fit_on_landmarks(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> None:
        if not (self.cv is None or isinstance(self.cv, Integral) or hasattr(self.cv, "split")):
            raise ValueError(
                "With n_landmarks, a sample is split: give cv as a number or a splitter."
            )
        rows, targets, own, weights = self._read(X, y, sample_weight)
        metric = self._metric(targets, own)
        if is_precomputed(self.kernel) or hasattr(self, "predict_proba") or metric.quantile != 0.5:
            raise ValueError(
                "A model on landmarks has no precomputed kernel, no probabilities and no quantile."
            )
        y, seed = np.asarray(y).ravel(), self.random_state
        seed = seed if isinstance(seed, int) else seed_of(seed)
        some = sample_to_tune_on(targets * is_classifier(self), weights, seed)
        self._fit(
            rows[some], y[some], own[some], None if groups is None else np.asarray(groups)[some]
        )
        validate_data(self, X, y, skip_check_array=True)

        exact, (linear, on_landmarks) = self.best_estimator_, self._in_primal
        is_squared = metric.loss != "absolute_error"
        params = squared_loss_arguments(exact.get_params(), targets, self.best_loss_, is_squared)
        params |= {"tol": self.tol, "random_state": self.random_state}
        if not isinstance(kernel := exact._fitted.kernel, kernels.Linear):
            params |= {"kernel": kernel, "n_landmarks": self.n_landmarks}
        svm = (on_landmarks if "kernel" in params else linear)(**params, **self._placement())
        svm.fit(rows, y, sample_weight)
        if is_classifier(self):
            self.threshold_ = None
        else:  # the search's errors are those of another kind of model
            folds = partial(folds_by_content, rows, targets, weights, seed, is_stratified=False)
            pairs = splits_of(self.cv or 5, rows, y, groups, folds).pairs()
            held = HeldOut.by_fitting(lambda k: clone(svm).fit(rows[k], y[k], own[k]), rows, pairs)
            self._intervals = Intervals.of(svm, rows, targets, own, held)
        if self.scoring is not None and len(getattr(self, "classes_", ())) == 2:
            # The sample's own was for other scores. With many rows, the training scores will do.
            def score_at(cut: float) -> float:
                return metric.of_model(Shifted(svm, cut), rows[some], y[some], own[some])

            sample = (svm.decision_function(rows[some]), targets[some], own[some])
            self.threshold_ = threshold_for(
                metric, *sample, score_at if metric.reads == "model" else None
            )
        self.best_params_, self.best_estimator_ = params, self._with_threshold(svm)

    def _metric(self, y: np.ndarray, weights: np.ndarray) -> Metric:
        if not is_classifier(self):
            return regression_metric(self.scoring, self.quantile)
        return metric_for(self.scoring, self.classes_, np.bincount(y, weights))

    def _aim(self, metric: Metric, y: np.ndarray, own: np.ndarray, weights: np.ndarray) -> Aim:
        return Aim(weights, weights, weights)

    def _cut(self, metric: Metric, threshold: float | None) -> dict[str, Any]:
        """The arguments that say how scores become predictions."""
        return {}

    def _params_at(self, best: Stage, aim: Aim, seed: int) -> dict[str, Any]:
        """The estimator's arguments: those that were tuned, and given ones that are no defaults."""
        C, epsilon, _, ratio, quantile = best.found.point
        params: dict[str, Any] = {"C": float(C)}
        params |= {} if epsilon is None else {"epsilon": float(epsilon)}
        params |= {} if quantile is None else {"quantile": float(quantile)}
        if isinstance(best.found.point, WithSquaredHinge):
            params["loss"] = best.found.point.slack_loss
        defaults = self._estimator_class().get_params()
        given = {name: value for name, value in self._given().items() if value != defaults[name]}
        if isinstance(given.get("random_state"), np.random.RandomState):
            given["random_state"] = seed  # a generator would draw other folds for a second fit
        if ratio is not None:
            root = math.sqrt(ratio)
            given["class_weight"] = dict(zip(self.classes_.tolist(), (root, 1 / root), strict=True))
        elif aim.balances_fit:
            given["class_weight"] = "balanced"
        # In scikit-learn's terms, unless it is a user's object of a kind that scikit-learn lacks.
        named = arguments_of(best.kernel)
        is_named = named and (isinstance(best.start.family, str) or KERNELS[named["kernel"]].libsvm)
        return params | (named if named and is_named else {"kernel": best.kernel}) | given

    def _choices(self, X: Table, splits: Splits) -> list[tuple[str | Kernel, int]]:
        """The discrete choices: each kernel, and for a polynomial each degree."""
        if self.kernel == "auto":
            families = auto_families(X, splits if self._has_own_folds else None)
            return [(family, 1) for family in families[: 1 if self.per_feature else None]]
        listed: list[list[Any]] = [
            list(v) if isinstance(v, list | tuple) else [v] for v in (self.kernel, self.degree)
        ]
        for kernel in listed[0]:
            if not isinstance(kernel, Kernel) and kernel not in KERNELS:
                raise ValueError(
                    f"kernel must be a kernel object or one of {tuple(KERNELS)}, got {kernel!r}."
                )
            if self.per_feature and kernel not in WITH_WIDTHS:
                raise ValueError(f"per_feature=True needs a kernel among {WITH_WIDTHS}, or 'auto'.")
        if not all(listed):
            raise ValueError("kernel and degree must not be empty lists.")
        return [(k, d) for k in listed[0] for d in (listed[1] if k == "poly" else listed[1][:1])]

    coef_, intercept_, dual_coef_ = map(of_best, ("coef_", "intercept_", "dual_coef_"))
    support_, n_support_ = map(of_best, ("support_", "n_support_"))
    support_vectors_ = of_best("support_vectors_")


class TunedSVC(ScoredByAccuracy, _Tuned):
    """An `SVC` whose C and kernel parameters are found by descent on a cross-validated loss.

    `kernel="auto"` learns a weighted sum of kernels with a width for each column, and
    `scoring` names the metric to aim at.
    """

    class_weight: ClassWeight = argument(None, *CLASS_WEIGHTS)
    probability: bool = argument(False, "boolean")

    _estimator_class, _in_primal = SVC, (LinearSVC, NystromSVC)

    def _given(self) -> dict[str, Any]:
        given = super()._given() | {"class_weight": self.class_weight}
        if self._has_probabilities():
            return given | {"probability": True, "random_state": self.random_state}
        return given

    def _has_probabilities(self) -> bool:
        n_classes = len(getattr(self, "classes_", (0, 1)))
        return self.probability or reads_probabilities(self.scoring, n_classes)

    def _aim(self, metric: Metric, y: np.ndarray, own: np.ndarray, weights: np.ndarray) -> Aim:
        if self.scoring is None:
            return super()._aim(metric, y, own, weights)
        return Aim.of_classes(metric, y, own, weights, self.class_weight is None)

    def _cut(self, metric: Metric, threshold: float | None) -> dict[str, Any]:
        if metric.reads == "probabilities":  # tuned weights then only serve the fit
            return {"weights_are_costs": False} if self.class_weight is None else {}
        is_shifted = len(self.classes_) == 2 and self.scoring is not None
        return {"threshold": threshold} if is_shifted else {}

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """`best_estimator_`'s scores."""
        return self._ask("decision_function", X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """`best_estimator_`'s probabilities."""
        return self._ask("predict_proba", X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """`best_estimator_`'s log probabilities."""
        return self._ask("predict_log_proba", X)


class TunedSVR(RegressorMixin, _Tuned):
    """An `SVR` whose C, ε and kernel parameters are found by descent on a cross-validated loss.

    With a `quantile` other than 0.5, or a pinball scorer, it predicts that quantile of the target.
    """

    quantile: float = argument(0.5, OPEN_FRACTION)

    _estimator_class, _in_primal = SVR, (LinearSVR, NystromSVR)

    def predict_interval(self, X: MatrixLike, level: float = 0.9) -> np.ndarray:
        """Rows × 2: the lower and upper ends between which `level` of the targets lie."""
        X = self._checked(X)
        return intervals_around(vars(self).get("_intervals"), self.best_estimator_, X, level)
