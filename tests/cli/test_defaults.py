"""What a command does with no flags, and the flags for rows that are not independent."""

import io
import json
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score, r2_score

import jaxsvm
from jaxsvm.cli.defaults import scoring_for, type_of
from tests.evaluation.test_splits import visits


def result_of(run, command):
    status, out, err = run(f"{command} --json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.arange(500) % 10, "svc"),
        (np.arange(500) % 26 + 1, "svc"),
        (np.arange(500) % 3 * 100, "svc"),
        (np.arange(500) % 2 + 0.5, "svr"),
        (np.arange(500) % 80 * 500 + 9000, "svr"),
        (np.arange(20), "svr"),
    ],
)
def test_the_labels_choose_the_type(labels, expected):
    assert type_of(Namespace(data="a.csv"), labels)[0] == expected


def test_unclear_labels_ask_for_the_type():
    with pytest.raises(ValueError, match="--type svc or --type svr"):
        type_of(Namespace(data="a.csv"), np.arange(500) % 20 + 18)


@pytest.mark.parametrize(
    ("counts", "expected"), [([79, 21], None), ([50, 45, 5], "f1_macro"), ([10] * 10, None)]
)
def test_only_a_rare_class_changes_the_metric(counts, expected):
    options = Namespace(command="tune", scoring=None, type="svc", balanced=False)
    assert scoring_for(options, np.repeat(range(len(counts)), counts))[0] == expected


def test_a_rare_class_is_tuned_and_judged_by_its_f1(run):
    for name in ("train", "test"):
        frame = pd.read_csv(f"{name}.csv")
        frame.assign(y=1 * (frame.w < frame.w.quantile(0.85))).to_csv(f"{name}.csv", index=False)
    _, out, err = run("tune train.csv --test test.csv --kernel rbf --json --out model")
    result, truth = json.loads(out), pd.read_csv("test.csv").y
    assert "tuning for its F1" in err
    assert (result["judged_by"], result["beats_baseline"]) == ("f1", True)
    expected = f1_score(truth, jaxsvm.load("model").predict("test.csv"), pos_label=0)
    assert_allclose(result["test_score"], expected)
    assert_allclose(result["baseline_score"], f1_score(truth, 0 * truth, pos_label=0))


@pytest.mark.filterwarnings("ignore:The tuned model")
def test_a_leak_heads_the_report_and_its_flag_mends_it(run):
    frame, y = visits()
    frame.assign(y=y).to_csv("visits.csv", index=False)
    lines = run("fit visits.csv -C 30")[1].splitlines()
    assert lines[0].startswith("LIKELY LEAK")
    assert any(line.endswith("give --group patient") for line in lines)
    assert (len(lines) <= 24, max(map(len, lines)) <= 80) == (True, True)
    flattered = result_of(run, "fit visits.csv -C 30")
    assert flattered["error_by_split"]["group patient"] > 0.5 > 0.2 > flattered["test_error"]
    honest = result_of(run, "tune visits.csv --kernel rbf --group patient --out model")
    assert (honest["n_test"], honest["n_features"], honest["n_refit"]) == (32, 3, 128)
    assert honest["test_error"] > 0.5
    assert "leak" not in honest
    assert len(run("predict model visits.csv")[1].splitlines()) == 128


def test_time_tests_on_the_latest_rows(run):
    frame = pd.read_csv("curve.csv")
    frame.insert(0, "day", np.random.default_rng(0).permutation(pd.date_range("2021", periods=128)))
    frame.to_csv("days.csv", index=False)
    result = result_of(run, "tune days.csv --kernel rbf --time day --no-refit --out model")
    late = frame.nlargest(32, "day")
    assert_allclose(result["test_error"], 1 - r2_score(late.y, jaxsvm.load("model").predict(late)))
    assert "dates or numbers" in run("fit train.csv --time y")[2]


@pytest.mark.filterwarnings("ignore:The tuned model")
@pytest.mark.parametrize("command", ["fit -C 100", "sweep -C 100 --gamma 0.3", "tune --kernel rbf"])
def test_probabilities_are_calibrated_on_new_groups(run, command):
    frame, _ = visits()
    frame.assign(y=pd.factorize(frame.patient)[0] % 2).to_csv("visits.csv", index=False)
    result_of(run, f"{command} visits.csv --group patient --probability --out model")
    assert np.median(jaxsvm.load("model").predict_proba("visits.csv").max(axis=1)) < 0.85


def test_copies_of_a_row_stay_on_one_side(run):
    frame = pd.read_csv("train.csv")[:32].assign(y=np.random.default_rng(0).permutation(32) % 2)
    pd.concat([frame] * 4).to_csv("copies.csv", index=False)
    result = result_of(run, "fit copies.csv -C 100 --gamma 30")
    assert (result["train_error"], result["n_test"]) == (0, 32)
    assert result["test_error"] > 0.2


def test_anomalies_can_be_ranked_and_joined(run):
    frame = pd.read_csv("train.csv").drop(columns="y")
    frame.to_csv("usual.csv", index=False)
    result = result_of(run, "tune usual.csv --type one-class --no-label --out model")
    assert (result["params"]["nu"], result["test_error"] < 0.2) == (0.05, True)
    new = frame[:3].assign(id=["007", "=1+1", "far"])
    new.loc[2, "w"] = 30
    new.to_csv("new.csv", index=False)
    out = run("predict model new.csv --scores --keep id")[1]
    printed = pd.read_csv(io.StringIO(out), dtype={"id": str})
    assert list(printed) == ["id", "label", "score"]
    assert printed.id.tolist() == ["007", "'=1+1", "far"]
    assert_allclose(printed.score, jaxsvm.load("model").decision_function("new.csv"), rtol=1e-5)
    assert (printed.score.idxmin(), printed.label[2]) == (2, -1)
    assert "absent" in run("predict model new.csv --keep absent")[2]


def test_anomalies_among_new_groups(run):
    visits()[0].to_csv("visits.csv", index=False)
    command = "tune visits.csv --type one-class --no-label --out model"
    result_of(run, f"{command} --group patient")
    assert np.mean(jaxsvm.load("model").predict(visits(1)[0]) < 0) < 0.25
