"""A file to predict is read as the training file was, and each of its rows is kept."""

import numpy as np
import pytest

from tests.io.conftest import fitted

MIXED = "kg,colour,y\n" + "1.5,red,p\n2.25,dark blue,q\n" * 2
WORDS = "red,small,p\nblue,large,q\nred,large,p\nblue,small,q\n"
COMMAS = "kg;n;y\n1,5;2;p\n0,25;3;q\n"


@pytest.fixture
def served(read):
    def rows(training, text, **options):
        data = read(text, like=fitted(read(training)), label=False, **options)
        return data.features.astype(object).replace({np.nan: None}).to_numpy().tolist()

    return rows


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        (MIXED, "kg,colour\n,\n3,red\nNA,?\n\n", [[None, None], [3, "red"], [None, None]]),
        (MIXED, "kg,colour\n,\n", [[None, None]]),
        (MIXED, ",\n3,red\n", [[None, None], [3, "red"]]),
        (MIXED, ",green,\n3,red,\n", [[None, "green"], [3, "red"]]),
        (MIXED, "Stock, March\n\nCOLOUR|id|kg\nred|x|3\n", [[3, "red"]]),
        (MIXED, "y,colour,kg\n?,red,3\n7,red,4\n", [[3, "red"], [4, "red"]]),
        (MIXED, "Stock\n3;dark blue\n4;red\n", [[3, "dark blue"], [4, "red"]]),
        (MIXED, "Stock,\n,\n3,red\n4,red\n", [[3, "red"], [4, "red"]]),
        (WORDS, "green,tiny\nred,small\n", [["green", "tiny"], ["red", "small"]]),
        (WORDS, "#0f0,\nred,small\n", [["#0f0", None], ["red", "small"]]),
        ("town,y\nLa Paz,p\nLa Paz,q\n", "town\nSan José\nLa Paz\n", [["San José"], ["La Paz"]]),
        ("a,y\n1,p\n2,q\n", 'a\n3\n\n""\n4\n\n', [[3], [None], [None], [4]]),
        ("at,y\n9:00,p\n9:30,q\n", "0:01\n0:02\n", [[np.timedelta64(m, "m")] for m in (1, 2)]),
        ("fit,y\nAverage,p\nAverage,q\nGood,p\n", "fit\nGood\nAverage\n", [["Good"], ["Average"]]),
        ("a,gone,y\n1,,p\n2,,q\n", "gone,a\nwords,3\n", [[3]]),
        ("a,gone,y\n1,,p\n2,,q\n", "a\n3\n", [[3]]),
        ("1,2,p\n3,4,q\n", "a,b\n5,6\n", [[5, 6]]),
    ],
)
def test_one_row_for_each(served, training, text, expected):
    assert served(training, text) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("kg;n\n1,250;1\n", {}, [1.25]),
        ("kg;n\n1.250;1\n", {}, [1250]),
        ("kg;n\n1,250;1\n2.5;1\n", {}, [1.25, 2.5]),
        ("kg;n\n1.250;1\n2.5;1\n0.75;1\n", {}, [1.25, 2.5, 0.75]),
        ("kg,n\n1.250,1\n2.5,1\n", {}, [1.25, 2.5]),
        ("kg,n\n1.250,1\n", {}, [1.25]),
        ("kg;n\n1.250;1\n", {"decimal": "."}, [1.25]),
    ],
)
def test_the_decimal_mark_is_trainings_unless_the_file_settles_it(served, text, options, expected):
    assert [row[0] for row in served(COMMAS, text, **options)] == expected


def test_a_point_in_training_holds_too(served):
    assert served(MIXED, 'kg,colour\n"1,250",red\n"0,5",red\n') == [[1250, "red"], [0.5, "red"]]


def test_a_file_may_show_the_mark_that_training_did_not(served):
    whole = "a;b;y\n1;2;p\n3;4;q\n"
    assert served(whole, "a;b\n1,250;2.5\n") == [[1250, 2.5]]
    assert served(whole, "a;b\n1,250;2,5\n") == [[1.25, 2.5]]
    with pytest.raises(ValueError, match="--decimal"):
        served(whole, "a;b\n1,250;2\n")


def test_the_order_of_dates_changes_only_when_told(served):
    training, text = "day,y\n25/01/2020,p\n26/01/2020,q\n", "day\n02/01/2020\n01/13/2020\n"
    with pytest.raises(ValueError, match=r"line 3, 'day'.*--no-day-first"):
        served(training, text)
    assert [day.month for (day,) in served(training, text, day_first=False)] == [2, 1]


@pytest.mark.parametrize(
    ("training", "text", "message"),
    [
        (MIXED, "weight,hue\n3,red\n", "lacks 'kg', 'colour'"),
        ("hue,size,y\n" + WORDS, "tint,width\nred,small\n", "lacks 'hue', 'size'.*--no-header"),
        ("hue,2020,y\nred,1,p\nred,2,q\n", "hue,2021\nred,1\n", "lacks '2020'"),
        (MIXED, "3,red,p,4\n", "found 4 columns"),
        (MIXED, "3\n4,red\n5,red\n", "line 1 has 1 cell"),
        (MIXED, "heavy,red\n4,red\n", "line 1, 'kg': 'heavy' is not a number"),
    ],
)
def test_what_does_not_fit_is_refused(served, training, text, message):
    with pytest.raises(ValueError, match=message):
        served(training, text)


def test_a_test_file_skips_its_empty_rows(read):
    data = read("kg,colour,y\n,,\n3,red,p\n", like=fitted(read(MIXED)))
    assert data.labels.tolist() == ["p"]
