"""What each special case gains: the same work with it and without it, in turns."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from unittest.mock import patch

import jax.numpy as jnp
import numpy as np

import jaxsvm
from experiments.benchmarks.fastest import PREDICTED_ROWS
from experiments.benchmarks.measure import print_table, seconds
from experiments.benchmarks.sets import Sets

ROUNDS, SCORED_ROWS = 5, 500
# Each with the constant that turns it off when infinite, and the sets, rows and C on which it acts.
SHORTCUTS: dict[str, tuple[str, list[tuple[str, int | None, float]]]] = {
    "float32 in the certificate": (
        "jaxsvm.solvers.clearing.LEAST_WORK",
        [("mnist5k", None, 10), ("ijcnn1", None, 10), ("cod_rna", 50_000, 1)],
    ),
    "copies merged": (
        "jaxsvm.fitting.copies.FEWEST_COPIES",
        [("w8a", 30_000, 10), ("a9a", 32_561, 1)],
    ),
    "zeros skipped": (
        "jaxsvm.gram.zeros.FEATURES_PER_SEGMENT",
        [("w8a", 30_000, 10), ("a9a", 32_561, 1)],
    ),
    "a working set for few vectors": (
        "jaxsvm.solvers.few_vectors.FEWEST_ROWS",
        [("pendigits", 4000, 10), ("usps", 4000, 10)],
    ),
    "pairs' growing sets": ("jaxsvm.batch.in_numpy.WHOLE_NARROW", [("pendigits", None, 10)]),
    "float32 in `predict`": (
        "jaxsvm.models.fitted.MANY_VALUES",
        [("mnist5k", None, 10), ("covtype20k", None, 10), ("cod_rna", 50_000, 1)],
    ),
    "scoring by the support alone": (
        "jaxsvm.models.model.FEWEST_SPARED",
        [("usps", None, 10), ("ijcnn1", None, 10)],
    ),
}


def _with_and_without(work: Callable[[], object], constant: str) -> list[float]:
    def both() -> tuple[float, float]:
        with patch(constant, math.inf):
            without = seconds(work)[1]
        return without, seconds(work)[1]

    both()  # compiles
    without, with_it = map(median, zip(*(both() for _ in range(ROUNDS)), strict=True))
    return [1e3 * without, 1e3 * with_it, without / with_it]


def shortcuts(sets: Sets) -> None:
    """Time a fit or a prediction with and without each special case."""

    def row(shortcut: str, constant: str, name: str, n_rows: int | None, C: float) -> list[object]:
        data = sets.split(name, n_rows)
        X, y, X_test, _ = data if "pairs" in shortcut else data.binary()
        if "few" in shortcut:  # one digit against the rest has few
            y = data.y == 0
        svm = jaxsvm.SVC(C=C, cache_size=1000).fit(X, y)
        new = np.resize(X_test, (PREDICTED_ROWS, X.shape[1]))
        work = (lambda: svm.predict(new)) if "predict" in shortcut else lambda: svm.fit(X, y)
        if "support" in shortcut:  # only a function's model holds the other rows
            model = jaxsvm.fit_svc(
                jaxsvm.kernels.Mapped(jnp.tanh, svm.model_.kernel), X, 2 * y - 1, C
            )
            work = partial(model.decision_function, X_test[:SCORED_ROWS])
        return [shortcut, name, *_with_and_without(work, constant)]

    def rows() -> Iterator[list[object]]:
        for shortcut, (constant, tasks) in SHORTCUTS.items():
            yield from (row(shortcut, constant, *task) for task in tasks)

    print_table("Shortcuts", ("Shortcut", "Set", "Without, ms", "With, ms", "Speed-up"), rows())
