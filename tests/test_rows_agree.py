"""Every way to give rows, to every function that takes them, against a NumPy matrix."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm import evaluation, kernels
from jaxsvm.cli import main

NAMES = ["batch", "flag", "level", "rate"]
ROWS, TRAIN = 96, 64
TIGHT = {"tol": 1e-8}


def generated(seed):
    """Rows with many zeros, a column of groups, and a number of distinct rows that varies."""
    generator = np.random.default_rng(seed)
    n_distinct = (ROWS, 12, 48)[seed % 3]
    measured = generator.normal(size=(ROWS, 2)).round(3) * (generator.random((ROWS, 2)) < 0.7)
    table = np.c_[np.arange(ROWS) % 12, generator.integers(2, size=ROWS), measured]
    X = table[generator.permutation(ROWS) % n_distinct]
    return X, X[:, 2] + X[:, 1] + np.sin(X[:, 0]) + 0.2 * generator.normal(size=ROWS)


def as_frame(X):
    return pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1])


def columns_of(X):
    return dict(zip(NAMES, X.T, strict=True))


FORMS = {
    "csr": sparse.csr_array,
    "coo": sparse.coo_matrix,
    "pandas": as_frame,
    "polars": lambda X: pytest.importorskip("polars").DataFrame(columns_of(X)),
    "arrow": lambda X: pytest.importorskip("pyarrow").table(columns_of(X)),
}


def classes_of(y):
    return np.where(y > np.median(y), "high", "low")


def evaluated(model, form, X, y, *queries):
    """What the model, fitted on the first rows, and `evaluation` say of the others."""
    train, test = (
        (form(X[part]), y[part], *(own[part] for own in queries))
        for part in (slice(TRAIN), slice(TRAIN, None))
    )
    model.fit(*train)
    methods = ("decision_function", "predict_proba", "predict")
    outputs = [getattr(model, name)(test[0]) for name in methods if hasattr(model, name)]
    outputs.append(evaluation.explain(model, test[0]).contributions.to_numpy())
    outputs += [model.predict_interval(test[0], 0.8)] if hasattr(model, "predict_interval") else []
    shares = evaluation.importances(model, test[0], NAMES)
    return outputs, evaluation.report(model, train, test), shares


def classifier(make):
    return lambda form, X, y: evaluated(make(), form, X, classes_of(y))


def on_numbers(make):
    return lambda form, X, y: evaluated(make(), form, X, y)


def ranker(make):
    return lambda form, X, y: evaluated(make(), form, X, y.round(), np.arange(ROWS) % 4)


def leaks(form, X, y):
    errors, leak = evaluation.check_leaks(jaxsvm.SVR(**TIGHT), form(X), y)
    assert errors
    return list(errors.values()), leak and leak.kind


def folds(form, X, y):
    splitters = evaluation.GroupFolds(3), evaluation.TimeFolds(3)
    return [list(splitter.split(form(X), y, X[:, 0])) for splitter in splitters]


def function(fit, targets):
    def scores(form, X, y):
        with jax.enable_x64(True):
            model = fit(kernels.RBF(2.0), form(X[:TRAIN]), targets(y[:TRAIN]), **TIGHT)
            model = getattr(model, "model", model)
            return getattr(model, "decision_function", model.predict)(form(X[TRAIN:]))

    return scores


def signs(y):
    return np.where(y > np.median(y), 1, -1)


def swept(form, X, y):
    with jax.enable_x64(True):
        return jaxsvm.sweep([kernels.RBF(2.0)], form(X), signs(y), [1.0, 3.0], cv=2, **TIGHT).loss


TUNING = {"max_steps": 1, "cv": 2, **TIGHT}
LANDMARKS = {"n_landmarks": 16, "random_state": 0, **TIGHT}
JOBS = {
    "SVC": classifier(lambda: jaxsvm.SVC(probability=True, **TIGHT)),
    "NuSVC": classifier(lambda: jaxsvm.NuSVC(nu=0.7, **TIGHT)),
    "SVR": on_numbers(lambda: jaxsvm.SVR(**TIGHT)),
    "NuSVR": on_numbers(lambda: jaxsvm.NuSVR(**TIGHT)),
    "OneClassSVM": on_numbers(lambda: jaxsvm.OneClassSVM(**TIGHT)),
    "LinearSVC": classifier(lambda: jaxsvm.LinearSVC(**TIGHT)),
    "LinearSVR": on_numbers(lambda: jaxsvm.LinearSVR(**TIGHT)),
    "NystromSVC": classifier(lambda: jaxsvm.NystromSVC(**LANDMARKS)),
    "NystromSVR": on_numbers(lambda: jaxsvm.NystromSVR(**LANDMARKS)),
    "RankSVM": ranker(lambda: jaxsvm.RankSVM(**TIGHT)),
    "TunedSVC": classifier(lambda: jaxsvm.TunedSVC(**TUNING)),
    "TunedSVR": on_numbers(lambda: jaxsvm.TunedSVR(**TUNING)),
    "TunedOneClassSVM": on_numbers(lambda: jaxsvm.TunedOneClassSVM(cv=2, **TIGHT)),
    "TunedRankSVM": ranker(lambda: jaxsvm.TunedRankSVM(cv=2, **TIGHT)),
    "SweepCV": on_numbers(lambda: jaxsvm.SweepCV(jaxsvm.SVR(**TIGHT), {"C": [1, 5]}, cv=2)),
    "fit_svc": function(jaxsvm.fit_svc, signs),
    "fit_svr": function(jaxsvm.fit_svr, np.asarray),
    "fit_multiclass": function(jaxsvm.fit_multiclass, lambda y: np.digitize(y, [0, 1])),
    "tune": function(lambda *given, tol: jaxsvm.tune(*given, **TUNING), signs),
    "sweep": swept,
    "copies": lambda form, X, y: evaluation.copies(form(X), classes_of(y)),
    "check_leaks": leaks,
    "folds": folds,
}


def assert_same(found, expected):
    """Numbers are close, and all else is equal, at any depth."""
    (leaves, structure), (others, expected_structure) = map(jax.tree.flatten, (found, expected))
    assert structure == expected_structure
    for leaf, other in zip(map(np.asarray, leaves), map(np.asarray, others), strict=True):
        if other.dtype.kind == "f":
            assert_allclose(leaf, other, rtol=1e-4, atol=1e-4)
        else:
            assert leaf.tolist() == other.tolist()


@pytest.fixture(scope="module", params=JOBS)
def job(request):
    """A job, its rows, and its result on a matrix. The jobs take the kinds of table in turn."""
    X, y = generated(list(JOBS).index(request.param))
    return JOBS[request.param], X, y, JOBS[request.param](np.asarray, X, y)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_matrix_result(job, form):
    run, X, y, expected = job
    assert_same(run(FORMS[form], X, y), expected)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow"])
def test_a_pipeline_takes_every_table(form):
    run = on_numbers(lambda: make_pipeline(jaxsvm.TableEncoder(), jaxsvm.SVR(**TIGHT)))
    X, y = generated(3)
    (outputs, report, shares), expected = run(FORMS[form], X, y), run(as_frame, X, y)
    assert_same((outputs, report, shares), expected)
    assert report["test_error"] < report["baseline_error"]


@pytest.mark.parametrize("seed", range(3))
def test_a_saved_model_takes_a_file_and_every_table(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    X, y = generated(seed)
    as_frame(X).assign(y=classes_of(y)).to_csv("rows.csv", index=False)
    assert main(["fit", "rows.csv", "--probability", "--no-leak-check", "--out", "model"]) == 0
    model, y = jaxsvm.load("model"), classes_of(y)

    def results(rows):
        report = evaluation.report(model, (rows, y), (rows, y))
        assert report["test_error"] == pytest.approx(1 - model.score(rows, y))
        check = evaluation.check_leaks(model, rows, y, as_frame(X))
        parts = evaluation.explain(model, rows).contributions.to_numpy()
        answers = model.predict_proba(rows), parts, evaluation.moved_columns(model, rows)
        return answers, report, evaluation.importances(model, rows), tuple(check)

    expected = results("rows.csv")
    for form in (np.asarray, FORMS["pandas"], FORMS["polars"], FORMS["arrow"]):
        assert_same(results(form(X)), expected)
    with pytest.raises(TypeError, match="not a sparse matrix"):
        results(sparse.csr_array(X))


def test_a_model_of_a_sparse_file_takes_it_and_any_matrix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    X, y = generated(0)
    dump_svmlight_file(X, y, "rows.txt", zero_based=False)
    assert main(["fit", "rows.txt", "--type", "svr", "--out", "model"]) == 0
    model = jaxsvm.load("model")

    def results(rows):
        report = evaluation.report(model, None, (rows, y))
        parts = evaluation.explain(model, rows).contributions.to_numpy()
        return report, parts, evaluation.importances(model, rows)

    expected = results("rows.txt")
    for form in (np.asarray, *FORMS.values()):
        assert_same(results(form(X)), expected)
