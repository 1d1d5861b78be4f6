"""Platt's sigmoids, fitted to the scores of rows that their scorer did not see."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from jaxsvm.fitting.folds import folds_by_content
from jaxsvm.fitting.outcome import raise_or_warn
from jaxsvm.fitting.training import Training
from jaxsvm.models.calibration import fit_pair_sigmoids, own_scores
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.prediction import scores_of_own_rows
from jaxsvm.problem.formulations import Expansion
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.rows.sampling import Shuffle
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings

# The number of folds, as in LIBSVM.
N_FOLDS = 5
# Once time is up, about this many more rows are scored. That is plenty for a sigmoid.
LATE_ROWS = 1000

# The masks of the rows that a fit is trained on, and of those that it scores.
Split = tuple[np.ndarray, np.ndarray]
# A split's `own_scores` of its held-out rows, and the report of its fit.
HeldOutScores = tuple[np.ndarray, Report]


def scores_by(
    training: Training, fit: Expansion, reports: Report, wanted: np.ndarray, settings: Settings
) -> np.ndarray:
    """Return a fit's `own_scores` of the training rows in the mask `wanted`."""
    kernel, X, y, _, _ = training
    vectors = settings.on_device(as_matrix(X, "X"))
    model = jax.device_put(MulticlassModel(kernel, vectors, *fit, y, reports))
    return scores_of_own_rows(
        model,
        X,
        np.flatnonzero(wanted),
        lambda scores, rows: own_scores(scores, y[rows], model.n_classes),
    )


class Calibration(NamedTuple):
    """What a classifier's probabilities depend on, besides its fit."""

    class_weights: np.ndarray
    seed: int
    splits: Sequence[tuple[ArrayLike, ArrayLike]] | None = None  # as indices of the caller's rows

    def sigmoids(
        self,
        training: Training,
        fit: Expansion,
        reports: Report,
        fit_splits: Callable[[list[Split]], Iterator[HeldOutScores]],
        settings: Settings,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return LIBSVM's A and B, for P(first class) = 1 / (1 + exp(A · score + B)) in each pair.

        A row is scored by the split that holds it out, or failing that by `fit`, the model of all
        the rows, whose `reports` these are.
        """
        y, splits, fold_reports = training.y, self._splits(training), []
        # Padding does not count. Nor do rows that the caller's splits never hold out.
        is_used = np.arange(len(y)) < len(training.rows)
        if self.splits is not None:
            is_used = np.any([held for _, held in splits], axis=0)
        scores, counts = np.full((len(y), len(fit.coef)), np.nan), is_used.astype(float)
        fits = fit_splits(splits)
        for _, held in splits:
            if not settings.deadline.in_time:
                late = is_used & np.isnan(scores).any(axis=1)
                counts[late] = self._sample_weights(y[late])
                break
            scores[held], report = next(fits)
            fold_reports.append(report)
        # A fold with a zero margin has no scores, and nor has a class too small to be split.
        scores[counts == 0] = 0
        if (unscored := np.isnan(scores).any(axis=1)).any():
            scores[unscored] = scores_by(training, fit, reports, unscored, settings)
        if reports.converged.all():
            _warn_of_folds(fold_reports, len(splits))
        # Class weights are costs, and say nothing of how common a class is.
        weights = counts * training.weights / self.class_weights[y]
        slope, offset = fit_pair_sigmoids(scores, y, weights)
        return -np.asarray(slope), -np.asarray(offset)

    def _sample_weights(self, y: np.ndarray) -> np.ndarray:
        """Return how many rows each stands for, in a stratified sample of about `LATE_ROWS`."""
        _, rank, size = Shuffle.of(y, self.seed)
        most = max(LATE_ROWS // len(self.class_weights), 1)
        return np.where(rank < most, size / size.clip(max=most), 0)

    def _splits(self, training: Training) -> list[Split]:
        """Return the splits to calibrate on, as masks of the training rows."""
        kernel, X, y, weights, rows = training
        if self.splits is None:
            folds = folds_by_content(
                X,
                y,
                weights,
                self.seed,
                N_FOLDS,
                is_kernel_matrix=kernel.is_precomputed,
                least=N_FOLDS,
            )
            return [(folds != fold, folds == fold) for fold in np.unique(folds[folds >= 0])]

        def mask(side: ArrayLike) -> np.ndarray:
            return np.pad(np.isin(rows, side), (0, len(y) - len(rows)))

        n_classes = len(self.class_weights)
        masks = [(mask(train), mask(held)) for train, held in self.splits]
        usable = [
            (train, held) for train, held in masks if held.any() and len(set(y[train])) == n_classes
        ]
        if not usable:
            raise ValueError("For probabilities, some split of cv must train on every class.")
        return usable


def _warn_of_folds(reports: list[Report], n_splits: int) -> None:
    """Warn if some of the splits were not fitted, and of the first fit that did not converge."""
    if len(reports) < n_splits:
        warnings.warn(
            "Time ran out before the fits for the probabilities, so they come from rows that the "
            "model was trained on, and may be too sure. Raise max_time.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if unfinished := [r for r in reports if not r.converged and r.status != "zero margin"]:
        raise_or_warn(unfinished[0], "A fit for the probabilities")
