"""From an exact model that was tuned on a sample to one on landmarks, for all the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsvm.rows.sampling import Shuffle
from jaxsvm.selection.search import FIRST_SAMPLE, GROWTH

# The sample has as many rows as a search's second stage takes.
SAMPLE = FIRST_SAMPLE * GROWTH


def sample_to_tune_on(strata: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices of a sample of the rows that have weight, with some of every stratum."""
    usable = np.flatnonzero(weights > 0)
    return usable[Shuffle.of(strata[usable], seed).first(SAMPLE)]


def squared_loss_arguments(
    exact: Mapping[str, Any], y: np.ndarray, loss: float, is_squared: bool
) -> dict[str, Any]:
    """Translate the arguments of the `exact` model for one whose slacks are squared.

    The squared loss is much the quicker to fit. The slope of C′ξ² is 2C′ξ, so at C′ = C / 2ξ it
    pulls as hard on a typical slack ξ as Cξ does. That slack is 1 for classes. For a regression it
    comes from the validation `loss`, which `is_squared` or else an absolute error.
    """
    if "epsilon" not in exact:
        C = exact["C"] / (2 if exact["loss"] == "hinge" else 1)
        return {"C": C, "class_weight": exact["class_weight"]}
    slack = max(loss ** (0.5 if is_squared else 1), exact["epsilon"])
    slack = min(slack, y.std() or 1.0)  # The loss is infinite if time ran out.
    return {
        "C": exact["C"] / (2 * slack),
        "epsilon": exact["epsilon"],
        "loss": "squared_epsilon_insensitive",
    }
