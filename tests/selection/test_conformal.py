"""Prediction intervals, on noise whose size and shape are known."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm import SVR, TunedSVR, evaluation
from jaxsvm.selection.conformal import HeldOut, Intervals
from tests.problems import rbf


def noisy(n, seed):
    """The noise is skewed, and grows tenfold along a column that says nothing of the mean."""
    generator = np.random.default_rng(seed)
    X = generator.uniform(size=(n, 3))
    return X, 5 * X[:, 0] + (0.1 + X[:, 1]) * (generator.gamma(4, 0.5, n) - 2)


(X, Y), (NEW, TRUTH) = noisy(500, 0), noisy(2000, 1)


def covers(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "linear"},
        {"kernel": "auto"},
        {"quantile": 0.8},
        {"n_landmarks": 30},
        {"cv": RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)},
    ],
    ids=lambda options: next(iter(options), "rbf"),
)
def test_intervals_cover_quiet_and_noisy_rows_alike(options):
    tuned = TunedSVR(max_steps=1, random_state=0, **options).fit(X, Y)
    wide, narrow = tuned.predict_interval(NEW), tuned.predict_interval(NEW, level=0.5)
    assert 0.86 < covers(wide, TRUTH).mean() < 0.94
    assert 0.44 < covers(narrow, TRUTH).mean() < 0.58
    assert (np.diff(np.column_stack([wide[:, 0], narrow, wide[:, 1]])) > 0).all()
    is_quiet, is_noisy, widths = NEW[:, 1] < 0.25, NEW[:, 1] > 0.75, np.diff(wide)
    assert covers(wide, TRUTH)[is_noisy].mean() > 0.83
    assert widths[is_noisy].mean() > 2.3 * widths[is_quiet].mean()
    # The true central intervals are 1.9 wide on average.
    assert widths.mean() < 2.3


def test_every_way_to_keep_a_model_or_give_rows_agrees(tmp_path):
    frame, rows = (pd.DataFrame(part, columns=["a", "b", "c"]) for part in (X[:128], NEW[:20]))
    model = make_pipeline(jaxsvm.TableEncoder(), TunedSVR(max_steps=0)).fit(frame, Y[:128])
    expected = model[-1].predict_interval(features := model[0].transform(rows), 0.8)
    jaxsvm.save(model, tmp_path / "model")
    for own in (model, jaxsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(evaluation.predict_interval(own, pl.from_pandas(rows), 0.8), expected)
    assert_allclose(model[-1].predict_interval(sparse.csr_array(features), 0.8), expected)
    assert_allclose(model[-1].predict_interval(features[7:8], 0.8), expected[7:8])
    found = evaluation.report(model, None, (rows, TRUTH[:20]))["prediction_interval"]
    assert found["coverage"] == covers(evaluation.predict_interval(model, rows), TRUTH[:20]).mean()


def test_intervals_follow_the_targets_units_and_a_precomputed_kernel():
    K, new = rbf(X[:200], X[:200], 1), rbf(NEW, X[:200], 1)
    found = [
        TunedSVR("precomputed", max_steps=0, cv=KFold(5)).fit(K, y).predict_interval(new)
        for y in (Y[:200], 1e4 * Y[:200] + 1e6)
    ]
    assert covers(found[0], TRUTH).mean() > 0.83
    assert_allclose((found[1] - 1e6) / 1e4, found[0], atol=0.1)


def test_folds_by_group_give_intervals_for_new_groups():
    def patients(count, seed):
        generator, groups = np.random.default_rng(seed), np.repeat(np.arange(count), 4)
        traits, offsets = generator.normal(size=(count, 3)), generator.normal(size=count)
        rows = traits[groups] + 0.01 * generator.normal(size=(len(groups), 3))
        return (
            rows,
            2 * rows[:, 0] + offsets[groups] + 0.05 * generator.normal(size=len(rows)),
            groups,
        )

    (rows, y, groups), (new, truth, _) = patients(200, 0), patients(400, 1)
    by_group = TunedSVR(cv=evaluation.GroupFolds(), max_steps=1).fit(rows, y, groups=groups)
    by_row = TunedSVR(cv=KFold(5, shuffle=True, random_state=0), max_steps=1).fit(rows, y)
    assert covers(by_group.predict_interval(new), truth).mean() > 0.83
    assert covers(by_row.predict_interval(new), truth).mean() < 0.75


def test_the_ends_are_order_statistics_and_a_weight_counts_copies():
    svm, errors = SVR().fit(X[:9], Y[:9]), np.array([3.0, -4, 1, -1, 0, 2, -2, 5, -3])
    held, weights = HeldOut(np.arange(9), Y[:9] - errors), np.ones(9)

    def ends(weights, level):
        found = Intervals.of(svm, X[:9], Y[:9], weights, held).around(svm, NEW[:1], level)
        return found[0] - svm.predict(NEW[:1])

    assert_allclose([ends(weights, 0.8), ends(weights / 9, 0.6)], [[-4, 5], [-3, 3]], atol=0.01)
    assert_allclose(ends(np.array([1, 0, 1, 1, 1, 1, 1, 2, 1]), 0.6), [-2, 5], atol=0.01)
    with pytest.warns(UserWarning, match=r"9 held-out rows are too few.*takes 19"):
        assert ends(weights, 0.9).tolist() == [-np.inf, np.inf]


@pytest.mark.filterwarnings("ignore:The tuned model")
def test_odd_targets_and_bad_input():
    tuned = TunedSVR(max_steps=0).fit(X[:60], np.full(60, 3.0))
    assert_allclose(tuned.predict_interval(NEW[:2]), 3, atol=0.2)
    for level in (0, 1, 90, np.nan, "0.9"):
        with pytest.raises(ValueError, match="level must be above 0 and under 1"):
            tuned.predict_interval(NEW, level)
    with pytest.raises(TypeError, match="Only a TunedSVR"):
        evaluation.predict_interval(SVR().fit(X[:9], Y[:9]), NEW)
    tuned._intervals = None
    with pytest.raises(ValueError, match="Tune it again"):
        tuned.predict_interval(NEW)
