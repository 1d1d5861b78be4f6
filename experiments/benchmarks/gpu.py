"""Large fits and the 550-fit sweep on the default device, beside scikit-learn on the same machine.

The peer takes minutes on one core, so its runs go side by side in processes of their own, and end
before ours are timed.
"""

import importlib
import importlib.util
import math
import os
from collections.abc import Iterator
from typing import Any

import sklearn.svm
from sklearn.model_selection import GridSearchCV

import jaxsvm
from experiments.benchmarks.grid import GRID, task
from experiments.benchmarks.measure import fit_once, median_seconds, new_processes, print_table
from experiments.benchmarks.sets import Sets, Split, clouds


def _peer(estimator: Any, data: Split) -> tuple[float, float]:
    fitted, seconds = fit_once(estimator, data.X, data.y)
    return seconds, 100 - data.error(fitted)


def _cuml(data: Split, **arguments: Any) -> float:
    if importlib.util.find_spec("cuml") is None:
        return math.nan
    svm = importlib.import_module("cuml.svm").SVC(**arguments)
    return median_seconds(lambda: svm.fit(data.X, data.y), 3)


def gpu(sets: Sets) -> None:
    fits = {
        "cod_rna": sets.split("cod_rna", 50_000),
        **{f"{n:,} generated": clouds(min(n, sets.max_rows or n), 5000) for n in (50_000, 100_000)},
    }
    sweeps = {name: task(sets, name, 0) for name in ("magic", "phoneme", "electricity")}
    svm, search = sklearn.svm.SVC(cache_size=1000), GridSearchCV(sklearn.svm.SVC(), GRID, n_jobs=2)
    jobs = [(svm, data) for data in fits.values()] + [(search, data) for data in sweeps.values()]
    ours = [jaxsvm.SVC(cache_size=1000)] * len(fits)
    ours += [jaxsvm.SweepCV(jaxsvm.SVC(), GRID)] * len(sweeps)
    with new_processes(max((os.cpu_count() or 1) // 2 - 1, 1)) as pool:
        peers = pool.map(_peer, *zip(*jobs, strict=True))
        firsts = [fit_once(own, *data[:2])[1] for own, (_, data) in zip(ours, jobs, strict=True)]
        finished = list(peers)

    def rows() -> Iterator[list[Any]]:
        labels = [f"fit, {name}" for name in fits] + [f"sweep, {name}" for name in sweeps]
        for k, (_, data) in enumerate(jobs):
            later = median_seconds(lambda k=k, data=data: ours[k].fit(data.X, data.y), 3)
            rival = _cuml(data, cache_size=1000) if k < len(fits) else math.nan
            (seconds, accuracy), own = finished[k], 100 - data.error(ours[k])
            times = (seconds, rival, firsts[k], f"{later:.3f}", seconds / later)
            yield [
                labels[k],
                "{:,} × {}".format(*data.X.shape),
                *times,
                f"{accuracy:.2f} / {own:.2f}",
            ]

    header = ("Work", "Rows × features", "scikit-learn, s", "cuML, s", "First call, s", "jaxsvm, s")
    print_table("The default device", (*header, "× scikit-learn", "Accuracies"), rows())
