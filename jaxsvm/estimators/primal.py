"""What the estimators on the primal solver share."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.arguments import (
    CLASS_WEIGHTS,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    among,
    argument,
)
from jaxsvm.estimators.base import Estimator, ScoredByAccuracy
from jaxsvm.estimators.inputs import (
    ClassWeight,
    as_targets,
    check_weights,
    encode_labels,
    new_rows,
    training_data,
)
from jaxsvm.estimators.placement import Work
from jaxsvm.fitting.outcome import raise_or_warn
from jaxsvm.kernels import Linear
from jaxsvm.models.fitted import Fitted
from jaxsvm.models.votes import best_of
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.primal.linear import CLASS_LOSSES, REGRESSION_LOSSES, solve_primal, tube_loss
from jaxsvm.primal.newton import Loss, Start
from jaxsvm.primal.terms import CrammerSinger
from jaxsvm.rows.matrix import MatrixLike, Table, tidy
from jaxsvm.rows.sampling import Seed
from jaxsvm.runtime import meshes, threads
from jaxsvm.runtime.arrays import in_numpy
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings

# The size of X from which the classes' solves gain by threads.
THREADED_NUMBERS = 2**18


class Weights(NamedTuple):
    own: np.ndarray  # the sample weights
    whole: np.ndarray  # those times any class weights


class Problems(NamedTuple):
    """`count` of them, for a row of weights each; or one for a vector, if that is None."""

    loss_of: Callable[[int], Loss]
    count: int | None = None  # type: ignore[assignment]  # hides tuple.count, which nothing uses
    penalty: str = "l2"


class Primal(Estimator):
    """f(x) = ⟨coef_, x⟩ + intercept_, unless a subclass has other features."""

    C: float = argument(1.0, POSITIVE)
    max_iter: int = argument(1000, COUNT)
    random_state: Seed = argument(None, "random_state")

    _is_on_path = False  # whether `SweepCV` has it go on from its last fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A weight of k counts a row k times, and a weight of 0 leaves it out."""
        return self._fit_with(X, y, sample_weight)

    def _fit_with(self, X: MatrixLike, y: ArrayLike, per_row: ArrayLike | None) -> Self:
        self._validate_params()  # `_work` reads them
        with self._fitting(self._work(X)) as draft:
            validate = partial(draft._validate_training, X, y)
            # The solver shares out its arrays itself, whatever mesh the program has set.
            with jax.set_mesh(None):
                settings = draft._settings()
                draft._fit(*HostRows.read(settings.mesh, validate, per_row), settings)
            raise_or_warn(draft.report_)
        return self

    def _settings(self) -> Settings:
        return Settings.of("newton", self._controls() | {"max_iter": self.max_iter})

    def _validate_training(self, X: MatrixLike, y: ArrayLike) -> tuple[Table, np.ndarray]:
        rows, targets = training_data(self, X, y)
        # SciPy's products take the columns of a row in any order, and sorting them is slow.
        return tidy(rows) if self._has_landmarks else rows, targets

    @property
    def _has_landmarks(self) -> bool:
        return False

    def _work(self, X: MatrixLike) -> Work:
        return Work.of_primal_fit(X, self.n_landmarks if self._has_landmarks else None)

    def _fit(
        self, rows: HostRows, y: np.ndarray, per_row: ArrayLike | None, settings: Settings
    ) -> None:
        raise NotImplementedError

    def _solve(
        self, rows: HostRows, weights: Weights, problems: Problems, settings: Settings
    ) -> None:
        has_kink = getattr(self, "loss", None) in ("hinge", "epsilon_insensitive")
        features = rows.features(self._constant, problems.penalty == "l2", has_kink, settings)
        self.coef_: Table = self._minimise(features, self._constant, problems, settings)

    @property
    def _constant(self) -> float:
        return self.intercept_scaling * self.fit_intercept

    def _minimise(
        self, features: Any, constant: float, problems: Problems, settings: Settings
    ) -> np.ndarray:
        """The weights of the features. `constant` is the intercept's feature."""
        loss_of, count, penalty = problems
        rule = settings.stopping_rule(np.asarray(self.tol, float), 0)

        def solve(number: int) -> tuple[np.ndarray, Report]:
            loss, start = loss_of(number), self._start(number)
            if settings.mesh is not None:
                loss = meshes.by_rows(loss, settings.mesh)
            elif not settings.backend.is_cpu:
                loss = jax.device_put(loss)
            _, point, report = solve_primal(features, loss, penalty, rule, settings, start)
            return in_numpy((point.answer, report))

        # Solves that share devices must take them in one order, and small ones wait for the lock.
        is_serial = settings.mesh is not None or math.prod(features.X.shape) < THREADED_NUMBERS
        most = 1 if is_serial else threads.POOL_SIZE
        with settings.running("fitting", count or 1):
            results = threads.side_by_side(solve, range(count or 1), most)
        answers, reports = zip(*results, strict=True)
        self.report_ = max(reports, key=lambda report: (report.status.code, report.duality_gap))
        self.n_iter_ = max(int(report.iterations) for report in reports)
        found = np.vstack([answer.T for answer in answers])
        self.intercept_ = found[:, -1] * constant if self.fit_intercept else 0.0
        # In this order, as in scikit-learn, sparse rows are multiplied without a copy.
        return (found[:, :-1] if count else found[0, :-1]).copy(order="F")

    def _start(self, number: int) -> Start | None:
        if not self._is_on_path:
            return None
        bias = np.ravel(self.intercept_)[number] / self._constant if self.fit_intercept else 0
        return Start(np.append(np.atleast_2d(self.coef_)[number], bias))

    @property
    def _fitted(self) -> Fitted:
        """Made from the attributes, which a program may set, as it may scikit-learn's."""
        coef = self.coef_ if sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)
        return Fitted(Linear(), None, coef, self.intercept_)

    def _evaluate(self, X: MatrixLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`function` of the model's scores, over X."""
        check_is_fitted(self)
        if (fitted := self._fitted).vectors is None:
            # The host has multiplied the rows before a card could have them.
            return fitted.scores(new_rows(self, X), function)
        rows = self._validate_rows(X)
        with self._placed(Work.of_prediction(rows, fitted.vectors.shape[0])):
            return fitted.scores(rows, function)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Each row's class, target or ranking score."""
        return self._evaluate(X, self._predictions)


class PrimalClassifier(ScoredByAccuracy, Primal):
    loss: str = argument("squared_hinge", among(*CLASS_LOSSES))
    class_weight: ClassWeight = argument(None, *CLASS_WEIGHTS)

    def _fit(
        self, rows: HostRows, y: np.ndarray, sample_weight: ArrayLike | None, settings: Settings
    ) -> None:
        weights = check_weights(sample_weight, len(y))
        self.classes_, _, codes, weighted = encode_labels(y, weights, self.class_weight)
        n_classes, both = len(self.classes_), Weights(np.where(weighted > 0, weights, 0), weighted)
        # In LIBLINEAR, the rest do not have their classes' weights.
        of_rest = weighted if n_classes == 2 or self._has_landmarks else both.own

        def one_against_rest(number: int) -> Loss:
            is_own = codes == (1 if n_classes == 2 else number)
            own = np.where(is_own, weighted, of_rest)
            signs, prices = map(rows.padded, (np.where(is_own, 1.0, -1.0), self.C * own))
            return tube_loss(self.loss, signs, prices, np.zeros(()))

        if self.multi_class == "ovr":
            count = 1 if n_classes == 2 else n_classes
            self._solve(rows, both, Problems(one_against_rest, count, self.penalty), settings)
            return
        indicators, prices = np.eye(n_classes)[codes], self.C * weighted[:, None]
        joint = CrammerSinger(rows.padded(indicators), rows.padded(prices))
        self._solve(rows, both, Problems(lambda _: joint, 1), settings)
        if n_classes == 2:
            self.coef_ = np.diff(self.coef_, axis=0)
            self.intercept_ = np.diff(self.intercept_) if self.fit_intercept else 0.0

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """A score for `classes_[1]`; for more classes, one for each."""
        return self._evaluate(X, self._decisions)

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return best_of(self.classes_, self._decisions(scores))


class PrimalRegressor(RegressorMixin, Primal):
    epsilon: float = argument(0.0, NOT_NEGATIVE)
    loss: str = argument("epsilon_insensitive", among(*REGRESSION_LOSSES))

    def _fit(
        self, rows: HostRows, y: np.ndarray, sample_weight: ArrayLike | None, settings: Settings
    ) -> None:
        weights = check_weights(sample_weight, len(y))
        targets, prices = map(rows.padded, (as_targets(y), self.C * weights))
        loss = tube_loss(self.loss, targets, prices, np.asarray(self.epsilon, float))
        self._solve(rows, Weights(weights, weights), Problems(lambda _: loss), settings)
