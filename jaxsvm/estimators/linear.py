"""`LinearSVC` and `LinearSVR`, on the primal solver."""

from typing import Self

from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.arguments import POSITIVE, among, argument
from jaxsvm.estimators.primal import Primal, PrimalClassifier, PrimalRegressor
from jaxsvm.primal.linear import CLASS_LOSSES
from jaxsvm.rows.matrix import tidy


class _Liblinear(Primal):
    tol: float = argument(1e-4, POSITIVE)
    verbose: int = argument(0, "verbose")
    fit_intercept: bool = argument(True, "boolean")
    intercept_scaling: float = argument(1, POSITIVE)
    # This and `random_state` choose among LIBLINEAR's routes to one optimum, so are not needed.
    dual: bool | str = argument("auto", "boolean", among("auto"))


class LinearSVC(_Liblinear, PrimalClassifier):
    """A linear classifier, in place of scikit-learn's `LinearSVC`."""

    penalty: str = argument("l2", among("l1", "l2"), kw_only=False)
    loss: str = argument("squared_hinge", among(*CLASS_LOSSES), kw_only=False)
    multi_class: str = argument("ovr", among("ovr", "crammer_singer"))

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array, as it is after `fit`."""
        check_is_fitted(self)
        self.coef_ = tidy(self.coef_, dense=True)
        return self


class LinearSVR(_Liblinear, PrimalRegressor):
    """A linear regression, in place of scikit-learn's `LinearSVR`."""
