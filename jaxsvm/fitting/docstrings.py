"""Docstrings that share the descriptions of their common parameters and attributes.

A shared parameter is described once, in NumPy's style, in the docstring of a base class or in a
text of its own. `help()` still shows it for every estimator and function that takes it.
"""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Documented = TypeVar("Documented", bound=Callable[..., object])

_HEADING = re.compile(r"^(\w[\w ]*\n-{3,}\n)", re.MULTILINE)
# An entry is a line that starts with a name, and the indented lines under it.
_ENTRY = re.compile(r"^(\*{0,2}(\w+).*\n(?:\n? .*\n)*)", re.MULTILINE)
_PARAMETERS, _ATTRIBUTES = "Parameters\n----------\n", "Attributes\n----------\n"


def with_entries_of(*docstrings: str | None) -> Callable[[Documented], Documented]:
    """Return a decorator that completes the "Parameters" and "Attributes" of a docstring.

    The result lists the parameters of the signature, in its order, and then every attribute. An
    entry comes from the decorated object's own docstring, or else from the first of `docstrings`
    that has it.
    """

    def complete(documented: Documented) -> Documented:
        summary, sections = _sections_of(documented.__doc__)
        sources = [documented.__doc__, *docstrings]
        parameters, names = _entries_under(_PARAMETERS, sources), inspect.signature(documented)
        sections = {_PARAMETERS: "", _ATTRIBUTES: ""} | sections
        sections[_PARAMETERS] = "".join(parameters.get(name, "") for name in names.parameters)
        sections[_ATTRIBUTES] = "".join(_entries_under(_ATTRIBUTES, sources).values())
        parts = [summary, *(heading + text for heading, text in sections.items() if text)]
        documented.__doc__ = "\n\n".join(part.strip() for part in parts)
        return documented

    return complete


def _sections_of(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Return the text before the first heading, and the text under each heading."""
    summary, *rest = _HEADING.split(inspect.cleandoc(docstring or "") + "\n")
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _entries_under(heading: str, docstrings: list[str | None]) -> dict[str, str]:
    """Return the first entry that the docstrings have for each name under this heading."""
    entries: dict[str, str] = {}
    for docstring in docstrings:
        for entry, name in _ENTRY.findall(_sections_of(docstring)[1].get(heading, "")):
            entries.setdefault(name, entry)
    return entries
