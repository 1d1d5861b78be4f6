"""An estimator's exact fit: from its checked rows to its record, in float64 and on the host."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import jax
import numpy as np

from jaxsvm.fitting.copies import Merged
from jaxsvm.fitting.functions import expansion_of, largest_nu, require_feasible_nu, solve_model
from jaxsvm.fitting.kernel_checks import check_mercer
from jaxsvm.fitting.multiclass import class_labels, solve_pairs
from jaxsvm.fitting.outcome import raise_or_warn
from jaxsvm.fitting.probabilities import Calibration, HeldOut, Split, scores_by
from jaxsvm.fitting.stored import StoredProblems, suits_stored
from jaxsvm.fitting.training import Training
from jaxsvm.gram.prepared import mapped_rows
from jaxsvm.gram.zeros import without_zeros
from jaxsvm.kernels import Mapped, Precomputed
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.fitted import FittedSVM
from jaxsvm.models.model import KernelMachine, Model, OutlierDetector
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.pairs import pair_of_each
from jaxsvm.models.votes import Votes
from jaxsvm.problem.formulations import Expansion, Formulation, NuClassification, OneClass
from jaxsvm.problem.inputs import Inputs, own_copy
from jaxsvm.rows.matrix import Table, as_matrix, gathered
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.solvers.settings import Settings


@dataclasses.dataclass(frozen=True)
class ExactFit:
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
        """Warn or raise if it does not converge. A `start` is of rows with the same indices."""
        if type(kernel) is Mapped:
            # Mapped first, the rows are often narrower, and suit the inner kernel's shortcuts.
            features = _checked_features(kernel, X, weights)
            inner = self(kernel.kernel, features, targets, weights, start, calibration)
            return inner.behind(own_copy(kernel), X)
        kernel = own_copy(kernel)
        kernel.check(X.shape[1])
        if isinstance(self.formulation, NuClassification):
            require_feasible_nu(self.formulation.nu, np.bincount(targets, weights))
        # Only compiled code gains by padding, and OSQP's memory would grow with it.
        is_padded = self.settings.compiles_solves and self.settings.solver != "osqp"
        common_size = sizes.bucket if is_padded else None
        training = Training.of(kernel, X, targets, weights, self.settings, common_size)
        check_mercer(kernel, training.X, len(training.rows), self.settings.solver)

        votes, previous = self.votes, self._start_from(start, training)
        n_classes, held_out = len(votes.classes) if votes else 1, self._held_out_in_turn
        finds_outliers, is_reused = isinstance(self.formulation, OneClass), calibration is not None
        if suits_stored(training, n_classes, is_reused, self.settings):
            problems = StoredProblems(
                training, n_classes, not finds_outliers, is_reused, self.tol, self.settings
            )
            found, reports = problems.fit(self.formulation, expansion_of(previous))
            held_out = partial(self._held_out_together, problems)
        else:
            model = self.solve(training, previous)
            found = Expansion(model.dual_coef, model.bias, model.coef_unit)
            reports = model.pair_reports if isinstance(model, MulticlassModel) else model.report
        if not reports.converged.all():
            raise_or_warn(reports.worst() if votes else reports)
        if calibration is not None and votes is not None:
            model = MulticlassModel(kernel, np.empty((0, 0)), *found, training.y, reports)
            A, B = calibration.sigmoids(model, training, held_out, self.settings)
            votes = votes._replace(A=A, B=B)

        # The support vectors come class by class.
        coef = np.atleast_2d(found.coef)
        (support,) = coef.any(axis=0).nonzero()
        labels = np.zeros(len(support), int) if votes is None else training.y[support]
        support = support[labels.argsort(kind="stable")]
        rows = training.rows[support].astype(np.int32)
        return FittedSVM(
            kernel=kernel,
            vectors=np.empty((0, 0)) if isinstance(kernel, Precomputed) else gathered(X, rows),
            coef=coef[:, support],
            bias=np.atleast_1d(found.bias),
            support=rows,
            counts=np.bincount(labels, minlength=n_classes).astype(np.int32),
            training_shape=X.shape,
            coef_unit=found.coef_unit,
            reports=reports,
            votes=votes,
            finds_outliers=finds_outliers,
        )

    def solve(self, training: Training, start: KernelMachine | None) -> Model | MulticlassModel:
        """By the shortcuts that apply. The model lacks its rows."""
        if merged := Merged.of(training, self.settings.compiles_solves):
            training, start = merged.training, start and merged.gather(start)
        kernel, X, y, weights, _ = training
        inputs, formulation = Inputs(kernel, without_zeros(kernel, X), weights), self.formulation
        how = (self.tol, start, self.settings)
        model: Model | MulticlassModel
        if self.votes is None:
            kind = OutlierDetector if isinstance(formulation, OneClass) else Model
            model = solve_model(kind, formulation, inputs, inputs.per_row("y", y), *how)
        else:
            labels, n_classes = class_labels(inputs, y, None)
            model = solve_pairs(formulation, inputs, labels, n_classes, *how)
        model = in_numpy(model.without_rows())
        return merged.spread(model, self._limits(model, weights)) if merged else model

    def _for_folds(self, y: np.ndarray, weights: np.ndarray) -> Formulation:
        """Leaving out a fold can tip the classes' balance past what ν allows."""
        if not isinstance(self.formulation, NuClassification):
            return self.formulation
        limit = min(largest_nu(np.bincount(y, own)) for own in weights)
        return NuClassification(np.minimum(self.formulation.nu, limit))

    def _held_out_together(
        self,
        problems: StoredProblems,
        model: MulticlassModel,
        training: Training,
        splits: list[Split],
    ) -> Iterator[HeldOut]:
        weights = np.array([training.weights * train for train, _ in splits])
        formulation = self._for_folds(training.y, weights)
        start = Expansion(model.dual_coef, model.bias, model.coef_unit)
        scores, reports = problems.scores_in_splits(formulation, weights, start)
        worst = reports.worst()
        for number, (_, held) in enumerate(splits):
            yield scores[number].T[held], jax.tree.map(itemgetter(number), worst)

    def _held_out_in_turn(
        self, model: MulticlassModel, training: Training, splits: list[Split]
    ) -> Iterator[HeldOut]:
        weights = np.array([training.weights * train for train, _ in splits])
        fit = dataclasses.replace(self, formulation=self._for_folds(training.y, weights))
        for own, (_, held) in zip(weights, splits, strict=True):
            without = fit.solve(training._replace(weights=own), model)
            assert isinstance(without, MulticlassModel)
            yield scores_by(without, training, np.flatnonzero(held), self.settings), without.report

    def _limits(self, model: KernelMachine, weights: np.ndarray) -> Array:
        """The bound on each entry of `dual_coef`, for a weight of 1."""
        if getattr(self.formulation, "C", None) == np.inf:
            return np.full(model.dual_coef.shape, np.inf)
        if getattr(self.formulation, "loss", None) == "squared_hinge":
            # It has no bound, and copies share a coefficient in proportion to their weights.
            return np.abs(model.dual_coef) / np.where(weights > 0, weights, 1)
        if isinstance(model, MulticlassModel):
            return model.coef_unit[pair_of_each(model.labels, model.n_classes)]
        return np.broadcast_to(model.coef_unit, model.dual_coef.shape)

    def _start_from(self, last: FittedSVM | None, training: Training) -> KernelMachine | None:
        """The last fit's coefficients, on the rows that now have their indices."""
        if last is None or (self.votes and len(self.votes.classes) != len(last.counts)):
            return None
        coef = np.zeros((len(last.coef), len(training.y)))
        _, now, before = np.intersect1d(training.rows, last.support, return_indices=True)
        coef[:, now] = last.coef[:, before]
        return dataclasses.replace(last.model, dual_coef=coef if self.votes else coef[0])


def _checked_features(kernel: Mapped, X: Table, weights: np.ndarray) -> np.ndarray:
    features = mapped_rows(kernel, as_matrix(X, "X"))
    is_bad = ~np.isfinite(features).all(axis=1) & (weights > 0)
    if is_bad.any():
        raise ValueError(f"Mapped's function gives NaN or infinity for row {is_bad.argmax()} of X.")
    return features
