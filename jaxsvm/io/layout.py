"""Find a table's separator, header and first row from its opening lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from jaxsvm.io.dataset import Options
from jaxsvm.io.lines import Lines
from jaxsvm.preprocessing.bands import are_bands
from jaxsvm.preprocessing.cells import MISSING, fold, tidy
from jaxsvm.preprocessing.date import is_date
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS
from jaxsvm.preprocessing.number import is_number, is_word
from jaxsvm.preprocessing.remarks import quote

WHITESPACE = " "
# In order of preference: a comma or a space is the likeliest to be part of a value.
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)

# Room for a long preamble, while the cost of a very wide file stays bounded.
SAMPLE_ROWS = 300
SAMPLE_CELLS = 200_000
SAMPLE_LINES = 20_000
# Gene expression tables, the widest in common use, have about 60,000.
MAX_COLUMNS = 100_000
# pandas names columns 0, 1, 2, ...; a shorter run than this is plausible as data.
MIN_COUNTING_NAMES = 4
# A header outweighs the few numbers that spaces would split off values such as "5 kg".
HEADER_MERIT = 0.5

_YEAR = re.compile(r"(?:1[89]|20)\d\d")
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
        return self.cells[0].startswith(("#", "```")) and self.cells[0] not in MISSING


@dataclass(frozen=True)
class Layout:
    separator: str
    fields: int  # cells in a typical row
    width: int  # columns: `fields`, less those that trailing separators make
    names: list[str] | None
    title: list[Row]
    start: int  # lines before the data
    sample: list[Row]
    warnings: tuple[str, ...] = ()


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


def find_layout(lines: Lines, options: Options) -> Layout:
    separator = options.separator or find_separator(lines)
    rows = sample_rows(lines, separator)
    if not rows:
        raise ValueError("there are no data rows")
    body, width = typical_rows(rows), _width(rows)
    if options.header is not False and (
        header := _find_header(rows, body, width, separator, options.header)
    ):
        return with_header(rows, header, separator)
    first = next((row for row in rows if not is_title(row, width)), body[0])
    title, sample = rows[: (at := rows.index(first))], rows[at:]
    return Layout(separator, len(body[0].cells), width, None, title, first.line - 1, sample)


def with_header(rows: list[Row], header: Row, separator: str) -> Layout:
    title, sample = rows[: (at := rows.index(header))], rows[at + 1 :]
    fields, width = len(typical_rows(rows[at:])[0].cells), _width(rows[at:])
    names = header_names(header, width, separator)
    width = max(width, header._replace(cells=names).extent)
    names = (names + [""] * width)[:width]
    return Layout(separator, max(fields, width), width, names, title, header.last_line, sample)


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"there are {width:,} columns and the limit is {MAX_COLUMNS:,}; "
            "wider data belongs in a LIBSVM file"
        )


def _width(rows: list[Row]) -> int:
    check_width(fields := len(typical_rows(rows)[0].cells))
    return max(row.extent for row in rows if len(row.cells) == fields)


def sample_rows(lines: Lines, separator: str, keeps_empty: bool = False) -> list[Row]:
    """A row of empty cells is kept only if asked for, and a blank line never."""
    rows, cells = [], 0
    for row in islice(split_rows(lines, separator), SAMPLE_LINES):
        if any(row.cells) or (keeps_empty and row.cells and lines[row.line - 1].strip(" ")):
            rows.append(row)
            cells += len(row.cells)
        is_full = cells > SAMPLE_CELLS and (len(rows) > 2 or len(row.cells) > MAX_COLUMNS)
        if is_full or len(rows) == SAMPLE_ROWS:
            break
    return rows


def typical_rows(rows: list[Row]) -> list[Row]:
    """Rows that are well below any title and have the usual number of cells."""
    rows = [row for row in rows if not row.is_comment] or rows
    rows = rows[len(rows) // 3 :]
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    return [row for row in rows if len(row.cells) == usual]


def find_separator(lines: Lines) -> str:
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
        rows = sample_rows(lines, separator)
    except ValueError:
        return 0
    body = typical_rows(rows) if rows else []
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


def is_title(row: Row, width: int) -> bool:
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


def header_names(row: Row, width: int, separator: str) -> list[str]:
    names = [tidy(cell) for cell in row.cells]
    if row.is_comment and names[0] != "#":
        names[0] = names[0].lstrip("# ")  # numpy.savetxt writes its header as a comment
    elif row.is_comment and separator == WHITESPACE and len(names) > width:
        del names[0]
    # R's write.table gives its column of row names no heading.
    return ["", *names] if len(names) == width - 1 else names


def _find_header(
    rows: list[Row], body: list[Row], width: int, separator: str, required: bool | None
) -> Row | None:
    columns = list(zip(*(row.cells for row in body[len(body) // 2 :]), strict=True))
    numeric = [
        position
        for position, cells in enumerate(columns)
        if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))
        and not are_bands(Counter(row.cells[position] for row in body), is_number)
    ]

    def cells_over_numbers(row: Row) -> list[str]:
        return [row.cells[position] for position in numeric if position < len(row.cells)]

    def is_heading(row: Row) -> bool:
        cells = cells_over_numbers(row)
        return any(map(is_word, cells)) and not any(map(is_number, cells))

    # Lines such as "Rows,150" look like data, but they are short.
    top = [row for row in rows if not is_title(row, width) and row.filled > width / 2]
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
    if _names_years(first, [row for row in body if row.line > first.line], numeric):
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
    repeated = sum(fold(cell) in seen for cell in first.cells)
    return None if repeated >= first.filled / 2 else first


def _names_years(row: Row, below: list[Row], numeric: list[int]) -> bool:
    """Whether a row such as `region,2022,2023` is a header. It is refused if that is unclear."""
    columns = list(zip(*(other.cells for other in below), strict=True))
    if len(row.cells) != len(columns):
        return False
    years = [at for at in numeric if is_number(row.cells[at])]
    words = [at for at, cell in enumerate(row.cells) if is_word(cell) and not is_date(cell)]
    if (
        not years
        or not all(_YEAR.fullmatch(row.cells[at]) for at in years)
        or any(all(map(_YEAR.fullmatch, filter(is_number, columns[at]))) for at in years)
        or any(row.cells[at] in columns[at] for at in words)
    ):
        return False
    steps = {int(row.cells[b]) - int(row.cells[a]) for a, b in pairwise(years)}
    is_series = len(steps) == 1 and 0 < abs(min(steps)) <= 10
    digits = {len(re.split(r"[.,]", cell)[0]) for at in years for cell in columns[at]}
    if is_series or set(words) & set(numeric) or (words and 4 not in digits):
        return True
    is_novel = len(below) >= MIN_TELLING_ROWS and any(
        len(set(columns[at])) < len(below) / 2 for at in words
    )
    if is_novel or (len(years) > 1 and 4 not in digits):
        raise ValueError(f"line {row.line} may name years or be data; give --header or --no-header")
    return False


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
