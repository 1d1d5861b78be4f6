"""Estimators that tune their own hyperparameters by gradient descent."""

import math
import time
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm import kernels
from jaxsvm.estimators.base import POSITIVE
from jaxsvm.estimators.classifiers import SVC
from jaxsvm.estimators.devices import PLACEMENT, OnDevice, work_of
from jaxsvm.estimators.held_out import Verdict, judge
from jaxsvm.estimators.kernel_choice import NAME_OF, WITH_WIDTHS, is_precomputed
from jaxsvm.estimators.regressors import SVR
from jaxsvm.estimators.scoring import (
    CLASSIFICATION,
    REGRESSION,
    Metric,
    ScoredByAccuracy,
    positive_class,
)
from jaxsvm.estimators.search import PRICES, Search, Stage
from jaxsvm.estimators.starts import FAMILIES, opening
from jaxsvm.estimators.training import all_or_nothing, keep_arguments, seed_of
from jaxsvm.kernels import Kernel
from jaxsvm.selection.folds import deal, fingerprints, splits_of
from jaxsvm.solvers.settings import SOLVERS


class _Aim(NamedTuple):
    """How much each row counts."""

    fit_weights: np.ndarray
    loss_weights: np.ndarray
    metric_weights: np.ndarray
    class_ratio: float | None = None  # of the first class to the second, to start from
    balances_fit: bool = False
    positive: int = 1


def _of_best(name: str) -> property:
    def get(tuner: Any) -> Any:
        check_is_fitted(tuner)
        return getattr(tuner.best_estimator_, name)

    return property(get, doc="That of `best_estimator_`.")


class _Tuned(OnDevice):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": [StrOptions({*FAMILIES, "auto"}), Kernel, list, tuple],
        "degree": [Interval(Integral, 1, None, closed="left"), list, tuple],
        "per_feature": ["boolean"],
        "cv": ["cv_object"],
        "loss": [str, callable, None],
        "max_steps": [Interval(Integral, 0, None, closed="left")],
        "max_time": [*POSITIVE, None],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "solver": [StrOptions(set(SOLVERS))],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        **PLACEMENT,
    }
    _metrics: ClassVar[dict[str, Metric]]
    _estimator_class: ClassVar[type[SVC | SVR]]
    scoring = None  # for a pickle that is older than the argument

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune on held-out rows, and refit on all. `groups` goes to a splitter given as `cv`."""
        self._validate_params()
        with self._placed(work_of(X)), all_or_nothing(self) as draft:
            draft._fit(X, y, sample_weight, groups)
        return self

    def get_metadata_routing(self) -> Any:
        """It asks for `groups` if its splitter does."""
        request = super().get_metadata_routing()
        wanted = get_routing_for_object(self.cv).split.requests.get("groups")
        if wanted and request.fit.requests.get("groups") is None:
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def _given(self) -> dict[str, Any]:
        """Its own arguments that the estimator takes too, and that shape the model."""
        return {"solver": self.solver, "tol": self.tol}

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        deadline = time.monotonic() + (self.max_time or math.inf)
        if self.scoring is not None and self.loss is not None:
            raise ValueError("scoring chooses the loss, so give only one of scoring and loss.")
        given, takes_matrix = (X, y), is_precomputed(self.kernel)
        reader = self._estimator_class(
            kernel="precomputed" if takes_matrix else "rbf", **self._given()
        )
        X, targets, sample_weight, weights = reader._read(X, y, sample_weight)
        validate_data(self, *given, skip_check_array=True)
        if n_classes := len(getattr(reader, "classes_", ())) or None:
            self.classes_ = reader.classes_
        metric = self._metrics[self._scoring]
        aim = self._aim(metric, targets, np.where(weights > 0, sample_weight, 0), weights)
        seed = seed_of(self.random_state)
        openings = [
            opening(kernel, degree, X, targets, aim.fit_weights, not n_classes, aim.class_ratio)
            for kernel, degree in self._choices()
        ]

        def dealt(n_folds: int) -> np.ndarray:
            keys = fingerprints(openings[0].point.kernel, X, weights, seed)
            return deal(
                keys, targets if n_classes else np.zeros(len(targets)), weights > 0, n_folds
            )

        search = Search(
            X,
            targets,
            aim.fit_weights,
            aim.loss_weights,
            splits_of(5 if self.cv is None else self.cv, *given, groups, dealt),
            n_classes,
            loss=self.loss if self.scoring is None else metric.loss,
            is_shifted=self.scoring is not None and n_classes == 2,
            seed=seed,
            deadline=deadline,
            solver=self.solver,
            tol=self.tol,
            verbose=True if self.verbose else None,
        )
        best = search.run(openings, self.max_steps, self.per_feature, self.kernel == "auto")
        self._record(search, best)
        params = self._params_at(best, aim, seed)
        placement = {name: getattr(self, name) for name in ("verbose", "device", "n_jobs")}
        svm = self._estimator_class(**params, **placement)
        verdict = judge(search, best, metric, aim.metric_weights, aim.positive, svm)
        self.best_score_, self.best_params_ = verdict.score, params | self._cut(metric, verdict)
        svm.set_params(**self.best_params_)
        self.best_estimator_ = svm.fit(X, np.asarray(y).ravel(), sample_weight)
        if math.isfinite(verdict.score) and not metric.beats(verdict.score, verdict.constant):
            warnings.warn(
                f"The tuned model does no better than a constant: its cross-validated "
                f"{self._scoring} is {verdict.score:.4g}, against "
                f"{verdict.constant:.4g}. {self._remedy()}",
                stacklevel=3,
            )

    def _refitted(self, X: Any, y: Any) -> Any:
        """A `best_estimator_` of other rows, with the same parameters and threshold."""
        return clone(self.best_estimator_).fit(X, y)

    @property
    def _scoring(self) -> str:
        return self.scoring or next(iter(self._metrics))

    def _aim(self, metric: Metric, y: np.ndarray, own: np.ndarray, weights: np.ndarray) -> _Aim:
        """`own` are the sample weights, and `weights` those times any class weights."""
        return _Aim(weights, weights, weights)

    def _cut(self, metric: Metric, verdict: Verdict) -> dict[str, Any]:
        """The arguments that say how scores become predictions."""
        return {}

    def _remedy(self) -> str:
        return "Scale the features, try kernel='auto', or find features that tell more."

    def _record(self, search: Search, best: Stage) -> None:
        self.history_, self.best_loss_ = search.history(), best.loss
        self.candidates_ = [
            {
                "kernel": stage.opening.family,
                "per_feature": stage.per_feature,
                "loss": stage.loss,
                "points": len(stage.found.history.loss),
                "chosen": stage is search.winner,
            }
            for stage in search.candidates
        ]
        self.__dict__.pop("feature_importances_", None)
        if best.per_feature:
            self.feature_importances_ = _importances(_kernel_of(best), search.X, search.weights)

    def _params_at(self, best: Stage, aim: _Aim, seed: int) -> dict[str, Any]:
        """The estimator's arguments: those that were tuned, and given ones that are no defaults."""
        C, epsilon, _, ratio = best.found.point
        params = {"C": float(C)} | ({} if epsilon is None else {"epsilon": float(epsilon)})
        defaults = self._estimator_class().get_params()
        given = {name: value for name, value in self._given().items() if value != defaults[name]}
        if isinstance(given.get("random_state"), np.random.RandomState):
            given["random_state"] = seed  # a generator would draw other folds for a second fit
        if ratio is not None:
            root = math.sqrt(ratio)
            given["class_weight"] = dict(zip(self.classes_.tolist(), (root, 1 / root), strict=True))
        elif aim.balances_fit:
            given["class_weight"] = "balanced"
        return params | _kernel_arguments(_kernel_of(best), best.opening.family) | given

    def _choices(self) -> list[tuple[Any, int]]:
        """The discrete choices: each kernel, and for a polynomial each degree."""
        listed = [
            list(v) if isinstance(v, list | tuple) else [v] for v in (self.kernel, self.degree)
        ]
        if self.kernel == "auto":
            listed[0] = [name for name in PRICES if name in WITH_WIDTHS or not self.per_feature]
        for kernel in listed[0]:
            if not isinstance(kernel, Kernel) and kernel not in FAMILIES:
                raise ValueError(
                    f"kernel must be a kernel object or one of {FAMILIES}, got {kernel!r}."
                )
            if self.per_feature and kernel not in WITH_WIDTHS:
                raise ValueError(f"per_feature=True needs a kernel among {WITH_WIDTHS}, or 'auto'.")
        if not all(listed):
            raise ValueError("kernel and degree must not be empty lists.")
        return [(k, d) for k in listed[0] for d in (listed[1] if k == "poly" else listed[1][:1])]

    coef_, intercept_, dual_coef_ = map(_of_best, ("coef_", "intercept_", "dual_coef_"))
    support_, n_support_ = map(_of_best, ("support_", "n_support_"))
    support_vectors_ = _of_best("support_vectors_")

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, accept_sparse="csr")

    def predict(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s predictions."""
        X = self._checked(X)
        return self.best_estimator_.predict(X)


def _kernel_of(stage: Stage) -> Kernel:
    """With plain numbers."""
    return jax.tree.map(
        lambda leaf: np.asarray(leaf) if np.ndim(leaf) else float(leaf), stage.found.point.kernel
    )


def _kernel_arguments(kernel: Kernel, family: str | Kernel) -> dict[str, Any]:
    """In scikit-learn's terms, unless it is a user's object of a kind that scikit-learn lacks."""
    name = family if isinstance(family, str) else NAME_OF.get(type(kernel))
    if name is None:
        return {"kernel": kernel}
    has_sigma = isinstance(kernel, kernels.RBF | kernels.Exponential)
    return {"kernel": name} | ({"gamma": kernel.gamma} if has_sigma else vars(kernel))  # type: ignore[attr-defined]


def _importances(kernel: Any, X: Any, weights: np.ndarray) -> np.ndarray:
    """Each feature's share of the distances that the kernel sees, squared if they are Euclidean."""
    X = X if isinstance(X, np.ndarray) else X.toarray()
    deviations = abs(X - np.average(X, axis=0, weights=weights)) * np.asarray(kernel.scale)[None]
    power = 1 if isinstance(kernel, kernels.Laplacian) else 2
    shares = np.average(deviations**power, axis=0, weights=weights)
    return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))


class TunedSVC(ScoredByAccuracy, _Tuned):
    """An `SVC` whose C and kernel parameters are found by descent on a cross-validated loss.

    `kernel="auto"` also chooses the family, and `scoring` names the metric to aim at.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Tuned._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "probability": ["boolean"],
        "scoring": [StrOptions(set(CLASSIFICATION)), None],
    }
    _metrics, _estimator_class = CLASSIFICATION, SVC

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        per_feature: bool = False,
        cv: Any = 5,
        random_state: Any = None,
        degree: Any = 3,
        scoring: Any = None,
        loss: Any = None,
        class_weight: Any = None,
        probability: bool = False,
        max_steps: int = 12,
        max_time: float | None = None,
        tol: float = 1e-3,
        solver: str = "auto",
        verbose: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _given(self) -> dict[str, Any]:
        given = super()._given() | {"class_weight": self.class_weight}
        if self._has_probabilities():
            return given | {"probability": True, "random_state": self.random_state}
        return given

    def _has_probabilities(self) -> bool:
        return self.probability or self.scoring == "neg_log_loss"

    def _aim(self, metric: Metric, y: np.ndarray, own: np.ndarray, weights: np.ndarray) -> _Aim:
        if self.scoring is None:
            return super()._aim(metric, y, own, weights)
        totals = np.bincount(y, own)
        if metric.is_binary and len(totals) > 2:
            raise ValueError(
                f"scoring={self.scoring!r} needs two classes, and y has {len(totals)}. "
                "Use 'balanced_accuracy', 'f1_macro' or 'neg_log_loss'."
            )
        balanced = own * (totals.mean() / totals)[y]
        aim = _Aim(weights, balanced if metric.is_balanced else own, own)
        sets_weights = metric.weighs_classes and self.class_weight is None
        if len(totals) == 2:
            ratio = totals[1] / totals[0] if sets_weights else None
            return aim._replace(class_ratio=ratio, positive=positive_class(self.classes_, totals))
        # Pairs have no one threshold to tune, so the class weights alone place the boundaries.
        if sets_weights and metric.reads == "predictions":
            return _Aim(balanced, balanced, own, balances_fit=True)
        return aim

    def _cut(self, metric: Metric, verdict: Verdict) -> dict[str, Any]:
        is_binary = len(self.classes_) == 2
        self.threshold_ = verdict.threshold if is_binary else None
        if metric.reads == "probabilities":  # tuned weights then only serve the fit
            return {"weights_are_costs": False} if self.class_weight is None else {}
        return {"threshold": verdict.threshold} if is_binary and self.scoring is not None else {}

    def _remedy(self) -> str:
        if self.scoring not in (None, "accuracy") or self.class_weight is not None:
            return super()._remedy()
        metrics = "'balanced_accuracy', 'f1' or 'roc_auc'"
        return f"If a class is rare, give scoring={metrics}. {super()._remedy()}"

    def decision_function(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s scores."""
        X = self._checked(X)
        return self.best_estimator_.decision_function(X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s probabilities."""
        X = self._checked(X)
        return self.best_estimator_.predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s log probabilities."""
        X = self._checked(X)
        return self.best_estimator_.predict_log_proba(X)


class TunedSVR(RegressorMixin, _Tuned):
    """An `SVR` whose C, ε and kernel parameters are found by descent on a cross-validated loss."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Tuned._parameter_constraints,
        "scoring": [StrOptions(set(REGRESSION)), None],
    }
    _metrics, _estimator_class = REGRESSION, SVR

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        per_feature: bool = False,
        cv: Any = 5,
        random_state: Any = None,
        degree: Any = 3,
        scoring: Any = None,
        loss: Any = None,
        max_steps: int = 12,
        max_time: float | None = None,
        tol: float = 1e-3,
        solver: str = "auto",
        verbose: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())
