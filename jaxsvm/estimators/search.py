"""The stages of an automatic search: discrete choices, a growing sample, a width per feature."""

import dataclasses
import math
import time
import warnings
from typing import Any

import numpy as np
from scipy import sparse

from jaxsvm import kernels
from jaxsvm.estimators.starts import Opening
from jaxsvm.estimators.training import Training
from jaxsvm.rows.matrix import suits_dense
from jaxsvm.selection.folds import Splits
from jaxsvm.selection.tune import Tuned, tune

# The search itself runs on the first sample, or on all rows if they are not many more. Each later
# sample is this many times larger, and gets only a few steps.
FIRST_SAMPLE, NOT_MANY_MORE, GROWTH, LATER_STEPS = 1536, 2048, 8, 4
# Splits are left out once this many rows are held out: the loss is by then precise enough.
ENOUGH_HELD_OUT = 4000
# A row is informative if it is wrong, or nearly. This is how strongly the widths are held to their
# shared value, if there were one feature for each such row.
POOLING = 0.015
# The share of rows that count as informative where the loss is no error rate.
INFORMATIVE_SHARE = 0.15
# Rows that are only trained on, only held out, or both: each kind may fill this share of a sample.
LEAST_SHARE = 1 / 3
# The rows of each class and kind that come before all others, so that a rare class can be split.
FIRST_FEW = 5


@dataclasses.dataclass
class Search:
    X: Any
    y: np.ndarray
    weights: np.ndarray
    splits: Splits
    n_classes: int | None
    seed: int
    deadline: float
    options: dict[str, Any]

    def __post_init__(self) -> None:
        self.stages: list[tuple[int, Tuned]] = []
        strata = self.y if self.n_classes else np.zeros(len(self.y), int)
        self.order = _sampling_order(self.splits, self.weights > 0, strata, self.seed)

    def run(self, openings: list[Opening], max_steps: int, per_feature: bool) -> Tuned:
        X = self.X
        if per_feature and sparse.issparse(X) and not suits_dense(X):
            raise ValueError("per_feature=True needs dense data, and X is too wide and sparse.")
        first, *later = _sample_sizes(len(self.order))
        results = [self._tune(opening, first, max_steps) for opening in openings]
        best, opening = min(
            zip(results, openings, strict=True), key=lambda pair: float(pair[0].loss)
        )
        if not np.isfinite(best.loss):
            warnings.warn(
                "No point's fits converged, so the parameters are untuned. Allow more max_time.",
                stacklevel=2,
            )

        def go_on(kernel: Any, n_rows: int, steps: int, **options: Any) -> Tuned:
            start = opening._replace(kernel=kernel, C=best.C, epsilon=best.epsilon, starts=[])
            result = self._tune(start, n_rows, steps, **options)
            return result if np.isfinite(result.loss) else best._replace(kernel=kernel)

        for n_rows in later:
            best = go_on(best.kernel, n_rows, min(LATER_STEPS, max_steps))
        if per_feature:
            widths = kernels.RBF(np.full(X.shape[1], vars(best.kernel)["sigma"]))
            n_rows = later[0] if later else first
            best = go_on(widths, n_rows, max_steps, pooling=self._pooling(n_rows, float(best.loss)))
        return best

    def _pooling(self, n_rows: int, loss: float) -> float:
        """Widths overfit as they come to outnumber the held-out rows that are wrong or nearly."""
        is_rate = self.n_classes and not callable(self.options["loss"])
        share = loss if is_rate and np.isfinite(loss) else INFORMATIVE_SHARE
        informative = max(share * min(n_rows, ENOUGH_HELD_OUT), 1)
        return POOLING * self.X.shape[1] / informative

    def _tune(self, opening: Opening, n_rows: int, max_steps: int, **options: Any) -> Tuned:
        sampled, left = np.zeros(len(self.y)), max(self.deadline - time.monotonic(), 1e-9)
        sampled[self.order[:n_rows]] = 1
        kernel, X, y, weights, rows = Training.of(
            opening.kernel, self.X, self.y, self.weights * sampled
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No point's fits converged")  # `run` says so once
            result = tune(
                kernel,
                X,
                y,
                opening.C,
                epsilon=opening.epsilon,
                n_classes=self.n_classes,
                sample_weight=weights,
                cv=_as_indices(self.splits.take(rows)),
                starts=opening.starts,
                bounds=opening.bounds,
                max_steps=max_steps,
                max_time=None if math.isinf(left) else left,
                refit=False,
                **self.options | options,
            )
        self.stages.append((len(rows), result))
        return result

    def history(self) -> list[dict[str, Any]]:
        """A record of each point tried: its parameters, its loss, and the rows it was tried on."""
        return [
            {name: values[step].tolist() for name, values in result.history.params.items()}
            | {"loss": float(loss), "rows": n_rows, "stage": stage}
            for stage, (n_rows, result) in enumerate(self.stages)
            for step, loss in enumerate(result.history.loss)
        ]


def _sample_sizes(n_rows: int) -> list[int]:
    if n_rows <= NOT_MANY_MORE:
        return [n_rows]
    sizes = [FIRST_SAMPLE, min(FIRST_SAMPLE * GROWTH, n_rows)]
    # A further sample must be much cheaper than the final fit.
    while sizes[-1] * GROWTH <= n_rows // 2:
        sizes.append(sizes[-1] * GROWTH)
    return sizes


def _sampling_order(splits: Splits, included: Any, classes: np.ndarray, seed: int) -> np.ndarray:
    """The rows in use, shuffled so that any first part has each class in proportion.

    It also has enough rows on both sides of the splits, however few one side has.
    """
    kinds = included * (splits.train.any(axis=0) + 2 * splits.held.any(axis=0))
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(kinds))
    kinds, strata, place = kinds[rows], 4 * classes[rows] + kinds[rows], np.zeros(len(rows))
    for stratum in np.unique(strata):
        members = strata == stratum
        haste = max(LEAST_SHARE / (kinds == stratum % 4).mean(), 1)
        place[members] = np.maximum(np.arange(members.sum()) + 1 - FIRST_FEW, 0) / (
            haste * members.sum()
        )
    if (kinds != 3).any():  # the rows of the splits differ, so a sample could miss one side
        for side in splits:
            place[np.flatnonzero(side[0, rows])[:FIRST_FEW]] = -1
    return rows[np.argsort(place, kind="stable")]


def _as_indices(splits: Splits) -> list[Any]:
    """The splits that are worth fitting, as `tune` takes them."""
    rows, pairs, n_held = np.arange(splits.train.shape[1]), [], 0
    for train, held in zip(*splits, strict=True):
        if train.any() and held.any() and n_held < ENOUGH_HELD_OUT:
            pairs.append((np.repeat(rows, train.astype(int)), np.repeat(rows, held.astype(int))))
            n_held += held.sum()
    return pairs
