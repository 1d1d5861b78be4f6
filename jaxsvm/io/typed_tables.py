"""Read Parquet and Feather files, and Excel's workbooks."""

import csv
import importlib.util
import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO, TypeAlias
from xml.parsers import expat

import pandas as pd

from jaxsvm.io.columns import choose_roles, to_dataset
from jaxsvm.io.compression import TooLargeError, check_archive, check_unpacked_size, reading
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.kinds import usual_decimal
from jaxsvm.preprocessing.number import marks_of
from jaxsvm.preprocessing.remarks import listing, quote

ARROW_FORMATS = {
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".feather": "Feather",
    ".arrow": "Feather",
}
WORKBOOKS = (".xlsx", ".xlsm")
# A cell counts for this much against the limit on unpacked size, though its file may spend less.
CELL_BYTES = 8
# This is Excel's million rows, of a hundred columns. An empty row takes the time of 50 cells.
MAX_SHEET_CELLS, EMPTY_ROW_CELLS = 100_000_000, 50

# A span is the rows and the columns of a merged cell, from 0.
Span: TypeAlias = tuple[slice, slice]


def _require(package: str, kind: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ImportError(f"{kind} files need the {package} package: pip install 'jaxsvm[tables]'")


def read_arrow(content: bytes, kind: str, options: Options, like: FileSchema | None) -> Dataset:
    """Return the rows of a file whose `kind` is "Parquet" or "Feather", given its bytes."""
    _require("pyarrow", kind)
    from pyarrow import dataset, py_buffer

    form = dataset.ParquetFileFormat() if kind == "Parquet" else dataset.IpcFileFormat()
    with reading(kind):
        file = form.make_fragment(py_buffer(content))
        check_unpacked_size(CELL_BYTES * file.count_rows() * len(file.physical_schema))
        groups = getattr(file, "row_groups", ())
        check_unpacked_size(sum(group.total_byte_size for group in groups))
        read = pd.read_parquet if kind == "Parquet" else pd.read_feather
        frame = read(io.BytesIO(content), dtype_backend="numpy_nullable")
    # An index that pandas stored is a column only if it has a name.
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    roles = choose_roles(list(map(str, frame.columns)), frame.shape[1], options, like)
    frame.columns = pd.RangeIndex(frame.shape[1])
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    table = [] if like else [Cells(roles.names[k], frame[k].array, frame.index) for k in roles.used]
    return to_dataset(frame, roles, options, like, usual_decimal(table))


def sheet_as_text(content: bytes) -> tuple[bytes, tuple[str, ...]]:
    """Return a workbook's first visible table as tab-separated lines, and any warning.

    A sheet has titles, empty rows and numbers typed as text, so it is read as a text file is.
    """
    _require("openpyxl", "Excel")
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
        with reading("Excel"), reader.archive.open(paths[name]) as xml:
            _fill_merged(rows, _merged_spans(xml))
    margin = min((next(k for k, cell in enumerate(row) if cell) for row in rows if row), default=0)
    width, text = max(map(len, rows), default=0), io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows((row + [""] * (width - len(row)))[margin:] for row in rows)
    doubt = f"Read the sheet {quote(name)} and not {listing(others)}; put the one to read first."
    return text.getvalue().encode(), (doubt,) if others else ()


def _is_table(rows: list[list[str]]) -> bool:
    """Return whether at least two rows have two values or more."""
    return sum(len(row) - row.count("") > 1 for row in rows) > 1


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


def _merged_spans(xml: IO[bytes]) -> list[Span]:
    """Return a sheet's merged cells, which openpyxl gives only if it holds every cell in memory."""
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


def _fill_merged(rows: list[list[str]], spans: list[Span]) -> None:
    """Give each cell under a merged one its value, in the rows and columns that have any other.

    Elsewhere a merge only makes a cell taller or wider. A wide cell is a title, and is left as it
    is, if it is alone in its row or above the first row that is over half full.
    """
    in_use = {k for row in rows for k, cell in enumerate(row) if cell}
    n_values, n_filled = [len(row) - row.count("") for row in rows], 0
    top = next((k for k, count in enumerate(n_values) if count > len(in_use) / 2), 0)
    every_line, every_column = range(len(rows)), range(max(map(len, rows)))
    for down, across in spans:
        lines, columns = every_line[down], every_column[across]
        if (n_filled := n_filled + len(lines) * len(columns)) > MAX_SHEET_CELLS:
            raise TooLargeError(f"merges cover more than the limit of {MAX_SHEET_CELLS:,} cells")
        if not lines or across.start >= len(rows[down.start]):
            continue
        if len(columns) > 1 and (n_values[down.start] == 1 or down.start < top):
            continue
        value = rows[down.start][across.start]
        for row in filter(None, rows[down]):
            row += [""] * (columns.stop - len(row))
            row[across] = [value if k in in_use else "" for k in columns]


def _text(value: object) -> str:
    """Return a cell as text on one line, so that a line's number is its row's."""
    text = "" if value is None else " ".join(str(value).splitlines())
    # One more digit shows that the point of 1.234 marks no thousands.
    return text + "0" if isinstance(value, float) and marks_of(text) == ".," else text
