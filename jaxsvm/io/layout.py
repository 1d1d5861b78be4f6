"""Find a table's separator, header and first row of data from its opening lines."""

import contextlib
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jaxsvm.io.dataset import FileSchema, Options
from jaxsvm.io.header import doubt_title, find_start
from jaxsvm.io.known_header import find_known_start, has_trained_columns, row_of_trained_names
from jaxsvm.io.lines import Lines
from jaxsvm.io.roles import MAX_COLUMNS, check_width
from jaxsvm.io.sample import Sample, take_sample
from jaxsvm.io.tokeniser import WHITESPACE, Row
from jaxsvm.preprocessing.number import is_number, is_word
from jaxsvm.preprocessing.remarks import Remarks, counted, quote

# These are in order of preference, since a comma or a space is the likeliest to be part of a value.
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
# A header outweighs the few numbers that spaces would split off values such as "5 kg".
HEADER_SCORE = 0.5


class Layout(NamedTuple):
    """Where a table lies in its file, and how its rows are split.

    Attributes
    ----------
    fields
        The usual number of cells in a row.
    width
        The number of columns, which is `fields` less those that trailing separators make.
    names
        The names in the header, or None if there is no header.
    start
        The number of lines before the data.
    sample
        The first rows of data.
    """

    separator: str
    fields: int
    width: int
    names: list[str] | None
    start: int
    sample: list[Row]


def find_layout(
    lines: Lines, options: Options, like: FileSchema | None, remarks: Remarks
) -> Layout:
    """Return the layout of a table. `like` is the training file's schema, if these are new rows."""
    separator = (
        options.separator
        or (like and _trained_separator(lines, options.header, like))
        or _likeliest_separator(lines)
    )
    sample = take_sample(lines, separator, like)
    check_width(sample.fields)
    if like:
        first, is_header = find_known_start(sample, options.header, like, remarks)
    else:
        first, is_header = find_start(sample, options.header)
        if options.header is None and first.last_line + 1 not in lines.skipped:
            doubt_title(first, sample, remarks)
    n_titles = sample.rows.index(first)
    if n_titles:
        title = quote(lines[sample.rows[0].line - 1].strip())
        remarks.notes.append(f"Skipped {counted(n_titles, 'line')} above the table, from {title}.")
    rows = sample.rows[n_titles:]
    if not is_header:
        return Layout(separator, sample.fields, sample.width, None, first.line - 1, rows)
    table = Sample(rows, separator)  # A long title may have swayed the first measurement.
    names = table.names_in(first)
    width = max(table.width, first._replace(cells=names).extent)
    names = (names + [""] * width)[:width]
    return Layout(separator, max(table.fields, width), width, names, first.last_line, rows[1:])


def _samples(lines: Lines, separators: Iterable[str], like: FileSchema | None) -> Iterator[Sample]:
    """Yield a sample for each separator that can split the opening lines."""
    for separator in separators:
        with contextlib.suppress(ValueError):
            yield take_sample(lines, separator, like)


def _trained_separator(lines: Lines, has_header: bool | None, like: FileSchema) -> str | None:
    """Return the first separator that gives the training file's names, or else its columns."""
    # In a lone column, a space is as likely to be part of a value or a name.
    others = [other for other in SEPARATORS if other != WHITESPACE or len(like.columns) > 1]
    separators = dict.fromkeys([like.separator or ",", *others])
    by_name = [row_of_trained_names] if like.has_header and has_header is not False else []
    for matches in [*by_name, has_trained_columns]:
        for sample in _samples(lines, separators, like):
            if matches(sample, like):
                return sample.separator
    return None


def _likeliest_separator(lines: Lines) -> str:
    """Return the separator with the best score, or refuse a near tie of commas and spaces.

    `csv.Sniffer` goes by counts of characters alone, which titles and decimal commas defeat.
    """
    scores = dict.fromkeys(SEPARATORS, 0.0)
    scores |= {own.separator: _score(own, lines) for own in _samples(lines, SEPARATORS, None)}
    best = max(SEPARATORS, key=lambda separator: scores[separator])
    # Every comma of `4,5 p` may be a decimal mark, so commas must win by as much as a header gives.
    if best == "," and scores[WHITESPACE] > max(scores[best] - HEADER_SCORE, 0):
        raise ValueError(
            "commas and spaces both split the rows; give --separator ',' or --separator space"
        )
    return best


def _score(sample: Sample, lines: Lines) -> float:
    """Rate a separator. The right one gives rows of equal length, numbers, and clean names."""
    if sample.fields > MAX_COLUMNS:  # It is chosen, so that the file is refused for its width.
        return float("inf")
    if sample.fields < 2 or all(
        _is_only_in_values(sample.separator, lines[row.line - 1]) for row in sample.body
    ):
        return 0
    # A title may hold any character, so the table is judged from its first regular row on.
    regular = [row for row in sample.rows if len(row.cells) == sample.fields]
    first = next((row for row in regular if not sample.is_title(row)), regular[0])
    share_regular = statistics.fmean(
        len(row.cells) == sample.fields for row in sample.rows if row.line >= first.line
    )
    share_of_numbers = sum(not is_word(cell) for cell in sample.body[-1].cells) / sample.fields
    has_names = all(re.fullmatch(r"[^\W\d][^,;|\t]*", cell) for cell in first.cells)
    return share_regular + share_of_numbers + HEADER_SCORE * has_names


def _is_only_in_values(separator: str, line: str) -> bool:
    """Return whether a line has another separator, and its commas or spaces belong to its values.

    Examples are the commas of `1,5;2,5`, and the spaces of `a, b` or of `5 kg` between tabs.
    """
    line = re.sub('"[^"]*"', "x", line)
    cells = [cell.strip() for cell in re.split("[\t;|]", line)]
    if separator == ",":
        return len(cells) > 1 and all(is_number(cell) for cell in cells if "," in cell)
    if separator != WHITESPACE:
        return False
    # Several numbers between two tabs are columns, but a number and its unit are one value.
    counts = [sum(map(is_number, cell.split())) for cell in cells if " " in cell]
    has_phrases = "\t" in line and bool(counts) and max(counts) < 2
    return has_phrases or any(
        piece.endswith(",") or (re.search("[,;|]", piece) and not is_number(piece))
        for piece in line.split()
    )
