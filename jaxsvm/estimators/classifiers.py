"""Support vector classification, of two classes or one-vs-one."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils._param_validation import Hidden
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.arguments import (
    CLASS_WEIGHTS,
    FINITE,
    FRACTION,
    POSITIVE_OR_INFINITE,
    among,
    argument,
)
from jaxsvm.estimators.base import ScoredByAccuracy
from jaxsvm.estimators.inputs import ClassWeight, encode_labels
from jaxsvm.estimators.placement import SHARED_WORK, Work
from jaxsvm.estimators.predictor import takes_new_rows
from jaxsvm.estimators.svm import BaseSVM, from_record
from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.fitting.probabilities import N_FOLDS, Calibration
from jaxsvm.models.calibration import Calibrated
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.votes import Votes
from jaxsvm.problem.formulations import CSVC, LOSSES, NuClassification
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.selection.folds import IndexPairs

# This is scikit-learn's default for `probability` from version 1.9 on, and it means False.
UNSET = "deprecated"


def _has_probabilities(classifier: "_Classifier") -> bool:
    """Raise AttributeError unless it is calibrated, so that `hasattr` hides `predict_proba`."""
    if not classifier._is_calibrated:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(ScoredByAccuracy, BaseSVM):
    """An exact SVM for each pair of classes, and a vote among them.

    Parameters
    ----------
    probability : bool, default=False
        Whether to calibrate the scores on five folds, by Platt's method, for `predict_proba`.
        `predict` and `decision_function` then follow the probabilities too.
    class_weight : dict, "balanced" or None, default=None
        A factor of the weights of each class's rows. "balanced" gives every class the same total.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        With more than two classes, whether `decision_function` scores each class or each pair.
    break_ties : bool, default=True
        Whether the scores settle a tied vote. If not, the first class wins, as in LIBSVM, and the
        probabilities play no part in `predict`.
    random_state : int, RandomState or None, default=None
        The seed of the folds for probabilities. None is a fixed seed, so that a fit repeats.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes that have rows of positive weight, in sorted order.
    class_weight_ : ndarray of shape (n_classes,)
        The factor of each class's weights.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class. They come class by class.
    dual_coef_ : array or sparse matrix of shape (n_classes − 1, n_vectors)
        Each support vector's coefficient against each of the other classes, as in LIBSVM.
    intercept_ : ndarray of shape (n_pairs,)
        The constant term of each pair's score. The pairs are (0, 1), (0, 2), …, (1, 2), and so on.
    coef_ : array or sparse matrix of shape (n_pairs, n_features)
        Each pair's weight of each feature, for the linear kernel only. It cannot be written to.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps for each pair.
    probA_ : ndarray of shape (n_pairs,)
        The A in P(a pair's first class) = 1 / (1 + exp(A · score + B)), where the score is positive
        for that class. It is empty without probabilities.
    probB_ : ndarray of shape (n_pairs,)
        The B in that formula.
    calibrated_model_ : Calibrated
        With probabilities, the pytree that has `predict_proba` and `predict_log_proba`.
    """

    probability: bool | str = argument(False, "boolean", Hidden(among(UNSET)))
    class_weight: ClassWeight = argument(None, *CLASS_WEIGHTS)
    decision_function_shape: str = argument("ovr", among("ovr", "ovo"))
    break_ties: bool = argument(True, "boolean")
    random_state: Seed = argument(None, "random_state")

    probA_ = from_record(lambda fitted: fitted.votes and fitted.votes.A)
    probB_ = from_record(lambda fitted: fitted.votes and fitted.votes.B)

    @with_entries_of(BaseSVM.fit.__doc__)
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        cv: IndexPairs | None = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        y : array of shape (n_rows,)
            The class of each row, as a label of any type.
        cv : iterable of index pairs or None, default=None
            The training and held-out rows to calibrate probabilities on, in place of five folds.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_on_device(X, y, sample_weight, cv)

    @takes_new_rows
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return the scores from which `predict` decides.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes) or (n_rows, n_pairs)
            With two classes, a score that is positive for `classes_[1]`. With more, a score for
            each class or for each pair, as `decision_function_shape` says.
        """
        return self._evaluate(X, self._decisions)

    @takes_new_rows
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict the class of each row.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's class, which is one of `classes_`.
        """
        return self._apply(
            X, lambda fitted, rows: fitted.classify(rows, self._fitted_votes, self.break_ties)
        )

    @available_if(_has_probabilities)
    @takes_new_rows
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the log probability of each class. It needs `probability=True`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The log probabilities, in the order of `classes_`.
        """
        return self._evaluate(X, self._calibrated_votes().log_probabilities)

    @available_if(_has_probabilities)
    @takes_new_rows
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the probability of each class. It needs `probability=True`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`. Class weights are not part of them.
        """
        return np.exp(self.predict_log_proba(X))

    @property
    def calibrated_model_(self) -> Calibrated:
        """The pytree behind `predict_proba`, in JAX's current precision."""
        votes, model = self._calibrated_votes(), self._fitted.unpadded_model()
        assert isinstance(model, MulticlassModel)
        return Calibrated(model, jnp.asarray(-votes.A), jnp.asarray(-votes.B))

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

    def _work(self, X: MatrixLike) -> Work:
        return super()._work(X).times(1 + N_FOLDS * SHARED_WORK * self._is_calibrated)

    def _calibration(self, cv: IndexPairs | None) -> Calibration | None:
        if self._is_calibrated:
            splits = None if cv is None else list(cv)
            return Calibration(self.class_weight_, seed_of(self.random_state), splits)
        if cv is not None:
            raise ValueError("cv is for the probabilities, so it needs probability=True.")
        return None

    @property
    def _fitted_votes(self) -> Votes:
        """The fit's way of deciding. `SweepCV` also asks an estimator that has only read y."""
        return (self.__sklearn_is_fitted__() and self._fitted.votes) or self._votes()

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return self._fitted_votes.decisions(scores, self.break_ties, self.decision_function_shape)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return self._fitted_votes.predictions(scores, self.break_ties)

    def _calibrated_votes(self) -> Votes:
        """Return the fit's way of deciding, which must have probabilities."""
        check_is_fitted(self)
        if not self._fitted_votes.is_calibrated:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._fitted_votes


class SVC(_Classifier):
    """C-support vector classification, in place of scikit-learn's `SVC`.

    For each pair of classes, it minimises ½‖w‖² + C Σ weightᵢ ξᵢ subject to yᵢ f(xᵢ) ≥ 1 − ξᵢ and
    ξᵢ ≥ 0, where yᵢ is ±1 and f(x) = ⟨w, φ(x)⟩ + b. The pairs then vote. The time grows nearly as
    the square of the rows, so for very many see `LinearSVC` and `NystromSVC`.

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of slack. Infinity gives the hard margin.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether a slack costs ξᵢ or ξᵢ².
    threshold : float or None, default=None
        For two classes, the uncalibrated score above which `classes_[1]` is predicted. It is taken
        off `intercept_`.
    weights_are_costs : bool, default=True
        With probabilities, whether `predict` gives the class of the largest class weight ×
        probability. If not, `class_weight` only shapes the fit, and it gives the most probable.
    """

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
    """ν-support vector classification, in place of scikit-learn's `NuSVC`.

    For each pair of classes, it minimises ½‖w‖² − νρW + Σ weightᵢ ξᵢ subject to yᵢ f(xᵢ) ≥ ρ − ξᵢ
    and ξᵢ ≥ 0, where yᵢ is ±1 and W is the pair's total weight. The pairs then vote.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of margin errors, and a lower bound on that of support vectors.
        It must be positive, and at most twice the smaller class's share of any pair's weight.
    """

    nu: float = argument(0.5, FRACTION)

    _formulation_class = NuClassification
