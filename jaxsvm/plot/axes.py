"""Axes, labels and legends on which a user's text is drawn as it was typed."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import (
        pyplot,
    )  # chooses a backend, which a caller with its own axes may not want

    return pyplot.subplots(layout="constrained")[1]


def label_axes(ax: Axes, x: Any, y: Any) -> None:
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)


def add_legend(owner: Any, entries: Sequence[tuple[Any, Any]], **options: Any) -> None:
    """From (artist, name). matplotlib would hide a name such as _a, and typeset $a$."""
    handles = [handle for handle, _ in entries]
    legend = owner.legend(handles, ["name"] * len(entries), fontsize="small", **options)
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(name), parse_math=False)
