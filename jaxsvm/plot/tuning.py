"""Plots of a search for hyperparameters, and of the widths that it found."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxsvm.fitting.kernel_choice import terms_with_widths, total_gamma
from jaxsvm.plot.axes import BLUE, axes_or_new, labelled

# The names of more features than this would overlap on a figure of the default size.
MOST_FEATURES = 30
_WHITE_MARKER: Any = {"markerfacecolor": "white", "markeredgecolor": "black", "linestyle": "none"}


def validation_surface(
    C: Sequence[float],
    values: Sequence[float],
    loss: Any,
    tuned: Any = None,
    ax: Axes | None = None,
    *,
    name: str = "sigma",
    loss_name: str = "validation loss",
) -> Axes:
    """Draw the losses of a grid over C and a kernel's parameter, with a descent's path on them.

    Parameters
    ----------
    C : sequence of float
        The grid's values of C.
    values : sequence of float
        The grid's values of the kernel's parameter.
    loss : array-like of shape (len(values), len(C))
        The loss at each point.
    tuned : fitted tuner or result of `tune`, optional
        A search whose points are drawn over the grid.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.
    name : str, default="sigma"
        The kernel's parameter, as the search's history names it.
    loss_name : str, default="validation loss"
        The label of the colour bar.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax, loss = axes_or_new(ax), np.asarray(loss, float)
    if loss.shape != (len(values), len(C)):
        raise ValueError(f"loss must have shape {(len(values), len(C))}, got {loss.shape}.")
    ax.set(xscale="log", yscale="log")
    # Without a cap, the worst corners would take all the shades and hide the valley.
    cap = np.nanquantile(loss, 0.7)
    cells = ax.pcolormesh(_cell_edges(C), _cell_edges(values), loss, cmap="Blues_r", vmax=cap)
    ax.figure.colorbar(cells, ax=ax, extend="max").set_label(loss_name, parse_math=False)
    row, column = divmod(int(np.nanargmin(loss)), len(C))
    (best,) = ax.plot(C[column], values[row], marker="s", markersize=9, **_WHITE_MARKER)
    legend = [(best, "best of the grid")]
    if tuned is not None:
        # A point with a width for each feature has no place on the grid.
        history = [point for point in _history(tuned) if np.ndim(point.get(name, ())) == 0]
        tried = np.array([[point["C"], point[name]] for point in history])
        path = tried[_improving_steps(history)]
        legend += [
            (ax.plot(*tried.T, marker="o", markersize=4, **_WHITE_MARKER)[0], "points tried"),
            (ax.plot(*path.T, color="#fd8d3c", linewidth=2, zorder=1.5)[0], "descent"),
            (
                ax.plot(*path[-1], marker="*", markersize=14, **_WHITE_MARKER)[0],
                "best of the descent",
            ),
        ]
    return labelled(ax, "C", name, legend, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)


def _cell_edges(centres: Sequence[float]) -> np.ndarray:
    """Return the edges of cells that meet halfway between their centres, on a logarithmic axis."""
    logs = np.log(np.asarray(centres, float))
    if len(logs) == 1:
        return np.exp(logs + np.array([-1, 1]))
    extended = np.pad(logs, 1, "reflect", reflect_type="odd")
    return np.exp(0.5 * (extended[1:] + extended[:-1]))


def _history(tuned: Any) -> list[dict[str, Any]]:
    """Return the loss, the stage and the parameters of each point that a tuner or `tune` tried."""
    if hasattr(tuned, "history_"):
        return list(tuned.history_)
    params, losses = tuned.history
    steps = np.flatnonzero(~np.isnan(losses))
    return [{"loss": losses[k], "stage": 0} | {n: v[k] for n, v in params.items()} for k in steps]


def _improving_steps(history: list[dict[str, Any]]) -> list[int]:
    """Return the steps that were the best so far. A stage has its own rows, so it starts afresh."""
    steps = [0]
    for step, point in enumerate(history):
        best = history[steps[-1]]
        if point["stage"] != best["stage"] or point["loss"] < best["loss"]:
            steps.append(step)
    return steps


def loss_by_step(tuned: Any, ax: Axes | None = None) -> Axes:
    """Draw the validation loss of each point that a search tried, and the best so far.

    Parameters
    ----------
    tuned : fitted tuner or result of `tune`
        The search.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax, history = axes_or_new(ax), _history(tuned)
    losses, steps = np.array([point["loss"] for point in history]), _improving_steps(history)
    (tried,) = ax.plot(losses, marker="o", **_WHITE_MARKER)
    # The last best loss is repeated, so that its line goes on to the last step.
    ends, levels = [*steps, len(history) - 1], losses[[*steps, steps[-1]]]
    (best,) = ax.step(ends, levels, where="post", color=BLUE, zorder=1)
    changes = np.flatnonzero(np.diff([point["stage"] for point in history]))
    dividers = [
        (ax.axvline(k + 0.5, color="grey", linestyle="dotted"), "new stage") for k in changes
    ]
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend = [(tried, "point tried"), (best, "best so far"), *dividers[:1]]
    return labelled(ax, "step", "validation loss", legend)


def feature_widths(
    tuned: Any, ax: Axes | None = None, *, feature_names: Sequence[Any] | None = None
) -> Axes:
    """Draw each feature's width. The narrowest come first, since they count for most.

    The width is σ, or 1/γ for a kernel that has no σ. Only the 30 narrowest are shown.

    Parameters
    ----------
    tuned : fitted tuner or result of `tune`
        A search whose kernel has a width for each feature.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.
    feature_names : sequence, optional
        The features' names. By default they are those that the tuner saw, or x0, x1 and so on.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    kernel = tuned.best_estimator_._fitted.kernel if hasattr(tuned, "history_") else tuned.kernel
    terms = terms_with_widths(kernel)
    params = {"gamma": total_gamma(terms)} if terms else vars(kernel)
    symbol = "σ" if "sigma" in params else "1/γ"
    widths = np.asarray(params["sigma"] if "sigma" in params else 1 / params.get("gamma", 1))
    if widths.ndim != 1:
        raise ValueError("There is one shared width; tune with per_feature=True or a vector sigma.")
    if feature_names is None:
        feature_names = getattr(tuned, "feature_names_in_", [f"x{k}" for k in range(len(widths))])

    ax, shown = axes_or_new(ax), np.argsort(widths, kind="stable")[:MOST_FEATURES]
    (dots,) = ax.plot(widths[shown], range(len(shown)), "o", color=BLUE)
    typical = ax.axvline(np.exp(np.log(widths).mean()), color="black", linestyle="dashed")
    names = [str(feature_names[k]) for k in shown]
    ax.set_yticks(range(len(shown)), names, parse_math=False, fontsize="small")
    ax.set(xscale="log", ylim=(len(shown) - 0.5, -0.5))
    ax.tick_params(axis="x", which="minor", labelsize="x-small")
    ax.grid(axis="y", alpha=0.3)
    legend = [(dots, "feature's width"), (typical, "geometric mean")]
    return labelled(ax, f"width {symbol} (narrower counts for more)", "feature", legend)
