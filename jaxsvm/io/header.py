"""Find the row at which a table starts, and whether that row names the columns.

A row is a header if its cells do not suit their columns. What suits a column is known from the
training file if there is one, and otherwise from the rows further down.
"""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from jaxsvm.io.dataset import FileSchema
from jaxsvm.io.sample import Sample
from jaxsvm.io.tokeniser import WHITESPACE, Row
from jaxsvm.preprocessing.bands import are_bands
from jaxsvm.preprocessing.cells import fold, is_missing, tidy
from jaxsvm.preprocessing.column import Quantity
from jaxsvm.preprocessing.date import is_date
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS
from jaxsvm.preprocessing.frames import find_columns, name_key
from jaxsvm.preprocessing.number import is_number, is_word
from jaxsvm.preprocessing.remarks import quote

_YEAR = re.compile(r"(?:1[89]|20)\d\d")


def find_start(
    sample: Sample, has_header: bool | None, like: FileSchema | None
) -> tuple[Row, bool, tuple[str, ...]]:
    """Return the table's first row, whether it is a header, and a warning if that is in doubt.

    `has_header` is what the user said, if anything, and `like` is the training file's schema.
    """
    if like:
        return _start_of_new_rows(sample, has_header, like)
    if has_header is not False and (header := _find_header(sample, bool(has_header))):
        return header, True, ()
    return next((row for row in sample.rows if not sample.is_title(row)), sample.body[0]), False, ()


def _find_header(sample: Sample, is_required: bool) -> Row | None:
    """Return the header of a table that no training file describes, or None if it has none."""
    numeric = _numeric_columns(sample.body)

    def over_numbers(row: Row) -> list[str]:
        return [row.cells[position] for position in numeric if position < len(row.cells)]

    def is_heading(row: Row) -> bool:
        cells = over_numbers(row)
        return any(map(is_word, cells)) and not any(map(is_number, cells))

    # Lines such as "Rows,150" look like data, but they are short.
    top = [row for row in sample.rows if not sample.is_title(row) and row.filled > sample.width / 2]
    first, *below = top or sample.body[:1]
    words = list(filter(is_word, over_numbers(first)))
    if words and below and is_heading(below[0]) and not _count_values(below[0], sample, numeric):
        second = below[0]
        if first.is_comment or second.line > first.last_line + 1:
            return second
        word = next(filter(is_word, over_numbers(second)))
        raise ValueError(
            f"lines {first.line} and {second.line} both look like a header, since {quote(word)} is "
            "not a number; correct it, or name the line to leave out with --skip-lines"
        )
    if (
        is_required
        or (is_heading(first) and _count_values(first, sample, numeric) <= len(words))
        or _counts_up(first.cells[: sample.width])
        or _names_years(first, [row for row in sample.body if row.line > first.line], numeric)
    ):
        return first

    above = next((row for row in sample.rows if row.last_line == first.line - 1), None)
    if above and is_heading(above) and not any(map(is_number, above.cells)):
        if _is_irregular_header(above, sample):
            return above
        is_title = sample.separator == WHITESPACE or above.is_comment
        if not is_title and above.filled >= max(2, sample.width / 2):
            raise ValueError(
                f"line {above.line} names {above.filled} columns, but the rows have "
                f"{sample.width} cells; quote any decimal commas, or if it is a title give "
                f"--skip-lines {above.line}"
            )
    if words:
        raise ValueError(
            f"line {first.line} looks like data, but has {quote(words[0])} above a column of "
            "numbers; give --header if it names the columns, or else correct it"
        )
    if numeric:
        return None
    # With no numbers to go by, a header is a row whose words do not come again.
    seen = {fold(cell) for row in below for cell in row.cells if cell}
    n_repeated = sum(fold(cell) in seen for cell in first.cells)
    return None if n_repeated >= first.filled / 2 else first


def _numeric_columns(body: list[Row]) -> list[int]:
    """Return the positions of the columns that mostly hold numbers in the lower rows."""
    columns = zip(*(row.cells for row in body[len(body) // 2 :]), strict=True)
    return [
        position
        for position, cells in enumerate(columns)
        if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))
        and not are_bands(Counter(row.cells[position] for row in body), is_number)
    ]


def _count_values(row: Row, sample: Sample, numeric: list[int]) -> int:
    """Count a row's cells, outside the columns of numbers, that are dates or recur further down.

    They tell a row of data with a bad number from a header. A repeated header does not count.
    """
    below = [own.cells for own in sample.body if own.line > row.line and own.cells != row.cells]
    columns = dict(enumerate(zip(row.cells, *below, strict=False)))
    others = (columns[position] for position in columns.keys() - set(numeric))
    return sum(is_word(cell) and (cell in rest or is_date(cell)) for cell, *rest in others)


def _counts_up(cells: list[str]) -> bool:
    """Return whether a row is 0, 1, 2, 3 and so on, as pandas names columns, and then a label."""
    names = (cells if cells[0] else cells[1:])[:-1]
    is_long = len(names) >= 4  # A shorter run is plausible as data.
    return is_long and names == [str(number) for number in range(len(names))]


def _names_years(row: Row, below: list[Row], numeric: list[int]) -> bool:
    """Return whether a row such as `region,2022,2023` is a header, or refuse it if unsure."""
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
    steps = {int(row.cells[right]) - int(row.cells[left]) for left, right in pairwise(years)}
    is_series = len(steps) == 1 and 0 < abs(min(steps)) <= 10
    digits = {len(re.split(r"[.,]", cell)[0]) for at in years for cell in columns[at]}
    if is_series or set(words) & set(numeric) or (words and 4 not in digits):
        return True
    # The row's words do not come again, although those below them repeat.
    is_novel = len(below) >= MIN_TELLING_ROWS and any(
        len(set(columns[at])) < len(below) / 2 for at in words
    )
    if is_novel or (len(years) > 1 and 4 not in digits):
        raise ValueError(f"line {row.line} may name years or be data; give --header or --no-header")
    return False


def _is_irregular_header(row: Row, sample: Sample) -> bool:
    """Return whether a row is NumPy's commented header, R's short one or one with gaps."""
    if row.is_comment:
        return len(row.cells) - (row.cells[0] == "#") == sample.width
    if len(row.cells) == sample.width:
        return row.filled > 1 or not row.cells[0]
    row_names = [other.cells[0] for other in sample.body]
    return (
        sample.separator.isspace()
        and len(row.cells) == sample.width - 1 > 1
        and len(set(row_names)) == len(row_names)
        and all(name.isdigit() or is_word(name) for name in row_names)
    )


def _start_of_new_rows(
    sample: Sample, has_header: bool | None, like: FileSchema
) -> tuple[Row, bool, tuple[str, ...]]:
    """Do the work of `find_start` for a file that follows a training file."""
    if like.has_header and has_header is not False and (row := row_of_trained_names(sample, like)):
        return row, True, ()
    for first in sample.rows:
        known, misfits, unseen = _compare_with_training(first, sample, like)
        is_title = (
            not known and (misfits or not first.fits(sample.width)) and sample.is_title(first)
        )
        is_gap_below_title = not first.filled and first is not sample.rows[0]
        if not (is_title or is_gap_below_title):
            break
    is_unknown = misfits + unseen == len(like.columns)
    if has_header is None and like.has_header:
        # The row does not name all the columns, so calling it a header gets the file refused.
        words = [cell for cell in first.cells if is_word(cell)]
        names_some = bool(find_columns(like.file_names, words, ())) and known < len(like.columns)
        is_other_table = len(words) == first.filled > 0 and sample.width not in like.layouts
        has_header = is_unknown or names_some or is_other_table
    if has_header is None and is_unknown and misfits:
        doubt = f"Line {first.line} is taken for a header; if it is data, give --no-header."
        return first, True, (doubt,)
    return first, bool(has_header), ()


def row_of_trained_names(sample: Sample, like: FileSchema) -> Row | None:
    """Return the row that names every column that the model uses, or None if there is none."""
    wanted = {name_key(column.name) for column in like.columns}
    unnamed = {key for key in wanted if key.startswith("column ")}
    # One word, or some numbers, might also be a row of data further down.
    is_distinctive = len(wanted) > 1 and any(map(is_word, wanted))
    for row in sample.rows:
        if (wanted - unnamed or wanted) <= set(map(name_key, sample.names_in(row) + row.cells)):
            return row
        if not (is_distinctive or row.is_comment or sample.is_title(row)):
            break
    return None


def has_trained_columns(sample: Sample, like: FileSchema) -> bool:
    """Return whether the rows have the training file's columns, taken by their positions."""
    comparisons = (_compare_with_training(row, sample, like) for row in sample.body[-3:])
    return sample.width in like.layouts and not all(own.misfits for own in comparisons)


class _Comparison(NamedTuple):
    """Counts of a row's cells, by what the training file's columns make of them."""

    known: int  # values that their columns recognise
    misfits: int  # cells that their columns cannot hold, such as a word among numbers
    unseen: int  # categories and texts that training did not have


def _compare_with_training(row: Row, sample: Sample, like: FileSchema) -> _Comparison:
    used = {column.name: column for column in like.columns}
    pairs = zip(like.layouts.get(sample.width, ()), map(tidy, row.cells), strict=False)
    filled = [(used[name], word) for name, word in pairs if name in used and not is_missing(word)]
    unknown = [column for column, word in filled if not column.recognises(word)]
    misfits = sum(isinstance(column, Quantity) for column in unknown)
    return _Comparison(len(filled) - len(unknown), misfits, len(unknown) - misfits)
