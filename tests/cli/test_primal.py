"""`--type rank` and `--landmarks`."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from jaxsvm.estimators.tuned import _Tuned
from jaxsvm.evaluation.quality import ndcg
from jaxsvm.selection import landmarks

GENERATOR = np.random.default_rng(0)
QUERIES = GENERATOR.permutation(np.arange(240) // 12)
X = GENERATOR.normal(size=(240, 3))
GRADES = np.digitize(X[:, 0] - X[:, 1] + 0.5 * GENERATOR.normal(size=240), [-0.5, 0.5, 1.5])
# A level for each query, which would mislead a model that compared across them.
X[:, 0] += QUERIES % 5 * 3


@pytest.fixture
def command(run):
    dump_svmlight_file(X, GRADES, "ranks.svm", query_id=QUERIES, zero_based=False)
    table = pd.DataFrame(X, columns=list("abc")).assign(grade=GRADES)
    spellings = [f"Topic {q}" if k % 2 else f" topic {q}" for k, q in enumerate(QUERIES)]
    table.assign(Query_ID=spellings).to_csv("ranks.csv", index=False)
    table.to_csv("bare.csv", index=False)
    return run


def result_of(command, line):
    status, out, err = command(f"{line} --json")
    assert status == 0, err
    return json.loads(out)


def test_a_rankings_metrics_are_those_of_its_predictions(command):
    result = result_of(
        command, "fit ranks.svm --type rank -C 0.5 --tol 1e-10 --test ranks.svm --out model"
    )
    scores = np.array(command("predict model ranks.svm")[1].split(), float)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    assert_allclose(
        scores,
        jaxsvm.RankSVM(0.5, tol=1e-10).fit(scaled, GRADES, QUERIES).predict(scaled),
        atol=1e-4,
    )
    pairs = [
        scores[i] > scores[j]
        for i, j in itertools.permutations(range(240), 2)
        if QUERIES[i] == QUERIES[j] and GRADES[i] > GRADES[j]
    ]
    by_query = [values[np.argsort(QUERIES)].reshape(20, 12) for values in (GRADES, scores)]
    expected = [np.mean(pairs), *(metrics.ndcg_score(*by_query, k=k) for k in (None, 10))]
    assert_allclose(list(result["test_metrics"].values()), expected)
    assert_allclose(result["test_error"], 1 - np.mean(pairs))


def test_ndcg_shares_gains_in_a_tie_and_skips_a_query_with_none():
    grades, scores = np.array([[2, 0, 1, 0], [0, 0, 0, 0]]), np.array([[1, 1, 0, 3], [1, 2, 3, 4]])
    found = ndcg(grades.ravel(), scores.ravel(), np.arange(8) // 4, 2)
    assert_allclose(found, metrics.ndcg_score(grades[:1], scores[:1], k=2))


def test_tuning_holds_out_whole_queries_from_either_kind_of_file(command):
    files = ("ranks.svm", "ranks.csv --refit --out model", "ranks.csv --query 5 --label grade")
    first, *others = (result_of(command, f"tune {file} --type rank") for file in files)
    assert (first["n_test"], first["n_test_queries"], first["n_train_queries"]) == (60, 5, 15)
    assert first["test_error"] < 0.15
    assert first["points_tried"] > 2
    for other in others:
        assert_allclose(other["test_error"], first["test_error"])
        assert_allclose(other["params"]["C"], first["params"]["C"])
    assert command("predict model bare.csv")[1] == command("predict model ranks.csv")[1]
    assert "pairwise accuracy" in command("fit ranks.csv --type rank")[1]


@pytest.mark.filterwarnings("default:qid")
def test_other_types_say_that_they_ignore_qid(command):
    assert "qid is ignored" in command("fit ranks.svm --landmarks 5")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit bare.csv --type rank", "name the column of queries with --query"),
        ("fit gaps.svm --type rank", "needs a qid"),
        ("fit gaps.csv --type rank", "line 3, 'qid': the query is missing"),
        ("fit ranks.svm --type rank --query 1", "not to a LIBSVM file"),
        ("fit ranks.csv --type rank --label 5", "both --label and --query"),
        ("tune one.svm --type rank", "needs two queries"),
        ("tune ranks.svm --type rank --scoring f1", "--scoring needs --type"),
        ("fit ranks.csv --query 5", "--query needs --type rank"),
        ("fit bare.csv --landmarks 0", "from 1 to 10000"),
        ("fit bare.csv --landmarks 9 --kernel linear", "--landmarks needs --kernel"),
        ("tune bare.csv --landmarks 9 --probability", "not both"),
    ],
)
def test_mistakes(command, tmp_path, line, message):
    (tmp_path / "gaps.svm").write_text("1 qid:1 1:1\n0 1:2\n")
    (tmp_path / "one.svm").write_text("1 qid:1 1:1\n0 qid:1 1:2\n")
    (tmp_path / "gaps.csv").write_text("qid,a,y\n1,1,1\n,2,0\n")
    status, _, err = command(line)
    assert status != 0
    assert message in err


@pytest.mark.parametrize("flags", ["train.csv", "curve.csv --type svr", "rare.csv --scoring f1"])
def test_landmarks_tune_on_a_sample_and_fit_all_the_rows(command, monkeypatch, flags):
    rare = pd.read_csv("train.csv")
    rare.assign(y=np.where(rare["y"] == "=a", "rare", "usual")).to_csv("rare.csv", index=False)
    monkeypatch.setattr(landmarks, "SAMPLE", 64)
    sizes, fit = [], _Tuned._fit
    monkeypatch.setattr(_Tuned, "_fit", lambda *a: sizes.append(len(a[2])) or fit(*a))
    result = result_of(command, f"tune {flags} --kernel rbf --landmarks 40 --out model")
    exact = result_of(command, f"tune {flags} --kernel rbf")
    assert sizes[0] == 64 < sizes[1] == result["n_train"]
    assert (result["n_landmarks"], result["n_support"], result["n_refit"]) == (40, None, 128)
    assert result["train_error"] < exact["train_error"] + 0.05  # a third of them were not sampled
    assert type(jaxsvm.load("model").estimator).__name__.startswith("Nystrom")
