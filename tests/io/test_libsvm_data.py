import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file


def dense(dataset):
    return dataset.features.toarray().tolist()


def test_comments_qid_blank_lines_and_unsorted_indices(read):
    data = read("# top\n+1 qid:7 3:-2e0\t1:.5 # why\r\n\n-1\n2  2:4")
    assert dense(data) == [[0.5, 0, -2], [0, 0, 0], [0, 4, 0]]
    assert data.labels.tolist() == [1, -1, 2]
    assert dense(data.take([2])) == [[0, 4, 0]]


@pytest.mark.parametrize("zero_based", [False, True])
def test_reads_what_scikit_learn_writes(read, tmp_path, zero_based):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 9)) * (rng.random((40, 9)) < 0.4), rng.normal(size=40)
    dump_svmlight_file(X, y, str(tmp_path / "dump"), zero_based=zero_based)
    data = read((tmp_path / "dump").read_bytes())
    np.testing.assert_allclose(dense(data), X, rtol=1e-14)
    np.testing.assert_allclose(data.labels, y, rtol=1e-14)


def test_an_index_is_the_same_column_in_both_files(read):
    from_one, from_zero = read("1 1:1 3:1").schema, read("1 0:1 3:1").schema
    assert dense(read("1 2:5", like=from_one)) == [[0, 5, 0]]
    assert dense(read("1 2:5", like=from_zero)) == [[0, 0, 5, 0]]
    assert dense(read("1\n", like=from_one)) == [[0, 0, 0]]
    wider = read("1 0:7 2:5 9:7", like=from_one)
    assert dense(wider) == [[0, 5, 0]]
    assert "Ignored 2 values" in wider.warnings[0]
    assert read("2:5 3:1", like=from_one).labels is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:1 1:1 2:3", "index 2 is repeated"),
        ("1 1:1 2:x", "'2:x' is not index:value"),
        ("1 -1:1", "'-1:1' is not"),
        ("1 1:nan", "'1:nan' is not"),
        ("1 1:1e999", "index 1 has a value that is infinite"),
        ("1 99999999999:1", "index 99999999999 is past the limit"),
        ("cat 1:1", "the label 'cat'"),
        ("1:1 2:1", "the label is missing"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(ValueError, match=f"line 3: {message}"):
        read(f"1 1:1 2:2\n\n{line}\n")


def test_table_options_and_schemas_are_refused(read):
    for option in ({"drop": [1]}, {"label": 0}):
        with pytest.raises(ValueError, match="apply to tables"):
            read("1 1:1\n", **option)
    with pytest.raises(ValueError, match="training file was a table"):
        read("1 1:1\n", like=read("1,2\n3,4\n").schema)


def test_queries_are_not_dropped_in_silence(read):
    assert list(read("# a comment\n2 qid:10 1:0.5\n1 QID:010 2:1\n0 1:1").queries) == [
        "10",
        "10",
        "",
    ]


def test_a_row_may_start_at_the_index_where_the_last_ended(read):
    assert dense(read("1\n1 2:1\n2\n2 2:3\n1\n")) == [[0, 0], [0, 1], [0, 0], [0, 3], [0, 0]]
