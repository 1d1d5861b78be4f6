"""Novelty and outlier detection."""

from functools import partial
from typing import Any, Self, cast

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import OutlierMixin, clone
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jaxsvm.estimators.arguments import FINITE, FRACTION, among, argument
from jaxsvm.estimators.base import of_best
from jaxsvm.estimators.inputs import check_weights
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.svm import BaseSVM, from_record
from jaxsvm.estimators.tuner import Tuner
from jaxsvm.fitting.folds import folds_by_content
from jaxsvm.fitting.kernel_choice import gamma_value
from jaxsvm.kernel_names import WITH_WIDTHS
from jaxsvm.problem.formulations import OneClass
from jaxsvm.rows.matrix import MatrixLike, Table, tidy
from jaxsvm.rows.moments import moments_of
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.selection.folds import CV, splits_of
from jaxsvm.selection.one_class import Pairs, search_width, threshold_for_new_rows
from jaxsvm.solvers.settings import SOLVERS, Settings


class OneClassSVM(OutlierMixin, BaseSVM):
    """The one-class SVM, in place of scikit-learn's `OneClassSVM`."""

    nu: float = argument(0.5, FRACTION)
    threshold: float | None = argument(None, FINITE, None)

    _formulation_class = OneClass

    offset_ = from_record(lambda fitted: -fitted.bias)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the region that holds most of X. `y` is ignored."""
        return super().fit(X, None, sample_weight)

    def _targets(self, y: object, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(weights), weights

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores[:, 0] >= 0, 1, -1)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """A score that is negative for an outlier."""
        return self._evaluate(X, self._decisions)

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """`decision_function` without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: MatrixLike) -> np.ndarray:
        """+1 for an inlier, which includes the boundary, and −1 for an outlier."""
        return self._evaluate(X, self._predictions)


class TunedOneClassSVM(OutlierMixin, Tuner):
    """A `OneClassSVM` that chooses its kernel's width with no labels, and flags ν of new rows."""

    nu: float = argument(0.5, FRACTION, kw_only=False)
    kernel: str = argument("rbf", among(*WITH_WIDTHS))
    cv: CV = argument(5, "cv_object")
    solver: str = argument("auto", among(*SOLVERS))
    random_state: Seed = argument(None, "random_state")

    offset_, support_ = map(of_best, ("offset_", "support_"))

    def fit(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the width, and fit all the rows. `y` is ignored, and `groups` goes to `cv`."""
        with self._fitting(Work.of_fit(X, self.kernel).times(2)) as draft:
            settings = Settings.of(self.solver, self._controls() | {"mesh": None})
            X = tidy(validate_data(draft, X, dtype=np.float64, accept_sparse="csr"))
            weights = check_weights(sample_weight, X.shape[0])
            splits, moments = self._splits(X, weights, groups), partial(moments_of, X, weights)
            usual = float(gamma_value(self.kernel, "scale", X.shape[1], moments))
            svm = OneClassSVM(**self._given(), **self._placement())
            fit, seed = partial(_fit_rows, svm, X, weights), seed_of(self.random_state)
            draft.history_, best = search_width(fit, X, splits, self.nu, usual, seed, settings)
            draft.best_loss_, gamma = (draft.history_[best][key] for key in ("loss", "gamma"))
            draft.best_score_ = 1 - draft.best_loss_
            draft.best_estimator_ = _with_threshold(svm.set_params(gamma=gamma), X, weights, splits)
            draft.best_params_ = self._given() | {"gamma": gamma, "threshold": svm.threshold}
        return self

    def refitted(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> OneClassSVM:
        """A `best_estimator_` of other rows, with the same width and a threshold of its own.

        `params` replace some of its arguments, as `gamma` must if the rows have other features.
        """
        check_is_fitted(self)
        if not params:
            validate_data(self, X, reset=False, skip_check_array=True)
        X = tidy(check_array(X, dtype=np.float64, accept_sparse="csr"))
        weights = check_weights(sample_weight, X.shape[0])
        splits = self._splits(X, weights, groups)
        svm = clone(self.best_estimator_).set_params(threshold=None, **params)
        return _with_threshold(svm, X, weights, splits)

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("nu", "kernel", "solver", "tol")}

    def _splits(self, X: Table, weights: np.ndarray, groups: ArrayLike | None) -> Pairs:
        y, counted = np.zeros(len(weights)), weights > 0
        folds = partial(folds_by_content, X, y, weights, None)
        pairs = splits_of(self.cv or 5, X, y, groups, folds).pairs()
        pairs = [(train[counted[train]], held[counted[held]]) for train, held in pairs]
        return [(train, held) for train, held in pairs if len(train) and len(held)]

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """A score that is negative for an outlier."""
        return self._ask("decision_function", X)

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """`decision_function` without its offset."""
        return self._ask("score_samples", X)


def _fit_rows(
    svm: OneClassSVM, X: Table, weights: np.ndarray, gamma: float, rows: np.ndarray
) -> OneClassSVM:
    return clone(svm).set_params(gamma=gamma, verbose=False).fit(X[rows], None, weights[rows])


def _with_threshold(svm: OneClassSVM, X: Table, weights: np.ndarray, splits: Pairs) -> OneClassSVM:
    """`svm` fitted on all the rows, with the threshold that flags ν of new ones."""
    fit = partial(_fit_rows, svm, X, weights)
    share = threshold_for_new_rows(fit, cast(float, svm.gamma), X, weights, splits, svm.nu)
    svm.threshold = share * float(svm.fit(X, None, weights).offset_[0])
    svm._fitted = svm._fitted.with_threshold(svm.threshold)
    return svm
