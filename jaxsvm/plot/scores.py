"""A plot of a model's scores, which suits any number of features."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsvm.plot.axes import BLUE, Legend, axes_or_new, labelled


def score_distribution(estimator: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a histogram of an estimator's scores, or a regressor's predictions against the targets.

    Two classes get a histogram each. With more, a row's score is the lead of its true class over
    the best of the others.

    Parameters
    ----------
    estimator : fitted estimator
        A classifier, a one-class model or a regressor.
    X : table or array of shape (n_rows, n_columns)
        The rows to score.
    y : array-like of shape (n_rows,), optional
        Their classes or targets. A regressor needs them, and so do more than two classes.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax = axes_or_new(ax)
    if not hasattr(estimator, "decision_function"):
        rows = ax.scatter(y, estimator.predict(X), s=8, color=BLUE, alpha=0.5)
        middle = float(np.mean(y))
        exact = ax.axline((middle, middle), slope=1, color="black", linestyle="dashed")
        return labelled(ax, "target", "prediction", [(rows, "rows"), (exact, "no error")])

    scores, name = estimator.decision_function(X), "decision function"
    if scores.ndim == 2:
        is_own = np.asarray(y)[:, None] == estimator.classes_
        scores = (scores * is_own).sum(axis=1) - np.where(is_own, -np.inf, scores).max(axis=1)
        name = "own class's lead over the best other"
    by_class = y is not None and len(getattr(estimator, "classes_", ())) == 2
    groups = {c: scores[np.asarray(y) == c] for c in np.unique(y)} if by_class else {"rows": scores}
    edges = np.histogram_bin_edges(scores, 30)
    legend: Legend = [
        (ax.stairs(np.histogram(groups[label], edges)[0], edges, hatch=hatch), label)
        for label, hatch in zip(groups, cycle(("////", "....")))
    ]
    return labelled(ax, name, "rows", [*legend, (ax.axvline(0, color="black"), "threshold")])
