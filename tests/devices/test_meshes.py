"""Several devices and hosts give one device's result."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxsvm
from jaxsvm import kernels
from jaxsvm.gram.matrices import gram_of
from jaxsvm.primal import newton
from jaxsvm.runtime import meshes
from tests.devices import work
from tests.devices.work import MANY, NEW, X, Y
from tests.problems import central_differences, classes, rbf

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture
def mesh():
    return jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))


@pytest.fixture(autouse=True)
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("job", [work.large_fit, work.sweep])
def test_four_devices(job, mesh):
    assert_allclose(job(mesh), job(None), atol=1e-5)


def test_each_device_computes_its_share_of_a_product(mesh):
    rows, coef = MANY[:1001], np.linspace(-1, 1, 1001)
    wanted = np.arange(1001) % 3 > 0
    gram = gram_of(kernels.RBF(1.0), rows, meshes.in_a_line(mesh))
    product = jax.jit(lambda gram: gram.product(coef, wanted))
    assert_allclose(product(gram), wanted * (rbf(rows, rows, 0.5) @ coef), atol=1e-12)
    program = product.lower(gram).as_text()
    assert program.count("stablehlo.all_gather") == 1
    assert "tensor<126x251xf64>" in program, "a tile should hold a quarter of the rows"


def test_each_device_holds_its_share_of_a_primal_fits_rows(mesh, monkeypatch):
    problems, solve = [], newton.solve
    monkeypatch.setattr(newton, "solve", lambda *given: problems.append(given[0]) or solve(*given))
    rows, labels = (part[:126] for part in classes(3))
    svm = jaxsvm.LinearSVC(multi_class="crammer_singer", tol=1e-10)
    with jax.set_mesh(mesh):
        found = clone(svm).set_params(device=mesh).fit(rows, labels).coef_
    assert_allclose(found, svm.fit(rows, labels).coef_, atol=1e-4)
    features, loss, _ = problems[0]
    assert {shard.data.shape for shard in features.parts.X.addressable_shards} == {(1, 32, 3)}
    assert {shard.data.shape for shard in loss.y.addressable_shards} == {(32, 3)}
    program = jax.jit(lambda rows, w: rows.transposed_times(rows.times(w)))
    text = program.lower(features, np.ones(4)).compile().as_text()
    assert (text.count(" all-reduce("), text.count(" all-gather(")) == (1, 0)


def test_a_linear_fits_gradient_on_a_mesh(mesh):
    def score(C, **options):
        model = jaxsvm.fit_linear(C * X[:126], Y[:126], C, tol=1e-12, **options)
        return model.decision_function(NEW).std()

    slope = jax.grad(lambda C: score(C, mesh=mesh))(0.3)
    assert_allclose(slope, central_differences(score, 0.3), rtol=1e-4)


def test_a_gradient_through_a_mesh(mesh):
    def score(sigma, **options):
        model = jaxsvm.fit_svc(kernels.RBF(sigma), X, Y, solver="smo", tol=1e-10, **options)
        return model.decision_function(NEW).mean()

    slope = jax.grad(lambda sigma: score(sigma, mesh=mesh, cache_size=0.01))(1.3)
    assert_allclose(slope, central_differences(score, 1.3), rtol=1e-4)


def test_a_mesh_that_is_set_for_the_whole_program(mesh):
    def scores(C):
        model = jaxsvm.fit_svc(kernels.RBF(1.0), X, Y, C, solver="smo", tol=1e-8, **options)
        return model.decision_function(NEW)

    options = {"cache_size": 0.01}
    expected, options["mesh"] = scores(2.0), mesh
    with jax.set_mesh(mesh):
        assert_allclose(scores(2.0), expected, atol=1e-6)
        assert_allclose(jax.jit(scores)(2.0), expected, atol=1e-6)


def test_a_search_takes_its_estimators_mesh(mesh):
    def scores(device):
        svm, grid = jaxsvm.SVC(solver="smo", device=device), {"gamma": [2, 0.05], "C": [10, 0.1]}
        return jaxsvm.SweepCV(svm, grid, cv=3).fit(X, Y).cv_results_["mean_test_score"]

    assert_array_equal(scores(mesh), scores(None))


def test_a_sweep_on_a_mesh_keeps_to_max_time(mesh):
    def converged(seconds):
        return jaxsvm.sweep([kernels.RBF(1.0)], X, Y, [1, 9], mesh=mesh, max_time=seconds).converged

    assert (converged(1e-9).any(), converged(1e3).all()) == (False, True)


def test_two_hosts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    outputs = [tmp_path / f"{number}.npz" for number in range(2)]
    options = {
        "env": os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"},
        "cwd": Path(__file__).parents[2],
    }
    hosts = [
        subprocess.Popen([sys.executable, "-m", work.__name__, port, str(k), output], **options)
        for k, output in enumerate(outputs)
    ]
    try:
        assert [host.wait(240) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    for job in (work.large_fit, work.sweep, work.primal_fits):
        first, second = (np.load(output)[job.__name__] for output in outputs)
        assert_array_equal(first, second)
        assert_allclose(first, job(None), atol=1e-5)


def test_an_estimator_computes_on_its_device(tmp_path):
    seen, second = [], jax.devices("cpu")[1]

    class Spy(jaxsvm.SVC):
        def _fit(self, X, *rest):
            seen.append(jax.jit(jax.numpy.sum)(X).devices())
            return super()._fit(X, *rest)

    expected = jaxsvm.SVC().fit(X, Y).decision_function(NEW)
    for device in (second, "cpu:1", "CPU:1"):
        svm = clone(Spy(device=device)).fit(X, Y)
        assert (svm.device, seen.pop()) == (device, {second})
        assert_allclose(svm.decision_function(NEW), expected)

    svm = jaxsvm.SVC(device=second).fit(X, Y)
    assert pickle.loads(pickle.dumps(svm)).device == "cpu:1"
    jaxsvm.save(svm, tmp_path / "model")
    assert jaxsvm.load(tmp_path / "model").device is None, "a file must open on any machine"


@pytest.mark.parametrize("device", ["tpu", "cpu:9", "cpu:first"])
def test_a_missing_device_names_those_there_are(device):
    with pytest.raises(ValueError, match=f"no device '{device}'; JAX offers '[cg]pu:0'"):
        jaxsvm.SVC(device=device).fit(X, Y)


def test_only_a_mesh_is_taken_for_one():
    with pytest.raises(ValueError, match="mesh must be"):
        jaxsvm.fit_svc(kernels.RBF(1.0), X, Y, mesh=jax.devices())
