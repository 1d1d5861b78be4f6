"""A fitted model's parameters and its quality, as the object that --json prints."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor
from sklearn.metrics import confusion_matrix, root_mean_squared_error
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.evaluation.intervals import blocks_of
from jaxsvm.evaluation.quality import HeldOutRows, error_of, of_ranking, on_test_rows, or_null
from jaxsvm.fitting.kernel_choice import arguments_of
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.selection.scorers import Scoring, name_of

# The arguments of `fit`: X, y and, for a ranking, the queries.
Rows = Sequence[Any]


def report(
    estimator: BaseEstimator,
    train: Rows,
    test: Rows | None = None,
    *,
    scoring: Scoring | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> dict[str, Any]:
    """For a fitted SVM, tuner or `SweepCV`, with the rows that it was fitted on and some new ones.

    The verdict is by `scoring`, or else by the metric that a tuner aimed at. The intervals allow
    for the test rows' `groups` or `times`.
    """
    check_is_fitted(estimator)
    svm = getattr(estimator, "best_estimator_", estimator)
    parts = {"train": train} | ({} if test is None else {"test": test})
    parts = {name: [X, *map(np.asarray, rest)] for name, (X, *rest) in parts.items()}
    result: dict[str, Any] = {"params": params_of(svm)}
    result["n_support"] = len(svm.support_) if hasattr(svm, "support_") else None
    if hasattr(svm, "landmarks_"):
        result["n_landmarks"] = svm.landmarks_.shape[0]
    result |= {"n_features": np.shape(train[0])[1], "status": str(svm.report_.status)}
    result |= {"n_train": 0, "n_test": 0, "train_error": None, "test_error": None}
    result |= {"test_error_interval": None, "baseline_error": None, "test_metrics": None}
    if isinstance(svm, RankSVM):
        return result | _ranking_quality(svm, parts) | _search(estimator)
    scoring = scoring or (
        getattr(estimator, "scoring", None) if hasattr(estimator, "history_") else None
    )
    return result | _quality(svm, parts, scoring, groups, times) | _search(estimator)


def params_of(svm: BaseEstimator) -> dict[str, Any]:
    """A fitted SVM's kernel and numbers, as JSON takes them."""
    own, kernel = svm.get_params(), svm._fitted.kernel
    params = {name: own[name] for name in ("C", "nu", "epsilon") if name in own}
    params |= {} if own.get("quantile", 0.5) == 0.5 else {"quantile": own["quantile"]}
    if (named := arguments_of(kernel)) is None:
        params["kernel"] = repr(kernel)
    else:
        params = {"kernel": named["kernel"]} | params | vars(kernel) | named
        if "gamma" in named:  # as it was given, where σ would round it
            params["gamma"] = vars(svm).get("_gamma") or named["gamma"]
    # JSON has no infinity.
    return {
        k: "inf" if np.all(v == math.inf) else np.asarray(v).tolist() for k, v in params.items()
    }


def _search(search: BaseEstimator) -> dict[str, Any]:
    if hasattr(search, "cv_results_"):
        n_points = len(search.cv_results_["params"])
        return {"validation_error": 1 - float(search.best_score_), "points_tried": n_points}
    if not hasattr(search, "history_"):
        return {}
    result: dict[str, Any] = {
        "validation_loss": or_null(search.best_loss_),
        "points_tried": len(search.history_),
    }
    if getattr(search, "scoring", None):
        result |= {
            "scoring": str(name_of(search.scoring)[0]),
            "validation_score": or_null(search.best_score_),
        }
        result["threshold"] = getattr(search, "threshold_", None)
    if search.kernel == "auto":
        result["candidates"] = [c | {"loss": or_null(c["loss"])} for c in search.candidates_]
    return result


def _quality(
    svm: BaseEstimator,
    parts: Mapping[str, Rows],
    scoring: Scoring | None,
    groups: ArrayLike | None,
    times: ArrayLike | None,
) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for part, (X, y) in parts.items():
        predicted = svm.predict(X)
        result |= {f"n_{part}": len(predicted), f"{part}_error": error_of(svm, predicted, y)}
        if is_regressor(svm):
            result[f"{part}_rmse"] = float(root_mean_squared_error(y, predicted))
    if "test" in parts:
        blocks, is_dependent = (
            blocks_of(len(predicted), groups, times),
            groups is not None or times is not None,
        )
        result |= on_test_rows(
            svm, HeldOutRows(X, y, predicted, blocks, is_dependent), parts["train"][1], scoring
        )
    if is_outlier_detector(svm):
        shares = (0, 0.01, 0.05, 0.5, 1)
        quantiles = np.quantile(svm.decision_function(X), shares).tolist()
        result["score_quantiles"] = {
            f"{share:.0%}": value for share, value in zip(shares, quantiles, strict=True)
        }
    if is_classifier(svm):
        classes = np.union1d(svm.classes_, y)
        table = confusion_matrix(y, predicted, labels=classes)
        result |= {"classes": classes.tolist(), "confusion": table.tolist()}
    return result


def _ranking_quality(svm: RankSVM, parts: Mapping[str, Rows]) -> dict[str, Any]:
    """An error is the share of pairs that are out of order."""
    result: dict[str, Any] = {}
    for part, (X, y, groups) in parts.items():
        scores, (queries, names) = svm.predict(X), pd.factorize(groups)
        accuracy = pairwise_accuracy(y, scores, queries)
        result |= {f"n_{part}": len(y), f"n_{part}_queries": len(names)}
        result[f"{part}_error"] = or_null(1 - accuracy)
    if result.get("test_error") is None:
        return result
    return result | of_ranking(y, scores, queries, accuracy)
