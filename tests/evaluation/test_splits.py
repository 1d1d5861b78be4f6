"""Splits that respect groups and times, and the check that finds where they are needed."""

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_val_score

from jaxsvm import evaluation
from jaxsvm.evaluation.intervals import jackknife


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


@pytest.mark.parametrize("folds", [evaluation.GroupFolds(3), evaluation.TimeFolds(3)])
def test_folds_ask_for_groups_under_routing(folds):
    frame, y = visits()
    X, keys, svm = frame.iloc[:, 1:], np.arange(128) // 8, sklearn.svm.SVR()
    expected = cross_val_score(svm, X, y, cv=list(folds.split(X, y, keys)))
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(svm, X, y, cv=folds, params={"groups": keys})
    assert_array_equal(found, expected)


HOURS = pd.date_range("2021-11-20", periods=120, freq="11h", tz="UTC")
ZONES = ["Asia/Tokyo", "America/Lima"] * 60


@pytest.mark.parametrize(
    "times",
    [
        HOURS,
        HOURS.tz_localize(None).to_period("h"),
        HOURS.to_pydatetime(),
        [hour.tz_convert(zone).isoformat() for hour, zone in zip(HOURS, ZONES, strict=True)],
        pd.Series(np.arange(120).astype(str), dtype="category"),
    ],
)
def test_times_of_any_type_keep_their_order(times):
    assert_array_equal(evaluation.hold_out(120, times=times), np.arange(120) >= 90)
    _, latest = next(evaluation.TimeFolds(5).split(HOURS, groups=times))
    assert_array_equal(latest, np.arange(108, 120))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (HOURS.strftime("%d/%m/%Y"), "'20/11/2021' is neither"),
        (HOURS.strftime("%B"), "'November' is neither"),
        (pd.Series(HOURS).shift(3), "missing in 3 rows"),
        (pd.Series(HOURS.astype(str)).shift(2), "missing in 2 rows"),
        (np.r_[np.nan, np.arange(119)], "missing in 1 rows"),
    ],
)
def test_times_whose_order_is_unknown_are_refused(times, message):
    with pytest.raises(ValueError, match=message):
        evaluation.hold_out(120, times=times)
    with pytest.raises(ValueError, match=message):
        next(evaluation.TimeFolds().split(HOURS, groups=times))


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=15)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert_allclose(jackknife(lambda kept: values[kept].mean(), np.arange(15)), expected)


def test_the_leak_check_finds_groups():
    frame, y = visits(2)
    X, svm = frame.iloc[:, 1:].to_numpy(), sklearn.svm.SVR(C=10, gamma=0.3)
    errors, leak = evaluation.check_leaks(svm, X, y, frame)
    by_hand = cross_val_predict(svm, X, y, cv=GroupKFold(4), groups=frame.patient)
    assert (leak.kind, leak.column, leak.error) == ("group", "patient", errors["group patient"])
    assert leak.random_error < 0.3 < 0.6 < min(leak.error, np.mean((by_hand - y) ** 2) / y.var())


def test_the_leak_check_tries_the_likeliest_columns_and_names_the_rest():
    frame, y = visits(2)
    shops = np.random.default_rng(0).choice(list("abcdefghijkl"), (128, 15))
    columns = pd.DataFrame(shops).add_prefix("shop").assign(patient=pd.factorize(frame.patient)[0])
    svm = sklearn.svm.SVR(C=10, gamma=0.3)
    check = evaluation.check_leaks(svm, frame.iloc[:, 1:], y, columns)
    assert (check.leak.column, len(check.skipped)) == ("patient", 4)
    named = {*check.error_by_split, *check.skipped}
    assert named == {"random", *(f"group {name}" for name in columns)}


def test_the_leak_check_skips_what_it_cannot_fit_or_read():
    """The early rows have too few of the second class for this ν."""
    X, y = np.random.default_rng(0).normal(size=(120, 2)), np.arange(120) % 10 == 0
    y[90:] = True
    unclear = [f"{1 + k % 12}/{1 + k // 12}/2020" for k in range(120)]
    columns = pd.DataFrame({"row": np.arange(120), "day": unclear, "tags": [[1]] * 120})
    check = evaluation.check_leaks(sklearn.svm.NuSVC(), X, y, columns)
    assert check == ({}, None)
    for name, reason in {"row": "infeasible", "day": "ambiguous", "tags": "lists"}.items():
        assert reason in check.skipped[f"time {name}"]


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
