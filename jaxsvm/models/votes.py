"""From the scores of the pairs of classes to decisions, probabilities and labels.

Scores that are on a card stay there, so that only the result comes back.
"""

from typing import NamedTuple

import numpy as np

from jaxsvm.models.calibration import couple
from jaxsvm.models.multiclass import tally
from jaxsvm.models.pairs import class_pairs
from jaxsvm.runtime.arrays import Array, namespace


class Votes(NamedTuple):
    classes: np.ndarray
    order: np.ndarray  # in which LIBSVM's vote settles a tie; its model file may have its own
    # LIBSVM's P(first class) = 1 / (1 + exp(A · score + B)), or empty with no probabilities.
    A: np.ndarray
    B: np.ndarray
    costs: np.ndarray | float  # what `predictions` multiplies the probabilities by

    @staticmethod
    def of(classes: np.ndarray, costs: np.ndarray | float = 1.0) -> "Votes":
        return Votes(classes, np.arange(len(classes)), np.empty(0), np.empty(0), costs)

    @property
    def is_calibrated(self) -> bool:
        return len(self.A) > 0

    def log_probabilities(self, scores: Array) -> Array:
        return couple(scores, -self.A, -self.B, len(self.classes))

    def decisions(self, scores: Array, break_ties: bool, shape: str) -> Array:
        """`decision_function`. With ties broken, it follows class weight × any probability."""
        n_classes, by_class = len(self.classes), shape == "ovr"
        if break_ties and self.is_calibrated:
            log_costs = self.log_probabilities(scores) + np.log(self.costs)
            if by_class and n_classes > 2:
                return log_costs
            first, second = class_pairs(n_classes)
            scores = log_costs[:, first] - log_costs[:, second]
        if n_classes == 2:
            return -scores[:, 0]
        return tally(scores, n_classes, True) if by_class else scores

    def predictions(self, scores: Array, break_ties: bool) -> np.ndarray:
        standings = self.decisions(scores, True, "ovr") if break_ties else self._as_libsvm(scores)
        return best_of(self.classes, standings)

    def _as_libsvm(self, scores: Array) -> Array:
        """Each class's votes, less a fraction that gives a tie to the first class in `order`."""
        rank, (first, second) = np.argsort(self.order), class_pairs(len(self.order))
        # A score of exactly zero is a win for the later class.
        scores = namespace(scores).where(scores == 0, rank[first] - rank[second], scores)
        return tally(scores, len(rank), False) - rank / len(rank)


def best_of(classes: np.ndarray, standings: Array) -> np.ndarray:
    """The class of each row's highest standing. A vector has the second class's lead."""
    codes = standings.argmax(axis=1) if standings.ndim == 2 else standings > 0
    # The narrowest type, since these are all that a card sends back.
    return classes.take(np.asarray(codes.astype(np.min_scalar_type(len(classes)))))
