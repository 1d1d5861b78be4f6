"""Why not to tune on the test set.

The best of many errors is partly the luckiest. To see by how much, the test rows are halved. The
parameters that are chosen on one half look better there than they do on the other.
"""

import numpy as np
from matplotlib import pyplot
from sklearn.preprocessing import StandardScaler

import jaxsvm
from experiments.course.lab import Lab, Split
from experiments.course.report import Report

GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.03, 0.1, 0.3]}


def errors_on_halves(data: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return the error of each point of the grid on each half of the test rows, in per cent."""
    X, y = np.concatenate([data.X, data.X_test]), np.concatenate([data.y, data.y_test])
    train, test = np.split(np.arange(len(y)), [len(data.y)])
    halves = [(train, half) for half in np.array_split(test, 2)]
    results = jaxsvm.SweepCV(jaxsvm.SVC(), GRID, cv=halves, refit=False).fit(X, y).cv_results_
    return 100 * (1 - results["split0_test_score"]), 100 * (1 - results["split1_test_score"])


def run(lab: Lab, report: Report) -> None:
    table = lab.cancer()
    claimed, true = [], []
    for seed in range(8 if lab.quick else 30):
        first, second = errors_on_halves(table.split(lab.seed + seed).transformed(StandardScaler()))
        # Each half takes a turn at choosing, so that it does not matter which half is the easier.
        claimed.append((first.min() + second.min()) / 2)
        true.append((second[first.argmin()] + first[second.argmin()]) / 2)

    optimism = np.subtract(true, claimed)
    report.answer(
        f"How much does it flatter the error, over {len(true)} splits?",
        on_the_rows_that_chose=np.mean(claimed),
        on_fresh_rows=np.mean(true),
        optimism=optimism.mean(),
        standard_error=optimism.std(ddof=1) / len(true) ** 0.5,
    )
    _, ax = pyplot.subplots(figsize=(5, 4.5), layout="constrained")
    ax.scatter(claimed, true, color="#08519c", label="one split")
    ax.axline(
        (min(claimed), min(claimed)),
        slope=1,
        color="black",
        linestyle="dashed",
        label="no optimism",
    )
    ax.set(xlabel="error on the rows that chose the parameters, %", ylabel="error on fresh rows, %")
    ax.legend()
    report.figure("10_optimism", "The error that tuning reports, and the true one", ax)
