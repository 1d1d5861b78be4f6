"""How much each row counts in a search's fits, in its loss, and in its metric."""

from typing import NamedTuple

import numpy as np

from jaxsvm.selection.metrics import Metric


class MetricWeights(NamedTuple):
    """The rows' weights, and any class weights that the metric calls for."""

    in_fits: np.ndarray
    in_loss: np.ndarray
    in_metric: np.ndarray
    class_ratio: float | None = None  # The tuned ratio of two classes' weights starts here.
    class_weight: str | None = None  # This argument of the estimator gives `in_fits`.

    @staticmethod
    def of_classes(
        metric: Metric, y: np.ndarray, own: np.ndarray, weights: np.ndarray, is_free: bool
    ) -> "MetricWeights":
        """Return the weights with which a classifier aims at `metric`.

        `own` are the sample weights, and `weights` are those times the caller's class weights. If
        the caller gave none, the search `is_free` to choose them.
        """
        totals = np.bincount(y, own)
        balanced = own * (totals.mean() / totals)[y]
        in_loss = balanced if metric.is_balanced else own
        weighs_classes = is_free and metric.weighs_classes
        if weighs_classes and len(totals) == 2:
            return MetricWeights(weights, in_loss, own, class_ratio=totals[1] / totals[0])
        # Many classes have no one threshold to tune, so class weights alone place the boundaries.
        if weighs_classes and metric.reads == "predictions":
            return MetricWeights(balanced, balanced, own, class_weight="balanced")
        return MetricWeights(weights, in_loss, own)
