"""`max_time`, on a clock that the tests move."""

import time
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import jaxsvm
from jaxsvm import kernels
from jaxsvm.batch import path
from jaxsvm.fitting import exact, problems, stored
from jaxsvm.gram.matrices import gram_of
from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import in_numpy
from jaxsvm.runtime.deadline import Deadline, OutOfTimeError
from jaxsvm.solvers import newton, smo
from tests.problems import classes, signs

pytestmark = pytest.mark.usefixtures("x64")
RBF = kernels.RBF(1.0)
X, Y = signs()


@pytest.fixture
def charge(monkeypatch):
    """Stop the clock, except that each call of a function takes `seconds(*its arguments)`."""
    if not backends.current().host.is_native:
        pytest.skip("these calls need the native solvers")
    spent = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(spent))

    def for_calls(module, name, seconds):
        real = getattr(module, name)

        def slow(*arguments, **keywords):
            result = real(*arguments, **keywords)
            spent.append(seconds(*arguments))
            return result

        monkeypatch.setattr(module, name, slow)
        return spent

    return for_calls


@pytest.mark.parametrize("kernel", [RBF, kernels.Linear()])
def test_an_interior_point_takes_the_steps_that_there_is_time_for(charge, monkeypatch, kernel):
    monkeypatch.setattr("jaxsvm.solvers.monitor.SLOWEST_RATE", 1.0)
    for name in ("propose_block", "propose_low_rank"):
        spent = charge(newton, name, lambda *arguments: float(arguments[-1]))
    model = jaxsvm.fit_svc(kernel, X, Y, 100.0, solver="newton", tol=1e-9, max_time=7.5)
    assert model.report.status == "time limit"
    assert sum(spent) <= 8.5
    assert jaxsvm.fit_svc(kernel, X, Y, 100.0, solver="newton", max_time=100).report.converged


@pytest.mark.parametrize("svm", [jaxsvm.SVC(gamma=0.5), jaxsvm.NuSVC(gamma=0.5)])
def test_a_certificate_that_would_overrun_is_skipped(charge, svm):
    rows, y = classes(n=4200, spread=0.8)
    expected = svm.set_params(max_time=None).fit(rows, y).decision_function(rows)
    charge(smo, "propose", lambda *_: 100.0)
    with pytest.warns(ConvergenceWarning, match="no time to certify"):
        svm.set_params(max_time=10).fit(rows, y)
    assert np.isnan([svm.report_.kkt_violation, svm.report_.duality_gap]).all()
    assert (svm.predict(rows) == (expected > 0)).mean() > 0.97


def test_only_a_matrix_that_was_given_the_deadline_gives_up(monkeypatch):
    rows, y = signs(n=2600)
    gram, late = gram_of(in_numpy(RBF), rows), Deadline(1.0)
    monkeypatch.setattr(time, "monotonic", lambda: np.inf)
    with pytest.raises(OutOfTimeError):
        gram.until(late).product(y, y != 0)
    assert np.isfinite(gram.product(y, y != 0)).all()


@pytest.mark.parametrize("solver", ["auto", "osqp"], ids=["in batches", "one by one"])
def test_no_pair_is_begun_once_time_is_up(charge, solver):
    rows, y = classes(5)
    earlier = jaxsvm.fit_multiclass(RBF, rows, y)
    spent = charge(path, "solve_formulation", lambda *_: 1.0)
    charge(problems, "without_offset", lambda *_: 10.0)
    model = jaxsvm.fit_multiclass(RBF, rows, y, 2.0, init=earlier, solver=solver, max_time=5)
    assert spent == [10]
    assert (model.pair_reports.status == "time limit").all()
    assert_array_equal(model.decision_function(rows), earlier.decision_function(rows))


@pytest.mark.parametrize("is_stored", [True, False])
def test_late_probabilities_say_so(charge, is_stored):
    rows, y = classes(3)
    solve = (stored, "solve_formulation") if is_stored else (exact, "solve_pairs")
    spent, megabytes = charge(*solve, lambda *_: 3.0), 200 if is_stored else 0.1
    with pytest.warns(ConvergenceWarning, match="fits? for the probabilities"):
        svm = jaxsvm.SVC(probability=True, max_time=5, cache_size=megabytes).fit(rows, y)
    assert len(spent) == 2
    assert_allclose(svm.predict_proba(rows).mean(axis=0), 1 / 3, atol=0.03)


@pytest.mark.parametrize("fit", [jaxsvm.fit_svc, jaxsvm.fit_multiclass])
def test_plain_grad_has_a_clock_and_jit_has_none(fit):
    rows, y = (X, Y) if fit is jaxsvm.fit_svc else classes(3)

    def size(C, max_time):
        return (fit(RBF, rows, y, C, tol=1e-9, max_time=max_time).dual_coef ** 2).sum()

    slope = (size(1 + 1e-5, None) - size(1 - 1e-5, None)) / 2e-5
    assert_allclose(jax.grad(size)(1.0, 600), slope, rtol=1e-4)
    assert np.isnan(jax.grad(size)(1.0, 1e-9))
    for transformed in (jax.jit(lambda C: size(C[0], 600)), jax.vmap(lambda C: size(C, 600))):
        with pytest.raises(ValueError, match="needs a clock"):
            transformed(np.ones(1))


@pytest.mark.parametrize(("max_time", "n_landmarks"), [(40.0, 512), (400.0, 1200)])
def test_only_as_many_landmarks_are_factorised_as_there_is_time_for(charge, max_time, n_landmarks):
    rows, y = classes(n=1200)
    spent = charge(np.linalg, "eigh", lambda matrix: (len(matrix) / 300) ** 3)
    with warnings.catch_warnings(record=True, action="always") as caught:
        svm = jaxsvm.NystromSVC(n_landmarks=1200, max_time=max_time).fit(rows, y)
    assert (len(svm.landmarks_), sum(spent) < max_time) == (n_landmarks, True)
    assert ["time limit" in str(one.message) for one in caught] == [True] * (n_landmarks < 1200)
    assert svm.score(rows, y) > 0.8


def test_a_first_pass_over_the_landmarks_gives_up_too(charge, monkeypatch):
    monkeypatch.setattr("jaxsvm.primal.host_rows.SCRATCH_NUMBERS", 0)
    charge(np.linalg, "eigh", lambda _: 10.0)
    with pytest.warns(ConvergenceWarning, match="no time to certify"):
        svm = jaxsvm.NystromSVC(n_landmarks=20, max_time=5).fit(X, Y)
    assert not svm.decision_function(X).any()
