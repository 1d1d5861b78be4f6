"""What a command does with no flags, and the flags for rows that are not independent."""

import io
import json
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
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
    assert type_of(Namespace(data="a.csv", scoring=None), labels)[0] == expected


def test_unclear_labels_ask_for_the_type():
    with pytest.raises(ValueError, match="--type svc or --type svr"):
        type_of(Namespace(data="a.csv", scoring=None), np.arange(500) % 20 + 18)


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


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    ("flag", "is_test", "overlap"),
    [
        ("--group patient", np.arange(128) >= 96, 0),
        ("--group patient", np.arange(128) >= 94, 2),
        ("--group patient", np.arange(128) % 4 == 0, 32),
        ("--time day", np.arange(128) >= 96, 0),
        ("--time day", np.arange(128) < 32, 32),
        ("--time day --type one-class", np.arange(128) % 4 == 3, 31),
    ],
)
def test_a_test_file_is_called_new_or_later_only_if_it_is(run, flag, is_test, overlap):
    frame = pd.read_csv("curve.csv")
    frame.insert(0, "patient", np.arange(128) // 4)
    frame.insert(0, "day", pd.date_range("2021", periods=128))
    frame[~is_test].to_csv("early.csv", index=False)
    frame[is_test].to_csv("late.csv", index=False)
    command = f"fit early.csv --test late.csv {flag}"
    _, out, err = run(command)
    assert ("new groups" in out or "later rows" in out) == (overlap == 0)
    assert (f"warning: {overlap} of the {is_test.sum()} test rows" in err) == (overlap > 0)
    assert result_of(run, command)["n_test_overlap"] == overlap


@pytest.mark.filterwarnings("default")
def test_a_test_file_without_the_groups_is_not_called_new(run):
    pd.read_csv("train.csv").assign(site=np.arange(128) // 4).to_csv("sites.csv", index=False)
    status, out, err = run("fit sites.csv --test test.csv --group site --refit --out model")
    assert (status, "new groups" in out, "have no 'site'" in err) == (0, False, True)
    assert "all 256 rows" in out


@pytest.mark.parametrize("command", ["fit", "sweep -C 0.3,3 --gamma 0.1", "tune --kernel rbf"])
def test_a_quantile_has_its_share_of_new_targets_under_it(run, command):
    x, noise = np.random.default_rng(0).normal(size=(2, 2256))
    table = pd.DataFrame({"x": x, "y": np.round(20 + x + noise, 2)})
    table[:256].to_csv("demand.csv", index=False)
    result = result_of(run, f"{command} demand.csv --quantile 0.9 --out model")
    new = table[256:]
    assert_allclose(np.mean(new.y < jaxsvm.load("model").predict(new)), 0.9, atol=0.05)
    assert (result["params"]["quantile"], "pinball" in result["judged_by"]) == (0.9, True)


@pytest.mark.parametrize("flag", ["", "--time shift"])
def test_a_one_class_model_does_not_flag_rows_for_being_later(run, flag):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(512, 2)), columns=["flow", "heat"])
    table["service"] = list("abcd") * 128
    clock = {"shift": np.arange(512) // 32} if flag else {"at": pd.date_range("2024", periods=512)}
    past, later = table.assign(**clock)[:256], table.assign(**clock)[256:]
    past.to_csv("past.csv", index=False)
    result_of(run, f"fit past.csv --type one-class --no-label {flag} --out model")
    model = jaxsvm.load("model")
    assert np.mean(model.predict(later) < 0) < 0.25
    with pytest.warns(UserWarning, match="'service' are unknown"):
        assert np.mean(model.predict(later.assign(service="telnet")) < 0) > 0.9


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("factor", [1000, np.nan])
@pytest.mark.parametrize("command", ["predict model new.csv", "fit train.csv --test new.csv"])
def test_a_column_that_changed_is_named_once(run, command, factor):
    run("fit train.csv --out model")
    frame = pd.read_csv("test.csv")
    frame.assign(w=factor * frame.w).to_csv("new.csv", index=False)
    status, _, err = run(command)
    assert (status, sum("warning" in line and "'w'" in line for line in err.splitlines())) == (0, 1)
    assert "'_u'" not in err


@pytest.mark.filterwarnings("default")
def test_a_sparse_file_in_other_units_is_named_once(run):
    frame = pd.read_csv("curve.csv")
    dump_svmlight_file(frame.iloc[:, :3], frame.y, "curve.svm", zero_based=False)
    dump_svmlight_file(frame.iloc[:, :3] * [1, 1000, 1], frame.y, "new.svm", zero_based=False)
    assert "warning" not in run("fit curve.svm --out model")[2]
    for command in ("predict model new.svm", "fit curve.svm --test new.svm"):
        assert run(command)[2].count("indices '2' are far") == 1


@pytest.mark.parametrize("as_numbers", [False, True])
def test_a_dropped_column_is_still_checked_for_a_leak(run, as_numbers):
    frame, y = visits()
    patients = pd.factorize(frame.patient)[0] * 7 % 101 if as_numbers else frame.patient
    frame.assign(patient=patients, y=y).to_csv("visits.csv", index=False)
    result = result_of(run, "fit visits.csv -C 30 --drop patient")
    assert (result["leak"]["column"], result["n_features"]) == ("patient", 3)


def test_a_leak_check_that_cannot_fit_says_so_and_ends_nothing(run):
    frame = pd.read_csv("curve.csv")
    frame.insert(0, "day", pd.date_range("2021", periods=128))
    frame.assign(y=(frame.index >= 96) | (frame.index % 8 == 0)).to_csv("days.csv", index=False)
    status, out, err = run("fit days.csv --type nu-svc --json")
    assert (status, list(json.loads(out)["splits_skipped"])) == (0, ["time day"])
    assert "leak check skipped" in err
