"""What the kinds of column do by themselves, without a schema."""

import pytest

from jaxsvm.preprocessing.category import Category
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.duration import Duration
from jaxsvm.preprocessing.number import Number
from jaxsvm.preprocessing.text import Text

WORDS = ["heading", "", "$1,250.5", "true", "90", "1:30:05", "25 Mar 2021", "2021|03", "RED."]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (Number("x"), ["$1,250.5", "true", "90"]),
        (Duration("x"), ["90", "1:30:05"]),
        (Date("x"), ["25 Mar 2021"]),
        (Date("x", pattern="%Y|%m"), ["25 Mar 2021", "2021|03"]),
        (Category("x", ["red", "yes"]), ["true", "RED."]),
        (Category("x", ["red", "yes"], is_exact=True), []),
        (Text("x"), []),
    ],
)
def test_a_column_tells_its_values_from_a_heading(column, expected):
    assert [word for word in WORDS if column.recognises(word)] == expected
