"""A command's result, as the object that --json prints."""

import math
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.metrics import root_mean_squared_error

from jaxsvm import kernels
from jaxsvm.cli import ranking
from jaxsvm.cli.quality import error_of, finite, on_test_rows
from jaxsvm.estimators.kernel_choice import ALL_NAMES


def _params(svm: Any) -> dict[str, Any]:
    own, kernel = svm.get_params(), getattr(svm, "_kernel", kernels.Linear())
    params: dict[str, Any] = {"kernel": ALL_NAMES[type(kernel)]}
    params |= {name: own[name] for name in ("C", "nu", "epsilon") if name in own}
    params |= vars(kernel)
    if isinstance(kernel, kernels.RBF | kernels.Exponential):
        params["gamma"] = vars(svm).get("_gamma") or kernel.gamma
    # JSON has no infinity.
    return {
        k: "inf" if np.all(v == math.inf) else np.asarray(v).tolist() for k, v in params.items()
    }


def _search(options: Namespace, tuned: Any) -> dict[str, Any]:
    result = {"validation_loss": finite(tuned.best_loss_), "points_tried": len(tuned.history_)}
    if options.scoring:
        result |= {"scoring": options.scoring, "validation_score": finite(tuned.best_score_)}
        result["threshold"] = getattr(tuned, "threshold_", None)
    if options.kernel == "auto":
        candidates = [c | {"loss": finite(c["loss"])} for c in tuned.candidates_]
        return result | {"candidates": candidates}
    return result


def summarise(options: Namespace, estimator: Any, parts: dict[str, Any]) -> dict[str, Any]:
    """`parts` holds the arguments of `fit` for "train" and perhaps for "test"."""
    svm = getattr(estimator, "best_estimator_", estimator)
    result = {"type": options.type, "params": _params(svm)}
    result["n_support"] = len(svm.support_) if hasattr(svm, "support_") else None
    if hasattr(svm, "landmarks_"):
        result["n_landmarks"] = svm.landmarks_.shape[0]
    result |= {"n_features": parts["train"][0].shape[1], "status": str(svm.report_.status)}
    result |= {"n_train": 0, "n_test": 0, "train_error": None, "test_error": None}
    result |= {"test_error_interval": None, "baseline_error": None, "test_metrics": None}
    is_rank = options.type == "rank"
    result |= ranking.quality(svm, parts) if is_rank else _quality(options, svm, parts)
    if options.command == "tune":
        result |= _search(options, estimator)
    if options.command == "sweep":
        result["validation_error"] = 1 - float(estimator.best_score_)
        result["points_tried"] = len(estimator.cv_results_["params"])
    return result


def _quality(options: Namespace, svm: Any, parts: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for part, (X, y) in parts.items():
        predicted = svm.predict(X)
        result |= {f"n_{part}": X.shape[0]}
        result[f"{part}_error"] = error_of(options, predicted, y)
        if options.type.endswith("svr"):
            result[f"{part}_rmse"] = float(root_mean_squared_error(y, predicted))
    if "test" in parts:
        result |= on_test_rows(options, svm, X, y, predicted, parts["train"][1])
    if options.type.endswith("svc"):
        classes = np.union1d(svm.classes_, y)
        table = np.zeros((len(classes), len(classes)), int)
        np.add.at(table, (np.searchsorted(classes, y), np.searchsorted(classes, predicted)), 1)
        result |= {"classes": classes.tolist(), "confusion": table.tolist()}
    return result
