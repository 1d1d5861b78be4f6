"""An estimator's exact fit: from its checked rows to its record, in float64 and on the host."""

import dataclasses

import numpy as np

from jaxsvm.fitting.copies import Merged
from jaxsvm.fitting.functions import largest_nu, nu_svc, solve_model
from jaxsvm.fitting.kernel_checks import check_mercer
from jaxsvm.fitting.multiclass import class_labels, solve_pairs
from jaxsvm.fitting.outcome import raise_or_warn
from jaxsvm.fitting.probabilities import Calibration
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
from jaxsvm.problem.formulations import Formulation, NuClassification, OneClass
from jaxsvm.problem.inputs import Inputs, own_copy
from jaxsvm.rows.matrix import Table, as_matrix, gathered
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
        training = Training.of(kernel, X, targets, weights, self.settings)
        check_mercer(kernel, training.X, len(training.rows), self.settings.solver)
        model = self.solve(training, self._start_from(start, training))
        raise_or_warn(model.report)
        votes = self.votes
        if calibration is not None and votes is not None and isinstance(model, MulticlassModel):
            A, B = calibration.sigmoids(model, training, self._solve_fold, self.settings)
            votes = votes._replace(A=A, B=B)

        support = np.flatnonzero(model.support)
        labels = np.zeros(len(support), int) if votes is None else training.y[support]
        support = support[np.argsort(labels, kind="stable")]
        rows = training.rows[support].astype(np.int32)
        return FittedSVM(
            kernel=model.kernel,
            vectors=np.empty((0, 0)) if isinstance(kernel, Precomputed) else gathered(X, rows),
            coef=np.atleast_2d(model.dual_coef)[:, support],
            bias=np.atleast_1d(model.bias),
            support=rows,
            counts=np.bincount(labels, minlength=len(votes.classes) if votes else 1).astype(
                np.int32
            ),
            training_shape=X.shape,
            coef_unit=model.coef_unit,
            reports=model.pair_reports if isinstance(model, MulticlassModel) else model.report,
            votes=votes,
            finds_outliers=isinstance(model, OutlierDetector),
        )

    def solve(self, training: Training, start: KernelMachine | None) -> Model | MulticlassModel:
        """By the shortcuts that apply. The model lacks its rows."""
        if merged := Merged.of(training):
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
            if isinstance(formulation, NuClassification):
                nu_svc(inputs, formulation.nu, inputs.class_weights(labels, n_classes))
            model = solve_pairs(formulation, inputs, labels, n_classes, *how)
        model = in_numpy(model.without_rows())
        return merged.spread(model, self._limits(model)) if merged else model

    def _solve_fold(self, training: Training, start: MulticlassModel) -> MulticlassModel:
        formulation = self.formulation
        if isinstance(formulation, NuClassification):
            # Leaving out a fold can tip the classes' balance past what ν allows.
            limit = largest_nu(np.bincount(training.y, training.weights))
            formulation = NuClassification(np.minimum(formulation.nu, limit))
        model = dataclasses.replace(self, formulation=formulation).solve(training, start)
        assert isinstance(model, MulticlassModel)
        return model

    def _limits(self, model: KernelMachine) -> Array:
        """The bound on each entry of `dual_coef`, for a weight of 1."""
        if getattr(self.formulation, "C", None) == np.inf:
            return np.full(model.dual_coef.shape, np.inf)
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
