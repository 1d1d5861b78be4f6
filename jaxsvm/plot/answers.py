"""Why a row has its score, and whether probabilities can be trusted."""

import itertools
import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsvm.plot.axes import add_legend, axes_or_new, label_axes

LONGEST_NAME = 28
# A reliability curve has at most so many points, each of at least so many rows.
MOST_BINS, LEAST_ROWS = 10, 20


def contributions(explanation: Any, row: int, ax: Axes | None = None, *, count: int = 10) -> Axes:
    """The steps from the baseline to one row's score, for the `count` columns that move it most.

    `explanation` is from `evaluation.explain`, and `row` is a position among its rows.
    """
    n_rows = len(explanation.scores)
    if not isinstance(row, numbers.Integral) or not -n_rows <= row < n_rows:
        raise ValueError(f"row must be a position among the {n_rows} rows, got {row!r}.")
    if count < 1:
        raise ValueError(f"count must be at least 1, got {count}.")
    ax, steps = axes_or_new(ax), explanation.largest(row, len(explanation.columns))
    if len(rest := steps[count:]) > 1:
        steps[count:] = [(f"{len(rest)} other columns", sum(part for _, part in rest))]
    parts = np.array([part for _, part in steps])
    baseline, score = explanation.baseline[row], explanation.scores[row]
    bars = ax.barh(
        range(len(parts)),
        parts,
        left=baseline + parts.cumsum() - parts,
        color=np.where(parts > 0, "#08519c", "#fdae6b"),
    )
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.bar_label(bars, [_number(part, "+") for part in parts], padding=3, bbox=backing)
    names = [" ".join(str(name).split()) for name, _ in steps]
    names = [name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}…" for name in names]
    ax.set_yticks(range(len(parts)), names, parse_math=False)
    ax.use_sticky_edges = False
    ax.margins(x=0.18)
    ax.invert_yaxis()
    start = ax.axvline(baseline, color="grey", linestyle="dashed", zorder=0)
    end = ax.axvline(score, color="black", zorder=0)
    lines = [(start, f"baseline {_number(baseline)}"), (end, f"this row {_number(score)}")]
    add_legend(ax, lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    sides = explanation.classes and explanation.classes[row]
    label_axes(ax, "score, for {} and against {}".format(*sides) if sides else "score", "")
    return ax


def _number(value: float, sign: str = "") -> str:
    return format(value, f"{sign},.0f" if 1e3 <= abs(value) < 1e9 else f"{sign}.3g")


def reliability(model: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """How often a class is true, against the probability that the model gave it, on new rows.

    The class is the second of two, or of more the likeliest one. Bars are two standard errors.
    """
    if not hasattr(model, "predict_proba"):
        raise TypeError("reliability needs a model with probabilities; give probability=True.")
    ax, chances, classes = axes_or_new(ax), model.predict_proba(X), model.classes_
    chosen = np.ones(len(chances), int) if len(classes) == 2 else chances.argmax(axis=1)
    said, is_true = chances[np.arange(len(chances)), chosen], classes[chosen] == np.asarray(y)
    bins = _bins(said)
    means, shares = (np.array([own[rows].mean() for rows in bins]) for own in (said, is_true))
    # Wilson's interval, which has a width even where every row agrees.
    counts = np.array(list(map(len, bins)))
    middles = (shares * counts + 2) / (counts + 4)
    reach = 2 * np.sqrt(shares * (1 - shares) * counts + 1) / (counts + 4)
    ax.vlines(means, middles - reach, middles + reach, color="#08519c")
    (curve,) = ax.plot(means, shares, marker="o", color="#08519c")
    exact = ax.axline((0, 0), slope=1, color="black", linestyle="dashed")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    name = classes[1] if len(classes) == 2 else "the likeliest class"
    label_axes(ax, f"probability of {name}", "share of rows in which it is true")
    add_legend(ax, [(curve, f"{len(said)} rows"), (exact, "calibrated")], loc="upper left")
    return ax


def _bins(chances: np.ndarray) -> list[np.ndarray]:
    """The rows in each tenth of probability. A tenth with too few joins its neighbour."""
    order = np.argsort(chances, kind="stable")
    cuts = [0]
    for cut in np.searchsorted(chances[order], np.arange(1, MOST_BINS) / MOST_BINS).tolist():
        if min(cut - cuts[-1], len(order) - cut) >= LEAST_ROWS:
            cuts.append(cut)
    return [order[start:end] for start, end in itertools.pairwise([*cuts, len(order)])]
