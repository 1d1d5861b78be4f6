"""An estimator's exact fit, from its checked rows to its record, in float64 and on the host."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import jax
import numpy as np

from jaxsvm.batch.path import signed
from jaxsvm.fitting.copies import Merged
from jaxsvm.fitting.functions import largest_nu, require_feasible_nu
from jaxsvm.fitting.kernel_checks import check_mercer
from jaxsvm.fitting.multiclass import require_class_count
from jaxsvm.fitting.outcome import raise_or_warn
from jaxsvm.fitting.probabilities import Calibration, HeldOutScores, Split, scores_by
from jaxsvm.fitting.problems import solve_pairs, solve_single
from jaxsvm.fitting.stored import StoredPairs, suits_stored
from jaxsvm.fitting.training import Training
from jaxsvm.gram.prepared import mapped_rows
from jaxsvm.kernels import Kernel, Mapped
from jaxsvm.models.fitted import FittedSVM
from jaxsvm.models.votes import Votes
from jaxsvm.problem.formulations import Expansion, Formulation, NuClassification, OneClass
from jaxsvm.rows.matrix import Table, as_matrix
from jaxsvm.runtime import hosts, sizes
from jaxsvm.runtime.arrays import in_numpy
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings, StoppingRule


@dataclasses.dataclass(frozen=True)
class ExactFit:
    """A formulation with the settings to solve it by. Calling it fits some rows."""

    formulation: Formulation
    tol: float
    settings: Settings
    votes: Votes | None = None  # for a classifier, whose targets are the numbers of its classes

    def __call__(
        self,
        kernel: Kernel,
        X: Table,
        targets: np.ndarray,
        weights: np.ndarray,
        start: FittedSVM | None = None,
        calibration: Calibration | None = None,
    ) -> FittedSVM:
        """Return the record of the fit, and warn or raise if it did not converge.

        `start` is an earlier fit, whose coefficients go to the rows that now have their indices.
        """
        if type(kernel) is Mapped:
            # Mapped first, the rows are often narrower, and suit the inner kernel's shortcuts.
            features = _checked_features(kernel, X, weights)
            inner = self(kernel.kernel, features, targets, weights, start, calibration)
            return inner.with_feature_map(kernel, X)
        training = self._checked_training(kernel, X, targets, weights)
        previous, settings, votes = self._start_from(start, training), self.settings, self.votes
        pairs, is_reused = None, calibration is not None
        is_batch = self._n_classes > 2 or is_reused
        if is_batch and suits_stored(training, self._n_classes, is_reused, settings):
            pairs = StoredPairs(training, self._n_classes, self._rule(training), settings)
            found, reports = pairs.fit(self.formulation, previous)
        else:
            found, reports = self._solve(training, previous)
        if not reports.converged.all():
            raise_or_warn(reports.worst() if votes else reports)
        if calibration is not None and votes is not None:
            fit_splits = partial(self._held_out_scores, training, pairs, found)
            A, B = calibration.sigmoids(training, found, reports, fit_splits, settings)
            votes = votes._replace(A=A, B=B)

        # The support vectors come class by class.
        coef = np.atleast_2d(found.coef)
        (support,) = coef.any(axis=0).nonzero()
        labels = np.zeros(len(support), int) if votes is None else training.y[support]
        support = support[labels.argsort(kind="stable")]
        rows = training.rows[support].astype(np.int32)
        return FittedSVM(
            kernel=kernel,
            vectors=kernel.support_vectors(X, rows),
            coef=coef[:, support],
            bias=np.atleast_1d(found.bias),
            support=rows,
            counts=np.bincount(labels, minlength=self._n_classes).astype(np.int32),
            training_shape=X.shape,
            coef_unit=found.coef_unit,
            reports=reports,
            votes=votes,
            finds_outliers=isinstance(self.formulation, OneClass),
        )

    @property
    def _n_classes(self) -> int:
        """The number of classes, or 1 if the targets are not classes."""
        return len(self.votes.classes) if self.votes else 1

    def _rule(self, training: Training) -> StoppingRule:
        return self.settings.stopping_rule(np.asarray(self.tol, float), len(training.y))

    def _checked_training(
        self, kernel: Kernel, X: Table, targets: np.ndarray, weights: np.ndarray
    ) -> Training:
        """Refuse a problem that cannot be solved, and return the rows of one that can."""
        settings = self.settings
        hosts.require_same(settings.mesh, (kernel, X, targets, weights, self.tol))
        kernel.check(X.shape[1])
        if self.votes:
            require_class_count(self._n_classes)
        if isinstance(self.formulation, NuClassification):
            require_feasible_nu(self.formulation.nu, np.bincount(targets, weights))
        # Only compiled code gains by padding, and OSQP's memory would grow with it.
        is_padded = settings.compiles_solves and settings.solver != "osqp"
        common_size = sizes.bucket if is_padded else None
        training = Training.of(kernel, X, targets, weights, settings, common_size)
        check_mercer(kernel, training.X, len(training.rows), settings.solver)
        return training

    def _start_from(self, last: FittedSVM | None, training: Training) -> Expansion | None:
        """Return the last fit's coefficients on the present rows, unless its classes differ."""
        if last is None or len(last.counts) != self._n_classes:
            return None
        coef = np.zeros((len(last.coef), len(training.y)))
        _, now, before = np.intersect1d(training.rows, last.support, return_indices=True)
        coef[:, now] = last.coef[:, before]
        if self.votes:
            return Expansion(coef, last.bias, last.coef_unit)
        return Expansion(coef[0], last.bias[0], last.coef_unit)

    def _solve(self, training: Training, start: Expansion | None) -> tuple[Expansion, Report]:
        """Fit the rows with their copies merged. A classifier's results have an axis of pairs."""
        formulation, n_classes, settings = self.formulation, self._n_classes, self.settings
        if merged := Merged.of(training, settings.compiles_solves):
            training, start = merged.training, start and merged.gather(start)
        (kernel, _, y, weights, _), rule = training, self._rule(training)
        with settings.running("fitting", max(math.comb(n_classes, 2), 1)):
            if n_classes > 2:
                X = training.matrix(settings)
                found, reports = in_numpy(
                    solve_pairs(
                        formulation, kernel, X, y, weights, n_classes, start, rule, settings
                    )
                )
            elif n_classes == 2:
                found, reports = self._solve_two_classes(training, start)
            else:
                found, reports = self._solve_single(training, start)
        return merged.spread(found, formulation) if merged else found, reports

    def _solve_two_classes(
        self, training: Training, start: Expansion | None
    ) -> tuple[Expansion, Report]:
        """Solve with the first row's class as +1, so that the classes' names do not matter."""
        labels = training.y
        signs, sign = np.where(labels == labels[0], 1.0, -1.0), 1.0 if labels[0] == 0 else -1.0
        start = start and signed(jax.tree.map(itemgetter(0), start), sign)
        found, report = self._solve_single(training._replace(y=signs), start)
        return jax.tree.map(itemgetter(None), (signed(found, sign), report))

    def _solve_single(
        self, training: Training, start: Expansion | None
    ) -> tuple[Expansion, Report]:
        """Solve the one problem of a regression, of one class, or of two classes as signs."""
        (kernel, _, y, weights, _), settings = training, self.settings
        X, rule = training.matrix(settings), self._rule(training)
        is_stored = suits_stored(training, 1, False, settings)
        return solve_single(
            self.formulation, kernel, X, y, weights, start, rule, settings, is_stored
        )

    def _held_out_scores(
        self, training: Training, pairs: StoredPairs | None, start: Expansion, splits: list[Split]
    ) -> Iterator[HeldOutScores]:
        """Fit each split from the model of all the rows, and yield its scores and its report."""
        formulation = self.formulation
        weights = np.array([training.weights * train for train, _ in splits])
        if isinstance(formulation, NuClassification):
            # Leaving out a fold can tip the classes' balance past what ν allows.
            limit = min(largest_nu(np.bincount(training.y, own)) for own in weights)
            formulation = NuClassification(np.minimum(formulation.nu, limit))
        if pairs is not None:
            scores, reports = pairs.scores_in_splits(formulation, weights, start)
            for number, (_, held) in enumerate(splits):
                yield scores[number].T[held], jax.tree.map(itemgetter(number), reports)
            return
        fit = dataclasses.replace(self, formulation=formulation)
        for own, (_, held) in zip(weights, splits, strict=True):
            found, reports = fit._solve(training._replace(weights=own), start)
            yield scores_by(training, found, reports, held, self.settings), reports.worst()


def _checked_features(kernel: Mapped, X: Table, weights: np.ndarray) -> np.ndarray:
    """Return the mapped rows, which must be finite wherever they have weight."""
    features = mapped_rows(kernel, as_matrix(X, "X"))
    is_bad = ~np.isfinite(features).all(axis=1) & (weights > 0)
    if is_bad.any():
        raise ValueError(f"Mapped's function gives NaN or infinity for row {is_bad.argmax()} of X.")
    return features
