"""Find a table's separator, header and first row from its opening lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from jaxsvm.io.cells import MISSING, decimal_mark, fold, is_number, is_word, tidy
from jaxsvm.io.dataset import Options, TableSchema
from jaxsvm.io.lines import Lines
from jaxsvm.io.wording import quote

WHITESPACE = " "
# In order of preference: a comma or a space is the likeliest to be part of a value.
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
COMMENT_MARKS = ("#", "```")

# Room for a long preamble, while the cost of a very wide file stays bounded.
SAMPLE_ROWS = 300
SAMPLE_CELLS = 200_000
# Gene expression tables, the widest in common use, have about 60,000.
MAX_COLUMNS = 100_000
# pandas names columns 0, 1, 2, ...; a shorter run than this is plausible as data.
MIN_COUNTING_NAMES = 4
# A header outweighs the few numbers that spaces would split off values such as "5 kg".
HEADER_MERIT = 0.5

_CLEAN_NAME = re.compile(r"[^\W\d][^,;|\t]*")


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(COMMENT_MARKS) and self.cells[0] not in MISSING


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str | None
    fields: int  # cells in a typical row
    width: int  # columns: `fields`, less those that trailing separators make
    names: list[str] | None
    title: list[Row]
    start: int  # lines before the data
    sample: list[Row]


def split_rows(lines: Lines, separator: str, start: int = 0) -> Iterator[Row]:
    """The rows from `lines[start]` on, empty ones too. A quoted cell may span lines."""
    rest = (lines[index] for index in range(start, len(lines)))
    if separator == WHITESPACE:
        rest = (line.replace("\t", " ").strip() for line in rest)
    if separator == "\t":
        rest = (_with_lone_quotes_as_text(lines, index) for index in range(start, len(lines)))
    reader = csv.reader((line + "\n" for line in rest), delimiter=separator, skipinitialspace=True)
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


def _with_lone_quotes_as_text(lines: Lines, index: int) -> str:
    """Tab-separated files seldom quote, so a line as whole as its neighbours is a row."""
    line = lines[index]
    if line.count('"') % 2 == 0:
        return line
    first = max(min(index - 1, len(lines) - 3), 0)
    counts = {lines[k].count("\t") for k in range(first, min(first + 3, len(lines)))}
    if counts != {line.count("\t") or None}:
        return line
    return "\t".join('"' + cell.replace('"', '""') + '"' for cell in line.split("\t"))


def find_layout(lines: Lines, options: Options, like: TableSchema | None) -> Layout:
    separator = options.separator or _find_separator(lines)
    rows = _sample(lines, separator)
    if not rows:
        raise ValueError("there are no data rows")
    body = _body(rows)
    fields = len(body[0].cells)
    if fields > MAX_COLUMNS:
        raise ValueError(
            f"there are {fields:,} columns and the limit is {MAX_COLUMNS:,}; "
            "wider data belongs in a LIBSVM file"
        )
    width = max(row.extent for row in rows if len(row.cells) == fields)
    header = None
    if options.header is not False:
        header = _find_header(rows, body, width, separator, options.header, like)
    names = None
    if header:
        names = _names(header, width, separator)
        width = max(width, header._replace(cells=names).extent)
        names = (names + [""] * width)[:width]
        first_line, start = header.line, header.last_line
    else:
        first_line = next((row for row in rows if not _is_title(row, width)), body[0]).line
        start = first_line - 1
    sample = [row for row in rows if row.line > start]
    return Layout(
        separator=separator,
        decimal=options.decimal or decimal_mark(cell for row in sample for cell in row.cells),
        fields=max(fields, width),
        width=width,
        names=names,
        title=[row for row in rows if row.line < first_line],
        start=start,
        sample=sample,
    )


def _sample(lines: Lines, separator: str) -> list[Row]:
    rows, cells = [], 0
    for row in islice((row for row in split_rows(lines, separator) if any(row.cells)), SAMPLE_ROWS):
        rows.append(row)
        cells += len(row.cells)
        if cells > SAMPLE_CELLS and (len(rows) > 2 or len(row.cells) > MAX_COLUMNS):
            break
    return rows


def _body(rows: list[Row]) -> list[Row]:
    """Rows that are well below any title and have the usual number of cells."""
    rows = [row for row in rows if not row.is_comment] or rows
    rows = rows[len(rows) // 3 :]
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    return [row for row in rows if len(row.cells) == usual]


def _find_separator(lines: Lines) -> str:
    """csv.Sniffer goes by character counts alone, which titles and decimal commas defeat."""
    merits = {separator: _merit(lines, separator) for separator in SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if best == "," and merits[best] == merits[WHITESPACE] > 0:
        raise ValueError(
            "commas and spaces both split the rows; give --separator ',' or --separator space"
        )
    return best


def _merit(lines: Lines, separator: str) -> float:
    """The right separator gives rows of equal length, numbers, and a header of clean words."""
    try:
        rows = _sample(lines, separator)
    except ValueError:
        return 0
    body = _body(rows) if rows else []
    if not body or len(typical := body[-1].cells) < 2:
        return 0
    if len(typical) > MAX_COLUMNS:
        return float("inf")
    if separator == WHITESPACE and all(_is_delimited(lines[row.line - 1]) for row in body):
        return 0
    regular = [row for row in rows if len(row.cells) == len(typical)]
    numbers = sum(not is_word(cell) for cell in typical) / len(typical)
    named = all(map(_CLEAN_NAME.fullmatch, regular[0].cells))
    return len(regular) / len(rows) + numbers + HEADER_MERIT * named


def _is_delimited(line: str) -> bool:
    """Whether a line has a separator that is neither quoted nor part of a number."""
    pieces = re.sub('"[^"]*"', "x", line).split()
    return any(
        piece.endswith(",") or (re.search("[,;|]", piece) and not is_number(piece))
        for piece in pieces
    )


def _is_title(row: Row, width: int) -> bool:
    """Whether a row at the top of the file is no row of the table."""
    if row.is_comment:
        # A full row may start with a cell such as "#" or "#ff0000".
        prose = " " in row.cells[0] or (row.cells[0] == "#" and any(map(is_number, row.cells)))
        if prose or len(row.cells) != width:
            return True
    if row.extent <= width <= len(row.cells) and row.filled > width / 2:
        return False
    numbers = sum(map(is_number, row.cells))
    return numbers < row.filled / 2 or row.cells[0].endswith(":")


def _names(row: Row, width: int, separator: str) -> list[str]:
    names = [tidy(cell) for cell in row.cells]
    if row.is_comment and names[0] != "#":
        names[0] = names[0].lstrip("# ")  # numpy.savetxt writes its header as a comment
    elif row.is_comment and separator == WHITESPACE and len(names) > width:
        del names[0]
    # R's write.table gives its column of row names no heading.
    return ["", *names] if len(names) == width - 1 else names


def _find_header(
    rows: list[Row],
    body: list[Row],
    width: int,
    separator: str,
    required: bool | None,
    like: TableSchema | None,
) -> Row | None:
    if like and like["header"]:
        wanted = {fold(column["name"]) for column in like["columns"] if column["role"] == "feature"}
        for row in rows:
            if not wanted <= {fold(tidy(cell)) for cell in row.cells}:
                continue
            if row is rows[0] or not all(map(is_number, wanted)):
                return row

    columns = list(zip(*(row.cells for row in body[len(body) // 2 :]), strict=True))
    numeric = [
        position
        for position, cells in enumerate(columns)
        if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))
    ]

    def cells_over_numbers(row: Row) -> list[str]:
        return [row.cells[position] for position in numeric if position < len(row.cells)]

    def is_heading(row: Row) -> bool:
        cells = cells_over_numbers(row)
        return any(map(is_word, cells)) and not any(map(is_number, cells))

    # Lines such as "Rows,150" look like data, but they are short.
    top = [row for row in rows if not _is_title(row, width) and row.filled > width / 2]
    first = top[0] if top else body[0]
    if len(top) > 1 and is_heading(top[1]) and any(map(is_word, cells_over_numbers(first))):
        if first.is_comment or top[1].line > first.last_line + 1:
            return top[1]
        raise ValueError(
            f"lines {first.line} and {top[1].line} both look like a header; "
            "name the one to leave out with --skip-lines"
        )
    if required or is_heading(first) or _counts_up(first.cells[:width]):
        return first

    above = next((row for row in rows if row.last_line == first.line - 1), None)
    if above and is_heading(above) and not any(map(is_number, above.cells)):
        if _is_irregular_header(above, body, width, separator):
            return above
        if separator != WHITESPACE and not above.is_comment and above.filled >= max(2, width / 2):
            raise ValueError(
                f"line {above.line} names {above.filled} columns, but the rows have {width} cells; "
                f"quote any decimal commas, or if it is a title give --skip-lines {above.line}"
            )
    if word := next(filter(is_word, cells_over_numbers(first)), None):
        raise ValueError(
            f"line {first.line} has both numbers and {quote(word)} above columns of numbers; "
            "give --header if it names the columns, or else correct it"
        )
    if numeric:
        return None
    # With no numbers to go by, a header is a row whose words do not come again.
    below = [row.cells for row in top[1:]]
    seen = {fold(cell) for cells in below for cell in cells if cell}
    if like:
        seen |= {fold(word) for column in like["columns"] for word in column.get("values", ())}
    repeated = sum(fold(cell) in seen for cell in first.cells)
    return None if repeated >= first.filled / 2 else first


def _counts_up(cells: list[str]) -> bool:
    names = (cells if cells[0] else cells[1:])[:-1]
    return len(names) >= MIN_COUNTING_NAMES and names == [str(i) for i in range(len(names))]


def _is_irregular_header(row: Row, body: list[Row], width: int, separator: str) -> bool:
    """Whether a row is NumPy's commented header, R's short one or one with unnamed columns."""
    if row.is_comment:
        return len(row.cells) - (row.cells[0] == "#") == width
    if len(row.cells) == width:
        return row.filled > 1 or not row.cells[0]
    row_names = [other.cells[0] for other in body]
    return (
        separator.isspace()
        and len(row.cells) == width - 1 > 1
        and len(set(row_names)) == len(row_names)
        and all(name.isdigit() or is_word(name) for name in row_names)
    )
