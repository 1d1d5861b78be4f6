import datetime
import io
import sys

import openpyxl
import pandas as pd
import pytest

from tests.io.conftest import encoded, fitted
from tests.problems import table


def saved(frame, writer, **arguments):
    getattr(frame, writer)(file := io.BytesIO(), **arguments)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue(), "book.xlsx"


@pytest.fixture
def files():
    frame, y = table()
    frame = frame.assign(y=y).iloc[::-2]  # with an index that is stored, but is no column
    return {
        "a.csv": saved(frame, "to_csv", index=False),
        "a.parquet": saved(frame, "to_parquet"),
        "a.feather": saved(frame, "to_feather"),
        "a.XLSX": saved(frame, "to_excel", index=False, startrow=2, startcol=1),
    }


def test_a_typed_file_is_read_as_its_csv(read, files):
    text, *others = (read(content, name) for name, content in files.items())
    for data in others:
        assert data.labels.tolist() == text.labels.tolist()
        assert fitted(data).feature_names == fitted(text).feature_names
        assert encoded(data) == pytest.approx(encoded(text), abs=1e-12)


def test_damage_size_and_a_missing_package_are_named(read, files, monkeypatch):
    del files["a.csv"]
    for name, content in files.items():
        with pytest.raises(ValueError, match="not a readable"):
            read(content[:-40], name)
        with monkeypatch.context() as patch:
            patch.setattr("jaxsvm.io.compression.MAX_UNPACKED_BYTES", 1000)
            with pytest.raises(ValueError, match="more than the limit"):
                read(content, name)
            patch.setitem(sys.modules, "openpyxl" if "XLSX" in name else "pyarrow", None)
            with pytest.raises(ImportError, match=r"jaxsvm\[tables\]"):
                read(content, name)


def test_a_named_index_and_long_codes_with_gaps(read):
    codes = pd.array([2**60, 2**60 + 1, None], "Int64")
    frame = pd.DataFrame({"code": codes, "y": [0, 1, 1]}, pd.Index([2.5, 1, 7], name="age"))
    data = read(saved(pd.concat([frame, frame]), "to_parquet"), "a.parquet", text=["code"])
    assert fitted(data).feature_names[:3] == ["age", f"code={2**60}", f"code={2**60 + 1}"]


def test_a_far_cell_does_not_fill_the_memory(read):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD9000"] = "a", "stray"
    book.save(file := io.BytesIO())
    with pytest.raises(ValueError, match="limit of 100,000,000 cells"):
        read(file.getvalue(), "book.xlsx")


def test_a_sheet_as_people_keep_it(read):
    day = datetime.datetime(2020, 1, 2)
    rows = [
        ["Survey"],
        [],
        ["kg", "day", 2020, "y"],
        [1.234, day, 1, "p"],
        [],
        ["2.5", day, 2, "q"],
    ]
    other = [["a", "b"], [1, 2]]
    data = read(*workbook(hidden=other, cover=[["Read me"], ["first"]], data=rows, more=other))
    assert data.features.to_dict("list") == {"kg": [1.234, 2.5], "day": [day] * 2, "2020": [1, 2]}
    assert "sheet 'data' and not 'more'" in data.warnings[0]
    commas = fitted(read("kg;y\n0,5;p\n1,5;q\n"))
    assert read(*workbook(data=[["kg"], [1.234]]), like=commas).features["kg"][0] == 1.234
    with pytest.raises(ValueError, match="line 7, 'kg': 'heavy'"):
        read(*workbook(data=[*rows, ["heavy", day, 3, "p"], [3, day, 3, "p"]]))


def merged(rows, *ranges):
    book = openpyxl.Workbook()
    book.active.title = "cover"
    sheet = book.create_sheet("data")
    for row in rows:
        sheet.append(row)
    for cells in ranges:
        sheet.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue(), "book.xlsx"


def test_a_merged_cell_has_its_value_wherever_it_shows(read):
    head = ["site", "left", "right", "y"]
    rows = [
        ["north", 1.5, 1.5, "p"],
        ["north", 2, 3, "p"],
        ["south", 4, 4, "q"],
        ["south", 4, 4, "p"],
    ]
    ranges = ["A1:D1", "A3:A4", "A5:A6", "B3:C3", "B5:C6", "D3:D4"]
    data = read(*merged([["A trial"], head, *rows], *ranges))
    assert data.features.assign(y=data.labels).to_numpy().tolist() == rows
    assert list(data.features) == head[:3]


def test_headings_over_groups_of_columns(read):
    rows = [["a", "b", "c", "y"], [1, 2, 3, "p"], [4, 5, 7, "q"], [6, 2, 1, "q"]]
    data = read(*merged([["Inputs", None, None, "Outcome"], *rows], "A1:C1"))
    assert list(data.features) == ["a", "b", "c"]
    book = merged([["a", "Sizes", None, "y"], *rows], "A1:A2", "B1:C1", "D1:D2")
    with pytest.raises(ValueError, match="lines 1 and 2 both look like a header"):
        read(*book)
    assert list(read(*book, skip_lines=[1]).features) == ["a", "b", "c"]


def test_cells_that_are_only_taller_or_wider_repeat_nothing(read):
    """A copy of the label would be a feature, and a copy of the header a row."""
    rows = [["a", "y", None, "b"], [], [1, "p", None, 5], [2, "q", None, 6]]
    ranges = ["A1:A2", "B1:C2", "D1:D2", "B3:C3", "B4:C4", "F9:G20"]
    data = read(*merged(rows, *ranges), label="y")
    assert (fitted(data).feature_names, data.labels.tolist()) == (["a", "b"], ["p", "q"])


def test_dropped_columns_are_kept_as_text(read):
    frame = pd.DataFrame({"id": [7, 8], "tags": [[1], [2, 3]], "a": [0.5, 1.5], "y": ["p", "q"]})
    data = read(saved(frame, "to_parquet"), "a.parquet", drop=["id", "tags"])
    assert (list(data.features), data.kept.to_dict("list")) == (["a"], {"id": ["7", "8"]})
    data = read("id,a,y\n007,1,p\n,2,q\n", drop=["id"])
    assert (data.kept["id"].tolist(), data.notes[-1]) == (["007", ""], "Left out 'id'.")


def test_a_column_of_lists_cannot_be_kept_from_new_rows(read):
    frame = pd.DataFrame({"tags": [[1], [2, 3]], "a": [0.5, 1.5], "y": ["p", "q"]})
    content = saved(frame, "to_parquet")
    like = fitted(read(content, "a.parquet", drop=["tags"]))
    with pytest.raises(ValueError, match="'tags' holds lists"):
        read(content, "a.parquet", like=like, keep=["tags"])
