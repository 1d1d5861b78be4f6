"""What the estimators on the primal solver share."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.base import POSITIVE
from jaxsvm.estimators.devices import PLACEMENT, OnDevice, work_of
from jaxsvm.estimators.labels import encode
from jaxsvm.estimators.outcome import raise_or_warn
from jaxsvm.estimators.training import all_or_nothing, as_targets, check_weights, tidy
from jaxsvm.models.linear import CLASS_LOSSES, REGRESSION_LOSSES, minimise, tube_loss
from jaxsvm.primal.features import Features
from jaxsvm.primal.landmarks import Landmarks
from jaxsvm.primal.newton import Loss
from jaxsvm.primal.terms import CrammerSinger
from jaxsvm.runtime import threads
from jaxsvm.runtime.control import on_host
from jaxsvm.solvers.settings import Settings
from jaxsvm.solvers.watch import Watch

# Products with Φ that a fit takes, roughly.
PASSES = 30


class Primal(OnDevice):
    """f(x) = ⟨coef_, x⟩ + intercept_, unless a subclass has other features."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "C": POSITIVE,
        "tol": POSITIVE,
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "max_time": [*POSITIVE, None],
        **PLACEMENT,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts a row k times, and a weight of 0 leaves it out."""
        return self._fit_with(X, y, sample_weight)

    def _fit_with(self, X: Any, y: Any, per_row: Any) -> Self:
        self._validate_params()
        with self._placed(work_of(X, self._cost_of_a_row)), all_or_nothing(self) as draft:
            watch = Watch(self.max_time, True if self.verbose else None)
            X, y = validate_data(draft, X, y, dtype=np.float64, accept_sparse="csr")
            draft._fit(tidy(X, dense=False), y, per_row, watch)
        return self

    @property
    def _cost_of_a_row(self) -> int:
        return PASSES

    def _fit(self, X: Any, y: Any, per_row: Any, watch: Watch) -> None:
        raise NotImplementedError

    def _solve(self, X: Any, weights: np.ndarray, *problems: Any) -> None:
        self.coef_: Any = self._minimise(X, *problems)

    def _minimise(
        self, X: Any, loss_of: Callable[[int], Loss], count: int | None, penalty: str, watch: Watch
    ) -> np.ndarray:
        """The weights of `count` problems, a row for each score; or a vector if that is None."""
        constant = np.float64(self.intercept_scaling * self.fit_intercept)
        goal = Settings("newton", self.max_iter).goal(np.float64(self.tol), X.shape[0], np.True_)

        def solve(number: int) -> Any:
            problem = (Features(X, constant), loss_of(number), goal)
            run = partial(minimise, *problem, penalty=penalty, watch=watch)
            _, point, report = on_host(run) if isinstance(X, Landmarks) else run()
            return jax.device_get((point.answer.T, report))

        with watch.open("fitting", count or 1, traced=False):
            answers, reports = zip(*threads.side_by_side(solve, range(count or 1)), strict=True)
        self.report_ = max(reports, key=lambda report: (report.status.code, report.duality_gap))
        self.n_iter_ = max(int(report.iterations) for report in reports)
        raise_or_warn(self.report_)
        found = np.vstack(answers)
        self.intercept_ = found[:, -1] * constant if self.fit_intercept else 0.0
        return (found[:, :-1] if count else found[0, :-1]).copy()

    def _products(self, X: Any) -> np.ndarray:
        return safe_sparse_dot(X, self.coef_.T, dense_output=True)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64, accept_sparse="csr")
        return self._products(X) + self.intercept_


class Classifier(ClassifierMixin, Primal):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "loss": [StrOptions(set(CLASS_LOSSES))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    def _fit(self, X: Any, y: Any, sample_weight: Any, watch: Watch) -> None:
        weights = check_weights(sample_weight, len(y))
        self.classes_, _, codes, weighted = encode(y, weights, self.class_weight)
        n_classes, weights = len(self.classes_), np.where(weighted > 0, weights, 0)

        def one_against_rest(number: int) -> Loss:
            is_own = codes == (1 if n_classes == 2 else number)
            # As in LIBLINEAR, the rest do not have their classes' weights.
            own = weighted if n_classes == 2 else np.where(is_own, weighted, weights)
            return tube_loss(self.loss, np.where(is_own, 1.0, -1.0), self.C * own, np.float64(0))

        if self.multi_class == "ovr":
            count = 1 if n_classes == 2 else n_classes
            self._solve(X, weights, one_against_rest, count, self.penalty, watch)
            return
        joint = CrammerSinger(np.eye(n_classes)[codes], self.C * weighted[:, None])
        self._solve(X, weights, lambda _: joint, 1, "l2", watch)
        if n_classes == 2:
            self.coef_ = np.diff(self.coef_, axis=0)
            self.intercept_ = np.diff(self.intercept_) if self.fit_intercept else 0.0

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for `classes_[1]`; for more classes, one for each."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]


class Regressor(RegressorMixin, Primal):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions(set(REGRESSION_LOSSES))],
    }

    def _fit(self, X: Any, y: Any, sample_weight: Any, watch: Watch) -> None:
        weights = check_weights(sample_weight, len(y))
        loss = tube_loss(self.loss, as_targets(y), self.C * weights, np.float64(self.epsilon))
        self._solve(X, weights, lambda _: loss, None, "l2", watch)

    def predict(self, X: Any) -> np.ndarray:
        """The predicted target of each row."""
        return self._scores(X)
