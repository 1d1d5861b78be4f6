"""Whether a random split flatters a model, because rows of one group or one period are alike."""

import os
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from jaxsvm.evaluation.chain import best_of, is_file_model
from jaxsvm.evaluation.intervals import blocks_of, jackknife
from jaxsvm.evaluation.splits import copies, hold_out
from jaxsvm.evaluation.suspects import Suspect, suspects_in
from jaxsvm.rows.matrix import count_rows
from jaxsvm.selection.splitters import GroupFolds

# These bound the check's time. With four folds, each holds out a quarter, as a command does.
MOST_COLUMNS, MOST_ROWS, N_FOLDS = 12, 6000, 4
# A split shows a leak if its loss is this many times the random split's, and exceeds that by this
# share of a constant prediction's. A smaller difference would not change anybody's plans.
MUCH_WORSE, LEAST_SHARE = 1.5, 0.02


class Leak(NamedTuple):
    """A split by one column whose error is much worse than that of a random split."""

    kind: str  # It is "group" or "time".
    column: str
    random_error: float
    error: float


class _Findings(NamedTuple):
    error_by_split: dict[str, float]
    leak: Leak | None


class LeakCheck(_Findings):
    """The result of `check_leaks`, which also unpacks as the pair (error_by_split, leak).

    Attributes
    ----------
    error_by_split : dict
        The error under "random" and under each split such as "group patient". An error is the
        share of rows that are wrong, or for a regression 1 − R².
    leak : Leak or None
        The `kind`, `column`, `random_error` and `error` of the worst leak, if there is one.
    skipped : dict
        The reason for each split that was not tried.
    """

    skipped: dict[str, str]


def check_leaks(
    estimator: BaseEstimator, X: Any, y: ArrayLike, columns: Any = None, seed: int = 0
) -> LeakCheck:
    """Compare a random split with a split by each column that could be groups or times.

    The estimator's settings are fitted under each split. If one is much worse than the random
    split, the model relies on having seen other rows of the same group or period. The check is
    only advice, so a split whose fits fail is skipped.

    Parameters
    ----------
    estimator : estimator
        It is cloned, and stays as it is. A tuner, alone or in a pipeline, must be fitted, and is
        not tuned again.
    X : array-like, sparse matrix or frame
        The rows, as `estimator` takes them.
    y : array-like of shape (n_rows,)
        The targets.
    columns : frame or array-like, optional
        The table in which to look for groups and times, with a row for each of X's. By default it
        is X.
    seed : int, default=0
        The seed of the folds, and of the sample that is taken of a large table.

    Returns
    -------
    LeakCheck
        It has `error_by_split`, the worst `leak` or None, and the splits that were `skipped`.
    """
    y, columns = np.asarray(y), X if columns is None else columns
    if is_file_model(estimator):
        if isinstance(columns, str | os.PathLike):
            raise TypeError("With a path as X, give columns=jaxsvm.io.read_data(path).features.")
        estimator, X = estimator.estimator, estimator.transform(X)
    if not count_rows(X) == count_rows(columns) == len(y):
        raise ValueError("X, y and columns must have the same number of rows.")
    suspects, skipped = suspects_in(columns, y, is_regressor(estimator))
    trials = _Trials(estimator, X.tocsr() if sparse.issparse(X) else X, y, seed)
    errors: dict[str, float] = {}
    leaks: dict[Leak, float] = {}
    for suspect in suspects[:MOST_COLUMNS]:
        split = f"{suspect.kind} {suspect.column}"
        try:
            random_error, error, ratio = trials.compare(suspect)
        except Exception as failure:  # A user's estimator may raise anything.
            skipped[split] = str(failure)
            continue
        errors.setdefault("random", random_error)
        errors[split] = error
        if ratio:
            leaks[Leak(suspect.kind, suspect.column, random_error, error)] = ratio
    for kind, column, *_ in suspects[MOST_COLUMNS:]:
        skipped[f"{kind} {column}"] = f"only the {MOST_COLUMNS} likeliest columns are tried"
    # Groups that were entered one after another also look like times.
    grouped = {leak.column for leak in leaks if leak.kind == "group"}
    distinct = [leak for leak in leaks if leak.kind == "group" or leak.column not in grouped]
    check = LeakCheck(errors, max(distinct, key=lambda leak: (leaks[leak], leak), default=None))
    check.skipped = skipped
    return check


class _Trials:
    """Fits of an estimator's settings under many splits of one table."""

    def __init__(self, estimator: BaseEstimator, X: Any, y: np.ndarray, seed: int) -> None:
        self.estimator, self.X, self.y, self.seed = estimator, X, y, seed
        self.is_regression = is_regressor(estimator)
        self.records: np.ndarray | None = None
        # The columns share their random split, so each fit's losses are kept, by its training rows.
        self.known_losses: dict[bytes, np.ndarray] = {}

    def compare(self, suspect: Suspect) -> tuple[float, float, float]:
        """Return the errors of a random split and of this one, and their losses' ratio.

        The ratio is 0 unless this split shows a leak.
        """
        if self.records is None:
            self.records = copies(self.X, self.y)
        is_time = suspect.kind == "time"
        rows = self._sample(self.records if is_time else suspect.keys)
        y, keys = self.y[rows], suspect.keys[rows]
        folds = GroupFolds(N_FOLDS, not self.is_regression, self.seed)
        at_random = [held for _, held in folds.split(rows, y, self.records[rows])]
        if is_time:
            by_key = [np.flatnonzero(hold_out(len(rows), 1 / N_FOLDS, times=keys))]
        else:
            by_key = [held for _, held in folds.split(rows, y, keys)]
        # The other folds are fitted only if the first is at least halfway to being much worse.
        for count in (1, N_FOLDS):
            usual, losses = (self._losses(rows, split[:count]) for split in (at_random, by_key))
            if np.isnan(losses).all() or np.isnan(usual).all():
                raise ValueError("Its training rows have only one value of the target.")
            if np.nanmean(losses) <= (1 + MUCH_WORSE) / 2 * np.nanmean(usual):
                break
        is_held = ~np.isnan(losses)
        blocks = blocks_of(int(is_held.sum()), **{"times" if is_time else "groups": keys[is_held]})
        constant = y.var() if self.is_regression else 1 - np.unique_counts(y).counts.max() / len(y)
        ratio = _leak_ratio(losses[is_held], blocks, usual[~np.isnan(usual)], float(constant))
        return self._error(y, usual), self._error(y, losses), ratio

    def _sample(self, groups: np.ndarray) -> np.ndarray:
        """Return up to `MOST_ROWS` rows in whole groups, since thinning those would hide a leak."""
        turns = np.random.default_rng(self.seed).permutation(groups.max() + 1)[groups]
        first_left_out = np.sort(turns)[MOST_ROWS] if len(turns) > MOST_ROWS else np.inf
        return np.flatnonzero(turns < first_left_out)

    def _losses(self, rows: np.ndarray, folds: list[np.ndarray]) -> np.ndarray:
        """Return each row's loss when its fold is held out, or NaN if it is in none of them."""
        losses = np.full(len(rows), np.nan)
        for held in folds:
            train, test = np.delete(rows, held), rows[held]
            if len(test) and len(np.unique(self.y[train])) > 1:
                if (key := train.tobytes()) not in self.known_losses:
                    self.known_losses[key] = self._fit_and_test(train, test)
                losses[held] = self.known_losses[key]
        return losses

    def _fit_and_test(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Return the squared error of each test row, or whether its class is wrong."""
        known, new = _safe_indexing(self.X, train), _safe_indexing(self.X, test)
        if get_tags(self.estimator).input_tags.pairwise:
            known, new = _safe_indexing(known, train, axis=1), _safe_indexing(new, train, axis=1)
        predicted = _refitted(self.estimator, known, self.y[train]).predict(new)
        return (
            (predicted - self.y[test]) ** 2.0 if self.is_regression else predicted != self.y[test]
        )

    def _error(self, y: np.ndarray, losses: np.ndarray) -> float:
        """Return the mean loss as the report gives it, which for a regression is 1 − R²."""
        unit = y[~np.isnan(losses)].var() if self.is_regression else 1
        return float(np.nanmean(losses) / (unit or 1))


def _refitted(estimator: BaseEstimator, X: Any, y: np.ndarray) -> BaseEstimator:
    """Return a fit of these rows with the estimator's settings, or those that it chose."""
    if isinstance(estimator, Pipeline):
        *steps, (name, last) = estimator.steps
        return clone(Pipeline([*steps, (name, best_of(last))])).fit(X, y)
    if getattr(estimator, "n_landmarks", None) and hasattr(estimator, "refitted"):
        # A model on landmarks has no argument for its threshold, so only its tuner can repeat it.
        return estimator.refitted(X, y)
    plain = clone(best_of(estimator))
    if getattr(plain, "probability", None) is True and not plain.class_weight:
        plain.set_params(probability=False)  # Probabilities would only cost time.
    return plain.fit(X, y)


def _leak_ratio(
    losses: np.ndarray, blocks: np.ndarray, usual: np.ndarray, of_a_constant: float
) -> float:
    """Return the ratio of a split's mean loss to the `usual` one if it shows a leak, and else 0.

    The ratio must be large, and two standard errors above 1. That is tested in logarithms, since
    a few groups often hold most of the loss.
    """
    mean, least = losses.mean(), LEAST_SHARE * of_a_constant
    if mean <= max(MUCH_WORSE * usual.mean(), usual.mean() + least):
        return 0.0
    reference = max(usual.mean(), least)
    low, high = jackknife(lambda kept: losses[kept].mean(), blocks) or (-np.inf, np.inf)
    # An interval of 95% is about four standard errors wide.
    noise = np.hypot((high - low) / 4 / mean, usual.std() / len(usual) ** 0.5 / reference)
    return mean / reference if np.log(mean / reference) > 2 * noise else 0.0
