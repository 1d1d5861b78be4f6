"""Budgets for the bytes and the calls that reach a card, with a GPU's settings on any device."""

import jax
import numpy as np
import pytest

import jaxsvm
from jaxsvm import kernels
from jaxsvm.runtime.uploads import Uploads
from tests.devices.settings import on_the_card
from tests.devices.traffic import watching
from tests.problems import classes

# Just past a size that is compiled, so that padding adds half as much again.
X, Y = classes(n=2050, d=100)
FEW = slice(0, 520)
TEN = classes(10, 1030, 100, spread=0.3)
GRID = {"C": [0.1, 1.0, 10.0], "gamma": [0.001, 0.01]}


def traffic_of(work):
    with on_the_card(), watching() as traffic:
        return work(), traffic


# The estimator, its data, and the most copies of X that go up and calls that it makes.
FITS = {
    "fit": (jaxsvm.SVC(), (X, Y), 1.5, 20),
    "fit with probabilities": (jaxsvm.SVC(probability=True), (X, Y), 2.5, 100),
    "ten classes": (jaxsvm.SVC(), TEN, 1.5, 80),
    "ten classes, together": (jaxsvm.SVC(), classes(10, 2050, 100, spread=0.3), 1.5, 30),
    "linear": (jaxsvm.LinearSVC(), (X, Y), 1.5, 20),
    "sweep": (jaxsvm.SweepCV(jaxsvm.SVC(), GRID), (X[FEW], Y[FEW]), 2.5, 100),
    "sweep of ten classes": (jaxsvm.SweepCV(jaxsvm.SVC(), GRID, cv=2), TEN, 3, 200),
    "tuning": (jaxsvm.TunedSVC(), (X[FEW], Y[FEW]), 4, 300),
}


@pytest.mark.parametrize("name", FITS)
def test_the_rows_go_up_once_for_a_fit_or_a_search_and_once_for_its_refit(name):
    estimator, (rows, y), copies, calls = FITS[name]
    _, traffic = traffic_of(lambda: estimator.set_params(n_jobs=16).fit(rows, y))
    assert rows.nbytes <= traffic.up <= copies * rows.nbytes
    assert 0 < traffic.calls.total() <= calls


def test_threads_add_nothing_to_what_goes_up():
    one, many = (traffic_of(lambda n=n: jaxsvm.SVC(n_jobs=n).fit(*TEN))[1].up for n in (1, 16))
    assert many < one + TEN[0].nbytes / 10


@pytest.mark.parametrize("method", ["predict", "decision_function"])
@pytest.mark.parametrize("svm", [jaxsvm.SVC(), jaxsvm.NystromSVC(n_landmarks=20)], ids=str)
def test_a_prediction_sends_back_little_but_its_result(svm, method):
    predict = getattr(svm.fit(*TEN), method)
    traffic_of(lambda: predict(X[:1]))  # which sends the model
    for rows in (X[:3], X[:17], X):
        result, traffic = traffic_of(lambda rows=rows: predict(rows))
        assert 0 < traffic.down <= 2 * result.nbytes
        assert traffic.calls.total() <= 3
    assert traffic.up <= 1.6 * X.nbytes


def test_a_gradient(x64):
    def score(sigma):
        return jaxsvm.fit_svc(kernels.RBF(sigma), X, 2.0 * Y - 1).decision_function(X[:16]).sum()

    slope, traffic = traffic_of(lambda: jax.grad(score)(10.0))
    assert np.isfinite(slope)
    assert X.nbytes <= traffic.up <= 2.5 * X.nbytes
    assert traffic.down < X.nbytes / 2
    assert traffic.calls.total() <= 30


def test_each_device_gets_its_own_copy():
    uploads = Uploads()
    for device in jax.devices("cpu")[:2] * 2:
        with jax.default_device(device):
            assert uploads.send(X, None).devices() == {device}
