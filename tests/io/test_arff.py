import numpy as np
import pytest

from jaxsvm import TableEncoder
from tests.io.conftest import encoded, fitted

HEADER = """% Trees
@relation trees
@attribute height real
@attribute rings integer
@attribute 'leaf shape' {round,'long, thin'}
@attribute kind {oak,elm}
@data
"""
CLEAN = HEADER + "1.5,20,round,oak\n?,30.5,'long, thin',elm\n3,0,round,oak\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("@attribute ", "  @ATTRIBUTE\t").replace("@data", "@DATA\n% rows"),
        CLEAN.replace("real", "NUMERIC").replace("integer", "Integer [0, 99]"),
        CLEAN.replace("relation trees", "RELATION my trees").replace("1.5,20,", "1.5 , 20, "),
        CLEAN.replace("3,0,round,oak", "{0 3}"),
    ],
)
def test_every_spelling_gives_the_same_table(read, content):
    data = read(content, "trees.arff")
    assert list(data.features.columns) == ["height", "rings", "leaf shape"]
    np.testing.assert_array_equal(data.features.iloc[:, :2], [[1.5, 20], [np.nan, 30.5], [3, 0]])
    assert data.features["leaf shape"].tolist() == ["round", "long, thin", "round"]
    assert data.labels.tolist() == ["oak", "elm", "oak"]


def test_listed_numbers_are_categories_but_stay_numbers_as_labels(read):
    content = "@relation r\n@attribute code {1,2}\n@attribute y {-1,1}\n@data\n1,1\n2,-1\n"
    data = read(content, "any name.txt")
    assert data.features["code"].tolist() == ["1", "2"]
    assert data.labels.tolist() == [1, -1]


def test_options_and_a_test_file(read):
    train = read(CLEAN, "trees.arff", label="LEAF SHAPE", drop=["rings"])
    assert list(train.features.columns) == ["height", "kind"]
    for content, name in (CLEAN, "new.arff"), ("kind,height\noak,1.5\n", "new.csv"):
        assert read(content, name, like=train.schema).features.iloc[0].tolist() == [1.5, "oak"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,2,round,oak,5\n", "line 11.*needs 4 values"),
        (CLEAN + "1,2,round\n", "line 11.*needs 4 values"),
        (CLEAN + "1,2,round,ash\n", "line 11.*not among"),
        (CLEAN + "tall,2,round,oak\n", "line 11.*not a number"),
        (CLEAN + "1,2,round,oak,{2}\n", "weights"),
        (CLEAN.replace("rings", "height"), "line 4.*another attribute"),
        (CLEAN.replace("integer", "relational"), "line 4.*a type"),
        (CLEAN.replace("real", "date yyyy-ww"), "not supported at 'ww'"),
        (CLEAN.replace("real", "date dd-dd"), "not supported at 'dd'"),
        (HEADER, "no data rows"),
    ],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, "trees.arff")


def test_sparse_rows_have_a_limit(read, monkeypatch):
    monkeypatch.setattr("jaxsvm.io.arff.MAX_FILLED_CELLS", 7)
    with pytest.raises(ValueError, match="7 cells in sparse rows"):
        read(HEADER + "{0 1}\n{0 2}\n", "trees.arff")


def test_a_date_attribute_becomes_days(read):
    head = "@relation r\n@attribute day date\n@attribute y {p,q}\n@data\n"
    data = read(head + "1970-01-03T00:00:00,p\n1970-01-04T12:00:00,q\n", name="data.arff")
    assert encoded(data, fitted(data, scale=False)).tolist() == [[2], [3.5]]


@pytest.mark.parametrize(
    ("declared", "cell"),
    [
        ("yy-MM-dd", "70-01-03"),
        ('"MM/dd/yyyy HH:mm"', "'01/03/1970 00:00'"),
        ("\"yyyyMMdd'T'HHmmssZ\" % compact", "19700103T010000+0100"),
        ("'d MMM yy'", '"3 Jan 70"'),
    ],
)
def test_a_declared_date_format_holds_in_later_files_too(read, declared, cell):
    data = read(
        f"@relation r\n@attribute day date {declared}\n@attribute y {{p}}\n@data\n{cell},p\n"
    )
    schema = fitted(data, scale=False)
    later = read("day\n" + cell.strip("'") + "\n", like=schema)
    assert encoded(data, schema).tolist() == encoded(later, schema).tolist() == [[2]]


def test_listed_values_are_taken_as_they_are_and_comments_are_not(read):
    head = "@relation r\n@attribute zone {NA,na,'5%'} % where\n@attribute y real % what\n@data\n"
    data = read(head + "NA,1 % it's first\nna,2%second\n'5%',3\n?,4\n" * 2)
    encoder = TableEncoder().fit(data.features)
    names = ["zone=5%", "zone=NA", "zone=na", "zone is missing"]
    assert encoder.get_feature_names_out().tolist() == fitted(data).feature_names == names
    assert encoded(read("zone\nNA\n", like=fitted(data)), fitted(data)).tolist() == [[0, 1, 0, 0]]
