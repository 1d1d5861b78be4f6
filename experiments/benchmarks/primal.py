"""The primal solver: beside LIBLINEAR, on landmarks, and ranking."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import jaxsvm
from experiments.benchmarks.measure import (
    fit_once,
    in_new_process,
    median_seconds,
    peak_gigabytes,
    print_table,
    seconds,
)
from experiments.benchmarks.scripts import PEER, repeated_script
from experiments.benchmarks.sets import Sets, Split

TEST_ROWS = 20_000


def _split(X: Any, scores: np.ndarray) -> Split:
    y = 1 * (scores > np.median(scores))
    return Split(X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS])


def documents(n_rows: int, n_words: int = 100_000) -> Split:
    """Generate rows of fifty words, of which a few are common and most are rare."""
    generator, count = np.random.default_rng(0), 50 * (n_rows + TEST_ROWS)
    places = (
        np.arange(count, dtype="i4") // 50,
        (n_words * generator.random(count) ** 3).astype("i4"),
    )
    X = normalize(sparse.csr_matrix((generator.random(count), places)))
    return _split(
        X, X @ generator.normal(size=X.shape[1]) + 0.3 * generator.normal(size=X.shape[0])
    )


def plane(n_rows: int, width: int) -> Split:
    """Generate correlated features, whose classes a noisy hyperplane parts."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows + TEST_ROWS, width))
    X += X @ generator.normal(size=(width, width)) / width**0.5
    scores = X @ generator.normal(size=width)
    return _split(X, scores + 0.4 * scores.std() * generator.normal(size=len(X)))


def waves(n_rows: int) -> Split:
    """Generate a curved boundary in eight features, which takes many rows to learn."""
    generator = np.random.default_rng(0)
    directions = generator.normal(size=(8, 12)) * 0.45
    X = generator.normal(size=(n_rows + TEST_ROWS, 8))
    noise = 0.7 * np.random.default_rng(1).normal(size=len(X))  # so that all sizes share test rows
    y = 1 * (np.sin(X @ directions).sum(axis=1) + noise > 0)
    return Split(X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS])


def _objective(svm: Any, data: Split) -> float:
    slacks = np.maximum(1 - (2 * data.y - 1) * svm.decision_function(data.X), 0)
    w = np.append(svm.coef_, svm.intercept_)
    penalty = np.abs(w).sum() if svm.penalty == "l1" else w @ w / 2
    return float(penalty + svm.C * (slacks ** (1 if svm.loss == "hinge" else 2)).sum())


def liblinear(sets: Sets) -> None:
    """Time `LinearSVC` beside scikit-learn's, and compare their objectives."""

    def row(name: str, data: Split, **arguments: Any) -> list[Any]:
        peer, ours = sklearn.svm.LinearSVC(**arguments), jaxsvm.LinearSVC(**arguments)
        with warnings.catch_warnings(action="ignore"):  # LIBLINEAR may stop at its limit
            peer, peer_time = fit_once(peer, data.X, data.y)
        ours.fit(data.X, data.y)
        later = median_seconds(lambda: ours.fit(data.X, data.y), 3)
        excess = _objective(ours, data) / _objective(peer, data) - 1
        shape, errors = (
            "{:,} × {:,}".format(*data.X.shape),
            f"{data.error(peer):.2f} / {data.error(ours):.2f}",
        )
        theirs, own = (
            repeated_script(f"from {module} import LinearSVC", f"LinearSVC(**{arguments})", data, 0)
            for module in ("sklearn.svm", "jaxsvm")
        )
        name, times = ", ".join([name, *arguments.values()]), (peer_time, later, peer_time / later)
        return [name, shape, *times, theirs.script / own.script, f"{excess:+.0e}", errors]

    def rows() -> Iterator[list[Any]]:
        for name in ("a9a", "w8a"):
            data = (data := sets.split(name))._replace(X=sparse.csr_matrix(data.X))
            yield row(name, data)
        yield row("w8a", data, loss="hinge")
        yield row("text", data := documents(sets.max_rows or 100_000))
        yield row("text", data, loss="hinge")
        yield row("text", data, penalty="l1")
        for width in (20, 100):
            yield row("dense", plane(sets.max_rows or 500_000, width))

    times = ("LIBLINEAR, s", "jaxsvm, s", "Speed-up", "Of a first run")
    print_table("LinearSVC", ("Set", "Shape", *times, "Our objective over its", "Errors"), rows())


def text_tuning(sets: Sets) -> None:
    """Time the tuning of a linear model on text, beside a grid."""
    grid = {"C": (10 ** np.linspace(-2, 2, 9)).tolist()}
    searches = {
        "`GridSearchCV`": f"GridSearchCV(LinearSVC(), {grid})",
        '`TunedSVC("linear")`': "TunedSVC('linear')",
        "`SweepCV`": f"SweepCV(LinearSVC(), {grid})",
    }

    def rows_of(name: str, data: Split, repeats: int) -> Iterator[list[Any]]:
        runs: list[Any] = []
        for title, search in searches.items():
            imports = "from jaxsvm import LinearSVC, SweepCV, TunedSVC"
            imports = imports if runs else f"{PEER}, LinearSVC"
            runs.append(run := repeated_script(imports, search, data, repeats))
            peer_time, time = (r.later if repeats else r.first for r in (runs[0], run))
            yield [name, title, time, peer_time / time, runs[0].script / run.script, run.accuracy]

    def rows() -> Iterator[list[Any]]:
        if sets.sentences:
            train, test = train_test_split(sets.sentiment(), test_size=0.2, random_state=0)
            X = (words := TfidfVectorizer()).fit_transform(train.sentence)
            parts = (
                X,
                train.liked.to_numpy(),
                words.transform(test.sentence),
                test.liked.to_numpy(),
            )
            yield from rows_of("sentences", Split(*parts), 5)
        yield from rows_of("text", documents(sets.max_rows or 100_000), 0)

    header = ("Set", "Search", "Seconds", "Speed-up", "Of a first run", "Accuracy")
    print_table("Tuning C on text", header, rows())


def _on_waves(estimator: Any, n_rows: int) -> list[Any]:
    data = waves(n_rows)
    fitted, first = fit_once(estimator, data.X, data.y)
    return [f"{n_rows:,}", first, data.error(fitted), peak_gigabytes()]


def landmarks(sets: Sets) -> None:
    """Time models on landmarks. Each fit is the first of a new process."""
    most, count = sets.max_rows or 10**6, min(sets.max_rows or 2000, 2000)
    ours = jaxsvm.NystromSVC(n_landmarks=count)
    peer = make_pipeline(Nystroem(n_components=count, random_state=0), sklearn.svm.LinearSVC())
    runs = [
        ("`SVC`", jaxsvm.SVC(), most // 20),
        ("`Nystroem` and LIBLINEAR", peer, most // 20),
        *(("`NystromSVC`", ours, n_rows) for n_rows in (most // 20, most // 4, most)),
    ]
    rows = ([name, *in_new_process(_on_waves, *run)] for name, *run in runs)
    print_table("Landmarks", ("Model", "Rows", "Seconds", "Test error", "Peak GB"), rows)


def _ranked(n_rows: int) -> list[Any]:
    generator = np.random.default_rng(0)
    X, queries = generator.normal(size=(n_rows, 20)), np.arange(n_rows) // 100
    grades = np.digitize(
        X @ generator.normal(size=20) + 2 * generator.normal(size=n_rows), [0, 3, 6, 9]
    )
    svm, first = seconds(lambda: jaxsvm.RankSVM().fit(X, grades, queries))
    return [f"{n_rows:,}", first, 100 * svm.score(X, grades, queries), peak_gigabytes()]


def ranking(sets: Sets) -> None:
    """Time a linear `RankSVM` on many queries."""
    most = sets.max_rows or 10**6
    rows = (in_new_process(_ranked, n_rows) for n_rows in (most // 10, most))
    print_table("Ranking", ("Rows", "Seconds", "Pairs in order", "Peak GB"), rows)
