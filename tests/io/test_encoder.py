"""`TableEncoder`, against values worked by hand and the command line's reading of a file."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm import TableEncoder
from jaxsvm.io.preprocess import Preprocessor
from tests.problems import table

DAYS = pd.Series(pd.date_range("2019-01-03", periods=40, freq="23D"))


def encoded(frame, **arguments):
    return (
        TableEncoder(scale=False, **arguments).set_output(transform="pandas").fit_transform(frame)
    )


def test_missing_cells_are_marked_and_kept():
    frame = pd.DataFrame({"age": [1, 2, None, 9], "pool": [None, "big", None, "?"]})
    assert encoded(frame).to_dict("list") == {
        "age": [1, 2, 2, 9],
        "pool=big": [0, 1, 0, 0],
        "pool is missing": [1, 0, 1, 1],
        "age is missing": [0, 0, 1, 0],
    }


def test_rare_and_unseen_categories_share_a_feature():
    towns = ["Oslo"] * 300 + ["Rome"] * 5 + [f"Town{k}" for k in range(1500)]
    encoder = TableEncoder().fit(pd.DataFrame({"town": towns}))
    assert encoder.get_feature_names_out().tolist() == ["town=Oslo", "town=Rome", "town is rare"]
    new = pd.DataFrame({"town": [" ROME", "Town7", "Lima", None]})
    assert encoder.transform(new).tolist() == [[0, 1, 0], *[[0, 0, 1]] * 3]
    assert encoder.sources_.tolist() == ["town"] * 3


def test_only_a_heavy_tail_is_tamed():
    normal = np.random.default_rng(0).normal(size=500)
    frame = pd.DataFrame({"height": normal, "income": np.exp(2 * normal), "flag": 1 * (normal > 2)})
    height, income, flag = TableEncoder().fit_transform(frame).T
    assert_allclose(height, (normal - normal.mean()) / normal.std())
    assert_allclose(np.corrcoef(flag, frame.flag)[0, 1], 1)
    assert_array_equal(np.argsort(income), np.argsort(normal))
    assert income.max() < 6 < (frame.income.max() - frame.income.mean()) / frame.income.std()
    assert_array_equal(encoded(frame), frame)


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y", "%a, %d %b %Y", "%m/%d/%Y 12:00 AM"),
        *("%Y-%m-%dT00:00:00Z", "%Y-%m-%d 02:00:00+02:00", "%d/%m/%Y 00:00"),
    ],
)
def test_every_spelling_of_a_date_gives_one_result(spelling):
    expected = encoded(pd.DataFrame({"day": DAYS}))
    assert expected["day"][0] == (datetime.date(2019, 1, 3) - datetime.date(1970, 1, 1)).days
    assert list(expected)[1::2] == ["day: time of year (sin)", "day: day of week (sin)"]
    for words in (text := DAYS.dt.strftime(spelling), text.str.upper()):
        assert_allclose(encoded(pd.DataFrame({"day": words})), expected, atol=1e-9)


def test_the_order_of_day_and_month():
    frame = pd.DataFrame({"day": ["01/02/1970", "03/01/1970", "none"]})
    with pytest.raises(ValueError, match=r"'01/02/1970' are ambiguous.*day_first=True or"):
        encoded(frame)
    assert encoded(frame, day_first=True)["day"].tolist() == [31, 2, 16.5]
    assert encoded(frame, day_first=False)["day"].tolist() == [1, 59, 30]
    assert "day=none" in encoded(frame, categorical="day")
    # One row cannot show its order, so it takes the training rows'.
    encoder = TableEncoder(scale=False).fit(pd.DataFrame({"day": ["25/01/1970", "26/01/1970"]}))
    assert encoder.transform(frame[:1]).tolist() == [[31]]


@pytest.mark.parametrize("words", [["1.2.10", "1.10.12"], ["May", "June"], ["2019-20", "10-20"]])
def test_what_only_resembles_a_date_is_a_category(words):
    assert sorted(encoded(pd.DataFrame({"a": words}))) == sorted(f"a={word}" for word in words)


def test_free_text_becomes_tf_idf():
    generator = np.random.default_rng(0)
    texts = [" ".join(f"Word{k}" for k in generator.integers(900, size=8)) for _ in range(1100)]
    frame = pd.DataFrame({"review": texts, "stars": np.arange(1100) % 5})
    encoder = TableEncoder().fit(frame)
    matrix, peer = encoder.transform(frame), TfidfVectorizer(sublinear_tf=True)
    assert_allclose(matrix[:, 1:].toarray(), peer.fit_transform(texts).toarray())
    assert_allclose(matrix[:, 0].mean(), 0, atol=1e-12)
    assert encoder.transform(pd.DataFrame({"review": [None], "stars": [2]})).nnz == 0
    assert texts[0].encode() not in pickle.dumps(encoder), "a model should not keep the sentences"


def test_a_frame_is_encoded_as_its_file_is(tmp_path):
    frame, y = table()
    frame.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    data = jaxsvm.io.read_data(tmp_path / "table.csv")
    assert not data.warnings
    expected = Preprocessor.fit(data).transform(data)
    assert_allclose(TableEncoder().fit_transform(frame), expected, atol=1e-12)
    for other in (frame.convert_dtypes(), frame.astype(object), frame.to_numpy()):
        assert_allclose(TableEncoder().fit_transform(other), expected, atol=1e-12)


def test_a_pipeline_takes_a_raw_frame_and_saves(tmp_path):
    (frame, y), (new, new_y) = table(), table(seed=1)
    before = frame.copy()
    pipeline = clone(make_pipeline(TableEncoder(), jaxsvm.SVC())).fit(frame, y)
    assert pipeline.score(new, new_y) > 0.75
    pd.testing.assert_frame_equal(frame, before)
    jaxsvm.save(pipeline, tmp_path / "model")
    shuffled = new[new.columns[::-1]].assign(extra=1)
    scores = jaxsvm.load(tmp_path / "model").decision_function(shuffled)
    assert_array_equal(scores, pipeline.decision_function(new))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": ["1", "2", "3", "lots"]}, "row 3, 'a': 'lots' is not a number.*categorical="),
        ({"a": [1, np.inf]}, "row 1, 'a': inf is infinite"),
        ({"a": ["2020-01-01", "2020-01-02", "2020-02-31"]}, "'2020-02-31' is not a date"),
        ({"a": ["25/01/2020", "01/25/2020"]}, "day first in '25/01/2020' and the month first"),
        ({"a": [None, None]}, "no feature has a value"),
        ({"a": []}, "must have rows and columns"),
        ({1: [1], "1": [2]}, "two columns called '1'"),
    ],
)
def test_a_bad_frame_names_its_fault(columns, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(pd.DataFrame(columns))


def test_other_columns_are_refused():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    with pytest.raises(NotFittedError):
        TableEncoder().transform(frame)
    with pytest.raises(ValueError, match="no column 'b'"):
        TableEncoder().fit(frame).transform(frame[["a"]])
    with pytest.raises(ValueError, match="1 columns, but the model has 2"):
        TableEncoder().fit(frame).transform([[1]])
    with pytest.raises(ValueError, match="no column 'c'"):
        TableEncoder(categorical=["c"]).fit(frame)
