"""Where an estimator works when a GPU is the default device. A CPU stands in for it."""

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse

import jaxsvm
from jaxsvm.estimators import base
from jaxsvm.runtime import backends, sizes
from jaxsvm.solvers import driver
from tests.problems import signs

X, Y = signs()


@pytest.fixture
def chosen(monkeypatch):
    """The device that each piece of work was sent to, or None where JAX's default was left."""
    seen, default_for = [], base._default_for

    def as_if_on_a_gpu(work):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: "gpu")
            seen.append(default_for(work))
        return seen[-1]

    monkeypatch.setattr(base, "_default_for", as_if_on_a_gpu)
    with jax.default_device(None):
        yield seen


def test_a_small_problem_goes_to_the_cpu(chosen):
    jaxsvm.SVC().fit(X, Y).predict(X)
    jaxsvm.SweepCV(jaxsvm.SVC(), {"C": [1, 2]}, refit=False).fit(X, Y)
    assert len(chosen) >= 3
    assert set(chosen) == {jax.devices("cpu")[0]}


def test_a_large_fit_stays_and_its_small_prediction_does_not(chosen, monkeypatch):
    monkeypatch.setattr(base, "GPU_WORK", len(X) ** 2 * sizes.VALUE_COST)
    jaxsvm.SVC(n_jobs=1).fit(X, Y).predict(X[:5])
    assert chosen == [None, jax.devices("cpu")[0]]


@pytest.fixture
def as_if_on_a_gpu():
    with backends.impose(backends.GPU_LOOP):
        yield


@pytest.mark.usefixtures("as_if_on_a_gpu")
def test_on_a_gpu_the_host_steers_estimators_and_tuners(monkeypatch):
    seen, solve = set(), driver.solve
    monkeypatch.setattr(driver, "solve", lambda *a, **k: seen.add(a[0].engine) or solve(*a, **k))
    rows, y = signs(n=2600)
    ours, peer = (library.SVC(tol=1e-6).fit(rows, y) for library in (jaxsvm, sklearn.svm))
    assert_allclose(ours.decision_function(rows), peer.decision_function(rows), atol=1e-4)
    assert jaxsvm.TunedSVC(max_steps=1).fit(X, Y).score(rows, y) > 0.8
    assert jaxsvm.SweepCV(jaxsvm.SVC(), {"C": [1, 2]}).fit(X, Y).best_score_ > 0.8
    assert seen == {backends.NATIVE.host}


def test_a_chosen_device_is_kept(chosen):
    jaxsvm.SVC(device="cpu:1").fit(X, Y)
    with jax.default_device(jax.devices("cpu")[1]):
        jaxsvm.SVC().fit(X, Y)
    assert chosen == [None]


def test_work_follows_the_numbers_that_are_stored():
    dense, wide = np.ones((10, 4)), sparse.eye_array(10, 10**6, format="csr")
    assert sizes.work_of(dense) == 10 * 10 * (4 + sizes.VALUE_COST)
    assert sizes.work_of(wide, 3) == 10 * 3 * (1 + sizes.VALUE_COST)
    assert sizes.work_of(None) == 0
