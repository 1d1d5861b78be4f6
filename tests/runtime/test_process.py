"""A process can run for ever, and what a call returns is its own."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxsvm
from jaxsvm import kernels
from jaxsvm.rows.matrix import shared_copy
from tests.problems import classes, signs

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and fork")


def run(program):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


@linux
def test_compiled_code_is_released():
    run("""
import jax, numpy as np
from jaxsvm import kernels
from jaxsvm.runtime import process
process.MOST_MAPS, counts, kernel = 30, [], kernels.Polynomial(2)
traces = []
own = jax.jit(lambda x: traces.append(x) or x + 1)
for n in range(1, 61):
    assert own(1) == 2 and len(traces) == 1, "the caller's own program was dropped"
    X = np.ones((n, 2))
    call = jax.jit(lambda X: kernel(X, X)) if n > 40 else lambda X: kernel(X, X)
    assert np.sum(np.asarray(call(X))) == 9 * n * n
    counts.append(open("/proc/self/maps").read().count("\\n"))
steps = np.diff(counts[5:])
assert (steps < -15).sum() >= 2 and max(counts[30:]) < max(counts[:30]) + 20, counts
""")


@linux
def test_a_fork_works_before_the_first_use_and_is_refused_after_it(tmp_path):
    X, y = classes()
    jaxsvm.save(jaxsvm.SVC().fit(X, y), tmp_path / "model")
    run(f"""
import multiprocessing, numpy as np, jaxsvm
svm, X, y = jaxsvm.load({str(tmp_path / "model")!r}), np.eye(3), [1, -1, 1]
calls = [
    lambda: svm.predict(X),
    lambda: jaxsvm.SVC().fit(X, y),
    lambda: jaxsvm.SweepCV(svm, dict(C=[1])).fit(X, y),
    lambda: jaxsvm.fit_svc(jaxsvm.kernels.Linear(), X, y),
    lambda: jaxsvm.kernels.Linear()(X, X),
]
def attempt(number):
    try:
        return calls[number]()
    except RuntimeError as error:
        return str(error)
def in_worker(numbers):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(attempt, numbers).get(60)
assert (in_worker([0])[0] == svm.predict(X)).all()
assert all("spawn" in answer for answer in in_worker(range(len(calls))))
""")


@pytest.mark.parametrize("fit", [jaxsvm.fit_svc, jaxsvm.fit_multiclass])
def test_a_model_owns_its_arrays(fit):
    (rows, y), new = classes(3) if fit is jaxsvm.fit_multiclass else signs(), signs(seed=1)[0]
    rows, widths = shared_copy(rows, np.float32), np.ones(3, np.float32)
    model = fit(kernels.RBF(widths), rows, y)
    before = np.array(model.decision_function(new))
    rows *= 2
    widths *= 3
    assert_array_equal(model.decision_function(new), before)


def test_an_estimator_owns_the_rows_of_a_kernel_function():
    rows, y = classes()
    svm, new = jaxsvm.SVC(kernel=np.inner).fit(rows, y), rows.copy()
    before = svm.decision_function(new)
    rows *= 2
    assert_array_equal(svm.decision_function(new), before)


def test_a_kernel_prints_its_values():
    kernel = jax.tree.map(jax.numpy.asarray, kernels.RBF(1.5) + kernels.Laplacian([1.0, 2.0]))
    assert repr(kernel) == "Sum(left=RBF(sigma=1.5), right=Laplacian(gamma=[1., 2.]))"
