"""What is said about a table: errors, warnings and notes, each on one line."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

MAX_QUOTED_CHARACTERS = 40
MAX_LISTED = 6


class Remedy(enum.Enum):
    """What a user can do, as it is done in Python."""

    CATEGORICAL = "name the column in categorical="
    CORRECT = "correct it"
    DATE_ORDER = "give day_first=True or day_first=False"
    DECIMAL_MARK = "convert the column to numbers"
    DROP_COLUMN = "drop the column"
    DROP_ROW = "drop the row"
    EXACT_TEXT = "keep them apart with exact_text=True"
    NEW_DATE_ORDER = "convert the column with pandas.to_datetime"


class Remark(Exception):
    """The remedies are kept apart from the problem, so that a caller can word them its own way."""

    def __init__(self, problem: str, *remedies: Remedy) -> None:
        super().__init__(problem, *remedies)

    def worded(self, phrases: Mapping[Remedy, str]) -> str:
        problem, *remedies = self.args
        advice = ", or ".join(phrases.get(remedy, remedy.value) for remedy in remedies)
        return f"{problem}; {advice}" if advice else problem

    def __str__(self) -> str:
        return self.worded({})


class TableError(Remark, ValueError):
    """A table that cannot be read, or that could be read in two ways."""


class TableWarning(Remark, UserWarning):
    """A table that was read, but perhaps not as it was meant."""


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[TableWarning] = field(default_factory=list)

    def warn(self, problem: str, *remedies: Remedy) -> None:
        self.warnings.append(TableWarning(problem, *remedies))

    def issue_warnings(self) -> None:
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=3)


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
