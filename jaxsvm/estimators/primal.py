"""What the estimators on the primal solver share."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.base import POSITIVE
from jaxsvm.estimators.devices import PLACEMENT, OnDevice, work_of
from jaxsvm.estimators.labels import encode
from jaxsvm.estimators.outcome import raise_or_warn
from jaxsvm.estimators.scoring import ScoredByAccuracy
from jaxsvm.estimators.shares import Share
from jaxsvm.estimators.training import all_or_nothing, as_targets, check_weights, tidy
from jaxsvm.models.linear import (
    CLASS_LOSSES,
    REGRESSION_LOSSES,
    in_solvers_form,
    minimise,
    solving_on,
    tube_loss,
)
from jaxsvm.primal.newton import Loss, Start
from jaxsvm.primal.terms import CrammerSinger
from jaxsvm.runtime import meshes, threads
from jaxsvm.solvers.settings import Settings, settings_and_watch
from jaxsvm.solvers.watch import Watch

# Products with Φ that a fit takes, roughly.
PASSES = 30


class Weights(NamedTuple):
    own: np.ndarray  # the sample weights
    whole: np.ndarray  # those times any class weights


class Problems(NamedTuple):
    """`count` of them, for a row of weights each; or one for a vector, if that is None."""

    loss_of: Callable[[int], Loss]
    count: int | None = None  # type: ignore[assignment]  # hides tuple.count, which nothing uses
    penalty: str = "l2"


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

    _is_on_path = False  # whether `SweepCV` has it go on from its last fit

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
            validate = partial(draft._validate_training, X, y)
            # The solver shares out its arrays itself, whatever mesh the program has set.
            with jax.set_mesh(None), solving_on(self._mesh):
                settings, watch = draft._controls()
                draft._fit(*Share.read(settings.mesh, validate, per_row), watch)
            raise_or_warn(draft.report_)
        return self

    def _controls(self) -> tuple[Settings, Watch]:
        controls: Any = {"max_iter": self.max_iter, "max_time": self.max_time, "mesh": self._mesh}
        return settings_and_watch("newton", controls | {"verbose": True if self.verbose else None})

    def _validate_training(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        X, y = validate_data(self, X, y, dtype=np.float64, accept_sparse="csr")
        return tidy(X, dense=False), y

    @property
    def _has_landmarks(self) -> bool:
        return False

    @property
    def _cost_of_a_row(self) -> int:
        return PASSES * (self.n_landmarks if self._has_landmarks else 1)

    def _fit(self, rows: Share, y: Any, per_row: Any, watch: Watch) -> None:
        raise NotImplementedError

    def _solve(self, rows: Share, weights: Weights, problems: Problems, watch: Watch) -> None:
        features = rows.features(self._constant)
        self.coef_: Any = self._minimise(rows, features, self._constant, problems, watch)

    @property
    def _constant(self) -> float:
        return self.intercept_scaling * self.fit_intercept

    def _minimise(
        self, rows: Share, features: Any, constant: float, problems: Problems, watch: Watch
    ) -> np.ndarray:
        """The weights of the features. `constant` is the intercept's feature."""
        loss_of, count, penalty = problems
        goal = Settings("newton", self.max_iter).goal(np.float64(self.tol), 0, np.True_)
        features, layout = in_solvers_form(features), rows.layout

        def solve(number: int) -> Any:
            loss = (
                loss_of(number) if layout is None else meshes.by_rows(loss_of(number), layout.mesh)
            )
            start = self._start(number)
            _, point, report = minimise(features, loss, goal, start, penalty=penalty, watch=watch)
            return jax.device_get((point.answer, report))

        # Solves that share devices must take them in one order.
        most = threads.POOL_SIZE if layout is None else 1
        with watch.open("fitting", count or 1, traced=False):
            results = threads.side_by_side(solve, range(count or 1), most)
        answers, reports = zip(*results, strict=True)
        self.report_ = max(reports, key=lambda report: (report.status.code, report.duality_gap))
        self.n_iter_ = max(int(report.iterations) for report in reports)
        found = np.vstack([answer.T for answer in answers])
        self.intercept_ = found[:, -1] * constant if self.fit_intercept else 0.0
        return (found[:, :-1] if count else found[0, :-1]).copy()

    def _start(self, number: int) -> Start | None:
        if not self._is_on_path:
            return None
        bias = np.ravel(self.intercept_)[number] / self._constant if self.fit_intercept else 0
        return Start(np.append(np.atleast_2d(self.coef_)[number], bias))

    def _products(self, X: Any) -> np.ndarray:
        return safe_sparse_dot(X, self.coef_.T, dense_output=True)

    def _validate_rows(self, X: Any) -> Any:
        return validate_data(self, X, reset=False, dtype=np.float64, accept_sparse="csr")

    def _evaluate(self, X: Any, function: Callable[[np.ndarray], Any]) -> np.ndarray:
        return function(self._scores(X))

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._products(self._validate_rows(X)) + self.intercept_


class Classifier(ScoredByAccuracy, Primal):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "loss": [StrOptions(set(CLASS_LOSSES))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    def _fit(self, rows: Share, y: Any, sample_weight: Any, watch: Watch) -> None:
        weights = check_weights(sample_weight, len(y))
        self.classes_, _, codes, weighted = encode(y, weights, self.class_weight)
        n_classes, both = len(self.classes_), Weights(np.where(weighted > 0, weights, 0), weighted)
        # In LIBLINEAR, the rest do not have their classes' weights.
        of_rest = weighted if n_classes == 2 or self._has_landmarks else both.own

        def one_against_rest(number: int) -> Loss:
            is_own = codes == (1 if n_classes == 2 else number)
            own = np.where(is_own, weighted, of_rest)
            signs, prices = map(rows.padded, (np.where(is_own, 1.0, -1.0), self.C * own))
            return tube_loss(self.loss, signs, prices, np.float64(0))

        if self.multi_class == "ovr":
            count = 1 if n_classes == 2 else n_classes
            self._solve(rows, both, Problems(one_against_rest, count, self.penalty), watch)
            return
        indicators, prices = np.eye(n_classes)[codes], self.C * weighted[:, None]
        joint = CrammerSinger(rows.padded(indicators), rows.padded(prices))
        self._solve(rows, both, Problems(lambda _: joint, 1), watch)
        if n_classes == 2:
            self.coef_ = np.diff(self.coef_, axis=0)
            self.intercept_ = np.diff(self.intercept_) if self.fit_intercept else 0.0

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for `classes_[1]`; for more classes, one for each."""
        return self._decisions(self._scores(X))

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        return self._predictions(self._scores(X))

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        codes = scores.argmax(axis=1) if scores.shape[1] > 1 else 1 * (scores[:, 0] > 0)
        return self.classes_[codes]


class Regressor(RegressorMixin, Primal):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions(set(REGRESSION_LOSSES))],
    }

    def _fit(self, rows: Share, y: Any, sample_weight: Any, watch: Watch) -> None:
        weights = check_weights(sample_weight, len(y))
        targets, prices = map(rows.padded, (as_targets(y), self.C * weights))
        loss = tube_loss(self.loss, targets, prices, np.float64(self.epsilon))
        self._solve(rows, Weights(weights, weights), Problems(lambda _: loss), watch)

    def predict(self, X: Any) -> np.ndarray:
        """The predicted target of each row."""
        return self._scores(X)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores
