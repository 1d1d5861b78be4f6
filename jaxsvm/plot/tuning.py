"""Views of a search for hyperparameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxsvm.fitting.kernel_choice import terms_with_widths, total_gamma
from jaxsvm.plot.axes import add_legend, axes_or_new, label_axes

MOST_FEATURES = 30


def _records(tuned: Any) -> list[dict[str, Any]]:
    """The history of an estimator or of `tune`, as a record for each point."""
    if hasattr(tuned, "history_"):
        return list(tuned.history_)
    params, losses = tuned.history
    steps = np.flatnonzero(~np.isnan(losses))
    return [{"loss": losses[k], "stage": 0} | {n: v[k] for n, v in params.items()} for k in steps]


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
    """`loss`, which is len(values) × len(C), with the path that `tuned` took across it.

    `values` are those of the kernel's parameter `name`. `tuned` is an estimator or from `tune`.
    """
    ax, loss = axes_or_new(ax), np.asarray(loss, float)
    if loss.shape != (len(values), len(C)):
        raise ValueError(f"loss must have shape {(len(values), len(C))}, got {loss.shape}.")
    ax.set(xscale="log", yscale="log")
    # The worst corners would take all the shades and hide the valley.
    cap = np.nanquantile(loss, 0.7)
    cells = ax.pcolormesh(_edges(C), _edges(values), loss, cmap="Blues_r", vmax=cap)
    ax.figure.colorbar(cells, ax=ax, extend="max").set_label(loss_name, parse_math=False)
    row, column = map(int, np.unravel_index(np.nanargmin(loss), loss.shape))
    light: Any = {"markerfacecolor": "white", "markeredgecolor": "black", "linestyle": "none"}
    entries = [
        (ax.plot(C[column], values[row], marker="s", markersize=9, **light)[0], "best of the grid")
    ]
    if tuned is not None:
        records = [record for record in _records(tuned) if np.ndim(record.get(name, ())) == 0]
        points = np.array([[record["C"], record[name]] for record in records])
        taken = points[_improvements(records)]
        entries += [
            (ax.plot(*points.T, marker="o", markersize=4, **light)[0], "points tried"),
            (ax.plot(*taken.T, color="#fd8d3c", linewidth=2, zorder=1.5)[0], "descent"),
            (ax.plot(*taken[-1], marker="*", markersize=14, **light)[0], "best of the descent"),
        ]
    label_axes(ax, "C", name)
    add_legend(ax, entries, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)
    return ax


def _edges(centres: Sequence[float]) -> np.ndarray:
    logs = np.log(np.asarray(centres, float))
    if len(logs) == 1:
        return np.exp(logs + np.array([-1, 1]))
    outer = np.pad(logs, 1, "reflect", reflect_type="odd")
    return np.exp(0.5 * (outer[1:] + outer[:-1]))


def _improvements(records: list[dict[str, Any]]) -> list[int]:
    """The steps that were the best yet. A new stage has its own rows, and so starts afresh."""
    steps: list[int] = []
    for step, record in enumerate(records):
        last = records[steps[-1]] if steps else None
        if last is None or record["stage"] != last["stage"] or record["loss"] < last["loss"]:
            steps.append(step)
    return steps


def loss_by_step(tuned: Any, ax: Axes | None = None) -> Axes:
    """The validation loss of each point that an estimator or `tune` tried."""
    ax, records = axes_or_new(ax), _records(tuned)
    losses, taken = np.array([record["loss"] for record in records]), _improvements(records)
    tried = ax.plot(losses, "o", markerfacecolor="white", markeredgecolor="black")[0]
    ends = [*taken, len(records) - 1]
    best = ax.step(ends, losses[[*taken, taken[-1]]], where="post", color="#08519c", zorder=1)[0]
    entries = [(tried, "point tried"), (best, "best so far")]
    changes = np.flatnonzero(np.diff([record["stage"] for record in records]))
    dividers = [ax.axvline(step + 0.5, color="grey", linestyle="dotted") for step in changes]
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_axes(ax, "step", "validation loss")
    add_legend(ax, entries + [(divider, "new stage") for divider in dividers[:1]])
    return ax


def feature_widths(
    tuned: Any, ax: Axes | None = None, *, feature_names: Sequence[Any] | None = None
) -> Axes:
    """Each feature's width, narrowest and so most used first. Of many, the rest are left out."""
    kernel = tuned.best_estimator_._fitted.kernel if hasattr(tuned, "history_") else tuned.kernel
    params = vars(kernel)
    if terms := terms_with_widths(kernel):
        params = {"gamma": total_gamma(terms)}
    symbol = "σ" if "sigma" in params else "1/γ"
    widths = np.asarray(params["sigma"] if "sigma" in params else 1 / params.get("gamma", 1))
    if widths.ndim != 1:
        raise ValueError("There is one shared width; tune with per_feature=True or a vector sigma.")
    if feature_names is None:
        feature_names = getattr(tuned, "feature_names_in_", [f"x{k}" for k in range(len(widths))])
    ax, order = axes_or_new(ax), np.argsort(widths, kind="stable")[:MOST_FEATURES]
    dots = ax.plot(widths[order], range(len(order)), "o", color="#08519c")[0]
    typical = ax.axvline(np.exp(np.log(widths).mean()), color="black", linestyle="dashed")
    ax.set_yticks(
        range(len(order)),
        [str(feature_names[k]) for k in order],
        parse_math=False,
        fontsize="small",
    )
    ax.set(xscale="log", ylim=(len(order) - 0.5, -0.5))
    ax.tick_params(axis="x", which="minor", labelsize="x-small")
    ax.grid(axis="y", alpha=0.3)
    label_axes(ax, f"width {symbol} (narrower counts for more)", "feature")
    add_legend(ax, [(dots, "feature's width"), (typical, "geometric mean")])
    return ax
