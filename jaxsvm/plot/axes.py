"""Axes, labels and legends on which a user's text is drawn as it was typed."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from matplotlib.axes import Axes

# A legend is a list of what was drawn, each with its name.
Legend: TypeAlias = list[tuple[Any, Any]]

BLUE = "#08519c"


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    # Importing pyplot chooses a backend, which a caller with its own axes may not want.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def labelled(ax: Axes, x: Any, y: Any, legend: Sequence[Any] = (), **placement: Any) -> Axes:
    """Label both axes, add any legend with matplotlib's options `placement`, and return `ax`."""
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    if legend:
        add_legend(ax, legend, **placement)
    return ax


def add_legend(owner: Any, legend: Sequence[Any], **placement: Any) -> None:
    """Add a legend to some axes or to a figure.

    The names are set afterwards, since matplotlib would hide one such as _a, and typeset $a$.
    """
    artists, names = zip(*legend, strict=True)
    box = owner.legend(artists, ["name"] * len(names), fontsize="small", **placement)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=str(name), parse_math=False)
