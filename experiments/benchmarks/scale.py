"""Time and memory as rows grow, and the cost of a gradient. Each line is a new process."""

from collections.abc import Iterator
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import NullFormatter, StrMethodFormatter

import jaxsvm
from experiments.benchmarks.measure import in_new_process, peak_gigabytes, print_table, seconds
from experiments.benchmarks.sets import Sets, Split, clouds

SIZES = (12_500, 25_000, 50_000, 100_000, 200_000)
PREDICTED_ROWS = 1_000_000


def _gradient_cost(data: Split, C: float) -> list[Any]:
    y, y_test = 2.0 * data.y - 1, 2.0 * data.y_test - 1

    def fit(point: Any) -> Any:
        return jaxsvm.fit_svc(jaxsvm.kernels.RBF(point[0]), data.X, y, point[1])

    def loss(point: Any) -> jax.Array:
        return jax.nn.softplus(-y_test * fit(point).decision_function(data.X_test)).mean()

    def twice(function: Any) -> list[float]:
        point = np.array([np.sqrt(data.X.shape[1] * data.X.var() / 2), C])
        return [seconds(lambda: jax.block_until_ready(function(point)))[1] for _ in range(2)]

    with jax.enable_x64(True):
        (_, single), (first, later) = twice(fit), twice(jax.value_and_grad(loss))
    return [single, first, later, later / single, peak_gigabytes()]


def gradient_cost(sets: Sets) -> None:
    """Measure how many fits a value and its gradient cost."""
    rows = (
        [name, *in_new_process(_gradient_cost, sets.split(name, n_rows).binary(), C)]
        for name, n_rows, C in (("magic", None, 10), ("covtype20k", None, 10), ("a9a", 32_561, 1))
    )
    header = ("Set", "Fit, s", "First call, s", "Value and gradient, s", "In fits", "Peak, GB")
    print_table("A gradient in σ and C", header, rows)


def _growth(n_rows: int, n_predicted: int) -> list[Any]:
    data, svm = clouds(n_rows, n_predicted), jaxsvm.SVC()
    first, later = (seconds(lambda: svm.fit(data.X, data.y))[1] for _ in range(2))
    after_fit = peak_gigabytes()
    error, predicting = seconds(lambda: data.error(svm))
    return [len(svm.support_), first, later, after_fit, predicting, peak_gigabytes(), 100 - error]


def growth(sets: Sets) -> None:
    """Measure the time and the memory of a fit as the rows grow."""
    share = min((sets.max_rows or SIZES[-1]) / SIZES[-1], 1)
    sizes, results = [int(share * size) for size in SIZES], []

    def rows() -> Iterator[list[Any]]:
        for size in sizes:
            results.append(in_new_process(_growth, size, int(share * PREDICTED_ROWS)))
            yield [f"{size:,}", f"{results[-1][0]:,}", *results[-1][1:]]

    header = ("Rows", "Support vectors", "First fit, s", "Fit, s", "Peak, GB", "Predicting, s")
    print_table("Growth with rows", (*header, "Peak in all, GB", "Accuracy"), rows())
    _, _, fits, peaks, predictions, totals, _ = np.transpose(results)
    print(f"\nThe fit's time grows as rows^{np.polyfit(np.log(sizes), np.log(fits), 1)[0]:.2f}.")
    if sets.figures:
        predicted = f"predicting {int(share * PREDICTED_ROWS):,} rows"
        figure, (time, memory) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
        time.loglog(sizes, fits, "o-", label="fit")
        time.loglog(sizes, predictions, "s-", label=predicted)
        time.set(ylabel="seconds", xticks=sizes, xticklabels=[f"{size:,}" for size in sizes])
        time.xaxis.set_minor_formatter(NullFormatter())
        time.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        memory.plot(sizes, peaks, "o-", label="after the fit")
        memory.plot(sizes, totals, "s-", label=f"after {predicted}")
        memory.set(ylabel="the process's peak, GB", ylim=(0, 2), xticks=[0, *sizes[2:]])
        memory.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        for axes in (time, memory):
            axes.set_xlabel("training rows")
            axes.legend(frameon=False)
        figure.savefig(sets.figures / "growth.png", dpi=110)
