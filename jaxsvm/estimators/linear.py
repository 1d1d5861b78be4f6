"""`LinearSVC` and `LinearSVR`, on the primal solver."""

from typing import Any, ClassVar, Self

from scipy import sparse
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.base import POSITIVE
from jaxsvm.estimators.primal import Classifier, Primal, Regressor
from jaxsvm.estimators.training import keep_arguments, tidy

_SHARED = {
    **Primal._parameter_constraints,
    "fit_intercept": ["boolean"],
    "intercept_scaling": POSITIVE,
    # These choose among LIBLINEAR's routes to one optimum, so they do nothing here.
    "dual": ["boolean", StrOptions({"auto"})],
    "random_state": ["random_state"],
}


class LinearSVC(Classifier):
    """A linear classifier, in place of scikit-learn's `LinearSVC`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_SHARED,
        **Classifier._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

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


class LinearSVR(Regressor):
    """A linear regression, in place of scikit-learn's `LinearSVR`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = _SHARED | Regressor._parameter_constraints

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())
