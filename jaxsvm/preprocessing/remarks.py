"""Errors, warnings and notes about a table, and helpers that keep each on one short line."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# These keep a message to about one line of a terminal.
MAX_QUOTED_CHARACTERS, MAX_LISTED = 40, 6


class Remedy(enum.Enum):
    """Something that a user can do about a problem. The value is the advice for Python."""

    CATEGORICAL = "name the column in categorical="
    CORRECT = "correct it"
    DATE_ORDER = "give day_first=True or day_first=False"
    DECIMAL_MARK = "convert the column to numbers"
    DROP_COLUMN = "drop the column"
    DROP_ROW = "drop the row"
    EXACT_TEXT = "keep them apart with exact_text=True"
    NEW_DATE_ORDER = "convert the column with pandas.to_datetime"


class Remark(Exception):
    """A problem with a table. Its arguments are the problem's text and any number of remedies.

    The remedies are kept apart so that the command line can advise flags in place of keywords.
    """

    def worded(self, phrases: Mapping[Remedy, str]) -> str:
        """Return the message, with the given phrases in place of the remedies' own."""
        problem, *remedies = self.args
        advice = ", or ".join(phrases.get(remedy, remedy.value) for remedy in remedies)
        return f"{problem}; {advice}" if advice else problem

    def __str__(self) -> str:
        return self.worded({})


class TableError(Remark, ValueError):
    """The table cannot be read, or it could be read in two ways."""


class TableWarning(Remark, UserWarning):
    """The table was read, but perhaps not as it was meant."""


@dataclass
class Remarks:
    """The notes and warnings that are collected while a table is read."""

    notes: list[str] = field(default_factory=list)
    warnings: list[TableWarning] = field(default_factory=list)

    def warn(self, problem: str, *remedies: Remedy) -> None:
        """Record a warning without issuing it."""
        self.warnings.append(TableWarning(problem, *remedies))

    def issue_warnings(self) -> None:
        """Pass the recorded warnings to Python's `warnings` module."""
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=3)


def quote(value: object) -> str:
    """Return a value as text in quotes, cut short if it is long."""
    text = str(value)
    if len(text) > MAX_QUOTED_CHARACTERS:
        text = text[:MAX_QUOTED_CHARACTERS] + "..."
    return repr(text)


def listing(values: Sequence[object]) -> str:
    """Return the first few values in quotes, and the number of the others."""
    shown = ", ".join(quote(value) for value in values[:MAX_LISTED])
    return shown if len(values) <= MAX_LISTED else f"{shown} and {len(values) - MAX_LISTED} more"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
