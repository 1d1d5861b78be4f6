"""The model that is saved: the tested one, fitted once more on all the rows.

The tested parameters suit only the scale on which they were tested, so the refit keeps that scale
and adds the features that the test rows bring. If those rows are of a new kind, the whole command
is also run on all the rows, and cross-validation chooses between the two.
"""

import contextlib
import copy
import warnings
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import BaseEstimator

from jaxsvm.cli.defaults import scoring_for
from jaxsvm.cli.estimators import fit_again, fit_estimator, folds_for, largest_nu
from jaxsvm.cli.flags import CLASSIFIERS, REGRESSORS
from jaxsvm.cli.rows import rows_of, time_column, with_ceilings
from jaxsvm.cli.splits import keys_of
from jaxsvm.cli.tested_scale import clip_far_values, kernel_params, with_scales_of
from jaxsvm.evaluation.chain import best_of, kernel_of
from jaxsvm.evaluation.summary import Rows
from jaxsvm.fitting.kernel_choice import terms_with_widths
from jaxsvm.io.dataset import Dataset, Schema
from jaxsvm.io.file_model import FileModel
from jaxsvm.kernels import Stationary
from jaxsvm.preprocessing.remarks import Remarks
from jaxsvm.rows.matrix import stacked_rows
from jaxsvm.selection.conformal import HeldOut, Intervals
from jaxsvm.selection.scorers import name_of

# The test rows are of a new kind if FEWEST_NEW of them have a new class, or if that many and
# NEW_SHARE of them have a new or far value in one feature. Fewer could not fill five folds.
FEWEST_NEW, NEW_SHARE = 5, 0.02
# A validation loss is noisy, so the bolder of two choices needs under this share of the other's.
CLEARLY_LOWER = 0.9


class _RefitPlan(NamedTuple):
    """A way to make the saved model: a fitted estimator's settings, and all the rows encoded."""

    options: Namespace
    estimator: BaseEstimator
    params: dict[str, Any]  # These replace some of the estimator's settings.
    schema: Schema
    rows: Rows
    training_rows: Rows  # These are the same rows, with any far values clipped.
    keys: np.ndarray  # These are the rows' groups or times, for the folds.

    def fit(self, chosen: np.ndarray | slice) -> BaseEstimator:
        """Return an SVM with these settings, fitted on the chosen rows."""
        rows = [None if part is None else part[chosen] for part in self.training_rows]
        return fit_again(self.options, self.estimator, rows, self.keys[chosen], self.params)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the indices of each fold's training rows and held-out rows."""
        return list(folds_for(self.options).split(self.rows[0], self.rows[1], self.keys))

    def loss(self, train: np.ndarray, held: np.ndarray) -> float:
        """Return the validation loss of one split, or NaN if the settings cannot be fitted."""
        with contextlib.suppress(ValueError):
            return _loss(self.options, self.fit(train), [part[held] for part in self.rows])
        return np.nan

    def intervals(self, svm: BaseEstimator) -> Intervals | None:
        """Return the prediction intervals of `svm`, which is the fit of all the rows."""
        X, y = self.rows
        with warnings.catch_warnings(action="ignore"):  # The fit of all the rows has given them.
            held = HeldOut.by_fitting(self.fit, X, self.splits())
        return Intervals.of(svm, X, y.astype(float), np.ones(len(y)), held)


def refit(options: Namespace, tested: FileModel, data: Dataset, is_test: np.ndarray) -> FileModel:
    """Return a model of all of `data`, given the `tested` one, which did not see `is_test`."""
    schema = data.schema.fit(data.features, not options.no_scale, Remarks())
    best, n_far = _as_tested(options, tested, schema, data, is_test)
    y = best.rows[1]
    is_new = ~np.isin(y, tested.classes_) if options.type in CLASSIFIERS else np.False_
    if is_new.any() and options.time:
        # Folds by time might never train on a late class, so its rows get random times.
        shuffled = np.random.default_rng(options.seed).permutation(best.keys)
        best = best._replace(keys=np.where(is_new, shuffled, best.keys))
    if is_new.any() and options.type == "nu-svc":
        # A rare class may need a lower ν, but one under half the tested value would overfit.
        nu = best_of(tested.estimator).nu
        best.params["nu"] = float(np.clip(largest_nu(y), nu / 2, nu))

    # Even one row of a new class voids a threshold that was tuned for some metric.
    has_new_class = is_new.sum() >= (1 if options.scoring else FEWEST_NEW)
    if has_new_class:
        best = _against_new_run(_for_more_classes(options, y), best, schema, data, bar=1.0)
    elif n_far >= max(FEWEST_NEW, NEW_SHARE * is_test.sum()) and options.type != "one-class":
        best = _against_new_run(options, best, schema, data, bar=CLEARLY_LOWER)

    # A class that began late looks like the start of a trend, which would in time take every row.
    schema = with_ceilings(options, best.schema, data, reach=0)
    if not has_new_class and kernel_of(best.estimator).is_linear:
        schema = best.schema
    elif not has_new_class and _follows_trend(best, schema, data):
        schema = with_ceilings(options, best.schema, data)
    svm = best.fit(slice(None))
    return FileModel(svm, schema, intervals=best.intervals(svm) if tested.intervals else None)


def joined(options: Namespace, training: Dataset, test: Dataset) -> Dataset:
    """Return the rows of the training file, followed by those of the test file."""
    labels = queries = None
    if isinstance(training.features, pd.DataFrame):
        features = pd.concat([training.features, test.features], ignore_index=True)
    else:
        features = stacked_rows([training.features, test.features])
    if options.type != "one-class":
        labels = np.append(np.asarray(training.labels), np.asarray(test.labels))
    if training.queries is not None:
        more = np.full(test.features.shape[0], "") if test.queries is None else test.queries
        # Two files may each number their queries from 1, but a group is the same in both.
        prefix = "test " if options.type == "rank" else ""
        queries = np.append(training.queries.astype(str), np.char.add(prefix, more.astype(str)))
    return Dataset(features, labels, training.schema, queries=queries)


def _as_tested(
    options: Namespace, tested: FileModel, schema: Schema, data: Dataset, is_test: np.ndarray
) -> tuple[_RefitPlan, int]:
    """Return the tested settings for all the rows, and the most far values in a feature or in y."""
    schema = with_scales_of(tested.schema, schema)
    X, y, *queries = rows = rows_of(options, schema, data)
    kernel = kernel_of(tested.estimator)
    clipped, n_far = clip_far_values(X, is_test)
    # A far row is merely alone under a stationary kernel, but under others it outweighs the rest.
    X = X if isinstance(kernel, Stationary) or terms_with_widths(kernel) else clipped
    if options.type in REGRESSORS:
        clipped, n_far_targets = clip_far_values(y[:, None].astype(float), is_test)
        n_far = max(n_far, n_far_targets)
        # Only the loss on landmarks is squared, which lets a far target outweigh the rest.
        y = clipped[:, 0] if options.landmarks else y
    params, keys = kernel_params(kernel, tested.schema, schema), keys_of(options, data)
    plan = _RefitPlan(options, tested.estimator, params, schema, rows, (X, y, *queries), keys)
    return plan, n_far


def _for_more_classes(options: Namespace, y: np.ndarray) -> Namespace:
    """Return the options with a metric that suits these classes, since F1 is for two only."""
    options = copy.copy(options)
    if name_of(options.scoring)[0] == "f1":
        options.scoring = "f1_macro"
    options.scoring, _ = scoring_for(options, y)
    return options


def _against_new_run(
    options: Namespace, old: _RefitPlan, schema: Schema, data: Dataset, bar: float
) -> _RefitPlan:
    """Run the command on all the rows, and return the better of that and `old`.

    The new run wins if its validation loss is under `bar` times the old one's, over the folds
    that both can fit.
    """
    rows = rows_of(options, schema, data)
    # The winner's last fit gives its warnings, and the loser's would only mislead.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        estimator = fit_estimator(options, rows, old.keys)
        new = _RefitPlan(options, estimator, {}, schema, rows, rows, old.keys)
        old = old._replace(options=options)
        losses = np.array([(old.loss(*split), new.loss(*split)) for split in old.splits()])
        old_loss, new_loss = losses[np.isfinite(losses).all(axis=1)].sum(axis=0)
        if new_loss < bar * old_loss or np.isnan(losses[:, 0]).all():
            return new
    return old


def _follows_trend(best: _RefitPlan, capped: Schema, data: Dataset) -> bool:
    """Return whether the latest quarter of the rows is clearly better predicted if time goes on.

    The earlier rows are fitted, and the latest are predicted with their own dates and with those
    capped at the last earlier one. The ceilings in `capped` show which columns measure time.
    """
    options, columns = best.options, getattr(capped, "columns", [])
    clocks = [column.name for column in columns if getattr(column, "ceiling", None) is not None]
    if not clocks or options.type == "one-class":
        return False
    times = data.features[time_column(options, data) or clocks[0]]
    is_late = (times.rank(pct=True) > 0.75).to_numpy()
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        svm, late = best.fit(~is_late), data.take(is_late)
        capped = with_ceilings(options, best.schema, data.take(~is_late), reach=0)
        with_trend = _loss(options, svm, rows_of(options, best.schema, late))
        return with_trend < CLEARLY_LOWER * _loss(options, svm, rows_of(options, capped, late))
    return False


def _loss(options: Namespace, svm: BaseEstimator, rows: Rows) -> float:
    """Return a loss on held-out rows that no single one of them can dominate."""
    if options.type == "rank":
        return 1 - svm.score(*rows)
    y, predicted = rows[1], svm.predict(rows[0])
    if options.type in REGRESSORS:
        return metrics.mean_pinball_loss(y, predicted, alpha=options.quantile or 0.5)
    if options.balanced or options.scoring not in (None, "accuracy"):
        return 1 - metrics.balanced_accuracy_score(y, predicted)
    return 1 - metrics.accuracy_score(y, predicted)
