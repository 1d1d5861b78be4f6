"""A tuner's search, which is a series of descents called stages.

Each kernel that is asked for gets a stage on a first sample of the rows. The best goes on to larger
samples, and then to a width for each feature if that is asked for. `kernel="auto"` takes its kernel
from `evidence.py`, so its descent moves only C, ε and the ratio of the class weights.
"""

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
from jaxsvm.runtime import sizes
from jaxsvm.selection import losses
from jaxsvm.selection.descent import Descent, descend
from jaxsvm.selection.evidence import Evidence, columns_of
from jaxsvm.selection.folds import Pairs, Splits
from jaxsvm.selection.in_primal import suits_primal_fits
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.objective import Objective
from jaxsvm.selection.samples import first_splits, sampling_order
from jaxsvm.selection.space import Hyperparameters, Space
from jaxsvm.selection.starts import SUM, SearchStart
from jaxsvm.selection.validation import CrossValidation, cross_validation_of
from jaxsvm.solvers.settings import Settings

# The first sample has this many rows, or all of them if they are not many more. Each later sample
# is GROWTH times as large, and starts near its optimum, so it gets few steps.
FIRST_SAMPLE, NOT_MANY_MORE, GROWTH, LATER_STEPS = 1536, 2048, 8, 4
# The remaining splits are left out once this many rows are held out, since the loss is then precise
# enough to choose by. A score that chooses nothing needs fewer rows.
ENOUGH_HELD_OUT, ENOUGH_TO_SCORE = 4000, 1500
# A classifier that is only scored is fitted to this tolerance, which moves no score visibly.
SCORING_TOL = 0.03
# The widths of the features are held together this strongly if there is one feature for each
# informative row, which is one that is wrong or nearly so.
POOLING = 0.015
# This share of the rows counts as informative where the loss is not an error rate.
INFORMATIVE_SHARE = 0.15
# With fewer rows than this for each column, kernel="auto" also tries plain kernels.
FEW_PER_COLUMN = 15


class Stage(NamedTuple):
    """One descent on one sample, and what it found."""

    start: SearchStart
    per_feature: bool
    rows: np.ndarray  # The caller's index of each row of the sample.
    splits: Pairs
    validation: CrossValidation
    found: Descent

    @property
    def loss(self) -> float:
        """The validation loss of the best point."""
        return float(self.found.loss)

    @property
    def kernel(self) -> Kernel:
        """The kernel of the best point, with its scalars as Python's floats."""
        return jax.tree.map(
            lambda leaf: leaf if np.ndim(leaf) else float(leaf), self.found.point.kernel
        )

    @property
    def family(self) -> str | Kernel:
        """The kernel as the caller named it. A learnt sum goes by the names of its terms."""
        if self.start.family != SUM:
            return self.start.family
        return " + ".join(term.name for term in terms_with_widths(self.kernel))

    def row_splits(self) -> Pairs:
        """Return the splits as indices of the caller's rows."""
        return [(self.rows[train], self.rows[held]) for train, held in self.splits]


@dataclasses.dataclass
class Search:
    """What a search is asked to try, on which data, and the stages that it has run."""

    X: Table
    y: np.ndarray
    weights: np.ndarray  # The rows' weights in the fits.
    own_weights: np.ndarray  # The caller's, without any class weights.
    loss_weights: np.ndarray  # The rows' weights in the validation loss.
    splits: Splits
    n_classes: int | None
    loss: str | Loss | None
    is_shifted: bool  # Whether a threshold is chosen afterwards, so that the loss must ignore it.
    seed: int
    tol: float
    settings: Settings
    starts: list[SearchStart]  # There is one for each kernel that is asked for.
    max_steps: int
    per_feature: bool
    # If given, this scores a stage, and chooses among the points that the descents try.
    preference: Callable[[Stage], float] | None = None

    def __post_init__(self) -> None:
        self.stages: list[Stage] = []
        strata = self.y if self.n_classes else np.zeros(len(self.y), int)
        self.order = sampling_order(self.splits, self.weights > 0, strata, self.seed)

    def run(self) -> Stage:
        """Run the search, and return its last stage, which holds the result.

        It leaves the first sample's stages in `candidates`, and the best of them in `winner`.
        """
        starts, max_steps = self.starts, self.max_steps
        if self.per_feature and not allows_widths(self.X):
            raise ValueError("per_feature=True needs dense data, and X is too wide and sparse.")
        first, *later = _sample_sizes(len(self.order))
        if len(starts) == 1 and self._suits_primal(starts[0].point):
            # Time is then linear in the rows, so no sample is needed. A large C is slow, so it is
            # tried only if the slope leads there.
            smaller = [other for other in starts[0].others if other["C"] < starts[0].point.C]
            starts, first, later = [starts[0]._replace(others=smaller)], len(self.order), []
        for start in starts:
            if start.family == SUM:
                self._try_learnt_kernel(start, first, max_steps)
            else:
                self._descend(start, first, max_steps)
        self.candidates = list(self.stages)
        best = self.winner = self._best_of(self.candidates)

        if best.start.family == SUM:
            return self._score_on_more_rows(best, later[0]) if later else best
        for n_rows in later:
            best = self._go_on(best, n_rows, min(LATER_STEPS, max_steps))
        if self.per_feature:
            best = self._give_widths(best, (later or [first])[0], max_steps)
        return best

    def _suits_primal(self, point: Hyperparameters) -> bool:
        counts = (len(self.order), len(self.splits.train))
        return (self.n_classes or 2) == 2 and suits_primal_fits(
            point, self.X, *counts, self.settings
        )

    def _try_learnt_kernel(self, start: SearchStart, n_rows: int, max_steps: int) -> None:
        """Try the sum before its widths are learnt, and then descend with the learnt ones."""
        rows = self.order[: FIRST_SAMPLE * GROWTH]
        X, n_classes = tidy(self.X[rows], dense=True), self.n_classes or 0
        evidence = Evidence(X, self.y[rows], self.own_weights[rows], n_classes, self.seed)
        plain, learnt = evidence.climb(max_steps, self.settings.deadline)
        self._descend(start.with_kernel(plain), n_rows, max_steps=0)
        self._descend(start.with_kernel(learnt), n_rows, max_steps, per_feature=True)

    def _score_on_more_rows(self, last: Stage, n_rows: int) -> Stage:
        """Score a learnt kernel on a larger sample, with C and the class ratio drawn back.

        The descent saw only the first sample, and its start came from the evidence of many more
        rows. So each number returns towards its start, by up to the root of the samples' ratio.
        A descent that went far, as it does for groups or wild targets, keeps most of its move.
        """
        point, factor = last.found.point, math.sqrt(n_rows / len(last.rows))
        start, found = last.start.point.by_name(), point.by_name()
        drawn_back = {
            name: np.clip(start[name], found[name] / factor, found[name] * factor)
            for name in found.keys() & {"C", "class_ratio"}
        }
        last = last._replace(found=last.found._replace(point=point._replace(**drawn_back)))
        return self._go_on(last, n_rows, max_steps=0, only_scores=True)

    def _give_widths(self, last: Stage, n_rows: int, max_steps: int) -> Stage:
        """Give each feature its own width, and descend on them all."""
        point = last.found.point
        kernel = jax.tree.map(lambda leaf: np.full(self.X.shape[1], leaf), point.kernel)
        found = last.found._replace(point=point._replace(kernel=kernel))
        last = last._replace(found=found, per_feature=True)
        return self._go_on(last, n_rows, max_steps, pooling=self._pooling(last, n_rows))

    def _pooling(self, last: Stage, n_rows: int) -> float:
        """Return how strongly to hold the widths together.

        They overfit as they come to outnumber the held-out rows that are wrong or nearly so.
        """
        is_rate = self.n_classes and not callable(self.loss)
        share = last.loss if is_rate and np.isfinite(last.loss) else INFORMATIVE_SHARE
        # Unequal weights leave fewer rows that count. The fit's weights may only count copies.
        emphasis = self.loss_weights[self.order] / self.weights[self.order]
        n_effective = min(n_rows, ENOUGH_HELD_OUT) * emphasis.mean() ** 2 / (emphasis**2).mean()
        # The exponential kernel divides a feature by σ², and the prior is on that divisor.
        power = 2 if last.start.family == "exponential" else 1
        return POOLING * power**2 * self.X.shape[1] / max(share * n_effective, 1)

    def _go_on(self, last: Stage, n_rows: int, max_steps: int, **options: Any) -> Stage:
        """Descend from the last stage's best point, and keep that stage if no fit converges."""
        start = last.start._replace(point=last.found.point, others=[])
        stage = self._descend(start, n_rows, max_steps, last.per_feature, **options)
        return last if math.isinf(stage.loss) else stage

    def _descend(
        self,
        start: SearchStart,
        n_rows: int,
        max_steps: int,
        per_feature: bool = False,
        pooling: float = 0.0,
        only_scores: bool = False,
    ) -> Stage:
        """Run one stage on a sample of `n_rows`, and add it to `stages`."""
        in_sample, settings = np.isin(np.arange(len(self.y)), self.order[:n_rows]), self.settings
        common_size = sizes.bucket if settings.compiles_solves else None
        kernel, X, y, weights, rows = Training.of(
            start.point.kernel, self.X, self.y, self.weights * in_sample, settings, common_size
        )
        enough = ENOUGH_TO_SCORE if only_scores else ENOUGH_HELD_OUT
        splits = first_splits(self.splits.take(rows), enough)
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
        validation = self._with_own_loss(validation, rows, start.point.quantile)
        space = Space(start.point, inputs.X.dtype, start.bounds, _fixed_parameters(start))
        tol = max(self.tol, SCORING_TOL) if only_scores and self.n_classes else self.tol
        rule = settings.stopping_rule(
            np.asarray(tol, float), len(y), inputs.valid, one_of_many=True
        )
        objective = Objective(validation, space, rule, np.asarray(pooling))

        tried: list[Descent] = []
        found = descend(
            objective, inputs.rows(), start.others, max_steps, settings, visit=tried.append
        )
        stage = Stage(start, per_feature, rows, splits, validation, found)
        others = [stage._replace(found=point._replace(history=found.history)) for point in tried]
        if not self.stages:
            self.first = others[0]  # This is the one point that no held-out row chose.
        # With many classes, a scorer's value takes more fits, so it judges only the stages.
        if self.preference is not None and (self.n_classes or 2) == 2:
            stage = self._best_of([stage, *others])
        self.stages.append(stage)
        return stage

    def _with_own_loss(
        self, validation: CrossValidation, rows: np.ndarray, quantile: float | None
    ) -> CrossValidation:
        """Give a sample's cross-validation the loss and the weights that the tuner aims at."""
        held, loss = rows[validation.rows], validation.loss
        if quantile is not None and loss is losses.absolute_error:
            loss = losses.pinball(float(quantile))
        return dataclasses.replace(
            validation,
            weights=validation.weights * (self.loss_weights[held] / self.weights[held]),
            loss=losses.SHIFTED[loss] if self.is_shifted else loss,
        )

    def _best_of(self, stages: list[Stage]) -> Stage:
        """Choose by `preference` if there is one, and otherwise or in a tie by the loss."""
        scores = np.zeros(len(stages))
        if self.preference is not None and len(stages) > 1:
            scores = np.nan_to_num([self.preference(stage) for stage in stages], nan=-np.inf)
        return stages[np.lexsort(([stage.loss for stage in stages], -scores))[0]]

    def candidate_records(self) -> list[dict[str, Any]]:
        """Return a tuner's `candidates_`."""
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

    def history(self) -> list[dict[str, Any]]:
        """Return a tuner's `history_`: each point's parameters, loss, sample size and stage."""
        return [
            {name: values[step].tolist() for name, values in stage.found.history.params.items()}
            | {"loss": float(loss), "rows": len(stage.rows), "stage": number}
            for number, stage in enumerate(self.stages)
            for step, loss in enumerate(stage.found.history.loss.tolist())
        ]

    def importances(self, stage: Stage) -> np.ndarray:
        """Return each feature's share of the distances that the kernel sees, squared if Euclidean.

        A term of a sum counts by how much its values vary between typical rows.
        """
        X, shares = tidy(self.X, dense=True), np.zeros(self.X.shape[1])
        deviations = abs(X - np.average(X, 0, self.weights))
        for weight, term in terms_of(stage.kernel):
            assert isinstance(term, DistanceKernel)
            power = 1 if isinstance(term, Laplacian) else 2
            own = np.average((deviations * np.asarray(term.scale)) ** power, 0, self.weights)
            if own.any():
                variation = -np.expm1(-(own.sum() ** (1 / power)))
                shares += weight * variation * own / own.sum()
        return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))


def allows_widths(X: Table) -> bool:
    """Return whether the rows can be made dense, as a width for each feature needs."""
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
    """Return the number of rows in each sample, from the first to the largest."""
    if n_rows <= NOT_MANY_MORE:
        return [n_rows]
    counts = [FIRST_SAMPLE, min(FIRST_SAMPLE * GROWTH, n_rows)]
    # A further sample must be much cheaper than the final fit.
    while counts[-1] * GROWTH <= n_rows // 2:
        counts.append(counts[-1] * GROWTH)
    return counts


def _fixed_parameters(start: SearchStart) -> list[str]:
    """Return what a descent leaves alone: a quantile with its ε of 0, and a learnt kernel."""
    fixed = [] if start.point.quantile is None else ["epsilon", "quantile"]
    if start.family == SUM:
        fixed += [name for name in start.point.by_name() if name not in start.point._fields]
    return fixed
