"""Platt's sigmoids, fitted to the scores of rows that their scorer did not see."""

import dataclasses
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
from jaxsvm.kernels import Precomputed
from jaxsvm.models.calibration import fit_pair_sigmoids, own_scores
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.prediction import scores_of_own_rows
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.rows.sampling import Shuffle
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import Settings

N_FOLDS = 5
# Once time is up, at most about this many more rows are scored.
LATE_ROWS = 1000

_LATE = (
    "Time ran out before the fits for the probabilities, so they come from rows that the model "
    "was trained on, and may be too sure. Raise max_time."
)

# The masks of the rows that a fit is trained on, and of those that it scores.
Split = tuple[np.ndarray, np.ndarray]
# A split's `own_scores` of its held-out rows, and the report of its fit.
HeldOut = tuple[np.ndarray, Report]
FitSplits = Callable[[MulticlassModel, Training, list[Split]], Iterator[HeldOut]]


def scores_by(
    model: MulticlassModel, training: Training, rows: np.ndarray, settings: Settings
) -> np.ndarray:
    """The `own_scores` of some training rows, by a model that lacks its rows."""
    _, X, y, _, _ = training
    vectors = settings.on_device(as_matrix(X, "X"))
    model = jax.device_put(dataclasses.replace(model, X=vectors))
    return scores_of_own_rows(
        model, X, rows, lambda scores, some: own_scores(scores, y[some], model.n_classes)
    )


class Calibration(NamedTuple):
    class_weights: np.ndarray
    seed: int
    splits: Sequence[tuple[ArrayLike, ArrayLike]] | None = None  # of the caller's rows

    def sigmoids(
        self, model: MulticlassModel, training: Training, fit_splits: FitSplits, settings: Settings
    ) -> tuple[np.ndarray, np.ndarray]:
        """LIBSVM's A and B. A row is scored by a fit without its fold, or else by `model`."""
        _, _, y, weights, rows = training
        splits = self._splits(training, model.n_classes)
        scores, counts, reports = np.zeros((len(y), model.n_classes - 1)), np.ones(len(y)), []
        scores[: len(rows)] = np.nan
        if self.splits is not None:  # rows that the caller never holds out would be too sure
            is_unused = ~np.any([held for _, held in splits], axis=0)
            scores[is_unused], counts[is_unused] = 0, 0
        fits = fit_splits(model, training, splits)
        for _, held in splits:
            if not settings.deadline.in_time:
                # A few of each class's unscored rows stand for them all.
                late = np.flatnonzero(np.isnan(scores).any(axis=1))
                (_, rank, size), most = (
                    Shuffle.of(y[late], self.seed),
                    max(LATE_ROWS // model.n_classes, 1),
                )
                stands_for = size / size.clip(max=most)
                counts[late] = stands_for * (rank < most)
                scores[counts == 0] = 0
                if model.report.converged:
                    warnings.warn(_LATE, ConvergenceWarning, stacklevel=2)
                break
            scores[held], report = next(fits)
            reports.append(report)
        # A fold with a zero margin has no scores, and nor has a class too small to be split.
        if len(unscored := np.flatnonzero(np.isnan(scores).any(axis=1))):
            scores[unscored] = scores_by(model, training, unscored, settings)
        cut_short = [r for r in reports if not r.converged and r.status != "zero margin"]
        if cut_short and model.report.converged:
            raise_or_warn(cut_short[0], "A fit for the probabilities")
        # Class weights are costs, and say nothing of how common a class is.
        slope, offset = fit_pair_sigmoids(scores, y, counts * weights / self.class_weights[y])
        return -np.asarray(slope), -np.asarray(offset)

    def _splits(self, training: Training, n_classes: int) -> list[Split]:
        """As masks of the training rows."""
        kernel, X, y, weights, rows = training
        if self.splits is None:
            is_matrix = isinstance(kernel, Precomputed)
            folds = folds_by_content(
                X, y, weights, self.seed, N_FOLDS, is_kernel_matrix=is_matrix, least=N_FOLDS
            )
            return [(folds != fold, folds == fold) for fold in np.unique(folds[folds >= 0])]

        def mask(side: ArrayLike) -> np.ndarray:
            return np.pad(np.isin(rows, side), (0, len(y) - len(rows)))

        masks = [(mask(train), mask(held)) for train, held in self.splits]
        usable = [
            (train, held) for train, held in masks if held.any() and len(set(y[train])) == n_classes
        ]
        if not usable:
            raise ValueError("For probabilities, some split of cv must train on every class.")
        return usable
