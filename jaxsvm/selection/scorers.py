"""From `scoring`, which is any of scikit-learn's names or a scorer, to a `Metric`."""

import copy
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from sklearn.utils import ClassifierTags, Tags, TargetTags

from jaxsvm.selection.metrics import (
    CLASSIFICATION,
    REGRESSION,
    Confusion,
    Metric,
    best_threshold,
    pinball_metric,
    positive_class,
)

Scoring = str | Callable[..., float]
# The thresholds at which a scorer is called, and the neighbours over which its values are averaged.
THRESHOLDS_TRIED, SMOOTHING = 60, np.hanning(7)[1:-1]

_OF_NUMBERS = re.compile("error|deviance|variance|r2|pinball|tweedie")
_OF_SIZES = re.compile("absolute|pinball")


def is_for_regression(name: str) -> bool:
    return bool(_OF_NUMBERS.search(name))


def is_function(scoring: Scoring | None) -> TypeGuard[Callable[..., float]]:
    """Whether it is a plain function of (estimator, X, y), and not from `make_scorer`."""
    return callable(scoring) and not hasattr(scoring, "_score_func")


def reads_probabilities(scoring: Scoring | None, n_classes: int) -> bool:
    """With many classes, only probabilities give each one a score that is smooth."""
    if scoring is None or (scoring in CLASSIFICATION and n_classes == 2):
        return scoring is not None and CLASSIFICATION[str(scoring)].reads == "probabilities"
    method = _first_method(_scorer(scoring))
    return method == "predict_proba" or (method == "decision_function" and n_classes > 2)


def metric_for(
    scoring: Scoring | None, classes: np.ndarray | None, totals: np.ndarray | None
) -> Metric:
    """`totals` are the weights of the classes, if there are any."""
    own = REGRESSION if classes is None else CLASSIFICATION
    scoring, label = name_of(next(iter(own)) if scoring is None else scoring)
    if isinstance(scoring, str) and is_for_regression(scoring) != (classes is None):
        _scorer(scoring)
        task = "regression" if classes is None else "classes"
        raise ValueError(f"scoring={scoring!r} is not for {task}.")
    if is_function(scoring):
        return _of_function(scoring, has_classes=classes is not None)
    if classes is None or totals is None:
        return (
            own[scoring]._replace(name=scoring)
            if scoring in own
            else _of_scorer(scoring, None, None)
        )
    if label is not None and label not in classes.tolist():
        raise ValueError(f"pos_label={label!r} is not one of the classes {classes.tolist()}.")
    positive = positive_class(classes, totals) if label is None else classes.tolist().index(label)
    if len(classes) > 2 and scoring == "f1":
        raise ValueError(
            f"scoring='f1' needs two classes, and y has {len(classes)}. Use 'f1_macro', for one."
        )
    if (
        isinstance(scoring, str)
        and scoring in own
        and not (own[scoring].is_binary and len(classes) > 2)
    ):
        return own[scoring]._replace(name=scoring, positive=positive)
    metric = _of_scorer("roc_auc_ovr" if scoring == "roc_auc" else scoring, classes, positive)
    # A scorer that does not suit these classes says so now, and not after the search.
    metric.of_a_constant(np.arange(len(classes)), np.ones(len(classes)))
    return metric


def regression_metric(scoring: Scoring | None, quantile: float) -> Metric:
    """For a regression on `quantile`, where 0.5 leaves it to a pinball scorer's `alpha`."""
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
    """A scorer that is only F1 or average precision of some class has a quicker metric."""
    names = {"f1_score": "f1", "average_precision_score": "average_precision"}
    function, options = getattr(scoring, "_score_func", None), getattr(scoring, "_kwargs", {})
    is_sklearns = getattr(function, "__module__", "").startswith("sklearn.")
    name = names.get(getattr(function, "__name__", "")) if is_sklearns else None
    if name and set(options) == {"pos_label"} and getattr(scoring, "_sign", 0) == 1:
        return name, options["pos_label"]
    return scoring, None


def _scorer(scoring: Scoring) -> Callable[..., float]:
    from sklearn.metrics import get_scorer  # with scipy.stats, a sixth of a first run

    return get_scorer(scoring)


def _first_method(scorer: object) -> str:
    return str(np.ravel(getattr(scorer, "_response_method", "predict"))[0])


def _of_function(function: Callable[..., float], has_classes: bool) -> Metric:
    """Nothing says what a function asks of a model or of X, so it is given the real ones."""
    name = getattr(function, "__name__", repr(function))
    loss = "absolute_error" if _OF_SIZES.search(name) else "squared_error"
    metric = Metric(function, loss, "model", name=name, is_scorer=True, refusals=[])
    return metric._replace(loss="brier", weighs_classes=True) if has_classes else metric


def _of_scorer(scoring: Scoring, classes: np.ndarray | None, positive: int | None) -> Metric:
    scorer: Any = copy.copy(_scorer(scoring))
    name = scoring if isinstance(scoring, str) else repr(scoring)
    # A threshold past all the scores predicts no row of a class, which would warn.
    defaults: dict[str, object] = {"zero_division": 0}
    is_named_binary = isinstance(scoring, str) and classes is not None and len(classes) == 2
    if is_named_binary and scorer._kwargs.get("average", "binary") == "binary":
        defaults["pos_label"] = np.asarray(classes)[positive]
    taken = inspect.signature(scorer._score_func).parameters
    scorer._kwargs = {key: defaults[key] for key in defaults if key in taken} | scorer._kwargs

    def function(truth: np.ndarray, output: np.ndarray, sample_weight: np.ndarray | None) -> float:
        weights = np.ones(len(truth)) if sample_weight is None else sample_weight
        kept = weights > 0
        truth, output, weights = truth[kept], output[kept], weights[kept]
        weighted = {"sample_weight": weights} if np.ptp(weights) else {}  # some scorers take none
        y = truth if classes is None else classes[truth]
        return scorer(_StandIn(classes), output, y, **weighted)

    if classes is None:
        loss = "absolute_error" if _OF_SIZES.search(name) else "squared_error"
        return Metric(function, loss, name=name, is_scorer=True, refusals=[])
    reads = "predictions" if _first_method(scorer) == "predict" else "scores"
    reads = "probabilities" if reads_probabilities(scorer, len(classes)) else reads
    loss = "log_loss" if "log_loss" in name else "brier"
    return Metric(
        function, loss, reads, weighs_classes=True, name=name, is_scorer=True, refusals=[]
    )


class _StandIn:
    """Stands for a fitted model before a scorer, which passes it that model's output as X."""

    def __init__(self, classes: np.ndarray | None) -> None:
        self.classes_ = classes

    def __sklearn_tags__(self) -> Tags:
        if self.classes_ is None:
            return Tags("regressor", TargetTags(required=True))
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def predict(self, output: np.ndarray) -> np.ndarray:
        return output if self.classes_ is None else self.classes_[output]

    def decision_function(self, output: np.ndarray) -> np.ndarray:
        return output

    def predict_proba(self, output: np.ndarray) -> np.ndarray:
        return output


def threshold_for(
    metric: Metric,
    scores: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    score_at: Callable[[float], float] | None = None,
    n_tried: int = THRESHOLDS_TRIED,
) -> float:
    """The score of the second of two classes above which to predict it.

    A metric that reads the model needs `score_at`, its value at a threshold.
    """
    if metric.of_threshold is not None:
        sign = 2 * metric.positive - 1
        return sign * best_threshold(
            metric.of_threshold, sign * scores, truth == metric.positive, weights
        )
    if not metric.is_scorer or metric.reads == "probabilities":
        return 0.0
    if metric.reads != "scores":
        # Half of them are among each class's own scores, so that a rare class gets enough.
        shares = np.linspace(0, 1, n_tried // 2)
        cuts = np.sort(np.append(*(np.quantile(scores[truth == k], shares) for k in (0, 1))))
        tried = (cuts[1:] + cuts[:-1]) / 2
        score_at = score_at or (
            lambda cut: metric.score_if_defined(truth, 1 * (scores > cut), weights)
        )
        values = np.array([score_at(cut) for cut in tried])
        values[np.isnan(values)] = -np.inf
        if (values != values[0]).any():
            padded = np.pad(values, len(SMOOTHING) // 2, "edge")
            return float(tried[np.convolve(padded, SMOOTHING, "valid").argmax()])
    # No threshold changes a metric of scores.
    return best_threshold(Confusion.balanced_accuracy, scores, truth == 1, weights)
