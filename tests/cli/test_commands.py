import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.inspection import permutation_importance
from sklearn.preprocessing import StandardScaler

import jaxsvm
from tests.problems import classes, table

BCW = Path(__file__).parents[2] / "data" / "bcw.csv"


def as_printed(labels):
    return ["'=a" if label == "=a" else label for label in labels]


def test_tune_breast_cancer(run):
    status, out, err = run(["tune", str(BCW), "--json", "--out", "model", "--no-refit"])
    result = json.loads(out)
    assert status == 0
    assert result["test_error"] < 0.06
    assert {"C", "kernel", "gamma"} <= set(result["params"])
    assert [candidate["per_feature"] for candidate in result["candidates"]] == [False, True]
    assert 0 < result["n_support"] < result["n_train"] == 699 - result["n_test"]
    assert "missing cells" in err
    truth = pd.read_csv(BCW).iloc[:, -1].astype(str)
    wrong = sum(np.array(run(["predict", "model", str(BCW)])[1].splitlines()) != truth)
    assert_allclose(wrong, sum(result[f"{p}_error"] * result[f"n_{p}"] for p in ("train", "test")))


def test_fit_and_predict_match_scikit_learn(run):
    train, test = pd.read_csv("train.csv"), pd.read_csv("test.csv")
    scaler = StandardScaler().fit(train.iloc[:, :3])
    peer = sklearn.svm.SVC(C=2, gamma=0.5, break_ties=True).fit(
        scaler.transform(train.iloc[:, :3]), train.y
    )
    expected = peer.predict(scaler.transform(test.iloc[:, :3]))

    _, out, _ = run("fit train.csv --test test.csv -C 2 --sigma 1 --out model")
    assert f"test error       {np.mean(expected != test.y):.2%}" in out
    confusion = pd.crosstab(test.y, expected).to_numpy()
    assert [line.split()[-5:-2] for line in out.splitlines()[-3:]] == confusion.astype(str).tolist()
    test[["w", "_u", "$v$"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("predict model new.csv")[1].splitlines() == as_printed(expected)
    for rows in (test, test.iloc[:, :3].to_numpy(), "new.csv"):
        assert jaxsvm.load("model").predict(rows).tolist() == expected.tolist()


def test_probabilities_are_csv_that_stays_text(run):
    run("sweep train.csv -C 1,10 --gamma 0.1,1 --probability --out model --plot grid.svg")
    header, first, *_ = (
        line.split(",") for line in run("predict model test.csv --probability")[1].splitlines()
    )
    assert header == ["label", "$c$", "'=a", "b b"]
    assert first[0] == header[1 + np.argmax(np.array(first[1:], float))]
    assert "<svg" in Path("grid.svg").read_text()


@pytest.mark.parametrize(
    ("command", "most_error"),
    [
        ("fit train.csv --type nu-svc --nu 0.7 --kernel poly --coef0 1 --solver newton", 0.5),
        ("fit curve.csv --type svr -C 10 --plot out.png", 0.3),
        ("fit curve.csv --type nu-svr --kernel laplacian", 0.4),
        ("fit curve.csv --type one-class --no-label --drop y --nu 0.1 --plot out.png", 0.4),
        ("fit train.csv --drop w --plot out.png", 0.6),
        ("tune train.csv --kernel rbf --per-feature --plot out.png", 0.5),
        ("tune curve.csv --type svr", 0.3),
        ("sweep train.csv --type nu-svc --kernel linear --nu 0.8,0.9 --plot out.png", 0.5),
    ],
)
def test_every_formulation(run, command, most_error):
    status, out, _ = run(f"{command} --json")
    assert status == 0
    assert json.loads(out)["test_error"] < most_error
    assert Path("out.png").exists() == ("--plot" in command)


def test_a_chosen_kernel_and_a_tuned_threshold_reach_the_saved_model(run):
    command = ["tune", str(BCW), "--no-refit", "--scoring", "F1", "--out", "model"]
    result = json.loads(run([*command, "--json", "--plot", "out.png"])[1])
    (chosen,) = [candidate for candidate in result["candidates"] if candidate["chosen"]]
    assert chosen["kernel"] == result["params"]["kernel"]
    assert (result["scoring"], result["validation_score"] > 0.9) == ("f1", True)
    assert result["threshold"] != 0
    wrong = sum(jaxsvm.load("model").predict(BCW) != pd.read_csv(BCW).iloc[:, -1])
    assert_allclose(wrong, sum(result[f"{p}_error"] * result[f"n_{p}"] for p in ("train", "test")))
    assert "(chosen)" in run(command)[1]


def write_tables():
    for name, seed in (("first", 0), ("second", 1)):
        frame, y = table(seed)
        frame.assign(y=y).to_csv(f"{name}.csv", index=False)
    return frame, y


def test_the_report_agrees_with_scikit_learn(run):
    frame, y = write_tables()
    result = json.loads(run("fit first.csv --test second.csv --out model --json")[1])
    model, found, rarer = jaxsvm.load("model"), result["test_metrics"], result["rarer_class"]
    assert rarer == pd.read_csv("first.csv").y.value_counts().idxmin()
    predicted = model.predict(frame)
    scores = model.decision_function(frame) * (1 if rarer == "stays" else -1)
    assert_allclose(found["roc_auc"], metrics.roc_auc_score(y == rarer, scores))
    assert_allclose(found["average_precision"], metrics.average_precision_score(y == rarer, scores))
    assert_allclose(found["f1"], metrics.f1_score(y, predicted, pos_label=rarer))
    assert_allclose(found["precision"]["stays"], np.mean(y[predicted == "stays"] == "stays"))
    assert_allclose(found["recall"]["leaves"], np.mean(predicted[y == "leaves"] == "leaves"))
    assert_allclose(result["baseline_error"], np.mean(y == rarer))
    interval = binomtest(int(sum(predicted != y)), len(y)).proportion_ci(method="wilson")
    assert_allclose(result["test_error_interval"], interval, atol=1e-5)
    assert result["beats_baseline"]

    assert list(result["importances"])[:2] == ["plan", "joined"]
    assert_allclose(model.feature_importances_, [result["importances"][name] for name in frame])
    assert_allclose(model.feature_importances_.sum(), 1)
    for scoring in (None, "roc_auc"):
        drops = permutation_importance(
            model, frame, y, scoring=scoring, n_repeats=2, random_state=0
        )
        assert frame.columns[drops.importances_mean.argmax()] == "plan"
    lines = run("fit first.csv --test second.csv")[1].splitlines()
    assert (len(lines) <= 24, max(map(len, lines)) <= 80) == (True, True)


def test_a_model_that_is_no_better_than_the_baseline_says_so(run):
    pd.read_csv("curve.csv").assign(y=np.arange(128) % 16 == 0).to_csv("rare.csv", index=False)
    status, out, err = run("fit rare.csv")
    assert (status, "not clearly better than the baseline, by accuracy" in out) == (0, True)
    assert "jaxsvm tune" in err.splitlines()[-1]


def test_metrics_of_a_class_that_the_test_rows_lack_are_null(run):
    frame = pd.read_csv("curve.csv")
    frame.assign(y=frame.y > 0.5).to_csv("both.csv", index=False)
    frame.assign(y=False).to_csv("common.csv", index=False)
    found = json.loads(run("fit both.csv --test common.csv --json")[1])["test_metrics"]
    assert [found[name] for name in ("roc_auc", "average_precision", "f1")] == [None] * 3


def test_regression_follows_the_targets_spread(run):
    curve = pd.read_csv("curve.csv")
    curve.assign(y=1e5 * curve.y + 7e5).to_csv("prices.csv", index=False)
    small, large = (
        json.loads(run(f"fit {n}.csv --type svr --json")[1]) for n in ("curve", "prices")
    )
    assert_allclose(large["test_error"], small["test_error"], atol=2e-3)
    assert large["test_error"] < 0.6 < large["baseline_error"]
    assert large["test_error_interval"][1] < large["baseline_error"]
    assert_allclose(large["test_metrics"]["r2"], 1 - large["test_error"])
    assert 0 < large["test_metrics"]["mean_absolute_error"] < large["test_rmse"]
    given = json.loads(run("fit prices.csv --type svr -C 1e5 --epsilon 3 --json")[1])["params"]
    assert (given["C"], given["epsilon"]) == (1e5, 3)


def test_refit_uses_every_row_and_keeps_the_threshold(run):
    write_tables()
    command = "tune first.csv --kernel rbf --scoring f1 --json --out model"
    tested, refitted = json.loads(run(f"{command} --no-refit")[1]), json.loads(run(command)[1])
    assert (refitted["n_refit"], refitted["refit_params"]) == (128, pytest.approx(tested["params"]))
    assert all(refitted[key] == tested[key] for key in tested if key != "importances")
    model = jaxsvm.load("model")
    X, y = model.transform("first.csv"), pd.read_csv("first.csv").y
    plain = clone(model.estimator).set_params(threshold=None).fit(X, y).decision_function(X)
    assert_allclose(model.decision_function("first.csv"), plain - tested["threshold"], atol=5e-3)


def test_export(run):
    run("fit train.csv --out model")
    assert run("export model model.onnx")[0] == 0
    test = pd.read_csv("test.csv").drop(columns="y")
    columns = {name: test[[name]].to_numpy() for name in test}
    (labels,) = onnxruntime.InferenceSession("model.onnx").run(["label"], columns)
    assert as_printed(labels) == run("predict model test.csv")[1].splitlines()
    assert "would overwrite" in run("export model ./model")[2]


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        (["+1", "-1"], ["+1", "-1"]),
        (["0.0", "1.0"], ["0.0", "1.0"]),
        (["007", "7"], ["007", "7"]),
        (["-A1+1", "ok;@now"], ["'-A1+1", "ok;'@now"]),
    ],
)
def test_predict_prints_labels_as_they_were_typed_but_no_formula(run, typed, printed):
    frame = pd.read_csv("curve.csv")
    frame.assign(y=np.where(frame.w > 0, *typed)).to_csv("typed.csv", index=False)
    assert run("fit typed.csv --test typed.csv --kernel linear --out model")[0] == 0
    Path("new.csv").write_text("_u,$v$,w,y\n0,0,3,\n,,,\n0,0,-3,unknown\n")
    with pytest.warns(UserWarning, match="Answered 1 row with no value"):
        jaxsvm.load("model").predict("new.csv")
    with warnings.catch_warnings(action="default"):
        _, out, err = run("predict model new.csv")
    assert (out.splitlines()[::2], "warning: Answered 1 row" in err) == (printed, True)


def test_padded_numbers_are_a_regressions_targets(run):
    frame = pd.read_csv("curve.csv")
    targets = (100 * (frame.y - frame.y.min())).astype(int)
    errors = []
    for y in (targets, targets.map("{:04}".format)):
        frame.assign(y=y).to_csv("whole.csv", index=False)
        errors.append(json.loads(run("fit whole.csv --type svr --json")[1])["test_error"])
    assert errors[0] == errors[1]


def test_libsvm_files(run):
    (X, y), (new, new_y) = classes(), classes(seed=1)
    dump_svmlight_file(X, y, "train.svm", zero_based=False)
    dump_svmlight_file(new[:, :2], new_y, "test.svm", zero_based=False)
    result = json.loads(run("fit train.svm --test test.svm --no-scale --json")[1])
    expected = sklearn.svm.SVC().fit(X, y).score(new * [1, 1, 0], new_y)
    assert_allclose(result["test_error"], 1 - expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit curve.csv --type svc", "--type svr"),
        ("fit train.csv --type svr", "numeric labels"),
        ("fit one.csv", "1 class"),
        ("fit train.csv -C 0", "must be positive"),
        ("fit train.csv --label w --label y", "--label: is given twice"),
        ("fit train.csv -C 1 --C=2", "given twice"),
        ("tune train.csv --test-fraction 0.25 --test-fraction 0.5", "given twice"),
        ("sweep train.csv --out other", "--out: is given twice"),
        ("predict model test.csv --separator ; --separator ,", "given twice"),
        ("fit curve.csv --quantile 1", "above 0 and under 1"),
        ("fit curve.csv --quantile 0.9 --type nu-svr", "--quantile needs --type svr"),
        ("tune curve.csv --quantile 0.9 --scoring r2", "not both"),
        ("fit train.csv --nu 0.5", "--nu needs --type"),
        ("fit train.csv --kernel linear -C inf", "not separable"),
        ("fit train.csv --plot train.csv", "would overwrite"),
        ("fit train.csv --plot out.doc", ".png"),
        ("fit train.csv --plot no/out.png", "cannot be written"),
        ("tune train.csv --scoring f1", "needs two classes"),
        ("tune train.csv --cv 1", "at least 2 folds"),
        ("fit dates.csv", "--day-first or --no-day-first"),
        ("predict train.csv test.csv", "not a jaxsvm model"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_the_model(run, command, message):
    Path("one.csv").write_text("a,y\n1,x\n2,x\n")
    Path("dates.csv").write_text("day,y\n01/02/2020,p\n01/03/2020,q\n")
    Path("model").write_text("earlier")
    status, out, err = run(command + " --out model" * (not command.startswith("predict")))
    assert (status != 0, out, Path("model").read_text()) == (True, "", "earlier")
    assert message in err.splitlines()[-1]


@pytest.mark.parametrize("step", ["as_table", "write_model"])
def test_a_late_failure_keeps_every_earlier_file(run, monkeypatch, step):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(f"jaxsvm.cli.output.{step}", fail)
    for name in ("model", "plot.png"):
        Path(name).write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run("fit train.csv --out model --plot plot.png")[0] == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_needs_no_jax_and_version_names_the_device(run):
    command = [sys.executable, "-X", "importtime", "-m", "jaxsvm", "tune", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=BCW.parents[1])
    assert "examples:" in done.stdout
    assert "jaxlib" not in done.stderr
    assert run("--version")[1].endswith("; native solvers\n")
    assert "backend cpu" in run("--version")[1] or "backend gpu" in run("--version")[1]
