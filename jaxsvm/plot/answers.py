"""Plots of why a row has its score, and of whether a model's probabilities can be trusted."""

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsvm.plot.axes import BLUE, axes_or_new, labelled

# A longer name of a column would leave little room for the bars.
LONGEST_NAME = 28
# With this many rows, the share in a bin has a standard error of at most 0.11.
LEAST_ROWS = 20


def contributions(explanation: Any, row: int, ax: Axes | None = None, *, count: int = 10) -> Axes:
    """Draw the steps from the baseline to one row's score, with the largest step first.

    Parameters
    ----------
    explanation : Explanation
        The result of `evaluation.explain`.
    row : int
        The row's position among the explained rows.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.
    count : int, default=10
        How many columns get a bar of their own. The others share one.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    n_rows = len(explanation.scores)
    if not isinstance(row, numbers.Integral) or not -n_rows <= row < n_rows:
        raise ValueError(f"row must be a position among the {n_rows} rows, got {row!r}.")
    if count < 1:
        raise ValueError(f"count must be at least 1, got {count}.")
    steps = explanation.largest(row, len(explanation.columns))
    if len(rest := steps[count:]) > 1:
        steps[count:] = [(f"{len(rest)} other columns", sum(part for _, part in rest))]
    parts = np.array([part for _, part in steps])
    baseline, score = explanation.baseline[row], explanation.scores[row]

    ax = axes_or_new(ax)
    starts = baseline + parts.cumsum() - parts
    bars = ax.barh(
        range(len(parts)), parts, left=starts, color=np.where(parts > 0, BLUE, "#fdae6b")
    )
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.bar_label(bars, [_short_number(part, "+") for part in parts], padding=3, bbox=backing)
    ax.set_yticks(range(len(parts)), [_short_name(name) for name, _ in steps], parse_math=False)
    # The margins leave room for the bars' labels on both sides.
    ax.use_sticky_edges = False
    ax.margins(x=0.18)
    ax.invert_yaxis()

    start = ax.axvline(baseline, color="grey", linestyle="dashed", zorder=0)
    end = ax.axvline(score, color="black", zorder=0)
    sides = explanation.classes and explanation.classes[row]
    return labelled(
        ax,
        "score, for {} and against {}".format(*sides) if sides else "score",
        "",
        [(start, f"baseline {_short_number(baseline)}"), (end, f"this row {_short_number(score)}")],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
    )


def _short_number(value: float, sign: str = "") -> str:
    """Return a number to three digits, or as a whole one if it is in the thousands or millions."""
    return format(value, f"{sign},.0f" if 1e3 <= abs(value) < 1e9 else f"{sign}.3g")


def _short_name(name: object) -> str:
    """Return a column's name on one line, cut short if it is long."""
    text = " ".join(str(name).split())
    return text if len(text) <= LONGEST_NAME else f"{text[:LONGEST_NAME]}…"


def reliability(model: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Draw how often a class is true, against the probability that the model gave it.

    The class is the second of two, or each row's likeliest one if there are more. A calibrated
    model follows the diagonal. The bars reach two standard errors each way.

    Parameters
    ----------
    model : fitted classifier
        It must have `predict_proba`.
    X : table or array of shape (n_rows, n_columns)
        Rows that the model was not trained on.
    y : array-like of shape (n_rows,)
        Their true classes.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not hasattr(model, "predict_proba"):
        raise TypeError("reliability needs a model with probabilities; give probability=True.")
    probabilities, classes = model.predict_proba(X), model.classes_
    if len(classes) == 2:
        name, claimed, judged = classes[1], probabilities[:, 1], classes[1]
    else:
        name, claimed = "the likeliest class", probabilities.max(axis=1)
        judged = classes[probabilities.argmax(axis=1)]
    bins = _bin_numbers(claimed)
    counts = np.bincount(bins)
    means = np.bincount(bins, claimed) / counts
    shares = np.bincount(bins, np.asarray(y) == judged) / counts
    # Wilson's interval has a width even where all the rows of a bin agree.
    middles = (shares * counts + 2) / (counts + 4)
    reach = 2 * np.sqrt(shares * (1 - shares) * counts + 1) / (counts + 4)

    ax = axes_or_new(ax)
    ax.vlines(means, middles - reach, middles + reach, color=BLUE)
    legend = [
        (ax.plot(means, shares, marker="o", color=BLUE)[0], f"{len(claimed)} rows"),
        (ax.axline((0, 0), slope=1, color="black", linestyle="dashed"), "calibrated"),
    ]
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    y_label = "share of rows in which it is true"
    return labelled(ax, f"probability of {name}", y_label, legend, loc="upper left")


def _bin_numbers(probabilities: np.ndarray) -> np.ndarray:
    """Return each probability's bin. A bin is a tenth, or several if one has too few rows."""
    edges, n_binned = [], 0
    for edge in np.arange(1, 10) / 10:
        n_below = int((probabilities < edge).sum())
        if min(n_below - n_binned, len(probabilities) - n_below) >= LEAST_ROWS:
            edges.append(edge)
            n_binned = n_below
    return np.digitize(probabilities, edges)
