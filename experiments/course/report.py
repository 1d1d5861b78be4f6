"""The section of the report that one experiment writes."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib import pyplot


def _shown(value: Any) -> str:
    """Return a value as short text, with the characters that Markdown would interpret escaped."""
    value = np.asarray(value).tolist() if hasattr(value, "dtype") else value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_shown, value))})"
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", text)


class Report:
    """An experiment's paragraphs of Markdown, and each value that it computed, by name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paragraphs: list[str] = []
        self.values: dict[str, Any] = {}

    def say(self, text: str) -> None:
        """Add a paragraph."""
        self.paragraphs.append(text)

    def answer(self, question: str, **values: Any) -> None:
        """Add a question, and the named values that answer it."""
        self.values |= jax.device_get(values)
        answers = "; ".join(f"{name.replace('_', ' ')}: {_shown(v)}" for name, v in values.items())
        self.say(f"**{question}** {answers}.")

    def table(self, name: str, question: str, rows: list[dict[str, Any]]) -> None:
        """Add a question, and a table that answers it. The keys of a row are the headings."""
        # `jax.device_get` of a whole row would sort its keys.
        self.values[name] = [{key: jax.device_get(row[key]) for key in row} for row in rows]
        headings = list(rows[0])
        cells = [headings, ["---"] * len(headings), *(row.values() for row in rows)]
        lines = [f"| {' | '.join(map(_shown, line))} |" for line in cells]
        self.say(f"**{question}**\n\n" + "\n".join(lines))

    def figure(self, name: str, caption: str, axes: Any) -> None:
        """Save the figure that holds some axes as NAME.png, and show it in the report."""
        figure = np.ravel(axes)[0].figure
        figure.savefig(self.folder / f"{name}.png", dpi=90)
        pyplot.close(figure)
        self.say(f"![{caption}]({name}.png)")
