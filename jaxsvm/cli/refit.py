"""The model that is saved: the tested one, fitted once more on all the rows.

The tested parameters suit only the scale on which they were tested, so the refit keeps that scale
and adds the features that the test rows bring. If those rows are of a new kind, the whole command
is also run on all the rows, and cross-validation chooses between the two.
"""

import contextlib
import copy
import warnings
from argparse import Namespace
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator

from jaxsvm.cli.defaults import scoring_for
from jaxsvm.cli.estimators import best_of, fitted, folds_for, kernel_of, largest_nu, refitted
from jaxsvm.cli.rows import keys_of, rows_of, stopped, time_column
from jaxsvm.cli.tested_scale import kernel_params, pulled_in, with_scales_of
from jaxsvm.evaluation.summary import Rows
from jaxsvm.fitting.kernel_choice import terms_with_widths
from jaxsvm.io.dataset import Dataset, Schema
from jaxsvm.io.file_model import FileModel
from jaxsvm.kernels import Linear, Stationary
from jaxsvm.preprocessing.remarks import Remarks
from jaxsvm.selection.conformal import HeldOut, Intervals
from jaxsvm.selection.scorers import name_of

# The test rows are of a new kind if so many have a new class, or if so many and this share of them
# have a new or far value in one feature.
FEWEST_NEW, NEW_SHARE = 5, 0.02
# A validation loss is noisy, so the bolder choice needs under this share of the other's.
CLEARLY_LOWER = 0.9
# The share of the rows from which a trend is learnt, to be tried on the later ones.
EARLY_SHARE = 0.75


@dataclass
class _Recipe:
    """A way to the saved model: a fitted estimator's settings, and an encoding of all the rows."""

    estimator: BaseEstimator
    schema: Schema
    rows: Rows
    training_rows: Rows  # the same, with any far values pulled in
    params: dict[str, Any] = field(default_factory=dict)

    def fit(self, options: Namespace, keys: np.ndarray, some: np.ndarray | slice) -> BaseEstimator:
        rows = [None if part is None else part[some] for part in self.training_rows]
        return refitted(options, self.estimator, rows, keys[some], self.params)

    def intervals(
        self, options: Namespace, keys: np.ndarray, svm: BaseEstimator
    ) -> Intervals | None:
        """For `svm`, its fit of all the rows. The tested model's are for other features."""
        X, y = self.rows
        splits = folds_for(options).split(X, y, keys)
        with warnings.catch_warnings(action="ignore"):  # the fit of all the rows has given them
            held = HeldOut.by_fitting(partial(self.fit, options, keys), X, splits)
        return Intervals.of(svm, X, y.astype(float), np.ones(len(y)), held)

    def losses(self, options: Namespace, keys: np.ndarray) -> np.ndarray:
        """The validation loss in each fold, or NaN where the settings cannot be fitted."""
        folds = folds_for(options)
        losses = np.full(folds.n_splits, np.nan)
        for k, (train, held) in enumerate(folds.split(self.rows[0], self.rows[1], keys)):
            with contextlib.suppress(ValueError):
                svm = self.fit(options, keys, train)
                losses[k] = _loss(options, svm, [part[held] for part in self.rows])
        return losses


def refit(options: Namespace, tested: FileModel, data: Dataset, is_test: np.ndarray) -> FileModel:
    """A model of all of `data`, given the `tested` one, which did not see the rows `is_test`."""
    schema = data.schema.fit(data.features, not options.no_scale, Remarks())
    best, n_far = _as_tested(options, tested, schema, data, is_test)
    keys, y = keys_of(options, data), best.rows[1]
    n_new = np.sum(~np.isin(y, tested.classes_)) if options.type.endswith("svc") else 0
    if n_new and options.time:
        # Folds by time might never train on a late class, so its rows are dealt among them.
        dealt = np.random.default_rng(options.seed).permutation(keys)
        keys = np.where(np.isin(y, tested.classes_), keys, dealt)
    if n_new and options.type == "nu-svc":
        # A rare class may need a lower ν, but one under half the tested would overfit.
        nu = best_of(tested.estimator).nu
        best.params["nu"] = float(np.clip(largest_nu(y), nu / 2, nu))

    # Even one row of a new class voids a threshold that was tuned for some metric.
    if has_new_class := n_new >= (1 if options.scoring else FEWEST_NEW):
        best = _better(_for_more_classes(options, y), best, schema, data, keys, bar=1.0)
    elif n_far >= max(FEWEST_NEW, NEW_SHARE * is_test.sum()) and options.type != "one-class":
        best = _better(options, best, schema, data, keys, CLEARLY_LOWER)

    # A class that began late looks like the start of a trend, which would in time take every row.
    schema = stopped(options, best.schema, data, reach=0)
    if not has_new_class and isinstance(kernel_of(best.estimator), Linear):
        schema = best.schema
    elif not has_new_class and _follows_trend(options, best, schema, data, keys):
        schema = stopped(options, best.schema, data)
    svm = best.fit(options, keys, slice(None))
    return FileModel(svm, schema, intervals=tested.intervals and best.intervals(options, keys, svm))


def _better(
    options: Namespace, old: _Recipe, schema: Schema, data: Dataset, keys: np.ndarray, bar: float
) -> _Recipe:
    """A new run on all the rows if its validation loss is under `bar` times `old`'s, else `old`."""
    rows = rows_of(options, schema, data)
    # The winner's last fit gives its warnings, and the loser's would only mislead.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        new = _Recipe(fitted(options, rows, keys), schema, rows, rows)
        losses = np.array([own.losses(options, keys) for own in (old, new)])
        old_loss, new_loss = losses[:, np.isfinite(losses).all(axis=0)].sum(axis=1)
        return new if new_loss < bar * old_loss or np.isnan(losses[0]).all() else old
    return old


def _follows_trend(
    options: Namespace, best: _Recipe, schema: Schema, data: Dataset, keys: np.ndarray
) -> bool:
    """Whether a fit of the earlier rows predicts the latest clearly better if time goes on.

    `schema` is that of `best` with its clocks stopped, which shows the columns that are clocks.
    """
    columns = getattr(schema, "columns", [])
    clocks = [column.name for column in columns if getattr(column, "ceiling", None) is not None]
    if not clocks or options.type == "one-class":
        return False
    times = data.features[time_column(options, data) or clocks[0]]
    is_late = (times.rank(pct=True) > EARLY_SHARE).to_numpy()
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        svm, late = best.fit(options, keys, ~is_late), data.take(is_late)
        schemas = best.schema, stopped(options, best.schema, data.take(~is_late), reach=0)
        going, halted = (_loss(options, svm, rows_of(options, own, late)) for own in schemas)
        return going < CLEARLY_LOWER * halted
    return False


def _as_tested(
    options: Namespace, tested: FileModel, schema: Schema, data: Dataset, is_test: np.ndarray
) -> tuple[_Recipe, int]:
    """The tested settings for all the rows, and the most far values that one feature or y has."""
    schema = with_scales_of(tested.schema, schema)
    X, y, *queries = rows = rows_of(options, schema, data)
    kernel = kernel_of(tested.estimator)
    near_X, n_far = pulled_in(X, is_test)
    # A far row is merely alone under a stationary kernel, but under others it outweighs the rest.
    X = X if isinstance(kernel, Stationary) or terms_with_widths(kernel) else near_X
    if options.type.endswith("svr"):
        near_y, n_far_targets = pulled_in(y[:, None].astype(float), is_test)
        # Only the loss on landmarks is squared, which lets a far target outweigh the rest.
        y, n_far = near_y[:, 0] if options.landmarks else y, max(n_far, n_far_targets)
    params = kernel_params(kernel, tested.schema, schema)
    return _Recipe(tested.estimator, schema, rows, (X, y, *queries), params), n_far


def _for_more_classes(options: Namespace, y: np.ndarray) -> Namespace:
    """The options with the metric that these classes call for. F1 is of two classes only."""
    options = copy.copy(options)
    options.scoring = "f1_macro" if name_of(options.scoring)[0] == "f1" else options.scoring
    options.scoring, _ = scoring_for(options, y)
    return options


def _loss(options: Namespace, svm: BaseEstimator, rows: Rows) -> float:
    """A loss on held-out rows, which no single one of them can dominate."""
    if options.type == "rank":
        return 1 - svm.score(*rows)
    y, predicted = rows[1], svm.predict(rows[0])
    if options.type.endswith("svr"):
        return metrics.mean_pinball_loss(y, predicted, alpha=options.quantile or 0.5)
    is_plain = not options.balanced and options.scoring in (None, "accuracy")
    return 1 - (metrics.accuracy_score if is_plain else metrics.balanced_accuracy_score)(
        y, predicted
    )
