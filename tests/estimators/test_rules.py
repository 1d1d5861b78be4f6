"""The behaviour that every estimator promises."""

import _thread
import gc
import pickle
import signal
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import jaxsvm
from jaxsvm import SVC, SVR, NuSVC, OneClassSVM
from jaxsvm.models.votes import Votes
from jaxsvm.runtime import sizes
from tests.estimators.test_like_scikit_learn import NAMES, NEW, data_for, scores
from tests.problems import ROWS, classes, curve, kkt_violation, rbf

X, Y = classes()
every_estimator = pytest.mark.parametrize("name", NAMES)


@pytest.mark.parametrize("limit", [{"max_iter": 4}, {"max_time": 1e-9}])
def test_a_limit_warns_with_the_gap_and_a_remedy(limit):
    with pytest.warns(ConvergenceWarning, match=f"duality gap is .* Raise {next(iter(limit))}"):
        svm = SVC(**limit).fit(X, Y)
    assert (svm.fit_status_, bool(svm.report_.converged)) == (1, False)


@pytest.fixture
def ctrl_c():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("k", [2, 3])
def test_an_interrupted_fit_leaves_the_last_one(k):
    svm = SVC(kernel="linear", solver="smo").fit(*classes(k))
    before = svm.decision_function(NEW)
    svm.set_params(C=1e6, max_iter=2**31, max_time=20)
    gc.collect()  # a collection during the fit could swallow the interrupt
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        svm.fit(X * [1, 1e2, 1e3], classes(k, seed=1)[1] + 5)
    assert_array_equal(svm.decision_function(NEW), before)
    assert svm.classes_.tolist() == list(range(k))


def test_a_failed_fit_leaves_nothing():
    svm = SVC(kernel="linear", C=np.inf)
    with pytest.raises(ValueError, match="not separable"):
        svm.fit(X, Y)
    with pytest.raises(NotFittedError):
        svm.predict(X)


def test_progress_is_shown_when_asked(capsys):
    SVC().fit(*classes(3))
    assert capsys.readouterr() == ("", "")
    SVC(verbose=True).fit(*classes(3))
    assert "100%" in capsys.readouterr().err


def test_warm_start():
    svm = SVC(warm_start=True).fit(*classes(3))
    assert svm.n_iter_.all()
    assert not svm.fit(*classes(3)).n_iter_.any()
    svm.set_params(tol=1e-8).fit(X[:50], Y[:50])
    assert_allclose(scores(svm, NEW), scores(SVC(tol=1e-8).fit(X[:50], Y[:50]), NEW), atol=1e-6)


@every_estimator
def test_a_weight_counts_copies(name):
    rows, y = (part[:60] for part in data_for(name))
    counts = np.arange(60) % 4
    extra = {"probability": True, "class_weight": "balanced"} if name.endswith("SVC") else {}
    weighted = getattr(jaxsvm, name)(tol=1e-10, **extra).fit(rows, y, counts)
    copied = getattr(jaxsvm, name)(tol=1e-10, **extra).fit(rows.repeat(counts, 0), y.repeat(counts))
    assert_allclose(scores(weighted, NEW), scores(copied, NEW), atol=1e-6)
    assert counts[weighted.support_].all()
    assert_array_equal(weighted.support_vectors_, rows[weighted.support_])


def test_a_class_of_no_weight_is_left_out():
    rows, y = classes(3)
    expected = SVC().fit(rows[y != 1], y[y != 1])
    for svm in (SVC().fit(rows, y, y != 1), SVC(class_weight={1: 0}).fit(rows, y)):
        assert svm.classes_.tolist() == [0, 2]
        assert_allclose(scores(svm, NEW), scores(expected, NEW))


@pytest.mark.parametrize("probability", [False, True])
def test_outputs_agree_and_names_do_not_matter(probability):
    y = np.random.default_rng(0).permutation(np.arange(ROWS) % 5)  # noise, so that votes tie
    svm = SVC(probability=probability, C=10).fit(X, y)
    predicted = svm.predict(NEW)
    assert_array_equal(svm.decision_function(NEW).argmax(axis=1), predicted)
    assert not probability or (svm.predict_proba(NEW).argmax(axis=1) == predicted).all()
    assert_array_equal(svm.set_params(decision_function_shape="ovo").predict(NEW), predicted)
    assert (svm.set_params(break_ties=False).predict(NEW) != predicted).any()
    names = np.array(list("dbeac"))
    renamed = SVC(probability=probability, C=10).fit(X, names[y])
    assert_array_equal(renamed.predict(NEW), names[predicted])


def test_probabilities_from_two_rows_are_not_inverted():
    svm = SVC(probability=True).fit(X[:2], ["b", "a"])
    assert svm.predict(X[:2]).tolist() == ["b", "a"]


def test_bias_with_no_free_support_vector():
    rows = np.outer([0, 1, 3, 8], [1, 0, 0])
    # w = 0.02 · (3 + 8 − 1), and b may be from −1 − 0 to 1 − 8w.
    assert_allclose(SVC(kernel="linear", C=0.02).fit(rows, [0, 0, 1, 1]).intercept_, -0.8)
    flat = SVR(epsilon=2).fit(rows, [1, 2, 2, 4])
    assert (len(flat.support_), flat.predict(rows)[0]) == (0, 2.5)


def test_tolerance_follows_a_tiny_nu():
    loose, tight = (OneClassSVM(nu=1e-6, tol=tol).fit(X) for tol in (1e-3, 1e-9))
    assert_allclose(scores(loose, NEW), scores(tight, NEW), atol=2e-3 * tight.offset_[0])
    assert (loose.predict(X) == 1).all(), "rows on the boundary are inliers"


@pytest.mark.parametrize(
    ("svm", "rows", "y", "message"),
    [
        (NuSVC(nu=0.5), X, np.arange(ROWS) < 8, "at most 0.125"),
        (NuSVC(), np.r_[X[:64], X[:64]], np.arange(ROWS) < 64, "margin is zero"),
        (SVC(), X, 0 * Y, "1 class"),
        (SVC(C=-1), X, Y, "'C' parameter"),
        (SVC(kernel="precomputed"), X, Y, "must be square"),
        (SVC(kernel="poly", gamma=1), 1e120 * X, Y, "overflows"),
        (SVC(kernel="sigmoid", solver="newton"), X, Y, "solver='smo'"),
        (SVC(kernel=lambda A, B: A), X, Y, r"shape \(128, 128\)"),
        (SVC(), np.zeros((2002, 1)), np.arange(2002) // 2, "2 to 1000 classes"),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_an_impossible_problem_is_refused(svm, rows, y, message):
    with pytest.raises(ValueError, match=message):
        svm.fit(rows, y)


def test_an_indefinite_kernel_warns_and_reaches_a_kkt_point():
    with pytest.warns(UserWarning, match="not positive semidefinite"):
        svm = SVC(kernel="sigmoid", gamma=1).fit(X, Y)
    beta, y = np.zeros(ROWS), 2.0 * Y - 1
    beta[svm.support_] = svm.dual_coef_[0]
    assert kkt_violation(np.tanh(X @ X.T), y, beta, np.minimum(y, 0), np.maximum(y, 0)) < 1e-3


def test_untidy_sparse_input_equals_its_dense_form():
    # Each cell as two halves, with the columns in reverse and 64-bit indices.
    indices, starts = np.tile([2, 1, 0], 2 * ROWS), 6 * np.arange(ROWS + 1)
    untidy = sparse.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), indices, starts), X.shape)
    expected = scores(SVC().fit(X, Y), X)
    assert_allclose(scores(SVC().fit(untidy, Y), untidy), expected, atol=1e-9)
    assert untidy.nnz == 6 * ROWS, "the caller's matrix was changed"


def test_prediction_memory_does_not_grow_with_rows_times_vectors():
    svm = SVC(kernel=lambda A, B: rbf(A, B, 0.5)).fit(X, Y)
    many = np.resize(NEW, (5 * 16_384, 3))
    tracemalloc.start()
    found = svm.decision_function(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(many) * ROWS
    assert_allclose(found[-ROWS:], svm.decision_function(NEW))


@pytest.mark.parametrize("room", [4, 32])
def test_votes_of_many_pairs_keep_to_their_budget(room, monkeypatch):
    svm, heights = SVC().fit(X, Y), []
    expected, n_pairs, vote = svm.predict(NEW), len(svm.intercept_), Votes.predictions
    per_row = 8 * n_pairs + X.shape[1] + len(svm.support_)
    monkeypatch.setattr(sizes, "PREDICTION_BYTES", room * 8 * per_row)
    monkeypatch.setattr(
        Votes, "predictions", lambda *a, **k: heights.append(len(a[1])) or vote(*a, **k)
    )
    assert_array_equal(svm.predict(NEW), expected)
    assert max(heights) == room


def test_a_pickle_holds_no_training_rows():
    svm = SVC(kernel="precomputed").fit(rbf(X, X, 0.5), Y)
    assert len(pickle.dumps(svm)) < 8 * ROWS**2 / 10


def awkward_problem(seed):
    generator = np.random.default_rng(seed)
    n = generator.choice([2, 3, 10, 60, ROWS])
    rows = generator.normal(size=(n, 3))
    if generator.random() < 0.4:
        rows = np.round(rows)  # ties and duplicates
    if generator.random() < 0.3:
        rows[:, 0] = 7
    rows *= 10.0 ** generator.choice([-8, -2, 0, 0, 0, 2, 8])
    weights = generator.choice([0, 0.01, 1, 1, 50], n) if generator.random() < 0.5 else np.ones(n)
    y = np.where(generator.random(n) < 0.5, 1.0, -1.0)
    y[:2], weights[:2] = (1, -1), 1
    options = {
        "kernel": generator.choice(["linear", "poly", "rbf"]),
        "gamma": "scale" if generator.random() < 0.6 else 1.0,
        "solver": generator.choice(["auto", "auto", "newton", "smo"]),
        "max_iter": 15_000,
    }
    return rows, y, weights, 10.0 ** generator.integers(-3, 5), generator.uniform(0.01, 1), options


def certificate(name, svm, rows, y, weights):
    """The KKT violation of the estimator's own coefficients, in units of its scores."""
    inner, gamma = rows @ rows.T, svm._gamma
    K = {"linear": inner, "poly": (gamma * inner) ** 3, "rbf": rbf(rows, rows, gamma)}[svm.kernel]
    beta = np.zeros(len(y))
    beta[svm.support_] = svm.dual_coef_[0]
    if name == "OneClassSVM":
        assert_allclose(beta.sum(), svm.nu * weights.sum())
        # Its scores have no unit of their own, and `tol` follows them once they pass a million.
        return kkt_violation(K, 0, beta, 0 * weights, weights) / max(np.ptp(K @ beta) / 1e6, 1)
    # ν-SVR's coefficients are differences of two multipliers, which may be far larger.
    hidden = svm.C * svm.nu * weights.sum() if name == "NuSVR" else 0
    assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum() + 1e-14 * hidden
    if name.endswith("SVC"):
        limit = (
            svm.C * weights
            if name == "SVC"
            else weights * np.abs(beta).sum() / (svm.nu * weights.sum())
        )
        groups = None if name == "SVC" else [y > 0, y < 0]
        return kkt_violation(K, y, beta, *np.sort([0 * y, y * limit], axis=0), groups)
    sides, epsilon = np.repeat([1, -1], len(y)), getattr(svm, "epsilon", 0)
    box = np.sort([0 * sides, sides * svm.C * np.tile(weights, 2)], axis=0)
    if name == "NuSVR" and not np.isclose(np.abs(beta).sum(), svm.C * svm.nu * weights.sum()):
        name = "SVR"  # ε is zero, and ν does not bind
    groups = None if name == "SVR" else [sides > 0, sides < 0]
    doubled = np.clip(np.tile(beta, 2), *np.sort([0 * sides, sides * np.inf], axis=0))
    linear = np.tile(y, 2) - sides * epsilon
    # Where ν-SVR's two groups are judged as one, each may bring its own `tol`.
    n_merged = 2 if name != type(svm).__name__ else 1
    return kkt_violation(np.tile(K, (2, 2)), linear, doubled, *box, groups) / n_merged


@every_estimator
def test_each_fit_is_optimal_or_says_it_is_not(name):
    certified = 0
    for seed in range(60):
        rows, y, weights, C, nu, options = awkward_problem(seed)
        svm = getattr(jaxsvm, name)(**options)
        svm.set_params(**{k: v for k, v in (("C", C), ("nu", nu)) if k in svm.get_params()})
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", ConvergenceWarning)
            try:
                svm.fit(rows, y, weights)
            except ValueError as error:
                if name == "NuSVC" and (
                    "infeasible" in str(error) or "margin is zero" in str(error)
                ):
                    continue
                raise
        assert bool(warned) == (not svm.report_.converged), seed
        if not warned:
            assert certificate(name, svm, rows, y, weights) <= 1.1 * svm.tol, seed
            certified += 1
    assert certified >= (15 if name == "NuSVC" else 45)


@every_estimator
def test_scikit_learns_own_parameters_are_taken(name):
    rows, y = data_for(name)
    ours = getattr(jaxsvm, name)(**getattr(sklearn.svm, name)().get_params()).fit(rows, y)
    assert not hasattr(ours, "predict_proba")
    theirs = getattr(sklearn.svm, name)().fit(rows, y)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=0.01)


def test_a_hard_tube():
    rows, y = np.array([[0.0], [1], [2]]), np.array([0.0, 2, 4])
    svm = SVR(kernel="linear", C=np.inf, epsilon=0.5).fit(rows, y)
    assert_allclose([svm.coef_[0, 0], svm.intercept_[0]], [1.5, 0.5], atol=1e-3)
    with pytest.raises(ValueError, match="no tube"):
        svm.fit(rows, [0.0, 4, 0])


def test_coef_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        SVC(kernel="linear").fit(X, Y).coef_[0, 0] = 0


@pytest.mark.parametrize("width", [30, 300, 3000])
def test_linear_regression_with_a_wide_column(width):
    rows, y = curve()
    rows, C = rows * [1, 1, width], 100.0
    svm = SVR(kernel="linear", C=C).fit(rows, y)
    beta = np.zeros(ROWS)
    beta[svm.support_] = svm.dual_coef_[0]
    w = svm.coef_[0]
    primal = w @ w / 2 + C * np.maximum(abs(svm.predict(rows) - y) - 0.1, 0).sum()
    assert_allclose(beta @ y - 0.1 * abs(beta).sum() - w @ w / 2, primal, rtol=1e-3)
