"""Tables in text files."""

import contextlib
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.io.parsers import TextFileReader

from jaxsvm.io.columns import Roles, choose_roles, to_dataset
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.known_layout import known_layout, shown_decimal
from jaxsvm.io.layout import WHITESPACE, Layout, find_layout, split_rows
from jaxsvm.io.lines import Lines
from jaxsvm.preprocessing.cells import MISSING
from jaxsvm.preprocessing.column import Column
from jaxsvm.preprocessing.number import Number, decimal_mark, has_fractions, is_number
from jaxsvm.preprocessing.remarks import counted, quote

# Cells that are parsed at a time, in search of the columns of numbers that also hold text.
CHUNK_CELLS = 2**21

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


def read_table(lines: Lines, options: Options, like: FileSchema | None) -> Dataset:
    return _read_like(lines, options, like) if like else _read_first(lines, options)


def _read_first(lines: Lines, options: Options) -> Dataset:
    layout = find_layout(lines, options)
    rows = _regular_rows(lines, layout)
    roles = choose_roles(layout.names, layout.width, options, None)
    decimal = options.decimal or decimal_mark(cell for row in layout.sample for cell in row.cells)
    numbers = _plain_numbers(layout, roles, set(roles.features) - roles.categorical, decimal or ".")
    frame = _without_empty_rows(_parse(rows, layout, range(layout.width), decimal or ".", numbers))
    _refuse_total(frame[0], [])
    # The columns that pandas parsed are floats, in which only a fraction shows the mark.
    parsed = {}
    for position in numbers:
        name, values = roles.names[position], frame[position].to_numpy()
        if values.dtype.kind == "f":
            is_shown = has_fractions(values)
            mark = decimal or ("." if is_shown else None)
            parsed[name] = Number(name, decimal=mark, is_settled=is_shown)
    dataset = to_dataset(frame, roles, options, None, decimal, parsed, layout.separator)
    return _with_remarks(dataset, lines, layout, () if decimal else _doubt_points(layout))


def _read_like(lines: Lines, options: Options, like: FileSchema) -> Dataset:
    layout = known_layout(lines, options, like)
    roles = choose_roles(layout.names, layout.width, options, like)
    pairs = zip(roles.features, like.columns, strict=True)
    marks = {at: column.decimal or "." for at, column in pairs if isinstance(column, Number)}
    if shown := options.decimal or shown_decimal(layout, marks, like.separator):
        options, marks = replace(options, decimal=shown), dict.fromkeys(marks, shown)
    # pandas takes one mark, so a column that has the other is left as text.
    decimal = next(iter(marks.values()), ".")
    numbers = _plain_numbers(layout, roles, {at for at in marks if marks[at] == decimal}, decimal)
    numbers -= set(roles.kept)  # which are copied as they were typed
    frame = _parse(_regular_rows(lines, layout), layout, sorted(roles.used), decimal, numbers)
    warnings = []
    if roles.label is not None:  # rows to test on
        frame = _without_empty_rows(frame)
    elif len(empty := _empty_rows(frame, MISSING | {"-"})):
        count = counted(len(empty), "row")
        warnings = [f"Answered {count} with no value in any column in use, from line {empty[0]}."]
    if 0 in frame:
        _refuse_total(frame[0], like.columns)
    return _with_remarks(to_dataset(frame, roles, options, like), lines, layout, warnings)


def _with_remarks(data: Dataset, lines: Lines, layout: Layout, warnings: Sequence[str]) -> Dataset:
    notes = []
    if title := layout.title:
        text = quote(lines[title[0].line - 1].strip())
        notes = [f"Skipped {counted(len(title), 'line')} above the table, from {text}."]
    return replace(
        data, notes=(*notes, *data.notes), warnings=(*layout.warnings, *warnings, *data.warnings)
    )


def _plain_numbers(layout: Layout, roles: Roles, numbers: set[int], decimal: str) -> set[int]:
    """The columns that pandas may parse as floats. Whole labels stay text, to keep their digits."""
    plain = re.compile(rf"[-+]?\d*[{decimal}]?\d*(?<![-+.,])(?:[eE][-+]?\d+)?")
    rows = [row.cells for row in layout.sample if len(row.cells) >= layout.width]
    columns = dict(enumerate(zip(*rows, strict=False)))
    if roles.label is not None and roles.label not in roles.categorical:
        has_fraction = any(re.search(r"[.,]\d*[1-9]", c) for c in columns.get(roles.label, ()))
        numbers = numbers | ({roles.label} if has_fraction else set())
    return {
        position
        for position in numbers
        if all(cell in MISSING or plain.fullmatch(cell) for cell in columns.get(position, ["x"]))
    }


def _cell_counts(lines: Lines, separator: str) -> np.ndarray:
    """The cells on each line, counted in bulk; 0 where that takes a proper parser."""
    before_cell = " \t" if separator == WHITESPACE else re.escape(separator)
    quoted_cell = re.compile(f'"(?<![^{before_cell}\n]")[^"\n]*+"'.encode())
    if separator == WHITESPACE:
        # bytes.split, unlike pandas, also splits at these.
        content = lines.content.replace(b"\f", b"x").replace(b"\v", b"x")
        if b'"' not in content:
            return np.fromiter(map(len, map(bytes.split, io.BytesIO(content))), np.int64)
        unquoted = io.BytesIO(quoted_cell.sub(b"x", content))
        return np.array([0 if b'"' in line else len(line.split()) for line in unquoted])

    if b'"' not in lines.content:
        return lines.count(separator) + 1
    # Reduced to its separators and its line end, a line is as long as its count of cells.
    others = bytes(set(range(256)) - set(f'{separator}"\n'.encode()))
    marks = lines.content.translate(None, others).replace(b'""', b"")
    if b'"' in marks:
        marks = quoted_cell.sub(b"x", lines.content).translate(None, others)
    starts = Lines(marks).starts
    counts = np.diff(starts)
    open_quotes = np.flatnonzero(np.frombuffer(marks, np.uint8) == ord('"'))
    counts[np.searchsorted(starts, open_quotes, side="right") - 1] = 0
    return counts


class _DataRows(NamedTuple):
    source: Path | bytes
    line_numbers: np.ndarray


def _regular_rows(lines: Lines, layout: Layout) -> _DataRows:
    """The data rows, each of `layout.fields` cells.

    Left to itself, pandas pads a short row in silence and cannot say which line a row came from.
    """
    separator, fields = layout.separator, layout.fields
    kept = np.arange(len(lines)) >= layout.start
    is_blank, edits = lines.is_blank(), {}
    if fields > 1:
        kept &= ~is_blank  # as pandas does
    else:  # a blank line is an empty cell, except at the end or where every other line is one
        end = lines.content.rstrip().count(b"\n") + 1
        kept[end:] = False
        if end > 3 and is_blank[1:end:2].all():
            edits = dict.fromkeys(np.flatnonzero(kept & is_blank).tolist(), b"")
            kept &= ~is_blank
    is_irregular = (_cell_counts(lines, separator) != fields) & ~is_blank
    for index in np.flatnonzero(kept & is_irregular).tolist():
        if index in edits:
            continue
        row = next(split_rows(lines, separator, index))
        edits |= dict.fromkeys(range(index, row.last_line), b"")
        kept[index : row.last_line] = False
        if row.last_line > row.line and all(
            len(lines[i].split(separator.strip(" ") or None)) == fields for i in (index, index + 1)
        ):
            raise ValueError(f"line {row.line} opens a quote that swallows the next row; close it")
        fits = row.extent <= layout.width <= len(row.cells)
        is_spaces = not lines[index].strip() and fields > 1
        if is_spaces or (not fits and (row.is_comment or not any(row.cells))):
            continue
        if not fits:
            raise _ragged(row.line, max(row.extent, min(len(row.cells), layout.width)), layout)
        cells = [cell.replace('"', '""') for cell in (row.cells + [""] * fields)[:fields]]
        edits[index] = (separator.join(f'"{cell}"' for cell in cells) + "\n").encode()
        kept[index] = True
    if not kept.any():
        raise ValueError("there are no data rows below the header; if it is data, give --no-header")
    line_numbers = np.flatnonzero(kept) + 1
    # pandas parses on several cores only when it is given a path.
    if lines.path and not edits and layout.start <= 1:
        return _DataRows(lines.path, line_numbers)
    return _DataRows(lines.edited(edits, layout.start), line_numbers)


def _ragged(line: int, count: int, layout: Layout) -> ValueError:
    return ValueError(
        f"line {line} has {counted(count, 'cell')} where the table has {layout.width}; "
        f"correct it, leave it out with --skip-lines {line}, or give --separator"
    )


def _parse(
    rows: _DataRows, layout: Layout, wanted: Sequence[int], decimal: str, numbers: set[int]
) -> pd.DataFrame:
    """The wanted columns by line number. All but `numbers` stay text."""
    source, padding = rows.source, list(range(layout.width, layout.fields))

    def read(columns: list[int], **arguments: object) -> pd.DataFrame | TextFileReader:
        return pd.read_csv(
            source if isinstance(source, Path) else io.BytesIO(source),
            skiprows=layout.start if isinstance(source, Path) else 0,
            compression=None,
            sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
            header=None,
            names=range(layout.fields),
            usecols=columns if len(columns) < layout.fields else None,
            decimal=decimal,
            na_values={
                at: MISSING if at in numbers or at >= layout.width else [""] for at in columns
            },
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=layout.fields > 1,
            **arguments,
        )

    def read_typed(numbers: set[int]) -> pd.DataFrame:
        columns = [*wanted, *padding]
        return read(columns, dtype={at: float if at in numbers else object for at in columns})

    try:
        frame = read_typed(numbers)
    except ValueError:  # some numbers have text further down; all as text would be far slower
        text = set(numbers)
        size = CHUNK_CELLS // layout.fields
        chunks = read(sorted(numbers), chunksize=size, low_memory=False)
        with chunks, contextlib.suppress(OverflowError):  # of an integer too long for a float
            text = {at for chunk in chunks for at in chunk if chunk[at].dtype.kind not in "iuf"}
        frame = read_typed(numbers - text)
    if layout.fields == 1:  # pandas has kept the blank lines at the end
        frame = frame.iloc[: len(rows.line_numbers)]
    frame.index = pd.Index(rows.line_numbers, name="line")
    if (overflowing := frame[padding].notna().to_numpy().any(axis=1)).any():
        raise _ragged(frame.index[overflowing.argmax()], layout.fields, layout)
    return frame


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    if len(empty := _empty_rows(frame)) == len(frame):
        raise ValueError("there are no data rows")
    return frame.drop(index=empty) if len(empty) else frame


def _empty_rows(frame: pd.DataFrame, missing: frozenset[str] = MISSING) -> pd.Index:
    """The lines whose cells are all missing."""
    suspects = np.arange(len(frame))
    for position in sorted(frame, key=lambda position: frame[position].dtype.kind != "f"):
        if len(suspects):
            cells = frame[position].iloc[suspects]
            suspects = suspects[cells.isna() | (cells.dtype.kind != "f" and cells.isin(missing))]
    return frame.index[suspects]


def _refuse_total(cells: pd.Series, trained: list[Column]) -> None:
    cell, line = str(cells.iloc[-1]).strip(), cells.index[-1]
    if not _TOTAL.fullmatch(cell) or any(column.recognises(cell) for column in trained):
        return
    if (cells == cells.iloc[-1]).sum() == 1 < len(cells):
        raise ValueError(
            f"line {line} starts with {quote(cell)} and looks like a summary, not data; "
            f"leave it out with --skip-lines {line}"
        )


def _doubt_points(layout: Layout) -> tuple[str, ...]:
    # Where semicolons separate cells, points often separate thousands.
    if layout.separator == ";":
        for row in layout.sample:
            for cell in row.cells:
                if "." in cell and is_number(cell):
                    return (
                        f"Read {quote(cell)} on line {row.line} with a decimal point; "
                        "if the point marks thousands, give --decimal ','.",
                    )
    return ()
