"""The saved model does on fresh rows what the report says, and has learnt from every row."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from experiments.coverage import ODDITIES, SPLITS, Case, outcome_of

# Each type of model, with commands that make one.
COMMANDS = {
    "svc": ["fit", "tune --kernel rbf", "fit --kernel poly --coef0 1", "sweep -C 1,8 --gamma 0.1"],
    "nu-svc": ["fit --nu 0.3 --gamma 0.03"],
    "svr": ["fit", "fit --kernel linear", "tune --kernel rbf", "fit --landmarks 32"],
    "nu-svr": ["fit --kernel poly --degree 2 --coef0 1", "fit"],
    "one-class": ["fit", "tune"],
    "rank": ["fit", "tune"],
}


def generated():
    """Every type under every split. The oddities and the commands take turns."""
    oddities = itertools.cycle(ODDITIES[1:] + ODDITIES[2:3])
    for seed, (kind, split) in enumerate(itertools.product(COMMANDS, SPLITS)):
        if Case(kind, split, "none", seed).is_possible:
            case = next(c for own in oddities if (c := Case(kind, split, own, seed)).is_possible)
            command = COMMANDS[kind][seed % len(COMMANDS[kind])]
            yield pytest.param(case, command, id=f"{kind}, {split}, {case.oddity}, {command}")


@pytest.mark.parametrize(("case", "command"), list(generated()))
def test_the_saved_model_scores_fresh_rows_as_reported(case, command):
    tested, saved = (outcome_of(case, *command.split(), flag) for flag in ("--no-refit", "--refit"))
    assert saved.report["test_error"] == tested.report["test_error"]
    assert saved.report["n_refit"] == case.n_rows
    # One interval in forty is too low by chance, but seldom by much.
    assert saved.fresh_error < saved.report["test_error_interval"][1] + 0.03
    assert saved.fresh_error < tested.fresh_error + 0.03


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("svc", "fit"),
        ("svc", "fit --kernel linear"),
        ("svc", "fit --no-scale"),
        ("svr", "fit --kernel poly --coef0 1"),
        ("svr", "fit --landmarks 32"),
        ("rank", "fit"),
    ],
)
def test_far_values_in_the_test_rows_do_not_spoil_the_refit(kind, command):
    case = Case(kind, "file", "far values", seed=3)
    tested, saved = (outcome_of(case, *command.split(), flag) for flag in ("--no-refit", "--refit"))
    assert saved.fresh_error < min(tested.fresh_error + 0.02, 0.3)
    assert saved.report["refit_params"] == pytest.approx(saved.report["params"])


@pytest.mark.parametrize(
    ("kind", "oddity", "command"),
    [
        ("svr", "late categories", "fit"),
        ("svr", "late categories", "tune --kernel rbf --per-feature"),
        ("one-class", "late categories", "tune"),
        ("svc", "late classes", "tune --kernel rbf --scoring f1 --probability"),
        ("svc", "late classes", "tune --kernel rbf --scoring f1 --landmarks 32"),
        ("nu-svc", "late classes", "fit --nu 0.4"),
    ],
)
def test_the_refit_learns_what_only_the_latest_rows_show(kind, oddity, command):
    report, fresh_error = outcome_of(Case(kind, "time", oddity, seed=3), *command.split())
    assert fresh_error < report["test_error"] - 0.04


def result_of(run, command):
    status, out, err = run(f"{command} --out model --json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize("suffix", ["csv", "svm"])
def test_the_refit_is_the_tested_kernel_on_all_the_rows(run, suffix):
    parts = [pd.read_csv(f"{name}.csv") for name in ("train", "test")]
    parts[1].loc[0, "w"] = 9999
    for name, part in zip(("train", "test"), parts, strict=True):
        part["y"] = 1 * (part.y == "=a")
        part.to_csv(f"{name}.csv", index=False)
        dump_svmlight_file(part.iloc[:, :3], part.y, f"{name}.svm", zero_based=False)
    result_of(run, f"fit train.{suffix} --test test.{suffix} --refit --tol 1e-8")
    known, X = parts[0].drop(columns="y"), pd.concat(parts)
    y = X.pop("y")
    scaled = (X - known.mean()) / known.std(ddof=0)
    expected = sklearn.svm.SVC(gamma=1 / 3, tol=1e-8).fit(scaled, y).decision_function(scaled)
    assert_allclose(jaxsvm.load("model").decision_function(X.to_numpy()), expected, atol=1e-4)


def late_shop():
    """Sales are about 10, until a shop opens that sells 500."""
    generator = np.random.default_rng(0)
    shops = np.where(np.arange(200) < 150, "north", generator.choice(["north", "east"], 200))
    sales = np.where(shops == "east", 500, 10) + generator.normal(size=200)
    return pd.DataFrame({"day": np.arange(200), "shop": shops, "y": sales})


@pytest.mark.filterwarnings("ignore:.*(row id|unknown to the model|The tuned model)")
def test_settings_that_cannot_learn_the_test_rows_are_chosen_again(run):
    (table := late_shop()).to_csv("sales.csv", index=False)
    result = result_of(run, "tune sales.csv --time day --kernel linear")
    model = jaxsvm.load("model")
    assert abs(model.predict(table) - table.y).max() < 10
    assert result["refit_params"]["C"] == model.estimator.C != result["params"]["C"]
    assert next(iter(result["importances"])) == "shop"
    assert "on all 200 rows, with C" in run("fit sales.csv --time day --out model")[1]


@pytest.mark.filterwarnings("default")
def test_a_refit_that_is_impossible_leaves_the_report_and_the_tested_model(run):
    table = late_shop().assign(y=["odd", "even"] * 99 + ["rare"] * 2).drop(columns="shop")
    table.insert(1, "parity", table.day % 2)
    table.to_csv("log.csv", index=False)
    status, out, err = run("fit log.csv --type nu-svc --time day --out model")
    assert (status, "warning: The tested model is saved" in err) == (0, True)
    assert "the tested one, of 150 rows" in out
    assert jaxsvm.load("model").classes_.tolist() == ["even", "odd"]


@pytest.mark.filterwarnings("ignore:.*row id")
@pytest.mark.parametrize("clock", [pd.date_range("2020", periods=2000), np.arange(2000)])
def test_rows_of_much_later_dates_are_predicted_as_reported(run, clock):
    table = Case("svr", "random", "none", seed=3).rows(np.zeros(2000), draw=0)
    table.insert(0, "day", clock)
    table[:240].to_csv("past.csv", index=False)
    result, later = result_of(run, "fit past.csv --gamma 0.05 -C 300"), table[1000:]
    assert 1 - jaxsvm.load("model").score(later, later.y) < result["test_error_interval"][1] + 0.03


def test_a_trend_is_followed_past_the_last_date(run):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    days = pd.date_range("2020", periods=300)
    table = pd.DataFrame({"day": days, "x": x, "y": np.arange(300) / 30 + np.sin(x) + 0.1 * noise})
    table[:240].to_csv("past.csv", index=False)
    result_of(run, "fit past.csv --gamma 0.02 -C 300")
    # With time stopped, the mean error would be 1.
    assert abs(jaxsvm.load("model").predict(table[240:]) - table.y[240:]).mean() < 0.3


def test_one_row_of_a_new_class_changes_no_setting(run):
    table = Case("svc", "time", "none", seed=3).table()
    table.loc[239, "y"] = "odd"
    table.to_csv("log.csv", index=False)
    result = result_of(run, "tune log.csv --time day --kernel rbf --probability")
    assert result["refit_params"] == pytest.approx(result["params"])
    assert jaxsvm.load("model").classes_.tolist() == ["odd", "sick", "well"]
