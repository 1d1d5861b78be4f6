"""Tables in text files."""

import io
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm.io.cells import MISSING, is_number, is_word
from jaxsvm.io.columns import accepted_widths, choose_columns, to_dataset
from jaxsvm.io.dataset import Dataset, Options, TableSchema
from jaxsvm.io.layout import WHITESPACE, Layout, find_layout, split_rows
from jaxsvm.io.lines import Lines
from jaxsvm.io.wording import counted, quote

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


def read_table(lines: Lines, options: Options, like: TableSchema | None) -> Dataset:
    layout = find_layout(lines, options, like)
    if like and layout.names is None:
        # The training file tells an empty last column from a trailing separator.
        widths = [n for n in accepted_widths(like) if layout.width <= n <= layout.fields]
        layout = replace(layout, width=max(widths, default=layout.width))
    source, line_numbers = _regular_rows(lines, layout)
    columns = choose_columns(layout.names, layout.width, options, like)
    frame = _parse(source, layout, {i for i, column in columns.items() if "values" in column})
    frame.index = pd.Index(line_numbers, name="line")
    frame = _without_padding(frame, layout)
    _refuse_total(frame)

    dataset = to_dataset(frame, columns, layout.names is not None, options, like, layout.decimal)
    notes = list(dataset.notes)
    if title := layout.title:
        text = quote(lines[title[0].line - 1].strip())
        notes.insert(0, f"Skipped {counted(len(title), 'line')} above the table, from {text}.")
    return replace(dataset, notes=tuple(notes), warnings=_doubts(layout) + dataset.warnings)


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


def _regular_rows(lines: Lines, layout: Layout) -> tuple[Path | bytes, np.ndarray]:
    """The data rows, each of `layout.fields` cells, and their line numbers.

    Left to itself, pandas pads a short row in silence and cannot say which line a row came from.
    """
    separator, fields = layout.separator, layout.fields
    kept = np.arange(len(lines)) >= layout.start
    edits: dict[int, bytes] = {}
    for index in np.flatnonzero(kept & (_cell_counts(lines, separator) != fields)).tolist():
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
        if not any(row.cells) or (row.is_comment and not fits):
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
        return lines.path, line_numbers
    return lines.edited(edits, layout.start), line_numbers


def _ragged(line: int, count: int, layout: Layout) -> ValueError:
    return ValueError(
        f"line {line} has {counted(count, 'cell')} where the table has {layout.width}; "
        f"correct it, leave it out with --skip-lines {line}, or give --separator"
    )


def _parse(source: Path | bytes, layout: Layout, text: set[int]) -> pd.DataFrame:
    """Columns of plain numbers come as numbers, and all others as the text in the file."""

    def read(**arguments: Any) -> pd.DataFrame:
        return pd.read_csv(
            source if isinstance(source, Path) else io.BytesIO(source),
            skiprows=layout.start if isinstance(source, Path) else 0,
            compression=None,
            sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
            header=None,
            names=range(layout.fields),
            decimal=layout.decimal or ".",
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            **arguments,
        )

    text = text | {i for row in layout.sample[:1] for i, c in enumerate(row.cells) if is_word(c)}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        try:
            frame = read(dtype=dict.fromkeys(text, object))
        except OverflowError:
            return read(dtype=object)  # an integer too long for a float
    mixed = [i for i, dtype in frame.dtypes.items() if i not in text and dtype.kind not in "iuf"]
    if mixed:
        frame[mixed] = read(usecols=mixed, dtype=object)
    return frame


def _without_padding(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Drop the rows and columns that bare separators make."""
    overflowing = frame.iloc[:, layout.width :].notna().to_numpy().any(axis=1)
    if overflowing.any():
        raise _ragged(frame.index[overflowing.argmax()], layout.fields, layout)
    suspects = frame[frame[0].isna()]
    empty = suspects.index[suspects.isna().all(axis=1)]
    if len(empty) == len(frame):
        raise ValueError("there are no data rows")
    return frame.drop(index=empty) if len(empty) else frame


def _refuse_total(frame: pd.DataFrame) -> None:
    cell, line = frame.iat[-1, 0], frame.index[-1]
    if _TOTAL.fullmatch(str(cell).strip()) and (frame[0] == cell).sum() == 1 < len(frame):
        raise ValueError(
            f"line {line} starts with {quote(cell)} and looks like a summary, not data; "
            f"leave it out with --skip-lines {line}"
        )


def _doubts(layout: Layout) -> tuple[str, ...]:
    # Where semicolons separate cells, points often separate thousands.
    if layout.separator == ";" and layout.decimal is None:
        for row in layout.sample:
            for cell in row.cells:
                if "." in cell and is_number(cell):
                    return (
                        f"Read {quote(cell)} on line {row.line} with a decimal point; "
                        "if the point marks thousands, give --decimal ','.",
                    )
    return ()
