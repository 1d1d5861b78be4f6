"""The report on a fitted model, which is the object that --json prints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from sklearn import metrics
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor

from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.evaluation.certainty import coverage_entry, threshold_entry
from jaxsvm.evaluation.chain import Chain, best_of
from jaxsvm.evaluation.description import model_entries, search_entries
from jaxsvm.evaluation.intervals import blocks_of
from jaxsvm.evaluation.monitoring import is_worse, moved_features
from jaxsvm.evaluation.quality import (
    Entries,
    HeldOutRows,
    error_of,
    held_out_entries,
    or_null,
    ranking_entries,
)
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.selection.scorers import Scoring, is_function, metric_for

# These are the arguments of `fit`: X, y and, for a ranking, the queries.
Rows = Sequence[Any]


def report(
    estimator: BaseEstimator,
    train: Rows | None,
    test: Rows | None = None,
    *,
    scoring: Scoring | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> dict[str, Any]:
    """Report a fitted model's parameters, its errors, and whether it beats a constant prediction.

    Parameters
    ----------
    estimator : estimator
        A fitted SVM, tuner, search or pipeline, or a loaded model.
    train : tuple or None
        The training rows (X, y), or (X, y, queries) for a ranking. If it is None, the baseline is
        the test rows' own best constant, and a model that the command line saved is compared with
        its earlier test, as by `jaxsvm evaluate`.
    test : tuple, optional
        Rows that the model has not learnt from, in the same form.
    scoring : str or callable, optional
        The metric of the verdict. By default it is the one that a tuner aimed at, or else the
        accuracy or R².
    groups, times : array-like of shape (n_test_rows,), optional
        The test rows' groups or times. The intervals then allow for rows that are alike.

    Returns
    -------
    dict
        The object that `--json` prints. Its keys include `params`, `train_error`, `test_error`,
        `test_error_interval`, `test_metrics` and `beats_baseline`, and the manual's page on the
        command line lists them all.
    """
    chain, parts = Chain.of(estimator), {}
    for name, rows in (("train", train), ("test", test)):
        if rows is not None:
            parts[name] = [X := chain.transform(rows[0]), *map(np.asarray, rows[1:])]
    if not parts:
        raise ValueError("report needs training rows, test rows or both.")
    svm, is_follow_up = best_of(chain.last), train is None and chain.saved is not None
    earlier = chain.saved.tested if is_follow_up else None
    entries = model_entries(svm) | {"n_features": np.shape(X)[1], "n_train": 0, "n_test": 0}
    entries |= dict.fromkeys(
        ("train_error", "test_error", "test_error_interval", "baseline_error", "test_metrics")
    )
    aim = scoring or getattr(chain.last, "scoring", None) or _earlier_scoring(earlier, svm)
    if isinstance(svm, RankSVM):
        entries |= _ranking_errors(chain.last, parts)
    else:
        entries |= _errors(chain, parts, None if is_function(aim) else aim, groups, times, earlier)
        if test is not None and is_function(aim):
            # The caller's function takes the caller's model, and a tuner's takes what it was given.
            model, rows = (estimator, test) if scoring else (chain.last, parts["test"])
            entries |= _function_entries(aim, model, *rows)
    if is_follow_up:
        entries |= {
            "earlier": earlier,
            # A one-class model's share of outliers says more of the rows than of the model.
            "is_worse": None if is_outlier_detector(svm) else is_worse(entries, earlier),
            "moved_columns": moved_features(chain.saved, X),
        }
    return entries if chain.search is None else entries | search_entries(chain.search)


def _earlier_scoring(earlier: Entries | None, svm: BaseEstimator) -> Scoring | None:
    """Return the metric that a saved model was judged by, if its name is enough to make it."""
    name = earlier["judged_by"] if earlier else None
    if earlier and name == "f1":
        return metrics.make_scorer(metrics.f1_score, pos_label=earlier["rarer_class"])
    is_quantile = getattr(svm, "quantile", 0.5) != 0.5
    return name if name in metrics.get_scorer_names() and not is_quantile else None


def _function_entries(function: Scoring, model: Any, X: Any, y: ArrayLike) -> Entries:
    """Return the score by a plain function. It may ask for what a constant cannot give."""
    metric = metric_for(function, None, None)
    score = metric.of_model(model, X, np.asarray(y), np.ones(np.shape(y)[0]))
    unknown = dict.fromkeys(("baseline_score", "gain_interval", "beats_baseline"))
    return {"judged_by": metric.name, "test_score": or_null(score)} | unknown


def _errors(
    chain: Chain,
    parts: dict[str, list[Any]],
    scoring: Scoring | None,
    groups: ArrayLike | None,
    times: ArrayLike | None,
    earlier: Entries | None,
) -> Entries:
    """Return the error on each part, and the details of the last, which is any test rows."""
    svm, entries = chain.last, threshold_entry(best_of(chain.last))
    for part, (X, y) in parts.items():
        predicted = svm.predict(X)
        entries[f"n_{part}"] = len(predicted)
        entries[f"{part}_error"] = or_null(error_of(svm, predicted, y))
        if is_regressor(svm):
            entries[f"{part}_rmse"] = float(metrics.root_mean_squared_error(y, predicted))
    if "test" in parts:
        test = HeldOutRows(
            X,
            y,
            predicted,
            blocks=blocks_of(len(predicted), groups, times),
            is_dependent=groups is not None or times is not None,
            rarer_class=earlier.get("rarer_class") if earlier else None,
        )
        y_train = parts["train"][1] if "train" in parts else y
        entries |= held_out_entries(svm, test, y_train, scoring) | coverage_entry(chain, X, y)
    if is_outlier_detector(svm):
        scores = svm.decision_function(X)
        entries["score_quantiles"] = {
            f"{percent}%": float(np.percentile(scores, percent)) for percent in (0, 1, 5, 50, 100)
        }
    if is_classifier(svm):
        classes = np.union1d(svm.classes_, y)
        confusion = metrics.confusion_matrix(y, predicted, labels=classes)
        entries |= {"classes": classes.tolist(), "confusion": confusion.tolist()}
    return entries


def _ranking_errors(svm: BaseEstimator, parts: dict[str, list[Any]]) -> Entries:
    """Return each part's share of pairs that are out of order, and any test rows' metrics."""
    entries: Entries = {}
    for part, (X, y, groups) in parts.items():
        scores, (queries, names) = svm.predict(X), pd.factorize(groups)
        accuracy = pairwise_accuracy(y, scores, queries)
        entries |= {
            f"n_{part}": len(y),
            f"n_{part}_queries": len(names),
            f"{part}_error": or_null(1 - accuracy),
        }
    if entries.get("test_error") is not None:
        entries |= ranking_entries(y, scores, queries, accuracy)
    return entries
