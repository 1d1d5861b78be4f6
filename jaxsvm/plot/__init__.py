"""Plots of models and searches. Each draws on matplotlib axes, and can be read in greyscale."""

from jaxsvm.plot.answers import contributions, reliability
from jaxsvm.plot.plane import decision_plane, panel
from jaxsvm.plot.scores import score_distribution
from jaxsvm.plot.tuning import feature_widths, loss_by_step, validation_surface

__all__ = [
    "contributions",
    "decision_plane",
    "feature_widths",
    "loss_by_step",
    "panel",
    "reliability",
    "score_distribution",
    "validation_surface",
]
