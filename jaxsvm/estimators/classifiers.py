"""Support vector classification, of two classes or one-vs-one."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.arguments import (
    CLASS_WEIGHTS,
    FINITE,
    FRACTION,
    POSITIVE_OR_INFINITE,
    among,
    argument,
    unlisted,
)
from jaxsvm.estimators.base import ScoredByAccuracy
from jaxsvm.estimators.inputs import ClassWeight, encode_labels
from jaxsvm.estimators.placement import SHARED_WORK, Work
from jaxsvm.estimators.svm import BaseSVM, from_record
from jaxsvm.fitting.probabilities import N_FOLDS, Calibration
from jaxsvm.models.calibration import Calibrated
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.votes import Votes
from jaxsvm.problem.formulations import CSVC, LOSSES, NuClassification
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.selection.folds import IndexPairs

# scikit-learn's default for `probability`, from version 1.9 on.
UNSET = "deprecated"


def _has_probabilities(classifier: "_Classifier") -> bool:
    if not classifier._is_calibrated:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(ScoredByAccuracy, BaseSVM):
    probability: bool | str = argument(False, "boolean", unlisted(among(UNSET)))
    class_weight: ClassWeight = argument(None, *CLASS_WEIGHTS)
    decision_function_shape: str = argument("ovr", among("ovr", "ovo"))
    break_ties: bool = argument(True, "boolean")
    random_state: Seed = argument(None, "random_state")

    probA_ = from_record(lambda fitted: fitted.votes and fitted.votes.A)
    probB_ = from_record(lambda fitted: fitted.votes and fitted.votes.B)

    @property
    def _is_calibrated(self) -> bool:
        return self.probability != UNSET and bool(self.probability)

    def _targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.classes_, self.class_weight_, codes, weights = encode_labels(
            y, weights, self.class_weight
        )
        return codes, weights

    def _votes(self) -> Votes:
        return Votes.of(self.classes_, self.class_weight_)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        cv: IndexPairs | None = None,
    ) -> Self:
        """Fit the model. A weight of k counts a row k times, and a weight of 0 leaves it out.

        `cv` has the (training, held-out) indices from which any probabilities are calibrated.
        """
        with self._fitting(self._work(X)) as draft:
            draft._fit(X, y, sample_weight, cv)
        return self

    def _work(self, X: MatrixLike) -> Work:
        return super()._work(X).times(1 + N_FOLDS * SHARED_WORK * self._is_calibrated)

    def _calibration(self, cv: IndexPairs | None) -> Calibration | None:
        if cv is not None and not self._is_calibrated:
            raise ValueError("cv is for the probabilities, so it needs probability=True.")
        if not self._is_calibrated:
            return None
        splits = None if cv is None else list(cv)
        return Calibration(self.class_weight_, seed_of(self.random_state), splits)

    @property
    def _fitted_votes(self) -> Votes:
        """`SweepCV` decides from scores of its own, with an estimator that is not fitted."""
        return (
            self._fitted.votes or self._votes() if self.__sklearn_is_fitted__() else self._votes()
        )

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return self._fitted_votes.decisions(scores, self.break_ties, self.decision_function_shape)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return self._fitted_votes.predictions(scores, self.break_ties)

    def _calibrated_votes(self) -> Votes:
        check_is_fitted(self)
        if not self._fitted_votes.is_calibrated:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._fitted_votes

    @property
    def calibrated_model_(self) -> Calibrated:
        """The pytree behind `predict_proba`, in JAX's current precision."""
        votes, model = self._calibrated_votes(), self._fitted.unpadded_model()
        assert isinstance(model, MulticlassModel)
        return Calibrated(model, jnp.asarray(-votes.A), jnp.asarray(-votes.B))

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """A score for `classes_[1]`; for more classes, one for each class or for each pair."""
        return self._evaluate(X, self._decisions)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The class of each row."""
        return self._predict(
            X, lambda fitted, rows: fitted.classify(rows, self._fitted_votes, self.break_ties)
        )

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Rows × classes of log probabilities."""
        return self._evaluate(X, self._calibrated_votes().log_probabilities)

    @available_if(_has_probabilities)
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Rows × classes of probabilities."""
        return np.exp(self.predict_log_proba(X))


class SVC(_Classifier):
    """C-support vector classification, in place of scikit-learn's `SVC`."""

    C: float = argument(1.0, POSITIVE_OR_INFINITE)
    loss: str = argument("hinge", among(*LOSSES))
    threshold: float | None = argument(None, FINITE, None)
    weights_are_costs: bool = argument(True, "boolean")

    _formulation_class = CSVC

    def _formulation(self, *values: np.ndarray) -> CSVC:
        return CSVC(values[0], self.loss)

    def _votes(self) -> Votes:
        if self.threshold is not None and len(self.classes_) > 2:
            raise ValueError(f"threshold is for two classes, and y has {len(self.classes_)}.")
        return Votes.of(self.classes_, self.class_weight_ if self.weights_are_costs else 1.0)


class NuSVC(_Classifier):
    """ν-support vector classification, in place of scikit-learn's `NuSVC`."""

    nu: float = argument(0.5, FRACTION)

    _formulation_class = NuClassification
