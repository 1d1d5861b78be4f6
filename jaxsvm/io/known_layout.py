"""The layout of a file that follows a training file, by what the training file's schema holds."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

from jaxsvm.io.dataset import FileSchema, Options
from jaxsvm.io.layout import (
    SEPARATORS,
    WHITESPACE,
    Layout,
    Row,
    find_separator,
    header_names,
    is_title,
    sample_rows,
    typical_rows,
    with_header,
)
from jaxsvm.io.lines import Lines
from jaxsvm.preprocessing.cells import is_missing, tidy
from jaxsvm.preprocessing.column import Column, Quantity
from jaxsvm.preprocessing.frames import find_columns, name_key
from jaxsvm.preprocessing.number import is_word, marks_of


def known_layout(lines: Lines, options: Options, like: FileSchema) -> Layout:
    """The training file's separator holds, unless only another makes its columns."""
    separators = [like.separator or ",", *SEPARATORS]
    if len(like.columns) == 1:  # a space is then as likely to be part of a value or a name
        separators = [s for s in separators if s != WHITESPACE or s == like.separator]
    samples = {}
    for separator in [options.separator] if options.separator else dict.fromkeys(separators):
        with contextlib.suppress(ValueError):
            samples[separator] = rows = sample_rows(lines, separator, keeps_empty=True)
            if like.has_header and options.header is not False and (row := _header(rows, like)):
                return with_header(rows, row, separator)
    for separator, rows in samples.items():
        if rows and (layout := _by_position(rows, separator, options.header, like, True)):
            return layout
    # Nothing fits. The layout that the file has by itself leads to the plainest error.
    separator = options.separator or find_separator(lines)
    rows = sample_rows(lines, separator, keeps_empty=True)
    if not rows or not (layout := _by_position(rows, separator, options.header, like, False)):
        raise ValueError("there are no data rows")
    return layout


def _header(rows: list[Row], like: FileSchema) -> Row | None:
    """The row that names every column in use."""
    wanted = {name_key(column.name) for column in like.columns}
    unnamed = {key for key in wanted if key.startswith("column ")}
    # One word, or some numbers, might also be a row of data further down.
    is_distinctive = len(wanted) > 1 and any(map(is_word, wanted))
    width = len(typical_rows(rows)[0].cells) if rows else 0
    for row in rows:
        keys = set(map(name_key, header_names(row, width, WHITESPACE) + row.cells))
        if (wanted - unnamed or wanted) <= keys:
            return row
        if not (is_distinctive or row.is_comment or is_title(row, width)):
            break
    return None


def _by_position(
    rows: list[Row], separator: str, has_header: bool | None, like: FileSchema, must_fit: bool
) -> Layout | None:
    """None if the rows must have the training file's columns, and do not."""
    body = typical_rows(rows)
    fields = len(body[0].cells)
    extent = max(row.extent for row in rows if len(row.cells) == fields)
    # The training file tells an empty last column from a trailing separator.
    width = max((n for n in like.layouts if extent <= n <= fields), default=extent)
    used = {column.name: column for column in like.columns}
    columns = [used.get(name) for name in like.layouts.get(width, ())]
    if must_fit and (not columns or all(_evidence(row, columns).foreign for row in body[-3:])):
        return None
    for first in rows:
        fits, found = first.extent <= width <= len(first.cells), _evidence(first, columns)
        is_text = not found.known and (found.foreign or not fits) and is_title(first, width)
        is_gap_below_title = not first.filled and first is not rows[0]
        if not (is_text or is_gap_below_title):
            break
    is_unknown = found.foreign + found.new == len(used)
    if has_header is None and like.has_header:
        # It does not name all the columns, and calling it a header gets the file refused.
        words = [cell for cell in first.cells if is_word(cell)]
        is_named = bool(find_columns(like.file_names, words, ())) and found.known < len(used)
        has_header = is_unknown or is_named or (len(words) == first.filled > 0 and not columns)
    if has_header or (has_header is None and is_unknown and found.foreign):
        doubt = f"Line {first.line} is taken for a header; if it is data, give --no-header."
        return replace(with_header(rows, first, separator), warnings=() if has_header else (doubt,))
    title, sample = rows[: (at := rows.index(first))], rows[at:]
    return Layout(separator, fields, width, None, title, first.line - 1, sample)


class _Evidence(NamedTuple):
    """Counts of a row's cells, by what their columns make of them."""

    known: int
    foreign: int  # such as a word among numbers
    new: int  # a category or a text that training did not have


def _evidence(row: Row, columns: list[Column | None]) -> _Evidence:
    pairs = zip(columns, map(tidy, row.cells), strict=False)
    filled = [(column, word) for column, word in pairs if column and not is_missing(word)]
    unknown = [column for column, word in filled if not column.recognises(word)]
    foreign = sum(isinstance(column, Quantity) for column in unknown)
    return _Evidence(len(filled) - len(unknown), foreign, len(unknown) - foreign)


def shown_decimal(layout: Layout, trained: dict[int, str], separator: str | None) -> str | None:
    """The decimal mark of all the file's numbers, or None if each column keeps training's.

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
    is_other_kind, marks = layout.separator != (separator or ","), set(contrary.values())
    if len(marks) == 1 and (is_other_kind or len(contrary) > 1 or len(layout.sample) == 1):
        return marks.pop()
    # Those who separate cells with commas write decimals with points.
    return "." if is_other_kind and layout.separator == "," else None
