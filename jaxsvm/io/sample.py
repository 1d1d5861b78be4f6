"""The opening rows of a table, from which its layout is found."""

from collections import Counter
from itertools import islice
from typing import NamedTuple

from jaxsvm.io.columns import MAX_COLUMNS
from jaxsvm.io.dataset import FileSchema
from jaxsvm.io.lines import Lines
from jaxsvm.io.tokeniser import WHITESPACE, Row, split_rows
from jaxsvm.preprocessing.cells import tidy
from jaxsvm.preprocessing.number import is_number

# These leave room for a long preamble, and bound the cost of a very wide or very empty file.
SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_LINES = 300, 200_000, 20_000


class Sample(NamedTuple):
    """The opening rows of a table, as one separator splits them."""

    separator: str
    rows: list[Row]
    body: list[Row]  # the rows that are well below any title and have the usual number of cells
    fields: int  # the usual number of cells
    width: int  # the number of columns: `fields`, less those that trailing separators make

    def is_title(self, row: Row) -> bool:
        """Return whether a row at the top of the file is a title or a comment."""
        if row.is_comment:
            # A full row may start with a cell such as "#" or "#ff0000".
            first = row.cells[0]
            is_prose = " " in first or (first == "#" and any(map(is_number, row.cells)))
            if is_prose or len(row.cells) != self.width:
                return True
        if row.fits(self.width) and row.filled > self.width / 2:
            return False
        return sum(map(is_number, row.cells)) < row.filled / 2 or row.cells[0].endswith(":")

    def names_in(self, header: Row) -> list[str]:
        """Return the names that a row gives to the columns, if it is taken for the header."""
        names = [tidy(cell) for cell in header.cells]
        if header.is_comment and names[0] != "#":
            names[0] = names[0].lstrip("# ")  # numpy.savetxt writes its header as a comment.
        elif header.is_comment and self.separator == WHITESPACE and len(names) > self.width:
            del names[0]
        # R's write.table gives its column of row names no heading.
        return ["", *names] if len(names) == self.width - 1 else names


def take_sample(lines: Lines, separator: str, like: FileSchema | None) -> Sample:
    """Split the opening lines, and leave out the blank ones.

    A row of empty cells is left out too, unless `like` is given: new rows all need an answer.
    """
    rows, n_cells = [], 0
    for row in islice(split_rows(lines, separator), SAMPLE_LINES):
        if any(row.cells) or (like and row.cells and lines[row.line - 1].strip(" ")):
            rows.append(row)
            n_cells += len(row.cells)
        is_full = n_cells > SAMPLE_CELLS and (len(rows) > 2 or len(row.cells) > MAX_COLUMNS)
        if is_full or len(rows) == SAMPLE_ROWS:
            break
    if not rows:
        raise ValueError("there are no data rows")
    return sample_of(rows, separator, like)


def sample_of(rows: list[Row], separator: str, like: FileSchema | None = None) -> Sample:
    """Measure some rows. `like` tells an empty last column from a trailing separator."""
    content = [row for row in rows if not row.is_comment] or rows
    lower = content[len(content) // 3 :]
    [(fields, _)] = Counter(len(row.cells) for row in lower).most_common(1)
    body = [row for row in lower if len(row.cells) == fields]
    extent = max(row.extent for row in rows if len(row.cells) == fields)
    trained = [width for width in like.layouts if extent <= width <= fields] if like else []
    return Sample(separator, rows, body, fields, max(trained, default=extent))
