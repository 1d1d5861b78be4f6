"""Find the row at which a training table starts, and whether that row names the columns.

A row is a header if its cells do not suit their columns, as the rows further down show them. If
the evidence points both ways, the file is refused with the flag that settles it.
"""

import re
from itertools import pairwise

from jaxsvm.io.sample import Sample
from jaxsvm.io.tokeniser import WHITESPACE, Row
from jaxsvm.preprocessing.cells import fold
from jaxsvm.preprocessing.date import is_date
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS
from jaxsvm.preprocessing.number import is_number, is_word
from jaxsvm.preprocessing.remarks import Remarks, quote

_YEAR = re.compile(r"(?:1[89]|20)\d\d")


def find_start(sample: Sample, has_header: bool | None) -> tuple[Row, bool]:
    """Return the table's first row, and whether it is a header. The user may give `has_header`."""
    untitled = [row for row in sample.rows if not sample.is_title(row)]
    # Lines such as "Rows,150" look like data, but they are short.
    full = [row for row in untitled if row.filled > sample.width / 2] or sample.body[:1]
    if has_header is None and _starts_with_title(full, sample):
        return full[1], True
    header = None if has_header is False else _find_header(sample, full, bool(has_header))
    return header or (untitled or sample.body)[0], header is not None


def _starts_with_title(rows: list[Row], sample: Sample) -> bool:
    """Return whether the first row is a title, although it has a cell for each column.

    In a narrow table, "Survey, spring 2024" looks like a header and "Rows,150" like data. Either
    is a title if a gap sets it apart, and the row below the gap is clearly the header.
    """
    if len(rows) < 3 or not sample.is_set_apart(rows[0]) or sample.is_set_apart(rows[1]):
        return False
    _, header, *below = rows
    if sample.numeric:
        return sample.is_heading(header) and not _count_values(header, sample)
    # New words show a header only above a column whose own words repeat.
    columns = zip(*(row.cells for row in below), strict=False)
    has_repeats = any(len(set(column)) <= len(below) / 2 for column in columns)
    is_words = all(is_word(cell) and not is_date(cell) for cell in header.cells[: sample.width])
    return has_repeats and is_words and not _count_repeated(header, below)


def doubt_title(first: Row, sample: Sample, remarks: Remarks) -> None:
    """Warn if the table starts with a row such as "Rows,150", which a gap sets apart."""
    name, *others = first.cells
    is_entry = is_word(name) and not is_date(name) and any(map(is_number, others))
    below = [row for row in sample.rows if row.line > first.line]
    is_apart = below and sample.is_set_apart(first) and not sample.is_set_apart(below[0])
    if is_entry and is_apart and all(row.cells[0] != name for row in below):
        remarks.warn(
            f"Line {first.line} is read as part of the table, although an empty line sets it "
            f"apart; if it is a title, give --skip-lines {first.line}"
        )


def _find_header(sample: Sample, full: list[Row], is_required: bool) -> Row | None:
    """Return the header, or None if there is none. `full` has the rows that are no titles."""
    first, *below = full
    words = list(filter(is_word, sample.above_numbers(first)))
    if words and below and sample.is_heading(below[0]) and not _count_values(below[0], sample):
        return _lower_heading(first, below[0], sample)
    if (
        is_required
        or (sample.is_heading(first) and _count_values(first, sample) <= len(words))
        or _counts_up(first.cells[: sample.width])
        or _names_years(first, sample)
    ):
        return first
    above = next((row for row in sample.rows if row.last_line == first.line - 1), None)
    if above and _is_irregular_header(above, sample):
        return above
    if words:
        raise ValueError(
            f"line {first.line} looks like data, but has {quote(words[0])} above a column of "
            "numbers; give --header if it names the columns, or else correct it"
        )
    if sample.numeric:
        return None
    # With no numbers to go by, a header is a row whose words do not come again.
    return None if _count_repeated(first, below) >= first.filled / 2 else first


def _count_repeated(row: Row, below: list[Row]) -> int:
    """Count a row's cells that occur again anywhere in the rows below it."""
    seen = {fold(cell) for other in below for cell in other.cells if cell}
    return sum(fold(cell) in seen for cell in row.cells)


def _lower_heading(first: Row, second: Row, sample: Sample) -> Row:
    """Return the second of two rows of words, if the first is set apart as a title is."""
    if first.is_comment or second.line > first.last_line + 1:
        return second
    word = next(filter(is_word, sample.above_numbers(second)))
    raise ValueError(
        f"lines {first.line} and {second.line} both look like a header, since {quote(word)} is "
        "not a number; correct it, or name the line to leave out with --skip-lines"
    )


def _count_values(row: Row, sample: Sample) -> int:
    """Count a row's cells, outside the columns of numbers, that are dates or recur further down.

    They tell a row of data with a bad number from a header. A repeated header does not count.
    """
    below = [own.cells for own in sample.body if own.line > row.line and own.cells != row.cells]
    columns = dict(enumerate(zip(row.cells, *below, strict=False)))
    others = (columns[position] for position in columns.keys() - set(sample.numeric))
    return sum(is_word(cell) and (cell in rest or is_date(cell)) for cell, *rest in others)


def _counts_up(cells: list[str]) -> bool:
    """Return whether a row is 0, 1, 2, 3 and so on, as pandas names columns, and then a label."""
    names = cells[:-1] if cells[0] else cells[1:-1]
    is_long = len(names) >= 4  # A shorter run is plausible as data.
    return is_long and names == [str(number) for number in range(len(names))]


def _names_years(row: Row, sample: Sample) -> bool:
    """Return whether a row such as `region,2022,2023` is a header, or refuse it if unsure."""
    below = [other.cells for other in sample.body if other.line > row.line]
    columns = list(zip(*below, strict=True))
    if len(row.cells) != len(columns):
        return False
    years = [at for at in sample.numeric if is_number(row.cells[at])]
    words = [at for at, cell in enumerate(row.cells) if is_word(cell) and not is_date(cell)]
    if (
        not years
        or not all(_YEAR.fullmatch(row.cells[at]) for at in years)
        or any(all(map(_YEAR.fullmatch, filter(is_number, columns[at]))) for at in years)
        or any(row.cells[at] in columns[at] for at in words)
    ):
        return False
    steps = {int(row.cells[right]) - int(row.cells[left]) for left, right in pairwise(years)}
    is_series = len(steps) == 1 and 0 < abs(min(steps)) <= 10
    # A year stands out above numbers that never have four digits before their decimal mark.
    stands_out = all(len(re.split("[.,]", cell)[0]) != 4 for at in years for cell in columns[at])
    if is_series or set(words) & set(sample.numeric) or (words and stands_out):
        return True
    # The row's words do not come again, which is odd only if those below them repeat.
    is_novel = any(len(set(columns[at])) < len(below) / 2 for at in words)
    if (is_novel and len(below) >= MIN_TELLING_ROWS) or (len(years) > 1 and stands_out):
        raise ValueError(f"line {row.line} may name years or be data; give --header or --no-header")
    return False


def _is_irregular_header(row: Row, sample: Sample) -> bool:
    """Return whether the row just above the data is a header, although it looks like a title.

    NumPy writes its header as a comment, R leaves out the heading of its row names, and a header
    may have gaps. Any other row that names most of the columns is refused.
    """
    if not sample.is_heading(row) or any(map(is_number, row.cells)):
        return False
    if row.is_comment:
        return len(row.cells) - (row.cells[0] == "#") == sample.width
    if len(row.cells) == sample.width:
        return row.filled > 1 or not row.cells[0]
    row_names = [other.cells[0] for other in sample.body]
    if (
        sample.separator.isspace()
        and len(row.cells) == sample.width - 1 > 1
        and len(set(row_names)) == len(row_names)
        and all(name.isdigit() or is_word(name) for name in row_names)
    ):
        return True
    if sample.separator != WHITESPACE and row.filled >= max(2, sample.width / 2):
        raise ValueError(
            f"line {row.line} names {row.filled} columns, but the rows have {sample.width} cells; "
            f"quote any decimal commas, or if it is a title give --skip-lines {row.line}"
        )
    return False
