"""Many fits at once give what LIBSVM gives for each, however the runner takes them."""

import itertools
import threading
import tracemalloc

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import LeaveOneOut

import jaxsvm
from jaxsvm import kernels
from jaxsvm.batch import in_numpy
from jaxsvm.gram import batches
from jaxsvm.runtime import backends, threads
from jaxsvm.solvers import batched
from tests.problems import central_differences, classes, kkt_violation, rbf, signs

pytestmark = pytest.mark.usefixtures("x64")
RBF, NEW = kernels.RBF(1.0), classes(seed=1)[0]
# Over the 2,048 rows up to which pairs compute all their kernel values.
MANY, MANY_Y = classes(6, n=2304, spread=0.5)


@pytest.fixture(autouse=True)
def pairs_count_as_large(monkeypatch):
    monkeypatch.setattr(in_numpy, "WHOLE_NARROW", in_numpy.WHOLE_WIDE)


@pytest.fixture
def caches(monkeypatch):
    """Every `RowCache` that is made."""
    made = []

    class Spy(batches.RowCache):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setattr(in_numpy, "RowCache", Spy)
    with jax.default_device("cpu"):
        yield made


def libsvm_scores(rows, y, weights=None, kind=sklearn.svm.SVC, **arguments):
    peer = kind(gamma=0.5, tol=1e-8, decision_function_shape="ovo", **arguments)
    return peer.fit(rows, y, weights).decision_function(NEW)


@pytest.mark.parametrize("solver", ["auto", "smo", "newton"])
@pytest.mark.parametrize("price", [{"C": 3.0}, {"nu": 0.5}])
def test_pairs_that_load_rows_as_they_go(price, solver, caches):
    model = jaxsvm.fit_multiclass(RBF, MANY, MANY_Y, solver=solver, tol=1e-7, **price)
    kind = sklearn.svm.SVC if "C" in price else sklearn.svm.NuSVC
    assert model.report.converged
    assert_allclose(
        model.decision_function(NEW, "ovo"),
        libsvm_scores(MANY, MANY_Y, kind=kind, **price),
        atol=2e-3,
    )
    assert [cache.is_partial for cache in caches] == [True]


def test_each_pair_meets_the_conditions_with_few_kernel_values(caches):
    weights = np.random.default_rng(0).integers(0, 4, len(MANY))
    rows = MANY + 2.0 * np.eye(6, 3)[MANY_Y] - 2.0 * np.eye(6, 3, -3)[MANY_Y]
    model = jaxsvm.fit_multiclass(RBF, rows, MANY_Y, 3.0, sample_weight=weights, tol=1e-6)
    for first, second in itertools.combinations(range(6), 2):
        own = np.isin(MANY_Y, [first, second])
        y, beta = np.where(first == MANY_Y, 1, -1)[own], np.asarray(model.pair_coef(first, second))
        box = np.sort([0 * y, 3.0 * y * weights[own]], axis=0)
        assert kkt_violation(rbf(rows[own], rows[own], 0.5), y, beta[own], *box) < 1e-6
        assert not beta[~own].any()
    assert caches[0].used < 0.4 * (weights > 0).sum() ** 2


def test_a_batch_that_overflows_the_cache_is_halved(caches):
    model = jaxsvm.fit_multiclass(RBF, MANY, MANY_Y, 3.0, tol=1e-7, cache_size=12)
    assert len(caches) > 2
    assert max(cache.values.nbytes for cache in caches) <= 12 * 2**20
    expected = libsvm_scores(MANY, MANY_Y, C=3)
    assert_allclose(model.decision_function(NEW, "ovo"), expected, atol=1e-4)


@pytest.mark.parametrize("form", ["float32", "sparse", "precomputed", "JAX loop", "short rounds"])
def test_other_forms_of_the_same_pairs(form, monkeypatch):
    kernel, rows, new, y = RBF, MANY, NEW, MANY_Y
    if form == "float32":
        rows = rows.astype(np.float32)
    elif form == "sparse":
        rows, new = (sparse.csr_array(np.pad(a, ((0, 0), (0, 600)))) for a in (rows, new))
    elif form == "precomputed":
        kernel, rows, new = kernels.Precomputed(), rbf(rows, rows, 0.5), rbf(new, rows, 0.5)
    elif form == "short rounds":
        monkeypatch.setattr(batched, "ROUND_WORK", 0)
    with backends.impose(backends.CPU if form == "JAX loop" else None):
        model = jaxsvm.fit_multiclass(kernel, rows, y, 1.0, tol=1e-4)
    assert model.report.converged
    assert_allclose(model.decision_function(new, "ovo"), libsvm_scores(MANY, y), atol=2e-3)


def test_many_classes_of_very_different_sizes(caches):
    rows = classes(40, n=1024, spread=0.5)[0]
    y = np.where(np.arange(1024) < 240, np.arange(1024) % 40, 17)
    model = jaxsvm.fit_multiclass(RBF, rows, y, 5.0, tol=1e-8)
    assert_allclose(model.decision_function(NEW, "ovo"), libsvm_scores(rows, y, C=5), atol=1e-4)
    assert sorted(cache.rows.shape for cache in caches) == [(39, 832), (741, 16)]
    again = jaxsvm.fit_multiclass(RBF, rows, y, 5.0, tol=1e-7, init=model)
    assert again.report.iterations == 0


def test_neither_threads_nor_names_change_a_fit():
    with threads.limit(1):
        model = jaxsvm.fit_multiclass(RBF, MANY, MANY_Y, 3.0)
    with threads.limit(5):
        renamed = jaxsvm.fit_multiclass(RBF, MANY, 5 - MANY_Y, 3.0)
    assert_allclose(renamed.dual_coef[::-1], -model.dual_coef, atol=1e-9)


def test_budgets_reach_every_pair():
    reports = jaxsvm.fit_multiclass(RBF, MANY, MANY_Y, max_iter=30).pair_reports
    assert (reports.status == "iteration limit").all()
    assert_array_equal(reports.iterations, 30)
    reports = jaxsvm.fit_multiclass(RBF, MANY, MANY_Y, max_time=1e-9).pair_reports
    assert (reports.status == "time limit").all()


def test_a_tol_beyond_rounding_ends():
    model = jaxsvm.fit_multiclass(RBF, MANY, MANY_Y, 3.0, solver="smo", tol=1e-18)
    assert (model.pair_reports.status == "precision limit").all()
    assert model.report.kkt_violation < 1e-11


def test_one_bad_pair_spoils_no_other():
    rows, y = classes(3, spread=0.1)
    rows[0] = rows[1]  # so classes 0 and 1 have no hard margin
    model = jaxsvm.fit_multiclass(kernels.Linear(), rows, y, np.inf)
    assert str(model.pair_reports.status) == str(["not separable", "solved", "solved"])


def test_the_gradient_of_multiclass_scores():
    rows, y = classes(4)

    def loss(point):
        model = jaxsvm.fit_multiclass(kernels.RBF(point[0]), rows, y, point[1], tol=1e-10)
        return jax.nn.softplus(model.decision_function(NEW, "ovo")).mean()

    point = np.array([1.3, 2.0])
    assert_allclose(jax.grad(loss)(point), central_differences(loss, point), rtol=1e-4)


def test_leave_one_out_equals_fitting_without_each_row():
    rows, y = classes(5, n=30)

    def loss(scores, y, weights):
        return (weights * jax.nn.softplus(-y * scores) * (2 + y)).sum()

    swept = jaxsvm.sweep([RBF], rows, y, [3.0], n_classes=5, cv=LeaveOneOut(), loss=loss, tol=1e-8)
    expected, pairs = 0, np.array(list(itertools.combinations(range(5), 2)))
    for kept, (row,) in LeaveOneOut().split(rows):
        peer = sklearn.svm.SVC(C=3, gamma=0.5, tol=1e-9, decision_function_shape="ovo")
        scores = peer.fit(rows[kept], y[kept]).decision_function(rows[[row]])[0]
        sign = (pairs == y[row]) @ [1, -1]
        expected += loss(scores, 1.0 * sign, 1.0 * (sign != 0))
    assert_allclose(swept.loss[0, 0], expected, rtol=1e-5)


def test_memory_does_not_follow_pairs_times_splits():
    rows, y = classes(20, n=300)
    tracemalloc.start()
    try:
        jaxsvm.sweep([RBF], rows, y, [1.0], n_classes=20, cv=LeaveOneOut(), cache_size=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 190 * 300 * 128 * 8


def test_tuning_refits_with_its_cache_size(monkeypatch):
    from jaxsvm.solvers import driver

    seen, solve = set(), driver.solve

    def spy(*arguments, settings):
        seen.add(settings.cache_size)
        return solve(*arguments, settings)

    monkeypatch.setattr(driver, "solve", spy)
    jaxsvm.tune(RBF, *signs(), cache_size=7.0, max_steps=0)
    assert seen == {7.0}


def test_threads_share_out_their_limit():
    together = threading.Barrier(3, timeout=30)

    def item(_):
        together.wait()
        return threads.n_threads()

    with threads.limit(6):
        assert threads.parallel_map(item, range(3)) == [2, 2, 2]
        with pytest.raises(ZeroDivisionError):
            threads.parallel_map(lambda k: 1 / k, [2, 1, 0, 3])
