"""`TableEncoder`, against values worked by hand and the command line's reading of a file."""

import datetime
import itertools
import pickle

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata, zscore
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm import TableEncoder
from jaxsvm.preprocessing.remarks import Remarks
from tests.problems import table

DAYS = pd.Series(pd.date_range("2019-01-03", periods=40, freq="23D"))


def encoded(frame, **arguments):
    return (
        TableEncoder(scale=False, **arguments).set_output(transform="pandas").fit_transform(frame)
    )


def test_missing_cells_are_marked_and_kept():
    frame = pd.DataFrame({"age": [1, 2, None, 9], "pool": [None, "big", "big", "?"]})
    assert encoded(frame).to_dict("list") == {
        "age": [1, 2, 2, 9],
        "pool=big": [0, 1, 1, 0],
        "pool is missing": [1, 0, 0, 1],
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


def test_a_skewed_column_is_averaged_with_its_ranks():
    amount = np.random.default_rng(0).gamma(1.2, size=2000)
    encoder = TableEncoder().fit(pd.DataFrame({"amount": amount}))
    found = encoder.transform(pd.DataFrame({"amount": amount}))[:, 0]
    assert_allclose(found, zscore(zscore(amount) + zscore(rankdata(amount))), atol=0.04)
    # A trend goes on past the training range, at an even pace.
    later = encoder.transform(pd.DataFrame({"amount": amount.max() + np.arange(3)}))[:, 0]
    assert_allclose(np.diff(later), 0.5 / amount.std(), rtol=0.05)
    assert not np.isin(encoder._schema.columns[0].knots, amount).any()


def test_a_spike_of_zeros_stands_apart_from_small_values():
    random = np.random.default_rng(0)
    spent = np.where(random.random(2000) < 0.8, 0, random.uniform(5, 100, 2000))
    found = TableEncoder().fit_transform(spent[:, None])[:, 0]
    assert_array_equal(rankdata(found), rankdata(spent))
    assert found[spent > 10].min() - found.min() > 0.25 * np.ptp(found)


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
    assert "day=none" in encoded(pd.concat([frame, frame]), categorical="day")
    # One row cannot show its order, so it takes the training rows'.
    encoder = TableEncoder(scale=False).fit(pd.DataFrame({"day": ["25/01/1970", "26/01/1970"]}))
    assert encoder.transform(frame[:1]).tolist() == [[31]]


@pytest.mark.filterwarnings("ignore:'a' is read as text")
@pytest.mark.parametrize("words", [["1.2.10", "1.10.12"], ["May", "June"], ["2019-20", "10-20"]])
def test_what_only_resembles_a_date_is_a_category(words):
    assert sorted(encoded(pd.DataFrame({"a": words * 2}))) == sorted(f"a={word}" for word in words)


def test_free_text_becomes_tf_idf():
    generator = np.random.default_rng(0)
    texts = [" ".join(f"Word{k}" for k in generator.integers(900, size=8)) for _ in range(1100)]
    frame = pd.DataFrame({"review": texts, "stars": np.arange(1100) % 5})
    encoder = TableEncoder().fit(frame)
    matrix, peer = encoder.transform(frame), TfidfVectorizer(sublinear_tf=True, min_df=2)
    assert_allclose(matrix[:, 1:].toarray(), peer.fit_transform(texts).toarray())
    assert_allclose(matrix[:, 0].mean(), 0, atol=1e-12)
    assert encoder.transform(pd.DataFrame({"review": [None], "stars": [2]})).nnz == 0
    assert texts[0].encode() not in pickle.dumps(encoder), "a model should not keep the sentences"


def test_a_frame_is_encoded_as_its_file_is(tmp_path):
    frame, y = table()
    frame.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    data = jaxsvm.io.read_data(tmp_path / "table.csv")
    assert not data.warnings
    expected = data.schema.fit(data.features, True, Remarks()).transform(data.features, Remarks())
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


@pytest.mark.parametrize(
    ("spellings", "moment"),
    [
        (["25/03/70", "25 Mar 70", "25-MAR-70", "March 25th, 70", "25.03.70"], "1970-03-25"),
        (["25/03/68", "25Mar68", "Sun, 25 Mar 68"], "2068-03-25"),
        ([f"2021-03-25 10:00{z}" for z in (" UTC+01:00", " GMT+1", "+0100")], "2021-03-25T09"),
        (["25 Mar 2021 3:30 AM utc-5:30", "2021-03-25T09:00Z"], "2021-03-25T09"),
    ],
)
def test_short_years_and_zones_mean_one_thing(spellings, moment):
    days = (np.datetime64(moment) - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    assert_allclose(encoded(pd.DataFrame({"day": spellings}))["day"], days)


def served(training, later, **arguments):
    """Training has each row twice, since a category of one row is pooled."""
    frame = pd.DataFrame({"x": training})
    encoder = TableEncoder(scale=False, **arguments).fit(pd.concat([frame, frame]))
    return encoder.transform(pd.DataFrame({"x": later})).tolist()


def test_no_row_changes_how_another_is_read():
    with pytest.warns(UserWarning, match="'1,250' can be read in two ways"):
        assert served(["0,5", "2,75"], ["1,250", "2.5"]) == [[1.25], [2.5]]
    assert served(["0,5", "2,75"], [1.234, "1.234"]) == [[1.234], [1234]]
    with pytest.raises(ValueError, match=r"row 1.*'01/13/1970' does not have the day first"):
        served(["25/01/1970"], ["02/01/1970", "01/13/1970"])
    with pytest.warns(UserWarning, match="order of '02/01/1970' is taken from '13/01/1970'"):
        assert served(["1970-01-25"], ["02/01/1970", "13/01/1970"]) == [[1], [12]]
    with pytest.raises(ValueError, match="decimals or thousands; convert the column"):
        served([1.5, 2], ["1,250"])
    with pytest.warns(UserWarning, match="since the column also has '0,5'"):
        assert served([1.5, 2], ["1,250", "0,5"]) == [[1.25], [0.5]]


def test_a_unit_is_the_trainings():
    assert served(["$5", "$7"], ["$6", "8"]) == [[6], [8]]
    with pytest.raises(ValueError, match="'€6' is not a number"):
        served(["$5", "$7"], ["€6"])
    with pytest.warns(UserWarning, match="no per cent signs in training"):
        served([0.05, 0.07], ["5%"])


@pytest.mark.parametrize(
    "forms",
    [
        [["00", "01"], [0, 1], [0.0, 1.0], ["0.0", "1.0"], [False, True], ["no", "yes"]],
        [["2020-01-01", "2020-01-02"], pd.to_datetime(["2020-01-01", "2020-01-02"])],
        [["1.10", "2.50"], [1.1, 2.5]],
        [["9007199254740992", "9007199254740993"], [2**53, 2**53 + 1]],
    ],
)
def test_codes_and_flags_match_whatever_their_type(forms):
    for training, later in itertools.product(forms, repeat=2):
        assert served(training, later, categorical="x") == [[1, 0], [0, 1]], (training, later)


def test_codes_that_only_text_tells_apart():
    assert served(["01", "1"], ["1", "01"], categorical="x") == [[0, 1], [1, 0]]
    with pytest.warns(UserWarning, match="cannot tell '01', '1' apart"):
        served(["01", "1"], [1], categorical="x")
    assert served([0, 1], [True, False]) == [[1], [0]]
    assert served(["Brick", "None"], [np.nan]) == [[0, 1]], "as pandas.read_csv gives None"


def test_mostly_unknown_values_are_announced_unless_training_had_them_too():
    with pytest.warns(UserWarning, match="Most values of 'x' are unknown to the model: 'M', 'F'"):
        served(["male", "female"], ["M", "F", "male"])
    assert served(["male", "female"], ["M", "male"]) == [[0, 0], [0, 1]]
    names = ["guest"] * 100 + [f"user{k}x" for k in range(200)]
    assert served(names, [f"new{k}x" for k in range(9)]) == [[0, 1]] * 9
    with pytest.warns(UserWarning, match="no word that the model knows"):
        served([f"it was {k}" for k in range(60)], ["c'était bon"])


def test_durations_are_seconds_in_every_form():
    lengths = pd.to_timedelta([90, -30, 2 * 86_400 + 0.5, None], "s")
    objects = pd.Series([*lengths[:3].to_pytimedelta(), None], dtype=object)
    arrow = pd.Series(lengths).astype("duration[ms][pyarrow]")
    clock = ["0:01:30", "-0:00:30", "48:00:00.5", ""]
    for training, later in itertools.product([lengths, objects, arrow, clock], repeat=2):
        assert served(training, later) == [[90, 0], [-30, 0], [172_800.5, 0], [90, 1]]


@pytest.mark.parametrize("library", [polars.DataFrame, polars.LazyFrame, pyarrow.table])
def test_other_libraries_frames_are_matched_by_name(library):
    columns = {"code": [2**60, 2**60 + 1, None], "size": [1.0, None, 5.0], "unused": [None] * 3}
    twice = library({name: values * 2 for name, values in columns.items()})
    encoder = TableEncoder(scale=False, categorical=["code"]).fit(twice)
    assert encoder.feature_names_in_.tolist() == list(columns)
    later = library({"lists": [[1], [2]], "SIZE": [7, None], "code": [2**60 + 1, None]})
    assert encoder.transform(later).tolist() == [[7, 0, 1, 0, 0], [3, 0, 0, 1, 1]]


@pytest.mark.parametrize("most_cells", [10**9, 10])
def test_a_frame_comes_out_of_any_table(most_cells, monkeypatch, tmp_path):
    monkeypatch.setattr("jaxsvm.preprocessing.encoder.MAX_DENSE_CELLS", most_cells)
    frame = pd.DataFrame({"a": [f"x{k % 510}x" for k in range(2550)], "a=x0x": 0.5}, range(7, 2557))
    expected = TableEncoder().fit_transform(frame)
    jaxsvm.save(TableEncoder().set_output(transform="pandas").fit(frame), tmp_path / "model")
    found = jaxsvm.load(tmp_path / "model").transform(frame)
    assert (found.columns.is_unique, found.index[0]) == (True, 7)
    assert_array_equal(found, expected.toarray())


def test_arrow_types_in_pandas_and_a_training_array():
    columns = {
        "day": [datetime.date(1970, 1, 3), None] * 2,
        "code": pyarrow.array(["1", "2"] * 2).dictionary_encode(),
    }
    frame = pyarrow.table(columns).to_pandas(types_mapper=pd.ArrowDtype)
    assert encoded(frame).to_numpy().tolist() == [[2, 1, 0, 0], [2, 0, 1, 1]] * 2
    encoder = TableEncoder(scale=False).fit([[1, 2], [3, 4]])
    assert encoder.transform(polars.DataFrame({"b": [5], "a": [6]})).tolist() == [[5, 6]]


def test_tiles_of_rows_change_nothing(monkeypatch):
    whole = TableEncoder().fit_transform(table()[0])
    monkeypatch.setattr("jaxsvm.preprocessing.schema.TILE_ROWS", 50)
    assert_array_equal(TableEncoder().fit_transform(table()[0]), whole)
