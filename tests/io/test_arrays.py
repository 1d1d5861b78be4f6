import io

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

X = np.array([[1.0, 0], [3, 4], [0, 6]])
y = np.array([1, -1, 1])


def mat(**arrays):
    savemat(buffer := io.BytesIO(), arrays)
    return buffer.getvalue(), "data.mat"


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue(), "data.npz"


@pytest.mark.parametrize("save", [mat, npz])
@pytest.mark.parametrize(
    "arrays",
    [{"X": X, "y": y}, {"x": X.T, "Y": y}, {"a": X, "b": y}, {"table": np.column_stack([X, y])}],
)
def test_features_and_labels(read, save, arrays):
    data = read(*save(**arrays))
    assert data.features.to_numpy().tolist() == X.tolist()
    assert data.labels.tolist() == y.tolist()


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_matrix_for_each_class(read, turn):
    data = read(*mat(classA=turn(X), classB=turn(-X), x=X, y=y))
    assert data.features.to_numpy().tolist() == [*X.tolist(), *(-X).tolist()]
    assert data.labels.tolist() == [1, 1, 1, -1, -1, -1]


def test_text_labels(read):
    words = ["cat", "horse", "cat"]
    for file in mat(X=X, y=words), mat(X=X, y=np.array(words, object)), npz(X=X, y=words):
        assert read(*file).labels.tolist() == words


def test_numbers_in_a_cell_array(read):
    data = read(*mat(X=X.astype(object), y=y.astype(object)[:, None]))
    assert (data.features.to_numpy().tolist(), data.labels.tolist()) == (X.tolist(), y.tolist())


def test_unreadable_labels_do_not_make_a_feature_the_label(read):
    ragged = np.array([np.ones(2), np.ones(3), np.ones(1)], object)
    with pytest.raises(ValueError, match="may hold the labels"):
        read(*mat(X=X, kinds=ragged))


def test_label_names_an_array(read):
    assert read(*npz(X=X, a=y, b=2 * y), label="b").labels.tolist() == [2, -2, 2]


def test_sparse_matrix(read):
    data = read(*mat(X=sparse.csc_matrix(X), y=y))
    assert data.features.toarray().tolist() == X.tolist()
    assert read("1 2:5", like=data.schema).features.toarray().tolist() == [[0, 5]]


def test_like_a_table_whose_label_came_first(read):
    like = read("y,a,b\n1,2,3\n-1,5,6\n", label="y").schema
    data = read(*npz(X=X, y=y), like=like)
    assert data.features.to_dict("list") == {"a": [1, 3, 0], "b": [0, 4, 6]}
    assert read(*npz(X=X), like=like).labels is None


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (npz(X=X, y=np.ones(4)), "one label a row"),
        (npz(X=X, a=y, b=y), "--label"),
        (npz(a=X, b=X), "expected a matrix"),
        (npz(X=X + np.inf, y=y), "row 1, 'column 1'.*infinite"),
        (npz(X=X, y=y.astype(object)), "Object arrays"),
        ((b"text", "data.npz"), "not a readable"),
        ((mat(X=X, y=y)[0][:150], "data.mat"), "not a readable"),
    ],
)
def test_bad_input(read, file, message):
    with pytest.raises(ValueError, match=message):
        read(*file)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({}, {}, "needs an array of labels"),
        ({"y": y}, {"drop": [1]}, "cannot name columns"),
        ({"y": ["p", "q", "p"]}, {}, "takes only numbers"),
        ({"y": [1, np.nan, 1]}, {}, "row 2: the label is missing"),
        ({"X": sparse.csc_matrix(X * [1, 1e200]), "y": y}, {}, "row 2: a value is missing or"),
    ],
)
def test_bad_sparse_input(read, arrays, options, message):
    with pytest.raises(ValueError, match=message):
        read(*mat(**{"X": sparse.csc_matrix(X)} | arrays), **options)
