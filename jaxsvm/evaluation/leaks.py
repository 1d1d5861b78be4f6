"""Whether a random split flatters a model, because rows of one group or one time are alike."""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _num_samples

from jaxsvm.evaluation.intervals import blocks_of, interval
from jaxsvm.evaluation.splits import copies, hold_out
from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.frames import Frame
from jaxsvm.preprocessing.remarks import Remarks, TableError
from jaxsvm.selection.splitters import GroupFolds

# A column could be groups if it has so many values, none of them in more than this share of the
# rows, and if at least this share of the rows have a value that repeats.
FEWEST_GROUPS, LARGEST_GROUP, LEAST_REPEATED = 8, 0.2, 0.5
# Fewer whole numbers than this are a count if one is so many times as common as the average.
# Holding out the commonest values of a count tests extrapolation, and not new groups.
COUNT_VALUES, UNEVEN = 30, 2.0
# The columns that are tried, and the rows of each fit.
MOST_COLUMNS, MOST_ROWS = 12, 6000
N_FOLDS = 4
# A split is much worse if its loss is so many times the random split's, and is above that by so
# many standard errors, and by this share of a constant prediction's.
MUCH_WORSE, STANDARD_ERRORS, LEAST_SHARE = 1.5, 2.0, 0.02
# A first fold that is worse by this factor has the other folds fitted too.
SUSPECT = 1.25


class Leak(NamedTuple):
    kind: str  # "group" or "time"
    column: str
    random_error: float
    error: float


class LeakCheck(NamedTuple):
    """An error is the share of rows that are wrong, or for a regression 1 − R²."""

    error_by_split: dict[str, float]
    leak: Leak | None  # the split that is much worse than a random one, if there is one


def check_leaks(
    estimator: BaseEstimator, X: object, y: ArrayLike, columns: object = None, seed: int = 0
) -> LeakCheck:
    """Score an estimator's settings under a random split, and under each that a column suggests.

    `columns` is a frame with a row for each of X's, and by default X itself. A tuner must be
    fitted, and is not tuned again. The estimator stays as it is.
    """
    y, table = np.asarray(y), Frame(X if columns is None else columns)
    if len(table.rows) != len(y) or _num_samples(X) != len(y):
        raise ValueError("X, y and columns must have the same number of rows.")
    splitter = _Splitter(_fitter(estimator), X, y, is_regressor(estimator), seed)
    same, leaks = copies(table.table), []
    errors: dict[str, float] = {}
    for kind, name, keys in _suspects(table):
        rows = splitter.sample(keys if kind == "group" else same)
        found = splitter.compare(rows, same, keys, is_time=kind == "time")
        if found is not None:
            random, error, ratio = found
            errors = {"random": errors.get("random", random)} | errors | {f"{kind} {name}": error}
            leaks += [(ratio, Leak(kind, name, random, error))] if ratio else []
    # Groups that were entered one after another also look like times.
    grouped = {leak.column for _, leak in leaks if leak.kind == "group"}
    leaks = [pair for pair in leaks if pair[1].kind == "group" or pair[1].column not in grouped]
    return LeakCheck(errors, max(leaks)[1] if leaks else None)


def _fitter(estimator: BaseEstimator) -> Callable[[object, np.ndarray], BaseEstimator]:
    """It fits the chosen settings. Probabilities would only cost time."""
    if isinstance(estimator, Pipeline):
        *steps, (name, last) = estimator.steps
        plain = clone(Pipeline([*steps, (name, getattr(last, "best_estimator_", last))]))
        return lambda X, y: clone(plain).fit(X, y)
    if getattr(estimator, "n_landmarks", None) and hasattr(estimator, "refitted"):
        return estimator.refitted
    plain = clone(getattr(estimator, "best_estimator_", estimator))
    if getattr(plain, "probability", None) is True and not plain.class_weight:
        plain.set_params(probability=False)
    return lambda X, y: clone(plain).fit(X, y)


def _suspects(table: Frame) -> list[tuple[str, str, np.ndarray]]:
    """Columns that could be times or groups, with a key for each row. The likeliest come first."""
    found: list[tuple[float, str, str, np.ndarray]] = []
    for position, name in enumerate(table.names):
        cells = table.cells(position, name)
        is_number = cells.values.dtype.kind in "iuf"
        values = cells.values.to_numpy(float, na_value=np.nan) if is_number else _dates(cells)
        if values is not None:
            # Numbers that only rise down the table are a time, or a count of its rows.
            is_time = not is_number or bool((np.diff(values) >= 0).all())
            if is_time and len(np.unique(values)) >= FEWEST_GROUPS:
                found.append((0, "time", name, np.nan_to_num(values, nan=-np.inf)))
            if not is_number or (np.nan_to_num(values) % 1).any():
                continue
        codes = cells.codes + 1
        sizes = np.bincount(codes)
        is_fine = np.count_nonzero(sizes) >= FEWEST_GROUPS and sizes.max() <= LARGEST_GROUP * len(
            codes
        )
        unevenness = sizes.max() / sizes[sizes > 0].mean()
        is_count = is_number and np.count_nonzero(sizes) < COUNT_VALUES and unevenness > UNEVEN
        if is_fine and not is_count and (sizes[codes] > 1).mean() >= LEAST_REPEATED:
            # Codes before numbers, and then those whose groups are most alike in size.
            found.append((1 + is_number - 1 / (1 + unevenness), "group", name, codes))
    return [suspect[1:] for suspect in sorted(found, key=operator.itemgetter(0))[:MOST_COLUMNS]]


def _dates(cells: Cells) -> np.ndarray | None:
    if cells.is_listed:
        return None
    try:
        column = Date.infer(cells, day_first=None)
        return None if column is None else column.numbers(column.read(cells, Remarks()))
    except TableError:  # such as an order of day and month that is unclear
        return None


@dataclasses.dataclass
class _Splitter:
    fit: Callable[[object, np.ndarray], BaseEstimator]
    X: object
    y: np.ndarray
    is_regression: bool
    seed: int
    _losses: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)

    def sample(self, groups: np.ndarray) -> np.ndarray:
        """Whole groups, since thinning them would hide their leak."""
        rank = np.random.default_rng(self.seed).permutation(groups.max() + 1)[groups]
        last = np.sort(rank)[: MOST_ROWS + 1][-1]
        return np.flatnonzero(rank <= last if len(rank) <= MOST_ROWS else rank < last)

    def compare(
        self, rows: np.ndarray, same: np.ndarray, keys: np.ndarray, is_time: bool
    ) -> tuple[float, float, float] | None:
        """The errors of a random split and of this one, and their losses' ratio if it is a leak."""
        y, keys = self.y[rows], keys[rows]
        if min(len(np.unique(own)) for own in (same[rows], keys)) < N_FOLDS:
            return None
        folds = GroupFolds(N_FOLDS, not self.is_regression, self.seed)
        at_random = [held for _, held in folds.split(rows, y, same[rows])]
        if is_time:
            by_key = [np.flatnonzero(hold_out(len(rows), 1 / N_FOLDS, times=keys))]
        else:
            by_key = [held for _, held in folds.split(rows, y, keys)]
        for count in (1, N_FOLDS):
            usual, losses = (self._pooled(rows, split[:count]) for split in (at_random, by_key))
            if np.isnan(losses).all() or np.isnan(usual).all():
                return None
            if np.nanmean(losses) <= SUSPECT * np.nanmean(usual):
                break
        (own, reference), (error, random) = zip(
            *(self._error(y, part) for part in (losses, usual)), strict=True
        )
        held = ~np.isnan(losses)
        blocks = blocks_of(int(held.sum()), **{"times" if is_time else "groups": keys[held]})
        low, high = interval(lambda kept: losses[held][kept].mean(), blocks) or (-np.inf, np.inf)
        # In logarithms, since a few groups often hold most of the loss.
        least = LEAST_SHARE * self._of_a_constant(y)
        if own <= max(MUCH_WORSE * reference, reference + least):
            return random, error, 0.0
        reference, luck = max(reference, least), np.nanstd(usual) / np.isfinite(usual).sum() ** 0.5
        noise = np.hypot((high - low) / 4 / own, luck / reference)
        return random, error, own / reference * (np.log(own / reference) > STANDARD_ERRORS * noise)

    def _pooled(self, rows: np.ndarray, folds: list[np.ndarray]) -> np.ndarray:
        """Each row's loss when its fold is held out; NaN for the other rows."""
        losses = np.full(len(rows), np.nan)
        for held in folds:
            train, test = np.delete(rows, held), rows[held]
            if not len(test) or len(np.unique(self.y[train])) < 2:
                continue
            if (key := train.tobytes()) not in self._losses:
                model = self.fit(_safe_indexing(self.X, train), self.y[train])
                predicted, y = model.predict(_safe_indexing(self.X, test)), self.y[test]
                self._losses[key] = (predicted - y) ** 2.0 if self.is_regression else predicted != y
            losses[held] = self._losses[key]
        return losses

    def _error(self, y: np.ndarray, losses: np.ndarray) -> tuple[float, float]:
        """The mean loss, and the same in the report's unit."""
        mean, spread = (
            float(np.nanmean(losses)),
            y[~np.isnan(losses)].var() if self.is_regression else 1,
        )
        return mean, mean / float(spread or 1)

    def _of_a_constant(self, y: np.ndarray) -> float:
        counts = np.unique(y, return_counts=True)[1]
        return float(y.var() if self.is_regression else 1 - counts.max() / len(y))
