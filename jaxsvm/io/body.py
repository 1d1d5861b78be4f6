"""Read the rows below a table's header into a frame.

pandas converts the cells. Left to itself, it pads a short row in silence and cannot say which line
a row came from. So it is given only rows that are known to have the right number of cells.
"""

import contextlib
import io
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm.io.layout import Layout
from jaxsvm.io.lines import Lines
from jaxsvm.io.tokeniser import WHITESPACE, Row, count_cells, join_cells, split_rows
from jaxsvm.preprocessing.cells import MISSING
from jaxsvm.preprocessing.remarks import counted

# This many cells, some tens of megabytes, are parsed at a time in the search for stray text.
CHUNK_CELLS = 2**21


def read_body(
    lines: Lines, layout: Layout, wanted: list[int], numbers: set[int], decimal: str
) -> pd.DataFrame:
    """Return the columns at the positions `wanted`, in a frame that is indexed by line number.

    The columns in `numbers` are floats, if all their cells are plain numbers with the mark
    `decimal` or are missing. All others stay text.
    """
    line_numbers, edits = _find_rows(lines, layout)
    padding = list(range(layout.width, layout.fields))
    frame = _convert(lines, edits, layout, wanted + padding, numbers, decimal)
    frame = frame.iloc[: len(line_numbers)]  # With one column, pandas keeps the last blank lines.
    frame.index = pd.Index(line_numbers, name="line")
    is_too_long = frame[padding].notna().to_numpy().any(axis=1)
    if is_too_long.any():
        raise _ragged_error(frame.index[is_too_long.argmax()], layout.fields, layout)
    return frame


def _find_rows(lines: Lines, layout: Layout) -> tuple[np.ndarray, dict[int, bytes]]:
    """Return the line number of each data row, and the edits that give each `layout.fields` cells.

    An edit replaces the line at its index. It removes a comment or an empty row, or rewrites a
    row that spans lines or has another number of trailing separators.
    """
    is_row = np.arange(len(lines)) >= layout.start
    is_blank = np.isin(lines.codes[lines.starts[:-1]], list(b"\r\n"))
    edits: dict[int, bytes] = {}
    if layout.fields > 1:
        is_row &= ~is_blank  # pandas skips them by itself.
    else:  # A blank line is an empty cell, except at the end or where every other line is one.
        end = lines.content.rstrip().count(b"\n") + 1
        is_row[end:] = False
        if end > 3 and is_blank[1:end:2].all():
            edits = dict.fromkeys(np.flatnonzero(is_row & is_blank).tolist(), b"")
            is_row &= ~is_blank
    is_irregular = (count_cells(lines, layout.separator) != layout.fields) & ~is_blank
    for index in np.flatnonzero(is_row & is_irregular).tolist():
        if index not in edits:  # Otherwise the line belongs to a row that started above it.
            row = next(split_rows(lines, layout.separator, index))
            edits |= dict.fromkeys(range(index, row.last_line), b"")
            edits[index] = _rewritten(row, lines, layout)
            is_row[index : row.last_line] = False
            is_row[index] = bool(edits[index])
    if not is_row.any():
        raise ValueError("there are no data rows below the header; if it is data, give --no-header")
    return np.flatnonzero(is_row) + 1, edits


def _rewritten(row: Row, lines: Lines, layout: Layout) -> bytes:
    """Return an irregular row with the usual number of cells, or nothing if it holds no data."""
    delimiter = None if layout.separator == WHITESPACE else layout.separator
    if row.last_line > row.line and all(
        len(lines[index].split(delimiter)) == layout.fields for index in (row.line - 1, row.line)
    ):
        raise ValueError(f"line {row.line} opens a quote that swallows the next row; close it")
    if row.fits(layout.width) and (lines[row.line - 1].strip() or layout.fields == 1):
        cells = (row.cells + [""] * layout.fields)[: layout.fields]
        return f"{join_cells(cells, layout.separator)}\n".encode()
    if any(row.cells) and not row.is_comment:
        raise _ragged_error(row.line, max(row.extent, min(len(row.cells), layout.width)), layout)
    return b""


def _ragged_error(line: int, n_cells: int, layout: Layout) -> ValueError:
    """Return the error for a row that has too many or too few cells."""
    return ValueError(
        f"line {line} has {counted(n_cells, 'cell')} where the table has {layout.width}; "
        f"correct it, leave it out with --skip-lines {line}, or give --separator"
    )


def _convert(
    lines: Lines,
    edits: dict[int, bytes],
    layout: Layout,
    wanted: list[int],
    numbers: set[int],
    decimal: str,
) -> pd.DataFrame:
    """Convert the rows with pandas, once `edits` have made them regular. See `read_body`."""
    # pandas parses on several cores only when it is given a path.
    path = lines.path if not edits and layout.start <= 1 else None
    content = b"" if path else lines.edited(edits, layout.start)

    def read(columns: list[int], **arguments: object) -> Any:
        return pd.read_csv(
            path or io.BytesIO(content),
            skiprows=layout.start if path else 0,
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
            # Looking for spaces slows pandas by a fifth.
            skipinitialspace=lines.content.find(b" ", lines.starts[layout.start]) >= 0,
            skip_blank_lines=layout.fields > 1,
            **arguments,
        )

    with contextlib.suppress(ValueError):
        return read(wanted, dtype={at: float if at in numbers else object for at in wanted})
    # Some column of numbers has text further down. To read them all as text would be far slower.
    floats = set[int]()
    chunks = read(sorted(numbers), chunksize=CHUNK_CELLS // layout.fields, low_memory=False)
    with chunks, contextlib.suppress(OverflowError):  # An integer is too long for a float.
        floats = numbers - {at for own in chunks for at in own if own[at].dtype.kind not in "iuf"}
    return read(wanted, dtype={at: float if at in floats else object for at in wanted})
