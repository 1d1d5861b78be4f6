"""The stages of an automatic search: discrete choices, a growing sample, a width per feature."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxsvm.fitting.kernel_choice import terms_of, terms_with_widths
from jaxsvm.fitting.training import Training
from jaxsvm.kernels.base import Kernel
from jaxsvm.kernels.standard import DistanceKernel, Laplacian
from jaxsvm.rows.matrix import Table, suits_dense, tidy
from jaxsvm.rows.sampling import FIRST_FEW, Shuffle
from jaxsvm.runtime import sizes
from jaxsvm.selection import losses
from jaxsvm.selection.descent import Descent, descend
from jaxsvm.selection.evidence import Evidence, columns_of
from jaxsvm.selection.folds import Splits
from jaxsvm.selection.in_primal import suits_primal_fits
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.objective import Objective
from jaxsvm.selection.space import Space
from jaxsvm.selection.starts import SUM, SearchStart
from jaxsvm.selection.validation import CrossValidation, cross_validation_of
from jaxsvm.solvers.settings import Settings

# The search itself runs on the first sample, or on all rows if they are not many more. Each later
# sample is this many times larger, and gets only a few steps.
FIRST_SAMPLE, NOT_MANY_MORE, GROWTH, LATER_STEPS = 1536, 2048, 8, 4
# Splits are left out once this many rows are held out: the loss is by then precise enough.
# A score that chooses nothing needs fewer.
ENOUGH_HELD_OUT, ENOUGH_TO_SCORE = 4000, 1500
# A row is informative if it is wrong, or nearly. This is how strongly the widths are held to their
# shared value, if there were one feature for each such row.
POOLING = 0.015
# The share of rows that count as informative where the loss is no error rate.
INFORMATIVE_SHARE = 0.15
# Rows that are only trained on, only held out, or both: each kind may fill this share of a sample.
LEAST_SHARE = 1 / 3
# A step on the evidence is cheaper than one on the validation loss, so it gets so many for each.
EVIDENCE_STEPS = 2
# With fewer rows than this for each column, kernel="auto" also tries plain kernels.
FEW_PER_COLUMN = 15


class SearchRequest(NamedTuple):
    """What a search is asked to try."""

    starts: list[SearchStart]
    max_steps: int
    per_feature: bool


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

    @property
    def family(self) -> str | Kernel:
        """A learnt sum goes by the names of its terms."""
        if self.start.family != SUM:
            return self.start.family
        return " + ".join(term.name for term in terms_with_widths(self.kernel))

    def row_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The splits, as indices of the caller's rows."""
        return [(self.rows[train], self.rows[held]) for train, held in self.splits]


@dataclasses.dataclass
class Search:
    X: Table
    y: np.ndarray
    weights: np.ndarray  # in the fits
    own_weights: np.ndarray  # without any class weights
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

    def _suits_primal(self, start: SearchStart) -> bool:
        counts = (len(self.order), len(self.splits.train))
        return (self.n_classes or 2) == 2 and suits_primal_fits(
            start.point, self.X, *counts, self.settings
        )

    def run(self, request: SearchRequest) -> Stage:
        """The last stage, which has the result. `candidates` are those that it was chosen from."""
        starts, max_steps, per_feature = request
        if per_feature and not allows_widths(self.X):
            raise ValueError("per_feature=True needs dense data, and X is too wide and sparse.")
        if len(starts) == 1 and self._suits_primal(starts[0]):
            # Time is then linear in the rows, and a large C is slow enough to wait for a slope.
            (only,), self.sizes = starts, [len(self.order)]
            starts = [only._replace(others=[s for s in only.others if s["C"] < only.point.C])]
        first, *later = self.sizes
        for start in starts:
            if start.family == SUM:
                self._with_learnt_kernel(start, max_steps)
            else:
                self._descend(start, first, max_steps)
        best = min(self.stages, key=lambda stage: stage.loss)
        if self.preference is not None and len(self.stages) > 1:
            best = self._preferred(self.stages)
        self.candidates, self.winner = list(self.stages), best
        if best.start.family == SUM:
            # Its widths are already those of many rows, so a larger sample only scores it.
            for n_rows in later[:1]:
                best = self._go_on(best, n_rows, 0, best.per_feature)
            return best
        for n_rows in later:
            best = self._go_on(best, n_rows, min(LATER_STEPS, max_steps), per_feature=False)
        if per_feature:
            best = self._go_on(best, (later or [first])[0], max_steps, per_feature=True)
        return best

    def _with_learnt_kernel(self, start: SearchStart, max_steps: int) -> None:
        """Try the sum with one width, and then descend on C and ε with the evidence's widths."""
        rows = self.order[: FIRST_SAMPLE * GROWTH]
        X, n_classes = tidy(self.X[rows], dense=True), self.n_classes or 0
        evidence = Evidence(X, self.y[rows], self.own_weights[rows], n_classes, self.seed)
        plain, learnt = evidence.climb(EVIDENCE_STEPS * max_steps, self.settings.deadline)
        self._descend(start.with_kernel(plain), self.sizes[0], 0)
        self._descend(start.with_kernel(learnt), self.sizes[0], max_steps, per_feature=True)

    def _go_on(self, last: Stage, n_rows: int, max_steps: int, per_feature: bool) -> Stage:
        point, pooling = last.found.point, 0.0
        if per_feature and not last.per_feature:
            widths = jax.tree.map(lambda leaf: np.full(self.X.shape[1], leaf), point.kernel)
            point, pooling = point._replace(kernel=widths), self._pooling(n_rows, last)
        start = last.start._replace(point=point, others=[])
        stage = self._descend(start, n_rows, max_steps, per_feature, pooling)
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
        per_feature: bool = False,
        pooling: float = 0.0,
    ) -> Stage:
        sampled, settings = np.zeros(len(self.y)), self.settings
        sampled[self.order[:n_rows]] = 1
        common_size = sizes.bucket if settings.compiles_solves else None
        kernel, X, y, weights, rows = Training.of(
            start.point.kernel, self.X, self.y, self.weights * sampled, settings, common_size
        )
        is_only_scored = start.family == SUM and n_rows > self.sizes[0]
        enough = ENOUGH_TO_SCORE if is_only_scored else ENOUGH_HELD_OUT
        splits = _as_indices(self.splits.take(rows), enough)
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
        fixed = [] if quantile is None else ["epsilon", "quantile"]
        if start.family == SUM:
            fixed += [name for name in start.point.by_name() if name not in start.point._fields]
        space = Space(start.point, inputs.X.dtype, start.bounds, fixed)
        rule = settings.stopping_rule(
            np.asarray(self.tol, float), len(y), inputs.valid, one_of_many=True
        )
        objective = Objective(validation, space, rule, inputs.not_negative("pooling", pooling))
        tried: list[Descent] = []
        found = descend(
            objective, inputs.rows(), start.others, max_steps, settings, visit=tried.append
        )
        stage = Stage(start, per_feature, rows, splits, validation, found)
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
                "kernel": stage.family,
                "per_feature": stage.per_feature,
                "loss": stage.loss,
                "points": len(stage.found.history.loss),
                "chosen": stage is self.winner,
            }
            for stage in self.candidates
        ]

    def importances(self, stage: Stage) -> np.ndarray:
        """Each feature's share of the distances that the kernel sees, squared if Euclidean.

        A term of a sum counts by how much its values vary between typical rows.
        """
        X, shares = tidy(self.X, dense=True), np.zeros(self.X.shape[1])
        deviations = abs(X - np.average(X, 0, self.weights))
        for weight, term in terms_of(stage.kernel):
            assert isinstance(term, DistanceKernel)
            power = 1 if isinstance(term, Laplacian) else 2
            own = np.average((deviations * np.asarray(term.scale)) ** power, 0, self.weights)
            if own.any():
                shares += weight * -np.expm1(-(own.sum() ** (1 / power))) * own / own.sum()
        return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))

    def history(self) -> list[dict[str, Any]]:
        """A record of each point tried: its parameters, its loss, and the rows it was tried on."""
        return [
            {name: values[step].tolist() for name, values in stage.found.history.params.items()}
            | {"loss": float(loss), "rows": len(stage.rows), "stage": number}
            for number, stage in enumerate(self.stages)
            for step, loss in enumerate(stage.found.history.loss.tolist())
        ]


def allows_widths(X: Table) -> bool:
    """A width for each feature needs rows that can be made dense."""
    return not sparse.issparse(X) or suits_dense(X)


def auto_families(X: Table, own_splits: Splits | None) -> list[str]:
    """Return the kernels that kernel="auto" tunes. `own_splits` are the caller's, if any."""
    if not allows_widths(X):
        return ["linear", "rbf"]
    # Folds in time never hold out the first rows. The evidence would see the later ones, and
    # favour widths that suit only the past.
    if own_splits is not None and not own_splits.held.any(axis=0).all():
        return ["laplacian", "rbf", "exponential", "linear"]
    # On images and genes, where the rows are too few to tell the widths, plain kernels do better.
    n_rows, width = X.shape
    is_wide = n_rows < FEW_PER_COLUMN * width
    if is_wide and n_rows < FEW_PER_COLUMN * (columns_of(tidy(X, dense=True))[-1] + 1):
        return [SUM, "rbf", "linear"]
    # The evidence knows nothing of groups, across which a plane may do better.
    return [SUM] if own_splits is None else [SUM, "linear"]


def _sample_sizes(n_rows: int) -> list[int]:
    if n_rows <= NOT_MANY_MORE:
        return [n_rows]
    counts = [FIRST_SAMPLE, min(FIRST_SAMPLE * GROWTH, n_rows)]
    # A further sample must be much cheaper than the final fit.
    while counts[-1] * GROWTH <= n_rows // 2:
        counts.append(counts[-1] * GROWTH)
    return counts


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


def _as_indices(splits: Splits, enough: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The splits that are worth fitting, as `cross_validation_of` takes them."""
    rows, pairs, n_held = np.arange(splits.train.shape[1]), [], 0
    for train, held in zip(*splits, strict=True):
        if train.any() and held.any() and n_held < enough:
            pairs.append((np.repeat(rows, train.astype(int)), np.repeat(rows, held.astype(int))))
            n_held += held.sum()
    return pairs
