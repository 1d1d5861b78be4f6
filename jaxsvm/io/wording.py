"""Pieces of one-line messages."""

from collections.abc import Sequence

MAX_QUOTED_CHARACTERS = 40
MAX_LISTED = 6


def quote(value: object) -> str:
    text = str(value)
    if len(text) > MAX_QUOTED_CHARACTERS:
        text = text[:MAX_QUOTED_CHARACTERS] + "..."
    return repr(text)


def listing(values: Sequence[object]) -> str:
    shown = ", ".join(quote(value) for value in values[:MAX_LISTED])
    return shown if len(values) <= MAX_LISTED else f"{shown} and {len(values) - MAX_LISTED} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
