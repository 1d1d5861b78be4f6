"""Many classes: fits beside scikit-learn's, leave-one-out, and how soon Ctrl-C is heard."""

import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import sklearn.svm
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.preprocessing import scale

import jaxsvm
from experiments.benchmarks.measure import fit_once, in_new_process, peak_gigabytes, print_table
from experiments.benchmarks.scripts import GRID, PEER, ROOT, tuning_script
from experiments.benchmarks.sets import Sets, Split

ARGUMENTS: dict[str, Any] = {"C": 10, "cache_size": 1000, "break_ties": True}
ROUNDS, TEST_ROWS = 3, 500
INTERRUPTED = f"""
import signal, jaxsvm
from experiments.benchmarks.classes import letters
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores it
data, search = letters(10_000), jaxsvm.SweepCV(jaxsvm.SVC(), {GRID})
print(flush=True)
try:
    search.fit(data.X, data.y)
except KeyboardInterrupt:
    print(flush=True)
"""


def letters(n_rows: int) -> Split:
    """Generate 26 overlapping classes of 16 features."""
    X, y = make_classification(
        n_rows + TEST_ROWS, 16, n_informative=12, n_redundant=0, n_classes=26, random_state=0
    )
    X = scale(X)
    return Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def small_classes(n_classes: int) -> Split:
    """Generate classes of ten rows each, in 16 features."""
    generator, n_rows = np.random.default_rng(0), 10 * n_classes
    y = np.arange(n_rows + TEST_ROWS) % n_classes
    X = generator.normal(size=(n_classes, 16))[y] + generator.normal(size=(len(y), 16))
    return Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _peak_of_fits(estimator: Any, data: Split) -> tuple[Any, float, float]:
    """Return the best score if there is one, the seconds of a first fit, and the peak of memory."""
    with warnings.catch_warnings(action="ignore"):
        fitted, seconds = fit_once(estimator, data.X, data.y)
    return getattr(fitted, "best_score_", np.nan), seconds, peak_gigabytes()


def multiclass(sets: Sets) -> None:
    """Time fits of 7 to 1,000 classes beside scikit-learn's."""

    def row(label: str, data: Split, rounds: int = ROUNDS) -> list[Any]:
        scripts = [
            tuning_script(imports, f"SVC(**{ARGUMENTS})", data)
            for imports in (PEER, "from jaxsvm import SVC")
        ]
        (_, peer_error, _, peer_script), (_, error, _, script) = scripts
        peak = in_new_process(_peak_of_fits, jaxsvm.SVC(**ARGUMENTS), data)[2]
        both = [library.SVC(**ARGUMENTS) for library in (sklearn.svm, jaxsvm)]
        fit_once(both[1], data.X, data.y)  # compiles
        times = [[fit_once(svm, data.X, data.y)[1] for svm in both] for _ in range(rounds)]
        peer, later = map(median, zip(*times, strict=True))
        shape, errors = "{:,} × {}".format(*data.X.shape), f"{peer_error:.2f} / {error:.2f}"
        first_runs = peer_script, script, peer_script / script
        return [label, shape, *first_runs, peer, later, peer / later, peak, errors]

    def rows() -> Iterator[list[Any]]:
        for name in ("mnist5k", "usps", "pendigits", "covtype20k"):
            data = sets.split(name, test_rows=TEST_ROWS)
            yield row(f"{name}, {data.y.max() + 1} classes", data, 1 if "cov" in name else ROUNDS)
        yield row("generated, 26 classes", letters(sets.max_rows or 10_000))
        yield row("generated, 100 classes", small_classes(100))
        if sets.max_rows is None:
            yield row("generated, 1,000 classes", small_classes(1000), 1)

    first_runs = ("scikit-learn's script, s", "jaxsvm's, s", "Speed-up")
    later = ("scikit-learn's fit, s", "A later jaxsvm fit, s", "Speed-up")
    header = ("Set", "Rows × features", *first_runs, *later, "Peak, GB", "Errors")
    print_table("Many classes", header, rows())


def leave_one_out(sets: Sets) -> None:
    """Time searches of many classes that leave one row out at a time."""
    data, grid = letters(sets.max_rows or 1000), {"C": [1, 10], "gamma": [1 / 16]}
    peer = sklearn.svm.SVC(break_ties=True)
    searches = {
        "GridSearchCV": GridSearchCV(peer, grid, cv=LeaveOneOut(), n_jobs=2),
        "SweepCV": jaxsvm.SweepCV(jaxsvm.SVC(), grid, cv=LeaveOneOut()),
        "TunedSVC": jaxsvm.TunedSVC(cv=LeaveOneOut()),
    }

    def rows() -> Iterator[list[Any]]:
        for name, search in searches.items():
            if name == "GridSearchCV":  # its workers have the memory
                fitted, seconds = fit_once(search, data.X, data.y)
                score, peak = fitted.best_score_, np.nan
            else:
                score, seconds, peak = in_new_process(_peak_of_fits, search, data)
            yield [name, seconds, peak, 100 * score]

    print_table("Leave-one-out", ("Search", "First call, s", "Peak, GB", "Best accuracy"), rows())


def ctrl_c(_: Sets) -> None:
    """Measure how soon a long search ends when it is interrupted."""

    def row(delay: float) -> list[Any]:
        command = [sys.executable, "-c", INTERRUPTED]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as run:
            assert run.stdout is not None
            run.stdout.readline()
            time.sleep(delay)
            run.send_signal(signal.SIGINT)
            sent, _, heard = time.perf_counter(), run.stdout.readline(), time.perf_counter()
        return [delay, heard - sent, time.perf_counter() - sent]

    header = ("Sent after, s", "Raised in, s", "The process gone in, s")
    print_table("Ctrl-C in a sweep of 26 classes", header, map(row, (1, 4, 9, 20)))
