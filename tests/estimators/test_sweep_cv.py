"""`SweepCV` gives what `GridSearchCV` gives, and shares its work wherever it says that it does."""

import _thread
import inspect
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import jaxsvm
from jaxsvm import SVC, SweepCV, kernels
from jaxsvm.estimators.svm import BaseSVM
from tests.estimators.test_rules import ctrl_c  # noqa: F401
from tests.problems import ROWS, classes, curve, rbf

X, Y = classes()
WEIGHTS = np.random.default_rng(0).integers(0, 4, ROWS).astype(float)


@pytest.fixture
def lone_fits(monkeypatch):
    """The estimators that were fitted on their own."""
    fitted, fit = [], BaseSVM._fit
    monkeypatch.setattr(BaseSVM, "_fit", lambda svm, *data: (fitted.append(svm), fit(svm, *data)))
    return fitted


def assert_same(ours, peer, atol=1e-5):
    assert set(ours.cv_results_) == set(peer.cv_results_)
    assert ours.cv_results_["params"] == peer.cv_results_["params"]
    for key in (key for key in peer.cv_results_ if key.startswith(("split", "mean_t"))):
        assert_allclose(ours.cv_results_[key], peer.cv_results_[key], atol=atol, err_msg=key)
    assert (ours.n_splits_, ours.multimetric_) == (peer.n_splits_, peer.multimetric_)
    assert_allclose(*(getattr(search, "best_score_", 0) for search in (ours, peer)), atol=atol)


def both(estimator, grid, rows=X, y=Y, params=None, **options):
    options = {"cv": 3} | options
    ours, peer = (search(estimator, grid, **options) for search in (SweepCV, GridSearchCV))
    assert_same(ours.fit(rows, y, **params or {}), peer.fit(rows, y, **params or {}))
    return ours


class Leaky(StandardScaler):
    """As for a target encoder, `fit_transform` is not `fit` and then `transform`."""

    def fit_transform(self, X, y=None):
        return self.fit(X).transform(X) + 0.3 * np.cos(np.arange(len(X)))[:, None]


def random_search(seed):
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    name = ("SVC", "SVR", "NuSVC", "SVC", "NuSVR", "OneClassSVM")[seed % 6]
    svm = getattr(jaxsvm, name)(tol=1e-9, kernel=pick("rbf", "rbf", "linear", "poly"), coef0=1)
    n_classes = pick(2, 4) if "SVC" in name else 2
    rows, y = curve(seed=seed) if "SVR" in name else classes(n_classes, seed=seed)
    scoring = pick(None, "neg_mean_absolute_error", ["r2", "neg_root_mean_squared_error"])
    if "SVC" in name:
        y = pick(y, np.array(list("dcba"))[y])
        svm.set_params(break_ties=pick(True, False), class_weight=pick(None, "balanced"))
        scores = {"f": make_scorer(fbeta_score, beta=2, average="macro"), "a": "accuracy"}
        scoring = pick(None, "f1_macro", scores, "roc_auc" if n_classes == 2 else "recall_macro")
    elif name == "OneClassSVM":
        svm.set_params(kernel="rbf")
        y, scoring = 2 * y - 1, pick("accuracy", "roc_auc")

    values = {"C": [3, 0.3], "nu": [0.75, 0.8], "epsilon": [0.3, 0.05]}
    grid = {key: values[key] for key in values if key in svm.get_params()}
    grid["gamma"] = pick([0.3], ["scale"], [0.5, "scale", 0.1])
    params = pick({}, {"sample_weight": pick(WEIGHTS, WEIGHTS + 0.5)})
    steps = pick([], [], [Leaky()], [MinMaxScaler(), PCA(3)], [SelectKBest(f_regression, k=3)])
    if steps and not (y.dtype.kind == "U" and isinstance(steps[0], SelectKBest)):
        svm = Pipeline([*((f"step{k}", step) for k, step in enumerate(steps)), ("svm", svm)])
        grid, params = ({f"svm__{k}": v for k, v in part.items()} for part in (grid, params))
        rows = pick(rows, pd.DataFrame(rows))
    else:
        rows = pick(rows, rows.tolist(), sparse.csr_array(rows))

    drawn = [generator.integers(ROWS, size=100) for _ in range(2)]
    cv = pick(
        3,
        KFold(2, shuffle=True, random_state=seed),
        splitters.ShuffleSplit(2, train_size=0.6, test_size=0.3, random_state=seed),
        splitters.TimeSeriesSplit(2, test_size=30),
        GroupKFold(2),
        [(train, np.setdiff1d(np.arange(ROWS), train)) for train in drawn],  # with repeats
    )
    if isinstance(cv, GroupKFold):
        params["groups"] = generator.integers(7, size=ROWS)
    options = {"cv": cv, "scoring": scoring, "return_train_score": pick(False, True)}
    return svm, grid, rows, y, params, options


@pytest.mark.parametrize("seed", range(24))
def test_random_searches(seed, lone_fits):
    estimator, grid, rows, y, params, options = random_search(seed)
    if isinstance(getattr(estimator, "_final_estimator", estimator), jaxsvm.OneClassSVM):
        options["return_train_score"] = False  # rows on the boundary tie in any order
    ours, peer = (s(estimator, grid, refit=False, **options) for s in (SweepCV, GridSearchCV))
    with warnings.catch_warnings(action="ignore"):
        ours.fit(rows, y, **params)
        n_alone = len(lone_fits)
        peer.fit(rows, y, **params)
    assert_same(ours, peer)
    has_failed = any(np.isnan(v).any() for k, v in peer.cv_results_.items() if "split" in k)
    assert n_alone == 0 or has_failed


# Where LIBSVM is a truth: a larger C shows its float32 kernel, and at a smaller one rounding can
# leave it a free support vector, which moves its bias to an end of the interval.
@pytest.mark.parametrize(
    ("name", "data", "arguments", "options"),
    [
        ("SVC", (X, Y), {}, {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc"}),
        ("SVC", classes(4), {"break_ties": False}, {"scoring": "f1_macro"}),
        ("SVC", (X, X[:, 0] > 0.6), {"class_weight": "balanced"}, {}),
        ("SVR", curve(), {}, {}),
        ("NuSVR", curve(), {}, {"cv": 2}),
    ],
)
def test_against_libsvm(name, data, arguments, options):
    grid = {"C": [10, 1, 100], "gamma": [0.05, "scale"]}
    ours, peer = (
        search(getattr(module, name)(tol=1e-6, **arguments), grid, **options).fit(*data)
        for module, search in ((jaxsvm, SweepCV), (sklearn.svm, GridSearchCV))
    )
    assert_same(ours, peer, atol=2e-3)
    assert ours.best_params_ == peer.best_params_
    assert_allclose(ours.score(*data), peer.score(*data), atol=1e-3)


def test_it_takes_every_argument():
    ours, peer = (set(inspect.signature(search).parameters) for search in (SweepCV, GridSearchCV))
    assert ours == peer
    search = both(SVC(), {"C": [1, 2, 3]}, refit=lambda table: 1, n_jobs=1)
    assert (search.best_index_, search.best_estimator_.C) == (1, 2)


FAILING = {
    "an argument": (SVC(), {"C": [0.0, 1.0]}),
    "a kernel": (SVC(), {"kernel": [kernels.RBF(-1.0), kernels.RBF(1.0)]}),
    "a step": (make_pipeline(PCA(), SVC()), {"pca__n_components": [2, 9]}),
    "an infeasible nu": (jaxsvm.NuSVC(), {"nu": [0.5, 0.99]}),
    "no hard margin": (SVC(kernel="linear"), {"C": [1.0, np.inf]}),
}


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("case", FAILING)
def test_a_failing_candidate(case):
    estimator, grid = FAILING[case]
    y = np.where(np.arange(ROWS) < 30, 0, Y)
    for error_score in (np.nan, -1):
        with pytest.warns(FitFailedWarning):
            search = both(estimator, grid, y=y, error_score=error_score, return_train_score=True)
        assert (search.cv_results_["mean_test_score"] > 0).sum() == 1
    with pytest.raises(ValueError, match=r"C|n_components|nu|sigma"):
        SweepCV(estimator, grid, error_score="raise").fit(X, y)


def test_a_fault_in_the_shared_work_is_not_swallowed(monkeypatch):
    def fail(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr("jaxsvm.estimators.sweep_cv.scores_of", fail)
    with pytest.raises(ZeroDivisionError):
        SweepCV(SVC(), {"C": [1, 2]}).fit(X, Y)


def test_when_every_candidate_fails():
    with pytest.raises(ValueError, match="All the 10 fits failed"):
        SweepCV(SVC(), {"C": [1, 2]}).fit(np.where(X > 1, np.nan, X), Y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "grid", "rows"),
    [
        (SVC(max_iter=5), {"C": [1, 30]}, X),
        (SVC(kernel="sigmoid", gamma=2), {"C": [1, 30]}, X),
        (SVC(kernel=lambda A, B: rbf(A, B, 40 / len(B))), {"C": [1, 30]}, X),
        (SVC(kernel="precomputed"), {"C": [1, 30]}, rbf(X, X, 1) + np.triu(np.full(ROWS, 0.01))),
        (SVC(kernel="precomputed", tol=1e-8), {"C": [1, 30]}, rbf(X, X, 1)),
        (Pipeline([("last", SVC())]), {"last": [SVC(), LogisticRegression(), SVC(C=9)]}, X),
    ],
    ids=["budget", "indefinite", "function", "asymmetric", "precomputed", "mixed"],
)
def test_searches_whose_work_cannot_always_be_shared(estimator, grid, rows):
    both(estimator, grid, rows)


def test_splits_that_lack_a_class(lone_fits):
    rows, y = classes(4)
    order = np.argsort(y, kind="stable")
    SweepCV(SVC(), {"C": [1, 3]}, cv=KFold(4), refit=False).fit(rows[order], y[order])
    assert not lone_fits
    both(SVC(gamma=0.3, tol=1e-8), {"C": [1, 3]}, rows[order], y[order], cv=KFold(3))


@pytest.mark.parametrize("to_fit", [True, False, "other"])
@pytest.mark.parametrize("in_pipeline", [False, True])
@sklearn.config_context(enable_metadata_routing=True)
def test_routing(to_fit, in_pipeline):
    svm = SVC(tol=1e-8).set_fit_request(sample_weight=to_fit)
    svm, grid = svm.set_score_request(sample_weight=to_fit is not True), {"C": [0.0, 0.1, 10]}
    scorer = get_scorer("roc_auc").set_score_request(sample_weight=to_fit is not True)
    if in_pipeline:
        svm = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), svm)
        grid = {"svc__C": grid["C"]}
    params = {"sample_weight": WEIGHTS, "groups": np.arange(ROWS) % 5}
    params |= {"other": WEIGHTS[::-1]} if to_fit == "other" else {}
    with warnings.catch_warnings(action="ignore"):
        search = both(
            svm, grid, params=params, cv=GroupKFold(3), scoring=scorer if in_pipeline else None
        )
    assert np.isfinite(search.cv_results_["mean_test_score"]).tolist() == [False, True, True]


@sklearn.config_context(transform_output="pandas")
def test_threads_get_the_callers_configuration(lone_fits):
    by_name = ColumnTransformer([("kept", "passthrough", ["a", "b"])])
    pipeline, frame = (
        make_pipeline(StandardScaler(), by_name, SVC()),
        pd.DataFrame(X, columns=[*"abc"]),
    )
    SweepCV(pipeline, {"svc__C": [1, 3]}, n_jobs=3, refit=False).fit(frame, Y)
    assert not lone_fits


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_leaves_the_other_splits_alone():
    begun, lock = [], threading.Lock()

    def interrupt_once(rows):
        with lock:
            begun.append(len(rows))
            if len(begun) == 3:
                _thread.interrupt_main()
        return rows

    pipeline = make_pipeline(FunctionTransformer(interrupt_once), SVC())
    search = SweepCV(pipeline, {"svc__C": [1, 10]}, cv=splitters.LeaveOneOut(), n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        search.fit(*classes(5))
    assert len(begun) < ROWS
    assert not hasattr(search, "cv_results_")
