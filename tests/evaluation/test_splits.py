"""Splits that respect groups and times, and the check that finds where they are needed."""

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.model_selection import GroupKFold, cross_val_predict

from jaxsvm import evaluation
from jaxsvm.evaluation.intervals import interval


def visits(seed=0, own_level=2.0):
    """Eight visits by each of 16 patients, who can be told apart by their age."""
    generator = np.random.default_rng(seed)
    patient = generator.permutation(128) // 8
    age, dose = generator.normal(size=16)[patient], generator.normal(size=128)
    y = dose + own_level * generator.normal(size=16)[patient] + 0.2 * generator.normal(size=128)
    height = generator.normal(size=16)[patient]
    names = [f"p{number}" for number in patient]
    return pd.DataFrame({"patient": names, "age": age, "height": height, "dose": dose}), y


@pytest.mark.parametrize("seed", range(10))
def test_groups_are_whole_and_times_are_later(seed):
    generator = np.random.default_rng(seed)
    keys = generator.geometric(0.1, size=generator.integers(60, 200))
    y = keys % 2
    test = evaluation.hold_out(len(y), classes=y, groups=keys, seed=seed)
    assert not set(keys[test]) & set(keys[~test])
    assert set(y[test]) == set(y[~test]) == {0, 1}
    late = evaluation.hold_out(len(y), times=keys)
    assert keys[late].min() > keys[~late].max()
    assert 0.1 < late.mean() <= 0.26

    folds = list(evaluation.GroupFolds(4, stratified=True, seed=seed).split(y, y, keys))
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(y)))
    assert not any(set(keys[train]) & set(keys[held]) for train, held in folds)
    for train, held in evaluation.TimeFolds(4).split(y, y, keys):
        assert_array_equal(train, np.flatnonzero(keys < keys[held].min()))


def test_too_few_groups_or_times_are_refused():
    for folds in (evaluation.GroupFolds(), evaluation.TimeFolds()):
        with pytest.raises(ValueError, match="5 folds need"):
            next(folds.split(np.ones((9, 1)), groups=np.arange(9) % 3))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, pd.DataFrame])
def test_copies_share_a_number(kind):
    assert evaluation.copies(kind([[1.0, 0], [0, 1], [1, 0], [2, 0]])).tolist() == [0, 1, 0, 2]


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=15)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert_allclose(interval(lambda kept: values[kept].mean(), np.arange(15)), expected)


def test_the_leak_check_finds_groups():
    frame, y = visits(2)
    X, svm = frame.iloc[:, 1:].to_numpy(), sklearn.svm.SVR(C=10, gamma=0.3)
    errors, leak = evaluation.check_leaks(svm, X, y, frame)
    by_hand = cross_val_predict(svm, X, y, cv=GroupKFold(4), groups=frame.patient)
    assert (leak.kind, leak.column, leak.error) == ("group", "patient", errors["group patient"])
    assert leak.random_error < 0.3 < 0.6 < min(leak.error, np.mean((by_hand - y) ** 2) / y.var())


def test_a_count_is_not_taken_for_groups():
    calls = np.random.default_rng(0).poisson(7, size=(600, 1))
    assert evaluation.check_leaks(sklearn.svm.SVC(gamma=2), calls, calls[:, 0] % 2) == ({}, None)


def test_the_leak_check_finds_times():
    day = np.random.default_rng(0).permutation(400)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)[day].astype(str)})
    svm = sklearn.svm.SVR(gamma=0.002)
    leak = evaluation.check_leaks(svm, day[:, None], np.sin(day / 10), frame).leak
    assert (leak.kind, leak.column) == ("time", "day")


@pytest.mark.parametrize("seed", range(10))
def test_the_leak_check_is_quiet_on_independent_rows(seed):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(200, 2)), columns=["u", "v"])
    y = X.u + 0.5 * generator.normal(size=200) > 0
    columns = X.assign(row=np.arange(200), shop=generator.integers(20, size=200))
    errors, leak = evaluation.check_leaks(sklearn.svm.SVC(), X, y, columns, seed)
    assert (set(errors), leak) == ({"random", "time row", "group shop"}, None)
