import tracemalloc

import numpy as np
import pytest

from jaxsvm.preprocessing.remarks import Remarks
from tests.io.conftest import encoded, fitted

TABLE = "a,colour,fixed,y\n1,red,7,p\n2,blue,7,q\n9,red,7,p\n?,?,7,q\n100,pink,8,p\n"


def test_only_the_training_rows_are_learnt_from(read):
    data = read(TABLE)
    schema = data.schema.fit(data.take(slice(4)).features, False, remarks := Remarks())
    marks = ["colour is missing", "a is missing"]
    assert schema.feature_names == ["a", "fixed", "colour=red", "colour is rare", *marks]
    assert encoded(data, schema)[3:].tolist() == [[2, 7, 0, 0, 1, 1], [100, 8, 0, 1, 0, 0]]
    assert "1 missing cell of 'a'" in remarks.notes[0]


def test_standardisation(read):
    data = read(TABLE)
    matrix = encoded(data, fitted(data.take(slice(4))))
    np.testing.assert_allclose(matrix[:, 0], (np.array([1, 2, 9, 2, 100]) - 3.5) / 10.25**0.5)
    assert matrix[:, 1].tolist() == [0, 0, 0, 0, 1]
    assert data.features["a"][0] == 1


def test_an_empty_column_is_left_out(read):
    data = read("a,b,y\n" + "?,u,p\n?,v,q\n" * 2)
    assert encoded(data).tolist() == [[1, 0], [0, 1]] * 2
    with pytest.raises(ValueError, match="no feature has a value"):
        fitted(read("a,y\n?,p\n?,q\n", header=True))


def test_narrow_sparse_data_is_centred(read):
    data = read("1 1:4 2:0\n-1 2:0\n")
    assert encoded(data).tolist() == [[1, 0], [-1, 0]]


def test_wide_data_stays_sparse_and_costs_no_memory_by_width(read):
    tracemalloc.start()
    train = read("1 5:4\n-1 100000000:6\n")
    schema = fitted(train.take([0, 1]))
    matrix = encoded(read("1 5:2 7:1 100000000:9", like=train.schema), schema)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.toarray().tolist() == [[1, 3]]
    assert schema.feature_names == ["5", "100000000"]
    assert peak < 10_000_000


def test_many_categories_give_a_sparse_matrix(read):
    data = read("a,town,y\n" + "".join(f"{i % 2 * 4},t{i % 600:03},1\n" for i in range(3000)))
    matrix = encoded(data)
    assert (matrix.format, matrix.shape) == ("csr", (3000, 601))
    assert matrix[1].toarray()[0, :4].tolist() == [1, 0, 1, 0]


def test_other_columns_are_refused(read):
    with pytest.raises(ValueError, match="no column 'a'"):
        encoded(read(TABLE, drop=["a"]), fitted(read(TABLE)))
