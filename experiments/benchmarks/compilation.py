"""What a first use costs: the programs that are compiled, and a whole script of one fit."""

import importlib.util
from collections.abc import Callable, Iterator
from statistics import median

import jax
import numpy as np

import jaxsvm
from experiments.benchmarks.measure import in_new_process, print_table, seconds
from experiments.benchmarks.scripts import repeated_script
from experiments.benchmarks.sets import Sets, Split


def _programs(work: Callable[[], object]) -> list[float]:
    """Return how many programs the work compiles, and its seconds."""
    events: list[str] = []

    def note(event: str, duration_secs: float, **_: str | int) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    time = seconds(work)[1]
    return [sum(event.endswith("backend_compile_duration") for event in events), time]


def _tables(data: Split) -> list[list[float]]:
    def tune(*shares: float) -> None:
        for n_rows in (int(share * len(data.y)) for share in shares):
            jaxsvm.TunedSVC("auto").fit(data.X[:n_rows], data.y[:n_rows]).predict(data.X_test)

    return [_programs(lambda: tune(0.75)), _programs(lambda: tune(0.3, 0.5, 1.0))]


def _sizes(data: Split) -> list[float]:
    def fit() -> None:
        for n_rows in np.linspace(len(data.y) // 20, len(data.y), 20, dtype=int):
            X, y = data.X[:n_rows], 2 * data.y[:n_rows] - 1
            jaxsvm.fit_svc(jaxsvm.kernels.RBF(2.0), X, y).predict(X)

    return _programs(fit)


def programs(sets: Sets) -> None:
    """Count the programs that a new process compiles."""
    first, more = in_new_process(_tables, sets.split("magic", 2000))
    lines = [
        ['`TunedSVC("auto")` on 1,500 rows, and a prediction', *first],
        ["then three more tables of that width, of 600 to 2,000 rows", *more],
        [
            "`fit_svc` and `predict` at 20 sizes, up to 4,000 rows",
            *in_new_process(_sizes, sets.split("magic", 4000)),
        ],
    ]
    print_table("Programs compiled in a new process", ("Work", "Programs", "Seconds"), lines)


def first_fit(sets: Sets) -> None:
    """Time a whole script of one large fit, beside the peers' scripts."""
    modules = ["sklearn.svm", "sklearnex.svm", "jaxsvm"]
    modules = [name for name in modules if importlib.util.find_spec(name.split(".")[0])]

    def lines() -> Iterator[list[object]]:
        for name in ("cod_rna", "a9a"):
            data = sets.split(name, 20_000)
            runs = [
                [
                    repeated_script(f"from {module} import SVC", "SVC()", data, 0)
                    for module in modules
                ]
                for _ in range(sets.rounds)
            ]
            times = [median(run.script for run in own) for own in zip(*runs, strict=True)]
            yield [name, *times, " / ".join(f"{run.accuracy:.2f}" for run in runs[0])]

    header = ("Set", *(f"{module}, s" for module in modules), "Accuracies")
    print_table("A script that fits 20,000 rows and predicts 5,000", header, lines())
