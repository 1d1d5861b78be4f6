"""Parquet and Feather files, and Excel's workbooks."""

import csv
import importlib.util
import io
import zipfile
from collections.abc import Iterable, Sequence

import pandas as pd

from jaxsvm.io.columns import choose_roles, to_dataset
from jaxsvm.io.compression import TooLargeError, check_archive, check_unpacked_size, reading
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.layout import check_width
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
# What a cell counts for against the limit on unpacked size, since its file may spend no byte on it.
CELL_BYTES = 8
# Excel's million rows, of a hundred columns. An empty row takes as long to pass as some cells.
MAX_SHEET_CELLS, EMPTY_ROW_CELLS = 100_000_000, 50


def _require(package: str, kind: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ImportError(f"{kind} files need the {package} package: pip install 'jaxsvm[tables]'")


def read_arrow(content: bytes, kind: str, options: Options, like: FileSchema | None) -> Dataset:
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
    if frame.empty:
        raise ValueError("there are no data rows")
    check_width(frame.shape[1])
    roles = choose_roles(list(map(str, frame.columns)), frame.shape[1], options, like)
    frame.columns = pd.RangeIndex(frame.shape[1])
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    table = [] if like else [Cells(roles.names[k], frame[k].array, frame.index) for k in roles.used]
    return to_dataset(frame, roles, options, like, usual_decimal(table))


def sheet_as_text(content: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The first visible table as tab-separated lines, one for each row; and any warning.

    A sheet has titles, empty rows and numbers typed as text, so it is read as a text file is.
    """
    _require("openpyxl", "Excel")
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    with reading("Excel"):
        check_archive(zipfile.ZipFile(io.BytesIO(content)))
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets[sheet.title] = _rows(sheet.iter_rows(values_only=True))
    tables = [name for name, rows in sheets.items() if sum(sum(map(bool, r)) > 1 for r in rows) > 1]
    name, *others = tables or [max(sheets, key=lambda name: len(sheets[name]), default="")]
    rows = sheets.get(name, [])
    margin = min((next(k for k, cell in enumerate(row) if cell) for row in rows if row), default=0)
    width, text = max(map(len, rows), default=0), io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows((row + [""] * (width - len(row)))[margin:] for row in rows)
    doubt = f"Read the sheet {quote(name)} and not {listing(others)}; put the one to read first."
    return text.getvalue().encode(), (doubt,) if others else ()


def _rows(sheet: Iterable[Sequence[object]]) -> list[list[str]]:
    """Without the empty cells at the end of a row, or the empty rows at the end of the sheet."""
    rows, width, height, n_read = [], 0, 0, 0
    for values in sheet:
        end = len(values) if values.count(None) < len(values) else 0
        while end and values[end - 1] in (None, ""):
            end -= 1
        rows.append([_text(value) for value in values[:end]])
        width, height, n_read = max(width, end), len(rows) if end else height, n_read + len(values)
        if max(n_read, width * height, EMPTY_ROW_CELLS * len(rows)) > MAX_SHEET_CELLS:
            raise TooLargeError(f"a sheet has more than the limit of {MAX_SHEET_CELLS:,} cells")
    return rows[:height]


def _text(value: object) -> str:
    text = "" if value is None else " ".join(str(value).splitlines())
    # One more digit shows that the point of 1.234 marks no thousands.
    return text + "0" if isinstance(value, float) and marks_of(text) == ".," else text
