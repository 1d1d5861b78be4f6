"""The quick counts of each line's cells agree with the tokeniser, and so does pandas."""

import random

import pytest

from jaxsvm.io.body import read_body
from jaxsvm.io.layout import Layout
from jaxsvm.io.lines import Lines
from jaxsvm.io.tokeniser import count_cells, split_rows


def random_lines(separator, pieces):
    """Return 500 lines of three cells each, which quotes and spaces may join or split."""
    rng = random.Random(0)
    rows = ([f"{rng.choice(pieces)}{rng.choice(pieces)}" for _ in range(3)] for _ in range(500))
    return [separator.join(row) for row in rows]


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("quotes", [[], ['"', '""', '"a,; b"']], ids=["plain", "quoted"])
def test_a_counted_line_has_the_tokenisers_cells(separator, quotes):
    lines = Lines("\n".join(random_lines(separator, ["a", "é", "1.5", " ", *quotes])).encode())
    counts = count_cells(lines, separator)
    counted = {index: next(split_rows(lines, separator, index)) for index in counts.nonzero()[0]}
    assert len(counted) > 150
    for index, row in counted.items():
        assert (len(row.cells), row.last_line) == (counts[index], index + 1), lines[index]

    regular = [index for index in counted if counts[index] == 3 and lines[index].strip()]
    text = Lines("\n".join(lines[index] for index in regular).encode())
    frame = read_body(text, Layout(separator, 3, 3, None, 0, []), [0, 1, 2], set(), ".")
    found = [[cell.strip() for cell in row] for row in frame.fillna("").to_numpy()]
    assert found == [counted[index].cells for index in regular]
