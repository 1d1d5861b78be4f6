"""What a metric asks of a search: how much each row counts, and whether class weights are tuned."""

from typing import NamedTuple

import numpy as np

from jaxsvm.selection.metrics import Metric


class Aim(NamedTuple):
    fit_weights: np.ndarray
    loss_weights: np.ndarray
    metric_weights: np.ndarray
    class_ratio: float | None = None  # of the first class to the second, to start from
    balances_fit: bool = False

    @staticmethod
    def of_classes(
        metric: Metric,
        y: np.ndarray,
        own: np.ndarray,
        weights: np.ndarray,
        sets_weights: bool,
    ) -> "Aim":
        """`own` are the sample weights, and `weights` those times any class weights."""
        totals = np.bincount(y, own)
        balanced, sets_weights = (
            own * (totals.mean() / totals)[y],
            sets_weights and metric.weighs_classes,
        )
        aim = Aim(weights, balanced if metric.is_balanced else own, own)
        if len(totals) == 2:
            ratio = totals[1] / totals[0] if sets_weights else None
            return aim._replace(class_ratio=ratio)
        # Pairs have no one threshold to tune, so the class weights alone place the boundaries.
        if sets_weights and metric.reads == "predictions":
            return Aim(balanced, balanced, own, balances_fit=True)
        return aim
