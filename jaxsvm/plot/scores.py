"""A model of any number of features, seen through its scores."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsvm.plot.axes import add_legend, axes_or_new, label_axes

BINS = 30


def score_distribution(estimator: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """A histogram of scores for each class, or for a regressor the predictions against y."""
    ax = axes_or_new(ax)
    if not hasattr(estimator, "decision_function"):
        rows = ax.scatter(y, estimator.predict(X), s=8, color="#08519c", alpha=0.5)
        middle = float(np.mean(y))
        exact = ax.axline((middle, middle), slope=1, color="black", linestyle="dashed")
        label_axes(ax, "target", "prediction")
        add_legend(ax, [(rows, "rows"), (exact, "no error")])
        return ax

    scores, name = estimator.decision_function(X), "decision function"
    if scores.ndim == 2:
        own = np.asarray(y)[:, None] == estimator.classes_
        best_other = np.where(own, -np.inf, scores).max(axis=1)
        scores, name = (
            (scores * own).sum(axis=1) - best_other,
            "own class's lead over the best other",
        )
    by_class = y is not None and len(getattr(estimator, "classes_", ())) == 2
    groups = {c: scores[np.asarray(y) == c] for c in np.unique(y)} if by_class else {"rows": scores}
    edges = np.histogram_bin_edges(scores, BINS)
    entries: list[tuple[Any, Any]] = []
    for (label, values), hatch in zip(
        groups.items(), itertools.cycle(("////", "....")), strict=False
    ):
        entries.append((ax.stairs(np.histogram(values, edges)[0], edges, hatch=hatch), label))
    entries.append((ax.axvline(0, color="black"), "threshold"))
    label_axes(ax, name, "rows")
    add_legend(ax, entries)
    return ax
