"""Fits and predictions beside scikit-learn's and, where it is installed, scikit-learn-intelex's."""

import importlib.util
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import sklearn.svm

import jaxsvm
from experiments.benchmarks.measure import (
    fit_once,
    in_new_process,
    median_seconds,
    print_table,
    seconds,
    with_means,
)
from experiments.benchmarks.sets import Sets, Split

# Set, rows and C.
ONE_FIT = (
    ("phoneme", None, 10),
    ("mnist5k", None, 10),
    ("magic", None, 10),
    ("covtype20k", None, 10),
    ("w8a", 30_000, 10),
    ("a9a", 32_561, 1),
    ("ijcnn1", None, 10),
    ("cod_rna", 50_000, 1),
)
PREDICTED_ROWS = 5000
LIBRARIES = ("sklearn", "sklearnex", "jaxsvm")


class Result(NamedTuple):
    """One library on one set, in seconds. The first calls are those of a new process."""

    first_fit: float = math.nan
    fit: float = math.nan
    first_predict: float = math.nan
    predict: float = math.nan
    scores: float = math.nan
    accuracy: float = math.nan
    n_support: float = math.nan


def _measure(library: str, data: Split, C: float) -> Result:
    if library == "sklearnex":  # float32 is its fastest setting
        data = data._replace(X=data.X.astype(np.float32), X_test=data.X_test.astype(np.float32))
    module = jaxsvm if library == "jaxsvm" else importlib.import_module(f"{library}.svm")
    svm, repeats = module.SVC(C=C, cache_size=1000), 0 if library == "sklearn" else 3
    rows = np.resize(data.X_test, (PREDICTED_ROWS, data.X.shape[1]))

    def first_and_later(work: Any, repeats: int) -> tuple[float, float]:
        first = seconds(work)[1]
        return first, median_seconds(work, repeats) if repeats else first

    return Result(
        *first_and_later(lambda: svm.fit(data.X, data.y), repeats),
        *first_and_later(lambda: svm.predict(rows), 3 * repeats),
        first_and_later(lambda: svm.decision_function(rows), repeats)[1] if repeats else math.nan,
        100 * svm.score(data.X_test, data.y_test),
        len(svm.support_),
    )


def _in_turns(libraries: list[str], data: Split, C: float, rounds: int) -> dict[str, Result]:
    """Return medians over new processes. They take turns, so that all share a slow minute."""
    runs = [[in_new_process(_measure, name, data, C) for name in libraries] for _ in range(rounds)]
    return dict(zip(libraries, map(Result._make, np.median(runs, axis=0).tolist()), strict=True))


def product_rate() -> float:
    """Return the best rate of a large float32 matrix product, in operations a second."""
    A = jax.device_put(np.random.default_rng(0).normal(size=(2048, 2048)).astype(np.float32))
    product = jax.jit(lambda A: jax.numpy.matmul(A, A, precision="highest"))
    return (
        2 * len(A) ** 3 / min(seconds(lambda: product(A).block_until_ready())[1] for _ in range(9))
    )


def one_fit(sets: Sets) -> None:
    """Time one large fit and its predictions beside the peers'."""
    libraries = [name for name in LIBRARIES if importlib.util.find_spec(name)]
    rate = product_rate()
    firsts: list[list[Any]] = []
    predictions: list[list[Any]] = []

    def fits() -> Iterator[list[Any]]:
        for name, n_rows, C in ONE_FIT:
            data = sets.split(name, n_rows).binary()
            results = _in_turns(libraries, data, C, sets.rounds)
            peer, intelex, ours = all_three = [results.get(key, Result()) for key in LIBRARIES]
            extra = ours.first_fit + ours.first_predict - ours.fit - ours.predict
            firsts.append(
                [name, ours.first_fit, peer.fit / ours.first_fit, ours.first_predict, extra]
            )
            predictions.append([name, *(f"{1e3 * result.predict:.1f}" for result in all_three)])
            predictions[-1] += [peer.predict / ours.predict, intelex.predict / ours.predict]
            predictions[-1].append(f"{1e3 * ours.scores:.1f}")

            n, d = data.X.shape
            # The products of every row with every support vector, which an exact answer must know.
            share = 100 * 2 * n * d * ours.n_support / (ours.fit * rate)
            row = [f"{name}, C = {C}", f"{n:,} × {d}", *(result.fit for result in all_three)]
            row += [peer.fit / ours.fit, intelex.fit / ours.fit, f"{share:.1f}"]
            yield [*row, " / ".join(f"{result.accuracy:.2f}" for result in all_three)]

    ratios = ("× scikit-learn", "× intelex")
    times = [f"{library}, s" for library in ("scikit-learn", "intelex", "jaxsvm")]
    header = ["Set", "Rows × features", *times, *ratios, "Share of the rate", "Accuracies"]
    title = f"One fit, where products run at {rate / 1e9:.0f} GFLOP/s"
    print_table(title, header, with_means(fits(), (5, 6)))
    header = ["Set", "First fit, s", ratios[0], "First predict, s", "Both, less later ones"]
    print_table("First calls in a new process", header, firsts)
    times = [title.replace(", s", ", ms") for title in times]
    header = ["Set", *times, *ratios, "decision_function, ms"]
    print_table(f"Predicting {PREDICTED_ROWS:,} rows", header, with_means(predictions, (4, 5)))


def linear(sets: Sets) -> None:
    """Time the linear kernel beside the peers'."""

    def rows() -> Iterator[list[Any]]:
        for name, n_rows in (("a9a", 32_561), ("ijcnn1", None), ("cod_rna", 50_000)):
            data, ours = sets.split(name, n_rows), jaxsvm.SVC(kernel="linear")
            svms = (
                sklearn.svm.SVC(kernel="linear", cache_size=1000),
                sklearn.svm.LinearSVC(),
                ours,
                ours,
            )
            fitted, times = zip(*(fit_once(svm, data.X, data.y) for svm in svms), strict=True)
            scores = " / ".join(f"{100 - data.error(svm):.2f}" for svm in fitted[:3])
            yield [name, *times, times[0] / times[-1], scores]

    header = ("Set", "SVC, s", "LinearSVC, s", "First call, s", "jaxsvm, s", "× SVC", "Accuracies")
    print_table("Linear kernel", header, rows())
