"""`LinearSVC` and `LinearSVR`, on the primal solver."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.base import POSITIVE
from jaxsvm.estimators.devices import PLACEMENT, OnDevice, work_of
from jaxsvm.estimators.labels import encode
from jaxsvm.estimators.outcome import raise_or_warn
from jaxsvm.estimators.training import all_or_nothing, check_weights, keep_arguments, tidy
from jaxsvm.models.linear import CLASS_LOSSES, REGRESSION_LOSSES, minimise, tube_loss
from jaxsvm.primal.features import Features
from jaxsvm.primal.terms import CrammerSinger, Loss
from jaxsvm.runtime import threads
from jaxsvm.solvers.settings import Settings
from jaxsvm.solvers.watch import Watch

# Products with X that a fit takes, roughly.
PASSES = 100


class _Linear(OnDevice):
    """`dual` and `random_state` choose among LIBLINEAR's routes to one optimum, so do nothing."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "C": POSITIVE,
        "tol": POSITIVE,
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": POSITIVE,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "max_time": [*POSITIVE, None],
        **PLACEMENT,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts a row k times, and a weight of 0 leaves it out."""
        self._validate_params()
        with self._placed(work_of(X, PASSES)), all_or_nothing(self) as draft:
            watch = Watch(self.max_time, True if self.verbose else None)
            X, y = validate_data(draft, X, y, dtype=np.float64, accept_sparse="csr")
            draft._fit(tidy(X, dense=False), y, check_weights(sample_weight, len(y)), watch)
        return self

    def _fit(self, X: Any, y: Any, weights: np.ndarray, watch: Watch) -> None:
        raise NotImplementedError

    def _solve(
        self, X: Any, loss_of: Callable[[int], Loss], count: int, penalty: str, watch: Watch
    ) -> np.ndarray:
        """A row for each score of `count` problems: its weights, and then its intercept."""
        constant = np.float64(self.intercept_scaling * self.fit_intercept)
        goal = Settings("newton", self.max_iter).goal(np.float64(self.tol), X.shape[0], np.True_)

        def solve(number: int) -> Any:
            problem = (Features(X, constant), loss_of(number), goal)
            _, point, report = minimise(*problem, penalty=penalty, watch=watch)
            return jax.device_get((point.answer.T, report))

        with watch.open("fitting", count, traced=False):
            answers, reports = zip(*threads.side_by_side(solve, range(count)), strict=True)
        self.report_ = max(reports, key=lambda report: (report.status.code, report.duality_gap))
        self.n_iter_ = max(int(report.iterations) for report in reports)
        raise_or_warn(self.report_)
        return np.vstack(answers) * np.append(np.ones(X.shape[1]), constant)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr")
        return safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_


class LinearSVC(ClassifierMixin, _Linear):
    """A linear classifier, in place of scikit-learn's `LinearSVC`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Linear._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions(set(CLASS_LOSSES))],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [StrOptions({"balanced"}), dict, None],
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

    def _fit(self, X: Any, y: Any, weights: np.ndarray, watch: Watch) -> None:
        self.classes_, _, codes, weighted = encode(y, weights, self.class_weight)
        n_classes = len(self.classes_)

        def one_against_rest(number: int) -> Loss:
            is_own = codes == (1 if n_classes == 2 else number)
            # As in LIBLINEAR, the rest do not have their classes' weights.
            own = (
                weighted
                if n_classes == 2
                else np.where(is_own | (weighted == 0), weighted, weights)
            )
            return tube_loss(self.loss, np.where(is_own, 1.0, -1.0), self.C * own, np.float64(0))

        if self.multi_class == "ovr":
            count = 1 if n_classes == 2 else n_classes
            found = self._solve(X, one_against_rest, count, self.penalty, watch)
        else:
            joint = CrammerSinger(np.eye(n_classes)[codes], self.C * weighted[:, None])
            found = self._solve(X, lambda _: joint, 1, "l2", watch)
            found = np.diff(found, axis=0) if n_classes == 2 else found
        self.coef_: Any = found[:, :-1].copy()
        self.intercept_ = found[:, -1].copy() if self.fit_intercept else 0.0

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for `classes_[1]`; for more classes, one for each."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]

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


class LinearSVR(RegressorMixin, _Linear):
    """A linear regression, in place of scikit-learn's `LinearSVR`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Linear._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions(set(REGRESSION_LOSSES))],
    }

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

    def _fit(self, X: Any, y: Any, weights: np.ndarray, watch: Watch) -> None:
        targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        loss = tube_loss(self.loss, targets, self.C * weights, np.float64(self.epsilon))
        (found,) = self._solve(X, lambda _: loss, 1, "l2", watch)
        self.coef_, self.intercept_ = found[:-1], found[-1:] if self.fit_intercept else 0.0

    def predict(self, X: Any) -> np.ndarray:
        """The predicted target of each row."""
        return self._scores(X)
