"""For a one-class model, later rows stay normal and unseen values do not."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm.preprocessing.remarks import Remarks

N, random = 600, np.random.default_rng(0)
STEPS = np.arange(N)
SENSORS = pd.DataFrame(random.normal(size=(N, 2)), columns=["flow", "heat"])
HOURS = pd.date_range("2024-03-01", periods=N, freq="h")
CLOCKS = {
    "minutes": pd.date_range("2024-03-01", periods=N, freq="min"),
    "hours as text": HOURS.strftime("%Y-%m-%d %H:%M"),
    "shuffled Unix time": 1.7e12 + np.r_[random.permutation(N // 2), STEPS[N // 2 :]],
    "odometer": np.cumsum(random.exponential(size=N)),
    "uptime": pd.to_timedelta(STEPS, "s"),
    "year": 2015 + STEPS // 100,
}
SERVICES = random.choice(["web", "mail", "dns", "ftp", "ssh", "ntp"], N)
WORDS = ["user", "login", "session", "opened", "closed", "read", "write", "cache", "hit", "miss"]
MESSAGES = [" ".join(random.choice(WORDS, 5)) for _ in STEPS]


def detector(table):
    model = make_pipeline(jaxsvm.TableEncoder(novelty=True), jaxsvm.OneClassSVM(nu=0.05))
    return clone(model).fit(table[: N // 2])


@pytest.mark.parametrize("name", CLOCKS)
def test_later_rows_are_normal(name):
    table = SENSORS.assign(**{name: CLOCKS[name]})
    model, later = detector(table), table[N // 2 :]
    assert name not in model[0].get_feature_names_out()
    assert repr(name) in model[0].notes_[0]
    assert np.mean(model.predict(later) < 0) < 0.2
    assert np.mean(model.predict(later.assign(heat=later.heat + 6)[:3]) < 0) == 1


def test_what_is_no_clock_is_kept():
    columns = {"amount": np.sort(random.lognormal(size=N)), "time of day": STEPS % 24}
    table = pd.DataFrame(columns).assign(machine=STEPS // 60, response_time=SENSORS.flow)
    assert list(jaxsvm.TableEncoder(novelty=True).fit(table).get_feature_names_out()) == list(table)


def test_the_hour_of_a_clock_still_counts():
    by_day = pd.date_range("2024-01-01", periods=N, freq="5h").normalize()
    table = SENSORS.assign(at=by_day + pd.to_timedelta(random.uniform(10, 14, N), "h"))
    model, later = detector(table), table[N // 2 :]
    by_night = later.assign(at=later["at"] + pd.Timedelta(hours=12))
    assert np.mean(model.predict(later) < 0) < 0.2 < 0.8 < np.mean(model.predict(by_night) < 0)


@pytest.mark.filterwarnings("ignore:Most")
@pytest.mark.parametrize(
    ("usual", "unseen"),
    [(SERVICES, "telnet"), (MESSAGES, "kernel panic at boot"), (MESSAGES, "user hit kernel panic")],
    ids=["category", "words", "some words"],
)
def test_unseen_values_are_flagged(usual, unseen, tmp_path):
    table = SENSORS.assign(event=usual)
    jaxsvm.save(detector(table), tmp_path / "model")
    model, later = jaxsvm.load(tmp_path / "model"), table[N // 2 :]
    assert np.mean(model.predict(later) < 0) < 0.3
    assert np.mean(model.predict(later.assign(event=unseen)) < 0) > 0.9


def test_onnx_leaves_out_the_clock_and_marks_the_unseen(tmp_path):
    table = SENSORS.assign(at=HOURS, uptime=5.0 * STEPS, service=SERVICES)
    model, later = detector(table), table[-4:].assign(service=["web", "telnet", "", "DNS"])
    jaxsvm.io.write_onnx(model, tmp_path / "model.onnx")
    given = later.assign(at=(later["at"] - pd.Timestamp(0)).dt.total_seconds())
    inputs = {name: given[[name]].to_numpy() for name in ("flow", "heat", "at", "service")}
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["scores"], inputs)
    assert_allclose(scores, model.decision_function(later.drop(columns="uptime")), atol=1e-8)


def test_a_file_loses_its_named_clock_and_its_labels(read):
    data = read("a,t,y\n1,5,Ann\n2,3,Bob\n4,4,Cy\n")
    schema = data.schema.for_novelty(data.features, "t").fit(data.features, True, Remarks())
    assert (schema.feature_names, "Ann" in repr(schema)) == (["a"], False)
    assert read("7,8,Di\n", like=schema).features["a"].tolist() == [7]
