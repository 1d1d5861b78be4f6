"""A command's result, as one object and as a short table."""

import math
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error

from jaxsvm import kernels
from jaxsvm.estimators.kernel_choice import ALL_NAMES

# A wider confusion matrix would not fit a terminal; --json has it whole.
MOST_CLASSES_SHOWN = 12


def printable(label: Any) -> str:
    """On one line, and with nothing that a terminal would take as a command."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def _params(svm: Any) -> dict[str, Any]:
    own = svm.get_params()
    params = {"kernel": ALL_NAMES[type(svm._kernel)]} | {
        k: own[k] for k in ("C", "nu", "epsilon") if k in own
    }
    kernel = svm._kernel
    params |= vars(kernel)
    if isinstance(kernel, kernels.RBF | kernels.Exponential):
        params["gamma"] = svm._gamma or kernel.gamma
    # JSON has no infinity.
    return {
        k: "inf" if np.all(v == math.inf) else np.asarray(v).tolist() for k, v in params.items()
    }


def _errors(options: Namespace, part: str, predicted: np.ndarray, y: Any) -> dict[str, Any]:
    if options.type == "one-class":
        return {f"{part}_error": float(np.mean(predicted < 0))}
    if options.type.endswith("svc"):
        return {f"{part}_error": float(np.mean(predicted != y))}
    unexplained = 1 - float(r2_score(y, predicted)) if len(y) > 1 else None
    return {
        f"{part}_error": unexplained,
        f"{part}_rmse": float(root_mean_squared_error(y, predicted)),
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _search(options: Namespace, tuned: Any) -> dict[str, Any]:
    result = {"validation_loss": _finite(tuned.best_loss_), "points_tried": len(tuned.history_)}
    if options.scoring:
        result |= {"scoring": options.scoring, "validation_score": _finite(tuned.best_score_)}
        result["threshold"] = getattr(tuned, "threshold_", None)
    if options.kernel == "auto":
        candidates = [c | {"loss": _finite(c["loss"])} for c in tuned.candidates_]
        return result | {"candidates": candidates}
    return result


def summarise(
    options: Namespace, estimator: Any, parts: dict[str, tuple[Any, Any]]
) -> dict[str, Any]:
    """`parts` holds (X, y) for "train" and perhaps for "test"."""
    svm = getattr(estimator, "best_estimator_", estimator)
    result = {"type": options.type, "params": _params(svm), "n_support": len(svm.support_)}
    result |= {"n_features": parts["train"][0].shape[1], "status": str(svm.report_.status)}
    result |= {"n_train": 0, "n_test": 0, "train_error": None, "test_error": None}
    for part, (X, y) in parts.items():
        predicted = svm.predict(X)
        result |= {f"n_{part}": X.shape[0]} | _errors(options, part, predicted, y)
    if options.type.endswith("svc"):
        classes = np.union1d(svm.classes_, y)
        table = np.zeros((len(classes), len(classes)), int)
        np.add.at(table, (np.searchsorted(classes, y), np.searchsorted(classes, predicted)), 1)
        result |= {"classes": classes.tolist(), "confusion": table.tolist()}
    if options.command == "tune":
        result |= _search(options, estimator)
    if options.command == "sweep":
        result |= {
            "validation_error": 1 - float(estimator.best_score_),
            "points_tried": len(estimator.cv_results_["params"]),
        }
    return result


def as_table(result: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            return f"{min(value):.4g} to {max(value):.4g}, by feature"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    rows = [(name, shown(value)) for name, value in result["params"].items()]
    if "points_tried" in result:
        rows.append(("points tried", str(result["points_tried"])))
    for k, candidate in enumerate(result.get("candidates", ())):
        name = candidate["kernel"] + ", by feature" * candidate["per_feature"]
        verdict = f"{name}: loss {shown(candidate['loss'])}{' (chosen)' * candidate['chosen']}"
        rows.append(("" if k else "candidates", verdict))
    if "scoring" in result:
        rows.append(("cross-validated", f"{result['scoring']} {shown(result['validation_score'])}"))
    rows.append(("support vectors", f"{result['n_support']} of {result['n_train']}"))
    meaning = {
        "one-class": " are outliers",
        "svr": " of the variance",
        "nu-svr": " of the variance",
    }
    for part in ("train", "test"):
        if (error := result[f"{part}_error"]) is not None:
            rmse = f", RMSE {result[f'{part}_rmse']:.4g}" if f"{part}_rmse" in result else ""
            size = f"({result[f'n_{part}']} rows{rmse})"
            rows.append((f"{part} error", f"{error:.2%}{meaning.get(result['type'], '')} {size}"))
    lines = [f"{name:<17}{value}" for name, value in rows]
    if 0 < len(result.get("classes", ())) <= MOST_CLASSES_SHOWN:
        names = [printable(label) for label in result["classes"]]
        corner = f"{'test' if result['n_test'] else 'train'} rows: true \\ predicted"
        cells = [
            [corner, *names],
            *([n, *map(str, row)] for n, row in zip(names, result["confusion"], strict=True)),
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines += ["", *("  ".join(map(str.rjust, row, widths)) for row in cells)]
    return "\n".join(lines)
