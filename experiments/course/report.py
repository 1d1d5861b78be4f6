"""An experiment's section of the report."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib import pyplot


def _shown(value: Any) -> str:
    """Markdown that reads as the value does."""
    value = np.asarray(value).tolist() if hasattr(value, "dtype") else value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_shown, value))})"
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", text)


class Report:
    """Keeps the Markdown, and each computed value under its name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paragraphs: list[str] = []
        self.values: dict[str, Any] = {}

    def say(self, text: str) -> None:
        self.paragraphs.append(text)

    def answer(self, question: str, **values: Any) -> None:
        self.values |= jax.device_get(values)
        answers = "; ".join(f"{name.replace('_', ' ')}: {_shown(v)}" for name, v in values.items())
        self.say(f"**{question}** {answers}.")

    def table(self, name: str, question: str, rows: list[dict[str, Any]]) -> None:
        self.values[name] = [dict(zip(r, jax.device_get([*r.values()]), strict=True)) for r in rows]
        lines = [" | ".join(map(_shown, row)) for row in (rows[0], *(r.values() for r in rows))]
        lines.insert(1, " | ".join(["---"] * len(rows[0])))
        self.say(f"**{question}**\n\n" + "\n".join(f"| {line} |" for line in lines))

    def figure(self, name: str, caption: str, axes: Any) -> None:
        figure = np.ravel(axes)[0].figure
        figure.savefig(self.folder / f"{name}.png", dpi=90)
        pyplot.close(figure)
        self.say(f"![{caption}]({name}.png)")
