"""`OneClassSVM` and its tuner, which detect novelties and outliers."""

from functools import partial
from typing import Any, Self

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import OutlierMixin, clone
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jaxsvm.estimators.arguments import FINITE, FRACTION, among, argument
from jaxsvm.estimators.inputs import check_weights
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.predictor import takes_new_rows
from jaxsvm.estimators.svm import BaseSVM, from_record
from jaxsvm.estimators.tuner import Tuner, of_best
from jaxsvm.fitting.folds import folds_by_content
from jaxsvm.kernel_names import WITH_WIDTHS
from jaxsvm.problem.formulations import OneClass
from jaxsvm.rows.matrix import MatrixLike, Table, tidy
from jaxsvm.rows.sampling import Seed
from jaxsvm.selection.folds import CV, Pairs, splits_of
from jaxsvm.selection.one_class import fitted_for_new_rows, search_width
from jaxsvm.solvers.settings import SOLVERS, Settings


class OneClassSVM(OutlierMixin, BaseSVM):
    """The one-class SVM, in place of scikit-learn's `OneClassSVM`.

    It finds a region that holds all but about a share ν of the training rows. A row's score is
    Σᵢ αᵢ k(xᵢ, x) − ρ, which is negative outside the region. `predict` gives −1 there, and +1
    inside the region or on its boundary.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of training rows that are outliers, and a lower bound on the
        share that are support vectors.
    threshold : float or None, default=None
        The score at which to put the boundary, in place of 0. It is taken off every score.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        What `decision_function` takes off `score_samples`: ρ, plus any threshold.
    """

    nu: float = argument(0.5, FRACTION)
    threshold: float | None = argument(None, FINITE, None)

    _formulation_class = OneClass

    offset_ = from_record(lambda fitted: -fitted.bias)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the region that holds most of the rows.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            The rows. For a precomputed kernel, their kernel matrix.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            A weight of k counts a row k times, and a weight of 0 leaves it out.

        Returns
        -------
        self
        """
        return super().fit(X, None, sample_weight)

    def _targets(self, y: object, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(weights), weights

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores[:, 0] >= 0, 1, -1)

    @takes_new_rows
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Score new rows against the boundary.

        Returns
        -------
        ndarray of shape (n_rows,)
            Scores that are negative for outliers.
        """
        return self._evaluate(X, self._decisions)

    @takes_new_rows
    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Score new rows by how typical they are.

        Returns
        -------
        ndarray of shape (n_rows,)
            The sums Σᵢ αᵢ k(xᵢ, x), which are `decision_function(X) + offset_`.
        """
        return self.decision_function(X) + self.offset_


class TunedOneClassSVM(OutlierMixin, Tuner):
    """A `OneClassSVM` that chooses its kernel's width with no labels, and flags ν of new rows.

    It makes decoys, which are held-out rows with each column shuffled on its own, and takes the
    width that best tells real rows from them. It then lowers the threshold until a share ν of the
    held-out rows fall under it.

    Parameters
    ----------
    nu : float, default=0.5
        The share of normal rows that it may flag.
    kernel : {"rbf", "laplacian", "exponential"}, default="rbf"
        The kernel whose width is chosen.
    solver : str, default="auto"
        The solver of every fit, as for `OneClassSVM`.

    Attributes
    ----------
    best_score_ : float
        The AUC with which the chosen width tells held-out rows from decoys. It is 1 − `best_loss_`.
    offset_, support_ : ndarray
        Those of `best_estimator_`.
    """

    nu: float = argument(0.5, FRACTION, kw_only=False)
    kernel: str = argument("rbf", among(*WITH_WIDTHS))
    cv: CV | None = argument(5, "cv_object")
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
        """Choose the width and the threshold, and fit all the rows.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            Rows that are mostly normal.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            A weight of k counts a row k times, and a weight of 0 leaves it out.
        groups : array of shape (n_rows,), optional
            The group of each row, for a splitter that is given as `cv`.

        Returns
        -------
        self
        """
        with self._fitting(Work.of_fit(X, self.kernel).times(2)) as draft:
            settings = Settings.of(self.solver, self._controls() | {"mesh": None})
            data = self._read(X, sample_weight, groups)
            validate_data(draft, X, skip_check_array=True)
            given = {name: getattr(self, name) for name in ("nu", "kernel", "solver", "tol")}
            svm = OneClassSVM(**given, **self._placement())
            draft.history_, best = search_width(svm, *data, self.random_state, settings)
            draft.best_loss_, draft.best_score_ = best["loss"], 1 - best["loss"]
            svm = fitted_for_new_rows(svm.set_params(gamma=best["gamma"]), *data)
            draft.best_params_ = given | {"gamma": svm.gamma, "threshold": svm.threshold}
            draft.best_estimator_ = svm
        return self

    def refitted(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> OneClassSVM:
        """Fit the chosen width on other rows, with a threshold of their own.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`.
        **params
            Arguments of `best_estimator_` to replace. Rows of other features need a `gamma`.

        Returns
        -------
        OneClassSVM
            A new fitted estimator. The tuner does not change.
        """
        check_is_fitted(self)
        if not params:
            validate_data(self, X, reset=False, skip_check_array=True)
        svm = clone(self.best_estimator_).set_params(threshold=None, **params)
        return fitted_for_new_rows(svm, *self._read(X, sample_weight, groups))

    def _read(
        self, X: MatrixLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[Table, np.ndarray, Pairs]:
        """Return the checked rows, their weights, and the splits of those that have weight."""
        rows = tidy(check_array(X, "csr", dtype=np.float64, estimator=self, input_name="X"))
        weights, y = check_weights(sample_weight, rows.shape[0]), np.zeros(rows.shape[0])
        folds = partial(folds_by_content, rows, y, weights, None)
        splits = splits_of(5 if self.cv is None else self.cv, rows, y, groups, folds)
        return rows, weights, splits.pairs(weights > 0)

    @takes_new_rows
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Score new rows against the boundary, with `best_estimator_`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Scores that are negative for outliers.
        """
        return self._ask("decision_function", X)

    @takes_new_rows
    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Score new rows by how typical they are.

        Returns
        -------
        ndarray of shape (n_rows,)
            The sums Σᵢ αᵢ k(xᵢ, x), which are `decision_function(X) + offset_`.
        """
        return self._ask("score_samples", X)
