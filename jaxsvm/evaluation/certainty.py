"""How sure a model is: a regression's intervals, and the probability at which a class is called."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from jaxsvm.evaluation.chain import Chain


def predict_interval(model: Any, X: Any, level: float = 0.9) -> np.ndarray:
    """Predict an interval for each row's target.

    This is `TunedSVR.predict_interval`, but it also works through a pipeline or a search, which
    do not pass that method on.

    Parameters
    ----------
    model : estimator
        A fitted `TunedSVR`, a pipeline or search that ends in one, or a regression that
        `jaxsvm tune` saved.
    X : array-like, sparse matrix or frame
        The rows, as `model` takes them.
    level : float, default=0.9
        The share of the targets that should lie within their intervals.

    Returns
    -------
    ndarray of shape (n_rows, 2)
        The lower and upper ends.
    """
    chain = Chain.of(model)
    if chain.intervals is None and not hasattr(chain.last, "predict_interval"):
        raise TypeError("Only a TunedSVR, or a regression from `jaxsvm tune`, has intervals.")
    return _intervals(chain, chain.transform(X), level)


def _intervals(chain: Chain, X: Any, level: float) -> np.ndarray:
    """Return the intervals of rows that have been through the chain's steps."""
    if hasattr(chain.last, "predict_interval"):
        return chain.last.predict_interval(X, level)
    return chain.saved.intervals.around(chain.last, X, level)


def coverage_entry(chain: Chain, X: Any, y: np.ndarray, level: float = 0.9) -> dict[str, Any]:
    """Return the report's entry on any intervals, for rows as the last estimator takes them."""
    if chain.intervals is None or not chain.intervals.reaches(level):
        return {}
    lower, upper = _intervals(chain, X, level).T
    share, width = float(np.mean((lower <= y) & (y <= upper))), float(np.mean(upper - lower))
    return {"prediction_interval": {"level": level, "coverage": share, "mean_width": width}}


def threshold_entry(svm: BaseEstimator) -> dict[str, Any]:
    """Return the report's entry on the probability above which the second of two classes wins."""
    votes = getattr(svm._fitted, "votes", None)
    if votes is None or not votes.is_calibrated or len(votes.classes) != 2:
        return {}
    # The larger of cost × probability wins. Without `break_ties` the uncalibrated score decides,
    # and its zero is where the odds of the second class are exp(B).
    first, second = np.broadcast_to(votes.costs, 2) if svm.break_ties else np.exp([votes.B[0], 0])
    probability = float(first / (first + second))
    return {"probability_threshold": {"class": votes.classes.tolist()[1], "above": probability}}
