"""Where an estimator works when a GPU is the default device. A CPU stands in for it."""

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxsvm
from jaxsvm.estimators import devices
from tests.problems import signs

X, Y = signs()


@pytest.fixture
def chosen(monkeypatch):
    """The device that each piece of work was sent to, or None where JAX's default was left."""
    seen, default_for = [], devices._default_for

    def as_if_on_a_gpu(work):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: "gpu")
            seen.append(default_for(work))
        return seen[-1]

    monkeypatch.setattr(devices, "_default_for", as_if_on_a_gpu)
    with jax.default_device(None):
        yield seen


def test_a_small_problem_goes_to_the_cpu(chosen):
    jaxsvm.SVC().fit(X, Y).predict(X)
    jaxsvm.SweepCV(jaxsvm.SVC(), {"C": [1, 2]}, refit=False).fit(X, Y)
    assert len(chosen) >= 3
    assert set(chosen) == {jax.devices("cpu")[0]}


def test_a_large_fit_stays_and_its_small_prediction_does_not(chosen, monkeypatch):
    monkeypatch.setattr(devices, "GPU_WORK", len(X) ** 2 * devices.VALUE_COST)
    jaxsvm.SVC().fit(X, Y).predict(X[:5])
    assert chosen == [None, jax.devices("cpu")[0]]


def test_a_chosen_device_is_kept(chosen):
    jaxsvm.SVC(device="cpu:1").fit(X, Y)
    with jax.default_device(jax.devices("cpu")[1]):
        jaxsvm.SVC().fit(X, Y)
    assert chosen == [None]


def test_work_follows_the_numbers_that_are_stored():
    dense, wide = np.ones((10, 4)), sparse.eye_array(10, 10**6, format="csr")
    assert devices.work_of(dense) == 10 * 10 * (4 + devices.VALUE_COST)
    assert devices.work_of(wide, 3) == 10 * 3 * (1 + devices.VALUE_COST)
    assert devices.work_of(None) == 0
