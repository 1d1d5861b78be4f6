"""Every estimator, tuner, kernel family and gradient on a card, against the CPU's result.

With no GPU, a second CPU device stands in, on an eighth of the rows and for some of the cases.
"""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm import kernels
from tests.devices.settings import CARD, HAS_GPU, REHEARSAL, SMALL_STAND_IN, on_the_card, on_the_cpu
from tests.devices.traffic import watching
from tests.problems import classes, curve, signs

# Too many for the host to store their matrix, and more than one working set.
N = 3000 if HAS_GPU else 375
X, Y = signs(n=N, d=5)
NEW, NEW_Y = signs(d=5, seed=1)
TARGETS = curve(N, 5)[1] * 0.1 + np.sin(X[:, 0])
EXACT = {"tol": 1e-7}

gpu_only = pytest.mark.skipif(
    not (HAS_GPU or REHEARSAL), reason="the stand-in has no time for it; make gpu-rehearsal runs it"
)


def cases(everywhere, on_a_gpu):
    """Parameters by name."""
    return [
        pytest.param(value, id=name, marks=() if name in everywhere else gpu_only)
        for name, value in (everywhere | on_a_gpu).items()
    ]


def on_both(work, runs=()):
    """The card's result, and the CPU's. The card must have done all of it, and run these."""
    with on_the_cpu():
        expected = work("cpu")
    with on_the_card(SMALL_STAND_IN), watching() as traffic:
        found = work(CARD)
    assert traffic.devices == {CARD}
    assert set(runs) <= set(traffic.calls), traffic.calls
    return found, expected


def outputs(estimator, rows=X, y=Y, new=NEW, method=None, **fit):
    def work(device):
        svm = clone(estimator).set_params(device=device).fit(rows, y, **fit)
        return getattr(svm, method or "decision_function", svm.predict)(new)

    return work


FORMULATIONS = cases(
    {"SVC": jaxsvm.SVC(), "NuSVR": jaxsvm.NuSVR()},
    {"NuSVC": jaxsvm.NuSVC(), "SVR": jaxsvm.SVR(), "OneClassSVM": jaxsvm.OneClassSVM()},
)


@pytest.mark.parametrize("svm", FORMULATIONS)
def test_an_exact_estimator(svm):
    y = Y if is_classifier(svm) else TARGETS
    found, expected = on_both(outputs(clone(svm).set_params(**EXACT), y=y), ["_improve_set"])
    assert_allclose(found, expected, atol=1e-5)


def cauchy(width, x, z):
    return 1 / (1 + ((x - z) ** 2).sum() / width)


KERNELS = cases(
    {"linear": "linear", "mapped": kernels.Mapped(jnp.tanh, kernels.RBF(1.0))},
    {
        **{name: name for name in ("poly", "laplacian", "exponential")},
        "widths": kernels.RBF(np.linspace(1, 3, 5)),
        "Matern": kernels.Matern(2.0),
        "rational quadratic": kernels.RationalQuadratic(2.0),
        "sum": kernels.RBF(1.0) + 0.5 * kernels.Polynomial(2, 0.1),
        "custom": kernels.Custom(cauchy, 4.0),
    },
)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_family(kernel):
    found, expected = on_both(outputs(jaxsvm.SVC(kernel=kernel, **EXACT)), ["quick_product"])
    assert_allclose(found, expected, atol=1e-4)


@gpu_only
@pytest.mark.filterwarnings("ignore:The kernel is not positive")
def test_a_sigmoid_kernel():
    found, expected = on_both(outputs(jaxsvm.SVC(kernel="sigmoid", gamma=0.01, **EXACT)))
    assert_allclose(found, expected, atol=1e-4)


@gpu_only
def test_rows_with_a_far_code_for_missing():
    rows = np.where(np.arange(N)[:, None] % 7 == np.arange(5), 999_999_999, X)
    found, expected = on_both(outputs(jaxsvm.SVC(gamma=0.2, **EXACT), rows, new=rows[:100]))
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("n_classes", cases({"two": 2}, {"three": 3}))
@pytest.mark.parametrize("kernel", cases({"rbf": "rbf"}, {"linear": "linear"}))
def test_wide_sparse_rows(kernel, n_classes):
    rows = sparse.random_array((N, 5000), density=0.004, format="csr", random_state=0)
    svm = jaxsvm.SVC(kernel=kernel, decision_function_shape="ovo", **EXACT)
    found, expected = on_both(outputs(svm, rows, np.arange(N) % n_classes, rows[:100]))
    assert_allclose(found, expected, atol=1e-4)


SOLVERS = cases(
    {"auto": {"C": 3e4, "gamma": 0.01}},
    {"newton": {"solver": "newton"}, "smo": {"solver": "smo", "shrinking": False}},
)


@pytest.mark.parametrize("options", SOLVERS)
def test_a_solver(options):
    runs = ["_improve_set" if options.get("solver") == "smo" else "propose_block"]
    found, expected = on_both(outputs(jaxsvm.SVC(**options, **EXACT)), runs)
    assert_allclose(found, expected, atol=1e-4)


PAIRS = cases(
    {"one matrix": (N // 2, "between"), "together": (N, "_all_smo")},
    {"in turn": (9000, "_improve_set")},
)


@pytest.mark.parametrize("case", PAIRS)
def test_several_classes_with_probabilities(case):
    n_rows, solver = case
    rows, y = classes(3, n_rows, 5)

    def work(device):
        svm = jaxsvm.SVC(probability=True, device=device, **EXACT).fit(rows, y)
        return (
            svm.predict_proba(NEW),
            svm.predict(NEW),
            svm.set_params(break_ties=False).predict(NEW),
        )

    (chances, *labels), (expected, *expected_labels) = on_both(work, [solver, "couple"])
    assert_allclose(chances, expected, atol=1e-5)
    assert_array_equal(labels, expected_labels)


def test_pairs_start_from_the_last_fit():
    svm, data = jaxsvm.SVC(warm_start=True, device=CARD), classes(3, N, 5)
    with on_the_card(SMALL_STAND_IN):
        assert svm.fit(*data).n_iter_.min() > 0
        assert svm.fit(*data).n_iter_.max() == 0


def test_a_model_moves_between_devices_and_any_number_of_rows_agree():
    with on_the_card(SMALL_STAND_IN):
        svm = jaxsvm.SVC(device=CARD).fit(X, Y)
        scores = svm.decision_function(X)
        for count in (1, 17, 130):
            assert_allclose(svm.decision_function(X[:count]), scores[:count], atol=1e-11)
        with pytest.raises(ValueError, match="overflows"):
            jaxsvm.SVC(kernel="poly", device=CARD).fit(X[:100], Y[:100]).predict(1e200 * NEW)
    moved = pickle.loads(pickle.dumps(svm)).set_params(device="cpu")
    assert_allclose(moved.decision_function(X), scores, atol=1e-11)


def test_a_mesh_of_cards():
    devices = jax.devices()[: None if HAS_GPU else 2]
    svm = jaxsvm.SVC(probability=True, **EXACT)
    with on_the_cpu():
        expected = clone(svm).fit(X, Y).predict_proba(NEW)
    with on_the_card(SMALL_STAND_IN), watching() as traffic:
        svm.set_params(device=jax.sharding.Mesh(devices, "cards")).fit(X, Y)
        assert_allclose(svm.predict_proba(NEW), expected, atol=1e-5)
    assert traffic.devices == set(devices)
    assert "_improve_set" in traffic.calls


def test_a_fit_out_of_time_says_so():
    with on_the_card(SMALL_STAND_IN), pytest.warns(ConvergenceWarning, match="time limit"):
        jaxsvm.SVC(max_time=1e-6, device=CARD).fit(X, Y)


PRIMAL = cases(
    {"LinearSVC": jaxsvm.LinearSVC(), "NystromSVC": jaxsvm.NystromSVC(n_landmarks=30)},
    {
        "LinearSVC, L1": jaxsvm.LinearSVC(penalty="l1"),
        "LinearSVR": jaxsvm.LinearSVR(),
        "NystromSVR": jaxsvm.NystromSVR(n_landmarks=30),
        "RankSVM": jaxsvm.RankSVM(),
    },
)


@pytest.mark.parametrize("svm", PRIMAL)
def test_a_primal_estimator(svm):
    fit = {"groups": np.arange(N) // 15} if isinstance(svm, jaxsvm.RankSVM) else {}
    y = classes(3, N, 5)[1] if is_classifier(svm) else TARGETS
    work = outputs(clone(svm).set_params(tol=1e-10), y=y, **fit)
    assert_allclose(*on_both(work, ["_step"]), atol=1e-3)


GRID = {"C": [3e4, 0.1, 3.0], "gamma": [0.01, 0.3]}
SEARCHES = cases(
    {
        "working sets": (jaxsvm.SVC(**EXACT), GRID, signs(n=2 * N, d=5), "roc_auc"),
        "pairs": (jaxsvm.SVC(**EXACT), {"C": [0.1, 3.0]}, classes(3, N // 2, 5), "accuracy"),
    },
    {
        "uneven pairs": (
            jaxsvm.SVC(**EXACT),
            {"C": [0.1, 3.0]},
            (X[:300], np.where(np.arange(300) < 30, 1 + np.arange(300) % 2, 0)),
            "accuracy",
        ),
        "whole": (jaxsvm.SVC(**EXACT), GRID, (X, Y), "roc_auc"),
        "NuSVR": (jaxsvm.NuSVR(**EXACT), {"nu": [0.2, 0.5]}, (X[:999], TARGETS[:999]), "r2"),
        "precomputed": (
            jaxsvm.SVC(kernel="precomputed", **EXACT),
            {"C": [0.1, 3.0]},
            (np.round(rbf_kernel(X[:500]), 12), Y[:500]),
            "roc_auc",
        ),
    },
)


@pytest.mark.parametrize("case", SEARCHES)
def test_a_sweep(case, monkeypatch):
    monkeypatch.delattr(jaxsvm.SweepCV, "_one_at_a_time")  # which would hide a failure
    svm, grid, data, scoring = case

    def work(device):
        own = clone(svm).set_params(device=device)
        search = jaxsvm.SweepCV(own, grid, cv=3, scoring=scoring, refit=False)
        return search.fit(*data).cv_results_["mean_test_score"]

    runs = ["_all_smo", *["_some_blocks"] * (grid is GRID)]
    assert_allclose(*on_both(work, runs), atol=1e-5)


def test_a_sweep_of_a_pipeline_scores_as_libsvm_does():
    grid, data = {"svc__C": [0.1, 3.0]}, classes(3, N // 2, 5)
    ours, peer = (make_pipeline(StandardScaler(), m.SVC(**EXACT)) for m in (jaxsvm, sklearn.svm))
    peer[-1].set_params(break_ties=True)
    with on_the_card(SMALL_STAND_IN):
        found = jaxsvm.SweepCV(ours, grid, cv=3, refit=False).fit(*data).cv_results_
    expected = GridSearchCV(peer, grid, cv=3).fit(*data).cv_results_
    assert_allclose(found["mean_test_score"], expected["mean_test_score"])


def test_rounding_in_a_sweep_leaves_no_variable_free_to_fix_the_bias():
    """At so small a C, balanced classes have every α at its bound."""
    svm, grid = jaxsvm.SVC(class_weight="balanced", gamma=0.1, tol=1e-9), {"C": [1e-3, 3e-3, 0.01]}
    rows, y = classes(4, N // 3, 5)
    weights = np.random.default_rng(0).integers(1, 4, len(y))

    def work(device):
        search = jaxsvm.SweepCV(clone(svm).set_params(device=device), grid, refit=False)
        return search.fit(rows, y, sample_weight=weights).cv_results_["mean_test_score"]

    assert_allclose(*on_both(work, ["_all_smo"]))


def test_a_sweep_keeps_to_a_low_cache_size_and_to_its_clock_and_shows_progress(capsys):
    widths = [kernels.RBF(sigma) for sigma in (1.0, 2.0, 4.0)]
    sweep = partial(jaxsvm.sweep, widths, NEW, NEW_Y, [1.0, 10.0], cv=3, **EXACT)
    with jax.enable_x64(True):
        with on_the_cpu():
            expected = sweep().loss
        with on_the_card(), watching() as traffic:
            assert_allclose(sweep(cache_size=2.5 * 8 * len(NEW) ** 2 / 2**20).loss, expected, 1e-5)
            assert traffic.calls["_gathered"] == 2
            sweep(cache_size=0.32, verbose=True)
            assert "100%" in capsys.readouterr().err
            assert not sweep(cache_size=0.32, max_time=1e-6).converged.any()


TUNERS = cases(
    {"TunedSVC": (jaxsvm.TunedSVC(max_steps=2, **EXACT), Y)},
    {
        "widths": (jaxsvm.TunedSVC(kernel="laplacian", per_feature=True, max_steps=1, **EXACT), Y),
        "three classes": (jaxsvm.TunedSVC(max_steps=1, **EXACT), classes(3, N, 5)[1]),
        "TunedSVR": (jaxsvm.TunedSVR(max_steps=1, **EXACT), TARGETS),
        "TunedOneClassSVM": (jaxsvm.TunedOneClassSVM(**EXACT), None),
        "TunedRankSVM": (jaxsvm.TunedRankSVM(cv=2), TARGETS),
    },
)


@pytest.mark.parametrize("case", TUNERS)
def test_a_tuner(case):
    tuner, y = case
    fit = {"groups": np.arange(N) // 15} if isinstance(tuner, jaxsvm.TunedRankSVM) else {}
    assert_allclose(*on_both(outputs(tuner, y=y, **fit)), atol=5e-3)


def loss(point, rows):
    model = jaxsvm.fit_svc(kernels.RBF(point[0]), rows, Y, point[1])
    return jax.nn.softplus(-NEW_Y * model.decision_function(NEW)).mean()


def linear_loss(point, rows):
    model = jaxsvm.fit_linear(rows * point[0], Y, point[1] / N)
    return jax.nn.softplus(-NEW_Y * model.decision_function(NEW)).mean()


GRADIENTS = cases(
    {
        "eager": (jax.grad(loss), True),
        "in C alone": (
            lambda point, rows: jax.grad(lambda C: loss((2.0, C), rows))(point[1]),
            True,
        ),
    },
    {
        "eager, float32": (jax.grad(loss), False),
        "jit": (lambda *given: jax.jit(jax.grad(loss))(*jax.device_put(given)), True),
        "in the rows": (jax.grad(loss, 1), True),
        "linear": (jax.grad(linear_loss), True),
    },
)


@pytest.mark.parametrize("case", GRADIENTS)
def test_a_gradient(case):
    gradient, x64 = case
    with jax.enable_x64(x64):
        found, expected = on_both(lambda _: gradient(np.array([2.0, 3.0]), X))
    assert found.devices() == {CARD}
    assert_allclose(found, expected, atol=(1e-4 if x64 else 2e-2) * abs(np.asarray(expected)).max())
