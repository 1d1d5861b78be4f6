"""A few numbers among words such as "50plus" are categories, and a slip is still refused."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import jaxsvm
from tests.io.conftest import fitted


def file_of(cells, header="age,kg,y\n"):
    return header + "".join(f"{cell},{k * 7 % 11}.5,{k % 2}\n" for k, cell in enumerate(cells))


@pytest.mark.parametrize("header", ["age,kg,y\n", ""])
@pytest.mark.parametrize(
    "bands",
    [
        "50plus 21 26 31 below21",
        "3+ 0 1 2",
        "<1 1 2 3 >10",
        "5more 2 3 4",
        "10-19 7 8 9",
        "$9+ $1 $2",
    ],
)
def test_bands_are_categories(read, bands, header):
    data = read(file_of(bands.split() * 10, header))
    assert (data.features.iloc[:, 0].tolist(), data.warnings) == (bands.split() * 10, ())


def test_a_band_far_down_the_file_or_among_the_labels(read):
    data = read(file_of([21, 26] * 400 + ["50 years and older"]))
    assert data.features["age"].tolist()[-3:] == ["21", "26", "50 years and older"]
    assert set(read(file_of(["1", "2", "3+"] * 9), label="age").labels) == {"1", "2", "3+"}


def test_another_word_must_repeat_and_is_announced(read):
    data = read(file_of([2, 4, "more"] * 9))
    assert fitted(data).feature_names[1:] == ["age=2", "age=4", "age=more"]
    assert "'age' is read as text" in data.warnings[0]
    for cells in ([2, 4] * 20 + ["4x"], [*range(40), *["<1"] * 9], [2, 4, "age"] * 9):
        with pytest.raises(ValueError, match="is not a number"):
            read(file_of(cells))


def test_later_rows_and_onnx_need_no_word(tmp_path):
    ages = np.array([21, 26, "50plus"] * 12, object)
    model = make_pipeline(jaxsvm.TableEncoder(), jaxsvm.LinearSVC())
    expected = model.fit(pd.DataFrame({"age": ages}), ages == 26).decision_function(ages[:3, None])
    assert_allclose(model.decision_function(pd.DataFrame({"age": [21.0, 26.0]})), expected[:2])
    jaxsvm.io.write_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (scores,) = session.run(["scores"], {"age": [["21"], ["26.0"], ["50Plus"]]})
    assert_allclose(scores, expected)
    assert (expected > 0).tolist() == [False, True, False]
