"""The metrics that a tuner can aim at, and what it knows about each.

The common ones are listed here. `scorers.py` makes a `Metric` of any other scorer.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels

# A model beats a constant if it closes this share of the constant's gap to a perfect score.
LEAST_SKILL = 0.01


class Metric(NamedTuple):
    """A measure of a model, with the smooth loss that a descent follows in its place.

    Classes are given to it by their indices, and not by their labels.

    Attributes
    ----------
    function
        It takes (truth, output, sample_weight), or (model, X, y) if it reads the model.
    loss
        The name of the smooth loss.
    reads
        What `function` is given: "predictions", "scores", "probabilities" or the "model" itself.
    is_error
        Whether lower values of `function` are better.
    of_confusion
        The value that a threshold should maximise, as a function of confusion matrices of shape
        thresholds × true class × predicted class.
    weighs_classes
        Whether a classifier's fits need class weights.
    is_balanced
        Whether the smooth loss weighs the classes equally.
    is_binary, positive
        Whether the metric is about one positive class of two, and the index of that class.
    is_scorer, refusals
        Whether it comes from a scorer of which nothing else is known, and the messages of the
        ValueErrors that this scorer has raised.
    quantile
        The quantile of the target that a regression should predict.
    """

    function: Callable[..., float]
    loss: str
    reads: str = "predictions"
    is_error: bool = False
    of_confusion: Callable[[np.ndarray], np.ndarray] | None = None
    weighs_classes: bool = True
    is_balanced: bool = False
    is_binary: bool = False
    name: str = ""
    positive: int = 1
    is_scorer: bool = False
    quantile: float = 0.5
    refusals: list[str] | None = None

    def score(self, truth: np.ndarray, output: np.ndarray, weights: np.ndarray | None) -> float:
        """Return the metric of a model's output, with the sign that makes higher better."""
        value = float(self.function(truth, output, sample_weight=weights))
        return -value if self.is_error else value

    def score_if_defined(
        self, truth: np.ndarray, output: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """Return `score`, or NaN if the metric refuses the output, as a logarithm may."""
        try:
            return self.score(truth, output, weights)
        except ValueError as error:
            return self._undefined(error)

    def of_model(self, model: object, X: object, y: np.ndarray, weights: np.ndarray) -> float:
        """Return the value of a function that reads the model, or NaN if it refuses this one."""
        try:
            return float(self.function(model, X, y, **weights_if_unequal(weights)))
        except ValueError as error:
            return self._undefined(error)
        except AttributeError as error:
            if "predict_proba" not in str(error) and "predict_log_proba" not in str(error):
                raise
            raise ValueError("scoring asks for probabilities, so give probability=True.") from error

    def _undefined(self, error: ValueError) -> float:
        if self.refusals is not None:
            self.refusals.append(str(error))
        return math.nan

    def of_a_constant(self, truth: np.ndarray, weights: np.ndarray, n_classes: int = 0) -> float:
        """Return the score of the best model that ignores X."""
        constants: Any
        if self.loss == "absolute_error":
            constants = np.quantile(truth, [self.quantile], method="inverted_cdf", weights=weights)
        elif self.loss == "squared_error":
            constants = [np.average(truth, weights=weights)]
        else:
            shares = np.bincount(truth, weights, n_classes) / weights.sum()
            rarest = np.where(shares > 0, shares, np.inf).argmin()
            classes = {shares.argmax(), rarest, truth.max()}
            constants = [shares] if self.reads == "probabilities" else classes
        outputs = (np.repeat([constant], len(truth), axis=0) for constant in constants)
        return max(self.score(truth, output, weights) for output in outputs)

    def beats(self, score: float, constant: float) -> bool:
        """Say whether a score is clearly better than a constant's."""
        if self.is_scorer:  # Its perfect score is not known.
            return score > constant
        perfect = 0 if self.is_error else 1
        least_gain = LEAST_SKILL * (perfect - constant)
        return math.isclose(score, perfect) or score - constant >= least_gain


def weights_if_unequal(weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return the keywords that weigh a scorer's rows. Some scorers take no weights at all."""
    return {"sample_weight": weights} if np.ptp(weights) else {}


def accuracy(
    truth: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """Return what `sklearn.metrics.accuracy_score` does, without the time to import that."""
    truth = column_or_1d(truth)
    check_consistent_length(truth, predicted, sample_weight)
    unique_labels(truth, predicted)  # It refuses text beside numbers, and continuous targets.
    return float(np.average(truth == predicted, weights=sample_weight))


def _sklearn(name: str, *arguments: object, **keywords: object) -> float:
    from sklearn import metrics  # With scipy.stats, it takes a sixth of a first run.

    return getattr(metrics, name)(*arguments, **keywords)


def _log_loss(truth: np.ndarray, chances: np.ndarray, sample_weight: np.ndarray | None) -> float:
    labels = np.arange(chances.shape[1])
    return _sklearn("log_loss", truth, chances, sample_weight=sample_weight, labels=labels)


# These four take thresholds × true class × predicted class, where the positive class is 1.
def _share_right(confusion: np.ndarray) -> np.ndarray:
    return confusion.trace(axis1=1, axis2=2) / confusion.sum(axis=(1, 2))


def _mean_recall(confusion: np.ndarray) -> np.ndarray:
    return (confusion.diagonal(axis1=1, axis2=2) / confusion.sum(axis=2)).mean(axis=1)


def _f1(confusion: np.ndarray) -> np.ndarray:
    hits, errors = confusion[:, 1, 1], confusion[:, 0, 1] + confusion[:, 1, 0]
    return hits / (hits + errors / 2)


def _mean_f1(confusion: np.ndarray) -> np.ndarray:
    return (_f1(confusion) + _f1(confusion[:, ::-1, ::-1])) / 2


# The first metric of each table is its default.
CLASSIFICATION = {
    "accuracy": Metric(accuracy, "brier", of_confusion=_share_right, weighs_classes=False),
    "balanced_accuracy": Metric(
        partial(_sklearn, "recall_score", average="macro", zero_division=np.nan),
        "brier",
        of_confusion=_mean_recall,
        is_balanced=True,
    ),
    "roc_auc": Metric(
        partial(_sklearn, "roc_auc_score"),
        "brier",
        "scores",
        of_confusion=_mean_recall,
        is_balanced=True,
        is_binary=True,
    ),
    "average_precision": Metric(
        partial(_sklearn, "average_precision_score"),
        "brier",
        "scores",
        of_confusion=_f1,
        is_binary=True,
    ),
    "f1": Metric(
        partial(_sklearn, "f1_score", zero_division=0), "brier", of_confusion=_f1, is_binary=True
    ),
    "f1_macro": Metric(
        partial(_sklearn, "f1_score", average="macro", zero_division=0),
        "brier",
        of_confusion=_mean_f1,
    ),
    "neg_log_loss": Metric(_log_loss, "log_loss", "probabilities", is_error=True),
}
REGRESSION = {
    "r2": Metric(partial(_sklearn, "r2_score"), "squared_error"),
    "neg_mean_squared_error": Metric(
        partial(_sklearn, "mean_squared_error"), "squared_error", is_error=True
    ),
    "neg_root_mean_squared_error": Metric(
        partial(_sklearn, "root_mean_squared_error"), "squared_error", is_error=True
    ),
    "neg_mean_absolute_error": Metric(
        partial(_sklearn, "mean_absolute_error"), "absolute_error", is_error=True
    ),
}


def pinball_metric(quantile: float) -> Metric:
    """Return the metric of a regression on this quantile that is given no other."""
    return Metric(
        partial(_sklearn, "mean_pinball_loss", alpha=quantile),
        "absolute_error",
        is_error=True,
        name="neg_mean_pinball_loss",
        quantile=quantile,
    )


def as_judged(
    metric: Metric, truth: np.ndarray, scores: np.ndarray, called: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the truth and the output that a metric of two classes takes.

    `scores` are those of the second class, and `called` are the predicted classes. A binary metric
    takes its positive class as 1.
    """
    if metric.is_binary and metric.positive == 0:
        truth, scores, called = 1 - truth, -scores, 1 - called
    return truth, scores if metric.reads == "scores" else called
