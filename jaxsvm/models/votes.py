"""From the scores of the pairs of classes to decisions, probabilities and labels."""

from typing import NamedTuple

import numpy as np

from jaxsvm.models.calibration import couple
from jaxsvm.models.multiclass import tally
from jaxsvm.models.pairs import class_pairs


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

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(couple(scores, -self.A, -self.B, len(self.classes)))

    def decisions(self, scores: np.ndarray, break_ties: bool, shape: str) -> np.ndarray:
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
        return np.asarray(tally(scores, n_classes, break_ties=True)) if by_class else scores

    def predictions(self, scores: np.ndarray, break_ties: bool) -> np.ndarray:
        standings = self.decisions(scores, True, "ovr") if break_ties else self._as_libsvm(scores)
        return self.classes[
            standings.argmax(axis=1) if standings.ndim == 2 else 1 * (standings > 0)
        ]

    def _as_libsvm(self, scores: np.ndarray) -> np.ndarray:
        """Each class's votes, less a fraction that gives a tie to the first class in `order`."""
        rank, (first, second) = np.argsort(self.order), class_pairs(len(self.order))
        # A score of exactly zero is a win for the later class.
        scores = np.where(scores == 0, rank[first] - rank[second], scores)
        return np.asarray(tally(scores, len(rank), break_ties=False)) - rank / len(rank)
