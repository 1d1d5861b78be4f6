import numpy as np
import pytest

from tests.io.conftest import fitted


def file_of(labels):
    return "a,y\n" + "".join(f"{k % 3}.5,{label}\n" for k, label in enumerate(labels))


@pytest.mark.parametrize(
    "classes",
    [
        ["01", "02", "10"],
        ["1", "01"],
        [2**53, 2**53 + 1],
        [5, 2**64 - 1],
        ["1" * 25, "1" * 24 + "2"],
        ["St  Ives", "Cafe\u0301"],
        ["a", "A", "b", "B"],
        ["AA", "Aa", "aa"],
        ["Polish", "polish", "wax"],
    ],
)
def test_classes_are_as_they_were_typed(read, classes):
    data = read(file_of(classes * 4))
    assert data.labels.tolist() == classes * 4
    assert read(file_of(classes[::-1]), like=fitted(data)).labels.tolist() == classes[::-1]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["cat", "dog"] * 9 + ["Cat", "dog."], ["cat", "dog"]),
        (["cat", "dog"] * 5 + ["CAT", "DOG"] * 4, ["cat", "dog"]),
        (["yes", "no"] * 5 + ["Yes"] * 4, ["no", "yes"]),
        (["1", "2"] * 9 + ["01", "2.0", "+1"], [1, 2]),
    ],
)
def test_slips_and_habits_make_no_class(read, labels, classes):
    assert np.unique(read(file_of(labels)).labels).tolist() == classes


def test_long_labels_of_a_libsvm_file_stay_apart(read):
    assert read(f"{2**53} 1:1\n{2**53 + 1} 1:2\n").labels.tolist() == [2**53, 2**53 + 1]
