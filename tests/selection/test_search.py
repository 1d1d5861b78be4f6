"""The estimators that choose their own hyperparameters."""

import doctest
import os

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsvm
from jaxsvm import SVC, TunedSVC, TunedSVR
from jaxsvm.estimators import base
from jaxsvm.fitting.exact import ExactFit
from jaxsvm.runtime.threads import n_threads
from jaxsvm.selection import search
from tests.estimators.test_like_scikit_learn import run_check
from tests.problems import ROWS, classes, curve


def stripes(n=ROWS, seed=0):
    """Only the first feature matters, and on a finer scale than the default kernel's."""
    X = np.random.default_rng(seed).uniform(-1, 1, (n, 3)) * [1, 0.3, 0.3]
    return X, np.sin(7 * X[:, 0]) > 0


X, Y = stripes()
TEST = stripes(1024, seed=1)
on_noise = pytest.mark.filterwarnings("ignore:The tuned model .*no better than a constant")


@on_noise
@parametrize_with_checks([TunedSVC(max_steps=1, cv=2), TunedSVR(max_steps=1, cv=2)])
def test_estimator_checks(estimator, check):
    run_check(estimator, check)


def test_tuning_beats_the_default_at_any_scale():
    tuned = TunedSVC(random_state=1).fit(X, Y)
    assert tuned.score(*TEST) > jaxsvm.SVC().fit(X, Y).score(*TEST) + 0.1
    assert tuned.best_loss_ == min(record["loss"] for record in tuned.history_)
    assert TunedSVC(random_state=1).fit(X, Y).history_ == tuned.history_
    params = tuned.best_params_
    best = min(tuned.history_, key=lambda record: record["loss"])
    assert_allclose(params["gamma"], 0.5 / best["sigma"] ** 2)
    peer = sklearn.svm.SVC(C=params["C"], gamma=params["gamma"]).fit(X, Y)
    assert_allclose(tuned.decision_function(X), peer.decision_function(X), atol=0.02)
    for scale in (1e-6, 1e6):
        rescaled = TunedSVC(random_state=1).fit(scale * X, Y)
        assert_allclose(rescaled.best_loss_, tuned.best_loss_, rtol=0.05)


def test_widths_find_the_feature_that_matters():
    widen = [1, 3.3, 3.3]  # so that the features begin with equal shares
    shared, each = (TunedSVC(per_feature=flag).fit(X * widen, Y) for flag in (False, True))
    assert each.feature_importances_[0] > 0.9
    assert_allclose(each.feature_importances_.sum(), 1)
    assert each.score(TEST[0] * widen, TEST[1]) > shared.score(TEST[0] * widen, TEST[1]) + 0.1


def test_regression_in_the_targets_own_units():
    (rows, y), (new, new_y) = curve(), curve(seed=1)
    # `tol` is in the targets' units too.
    small, large = (TunedSVR(tol=1e-8 * unit).fit(rows, unit * y) for unit in (1, 1e5))
    assert small.score(new, new_y) > jaxsvm.SVR().fit(rows, y).score(new, new_y)
    assert_allclose(large.best_loss_, 1e10 * small.best_loss_, rtol=1e-3)
    assert {"C", "epsilon", "kernel", "gamma", "tol"} == set(small.best_params_)


def test_discrete_choices_in_a_pipeline():
    rows = classes(spread=3)[0]
    y = (rows - rows.mean(axis=0))[:, :2].prod(axis=1) > 0
    tuner = TunedSVC(["linear", "poly"], degree=[1, 2], random_state=5)
    model = make_pipeline(StandardScaler(), tuner).fit(rows, y)
    assert (model[-1].best_params_["kernel"], model[-1].best_params_["degree"]) == ("poly", 2)
    assert model.score(rows, y) > 0.95


def test_balanced_weights_aim_at_balanced_accuracy():
    (rows, y), (new, new_y) = classes(n=220, spread=1.6), classes(n=1024, spread=1.6, seed=1)
    kept = (y == 0) | (np.arange(220) < 30)
    plain, balanced = (
        TunedSVC(class_weight=w).fit(rows[kept], y[kept]) for w in (None, "balanced")
    )
    found = [balanced_accuracy_score(new_y, model.predict(new)) for model in (plain, balanced)]
    assert found[1] > found[0] + 0.03


def test_many_rows_are_sampled(monkeypatch):
    for name, value in (("FIRST_SAMPLE", 40), ("NOT_MANY_MORE", 50)):
        monkeypatch.setattr(search, name, value)
    y = np.where(np.arange(ROWS) < 3, 2, Y)  # a class with fewer rows than folds
    tuned = TunedSVC().fit(X, y)
    assert sorted({record["rows"] for record in tuned.history_}) == [40, ROWS]
    assert tuned.classes_.tolist() == [0, 1, 2]


def test_budget_progress_and_too_few_rows(capsys):
    with pytest.warns(UserWarning, match="untuned"):
        assert TunedSVC(max_time=1e-9).fit(X, Y).score(X, Y) > 0.5
    TunedSVC(verbose=True).fit(X, Y)
    assert "validation loss" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no row to hold out"):
        TunedSVC().fit(X[:2], [0, 1])


@on_noise
@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3, test_size=1),
        PredefinedSplit(np.where(np.arange(ROWS) == 77, 0, -1)),
        ShuffleSplit(2, train_size=4, test_size=100, random_state=0),
    ],
)
def test_a_sample_keeps_both_sides_of_the_splits(cv, monkeypatch):
    for name, value in (("FIRST_SAMPLE", 16), ("NOT_MANY_MORE", 20)):
        monkeypatch.setattr(search, name, value)
    for seed in range(4):
        tuned = TunedSVR(cv=cv, max_steps=0, random_state=seed).fit(*curve())
        assert tuned.history_[0]["rows"] == 16
        assert np.isfinite([record["loss"] for record in tuned.history_]).all()


def test_a_splitter_sees_the_callers_table():
    class ByIndex(KFold):
        def split(self, X, y=None, groups=None):
            yield X.index < 0, X.index >= 0

    frame, early = pd.DataFrame(X, np.arange(ROWS) - 90), np.arange(ROWS) < 90
    found, expected = (
        TunedSVC(cv=cv, max_steps=0).fit(frame, Y).best_loss_
        for cv in (ByIndex(), [(early, ~early)])
    )
    assert found == expected


@sklearn.config_context(enable_metadata_routing=True)
def test_a_group_splitter_gets_its_groups_under_routing():
    groups, tuner = np.arange(ROWS) % 7, TunedSVC(cv=GroupKFold(3), max_steps=0)
    routed = make_pipeline(FunctionTransformer(), clone(tuner)).fit(X, Y, groups=groups)
    assert routed[-1].history_ == tuner.fit(X, Y, groups=groups).history_
    with pytest.raises(ValueError, match="groups"):
        make_pipeline(FunctionTransformer(), TunedSVC()).fit(X, Y, groups=groups)


def test_n_jobs(monkeypatch):
    seen, solve = [], ExactFit.__call__

    def count(**arguments):
        SVC(**arguments).fit(X, Y)
        return seen.pop()

    monkeypatch.setattr(
        ExactFit, "__call__", lambda *a, **k: seen.append(n_threads()) or solve(*a, **k)
    )
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(base, "_cpu_quota", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [count(n_jobs=n) for n in (None, 1, 5, -1, -3)] == [12, 1, 5, 12, 10]
    with joblib.parallel_config(n_jobs=3):
        assert (count(), count(n_jobs=2)) == (3, 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")  # as in one of joblib's workers
    assert count() == 4
    assert TunedSVC(n_jobs=3, max_steps=0).fit(X, Y).best_estimator_.n_jobs == 3
    with pytest.raises(ValueError, match="n_jobs"):
        count(n_jobs=0)


@pytest.mark.parametrize("k", [2, 3])
def test_tuning_makes_no_nan_on_the_way(k):
    rows, y = classes(k)
    expected = jaxsvm.TunedSVC(max_steps=3).fit(rows, y).best_params_
    with jax.debug_nans(True):
        assert jaxsvm.TunedSVC(max_steps=3).fit(rows, y).best_params_ == expected


@pytest.mark.parametrize("tuner", [TunedSVC, TunedSVR])
def test_the_example_in_the_docstring_runs(tuner):
    example = doctest.DocTestParser().get_doctest(tuner.__doc__, {tuner.__name__: tuner}, "", "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert failed == 0 < attempted
