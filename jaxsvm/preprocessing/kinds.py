"""Decide which kind of column some cells are, and warn of columns that look mistaken.

The kind is decided once, in training. Later rows are read by the column that was chosen then.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxsvm.preprocessing.bands import MAX_BANDS, is_band
from jaxsvm.preprocessing.category import Category
from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.column import Column, Values
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS
from jaxsvm.preprocessing.duration import Duration
from jaxsvm.preprocessing.number import Number, decimal_mark, has_fractions, is_number
from jaxsvm.preprocessing.remarks import Remarks, Remedy, quote
from jaxsvm.preprocessing.text import Text

# Ids repeat a little: the Wisconsin breast cancer file has 645 in 699 rows.
ID_DISTINCT_SHARE = 0.9
# A spreadsheet stores the days of 1954 to 2064 as the numbers in this range.
SERIAL_DAYS = (20_000, 60_000)

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|unnamed: 0)|.*[a-z]I[dD]")
_DATE_NAME = re.compile(r"(?<![a-z])(?:[Dd]ate|DATE)(?![a-z])|[a-z]Date")
_NUMBER_WITH_UNIT = re.compile(r"\D{0,4}\d[\d.,]*+\D{0,6}")


@dataclass(frozen=True)
class Choices:
    """What the user, or the table as a whole, says of the columns."""

    categorical: Collection[str] = ()
    exact_text: bool = False
    day_first: bool | None = None
    decimal: str | None = None
    usual_decimal: str | None = None  # The mark for a column whose own cells do not show one.
    declared: Mapping[str, Column] = field(default_factory=dict)  # Kinds that the file states.


def usual_decimal(table: list[Cells]) -> str | None:
    """Return the decimal mark that a table's text shows, or else a point if it has fractions."""
    texts = [cells for cells in table if cells.values.dtype.kind in "OU" and not cells.is_typed]
    floats = (
        cells.values.to_numpy(float, na_value=0)
        for cells in table
        if cells.values.dtype.kind == "f"
    )
    shown = decimal_mark(word for cells in texts for word in cells.sample)
    return shown or ("." if any(map(has_fractions, floats)) else None)


def read_columns(
    table: Iterable[Cells], choices: Choices, remarks: Remarks
) -> tuple[list[Column], dict[str, Values]]:
    """Return a column of the right kind for each of a table's, and the parsed values by name."""
    columns, values = [], {}
    for cells in table:
        columns.append(column := _infer(cells, choices, remarks))
        values[cells.name] = column.read(cells, remarks)
        if _is_row_id(cells.name, values[cells.name], is_first=len(columns) == 1):
            problem = f"{quote(cells.name)} looks like a row id, which a model cannot learn from"
            remarks.warn(problem, Remedy.DROP_COLUMN)
        if isinstance(column, Number):
            _doubt_serial_dates(cells.name, values[cells.name], remarks)
    return columns, values


def _infer(cells: Cells, choices: Choices, remarks: Remarks) -> Column:
    """Return the first kind of column that fits the cells. Categories fit any."""
    if cells.name in choices.categorical or cells.is_listed:
        return Category.infer(cells, choices.exact_text, remarks)
    column = choices.declared.get(cells.name)
    if not column and not cells.is_typed:
        column = Duration.infer(cells) or Date.infer(cells, choices.day_first)
    column = column or Number.infer(cells, choices.decimal, choices.usual_decimal)
    if column := column or Text.infer(cells):
        return column
    doubt_words(cells, remarks)
    return Category.infer(cells, choices.exact_text, remarks)


def doubt_words(cells: Cells, remarks: Remarks) -> None:
    """Warn if a column that is read as words may have been meant as numbers."""
    if any(map(is_band, cells.sample)) and len(set(cells.sample)) <= MAX_BANDS:
        return
    numbers = [word for word in cells.sample if is_number(word)]
    with_units = [word for word in cells.sample if _NUMBER_WITH_UNIT.fullmatch(word)]
    # Codes such as A11 are categories. A quantity starts with a digit or a sign, or has a space.
    with_units = [word for word in with_units if not word[0].isalpha() or " " in word]
    if numbers or len(with_units) > len(cells.sample) / 2:
        example = quote((numbers or with_units)[0])
        problem = f"{quote(cells.name)} is read as text, although it holds values such as {example}"
        remarks.warn(problem, Remedy.CORRECT, Remedy.CATEGORICAL)


def _doubt_serial_dates(name: str, numbers: np.ndarray, remarks: Remarks) -> None:
    """Warn if a column is named as a date, and its numbers could be a spreadsheet's days."""
    present = numbers[~np.isnan(numbers)] if _DATE_NAME.search(name) else numbers[:0]
    if len(present) and SERIAL_DAYS[0] < present.min() and present.max() < SERIAL_DAYS[1]:
        problem = f"{quote(name)} is read as numbers, such as {present[0]:g}"
        remarks.warn(f"{problem}; if they are a spreadsheet's dates, save them as dates")


def _is_row_id(name: str, values: Values, is_first: bool) -> bool:
    """Return whether a column seems to identify the rows, by its name, its place and its values."""
    has_id_name = bool(_ID_NAME.fullmatch(name))
    if len(values) < (2 if has_id_name else MIN_TELLING_ROWS):
        return False
    if isinstance(values, pd.Categorical):
        return len(values.categories) >= ID_DISTINCT_SHARE * len(values)
    if values.dtype.kind != "f":
        return False
    if values[-1] - values[0] == len(values) - 1 and (np.diff(values) == 1).all():
        return True
    # Amounts are distinct whole numbers too, but they have a heading and are seldom sorted.
    is_placed_as_id = is_first and (name == "column 1" or (np.diff(values) >= 0).all())
    if not (has_id_name or is_placed_as_id) or has_fractions(values):
        return False
    return len(pd.unique(values)) >= ID_DISTINCT_SHARE * len(values)
