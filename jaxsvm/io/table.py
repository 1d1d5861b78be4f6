"""Read a table from a text file: find its layout, parse its rows, and give its columns a kind."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxsvm.io.body import read_body
from jaxsvm.io.columns import Roles, choose_roles, to_dataset
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.layout import Layout, find_layout
from jaxsvm.io.lines import Lines
from jaxsvm.preprocessing.cells import MISSING
from jaxsvm.preprocessing.column import Column
from jaxsvm.preprocessing.number import Number, decimal_mark, has_fractions, is_number, marks_of
from jaxsvm.preprocessing.remarks import counted, quote

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


def read_table(lines: Lines, options: Options, like: FileSchema | None) -> Dataset:
    """Return the rows of a table, read by the training file's schema `like` if there is one."""
    layout = find_layout(lines, options, like)
    roles = choose_roles(layout.names, layout.width, options, like)
    warnings = list(layout.warnings)
    if like:
        pairs = zip(roles.features, like.columns, strict=True)
        marks = {at: column.decimal or "." for at, column in pairs if isinstance(column, Number)}
        decimal = options.decimal or _decimal_of_new_rows(layout, marks, like.separator)
        options = replace(options, decimal=decimal)
    else:
        marks = dict.fromkeys(set(roles.features) - roles.categorical, ".")
        cells = (cell for row in layout.sample for cell in row.cells)
        decimal = options.decimal or decimal_mark(cells)
        warnings += [] if decimal else _doubt_points(layout)

    # pandas takes one decimal mark, so a column that has the other is left as text.
    mark = decimal or next(iter(marks.values()), ".")
    candidates = {at for at in marks if decimal or marks[at] == mark}
    numbers = _plain_numbers(layout, roles, candidates, mark)
    frame = read_body(lines, layout, sorted({*roles.used, *roles.dropped}), numbers, mark)
    if not like or roles.label is not None:
        frame = frame.drop(index=empty) if len(empty := _empty_rows(frame, MISSING)) else frame
    elif len(empty := _empty_rows(frame, MISSING | {"-"})):
        count = counted(len(empty), "row")
        warnings.append(
            f"Answered {count} with no value in any column in use, from line {empty[0]}."
        )
    if 0 in frame and len(frame) > 1:
        _refuse_total(frame[0], like.columns if like else [])

    floats = [] if like else [at for at in numbers if frame[at].dtype.kind == "f"]
    declared = {
        roles.names[at]: _number_column(roles.names[at], frame[at], decimal) for at in floats
    }
    data = to_dataset(frame, roles, options, like, decimal, declared, layout.separator)
    notes = []
    if layout.title:
        text = quote(lines[layout.title[0].line - 1].strip())
        notes.append(f"Skipped {counted(len(layout.title), 'line')} above the table, from {text}.")
    return replace(data, notes=(*notes, *data.notes), warnings=(*warnings, *data.warnings))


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
    has_new_separator, marks = layout.separator != (separator or ","), set(contrary.values())
    if len(marks) == 1 and (has_new_separator or len(contrary) > 1 or len(layout.sample) == 1):
        return marks.pop()
    # Those who separate cells with commas write decimals with points.
    return "." if has_new_separator and layout.separator == "," else None


def _doubt_points(layout: Layout) -> list[str]:
    """Warn of a number such as 1.234 between semicolons, where points often mark thousands."""
    for row in layout.sample if layout.separator == ";" else ():
        for cell in row.cells:
            if "." in cell and is_number(cell):
                return [
                    f"Read {quote(cell)} on line {row.line} with a decimal point; "
                    "if the point marks thousands, give --decimal ','."
                ]
    return []


def _plain_numbers(layout: Layout, roles: Roles, candidates: set[int], decimal: str) -> set[int]:
    """Return the columns that pandas may parse as floats, to judge by the opening rows.

    Whole labels stay text, to keep their digits, and so do the columns that are copied as typed.
    """
    plain = re.compile(rf"[-+]?\d*[{decimal}]?\d*(?<![-+.,])(?:[eE][-+]?\d+)?")
    rows = [row.cells for row in layout.sample if len(row.cells) >= layout.width]
    columns = dict(enumerate(zip(*rows, strict=False)))
    if roles.label is not None and roles.label not in roles.categorical:
        has_fraction = any(re.search(r"[.,]\d*[1-9]", c) for c in columns.get(roles.label, ()))
        candidates = candidates | ({roles.label} if has_fraction else set())
    return {
        position
        for position in candidates.intersection(columns).difference(roles.kept)
        if all(cell in MISSING or plain.fullmatch(cell) for cell in columns[position])
    }


def _number_column(name: str, values: pd.Series, decimal: str | None) -> Number:
    """Describe a column that pandas parsed. Among floats, only a fraction shows the mark."""
    is_shown = has_fractions(values.to_numpy())
    return Number(name, decimal=decimal or ("." if is_shown else None), is_settled=is_shown)


def _empty_rows(frame: pd.DataFrame, missing: frozenset[str]) -> pd.Index:
    """Return the numbers of the lines whose cells are all missing."""
    suspects = np.arange(len(frame))
    # Floats come first, since they are the quickest to test and usually clear every row.
    for position in sorted(frame, key=lambda position: frame[position].dtype.kind != "f"):
        if len(suspects):
            cells = frame[position].iloc[suspects]
            suspects = suspects[cells.isna() | (cells.dtype.kind != "f" and cells.isin(missing))]
    return frame.index[suspects]


def _refuse_total(cells: pd.Series, trained: list[Column]) -> None:
    """Refuse a last row whose first cell, alone in its column, is a word such as "Total"."""
    cell, line = str(cells.iloc[-1]).strip(), cells.index[-1]
    is_total = _TOTAL.fullmatch(cell) and not any(column.recognises(cell) for column in trained)
    if is_total and (cells == cells.iloc[-1]).sum() == 1:
        raise ValueError(
            f"line {line} starts with {quote(cell)} and looks like a summary, not data; "
            f"leave it out with --skip-lines {line}"
        )
