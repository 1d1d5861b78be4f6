"""Where an estimator works. The default's choice is tested as if JAX had found a GPU."""

import dataclasses
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxsvm
from jaxsvm.estimators import placement
from jaxsvm.estimators.placement import Work, default_for
from jaxsvm.native import gpu
from jaxsvm.runtime import backends, sizes, threads
from jaxsvm.solvers.settings import Settings
from tests.devices.settings import CARD, HAS_GPU, STAND_IN
from tests.devices.traffic import watching
from tests.problems import classes, signs

X, Y = signs()
CPU, SECOND = jax.devices("cpu")[:2]


def rows(n_rows, width):
    return np.broadcast_to(0.0, (n_rows, width))


@pytest.fixture
def beside_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    placement._history_of.cache_clear()
    with threads.limit(16):
        yield


def small_work(**options):
    jaxsvm.SVC(probability=True, **options).fit(*classes(3)).predict_proba(X)
    jaxsvm.SweepCV(jaxsvm.SVC(**options), {"C": [1, 2]}).fit(X, Y).predict(X)
    jaxsvm.TunedSVC(max_steps=1, **options).fit(X, Y).predict(X)
    jaxsvm.NystromSVC(n_landmarks=20, **options).fit(X, Y).predict(X)


def test_small_work_stays_on_the_cpu(beside_a_gpu):
    with watching() as traffic:
        small_work()
    assert traffic.devices == {CPU}


@pytest.mark.parametrize(
    ("work", "goes_to_the_card"),
    [
        (Work.of_fit(rows(150_000, 20), "rbf"), True),
        (Work.of_fit(rows(150_000, 20), "linear"), False),
        (Work.of_fit(rows(10_000, 20), "rbf"), False),
        (Work.of_fit(rows(10_000, 20), "rbf").as_search(550), True),
        (Work.of_fit(rows(1000, 20), "rbf").as_search(550), False),
        (Work.of_fit(rows(12_000, 2000), "rbf"), False),
        (Work.of_tuning(rows(12_000, 2000), "rbf"), True),
        (Work.of_fit(rows(5000, 5000), "precomputed").as_search(15), False),
        (Work.of_fit(rows(10**6, 1000), "rbf"), False),  # for which the card has no room
        (Work.of_prediction(rows(10**6, 20), 20_000), True),
        (Work.of_prediction(rows(100, 20), 20_000), False),
    ],
)
def test_a_first_call_goes_where_it_should_end_sooner(work, goes_to_the_card, beside_a_gpu):
    with backends.impose(backends.GPU):
        assert default_for(work) == (None if goes_to_the_card else CPU)


def test_work_that_recurs_moves_to_the_card_if_that_is_quicker_once_compiled(beside_a_gpu):
    middling, small = (Work.of_fit(rows(n_rows, 64), "rbf") for n_rows in (32_000, 2000))
    with backends.impose(backends.GPU):
        chosen = [default_for(middling) for _ in range(30)]
        assert {default_for(small) for _ in range(1000)} == {CPU}
    moved = chosen.index(None)
    assert moved > 1
    assert chosen == [CPU] * moved + [None] * (30 - moved)


def test_a_default_device_that_the_program_set_is_kept(beside_a_gpu):
    with jax.default_device(SECOND):
        assert default_for(Work.of_fit(X, "rbf")) is None


def test_a_machine_with_no_cpu_backend(beside_a_gpu, monkeypatch):
    local_devices = jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices(backend=backend)

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    with backends.impose(None if HAS_GPU else STAND_IN):
        assert jaxsvm.SVC().fit(X, Y).score(X, Y) > 0.8
        assert jaxsvm.SweepCV(jaxsvm.SVC(), {"C": [1, 2]}).fit(X, Y).best_score_ > 0.8


@pytest.mark.parametrize("backend", [None, STAND_IN], ids=["a CPU's settings", "a GPU's"])
def test_a_named_device_does_all_the_work(backend):
    with backends.impose(backend), watching() as traffic:
        small_work(device="cpu:1")
    assert traffic.devices == {SECOND}


def test_only_work_that_needs_the_kernel_checks_it(monkeypatch):
    monkeypatch.delattr(gpu, "works_on")
    # Settings of its own, so that no other test has compiled its programs.
    with backends.impose(STAND_IN._replace(xla=dataclasses.replace(STAND_IN.xla, least_steps=7))):
        jaxsvm.SVC(device=CARD).fit(X, Y).predict(X)
        jaxsvm.LinearSVC(device=CARD).fit(X, Y)
        with pytest.raises(AttributeError, match="works_on"):
            jaxsvm.SweepCV(jaxsvm.SVC(device=CARD), {"C": [1, 2]}).fit(X, Y)


@pytest.mark.parametrize(("cache_size", "megabytes"), [(50, 50), (200, 4096), (9000, 9000)])
def test_a_card_has_its_own_room_unless_cache_size_is_lowered(cache_size, megabytes):
    settings = Settings("auto", cache_size=cache_size, backend=backends.GPU)
    assert settings.room(np.uint8, on_device=True) == megabytes * 2**20
    assert settings.room(np.uint8) == cache_size * 2**20


def in_a_new_process(program, platforms):
    start = "import jax, jaxsvm; from tests.problems import *; X, y = classes(3)\n"
    settings = os.environ | {"JAX_PLATFORMS": platforms}
    subprocess.run([sys.executable, "-c", start + program], check=True, env=settings)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_jax_started_with_cuda_alone():
    program = """
for svm in jaxsvm.SVC(probability=True), jaxsvm.TunedSVC(max_steps=1), jaxsvm.LinearSVC():
    assert svm.fit(X, y).score(X, y) > 0.7
"""
    in_a_new_process(program, "cuda")


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_work_on_the_cpu_takes_none_of_the_cards_memory():
    program = """
for svm in jaxsvm.SVC(), jaxsvm.SVC(device="cpu"):
    jaxsvm.SweepCV(svm, {"C": [1, 2]}).fit(X, y).predict(X)
jaxsvm.TunedSVC(max_steps=1).fit(X, y).predict(X)
assert jax.devices()[0].memory_stats()["peak_bytes_in_use"] == 0
"""
    in_a_new_process(program, "cuda,cpu")


def test_work_follows_the_numbers_that_are_stored():
    dense, wide = np.ones((10, 4)), sparse.eye_array(10, 10**6, format="csr")
    assert sizes.work_of(dense) == 10 * 10 * (4 + sizes.VALUE_COST)
    assert sizes.work_of(pd.DataFrame(dense, columns=["nnz", *"abc"])) == sizes.work_of(dense)
    assert sizes.work_of(wide, 3) == 10 * 3 * (1 + sizes.VALUE_COST)
    assert sizes.work_of(None) == 0
