"""What the linear, landmark and ranking estimators share, which all use the primal solver."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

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
from jaxsvm.estimators.base import ScoredByAccuracy
from jaxsvm.estimators.inputs import (
    ClassWeight,
    as_targets,
    check_weights,
    encode_labels,
    new_rows,
    training_data,
)
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.predictor import Predictor, takes_new_rows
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
from jaxsvm.runtime.threads import THREADED_NUMBERS
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings


class PrimalProblems(NamedTuple):
    """The problems of one fit, such as one for each class. They share their features."""

    # Each loss is made when its turn comes, since it holds vectors as long as the data.
    losses: Sequence[Callable[[], Loss]]
    sample_weights: np.ndarray  # which enter gamma="scale"
    weights: np.ndarray  # those times any class weights, by which landmarks are drawn
    penalty: str = "l2"


class Primal(Predictor):
    """A model f(x) = ⟨coef_, x⟩ + intercept_, unless a subclass has other features.

    A subclass writes `_fit_rows`, which poses its problems and passes them to `_solve`.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty.
    tol : float, default=1e-3
        The relative duality gap at which the fit stops.
    max_iter : int, default=1000
        The most Newton steps.
    random_state : int, RandomState or None, default=None
        The seed of the choice of landmarks. None is a fixed seed, so that a fit repeats.

    Attributes
    ----------
    intercept_ : ndarray or float
        The constant term of each score, or 0.0 if there is none.
    n_iter_ : int
        The Newton steps of the problem that took most.
    report_ : Report
        How the worst of the solves ended: its status and its duality gap.
    """

    C: float = argument(1.0, POSITIVE)
    max_iter: int = argument(1000, COUNT)
    random_state: Seed = argument(None, "random_state")

    _is_on_path = False  # whether `SweepCV` has it go on from its last fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _fit(self, X: MatrixLike, y: ArrayLike, per_row: ArrayLike | None) -> None:
        """Check the data and fit it. `per_row` holds the weights, or a ranking's queries."""
        # The solver shares out its arrays itself, whatever mesh the program has set.
        with jax.set_mesh(None):
            settings, validate = self._settings(), partial(self._validate_training, X, y)
            self._fit_rows(*HostRows.read(settings.mesh, validate, per_row), settings)
        raise_or_warn(self.report_)

    def _settings(self) -> Settings:
        return Settings.of("newton", self._controls() | {"max_iter": self.max_iter})

    def _validate_training(self, X: MatrixLike, y: ArrayLike) -> tuple[Table, np.ndarray]:
        """Check the training rows and y, and note their columns."""
        rows, targets = training_data(self, self._flattened(X), y)
        # SciPy's products take the columns of a row in any order, and sorting them is slow.
        return tidy(rows) if self._has_landmarks else rows, targets

    @property
    def _has_landmarks(self) -> bool:
        return hasattr(self, "n_landmarks")

    def _work(self, X: MatrixLike) -> Work:
        return Work.of_primal_fit(X, self.n_landmarks if self._has_landmarks else None)

    def _solve(self, rows: HostRows, problems: PrimalProblems, settings: Settings) -> None:
        """Solve the problems on the rows' own features, and set the fitted attributes."""
        constant = self.intercept_scaling * self.fit_intercept
        has_kink = self.loss in ("hinge", "epsilon_insensitive")
        features = rows.features(constant, problems.penalty == "l2", has_kink, settings)
        self.coef_: Table = self._minimise(features, constant, problems, settings)

    def _minimise(
        self, features: Any, constant: float, problems: PrimalProblems, settings: Settings
    ) -> np.ndarray:
        """Return the weights of the features, and set the other fitted attributes.

        The intercept is the weight of one more feature, which is always `constant`.
        """
        rule, count = settings.stopping_rule(np.asarray(self.tol, float), 0), len(problems.losses)

        def solve(number: int) -> tuple[np.ndarray, Report]:
            loss, start = problems.losses[number](), self._start(number, constant)
            if settings.mesh is not None:
                loss = meshes.by_rows(loss, settings.mesh)
            elif not settings.backend.is_cpu:
                loss = jax.device_put(loss)
            _, point, report = solve_primal(features, loss, problems.penalty, rule, settings, start)
            return in_numpy((point.answer, report))

        # Solves that share devices must take them in one order.
        is_serial = settings.mesh is not None or math.prod(features.X.shape) < THREADED_NUMBERS
        with settings.running("fitting", count):
            results = threads.parallel_map(solve, range(count), 1 if is_serial else count)
        answers, reports = zip(*results, strict=True)
        self.report_ = max(reports, key=lambda report: (report.status.code, report.duality_gap))
        self.n_iter_ = max(int(report.iterations) for report in reports)
        found = np.vstack([answer.T for answer in answers])
        self.intercept_ = found[:, -1] * constant if self.fit_intercept else 0.0
        # As in scikit-learn, only a classifier has a matrix. In Fortran's order, sparse rows are
        # multiplied by it without a copy.
        return (found[:, :-1] if hasattr(self, "classes_") else found[0, :-1]).copy(order="F")

    def _start(self, number: int, constant: float) -> Start | None:
        """Return the last fit's solution of a problem, if `SweepCV` is following a path of C."""
        if not self._is_on_path:
            return None
        bias = np.ravel(self.intercept_)[number] / constant if self.fit_intercept else 0
        return Start(np.append(np.atleast_2d(self.coef_)[number], bias))

    @property
    def _fitted(self) -> Fitted:
        """The model's record. It follows the attributes, which a program is free to set."""
        coef = self.coef_ if sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)
        return Fitted(Linear(), None, coef, self.intercept_)

    def _evaluate(self, X: MatrixLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return `function` of the model's scores for new rows."""
        check_is_fitted(self)
        if (fitted := self._fitted).vectors is None:
            # The host has multiplied the rows before a GPU could have received them.
            return fitted.scores(new_rows(self, X), function)
        rows = self._validate_rows(X)
        with self._placed(Work.of_prediction(rows, fitted.vectors.shape[0])):
            return fitted.scores(rows, function)


class PrimalClassifier(ScoredByAccuracy, Primal):
    """A classifier with a score for each class, or one score for two classes.

    Parameters
    ----------
    loss : {"hinge", "squared_hinge"}, default="squared_hinge"
        The loss of a row: max(0, 1 − y f(x)), or its square.
    class_weight : dict, "balanced" or None, default=None
        A factor of the weights of each class's rows. "balanced" gives every class the same total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes that have rows of positive weight, in sorted order.
    """

    loss: str = argument("squared_hinge", among(*CLASS_LOSSES))
    class_weight: ClassWeight = argument(None, *CLASS_WEIGHTS)

    def _fit_rows(
        self, rows: HostRows, y: np.ndarray, sample_weight: ArrayLike | None, settings: Settings
    ) -> None:
        """Fit each class against the rest, or all together by Crammer and Singer's loss."""
        own = check_weights(sample_weight, len(y))
        self.classes_, _, codes, weights = encode_labels(y, own, self.class_weight)
        n_classes, own = len(self.classes_), np.where(weights > 0, own, 0)
        # In LIBLINEAR, the rest do not have their classes' weights.
        of_rest = weights if n_classes == 2 or self._has_landmarks else own

        def against_rest(code: int) -> Loss:
            prices = self.C * np.where(codes == code, weights, of_rest)
            signs = np.where(codes == code, 1.0, -1.0)
            return tube_loss(self.loss, rows.padded(signs), rows.padded(prices), np.zeros(()))

        if self.multi_class == "ovr":
            positives = [1] if n_classes == 2 else range(n_classes)
            losses = [partial(against_rest, code) for code in positives]
            self._solve(rows, PrimalProblems(losses, own, weights, self.penalty), settings)
            return
        indicators, prices = np.eye(n_classes)[codes], self.C * weights[:, None]
        joint = partial(CrammerSinger, rows.padded(indicators), rows.padded(prices))
        self._solve(rows, PrimalProblems([joint], own, weights), settings)
        if n_classes == 2:
            self.coef_ = np.diff(self.coef_, axis=0)
            self.intercept_ = np.diff(self.intercept_) if self.fit_intercept else 0.0

    @takes_new_rows
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return the scores from which `predict` decides.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            With two classes, a score that is positive for `classes_[1]`. With more, one for each.
        """
        return self._evaluate(X, self._decisions)

    def _decisions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return best_of(self.classes_, self._decisions(scores))


class PrimalRegressor(RegressorMixin, Primal):
    """A regression in which errors of up to ε cost nothing.

    Parameters
    ----------
    epsilon : float, default=0.0
        The half-width of the tube, within which an error costs nothing.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The loss of a row: max(0, |y − f(x)| − ε), or its square.
    """

    epsilon: float = argument(0.0, NOT_NEGATIVE)
    loss: str = argument("epsilon_insensitive", among(*REGRESSION_LOSSES))

    def _fit_rows(
        self, rows: HostRows, y: np.ndarray, sample_weight: ArrayLike | None, settings: Settings
    ) -> None:
        """Fit the one problem of a regression."""
        weights = check_weights(sample_weight, len(y))
        targets, prices = rows.padded(as_targets(y)), rows.padded(self.C * weights)
        loss = partial(tube_loss, self.loss, targets, prices, np.asarray(self.epsilon, float))
        self._solve(rows, PrimalProblems([loss], weights, weights), settings)
