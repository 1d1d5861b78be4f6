"""A fitted model's parameters and its quality, as the object that --json prints."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor
from sklearn.metrics import (
    confusion_matrix,
    f1_score,
    get_scorer,
    get_scorer_names,
    make_scorer,
    root_mean_squared_error,
)

from jaxsvm.estimators.classifiers import SVC
from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.evaluation.certainty import coverage, probability_threshold
from jaxsvm.evaluation.chain import Chain
from jaxsvm.evaluation.intervals import blocks_of
from jaxsvm.evaluation.monitoring import is_worse, moved_features
from jaxsvm.evaluation.quality import HeldOutRows, error_of, of_ranking, on_test_rows, or_null
from jaxsvm.fitting.kernel_choice import arguments_of, terms_with_widths, total_gamma
from jaxsvm.primal.pair_loss import pairwise_accuracy
from jaxsvm.selection.scorers import Scoring, is_function, metric_for, name_of

# The arguments of `fit`: X, y and, for a ranking, the queries.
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
    """A fitted model's parameters and errors, from its training rows and some new ones.

    The model is an SVM, a search, a pipeline or a loaded one, and the rows are as it takes them.
    The verdict is by `scoring`, or else by the metric that a tuner aimed at. The intervals allow
    for the test rows' `groups` or `times`. `train` may be None, and the baseline is then the test
    rows' own best constant. A model of the command line is then compared with its earlier test.
    """
    chain = Chain.of(estimator)
    given = {name: rows for name, rows in (("train", train), ("test", test)) if rows is not None}
    if not given:
        raise ValueError("report needs training rows, test rows or both.")
    parts = {
        name: [chain.transform(X), *map(np.asarray, rest)] for name, (X, *rest) in given.items()
    }
    result = _description(chain.svm, np.shape(next(iter(parts.values()))[0])[1])
    earlier = chain.saved.tested if train is None and chain.saved else None
    if isinstance(chain.svm, RankSVM):
        result |= _ranking_quality(chain.last, parts)
    else:
        aim = scoring or getattr(chain.last, "scoring", None) or _metric_of(earlier, chain.svm)
        result |= _quality(chain, parts, None if is_function(aim) else aim, groups, times)
        if test is not None and is_function(aim):
            # The caller's function takes the caller's model, and a tuner's what it was given.
            model, (X, y) = (estimator, test) if scoring else (chain.last, parts["test"])
            result |= _by_function(aim, model, X, y)
    if train is None and chain.saved:
        # A one-class model's share of outliers says more of the rows than of the model.
        verdict = None if is_outlier_detector(chain.svm) else is_worse(result, earlier)
        result |= {"earlier": earlier, "is_worse": verdict}
        result["moved_columns"] = moved_features(chain.saved, parts["test"][0])
    return result | _search(chain.search)


def _description(svm: BaseEstimator, n_features: int) -> dict[str, Any]:
    """The entries that every report has, with nothing yet in those that need rows."""
    result: dict[str, Any] = {"params": params_of(svm)}
    result["n_support"] = len(svm.support_) if hasattr(svm, "support_") else None
    if hasattr(svm, "landmarks_"):
        result["n_landmarks"] = svm.landmarks_.shape[0]
    result |= {"n_features": n_features, "status": str(svm.report_.status)}
    result |= {"n_train": 0, "n_test": 0, "train_error": None, "test_error": None}
    result |= {"test_error_interval": None, "baseline_error": None, "test_metrics": None}
    return result


def _metric_of(earlier: dict[str, Any] | None, svm: BaseEstimator) -> Scoring | None:
    """The metric that a saved model was judged by, where its name still stands for that."""
    name = earlier["judged_by"] if earlier else None
    if earlier and name == "f1":  # of the class that was rare in training
        return make_scorer(f1_score, pos_label=earlier["rarer_class"])
    is_quantile = getattr(svm, "quantile", 0.5) != 0.5
    return name if name in get_scorer_names() and not is_quantile else None


def _by_function(function: Scoring, model: Any, X: Any, y: ArrayLike) -> dict[str, Any]:
    metric = metric_for(function, None, None)
    score = metric.of_model(model, X, np.asarray(y), np.ones(np.shape(y)[0]))
    # It may ask of a model what a constant cannot give.
    unknown = dict.fromkeys(("baseline_score", "gain_interval", "beats_baseline"))
    return {"judged_by": metric.name, "test_score": or_null(score)} | unknown


def params_of(svm: BaseEstimator) -> dict[str, Any]:
    """A fitted SVM's kernel and numbers, as JSON takes them."""
    own, kernel = svm.get_params(), svm._fitted.kernel
    params = {name: own[name] for name in ("C", "nu", "epsilon") if name in own}
    params |= {} if own.get("quantile", 0.5) == 0.5 else {"quantile": own["quantile"]}
    params |= {"loss": own["loss"]} if isinstance(svm, SVC) and svm.loss != "hinge" else {}
    if terms := terms_with_widths(kernel):
        params = {"kernel": " + ".join(term.name for term in terms)} | params
        params |= {"gamma": total_gamma(terms)} | {f"{t.name}_weight": t.weight for t in terms}
    elif (named := arguments_of(kernel)) is None:
        params["kernel"] = repr(kernel)
    else:
        params = {"kernel": named["kernel"]} | params | vars(kernel) | named
        if "gamma" in named:  # as it was given, where σ would round it
            params["gamma"] = vars(svm).get("_gamma") or named["gamma"]
    # JSON has no infinity.
    return {
        k: "inf" if np.all(v == math.inf) else np.asarray(v).tolist() for k, v in params.items()
    }


def _grid_search(search: BaseEstimator) -> dict[str, Any]:
    """The error is a loss itself, such as the MSE, or else what a score lacks of 1."""
    score, scoring = getattr(search, "best_score_", math.nan), search.scoring
    if search.multimetric_:
        scoring = scoring.get(search.refit) if isinstance(scoring, dict) else search.refit
    sign = 1 if scoring is None or math.isnan(score) else getattr(get_scorer(scoring), "_sign", 0)
    result: dict[str, Any] = {"points_tried": len(search.cv_results_["params"])}
    if scoring is not None and not math.isnan(score):
        result |= {"scoring": str(scoring), "validation_score": float(score)}
    # Nothing says what a function's best value is.
    return {"validation_error": or_null((sign > 0) - score) if sign else None} | result


def _search(search: BaseEstimator | None) -> dict[str, Any]:
    if search is None:
        return {}
    if hasattr(search, "cv_results_"):
        return _grid_search(search)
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
    chain: Chain,
    parts: Mapping[str, Rows],
    scoring: Scoring | None,
    groups: ArrayLike | None,
    times: ArrayLike | None,
) -> dict[str, Any]:
    svm, result = chain.last, probability_threshold(chain.svm)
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
        y_train = parts.get("train", parts["test"])[1]
        earlier = {} if "train" in parts else getattr(chain.saved, "tested", None) or {}
        test = HeldOutRows(X, y, predicted, blocks, is_dependent, earlier.get("rarer_class"))
        result |= on_test_rows(svm, test, y_train, scoring) | coverage(chain, X, y)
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


def _ranking_quality(svm: BaseEstimator, parts: Mapping[str, Rows]) -> dict[str, Any]:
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
