"""The opening rows of a table, from which its layout is found."""

import functools
import statistics
from collections import Counter
from itertools import islice

from jaxsvm.io.dataset import FileSchema
from jaxsvm.io.lines import Lines
from jaxsvm.io.roles import MAX_COLUMNS
from jaxsvm.io.tokeniser import WHITESPACE, Row, split_rows
from jaxsvm.preprocessing.bands import are_bands
from jaxsvm.preprocessing.cells import tidy
from jaxsvm.preprocessing.number import is_number, is_word

# These leave room for a long preamble, and bound the cost of a very wide or very empty file.
SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_LINES = 300, 200_000, 20_000


class Sample:
    """The opening rows of a table, as one separator splits them.

    `like` is the training file's schema, which tells an empty last column from a trailing
    separator.

    Attributes
    ----------
    fields : int
        The usual number of cells in a row.
    width : int
        The number of columns, which is `fields` less those that trailing separators make.
    body : list of Row
        The rows that are well below any title, and have the usual number of cells.
    """

    def __init__(self, rows: list[Row], separator: str, like: FileSchema | None = None) -> None:
        self.rows, self.separator = rows, separator
        content = [row for row in rows if not row.is_comment] or rows
        lower = content[len(content) // 3 :]
        self.fields = statistics.mode(len(row.cells) for row in lower)
        self.body = [row for row in lower if len(row.cells) == self.fields]
        extent = max(row.extent for row in rows if len(row.cells) == self.fields)
        trained = like.layouts if like else ()
        self.width = max((own for own in trained if extent <= own <= self.fields), default=extent)

    @functools.cached_property
    def numeric(self) -> list[int]:
        """The positions of the columns that mostly hold numbers in the lowest rows."""
        columns = zip(*(row.cells for row in self.body[len(self.body) // 2 :]), strict=True)
        return [at for at, cells in enumerate(columns) if self._holds_numbers(at, cells)]

    def _holds_numbers(self, position: int, lowest: tuple[str, ...]) -> bool:
        """Return whether a column, whose lowest cells are given, holds numbers and not bands."""
        others = [cell for cell in lowest if not is_number(cell)]
        if len(lowest) - len(others) < max(1, sum(map(is_word, others))):
            return False
        return not are_bands(Counter(row.cells[position] for row in self.body), is_number)

    def above_numbers(self, row: Row) -> list[str]:
        """Return the cells that a row has in the columns of numbers."""
        return [row.cells[position] for position in self.numeric if position < len(row.cells)]

    def is_heading(self, row: Row) -> bool:
        """Return whether a row has words, and no number, in the columns of numbers."""
        cells = self.above_numbers(row)
        return any(map(is_word, cells)) and not any(map(is_number, cells))

    def is_title(self, row: Row) -> bool:
        """Return whether a row at the top of the file is a title or a comment."""
        first = row.cells[0]
        # A full row may start with a cell such as "#" or "#ff0000", and be no comment.
        is_prose = " " in first or (first == "#" and any(map(is_number, row.cells)))
        if row.is_comment and (is_prose or len(row.cells) != self.width):
            return True
        if row.fits(self.width) and row.filled > self.width / 2:
            return False
        # A line such as "Rows,150" may be a short row of data, unless a gap sets it apart.
        return (
            sum(map(is_number, row.cells)) < row.filled / 2
            or first.endswith(":")
            or (is_word(first) and len(row.cells) < self.width and self.is_set_apart(row))
        )

    def is_set_apart(self, row: Row) -> bool:
        """Return whether a row has no other directly below it."""
        return all(other.line != row.last_line + 1 for other in self.rows)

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
    return Sample(rows, separator, like)
