"""The metrics that a tuner can aim at, and the threshold that suits each."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels

# The best threshold of a metric as it stands is noise, so its steps are widened by this share of
# the scores' spread within a class.
SMOOTHING = 0.15
THRESHOLDS_TRIED = 200
# A model beats a constant if it closes this share of the constant's gap to a perfect score.
LEAST_SKILL = 0.01


class Confusion(NamedTuple):
    """Weights of rows, for each of some thresholds."""

    true_positives: np.ndarray
    false_positives: np.ndarray
    false_negatives: np.ndarray
    true_negatives: np.ndarray

    def accuracy(self) -> np.ndarray:
        return (self.true_positives + self.true_negatives) / sum(self)

    def recall(self) -> np.ndarray:
        return self.true_positives / (self.true_positives + self.false_negatives)

    def balanced_accuracy(self) -> np.ndarray:
        return (self.recall() + Confusion(*self[::-1]).recall()) / 2

    def f1(self) -> np.ndarray:
        errors = self.false_positives + self.false_negatives
        return self.true_positives / (self.true_positives + errors / 2)

    def f1_macro(self) -> np.ndarray:
        return (self.f1() + Confusion(*self[::-1]).f1()) / 2


class Metric(NamedTuple):
    function: Callable[..., float]  # with the arguments of scikit-learn's
    loss: str  # the smooth stand-in
    reads: str = "predictions"  # or "scores", "probabilities", or the "model" itself
    is_error: bool = False
    of_threshold: Callable[[Confusion], np.ndarray] | None = None  # what the threshold maximises
    weighs_classes: bool = False  # whether the fit needs class weights
    is_balanced: bool = False  # whether the stand-in weighs the classes equally
    is_binary: bool = False
    name: str = ""
    positive: int = 1  # the index of the positive one of two classes
    is_scorer: bool = False  # whether it is a scorer's, of which nothing else is known
    quantile: float = 0.5  # of the target, which the predictions of a regression should be
    refusals: list[str] | None = None  # where a scorer's last ValueError is kept

    def score(self, truth: np.ndarray, output: np.ndarray, weights: np.ndarray | None) -> float:
        """Higher is better."""
        value = float(self.function(truth, output, sample_weight=weights))
        return -value if self.is_error else value

    def score_if_defined(
        self, truth: np.ndarray, output: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """NaN where the metric refuses these outputs, as a logarithm does negative ones."""
        try:
            return self.score(truth, output, weights)
        except ValueError as error:
            return self._undefined(error)

    def of_model(self, model: object, X: object, y: np.ndarray, weights: np.ndarray) -> float:
        """The value of a function that reads the model, or NaN if it refuses this one."""
        weighted = {"sample_weight": weights} if np.ptp(weights) else {}  # some take none
        try:
            return float(self.function(model, X, y, **weighted))
        except ValueError as error:
            return self._undefined(error)
        except AttributeError as error:
            if "predict_proba" not in str(error) and "predict_log_proba" not in str(error):
                raise
            raise ValueError("scoring asks for probabilities, so give probability=True.") from error

    def _undefined(self, error: ValueError) -> float:
        if self.refusals is not None:
            self.refusals[:] = [str(error)]
        return math.nan

    def of_a_constant(self, truth: np.ndarray, weights: np.ndarray, n_classes: int = 0) -> float:
        """The score of the best model that ignores X."""
        constants: Any
        if self.loss == "absolute_error":
            constants = np.quantile(truth, [self.quantile], method="inverted_cdf", weights=weights)
        elif self.loss == "squared_error":
            constants = [np.average(truth, weights=weights)]
        else:
            shares = np.bincount(truth, weights, n_classes) / weights.sum()
            is_chance = self.reads == "probabilities"
            present = np.flatnonzero(shares)
            rarest = present[shares[present].argmin()]
            constants = [shares] if is_chance else {shares.argmax(), rarest, truth.max()}
        outputs = (np.repeat([constant], len(truth), axis=0) for constant in constants)
        return max(self.score(truth, output, weights) for output in outputs)

    def beats(self, score: float, constant: float) -> bool:
        if self.is_scorer:
            return score > constant
        perfect = 0 if self.is_error else 1
        return math.isclose(score, perfect) or score - constant >= LEAST_SKILL * (
            perfect - constant
        )


def _from_sklearn(name: str, *arguments: object, **keywords: object) -> float:
    from sklearn import metrics  # with scipy.stats, a sixth of a first run

    return getattr(metrics, name)(*arguments, **keywords)


def _named(name: str, **keywords: object) -> Callable[..., float]:
    return functools.partial(_from_sklearn, name, **keywords)


def accuracy(
    truth: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """`sklearn.metrics.accuracy_score`, so that the default tuning never imports that."""
    truth = column_or_1d(truth)
    check_consistent_length(truth, predicted, sample_weight)
    unique_labels(truth, predicted)  # refuses text beside numbers, and continuous targets
    return float(np.average(truth == predicted, weights=sample_weight))


def _log_loss(truth: np.ndarray, chances: np.ndarray, sample_weight: np.ndarray | None) -> float:
    labels = np.arange(chances.shape[1])
    return _from_sklearn("log_loss", truth, chances, sample_weight=sample_weight, labels=labels)


_f1 = _named("f1_score", zero_division=0)
_WEIGHED: Any = {"loss": "brier", "weighs_classes": True}
_BALANCED: Any = {**_WEIGHED, "is_balanced": True, "of_threshold": Confusion.balanced_accuracy}
_OF_POSITIVES: Any = {**_WEIGHED, "is_binary": True, "of_threshold": Confusion.f1}
# The first of each is the default.
CLASSIFICATION = {
    "accuracy": Metric(accuracy, "brier", of_threshold=Confusion.accuracy),
    "balanced_accuracy": Metric(
        _named("recall_score", average="macro", zero_division=np.nan), **_BALANCED
    ),
    "roc_auc": Metric(_named("roc_auc_score"), reads="scores", is_binary=True, **_BALANCED),
    "average_precision": Metric(_named("average_precision_score"), reads="scores", **_OF_POSITIVES),
    "f1": Metric(_f1, **_OF_POSITIVES),
    "f1_macro": Metric(
        functools.partial(_f1, average="macro"), of_threshold=Confusion.f1_macro, **_WEIGHED
    ),
    "neg_log_loss": Metric(_log_loss, "log_loss", "probabilities", True, weighs_classes=True),
}
REGRESSION = {
    "r2": Metric(_named("r2_score"), "squared_error"),
    "neg_mean_squared_error": Metric(_named("mean_squared_error"), "squared_error", is_error=True),
    "neg_root_mean_squared_error": Metric(
        _named("root_mean_squared_error"), "squared_error", is_error=True
    ),
    "neg_mean_absolute_error": Metric(
        _named("mean_absolute_error"), "absolute_error", is_error=True
    ),
}


def pinball_metric(quantile: float) -> Metric:
    """What a regression on this quantile is judged by, unless it is given a metric."""
    function, name = _named("mean_pinball_loss", alpha=quantile), "neg_mean_pinball_loss"
    return Metric(function, "absolute_error", is_error=True, name=name, quantile=quantile)


def as_judged(
    metric: Metric, truth: np.ndarray, scores: np.ndarray, called: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What a metric of two classes takes, from the second's scores and the classes predicted."""
    sign = 2 * metric.positive - 1 if metric.is_binary else 1
    truth, called = (codes if sign > 0 else 1 - codes for codes in (truth, called))
    return truth, sign * scores if metric.reads == "scores" else called


def positive_class(classes: np.ndarray, totals: np.ndarray) -> int:
    """The index of the label 1, as in scikit-learn, or else of the rarer class."""
    labels = classes.tolist()
    return labels.index(1) if 1 in labels else int(totals[1] <= totals[0])


def best_threshold(
    objective: Callable[[Confusion], np.ndarray],
    scores: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
) -> float:
    """The score above which to predict the positive class."""
    positives, negatives = weights * is_positive, weights * ~is_positive
    means = [np.average(scores, weights=side) for side in (positives, negatives)]
    spread = np.average((scores - np.where(is_positive, *means)) ** 2, weights=weights) ** 0.5
    # Quantiles are dense where rows are, and an even spacing covers a gap between the classes.
    shares = np.linspace(0, 1, THRESHOLDS_TRIED // 2)
    thresholds = np.r_[np.quantile(scores, shares), scores.min() + shares * np.ptp(scores)]
    width = SMOOTHING * max(spread, 0.1 * np.ptp(means)) or 1.0
    called = expit((scores[None] - thresholds[:, None]) / width)
    hits, false_alarms = called @ positives, called @ negatives
    confusion = Confusion(
        hits, false_alarms, positives.sum() - hits, negatives.sum() - false_alarms
    )
    return float(thresholds[objective(confusion).argmax()])
