"""The estimators that choose their own hyperparameters."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsvm
from jaxsvm import SweepCV, TunedSVC, TunedSVR
from jaxsvm.estimators import search
from tests.estimators.test_like_scikit_learn import run_check
from tests.problems import ROWS, classes, curve


def stripes(n=ROWS, seed=0):
    """Only the first feature matters, and on a finer scale than the default kernel's."""
    X = np.random.default_rng(seed).uniform(-1, 1, (n, 3)) * [1, 0.3, 0.3]
    return X, np.sin(7 * X[:, 0]) > 0


X, Y = stripes()
TEST = stripes(1024, seed=1)


@parametrize_with_checks([TunedSVC(max_steps=1, cv=2), TunedSVR(max_steps=1, cv=2)])
def test_estimator_checks(estimator, check):
    run_check(estimator, check)


def test_tuning_beats_the_default_at_any_scale():
    tuned = TunedSVC(random_state=1).fit(X, Y)
    assert tuned.score(*TEST) > jaxsvm.SVC().fit(X, Y).score(*TEST) + 0.1
    assert tuned.best_loss_ == min(record["loss"] for record in tuned.history_)
    assert TunedSVC(random_state=1).fit(X, Y).history_ == tuned.history_
    params = tuned.best_params_
    assert_allclose(params["gamma"], 0.5 / params["sigma"] ** 2)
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
    assert {"C", "epsilon", "gamma", "sigma"} == set(large.best_params_)


def test_discrete_choices_in_a_pipeline():
    rows = classes(spread=3)[0]
    y = (rows - rows.mean(axis=0))[:, :2].prod(axis=1) > 0
    model = make_pipeline(StandardScaler(), TunedSVC(["linear", "poly"], degree=[1, 2])).fit(
        rows, y
    )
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


# Where LIBSVM is a truth: a larger C shows its float32 kernel, and at a smaller one rounding can
# leave it a free support vector, which moves its bias to an end of the interval.
GRID = {"C": [10, 1, 100], "gamma": [0.05, "scale"]}
SEARCHES = {
    "binary": ("SVC", classes(), {}, {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc"}, {}),
    "classes": ("SVC", classes(4), {"break_ties": False}, {"scoring": "f1_macro"}, {}),
    "balanced": ("SVC", (X, X[:, 0] > 0.6), {"class_weight": "balanced"}, {}, {}),
    "regression": ("SVR", curve(), {}, {"cv": GroupKFold(3)}, {"groups": np.arange(ROWS) % 7}),
    "unbatched": ("NuSVR", curve(), {}, {"cv": 2}, {}),
}


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("case", SEARCHES)
def test_sweep_gives_the_grid_search(case, in_pipeline):
    name, data, arguments, options, fit_options = SEARCHES[case]
    results = []
    for module, searcher in ((jaxsvm, SweepCV), (sklearn.svm, GridSearchCV)):
        model, grid = getattr(module, name)(tol=1e-6, **arguments), GRID
        if in_pipeline:
            model = make_pipeline(StandardScaler(), model)
            grid = {f"{name.lower()}__{key}": values for key, values in GRID.items()}
        results.append(searcher(model, grid, **options).fit(*data, **fit_options))
    ours, peer = results
    assert set(ours.cv_results_) == set(peer.cv_results_)
    for key in (key for key in peer.cv_results_ if "_test_" in key and "rank" not in key):
        assert_allclose(ours.cv_results_[key], peer.cv_results_[key], atol=2e-3, err_msg=key)
    assert ours.best_params_ == peer.best_params_
    assert_allclose(
        [ours.best_score_, ours.score(*data)], [peer.best_score_, peer.score(*data)], atol=1e-3
    )


def test_sweep_with_weights_equals_fitting_one_at_a_time():
    (rows, y), weights = classes(3), np.arange(ROWS) % 4
    ours, plain = (
        s(jaxsvm.SVC(tol=1e-8), GRID).fit(rows, y, sample_weight=weights)
        for s in (SweepCV, GridSearchCV)
    )
    assert_array_equal(ours.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
