"""Turn a sheet of an Excel workbook into tab-separated text.

A sheet has titles, empty rows and numbers typed as text, so it is then read as a text file is.
"""

import csv
import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO
from xml.parsers import expat

from jaxsvm.io.archives import check_archive
from jaxsvm.io.compression import TooLargeError, reading
from jaxsvm.io.extras import require
from jaxsvm.preprocessing.number import marks_of
from jaxsvm.preprocessing.remarks import Remarks, listing, quote

WORKBOOKS = (".xlsx", ".xlsm")
# This is Excel's million rows, of a hundred columns. An empty row takes the time of 50 cells.
MAX_SHEET_CELLS, EMPTY_ROW_CELLS = 100_000_000, 50


def sheet_as_text(content: bytes, remarks: Remarks) -> bytes:
    """Return a workbook's first visible table as tab-separated lines, and warn of any others."""
    require("openpyxl", "An Excel file", "tables")
    from openpyxl.reader.excel import ExcelReader  # type: ignore[import-untyped]

    with reading("Excel"):
        check_archive(zipfile.ZipFile(io.BytesIO(content)))
        reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        reader.read()
        paths = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        sheets = {}
        for sheet in reader.wb.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some programs state them wrongly.
                sheets[sheet.title] = _rows(sheet.iter_rows(values_only=True))
        tables = [name for name, rows in sheets.items() if _is_table(rows)]
        name, *others = tables or [max(sheets, key=lambda name: len(sheets[name]), default="")]
        if rows := sheets.get(name, []):
            _fill_merged(rows, _merged_spans(reader.archive.open(paths[name])))
    if others:
        remarks.warn(
            f"Read the sheet {quote(name)} and not {listing(others)}; put the one to read first"
        )
    margin, width = min(_columns_in_use(rows), default=0), max(map(len, rows), default=0)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows((row + [""] * (width - len(row)))[margin:] for row in rows)
    return text.getvalue().encode()


def _is_table(rows: list[list[str]]) -> bool:
    """Return whether at least two rows have two values or more."""
    return sum(len(row) - row.count("") > 1 for row in rows) > 1


def _columns_in_use(rows: list[list[str]]) -> set[int]:
    """Return the positions of the columns that hold any value."""
    return {position for row in rows for position, cell in enumerate(row) if cell}


def _rows(sheet: Iterable[Sequence[object]]) -> list[list[str]]:
    """Return a sheet as text, less the empty cells that end a row and the rows that end it."""
    rows, width, height, n_read = [], 0, 0, 0
    for values in sheet:
        end = len(values) if values.count(None) < len(values) else 0
        while end and values[end - 1] in (None, ""):
            end -= 1
        rows.append([_text(value) for value in values[:end]])
        width, n_read = max(width, end), n_read + len(values)
        height = len(rows) if end else height
        if max(n_read, width * height, EMPTY_ROW_CELLS * len(rows)) > MAX_SHEET_CELLS:
            raise TooLargeError(f"a sheet has more than the limit of {MAX_SHEET_CELLS:,} cells")
    return rows[:height]


def _text(value: object) -> str:
    """Return a cell as text on one line, so that a line's number is its row's."""
    text = "" if value is None else " ".join(str(value).splitlines())
    # One more digit shows that the point of 1.234 marks no thousands.
    return text + "0" if isinstance(value, float) and marks_of(text) == ".," else text


def _merged_spans(xml: IO[bytes]) -> list[tuple[slice, slice]]:
    """Return the rows and the columns of each merged cell in a sheet, counted from 0.

    openpyxl gives them only if it holds every cell in memory.
    """
    from openpyxl.utils import range_boundaries  # type: ignore[import-untyped]

    spans = []

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            left, top, right, bottom = range_boundaries(attributes["ref"])
            spans.append((slice((top or 1) - 1, bottom), slice((left or 1) - 1, right)))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    parser.ParseFile(xml)
    return spans


def _fill_merged(rows: list[list[str]], spans: list[tuple[slice, slice]]) -> None:
    """Give each cell under a merged one its value, in the rows and columns that have any other.

    Elsewhere a merge only makes a cell taller or wider. A wide cell is a title, and is left as it
    is, if it is alone in its row or above the first row that is over half full.
    """
    in_use = _columns_in_use(rows)
    n_values = [len(row) - row.count("") for row in rows]
    top = next((index for index, count in enumerate(n_values) if count > len(in_use) / 2), 0)
    every_line, every_column = range(len(rows)), range(max(map(len, rows)))
    areas = [(every_line[down], every_column[across]) for down, across in spans]
    if sum(len(lines) * len(columns) for lines, columns in areas) > MAX_SHEET_CELLS:
        raise TooLargeError(f"merges cover more than the limit of {MAX_SHEET_CELLS:,} cells")
    for lines, columns in areas:
        if not lines or columns.start >= len(rows[lines.start]):
            continue
        if len(columns) > 1 and (n_values[lines.start] == 1 or lines.start < top):
            continue
        value = rows[lines.start][columns.start]
        for row in filter(None, rows[lines.start : lines.stop]):
            row += [""] * (columns.stop - len(row))
            row[columns.start : columns.stop] = [value if at in in_use else "" for at in columns]
