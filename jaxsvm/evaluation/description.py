"""The report's entries that need no rows: a model's parameters, and the search that chose them."""

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer

from jaxsvm.estimators.classifiers import SVC
from jaxsvm.evaluation.chain import kernel_of
from jaxsvm.evaluation.quality import or_null
from jaxsvm.fitting.kernel_choice import arguments_of, terms_with_widths, total_gamma
from jaxsvm.selection.scorers import name_of


def model_entries(svm: BaseEstimator) -> dict[str, Any]:
    """Return a fitted SVM's parameters, its size and its solver's status."""
    entries = {
        "params": params_of(svm),
        "status": str(svm.report_.status),
        "n_support": len(svm.support_) if hasattr(svm, "support_") else None,
    }
    if hasattr(svm, "landmarks_"):
        entries["n_landmarks"] = svm.landmarks_.shape[0]
    return entries


def params_of(svm: BaseEstimator) -> dict[str, Any]:
    """Return a fitted SVM's kernel and hyperparameters, as values that JSON can hold."""
    given, kernel = svm.get_params(), kernel_of(svm)
    params = {name: given[name] for name in ("C", "nu", "epsilon") if name in given}
    if given.get("quantile", 0.5) != 0.5:
        params["quantile"] = given["quantile"]
    if isinstance(svm, SVC) and svm.loss != "hinge":
        params["loss"] = svm.loss
    if terms := terms_with_widths(kernel):
        params = {"kernel": " + ".join(term.name for term in terms)} | params
        params |= {"gamma": total_gamma(terms)} | {f"{t.name}_weight": t.weight for t in terms}
    elif named := arguments_of(kernel):
        params = {"kernel": named["kernel"]} | params | vars(kernel) | named
        if "gamma" in named:
            # The estimator has γ as it was given, which a round trip through σ would not keep.
            params["gamma"] = vars(svm).get("_gamma") or named["gamma"]
    else:
        params["kernel"] = repr(kernel)
    return {
        name: "inf" if np.all(value == math.inf) else np.asarray(value).tolist()
        for name, value in params.items()
    }


def search_entries(search: BaseEstimator) -> dict[str, Any]:
    """Return what a tuner or a grid search tried, and how its best point validated."""
    if hasattr(search, "cv_results_"):
        return _grid_entries(search)
    entries: dict[str, Any] = {
        "validation_loss": or_null(search.best_loss_),
        "points_tried": len(search.history_),
    }
    if getattr(search, "scoring", None):
        entries |= {
            "scoring": str(name_of(search.scoring)[0]),
            "validation_score": or_null(search.best_score_),
            "threshold": getattr(search, "threshold_", None),
        }
    if search.kernel == "auto":
        entries["candidates"] = [c | {"loss": or_null(c["loss"])} for c in search.candidates_]
    return entries


def _grid_entries(search: BaseEstimator) -> dict[str, Any]:
    """Return a grid's entries. Its error is a loss such as the MSE, or what a score lacks of 1."""
    score, scoring = getattr(search, "best_score_", math.nan), search.scoring
    if search.multimetric_:
        scoring = scoring.get(search.refit) if isinstance(scoring, dict) else search.refit
    entries: dict[str, Any] = {
        "validation_error": or_null(1 - score),
        "points_tried": len(search.cv_results_["params"]),
    }
    if scoring is not None and not math.isnan(score):
        # A plain function has no sign, and nothing says what its best value is.
        errors = {1: or_null(1 - score), -1: or_null(0 - score)}
        entries["validation_error"] = errors.get(getattr(get_scorer(scoring), "_sign", 0))
        entries |= {"scoring": str(scoring), "validation_score": float(score)}
    return entries
