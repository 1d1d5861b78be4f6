"""Explanations, against exact Shapley values and against one another."""

import itertools
import math
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as reference
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import jaxsvm
from jaxsvm import SVC, SVR, TableEncoder, kernels
from jaxsvm.evaluation import explain, explanations
from tests.problems import classes, curve, rbf, table

(X, Y), NEW = curve(), curve(seed=1)[0][:12]
Y = Y + 0.5 * X[:, 0] * X[:, 1]
TABLE = pd.DataFrame({"site": np.resize(["north", "south", "east"], 128), "dose": X[:, 1]})
TABLE["noise"], TARGET = X[:, 2], 3 * TABLE.dose + 2 * (TABLE.site == "east")


def shapley_values(score, rows, background):
    """By their definition: the weighted gains of a column over every set of the others."""
    width, worth = rows.shape[1], {}
    for taken in itertools.product([False, True], repeat=width):
        mixed = np.where(taken, rows[:, None], background).reshape(-1, width)
        worth[taken] = score(mixed).reshape(len(rows), -1).mean(axis=1)
    values = np.zeros(rows.shape)
    for taken, k in itertools.product(worth, range(width)):
        if not taken[k]:
            gain = worth[*taken[:k], True, *taken[k + 1 :]] - worth[taken]
            values[:, k] += gain / (width * math.comb(width - 1, sum(taken)))
    return values


def assert_adds_up(found, scores):
    assert_allclose(found.contributions.sum(axis=1) + found.baseline, scores, atol=1e-9)
    assert_allclose(found.scores, scores, atol=1e-9)


def distance(found, truth):
    return np.linalg.norm(found.contributions - truth) / np.linalg.norm(truth)


# Each with how far its parts may be from Shapley's. A straight path shares only the joint effect of
# two columns as he does, which is all that a quadratic has.
KERNELS = {
    "linear": ("linear", 1e-9),
    "quadratic": (kernels.Polynomial(2), 1e-9),
    "rbf": (kernels.RBF(2.0), 0.15),
    "kinks": (0.5 * kernels.Laplacian(0.2) + kernels.Exponential([2.0, 2.0, 3.0]), 0.03),
    "own": (kernels.Custom(lambda _, x, z: jnp.exp(-jnp.linalg.norm(x - z) / 4)), 0.15),
    "steps": (kernels.Custom(lambda _, x, z: jnp.prod(1.0 + (x * z > 0))), 0.03),
    "network": (kernels.Mapped(lambda row: jnp.tanh(row / 3), kernels.RBF(1.0)), 0.15),
    "callable": (Matern(3.0), 0.03),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_parts_add_up_and_are_near_the_shapley_values(name):
    kernel, most = KERNELS[name]
    svm = SVR(kernel=kernel, C=3).fit(X, Y)
    found = explain(svm, NEW, X[:16])
    assert_adds_up(found, svm.predict(NEW))
    assert_allclose(found.baseline, svm.predict(X[:16]).mean())
    assert distance(found, shapley_values(svm.predict, NEW, X[:16])) < most
    # By default, the model's own rows stand for all of training.
    assert_adds_up(found := explain(svm, NEW), svm.predict(NEW))
    assert distance(found, shapley_values(svm.predict, NEW, X)) < 0.25
    assert_allclose(explain(svm, NEW[5:6]).contributions, found.contributions[5:6], atol=1e-9)


def test_training_rows_and_far_rows_have_parts():
    svm, rows = SVR(kernel=kernels.RBF(2.0)).fit(X, Y), np.vstack([X[:40], [0, 1e9, 0]])
    assert_adds_up(explain(svm, rows), svm.predict(rows))
    flat = SVR(epsilon=100).fit(X, Y)  # it has no support vector
    assert_adds_up(found := explain(flat, NEW), flat.predict(NEW))
    assert found.largest(0, 3) == []


ROWS, LABELS = classes()
ESTIMATORS = {
    "svc": SVC(),
    "calibrated": SVC(probability=True, class_weight={1: 3}, threshold=0.2, random_state=0),
    "nu": jaxsvm.NuSVC(),
    "one class": jaxsvm.OneClassSVM(),
    "primal": jaxsvm.LinearSVC(),
    "landmarks": jaxsvm.NystromSVR(n_landmarks=20, random_state=0),
    "tuned": jaxsvm.TunedSVC("auto", scoring="f1", max_steps=0, random_state=0),
    "search": GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_way_to_keep_a_model_or_give_rows_agrees(name, tmp_path):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    model, rows = clone(ESTIMATORS[name]).fit(frame, LABELS), frame[20:30]
    found = explain(model, rows)
    assert_adds_up(found, getattr(model, "decision_function", model.predict)(rows))
    assert (list(found.contributions), list(found.contributions.index)) == (
        list(rows),
        [*rows.index],
    )
    kept = [pickle.loads(pickle.dumps(model))]
    if name != "search":
        jaxsvm.save(model, tmp_path / "model")
        kept.append(jaxsvm.load(tmp_path / "model"))
    others = [explain(own, rows) for own in kept]
    others += [
        explain(model, own) for own in (pl.from_pandas(rows), pa.table(rows.to_dict("list")))
    ]
    for other in others:
        assert list(other.contributions) == list(rows)
        assert_allclose(other.contributions, found.contributions, atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_more_classes_explain_the_predicted_ones_margin(kernel):
    rows, y = classes(4)
    names = np.array(["d", "a", "c", "b"])[y]
    svm = SVC(kernel=kernel, decision_function_shape="ovo").fit(rows, names)
    pairs = np.full((len(rows), 4, 4), np.inf)
    first, second = np.triu_indices(4, 1)
    pairs[:, first, second] = svm.decision_function(rows)
    pairs[:, second, first] = -svm.decision_function(rows)
    leads = pairs[np.arange(len(rows)), np.searchsorted(svm.classes_, svm.predict(rows))]
    assert_adds_up(found := explain(svm, rows), leads.min(axis=1))
    assert found.classes == list(zip(svm.predict(rows), svm.classes_[leads.argmin(1)], strict=True))

    against_rest = jaxsvm.LinearSVC() if kernel == "linear" else jaxsvm.NystromSVC(n_landmarks=20)
    scores = np.sort(against_rest.fit(rows, names).decision_function(rows))
    assert_adds_up(explain(against_rest, rows), scores[:, -1] - scores[:, -2])


def test_a_functions_model(x64):
    kernel, signs, y = kernels.RBF(1.0), 2.0 * LABELS - 1, classes(3)[1]
    for model in (jaxsvm.fit_svc(kernel, ROWS, signs), jaxsvm.fit_linear(ROWS, signs)):
        assert_adds_up(explain(model, NEW), model.decision_function(NEW))
    model = jaxsvm.fit_multiclass(kernel, ROWS, y)
    margins = model.decision_function(NEW, "margin")[np.arange(len(NEW)), model.predict(NEW)]
    assert_adds_up(explain(model, NEW), margins)
    with pytest.raises(ValueError, match="X has 2 columns"):
        explain(model, NEW[:, :2])


def test_a_precomputed_kernels_columns_are_the_training_rows():
    svm, K = SVR(kernel="precomputed").fit(rbf(X, X, 0.5), Y), rbf(NEW, X, 0.5)
    found = explain(svm, K)
    assert_allclose(
        found.contributions[found.columns[svm.support_]], K[:, svm.support_] * svm.dual_coef_
    )
    assert_adds_up(found, svm.predict(K))


BY_COLUMN = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
STEPS = {
    "encoder": [TableEncoder()],
    "frames": [TableEncoder().set_output(transform="pandas")],
    "other encoder": [BY_COLUMN],
    "selection": [BY_COLUMN, SelectKBest(f_regression, k=4)],
    "mixing": [TableEncoder(), PCA(4)],
    "function": [FunctionTransformer(lambda rows: rows.assign(dose=-rows.dose)), TableEncoder()],
}


@pytest.mark.parametrize("name", STEPS)
def test_a_category_is_one_column_in_any_pipeline(name):
    model = make_pipeline(*map(clone, STEPS[name]), SVR(kernel="linear", C=100, epsilon=0.01))
    model.fit(TABLE, TARGET)
    rows, background = TABLE[100:], TABLE[:60]
    found = explain(model, rows, background)
    assert_adds_up(found, model.predict(rows))
    truth = {
        "site": 2 * (rows.site == "east") - 2 / 3,
        "dose": 3 * (rows.dose - background.dose.mean()),
    }
    assert_allclose(found.contributions, pd.DataFrame(truth).assign(noise=0.0), atol=0.05)
    assert list(found.contributions) == list(TABLE)
    if name == "function":
        with pytest.raises(ValueError, match=r"traced back through TableEncoder.*background"):
            explain(model, rows)
    else:
        assert_adds_up(explain(model, rows), model.predict(rows))


def test_a_table_keeps_its_own_columns():
    frame, y = table()
    model = make_pipeline(TableEncoder(), SVC(C=10)).fit(frame, y)
    rows = frame[frame.columns[::-1]].assign(unknown=1)[:40]
    found = explain(model, rows)
    assert_adds_up(found, model.decision_function(rows))
    assert list(found.contributions) == list(rows)
    sizes = found.contributions.abs().mean()
    assert (set(sizes.nlargest(2).index), sizes["unknown"]) == ({"plan", "joined"}, 0)
    assert (found.classes[0], repr(found)) == (
        ("stays", "leaves"),
        "Explanation(40 rows × 6 columns)",
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf", "tanimoto"])
def test_wide_sparse_rows_equal_their_dense_form(kernel, monkeypatch):
    bits = np.random.default_rng(0).random((80, 700)) < 0.01
    bits[:, 5] = y = np.arange(80) % 2
    rows = sparse.csr_array(bits, dtype=float)
    svm = SVC(kernel=kernel, C=10, tol=1e-9).fit(rows, y)
    found = explain(svm, rows[:4])
    assert_adds_up(found, svm.decision_function(rows[:4]))
    assert {found.largest(row, 1)[0][0] for row in range(4)} == {"x5"}
    assert_allclose(explain(svm, bits[:4]).contributions, found.contributions, atol=1e-9)
    monkeypatch.setattr(explanations, "MAX_DENSE_CELLS", 0)
    thin = explain(svm, rows[:4]).contributions
    assert thin.sparse.density < 0.5
    assert_array_equal(thin.sparse.to_dense(), found.contributions)


def test_a_documents_columns_are_its_words():
    texts = [f"{mood} {thing}" for mood in ("good", "bad") for thing in ("film", "book", "meal")]
    model = make_pipeline(TfidfVectorizer(), SVC(kernel="linear")).fit(texts, [1, 1, 1, 0, 0, 0])
    found = explain(model, ["good good film"])
    assert_adds_up(found, model.decision_function(["good good film"]))
    assert found.largest(0, 1)[0][0] == "good"

    # A table's text is one column, and a feature may have another column's name.
    frame = pd.DataFrame({"text": texts, "a": list("bcbcbc"), "a_b": 0.0, "d": list("eeefff")})
    parts = (TfidfVectorizer(), "text"), (OneHotEncoder(), ["a", "d"]), ("passthrough", [2])
    model = make_pipeline(make_column_transformer(*parts), SVR(kernel="linear"))
    found = explain(model.fit(frame, [1, 3, 1, 2, 0, 2]), frame)
    assert_adds_up(found, model.predict(frame))
    assert found.contributions.any().to_dict() == {"text": True, "a": True, "a_b": False, "d": True}


def test_bad_input():
    with pytest.raises(TypeError, match="needs a jaxsvm model"):
        explain(reference.SVR().fit(X, Y), NEW)
    with pytest.raises(ValueError, match="not fitted"):
        explain(SVR(), NEW)
    for rows, background in ((NEW[:, :2], None), (NEW, X[:, :2]), (NEW * np.nan, None)):
        with pytest.raises(ValueError, match=r"2 features|NaN"):
            explain(SVR().fit(X, Y), rows, background)
