"""Read a table from a text file: find its layout, parse its rows, and give its columns a kind."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxsvm.io.body import read_body
from jaxsvm.io.columns import to_dataset
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.layout import Layout, find_layout
from jaxsvm.io.lines import Lines
from jaxsvm.io.roles import Roles, choose_roles
from jaxsvm.preprocessing.cells import MISSING
from jaxsvm.preprocessing.column import Column
from jaxsvm.preprocessing.number import Number, decimal_mark, has_fractions, is_number, marks_of
from jaxsvm.preprocessing.remarks import Remarks, counted, quote


def read_table(
    lines: Lines, options: Options, like: FileSchema | None, remarks: Remarks
) -> Dataset:
    """Return the rows of a table, read by the training file's schema `like` if there is one."""
    layout = find_layout(lines, options, like, remarks)
    roles = choose_roles(layout.names, layout.width, options, like, remarks)
    # `marks` has the expected decimal mark of each column that may hold numbers.
    if like:
        pairs = zip(roles.features, like.columns, strict=True)
        marks = {at: column.decimal or "." for at, column in pairs if isinstance(column, Number)}
        decimal = options.decimal or _decimal_of_new_rows(layout, marks, like.separator)
        options = replace(options, decimal=decimal)
    else:
        marks = dict.fromkeys(set(roles.features) - roles.categorical, ".")
        decimal = options.decimal or _decimal_of_training(layout, remarks)

    # pandas takes one decimal mark, so a column that has the other is left as text.
    mark = decimal or next(iter(marks.values()), ".")
    candidates = {at for at in marks if decimal or marks[at] == mark}
    numbers = _plain_numbers(layout, roles, candidates, mark)
    frame = read_body(lines, layout, sorted(roles.used), numbers, mark)

    if not like or roles.label is not None:
        empty = _empty_rows(frame, MISSING)
        frame = frame.drop(index=empty) if len(empty) else frame
    elif len(empty := _empty_rows(frame, MISSING | {"-"})):
        count = counted(len(empty), "row")
        remarks.warn(f"Answered {count} with no value in any column in use, from line {empty[0]}")
    if 0 in frame and len(frame) > 1:
        _refuse_total(frame[0], like.columns if like else [])
    declared = {} if like else _float_columns(frame, roles, decimal)
    return to_dataset(frame, roles, options, like, remarks, decimal, declared, layout.separator)


def _decimal_of_training(layout: Layout, remarks: Remarks) -> str | None:
    """Return the decimal mark that the opening rows show, or None if they show none.

    A number such as 1.234 is then a decimal. That gets a warning between semicolons, where points
    often mark thousands.
    """
    decimal = decimal_mark(cell for row in layout.sample for cell in row.cells)
    if decimal is None and layout.separator == ";":
        cells = ((row.line, cell) for row in layout.sample for cell in row.cells)
        if doubtful := [(line, cell) for line, cell in cells if "." in cell and is_number(cell)]:
            line, cell = doubtful[0]
            remarks.warn(
                f"Read {quote(cell)} on line {line} with a decimal point; "
                "if the point marks thousands, give --decimal ','"
            )
    return decimal


def _decimal_of_new_rows(
    layout: Layout, trained: dict[int, str], separator: str | None
) -> str | None:
    """Return the decimal mark of all the file's numbers, or None if each column keeps training's.

    `trained` has training's mark for each position of numbers, and `separator` is its file's.
    One odd row changes nothing, since that would change how all the others are read.
    """
    contrary = {}
    for row in layout.sample:
        for position, mark in trained.items():
            shown = marks_of(row.cells[position]) if position < len(row.cells) else ""
            if shown == mark:
                return mark if len(set(trained.values())) == 1 else None
            if len(shown) == 1:
                contrary[row.line] = shown
    marks = set(contrary.values())
    has_new_separator = layout.separator != (separator or ",")
    if len(marks) == 1 and (has_new_separator or len(contrary) > 1 or len(layout.sample) == 1):
        return marks.pop()
    # Those who separate cells with commas write decimals with points.
    return "." if has_new_separator and layout.separator == "," else None


def _plain_numbers(layout: Layout, roles: Roles, candidates: set[int], decimal: str) -> set[int]:
    """Return the columns that pandas may parse as floats, to judge by the opening rows.

    Whole labels stay text, to keep their digits, and so do the columns that are copied as typed.
    """
    plain = re.compile(rf"[-+]?\d*[{decimal}]?\d*(?<![-+.,])(?:[eE][-+]?\d+)?")
    rows = [row.cells for row in layout.sample if len(row.cells) >= layout.width]
    columns = dict(enumerate(zip(*rows, strict=False)))
    if (
        roles.label in columns
        and roles.label not in roles.categorical
        and any(re.search(r"[.,]\d*[1-9]", cell) for cell in columns[roles.label])
    ):
        candidates = candidates | {roles.label}
    return {
        position
        for position in candidates.intersection(columns).difference(roles.kept)
        if all(map(plain.fullmatch, set(columns[position]) - MISSING))
    }


def _float_columns(frame: pd.DataFrame, roles: Roles, decimal: str | None) -> dict[str, Column]:
    """Describe the columns that pandas parsed. Among floats, only a fraction shows the mark."""
    columns: dict[str, Column] = {}
    for position, values in frame.items():
        if values.dtype.kind == "f":
            name, is_shown = roles.names[position], has_fractions(values.to_numpy())
            mark = decimal or ("." if is_shown else None)
            columns[name] = Number(name, decimal=mark, is_settled=is_shown)
    return columns


def _empty_rows(frame: pd.DataFrame, missing: frozenset[str]) -> pd.Index:
    """Return the numbers of the lines whose cells are all missing."""
    suspects = np.arange(len(frame))
    # Floats come first, since they are the quickest to test and usually clear every row.
    for position in frame.columns[np.argsort(frame.dtypes != "float64", kind="stable")]:
        if len(suspects):
            cells = frame[position].iloc[suspects]
            suspects = suspects[cells.isna() | (cells.dtype.kind != "f" and cells.isin(missing))]
    return frame.index[suspects]


def _refuse_total(cells: pd.Series, trained: list[Column]) -> None:
    """Refuse a last row whose first cell, alone in its column, is a word such as "Total"."""
    cell, line = str(cells.iloc[-1]).strip(), cells.index[-1]
    if (
        re.fullmatch(r"((grand )?totals?|sum|average|mean):?", cell, re.IGNORECASE)
        and not any(column.recognises(cell) for column in trained)
        and (cells == cells.iloc[-1]).sum() == 1
    ):
        raise ValueError(
            f"line {line} starts with {quote(cell)} and looks like a summary, not data; "
            f"leave it out with --skip-lines {line}"
        )
