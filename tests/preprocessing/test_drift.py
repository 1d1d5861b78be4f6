"""New rows that are unlike training's get a warning, and ordinary ones get none.

A warning that a test does not expect is an error.
"""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxsvm import LinearSVR, TableEncoder
from jaxsvm.io import FileModel, write_onnx
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.remarks import Remarks
from tests.io.conftest import fitted


def rows(n_rows, start):
    random, steps = np.random.default_rng(start), start + np.arange(n_rows)
    words = [f"word{k}" for k in range(40)]
    columns = {
        "kg": random.normal(70, 12, n_rows),
        "celsius": random.normal(12, 6, n_rows),
        "change": random.normal(size=n_rows),
        "percent": random.uniform(0, 100, n_rows),
        "income": random.lognormal(10, 1, n_rows),
        "claims": random.lognormal(5, 1, n_rows) * (random.random(n_rows) < 0.3),
        "flag": 1 * (random.random(n_rows) < 0.1),
        "patchy": np.where(random.random(n_rows) < 0.6, np.nan, random.normal(size=n_rows)),
        "wait": pd.to_timedelta(random.normal(600, 60, n_rows), "s"),
        "year": 2020 + steps // 100,
        "counter": 3 * steps,
        "seconds": 1.7e9 + 60 * steps,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(steps, "D"),
        "colour": random.choice(["red", "blue", "None"], n_rows),
        "remark": [" ".join(random.choice(words, 5)) for _ in steps],
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def encoder():
    training = rows(300, 0)
    training.loc[5, "kg"] = 9999
    return pickle.loads(pickle.dumps(TableEncoder().fit(training)))


NEW = rows(200, 1000)
CHANGES = {
    "kg": lambda x: 2.2 * x,
    "celsius": lambda x: 1.8 * x + 32,
    "change": lambda x: x / 1000,
    "percent": lambda x: x / 100,
    "income": lambda x: x / 1000,
    "claims": lambda x: 100 * x,
    "patchy": lambda x: 1000 * x,
    "wait": lambda x: 60 * x,
    "seconds": lambda x: 1000 * x,
    "year": lambda x: 0 * x,
}


def test_ordinary_rows_warn_of_nothing_in_any_batch(encoder):
    whole = encoder.transform(NEW)
    for size in (1, 4, 5, 20):
        for start in range(0, 20 * min(size, 10), size):
            batch = slice(start, start + size)
            assert (encoder.transform(NEW[batch]) == whole[batch]).all()
    encoder.transform(NEW[NEW.flag == 1])
    encoder.transform(NEW.assign(colour=NEW.colour.replace("None", None)))


@pytest.mark.parametrize("name", CHANGES)
def test_other_units_name_their_column(encoder, name):
    changed = NEW.assign(**{name: CHANGES[name](NEW[name])})
    with pytest.warns(UserWarning, match=f"Most values of '{name}' are far from training's"):
        encoder.transform(changed)
    encoder.transform(changed[:1])


@pytest.mark.parametrize("name", ["kg", "patchy", "wait", "day", "colour", "remark"])
def test_an_empty_column_is_named(encoder, name):
    emptied = NEW.assign(**{name: np.nan})
    with pytest.warns(UserWarning, match=f"'{name}' is missing in 200 of 200 rows"):
        encoder.transform(emptied)
    encoder.transform(emptied[:1])


def test_a_file_gets_the_same_warnings_without_scaling_too(read):
    schema = fitted(read(rows(300, 0).to_csv(index=False), label=False), scale=False)
    changed = NEW.assign(kg=1000 * NEW.kg, colour=None).to_csv(index=False)
    far, empty = read(changed, like=schema, label=False).warnings
    assert far.startswith("Most values of 'kg' are far")
    assert empty.startswith("'colour' is missing in 200 of 200 rows")
    assert not read(NEW.to_csv(index=False), like=schema, label=False).warnings


def test_sparse_data_names_the_index():
    X, remarks = np.random.default_rng(0).normal(size=(200, 3)), Remarks()
    schema = MatrixSchema(first_index=1, width=3).fit(sparse.csr_matrix(X[:100]), True, remarks)
    schema.transform(X[100:], remarks)
    schema.transform(X[100:] * [1, 500, 1], remarks)
    (warning,) = remarks.warnings
    assert "indices '2' are far" in str(warning)


def test_a_ceiling_stops_clocks_but_not_their_cycles(read, tmp_path):
    def table(steps):
        days = pd.Timestamp(0) + pd.to_timedelta(steps, "D")
        return pd.DataFrame({"day": days, "counter": 2.0 * steps, "kg": 1.0 * (steps % 7)})

    data = read(table(np.arange(31)).to_csv(index=False), label=False)
    free, later = fitted(data, scale=False), table(np.array([30, 36, 500]))
    schema = free.with_ceilings(data.features)
    expected = free.transform(later, Remarks())
    expected[2, :2] = 40, 80
    assert_allclose(schema.transform(later, Remarks()), expected)
    stopped = free.with_ceilings(data.features, reach=0, time="kg")
    assert stopped.transform(later[2:].assign(kg=9), Remarks())[0, :3].tolist() == [30, 60, 6]
    svm = LinearSVR().fit(schema.transform(data.features, Remarks()), np.arange(31.0))
    write_onnx(FileModel(svm, schema), tmp_path / "model.onnx")
    given = later.assign(day=(later.day - pd.Timestamp(0)).dt.total_seconds())
    inputs = {name: given[[name]].to_numpy() for name in given}
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["scores"], inputs)
    assert_allclose(scores, svm.predict(expected))
