"""From the argument `scoring` to a `Metric`.

It may be one of scikit-learn's names, a scorer from `make_scorer`, or a function of (model, X, y).
A scorer's own metric function is called on the held-out outputs, so it needs no fitted model.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from jaxsvm.selection.metrics import (
    CLASSIFICATION,
    REGRESSION,
    Metric,
    pinball_metric,
    weights_if_unequal,
)

Scoring = str | Callable[..., float]


def is_for_regression(name: str) -> bool:
    """Say whether one of scikit-learn's scorer names is that of a regression metric."""
    return bool(re.search("error|deviance|variance|r2|pinball|tweedie", name))


def is_function(scoring: Scoring | None) -> TypeGuard[Callable[..., float]]:
    """Say whether it is a plain function of (model, X, y), and not from `make_scorer`."""
    return callable(scoring) and not hasattr(scoring, "_score_func")


def reads_of(scoring: Scoring, n_classes: int) -> str:
    """Return what `scoring` takes from a model, as in `Metric.reads`. Regression has no classes."""
    if is_function(scoring):
        return "model"
    if scoring in CLASSIFICATION and n_classes == 2:
        return CLASSIFICATION[str(scoring)].reads
    method = np.ravel(_scorer(scoring)._response_method)[0]
    if method == "predict":
        return "predictions"
    if not n_classes or method not in ("decision_function", "predict_proba"):
        raise ValueError(f"scoring={scoring!r} calls {method}, which this tuner cannot score.")
    # With many classes, only probabilities give each class a score that is smooth.
    return "scores" if method == "decision_function" and n_classes == 2 else "probabilities"


def metric_for(
    scoring: Scoring | None, classes: np.ndarray | None, totals: np.ndarray | None
) -> Metric:
    """Return the metric that `scoring` stands for, or the default one for None.

    A classifier gives its `classes` and their total weights, and a regression gives None for both.
    """
    listed = REGRESSION if classes is None else CLASSIFICATION
    scoring, label = name_of(next(iter(listed)) if scoring is None else scoring)
    if isinstance(scoring, str) and is_for_regression(scoring) != (classes is None):
        _scorer(scoring)  # An unknown name gets scikit-learn's own error.
        task = "regression" if classes is None else "classes"
        raise ValueError(f"scoring={scoring!r} is not for {task}.")
    n_classes = 0 if classes is None else len(classes)
    if n_classes > 2 and scoring == "f1":
        raise ValueError(
            f"scoring='f1' needs two classes, and y has {n_classes}. Use 'f1_macro', for one."
        )
    positive = 1 if classes is None else _positive_class(classes.tolist(), totals, label)
    if isinstance(scoring, str) and scoring in listed:
        if n_classes <= 2 or not listed[scoring].is_binary:
            return listed[scoring]._replace(name=scoring, positive=positive)
        scoring = "roc_auc_ovr" if scoring == "roc_auc" else scoring
    return _of_scorer(scoring, classes, positive)


def regression_metric(scoring: Scoring | None, quantile: float) -> Metric:
    """Return the metric of a regression on `quantile`. At 0.5, a pinball scorer's `alpha` rules."""
    if scoring is None and quantile != 0.5:
        return pinball_metric(quantile)
    metric = metric_for(scoring, None, None)
    is_pinball = "pinball" in getattr(getattr(scoring, "_score_func", None), "__name__", "")
    alpha = getattr(scoring, "_kwargs", {}).get("alpha", 0.5) if is_pinball else quantile
    if quantile not in (0.5, alpha) or not 0 < alpha < 1:
        raise ValueError(
            f"The pinball scorer's alpha={alpha} must be between 0 and 1, and equal to quantile "
            "if that is given."
        )
    return metric if alpha == 0.5 else metric._replace(loss="absolute_error", quantile=alpha)


def name_of(scoring: Scoring) -> tuple[Scoring, object]:
    """Return the name and `pos_label` of a scorer that is only F1 or average precision.

    Those have listed metrics, which are quicker. Anything else is returned as it is, with None.
    """
    names = {"f1_score": "f1", "average_precision_score": "average_precision"}
    function, options = getattr(scoring, "_score_func", None), getattr(scoring, "_kwargs", {})
    is_sklearns = getattr(function, "__module__", "").startswith("sklearn.")
    name = names.get(getattr(function, "__name__", "")) if is_sklearns else None
    if name and set(options) == {"pos_label"} and getattr(scoring, "_sign", 0) == 1:
        return name, options["pos_label"]
    return scoring, None


def _positive_class(labels: list[Any], totals: Any, given: object) -> int:
    """Return the index of the `given` label, or else of the label 1, or else of the rarer class."""
    if given is None:
        return labels.index(1) if 1 in labels else int(totals[1] <= totals[0])
    if given not in labels:
        raise ValueError(f"pos_label={given!r} is not one of the classes {labels}.")
    return labels.index(given)


def _scorer(scoring: Scoring) -> Any:
    from sklearn.metrics import get_scorer  # With scipy.stats, it takes a sixth of a first run.

    return get_scorer(scoring)


def _of_scorer(scoring: Scoring, classes: np.ndarray | None, positive: int) -> Metric:
    """Return the metric of a scorer or a function. Only its name hints at a suitable loss."""
    name = getattr(scoring, "__name__", str(scoring))
    if classes is None:
        loss = "absolute_error" if re.search("absolute|pinball", name) else "squared_error"
    else:
        loss = "log_loss" if "log_loss" in name else "brier"
    reads = reads_of(scoring, 0 if classes is None else len(classes))
    # Nothing says what a function asks of a model or of X, so it is given the real ones.
    function = scoring if is_function(scoring) else _on_outputs(scoring, classes, positive, reads)
    metric = Metric(function, loss, reads, name=name, is_scorer=True, refusals=[])
    if classes is not None and reads != "model":
        # A scorer that does not suit these classes then says so before the search.
        metric.of_a_constant(np.arange(len(classes)), np.ones(len(classes)))
    return metric


def _on_outputs(
    scoring: Scoring, classes: np.ndarray | None, positive: int, reads: str
) -> Callable[..., float]:
    """Return a scorer as a function of (truth, output, sample_weight), with classes as indices."""
    scorer, is_binary = _scorer(scoring), classes is not None and len(classes) == 2
    parameters = inspect.signature(scorer._score_func).parameters
    # A threshold past all the scores predicts no row of a class, which would warn.
    defaults: dict[str, object] = {"zero_division": 0}
    if is_binary and isinstance(scoring, str) and scorer._kwargs.get("average") in (None, "binary"):
        defaults["pos_label"] = np.asarray(classes)[positive]
    options = {key: defaults[key] for key in defaults if key in parameters} | scorer._kwargs
    # As in scikit-learn, the scores are those of `pos_label`, or else of the second class.
    label = options.get("pos_label", getattr(parameters.get("pos_label"), "default", None))
    is_labelled = is_binary and reads != "predictions" and label is not None
    scored = _positive_class(np.asarray(classes).tolist(), None, label) if is_labelled else 1

    def function(truth: Any, output: Any, sample_weight: np.ndarray | None) -> float:
        weights = np.ones(len(truth)) if sample_weight is None else sample_weight
        truth, output, weights = (values[weights > 0] for values in (truth, output, weights))
        if classes is not None:
            truth, output = classes[truth], classes[output] if reads == "predictions" else output
        if is_binary and reads != "predictions":
            output = output[:, scored] if reads == "probabilities" else (2 * scored - 1) * output
        keywords = options | weights_if_unequal(weights)
        return scorer._sign * scorer._score_func(truth, output, **keywords)

    return function
