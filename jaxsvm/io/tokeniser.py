"""Split the lines of a table into rows of cells, by the rules of the `csv` module.

These rules alone decide where a row ends and how many cells it has. Splitting every row of a large
file would take three times as long as pandas takes to read it, so `count_cells` finds the few
lines that need it.
"""

import csv
import functools
import io
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.io.lines import SCAN_BYTES, Lines
from jaxsvm.preprocessing.cells import MISSING

# This separator stands for any run of spaces and tabs.
WHITESPACE = " "


class Row(NamedTuple):
    """The cells of one row, and the numbers of the lines on which it starts and ends, from 1."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1]), 0)

    @property
    def is_comment(self) -> bool:
        """Whether the row starts as a comment or a Markdown code fence does."""
        return self.cells[0].startswith(("#", "```")) and self.cells[0] not in MISSING

    def fits(self, width: int) -> bool:
        """Return whether the row has `width` cells, and only empty ones after them."""
        return self.extent <= width <= len(self.cells)


def _reader(lines: Iterable[str], separator: str) -> Any:
    """Return a `csv.reader` of lines that have no line ends."""
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)


def split_rows(lines: Lines, separator: str, start: int = 0) -> Iterator[Row]:
    """Yield the rows from `lines[start]` on, empty ones too. A quoted cell may span lines."""
    rest = (_escape_lone_quotes(lines, index, separator) for index in range(start, len(lines)))
    reader = _reader(rest, separator)
    line = start + 1
    try:
        for cells in reader:
            yield Row(line, start + reader.line_num, [cell.strip() for cell in cells])
            line = start + reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"line {line} has a cell of over {csv.field_size_limit():,} characters; "
            "look for an unclosed quote, or give --separator"
        ) from None


def join_cells(cells: list[str], separator: str) -> str:
    """Return a line that holds exactly these cells, each in quotes."""
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells)


def _escape_lone_quotes(lines: Lines, index: int, separator: str) -> str:
    """Return a line, with its quotes escaped if they are only text between tabs.

    Tab-separated files seldom quote their cells. So an odd quote opens no cell if its line has as
    many tabs as the two nearest lines.
    """
    line = lines[index]
    if separator != "\t" or line.count('"') % 2 == 0 or "\t" not in line:
        return line
    first = max(min(index - 1, len(lines) - 3), 0)
    counts = {lines[near].count("\t") for near in range(first, min(first + 3, len(lines)))}
    return join_cells(line.split("\t"), "\t") if len(counts) == 1 else line


def count_cells(lines: Lines, separator: str) -> np.ndarray:
    """Return the number of cells on each line, or 0 where only `split_rows` can tell."""
    if separator != WHITESPACE and b'"' not in lines.content:  # This is six times as quick.
        return lines.count(separator) + 1

    @functools.cache
    def count(outline: bytes) -> int:
        try:
            cells = next(_reader([outline.decode().rstrip("\n")], separator))
        except csv.Error:  # A cell is too long, which `split_rows` reports with its line.
            return 0
        has_open_quote = outline.count(b'"') % 2 or "\n" in "".join(cells)
        return 0 if has_open_quote else len(cells)

    outlines = io.BytesIO(b"".join(_outline(lines.content, separator)))
    return np.fromiter(map(count, outlines), np.int64)


def _outline(content: bytes, separator: str) -> Iterator[np.ndarray]:
    """Yield the text in blocks, with each run of ordinary characters reduced to one NUL.

    So 1.5,"a b" becomes 0,"0", where 0 stands for NUL. A line has as many cells as its outline, and
    most lines share their outline, so few need splitting.
    """
    marks = b'"\n' + (b" \t" if separator == WHITESPACE else separator.encode())
    ignored = b"\r" if separator == WHITESPACE else b"\r "
    only_marks = bytes(code if code in marks else 0 for code in range(256))
    for start in range(0, len(content), SCAN_BYTES):
        block = content[start : start + SCAN_BYTES].translate(only_marks, ignored)
        codes = np.frombuffer(block, np.uint8)
        follows_mark = np.append(True, codes[:-1] != 0)
        yield np.compress((codes != 0) | follows_mark, codes)
