"""Ordinary work beside scikit-learn's: small and middling fits, predictions, and loops of fits."""

import importlib.util
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import joblib
import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn import datasets, ensemble, feature_selection, model_selection
from sklearn.preprocessing import normalize, scale

import jaxsvm
from experiments.benchmarks.measure import print_table, seconds
from experiments.benchmarks.scripts import repeated_script, run_python
from experiments.benchmarks.sets import Sets, Split, clouds

LINEAR, PROBABILITIES = {"kernel": "linear"}, {"probability": True}
PERMUTATIONS = """
import json, numpy
from sklearn.model_selection import permutation_test_score
from {module} import SVC
X = numpy.random.default_rng(0).normal(size=(100, 50))
found = permutation_test_score(SVC(kernel="linear"), X, X[:, 0] > 0, n_permutations=1000, n_jobs=2)
print(json.dumps(found[0]))
"""


def _split(X: Any, y: np.ndarray) -> Split:
    X, X_test, y, y_test = model_selection.train_test_split(X, y, random_state=0)
    return Split(X, y, X_test, y_test)


def _bundled(name: str) -> Split:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return _split(scale(X), scale(y) if name == "diabetes" else y)


def _wide(n_rows: int, width: int, n_classes: int) -> Split:
    """Generate rows in which few of the features tell the class, as with genes."""
    X, y = np.random.default_rng(0).normal(size=(n_rows, width)), np.arange(n_rows) % n_classes
    X[:, :100] += np.random.default_rng(1).normal(size=(n_classes, 100))[y]
    return _split(X, y)


def _text(n_rows: int, n_words: int = 20_000, length: int = 40) -> Split:
    """Generate rows of unit length, in which a word's frequency falls with its rank."""
    generator, size = np.random.default_rng(0), n_rows * length
    words = (n_words ** generator.random(size)).astype(np.int32)
    starts = np.arange(0, size + 1, length, dtype=np.int32)
    X = sparse.csr_matrix((np.log1p(words), words, starts), (n_rows, n_words))
    X.sum_duplicates()
    tone = X @ generator.normal(size=n_words)
    return _split(normalize(X), 1 * (tone > np.median(tone)))


def _lines(sets: Sets) -> Iterator[tuple[str, str, dict[str, Any], Split]]:
    """List each line's name, its estimator, that estimator's arguments, and its data."""

    def public(name: str, n_rows: int) -> Split:
        return sets.split(name, n_rows, test_rows=2000)

    def size(n_rows: int) -> int:
        return min(n_rows, sets.max_rows or n_rows)

    yield "iris", "SVC", {}, _bundled("iris")
    yield "wine", "SVC", PROBABILITIES, _bundled("wine")
    yield "breast cancer", "SVC", LINEAR, _bundled("breast_cancer")
    yield "digits", "SVC", {"C": 10}, _bundled("digits")
    yield "magic", "SVC", {}, public("magic", 400)
    yield "magic", "NuSVC", {}, public("magic", 3000)
    yield "ijcnn1", "SVC", {"kernel": "poly"}, public("ijcnn1", 6000)
    yield "spambase", "SVC", PROBABILITIES, public("spambase", 1500)
    yield "usps", "SVC", {}, public("usps", 4000)
    yield "covtype", "SVC", {}, public("covtype20k", 5000)
    yield "clouds", "SVC", {}, clouds(size(3000), 1000, width=100)
    yield "genes", "SVC", LINEAR, _wide(size(200), 10_000, 4)
    yield "text", "SVC", {}, _text(size(2000))
    yield "diabetes", "NuSVR", {}, _bundled("diabetes")
    yield "cpu_act", "SVR", {}, public("cpu_act", 2000)
    yield "phoneme", "OneClassSVM", {"nu": 0.05}, public("phoneme", 3000)
    yield "spambase", "LinearSVC", {}, public("spambase", 1000)
    yield "genes", "LinearSVC", {}, _wide(size(200), 10_000, 4)
    yield "text", "LinearSVC", {}, _text(size(4000))


def _later(work: Callable[[], object], budget: float) -> float:
    """Return the median seconds after a first call, over as many calls as the budget allows."""
    work()
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        times.append(seconds(work)[1])
    return median(times)


def _measured(library: Any, kind: str, arguments: dict[str, Any], data: Split) -> list[float]:
    """Return the seconds to fit, to predict the test rows and to predict one, and the score."""
    svm, one = getattr(library, kind, getattr(sklearn.svm, kind))(**arguments), data.X_test[:1]
    times = [_later(lambda: svm.fit(data.X, data.y), 0.4)]
    times += [_later(partial(svm.predict, rows), 0.1) for rows in (data.X_test, one)]
    is_scored = hasattr(svm, "score")
    return [
        *times,
        100 * (svm.score(*data[2:]) if is_scored else (svm.predict(data.X_test) > 0).mean()),
    ]


def _first_run(kind: str, arguments: dict[str, Any], data: Split) -> float:
    """Return the time of scikit-learn's whole script over that of ours."""
    peer, ours = (
        repeated_script(f"from {module} import {kind}", f"{kind}(**{arguments})", data, 0).script
        for module in ("sklearn.svm", "jaxsvm")
    )
    return peer / ours


def scoreboard(sets: Sets) -> None:
    """Time ordinary fits and predictions beside the peers'."""
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn's, of `probability`
    modules = [name for name in ("sklearn", "sklearnex") if importlib.util.find_spec(name)]
    libraries = [jaxsvm, *(importlib.import_module(f"{name}.svm") for name in modules)]

    def rows() -> Iterator[list[Any]]:
        seen = []
        for name, kind, arguments, data in _lines(sets):
            ours, *peers = np.array([_measured(own, kind, arguments, data) for own in libraries])
            to_peer, to_faster = peers[0] / ours, np.min(peers, axis=0) / ours
            first = (
                np.nan
                if kind == "OneClassSVM" or sets.max_rows
                else _first_run(kind, arguments, data)
            )
            seen.append([first, to_peer[0], to_faster[0], to_peer[1], to_faster[1], to_peer[2]])
            given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
            shape, scores = (
                "{:,} × {:,}".format(*data.X.shape),
                f"{peers[0][3]:.1f} / {ours[3]:.1f}",
            )
            yield [f"{name}, `{kind}({given})`", shape, 1e3 * ours[0], *seen[-1], scores]
        columns = [
            [value for value in column if value > 0] or [np.nan]
            for column in zip(*seen, strict=True)
        ]
        yield ["mean", "", "", *(float(np.exp(np.log(column).mean())) for column in columns), ""]
        yield ["least", "", "", *map(min, columns), ""]

    ratios = (
        "First run",
        "Fit",
        "over the faster peer",
        "Predict",
        "over the faster peer",
        "One row",
    )
    print_table("Scoreboard", ("Line", "Shape", "Our fit, ms", *ratios, "Scores"), rows())


def loops(sets: Sets) -> None:
    """Time many small fits inside scikit-learn's own tools."""
    X, y, *_ = _wide(160, 100, 2)
    grid = {"C": [0.1, 1, 10], "gamma": [0.001, 0.01, 0.1]}
    scripts: dict[str, Callable[[Any], object]] = {
        "`GridSearchCV` of nine points": lambda svc: model_selection.GridSearchCV(svc(), grid).fit(
            X, y
        ),
        "leave one out": lambda svc: model_selection.cross_val_score(
            svc(), X, y, cv=model_selection.LeaveOneOut()
        ),
        "`RFECV`": lambda svc: feature_selection.RFECV(svc(**LINEAR), step=4).fit(X, y),
        "bagging": lambda svc: (
            ensemble.BaggingClassifier(svc(), 100, max_features=0.5).fit(X, y).predict(X)
        ),
    }

    def rows() -> Iterator[list[Any]]:
        libraries, ratios = (sklearn.svm.SVC, jaxsvm.SVC), []
        for name, script in scripts.items():
            peer, ours = (seconds(partial(script, own))[1] for own in libraries)
            ratios.append(peer / ours)
            yield [name, peer, ours, peer / ours]
        yield ["mean", "", "", geometric_mean(ratios)]
        if not sets.max_rows:
            with tempfile.TemporaryDirectory() as cache:
                programs = (PERMUTATIONS.format(module=name) for name in ("sklearn.svm", "jaxsvm"))
                peer, ours = (run_python(["-c", program], cache)[1] for program in programs)
            yield ["a first run of 1,000 permutations, with `n_jobs=2`", peer, ours, peer / ours]

    print_table("Loops of small fits", ("Loop", "scikit-learn, s", "jaxsvm, s", "Speed-up"), rows())


def busy_cores(sets: Sets) -> None:
    """Time each fit on idle cores, and beside a busy process on each core."""
    fits = {
        "genes, `LinearSVC()`": (jaxsvm.LinearSVC(), _wide(400, 10_000, 4)),
        "magic, `LinearSVC()`": (jaxsvm.LinearSVC(), sets.split("magic")),
        "usps, `SVC()`": (jaxsvm.SVC(), sets.split("usps", 4000)),
        "magic, `SVC()`": (jaxsvm.SVC(), sets.split("magic", 8000)),
        "magic, `NystromSVC()`": (jaxsvm.NystromSVC(), sets.split("magic", 8000)),
    }

    def times() -> list[float]:
        return [1e3 * _later(partial(svm.fit, data.X, data.y), 0.5) for svm, data in fits.values()]

    idle = times()
    spinning = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"])
        for _ in range(joblib.cpu_count())
    ]
    try:
        busy = times()
    finally:
        for process in spinning:
            process.kill()
            process.wait()
    rows = ([name, a, b, b / a] for name, a, b in zip(fits, idle, busy, strict=True))
    print_table("Busy cores", ("Fit", "Idle, ms", "Busy, ms", "Slow-down"), rows)
