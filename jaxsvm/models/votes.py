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
    """How a classifier turns rows × pairs of scores into its answers.

    Attributes
    ----------
    classes : array
        The caller's label for each class.
    order : array
        The order in which LIBSVM's vote settles a tie. A LIBSVM model file may have its own.
    A, B : arrays
        LIBSVM's sigmoid for each pair, P(first class) = 1 / (1 + exp(A · score + B)). They are
        empty if the classifier has no probabilities.
    costs : array or float
        The class weights, by which a decision multiplies the probabilities.
    """

    classes: np.ndarray
    order: np.ndarray
    A: np.ndarray
    B: np.ndarray
    costs: np.ndarray | float

    @staticmethod
    def of(classes: np.ndarray, costs: np.ndarray | float = 1.0) -> "Votes":
        """Return the votes of a classifier that has no probabilities yet."""
        return Votes(classes, np.arange(len(classes)), np.empty(0), np.empty(0), costs)

    @property
    def is_calibrated(self) -> bool:
        """Whether the classifier has probabilities."""
        return len(self.A) > 0

    def log_probabilities(self, scores: Array) -> Array:
        """Return rows × classes of log probabilities."""
        return couple(scores, -self.A, -self.B, len(self.classes))

    def decisions(self, scores: Array, break_ties: bool, shape: str) -> Array:
        """Return an estimator's `decision_function`, in the `shape` "ovr" or "ovo".

        With probabilities and `break_ties`, it follows the class weight times the probability.
        """
        n_classes, by_class = len(self.classes), shape == "ovr"
        if break_ties and self.is_calibrated:
            log_gains = self.log_probabilities(scores) + np.log(self.costs)
            if by_class and n_classes > 2:
                return log_gains
            first, second = class_pairs(n_classes)
            scores = log_gains[:, first] - log_gains[:, second]
        if n_classes == 2:
            return -scores[:, 0]
        return tally(scores, n_classes, True) if by_class else scores

    def predictions(self, scores: Array, break_ties: bool) -> np.ndarray:
        """Return the label of each row."""
        standings = self.decisions(scores, True, "ovr") if break_ties else self._as_libsvm(scores)
        return best_of(self.classes, standings)

    def _as_libsvm(self, scores: Array) -> Array:
        """Return each class's votes, less a fraction that gives a tie to the first in `order`."""
        rank, (first, second) = np.argsort(self.order), class_pairs(len(self.order))
        # A score of exactly zero is a win for the later class.
        scores = namespace(scores).where(scores == 0, rank[first] - rank[second], scores)
        return tally(scores, len(rank), False) - rank / len(rank)


def best_of(classes: np.ndarray, standings: Array) -> np.ndarray:
    """Return the class of each row's highest standing. A vector holds the second class's lead."""
    codes = standings.argmax(axis=1) if standings.ndim == 2 else standings > 0
    # The codes take the narrowest type, since they are all that a GPU sends back.
    return classes.take(np.asarray(codes.astype(np.min_scalar_type(len(classes)))))
