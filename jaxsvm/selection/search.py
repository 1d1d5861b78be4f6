"""The stages of an automatic search: discrete choices, a growing sample, a width per feature."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxsvm.fitting.training import Training
from jaxsvm.kernel_names import WITH_WIDTHS
from jaxsvm.kernels.base import Kernel
from jaxsvm.kernels.standard import DistanceKernel, Laplacian
from jaxsvm.rows.matrix import Table, suits_dense, tidy
from jaxsvm.rows.sampling import FIRST_FEW, Shuffle
from jaxsvm.selection import losses
from jaxsvm.selection.descent import Descent, descend
from jaxsvm.selection.folds import Splits
from jaxsvm.selection.in_primal import suits_primal_fits
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.objective import Objective
from jaxsvm.selection.space import Space
from jaxsvm.selection.starts import SearchStart
from jaxsvm.selection.validation import CrossValidation, cross_validation_of
from jaxsvm.solvers.settings import Settings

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
# The families of kernel="auto", likeliest first so that the others can be dropped early. A loss is
# multiplied by its price, so that the simpler model wins a near tie, the more so on few rows.
PRICES = {"laplacian": 1.015, "rbf": 1.01, "exponential": 1.015, "linear": 1.0}
PRICE_OF_WIDTHS = 1.02
# Widths that gain this share of the loss are plainly no noise, so they go on, held less tightly.
# That raised F1 and AUC. The error rate gained nothing, so it is only for a tuned threshold.
CLEAR_GAIN, LOOSER_POOLING = 0.1, 0.25


class SearchRequest(NamedTuple):
    """What a search is asked to try."""

    starts: list[SearchStart]
    max_steps: int
    per_feature: bool
    is_auto: bool


class Stage(NamedTuple):
    """One descent, on one sample."""

    start: SearchStart
    per_feature: bool
    rows: np.ndarray  # the caller's, in the order of the validation's
    splits: list[tuple[np.ndarray, np.ndarray]]
    validation: CrossValidation
    found: Descent

    @property
    def loss(self) -> float:
        return float(self.found.loss)

    @property
    def kernel(self) -> Kernel:
        """With plain numbers."""
        return jax.tree.map(
            lambda leaf: leaf if np.ndim(leaf) else float(leaf), self.found.point.kernel
        )

    def row_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The splits, as indices of the caller's rows."""
        return [(self.rows[train], self.rows[held]) for train, held in self.splits]

    def priced_loss(self) -> float:
        assert isinstance(self.start.family, str)
        price = PRICES[self.start.family] * (PRICE_OF_WIDTHS if self.per_feature else 1)
        noise = math.sqrt(max(FIRST_SAMPLE / len(self.rows), 1))
        return float(self.found.value) + abs(self.loss) * (price - 1) * noise


@dataclasses.dataclass
class Search:
    X: Table
    y: np.ndarray
    weights: np.ndarray  # in the fits
    loss_weights: np.ndarray
    splits: Splits
    n_classes: int | None
    loss: str | Loss | None
    is_shifted: bool  # whether the loss ignores the threshold
    seed: int
    tol: float
    settings: Settings
    # A scorer's value of a stage, where that is to choose among the points that the descent tries.
    preference: "Callable[[Search, Stage], float] | None" = None

    def __post_init__(self) -> None:
        self.stages: list[Stage] = []
        strata = self.y if self.n_classes else np.zeros(len(self.y), int)
        self.order = _sampling_order(self.splits, self.weights > 0, strata, self.seed)
        self.sizes = _sample_sizes(len(self.order))

    @property
    def allows_widths(self) -> bool:
        return not sparse.issparse(self.X) or suits_dense(self.X)

    def _suits_primal(self, start: SearchStart) -> bool:
        sizes = (len(self.order), len(self.splits.train))
        return (self.n_classes or 2) == 2 and suits_primal_fits(
            start.point, self.X, *sizes, self.settings
        )

    def run(self, request: SearchRequest) -> Stage:
        """The last stage, which has the result. `candidates` are those that it was chosen from."""
        starts, max_steps, per_feature, is_auto = request
        if per_feature and not self.allows_widths:
            raise ValueError("per_feature=True needs dense data, and X is too wide and sparse.")
        if len(starts) == 1 and self._suits_primal(starts[0]):
            # Time is then linear in the rows, and a large C is slow enough to wait for a slope.
            (only,), self.sizes = starts, [len(self.order)]
            starts = [only._replace(others=[s for s in only.others if s["C"] < only.point.C])]
        first, *later = self.sizes
        if is_auto:
            best = self._race(starts, max_steps, tries_widths=not per_feature)
        else:
            tried = [self._descend(start, first, max_steps) for start in starts]
            best = min(tried, key=lambda stage: stage.loss)
        if self.preference is not None and len(self.stages) > 1:
            best = self._preferred(self.stages)
        self.candidates, self.winner = list(self.stages), best
        for n_rows in later:
            best = self._go_on(best, n_rows, min(LATER_STEPS, max_steps), best.per_feature)
        if per_feature:
            best = self._go_on(best, (later or [first])[0], max_steps, per_feature=True)
        return best

    def _race(self, starts: list[SearchStart], max_steps: int, tries_widths: bool) -> Stage:
        """Each family until it cannot catch up, and then the best with a width per feature."""
        best = self._descend(starts[0], self.sizes[0], max_steps)
        for start in starts[1:]:
            rival = best.priced_loss() if best.loss >= 0 else None
            stage = self._descend(start, self.sizes[0], max_steps, rival=rival)
            best = min(best, stage, key=Stage.priced_loss)
        with_widths = [stage for stage in self.stages if stage.start.family in WITH_WIDTHS]
        leader = min(with_widths, key=Stage.priced_loss)
        if tries_widths and self.allows_widths and self.X.shape[1] > 1 and max_steps:
            stage = self._go_on(leader, self.sizes[0], max_steps, per_feature=True)
            if self.is_shifted and stage.loss < (1 - CLEAR_GAIN) * leader.loss:
                stage = self._go_on(stage, self.sizes[0], max_steps // 2, True, LOOSER_POOLING)
            best = min(best, stage, key=Stage.priced_loss)
        return best

    def _go_on(
        self, last: Stage, n_rows: int, max_steps: int, per_feature: bool, tightness: float = 1.0
    ) -> Stage:
        point, pooling = last.found.point, 0.0
        if per_feature:
            widths = jax.tree.map(lambda leaf: np.full(self.X.shape[1], leaf), point.kernel)
            point, pooling = point._replace(kernel=widths), tightness * self._pooling(n_rows, last)
        start = last.start._replace(point=point, others=[])
        stage = self._descend(start, n_rows, max_steps, pooling)
        if math.isinf(stage.loss):
            return last._replace(found=last.found._replace(point=point), per_feature=per_feature)
        return stage

    def _pooling(self, n_rows: int, last: Stage) -> float:
        """Widths overfit as they come to outnumber the held-out rows that are wrong or nearly."""
        is_rate = self.n_classes and not callable(self.loss)
        share = last.loss if is_rate and np.isfinite(last.loss) else INFORMATIVE_SHARE
        # Unequal weights leave fewer rows that count. Those of the fit may count copies.
        emphasis = self.loss_weights[self.order] / self.weights[self.order]
        n_rows = min(n_rows, ENOUGH_HELD_OUT) * emphasis.mean() ** 2 / (emphasis**2).mean()
        # The exponential kernel divides a feature by σ², and the prior is on that divisor.
        power = 2 if last.start.family == "exponential" else 1
        return POOLING * power**2 * self.X.shape[1] / max(share * n_rows, 1)

    def _descend(
        self,
        start: SearchStart,
        n_rows: int,
        max_steps: int,
        pooling: float = 0.0,
        rival: float | None = None,
    ) -> Stage:
        sampled, settings = np.zeros(len(self.y)), self.settings
        sampled[self.order[:n_rows]] = 1
        kernel, X, y, weights, rows = Training.of(
            start.point.kernel, self.X, self.y, self.weights * sampled, settings
        )
        splits = _as_indices(self.splits.take(rows))
        validation, inputs = cross_validation_of(
            kernel,
            X,
            y,
            weights,
            is_regression=self.n_classes is None,
            n_classes=self.n_classes,
            cv=splits,
            loss=self.loss,
        )
        held, loss, quantile = rows[validation.rows], validation.loss, start.point.quantile
        if quantile is not None and loss is losses.absolute_error:
            loss = losses.pinball(float(quantile))
        validation = dataclasses.replace(
            validation,
            weights=validation.weights * (self.loss_weights[held] / self.weights[held]),
            loss=losses.SHIFTED[loss] if self.is_shifted else loss,
        )
        fixed = () if quantile is None else ("epsilon", "quantile")
        space = Space(start.point, inputs.X.dtype, start.bounds, fixed)
        rule = settings.stopping_rule(
            np.asarray(self.tol, float), len(y), inputs.valid, one_of_many=True
        )
        objective = Objective(validation, space, rule, inputs.not_negative("pooling", pooling))
        tried: list[Descent] = []
        found = descend(
            objective, inputs.rows(), start.others, max_steps, settings, None, rival, tried.append
        )
        stage = Stage(start, bool(pooling), rows, splits, validation, found)
        others = [stage._replace(found=point._replace(history=found.history)) for point in tried]
        if not self.stages:
            self.first = others[0]  # the one point that no held-out row chose
        # With many classes, a scorer's value takes more fits, so it judges only the stages.
        judges_points = self.preference is not None and (self.n_classes or 2) == 2
        self.stages.append(self._preferred([stage, *others]) if judges_points else stage)
        return self.stages[-1]

    def _preferred(self, stages: list[Stage]) -> Stage:
        """By the scorer, and in a tie by the loss."""
        assert self.preference is not None
        values = np.nan_to_num([self.preference(self, stage) for stage in stages], nan=-np.inf)
        return stages[np.lexsort(([stage.loss for stage in stages], -values))[0]]

    def candidate_records(self) -> list[dict[str, Any]]:
        return [
            {
                "kernel": stage.start.family,
                "per_feature": stage.per_feature,
                "loss": stage.loss,
                "points": len(stage.found.history.loss),
                "chosen": stage is self.winner,
            }
            for stage in self.candidates
        ]

    def importances(self, stage: Stage) -> np.ndarray:
        """Each feature's share of the distances that the kernel sees, squared if Euclidean."""
        X, kernel = tidy(self.X, dense=True), stage.kernel
        assert isinstance(kernel, DistanceKernel)
        deviations = abs(X - np.average(X, 0, self.weights)) * np.asarray(kernel.scale)[None]
        shares = np.average(
            deviations ** (1 if isinstance(kernel, Laplacian) else 2), 0, self.weights
        )
        return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))

    def history(self) -> list[dict[str, Any]]:
        """A record of each point tried: its parameters, its loss, and the rows it was tried on."""
        return [
            {name: values[step].tolist() for name, values in stage.found.history.params.items()}
            | {"loss": float(loss), "rows": len(stage.rows), "stage": number}
            for number, stage in enumerate(self.stages)
            for step, loss in enumerate(stage.found.history.loss.tolist())
        ]


def _sample_sizes(n_rows: int) -> list[int]:
    if n_rows <= NOT_MANY_MORE:
        return [n_rows]
    sizes = [FIRST_SAMPLE, min(FIRST_SAMPLE * GROWTH, n_rows)]
    # A further sample must be much cheaper than the final fit.
    while sizes[-1] * GROWTH <= n_rows // 2:
        sizes.append(sizes[-1] * GROWTH)
    return sizes


def _sampling_order(
    splits: Splits, included: np.ndarray, classes: np.ndarray, seed: int
) -> np.ndarray:
    """The rows in use, shuffled so that any first part has each class in proportion.

    It also has enough rows on both sides of the splits, however few one side has.
    """
    kinds = included * (splits.train.any(axis=0) + 2 * splits.held.any(axis=0))
    rows = np.flatnonzero(kinds)
    order, rank, size = Shuffle.of(4 * classes[rows] + kinds[rows], seed)
    haste = np.maximum(LEAST_SHARE / (np.bincount(kinds[rows]) / len(rows))[kinds[rows]], 1)
    rows, place = rows[order], (np.maximum(rank + 1 - FIRST_FEW, 0) / (haste * size))[order]
    if (kinds[rows] != 3).any():  # the rows of the splits differ, so a sample could miss one side
        for side in splits:
            place[np.flatnonzero(side[0, rows])[:FIRST_FEW]] = -1
    return rows[np.argsort(place, kind="stable")]


def _as_indices(splits: Splits) -> list[tuple[np.ndarray, np.ndarray]]:
    """The splits that are worth fitting, as `cross_validation_of` takes them."""
    rows, pairs, n_held = np.arange(splits.train.shape[1]), [], 0
    for train, held in zip(*splits, strict=True):
        if train.any() and held.any() and n_held < ENOUGH_HELD_OUT:
            pairs.append((np.repeat(rows, train.astype(int)), np.repeat(rows, held.astype(int))))
            n_held += held.sum()
    return pairs
