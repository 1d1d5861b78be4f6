"""Whether a random split flatters a model, because rows of one group or one time are alike."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from jaxsvm.evaluation.chain import is_file_model
from jaxsvm.evaluation.intervals import blocks_of, interval
from jaxsvm.evaluation.splits import copies, hold_out
from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.frames import Frame
from jaxsvm.preprocessing.remarks import Remarks, TableError
from jaxsvm.rows.matrix import count_rows, suits_dense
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


class _Findings(NamedTuple):
    error_by_split: dict[str, float]
    leak: Leak | None  # the split that is much worse than a random one, if there is one


class LeakCheck(_Findings):
    """The pair of `error_by_split` and `leak`. `skipped` says why any split was not tried.

    An error is the share of rows that are wrong, or for a regression 1 − R².
    """

    skipped: dict[str, str]


class _Suspect(NamedTuple):
    """A column that could be groups or times, with a key for each row."""

    likelihood: float
    kind: str
    name: str
    keys: np.ndarray


def check_leaks(
    estimator: BaseEstimator, X: Any, y: ArrayLike, columns: Any = None, seed: int = 0
) -> LeakCheck:
    """Score an estimator's settings under a random split, and under each that a column suggests.

    `columns` is a table with a row for each of X's, and by default X itself. A tuner must be
    fitted, and is not tuned again. The estimator stays as it is. A split whose fits fail is
    skipped, since the check is only advice.
    """
    y, columns = np.asarray(y), X if columns is None else columns
    if is_file_model(estimator):
        if isinstance(columns, str | os.PathLike):
            raise TypeError("With a path as X, give columns=jaxsvm.io.read_data(path).features.")
        estimator, X = estimator.estimator, estimator.transform(X)
    if not count_rows(X) == count_rows(columns) == len(y):
        raise ValueError("X, y and columns must have the same number of rows.")
    skipped: dict[str, str] = {}
    suspects = _suspects(columns, y, is_regressor(estimator), skipped)
    splitter = _Splitter(estimator, X.tocsr() if sparse.issparse(X) else X, y, seed)
    errors: dict[str, float] = {}
    leaks = []
    for place, (_, kind, name, keys) in enumerate(suspects):
        split = f"{kind} {name}"
        if place >= MOST_COLUMNS:
            skipped[split] = f"only the {MOST_COLUMNS} likeliest columns are tried"
            continue
        try:
            random, error, ratio = splitter.compare(keys, is_time=kind == "time")
        except Exception as failure:  # a user's estimator may raise anything
            skipped[split] = str(failure)
            continue
        errors = {"random": errors.get("random", random)} | errors | {split: error}
        leaks += [(ratio, Leak(kind, name, random, error))] if ratio else []
    # Groups that were entered one after another also look like times.
    grouped = {leak.column for _, leak in leaks if leak.kind == "group"}
    leaks = [pair for pair in leaks if pair[1].kind == "group" or pair[1].column not in grouped]
    check = LeakCheck(errors, max(leaks)[1] if leaks else None)
    check.skipped = skipped
    return check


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


def _suspects(
    columns: Any, y: np.ndarray, is_regression: bool, skipped: dict[str, str]
) -> list[_Suspect]:
    """The likeliest come first. Columns that cannot be read are added to `skipped`."""
    if sparse.issparse(columns):
        if not suits_dense(columns := sparse.csr_array(columns)):
            skipped["every column"] = "X is wide and sparse, so give the likely ones as columns"
            return []
        columns = columns.toarray()
    table, found = Frame(columns), []
    for position, name in enumerate(table.names):
        try:
            cells = table.cells(position, name)
            if (codes := _as_groups(cells)) is not None:
                found.append(_Suspect(_likeness(codes, y, is_regression), "group", name, codes))
            if (times := _as_times(cells)) is not None:
                # Dates that repeat are tried as times, and not also as groups.
                found = [own for own in found if own.name != name or cells.is_typed]
                found.append(_Suspect(np.inf, "time", name, times))
        except TableError as error:  # such as an order of day and month that is unclear
            skipped[f"time {name}"] = str(error)
    return sorted(found, key=lambda suspect: -suspect.likelihood)


def _as_times(cells: Cells) -> np.ndarray | None:
    """Dates are times, and so are numbers that only rise down the table."""
    if cells.values.dtype.kind in "iuf":
        times = cells.values.to_numpy(float, na_value=np.nan)
        if not (np.diff(times) >= 0).all():
            return None
    elif not cells.is_listed and (column := Date.infer(cells, day_first=None)):
        times = column.numbers(column.read(cells, Remarks()))
    else:
        return None
    # A row with no date is only trained on.
    return np.nan_to_num(times, nan=-np.inf) if len(np.unique(times)) >= FEWEST_GROUPS else None


def _as_groups(cells: Cells) -> np.ndarray | None:
    """Words or whole numbers could be groups if they have many values, and most repeat."""
    is_number = cells.values.dtype.kind in "iuf"
    if is_number and (cells.values.to_numpy(float, na_value=0) % 1).any():
        return None
    codes = cells.codes + 1
    sizes = np.bincount(codes)
    n_groups, largest = np.count_nonzero(sizes), sizes.max() / len(codes)
    is_fine = n_groups >= FEWEST_GROUPS and largest <= LARGEST_GROUP
    is_count = is_number and n_groups < COUNT_VALUES and largest * n_groups > UNEVEN
    is_repeated = (sizes[codes] > 1).mean() >= LEAST_REPEATED
    return codes if is_fine and is_repeated and not is_count else None


def _likeness(codes: np.ndarray, y: np.ndarray, is_regression: bool) -> float:
    """The mean square of the targets between the groups. Groups leak only if theirs are alike."""
    targets = pd.DataFrame(y) if is_regression else pd.get_dummies(y)
    groups = (targets - targets.mean()).groupby(codes)
    return float((groups.sum() ** 2).sum(axis=1).div(groups.size()).mean())


@dataclasses.dataclass
class _Splitter:
    """It fits the estimator under splits, and remembers the losses of each."""

    estimator: BaseEstimator
    X: Any
    y: np.ndarray
    seed: int
    _losses: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def is_regression(self) -> bool:
        return is_regressor(self.estimator)

    @functools.cached_property
    def records(self) -> np.ndarray:
        return copies(self.X, self.y)

    def _sample(self, groups: np.ndarray) -> np.ndarray:
        """Whole groups, since thinning them would hide their leak."""
        rank = np.random.default_rng(self.seed).permutation(groups.max() + 1)[groups]
        last = np.sort(rank)[: MOST_ROWS + 1][-1]
        return np.flatnonzero(rank <= last if len(rank) <= MOST_ROWS else rank < last)

    def compare(self, keys: np.ndarray, is_time: bool) -> tuple[float, float, float]:
        """The errors of a random split and of this one, and their losses' ratio if it is a leak."""
        rows = self._sample(self.records if is_time else keys)
        y, keys = self.y[rows], keys[rows]
        folds = GroupFolds(N_FOLDS, not self.is_regression, self.seed)
        at_random = [held for _, held in folds.split(rows, y, self.records[rows])]
        if is_time:
            by_key = [np.flatnonzero(hold_out(len(rows), 1 / N_FOLDS, times=keys))]
        else:
            by_key = [held for _, held in folds.split(rows, y, keys)]
        for count in (1, N_FOLDS):
            usual, losses = (self._pooled(rows, split[:count]) for split in (at_random, by_key))
            if np.isnan(losses).all() or np.isnan(usual).all():
                raise ValueError("Its training rows have only one value of the target.")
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
                known, new = (_safe_indexing(self.X, side) for side in (train, test))
                if get_tags(self.estimator).input_tags.pairwise:
                    known, new = (_safe_indexing(side, train, axis=1) for side in (known, new))
                model = _fitter(self.estimator)(known, self.y[train])
                predicted, y = model.predict(new), self.y[test]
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
