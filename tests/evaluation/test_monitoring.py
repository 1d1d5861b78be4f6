"""Columns that have moved, and probabilities that can be checked."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics

from jaxsvm import SVC, evaluation
from tests.problems import classes

WORDS = np.array([f"word{k}" for k in range(300)])


def customers(seed, n):
    generator = np.random.default_rng(seed)
    shares = 1 / np.arange(1, 301) / (1 / np.arange(1, 301)).sum()
    columns = {
        "age": generator.normal(40, 10, n),
        "income": np.exp(generator.normal(10, 2, n)),
        "visits": np.where(generator.random(n) < 0.1, np.nan, generator.poisson(0.3, n)),
        "plan": generator.choice(["gold", "basic", "trial"], n, p=[0.49, 0.5, 0.01]),
        "town": generator.choice([f"town {k}" for k in range(30)], n),
        "note": [" ".join(words) for words in generator.choice(WORDS, (n, 8), p=shares)],
        "constant": 0.1,
    }
    return pd.DataFrame(columns)


@pytest.mark.filterwarnings("ignore::jaxsvm.preprocessing.remarks.TableWarning")
@pytest.mark.parametrize("n", [10, 30, 2000])
def test_rows_of_the_same_kind_raise_no_alarm(n):
    for seed in range(3):
        new = customers(10 + seed, n)
        new.loc[0, "age"] = 9999
        assert evaluation.moved_columns(customers(seed, 300), new) == []


@pytest.mark.filterwarnings("ignore::jaxsvm.preprocessing.remarks.TableWarning")
@pytest.mark.parametrize(
    ("column", "change", "how"),
    [
        ("age", lambda old: old + 7, "higher"),
        ("age", lambda old: old / 12, "lower"),
        ("age", lambda old: 40 + 2.5 * (old - 40), "more spread out"),
        ("age", lambda old: 0 * old + 40, "less spread out"),
        ("visits", lambda old: old.where(old.index % 2 == 0), "more of visits is missing"),
        ("plan", lambda old: old.where(old.index % 2 == 0, "trial"), "more of plan=trial"),
        ("town", lambda old: "new " + old, "less of town=town"),
        ("note", lambda old: old + " word200", "word200"),
        ("constant", lambda old: old + 0.1, "higher"),
    ],
)
def test_the_column_that_moved_is_named(column, change, how):
    training, new = customers(0, 500), customers(1, 400)
    new[column] = change(new[column])
    (moved,) = evaluation.moved_columns(training, new)
    assert moved["column"] == column
    assert how in moved["how"]
    assert evaluation.moved_columns(pl.from_pandas(training), pl.from_pandas(new)) == [moved]


def test_a_shift_is_in_standard_deviations_of_dense_or_sparse_rows():
    old, new = np.random.default_rng(0).normal(size=(2, 4000, 3))
    for kind in (np.asarray, sparse.csr_matrix):
        (moved,) = evaluation.moved_columns(kind(old), kind(new + np.array([0, 0.5, 0.1])))
        assert moved["column"][-1] == "1"
        assert moved["shift"] == pytest.approx(0.5, abs=0.06)
    with pytest.raises(TypeError, match="Give the training rows"):
        evaluation.moved_columns(SVC(), new)
    with pytest.raises(ValueError, match="It takes 10 rows"):
        evaluation.moved_columns(old, new[:9])


@pytest.mark.parametrize("k", [2, 3])
def test_a_report_checks_probabilities(k):
    (X, y), new = classes(k), classes(k, seed=1)
    svm = SVC(probability=True, random_state=0).fit(X, y)
    found = evaluation.report(svm, None, new)["test_metrics"]
    chances = svm.predict_proba(new[0])
    assert found["log_loss"] == pytest.approx(metrics.log_loss(new[1], chances))
    assert found["brier_score"] == pytest.approx(metrics.brier_score_loss(new[1], chances))
    assert "log_loss" not in evaluation.report(SVC().fit(X, y), (X, y), new)["test_metrics"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"threshold": -0.6},
        {"class_weight": {1: 4}},
        {"break_ties": False, "class_weight": {1: 4}},
    ],
)
def test_the_reported_threshold_is_where_the_prediction_changes(options):
    svm = SVC(probability=True, random_state=0, **options).fit(*classes())
    cut = evaluation.report(svm, classes())["probability_threshold"]
    rows = classes(n=3000, seed=1)[0]
    assert (
        (svm.predict_proba(rows)[:, 1] > cut["above"]) == (svm.predict(rows) == cut["class"])
    ).all()
