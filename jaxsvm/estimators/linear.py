"""`LinearSVC` and `LinearSVR`, which solve LIBLINEAR's problems with the primal solver."""

from typing import Self

from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.arguments import POSITIVE, among, argument
from jaxsvm.estimators.primal import Primal, PrimalClassifier, PrimalRegressor
from jaxsvm.primal.linear import CLASS_LOSSES
from jaxsvm.rows.matrix import tidy


class _Liblinear(Primal):
    """The arguments of scikit-learn's linear SVMs.

    Parameters
    ----------
    tol : float, default=1e-4
        The relative duality gap at which the fit stops.
    verbose : bool or int, default=0
        Whether to show a progress bar. Long work shows one on a terminal anyway.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    intercept_scaling : float, default=1
        The intercept is the weight of a feature that always has this value, and is penalised with
        the other weights. A larger value penalises it less.
    dual : bool or "auto", default="auto"
        It has no effect. In LIBLINEAR it chooses between two routes to the same optimum.
    random_state : int, RandomState or None, default=None
        It has no effect, since the solver makes no random choice that changes the optimum.
    """

    tol: float = argument(1e-4, POSITIVE)
    verbose: int = argument(0, "verbose")
    fit_intercept: bool = argument(True, "boolean")
    intercept_scaling: float = argument(1, POSITIVE)
    dual: bool | str = argument("auto", "boolean", among("auto"))


class LinearSVC(_Liblinear, PrimalClassifier):
    """A linear classifier for many rows or many features, in place of scikit-learn's `LinearSVC`.

    For each class against the rest, it minimises ½‖w‖² + C Σ weightᵢ loss(yᵢ f(xᵢ)), where yᵢ is ±1
    and f(x) = ⟨w, x⟩ + b.

    Parameters
    ----------
    penalty : {"l1", "l2"}, default="l2"
        "l1" puts ‖w‖₁ in the place of ½‖w‖², which sets many weights to exactly zero.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Whether to fit each class against the rest, or all together by Crammer and Singer's loss.
        The second ignores `loss` and `penalty`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The weights of the features.
    """

    penalty: str = argument("l2", among("l1", "l2"), kw_only=False)
    loss: str = argument("squared_hinge", among(*CLASS_LOSSES), kw_only=False)
    multi_class: str = argument("ovr", among("ovr", "crammer_singer"))

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which saves memory after an L1 penalty.

        Returns
        -------
        self
            The estimator.
        """
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array, as it is after `fit`.

        Returns
        -------
        self
            The estimator.
        """
        check_is_fitted(self)
        self.coef_ = tidy(self.coef_, dense=True)
        return self


class LinearSVR(_Liblinear, PrimalRegressor):
    """A linear regression for many rows or many features, in place of scikit-learn's `LinearSVR`.

    It minimises ½‖w‖² + C Σ weightᵢ loss(yᵢ − f(xᵢ)), where f(x) = ⟨w, x⟩ + b.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights of the features.
    """
