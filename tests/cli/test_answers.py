"""`evaluate`, and the flags of `predict` that say how sure a model is, and why."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from jaxsvm import evaluation
from tests.problems import classes

FIXTURES = Path(__file__).parents[1] / "storage" / "models"


def visits(seed, n, name=None):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(n, 2)), columns=["dose", "=noise"])
    frame = frame.assign(
        site=generator.choice(["north", "south"], n), day=1000 * seed + np.arange(n) // 3
    )
    frame["unit"] = 1000 * seed + generator.integers(n // 4, size=n)
    frame["y"] = 3 * frame.dose + 2 * (frame.site == "north") + 0.5 * generator.normal(size=n)
    if name:
        frame.to_csv(name, index=False)
    return frame


def output(run, command):
    status, out, err = run(command)
    assert status == 0, err
    return json.loads(out) if "--json" in command else out


@pytest.mark.parametrize(
    "flags",
    [
        "--drop day --drop unit",
        "--drop day --drop unit --no-refit",
        "--drop day --drop unit --landmarks 40",
        "--drop day --group unit",
        "--drop unit --time day",
    ],
)
def test_a_saved_regression_answers_all_three_questions(run, flags):
    visits(0, 240, "old.csv")
    new = visits(1, 600, "new.csv")
    tested = output(run, f"tune old.csv --kernel rbf --no-leak-check --out model --json {flags}")
    assert tested["prediction_interval"]["coverage"] > 0.75
    model = jaxsvm.load("model")
    text = output(run, "predict model new.csv --interval 0.9 --explain 9 --keep y")
    found = pd.read_csv(io.StringIO(text))
    assert_allclose(found[["lower", "upper"]], model.predict_interval(new))
    assert 0.83 < (share := found.y.between(found.lower, found.upper).mean()) < 0.98

    parts = evaluation.explain(model, "new.csv").contributions
    assert_allclose(found.filter(like="part").sum(axis=1) + found.baseline, found.label, atol=1e-3)
    assert list(found["column 1"].str.lstrip("'")) == list(parts.abs().idxmax(axis=1))
    assert "'=noise" in text

    result = output(run, "evaluate model new.csv --json")
    assert result["test_error"] == pytest.approx(1 - model.score(new, new.y))
    assert result["prediction_interval"]["coverage"] == pytest.approx(share)
    assert (result["earlier"]["test_error"], result["is_worse"]) == (tested["test_error"], False)
    assert [own["column"] for own in result["moved_columns"]] == ["day"] * ("--time" in flags)
    assert f"test error: {tested['test_error']:.2%}" in repr(model)


def test_evaluate_tells_moved_columns_from_a_worse_model(run):
    visits(0, 240, "old.csv")
    output(run, "fit old.csv --kernel linear --drop day --drop unit --no-leak-check --out model")
    new, model = visits(1, 400), jaxsvm.load("model")
    new[new.dose.abs() < 0.3].to_csv("narrow.csv", index=False)
    new.assign(y=new.y + 1).to_csv("changed.csv", index=False)
    narrow, changed = (output(run, f"evaluate model {name}.csv") for name in ("narrow", "changed"))
    assert "not clearly worse" in narrow
    assert "dose: less spread out" in narrow
    assert "CLEARLY WORSE" in changed
    assert "moved columns    none" in changed
    assert evaluation.moved_columns(model, "narrow.csv")[0]["column"] == "dose"
    assert evaluation.report(model, None, (new, new.y + 1))["is_worse"]


def test_a_rare_class_is_still_judged_by_its_own_metric(run):
    for seed, (name, n) in enumerate({"old": 600, "new": 900}.items()):
        frame = visits(seed, n)[["dose", "site", "y"]]
        frame.assign(y=1 * (frame.y < 5)).to_csv(f"{name}.csv", index=False)
    text = output(run, "tune old.csv --kernel linear --probability --out model --plot old.png")
    for part in ("log loss", "Brier score", "predicts 1 above a probability of"):
        assert part in text
    result = output(run, "evaluate model new.csv --json --plot new.png")
    assert (result["judged_by"], result["rarer_class"], result["is_worse"]) == ("f1", 0, False)
    assert result["test_score"] == result["test_metrics"]["f1"]
    assert Path("new.png").stat().st_size > 0
    # With no row of the common class, the rare one of training stays the one that is judged.
    pd.read_csv("new.csv").query("y == 0").to_csv("few.csv", index=False)
    assert output(run, "evaluate model few.csv --json")["test_metrics"]["f1"] > 0.5


@pytest.mark.parametrize(
    "flags",
    [
        "--type nu-svc",
        "--type one-class",
        "--type rank --query site",
        "--landmarks 20",
        "--balanced",
    ],
)
def test_every_type_is_evaluated_and_explained(run, flags):
    for seed, name in enumerate(("old", "new")):
        frame = visits(seed, 120)[["dose", "=noise", "site", "y"]]
        frame.assign(y=np.digitize(frame.y, [0, 2])).to_csv(f"{name}.csv", index=False)
    tested = output(run, f"fit old.csv --test new.csv --out model --json {flags}")
    result = output(run, "evaluate model new.csv --json")
    for key in ("type", "test_error", "test_error_interval", "judged_by", "test_score"):
        assert result.get(key) == tested.get(key)
    assert not result["is_worse"]
    assert "earlier test" in output(run, "evaluate model new.csv")
    found = pd.read_csv(io.StringIO(output(run, "predict model new.csv --explain 1")))
    assert found["column 1"].mode()[0] == "dose" or "one-class" in flags
    assert "for" not in found or (found["for"] == found.label).all()


def test_fingerprints_keep_their_bits(run):
    y = np.arange(90) % 2
    bits = np.random.default_rng(0).random((90, 600)) < 0.01
    bits[:, 6] = y
    dump_svmlight_file(1 * bits, y, "bits.svm", zero_based=False)
    output(run, "sweep bits.svm --kernel tanimoto -C 1,10 --plot grid.png")
    output(run, "tune bits.svm --kernel tanimoto --out model")
    model = jaxsvm.load("model")
    assert set(model.estimator.support_vectors_.data) == {1}
    found = pd.read_csv(io.StringIO(output(run, "predict model bits.svm --explain 1")))
    assert set(found["column 1"]) == {7}
    assert output(run, "evaluate model bits.svm --json")["moved_columns"] == []


def test_a_libsvm_model_and_an_older_file_have_no_earlier_test(run):
    X, y = classes()
    jaxsvm.io.write_libsvm_model(svm := jaxsvm.SVC(break_ties=False).fit(X, y), "model.libsvm")
    dump_svmlight_file(np.column_stack([X, 0 * y + 1e-9]), y, "rows.svm", zero_based=False)
    result = output(run, "evaluate model.libsvm rows.svm --json")
    assert result["test_error"] == pytest.approx(1 - svm.score(X, y))
    found = pd.read_csv(
        io.StringIO(output(run, "predict model.libsvm rows.svm --scores --explain 4"))
    )
    assert_allclose(found.filter(like="part").sum(axis=1) + found.baseline, found.score, atol=1e-4)
    assert set(found["column 1"]) == {1, 2, 3}

    old = jaxsvm.load(FIXTURES / "v5-sparse-command-line.jaxsvm")
    rows = np.random.default_rng(0).normal(size=(30, old.schema.width))
    dump_svmlight_file(rows, old.predict(rows), "rows.svm", zero_based=not old.schema.first_index)
    text = output(run, ["evaluate", str(FIXTURES / "v5-sparse-command-line.jaxsvm"), "rows.svm"])
    assert "none was saved" in text
    assert "not checked" in text


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("predict model test.csv --interval 0.9", 1, "has no intervals"),
        ("predict model test.csv --interval 90", 2, "above 0 and under 1"),
        ("predict model test.csv --explain 0", 2, "1 or more"),
        ("evaluate model bare.csv", 1, "has no labels"),
        ("evaluate model test.csv --plot test.csv", 1, "would overwrite"),
    ],
)
def test_refusals(run, command, status, message):
    output(run, "fit train.csv --no-leak-check --out model")
    pd.read_csv("test.csv").drop(columns="y").to_csv("bare.csv", index=False)
    found, out, err = run(command)
    assert (found, out) == (status, "")
    assert message in err
