import csv
import gzip
import io
import random
from pathlib import Path

import numpy as np
import pytest

from jaxsvm.io.data import read_data
from tests.io.conftest import fitted

CLEAN = """\
height,weight,colour,class
1.5,1200.25,red,yes
2.25,70,dark blue,no
-3.5,8,red,yes
0.125,9.75,red,no
"""
HEADER, BODY = CLEAN.split("\n", 1)
ROWS = [[1.5, 1200.25, "red"], [2.25, 70, "dark blue"], [-3.5, 8, "red"], [0.125, 9.75, "red"]]
LABELS = ["yes", "no", "yes", "no"]
SEMICOLONS = CLEAN.replace(",", ";")
SPACES = CLEAN.replace("dark blue", '"dark blue"').replace(",", "   ")

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": " " + SPACES.replace("\n", " \n  "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas and spaces": SPACES.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("no\n", "no\n\n,,,\n  \n"),
    "padded": CLEAN.replace(",", " , "),
    "title": "Survey, spring 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\nRows,4,,\n,,,\n" + CLEAN,
    "short title row": "Survey\nRows,4\n\n" + CLEAN,
    "title with commas above semicolons": "Survey, spring, 2024\n" + SEMICOLONS.replace(".", ","),
    "comments": "# by hand\n" + CLEAN.replace("no\n", "no\n# checked\n"),
    "excel hint": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "letter case": CLEAN.replace("8,red,yes", "8,RED,Yes."),
    "typographic minus": CLEAN.replace("-", "−"),
    "full width": CLEAN.replace("1.5", "１．５").replace("-3.5", "－３．５"),
    "numpy header": "# " + SPACES,
}


def rows(dataset):
    return dataset.features.to_numpy().tolist()


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_clean_result(read, form):
    data = read(SAVED_AS[form])
    assert list(data.features.columns) == ["height", "weight", "colour"]
    assert rows(data) == ROWS
    assert data.labels.tolist() == LABELS


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "\n" + BODY,
        "My data\n" + BODY,
        BODY.replace(",", ";").replace(".", ","),
        BODY.replace("\n", ",\n"),
    ],
)
def test_no_header(read, text):
    data = read(text)
    assert rows(data) == ROWS
    assert data.labels.tolist() == LABELS


def test_gzip_and_encoding(read):
    assert rows(read(gzip.compress(CLEAN.encode()), "data.CSV.GZ")) == ROWS
    assert rows(read(CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS


def test_label_and_drop_take_names_and_numbers(read):
    data = read(CLEAN, label="Weight", drop=["1", -1])
    assert rows(data) == [[row[2]] for row in ROWS]
    assert data.labels.tolist() == [row[1] for row in ROWS]
    assert data.notes == ("The label is 'weight'.", "Left out 'height', 'class'.")


def test_missing_cells(read):
    data = read("a,b,y\n?,x,1\n2,NA,2.0\n,None,1\n- ,x,2\n5,,1\n")
    np.testing.assert_array_equal(data.features["a"], [np.nan, 2, np.nan, np.nan, 5])
    assert data.features["b"].isna().tolist() == [False, True, False, False, True]
    assert data.labels.dtype == np.int64


def test_signs_of_units(read):
    assert rows(read('a,b,y\n"$1,200.50",5%,p\n$3,7.5%,q\n')) == [[1200.5, 5], [3, 7.5]]
    assert "'5 kg'" in read("a,b,y\n1,5 kg,p\n3,7 kg,q\n").warnings[0]


def test_tables_of_words_alone(read):
    body = "low,red,yes\nhigh,red,no\nlow,blue,yes\n"
    assert len(read(body).labels) == len(read("size,colour,class\n" + body).labels) == 3


def test_headers_that_pandas_and_r_write(read):
    assert rows(read("0,1,2,3,4\n5,6,7,8,1\n4,3,2,1,0\n")) == [[5, 6, 7, 8], [4, 3, 2, 1]]
    data = read('"a" "y"\n"1" 0.5 "p"\n"2" 1.5 "q"\n', drop=[1])
    assert data.features.to_dict("list") == {"a": [0.5, 1.5]}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("word", ["2 rooms", "#ff0000"])
def test_words_that_resemble_structure(read, separator, word):
    data = read(f"a,y\n{word},p\n{word},q\n{word},p\n".replace(",", separator))
    assert data.features.to_dict("list") == {"a": [word] * 3}


@pytest.mark.parametrize("title", ["", "My data\n", "Survey, spring 2024\n\n", "Report\t\t\n"])
@pytest.mark.parametrize("header", ["", "dose\tHeight cm\tclass\n"])
def test_spaces_between_tabs_belong_to_the_values(read, title, header):
    data = read(title + header + "5 kg\t170\t1\n7 kg\t165\t0\n5 kg\t181\t1\n")
    assert (rows(data), data.labels.tolist()) == (
        [["5 kg", 170], ["7 kg", 165], ["5 kg", 181]],
        [1, 0, 1],
    )


def test_numbers_may_lie_between_both_spaces_and_tabs(read):
    assert rows(read("1.5 2 3\tp\n4 5 6\tq\n")) == [[1.5, 2, 3], [4, 5, 6]]
    assert rows(read("1.5\t\t2\tp\n4\t5\tq\n6\t7\t\tp\n")) == [[1.5, 2], [4, 5], [6, 7]]


@pytest.mark.parametrize("separator", ";|\t")
def test_decimal_commas_do_not_separate_cells(read, separator):
    """Commas would give each row a number at both ends, and so more numbers than it has."""
    body = "-22,81;red;n33;big;17,5\n54,9;blue;n13;small;-60,26\n4,5;red;n80;big;31,5\n"
    data = read(body.replace(";", separator))
    assert rows(data)[0] == [-22.81, "red", "n33", "big"]
    assert data.labels.tolist() == [17.5, -60.26, 31.5]


def test_times_do_not_make_a_libsvm_file(read):
    data = read("2024-05-01 10:30,7\n2024-05-01 11:30,8\n2024-05-01 11:30,9\n")
    assert data.labels.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("text", "message", "options", "first_row"),
    [
        ("a;y\n1,234;p\n5,678;q\n", "line 2, 'a'.*--decimal", {"decimal": ","}, [1.234]),
        ("a;y\n1,234;p\n5,678;q\n", "line 2, 'a'.*--decimal", {"decimal": "."}, [1234]),
        ("a,y\n2,p\n3,q\n5more,p\n4,p\n", "line 4, 'a'.*--text", {"text": ["a"]}, ["2"]),
        ("a,410,y\n1,2,p\n3,4,q\n", "line 1 .*--header", {"header": True}, [1, 2]),
        ("a,y\ncm,kg\n1,2\n3,4\n", "lines 1 and 2.*--skip-lines", {"skip_lines": [2]}, [1]),
        ("a,y\np,1\nq,2\nTotal,3\n", "--skip-lines 4", {"skip_lines": [4]}, ["p"]),
        ("4,5 p\n2,5 q\n", "--separator", {"separator": "space"}, [4.5]),
        ("4,5 a b 1,5\n2,5 c d 2,5\n", "--separator", {"separator": "space"}, [4.5, "a", "b"]),
        ("a~y\n1~p\n2~q\n", "--separator", {"separator": "~"}, [1]),
        (b"a,y\n1,p\n2,\xe9\n", "line 3 .*--encoding", {"encoding": "cp1252"}, [1]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, text, message, options, first_row):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert rows(read(text, **options))[0] == first_row


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no data rows"),
        (b"a,b\n\0\1", {}, "line 2 .*binary"),
        (CLEAN + "\n1,2,red\n", {"label": 1}, "line 7 has 3 cells"),
        (CLEAN + "1,2,red,no,5\n", {}, "line 6 has 5 cells"),
        ("1,2\n" + BODY, {}, "line 1 has 2 cells"),
        (CLEAN + "1,2,red,\n", {}, "line 6, 'class': the label is missing"),
        (CLEAN + "inf,2,red,no\n", {}, "line 6, 'height'.*infinite"),
        (CLEAN.replace("yes", '"yes', 1), {}, "line 2 opens a quote"),
        ("a,y\n1,5,p\n2,5,q\n", {}, "line 1 names 2 columns"),
        ("a,b,y\n1,2,\n3,4,\n", {}, "line 2, 'y': the label is missing"),
        (CLEAN, {"label": "age"}, "--label 'age' is no column"),
        (CLEAN, {"label": 1, "drop": [1]}, "both"),
        (CLEAN, {"encoding": "klingon"}, "not a known"),
        (CLEAN, {"name": "data.csv.gz"}, "gzip"),
        (CLEAN, {"name": "data.xls"}, "save the sheet as .xlsx or CSV"),
        ("a,y\n" + "".join(f"1,n{i}\n" for i in range(1001)), {}, "limit is 1,000; choose"),
        ("1," * 100_001 + "1", {"separator": ","}, "limit is 100,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input(read, text, options, message):
    with pytest.raises(ValueError, match=rf"data\.\S+: .*{message}"):
        read(text, **options)


def test_absent_file_and_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_data(tmp_path / "absent.csv")
    with pytest.raises(OSError, match=tmp_path.name):
        read_data(tmp_path)


def test_a_word_far_down_a_number_column_is_found(read):
    with pytest.raises(ValueError, match="line 300002, 'a': 'oops'"):
        read("a,y\n" + "1,0\n" * 300_000 + "oops,1\n")


@pytest.mark.parametrize(
    ("cell", "value"), [("-", np.nan), ("None", np.nan), ('"1,234.5"', 1234.5)]
)
def test_a_number_that_pandas_cannot_parse_may_lie_far_down(read, cell, value):
    data = read("a,y\n" + "1.5,0.5\n2,1\n" * 200 + f'{cell},"1,000.5"\n')
    np.testing.assert_array_equal(data.features["a"][-2:], [2, value])
    assert data.labels[-2:].tolist() == [1, 1000.5]
    assert data.schema.columns[0].decimal == "."


def test_warnings(read):
    body = "".join(f"{i},{i % 3}.5,{'pq'[i % 2]}\n" for i in range(30))
    assert (
        "row id, which a model cannot learn from; leave it out with --drop"
        in read("n,a,y\n" + body).warnings[0]
    )
    assert read("n,a,y\n" + body, drop=["n"]).warnings == ()
    assert "--header" in read("400,410,class\n" + body).warnings[-1]
    assert "spreadsheet's dates" in read("start_date,y\n44667,p\n44102,q\n").warnings[0]
    assert "--decimal" in read("a;y\n1.234;p\n950;q\n").warnings[0]
    assert "--exact-text" in read("a,y\n1,Aa\n2,aa\n3,b\n").warnings[0]
    assert read("a,y\n1,Aa\n2,aa\n3,b\n", exact_text=True).labels.tolist() == ["Aa", "aa", "b"]


@pytest.mark.parametrize(
    "header", ["shop,kind,2021", "shop,2019,2020", "shop,total,2020", "shop,2020,2015"]
)
def test_a_header_may_name_years(read, header):
    middle = ["cafe", "bar"] if "kind" in header else ["2.5", "3100"]
    body = "".join(f"{'pqr'[k % 3]},{middle[k % 2]},{k % 7}\n" for k in range(30))
    data = read(f"{header}\n{body}")
    assert (list(data.features), len(data.labels)) == (header.split(",")[:2], 30)


def test_a_first_row_with_a_year_in_it_is_data(read):
    assert len(read("Ann,1985\nBob,1990\nCy,2001\n").labels) == 3
    prices = "".join(f"{'pq'[k % 2]},{700 + 90 * k}\n" for k in range(40))
    assert len(read("p,1999\n" + prices).labels) == 41
    with pytest.raises(ValueError, match="line 1 may name years or be data"):
        read("r,1999\n" + prices)


def test_like_matches_by_name_and_spelling(read):
    like = fitted(read(CLEAN + BODY))
    data = read("Class;note;COLOUR;weight;height\nYES;x;Red;2,5;1\n", like=like)
    assert (rows(data), data.labels.tolist()) == ([[1, 2.5, "red"]], ["yes"])
    assert read("colour,weight,height\nred,2,1\n", like=like).labels is None
    assert read(HEADER + "\n1,2,red,?\n", like=like).labels is None
    assert "'pink'" in read("1,2,pink\n", like=like).warnings[0]
    with pytest.raises(ValueError, match="lacks 'weight'"):
        read("height,colour\n1,red\n", like=like)
    with pytest.raises(ValueError, match="line 2, 'weight': 'heavy'"):
        read("height,weight,colour\n1,heavy,red\n", like=like)


def test_like_matches_by_position_and_keeps_kinds(read):
    like = read("p,71,1.5,01\nq,72,2.5,02\n", label=1, drop=[2], text=[4]).schema
    for text, labels in [("q,73,3,02\n", ["q"]), ("73,3,02\n", None), ("3,02\n", None)]:
        data = read(text, like=like)
        assert rows(data) == [[3, "02"]]
        assert labels == (None if data.labels is None else data.labels.tolist())
    with pytest.raises(ValueError, match="found 5 columns"):
        read("1,2,3,4,5\n", like=like)


def test_like_with_one_feature(read):
    like = read("a,y\n1,p\n2,q\n").schema
    assert rows(read("a\r\n\r\n3\r\n\r\n4\r\n", like=like)) == [[3], [4]]


def test_take(read):
    data = read(CLEAN).take([3, 0])
    assert (rows(data), data.labels.tolist()) == ([ROWS[3], ROWS[0]], ["no", "yes"])


def test_breast_cancer_file():
    data = read_data(Path(__file__).parents[2] / "data" / "bcw.csv")
    assert data.features.sum().tolist() == [3088, 2191, 2242, 1962, 2248, 2421, 2403, 2004, 1111]
    assert data.features["bare_nuclei"].isna().sum() == 16
    assert (len(data.labels), (data.labels == "malignant").sum()) == (699, 241)
    assert data.warnings == ()


def test_random_tables_are_read_back(read):
    rng = random.Random(0)
    for _ in range(100):
        separator, decimal = rng.choice(",;\t| "), rng.choice(".,")
        width, height = rng.randint(2, 5), rng.randint(3, 9)
        numbers = [[rng.randint(-999, 999) / 4 for _ in range(width)] for _ in range(height)]
        labels = rng.choices(["yes", "no, never", 'a "b"', "c;d"], k=height)
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=separator,
            lineterminator=rng.choice(["\n", "\r\n", "\n\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        if rng.random() < 0.5:
            text.write(rng.choice(["", "Results\n", "Results of 2024, final\n\n"]))
            writer.writerow([*"abcde"[:width], "class"])
        for row, label in zip(numbers, labels, strict=True):
            writer.writerow([*(str(x).replace(".", decimal) for x in row), label])
        data = read(text.getvalue())
        assert (rows(data), data.labels.tolist()) == (numbers, labels), text.getvalue()


def test_a_lone_quote_in_a_tab_separated_file_is_text(read):
    data = read('say\ty\nfine\t1\n" it is "so" good\t1\nbad\t0\n"two\nlines"\t0\nok\t1\n')
    assert list(data.features["say"]) == ["fine", '" it is "so" good', "bad", "two lines", "ok"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kg,y\nabout 2,p\n3,q\n4,p\n", "line 2, 'kg': 'about 2' is not a number"),
        ("kg,y\n\n#DIV/0!,p\n3,q\n4,p\n", "line 3, 'kg': '#DIV/0!' is not a number"),
        ("day,kg\n2024-03-01,oops\n2024-03-02,3\n2024-03-03,4\n", "line 2, 'kg': 'oops'"),
        ("name,kg\nAnn,oops\nBob,3\nCy,4\n", "since 'oops' is not a number; correct it"),
        ("oops,red,p\n3,blue,q\n4,red,p\n", "line 1 looks like data, but has 'oops'"),
    ],
)
def test_a_bad_number_in_the_first_row_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_name_may_also_be_a_value(read):
    assert read("x,y\n1,y\n2,n\n3,y\n").labels.tolist() == ["y", "n", "y"]


@pytest.mark.parametrize("separator", ",;\t x")
@pytest.mark.parametrize(
    "cells", [['"a b"', "1"], ['"a b"', "1", "p", "2"], ['5"', '3"', "1", "p"]]
)
def test_a_ragged_row_is_found_far_down_among_quoted_ones(read, separator, cells):
    good = separator.join([f'"a{separator}""b"""', "1", "p"]) + "\n"
    options = {"separator": separator, "header": False}
    assert set(read(good * 400, **options).features["column 1"]) == {
        " ".join(f'a{separator}"b"'.split())
    }
    with pytest.raises(ValueError, match=f"line 401 has {len(cells)} cells"):
        read(good * 400 + separator.join(cells) + "\n" + good, **options)


def test_a_long_quoted_text_may_lie_far_down(read):
    text = "so, it goes " * 20_000 + "on"
    data = read("say,y\n" + '"a, b",p\n"c",q\n' * 200 + f'"{text}",p\n')
    assert data.features["say"].iloc[-1] == text
    with pytest.raises(ValueError, match="line 402 has a cell of over 131,072 characters"):
        read("say,y\n" + '"a, b",p\n"c",q\n' * 200 + f'"{text * 4}",p\n')


@pytest.mark.parametrize("title", ["Survey, spring 2024\n\n", "Survey\nRows,150\n\n"])
@pytest.mark.parametrize("body", ["red,yes\nblue,no\n", "red,1\nblue,0\n", "1.5,yes\n2.5,no\n"])
def test_a_title_of_two_cells_is_not_the_header_of_two_columns(read, title, body):
    expected, data = read("x,y\n" + body * 3), read(title + "x,y\n" + body * 3)
    assert (list(data.features), rows(data)) == (["x"], rows(expected))
    assert (data.labels.tolist(), data.warnings) == (expected.labels.tolist(), ())


@pytest.mark.parametrize("body", ["red,yes\nblue,no\n", "pink,maybe\nblue,no\nred,yes\n"])
def test_a_header_above_a_gap_stays_the_header(read, body):
    data = read("x,y\n\n" + body)
    assert (list(data.features), len(data.labels)) == (["x"], body.count("\n"))


@pytest.mark.parametrize("body", ["red,1\nblue,0\n", "1.5,yes\n2.5,no\n"])
def test_a_likely_title_above_no_header_gets_a_warning(read, body):
    text = "Rows,150\n\n" + body * 3
    assert "if it is a title, give --skip-lines 1" in read(text).warnings[0]
    assert rows(read(text, skip_lines=[1])) == rows(read(body * 3))
    assert not read("pink,1\nunits\n" + "red,1\nblue,0\n" * 3, skip_lines=[2]).warnings
