"""Platt's sigmoids, fitted to the scores of rows that their scorer did not see."""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxsvm.fitting.outcome import raise_or_warn
from jaxsvm.fitting.training import Training, folds_by_content
from jaxsvm.models.calibration import fit_pair_sigmoids, own_scores
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.prediction import in_tiles, on_padded
from jaxsvm.rows.matrix import Table, as_matrix
from jaxsvm.rows.sampling import Shuffle
from jaxsvm.runtime.deadline import Deadline

N_FOLDS = 5
# Once time is up, at most about this many more rows are scored.
LATE_ROWS = 1000

_LATE = (
    "Time ran out before the fits for the probabilities, so they come from rows that the model "
    "was trained on, and may be too sure. Raise max_time."
)

Refit = Callable[[Training, MulticlassModel], MulticlassModel]


class Calibration(NamedTuple):
    class_weights: np.ndarray
    seed: int

    def sigmoids(
        self, model: MulticlassModel, training: Training, refit: Refit, deadline: Deadline
    ) -> tuple[np.ndarray, np.ndarray]:
        """LIBSVM's A and B. A row is scored by a fit without its fold, or else by `model`."""
        kernel, X, y, weights, rows = training
        vectors = jax.device_put(as_matrix(X, "X"))

        def scores_of(model: MulticlassModel, rows: np.ndarray) -> np.ndarray:
            model = jax.device_put(dataclasses.replace(model, X=vectors))

            def of_tile(part: Table, tile: np.ndarray) -> np.ndarray:
                scores = np.asarray(model.decision_function(part, "ovo"))
                return on_padded(
                    partial(own_scores, n_classes=model.n_classes), scores, y[rows[tile]]
                )

            return in_tiles(model, X[rows], of_tile)

        folds = folds_by_content(kernel, X, y, weights, self.seed, N_FOLDS, least=N_FOLDS)
        scores, counts, reports = np.zeros((len(y), model.n_classes - 1)), np.ones(len(y)), []
        scores[: len(rows)] = np.nan
        for fold in np.unique(folds[folds >= 0]):
            if not deadline.in_time:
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
            without = refit(training._replace(weights=np.where(folds == fold, 0, weights)), model)
            scores[folds == fold] = scores_of(without, np.flatnonzero(folds == fold))
            reports.append(without.report)
        # A fold with a zero margin has no scores, and nor has a class too small to be split.
        if len(unscored := np.flatnonzero(np.isnan(scores).any(axis=1))):
            scores[unscored] = scores_of(model, unscored)
        cut_short = [r for r in reports if not r.converged and r.status != "zero margin"]
        if cut_short and model.report.converged:
            raise_or_warn(cut_short[0], "A fit for the probabilities")
        # Class weights are costs, and say nothing of how common a class is.
        slope, offset = fit_pair_sigmoids(scores, y, counts * weights / self.class_weights[y])
        return -np.asarray(slope), -np.asarray(offset)
