"""A model that is trained on one form of a table gives the same scores on every other form."""

import io

import numpy as np
import onnxruntime
import pandas as pd
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose

import jaxsvm
from jaxsvm.io import FileModel, read_data, write_onnx
from tests.io.conftest import encoded, fitted

N = 40
TOWNS = {
    "San José": ["San José", "San  José", "SAN JOSÉ", "San Jose\u0301", "   San José  "],
    "McLean": ["McLean", "mcLEAN.", "McLean\u00a0"],
    "None": ["None"],
}
DATES = ["%Y-%m-%d %H:%M", "%d %b %y %I:%M %p", "%d/%m/%Y %H:%M", "%m/%d/%y %H:%M"]


def generated(random, is_plain):
    """A table in its own types, the same one as somebody typed it, and that file's separator.

    A model of the typed table knows no decimal mark or order of dates, so it needs plain ones.
    """

    def with_gaps(values):
        return pd.Series(values).mask(random.random(N) < 0.1)

    minutes = pd.to_timedelta(random.integers(0, 2_000_000, N), "min")
    typed = pd.DataFrame(
        {
            "kg": with_gaps(random.uniform(0.1, 3, N).round(3)),
            "price": np.exp(random.normal(7, 2, N)).round(2),
            "town": random.choice(list(TOWNS), N),
            "zone": random.choice([1, 2, 10], N),
            "card": with_gaps(pd.array(4000_1234_1234_1231_00 + random.integers(0, 3, N))),
            "member": random.random(N) < 0.5,
            "seen": with_gaps(pd.Timestamp("1998-01-01") + minutes),
            "wait": with_gaps(pd.to_timedelta(random.integers(0, 200_000, N), "s")),
        }
    )
    separator, decimal = random.choice([",.", "|.", ";,", "\t,"][: 2 if is_plain else 4])
    marks = str.maketrans(",.", ".," if decimal == "," else ",.")
    zone, flags = (
        random.choice(["{:02}", "{}.0"]),
        random.choice(["False True", "FALSE TRUE", "0 1"]),
    )
    dates = random.choice(DATES[: 2 if is_plain else 4])
    spell = {
        "kg": lambda value: f"{value:.3f}".translate(marks),
        "price": lambda value: f"€{value:,.2f}".translate(marks),
        "town": lambda value: random.choice(TOWNS[value]),
        "zone": zone.format,
        "card": str,
        "member": lambda value: flags.split()[value],
        "seen": lambda value: value.strftime(dates),
        "wait": str,
    }
    text = {
        name: [random.choice(["", "NA", "?"]) if pd.isna(v) else spell[name](v) for v in values]
        for name, values in typed.astype(object).items()
    }
    return typed, pd.DataFrame(text, dtype=object), separator


def onnx_inputs(session, typed, text):
    seconds = {"seen": typed.seen - pd.Timestamp(0), "wait": typed.wait}
    numbers = typed.assign(**{name: v.dt.total_seconds() for name, v in seconds.items()})
    return {
        given.name: text[[given.name]].to_numpy(object)
        if "string" in given.type
        else numbers[[given.name]].to_numpy(float)
        for given in session.get_inputs()
    }


@pytest.mark.filterwarnings("ignore:In 'town'.*counted as")
@pytest.mark.parametrize("seed", range(3))
def test_every_form_gives_the_same_scores(seed, tmp_path):
    random = np.random.default_rng(seed)
    typed, text, separator = generated(random, is_typed := seed % 3 == 2)
    y, codes = random.integers(0, 2, N), ["zone", "card", "member"]

    def csv(frame):
        frame.to_csv(tmp_path / "rows.csv", sep=separator, index=False)
        return tmp_path / "rows.csv"

    def parquet(frame):
        frame.to_parquet(tmp_path / "rows.parquet")
        return tmp_path / "rows.parquet"

    # ONNX knows the spellings that training saw, and a typed table has only the plain ones.
    if is_typed:
        data = read_data(parquet(typed.assign(y=y)), text=codes)
    else:
        data = read_data(csv(text.assign(y=y)), text=codes)
    svm = jaxsvm.LinearSVC().fit(X := encoded(data), y)
    jaxsvm.save(FileModel(svm, fitted(data)), tmp_path / "model")
    model, expected = jaxsvm.load(tmp_path / "model"), svm.decision_function(X)
    for name in ("kg", "price", "seen", "wait"):
        pd.testing.assert_series_equal(data.features[name].astype(typed[name].dtype), typed[name])
    assert_allclose(jaxsvm.TableEncoder().fit_transform(data.features), X, atol=1e-12)
    encoder = jaxsvm.TableEncoder(categorical=codes).fit(typed if is_typed else text)
    assert_allclose(encoder.transform(text if is_typed else typed), X, atol=1e-12)
    write_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    spelled = text.assign(town=typed.town, zone=typed.zone.astype(str)) if is_typed else text

    def forms(rows, names):
        own, words = typed.loc[rows, names], text.loc[rows, names]
        yield from (csv(words), parquet(own), own, words)
        yield from (polars.from_pandas(own), pyarrow.table(own), polars.from_pandas(words))
        content = io.StringIO(csv(words).read_text())
        yield pd.read_csv(content, sep=separator, dtype={"card": str, "kg": str})

    for rows in [list(range(N)), *([row] for row in range(N))]:
        shuffled = random.permutation(typed.columns)
        for names in (typed.columns, shuffled) if len(rows) > 1 else (shuffled,):
            features = np.vstack([model.transform(form) for form in forms(rows, names)])
            scores = model.estimator.decision_function(features).reshape(-1, len(rows))
            assert_allclose(scores, np.broadcast_to(expected[rows], scores.shape), atol=1e-9)
        inputs = onnx_inputs(session, typed.loc[rows], spelled.loc[rows])
        assert_allclose(session.run(["scores"], inputs)[0], expected[rows], atol=1e-9)
