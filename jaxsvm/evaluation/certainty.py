"""How sure a model says that it is, and whether new rows bear that out."""

from typing import Any

import numpy as np

from jaxsvm.evaluation.chain import Chain
from jaxsvm.selection.conformal import intervals_around

# The level whose intervals a report checks.
REPORTED_LEVEL = 0.9
# A class that the model rules out, or never saw, costs as much as one of this probability.
LEAST_PROBABILITY = 1e-15


def predict_interval(model: Any, X: Any, level: float = 0.9) -> np.ndarray:
    """`TunedSVR.predict_interval`, also through a pipeline or a search, which lack that method."""
    chain = Chain.of(model)
    if chain.intervals is None and not hasattr(chain.last, "predict_interval"):
        raise TypeError("Only a TunedSVR, or a regression from `jaxsvm tune`, has intervals.")
    return _intervals(chain, chain.transform(X), level)


def _intervals(chain: Chain, X: Any, level: float) -> np.ndarray:
    if hasattr(chain.last, "predict_interval"):
        return chain.last.predict_interval(X, level)
    return intervals_around(chain.intervals, chain.svm, X, level)


def coverage(chain: Chain, X: Any, y: np.ndarray) -> dict[str, Any]:
    """The report's entry on a model's intervals, for rows as its last step takes them."""
    if chain.intervals is None or not chain.intervals.reaches(REPORTED_LEVEL):
        return {}
    lower, upper = _intervals(chain, X, REPORTED_LEVEL).T
    share, width = np.mean((lower <= y) & (y <= upper)), np.mean(upper - lower)
    found = {"level": REPORTED_LEVEL, "coverage": float(share), "mean_width": float(width)}
    return {"prediction_interval": found}


def probability_losses(chances: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """From rows × classes and each row's class. Two classes' Brier score is that of one of them."""
    is_true = truth[:, None] == np.arange(chances.shape[1])
    squares = ((chances - is_true) ** 2).sum(axis=1) / (2 if chances.shape[1] == 2 else 1)
    logs = np.log(chances[is_true].clip(LEAST_PROBABILITY))
    return {"log_loss": float(-logs.mean()), "brier_score": float(squares.mean())}


def probability_threshold(svm: Any) -> dict[str, Any]:
    """The report's entry on the probability above which the second of two classes is predicted."""
    votes = getattr(svm._fitted, "votes", None)
    if votes is None or not votes.is_calibrated or len(votes.classes) != 2:
        return {}
    # Without `break_ties`, the uncalibrated score decides.
    first, second = np.broadcast_to(votes.costs, 2) if svm.break_ties else np.exp([votes.B[0], 0])
    chance = float(first / (first + second))
    return {"probability_threshold": {"class": votes.classes.tolist()[1], "above": chance}}
