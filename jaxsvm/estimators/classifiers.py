"""Support vector classification, of two classes or one-vs-one."""

import dataclasses
import time
import warnings
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.base import FRACTION, POSITIVE_OR_INFINITE, BaseSVM
from jaxsvm.estimators.devices import work_of
from jaxsvm.estimators.labels import encode
from jaxsvm.estimators.outcome import raise_or_warn
from jaxsvm.estimators.prediction import finite, in_tiles, on_padded
from jaxsvm.estimators.scoring import ScoredByAccuracy
from jaxsvm.estimators.training import Training, keep_arguments, seed_of
from jaxsvm.models.calibration import Calibrated, couple, fit_pair_sigmoids, own_scores
from jaxsvm.models.fit import largest_nu
from jaxsvm.models.multiclass import (
    MulticlassModel,
    fit_multiclass,
    pair_of_each,
    tally,
)
from jaxsvm.models.tasks import class_pairs
from jaxsvm.problem import formulations
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.runtime import sizes
from jaxsvm.selection.folds import deal, fingerprints

CALIBRATION_FOLDS = 5
# Once time is up, at most about this many more rows are scored for the probabilities.
LATE_ROWS = 1000
# Up to so many calls for a few rows each are quicker than one that prepares the support vectors.
SMALL_CALLS = 4
# scikit-learn's default for `probability`, from version 1.9 on.
UNSET = "deprecated"
_LATE = (
    "Time ran out before the fits for the probabilities, so they come from rows that the model "
    "was trained on, and may be too sure. Raise max_time."
)


def _has_probabilities(classifier: "_Classifier") -> bool:
    if not classifier._is_calibrated:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def _sample_of(unscored: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts`, with a few unscored rows of each class standing for all of them."""
    counts = np.where(unscored, 0, counts)
    for label in np.unique(y[unscored]):
        members = np.flatnonzero(unscored & (y == label))
        sample = members[:: -(-len(members) * (y.max() + 1) // LATE_ROWS)]
        counts[sample] = len(members) / len(sample)
    return counts


def libsvm_votes(scores: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each class's votes, less a fraction that gives a tie to the first class in `order`."""
    rank, (first, second) = np.argsort(order), class_pairs(len(order))
    # A score of exactly zero is a win for the later class.
    scores = np.where(scores == 0, rank[first] - rank[second], scores)
    return np.asarray(tally(scores, len(order), break_ties=False)) - rank / len(order)


class _Classifier(ScoredByAccuracy, BaseSVM):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSVM._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({UNSET}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    # What `predict` multiplies the probabilities by.
    _costs: Any
    # Only `SVC` has these arguments.
    threshold: float | None = None
    weights_are_costs = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle has its class weights inside its probabilities.
        super().__setstate__({"_costs": 1.0} | state if "probA_" in state else state)

    @property
    def _is_calibrated(self) -> bool:
        return self.probability != UNSET and bool(self.probability)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        super()._fit(X, y, sample_weight)
        if self.threshold is not None:
            self._move_boundary(self.threshold)

    def _price(self, training: Training, is_fold: bool) -> dict[str, float]:
        """C or ν, as a keyword."""
        raise NotImplementedError

    def _targets(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.classes_, self.class_weight_, codes, weights = encode(y, weights, self.class_weight)
        # The order in which LIBSVM's vote settles a tie; a model file may have its own.
        self._vote_order = np.arange(len(self.classes_))
        # LIBSVM's P(first class) = 1 / (1 + exp(A · score + B)).
        self.probA_: Any = np.empty(0)
        self.probB_: Any = np.empty(0)
        self._costs = self.class_weight_ if self.weights_are_costs else 1.0
        if self.threshold is not None and len(self.classes_) > 2:
            raise ValueError(f"threshold is for two classes, and y has {len(self.classes_)}.")
        return codes, weights

    def _solve(self, training: Training, is_fold: bool = False, **options: Any) -> MulticlassModel:
        kernel, X, y, weights, _ = training
        options |= self._price(training, is_fold)
        return fit_multiclass(kernel, X, y, sample_weight=weights, **options)

    def _limits(self, model: Any) -> np.ndarray:
        return model.coef_unit[pair_of_each(model.labels, model.n_classes)]

    def _start(self, training: Training) -> MulticlassModel | None:
        start = super()._start(training)
        if start is None or start.n_classes != len(self.classes_):
            return None
        return dataclasses.replace(start, labels=training.y)

    def _support_order(self, support: np.ndarray, training: Training) -> np.ndarray:
        return support[np.argsort(training.y[support], kind="stable")]

    @property
    def _sign(self) -> int:
        return -1 if len(self.classes_) == 2 else 1

    def _count_support(self, y: np.ndarray) -> np.ndarray:
        return np.bincount(y, minlength=len(self.classes_)).astype(np.int32)

    def _finish(self, model: MulticlassModel, training: Training) -> None:
        self._pair_reports = model.pair_reports
        self.n_iter_ = self._pair_reports.iterations

    def _model_of(self, vectors: Any, coef: np.ndarray, bias: np.ndarray) -> MulticlassModel:
        labels = np.zeros(coef.shape[1], np.int32)
        labels[self._positions] = np.repeat(np.arange(len(self.classes_)), self.n_support_)
        parts: Any = (vectors, coef, bias, self._coef_unit, labels, self._pair_reports)
        return MulticlassModel(self._kernel, *parts)

    def _calibrate(self, model: MulticlassModel, training: Training, started: float) -> None:
        if self._is_calibrated:
            scores, counts = self._unseen_scores(model, training, started)
            # Class weights are costs, and say nothing of how common a class is.
            weights = counts * training.weights / self.class_weight_[training.y]
            slope, offset = fit_pair_sigmoids(scores, training.y, weights)
            self.probA_, self.probB_ = -np.asarray(slope), -np.asarray(offset)

    def _unseen_scores(self, model: MulticlassModel, training: Training, started: float) -> Any:
        """Each row's scores from a fit without its fold, or from `model` where there is none.

        Also how many rows each stands for, which is 1 unless time ran out.
        """
        vectors = jax.device_put(as_matrix(training.X, "X"))

        def scores_of(model: MulticlassModel, rows: np.ndarray) -> np.ndarray:
            model = jax.device_put(dataclasses.replace(model, X=vectors))

            def of_tile(X: Any, tile: np.ndarray) -> Any:
                scores = np.asarray(model.decision_function(X, "ovo"))
                return on_padded(
                    partial(own_scores, n_classes=model.n_classes), scores, training.y[rows[tile]]
                )

            return in_tiles(self._model, training.X[rows], of_tile)

        n_rows, included = len(training.rows), training.weights > 0
        keys = fingerprints(
            training.kernel, training.X, training.weights, seed_of(self.random_state)
        )
        folds = deal(keys, training.y, included, CALIBRATION_FOLDS, least=CALIBRATION_FOLDS)
        scores = np.zeros((len(folds), model.n_classes - 1))
        scores[:n_rows], reports = np.nan, []
        counts, deadline = np.ones(len(folds)), started + (self.max_time or np.inf)
        for fold in np.unique(folds[folds >= 0]):
            if time.monotonic() > deadline:
                counts = _sample_of(np.isnan(scores.sum(axis=1)), training.y, counts)
                scores[counts == 0] = 0
                if self.report_.converged:
                    warnings.warn(_LATE, ConvergenceWarning, stacklevel=2)
                break
            rest = training._replace(weights=np.where(folds == fold, 0, training.weights))
            without = self._solve_quickly(rest, model, is_fold=True, **self._options(started))
            scores[folds == fold] = scores_of(without, np.flatnonzero(folds == fold))
            reports.append(without.report)
        # A fold with a zero margin has no scores, and nor has a class too small to be split.
        if len(unscored := np.flatnonzero(np.isnan(scores).any(axis=1))):
            scores[unscored] = scores_of(model, unscored)
        cut_short = [r for r in reports if not r.converged and r.status != "zero margin"]
        if cut_short and self.report_.converged:
            raise_or_warn(cut_short[0], "A fit for the probabilities")
        return scores, counts

    def _move_boundary(self, threshold: float) -> None:
        """Of two classes, to this uncalibrated score, which becomes 0. Probabilities stay."""
        self.intercept_ = self.intercept_ - threshold
        if len(self.probA_):
            self.probB_ = self.probB_ - self.probA_ * threshold
            self._costs = np.exp([0.5 * self.probB_[0], -0.5 * self.probB_[0]])
        self._rebuild()

    def _hyperplanes(self, vectors: Any) -> Any:
        coef = self._sign * self._model.dual_coef[:, self._positions]
        pairs = pair_of_each(self._model.labels[self._positions], len(self.classes_))
        where = (pairs.ravel(), np.tile(np.arange(coef.shape[1]), len(coef)))
        by_pair = sparse.csr_array((coef.ravel(), where), (len(self.intercept_), coef.shape[1]))
        normals = by_pair @ vectors
        return type(vectors)(normals) if sparse.issparse(normals) else normals

    @property
    def model_(self) -> Any:
        """The fitted pytree, uncalibrated. For two classes, its +1 is `classes_[1]`."""
        model = super().model_
        return model.as_binary() if model.n_classes == 2 else model

    @property
    def calibrated_model_(self) -> Calibrated:
        """The pytree behind `predict_proba`, in JAX's current precision."""
        self._require_calibration()
        slope, offset = jnp.asarray(-self.probA_), jnp.asarray(-self.probB_)
        return Calibrated(self._unpadded_model(), slope, offset)

    def _require_calibration(self) -> None:
        check_is_fitted(self)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )

    def _scores(self, rows: Any) -> np.ndarray:
        # A bound method is a pytree, and making one would be a fifth of the time for one row.
        return np.asarray(MulticlassModel.decision_function(self._model_for(rows), rows, "ovo"))

    def _log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(couple(scores, -self.probA_, -self.probB_, len(self.classes_)))

    def _decisions(self, scores: np.ndarray, shape: str | None = None) -> np.ndarray:
        """`decision_function`. With ties broken, it follows class weight × any probability."""
        n_classes, by_class = len(self.classes_), (shape or self.decision_function_shape) == "ovr"
        if self.break_ties and len(self.probA_):
            log_costs = self._log_probabilities(scores) + np.log(self._costs)
            if by_class and n_classes > 2:
                return log_costs
            first, second = class_pairs(n_classes)
            scores = log_costs[:, first] - log_costs[:, second]
        if n_classes == 2:
            return -scores[:, 0]
        return np.asarray(tally(scores, n_classes, break_ties=True)) if by_class else scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        if not self.break_ties:
            return self.classes_[libsvm_votes(scores, self._vote_order).argmax(axis=1)]
        standings = self._decisions(scores, "ovr")
        return self.classes_[
            standings.argmax(axis=1) if standings.ndim == 2 else 1 * (standings > 0)
        ]

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for `classes_[1]`; for more classes, one for each class or for each pair."""
        return self._evaluate(X, self._decisions)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        svm, X = self._checked(X)

        def exact(X: Any) -> np.ndarray:
            return svm._over_rows(
                X, lambda rows: on_padded(self._predictions, finite(svm._scores(rows)))
            )

        is_plain = self.break_ties and self._function is None and not len(self.probA_)
        if not is_plain or not svm._predictor.is_many(X):
            return exact(X)
        with self._placed(work_of(X, len(self.support_))), jax.enable_x64(True):
            screen = svm._predictor.screen
        if screen is None:
            return exact(X)
        # Only the rows that float32 leaves undecided need float64.
        scores = svm._over_rows(X, screen.sure_scores)
        classes = self.classes_[1 * (scores > 0)]
        undecided, few = np.flatnonzero(scores == 0), sizes.FEWEST_PREDICTED
        step = few if len(undecided) <= SMALL_CALLS * few else len(undecided)
        for part in (undecided[start : start + step] for start in range(0, len(undecided), step)):
            classes[part] = exact(X[part])
        return classes

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Rows × classes of log probabilities."""
        self._require_calibration()
        return self._evaluate(X, self._log_probabilities)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes of probabilities."""
        return np.exp(self.predict_log_proba(X))


class SVC(_Classifier):
    """C-support vector classification, in place of scikit-learn's `SVC`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Classifier._parameter_constraints,
        "C": POSITIVE_OR_INFINITE,
        "threshold": [Interval(Real, None, None, closed="neither"), None],
        "weights_are_costs": ["boolean"],
    }
    _formulation_class = formulations.CSVC

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        solver: str = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
        threshold: float | None = None,
        weights_are_costs: bool = True,
    ) -> None:
        keep_arguments(self, locals())

    def _price(self, training: Training, is_fold: bool) -> dict[str, float]:
        return {"C": self.C}


class NuSVC(_Classifier):
    """ν-support vector classification, in place of scikit-learn's `NuSVC`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Classifier._parameter_constraints,
        "nu": FRACTION,
    }
    _formulation_class = formulations.NuSVC

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        solver: str = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _price(self, training: Training, is_fold: bool) -> dict[str, float]:
        # Leaving out a fold can tip the classes' balance past what ν allows.
        limit = largest_nu(np.bincount(training.y, training.weights)) if is_fold else 1.0
        return {"nu": min(self.nu, float(limit))}
